//! The worker's core. It opens no socket and reads no clock.

mod arrivals;
mod backend;
mod band;
mod calls;
mod conclude;
mod content;
mod courier;
mod departures;
mod directory;
mod entity;
mod errands;
mod fields;
mod ghosts;
mod handover;
mod holds;
mod inputs;
mod journeys;
mod lateral;
mod leases;
mod ledger;
mod letters;
mod load;
mod metrics;
mod observe;
#[cfg_attr(not(feature = "physics"), path = "no_physics.rs")]
mod physics;
mod places;
mod portals;
mod post;
mod publish;
mod receive;
mod requests;
mod rest;
mod retirement;
mod routine;
mod saves;
mod sessions;
mod shadow;
mod simulate;
mod snapshot;
mod steering;
mod subscriptions;
mod timekeeping;
mod transfer;
mod welcome;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use content::Contents;
pub use content::{Done, Job};
pub(crate) use entity::Entity;
use foldhash::HashMap;
pub(crate) use journeys::Journey;
use nebula_api::ToLedger;
use nebula_auth::Keyring;
use nebula_peers::{Drops, Identity, Links, Topology};
use nebula_transport::{Inbox, Outbox};
use nebula_wire::{ContainerRef, FarEntry, Now, Role, StatePacket, Tick, TickClock, Wire, mix};
use nebula_world::World;
pub(crate) use places::{Places, Wish};
pub(crate) use post::{Mail, Post};
use prometheus::Registry;
pub use requests::Task;
pub(crate) use rest::Rest;
pub(crate) use routine::Attention;
pub(crate) use saves::StoreMail;
pub use shadow::{PipeId, PipeOrder};

use crate::sdk::{EntityRef, Game};
use crate::stage::{Body, Entities, Vantage};

/// How long an empty, drained worker stays to pass on what was already on its way to it.
const PARTING_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct Config {
    pub id: String,
    pub pool: String,
    pub node: Option<String>,
    /// Where others dial it.
    pub udp: SocketAddr,
    pub probe: Option<SocketAddr>,
    /// Where others dial it to keep a copy here, at the address of `udp`. None keeps it out of recovery.
    pub shadow_port: Option<u16>,
    pub mesh_token: Keyring,
    /// Must differ between runs.
    pub seed: u64,
    /// Reads the time since any fixed moment. It measures ticks, and decides nothing but how full the worker is.
    pub stopwatch: fn() -> Duration,
    pub safeguards: Safeguards,
}

/// A running worker has them all. Benchmarks and the simulator take one away, to show that they would notice.
#[derive(Clone, Copy, Debug)]
pub struct Safeguards {
    /// Ghost an entity to the workers that it may go to.
    pub prewarm: bool,
    /// Run the ticks that passed while an entity was in flight.
    pub catch_up: bool,
    /// Keep a second copy of each entity.
    pub shadow: bool,
    /// Before restoring, ask the other workers what they have taken in and sent.
    pub testimony: bool,
    /// Restore an entity at a higher epoch.
    pub epoch_jump: bool,
    /// Close the link to a process that has been declared dead.
    pub cut_off: bool,
}

impl Default for Safeguards {
    fn default() -> Self {
        Self { prewarm: true, catch_up: true, shadow: true, testimony: true, epoch_jump: true, cut_off: true }
    }
}

/// Pass it datagrams and ledger events, call [`Worker::poll`], send what that and [`Worker::poll_ledger`]
/// give, and sleep until [`Worker::next_timeout`].
pub struct Worker {
    config: Config,
    game: Rc<Game>,
    metrics: metrics::Metrics,
    random: u64,
    clock: TickClock,
    wall_jumped_at: Option<Instant>,
    /// The last tick that was run.
    tick: Tick,
    budget: simulate::Budget,
    load: load::Load,
    /// The time spent on messages since the last tick.
    receiving: Duration,
    is_stirred: bool,
    /// The atlas's revision at the end of the last tick.
    charted: u64,
    loose: conclude::Loose,
    physics: physics::Physics,

    topology: Topology,
    last_world: Option<Arc<World>>,
    contents: Contents,
    jobs: VecDeque<Job>,
    approach_seconds: f64,
    leases: leases::Leases,
    places: places::Places,
    portals: portals::Portals,
    journeys: journeys::Journeys,
    to_ledger: VecDeque<ToLedger>,
    is_registered: bool,
    was_registered: bool,
    next_heartbeat: Instant,
    stop_by: Option<Instant>,
    empty_since: Option<Instant>,

    links: Links,
    inbox: Inbox,
    courier: courier::Courier,
    subscriptions: subscriptions::Subscriptions,

    entities: Entities,
    holds: holds::Holds,
    post: Post,
    shadowing: shadow::Shadowing,
    letters: letters::Letters,
    backend: backend::Backend,
    watch: Option<observe::Watch>,
    requests: requests::Requests,
    directory: directory::Directory,
    players: sessions::Players,
    arrivals: arrivals::Arrivals,
    saves: saves::Saves,
    departed: HashMap<u64, handover::Departure>,
    early_inputs: HashMap<steering::Steering, VecDeque<steering::EarlyInput>>,
    /// Transfers into a container that this worker has not heard of yet.
    waiting_transfers: Vec<(u16, Vec<u8>)>,

    scratch: Vec<u8>,
    snapshots: snapshot::Snapshots,
    reliable_entry: StatePacket,
    far_entries: BTreeMap<u8, Vec<FarEntry>>,
}

impl Worker {
    /// # Panics
    /// If two of the game's metrics have one name.
    pub fn new(mut game: Game, config: Config, registry: &Registry, now: Now) -> Self {
        for metric in game.metrics.drain(..) {
            registry.register(metric).expect("each of the game's metrics needs a name of its own");
        }
        Self::incarnate(Rc::new(game), config, metrics::Metrics::new(registry), now)
    }

    fn incarnate(game: Rc<Game>, mut config: Config, metrics: metrics::Metrics, now: Now) -> Self {
        config.seed = mix(config.seed);
        let me = Identity {
            role: Role::WORKER,
            id: config.id.clone(),
            index: 0,
            incarnation: (config.seed as u32).max(1),
        };
        let clock = TickClock::new(now);
        let mut links = Links::new(me, config.mesh_token.clone(), &metrics.drops, now, config.seed);
        links.cuts_off_the_dead = config.safeguards.cut_off;
        Self {
            links,
            random: config.seed,
            tick: clock.tick(),
            next_heartbeat: now.mono,
            physics: physics::Physics::new(&game),
            post: Post::new(config.seed),
            shadowing: Default::default(),
            receiving: Duration::ZERO,
            is_stirred: false,
            charted: 0,
            wall_jumped_at: None,
            loose: Default::default(),
            last_world: None,
            contents: Default::default(),
            jobs: Default::default(),
            holds: Default::default(),
            letters: Default::default(),
            backend: backend::Backend::new(&game),
            watch: None,
            requests: Default::default(),
            directory: Default::default(),
            config,
            game,
            metrics,
            clock,
            budget: Default::default(),
            load: Default::default(),
            topology: Default::default(),
            approach_seconds: 0.0,
            leases: Default::default(),
            places: Default::default(),
            portals: Default::default(),
            journeys: Default::default(),
            to_ledger: Default::default(),
            is_registered: false,
            was_registered: false,
            stop_by: None,
            empty_since: None,
            inbox: Default::default(),
            courier: Default::default(),
            subscriptions: Default::default(),
            entities: Default::default(),
            players: Default::default(),
            arrivals: Default::default(),
            saves: Default::default(),
            departed: Default::default(),
            early_inputs: Default::default(),
            waiting_transfers: Vec::new(),
            scratch: Vec::new(),
            snapshots: Default::default(),
            reliable_entry: Default::default(),
            far_entries: Default::default(),
        }
    }

    fn start_afresh(&mut self, now: Now) {
        let fresh = Self::incarnate(self.game.clone(), self.config.clone(), self.metrics.clone(), now);
        *self = Self { stop_by: self.stop_by, clock: self.clock.clone(), tick: self.tick, ..fresh };
    }

    /// Handles what has arrived, and runs one tick if one is due.
    pub fn poll(&mut self, now: Now, outbox: &mut Outbox) {
        self.keep_time(now);
        let started = (self.config.stopwatch)();
        self.read_inbox(now);
        self.welcome_pawns(now);
        self.deliver_mail(now);
        self.receiving += (self.config.stopwatch)() - started;
        let kept = self.shadowed_tick().unwrap_or(Tick(u64::MAX));
        self.courier.send_receipts(&mut self.links, kept);
        let last = self.tick;
        self.run_due_tick(now);
        if self.tick != last {
            self.tend_leases(now);
        }
        self.tend_saves(now, self.tick != last);
        self.send_receipts();
        self.report_sightings(now);
        if now.mono >= self.next_heartbeat {
            self.tidy(now);
            self.heartbeat(now);
        }
        self.links.poll(now, &mut self.inbox, outbox);
    }

    pub fn poll_ledger(&mut self) -> Option<ToLedger> {
        self.to_ledger.pop_front()
    }

    pub fn next_timeout(&self) -> Instant {
        let tick = self.clock.instant_of(self.tick + 1).min(self.next_heartbeat);
        self.links.next_timeout().map_or(tick, |links| links.min(tick))
    }

    pub fn set_mesh_token(&mut self, token: Keyring) {
        self.config.mesh_token = token.clone();
        self.links.mesh_token = token;
    }

    /// Asks for the leases to be moved elsewhere. The worker is finished once they are or, at `deadline`, once it has
    /// saved what is left.
    pub fn stop(&mut self, now: Now, deadline: Instant) {
        if self.stop_by.is_none() {
            (self.stop_by, self.next_heartbeat) = (Some(deadline), now.mono);
        }
    }

    pub fn is_ready(&self) -> bool {
        self.topology.atlas().is_some() && !self.is_draining()
    }

    pub fn is_finished(&self, now: Now) -> bool {
        let parted = self
            .empty_since
            .is_some_and(|since| self.departed.is_empty() || now.mono >= since + PARTING_TIME);
        (parted || self.stop_by.is_some_and(|deadline| now.mono >= deadline)) && self.has_saved(now)
    }

    /// Says goodbye to the peers and the ledger.
    pub fn finish(&mut self, now: Now, outbox: &mut Outbox) {
        if !self.entities.owned.is_empty() {
            tracing::warn!(
                entities = self.entities.owned.len(),
                "stopping with entities that had nowhere to go"
            );
        }
        self.links.close_all(now);
        self.links.poll(now, &mut self.inbox, outbox);
        self.to_ledger.push_back(ToLedger::Leave);
    }

    /// The entities that it owns, with the epoch and the last tick of each.
    pub fn owned(&self) -> impl Iterator<Item = (EntityRef<'_>, u32, Tick)> {
        let owned = self.entities.owned.values();
        owned.filter_map(|entity| {
            let tick = self.entities.owned.last_tick_of(entity);
            Some((self.look(&entity.body, tick)?, entity.body.epoch, tick))
        })
    }

    pub fn ghosts(&self) -> impl Iterator<Item = EntityRef<'_>> {
        self.entities.ghosts.values().filter_map(|ghost| self.look(&ghost.body, self.tick))
    }

    fn look<'w>(&'w self, body: &'w Body, tick: Tick) -> Option<EntityRef<'w>> {
        let vantage = Vantage { entities: &self.entities, world: self.topology.atlas()?, tick };
        Some(EntityRef { body, pose: body.pose(), vantage, space: 0, inward: None })
    }

    pub(crate) fn drops(&self) -> &Drops {
        &self.metrics.drops
    }

    pub(crate) fn is_worker_address(&self, address: SocketAddr) -> bool {
        self.topology.mirror().workers.values().any(|row| row.udp == address)
    }

    fn is_draining(&self) -> bool {
        self.stop_by.is_some() || self.topology.worker(self.links.me.index).is_some_and(|row| row.draining)
    }

    /// Whether an entity can be in it here: it is carried, or in the world as this worker knows it.
    fn is_placeable(&self, container: ContainerRef) -> bool {
        matches!(container, ContainerRef::Carried(_))
            || self.topology.atlas().is_some_and(|world| world.get(container).is_some())
    }

    /// Sends something after the entity that it is about.
    fn pass_on<'m>(&mut self, worker: u16, message: &impl Wire<'m>) {
        if self.courier.send(&mut self.links, worker, message).is_none() {
            self.metrics.forward_queue_full.inc();
        }
    }

    fn tidy(&mut self, now: Now) {
        self.link_to_neighbours(now);
        self.links.tidy(now);
        self.handle_link_changes(now);
        self.tend_shadowing(now);
        self.expire_ghosts();
        self.forget_old_wishes();
        self.expire_early_inputs();
        self.expire_sessions(now);
        self.advance_line(now, usize::MAX);
        self.departed.retain(|_, departure| now.mono < departure.at + handover::FORWARD_FOR);
        self.letters.forget_unanswered(self.tick);

        let is_empty = self.leases.count() == 0
            && self.entities.owned.is_empty()
            && self.requests.under_way() == 0
            && self.courier.awaited().next().is_none()
            && !self.has_dependants();
        self.empty_since = (is_empty && self.is_draining()).then(|| self.empty_since.unwrap_or(now.mono));
        for (gauge, value) in [
            (&self.metrics.entities, self.entities.owned.len()),
            (&self.metrics.parked, self.entities.owned.parked_count()),
            (&self.metrics.ghosts, self.entities.ghosts.len()),
            (&self.metrics.players, self.players.pawns.len()),
            (&self.metrics.waiting_players, self.arrivals.len()),
            (&self.metrics.leases, self.leases.count()),
            (&self.metrics.portal_links, self.portals.count()),
            (&self.metrics.links, self.links.count()),
            (&self.metrics.requests, self.requests.under_way()),
        ] {
            gauge.set(value as i64);
        }
    }
}
