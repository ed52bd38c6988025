//! The end of a tick: publishing each entity, and removing those that ended or left.

use nebula_wire::glam::DVec3;
use nebula_wire::{ContainerRef, EncodeError, Now, Priority, Tick};
use nebula_world::{Atlas, HYSTERESIS_METRES};

use super::departures::Leaving;
use super::{Attention, Worker};
use crate::stage::Vantage;

/// What has to wait until every entity outside a carrier has been seen to. The lists are kept for their memory.
#[derive(Default)]
pub(crate) struct Loose {
    followed: Vec<usize>,
    riders: Vec<Rider>,
    /// Cohesion group and net id.
    grouped: Vec<(u32, u64)>,
    ended: Vec<u64>,
    leaving: Vec<(u64, Leaving)>,
}

/// Sorts in the order in which a carrier's contents are announced and handed over.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rider {
    depth: usize,
    urgency: u8,
    id: u64,
}

impl Worker {
    pub(super) fn conclude(&mut self, now: Now, tick: Tick, world: &Atlas) {
        self.rouse_the_affected(world);
        let mut loose = std::mem::take(&mut self.loose);
        self.tend_holds(tick, world);

        let mut next = 0;
        while let Some(index) = self.entities.owned.next_active(next) {
            next = index + 1;
            if !self.follow_routine(index, tick, world, &mut loose.followed) {
                self.look_over(now, index, tick, world, &mut loose);
            }
        }

        self.publish_routines(&mut loose.followed, tick);

        loose.riders.sort_unstable();
        for rider in 0..loose.riders.len() {
            let index = self.entities.owned.get_index_of(&loose.riders[rider].id).expect("none has gone yet");
            self.settle(index, world);
            let vantage = Vantage { entities: &self.entities, world, tick };
            let outermost = vantage.carriers(self.entities.owned[index].body.container).last();
            let position = outermost.map_or(DVec3::ZERO, |(_, pose)| pose.position_in_space(world));
            if self.publish_or_end(index, tick, position, world, &mut loose) {
                self.tend_ghosts(now, index, tick, position, world);
            }
        }

        loose.ended.drain(..).for_each(|id| self.despawn(now, id, world));
        self.gather_groups(now, &mut loose.grouped, &mut loose.leaving, world);
        loose.leaving.drain(..).for_each(|(id, leaving)| self.hand_over(now, id, leaving, world));
        for rider in loose.riders.drain(..) {
            if let Some(leaving) = self.rider_destination(now, rider.id) {
                self.hand_over(now, rider.id, leaving, world);
            }
        }
        self.loose = loose;
    }

    #[inline(never)]
    fn look_over(&mut self, now: Now, index: usize, tick: Tick, world: &Atlas, loose: &mut Loose) {
        let entity = &self.entities.owned[index];
        let (id, group) = (entity.body.id, entity.body.group);
        // Its pose is from a later tick, and is published then.
        if entity.last_tick > tick {
            return;
        }
        if let ContainerRef::Carried(_) = entity.body.container {
            return loose.riders.push(self.as_rider(index, tick, world));
        }
        let was_idle = matches!(entity.attention, Attention::Routine(_)) && !entity.touched;
        let position = self.locate(index, world);
        if !self.publish_or_end(index, tick, position, world, loose) {
            return;
        }
        if group != 0 {
            loose.grouped.push((group, id));
        } else if let Some(leaving) = self.destination(now, index, position) {
            return loose.leaving.push((id, leaving));
        }
        self.tend_ghosts(now, index, tick, position, world);
        self.relax(index, tick, position, was_idle, world);
    }

    fn as_rider(&self, index: usize, tick: Tick, world: &Atlas) -> Rider {
        let entity = &self.entities.owned[index];
        let urgency = match entity.body.prefab.relevance.priority {
            _ if entity.inputs.is_some() || entity.body.prefab.hold.is_some() => 0,
            Priority::High => 1,
            Priority::Normal => 2,
            Priority::Low => 3,
            Priority::Background => 4,
        };
        let depth = Vantage { entities: &self.entities, world, tick }.carriers(entity.body.container).count();
        Rider { depth, urgency, id: entity.body.id }
    }

    /// Returns whether the entity lives on.
    #[inline]
    fn publish_or_end(
        &mut self,
        index: usize,
        tick: Tick,
        position: DVec3,
        world: &Atlas,
        loose: &mut Loose,
    ) -> bool {
        let published = self.publish(index, tick, position, world);
        self.note_oversized(index, published);
        let entity = &mut self.entities.owned[index];
        entity.note_changes();
        entity.ties.copy.needs_whole |= entity.reannounce;
        if entity.despawned {
            loose.ended.push(entity.body.id);
        }
        !entity.despawned
    }

    /// Makes an entity's pose the one that others see.
    #[inline]
    pub(super) fn settle(&mut self, index: usize, world: &Atlas) {
        self.finish_step(index, world);
        self.entities.settle(index, world);
    }

    #[inline]
    fn finish_step(&mut self, index: usize, world: &Atlas) {
        self.undo_bad_pose(index);
        if world.world().has_portals() {
            self.meet_portals(index, world);
        }
    }

    #[inline]
    pub(super) fn undo_bad_pose(&mut self, index: usize) {
        let entity = &mut self.entities.owned[index];
        if !entity.has_sound_pose() {
            let body = &mut entity.body;
            let (new, old) = (&mut body.transform, body.history.newest());
            (body.container, new.position, new.rotation) = (old.container, old.position, old.rotation);
            (new.velocity, new.angular_velocity) = (old.velocity, old.spin);
            self.metrics.bad_pose.inc();
        }
    }

    /// Moves an entity into the container that it is now in, and returns its position in that one's scope.
    #[inline]
    fn locate(&mut self, index: usize, world: &Atlas) -> DVec3 {
        self.finish_step(index, world);
        let entity = &mut self.entities.owned[index];
        let (body, band) = (&mut entity.body, &mut entity.ties.band);
        let position = body.pose().position_in_space(world);
        entity.ties.stay.note_change_of_velocity(body.transform.velocity - body.history.newest().velocity);
        let (mut current, scope) = (body.container, world.scope_of(body.container));
        if band.note_revision(world.revision(scope)) || entity.teleported {
            band.unsettle();
        }
        if band.room(position) <= 0.0 {
            let Some(entered) = world.container_at(scope, position) else {
                self.places.stranded.push(body.id);
                self.entities.settle(index, world);
                return position;
            };
            let distance = |container| world.get(container).map_or(f64::INFINITY, |it| it.distance(position));
            let (old, new) = (distance(current), distance(entered));
            let depth = if old > 0.0 { old - new.max(0.0) } else { -new };
            // Once it is seeded, its worker has its content, and every worker has had time to hear of it.
            let is_open = || {
                world.spec(entered).is_none()
                    || self.topology.lease(entered).is_some_and(|row| row.seeded && !row.retiring)
            };
            if entered != current && (depth >= HYSTERESIS_METRES && is_open() || !world.is_live(current)) {
                self.load.count_crossing(current, entered);
                body.place(entered, &body.pose().in_space(world), world);
                band.unsettle();
                (current, entity.is_unsaved) = (entered, true);
            }
            band.measure(position, world.clearance(current, position));
        }
        self.entities.settle(index, world);
        position
    }

    fn despawn(&mut self, now: Now, id: u64, world: &Atlas) {
        self.put_riders_out(id, world);
        self.save_end(id, world);
        self.remove_from_play(now, id, false, world);
    }

    /// Follows its last save.
    pub(super) fn remove_from_play(&mut self, now: Now, id: u64, is_stored: bool, world: &Atlas) {
        self.note_despawn(now, id, is_stored, world);
        let mut entity = self.entities.remove(id).expect("it ends once");
        self.directory.unlist(&entity);
        if let Some(session) = entity.session.take() {
            self.end_session(now, *session);
        }
        self.publish_despawn(&entity);
    }

    #[inline]
    pub(super) fn note_oversized(&self, index: usize, result: Result<(), EncodeError>) {
        if result.is_err() {
            self.metrics.oversized.inc();
            if self.metrics.oversized.get().is_power_of_two() {
                let body = &self.entities.owned[index].body;
                tracing::error!(
                    entity = body.id,
                    epoch = body.epoch,
                    prefab = &*body.prefab.name,
                    "an entity's state cannot be sent: apart from replicated Maps, its fields may take 64 KiB"
                );
            }
        }
    }
}
