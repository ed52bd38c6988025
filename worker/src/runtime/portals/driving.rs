//! Running the links of the portals in this worker's containers.

use nebula_peers::Peer;
use nebula_transport::Delivery;
use nebula_wire::glam::DVec3;
use nebula_wire::{ContainerRef, FarRow, Message, Now, PortalLinkRecord, PortalLinks, Tick};
use nebula_world::{Atlas, Faces, PORTAL_BAND, Portal, link_id, party_hash};

use super::{Knock, Link, MEMORY_TICKS, State, Wait};
use crate::runtime::Worker;
use crate::runtime::lateral::Lateral;
use crate::stage::Space;

const TURN_TICKS: u64 = 6;
const MAX_CLOSING_TICKS: i64 = 300;
const CLOSE_HOLD_TICKS: i64 = 30;
const MAX_LINKS: usize = 16_384;
const MAX_CLIENTS: usize = 1024;

/// The containers on a link's far side.
#[derive(Default)]
pub(super) struct FarSide {
    /// Those that an entity can come out in, the likeliest first.
    pub band: Vec<ContainerRef>,
    /// The others that are seen.
    pub window: Vec<ContainerRef>,
}

/// The containers at the face on this side.
pub(super) fn band_of(faces: &Faces, scope: u64, world: &Atlas) -> Vec<ContainerRef> {
    let mut band = Vec::from_iter(world.container_at(scope, faces.here.to_world_exact(DVec3::NEG_Z)));
    let (min, max) = faces.bounds(PORTAL_BAND);
    world.overlapping(scope, min, max, |container| {
        band.extend((band.first() != Some(&container)).then_some(container))
    });
    band
}

impl FarSide {
    fn of(faces: &Faces, scope: u64, world: &Atlas) -> Self {
        let (band, mut window, (min, max)) =
            (band_of(&faces.reversed(), scope, world), Vec::new(), faces.window());
        world.overlapping(scope, min, max, |container| {
            window.extend((!band.contains(&container)).then_some(container))
        });
        Self { band, window }
    }
}

impl Worker {
    /// Called at the end of a tick.
    pub(in crate::runtime) fn tend_links(&mut self, now: Now, world: &Atlas) {
        for knock in std::mem::take(&mut self.portals.knocks) {
            match self.topology.holder(knock.container).worker {
                Some(me) if me == self.links.me.index => self.on_knock(me, knock),
                Some(driver) if self.links.want(now, driver, &self.topology) => {
                    self.links.send(Peer::Worker(driver), &Lateral::Knock(knock));
                }
                _ => {}
            }
        }
        let due = self.portals.links.iter().filter(|(_, link)| self.tick >= link.next_turn);
        for id in due.map(|(id, _)| *id).collect::<Vec<_>>() {
            let mut link = self.portals.remove(id).expect("it is due");
            link.next_turn = self.tick + if link.state == State::PREPARING { 1 } else { TURN_TICKS };
            let lasts = match link.driver {
                Some(_) => self.tick < link.heard + MEMORY_TICKS,
                None => self.drive(now, id, &mut link, world),
            };
            if lasts {
                // Sleepers at the far face can know of an instance's portal only through its link.
                if let Some(portal) =
                    link.portal(world).filter(|_| matches!(link.container, ContainerRef::Runtime(_)))
                {
                    let bounds = portal.plan.faces.reversed().bounds(0.0);
                    self.entities.rouse_around(Space::Open(link.far_scope), bounds, PORTAL_BAND);
                }
                self.portals.insert(id, link);
            }
        }
    }

    pub(in crate::runtime) fn on_knock(&mut self, worker: u16, knock: Knock) {
        let Some(world) = self.topology.atlas() else { return };
        let is_mine = self.topology.holder(knock.container).worker == Some(self.links.me.index);
        let Some(portal) = world.portal(knock.container, knock.index).filter(|_| is_mine) else { return };
        let (id, until) = (link_id(portal.id(), &knock.party), self.tick + MEMORY_TICKS);
        if !self.portals.links.contains_key(&id) {
            if self.portals.links.len() >= MAX_LINKS {
                return self.metrics.links_full.inc();
            }
            self.portals.insert(id, Link::new(portal, knock.party, self.tick));
        }
        // The last driver has yet to hand it off.
        let Some(link) = self.portals.links.get_mut(&id).filter(|link| link.driver.is_none()) else { return };
        link.heard = self.tick;
        let mut is_news = link.knockers.insert(worker, until).is_none();
        for client in knock.clients {
            if link.observers.len() >= MAX_CLIENTS && !link.observers.contains_key(&client) {
                self.metrics.links_full.inc();
                continue;
            }
            is_news |= link.observers.insert(client, until).is_none();
            is_news |= !knock.watches && link.members.insert(client, until).is_none();
        }
        if is_news {
            (link.next_turn, link.next_telling) = (Tick(0), Tick(0));
        }
    }

    /// Returns whether the link lasts.
    fn drive(&mut self, now: Now, id: u64, link: &mut Link, world: &Atlas) -> bool {
        let tick = self.tick;
        link.members.retain(|_, until| tick < *until);
        link.observers.retain(|_, until| tick < *until);
        link.knockers.retain(|_, until| tick < *until);
        link.warm.retain(|client| link.members.contains_key(client));
        let Some(portal) = link.portal(world) else {
            self.close(id, link);
            return false;
        };

        let (is_wanted, far) =
            (tick < link.heard + MEMORY_TICKS, FarSide::of(&portal.plan.faces, link.far_scope, world));
        let cold = link.members.keys().copied().find(|client| !link.warm.contains(client));
        let (state, wait) = match (is_wanted, link.state, self.far_wait(link, portal, &far, world)) {
            (false, State::OPEN | State::CLOSING, Wait::NONE | Wait::FAR_CONTENT_HELD) => {
                self.closing(link, portal)
            }
            (false, ..) => (State::CLOSED, Wait::NONE),
            // Whoever joins a link that is open waits alone.
            (true, State::OPEN | State::CLOSING, Wait::NONE | Wait::FAR_CONTENT_HELD) => {
                (State::OPEN, Wait::NONE)
            }
            (true, _, Wait::NONE) if cold.is_some() => (State::PREPARING, Wait::CLIENT_WARMING),
            (true, _, Wait::NONE) if self.topology.holder(link.container).incoming.is_some() => {
                (State::PREPARING, Wait::NEAR_CONTAINER_MOVING)
            }
            (true, _, Wait::NONE) => (State::OPEN, Wait::NONE),
            (true, _, wait) => (State::PREPARING, wait),
        };
        if state == State::CLOSED {
            self.close(id, link);
            return false;
        }
        self.wish_scope(&link.far_key);
        // A client says that it is warm once for each generation, and that can be lost with a gateway.
        let is_overdue = cold.is_some() && tick.wire().wrapping_sub(link.generation) >= MEMORY_TICKS as u32;
        if is_overdue && tick - link.since >= MEMORY_TICKS as i64 {
            link.generation = tick.wire().max(1);
        }
        let is_new = (state, wait) != (link.record.state, link.record.wait);
        if is_new && !(state == State::CLOSING && link.state == state && wait == Wait::BAND_OCCUPIED)
            || cold.is_some_and(|client| !link.record.members.contains(&client))
        {
            link.since = tick;
        }
        link.state = state;

        let row = |container: &ContainerRef| FarRow {
            container_id: world.lease_id(*container).into(),
            container: *container,
        };
        let entry = far.band.first().map(row).unwrap_or_default();
        let record = PortalLinkRecord {
            link_id: id,
            portal_id: portal.id(),
            party_hash: party_hash(&link.party),
            far_scope: link.far_scope,
            far_entry_id: entry.container_id,
            far_entry: entry.container,
            state,
            wait,
            wait_client: cold.filter(|_| wait == Wait::CLIENT_WARMING).unwrap_or(0),
            progress: progress(wait),
            generation: link.generation,
            flags: Default::default(),
            members: link.members.keys().copied().collect(),
            observers: link.observers.keys().copied().collect(),
            far_rows: far.band.iter().chain(&far.window).map(row).collect(),
        };
        if record != link.record {
            (link.record, link.next_telling) = (record.clone(), tick);
            self.tell_gateways(PortalLinks { upserts: vec![record], removes: Vec::new() });
        }
        if tick >= link.next_telling {
            self.tell_adjacent(now, link, portal, far, world);
        }
        true
    }

    fn far_wait(&mut self, link: &Link, portal: Portal<'_>, far: &FarSide, world: &Atlas) -> Wait {
        if far.band.is_empty() {
            return Wait::FAR_SCOPE_ACTIVATING;
        }
        let has_ground = self.wish_ground(link.far_scope, portal.plan.faces.there.origin, world);
        let mut waits = Vec::from_iter((!has_ground).then_some(Wait::FAR_SCOPE_ACTIVATING));
        for &container in &far.band {
            let answer = match self.topology.holder(container).worker {
                None => Wait::FAR_SCOPE_ACTIVATING,
                Some(_) if self.topology.lease(container).is_some_and(|row| row.retiring) => {
                    Wait::FAR_SCOPE_RETIRED
                }
                Some(me) if me == self.links.me.index => self.readiness(container, world),
                Some(worker) => link.answers.get(&worker).copied().unwrap_or(Wait::FAR_HANDSHAKE),
            };
            let is_restoring =
                matches!(answer, Wait::NONE | Wait::FAR_CONTENT_HELD) && !self.is_enterable(container);
            waits.push(if is_restoring { Wait::FAR_RESTORING } else { answer });
        }
        waits.into_iter().min_by_key(|wait| progress(*wait)).unwrap_or(Wait::NONE)
    }

    /// What a container that is here, or is coming here, still lacks.
    pub(super) fn readiness(&mut self, container: ContainerRef, world: &Atlas) -> Wait {
        match world.get(container).is_some_and(|it| self.is_loaded(it)) {
            true if self.is_ready_by_game(container, world) => Wait::NONE,
            true => Wait::FAR_CONTENT_HELD,
            false => Wait::FAR_CONTENT,
        }
    }

    /// It lets what is in the band finish crossing, and then holds a moment in case the party turns round.
    fn closing(&self, link: &Link, portal: Portal<'_>) -> (State, Wait) {
        let age = if link.state == State::CLOSING { self.tick - link.since } else { 0 };
        let Some(world) = self.topology.atlas() else { return (State::CLOSED, Wait::NONE) };
        let is_occupied = [portal.near_scope, link.far_scope].into_iter().any(|scope| {
            let faces = portal.faces_in(scope);
            let found = self.entities.around(
                Space::Open(scope),
                faces.here.origin,
                faces.half.length() + PORTAL_BAND,
                false,
            );
            let mut bodies = found.iter().filter_map(|id| self.entities.living(*id));
            bodies.any(|body| faces.distance(body.pose().position_in_space(world)) <= PORTAL_BAND)
        });
        match link.record.wait == Wait::CLOSE_HOLD {
            true if age >= CLOSE_HOLD_TICKS => (State::CLOSED, Wait::NONE),
            false if is_occupied && age < MAX_CLOSING_TICKS => (State::CLOSING, Wait::BAND_OCCUPIED),
            _ => (State::CLOSING, Wait::CLOSE_HOLD),
        }
    }

    fn close(&mut self, id: u64, link: &Link) {
        if link.record.link_id == id {
            let closed = PortalLinkRecord {
                state: State::CLOSED,
                wait: Wait::NONE,
                progress: 0,
                ..link.record.clone()
            };
            self.tell_gateways(PortalLinks { upserts: vec![closed], removes: Vec::new() });
            self.tell_gateways(PortalLinks { upserts: Vec::new(), removes: vec![id] });
        }
        self.withdraw_adjacency(id, link);
    }

    fn tell_gateways(&mut self, links: PortalLinks) {
        self.links.send_to_all(
            self.subscriptions.linked().peers(),
            Delivery::Reliable,
            &Message::PortalLinks(links),
        );
    }

    pub(in crate::runtime) fn announce_links_to(&mut self, gateway: u8) {
        let driven =
            self.portals.links.values().filter(|link| link.driver.is_none() && link.record.link_id != 0);
        for link in driven {
            let links = PortalLinks { upserts: vec![link.record.clone()], removes: Vec::new() };
            self.links.send(Peer::Gateway(gateway), &Message::PortalLinks(links));
        }
    }

    /// The two ends of each open link that is driven here, which the planner keeps together if it can.
    pub(in crate::runtime) fn linked_containers(&self) -> impl Iterator<Item = Vec<String>> {
        let open =
            self.portals.links.values().filter(|link| link.driver.is_none() && link.state == State::OPEN);
        open.filter_map(|link| {
            Some(vec![
                self.topology.atlas()?.lease_id(link.container).into(),
                link.record.far_entry_id.clone(),
            ])
        })
    }
}

/// From 0 to 255.
fn progress(wait: Wait) -> u8 {
    const IN_ORDER: [Wait; 8] = [
        Wait::FAR_SCOPE_RETIRED,
        Wait::FAR_SCOPE_ACTIVATING,
        Wait::FAR_HANDSHAKE,
        Wait::FAR_CONTENT,
        Wait::FAR_RESTORING,
        Wait::FAR_CONTENT_HELD,
        Wait::CLIENT_WARMING,
        Wait::NEAR_CONTAINER_MOVING,
    ];
    IN_ORDER.iter().position(|it| *it == wait).map_or(u8::MAX, |step| step as u8 * 32)
}
