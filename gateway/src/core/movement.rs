//! Choosing the movements that a client is due, and sending them in protocol 30.

use nebula_transport::Delivery;
use nebula_wire::compact::Packer;
use nebula_wire::{MessageId, StatePacket};

use super::Gateway;
use super::client::ClientSlot;
use super::transforms::entry_for;

/// The protocol's budget for a sequenced `WorldState`.
const STATE_BYTES: usize = 479;
/// What the envelope, the packet header and a merged entry's length add to a message.
const FRAMING_BYTES: usize = 21 + 4 + 2;

/// The messages being built for a client: one for each source of its entries.
#[derive(Default)]
pub struct Drafts<Source, Draft> {
    drafts: Vec<(Source, Draft)>,
    open: usize,
}

impl<Source: Copy + Default + PartialEq, Draft: Default> Drafts<Source, Draft> {
    #[inline]
    pub fn open(&mut self, source: Source, begin: impl FnOnce(&mut Draft)) -> &mut Draft {
        let place =
            self.drafts[..self.open].iter().position(|(held, _)| *held == source).unwrap_or(self.open);
        if place == self.open {
            self.open += 1;
            self.drafts.resize_with(self.drafts.len().max(self.open), Default::default);
            self.drafts[place].0 = source;
            begin(&mut self.drafts[place].1);
        }
        &mut self.drafts[place].1
    }

    pub fn close(&mut self) -> impl Iterator<Item = &mut Draft> {
        self.drafts[..std::mem::take(&mut self.open)].iter_mut().map(|(_, draft)| draft)
    }
}

impl Gateway {
    /// Returns how many it sent.
    pub(super) fn send_movement(&mut self, slot: ClientSlot, allowance: i64) -> usize {
        let (client, latest, selected) =
            (&self.clients[slot], &self.replicas.latest, &mut self.fanout.selected);
        let mut bytes = 0;
        selected.clear();
        for (place, (replica, seen)) in client.view.iter().enumerate() {
            let newest = &latest[*replica as usize];
            if newest.tick >= seen.due {
                selected.push(place);
                bytes += newest.bytes().len();
            }
        }
        if bytes as i64 > allowance {
            self.keep_most_urgent(slot, allowance);
        }
        let count = self.fanout.selected.len();
        if self.clients[slot].handles.is_some() {
            self.send_compact(slot);
        }
        self.send_world_state(slot);
        count
    }

    /// Cuts the selection down to what the allowance pays for.
    fn keep_most_urgent(&mut self, slot: ClientSlot, mut allowance: i64) {
        let (client, replicas, selected) =
            (&self.clients[slot], &mut self.replicas, &mut self.fanout.selected);
        let entry = |place: &usize| client.view.get_index(*place).expect("it was just selected");
        // Waiting raises an entity's claim, so the distant are delayed and never starved.
        let urgency = |place: &usize| {
            let (replica, seen) = entry(place);
            (1 + (replicas.latest[*replica as usize].tick - seen.due).min(3600)) as f32
                / (seen.distance + 1.0)
        };
        selected.sort_unstable_by(|a, b| urgency(b).total_cmp(&urgency(a)));
        let fitting = selected.iter().map(entry).take_while(|(replica, seen)| {
            let whole = replicas.latest[**replica as usize].bytes().len();
            allowance -= match client.handles {
                Some(_) => {
                    Packer::ENTRY_OVERHEAD + replicas.shorten(**replica, seen).map_or(whole, |it| it.size())
                }
                None => whole,
            } as i64;
            allowance >= 0
        });
        let fitting = fitting.count();
        self.metrics.deferred_updates.inc_by((selected.len() - fitting) as u64);
        selected.truncate(fitting);
    }

    fn send_world_state(&mut self, slot: ClientSlot) {
        let (client, fanout) = (&mut self.clients[slot], &mut self.fanout);
        // Three messages to a datagram where that costs each little, and otherwise two.
        let third = (self.out.endpoint.mtu(client.peer).saturating_sub(1) / 3).saturating_sub(FRAMING_BYTES);
        let limit = if third >= 400 { third } else { STATE_BYTES };
        for &place in &fanout.selected {
            let (replica, seen) = client.view.get_index_mut(place).expect("it was just selected");
            let newest = &self.replicas.latest[*replica as usize];
            seen.due = newest.next_due(seen.divisor);
            let packet = fanout.packets.open((newest.tick, newest.worker), |packet: &mut StatePacket| {
                packet.begin(MessageId::WorldState, newest.tick.wire(), newest.worker)
            });
            let entry = entry_for(client.version, newest.bytes(), &mut fanout.downgraded);
            packet.push(entry, limit, |state| self.out.send_bytes(client, Delivery::Sequenced, state));
        }
        for packet in fanout.packets.close() {
            packet.flush(|state| self.out.send_bytes(client, Delivery::Sequenced, state));
        }
    }
}
