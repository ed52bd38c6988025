//! What workers say of portals' links. Each party has one, which lists who may cross and who may look.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nebula_peers::Peer;
use nebula_wire::{ContainerRef, Message, Now, PortalLinkRecord, PortalLinks, PortalWarm};
use nebula_world::{Atlas, Portal};

use super::Gateway;
use super::client::ClientSlot;

/// How long a container's new owner has to announce the links that it took over.
const HANDOFF_TIME: Duration = Duration::from_secs(2);

pub struct Link {
    /// Its lists are sorted.
    pub record: PortalLinkRecord,
    pub worker: u16,
    /// The worker that announced it before, whose last words may still be on their way.
    former: Option<u16>,
    /// The members that have said that they are ready for this generation.
    warm: BTreeSet<u64>,
}

impl Link {
    pub fn has_member(&self, client_id: u64) -> bool {
        self.record.members.binary_search(&client_id).is_ok()
    }

    pub fn has_observer(&self, client_id: u64) -> bool {
        self.record.observers.binary_search(&client_id).is_ok()
    }

    fn clients(&self) -> impl Iterator<Item = u64> {
        self.record.members.iter().chain(&self.record.observers).copied()
    }
}

#[derive(Default)]
pub struct Portals {
    /// The portals of live containers: each one's container, and its place among that one's.
    places: HashMap<u64, (ContainerRef, u16)>,
    by_container: HashMap<ContainerRef, Vec<u64>>,
    links: HashMap<u64, Link>,
    /// Pairs of a client id, or a portal id, and a link id. The client need not be here.
    by_client: BTreeSet<(u64, u64)>,
    by_portal: BTreeSet<(u64, u64)>,
    /// Portals whose container's lease has changed, and when to drop the links that its owner has not announced.
    handoffs: VecDeque<(Instant, u64)>,
}

fn seconds_of(pairs: &BTreeSet<(u64, u64)>, first: u64) -> impl Iterator<Item = u64> {
    pairs.range((first, 0)..=(first, u64::MAX)).map(|(_, second)| *second)
}

impl Portals {
    pub fn portal<'a>(&self, portal_id: u64, atlas: &'a Atlas) -> Option<Portal<'a>> {
        self.places.get(&portal_id).and_then(|(container, index)| atlas.portal(*container, *index))
    }

    pub fn ids_in(&self, container: ContainerRef) -> &[u64] {
        self.by_container.get(&container).map_or(&[], Vec::as_slice)
    }

    /// The links that list a client, each with its portal.
    pub fn links_of<'a>(
        &'a self,
        client_id: u64,
        atlas: &'a Atlas,
    ) -> impl Iterator<Item = (&'a Link, Portal<'a>)> {
        let links = seconds_of(&self.by_client, client_id).map(|link_id| &self.links[&link_id]);
        links.filter_map(|link| Some((link, self.portal(link.record.portal_id, atlas)?)))
    }

    fn insert(&mut self, link: Link) {
        let PortalLinkRecord { link_id, portal_id, .. } = link.record;
        self.by_client.extend(link.clients().map(|client_id| (client_id, link_id)));
        self.by_portal.insert((portal_id, link_id));
        self.links.insert(link_id, link);
    }

    fn remove(&mut self, link_id: u64) -> Option<Link> {
        let link = self.links.remove(&link_id)?;
        link.clients().for_each(|client_id| _ = self.by_client.remove(&(client_id, link_id)));
        self.by_portal.remove(&(link.record.portal_id, link_id));
        Some(link)
    }
}

impl Gateway {
    /// A container has come, gone, changed hands or been edited.
    pub(super) fn chart_portals(&mut self, now: Now, container: ContainerRef) {
        let (portals, Some(atlas)) = (&mut self.portals, self.topology.atlas()) else { return };
        for portal_id in portals.by_container.remove(&container).unwrap_or_default() {
            portals.places.remove(&portal_id);
            let has_links = seconds_of(&portals.by_portal, portal_id).next().is_some();
            portals.handoffs.extend(has_links.then_some((now.mono + HANDOFF_TIME, portal_id)));
        }
        for portal in atlas.portals(container).filter(|_| atlas.is_live(container)) {
            let portal_id = portal.id();
            portals.places.insert(portal_id, (container, portal.index));
            portals.by_container.entry(container).or_default().push(portal_id);
        }
    }

    pub(super) fn on_portal_links(&mut self, worker: u16, update: PortalLinks) {
        for mut record in update.upserts {
            record.members.sort_unstable();
            record.observers.sort_unstable();
            let held = self.portals.links.get(&record.link_id);
            if held
                .is_some_and(|held| held.former == Some(worker) && !self.is_getting(worker, record.portal_id))
            {
                self.metrics.stale.inc();
            } else {
                self.replace_link(worker, record);
            }
        }
        for link_id in update.removes {
            if self.portals.links.get(&link_id).is_some_and(|link| link.worker == worker) {
                self.drop_link(link_id);
            }
        }
    }

    /// Whether a worker has a portal's container, or is about to.
    fn is_getting(&self, worker: u16, portal_id: u64) -> bool {
        let holder =
            self.portals.places.get(&portal_id).map(|(container, _)| self.topology.holder(*container));
        holder.is_some_and(|holder| [holder.worker, holder.incoming].contains(&Some(worker)))
    }

    fn replace_link(&mut self, worker: u16, record: PortalLinkRecord) {
        let PortalLinkRecord { link_id, generation, .. } = record;
        let (mut link, mut old) =
            (Link { record, worker, former: None, warm: BTreeSet::new() }, self.portals.remove(link_id));
        if let Some(old) = &mut old {
            link.former = if old.worker == worker { old.former } else { Some(old.worker) };
            link.warm = std::mem::take(&mut old.warm);
            link.warm.retain(|client_id| {
                old.record.generation == generation && link.record.members.binary_search(client_id).is_ok()
            });
            // The last owner may have got one just after it passed the link on.
            for &client_id in link.warm.iter().filter(|_| old.worker != worker) {
                let warm = PortalWarm { link_id, generation, client_id };
                self.links.send(Peer::Worker(worker), &Message::PortalWarm(warm));
            }
        }
        let is_affected = |client_id: &u64| {
            self.clients.by_id.contains_key(client_id)
                && old.as_ref().is_none_or(|old| old.as_told_to(*client_id) != link.as_told_to(*client_id))
        };
        let affected = link.clients().chain(old.iter().flat_map(Link::clients)).filter(is_affected).collect();
        self.portals.insert(link);
        self.revisit(affected);
    }

    fn drop_link(&mut self, link_id: u64) {
        let affected = self.portals.remove(link_id).iter().flat_map(Link::clients).collect();
        self.revisit(affected);
    }

    /// At once, as what has just been hidden must not get one more message through.
    fn revisit(&mut self, client_ids: BTreeSet<u64>) {
        for client_id in client_ids {
            if let Some(&slot) = self.clients.by_id.get(&client_id) {
                self.clients[slot].rows_for = 0;
                self.evaluate(slot);
                self.subscriptions.hurry();
            }
        }
    }

    /// If the worker comes back, it announces again those that it still has.
    pub(super) fn drop_links_of(&mut self, worker: u16) {
        let links = self.portals.by_portal.iter().map(|(_, link_id)| *link_id);
        let lost: Vec<u64> = links.filter(|link_id| self.portals.links[link_id].worker == worker).collect();
        lost.into_iter().for_each(|link_id| self.drop_link(link_id));
    }

    pub(super) fn drop_links_left_behind(&mut self, now: Now) {
        while let Some((_, portal_id)) = self.portals.handoffs.pop_front_if(|(due, _)| now.mono >= *due) {
            let holder =
                self.portals.places.get(&portal_id).map(|(container, _)| self.topology.holder(*container));
            let is_left = |link_id: &u64| {
                holder
                    .unwrap_or_default()
                    .workers()
                    .all(|worker| worker != self.portals.links[link_id].worker)
            };
            let left: Vec<u64> = seconds_of(&self.portals.by_portal, portal_id).filter(is_left).collect();
            left.into_iter().for_each(|link_id| self.drop_link(link_id));
        }
    }

    pub(super) fn pass_warm(&mut self, slot: ClientSlot, warm: PortalWarm) {
        let client_id = self.clients[slot].session.client_id;
        match self.portals.links.get_mut(&warm.link_id).filter(|link| link.has_member(client_id)) {
            None => self.metrics.unauthorized.inc(),
            Some(link) if link.record.generation != warm.generation => self.metrics.stale.inc(),
            Some(link) => {
                link.warm.insert(client_id);
                self.links
                    .send(Peer::Worker(link.worker), &Message::PortalWarm(PortalWarm { client_id, ..warm }));
            }
        }
    }
}
