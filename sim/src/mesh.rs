//! The simulated mesh, and what a test can do to it.

mod clients;
mod faults;

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use nebula::{EntityId, EntityRef, Game, Safeguards, Worker};
use nebula_api::{LeaseState, Mirror};
use nebula_auth::Keyring;
use nebula_controlplane::Ledger;
use nebula_gateway::{Gateway, Options, Outboxes};
use nebula_operator::{Action, Desired, Instance, Phase};
use nebula_wire::glam::DAffine3;
use nebula_wire::{Now, Role, Tick, mix};
use nebula_world::WorldSpec;
use prometheus::Registry;

use crate::checker::Checker;
use crate::control::Control;
use crate::network::{Kind, Network, host, identify};
use crate::node::{CERTIFICATE, MESH_PORT, Node, Process};
use crate::seat::Seated;
use crate::{Player, Puppet, RawClient, Usage};

const STEP: Duration = Duration::from_millis(1);
/// How long anything that a test waits for may take.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Setup {
    pub seed: u64,
    pub world: WorldSpec,
    pub workers: u32,
    pub warm: u32,
    /// The workers are puppets, named `p1` and so on.
    pub puppets: bool,
    /// Named `g1` and so on.
    pub gateways: usize,
    pub gateway: Options,
    pub game: Rc<dyn Fn() -> Game>,
    pub safeguards: Safeguards,
    pub start: Tick,
    /// Larger datagrams are lost.
    pub mtu: usize,
    /// Times the cores for [`Sim::take_usage`], and decides nothing. The default stands still.
    pub stopwatch: fn() -> Duration,
}

impl Default for Setup {
    /// Two rooms side by side, with their seam at x = 0, on a worker each.
    fn default() -> Self {
        Self {
            seed: 1,
            world: Self::row(2, 40.0),
            workers: 2,
            warm: 0,
            puppets: false,
            gateways: 1,
            gateway: Options::default(),
            game: Rc::new(|| crate::game::game(0)),
            safeguards: Safeguards::default(),
            start: Tick(2_000_000_000),
            mtu: 1472,
            stopwatch: || Duration::ZERO,
        }
    }
}

impl Setup {
    /// Containers `c0` and so on along X, centred on the origin. Players spawn in the middle of the first.
    pub fn row(count: usize, size: f64) -> WorldSpec {
        let mut world = WorldSpec::grid(count, size);
        world.containers.truncate(count);
        for (place, container) in world.containers.iter_mut().enumerate() {
            container.id = format!("c{place}");
            container.center = [(place as f64 - (count - 1) as f64 / 2.0) * size, 0.0, 0.0];
            container.spawn = place == 0;
        }
        world
    }

    pub fn with_walkers(self, each: u32) -> Self {
        Self { game: Rc::new(move || crate::game::game(each)), ..self }
    }
}

pub struct Sim {
    pub now: Now,
    pub network: Network,
    pub players: Vec<Player>,
    pub raw: Vec<RawClient>,
    seats: Vec<Seated>,
    setup: Setup,
    random: u64,
    nodes: Vec<Node>,
    pipes: crate::pipes::Pipes,
    control: Control,
    control_time: Duration,
    /// Where the containers of a world lie, which every client is told.
    frames: (WorldSpec, Arc<[DAffine3]>),
    checker: Checker,
    checked: Tick,
    out: Outboxes,
}

impl Sim {
    /// Returns once every container is leased.
    pub fn new(setup: Setup) -> Self {
        let now = Now { wall: setup.start.start(), ..Now::real() };
        let mut sim = Self {
            now,
            network: Network::new(setup.seed, setup.mtu),
            players: Vec::new(),
            raw: Vec::new(),
            seats: Vec::new(),
            random: setup.seed,
            nodes: Vec::new(),
            pipes: Default::default(),
            control: Control::new(
                now,
                Desired::new(setup.world.clone(), setup.workers, setup.warm),
                setup.seed,
            ),
            control_time: Duration::ZERO,
            frames: Default::default(),
            checker: Checker::default(),
            checked: setup.start,
            out: Outboxes::default(),
            setup,
        };
        (1..=sim.setup.gateways).for_each(|number| sim.start_gateway(&format!("g{number}")));
        if sim.setup.puppets {
            (1..=sim.setup.workers).for_each(|number| sim.start_puppet(Role::WORKER, &format!("p{number}")));
        }
        sim.until("every container to be leased", |sim| {
            sim.is_settled() && sim.rows().workers.len() as u32 == sim.setup.workers + sim.setup.warm
        });
        sim.run_ms(50);
        sim
    }

    pub fn mesh_token() -> Keyring {
        Keyring::parse("the mesh token").expect("it is not empty")
    }

    pub fn fingerprint() -> nebula_transport::Fingerprint {
        CERTIFICATE.fingerprint()
    }

    pub fn tick(&self) -> Tick {
        Tick::at(self.now.wall)
    }

    pub fn run_ms(&mut self, ms: u64) {
        (0..ms).for_each(|_| self.step());
    }

    /// Returns how long it took.
    #[track_caller]
    pub fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> Duration {
        let began = self.now.mono;
        while !holds(self) {
            assert!(self.now.mono - began < PATIENCE, "seed {}: gave up waiting for {what}", self.setup.seed);
            self.step();
        }
        self.now.mono - began
    }

    pub fn step(&mut self) {
        self.now = self.now + STEP;
        let now = self.now;
        let _span = tracing::info_span!("tick", n = self.tick().0).entered();
        while let Some(datagram) = self.network.receive(now.mono) {
            match identify(datagram.to.ip()) {
                (Kind::Player, number) => self.players[number].datagrams.push(datagram),
                (Kind::Seat, number) => self.seats[number].datagrams.push(datagram),
                (Kind::Raw, number) => self.raw[number].datagrams.push(datagram),
                (_, number) if self.nodes[number].is_alive() => self.nodes[number].datagrams.push(datagram),
                _ => {}
            }
        }
        let stopwatch = self.setup.stopwatch;
        let turn = |node: &mut Node| {
            let _span = tracing::info_span!("process", id = node.id).entered();
            node.turn(node.time(now), &mut self.network, &mut self.out, stopwatch)
        };
        let said: Vec<_> = self.nodes.iter_mut().map(turn).collect();
        self.pipes.turn(now, &mut self.nodes, &self.network, stopwatch);
        self.players.iter_mut().for_each(|player| player.turn(now, &mut self.network));
        self.seats.iter_mut().for_each(|seated| seated.turn(now, &mut self.network));
        self.raw.iter_mut().for_each(|client| client.turn(now, &mut self.network));

        let started = stopwatch();
        for (node, said) in self.nodes.iter_mut().zip(said) {
            self.control.hear(now, node, said);
            if !node.is_alive() {
                let exited = self.control.instances.iter_mut().filter(|instance| instance.id == node.id);
                exited.for_each(|instance| instance.phase = Phase::Exited);
            }
        }
        let actions = self.control.turn(now, &mut self.nodes);
        self.control_time += stopwatch() - started;
        for action in actions {
            match action {
                Action::Start { pool, id } if !self.setup.puppets => self.start_worker(pool, id),
                Action::Stop { id } if self.is_alive(&id) => self.terminate(&id),
                Action::Stop { id } => self.control.instances.retain(|instance| instance.id != id),
                _ => {}
            }
        }
        self.account_for_verdicts();
        if self.tick() > self.checked {
            self.checked = self.tick();
            self.check();
        }
    }

    /// Every breach of the rules that the checker, the players or the mesh's own counters have seen.
    pub fn violations(&self) -> Vec<String> {
        let checked = self
            .checker
            .violations
            .iter()
            .map(|((rule, id), detail)| format!("{rule}: entity {id}: {detail}"));
        let mut found: Vec<String> = checked.collect();
        for (number, player) in self.players.iter().enumerate() {
            let gap = player.first_gap.iter().filter(|_| !self.checker.was_ever_upset());
            let first = player.violations.iter().chain(gap).next();
            found.extend(first.map(|violation| format!("{violation} (player {number})")));
        }
        let seated = self.seats.iter().map(|seated| &seated.client);
        for (number, client) in self.players.iter().map(|player| &player.client).chain(seated).enumerate() {
            let stats = client.stats();
            found.extend(
                (stats.doubled + stats.malformed + stats.epoch_regressions > 0)
                    .then(|| format!("player {number}: {stats:?}")),
            );
        }
        // An input with no time to spare makes its tick only if the gateway's copy reaches the new owner too.
        let copies_arrive =
            self.network.gateway_to_worker.loss == 0.0 && self.network.gateway_to_worker.jitter.is_zero();
        let gaps = ["nebula_authority_gap_ticks_total"].into_iter();
        let gaps = gaps.chain(copies_arrive.then_some("nebula_input_gap_ticks_total"));
        for name in gaps.filter(|_| !self.checker.was_ever_upset()) {
            let total: u64 = self.nodes.iter().filter_map(|node| node.metric(name, None)).sum();
            found.extend((total > 0).then(|| format!("{name} is {total}")));
        }
        found
    }

    /// The most ticks that a crash has undone for one entity of [`crate::game`].
    pub fn most_undone_ticks(&self) -> u64 {
        self.checker.most_undone
    }

    #[track_caller]
    pub fn assert_rules_held(&self) {
        let violations = self.violations();
        assert!(
            violations.is_empty(),
            "seed {}: {:#?}",
            self.setup.seed,
            &violations[..violations.len().min(10)]
        );
    }

    /// The sum over all processes, living or not.
    #[track_caller]
    pub fn metric(&self, name: &str) -> u64 {
        self.nodes
            .iter()
            .filter_map(|node| node.metric(name, None))
            .reduce(u64::saturating_add)
            .expect("no process has that metric")
    }

    /// The sum of the series that have this label value.
    pub fn labelled(&self, name: &str, label: &str) -> u64 {
        self.nodes.iter().filter_map(|node| node.metric(name, Some(label))).sum()
    }

    /// What the running processes have used since the last call.
    pub fn take_usage(&mut self) -> Usage {
        let mut usage = Usage { control: std::mem::take(&mut self.control_time), ..Usage::default() };
        for node in &mut self.nodes {
            match (&node.process, std::mem::take(&mut node.usage)) {
                (Process::Worker(_), used) => usage.workers.push(used),
                (Process::Gateway(_), used) => usage.gateways.push(used),
                _ => {}
            }
        }
        usage
    }

    /// What workers and gateways have discarded for a reason.
    pub fn dropped(&self, reason: &str) -> u64 {
        let names = ["nebula_gateway_dropped_total", "nebula_worker_dropped_total"];
        self.nodes.iter().flat_map(|node| names.map(|name| node.metric(name, Some(reason)))).flatten().sum()
    }

    pub fn ledger(&mut self) -> &mut Ledger {
        self.control.ledger.as_mut().expect("the control plane is up")
    }

    pub fn rows(&self) -> &Mirror {
        self.control.ledger.as_ref().expect("the control plane is up").rows()
    }

    pub fn desired(&mut self) -> &mut Desired {
        &mut self.control.desired
    }

    pub fn is_settled(&self) -> bool {
        let leases = &self.rows().leases;
        !leases.is_empty() && leases.values().all(|lease| lease.state == LeaseState::Active)
    }

    /// Whether every worker has a shadow with a whole copy, and none is still being restored.
    pub fn is_protected(&self) -> bool {
        let is_calm =
            |care: &nebula_api::recovery::Care| care.next_shadow.is_none() && care.restoring.is_empty();
        self.rows().workers.values().all(|row| row.care.shadow.is_some() && is_calm(&row.care))
    }

    pub fn owner_of(&self, container: &str) -> String {
        self.rows().leases[container].owner.clone().expect("the container has an owner")
    }

    pub fn workers(&self) -> impl Iterator<Item = &Worker> {
        self.nodes.iter().filter_map(|node| {
            if let Process::Worker(worker) = &node.process { Some(&**worker) } else { None }
        })
    }

    /// Its owner's copy or, while it is between two workers, a ghost.
    pub fn entity(&self, id: EntityId) -> Option<EntityRef<'_>> {
        let owned = self.workers().flat_map(Worker::owned).map(|(entity, ..)| entity);
        owned.chain(self.workers().flat_map(Worker::ghosts)).find(|entity| entity.id() == id)
    }

    /// The id of the worker that simulates it.
    pub fn worker_of(&self, id: EntityId) -> Option<&str> {
        let owns = |node: &&Node| match &node.process {
            Process::Worker(worker) => worker.owned().any(|(entity, ..)| entity.id() == id),
            _ => false,
        };
        self.nodes.iter().find(owns).map(|node| node.id.as_str())
    }

    /// The metrics of every process, living or not.
    pub fn registries(&self) -> impl Iterator<Item = &Registry> {
        self.nodes.iter().map(|node| &node.registry)
    }

    /// Of the workers that are running, in the order that they started.
    pub fn worker_ids(&self) -> Vec<String> {
        let workers = self.nodes.iter().filter(|node| matches!(node.process, Process::Worker(_)));
        workers.map(|node| node.id.clone()).collect()
    }

    pub fn puppet(&self, id: &str) -> &Puppet {
        let Process::Puppet(puppet) = &self.nodes[self.number_of(id)].process else {
            panic!("{id} is not a puppet")
        };
        puppet
    }

    pub fn puppet_mut(&mut self, id: &str) -> &mut Puppet {
        let Process::Puppet(puppet) = &mut self.node(id).process else { panic!("{id} is not a puppet") };
        puppet
    }

    pub fn host_of(&self, id: &str) -> IpAddr {
        self.nodes[self.number_of(id)].host
    }

    pub fn is_alive(&self, id: &str) -> bool {
        self.nodes.iter().any(|node| node.id == id && node.is_alive())
    }

    pub fn start_gateway(&mut self, id: &str) {
        let gateway = self.new_gateway(id, host(Kind::Gateway, self.nodes.len()));
        self.nodes.push(gateway);
    }

    fn new_gateway(&mut self, id: &str, host: IpAddr) -> Node {
        let registry = Registry::new();
        let config = nebula_gateway::Config {
            id: id.into(),
            probe: Some(SocketAddr::new(host, 9100)),
            mesh_token: Self::mesh_token(),
            signing_keys: Self::mesh_token(),
            seed: std::array::from_fn(|_| self.next_random() as u8),
            options: self.setup.gateway.clone(),
        };
        let gateway = Gateway::new(config, &registry, self.now);
        Node::new(id, host, Process::Gateway(Box::new(gateway)), registry)
    }

    pub fn start_puppet(&mut self, role: Role, id: &str) {
        let host = host(if role == Role::WORKER { Kind::Worker } else { Kind::Gateway }, self.nodes.len());
        let puppet = Puppet::new(role, id, SocketAddr::new(host, MESH_PORT), Self::mesh_token(), self.now);
        self.nodes.push(Node::new(id, host, Process::Puppet(Box::new(puppet)), Registry::new()));
    }

    fn start_worker(&mut self, pool: String, id: String) {
        let (host, registry) = (host(Kind::Worker, self.nodes.len()), Registry::new());
        let config = nebula::Config {
            id: id.clone(),
            pool: pool.clone(),
            node: None,
            udp: SocketAddr::new(host, MESH_PORT),
            probe: Some(SocketAddr::new(host, 9100)),
            mesh_token: Self::mesh_token(),
            // A worker draws from its seed as this does, and two must not come upon one incarnation.
            seed: !self.next_random(),
            stopwatch: || Duration::ZERO,
            safeguards: self.setup.safeguards,
            shadow_port: Some(MESH_PORT),
        };
        let worker = Worker::new((self.setup.game)(), config, &registry, self.now);
        self.nodes.push(Node::new(&id, host, Process::Worker(Box::new(worker)), registry));
        self.control.instances.push(Instance {
            id,
            pool,
            revision: String::new(),
            phase: Phase::Running,
            problem: None,
        });
    }

    /// Starts a gateway that has exited again, at the same address.
    pub fn restart_gateway(&mut self, id: &str) {
        let number = self.number_of(id);
        self.nodes[number] = self.new_gateway(id, self.nodes[number].host);
    }

    pub fn seed(&self) -> u64 {
        self.setup.seed
    }

    /// By the seed.
    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> Option<&'a T> {
        choices.get(self.next_random() as usize % choices.len().max(1))
    }

    pub fn next_random(&mut self) -> u64 {
        self.random = mix(self.random);
        self.random
    }

    fn number_of(&self, id: &str) -> usize {
        self.nodes.iter().rposition(|node| node.id == id).unwrap_or_else(|| panic!("there is no {id}"))
    }

    fn node(&mut self, id: &str) -> &mut Node {
        let number = self.number_of(id);
        &mut self.nodes[number]
    }
}
