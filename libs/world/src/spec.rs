//! A world as its author writes it. The doc comments here are what `kubectl explain` prints.
//!
//! Unknown fields are tolerated, so that processes of different versions can share a world during an upgrade.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Wire indexes are 16 bits, and the highest are reserved.
pub const MAX_CONTAINERS: usize = 65_000;
pub const MAX_ID_LENGTH: usize = 128;
pub const MAX_DEPTH: usize = 32;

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
}

fn default_approach_ms() -> u32 {
    500
}

/// The layout of an instanced place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScopeTemplate {
    /// Unique among the templates.
    #[schemars(length(min = 1, max = MAX_ID_LENGTH))]
    pub id: String,
    /// The containers of each instance.
    #[schemars(length(min = 1, max = 256))]
    pub parts: Vec<ScopePart>,
}

/// One container of an instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScopePart {
    /// Unique in the template.
    #[schemars(length(min = 1, max = MAX_ID_LENGTH))]
    pub id: String,
    /// The middle of the box, as [x, y, z].
    pub center: [f64; 3],
    /// The full length of the box along x, y and z.
    pub size: [f64; 3],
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
        Self { containers: containers.collect(), scope_templates: Vec::new() }
    }
}
