//! The words of calls between entities.

use nebula_wire::glam::DVec3;
use nebula_wire::{CallOutcome, Tick};

use super::{EntityId, PlayerId};

/// Whom a call is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// One that is near, or has called or hit in the last ten seconds. Pawns, carriers and named entities are
    /// found anywhere.
    Entity(EntityId),
    /// That player's pawn, anywhere.
    Player(PlayerId),
    /// The entity that was placed or spawned with this name in the caller's scope, wherever it is now. `NAME@KEY` is
    /// that of another scope, and `NAME@` that of the public world.
    Name(String),
}

impl Address {
    /// What the entity directory knows it by.
    pub(crate) fn key(&self) -> String {
        match self {
            Self::Entity(id) => format!("entity:{}", id.0),
            Self::Player(id) => format!("player:{}", id.0),
            Self::Name(name) => format!("name:{name}"),
        }
    }
}

impl From<EntityId> for Address {
    fn from(id: EntityId) -> Self {
        Self::Entity(id)
    }
}

impl From<PlayerId> for Address {
    fn from(id: PlayerId) -> Self {
        Self::Player(id)
    }
}

impl From<&str> for Address {
    fn from(name: &str) -> Self {
        Self::Name(name.to_owned())
    }
}

/// What became of a call that was [asked](crate::Context::ask).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The handler ran, once.
    Accepted,
    /// The caller's knowledge of the entity was too old.
    StaleEpoch,
    /// There is no such entity, or it has no handler for the call.
    UnknownEntity,
    /// The entity kept moving on ahead of the call.
    HopLimit,
    /// The call had run already.
    Duplicate,
    /// The entity's part of the world cannot be reached.
    Unreachable,
    /// No word came in time, so the handler may or may not have run.
    TimedOut,
    /// The handler of a [commit](crate::Context::commit) returned false, or a [journey](crate::Context::travel)
    /// was refused, so nothing changed.
    Declined,
}

impl Outcome {
    pub(crate) fn from_wire(code: CallOutcome) -> Self {
        match code {
            CallOutcome::ACCEPTED => Self::Accepted,
            CallOutcome::STALE_EPOCH => Self::StaleEpoch,
            CallOutcome::UNKNOWN_ENTITY => Self::UnknownEntity,
            CallOutcome::HOP_LIMIT => Self::HopLimit,
            CallOutcome::DUPLICATE => Self::Duplicate,
            _ => Self::Unreachable,
        }
    }
}

/// How a shot or a blast reached an entity. The point and the direction are in the entity's space.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hit {
    pub by: EntityId,
    /// Where it touched the entity, as the entity stood at `tick`.
    pub point: DVec3,
    /// From the origin, 1 long.
    pub direction: DVec3,
    pub distance: f64,
    /// The tick that the world was rewound to.
    pub tick: Tick,
}

/// What the parts of an area said to a [query](crate::Context::query).
#[derive(Clone, Debug, PartialEq)]
pub struct Answers<A> {
    pub answers: Vec<A>,
    /// False if some part did not answer in time.
    pub complete: bool,
}
