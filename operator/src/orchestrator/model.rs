//! What a shell tells the orchestrator, and what it is told back.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use nebula_api::{Mirror, ToLedger};
use nebula_world::{Finding, WorldSpec};

use crate::resources::{ContainerLeaseSpec, DEFAULT_POOL, WorkerPoolSpec};

/// What the resources ask for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Desired {
    /// Without one, play goes on in the world that the ledger has.
    pub world: Option<WorldSpec>,
    pub pools: BTreeMap<String, DesiredPool>,
    /// By container.
    pub leases: BTreeMap<String, ContainerLeaseSpec>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DesiredPool {
    pub spec: WorkerPoolSpec,
    /// Names the template. Instances of any other revision are replaced.
    pub revision: String,
    /// Its spec cannot be read, so its workers are kept as they are.
    pub frozen: bool,
}

impl DesiredPool {
    pub fn new(spec: WorkerPoolSpec) -> Self {
        Self { spec, ..Self::default() }
    }
}

impl Desired {
    /// A world on one pool of a fixed size.
    pub fn new(world: WorldSpec, replicas: u32, warm: u32) -> Self {
        let pool = DesiredPool::new(WorkerPoolSpec { replicas, warm, ..WorkerPoolSpec::default() });
        Self { world: Some(world), pools: [(DEFAULT_POOL.into(), pool)].into(), leases: BTreeMap::new() }
    }

    /// The pool of a runtime container, which is that of the worker that has it, and otherwise the default.
    pub(super) fn pool_of(&self, mirror: &Mirror, worker: Option<&str>) -> Option<&str> {
        let own = worker.and_then(|id| self.pools.get_key_value(&mirror.workers.get(id)?.pool));
        own.map(|(name, _)| name.as_str()).or_else(|| self.pool_for(None))
    }

    /// The pool that a container with this lease is to run in.
    pub fn pool_for(&self, lease: Option<&ContainerLeaseSpec>) -> Option<&str> {
        let named = lease.and_then(|lease| self.pools.get_key_value(&lease.pool));
        let fallback = || self.pools.get_key_value(DEFAULT_POOL).or_else(|| self.pools.first_key_value());
        named.or_else(fallback).map(|(name, _)| name.as_str())
    }
}

/// A pod or a process that was started for a pool. Its worker registers under the same id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    pub pool: String,
    pub revision: String,
    pub phase: Phase,
    /// Why it cannot start, or why it ended.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It may take any time to register: it waits for a node or an image, or is being compiled.
    Pending,
    Running,
    Stopping,
    /// To be listed until [`Action::Stop`] clears it away.
    Exited,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Send(ToLedger),
    /// Start an instance of the pool's present revision.
    Start {
        pool: String,
        id: String,
    },
    /// Ask an instance to drain and exit, and remove it once it has.
    Stop {
        id: String,
    },
    Note(Note),
}

/// Why an [`Action::Start`] could not be carried out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StartFailure {
    pub cause: String,
    /// It says nothing about the template: the API server was away, say. So it is retried soon.
    pub passing: bool,
}

/// A decision or a mishap, for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub subject: Subject,
    /// One word in PascalCase.
    pub reason: &'static str,
    pub message: String,
    pub warning: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Pool(String),
    Container(String),
    /// Runtime containers, of which Kubernetes is told nothing.
    Runtime,
}

/// One series of a Prometheus answer.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub pod: Option<String>,
    pub address: Option<IpAddr>,
    pub p99_ms: f64,
}

/// The state of the mesh after a step, for statuses. It holds no measurement, so it is steady when the mesh is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub world: WorldState,
    /// The first of what the validator says of the desired world.
    pub findings: Vec<Finding>,
    pub pools: BTreeMap<String, PoolState>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum WorldState {
    /// None is desired.
    #[default]
    Missing,
    Invalid(String),
    /// It would shift the wire indexes of the live world, change the prefab of a placed entity, or remove
    /// what a live scope or chunk needs.
    Incompatible(String),
    Publishing,
    Live,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolState {
    /// How many workers should hold leases.
    pub desired: usize,
    /// It has scaled to zero by itself, and a player will wake it.
    pub asleep: bool,
    pub reason: String,
    /// The workers that hold or are receiving a lease, and are not draining.
    pub active: BTreeSet<String>,
    pub warm: usize,
    pub starting: usize,
    pub draining: usize,
    pub outdated: usize,
    /// Every worker and spare that is wanted is ready, and nothing is moving or without an owner.
    pub settled: bool,
    /// Why workers fail to start.
    pub trouble: Option<String>,
    /// How the build of new workers clashes with the one that holds leases.
    pub incompatible: Option<String>,
    /// A held container that keeps an outdated worker running.
    pub held: Option<String>,
    /// Why more workers will not help, or cannot be had: a reason and a message.
    pub limit: Option<(&'static str, String)>,
    pub signal: Signal,
    /// Dedicated containers that share a worker.
    pub crowded: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Signal {
    /// The pool does not use Prometheus.
    #[default]
    Heartbeats,
    /// Prometheus has not answered yet, or has not had time to scrape a new worker.
    Awaited,
    Prometheus,
    /// Heartbeats stand in, and the pool does not shrink: a reason and a message.
    Fallback(&'static str, String),
}
