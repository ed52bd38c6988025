//! Sending movement to the clients that asked for compact state.

use std::collections::VecDeque;

use nebula_transport::Delivery;
use nebula_wire::Tick;
use nebula_wire::compact::{Handle, Packer, Short, Track, WINDOW};

use super::Gateway;
use super::client::{ClientSlot, ReplicaSlot, Seen};
use super::replica::Replicas;

/// Nearer than this a player may touch an entity, and predicts from its pose. So that is sent exactly.
const EXACT_METRES: f32 = 6.0;

/// The handles of one client's link.
#[derive(Default)]
pub struct Handles {
    issued: u16,
    /// Oldest first, each with the last tick on which it could still be taken for its former entity's.
    free: VecDeque<(Handle, Tick)>,
}

impl Handles {
    /// For an entity whose first entry is of `tick`. None if all are in use.
    fn take(&mut self, tick: Tick) -> Option<Handle> {
        if let Some((handle, _)) = self.free.pop_front_if(|(_, until)| tick > *until) {
            return Some(handle);
        }
        let handle = (self.issued < Handle::COUNT).then_some(Handle(self.issued))?;
        self.issued += 1;
        Some(handle)
    }

    pub fn release(&mut self, handle: Handle, track: &Track) {
        self.free.push_back((handle, track.lingers_until()));
    }
}

impl Replicas {
    /// Shortens an entity's newest entry, if it is the first client to need that. None if this one needs it whole.
    #[inline]
    pub fn shorten(&mut self, slot: ReplicaSlot, seen: &Seen) -> Option<Short> {
        let latest = &mut self.latest[slot as usize];
        let track = *latest.track.get_or_insert_with(|| self.tracks.insert(Track::default()) as u32);
        let track = &mut self.tracks[track as usize];
        if !std::mem::replace(&mut latest.is_tracked, true) {
            track.advance(latest.tick, &latest.entry());
        }
        let has_base = (1..=WINDOW.into()).contains(&(latest.tick - seen.base));
        track.short().copied().filter(|_| has_base && seen.distance > EXACT_METRES)
    }

    pub fn track(&self, slot: ReplicaSlot) -> Option<&Track> {
        self.latest[slot as usize].track.map(|track| &self.tracks[track as usize])
    }

    /// Only for an entity that no client holds.
    pub fn drop_track(&mut self, slot: ReplicaSlot) {
        let latest = &mut self.latest[slot as usize];
        if let Some(track) = latest.track.take() {
            self.tracks.remove(track as usize);
            latest.is_tracked = false;
        }
    }
}

impl Gateway {
    /// Sends the selected movements, and leaves selected those for which there was no handle.
    pub(super) fn send_compact(&mut self, slot: ClientSlot) {
        let (client, replicas, fanout) = (&mut self.clients[slot], &mut self.replicas, &mut self.fanout);
        let limit = self.out.endpoint.sequenced_capacity(client.peer);
        // Loaded in a tight loop, their cache misses overlap.
        for (replica, _) in fanout.selected.iter().filter_map(|place| client.view.get_index(*place)) {
            if let Some(track) =
                replicas.track(*replica).filter(|_| !replicas.latest[*replica as usize].is_tracked)
            {
                std::hint::black_box(&track.clone());
            }
        }
        fanout.selected.retain(|&place| {
            let (&replica, seen) = client.view.get_index_mut(place).expect("it was just selected");
            let short = replicas.shorten(replica, seen);
            let newest = &replicas.latest[replica as usize];
            seen.handle = seen.handle.or_else(|| client.handles.as_mut()?.take(newest.tick));
            let Some(handle) = seen.handle else { return true };
            (seen.due, seen.base) = (newest.next_due(seen.divisor), newest.tick);
            let packer =
                fanout.packers.open(newest.tick, |packer: &mut Packer| packer.begin(newest.tick.wire()));
            packer.push(handle, short.as_ref(), newest.bytes(), limit, |state| {
                self.out.send_bytes(client, Delivery::Sequenced, state)
            });
            false
        });
        for packer in fanout.packers.close() {
            packer.flush(|state| self.out.send_bytes(client, Delivery::Sequenced, state));
        }
    }

    /// The client lost what these entities' short entries build on, so it gets their newest again, whole.
    pub(super) fn on_missing(&mut self, slot: ClientSlot, mut handles: Vec<Handle>) {
        handles.sort_unstable();
        for seen in self.clients[slot].view.values_mut().filter(|seen| seen.divisor != 0) {
            if seen.handle.is_some_and(|handle| handles.binary_search(&handle).is_ok()) {
                (seen.due, seen.base) = (Tick(1), Tick(0));
                self.metrics.repeated_updates.inc();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_rests_before_it_is_used_again_and_handles_run_out() {
        let (mut handles, track) = (Handles::default(), Track::default());
        let (first, until) = (handles.take(Tick(1)).unwrap(), track.lingers_until());
        handles.release(first, &track);
        assert_eq!([until, until + 1].map(|tick| handles.take(tick)), [Some(Handle(1)), Some(first)]);
        assert_eq!(std::iter::from_fn(|| handles.take(until)).count(), usize::from(Handle::COUNT) - 2);
    }
}
