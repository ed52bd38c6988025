//! What a level puts in its containers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::MAX_ID_LENGTH;

/// A solid that never moves: a box if it has `size`, a sphere if it has `radius`, and a capsule along Y if it
/// also has `height`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SolidSpec {
    /// Its middle, as [x, y, z].
    pub center: [f64; 3],
    /// The full length of a box along its own x, y and z.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<[f64; 3]>,
    /// The radius of a sphere or a capsule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub radius: Option<f64>,
    /// The length of a capsule from end to end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub height: Option<f64>,
    /// Degrees about x, y and z, applied in the order z, x, y.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<[f64; 3]>,
}

/// An entity that is part of the level, such as a door. It exists once, whichever worker has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EntitySpec {
    /// Unique in the world, and not 0. Clients and saved state know the entity by it.
    #[schemars(with = "i64", range(min = 1, max = u32::MAX))]
    pub scene_id: u32,
    /// Unique in the world. Game code and joints refer to it.
    #[schemars(length(min = 1, max = MAX_ID_LENGTH))]
    pub name: String,
    /// The name of one of the game's prefabs.
    #[schemars(length(min = 1, max = MAX_ID_LENGTH))]
    pub prefab: String,
    /// Where it starts, as [x, y, z] in the container's space.
    pub position: [f64; 3],
    /// Degrees about the container's x, y and z, applied in the order z, x, y.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<[f64; 3]>,
    /// Text for the game to read when it places the entity.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<String, String>,
}

/// A physical constraint between two placed entities. One worker simulates both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JointSpec {
    /// The names of the entities. They must start in the same container.
    pub between: [String; 2],
}

/// A box in which the game reacts to entities.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TriggerSpec {
    /// Unique among the container's triggers.
    #[schemars(length(min = 1, max = MAX_ID_LENGTH))]
    pub name: String,
    /// The middle of the box, as [x, y, z] in the container's space.
    pub center: [f64; 3],
    /// The full length of the box along its own x, y and z.
    pub size: [f64; 3],
    /// Degrees about the container's x, y and z, applied in the order z, x, y.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<[f64; 3]>,
    /// The other containers that it is meant to reach into.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub crosses: Vec<String>,
}

/// A navigation link: a jump, a ladder or a lift that agents take in a straight line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LinkSpec {
    /// Unique among the container's links.
    #[schemars(length(min = 1, max = MAX_ID_LENGTH))]
    pub name: String,
    /// Where it starts, as [x, y, z] in the container's space.
    pub from: [f64; 3],
    /// Where it ends, as [x, y, z] in the container's space.
    pub to: [f64; 3],
    /// The other containers that it is meant to pass through or end in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub crosses: Vec<String>,
}
