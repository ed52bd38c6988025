//! What travels on a process's stream to the control plane.
//!
//! A stream can break with messages in flight, so every request may be repeated on the next one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use nebula_world::{RuntimeSpec, WorldSpec};
use serde::{Deserialize, Serialize};

use crate::dashboard::{Event, Sightings};
use crate::recovery::{CareReport, Inquest};
use crate::{Archived, Change, Listing, Location, PoolReport, SaveBatch, Snapshot};

pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);

/// Upper bounds of the tick-time histogram in seconds, close together around the 16.7 ms budget.
pub const TICK_BUCKETS: [f64; 24] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.002, 0.003, 0.004, 0.006, 0.008, 0.010, 0.011, 0.012, 0.013, 0.014,
    0.015, 0.0167, 0.018, 0.020, 0.025, 0.033, 0.050, 0.100, 0.250, 1.0,
];

/// Where the control plane serves the stream, as a WebSocket with one JSON message in each text frame. A long message
/// from the control plane has its beginning in binary frames before that one.
pub const STREAM_PATH: &str = "/v1/stream";

/// The control plane sends something on each stream this often, so that a process can tell a quiet stream from a dead one.
pub const PING_INTERVAL: Duration = Duration::from_millis(500);

/// The header, in the answer that opens a stream, that has the leader's [`KnownVersions`] as JSON.
pub const KNOWN_VERSIONS_HEADER: &str = "nebula-known-versions";

/// The versions of the rows from which the leader can learn nothing. A copy at one of them need not be sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KnownVersions {
    pub up_to: u64,
    pub own: RangeInclusive<u64>,
}

impl KnownVersions {
    pub fn contains(&self, version: u64) -> bool {
        version <= self.up_to || self.own.contains(&version)
    }
}

/// What a core hears from the shell that keeps its stream open.
#[derive(Clone, Debug, PartialEq)]
pub enum LinkEvent {
    /// A new stream is open. The core must introduce itself again.
    Up,
    Message(FromLedger),
    Down,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum ToLedger {
    /// Before the registration of a worker or gateway that is resuming: its copy of the rows, which is newer than
    /// the leader's if the database has gone backwards.
    Remembered(Snapshot),
    /// First on a worker's stream. Answered with `Registered` and a snapshot, or with `Fenced`.
    RegisterWorker(WorkerRegistration),
    /// First on a gateway's stream. Answered with a snapshot, or with `Fenced`.
    RegisterGateway(GatewayRegistration),
    /// First on an operator's stream. Answered with a snapshot, and with `Leading` when its turn comes.
    RegisterOperator {
        id: String,
    },

    WorkerHeartbeat(WorkerHeartbeat),
    GatewayHeartbeat(GatewayHeartbeat),
    OperatorHeartbeat,
    /// The sender is about to exit: remove its row now.
    Leave,

    /// A worker is running out of ids. Answered with `Ids`.
    MoreIds,
    /// From a lease's owner: the game has put its initial entities in the container.
    Seeded {
        container: String,
    },
    /// From the target or the owner of a lease that is moving to `target`: it has done its part of the stage.
    LeaseProgress {
        container: String,
        epoch: u64,
        target: String,
        step: LeaseStep,
    },

    /// From a worker.
    Place(PlaceReport),

    /// From the owner of pawns, named entities and carriers: those that it has gained, and those that it has
    /// despawned. After each registration it lists everything again, even if that is nothing.
    Directory {
        listed: Vec<Listing>,
        unlisted: Vec<Listing>,
    },
    /// Which worker has the entity that is listed under `key`? Answered with `Found`.
    Find {
        key: String,
    },

    /// From a worker. Answered with a receipt.
    Save(Box<SaveBatch>),

    /// From a worker, for these others.
    Inquest {
        to: Vec<String>,
        inquest: Inquest,
    },

    /// A gateway wants the one connection of `identity`. Answered with `Granted` or `Refused`.
    Claim {
        claim: u64,
        identity: String,
        fresh_client_id: u64,
        presented: Option<PresentedSession>,
    },
    /// Which worker has this session's pawn, or is to make it? Answered with `Located`, unless the gateway no
    /// longer holds the session, or the answer would be a proposed worker that has died since.
    Locate {
        identity: String,
        generation: u64,
        proposed_worker: String,
    },
    /// The gateway no longer has the connection. With `end`, the session is over and is forgotten.
    Release {
        identity: String,
        generation: u64,
        end: bool,
    },

    Backend(crate::backend::Report),
    /// From a worker, several times a second for each scope that is watched.
    Sightings(Box<Sightings>),

    /// From the leading operator only.
    Intent(Intent),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum FromLedger {
    /// `ids` is a fresh range of 48-bit sequence numbers that is never issued again.
    Registered {
        index: u16,
        ids: Range<u64>,
    },
    Ids(Range<u64>),
    /// This incarnation was declared dead. The process must drop its state and register as a new one.
    Fenced {
        reason: String,
    },
    Snapshot(Snapshot),
    /// One commit's changes.
    Changes(Vec<Change>),
    Archived(Archived),
    /// `name` is the key of a scope, or the id of a runtime container's lease.
    PlaceRefused {
        name: String,
        reason: String,
    },
    Found {
        key: String,
        found: Option<Location>,
    },

    Inquest {
        from: String,
        inquest: Inquest,
    },

    Granted {
        claim: u64,
        identity: String,
        client_id: u64,
        generation: u64,
        reclaimed: bool,
    },
    Refused {
        claim: u64,
        reason: String,
    },
    /// The player connected elsewhere: close this connection, and answer with `Release` even if it is unknown.
    Evict {
        identity: String,
        generation: u64,
    },
    Located {
        client_id: u64,
        generation: u64,
        worker: String,
    },

    Backend(crate::backend::Order),
    /// To workers, once a heartbeat interval while somebody looks at these scopes on the dashboard.
    Watch(Vec<String>),

    /// This operator's intents are now accepted, until its stream breaks.
    Leading,
    /// To the leading operator, at least once a heartbeat interval: one entry for each heartbeat since the last one.
    Load(Vec<WorkerLoad>),
    /// To the leading operator, once a heartbeat interval while any gateway has a player, placed or waiting.
    Occupied,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerRegistration {
    pub id: String,
    pub incarnation: u32,
    /// This incarnation has been registered before. If the ledger has no row for it, it was declared dead.
    pub resuming: bool,
    pub pool: String,
    pub node: Option<String>,
    pub udp: SocketAddr,
    /// A TCP port that answers for as long as the process lives.
    pub probe: Option<SocketAddr>,
    /// Every pawn it owns. Heartbeats carry the changes.
    pub pawns: Vec<Pawn>,
    /// What its build of the game declares, such as `Pawn.health` and `f32`. Two builds cannot share a world if
    /// they give one key different values.
    pub schema: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayRegistration {
    pub id: String,
    pub incarnation: u32,
    pub resuming: bool,
    pub probe: Option<SocketAddr>,
    /// Every session it holds. The ledger releases the others that it has down for this gateway.
    pub sessions: Vec<HeldSession>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldSession {
    pub identity: String,
    pub client_id: u64,
    pub generation: u64,
}

/// What a verified session token says.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PresentedSession {
    pub client_id: u64,
    pub generation: u64,
}

/// An entry of the pawn directory. Of two reports for a client, the one with the greater `(generation,
/// tick)` is the newer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pawn {
    pub client_id: u64,
    pub generation: u64,
    /// The last that the pawn had run. Unlike its epoch, this also orders a session's successive pawns.
    pub tick: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkerHeartbeat {
    /// The present tick, by its own clock.
    pub clock: Option<u64>,
    pub ready: bool,
    /// It was told to stop, and asks for its leases to be moved.
    pub draining: bool,
    pub at_capacity: bool,
    /// It has always-relevant or far entities, so every gateway must link to it.
    pub wide_entities: bool,
    /// Owned; no ghosts.
    pub entities: u32,
    pub players: u32,
    /// Entities handed to other workers since the process started.
    pub handovers: u64,
    /// Ticks since the last heartbeat in each of `TICK_BUCKETS` (not cumulative), then those above the last.
    pub tick_histogram: Vec<u32>,
    /// The containers that hold an entity.
    pub containers: Vec<ContainerLoad>,
    /// Pawns that it spawned, received or saw reclaimed since the last heartbeat.
    pub pawns_gained: Vec<Pawn>,
    /// Client ids whose pawn it despawned since the last heartbeat. A pawn that was handed over is not listed.
    pub pawns_ended: Vec<u64>,
    pub care: CareReport,
    /// For each cohesion group whose members are in several containers, their ids.
    pub cohesion: Vec<Vec<String>>,
    pub holds: Vec<HoldLoad>,
}

/// The inside of a carrier that can be leased apart from it, and whose riders tick on this worker. While the
/// carrier is here too, the cost is also part of its container's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HoldLoad {
    pub carrier: u64,
    pub label: String,
    pub entities: u32,
    pub players: u32,
    pub tick_ms: f32,
}

impl HoldLoad {
    /// The name of its lease.
    pub fn id(&self) -> String {
        format!("{}#{}", self.label, self.carrier)
    }
}

/// In JSON it is a list of its fields, as a large mesh reports hundreds of thousands a second.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ContainerLoad {
    pub container: String,
    pub entities: u32,
    pub players: u32,
    /// Its share of the mean tick since the last heartbeat.
    pub tick_ms: f32,
    /// Entities that left it since the last heartbeat, by the container that they entered.
    pub crossings: Vec<(String, u32)>,
}

impl Serialize for ContainerLoad {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { container, entities, players, tick_ms, crossings } = self;
        (container, entities, players, tick_ms, crossings).serialize(serializer)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct GatewayHeartbeat {
    pub clients: u32,
    /// Welcomed, and not placed yet.
    pub waiting: u32,
    pub draining: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerLoad {
    pub worker: String,
    pub entities: u32,
    pub tick_histogram: Vec<u32>,
    pub containers: Vec<ContainerLoad>,
    pub cohesion: Vec<Vec<String>>,
    pub holds: Vec<HoldLoad>,
}

/// What a worker says of scopes and runtime containers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum PlaceReport {
    /// It wants a scope, and says so every second for as long as it does.
    Activate { key: String },
    /// The same, for a chunk or a container of the game's own.
    Open(RuntimeSpec),
    /// The store has all that was in a retiring container, with no holder.
    Emptied { container: String, epoch: u64 },
    /// A player is in a retiring container.
    Kept { container: String, epoch: u64 },
}

/// A lease with an owner goes to `draining` after `Prepared` and `Copied`, and to `active` after `Released`.
/// One without an owner goes to `active` after `Prepared`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LeaseStep {
    /// The target can run the container.
    Prepared,
    /// The target has a ghost of everything in the container.
    Copied,
    /// The target has acknowledged every entity.
    Released,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Intent {
    /// Publishes the world, makes an orphaned lease for each container that has none, and removes the leases
    /// of containers that are gone.
    SetWorld(WorldSpec),
    /// Starts moving a lease, if it is still at `epoch` and is not draining, and the worker is ready and not
    /// draining. A move under way gets the new target, or is called off if `worker` is the owner.
    Assign {
        container: String,
        epoch: u64,
        worker: String,
        reason: String,
    },
    /// Ends the lease of an interior, which `Assign` at epoch 0 began. Its riders go back to their carrier.
    Rejoin {
        interior: String,
    },
    DrainWorker {
        worker: String,
    },
    /// What the status says about the pools. It is kept in memory only.
    Pools(Vec<PoolReport>),
    /// The workers that new scopes should start on. It is kept in memory only.
    Hosts(BTreeSet<String>),
    /// What it has decided and why, for the dashboard.
    Explain(Vec<Event>),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_is_read_in_the_order_that_it_is_written() {
        let crossings = vec![("plaza".into(), 3)];
        let load =
            ContainerLoad { container: "hangar".into(), entities: 2, players: 1, tick_ms: 0.5, crossings };
        let text = serde_json::to_string(&load).unwrap();
        assert_eq!(text, r#"["hangar",2,1,0.5,[["plaza",3]]]"#);
        assert_eq!(serde_json::from_str::<ContainerLoad>(&text).unwrap(), load);
    }
}
