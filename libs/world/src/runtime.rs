//! Containers that are made during play, as the ledger knows them.

use glam::{DVec3, I64Vec3};
use serde::{Deserialize, Serialize};

use crate::ids::{hash, runtime_lease};
use crate::{LandscapeSpec, MAX_DEPTH, MAX_ID_LENGTH, Problem};

/// How long a chunk, or a container that the game made, outlasts its last use unless it says otherwise.
pub const RETIRE_AFTER_SECONDS: u32 = 30;
/// Chunk coordinates are 21 bits on the wire.
pub const MAX_CHUNK: i64 = (1 << 20) - 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuntimeSpec {
    /// The key of its scope, which is empty for the public world.
    pub scope: String,
    pub kind: RuntimeKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RuntimeKind {
    /// The part of the scope's template that has this id.
    Part(String),
    /// The chunk of the scope's landscape at this x and z.
    Chunk([i64; 2]),
    Made(MadeSpec),
}

/// A container that game code made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MadeSpec {
    pub name: String,
    /// The id of the lease that it is nested in.
    pub parent: Option<String>,
    /// In the parent's space, or the scope's.
    pub center: [f64; 3],
    pub size: [f64; 3],
    pub content: Option<String>,
    /// 0 is never.
    pub retire_after_seconds: u32,
}

/// Why a scope or a runtime container cannot be.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PlaceError {
    #[error(
        "a scope's key is TEMPLATE/KEY, such as dungeon/42, where KEY has 1 to {MAX_ID_LENGTH} bytes, no control \
         characters and no space at either end"
    )]
    MalformedKey,
    #[error("the world has no scope template {0:?}; {1}")]
    UnknownTemplate(String, String),
    #[error("the scope's template has no part {0:?}")]
    UnknownPart(String),
    #[error("that scope has no `landscape`")]
    NoLandscape,
    #[error("the landscape ends {MAX_CHUNK} chunks from the origin")]
    BeyondLandscape,
    #[error("its parent {0:?} is not a live container of the same scope")]
    UnknownParent(String),
    #[error("it is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("the name {0:?} is taken by a container of another shape, kind or scope")]
    Taken(String),
    #[error(transparent)]
    Invalid(#[from] Problem),
}

impl RuntimeSpec {
    /// Unique in its scope. The wire calls it the part id.
    pub fn name(&self) -> String {
        match &self.kind {
            RuntimeKind::Part(name) | RuntimeKind::Made(MadeSpec { name, .. }) => name.clone(),
            RuntimeKind::Chunk([x, z]) => format!("c/{x}/0/{z}"),
        }
    }

    pub fn id(&self) -> u64 {
        match self.kind {
            RuntimeKind::Chunk([x, z]) if self.scope.is_empty() => {
                nebula_wire::pack_region(I64Vec3::new(x, 0, z))
            }
            _ => Self::id_of(&self.scope, &self.name()),
        }
    }

    /// The id of a part, or of a container that the game made.
    pub fn id_of(scope: &str, name: &str) -> u64 {
        hash(&format!("{scope}/{name}"))
    }

    pub fn lease(&self) -> String {
        runtime_lease(self.id())
    }
}

impl LandscapeSpec {
    pub fn chunk_at(&self, point: DVec3) -> [i64; 2] {
        [point.x, point.z].map(|axis| (axis / self.chunk_size).floor() as i64)
    }

    /// A chunk's centre and size.
    pub fn extent(&self, [x, z]: [i64; 2]) -> (DVec3, DVec3) {
        let center = DVec3::new(x as f64 + 0.5, 0.0, z as f64 + 0.5) * self.chunk_size;
        (center, DVec3::new(self.chunk_size, self.height.unwrap_or(8192.0), self.chunk_size))
    }
}
