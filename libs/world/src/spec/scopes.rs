//! What lets a world grow during play: templates of scopes, endless ground, and the portals between scopes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ContainerSpec, JointSpec, MAX_ID_LENGTH, MAX_PARTS, MAX_TEXT_LENGTH, SolidSpec, WorldSpec};

/// The layout of an isolated world, such as a dungeon or a match. Its instances are named `ID/KEY`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScopeTemplate {
    /// Unique among the templates, with no `/`.
    #[schemars(length(min = 1, max = MAX_ID_LENGTH))]
    pub id: String,
    /// The containers of each instance.
    #[schemars(length(min = 1, max = MAX_PARTS))]
    pub parts: Vec<ContainerSpec>,
    /// Walls and floors, in the instance's space.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub geometry: Vec<SolidSpec>,
    /// Constraints between placed entities.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub joints: Vec<JointSpec>,
    /// Endless ground around the parts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landscape: Option<LandscapeSpec>,
    /// An instance that has had no player for this long is saved and retired. The default is 300, and 0 is never.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retire_after_seconds: Option<u32>,
}

/// Endless ground in square chunks, which are leased ahead of players and saved behind them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LandscapeSpec {
    /// The length of a chunk along x and z. Saved entities belong to chunks, so it cannot be changed later.
    pub chunk_size: f64,
    /// The height of a chunk, half of it above 0. The default is 8,192.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub height: Option<f64>,
    /// Names what the game must load before it runs a chunk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_TEXT_LENGTH))]
    pub content: Option<String>,
    /// A chunk that no player has been near for this long is saved and retired. The default is 30, and 0 is never.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retire_after_seconds: Option<u32>,
}

/// A rectangle that leads into another scope. One enters along its own +Z, and comes back the same way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PortalSpec {
    /// Unique among the container's portals.
    #[schemars(length(min = 1, max = MAX_ID_LENGTH))]
    pub id: String,
    /// The middle of the rectangle, as [x, y, z] in the container's space.
    pub center: [f64; 3],
    /// Degrees about the container's x, y and z, applied in the order z, x, y.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<[f64; 3]>,
    /// Its width and height.
    pub size: [f64; 2],
    /// It can be seen through, and not crossed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub observe_only: bool,
    /// Where it leads.
    pub to: PortalEndSpec,
}

/// The far face of a portal, which one comes out of along its own +Z. Give `template` or `scope`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PortalEndSpec {
    /// Each party gets an instance of this template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_ID_LENGTH))]
    pub template: Option<String>,
    /// Everyone goes to this scope: `TEMPLATE/KEY`, or "" for the public world.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_TEXT_LENGTH))]
    pub scope: Option<String>,
    /// The middle of the far face, as [x, y, z] in that scope's space.
    pub center: [f64; 3],
    /// Degrees about that scope's x, y and z, applied in the order z, x, y.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<[f64; 3]>,
}

impl ScopeTemplate {
    /// An instance, as a world of its own.
    pub fn as_world(&self) -> WorldSpec {
        WorldSpec {
            containers: self.parts.clone(),
            geometry: self.geometry.clone(),
            joints: self.joints.clone(),
            landscape: self.landscape.clone(),
            scope_templates: Vec::new(),
        }
    }
}
