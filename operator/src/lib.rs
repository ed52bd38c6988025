//! The nebula-mesh operator: runs workers and places containers on them.
//!
//! The [`Orchestrator`] makes every decision and does no I/O. [`run`] drives it from Kubernetes resources and
//! carries its actions out as pods; `nebula-mesh dev` drives it from a file, with child processes.

#[cfg(feature = "kubernetes")]
mod cluster;
mod names;
mod orchestrator;
pub mod prometheus;
pub mod resources;

#[cfg(feature = "kubernetes")]
pub use cluster::{Args, apply_definitions, run};
#[cfg(feature = "kubernetes")]
pub use names::object_name;
pub use orchestrator::*;
