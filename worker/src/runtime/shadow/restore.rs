//! Bringing entities back, under their own net ids.

use nebula_wire::{Blob32, ContainerRef, DecodeError, Message, Now, Transform};
use nebula_world::Atlas;

use super::estate::Likeness;
use super::frame::Moved;
use super::inquest::Case;
use crate::runtime::Worker;
use crate::runtime::departures::Leaving;
use crate::runtime::transfer::Unpacked;
use crate::stage::{Foreign, History, Vantage, Whereabouts, carrier_of};

/// More than an entity can have been handed over since its copy was made, so that whatever a worker which died
/// with this one said of it is out of date.
const EPOCH_JUMP: u32 = 16;

impl Worker {
    pub(super) fn restore(&mut self, now: Now, case: Case) {
        let Some(world) = self.topology.atlas().cloned() else { return };
        if case.is_stale {
            return tracing::error!(
                entities = case.estate.entities.len(),
                "a shadow copy is too old to restore"
            );
        }
        let is_lost = |(id, copy): &(&u64, &Likeness)| {
            tracing::trace!(entity = id, copy.epoch, elsewhere = case.elsewhere.get(id), "has a copy");
            case.elsewhere.get(id).is_none_or(|epoch| *epoch < copy.epoch)
                && !self.entities.owned.contains_key(*id)
        };
        let lost =
            case.estate.entities.iter().filter(is_lost).map(|(_, copy)| self.unpack_copy(now, copy, &world));
        let mut waiting: Vec<Unpacked> =
            lost.filter_map(|it| it.inspect_err(|_| self.metrics.malformed.inc()).ok()).collect();
        // With no copy to say what the casualty made of a transfer, the store may have a later commit than it.
        waiting.retain(|it| case.estate.mark.is_whole || !it.entity.body.prefab.is_persistent);
        let ids: Vec<u64> = waiting.iter().map(|it| it.entity.body.id).collect();
        let count = ids.len();

        // Each carrier before its riders.
        while !waiting.is_empty() {
            let unborn: foldhash::HashSet<u64> = waiting.iter().map(|it| it.entity.body.id).collect();
            let is_ready = |it: &mut Unpacked| !unborn.contains(&carrier_of(it.entity.body.container));
            let ready: Vec<Unpacked> = waiting.extract_if(.., is_ready).collect();
            if ready.is_empty() {
                break;
            }
            for unpacked in ready {
                let carrier = case.carriers.get(&carrier_of(unpacked.entity.body.container)).copied();
                self.revive_copy(now, unpacked, carrier, &world);
            }
        }
        for (_, copy) in &case.estate.graves {
            if let Ok(Unpacked { mut entity, session, .. }) = self.unpack_copy(now, copy, &world) {
                // A player's final save may have been made, and is then newer than this copy.
                if let Some(session) = session {
                    (entity.body.epoch, entity.session) = (copy.epoch, Some(session.into()));
                }
                match copy.is_stored {
                    true => self.save_stored(entity, &world),
                    false => self.save_buried(entity, &world),
                }
            }
        }
        self.save_together(&case.estate.committed, &world);
        self.mark_homes_as_seeded(&ids, &world);
        self.hasten_frame();
        // A worker that has drained usually leaves nothing to restore.
        if count > 0 || case.estate.mark.is_whole {
            self.metrics.recovery_seconds.observe((now.mono - case.opened).as_secs_f64());
            tracing::info!(entities = count, "restored a dead worker's entities");
        }
    }

    fn unpack_copy(&self, now: Now, copy: &Likeness, world: &Atlas) -> Result<Unpacked, DecodeError> {
        let Message::AuthorityTransfer(mut transfer) = Message::decode(&copy.transfer)? else {
            return Err(DecodeError::Invalid("shadow copy"));
        };
        if copy.departed.is_none() {
            transfer.entity.maps = Blob32(&copy.maps);
        }
        transfer.entity.container = copy.moved.map_or(transfer.entity.container, |moved| moved.container);
        if !self.is_placeable(transfer.entity.container) {
            return Err(DecodeError::Invalid("container"));
        }
        let mut unpacked = self.unpack_transfer(now, &transfer, world)?;
        let body = &mut unpacked.entity.body;
        if let Some(Moved { position, rotation, velocity, spin: angular_velocity, .. }) = copy.moved {
            body.transform = Transform { position, rotation, velocity, angular_velocity, ..body.transform };
        }
        if !copy.fields.is_empty() {
            let mut foreign =
                Foreign { fields: Vec::new(), ..body.foreign.take().map(|it| *it).unwrap_or_default() };
            unpacked.loaded = body.state().load(&copy.fields, &mut foreign.fields);
            body.foreign = (foreign != Foreign::default()).then(|| Box::new(foreign));
        }
        body.epoch = copy.epoch + if self.config.safeguards.epoch_jump { EPOCH_JUMP } else { 0 };
        Ok(unpacked)
    }

    /// It goes on from the present. Running the ticks that it missed would make this worker late just when it
    /// has most to do.
    fn revive_copy(&mut self, now: Now, mut unpacked: Unpacked, carrier: Option<Whereabouts>, world: &Atlas) {
        let entity = &mut unpacked.entity;
        entity.errands.iter_mut().for_each(|errands| errands.postpone_events(entity.last_tick, self.tick));
        entity.inputs.iter_mut().for_each(|inputs| inputs.excuse_past());
        (entity.last_tick, entity.body.history) = (self.tick, History::default());
        unpacked.session.iter_mut().for_each(|session| session.calls.lose_count());

        let (id, container) = (entity.body.id, entity.body.container);
        let root = Vantage { entities: &self.entities, world, tick: self.tick }.find_root(container);
        if root.and_then(|root| self.topology.lease(root)).is_some_and(|lease| lease.quarantined) {
            unpacked.entity.session = unpacked.session.map(Box::new);
            return self.save_withheld(unpacked.entity, world);
        }
        let is_alive = |carrier: &Whereabouts| self.topology.worker(carrier.worker).is_some();
        let afar = carrier.filter(|it| root.is_none() && is_alive(it) && it.worker != self.links.me.index);
        if afar.is_none() && matches!(container, ContainerRef::Carried(_)) {
            self.put_ashore_if_stranded(&mut unpacked, world);
        }
        self.metrics.restored_entities.inc();
        if self.take_in(now, unpacked, world).is_err() {
            self.metrics.malformed.inc();
        }
        match afar {
            Some(Whereabouts { worker, .. }) => {
                self.links.want(now, worker, &self.topology);
                self.hand_over(now, id, Leaving { worker, crossing: false }, world);
            }
            None => self.directory.list(&self.entities.owned[&id]),
        }
    }
}
