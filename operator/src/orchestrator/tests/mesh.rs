//! A stand-in for the ledger, the workers and their fleet, on a clock that the test advances.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use nebula_api::*;
use nebula_world::{RuntimeKind, RuntimeSpec, WorldSpec};

use crate::resources::{Autoscaling, ContainerLeaseSpec, DEFAULT_POOL, WorkerPoolSpec};
use crate::*;

const STEPS_A_SECOND: u32 = 4;
const TICKS_A_STEP: u32 = 15;
const BOOT_TIME: Duration = Duration::from_secs(2);

/// Revisions that do not work.
pub const UNPULLABLE: &str = "unpullable";
pub const CRASHING: &str = "crashing";
pub const CLASHING: &str = "clashing";

/// The interior of a carrier in the first container.
pub const SHIP: &str = "Ship#7";

pub struct Mesh {
    pub now: Instant,
    pub operator: Orchestrator,
    pub desired: Desired,
    pub ledger: Mirror,
    pub instances: Vec<Instance>,
    /// What each container adds to a tick.
    pub costs_ms: BTreeMap<String, f64>,
    /// What the riders of [`SHIP`] add to a tick.
    pub ship_ms: f64,
    /// Containers that a cohesion group straddles.
    pub straddled: Vec<String>,
    /// Workers that lose 80 ms in one tick of each heartbeat, which does not count as work.
    pub paused: BTreeSet<String>,
    /// What Prometheus says of the worker that first had the first container; NaN for no data at all. It has
    /// the others down as idle.
    pub prometheus: Option<Result<f64, String>>,
    first_owner: String,
    pub hosts: BTreeSet<String>,
    pub notes: Vec<Note>,
    pub starts: usize,
    pub intents: usize,
    started_at: BTreeMap<String, Instant>,
}

pub fn cell(index: usize) -> String {
    format!("cell-{index}-0")
}

pub fn row(length: usize) -> WorldSpec {
    let mut world = WorldSpec::grid(16, 40.0);
    world.containers.truncate(length);
    let part =
        |id, x| serde_json::json!({"id": id, "center": [x, 5, 0], "size": [20, 10, 20], "spawn": true});
    let arena = serde_json::json!({"id": "arena", "parts": [part("left", -10), part("right", 10)]});
    world.scope_templates = vec![serde_json::from_value(arena).unwrap()];
    world
}

impl Mesh {
    /// A row of containers, placed and at rest.
    pub fn new(containers: usize, replicas: u32, warm: u32) -> Self {
        let mut mesh = Self {
            now: nebula_wire::Now::real().mono,
            operator: Orchestrator::new("o", 0),
            desired: Desired::new(row(containers), replicas, warm),
            ledger: Mirror::default(),
            instances: Vec::new(),
            costs_ms: BTreeMap::new(),
            ship_ms: 0.0,
            straddled: Vec::new(),
            paused: BTreeSet::new(),
            prometheus: None,
            first_owner: String::new(),
            hosts: BTreeSet::new(),
            notes: Vec::new(),
            starts: 0,
            intents: 0,
            started_at: BTreeMap::new(),
        };
        mesh.restart_operator();
        mesh.run(15);
        assert!(mesh.state().settled);
        mesh.first_owner = mesh.owner(0);
        (mesh.notes, mesh.starts, mesh.intents) = (Vec::new(), 0, 0);
        mesh
    }

    pub fn autoscaled(containers: usize, warm: u32) -> Self {
        let mut mesh = Self::new(containers, 1, warm);
        mesh.spec().autoscaling = Some(Autoscaling { max_workers: 8, ..Autoscaling::default() });
        mesh
    }

    pub fn restart_operator(&mut self) {
        self.operator = Orchestrator::new("o", self.started_at.len() as u64);
        self.operator.handle(self.now, LinkEvent::Up);
    }

    pub fn pool(&mut self) -> &mut DesiredPool {
        self.desired.pools.get_mut(DEFAULT_POOL).unwrap()
    }

    pub fn spec(&mut self) -> &mut WorkerPoolSpec {
        &mut self.pool().spec
    }

    pub fn lease(&mut self, index: usize) -> &mut ContainerLeaseSpec {
        self.desired.leases.entry(cell(index)).or_insert_with(|| ContainerLeaseSpec::new(&cell(index)))
    }

    pub fn state(&self) -> &PoolState {
        &self.operator.report().unwrap().pools[DEFAULT_POOL]
    }

    pub fn owner(&self, index: usize) -> String {
        self.ledger.leases[&cell(index)].owner.clone().unwrap()
    }

    pub fn owners(&self) -> BTreeSet<String> {
        self.ledger.leases.values().map(|row| row.owner.clone().expect("an orphan")).collect()
    }

    pub fn spare(&self) -> String {
        self.ledger.workers.keys().find(|id| !self.owners().contains(*id)).unwrap().clone()
    }

    pub fn count(&self, reason: &str) -> usize {
        self.notes
            .iter()
            .filter(|note| note.reason == reason && matches!(note.subject, Subject::Pool(_)))
            .count()
    }

    pub fn set_costs(&mut self, costs_ms: &[f64]) {
        self.costs_ms = costs_ms.iter().enumerate().map(|(index, cost)| (cell(index), *cost)).collect();
    }

    pub fn move_by_hand(&mut self, index: usize, worker: &str) {
        let row = self.ledger.leases[&cell(index)].clone();
        self.commit(Change::Lease(LeaseRow {
            target: Some(worker.into()),
            state: LeaseState::Assigning,
            manual: true,
            ..row
        }));
    }

    /// Activates `arena/KEY` on one of the hosts in turn, and returns the leases of its two parts.
    pub fn activate(&mut self, key: usize) -> [String; 2] {
        let owner = self.hosts.iter().nth(key % self.hosts.len()).cloned();
        ["left", "right"].map(|part| {
            let spec = RuntimeSpec { scope: format!("arena/{key}"), kind: RuntimeKind::Part(part.into()) };
            let (container, runtime) = (spec.lease(), Some(Box::new(spec)));
            let like = self.ledger.leases[&cell(0)].clone();
            let (owner, target, state) = (owner.clone(), None, LeaseState::Active);
            self.commit(Change::Lease(LeaseRow {
                container: container.clone(),
                runtime,
                owner,
                target,
                state,
                ..like
            }));
            container
        })
    }

    pub fn retire(&mut self, lease: &str) {
        self.commit(Change::LeaseGone(lease.into()));
    }

    /// The ledger declares the worker dead. Its instance is left as it is.
    pub fn bury(&mut self, id: &str) {
        for mut row in self.ledger.leases.clone().into_values() {
            row.owner.take_if(|owner| owner == id);
            row.target.take_if(|target| target == id);
            if row.target.is_none() {
                row.state = if row.owner.is_some() { LeaseState::Active } else { LeaseState::Orphaned };
            }
            self.commit(Change::Lease(row));
        }
        self.commit(Change::WorkerGone(id.into()));
    }

    pub fn set_phase(&mut self, id: &str, phase: Phase) {
        self.instances
            .iter_mut()
            .filter(|instance| instance.id == id)
            .for_each(|instance| instance.phase = phase);
    }

    pub fn run(&mut self, seconds: u32) {
        (0..seconds * STEPS_A_SECOND).for_each(|_| self.step());
    }

    /// Returns how many seconds it took.
    pub fn run_until(&mut self, done: impl Fn(&Self) -> bool) -> f64 {
        let start = self.now;
        while !done(self) {
            self.step();
            assert!(self.now - start < Duration::from_secs(600), "stuck at {:#?}", self.operator.report());
        }
        (self.now - start).as_secs_f64()
    }

    fn step(&mut self) {
        self.now += Duration::from_secs(1) / STEPS_A_SECOND;
        self.advance_leases();
        self.advance_instances();
        let loads = self.ledger.workers.keys().map(|id| self.load(id)).collect();
        self.tell(FromLedger::Load(loads));
        if let Some(answer) = self.prometheus.clone() {
            let series = |ms: f64, id: &String| Series {
                pod: Some(id.clone()),
                address: None,
                p99_ms: if *id == self.first_owner { ms } else { 0.1 },
            };
            let all = |ms: f64| {
                self.ledger.workers.keys().filter(|_| !ms.is_nan()).map(|id| series(ms, id)).collect()
            };
            self.operator.handle_prometheus(self.now, DEFAULT_POOL, answer.map(all));
        }
        for action in self.operator.step(self.now, &self.desired, &self.instances) {
            self.perform(action);
        }
    }

    fn advance_leases(&mut self) {
        for row in self.ledger.leases.clone().into_values() {
            let next = match row.state {
                LeaseState::Assigning if row.owner.is_some() => {
                    LeaseRow { state: LeaseState::Draining, ..row }
                }
                LeaseState::Assigning | LeaseState::Draining => {
                    let (owner, epoch) = (row.target.clone(), row.epoch + 1);
                    LeaseRow { owner, target: None, epoch, state: LeaseState::Active, seeded: true, ..row }
                }
                _ => continue,
            };
            self.commit(Change::Lease(next));
        }
    }

    fn advance_instances(&mut self) {
        for at in (0..self.instances.len()).rev() {
            let Instance { id, pool, revision, phase, .. } = self.instances[at].clone();
            let booted = phase == Phase::Pending && self.now - self.started_at[&id] >= BOOT_TIME;
            if booted && revision == UNPULLABLE {
                self.instances[at].problem = Some("the image cannot be pulled".into());
            } else if booted && revision == CRASHING {
                (self.instances[at].phase, self.instances[at].problem) =
                    (Phase::Exited, Some("no map".into()));
            } else if booted {
                self.instances[at].phase = Phase::Running;
                let row = serde_json::json!({
                    "id": id, "pool": pool, "incarnation": 1, "index": self.started_at.len() + at, "udp": "127.0.0.1:1",
                    "ready": revision != CLASHING, "incompatible": (revision == CLASHING).then_some("a clash"),
                    "draining": false, "atCapacity": false, "wideEntities": false, "care": recovery::Care::default(),
                });
                self.commit(Change::Worker(serde_json::from_value(row).unwrap()));
            } else if phase == Phase::Stopping {
                let holds = self.ledger.leases.values().any(|row| row.owner.as_ref() == Some(&id));
                if !holds
                    || self.ledger.workers.values().all(|worker| worker.draining) && self.instances.len() == 1
                {
                    self.bury(&id);
                    self.instances.remove(at);
                }
            }
        }
    }

    fn load(&self, worker: &str) -> WorkerLoad {
        let owned = self.ledger.leases.values().filter(|row| row.owner.as_deref() == Some(worker));
        let ship_is_in = if self.ledger.leases.contains_key(SHIP) { SHIP.into() } else { cell(0) };
        let has_ship = self.ship_ms > 0.0 && owned.clone().any(|row| row.container == ship_is_in);
        let ship = HoldLoad {
            carrier: 7,
            label: "Ship".into(),
            tick_ms: self.ship_ms as f32,
            ..HoldLoad::default()
        };
        let load = |row: &LeaseRow| ContainerLoad {
            container: row.container.clone(),
            tick_ms: self.costs_ms.get(&row.container).copied().unwrap_or(0.0) as f32
                + if row.container == ship_is_in { ship.tick_ms } else { 0.0 },
            ..ContainerLoad::default()
        };
        let is_listed = |row: &&LeaseRow| row.runtime.is_none() || self.costs_ms.contains_key(&row.container);
        let containers: Vec<_> = owned.filter(is_listed).map(load).collect();
        let tick_ms: f32 = containers.iter().map(|container| container.tick_ms).sum();
        let bucket = |ms: f32| TICK_BUCKETS.partition_point(|bound| bound * 1000.0 < f64::from(ms));
        let mut tick_histogram = vec![0; TICK_BUCKETS.len() + 1];
        tick_histogram[bucket(tick_ms)] += TICKS_A_STEP - 1;
        tick_histogram[bucket(tick_ms + if self.paused.contains(worker) { 80.0 } else { 0.0 })] += 1;
        WorkerLoad {
            worker: worker.into(),
            tick_histogram,
            containers,
            holds: Vec::from_iter(has_ship.then_some(ship)),
            cohesion: vec![self.straddled.clone()],
            entities: 0,
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Send(ToLedger::RegisterOperator { .. }) => {
                let Mirror { world, workers, leases, .. } = self.ledger.clone();
                let (workers, leases) = (workers.into_values().collect(), leases.into_values().collect());
                let world = world.map(Box::new);
                self.tell(FromLedger::Snapshot(Snapshot { world, workers, leases, ..Snapshot::default() }));
                self.tell(FromLedger::Leading);
            }
            Action::Send(ToLedger::Intent(intent)) => {
                self.intents += usize::from(!matches!(intent, Intent::Hosts(_) | Intent::Explain(_)));
                self.obey(intent);
            }
            Action::Send(_) => {}
            Action::Start { pool, id } => {
                self.starts += 1;
                self.started_at.insert(id.clone(), self.now);
                let revision = self.desired.pools[&pool].revision.clone();
                self.instances.push(Instance { id, pool, revision, phase: Phase::Pending, problem: None });
            }
            Action::Stop { id } => self.set_phase(&id, Phase::Stopping),
            Action::Note(note) => self.notes.push(note),
        }
    }

    fn obey(&mut self, intent: Intent) {
        match intent {
            Intent::SetWorld(world) => {
                self.commit(Change::World(world.clone()));
                for container in world.containers {
                    let row = serde_json::json!({
                        "container": container.id, "epoch": 0, "state": "orphaned", "seeded": false, "reason": "", "manual": false,
                    });
                    if !self.ledger.leases.contains_key(&container.id) {
                        self.commit(Change::Lease(serde_json::from_value(row).unwrap()));
                    }
                }
            }
            Intent::Assign { container, epoch, worker, reason } if container == SHIP => {
                let (owner, state) = (Some(worker), LeaseState::Active);
                let (epoch, target, seeded, manual) = (epoch + 1, None, true, false);
                self.commit(Change::Lease(LeaseRow {
                    container,
                    owner,
                    target,
                    epoch,
                    state,
                    seeded,
                    reason,
                    manual,
                    quarantined: false,
                    runtime: None,
                    retiring: false,
                }));
            }
            Intent::Rejoin { interior } => self.commit(Change::LeaseGone(interior)),
            Intent::Assign { container, epoch, worker, reason } => {
                let row = self.ledger.leases[&container].clone();
                assert!(
                    row.epoch == epoch
                        && row.state != LeaseState::Draining
                        && !self.ledger.workers[&worker].draining
                );
                let target = Some(worker).filter(|worker| row.owner.as_ref() != Some(worker));
                let state = if target.is_some() { LeaseState::Assigning } else { LeaseState::Active };
                self.commit(Change::Lease(LeaseRow { target, state, reason, manual: false, ..row }));
            }
            Intent::DrainWorker { worker } => {
                self.commit(Change::Worker(WorkerRow {
                    draining: true,
                    ..self.ledger.workers[&worker].clone()
                }));
            }
            Intent::Hosts(hosts) => self.hosts = hosts,
            Intent::Pools(_) | Intent::Explain(_) => {}
        }
    }

    fn commit(&mut self, change: Change) {
        self.ledger.apply(change.clone());
        self.tell(FromLedger::Changes(vec![change]));
    }

    fn tell(&mut self, message: FromLedger) {
        self.operator.handle(self.now, LinkEvent::Message(message));
    }
}
