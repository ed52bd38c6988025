use std::time::Duration;

#[cfg(feature = "kubernetes")]
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use nebula_planner::Policy;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::rule;

const MAX_WORKERS: u32 = 10_000;
const MAX_SECONDS: u32 = 86_400;
const TARGET_RANGE_MS: (f64, f64) = (0.1, 1000.0);

/// How many workers to run, and what they run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "kubernetes", derive(kube::CustomResource), kube(
    group = "nebula.mesh",
    version = "v1alpha1",
    kind = "WorkerPool",
    namespaced,
    status = "WorkerPoolStatus",
    shortname = "wp",
    category = "nebula",
    doc = "A set of like worker pods that containers are placed on.",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".status.desired"),
    printcolumn(name = "Active", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(name = "Warm", type_ = "integer", json_path = ".status.warm"),
    printcolumn(name = "Outdated", type_ = "integer", json_path = ".status.outdated"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason", priority = "1"),
    validation = Rule::new("size(self.metadata.name) <= 57")
        .message("the name may have at most 57 characters, because pods are named after it")
))]
#[serde(default)]
pub struct WorkerPoolSpec {
    /// How many workers hold leases. It is what /scale sets, and is unused while autoscaling is set.
    #[schemars(range(max = MAX_WORKERS))]
    pub replicas: u32,
    /// How many booted spares to keep on top of those.
    #[schemars(range(max = MAX_WORKERS))]
    pub warm: u32,
    /// Lets the operator choose the number of workers, from their tick times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscaling: Option<Autoscaling>,
    /// A pod template, merged over the chart's. The game is the container named worker, or else the first.
    /// Empty runs the arena. A change rolls the pool during play.
    #[serde(skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "template_schema")]
    pub template: Map<String, Value>,
}

impl Default for WorkerPoolSpec {
    fn default() -> Self {
        Self { replicas: 1, warm: 0, autoscaling: None, template: Map::new() }
    }
}

/// The API server checks the template when a pod is made from it, against its own version's fields.
fn template_schema(_: &mut SchemaGenerator) -> Schema {
    let free_form = |description| json_schema!({"type": "object", "description": description, "x-kubernetes-preserve-unknown-fields": true});
    json_schema!({
        "type": "object",
        "properties": {
            "metadata": free_form("Labels and annotations for the pods."),
            "spec": free_form("Any part of a pod's spec; see `kubectl explain pod.spec`."),
        },
    })
}

/// Splits workers whose p99 tick time is over a target, and merges those that would stay well under it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = rule("self.minWorkers <= self.maxWorkers", "minWorkers must not exceed maxWorkers"))]
pub struct Autoscaling {
    /// The fewest workers that hold leases. With 0, the pool saves and stops once the mesh has had no player
    /// for scaleInAfterSeconds, and starts again for the next.
    #[schemars(range(max = MAX_WORKERS))]
    pub min_workers: u32,
    /// The most workers that hold leases. Spares come on top.
    #[schemars(range(min = 1, max = MAX_WORKERS))]
    pub max_workers: u32,
    /// The p99 tick time, in milliseconds, above which a worker is split. A tick is due every 16.7 ms.
    #[schemars(range(min = TARGET_RANGE_MS.0, max = TARGET_RANGE_MS.1))]
    pub target_p99_tick_ms: f64,
    /// How long fewer workers must have been enough before they are merged.
    #[schemars(range(max = MAX_SECONDS))]
    pub scale_in_after_seconds: u32,
    /// Takes tick times from Prometheus. Without it they come from the workers' heartbeats.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prometheus: Option<PrometheusSource>,
}

impl Default for Autoscaling {
    fn default() -> Self {
        Self {
            min_workers: 1,
            max_workers: 32,
            target_p99_tick_ms: 12.0,
            scale_in_after_seconds: 60,
            prometheus: None,
        }
    }
}

impl Autoscaling {
    pub(crate) fn policy(&self) -> Policy {
        Policy {
            min_workers: self.min_workers.max(1) as usize,
            max_workers: self.max_workers.max(self.min_workers).max(1) as usize,
            target_ms: self.target_p99_tick_ms,
            scale_in_after: Duration::from_secs(self.scale_in_after_seconds.into()),
        }
    }
}

/// A Prometheus server, and what to ask it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PrometheusSource {
    /// The server's base URL, such as http://prometheus:9090.
    #[schemars(length(max = 2048))]
    #[schemars(transform = rule(
        "self.matches('^https?://[^/@]+(/.*)?$')",
        "must be an http:// or https:// URL without credentials; use bearerToken for those"
    ))]
    pub url: String,
    /// PromQL that gives each worker's p99 tick time in seconds, with a pod or instance label. $namespace and
    /// $pool stand for the pool's, inside a string.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 8192))]
    pub query: Option<String>,
    /// For how long after a worker's containers change the query still reflects the old ones. Heartbeats
    /// stand in meanwhile. Make it two scrape intervals, or the query's range.
    #[serde(default = "default_settle_seconds")]
    #[schemars(range(max = MAX_SECONDS))]
    pub settle_seconds: u32,
    /// A token to send with each query.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bearer_token: Option<SecretKey>,
    /// PEM certificates to trust for this server, in place of the system's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<SecretKey>,
}

fn default_settle_seconds() -> u32 {
    60
}

/// One value of a Secret in this namespace, which the chart's operator.prometheusSecrets must list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253), regex(pattern = r"^[a-z0-9][-a-z0-9.]*$"))]
    pub name: String,
    /// The key in its data.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

impl WorkerPoolSpec {
    /// A pool of fixed size goes by the default.
    pub(crate) fn target_ms(&self) -> f64 {
        self.autoscaling.as_ref().unwrap_or(&Autoscaling::default()).target_p99_tick_ms
    }

    pub(crate) fn scale_in_after(&self) -> Duration {
        Duration::from_secs(
            self.autoscaling.as_ref().unwrap_or(&Autoscaling::default()).scale_in_after_seconds.into(),
        )
    }
    /// What the API server would refuse, for a spec that comes from a file: the field, and why.
    pub(super) fn check(&self) -> Result<(), (&'static str, String)> {
        let within = |field, value: f64, (least, most): (f64, f64)| match (least..=most).contains(&value) {
            true => Ok(()),
            false => Err((field, format!("`{field}` must be from {least} to {most}"))),
        };
        let most = f64::from(MAX_WORKERS);
        within("replicas", self.replicas.into(), (0.0, most))?;
        within("warm", self.warm.into(), (0.0, most))?;
        let Some(scaling) = &self.autoscaling else { return Ok(()) };
        within("autoscaling.minWorkers", scaling.min_workers.into(), (0.0, most))?;
        within(
            "autoscaling.maxWorkers",
            scaling.max_workers.into(),
            (scaling.min_workers.max(1).into(), most),
        )?;
        within("autoscaling.targetP99TickMs", scaling.target_p99_tick_ms, TARGET_RANGE_MS)?;
        within(
            "autoscaling.scaleInAfterSeconds",
            scaling.scale_in_after_seconds.into(),
            (0.0, MAX_SECONDS.into()),
        )?;
        match &scaling.prometheus {
            Some(source) => {
                source.endpoint().map(drop).map_err(|cause| ("autoscaling.prometheus.url", cause))
            }
            None => Ok(()),
        }
    }
}

/// The pool's workers, by what they are doing.
#[cfg(feature = "kubernetes")]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkerPoolStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// How many workers should hold leases.
    pub desired: u32,
    /// How many do.
    pub replicas: u32,
    /// Ready, and without a lease.
    pub warm: u32,
    /// Not ready yet.
    pub starting: u32,
    /// Handing their containers over, to exit.
    pub draining: u32,
    /// Running an earlier template.
    pub outdated: u32,
    /// Selects the pods that hold leases, for a HorizontalPodAutoscaler.
    pub selector: String,
    /// Why the pool is to have this size.
    pub reason: String,
    /// Ready, Progressing, ScalingLimited and, with Prometheus, MetricsAvailable.
    #[schemars(schema_with = "super::conditions_schema")]
    pub conditions: Vec<Condition>,
}
