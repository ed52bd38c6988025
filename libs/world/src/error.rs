use crate::validate::scopes::CHUNK_SIZES;
use crate::{MAX_CONTAINERS, MAX_DEPTH, MAX_ID_LENGTH, MAX_LEVEL_ITEMS, MAX_PARTS, MAX_TEXT_LENGTH};

/// What is wrong with a world, and where.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{problem}")]
pub struct WorldError {
    /// The field at fault, below `spec`, such as `containers.3.parent`.
    pub path: String,
    pub problem: Problem,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error("the world has no containers; list at least one under `containers`")]
    Empty,
    #[error("the world has {0} containers; the limit is {MAX_CONTAINERS}")]
    TooMany(usize),
    #[error("too many containers overlap {0:?}; spread them out or use fewer")]
    Crowded(String),
    #[error(
        "the level has {0} solids, entities, joints, triggers, links and portals; the limit is {MAX_LEVEL_ITEMS}"
    )]
    TooManyItems(usize),
    #[error("`{0}` must have 1 to {MAX_ID_LENGTH} bytes, no control characters and no space at either end")]
    MalformedName(&'static str),
    #[error("the id {0:?} is reserved: `#` and the prefix `rt_` mark containers that are made during play")]
    ReservedId(String),
    #[error("the {0} {1:?} is used twice; give each its own")]
    DuplicateName(&'static str, String),
    #[error("`sceneId` of {0:?} is 0, which means an entity that is not placed; count from 1")]
    ZeroSceneId(String),
    #[error("`sceneId` {0} already belongs to {1:?}; give each entity its own")]
    DuplicateSceneId(u32, String),
    #[error(
        "give a solid either `size` (a box), or a `radius` above 0 (a sphere), or that and a `height` of at \
         least twice the radius (a capsule)"
    )]
    Formless,
    #[error(
        "a joint names {0:?}, but no placed entity has that name; correct it, or add it under `entities`"
    )]
    UnknownJointed(String),
    #[error("a joint is between {0:?} and itself; name two entities")]
    DegenerateJoint(String),
    /// The two entities, and then their containers.
    #[error(
        "the joint between {:?} in {:?} and {:?} in {:?} crosses a seam, and two workers cannot solve one \
         constraint; move both into one container, or remove the joint",
        .0[0][0], .0[1][0], .0[0][1], .0[1][1]
    )]
    JointAcrossSeam(Box<[[String; 2]; 2]>),
    #[error("text in `{0}` must have at most {MAX_TEXT_LENGTH} bytes, and no NUL")]
    MalformedText(&'static str),
    #[error("`maxSpeed` of the seam {0:?} must be greater than 0")]
    Standstill(String),
    #[error("`sceneId` {scene_id} is a {prefab} in the live world, and must stay one; use a new `sceneId`")]
    ChangedPrefab { scene_id: u32, prefab: String },
    #[error("{name:?} crosses {container:?}, but no container has that id; correct or remove it")]
    UnknownCrossed { name: String, container: String },
    #[error("`{field}` of {id:?} must be three numbers between -1e12 and 1e12")]
    OutOfRange { id: String, field: &'static str },
    #[error("`size` of {0:?} must be greater than 0 along every axis")]
    FlatSize(String),
    #[error(
        "the parent of {id:?} is {parent:?}, but no container has that id; correct it, or add that container"
    )]
    UnknownParent { id: String, parent: String },
    #[error("containers are their own ancestors ({}); remove one `parent`", .0.join(" -> "))]
    Cycle(Vec<String>),
    #[error("{0:?} is nested more than {MAX_DEPTH} deep; give it a parent nearer the top")]
    TooDeep(String),
    #[error(
        "the seam {id:?} names {side:?}, but no container has that id; correct it, or add that container"
    )]
    UnknownSeamSide { id: String, side: String },
    #[error("the seam {0:?} must be between two different containers other than itself")]
    DegenerateSeam(String),
    #[error("the scope template {0:?} has no parts; list at least one")]
    EmptyTemplate(String),
    #[error("the scope template {0:?} has more than {MAX_PARTS} parts")]
    TooManyParts(String),
    #[error(
        "the part {0:?} is rotated, which clients cannot be told of a runtime container; rotate its geometry instead"
    )]
    RotatedPart(String),
    #[error(
        "the scope template {0:?} has a `/` in its id, which divides it from an instance's key; rename it"
    )]
    SlashInTemplate(String),
    #[error("`chunkSize` must be from {} to {} metres", CHUNK_SIZES.start(), CHUNK_SIZES.end())]
    ChunkSize,
    #[error("`chunkSize` must stay {0}, because saved entities belong to chunks; put it back")]
    ChangedChunkSize(f64),
    #[error("`to` of the portal {0:?} must have either `template` or `scope`")]
    Aimless(String),
    #[error("the portal {0:?} leads nowhere: {1}")]
    Astray(String, String),
    #[error("the portal {0:?} leads back into its own level; lead it to another, or teleport in game code")]
    InwardPortal(String),
    #[error(
        "{id:?} must stay at position {index} of `containers`, because clients know containers by position; \
         put it back, and add new containers at the end"
    )]
    ShiftedIndex { id: String, index: usize },
}

impl Problem {
    pub(crate) fn at(self, path: impl Into<String>) -> WorldError {
        WorldError { path: path.into(), problem: self }
    }
}
