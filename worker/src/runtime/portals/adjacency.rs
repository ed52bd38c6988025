//! What a link's driver and the workers around its faces say to each other.

use std::collections::BTreeSet;

use nebula_peers::Peer;
use nebula_transport::Delivery;
use nebula_wire::{
    AdjacentLink, ContainerRef, HandoffLink, InstancePreparation, Message, Now, PortalAdjacency,
    PortalHandoff, Tick, wire_structs,
};
use nebula_world::{Atlas, Portal, link_id};

use super::driving::{FarSide, band_of};
use super::{Link, MEMORY_TICKS, Portals, State, Wait};
use crate::runtime::Worker;
use crate::runtime::lateral::Lateral;

const PREPARING_TELL_TICKS: u64 = 3;
const OPEN_TELL_TICKS: u64 = 30;

wire_structs! {
    /// The protocol's message, and who may cross: an adjacent worker takes entities across by itself.
    pub(in crate::runtime) struct Adjacency {
        adjacency: PortalAdjacency,
        party: HandoffLink,
    }
}

impl Link {
    fn handoff(&self) -> HandoffLink {
        HandoffLink {
            party: self.party.clone(),
            generation: self.generation,
            state: self.state,
            members: self.members.keys().copied().collect(),
            warm: self.warm.iter().copied().collect(),
            observers: self.observers.keys().copied().collect(),
        }
    }

    fn resumed(portal: Portal<'_>, handoff: HandoffLink, tick: Tick) -> Self {
        let remembered =
            |clients: Vec<u64>| clients.into_iter().map(|client| (client, tick + MEMORY_TICKS)).collect();
        Self {
            generation: handoff.generation,
            state: handoff.state,
            members: remembered(handoff.members),
            observers: remembered(handoff.observers),
            warm: handoff.warm.into_iter().collect(),
            ..Self::new(portal, handoff.party, tick)
        }
    }
}

impl Portals {
    pub fn on_far_ready(&mut self, worker: u16, ready: &InstancePreparation) {
        if let Some(link) = self.links.get_mut(&ready.link_id) {
            let wait = match (ready.success, ready.held) {
                (true, false) => Wait::NONE,
                (true, true) => Wait::FAR_CONTENT_HELD,
                (false, _) => Wait::FAR_CONTENT,
            };
            link.answers.insert(worker, wait);
        }
    }
}

impl Worker {
    pub(super) fn tell_adjacent(
        &mut self,
        now: Now,
        link: &mut Link,
        portal: Portal<'_>,
        far: FarSide,
        world: &Atlas,
    ) {
        let near = band_of(&portal.plan.faces, portal.near_scope, world);
        let around =
            || near.iter().chain(&far.band).chain([&link.container]).map(|it| self.topology.holder(*it));
        // Whoever is about to get the far side must have answered by then, for the link to stay open.
        let is_urgent = link.state == State::PREPARING || around().any(|holder| holder.incoming.is_some());
        let workers = around().flat_map(|holder| holder.workers()).chain(link.knockers.keys().copied());
        link.told = workers.filter(|worker| *worker != self.links.me.index).collect();
        link.told.retain(|worker| self.links.want(now, *worker, &self.topology));
        link.next_telling = self.tick + if is_urgent { PREPARING_TELL_TICKS } else { OPEN_TELL_TICKS };
        let adjacent = AdjacentLink {
            generation: link.generation,
            state: link.state,
            far_scope: link.far_scope,
            portal: portal.record(),
            near_container: link.container,
            far_containers: far.band,
            far_rows: far.window,
        };
        let adjacency = PortalAdjacency { link_id: link.record.link_id, link: Some(adjacent.into()) };
        self.send_adjacency(&link.told, Adjacency { adjacency, party: link.handoff() });
    }

    pub(super) fn withdraw_adjacency(&mut self, link_id: u64, link: &Link) {
        let adjacency = PortalAdjacency { link_id, link: None };
        self.send_adjacency(&link.told, Adjacency { adjacency, party: HandoffLink::default() });
    }

    fn send_adjacency(&mut self, workers: &BTreeSet<u16>, news: Adjacency) {
        self.links.send_to_all(
            workers.iter().copied().map(Peer::Worker),
            Delivery::Reliable,
            &Lateral::Adjacency(news),
        );
    }

    pub(in crate::runtime) fn on_adjacency(
        &mut self,
        worker: u16,
        Adjacency { adjacency, party }: Adjacency,
    ) {
        let (id, Some(world)) = (adjacency.link_id, self.topology.atlas().cloned()) else { return };
        let driver = self.portals.links.get(&id).map(|link| link.driver);
        let Some(adjacent) = adjacency.link else {
            return drop((driver == Some(Some(worker))).then(|| self.portals.remove(id)));
        };
        let portal = world.portals(adjacent.near_container).find(|it| it.plan.id == adjacent.portal.id);
        let Some(portal) = portal.filter(|_| driver != Some(None)) else { return };
        self.portals.insert(id, Link { driver: Some(worker), ..Link::resumed(portal, party, self.tick) });

        let me = self.links.me.index;
        let mut mine = adjacent.far_containers;
        mine.retain(|container| self.topology.holder(*container).workers().any(|holder| holder == me));
        let waits: Vec<Wait> = mine.iter().map(|container| self.readiness(*container, &world)).collect();
        if let Some(&destination) = mine.first() {
            let ready = InstancePreparation {
                request_id: adjacent.generation,
                destination,
                source_worker: worker,
                success: !waits.contains(&Wait::FAR_CONTENT),
                link_id: id,
                held: waits.contains(&Wait::FAR_CONTENT_HELD),
                ..InstancePreparation::default()
            };
            self.links.send(Peer::Worker(worker), &Message::InstanceReady(ready));
        }
    }

    /// Follows a change to a container's lease.
    pub(in crate::runtime) fn hand_off_links(&mut self, container: ContainerRef) {
        let Some(world) = self.topology.atlas().cloned().filter(|_| !self.portals.links.is_empty()) else {
            return;
        };
        let (holder, me) = (self.topology.holder(container), self.links.me.index);
        if holder.incoming.is_some() {
            self.portals
                .links
                .values_mut()
                .for_each(|link| (link.next_turn, link.next_telling) = (Tick(0), Tick(0)));
        }
        let Some(heir) = holder.worker.filter(|heir| *heir != me) else { return };
        for portal in world.portals(container) {
            let is_its = |link: &&mut Link| {
                (link.container, link.index, link.driver) == (container, portal.index, None)
            };
            let hand_off = |link: &mut Link| {
                (link.driver, link.heard) = (Some(heir), self.tick);
                link.handoff()
            };
            let links: Vec<HandoffLink> =
                self.portals.links.values_mut().filter(is_its).map(hand_off).collect();
            if !links.is_empty() {
                let near_container_id = world.lease_id(container).into();
                self.pass_on(
                    heir,
                    &Message::PortalHandoff(PortalHandoff {
                        portal_id: portal.id(),
                        near_container_id,
                        links,
                    }),
                );
            }
        }
    }

    pub(in crate::runtime) fn on_link_handoff(&mut self, handoff: PortalHandoff) {
        let Some(world) = self.topology.atlas() else { return };
        let mut portals = world.find(&handoff.near_container_id).into_iter().flat_map(|it| world.portals(it));
        let Some(portal) = portals.find(|portal| portal.id() == handoff.portal_id) else { return };
        for link in handoff.links {
            let (id, mut link) =
                (link_id(handoff.portal_id, &link.party), Link::resumed(portal, link, self.tick));
            if link.state != State::PREPARING {
                // They answered the last driver.
                let far = band_of(&portal.faces_in(link.far_scope), link.far_scope, world);
                let holders = far.iter().filter_map(|container| self.topology.holder(*container).worker);
                link.answers = holders.map(|worker| (worker, Wait::NONE)).collect();
            }
            self.portals.insert(id, link);
        }
    }
}
