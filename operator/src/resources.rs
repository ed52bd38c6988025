//! The three custom resources. Their doc comments are what `kubectl explain` prints.

#![allow(clippy::duplicated_attributes, reason = "columns share types")]

#[cfg(feature = "kubernetes")]
mod definitions;
mod file;
mod lease;
mod pool;
#[cfg(feature = "kubernetes")]
mod world;

use schemars::Schema;

#[cfg(feature = "kubernetes")]
use self::definitions::conditions_schema;
pub use self::lease::ContainerLeaseSpec;
pub use self::pool::{Autoscaling, PrometheusSource, SecretKey, WorkerPoolSpec};
#[cfg(feature = "kubernetes")]
pub use self::{
    definitions::{definitions, to_yaml},
    lease::{ContainerLease, ContainerLeaseStatus},
    pool::{WorkerPool, WorkerPoolStatus},
    world::{World, WorldLayout, WorldStatus},
};

/// The pool of a container whose lease names none.
pub const DEFAULT_POOL: &str = "default";

/// Adds a CEL rule to a schema.
fn rule(rule: &'static str, message: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| {
        let rules = serde_json::json!([{"rule": rule, "message": message}]);
        schema.insert("x-kubernetes-validations".into(), rules);
    }
}
