//! What the ledger keeps in a store. Field names are column names.

mod backend;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::SystemTime;

use nebula_api::recovery::Care;
use nebula_api::{GatewayRow, LeaseRow, LeaseState, ScopeRow, WorkerRow};
use nebula_world::{RuntimeKind, RuntimeSpec, WorldSpec};
use serde::{Deserialize, Serialize};

pub use self::backend::*;

/// The whole ledger as of one commit. The default is a store that has never had a leader.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Saved {
    pub term: u64,
    pub commit: u64,
    /// Of the watched rows.
    pub version: u64,
    pub world: Option<WorldSpec>,
    /// The first entity and call sequence number that has not been issued.
    pub next_id: u64,
    pub workers: BTreeMap<String, WorkerRecord>,
    pub gateways: BTreeMap<String, GatewayRecord>,
    pub leases: BTreeMap<String, LeaseRecord>,
    pub scopes: BTreeMap<String, ScopeRow>,
    pub sessions: BTreeMap<String, SessionRecord>,
    pub backend: BackendRecords,
}

/// One transaction. A store applies it only if its last commit was `number - 1`, in `term`. A batch with no
/// rows still renews the leader's hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    pub term: u64,
    pub number: u64,
    pub world: Option<WorldSpec>,
    pub version: Option<u64>,
    pub next_id: Option<u64>,
    pub workers: Writes<WorkerRecord>,
    pub gateways: Writes<GatewayRecord>,
    pub leases: Writes<LeaseRecord>,
    pub scopes: Writes<ScopeRow>,
    pub sessions: Writes<SessionRecord>,
    pub backend: BackendWrites,
    /// For people who read the tables. The ledger never reads them back.
    pub heartbeats: Vec<Heartbeat>,
}

/// Rows by key; `None` deletes.
pub type Writes<Record> = BTreeMap<String, Option<Record>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Heartbeat {
    pub worker: String,
    pub at: SystemTime,
    pub expires_at: SystemTime,
}

fn write<Record>(table: &mut BTreeMap<String, Record>, writes: Writes<Record>) {
    for (key, record) in writes {
        match record {
            Some(record) => table.insert(key, record),
            None => table.remove(&key),
        };
    }
}

impl Saved {
    /// What a store does with a batch, for a simulated one.
    pub fn apply(&mut self, batch: Batch) {
        assert_eq!((batch.term, batch.number), (self.term, self.commit + 1), "the batch is fenced");
        self.commit = batch.number;
        self.world = batch.world.or(self.world.take());
        self.version = batch.version.unwrap_or(self.version);
        self.next_id = batch.next_id.unwrap_or(self.next_id);
        write(&mut self.workers, batch.workers);
        write(&mut self.gateways, batch.gateways);
        write(&mut self.leases, batch.leases);
        write(&mut self.scopes, batch.scopes);
        write(&mut self.sessions, batch.sessions);
        self.backend.apply(batch.backend);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerRecord {
    pub id: String,
    pub incarnation: u32,
    pub worker_index: u16,
    pub pool: String,
    pub node: Option<String>,
    pub udp: SocketAddr,
    /// Saved only once it has answered.
    pub probe: Option<SocketAddr>,
    pub ready: bool,
    pub draining: bool,
    pub at_capacity: bool,
    pub wide_entities: bool,
    pub incompatible: Option<String>,
    pub shadow_port: Option<u16>,
    pub shadow: Option<String>,
    pub next_shadow: Option<String>,
    /// A JSON list of the dead workers whose entities it is bringing back.
    pub restoring: Option<String>,
}

impl WorkerRecord {
    pub(crate) fn new(row: WorkerRow, probe: Option<SocketAddr>) -> Self {
        Self {
            id: row.id,
            incarnation: row.incarnation,
            pool: row.pool,
            node: row.node,
            udp: row.udp,
            ready: row.ready,
            draining: row.draining,
            at_capacity: row.at_capacity,
            wide_entities: row.wide_entities,
            incompatible: row.incompatible,
            shadow_port: row.care.port,
            shadow: row.care.shadow,
            next_shadow: row.care.next_shadow,
            restoring: (!row.care.restoring.is_empty())
                .then(|| serde_json::json!(row.care.restoring).to_string()),
            worker_index: row.index,
            probe,
        }
    }

    pub(crate) fn into_row(self) -> WorkerRow {
        WorkerRow {
            id: self.id,
            incarnation: self.incarnation,
            pool: self.pool,
            node: self.node,
            udp: self.udp,
            ready: self.ready,
            draining: self.draining,
            at_capacity: self.at_capacity,
            wide_entities: self.wide_entities,
            incompatible: self.incompatible,
            care: Care {
                port: self.shadow_port,
                shadow: self.shadow,
                next_shadow: self.next_shadow,
                restoring: self
                    .restoring
                    .and_then(|list| serde_json::from_str(&list).ok())
                    .unwrap_or_default(),
            },
            index: self.worker_index,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GatewayRecord {
    pub id: String,
    pub incarnation: u32,
    pub probe: Option<SocketAddr>,
    pub draining: bool,
}

impl GatewayRecord {
    pub(crate) fn new(
        GatewayRow { id, incarnation, draining }: GatewayRow,
        probe: Option<SocketAddr>,
    ) -> Self {
        Self { id, incarnation, probe, draining }
    }

    pub(crate) fn into_row(self) -> GatewayRow {
        GatewayRow { id: self.id, incarnation: self.incarnation, draining: self.draining }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeaseRecord {
    pub container_id: String,
    pub owner_node: Option<String>,
    pub target_node: Option<String>,
    pub epoch: u64,
    pub state: LeaseState,
    pub seeded: bool,
    pub reason: String,
    pub manual: bool,
    pub quarantined: bool,
    pub scope: Option<String>,
    #[serde(with = "json_text")]
    pub definition: Option<RuntimeKind>,
    pub retiring: bool,
}

impl LeaseRecord {
    pub(crate) fn new(
        LeaseRow {
            container,
            owner,
            target,
            epoch,
            state,
            seeded,
            reason,
            manual,
            quarantined,
            runtime,
            retiring,
        }: LeaseRow,
    ) -> Self {
        let (scope, definition) = runtime.map(|spec| (spec.scope, spec.kind)).unzip();
        Self {
            container_id: container,
            owner_node: owner,
            target_node: target,
            epoch,
            state,
            seeded,
            reason,
            manual,
            quarantined,
            scope,
            definition,
            retiring,
        }
    }

    pub(crate) fn into_row(self) -> LeaseRow {
        let Self {
            container_id,
            owner_node,
            target_node,
            epoch,
            state,
            seeded,
            reason,
            manual,
            quarantined,
            scope,
            definition,
            retiring,
        } = self;
        LeaseRow {
            container: container_id,
            runtime: scope.zip(definition).map(|(scope, kind)| Box::new(RuntimeSpec { scope, kind })),
            retiring,
            owner: owner_node,
            target: target_node,
            epoch,
            state,
            seeded,
            reason,
            manual,
            quarantined,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionRecord {
    pub identity: String,
    #[serde(with = "decimal")]
    pub client_id: u64,
    pub generation: u64,
    /// The gateway that has the connection.
    pub gateway: Option<String>,
    /// The claim that it was granted to, and whether that resumed an earlier session: a repeat of the claim
    /// gets the same answer.
    #[serde(with = "decimal")]
    pub claim: u64,
    pub reclaimed: bool,
    /// The worker that is to make the pawn, until a worker reports having it.
    pub reserved_worker: Option<String>,
    /// Unix seconds at which the connection was released.
    pub released_at: Option<u64>,
}

/// A value as JSON in a text column.
mod json_text {
    use serde::de::DeserializeOwned;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    pub fn serialize<S: Serializer>(
        value: &Option<impl Serialize>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        value
            .as_ref()
            .map(serde_json::to_string)
            .transpose()
            .map_err(ser::Error::custom)?
            .serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: DeserializeOwned>(
        deserializer: D,
    ) -> Result<Option<T>, D::Error> {
        let text = Option::<String>::deserialize(deserializer)?;
        text.as_deref().map(serde_json::from_str).transpose().map_err(de::Error::custom)
    }
}

/// Neither store has an integer that holds every `u64`.
mod decimal {
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(number: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(number)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
