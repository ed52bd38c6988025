//! Taking in workers' transforms, and keeping the newest of each entity ready to send.

use nebula_transport::Delivery;
use nebula_wire::glam::Vec3;
use nebula_wire::{
    ContainerRef, EntryHeader, Ext, Fields, MAX_ENTRY_BYTES, MessageId, Now, OwnerState, PROTOCOL_VERSION,
    RawEntry, Reader, StateBatch, StateEntry, StatePacket, TICK_PERIOD, Tick, Writer,
};

use super::Gateway;
use super::client::{ClientSlot, ReplicaSlot};

use super::replica::Replica;

/// As many entries as are looked up together.
const GROUP: usize = 40;

/// An encoded entry in the layout of a client's protocol.
#[inline]
pub fn entry_for<'b>(version: u16, entry: &'b [u8], scratch: &'b mut Vec<u8>) -> &'b [u8] {
    if version == PROTOCOL_VERSION {
        return entry;
    }
    let entry: RawEntry = Reader::new(entry).get().expect("the gateway encoded it");
    scratch.clear();
    Writer::append(scratch, |w| entry.write_for(version, w)).expect("an entry has no length fields");
    scratch
}

impl Gateway {
    /// `message` is the one that `batch` was decoded from.
    pub(super) fn on_state(&mut self, now: Now, worker: u16, batch: &StateBatch<'_>, message: &[u8]) {
        let tick = Tick::widen(batch.tick, self.clock.tick());
        self.fanout.on_state(now);
        self.metrics.received_updates.inc_by(batch.entries.len() as u64);
        let mut encoded = std::mem::take(&mut self.fanout.entry);
        let (r, mut left) = (&mut Reader::new(&message[StatePacket::HEADER_BYTES..]), batch.entries.len());
        // Each step is a cache miss for each entry. Taken for a group at a time, the misses overlap.
        let mut group = [(0, &[][..], None); GROUP];
        while left > 0 {
            let (group, replicas) = (&mut group[..left.min(GROUP)], &mut self.replicas);
            left -= group.len();
            for (net_id, bytes, _) in &mut *group {
                let rest = r.remaining();
                *net_id = r.get::<RawEntry>().expect("the batch was decoded").header.net_id;
                *bytes = &rest[..rest.len() - r.remaining().len()];
            }
            group.iter_mut().for_each(|(net_id, _, slot)| *slot = replicas.slot_of(*net_id));
            for (.., slot) in &*group {
                slot.map_or_else(|| self.metrics.stale.inc(), |slot| replicas.latest[slot as usize].touch());
            }
            for (net_id, bytes, slot) in &mut *group {
                slot.take_if(|slot| {
                    replicas.latest[*slot as usize].coast(now.mono, tick, worker, *net_id, bytes)
                });
            }
            let others = group.iter().filter_map(|(_, bytes, slot)| Some((*bytes, (*slot)?)));
            others.clone().for_each(|(_, slot)| replicas[slot].touch());
            for (bytes, slot) in others {
                let entry: RawEntry = Reader::new(bytes).get().expect("the batch was decoded");
                if self.accept_owner(slot, worker, entry.header.epoch) {
                    self.on_entry(now, slot, tick, entry, &mut encoded);
                }
            }
        }
        self.fanout.entry = encoded;
    }

    #[inline]
    fn on_entry(
        &mut self,
        now: Now,
        slot: ReplicaSlot,
        tick: Tick,
        mut entry: RawEntry<'_>,
        encoded: &mut Vec<u8>,
    ) {
        let (replicas, atlas) = (&mut self.replicas, self.topology.atlas());
        replicas.stop_coasting(slot);
        let EntryHeader { container, fields, epoch, .. } = entry.header;
        let has_moved_over = container != replicas[slot].container;
        let is_aboard_ended =
            || matches!(container, ContainerRef::Carried(carrier) if replicas.has_ended(carrier));
        if replicas[slot].tick.is_some_and(|last| tick <= last) || has_moved_over && is_aboard_ended() {
            return self.metrics.stale.inc();
        }
        if has_moved_over {
            replicas.convert(slot, container, atlas);
            // So that it follows the container's row, or the carrier's spawn.
            entry.header.fields = fields | Fields::RELIABLE;
        }
        let replica = &mut replicas[slot];
        let was_at = replica.transform.position;
        entry.apply(&mut replica.transform);
        let stride = replica.tick.replace(tick).map_or(1, |last| (tick - last).min(255) as u32);
        let is_moving = replica.transform.velocity != Vec3::ZERO;
        let expected = is_moving.then(|| (epoch, now.mono + TICK_PERIOD * stride));
        if let Some((_, due)) = std::mem::replace(&mut replica.expected, expected)
            .filter(|(last_epoch, _)| *last_epoch != epoch && !replica.observers.is_empty())
        {
            self.metrics.handover_stall.observe((now.mono - due).as_secs_f64());
        }

        let is_reliable = entry.header.fields.has(Fields::RELIABLE);
        replica.axes.0 |= if is_reliable { 0 } else { fields.0 & Fields::AXES.0 };
        encoded.clear();
        if replica.axes.0 & !fields.0 == 0 {
            Writer::append(encoded, |w| _ = w.put(&entry)).expect("an entry has no length fields");
        } else {
            // Clients get only some entries, so each must carry the axes that the others might have.
            let header = EntryHeader { fields: entry.header.fields | replica.axes, ..entry.header };
            StateEntry { header, ext: entry.ext, transform: replica.transform }.encode(encoded);
        }
        let Replica { net_id, route: worker, region, scope, is_adrift: was_adrift, .. } = *replica;
        self.replicas.place(slot, atlas);
        if has_moved_over {
            self.follow_container(slot, scope);
        }
        if self.replicas[slot].is_adrift {
            return self.replicas.withdraw_entry(slot);
        } else if was_adrift {
            self.describe_afresh(slot);
        }
        self.respawn_at_wrap(slot, tick);
        self.review_pace(slot);
        if fields.has(Fields::TELEPORT)
            || self.replicas[slot].region != region && self.replicas.lead(slot).is_some()
        {
            self.alert_players(slot);
        }

        if is_reliable {
            self.replicas.withdraw_entry(slot);
            return self.relay_entry(slot, tick, encoded);
        }
        let may_coast = self.may_coast(slot) && !fields.has(Fields::TELEPORT);
        let step = (self.replicas[slot].transform.position - was_at) / stride as f32;
        let latest = &mut self.replicas.latest[slot as usize];
        latest.replace(tick, worker, net_id, encoded);
        if may_coast {
            latest.let_coast(step);
        }
    }

    /// Whether nothing here hangs on exactly where it is.
    fn may_coast(&self, slot: ReplicaSlot) -> bool {
        let replica = &self.replicas[slot];
        let is_here = |client_id| client_id != 0 && self.clients.by_id.contains_key(&client_id);
        replica.region.is_some()
            && self.replicas.riders(replica.net_id).is_empty()
            && !is_here(replica.owner_client_id)
            && !is_here(replica.driver_client_id)
    }

    /// Stock clients drop a tick that is not greater than the last, so a wrap needs a new replica.
    #[inline]
    fn respawn_at_wrap(&mut self, slot: ReplicaSlot, tick: Tick) {
        if std::mem::replace(&mut self.replicas[slot].wraps, tick.wraps()) < tick.wraps() {
            for observer in std::mem::take(&mut self.replicas[slot].observers) {
                let distance = self.clients[observer].view[&slot].distance;
                self.hide(observer, slot);
                self.show(observer, slot, distance);
            }
        }
    }

    fn relay_entry(&mut self, slot: ReplicaSlot, tick: Tick, entry: &[u8]) {
        for place in 0..self.replicas[slot].observers.len() {
            let observer = self.replicas[slot].observers[place];
            if self.is_current_on(observer, slot) {
                self.send_reliable_entry(observer, slot, tick, entry);
            }
        }
    }

    /// Sends the pose that a spawn brought as an entry too, since clients take it from a first spawn only.
    pub(super) fn relay_whole_pose(&mut self, slot: ReplicaSlot, tick: Tick) {
        self.replicas.withdraw_entry(slot);
        self.replicas[slot].tick = Some(tick);
        self.relay_entry(slot, tick, &self.whole_pose(slot));
    }

    /// For a client that has missed reliable entries.
    pub(super) fn send_whole_pose(&mut self, observer: ClientSlot, slot: ReplicaSlot) {
        self.replicas.catch_up_pose(slot);
        if let Some(tick) = self.replicas[slot].tick {
            self.send_reliable_entry(observer, slot, tick, &self.whole_pose(slot));
        }
    }

    fn whole_pose(&self, slot: ReplicaSlot) -> Vec<u8> {
        let replica = &self.replicas[slot];
        let header = EntryHeader {
            net_id: replica.net_id,
            epoch: replica.epoch,
            container: replica.container,
            fields: Fields::WHOLE_POSE,
        };
        let mut entry = Vec::with_capacity(MAX_ENTRY_BYTES);
        StateEntry { header, ext: Ext(0), transform: replica.transform }.encode(&mut entry);
        entry
    }

    fn send_reliable_entry(&mut self, observer: ClientSlot, slot: ReplicaSlot, tick: Tick, entry: &[u8]) {
        if !self.ensure_row(observer, self.replicas[slot].container) {
            return;
        }
        let (client, packet): (_, &mut StatePacket) = (&mut self.clients[observer], &mut self.fanout.single);
        packet.begin(MessageId::WorldState, tick.wire(), self.replicas[slot].route);
        packet.push(entry_for(client.version, entry, &mut self.fanout.downgraded), usize::MAX, |_| {});
        packet.flush(|state| self.out.send_bytes(client, Delivery::Reliable, state));
        self.fanout.unreported_updates += 1;
    }

    /// Goes to the one client that steers the entity, and only while it holds the entity.
    pub(super) fn on_owner_state(&mut self, now: Now, worker: u16, state: &OwnerState<'_>, bytes: &[u8]) {
        let Some(&observer) = self.clients.by_id.get(&state.owner_client_id) else { return };
        let Some(slot) = self.replicas.slot_of(state.net_id) else { return self.metrics.stale.inc() };
        // The pawn is nearly always first, which spares a lookup.
        let view = &self.clients[observer].view;
        let is_held = view.first().is_some_and(|(first, _)| *first == slot) || view.contains_key(&slot);
        if !self.replicas[slot].is_steered_by(state.owner_client_id) || !is_held {
            return self.metrics.unauthorized.inc();
        }
        if !self.accept_owner(slot, worker, state.epoch) || !self.ensure_row(observer, state.container) {
            return;
        }
        self.respawn_at_wrap(slot, Tick::widen(state.tick, self.clock.tick()));
        self.fanout.on_state(now);
        if !self.is_silent(now, observer) {
            self.out.send_bytes(&mut self.clients[observer], Delivery::Sequenced, bytes);
        }
    }
}
