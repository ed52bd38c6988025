//! Saved entities, and what workers and the control plane say about them.
//!
//! A worker has one [`SaveBatch`] under way at a time, and sends it again on a new stream. Doing a batch twice is
//! the same as doing it once.

use serde::{Deserialize, Serialize};

use crate::WorkerRow;

/// Bytes, which are Base64 in JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bytes(pub Vec<u8>);

/// An entity's row in the store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SavedEntity {
    /// `identity:IDENTITY` for a pawn, `scene:SCENE_ID` for a placed entity, and otherwise `entity:NET_ID`.
    /// `seeded:CONTAINER` is no entity, and says that the container has had its first ones.
    pub key: String,
    /// A player's row belongs to one pawn at a time.
    pub net_id: u64,
    /// Of two saves, the one with the greater epoch, and then tick, is the newer.
    pub epoch: u32,
    pub tick: u64,
    /// The worker that has it in play, as [`WorkerRow::holder`] names it. During a handover it is
    /// `SENDER > RECEIVER`, as the entity can be lost with either.
    pub holder: Option<String>,
    /// No later save of this net id brings it back.
    pub deleted: bool,
    pub prefab: String,
    pub name: Option<String>,
    pub carrier: Option<u64>,
    /// The key of its scope, which is empty for the public world.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub scope: String,
    /// The lease of the runtime container that it, or its outermost carrier, is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// In its scope.
    pub position: [f64; 3],
    /// Only workers can read it.
    pub state: Bytes,
    /// Fields that are loaded on demand, by name. A save has those that changed, and a restore has none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<(String, Bytes)>,
}

impl SavedEntity {
    /// The holder of a row that waits to be restored.
    pub const NOBODY: &str = "nobody";
    pub fn holders(&self) -> impl Iterator<Item = &str> {
        self.holder.iter().flat_map(|holder| holder.split(" > "))
    }

    pub fn is_player(&self) -> bool {
        self.key.starts_with("identity:")
    }
}

impl WorkerRow {
    /// Names this incarnation in the rows of its entities.
    pub fn holder(&self) -> String {
        format!("{}/{}", self.id, self.incarnation)
    }
}

/// How far the store had come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreMark {
    pub term: u64,
    pub writes: u64,
}

/// Its saves are one transaction, and the rest is done after them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SaveBatch {
    pub id: u64,
    /// From the last receipt, to show a store that has gone backwards since.
    pub mark: StoreMark,
    /// The store went backwards, so a pawn here outranks the one that its row names.
    pub reasserts: bool,
    pub saves: Vec<SavedEntity>,
    pub logins: Vec<Login>,
    /// Keys, of which the receipt names those that have a row.
    pub probes: Vec<String>,
    /// Runtime containers whose saved entities are to come back, in [`Archived::Restore`] ahead of the receipt.
    pub wakes: Vec<String>,
    /// Keys and field names, to be loaded.
    pub parts: Vec<(String, String)>,
    /// With this batch, the store knows of every entity that the worker had at that [`Archived::Flush`].
    pub flushed: Option<u64>,
}

/// Asks for a player's row, for a pawn that is about to be made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Login {
    pub key: String,
    pub net_id: u64,
    /// It has waited long enough for the last pawn's final save.
    pub insists: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Receipt {
    pub id: u64,
    pub mark: StoreMark,
    /// The store has lost saves that it had acknowledged, so everything must be saved again.
    pub rewound: bool,
    /// Net ids whose row was deleted, or has passed to another pawn.
    pub disowned: Vec<u64>,
    /// The logins that were granted. The others must be asked for again.
    pub logins: Vec<LoggedIn>,
    pub found: Vec<String>,
    /// The wakes that were done. The others must be asked for again.
    pub woken: Vec<String>,
    /// In the order of the batch's.
    pub parts: Vec<Option<Bytes>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoggedIn {
    /// Under the new pawn's net id. A new player's has no state.
    pub row: SavedEntity,
    /// What the player was aboard, as it is now.
    pub carrier: Option<SavedEntity>,
}

/// From the control plane to a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Archived {
    Receipt(Box<Receipt>),
    /// The control plane is about to look for entities whose holder is dead. Save every one that is here, or that
    /// was sent on from here, under its true holder, and say so with this number.
    Flush(u64),
    /// Entities to bring back, each carrier before its riders.
    Restore(Vec<SavedEntity>),
    /// The back end has deleted the row of this net id.
    Erased(u64),
}

mod encoding {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    use super::Bytes;

    impl Serialize for Bytes {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.serialize_str(&STANDARD.encode(&self.0))
        }
    }

    impl<'de> Deserialize<'de> for Bytes {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
        }
    }
}
