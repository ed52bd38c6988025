//! One tick: running the game for each entity.

use std::panic::{AssertUnwindSafe, catch_unwind};

use nebula_wire::{ContainerRef, Now, OrphanKind, TICK_PERIOD, Tick, mix};
use nebula_world::Atlas;

use super::Worker;
use super::metrics::Metrics;
use crate::sdk::Scene;
use crate::sdk::erased::AnyState;
use crate::sdk::handlers::Occasion;

/// A worker further behind than this skips to the present.
const MAX_BACKLOG_TICKS: i64 = 15;
/// How long a driver's last input is repeated. A pawn's is repeated while its player is connected.
const DRIVER_PATIENCE_TICKS: i64 = 30;

/// Work that may wait for a later tick, so that a burst of it does not make this one late.
#[derive(Default)]
pub(crate) struct Budget {
    pub announcements: Allowance,
    pub ghosts: Allowance,
    /// Transfers of riders that no player steers.
    pub riders: Allowance,
}

#[derive(Default)]
pub(crate) struct Allowance(u32);

impl Allowance {
    pub fn spend(&mut self) -> bool {
        self.0.checked_sub(1).map(|left| self.0 = left).is_some()
    }
}

impl Worker {
    /// An entity that was in flight for longer loses the ticks before these.
    pub(super) const MAX_CATCH_UP_TICKS: i64 = 120;

    /// Runs the next tick, if it is due.
    pub(super) fn run_due_tick(&mut self, now: Now) {
        let present = self.clock.tick();
        let Some(world) = self.topology.atlas().cloned() else { return self.tick = present };
        if present <= self.tick {
            return;
        }
        if present - self.tick > MAX_BACKLOG_TICKS {
            self.skip_to(Tick(present.0 - 1));
        }
        let (started, tick) = ((self.config.stopwatch)(), self.tick + 1);
        let until_next = self.clock.instant_of(present + 1) - now.mono;
        let lateness = (TICK_PERIOD * (present - self.tick) as u32).saturating_sub(until_next);
        self.metrics.tick_lateness.observe(lateness.as_secs_f64());

        // A move costs more on each tick that it lasts, so a larger one must not last longer.
        let ghosts = Allowance((self.entities.owned.len() as u32 / 8).max(250));
        self.budget = Budget { announcements: Allowance(1000), ghosts, riders: Allowance(256) };
        self.tick = tick;
        let mut laps = [started; 5];
        self.catch_up(tick, &world);
        self.simulate(tick, &world);
        laps[1] = (self.config.stopwatch)();
        self.physics.step(&mut self.entities, &world, tick, false);
        laps[2] = (self.config.stopwatch)();
        self.deliver_mail(now);
        self.tend_commits(now, &world);
        self.tend_journeys(now, &world);
        laps[3] = (self.config.stopwatch)();
        self.conclude(now, tick, &world);
        self.tend_places(now, &world);
        self.tend_links(now, &world);
        self.end_publishing(tick);
        self.send_frame(now, tick, &world);
        laps[4] = (self.config.stopwatch)();

        let phases = laps.windows(2).map(|lap| lap[1] - lap[0]).chain([std::mem::take(&mut self.receiving)]);
        self.metrics
            .phase_seconds
            .iter()
            .zip(phases)
            .for_each(|(phase, spent)| phase.observe(spent.as_secs_f64()));
        self.metrics.tick_seconds.observe((laps[4] - started).as_secs_f64());
        self.load.count_tick(laps[4] - started);
    }

    fn skip_to(&mut self, tick: Tick) {
        self.metrics.skipped_ticks.inc_by((tick - self.tick) as u64);
        self.tick = tick;
        self.entities.advance(tick);
        let late = self.entities.owned.active().filter(|(_, entity)| entity.last_tick < tick);
        for index in late.map(|(index, _)| index).collect::<Vec<_>>() {
            let entity = self.entities.owned.undisturbed(index);
            entity.skip_to(tick);
            entity.inputs.iter_mut().for_each(|inputs| inputs.excuse_past());
        }
    }

    /// Runs the ticks that passed while entities were on their way here, each for all of them before the next,
    /// so that those which came together meet as they would have.
    fn catch_up(&mut self, present: Tick, world: &Atlas) {
        let most = if self.config.safeguards.catch_up { Self::MAX_CATCH_UP_TICKS } else { 1 };
        let (earliest, mut late) = (Tick(present.0 - most as u64), Vec::new());
        loop {
            for id in std::mem::take(&mut self.entities.newcomers) {
                let Some((index, entity)) = self.entities.owned.get_full_mut(&id) else { continue };
                self.metrics.authority_gap_ticks.inc_by((earliest - entity.last_tick).max(0) as u64);
                entity.skip_to(earliest);
                self.directory.list(entity);
                late.push(index);
            }
            late.retain(|index| self.entities.owned[*index].last_tick + 1 < present);
            let Some(done) = late.iter().map(|index| self.entities.owned[*index].last_tick).min() else {
                return;
            };
            let due: Vec<usize> =
                late.iter().copied().filter(|index| self.entities.owned[*index].last_tick == done).collect();
            due.iter().for_each(|index| self.step(*index, done + 1, world));
            self.physics.step(&mut self.entities, world, done + 1, true);
            self.metrics.caught_up_ticks.inc_by(due.len() as u64);
            for index in due {
                self.settle(index, world);
                let reported = self.publish_owner_state(index);
                self.note_oversized(index, reported);
            }
        }
    }

    fn simulate(&mut self, tick: Tick, world: &Atlas) {
        let stopwatch = self.load.wants_sample().then_some(self.config.stopwatch);
        let mut lap = stopwatch.map(|read| read());
        self.entities.advance(tick);
        let mut next = self.entities.owned.next_active(0);
        while let Some(index) = next {
            self.step(index, tick, world);
            next = self.entities.owned.next_active(index + 1);
            let container = |index: usize| self.entities.owned[index].body.container;
            if let (Some(read), Some(lap)) = (stopwatch, &mut lap)
                && next.map(container) != Some(container(index))
            {
                let before = std::mem::replace(lap, read());
                self.load.count_sample(container(index), *lap - before);
            }
        }
        self.with_scene(tick, ContainerRef::Static(0), world, |mut scene| {
            (scene.game.after_tick)(&mut scene)
        });
    }

    #[inline]
    pub(super) fn step(&mut self, index: usize, tick: Tick, world: &Atlas) {
        let entity = self.entities.owned.undisturbed(index);
        // An entity from a worker that is ahead of this one has had the tick already.
        if entity.last_tick >= tick {
            return;
        }
        entity.last_tick = tick;
        if entity.despawned || entity.sleeps_through(tick) {
            return;
        }
        self.physics.enlist(index, entity);
        let (interval, is_steered) = (u64::from(entity.interval), entity.inputs.is_some());
        let is_due = interval == 1 || tick.0.wrapping_add(entity.body.id).is_multiple_of(interval);
        if let Some(inputs) = &mut entity.inputs {
            let patience = match entity.session.as_ref().map(|session| session.away) {
                Some(None) => i64::MAX,
                Some(Some(away)) if away.kind == OrphanKind::DISCONNECTED => 0,
                _ => DRIVER_PATIENCE_TICKS,
            };
            inputs.advance(tick, patience);
        }
        if entity.errands.is_some() {
            self.time_out_errands(index);
        }
        if is_steered {
            self.run_waiting_calls(index);
        }
        if is_due && !self.entities.owned[index].despawned {
            self.run_awake(index, world, |state, mut scene| state.run_tick(&mut scene));
        }
    }

    /// Runs game code with an entity's state, which wakes it. None if it panicked.
    #[inline]
    pub(super) fn with_state<T>(
        &mut self,
        index: usize,
        world: &Atlas,
        run: impl FnOnce(&mut dyn AnyState, Scene<'_>) -> T,
    ) -> Option<T> {
        self.entities.owned[index].wake();
        self.run_awake(index, world, run)
    }

    #[inline]
    fn run_awake<T>(
        &mut self,
        index: usize,
        world: &Atlas,
        run: impl FnOnce(&mut dyn AnyState, Scene<'_>) -> T,
    ) -> Option<T> {
        let entity = self.entities.owned.undisturbed(index);
        entity.wake();
        entity.touched = true;
        let (id, tick) = (entity.body.id, entity.last_tick);
        let mut state = entity.body.state.take().expect("game code is not reentered");
        let result = self.guarded(tick, world, id, Some(index), |scene| run(state.as_mut(), scene));
        let entity = self.entities.owned.undisturbed(index);
        entity.body.state = Some(state);
        entity.consider_sleep();
        result
    }

    /// Runs an entity's handler for a call. Returns false if it has none, or the arguments cannot be read.
    pub(super) fn run_handler(
        &mut self,
        index: usize,
        method: (u8, u32),
        args: &[u8],
        occasion: Occasion<'_>,
    ) -> bool {
        let (game, prefab) = (self.game.clone(), self.entities.owned[index].body.prefab.id);
        let found = game.handlers.of_entity(prefab, method, &occasion).zip(self.topology.atlas().cloned());
        let Some((handle, world)) = found else { return false };
        // Two calls on one tick must not roll the same dice.
        self.random = mix(self.random);
        let random = self.random;
        let run = |state: &mut dyn AnyState, scene: Scene<'_>| {
            handle(state, Scene { random, ..scene }, args, occasion).is_ok()
        };
        self.with_state(index, &world, run) != Some(false)
    }

    /// Runs game code that belongs to no entity, in the scope of `site`. None if it panicked.
    pub(super) fn with_scene<T>(
        &mut self,
        tick: Tick,
        site: ContainerRef,
        world: &Atlas,
        run: impl FnOnce(Scene<'_>) -> T,
    ) -> Option<T> {
        self.random = mix(self.random);
        self.guarded(tick, world, self.random, None, |scene| run(Scene { site, ..scene }))
    }

    #[inline]
    fn guarded<T>(
        &mut self,
        tick: Tick,
        world: &Atlas,
        salt: u64,
        running: Option<usize>,
        run: impl FnOnce(Scene<'_>) -> T,
    ) -> Option<T> {
        let Self { entities, post, contents, game, backend, places, topology, .. } = self;
        let scene = Scene {
            entities,
            post,
            contents,
            places,
            topology,
            settings: backend.settings.as_deref(),
            world,
            game,
            tick,
            random: mix(salt) ^ tick.0,
            running,
            site: ContainerRef::None,
        };
        guard(&self.metrics, || run(scene))
    }
}

/// Runs game code. A panic, which the panic hook has logged, costs the one call and not the worker.
#[inline]
pub(super) fn guard<T>(metrics: &Metrics, run: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(run)).inspect_err(|_| metrics.game_panics.inc()).ok()
}
