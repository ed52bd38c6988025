//! One tick: run the game for each entity, then deal with what it did.

use std::panic::{AssertUnwindSafe, catch_unwind};

use nebula_wire::{Now, OrphanKind, TICK_PERIOD, Tick, mix};
use nebula_world::World;

use super::Worker;
use crate::sdk::Scene;
use crate::sdk::erased::AnyState;

/// A worker further behind than this skips to the present.
const MAX_BACKLOG_TICKS: i64 = 15;
/// How long a driver's last input is repeated. A pawn's is repeated while its player is connected.
const DRIVER_PATIENCE_TICKS: i64 = 30;

/// Work that may wait for a later tick, so that a burst of it does not make this one late.
#[derive(Default)]
pub(crate) struct Budget {
    pub announcements: Allowance,
    pub ghosts: Allowance,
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
        let Some(world) = self.topology.world().cloned() else { return self.tick = present };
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

        self.budget = Budget { announcements: Allowance(1000), ghosts: Allowance(250) };
        self.tick = tick;
        self.simulate(tick, &world);
        self.conclude(now, tick, &world);
        self.end_publishing(tick);
        let duration = (self.config.stopwatch)() - started;
        self.metrics.tick_seconds.observe(duration.as_secs_f64());
        self.load.count_tick(duration);
    }

    fn skip_to(&mut self, tick: Tick) {
        self.metrics.skipped_ticks.inc_by((tick - self.tick) as u64);
        self.tick = tick;
        for entity in self.entities.owned.values_mut().filter(|entity| entity.last_tick < tick) {
            entity.last_tick = tick;
            entity.inputs.iter_mut().for_each(|inputs| inputs.excuse_past());
        }
    }

    fn simulate(&mut self, tick: Tick, world: &World) {
        let stopwatch = self.load.wants_sample().then_some(self.config.stopwatch);
        let mut lap = stopwatch.map(|read| read());
        for index in 0..self.entities.owned.len() {
            let entity = &mut self.entities.owned[index];
            // An entity from a worker that is ahead of this one has had the tick already.
            let behind = tick - entity.last_tick;
            if behind <= 0 || entity.despawned {
                continue;
            }
            if behind > Self::MAX_CATCH_UP_TICKS {
                self.metrics.authority_gap_ticks.inc_by((behind - Self::MAX_CATCH_UP_TICKS) as u64);
            }
            let container = entity.body.container;
            for missed in tick.0 + 1 - behind.min(Self::MAX_CATCH_UP_TICKS) as u64..tick.0 {
                self.step(index, Tick(missed), world);
                self.metrics.caught_up_ticks.inc();
                let reported = self.publish_owner_state(index);
                self.note_oversized(index, reported);
            }
            self.step(index, tick, world);
            if let (Some(read), Some(lap)) = (stopwatch, &mut lap) {
                let before = std::mem::replace(lap, read());
                self.load.count_sample(container, *lap - before);
            }
        }
        self.with_scene(tick, world, |mut scene| (scene.game.after_tick)(&mut scene));
    }

    #[inline]
    fn step(&mut self, index: usize, tick: Tick, world: &World) {
        let entity = &mut self.entities.owned[index];
        if entity.despawned {
            return;
        }
        entity.last_tick = tick;
        if let Some(inputs) = &mut entity.inputs {
            let patience = match entity.session.as_ref().map(|session| session.away) {
                Some(None) => i64::MAX,
                Some(Some(away)) if away.kind == OrphanKind::DISCONNECTED => 0,
                _ => DRIVER_PATIENCE_TICKS,
            };
            inputs.advance(tick, patience);
            self.run_waiting_calls(index);
        }
        self.with_state(index, tick, world, |state, scene| state.run_tick(scene, index));
    }

    /// Publishes each entity, and removes those that ended or left.
    fn conclude(&mut self, now: Now, tick: Tick, world: &World) {
        let mut index = 0;
        while let Some((_, entity)) = self.entities.owned.get_index(index) {
            // Its pose is from a later tick, and is published then.
            if entity.last_tick > tick {
                index += 1;
                continue;
            }
            let position = self.locate(index, world);
            let published = self.publish(index, tick, position, world);
            self.note_oversized(index, published);
            if self.entities.owned[index].despawned {
                self.despawn(now, index);
                continue;
            }
            match self.hand_over(now, index) {
                Ok(true) => continue,
                kept => self.note_oversized(index, kept.map(drop)),
            }
            let ghosted = self.tend_ghosts(now, index, tick, position, world);
            self.note_oversized(index, ghosted);
            index += 1;
        }
    }

    fn despawn(&mut self, now: Now, index: usize) {
        if let Some(session) = self.entities.owned[index].session.take() {
            self.end_session(now, *session);
        }
        self.publish_despawn(index);
        self.entities.owned.swap_remove_index(index);
    }

    #[inline]
    fn note_oversized(&self, index: usize, result: Result<(), nebula_wire::EncodeError>) {
        if result.is_err() {
            self.metrics.oversized.inc();
            if self.metrics.oversized.get().is_power_of_two() {
                let body = &self.entities.owned[index].body;
                let prefab = self.game.prefabs[&body.prefab].name;
                tracing::error!(
                    entity = body.id,
                    epoch = body.epoch,
                    prefab,
                    "an entity's state cannot be sent: apart from replicated Maps, its fields may take 64 KiB"
                );
            }
        }
    }

    /// Runs game code with an entity's state. None if it panicked.
    #[inline]
    pub(super) fn with_state<T>(
        &mut self,
        index: usize,
        tick: Tick,
        world: &World,
        run: impl FnOnce(&mut dyn AnyState, Scene<'_>) -> T,
    ) -> Option<T> {
        let body = &mut self.entities.owned[index].body;
        let (id, mut state) = (body.id, body.state.take().expect("game code is not reentered"));
        let result = self.guarded(tick, world, id, |scene| run(state.as_mut(), scene));
        self.entities.owned[index].body.state = Some(state);
        result
    }

    /// Runs game code that belongs to no entity. None if it panicked.
    pub(super) fn with_scene<T>(
        &mut self,
        tick: Tick,
        world: &World,
        run: impl FnOnce(Scene<'_>) -> T,
    ) -> Option<T> {
        self.random = mix(self.random);
        self.guarded(tick, world, self.random, run)
    }

    /// A panic costs the one call, which the panic hook has logged, and not the worker.
    #[inline]
    fn guarded<T>(
        &mut self,
        tick: Tick,
        world: &World,
        salt: u64,
        run: impl FnOnce(Scene<'_>) -> T,
    ) -> Option<T> {
        let scene =
            Scene { entities: &mut self.entities, world, game: &self.game, tick, random: mix(salt) ^ tick.0 };
        catch_unwind(AssertUnwindSafe(|| run(scene))).inspect_err(|_| self.metrics.game_panics.inc()).ok()
    }
}
