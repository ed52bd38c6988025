//! Telling workers which entities no client is near. Most of those in the subscribed regions are such.

use std::collections::BTreeMap;

use nebula_peers::Peer;
use nebula_wire::mesh::{MeshMessage, Pace, SPARSE_METRES};

use super::Gateway;
use super::client::ReplicaSlot;

/// This near to entering a view, an entity is heard of on every tick. That covers how far a sparse one may have gone
/// unreported, and as much again for the wait until the next evaluation.
pub const APPROACH_METRES: f64 = 2.0 * SPARSE_METRES as f64;
/// Two evaluations.
const NEEDED_TICKS: u64 = 30;
const PACES_PER_MESSAGE: usize = 4096;

#[derive(Default)]
pub struct Paces {
    unsent: BTreeMap<u16, Vec<Pace>>,
    /// A client holds an entity that is still sparse. Otherwise changes wait to share a message.
    pub is_urgent: bool,
}

impl Gateway {
    /// A client holds the entity, or soon may.
    pub(super) fn need_every_tick(&mut self, slot: ReplicaSlot) {
        let replica = &mut self.replicas[slot];
        replica.needed_until = self.clock.tick() + NEEDED_TICKS;
        if replica.is_sparse {
            self.paces.is_urgent |= !replica.observers.is_empty();
            self.set_pace(slot, self.replicas[slot].route, false);
        }
    }

    /// After a spawn. The worker may have acted on what was meant for an earlier stay of the entity's.
    pub(super) fn reset_pace(&mut self, slot: ReplicaSlot, worker: u16) {
        self.replicas[slot].needed_until = self.clock.tick() + NEEDED_TICKS;
        self.set_pace(slot, worker, false);
    }

    /// After an entry. A rider comes into view with its carrier, without any approach of its own.
    #[inline]
    pub(super) fn review_pace(&mut self, slot: ReplicaSlot) {
        let replica = &self.replicas[slot];
        let is_sparse = replica.observers.is_empty()
            && replica.carrier().is_none()
            && self.clock.tick() > replica.needed_until;
        if is_sparse != replica.is_sparse {
            self.set_pace(slot, replica.route, is_sparse);
        }
        if is_sparse {
            self.replicas.drop_track(slot);
        }
    }

    fn set_pace(&mut self, slot: ReplicaSlot, worker: u16, is_sparse: bool) {
        let replica = &mut self.replicas[slot];
        replica.is_sparse = is_sparse;
        self.paces.unsent.entry(worker).or_default().push(Pace { net_id: replica.net_id, is_sparse });
    }

    pub(super) fn send_paces(&mut self) {
        for (worker, paces) in std::mem::take(&mut self.paces).unsent {
            for paces in paces.chunks(PACES_PER_MESSAGE) {
                self.links.send(Peer::Worker(worker), &MeshMessage::Paces(paces.to_vec()));
            }
        }
    }
}
