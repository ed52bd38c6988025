//! Passing an entity's variables, sync state, maps and calls to the clients that may have them.

use nebula_transport::Delivery;
use nebula_wire::{
    Audience, AudienceSets, ChunkFlags, ContainerRef, DecodeError, EntityMaps, EntityRpc, EntitySync,
    EntityVars, MapSection, Message, SyncChunk, SyncChunks,
};

use super::Gateway;
use super::client::{ClientSlot, ReplicaSlot};

/// The private behaviours of an entity that each of its observers may see, in rising order.
type Access = Vec<(ClientSlot, u8)>;

impl Gateway {
    /// Clients drop messages from before the epoch that they know, so each goes out with the newest.
    pub(super) fn relay(
        &mut self,
        slot: ReplicaSlot,
        delivery: Delivery,
        message: &Message<'_>,
    ) -> Result<(), DecodeError> {
        let replica = &mut self.replicas[slot];
        let epoch = replica.epoch;
        match message {
            Message::EntityVars(body) => {
                body.vars.clone_into(&mut replica.vars);
                self.relay_change(slot, &Message::EntityVars(EntityVars { epoch, ..*body }));
            }
            Message::EntityMaps(body) => {
                replica.apply_maps(&MapSection::from_blob(body.maps.0)?);
                self.relay_change(slot, &Message::EntityMaps(EntityMaps { epoch, ..*body }));
            }
            Message::SyncAudience(body) => {
                let (sets, before) = (AudienceSets::from_blob(body.sets)?, self.private_access(slot));
                let replica = &mut self.replicas[slot];
                (replica.audiences, replica.audience_generation) = (sets.iter().collect(), body.generation);
                self.relay_access_changes(slot, &before, true);
            }
            Message::EntityState(body) => self.relay_sync(slot, body)?,
            Message::EntityRpc(body) => self.relay_call(slot, delivery, &EntityRpc { epoch, ..*body }),
            _ => self.metrics.unexpected.inc(),
        }
        Ok(())
    }

    /// Whether a client is to be sent an entity's changes one by one. If not, it gets the sum of them later.
    pub(super) fn is_current_on(&mut self, observer: ClientSlot, slot: ReplicaSlot) -> bool {
        let client = &mut self.clients[observer];
        if self.replicas[slot].is_adrift {
            return false;
        } else if !client.behind && !client.has_stale {
            return true;
        }
        let seen = &mut client.view[&slot];
        seen.stale |= client.behind;
        if seen.stale {
            client.has_stale = true;
            self.metrics.slow_client.inc();
        }
        !seen.stale
    }

    fn relay_change(&mut self, slot: ReplicaSlot, message: &Message<'_>) {
        let mut buffer = std::mem::take(&mut self.fanout.message);
        let bytes = message.encode(&mut buffer).expect("it was just decoded");
        for place in 0..self.replicas[slot].observers.len() {
            let observer = self.replicas[slot].observers[place];
            if self.is_current_on(observer, slot) {
                self.out.send_bytes(&mut self.clients[observer], Delivery::Reliable, bytes);
            }
        }
        self.fanout.message = buffer;
    }

    /// Tells the first `count` observers of a repeated spawn. The others have only just been given the entity.
    pub(super) fn relay_spawn(&mut self, slot: ReplicaSlot, count: usize) {
        for place in 0..count {
            let observer = self.replicas[slot].observers[place];
            // A driver has to know that it is one, however far behind it is.
            if self.replicas[slot].is_steered_by(self.clients[observer].session.client_id)
                || self.is_current_on(observer, slot)
            {
                self.send_spawn(observer, slot, 0);
            }
        }
    }

    pub(super) fn send_spawn(&mut self, observer: ClientSlot, slot: ReplicaSlot, view_seq: u16) {
        if self.replicas[slot].is_adrift || !self.ensure_row(observer, self.replicas[slot].container) {
            return;
        }
        let client = &mut self.clients[observer];
        match self.replicas.describe(slot, client.session.client_id, view_seq) {
            Ok(spawn) => self.out.send_bytes(client, Delivery::Reliable, spawn),
            Err(_) => self.metrics.unsendable.inc(),
        }
    }

    fn relay_sync(&mut self, slot: ReplicaSlot, sync: &EntitySync<'_>) -> Result<(), DecodeError> {
        let chunks = SyncChunks::from_blob(sync.chunks)?;
        // Sequenced state can overtake a change of audience. It must then not go to the old one, now or from the cache.
        let audience_is_known = sync.audience_generation <= self.replicas[slot].audience_generation;
        let chunks =
            || chunks.iter().filter(|chunk| audience_is_known || chunk.flags.audience() != Audience::Custom);
        chunks().for_each(|chunk| self.replicas[slot].keep_keyframe(chunk));
        for place in 0..self.replicas[slot].observers.len() {
            let observer = self.replicas[slot].observers[place];
            let client_id = self.clients[observer].session.client_id;
            let mut buffer = std::mem::take(&mut self.fanout.message);
            let shown = SyncChunks::pack_blob(
                chunks().filter(|chunk| self.replicas[slot].shows(chunk, client_id)),
                &mut buffer,
            );
            if let Some(chunks) =
                shown.ok().filter(|chunks| !chunks.is_empty() && self.is_current_on(observer, slot))
            {
                self.send_sync(observer, slot, EntitySync { chunks, ..*sync });
            }
            self.fanout.message = buffer;
        }
        Ok(())
    }

    fn send_sync(&mut self, observer: ClientSlot, slot: ReplicaSlot, sync: EntitySync<'_>) {
        const HEADER_BYTES: usize = 30;
        // It can overtake the entry that says that the entity has left the observer's sight.
        let atlas = self.topology.atlas().filter(|_| !matches!(sync.container, ContainerRef::Carried(_)));
        let has_left = atlas.is_some_and(|atlas| atlas.scope_of(sync.container) != self.replicas[slot].scope);
        if has_left || !self.ensure_row(observer, sync.container) {
            let client = &mut self.clients[observer];
            return (client.view[&slot].stale, client.has_stale) = (true, true);
        }
        let client = &mut self.clients[observer];
        let reliable = sync.reliable
            || sync.chunks.len() + HEADER_BYTES > self.out.endpoint.sequenced_capacity(client.peer);
        let sync = EntitySync { epoch: self.replicas[slot].epoch, reliable, audience_generation: 0, ..sync };
        self.out.send(
            client,
            if reliable { Delivery::Reliable } else { Delivery::Sequenced },
            &Message::EntityState(sync),
        );
    }

    pub(super) fn private_access(&self, slot: ReplicaSlot) -> Access {
        let replica = &self.replicas[slot];
        let mut access = Access::new();
        for chunk in replica.keyframes().filter(|chunk| chunk.flags.audience() != Audience::Everyone) {
            let members = replica
                .observers
                .iter()
                .filter(|observer| replica.shows(&chunk, self.clients[**observer].session.client_id));
            access.extend(members.map(|observer| (*observer, chunk.behavior_index)));
        }
        access.sort_unstable();
        access
    }

    /// Clears a behaviour for those who have left its audience and, unless a spawn has just brought it, sends
    /// it to those who have joined.
    pub(super) fn relay_access_changes(&mut self, slot: ReplicaSlot, before: &Access, send_keyframes: bool) {
        let after = self.private_access(slot);
        let left = before
            .iter()
            .filter(|access| after.binary_search(access).is_err())
            .map(|access| (*access, false));
        let joined = after
            .iter()
            .filter(|access| send_keyframes && before.binary_search(access).is_err())
            .map(|access| (*access, true));
        for ((observer, behavior_index), is_member) in left.chain(joined) {
            let replica = &self.replicas[slot];
            let Some(keyframe) = replica.keyframes().find(|chunk| chunk.behavior_index == behavior_index)
            else {
                continue;
            };
            let cleared = SyncChunk {
                flags: ChunkFlags::CLEARED.with_audience(keyframe.flags.audience()),
                data: &[],
                ..keyframe
            };
            let mut buffer = Vec::new();
            let chunks = SyncChunks::pack_blob([if is_member { keyframe } else { cleared }], &mut buffer)
                .expect("it was decoded from one");
            let (net_id, container, tick) = (replica.net_id, replica.container, self.clock.tick().wire());
            self.send_sync(
                observer,
                slot,
                EntitySync { net_id, tick, container, reliable: true, chunks, ..EntitySync::default() },
            );
        }
    }

    /// A call is an event, which no later message makes up for, so even a client that is behind gets it.
    fn relay_call(&mut self, slot: ReplicaSlot, delivery: Delivery, call: &EntityRpc<'_>) {
        if call.radius > 0.0 && self.replicas.latest[slot as usize].is_ahead() {
            self.replicas.stop_coasting(slot);
            self.replicas.place(slot, self.topology.atlas());
        }
        let replica = &self.replicas[slot];
        let bytes =
            Message::EntityRpc(call.clone()).encode(&mut self.fanout.message).expect("it was just decoded");
        for &observer in &replica.observers {
            let client = &mut self.clients[observer];
            let is_in_range = |pawn: ReplicaSlot| {
                let (pawn, window) =
                    (&self.replicas[pawn], client.windows.iter().find(|it| it.scope == replica.scope));
                let distance = window.map_or_else(
                    || pawn.position.distance(replica.position),
                    |it| it.distance_to(replica.position),
                );
                distance <= f64::from(call.radius)
            };
            let is_addressed = match call.client_id {
                0 => call.radius <= 0.0 || client.session.pawn.is_some_and(is_in_range),
                addressee => addressee == client.session.client_id,
            };
            // Who may see an entity that is adrift is not known.
            if is_addressed && (!replica.is_adrift || replica.is_steered_by(client.session.client_id)) {
                self.out.send_bytes(client, delivery, bytes);
            }
        }
    }
}
