//! Sparing a tick the entities that are about nothing new.
//!
//! Looking an entity over finds its container, its gateways, its ghosts and its place in the grid. The answers hold
//! while it stays within a leash, so until then a tick only records and publishes it. A sleeper that needs nothing
//! more is parked, and no tick visits it. Whatever else could change an answer rouses the entities concerned.

use std::hint::black_box;

use nebula_wire::glam::{DVec3, Vec3};
use nebula_wire::{ContainerRef, Grid, TICK_SECONDS, Tick, Transform};
use nebula_world::Atlas;

use super::subscriptions::UNHEARD_METRES;
use super::{Entity, Rest, Worker, fields};
use crate::stage::Space;

/// An entity that has not run, and is not parked, is still looked over this often.
const IDLE_TICKS: u64 = 14;
const DISTANT_TICKS: u64 = 8;
/// How many entities are published together.
const BATCH: usize = 32;
/// A leash allows for this much more speed, as a factor and then in metres a second.
const SPEED_ALLOWANCE: (f32, f32) = (1.25, 1.0);
/// Keeps a leash's edge inside the answer's, whatever the rounding.
const EDGE_METRES: f32 = 0.01;

#[derive(Clone, Copy)]
pub(crate) enum Attention {
    /// It is to be looked over at the end of this tick.
    Full,
    Routine(Leash),
    Parked {
        until: Tick,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct Leash {
    until: Tick,
    /// The corners of a box in the entity's container.
    low: Vec3,
    high: Vec3,
    speed_squared: f32,
    audience: Audience,
}

/// Who must hear of an entity's changes.
#[derive(Clone, Copy)]
enum Audience {
    Nobody,
    /// Only gateways that have no client near it, for which one tick in [`DISTANT_TICKS`] will do.
    Distant,
    /// A client, a ghost or, for a map, its shadow.
    Near,
}

impl Leash {
    #[inline]
    fn holds(&self, transform: &Transform, tick: Tick) -> bool {
        tick < self.until
            && (transform.position.cmpge(self.low) & transform.position.cmple(self.high)).all()
            && transform.velocity.length_squared() <= self.speed_squared
    }
}

impl Worker {
    /// Has the end of the tick look every entity over.
    pub(super) fn stir(&mut self) {
        self.is_stirred = true;
    }

    /// Rouses the entities for which something other than themselves has changed.
    pub(super) fn rouse_the_affected(&mut self, world: &Atlas) {
        let (entities, subscriptions) = (&mut self.entities, &mut self.subscriptions);
        if std::mem::take(&mut self.is_stirred) || self.leases.has_moves() {
            entities.owned.rouse_all();
        }
        subscriptions.changed_regions.drain(..).for_each(|region| entities.rouse_region(region));
        subscriptions.changed_entities.drain(..).for_each(|id| entities.owned.rouse(id));
        // What is on the move looks far ahead, so a container anywhere in its scope may matter to it.
        if std::mem::replace(&mut self.charted, world.latest_revision()) != self.charted {
            let is_stale = |(_, entity): &(usize, &Entity)| {
                entity.ties.band.revision != world.revision(world.scope_of(entity.body.container))
            };
            let stale: Vec<u64> =
                entities.owned.active().filter(is_stale).map(|(_, it)| it.body.id).collect();
            stale.into_iter().for_each(|id| entities.owned.rouse(id));
        }
    }

    /// Rouses the entities that are in a runtime container, or near enough to have a ghost there or to meet its portals.
    pub(super) fn rouse_near(&mut self, container: ContainerRef) {
        let Some(world) = self.topology.atlas() else { return };
        if let Some(bounds) = world.get(container).map(|it| it.bounds()) {
            self.entities.rouse_around(Space::of(container, world), bounds, nebula_world::PORTAL_REACH);
        }
    }

    /// Ends the tick for an entity that need not be looked over, and returns whether it was one. It may be left in `followed`, to be published.
    #[inline]
    pub(super) fn follow_routine(
        &mut self,
        index: usize,
        tick: Tick,
        world: &Atlas,
        followed: &mut Vec<usize>,
    ) -> bool {
        let entity = self.entities.owned.undisturbed(index);
        let Attention::Routine(leash) = &entity.attention else { return false };
        if !entity.touched {
            return !tick.0.wrapping_add(entity.body.id).is_multiple_of(IDLE_TICKS);
        }
        if !(leash.holds(&entity.body.transform, tick) && entity.has_sound_pose()) {
            return false;
        }
        let is_followed = match leash.audience {
            Audience::Nobody => false,
            Audience::Distant => tick.0.wrapping_add(entity.body.id).is_multiple_of(DISTANT_TICKS),
            Audience::Near => true,
        };
        entity.body.record(tick, world);
        entity.note_changes();
        if is_followed {
            followed.push(index);
            if followed.len() == BATCH {
                self.publish_routines(followed, tick);
            }
        }
        true
    }

    pub(super) fn publish_routines(&mut self, followed: &mut Vec<usize>, tick: Tick) {
        // Ties are seldom in the cache. Read together, their misses overlap.
        for Entity { ties, .. } in followed.iter().map(|index| &self.entities.owned[*index]) {
            let vars = ties.fields.as_ref().map(|fields| fields.vars.len());
            let (watchers, sent) = (&ties.watchers, &ties.sent);
            black_box((vars, ties.motion, sent.transform.position, sent.is_final()));
            black_box((watchers.are_all_sparse(), watchers.heard_at, ties.band.workers().next()));
        }
        for index in followed.drain(..) {
            let entity = self.entities.owned.undisturbed(index);
            let fields = fields::publish(entity, tick, &mut self.links, &mut self.scratch);
            self.publish_pose(index, tick);
            let ghosts = self.update_ghosts(index, tick);
            self.note_oversized(index, fields.and(ghosts));
        }
    }

    /// Follows looking an entity over. `position` is in its scope.
    pub(super) fn relax(&mut self, index: usize, tick: Tick, position: DVec3, was_idle: bool, world: &Atlas) {
        let entity = &self.entities.owned[index];
        let (body, ties) = (&entity.body, &entity.ties);
        let is_owed_something = ties.band.next_survey <= tick
            || ties.watchers.valid_for.is_none_or(|(_, version)| version != self.subscriptions.version())
            || ties.watchers.valid_for.map(|(region, _)| region) != ties.region;
        if is_owed_something || entity.inputs.is_some() || body.group != 0 {
            return;
        }
        let is_settled = ties.stay.threshold.is_none()
            && self.topology.holder(body.container).worker == Some(self.links.me.index)
            && ties.stay.home == Some(body.container)
            && body.prefab.hold.is_none()
            && !body.prefab.relevance.is_wide()
            && ties.portals.are_none();
        if let Rest::Asleep(sleep) = entity.rest
            && was_idle
            && is_settled
            && self.needs_nothing(entity, tick, world)
        {
            return self.entities.owned.park(index, sleep.until);
        }
        let leash = self.leash_for(entity, position, world);
        self.entities.owned.undisturbed(index).attention =
            Attention::Routine(Leash { until: if is_settled { leash.until } else { tick }, ..leash });
    }

    /// Whether a sleeper has just looked around, and everyone has its last state.
    fn needs_nothing(&self, entity: &Entity, tick: Tick, world: &Atlas) -> bool {
        let (prefab, ties) = (&entity.body.prefab, &entity.ties);
        ties.band.is_alone_as_of(tick)
            && (!world.world().has_portals() || ties.portals.were_sought_on(tick))
            && ties.sent.is_final()
            && (ties.watchers.holding.is_empty() || !(prefab.repeats_fields || entity.wakes_when_seen()))
            && entity.errands.is_none()
            && !prefab.explores
            && self.is_copied(entity)
            && self.is_checkpointed(entity)
    }

    fn leash_for(&self, entity: &Entity, position: DVec3, world: &Atlas) -> Leash {
        let (body, ties) = (&entity.body, &entity.ties);
        let (cell_low, cell_high, cell_speed) = body.filing();
        let speed =
            (body.transform.velocity.length() * SPEED_ALLOWANCE.0 + SPEED_ALLOWANCE.1).min(cell_speed);
        let (mut radius, mut until) = ties
            .band
            .leeway(position, f64::from(body.prefab.reach) + f64::from(speed) * self.approach_seconds);
        if world.world().has_portals() {
            let (portal_radius, look_at) = ties.portals.leeway(position);
            (radius, until) = (radius.min(portal_radius), until.min(look_at));
        }

        let (region_low, region_high) = Grid::STANDARD.bounds(Grid::STANDARD.region(position));
        let (mut below, mut above) =
            (position - cell_low.max(region_low), cell_high.min(region_high) - position);
        if world.frame(body.container).is_rotated() {
            radius = radius.min(below.min(above).min_element());
            (below, above) = (DVec3::INFINITY, DVec3::INFINITY);
        }
        // The cube inside that ball.
        let reach = |side: DVec3| side.min(DVec3::splat(radius / 3f64.sqrt())).as_vec3() - EDGE_METRES;
        Leash {
            until,
            low: body.transform.position - reach(below),
            high: body.transform.position + reach(above),
            speed_squared: speed * speed,
            audience: match ties.watchers.holding {
                _ if ties.band.workers().next().is_some() || body.prefab.has_maps => Audience::Near,
                holding if holding.is_empty() => Audience::Nobody,
                _ if ties.watchers.are_all_sparse()
                    && speed * TICK_SECONDS * DISTANT_TICKS as f32 <= UNHEARD_METRES =>
                {
                    Audience::Distant
                }
                _ => Audience::Near,
            },
        }
    }
}
