//! The tree of nested containers that makes a nebula-mesh world.
//!
//! A [`WorldSpec`] is what an author writes. [`World::new`] checks it, resolves every frame and builds the
//! spatial index that workers, gateways and the planner query.

mod container;
mod error;
mod frame;
mod index;
mod level;
mod manifest;
mod shape;
mod spec;
#[cfg(test)]
mod tests;
mod validate;
mod world;

pub use container::{Container, ContainerIndex, Seam};
pub use error::{Problem, WorldError};
pub use frame::Frame;
pub use level::{Link, Placed, Trigger};
pub use manifest::{API_VERSION, Document, FileError, Manifest, parse_world};
pub use shape::{Form, Shape, Solid};
pub use spec::*;
pub use world::World;
