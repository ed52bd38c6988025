//! What a game sees.

mod call;
mod context;
mod entity_ref;
pub(crate) mod erased;
mod game;
pub(crate) mod handlers;
mod mail;
pub(crate) mod map;
mod player;
mod prefab;
mod scene;
mod schema;
mod shared;
pub(crate) mod state;
mod timer;
pub(crate) mod value;

pub use call::Call;
pub(crate) use call::{OutgoingCall, Packed};
pub use context::Context;
pub use entity_ref::{EntityId, EntityRef};
pub use game::{Admission, Arrival, Game};
pub(crate) use game::{Content, PrefabInfo};
pub use mail::{Address, Answers, Hit, Outcome};
pub use map::Map;
pub use player::{Player, PlayerId};
pub(crate) use prefab::is_fit_name;
pub use prefab::{Far, Hold, Motion, Prefab, Relevance, Spawn};
pub use scene::Scene;
pub use schema::Schema;
pub use shared::Shared;
pub use state::State;
pub use timer::Timer;
pub use value::Value;
