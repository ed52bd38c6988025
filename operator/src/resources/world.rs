use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use nebula_world::{Finding, WorldSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Only the containers that are live are protected, so that a mistake in new ones can still be put right.
const KEEPS_WIRE_INDEXES: &str = "oldSelf.spec.containers.all(i, c, \
    (has(oldSelf.status) && i >= oldSelf.status.containers) || \
    (i < size(self.spec.containers) && self.spec.containers[i].id == c.id))";

/// The places of a world, in metres with Y up.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "nebula.mesh",
    version = "v1alpha1",
    kind = "World",
    namespaced,
    status = "WorldStatus",
    shortname = "nw",
    category = "nebula",
    doc = "The containers that make up a mesh's world. A namespace has one World: the oldest.",
    printcolumn(name = "Containers", type_ = "integer", json_path = ".status.containers"),
    printcolumn(name = "Leased", type_ = "integer", json_path = ".status.leased"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    validation = Rule::new(KEEPS_WIRE_INDEXES).field_path(".spec.containers").message(
        "clients know containers by position, so they cannot be removed, renamed or reordered: add new ones \
         at the end, or scale every WorkerPool to zero and replace the World"
    )
)]
pub struct WorldLayout {
    #[serde(flatten)]
    pub world: WorldSpec,
}

/// What the mesh has made of the world.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WorldStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// How many of the containers are live, counting from the first.
    pub containers: u32,
    /// How many of those have an owner.
    pub leased: u32,
    /// What `nebula-mesh world validate` says of the spec: an error, or the first 100 warnings and notes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// Sound: the validator has no error or warning. Ready: this spec is live, and every container has an owner.
    #[schemars(schema_with = "super::conditions_schema")]
    pub conditions: Vec<Condition>,
}
