//! The sample game of nebula-mesh.

/// The built-in world and its pool.
pub const WORLD: &str = include_str!("../world.yaml");
