//! Keeping a dead worker's entities on clients' screens until its restorer has brought them back.

use std::time::Duration;

use nebula_wire::{ContainerRef, Now};

use super::Gateway;
use super::client::ReplicaSlot;
use super::replica::{Replica, Transit};

/// After the restorer has said that it is done, this is for linking to it and hearing of each entity.
const ANNOUNCING_TIME: Duration = Duration::from_millis(750);

impl Gateway {
    pub(super) fn on_worker_gone(&mut self, now: Now, worker: u16) {
        self.forget_placements_on(now, worker);
        let is_bereft = |replica: &Replica| match replica.transit {
            // Its new owner may be known from sequenced state already.
            Some(transit) => transit.to == worker || replica.route == worker,
            None => replica.route == worker,
        };
        let bereft = self.replicas.iter().filter(|(_, replica)| is_bereft(replica)).map(|(slot, _)| slot);
        for slot in bereft.collect::<Vec<_>>() {
            self.bereave(now, slot, worker);
        }
    }

    /// A spawn that was held until after its worker's death must not leave the entity looking settled.
    pub(super) fn after_posthumous_spawn(&mut self, now: Now, net_id: u64, dead: u16) {
        let is_settled = |replica: &Replica| replica.worker == dead && replica.transit.is_none();
        if let Some(slot) = self.replicas.slot_of(net_id).filter(|slot| is_settled(&self.replicas[*slot])) {
            self.bereave(now, slot, dead);
        }
    }

    fn bereave(&mut self, now: Now, slot: ReplicaSlot, dead: u16) {
        let replica = &self.replicas[slot];
        if self.topology.restorer_of(dead).is_some() {
            self.mourn(now, slot, dead);
        } else if replica.route == dead && replica.transit.is_none_or(|transit| transit.to == dead) {
            self.remove_replica(now, slot, true);
        }
    }

    /// The entity was on a dead worker, or on its way to or from one.
    pub(super) fn mourn(&mut self, now: Now, slot: ReplicaSlot, dead: u16) {
        let Some(restorer) = self.topology.restorer_of(dead) else { return };
        let transit = Transit { link_lost: true, casualty: Some(dead), ..Transit::new(restorer.index, now) };
        self.replicas[slot].transit = Some(transit);
        self.replicas.unsettled.insert(slot);
        self.subscriptions.hurry();
        self.release_held(now, slot, false);
    }

    /// What has not been announced soon after the restorer is done is gone.
    pub(super) fn await_restoration(&mut self, now: Now, slot: ReplicaSlot, transit: Transit) {
        if transit.casualty.and_then(|dead| self.topology.restorer_of(dead)).is_some() {
            self.replicas[slot].transit = Some(Transit { since: now.mono, ..transit });
        } else if now.mono >= transit.since + ANNOUNCING_TIME {
            self.remove_replica(now, slot, true);
        }
    }

    /// The copy may be from before the player came to this gateway.
    pub(super) fn reclaim_restored_pawn(&mut self, replica: ReplicaSlot) {
        if let Some(slot) = self.player_of(replica) {
            self.send_claim(slot, self.replicas[replica].route, ContainerRef::None);
        }
    }
}
