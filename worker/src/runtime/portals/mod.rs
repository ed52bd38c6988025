//! Portals between scopes.
//!
//! Each party has a link through a portal. The owner of the portal's container drives it, and tells the workers on
//! both sides, who are adjacent to it. Whichever has an entity at a face takes it across.

mod adjacency;
mod crossing;
mod driving;

use std::collections::{BTreeMap, BTreeSet};

use nebula_wire::{
    ContainerRef, LinkState as State, LinkWait as Wait, PortalLinkRecord, PortalWarm, Tick, wire_structs,
};
use nebula_world::{Atlas, Portal, scope_id};

pub(super) use self::adjacency::Adjacency;
pub(crate) use self::crossing::Nearby;

/// A knock, or a driver's word, counts for this long.
const MEMORY_TICKS: u64 = 120;

wire_structs! {
    /// Keeps a party's link open. It goes to the link's driver.
    pub(in crate::runtime) struct Knock {
        container: ContainerRef,
        index: u16,
        party: String,
        clients: Vec<u64>,
        /// They only look.
        watches: bool,
    }
}

struct Link {
    container: ContainerRef,
    index: u16,
    party: String,
    far_key: String,
    far_scope: u64,
    generation: u32,
    state: State,
    /// When its state, or what it waits for, last changed.
    since: Tick,
    /// Clients, each until a tick. Members observe too.
    members: BTreeMap<u64, Tick>,
    observers: BTreeMap<u64, Tick>,
    warm: BTreeSet<u64>,
    /// Another worker, or None for this one.
    driver: Option<u16>,
    /// When it was last knocked for or, if it is another's, heard of.
    heard: Tick,
    next_turn: Tick,
    knockers: BTreeMap<u16, Tick>,
    /// What each far worker last said that it waits for.
    answers: BTreeMap<u16, Wait>,
    /// What gateways have.
    record: PortalLinkRecord,
    told: BTreeSet<u16>,
    next_telling: Tick,
}

impl Link {
    fn new(portal: Portal<'_>, party: String, tick: Tick) -> Self {
        let far_key = portal.plan.target.key_for(&party);
        Self {
            container: portal.container,
            index: portal.index,
            party,
            far_scope: scope_id(&far_key),
            far_key,
            // So that it is new after a crash too.
            generation: tick.wire().max(1),
            state: State::PREPARING,
            since: tick,
            members: BTreeMap::new(),
            observers: BTreeMap::new(),
            warm: BTreeSet::new(),
            driver: None,
            heard: tick,
            next_turn: tick,
            knockers: BTreeMap::new(),
            answers: BTreeMap::new(),
            record: PortalLinkRecord::default(),
            told: BTreeSet::new(),
            next_telling: tick,
        }
    }

    fn portal<'w>(&self, world: &'w Atlas) -> Option<Portal<'w>> {
        world.portal(self.container, self.index).filter(|_| world.is_live(self.container))
    }

    fn lets_through(&self, clients: &[u64]) -> bool {
        self.state.is_passable() && clients.iter().all(|it| self.warm.contains(it))
    }
}

#[derive(Default)]
pub(crate) struct Portals {
    links: BTreeMap<u64, Link>,
    /// The far scope and the id of each link that starts in an instance. The far side cannot work those out.
    from_instances: BTreeSet<(u64, u64)>,
    knocks: Vec<Knock>,
}

impl Portals {
    fn insert(&mut self, id: u64, link: Link) -> &mut Link {
        if matches!(link.container, ContainerRef::Runtime(_)) {
            self.from_instances.insert((link.far_scope, id));
        }
        self.links.entry(id).insert_entry(link).into_mut()
    }

    fn remove(&mut self, id: u64) -> Option<Link> {
        let link = self.links.remove(&id)?;
        self.from_instances.remove(&(link.far_scope, id));
        Some(link)
    }

    pub fn count(&self) -> usize {
        self.links.values().filter(|link| link.driver.is_none()).count()
    }

    pub fn on_warm(&mut self, warm: &PortalWarm) {
        if let Some(link) = self.links.get_mut(&warm.link_id)
            && link.driver.is_none()
            && link.generation == warm.generation
            && link.members.contains_key(&warm.client_id)
            && link.warm.insert(warm.client_id)
        {
            (link.next_turn, link.next_telling) = (Tick(0), Tick(0));
        }
    }

    /// Its links close, and those that lead to it must be prepared again.
    pub fn forget_worker(&mut self, worker: u16) {
        let driven = self.links.iter().filter(|(_, link)| link.driver == Some(worker));
        for id in driven.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.remove(id);
        }
        self.links.values_mut().for_each(|link| _ = link.answers.remove(&worker));
    }
}
