//! Changes to entities that are in view.

use nebula_transport::Delivery;
use nebula_wire::glam::DQuat;
use nebula_wire::{
    ContainerRef, DecodeError, EntityMaps, EntityRpc, EntitySync, EntityVars, Fields, MapSection, OwnerState,
    RawEntry, Reader, ServerEvents, StateBatch, SyncChunks, Writer,
};

use super::View;
use crate::event::Handler;
use crate::{Event, Replica, is_after};

/// Twice as long as a worker repeats a server event.
const EVENT_MEMORY_TICKS: u32 = 60;

impl View {
    pub(crate) fn apply_batch(&mut self, batch: &StateBatch, on_event: &mut Handler) {
        let mut entries = batch.entries.iter().peekable();
        while entries.peek().is_some() {
            let group: [Option<RawEntry>; 16] = std::array::from_fn(|_| entries.next());
            // With many clients in a process every replica is a cache miss. Touched in a tight loop, the misses
            // overlap.
            for replica in group.iter().flatten().filter_map(|entry| self.replica(entry.header.net_id)) {
                std::hint::black_box((replica.epoch, replica.transform.position.x));
            }
            group.iter().flatten().for_each(|entry| self.apply_entry(batch.tick, entry, on_event));
        }
    }

    #[inline]
    fn apply_entry(&mut self, tick: u32, entry: &RawEntry, on_event: &mut Handler) {
        let header = entry.header;
        match self.replicas.get_mut(&header.net_id).filter(|replica| replica.is_behind(header.epoch, tick)) {
            Some(replica) if replica.container == header.container => {
                entry.apply(&mut replica.transform);
                (replica.epoch, replica.tick) = (header.epoch, Some(tick));
                self.stats.updates += 1;
                on_event(Event::Moved { replica, tick, fields: header.fields });
            }
            Some(_) => self.apply_in_new_container(tick, entry, on_event),
            None => self.stats.ignored += 1,
        }
    }

    #[cold]
    fn apply_in_new_container(&mut self, tick: u32, entry: &RawEntry, on_event: &mut Handler) {
        let (net_id, container) = (entry.header.net_id, entry.header.container);
        if !self.knows(container) {
            let mut bytes = Vec::new();
            Writer::append(&mut bytes, |w| _ = w.put(entry)).expect("an entry has no length fields");
            if self.held.get(&net_id).is_none_or(|(held_tick, _)| !is_after(*held_tick, tick)) {
                self.held.insert(net_id, (tick, bytes));
            }
            return;
        }
        self.move_to(net_id, container, !entry.header.fields.has(Fields::LOCATION));
        self.apply_entry(tick, entry, on_event);
    }

    /// With `convert`, axes that the next entry leaves out keep their place in the world.
    fn move_to(&mut self, net_id: u64, container: ContainerRef, convert: bool) {
        let frames =
            self.frame(self.replicas[&net_id].container).zip(self.frame(container)).filter(|_| convert);
        let replica = self.replicas.get_mut(&net_id).expect("it was found above");
        replica.container = container;
        if let Some((from, to)) = frames {
            let (change, pose) = (to.inverse() * from, &mut replica.transform);
            pose.position = change.transform_point3(pose.position.as_dvec3()).as_vec3();
            pose.rotation = DQuat::from_mat3(&change.matrix3).as_quat() * pose.rotation;
        }
    }

    pub(super) fn release_held(&mut self, on_event: &mut Handler) {
        for (tick, bytes) in std::mem::take(&mut self.held).into_values() {
            self.apply_entry(tick, &Reader::new(&bytes).get().expect("we wrote it"), on_event);
        }
    }

    /// The replica that a message is for, unless the message is from a former owner.
    fn addressed(&mut self, net_id: u64, epoch: u32, delivery: Delivery) -> Option<&mut Replica> {
        match (self.replicas.get_mut(&net_id), delivery) {
            (Some(replica), Delivery::Sequenced) if epoch >= replica.epoch => return Some(replica),
            (Some(replica), Delivery::Reliable) if epoch >= replica.reliable_epoch => return Some(replica),
            (Some(_), Delivery::Reliable) => self.stats.epoch_regressions += 1,
            _ => self.stats.ignored += 1,
        }
        None
    }

    pub(crate) fn apply_vars(&mut self, message: &EntityVars, on_event: &mut Handler) {
        if let Some(replica) = self.addressed(message.net_id, message.epoch, Delivery::Reliable) {
            message.vars.clone_into(&mut replica.vars);
            on_event(Event::VarsChanged(replica));
        }
    }

    pub(crate) fn apply_maps(
        &mut self,
        message: &EntityMaps,
        on_event: &mut Handler,
    ) -> Result<(), DecodeError> {
        let section = MapSection::from_blob(message.maps.0)?;
        if let Some(replica) = self.addressed(message.net_id, message.epoch, Delivery::Reliable) {
            replica.apply_maps(&section);
            on_event(Event::MapsChanged(replica));
        }
        Ok(())
    }

    pub(crate) fn apply_sync(
        &mut self,
        message: &EntitySync,
        on_event: &mut Handler,
    ) -> Result<(), DecodeError> {
        let chunks = SyncChunks::from_blob(message.chunks)?;
        let delivery = if message.reliable { Delivery::Reliable } else { Delivery::Sequenced };
        let Some(replica) = self.addressed(message.net_id, message.epoch, delivery) else { return Ok(()) };
        for chunk in chunks.iter() {
            if message.reliable || !replica.has_chunk_after(chunk.behavior_index, message.tick) {
                replica.apply_chunk(chunk, Some(message.tick));
                on_event(Event::SyncChunk { replica, tick: message.tick, chunk });
            }
        }
        Ok(())
    }

    pub(crate) fn apply_rpc(&mut self, call: &EntityRpc, delivery: Delivery, on_event: &mut Handler) {
        if let Some(replica) = self.addressed(call.net_id, call.epoch, delivery) {
            on_event(Event::Rpc { replica, call });
        }
    }

    /// Returns whether the state was news.
    pub(crate) fn apply_owner_state(
        &mut self,
        state: &OwnerState,
        on_event: &mut Handler,
    ) -> Result<bool, DecodeError> {
        let events = ServerEvents::from_blob(state.events)?;
        let is_news =
            |(epoch, tick)| state.epoch > epoch || (state.epoch == epoch && is_after(state.tick, tick));
        let replica = self.replicas.get_mut(&state.net_id);
        let Some(replica) =
            replica.filter(|held| state.epoch >= held.epoch && held.owner_state.is_none_or(is_news))
        else {
            self.stats.ignored += 1;
            return Ok(false);
        };
        replica.owner_state = Some((state.epoch, state.tick));
        self.server_events.retain(|(_, tick, _)| is_after(tick.wrapping_add(EVENT_MEMORY_TICKS), state.tick));
        for event in events.iter() {
            let key = (state.net_id, event.tick, event.index);
            if !self.server_events.contains(&key) {
                self.server_events.push(key);
                on_event(Event::ServerEvent { replica, event: &event });
            }
        }
        on_event(Event::OwnerState(state));
        Ok(true)
    }
}
