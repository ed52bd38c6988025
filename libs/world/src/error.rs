use crate::{MAX_CONTAINERS, MAX_DEPTH, MAX_ID_LENGTH};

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
    #[error("an id must have 1 to {MAX_ID_LENGTH} bytes, no control characters and no space at either end")]
    MalformedId,
    #[error("the id {0:?} is reserved: `#` and the prefix `rt_` mark containers that are made during play")]
    ReservedId(String),
    #[error("the id {0:?} is used twice; give each its own")]
    DuplicateId(String),
    #[error("`{field}` of {id:?} must be three numbers between -1e12 and 1e12")]
    OutOfRange { id: String, field: &'static str },
    #[error("`size` of {0:?} must be greater than 0 along every axis")]
    FlatSize(String),
    #[error("the parent of {id:?} is {parent:?}, but no container has that id")]
    UnknownParent { id: String, parent: String },
    #[error("containers are their own ancestors ({}); remove one `parent`", .0.join(" -> "))]
    Cycle(Vec<String>),
    #[error("{0:?} is nested more than {MAX_DEPTH} deep")]
    TooDeep(String),
    #[error("the seam {id:?} names {side:?}, but no container has that id")]
    UnknownSeamSide { id: String, side: String },
    #[error("the seam {0:?} must be between two different containers other than itself")]
    DegenerateSeam(String),
    #[error("the scope template {0:?} has no parts; list at least one")]
    EmptyTemplate(String),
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
