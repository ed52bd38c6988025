//! The tree of nested containers that makes a nebula-mesh world.
//!
//! A [`WorldSpec`] is what an author writes. [`World::new`] checks it, resolves every frame and builds the
//! spatial index that workers, gateways and the planner query. [`WorldSpec::review`] says what is doubtful
//! about a world that is valid. An [`Atlas`] adds the scopes and containers that are made during play.

mod atlas;
mod container;
mod error;
mod frame;
mod ids;
mod index;
mod level;
mod locate;
mod manifest;
mod portal;
mod review;
mod runtime;
mod shape;
mod spec;
#[cfg(test)]
mod tests;
mod unity;
mod validate;
mod world;

pub use atlas::{Atlas, Portal};
pub use container::{Container, ContainerIndex, HYSTERESIS_METRES, Seam};
pub use error::{Problem, WorldError};
pub use frame::Frame;
pub use ids::*;
pub use level::{Link, Placed, Trigger};
pub use manifest::{API_VERSION, Document, FileError, FileFinding, Manifest, parse_world};
pub use portal::*;
pub use review::{Finding, MAX_FINDINGS, Severity};
pub use runtime::*;
pub use shape::{Form, Shape, Solid};
pub use spec::*;
pub use unity::Import;
pub use world::World;
