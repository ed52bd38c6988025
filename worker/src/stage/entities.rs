//! The entities that a worker owns, and its ghosts of others'.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use indexmap::IndexMap;
use nebula_wire::glam::DVec3;
use nebula_wire::{Tick, wire_structs};
use nebula_world::Atlas;

use super::grid::Found;
use super::index::Index;
use super::{Body, Roster, Space};
use crate::runtime::Entity;

/// Dense, and iterated in an order that depends only on what was inserted and removed.
pub(crate) type Table<K, V> = IndexMap<K, V, FixedState>;

wire_structs! {
    /// Which worker had an entity, at which epoch. Worker 0 is the one that holds the value.
    #[derive(Copy)]
    pub(crate) struct Whereabouts {
        net_id: u64,
        epoch: u32,
        worker: u16,
    }
}

pub(crate) struct Ghost {
    pub body: Body,
    pub worker: u16,
    /// From when this worker has had the entity without a break, as a ghost or as its own.
    pub since: Tick,
    /// Set when its owner is in doubt: the ghost goes unless an owner sends it again.
    pub expires: Option<Tick>,
}

/// Change the two tables' keys only through the methods, which keep the indexes.
#[derive(Default)]
pub(crate) struct Entities {
    pub owned: Roster,
    pub ghosts: Table<u64, Ghost>,
    pub ids: Ids,
    pub(super) places: Index,
    /// The region and id of each owned entity that has been looked over.
    regions: BTreeSet<(u64, u64)>,
    /// Those with a hold, ghosts too.
    pub carriers: BTreeSet<u64>,
    /// Ghosts too.
    pub named: HashMap<Box<str>, u64>,
    /// Owned since the last tick began.
    pub newcomers: Vec<u64>,
}

impl Entities {
    #[inline]
    pub fn body(&self, id: u64) -> Option<&Body> {
        if id == 0 {
            return None;
        }
        self.owned
            .get(&id)
            .map(|entity| &entity.body)
            .or_else(|| self.ghosts.get(&id).map(|ghost| &ghost.body))
    }

    /// As [`Entities::body`], unless it is about to be despawned.
    #[inline]
    pub fn living(&self, id: u64) -> Option<&Body> {
        match self.owned.get(&id) {
            Some(entity) => (!entity.despawned).then_some(&entity.body),
            None => self.ghosts.get(&id).map(|ghost| &ghost.body),
        }
    }

    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        let owned = self.owned.values().filter(|entity| !entity.despawned).map(|entity| &entity.body);
        owned.chain(self.ghosts.values().map(|ghost| &ghost.body))
    }

    /// The ids, rising, of at least those entities of a space that reach within `radius` of a point.
    pub fn around(&self, space: Space, point: DVec3, radius: f64, only_solids: bool) -> Found {
        let mut found = Found::new();
        self.places.around(space, point, radius, only_solids, &mut found);
        found.sort_unstable();
        found
    }

    /// `me` is this worker's index.
    pub fn whereabouts(&self, net_id: u64, me: u16) -> Option<Whereabouts> {
        let worker = self.ghosts.get(&net_id).map_or(me, |ghost| ghost.worker);
        Some(Whereabouts { net_id, epoch: self.body(net_id)?.epoch, worker })
    }

    /// Takes the place of its ghost, if there is one. Returns its index.
    pub fn insert(&mut self, mut entity: Entity, world: &Atlas) -> usize {
        let id = entity.body.id;
        self.remove_ghost(id);
        self.remove(id);
        entity.body.history.coasts = false;
        self.index(&mut entity.body, entity.last_tick, world);
        self.newcomers.push(id);
        self.owned.push(entity)
    }

    /// The last entity takes its index.
    pub fn remove(&mut self, id: u64) -> Option<Entity> {
        let mut entity = self.owned.take(id)?;
        self.unindex(&mut entity.body);
        entity.ties.region.take().map(|region| self.regions.remove(&(region, id)));
        Some(entity)
    }

    #[inline]
    pub fn list_in_region(&mut self, index: usize, region: u64) {
        let entity = &mut self.owned[index];
        let old = entity.ties.region.replace(region);
        if old != Some(region) {
            old.map(|old| self.regions.remove(&(old, entity.body.id)));
            self.regions.insert((region, entity.body.id));
        }
    }

    pub fn rouse_region(&mut self, region: u64) {
        self.regions.range((region, 0)..=(region, u64::MAX)).for_each(|(_, id)| self.owned.rouse(*id));
    }

    /// Rouses at least the entities that reach within `margin` of a box.
    pub fn rouse_around(&mut self, space: Space, (low, high): (DVec3, DVec3), margin: f64) {
        let radius = (high - low).with_y(0.0).max_element() / 2.0 + margin;
        self.around(space, (low + high) / 2.0, radius, false).into_iter().for_each(|id| self.owned.rouse(id));
    }

    /// Its pose is the one of `tick`.
    pub fn insert_ghost(&mut self, mut ghost: Ghost, tick: Tick, world: &Atlas) {
        self.remove_ghost(ghost.body.id);
        ghost.body.history.coasts = true;
        self.index(&mut ghost.body, tick, world);
        self.ghosts.insert(ghost.body.id, ghost);
    }

    pub fn remove_ghost(&mut self, id: u64) -> Option<Ghost> {
        let mut ghost = self.ghosts.swap_remove(&id)?;
        self.unindex(&mut ghost.body);
        Some(ghost)
    }

    /// Makes an owned entity's pose the one that others see from its last tick on.
    #[inline]
    pub fn settle(&mut self, index: usize, world: &Atlas) {
        let entity = &mut self.owned[index];
        entity.body.record(entity.last_tick, world);
        self.places.file(&mut entity.body, world);
    }

    #[inline]
    pub fn settle_ghost(&mut self, index: usize, tick: Tick, world: &Atlas) {
        let body = &mut self.ghosts[index].body;
        body.record(tick, world);
        self.places.file(body, world);
    }

    /// Called as a tick begins, or is skipped.
    pub fn advance(&mut self, tick: Tick) {
        self.owned.advance(tick);
        self.places.fade_trails(tick);
    }

    fn index(&mut self, body: &mut Body, tick: Tick, world: &Atlas) {
        body.record(tick, world);
        self.places.enter(body, world);
        self.carriers.extend(body.prefab.hold.map(|_| body.id));
        self.named.extend(body.name.clone().map(|name| (name, body.id)));
    }

    fn unindex(&mut self, body: &mut Body) {
        self.places.remove(body);
        self.carriers.remove(&body.id);
        if let Some(name) = body.name.as_ref().filter(|name| self.named.get(*name) == Some(&body.id)) {
            self.named.remove(name);
        }
    }
}

/// The net ids that this worker may give out.
#[derive(Default)]
pub(crate) struct Ids {
    ranges: VecDeque<Range<u64>>,
}

impl Ids {
    const LOW: u64 = 1 << 17;

    pub fn add(&mut self, worker_index: u16, sequence: Range<u64>) {
        let prefix = u64::from(worker_index) << 48;
        self.ranges.push_back(prefix + sequence.start..prefix + sequence.end);
    }

    pub fn are_low(&self) -> bool {
        self.ranges.iter().map(|range| range.end - range.start).sum::<u64>() < Self::LOW
    }

    pub fn next(&mut self) -> Option<u64> {
        while self.ranges.pop_front_if(|range| range.is_empty()).is_some() {}
        self.ranges.front_mut()?.next()
    }
}
