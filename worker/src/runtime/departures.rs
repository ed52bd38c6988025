//! Deciding whether an entity goes to another worker now.

use nebula_wire::glam::{DVec3, Vec3};
use nebula_wire::{ContainerRef, Now, TICK_SECONDS, Tick};
use nebula_world::Atlas;

use super::Worker;

/// After a handover an entity stays this long, so that one that jitters on a seam does not thrash.
const DWELL_TICKS: i64 = 61;
/// Unless it has gone this far, which is no jitter, and is further than its ghosts let it see.
const STRAY_METRES: f64 = 8.0;
/// How long an entity that was sent here to board or leave is kept for that.
const CROSSING_TICKS: i64 = 30;
/// A ghost is furthest from the truth just after a jolt, so a handover waits for a calmer tick.
const JOLT_METRES_PER_SECOND_SQUARED: f32 = 30.0;
const MAX_DEFERRED_TICKS: u8 = 4;
/// At a greater speed, those ticks would carry it out of the band.
const MAX_DEFERRED_SPEED: f32 = 30.0;

#[derive(Clone, Copy)]
pub(crate) struct Leaving {
    pub worker: u16,
    /// It is sent to board or leave a carrier that the worker has.
    pub crossing: bool,
}

/// How an entity came to this worker.
#[derive(Clone, Copy)]
pub(crate) struct Entrance {
    pub tick: Tick,
    pub from: u16,
    pub position: DVec3,
    /// Its carrier's, if it came aboard one.
    pub carrier_epoch: Option<u32>,
    /// It was sent to board or leave, and has not yet.
    pub crossing: bool,
    /// It had reason to come. One that a stale sender sent is passed on at once.
    pub is_welcome: bool,
}

#[derive(Default)]
pub(crate) struct Stay {
    pub entrance: Option<Entrance>,
    /// The last container that it was in while this worker held it.
    pub home: Option<ContainerRef>,
    /// The worker whose carrier it is boarding or leaving on this tick.
    pub threshold: Option<u16>,
    /// It goes where the first of its cohesion group goes.
    pub follows: bool,
    is_jolted: bool,
    deferred: u8,
}

impl Stay {
    #[inline]
    pub fn note_change_of_velocity(&mut self, change: Vec3) {
        self.is_jolted = change.length_squared() > (JOLT_METRES_PER_SECOND_SQUARED * TICK_SECONDS).powi(2);
    }

    /// It has gone to another scope, so nothing that kept it here holds.
    pub fn note_leap(&mut self) {
        (self.entrance, self.home) = (None, None);
    }

    pub fn note_crossing(&mut self) {
        self.entrance.iter_mut().for_each(|entrance| entrance.crossing = false);
    }
}

impl Worker {
    /// For an entity that is not aboard a carrier.
    #[inline]
    pub(super) fn destination(&mut self, now: Now, index: usize, position: DVec3) -> Option<Leaving> {
        if self.is_pinned(self.entities.owned[index].body.id) {
            return None;
        }
        let (entity, me) = (&mut self.entities.owned[index], self.links.me.index);
        let (container, stay) = (entity.body.container, &mut entity.ties.stay);
        stay.follows = false;
        if let Some(worker) = stay.threshold.take() {
            return self.reachable(now, Leaving { worker, crossing: true });
        }
        let worker = self.topology.holder(container).worker?;
        if worker == me {
            (stay.home, stay.deferred) = (Some(container), 0);
            return None;
        }

        // A lease that is moving takes its entities at once.
        let is_evicted = stay.home.is_some_and(|home| self.topology.holder(home).worker != Some(me));
        let is_dwelling = stay.entrance.is_some_and(|entrance| {
            let age = entity.last_tick - entrance.tick;
            let is_near = entrance.position.distance(position) < STRAY_METRES;
            entrance.crossing && age < CROSSING_TICKS || entrance.is_welcome && is_near && age < DWELL_TICKS
        });
        let is_slow = entity.body.transform.velocity.length() < MAX_DEFERRED_SPEED;
        // Until its worker has said so, it may not know of the container.
        if !is_evicted
            && matches!(container, ContainerRef::Runtime(_))
            && self.topology.lease(container).is_some_and(|row| !row.seeded)
        {
            return None;
        }
        if !is_evicted && is_dwelling {
            self.metrics.dwelt_ticks.inc();
            return None;
        }
        if !is_evicted
            && stay.home.is_some()
            && stay.is_jolted
            && is_slow
            && stay.deferred < MAX_DEFERRED_TICKS
        {
            stay.deferred += 1;
            self.metrics.jolted_ticks.inc();
            return None;
        }
        self.reachable(now, Leaving { worker, crossing: false })
    }

    /// A rider belongs with its carrier, or with the worker that leases the carrier's hold.
    pub(super) fn rider_destination(&mut self, now: Now, id: u64) -> Option<Leaving> {
        let (entity, me) = (self.entities.owned.get_mut(&id)?, self.links.me.index);
        let ContainerRef::Carried(carrier) = entity.body.container else { return None };
        if let Some(worker) = entity.ties.stay.threshold.take() {
            return self.reachable(now, Leaving { worker, crossing: true });
        }
        let (entrance, last_tick, is_steered) =
            (entity.ties.stay.entrance, entity.last_tick, entity.inputs.is_some());
        let carrier_is = self.entities.whereabouts(carrier, me)?;
        let worker = self.topology.interior(carrier).unwrap_or(carrier_is.worker);
        let has_ghost = |carrier: &super::Entity| carrier.ties.band.workers().any(|holder| holder == worker);
        if worker == me || !self.entities.owned.get(&carrier).is_none_or(has_ghost) {
            return None;
        }
        // Two workers can disagree for a while on who leases a hold.
        let is_dwelling = entrance.is_some_and(|entrance| {
            let is_return = entrance.from == worker && entrance.carrier_epoch == Some(carrier_is.epoch);
            last_tick - entrance.tick < if entrance.crossing { CROSSING_TICKS } else { DWELL_TICKS }
                && (entrance.crossing || is_return)
        });
        if is_dwelling || !(is_steered || self.budget.riders.spend()) {
            return None;
        }
        self.reachable(now, Leaving { worker, crossing: false })
    }

    /// Each cohesion group goes, whole, where its member with the lowest id would go alone.
    pub(super) fn gather_groups(
        &mut self,
        now: Now,
        grouped: &mut Vec<(u32, u64)>,
        leaving: &mut Vec<(u64, Leaving)>,
        world: &Atlas,
    ) {
        grouped.sort_unstable();
        for group in grouped.chunk_by(|a, b| a.0 == b.0) {
            let (index, _, leader) = self.entities.owned.get_full(&group[0].1).expect("it lives on");
            let destination = self.destination(now, index, leader.body.pose().position_in_space(world));
            let destination = destination.filter(|_| !group.iter().any(|(_, id)| self.is_pinned(*id)));
            for (_, id) in &group[1..] {
                let stay = &mut self.entities.owned[id].ties.stay;
                (stay.follows, stay.threshold) = (true, None);
            }
            leaving.extend(group.iter().filter_map(|(_, id)| Some((*id, destination?))));
        }
        grouped.clear();
    }

    fn reachable(&mut self, now: Now, leaving: Leaving) -> Option<Leaving> {
        self.links.want(now, leaving.worker, &self.topology).then_some(leaving)
    }
}
