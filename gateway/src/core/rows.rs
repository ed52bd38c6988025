//! Telling clients of the containers around them, before anything that is in those.

use std::collections::BTreeSet;

use nebula_api::LeaseState;
use nebula_transport::Delivery;
use nebula_wire::glam::DVec3;
use nebula_wire::{ContainerOwnership, ContainerRef, Grid, Message, OwnershipEntry, mix};
use nebula_world::ContainerIndex;

use super::Gateway;
use super::client::ClientSlot;
use super::interest::EXIT_MARGIN;

const ROWS_PER_MESSAGE: usize = 16;
/// A row is withdrawn only this much further out than it was sent, so that pacing about does not churn it.
const KEEP_MARGIN: f64 = 64.0;

/// The rows as clients get them, by container index.
#[derive(Default)]
pub struct Rows(Vec<OwnershipEntry>);

impl Gateway {
    /// Sends a container's row to those who have it, if its lease has changed in a way that they can see.
    pub(super) fn publish_row(&mut self, container: ContainerIndex) {
        let Some(world) = self.topology.world() else { return };
        let lease = self.topology.lease(container);
        let owner = lease.and_then(|lease| lease.owner.as_deref());
        let state = match lease.map_or(LeaseState::Orphaned, |lease| lease.state) {
            // The owner is still serving.
            LeaseState::Assigning if owner.is_some() => LeaseState::Active,
            state => state,
        };
        let row = OwnershipEntry {
            container_index: container,
            container_id: world.containers()[usize::from(container)].id.clone(),
            worker_index: owner
                .and_then(|owner| self.topology.index_of(owner))
                .unwrap_or(OwnershipEntry::NO_WORKER),
            worker_id: owner.unwrap_or_default().to_owned(),
            lease_epoch: lease.map_or(0, |lease| lease.epoch),
            lease_state: state.as_str().to_owned(),
            ..OwnershipEntry::default()
        };
        self.rows.0.resize_with(self.rows.0.len().max(world.containers().len()), OwnershipEntry::default);
        if std::mem::replace(&mut self.rows.0[usize::from(container)], row.clone()) != row {
            let message = Message::ContainerOwnership(ContainerOwnership {
                entries: vec![row],
                ..ContainerOwnership::default()
            });
            for client in self.clients.served_mut().filter(|client| client.rows.contains(&container)) {
                self.out.send(client, Delivery::Reliable, &message);
            }
        }
    }

    #[inline]
    pub(super) fn ensure_row(&mut self, slot: ClientSlot, container: ContainerRef) {
        if let ContainerRef::Static(index) = container
            && !self.clients[slot].rows.contains(&index)
            && usize::from(index) < self.rows.0.len()
        {
            self.send_rows(slot, &[index]);
        }
    }

    /// Rows go out well ahead of need, because sequenced state can overtake one that is sent just before it.
    pub(super) fn update_rows(&mut self, slot: ClientSlot, foci: &[DVec3]) {
        let regions = foci.iter().map(|focus| Grid::STANDARD.region(*focus));
        let digest = regions.clone().fold(1, |digest, region| mix(digest ^ region));
        let (client, Some(world)) = (&mut self.clients[slot], self.topology.world()) else { return };
        if std::mem::replace(&mut client.rows_for, digest) == digest {
            return;
        }
        let within = |reach: f64| {
            let mut found = BTreeSet::new();
            for (min, max) in regions.clone().map(|region| Grid::STANDARD.bounds(region)) {
                world.overlapping(min - reach, max + reach, |container| _ = found.insert(container));
            }
            found
        };
        let reach = f64::from(self.config.options.interest_radius) + EXIT_MARGIN;
        let (needed, mut kept) = (within(reach), within(reach + KEEP_MARGIN));
        for replica in client.view.keys() {
            if let ContainerRef::Static(container) = self.replicas[*replica].container {
                kept.insert(container);
            }
        }
        // A client that is behind may still have an entity in a container that the entity has left.
        let removes: Vec<ContainerIndex> =
            client.rows.difference(&kept).copied().filter(|_| !client.has_stale).collect();
        let adds: Vec<ContainerIndex> = needed.difference(&client.rows).copied().collect();
        for removes in removes.chunks(ROWS_PER_MESSAGE) {
            removes.iter().for_each(|container| _ = client.rows.remove(container));
            let removes = removes
                .iter()
                .map(|container| self.rows.0[usize::from(*container)].container_id.clone())
                .collect();
            self.out.send(
                client,
                Delivery::Reliable,
                &Message::ContainerOwnership(ContainerOwnership { removes, ..Default::default() }),
            );
        }
        adds.chunks(ROWS_PER_MESSAGE).for_each(|adds| self.send_rows(slot, adds));
    }

    fn send_rows(&mut self, slot: ClientSlot, containers: &[ContainerIndex]) {
        let client = &mut self.clients[slot];
        client.rows.extend(containers);
        let entries =
            containers.iter().map(|container| self.rows.0[usize::from(*container)].clone()).collect();
        self.out.send(
            client,
            Delivery::Reliable,
            &Message::ContainerOwnership(ContainerOwnership { entries, ..Default::default() }),
        );
    }
}
