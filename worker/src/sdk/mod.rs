//! What a game sees.

mod call;
mod context;
pub(crate) mod erased;
mod game;
pub(crate) mod map;
mod player;
mod prefab;
mod scene;
mod shared;
pub(crate) mod state;

pub use call::Call;
pub(crate) use call::OutgoingCall;
pub use context::Context;
pub(crate) use game::PrefabInfo;
pub use game::{Admission, Arrival, Game};
pub use map::Map;
pub use player::{Player, PlayerId};
pub use prefab::{Far, Motion, Prefab, Relevance, Spawn};
pub use scene::{EntityId, EntityRef, Scene};
pub use shared::Shared;
pub use state::{State, Value};
