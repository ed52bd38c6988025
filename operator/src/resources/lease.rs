#[cfg(feature = "kubernetes")]
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use nebula_world::MAX_ID_LENGTH;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DEFAULT_POOL, rule};

/// Wishes about where a container runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(
    feature = "kubernetes",
    derive(kube::CustomResource),
    kube(
        group = "nebula.mesh",
        version = "v1alpha1",
        kind = "ContainerLease",
        namespaced,
        status = "ContainerLeaseStatus",
        shortname = "cl",
        category = "nebula",
        doc = "Which worker runs one container of the World. The operator makes one for each container that has none.",
        printcolumn(name = "Container", type_ = "string", json_path = ".spec.container"),
        printcolumn(name = "Owner", type_ = "string", json_path = ".status.owner"),
        printcolumn(name = "Epoch", type_ = "integer", json_path = ".status.epoch"),
        printcolumn(name = "State", type_ = "string", json_path = ".status.state"),
        printcolumn(
            name = "Ready",
            type_ = "string",
            json_path = ".status.conditions[?(@.type==\"Ready\")].status"
        ),
        printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
        printcolumn(name = "Pool", type_ = "string", json_path = ".spec.pool", priority = "1"),
        printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason", priority = "1")
    )
)]
pub struct ContainerLeaseSpec {
    /// The id of a container in the World. It cannot be changed.
    #[schemars(length(min = 1, max = MAX_ID_LENGTH))]
    #[schemars(transform = rule("self == oldSelf", "a lease is for one container; make another lease"))]
    pub container: String,
    /// The WorkerPool whose workers run the container. While no pool has this name, the pool named default
    /// does, or else the first by name.
    #[serde(default = "default_pool")]
    #[schemars(length(min = 1, max = 63))]
    pub pool: String,
    /// Give the container a worker to itself, if the pool has one left for its other containers.
    #[serde(default)]
    pub dedicated: bool,
    /// Keep the container on its present worker. Only that worker's drain or death moves it.
    #[serde(default)]
    pub hold: bool,
}

fn default_pool() -> String {
    DEFAULT_POOL.into()
}

impl ContainerLeaseSpec {
    /// The lease of a container that nobody has wishes about.
    pub fn new(container: &str) -> Self {
        Self { container: container.into(), pool: default_pool(), dedicated: false, hold: false }
    }
}

/// A mirror of the container's row in the ledger.
#[cfg(feature = "kubernetes")]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ContainerLeaseStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// The worker that runs the container, which is also the name of its pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// The worker that the container is moving to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Rises with every change of owner, and fences the earlier ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<i64>,
    /// One of assigning, active, draining and orphaned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// Why the container last moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Ready: a worker runs the container. Honoured: it runs where the spec wishes.
    #[schemars(schema_with = "super::conditions_schema")]
    pub conditions: Vec<Condition>,
}
