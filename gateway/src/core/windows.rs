//! What each client is told of portals, and what it sees through them.

use std::collections::BTreeMap;

use nebula_transport::Delivery;
use nebula_wire::glam::DVec3;
use nebula_wire::{ContainerRef, LinkFlags, Message, PortalLinkRecord, PortalLinks, Portals};
use nebula_world::{Faces, Portal};

use super::Gateway;
use super::client::ClientSlot;
use super::portals::Link;

pub const MAX_WINDOWS: usize = 4;
const RECORDS_PER_MESSAGE: usize = 16;

/// A view from a client's own scope into another.
pub struct Window {
    pub link_id: u64,
    /// The other.
    pub scope: u64,
    pub faces: Faces,
    /// From the client's pawn to the aperture.
    pub distance: f64,
}

impl Window {
    /// How far a point on the other side seems from the client.
    pub fn distance_to(&self, point: DVec3) -> f64 {
        self.distance + self.faces.there.origin.distance(point)
    }
}

impl Link {
    /// The scope on the other side from `scope`, and the way there. A client at neither end has no part in the link.
    pub fn leads_from(&self, portal: &Portal<'_>, scope: u64) -> Option<(u64, Faces)> {
        let ends = [portal.near_scope, self.record.far_scope];
        let here = ends.iter().position(|end| *end == scope)?;
        Some((ends[1 - here], portal.faces_in(scope)))
    }

    /// A client learns nothing of the others on the lists.
    pub fn as_told_to(&self, client_id: u64) -> PortalLinkRecord {
        let flags = LinkFlags(0)
            .with(LinkFlags::OBSERVER, self.has_observer(client_id))
            .with(LinkFlags::MEMBER, self.has_member(client_id));
        let PortalLinkRecord { far_entry_id, far_rows, .. } = &self.record;
        let (far_entry_id, far_rows) = (far_entry_id.clone(), far_rows.clone());
        PortalLinkRecord {
            flags,
            members: Vec::new(),
            observers: Vec::new(),
            far_entry_id,
            far_rows,
            ..self.record
        }
    }

    fn containers(&self, portal: &Portal<'_>) -> impl Iterator<Item = ContainerRef> + use<'_> {
        let far = self.record.far_rows.iter().map(|row| row.container).chain([self.record.far_entry]);
        far.chain([portal.container]).filter(|container| *container != ContainerRef::None)
    }
}

impl Gateway {
    /// The links that list a client and have an end in its scope. So windows are never chained.
    pub(super) fn links_at_hand(
        &self,
        slot: ClientSlot,
    ) -> impl Iterator<Item = (&Link, Portal<'_>, u64, Faces)> {
        let session = &self.clients[slot].session;
        let known = self.topology.atlas().zip(session.scope).into_iter();
        known.flat_map(|(atlas, scope)| {
            self.portals.links_of(session.client_id, atlas).filter_map(move |(link, portal)| {
                link.leads_from(&portal, scope).map(|(beyond, faces)| (link, portal, beyond, faces))
            })
        })
    }

    /// The known containers that a client may soon be in, however far away they are.
    pub(super) fn expected_containers(&self, slot: ClientSlot) -> impl Iterator<Item = ContainerRef> {
        let linked = self.links_at_hand(slot).flat_map(|(link, portal, ..)| link.containers(&portal));
        let prepared = self.clients[slot].session.preparations.iter().map(|it| it.request.destination);
        linked
            .chain(prepared)
            .filter(|it| self.topology.atlas().is_some_and(|atlas| atlas.get(*it).is_some()))
    }

    /// Chooses the nearest of the open links that a client observes.
    pub(super) fn update_windows(&mut self, slot: ClientSlot) {
        let mut windows = std::mem::take(&mut self.clients[slot].windows);
        let session = &self.clients[slot].session;
        let eye = session.pawn.map(|pawn| self.replicas[pawn].position);
        let is_clear = |link: &Link| link.record.state.is_passable() && link.has_observer(session.client_id);
        let clear = self.links_at_hand(slot).filter(|(link, ..)| is_clear(link));
        windows.clear();
        windows.extend(clear.filter_map(|(link, _, scope, faces)| {
            Some(Window { link_id: link.record.link_id, scope, faces, distance: faces.distance(eye?) })
        }));
        windows.sort_by(|a, b| a.distance.total_cmp(&b.distance));
        windows.truncate(MAX_WINDOWS);
        self.clients[slot].windows = windows;
    }

    /// Sends the portals of the rows that a client has in its own scope, and its links with their portals. Called
    /// after rows are sent, and before those in `leaving` are withdrawn.
    pub(super) fn update_portals(&mut self, slot: ClientSlot, leaving: &[ContainerRef]) {
        let (client, Some(atlas)) = (&self.clients[slot], self.topology.atlas()) else { return };
        let has_rows =
            |link: &Link, portal: &Portal<'_>| link.containers(portal).all(|it| client.rows.contains(&it));
        let links = self.links_at_hand(slot).filter(|(link, portal, ..)| has_rows(link, portal));
        let links: BTreeMap<_, _> = links
            .map(|(link, ..)| (link.record.link_id, link.as_told_to(client.session.client_id)))
            .collect();
        let is_own = |row: &&ContainerRef| {
            Some(atlas.scope_of(**row)) == client.session.scope && !leaving.contains(row)
        };
        let around = client.rows.iter().filter(is_own).flat_map(|row| self.portals.ids_in(*row)).copied();
        let portals = around.chain(links.values().map(|link| link.portal_id));
        let portals = portals.filter_map(|id| Some((id, self.portals.portal(id, atlas)?.record()))).collect();

        let client = &mut self.clients[slot];
        let (new_portals, old_portals) = replace(&mut client.portals, portals);
        let (new_links, old_links) = replace(&mut client.portal_links, links);
        let mut send = |message| self.out.send(client, Delivery::Reliable, &message);
        for upserts in new_portals.chunks(RECORDS_PER_MESSAGE) {
            send(Message::Portals(Portals { upserts: upserts.to_vec(), removes: Vec::new() }));
        }
        if !(new_links.is_empty() && old_links.is_empty()) {
            send(Message::PortalLinks(PortalLinks { upserts: new_links, removes: old_links }));
        }
        if !old_portals.is_empty() {
            send(Message::Portals(Portals { upserts: Vec::new(), removes: old_portals }));
        }
    }
}

/// Returns the records that are new or changed, and the ids of those that are gone.
fn replace<R: Clone + PartialEq>(held: &mut BTreeMap<u64, R>, fresh: BTreeMap<u64, R>) -> (Vec<R>, Vec<u64>) {
    let mut old = std::mem::replace(held, fresh);
    let changed = held.iter().filter(|(id, record)| old.remove(id).as_ref() != Some(record));
    (changed.map(|(_, record)| record.clone()).collect(), old.into_keys().collect())
}
