//! Tests for a game, on a whole mesh.

mod looking;
mod player;

use std::rc::Rc;
use std::time::Duration;

use nebula::{EntityId, Game};
use nebula_api::ScopeState;
use nebula_wire::TICK_RATE;
use nebula_world::{RuntimeSpec, WorldSpec, parse_world};

pub use self::player::Tester;
use crate::{Conditions, Setup, Sim};

/// How long anything that a test waits for may take.
const PATIENCE_TICKS: u32 = 20 * TICK_RATE as u32;

/// What a [`Harness`] is to run on.
pub struct Rig {
    setup: Setup,
    between_workers: Conditions,
    to_players: Conditions,
    churn: Option<Duration>,
}

impl Rig {
    /// A file with a `World` in it. The default is two rooms 40 m wide that meet at x = 0. Players spawn in
    /// `c0`, at x = -20, and the other is `c1`.
    #[track_caller]
    pub fn world_file(self, text: &str) -> Self {
        self.world(parse_world(text).unwrap_or_else(|error| panic!("{error}")))
    }

    pub fn world(mut self, world: WorldSpec) -> Self {
        self.setup.world = world;
        self
    }

    /// The default is 2.
    pub fn workers(mut self, count: u32) -> Self {
        self.setup.workers = count;
        self
    }

    /// Runs with one seed are the same, byte for byte.
    pub fn seed(mut self, seed: u64) -> Self {
        self.setup.seed = seed;
        self
    }

    pub fn between_workers(self, between_workers: Conditions) -> Self {
        Self { between_workers, ..self }
    }

    pub fn to_players(self, to_players: Conditions) -> Self {
        Self { to_players, ..self }
    }

    /// Moves a container to another worker this often, so that the game is handed over all the time.
    pub fn churn(self, every_seconds: f32) -> Self {
        Self { churn: Some(Duration::from_secs_f32(every_seconds)), ..self }
    }

    /// A bad day: 20 ms between workers, 60 ms to players and back, 2% loss on both, and churn twice a second.
    pub fn rough(self) -> Self {
        let lossy = |latency, jitter| Conditions::ms(latency, jitter).lossy(0.02);
        self.between_workers(lossy(10, 2)).to_players(lossy(30, 5)).churn(0.5)
    }

    /// Returns once every container is leased and seeded.
    #[track_caller]
    pub fn start(self) -> Harness {
        let mut sim = Sim::new(self.setup);
        (sim.network.between_workers, sim.network.client_to_gateway) =
            (self.between_workers, self.to_players);
        Harness { sim, churn: self.churn, since_churn: Duration::ZERO }
    }
}

/// A game on production workers, gateways and clients, with no sockets and no sleeping. Time passes only in
/// the methods that say so, and they panic if the mesh has broken one of its rules.
pub struct Harness {
    /// For faults, metrics and players with a [`Brain`](crate::Brain) of their own.
    pub sim: Sim,
    churn: Option<Duration>,
    since_churn: Duration,
}

impl Harness {
    /// `game` is called once for each worker.
    pub fn of(game: impl Fn() -> Game + 'static) -> Rig {
        let (between_workers, to_players) = Default::default();
        Rig {
            setup: Setup { game: Rc::new(game), ..Setup::default() },
            between_workers,
            to_players,
            churn: None,
        }
    }

    /// Lets time pass.
    #[track_caller]
    pub fn run(&mut self, seconds: f32) {
        (0..(seconds * f32::from(TICK_RATE)).round() as u32).for_each(|_| self.tick());
        self.sim.assert_rules_held();
    }

    /// Lets time pass until something holds, and returns the seconds that took. It gives up after 20.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) -> f32 {
        let ticks = (0..PATIENCE_TICKS).find(|_| {
            holds(self) || {
                self.tick();
                false
            }
        });
        self.sim.assert_rules_held();
        let Some(ticks) = ticks else { panic!("seed {}: gave up waiting for {what}", self.sim.seed()) };
        ticks as f32 / f32::from(TICK_RATE)
    }

    /// Moves the container that an entity is in to another worker, and lets time pass until the entity is there.
    #[track_caller]
    pub fn hand_over(&mut self, entity: EntityId) {
        assert!(self.sim.rows().workers.len() > 1, "a handover takes two workers");
        self.until("the entity's container to be still", |game| {
            game.sim.is_settled() && game.sim.worker_of(entity).is_some()
        });
        let (container, from) = (self.lease_around(entity), self.sim.worker_of(entity));
        let from = from.expect("it has just been seen").to_owned();
        self.move_away(&container);
        self.until("the handover", |game| game.sim.worker_of(entity).is_some_and(|now| now != from));
    }

    /// Activates the scope `TEMPLATE/KEY`, as a matchmaker would, and lets time pass until it can be joined.
    #[track_caller]
    pub fn activate(&mut self, scope: &str) {
        let now = self.sim.now.mono;
        self.sim.ledger().activate_scope(now, scope).unwrap_or_else(|refusal| panic!("{refusal}"));
        self.until("the scope", |game| {
            game.sim.rows().scopes.get(scope).is_some_and(|row| row.state == ScopeState::Active)
        });
    }

    /// The id of the lease of the container that an entity is in.
    #[track_caller]
    pub fn lease_around(&self, entity: impl Into<EntityId>) -> String {
        let entity = self.entity(entity);
        let is_its =
            |spec: &RuntimeSpec| spec.scope == entity.scope() && spec.name() == entity.container().id;
        let runtime = self.sim.rows().leases.values().find(|row| row.runtime.as_deref().is_some_and(is_its));
        runtime.map_or(&entity.container().id, |row| &row.container).clone()
    }

    /// Kills every worker and the control plane, and lets time pass until the world is back from the store.
    #[track_caller]
    pub fn crash(&mut self) {
        /// For what was restored to be saved again.
        const SETTLING_SECONDS: f32 = 0.5;
        let workers: Vec<String> = self.sim.rows().workers.keys().cloned().collect();
        self.sim.stop_control_plane();
        workers.iter().for_each(|worker| self.sim.kill(worker));
        self.sim.start_control_plane();
        self.until("the world to be leased again", |game| {
            let rows = game.sim.rows();
            let is_seeded = rows.leases.values().all(|lease| lease.seeded && lease.owner.is_some());
            is_seeded && workers.iter().all(|worker| !rows.workers.contains_key(worker))
        });
        self.run(SETTLING_SECONDS);
    }

    fn tick(&mut self) {
        let (began, tick) = (self.sim.now.mono, self.sim.tick());
        while self.sim.tick() == tick {
            self.sim.step();
        }
        self.since_churn += self.sim.now.mono - began;
        if self.churn.is_some_and(|period| self.since_churn >= period) {
            self.since_churn = Duration::ZERO;
            let containers: Vec<String> = self.sim.rows().leases.keys().cloned().collect();
            if let Some(container) = self.sim.pick(&containers) {
                self.move_away(container);
            }
        }
    }

    fn move_away(&mut self, container: &str) {
        let rows = self.sim.rows();
        let is_other = |worker: &&String| rows.leases[container].owner.as_ref() != Some(worker);
        let others: Vec<String> = rows.workers.keys().filter(is_other).cloned().collect();
        if let Some(worker) = self.sim.pick(&others) {
            // It is refused while the container is on its way somewhere, which serves as well.
            let _ = self.sim.ledger().move_container(container, worker);
        }
    }
}
