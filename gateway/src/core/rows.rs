//! Telling clients of the containers around them, before anything that is in those.

use std::collections::BTreeSet;

use foldhash::HashMap;
use nebula_api::LeaseState;
use nebula_peers::Topology;
use nebula_transport::Delivery;
use nebula_wire::glam::DVec3;
use nebula_wire::{
    ContainerOwnership, ContainerRef, Grid, InstanceInfo, Message, OwnershipEntry, Placement, mix,
};
use nebula_world::Atlas;

use super::Gateway;
use super::client::ClientSlot;
use super::interest::EXIT_MARGIN;

const ROWS_PER_MESSAGE: usize = 16;
/// A row is withdrawn only this much further out than it was sent, so that pacing about does not churn it.
const KEEP_MARGIN: f64 = 64.0;

/// A container as clients are told of it.
#[derive(PartialEq)]
struct Row {
    entry: OwnershipEntry,
    placement: Option<Placement>,
}

/// The rows that any client has, and who has each.
#[derive(Default)]
pub struct Rows(HashMap<ContainerRef, (Row, BTreeSet<ClientSlot>)>);

impl Rows {
    /// Returns the container's id.
    pub fn release(&mut self, container: ContainerRef, slot: ClientSlot) -> String {
        let (row, holders) = self.0.get_mut(&container).expect("a row stays while a client has it");
        let id = row.entry.container_id.clone();
        holders.remove(&slot);
        if holders.is_empty() {
            self.0.remove(&container);
        }
        id
    }
}

impl Row {
    fn of(container: ContainerRef, topology: &Topology) -> Option<Self> {
        let (atlas, lease) = (topology.atlas()?, topology.lease(container));
        let (shape, owner) = (atlas.get(container)?, lease.and_then(|lease| lease.owner.as_deref()));
        let state = match lease.map_or(LeaseState::Orphaned, |lease| lease.state) {
            // The owner is still serving.
            LeaseState::Assigning if owner.is_some() => LeaseState::Active,
            state => state,
        };
        let entry = OwnershipEntry {
            container_index: ContainerRef::RUNTIME_INDEX,
            container_id: atlas.lease_id(container).into(),
            worker_index: owner
                .and_then(|owner| topology.index_of(owner))
                .unwrap_or(OwnershipEntry::NO_WORKER),
            worker_id: owner.unwrap_or_default().to_owned(),
            lease_epoch: lease.map_or(0, |lease| lease.epoch),
            lease_state: state.as_str().to_owned(),
            ..OwnershipEntry::default()
        };
        if let ContainerRef::Static(container_index) = container {
            return Some(Self { entry: OwnershipEntry { container_index, ..entry }, placement: None });
        }

        let (spec, parent) = (atlas.spec(container)?, parent_of(container, atlas));
        let instance = (!spec.scope.is_empty() || shape.content.is_some()).then(|| InstanceInfo {
            instance_id: atlas.scope_of(container),
            content_resource: shape.content.clone().unwrap_or_default(),
            scope_key: spec.scope.clone(),
            part_id: spec.name(),
        });
        let center = atlas.frame(parent.unwrap_or_default()).to_local_exact(shape.frame.origin);
        let placement = (parent.is_some() || center.as_vec3().as_dvec3() != center).then(|| Placement {
            parent_id: parent.map(|parent| atlas.lease_id(parent).into()).unwrap_or_default(),
            center,
            ..Placement::default()
        });
        let bounds = Some([center.as_vec3(), shape.size.as_vec3()]);
        Some(Self { entry: OwnershipEntry { instance, bounds, ..entry }, placement })
    }

    fn add_to(&self, message: &mut ContainerOwnership) {
        let entry_index = message.entries.len() as u16;
        message.placements.extend(self.placement.clone().map(|it| Placement { entry_index, ..it }));
        message.entries.push(self.entry.clone());
    }
}

/// The container that a row's centre is relative to. Clients have static containers' places in their content.
fn parent_of(container: ContainerRef, atlas: &Atlas) -> Option<ContainerRef> {
    atlas.spec(container).and(atlas.parent(container)).filter(|parent| atlas.get(*parent).is_some())
}

/// A container, and those whose rows its own depends on.
fn lineage(container: ContainerRef, atlas: &Atlas) -> impl Iterator<Item = ContainerRef> {
    std::iter::successors(atlas.get(container).map(|_| container), |inner| parent_of(*inner, atlas))
}

impl Gateway {
    /// Sends a container's row to those who have it, if it has changed in a way that they can see.
    pub(super) fn publish_row(&mut self, container: ContainerRef) {
        let Some((held, holders)) = self.rows.0.get_mut(&container) else { return };
        holders.iter().for_each(|slot| self.clients[*slot].rows_for = 0);
        let Some(row) = Row::of(container, &self.topology).filter(|row| row != held) else { return };
        let mut message = ContainerOwnership::default();
        row.add_to(&mut message);
        *held = row;
        let message = Message::ContainerOwnership(message);
        holders.iter().for_each(|slot| self.out.send(&mut self.clients[*slot], Delivery::Reliable, &message));
    }

    /// Returns whether the client can now be told of something in the container.
    #[inline]
    pub(super) fn ensure_row(&mut self, slot: ClientSlot, container: ContainerRef) -> bool {
        if matches!(container, ContainerRef::Carried(_) | ContainerRef::None)
            || self.clients[slot].rows.contains(&container)
        {
            return true;
        }
        self.send_rows(slot, [container]);
        self.clients[slot].rows_for = 0;
        self.clients[slot].rows.contains(&container)
    }

    /// Rows go out well ahead of need, because sequenced state can overtake one that is sent just before it.
    pub(super) fn update_rows(&mut self, slot: ClientSlot, foci: &[DVec3]) {
        let expected: Vec<ContainerRef> = self.expected_containers(slot).collect();
        let (client, Some(atlas)) = (&mut self.clients[slot], self.topology.atlas()) else { return };
        let (scope, regions) = (client.session.scope, foci.iter().map(|focus| Grid::STANDARD.region(*focus)));
        let windows = client.windows.iter().flat_map(|window| [window.link_id, atlas.revision(window.scope)]);
        let inputs =
            regions.clone().chain(scope).chain(scope.map(|scope| atlas.revision(scope))).chain(windows);
        let digest = inputs.fold(1, |digest, input| mix(digest ^ input));
        if std::mem::replace(&mut client.rows_for, digest) == digest && client.expected == expected {
            return;
        }

        let within = |reach: f64| {
            let mut found = BTreeSet::from_iter(expected.iter().flat_map(|it| lineage(*it, atlas)));
            let mut add = |container| found.extend(lineage(container, atlas));
            for (scope, (min, max)) in
                regions.clone().filter_map(|it| Some((scope?, Grid::STANDARD.bounds(it))))
            {
                atlas.overlapping(scope, min - reach, max + reach, &mut add);
            }
            for window in &client.windows {
                let (min, max) = window.faces.window();
                atlas.overlapping(window.scope, min, max, &mut add);
            }
            found
        };
        let reach = f64::from(self.config.options.interest_radius) + EXIT_MARGIN;
        let (needed, kept) = (within(reach), within(reach + KEEP_MARGIN));
        let mut spare: BTreeSet<ContainerRef> = client.rows.difference(&kept).copied().collect();
        // Those that are still in use are looked at again, unless they are the scope's own and only far away.
        if client.has_stale
            || spare.iter().any(|it| !atlas.is_live(*it) || Some(atlas.scope_of(*it)) != scope)
        {
            client.rows_for = 0;
        }
        for replica in client.view.keys() {
            if spare.is_empty() {
                break;
            }
            lineage(self.replicas[*replica].container, atlas).for_each(|used| _ = spare.remove(&used));
        }
        // A client that is behind may still have an entity in a container that the entity has left.
        let spare: Vec<ContainerRef> = spare.into_iter().filter(|_| !client.has_stale).collect();
        client.expected = expected;

        self.send_rows(slot, needed);
        self.update_portals(slot, &spare);
        for spare in spare.chunks(ROWS_PER_MESSAGE) {
            let client = &mut self.clients[slot];
            spare.iter().for_each(|container| _ = client.rows.remove(container));
            let removes = spare.iter().map(|container| self.rows.release(*container, slot)).collect();
            let message = ContainerOwnership { removes, ..ContainerOwnership::default() };
            self.out.send(client, Delivery::Reliable, &Message::ContainerOwnership(message));
        }
    }

    /// Sends those that the client lacks, each after its parent.
    fn send_rows(&mut self, slot: ClientSlot, containers: impl IntoIterator<Item = ContainerRef>) {
        let (client, Some(atlas)) = (&mut self.clients[slot], self.topology.atlas()) else { return };
        let mut fresh = Vec::new();
        for container in containers {
            let first = fresh.len();
            fresh.extend(lineage(container, atlas).take_while(|it| client.rows.insert(*it)));
            fresh[first..].reverse();
        }
        for fresh in fresh.chunks(ROWS_PER_MESSAGE) {
            let mut message = ContainerOwnership::default();
            for &container in fresh {
                let describe =
                    || (Row::of(container, &self.topology).expect("it is charted"), BTreeSet::new());
                let (row, holders) = self.rows.0.entry(container).or_insert_with(describe);
                holders.insert(slot);
                row.add_to(&mut message);
            }
            self.out.send(client, Delivery::Reliable, &Message::ContainerOwnership(message));
        }
    }
}
