//! What a checked world holds besides its containers.

use std::collections::BTreeMap;

use glam::DVec3;

use crate::{Frame, Solid};

/// An entity that the level puts in a container.
#[derive(Clone, Debug, PartialEq)]
pub struct Placed {
    /// Unique in the world, and not 0.
    pub scene_id: u32,
    /// Unique in the world. The entity directory lists it under this name.
    pub name: String,
    pub prefab: String,
    /// In world space.
    pub frame: Frame,
    /// The same for all entities that joints hold together, and 0 for one without a joint.
    pub group: u32,
    pub properties: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trigger {
    pub name: String,
    /// In world space.
    pub volume: Solid,
}

/// A navigation link, in world space.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub name: String,
    pub from: DVec3,
    pub to: DVec3,
}
