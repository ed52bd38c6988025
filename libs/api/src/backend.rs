//! What a game's back end can ask of a mesh: the bodies of the HTTP API, and the messages behind it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::SavedEntity;

/// What an API token may do. The mesh token may do all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Scope {
    Read,
    Moderate,
    Settings,
    Commands,
    Export,
    Delete,
    /// Activate scopes of the world, as a matchmaker does.
    Activate,
    /// Move containers, and drain workers and gateways.
    Operate,
}

impl Scope {
    pub const ALL: [Self; 8] = [
        Self::Read,
        Self::Moderate,
        Self::Settings,
        Self::Commands,
        Self::Export,
        Self::Delete,
        Self::Activate,
        Self::Operate,
    ];

    pub fn as_str(self) -> &'static str {
        ["read", "moderate", "settings", "commands", "export", "delete", "activate", "operate"][self as usize]
    }
}

impl FromStr for Scope {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|scope| scope.as_str() == text.trim());
        found.ok_or_else(|| format!("the scopes are {}", Self::ALL.map(Self::as_str).join(", ")))
    }
}

/// An entity, as a person names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Address {
    /// The pawn of the player with this identity.
    Player(String),
    Name(String),
    Entity(u64),
}

impl Address {
    /// What the entity directory knows it by.
    pub fn key(&self) -> String {
        match self {
            Self::Player(identity) => format!("identity:{identity}"),
            other => other.to_string(),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Player(identity) => write!(f, "player:{identity}"),
            Self::Name(name) => write!(f, "name:{name}"),
            Self::Entity(net_id) => write!(f, "entity:{net_id}"),
        }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            Some(("player", identity)) => {
                check_name("an identity", identity).map(|()| Self::Player(identity.into()))
            }
            Some(("name", name)) => check_name("a name", name).map(|()| Self::Name(name.into())),
            Some(("entity", id)) => {
                id.parse().map(Self::Entity).map_err(|_| "an entity's id is a number".into())
            }
            _ => Err("write player:IDENTITY, name:NAME or entity:ID".into()),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

/// Checks text that becomes a key in the store and a word in the log.
pub fn check_name(what: &str, name: &str) -> Result<(), String> {
    let is_sound = (1..=253).contains(&name.len()) && !name.contains(char::is_control);
    if is_sound { Ok(()) } else { Err(format!("{what} takes 1 to 253 bytes, and no control characters")) }
}

macro_rules! bodies {
    ($($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $ty:ty,)* })*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        $(#[$meta])*
        #[serde(rename_all = "camelCase")]
        pub struct $name { $($(#[$field_meta])* pub $field: $ty,)* }
    )*};
}

// Times are Unix seconds. Ids are strings, as JSON's numbers do not hold 64 bits everywhere.
bodies! {
    #[serde(deny_unknown_fields)]
    TokenRequest {
        name: String,
        scopes: Vec<Scope>,
        seconds: Option<u32>,
    }

    Token {
        name: String,
        scopes: Vec<Scope>,
        created_at: u64,
        expires_at: Option<u64>,
        /// Shown once, when it is made.
        #[serde(skip_serializing_if = "Option::is_none")]
        secret: Option<String>,
    }

    #[serde(deny_unknown_fields)]
    PlayerQuery {
        /// Any part of the name, in any case.
        name: Option<String>,
        identity: Option<String>,
        limit: Option<usize>,
    }

    OnlinePlayer {
        identity: String,
        name: String,
        client_id: String,
        is_bot: bool,
        gateway: String,
        round_trip_ms: f64,
        pawn: Option<Whereabouts>,
    }

    Whereabouts {
        entity: String,
        worker: Option<String>,
        container: Option<String>,
        aboard: Option<String>,
        /// In the world.
        position: [f64; 3],
    }

    PlayerList {
        players: Vec<OnlinePlayer>,
        /// False if there were more than the limit, or a gateway did not answer.
        complete: bool,
    }

    PlayerReport {
        identity: String,
        online: Option<OnlinePlayer>,
        ban: Option<Ban>,
        pending_commands: Vec<String>,
    }

    /// A live entity.
    Inspection {
        #[serde(flatten)]
        whereabouts: Whereabouts,
        prefab: String,
        epoch: u32,
        fields: Value,
    }

    Export {
        /// The persistent fields, as the running game reads them.
        fields: Option<Value>,
        /// Why there are none.
        unreadable: Option<String>,
        /// The row itself, with everything in it.
        saved: SavedEntity,
    }

    #[serde(deny_unknown_fields)]
    KickRequest {
        #[serde(default)]
        reason: String,
    }

    #[serde(deny_unknown_fields)]
    BanRequest {
        #[serde(default)]
        reason: String,
        seconds: Option<u32>,
    }

    Ban {
        identity: String,
        reason: String,
        /// The name of the token that made it.
        banned_by: String,
        created_at: u64,
        expires_at: Option<u64>,
    }

    #[serde(deny_unknown_fields)]
    SettingRequest {
        value: Value,
    }

    Setting {
        name: String,
        /// None while the game's default is in force.
        value: Option<Value>,
        /// None if the running game has no such setting.
        default: Option<Value>,
    }

    #[serde(deny_unknown_fields)]
    CommandRequest {
        to: Address,
        command: String,
        #[serde(default)]
        args: Value,
        /// How long it may wait for its target.
        seconds: Option<u32>,
    }

    Command {
        id: String,
        to: Address,
        command: String,
        state: CommandState,
        reason: Option<String>,
        created_at: u64,
    }

    /// A command, on its way to the worker that has its target.
    Dispatch {
        id: String,
        to: Address,
        /// Rises with each command, so that a target knows a repeat.
        sequence: u64,
        command: String,
        args: Value,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CommandState {
    Pending,
    Applied,
    Rejected,
    Expired,
}

/// What the control plane cannot answer by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Question {
    /// To every gateway. Answered with a list of [`OnlinePlayer`].
    Players(PlayerQuery),
    /// To every worker. Answered with an [`Inspection`], or null.
    Inspect(Address),
    /// Answered with the row's fields.
    Describe(Box<SavedEntity>),
    /// Answered with each setting's default, by name.
    Settings,
    CheckSetting {
        name: String,
        value: Value,
    },
    CheckCommand {
        command: String,
        args: Value,
    },
}

pub type Answer = Result<Value, String>;

/// From the control plane to a worker or a gateway.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Order {
    Ask {
        ticket: u64,
        question: Question,
    },
    /// All that are set.
    Settings(BTreeMap<String, Value>),
    /// Repeated until it is `Delivered`. A worker that does not have the target says nothing.
    Deliver(Dispatch),
    Kick {
        identity: String,
        generation: u64,
        reason: String,
    },
    /// In answer to a claim.
    Banned {
        claim: u64,
        reason: String,
    },
}

/// From a worker or a gateway to the control plane.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Report {
    Answer {
        ticket: u64,
        answer: Answer,
    },
    /// From a worker, after each registration.
    WantsSettings,
    /// The command has run, and what it did is saved.
    Delivered {
        id: String,
        sequence: u64,
        rejection: Option<String>,
    },
}
