//! A world as its author writes it. The doc comments here are what `kubectl explain` prints.
//!
//! Unknown fields are tolerated, so that processes of different versions can share a world during an upgrade.

mod level;
mod scopes;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::level::*;
pub use self::scopes::*;

/// Wire indexes are 16 bits, and the highest are reserved.
pub const MAX_CONTAINERS: usize = 65_000;
/// In one scope template.
pub const MAX_PARTS: usize = 256;
pub const MAX_ID_LENGTH: usize = 128;
pub const MAX_DEPTH: usize = 32;
/// A content reference, or a key or value of an entity's properties.
pub const MAX_TEXT_LENGTH: usize = 1024;
/// Solids, placed entities, joints, triggers, links and portals together.
pub const MAX_LEVEL_ITEMS: usize = 100_000;

/// The places of a world, in metres with Y up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorldSpec {
    /// The boxes that workers lease. Clients know a container by its position in this list, so a live world
    /// can only be appended to.
    #[schemars(length(min = 1, max = MAX_CONTAINERS))]
    pub containers: Vec<ContainerSpec>,
    /// Layouts for instanced places, such as dungeons.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub scope_templates: Vec<ScopeTemplate>,
    /// Walls and floors, in the world's space. A container can also list its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub geometry: Vec<SolidSpec>,
    /// Constraints between placed entities.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub joints: Vec<JointSpec>,
    /// Endless ground around the containers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landscape: Option<LandscapeSpec>,
}

/// A box of space that one worker at a time simulates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerSpec {
    /// Unique in the world. Leases and saved entities refer to it.
    #[schemars(length(min = 1, max = MAX_ID_LENGTH))]
    pub id: String,
    /// The id of the container that this one is nested in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_ID_LENGTH))]
    pub parent: Option<String>,
    /// The middle of the box, as [x, y, z] in the parent's space, whose origin is the parent's own centre.
    pub center: [f64; 3],
    /// The full length of the box along its own x, y and z.
    pub size: [f64; 3],
    /// Degrees about the parent's x, y and z, applied in the order z, x, y.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<[f64; 3]>,
    /// New players may start here.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spawn: bool,
    /// Marks a passage between two containers, where the planner prefers to divide workers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seam: Option<SeamSpec>,
    /// Names what the game must load before it runs the container, such as a scene or a file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_TEXT_LENGTH))]
    pub content: Option<String>,
    /// Walls and floors, in this container's space. They may reach beyond it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub geometry: Vec<SolidSpec>,
    /// The entities that the level puts here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entities: Vec<EntitySpec>,
    /// Boxes in which the game reacts to entities.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub triggers: Vec<TriggerSpec>,
    /// Navigation links that start here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<LinkSpec>,
    /// Ways into other scopes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub portals: Vec<PortalSpec>,
}

/// A passage that was designed to be crossed between workers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SeamSpec {
    /// The ids of the two containers that it joins.
    pub between: [String; 2],
    /// How long before a crossing the far side starts to prepare, in milliseconds.
    #[serde(default = "default_approach_ms")]
    pub approach_ms: u32,
    /// A door or a lift can shut the passage, so it need not block the line of sight.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub closable: bool,
    /// The speed of the fastest thing that crosses, in metres a second. Only the validator reads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_speed: Option<f64>,
    /// How many entities cross in the busiest second. Only the validator reads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crossings_per_second: Option<u32>,
}

impl SeamSpec {
    pub fn between(first: &str, second: &str) -> Self {
        Self {
            between: [first.into(), second.into()],
            approach_ms: default_approach_ms(),
            closable: false,
            max_speed: None,
            crossings_per_second: None,
        }
    }
}

fn default_approach_ms() -> u32 {
    500
}

impl WorldSpec {
    /// A square floor of `side` by `side` cells named `cell-X-Z`, each `cell_size` metres wide.
    pub fn grid(side: usize, cell_size: f64) -> Self {
        let middle = |cell: usize| (cell as f64 - (side as f64 - 1.0) / 2.0) * cell_size;
        let cells = (0..side).flat_map(|z| (0..side).map(move |x| (x, z)));
        let containers = cells.map(|(x, z)| ContainerSpec {
            id: format!("cell-{x}-{z}"),
            center: [middle(x), 5.0, middle(z)],
            size: [cell_size, 10.0, cell_size],
            spawn: true,
            ..ContainerSpec::default()
        });
        Self { containers: containers.collect(), ..Self::default() }
    }
}
