//! The ledger, on a pretend clock and a store in memory.

mod backend;
mod builds;
mod chaos;
mod directory;
mod leases;
mod liveness;
mod observatory;
mod places;
mod quarantine;
mod rollback;
mod sessions;
mod shadows;

use std::collections::BTreeSet;
use std::time::UNIX_EPOCH;

use nebula_api::*;
use nebula_world::WorldSpec;

use super::*;
use crate::records::Batch;

const LIFETIME: Duration = Duration::from_millis(1250);

struct Process {
    role: Role,
    incarnation: u32,
    stream: StreamId,
    /// Whether [`Mesh::pass`] sends its heartbeats.
    beating: bool,
    mirror: Mirror,
    /// Everything but snapshots, changes and load.
    inbox: Vec<FromLedger>,
}

struct Mesh {
    now: Now,
    config: Config,
    saved: Saved,
    ledger: Ledger,
    processes: BTreeMap<String, Process>,
    open: BTreeSet<StreamId>,
    next_stream: StreamId,
    probes: Vec<Probe>,
    load: Vec<WorkerLoad>,
}

fn world(containers: &[&str]) -> WorldSpec {
    let container = |(index, id)| serde_json::json!({"id": id, "center": [index * 10, 0, 0], "size": [10, 10, 10], "spawn": true});
    let containers: Vec<_> = containers.iter().enumerate().map(container).collect();
    serde_json::from_value(serde_json::json!({ "containers": containers })).unwrap()
}

fn address() -> SocketAddr {
    "127.0.0.1:9".parse().unwrap()
}

fn worker_registration(id: &str, incarnation: u32, resuming: bool, pawns: Vec<Pawn>) -> ToLedger {
    let (id, pool, probe) = (id.to_owned(), "default".to_owned(), Some(address()));
    ToLedger::RegisterWorker(WorkerRegistration {
        id,
        incarnation,
        resuming,
        pool,
        node: None,
        udp: address(),
        probe,
        schema: Default::default(),
        pawns,
    })
}

fn gateway_registration(id: &str, incarnation: u32, resuming: bool, sessions: Vec<HeldSession>) -> ToLedger {
    ToLedger::RegisterGateway(GatewayRegistration {
        id: id.to_owned(),
        incarnation,
        resuming,
        probe: Some(address()),
        sessions,
    })
}

fn ready() -> WorkerHeartbeat {
    WorkerHeartbeat { ready: true, ..WorkerHeartbeat::default() }
}

impl Mesh {
    /// An operator `op`, containers `a` and `b`, and the workers and gateways named: `w...` and `g...`.
    fn with(members: &[&str]) -> Self {
        let now = Now { wall: UNIX_EPOCH + Duration::from_secs(1_800_000_000), ..Now::real() };
        let (config, saved) = (Config::default(), Saved { term: next_term(0, now.wall), ..Saved::default() });
        let mut mesh = Self {
            now,
            config,
            ledger: Ledger::new(config, now, saved.clone()),
            saved,
            processes: BTreeMap::new(),
            open: BTreeSet::new(),
            next_stream: 0,
            probes: Vec::new(),
            load: Vec::new(),
        };
        mesh.start("op");
        mesh.send("op", ToLedger::Intent(Intent::SetWorld(world(&["a", "b"]))));
        for id in members {
            mesh.start(id);
            mesh.take(id);
        }
        mesh
    }

    /// Starts a new incarnation.
    fn start(&mut self, id: &str) {
        let role = match &id[..1] {
            "w" => Role::Worker,
            "g" => Role::Gateway,
            _ => Role::Operator,
        };
        let incarnation = self.next_stream as u32 + 100;
        let process = Process {
            role,
            incarnation,
            stream: 0,
            beating: true,
            mirror: Mirror::default(),
            inbox: Vec::new(),
        };
        self.processes.insert(id.to_owned(), process);
        self.introduce(id, false);
    }

    fn resume(&mut self, id: &str) {
        self.introduce(id, true);
    }

    fn introduce(&mut self, id: &str, resuming: bool) {
        let Process { role, incarnation, .. } = self.processes[id];
        let registration = match role {
            Role::Worker => worker_registration(id, incarnation, resuming, Vec::new()),
            Role::Gateway => gateway_registration(id, incarnation, resuming, Vec::new()),
            Role::Operator => ToLedger::RegisterOperator { id: id.to_owned() },
        };
        self.connect(id, registration);
    }

    fn connect(&mut self, id: &str, registration: ToLedger) {
        self.next_stream += 1;
        self.open.insert(self.next_stream);
        let process = self.processes.get_mut(id).unwrap();
        (process.stream, process.beating) = (self.next_stream, true);
        self.send(id, registration);
        self.beat(id);
    }

    fn beat(&mut self, id: &str) {
        let heartbeat = match self.processes[id].role {
            Role::Worker => ToLedger::WorkerHeartbeat(ready()),
            Role::Gateway => ToLedger::GatewayHeartbeat(GatewayHeartbeat::default()),
            Role::Operator => ToLedger::OperatorHeartbeat,
        };
        self.send(id, heartbeat);
    }

    fn send(&mut self, id: &str, message: ToLedger) {
        let stream = self.processes[id].stream;
        if self.open.contains(&stream) {
            self.ledger.handle_message(self.now, stream, message);
            self.settle();
        }
    }

    fn freeze(&mut self, id: &str) {
        self.processes.get_mut(id).unwrap().beating = false;
    }

    fn disconnect(&mut self, id: &str) {
        let stream = self.processes[id].stream;
        self.open.remove(&stream);
        self.ledger.handle_closed(self.now, stream);
        self.settle();
    }

    fn answer_probes(&mut self, result: ProbeResult) {
        for probe in take(&mut self.probes) {
            self.ledger.handle_probe(self.now, probe, result);
        }
        self.settle();
    }

    /// A new leader on what the store holds. Every stream is closed.
    fn elect(&mut self) {
        self.saved.term = next_term(self.saved.term, self.now.wall);
        self.ledger = Ledger::new(self.config, self.now, self.saved.clone());
        self.open.clear();
        self.probes.clear();
        self.settle();
    }

    fn skip(&mut self, time: Duration) {
        self.now = Now { mono: self.now.mono + time, wall: self.now.wall + time };
    }

    fn pass(&mut self, time: Duration) {
        for _ in 0..time.as_millis() / TIMER_INTERVAL.as_millis() {
            self.skip(TIMER_INTERVAL);
            let beating: Vec<_> =
                self.processes.iter().filter(|(_, it)| it.beating).map(|(id, _)| id.clone()).collect();
            beating.iter().for_each(|id| self.beat(id));
            if self.ledger.next_timer() <= self.now.mono {
                self.ledger.handle_timer(self.now);
            }
            self.settle();
        }
    }

    fn settle(&mut self) {
        while let Some(batch) = self.ledger.poll_batch(self.now) {
            self.saved.apply(batch);
            self.ledger.committed();
        }
        while let Some(output) = self.ledger.poll_output() {
            match output {
                Output::Probe(probe) => self.probes.push(probe),
                Output::Close(stream) => drop(self.open.remove(&stream)),
                Output::Send { to, message } => {
                    let reads = |it: &&mut Process| to.contains(&it.stream) && self.open.contains(&it.stream);
                    for process in self.processes.values_mut().filter(reads) {
                        let changes = match message.clone() {
                            FromLedger::Snapshot(snapshot) => process.mirror.changes_to(snapshot),
                            FromLedger::Changes(changes) => changes,
                            FromLedger::Load(load) => {
                                self.load.extend(load);
                                continue;
                            }
                            other => {
                                process.inbox.push(other);
                                continue;
                            }
                        };
                        changes.into_iter().for_each(|change| process.mirror.apply(change));
                    }
                }
            }
        }
    }

    fn take(&mut self, id: &str) -> Vec<FromLedger> {
        take(&mut self.processes.get_mut(id).unwrap().inbox)
    }

    fn is_registered(&self, id: &str) -> bool {
        self.saved.workers.contains_key(id) || self.saved.gateways.contains_key(id)
    }

    fn assign(&mut self, container: &str, worker: &str) {
        let (container, worker) = (container.to_owned(), worker.to_owned());
        let epoch = self.saved.leases[&container].epoch;
        self.send(
            "op",
            ToLedger::Intent(Intent::Assign { container, epoch, worker, reason: "test".to_owned() }),
        );
    }

    fn step(&mut self, from: &str, container: &str, step: LeaseStep) {
        let lease = &self.saved.leases[container];
        let (epoch, target) = (lease.epoch, lease.target_node.clone().unwrap_or_default());
        self.send(from, ToLedger::LeaseProgress { container: container.to_owned(), epoch, target, step });
    }

    /// Gives a lease that has no owner to a worker.
    fn place(&mut self, container: &str, worker: &str) {
        self.assign(container, worker);
        self.step(worker, container, LeaseStep::Prepared);
    }

    /// The committed lease, as `state owner>target @epoch`.
    fn lease(&self, container: &str) -> String {
        let lease = &self.saved.leases[container];
        let name = |worker: &Option<String>| worker.clone().unwrap_or_default();
        format!(
            "{} {}>{} @{}",
            lease.state.as_str(),
            name(&lease.owner_node),
            name(&lease.target_node),
            lease.epoch
        )
    }
}

#[test]
fn nothing_is_said_before_it_is_committed() {
    let Mesh { mut ledger, now, .. } = Mesh::with(&[]);
    ledger.handle_message(now, 50, worker_registration("w1", 1, false, Vec::new()));
    let first = ledger.poll_batch(now).unwrap();
    ledger.handle_message(now, 51, worker_registration("w2", 1, false, Vec::new()));
    assert_eq!((ledger.poll_batch(now), ledger.poll_output()), (None, None));

    ledger.committed();
    let told = format!("{:?}", std::iter::from_fn(|| ledger.poll_output()).collect::<Vec<_>>());
    assert!(told.contains("w1") && !told.contains("w2") && !told.contains("51"), "{told}");
    let second = ledger.poll_batch(now).unwrap();
    assert_eq!((second.term, second.number), (1, first.number + 1));
    assert_eq!(second.workers.keys().collect::<Vec<_>>(), ["w2"]);
}

#[test]
fn a_mesh_at_rest_commits_only_renewals_and_tells_watchers_nothing() {
    let Mesh { mut ledger, mut now, processes, .. } = Mesh::with(&["w1"]);
    let mut batches = Vec::new();
    for _ in 0..8 {
        now.mono += HEARTBEAT_INTERVAL;
        ledger.handle_message(now, processes["w1"].stream, ToLedger::WorkerHeartbeat(ready()));
        batches.extend(ledger.poll_batch(now).inspect(|_| ledger.committed()));
        assert_eq!(ledger.poll_output(), None);
    }
    assert_eq!(batches.len(), 4);
    let heartbeat =
        crate::Heartbeat { worker: "w1".to_owned(), at: now.wall, expires_at: now.wall + LIFETIME };
    let last = batches.pop().unwrap();
    assert_eq!(last, Batch { term: 1, number: last.number, heartbeats: vec![heartbeat], ..Batch::default() });
}

#[test]
fn indexes_are_reused_and_ids_never_are() {
    let mut mesh = Mesh::with(&[]);
    let mut issued = 0;
    let mut register = |mesh: &mut Mesh, id| {
        mesh.start(id);
        let [FromLedger::Registered { index, ids }] = &mesh.take(id)[..] else { panic!() };
        assert!(issued <= ids.start && ids.start < ids.end && ids.end < 1 << 48);
        issued = ids.end;
        *index
    };
    assert_eq!([register(&mut mesh, "w1"), register(&mut mesh, "w2")], [1, 2]);
    mesh.send("w1", ToLedger::Leave);
    assert_eq!(register(&mut mesh, "w3"), 1);

    mesh.elect();
    let backup = mesh.saved.clone();
    assert_eq!(register(&mut mesh, "w4"), 3);
    mesh.skip(Duration::from_secs(3));
    mesh.saved = backup;
    mesh.elect();
    assert_eq!(register(&mut mesh, "w5"), 3);
}

#[test]
fn only_the_leading_operator_is_obeyed_and_gets_the_load() {
    let mut mesh = Mesh::with(&["w1", "op2"]);
    assert_eq!(mesh.take("op"), [FromLedger::Leading]);
    let drain = || ToLedger::Intent(Intent::DrainWorker { worker: "w1".to_owned() });
    mesh.send("op2", drain());
    assert!(!mesh.saved.workers["w1"].draining);

    mesh.freeze("w1");
    mesh.pass(HEARTBEAT_INTERVAL);
    assert_eq!(mesh.load.len(), 1);

    mesh.disconnect("op");
    assert_eq!(mesh.take("op2"), [FromLedger::Leading]);
    mesh.send("op2", drain());
    mesh.beat("w1");
    assert!(mesh.processes["op2"].mirror.workers["w1"].draining);

    mesh.resume("op");
    mesh.freeze("op2");
    mesh.pass(LIFETIME * 4);
    assert_eq!(mesh.take("op"), [FromLedger::Leading]);
    assert!(!mesh.open.contains(&mesh.processes["op2"].stream));
}

#[test]
fn a_message_from_the_wrong_role_closes_the_stream() {
    let mut mesh = Mesh::with(&["w1", "g1"]);
    mesh.send("g1", ToLedger::Intent(Intent::DrainWorker { worker: "w1".to_owned() }));
    assert!(!mesh.open.contains(&mesh.processes["g1"].stream));
    assert!(!mesh.saved.workers["w1"].draining);
}

#[test]
fn the_status_sums_up_heartbeats() {
    let mut mesh = Mesh::with(&["w1", "w2", "w3", "g1"]);
    mesh.place("a", "w1");
    let mut tick_histogram = vec![0; TICK_BUCKETS.len() + 1];
    tick_histogram[4] = 100;
    for worker in ["w1", "w3"] {
        let heartbeat =
            WorkerHeartbeat { entities: 7, handovers: 5, tick_histogram: tick_histogram.clone(), ..ready() };
        mesh.send(worker, ToLedger::WorkerHeartbeat(heartbeat));
    }
    mesh.send("g1", ToLedger::GatewayHeartbeat(GatewayHeartbeat { clients: 3, ..Default::default() }));
    mesh.send("w3", ToLedger::Leave);

    let status = mesh.ledger.status();
    assert_eq!(
        status.totals,
        Totals { players: 3, entities: 7, handovers: 10, tick_p99_ms: 1.99, ..Totals::default() }
    );
    let states: Vec<_> = status.workers.iter().map(|worker| worker.state).collect();
    assert_eq!(states, [WorkerState::Active, WorkerState::Warm]);
}
