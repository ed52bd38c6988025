//! What the planner places: the static containers, and those runtime containers that cost their worker something.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nebula_api::Mirror;
use nebula_planner::{Map, Site, border_weight};
use nebula_wire::ContainerRef;
use nebula_wire::glam::DVec3;
use nebula_world::{Atlas, ContainerIndex, RuntimeKind, World, runtime_id_of};

/// A runtime container is planned for this long after a heartbeat last named it. That outlasts every measurement
/// that has its index.
const PLANNED_FOR: Duration = Duration::from_secs(10);
const TOUCH_METRES: f64 = 0.05;
/// Scopes all lie at the same coordinates, so they are laid side by side for the planner to cut between.
const SCOPE_SPACING: f64 = 1e5;

pub(super) struct Terrain {
    /// Has only the runtime containers that have been planned, and their parents.
    atlas: Atlas,
    pub map: Map,
    /// Runtime containers take the indexes after the static ones.
    slots: Vec<Option<Slot>>,
    vacant: Vec<usize>,
    by_lease: BTreeMap<String, usize>,
}

struct Slot {
    lease: String,
    heard_at: Instant,
    centre: DVec3,
    borders: Vec<(String, f32)>,
}

impl Terrain {
    pub fn new(world: World) -> Self {
        let (map, atlas) = (Map::new(&world), Atlas::new(Arc::new(world)));
        Self { atlas, map, slots: Vec::new(), vacant: Vec::new(), by_lease: BTreeMap::new() }
    }

    pub fn world(&self) -> &World {
        self.atlas.world()
    }

    pub fn has_runtime(&self) -> bool {
        !self.by_lease.is_empty()
    }

    pub fn index_of(&self, lease: &str) -> Option<ContainerIndex> {
        match self.by_lease.get(lease) {
            Some(slot) => Some((self.world().containers().len() + slot) as ContainerIndex),
            None => self.world().index_of(lease),
        }
    }

    /// The id of each container's lease, in the order of their indexes.
    pub fn leases(&self) -> impl Iterator<Item = (ContainerIndex, &str)> {
        let statics = self.world().containers().iter().map(|container| Some(container.id.as_str()));
        let all = statics.chain(self.slots.iter().map(|slot| Some(slot.as_ref()?.lease.as_str())));
        all.enumerate().filter_map(|(index, lease)| Some((index as ContainerIndex, lease?)))
    }

    pub fn lease_at(&self, index: ContainerIndex) -> &str {
        self.leases().find(|(other, _)| *other == index).map_or("", |(_, lease)| lease)
    }

    /// The index of a container that a heartbeat names. A runtime one gets its own, while there are any left.
    pub fn admit(&mut self, now: Instant, mirror: &Mirror, lease: &str) -> Option<ContainerIndex> {
        if let Some(slot) = self.by_lease.get(lease).and_then(|slot| self.slots[*slot].as_mut()) {
            slot.heard_at = now;
        } else if let Some(container) = self.chart(mirror, lease) {
            let has_room = self.world().containers().len() + self.slots.len() < ContainerIndex::MAX.into();
            let at = self.vacant.pop().or(has_room.then_some(self.slots.len()))?;
            self.slots.resize_with(self.slots.len().max(at + 1), || None);
            self.slots[at] = self.measure(now, lease, container);
            self.by_lease.insert(lease.to_owned(), at);
        }
        self.index_of(lease)
    }

    pub fn remove(&mut self, lease: &str) {
        runtime_id_of(lease).into_iter().for_each(|id| self.atlas.remove(id));
    }

    pub fn release_quiet(&mut self, now: Instant) {
        for (at, slot) in self.slots.iter_mut().enumerate() {
            if let Some(slot) = slot.take_if(|slot| now - slot.heard_at >= PLANNED_FOR) {
                self.by_lease.remove(&slot.lease);
                self.vacant.push(at);
            }
        }
        if self.by_lease.is_empty() {
            (self.slots, self.vacant) = Default::default();
        }
    }

    pub fn sites(&self) -> Vec<Site> {
        let site = |slot: &Slot| {
            let borders =
                slot.borders.iter().filter_map(|(other, weight)| Some((self.index_of(other)?, *weight)));
            Site { centre: slot.centre, borders: borders.collect() }
        };
        self.slots.iter().map(|slot| slot.as_ref().map(site).unwrap_or_default()).collect()
    }

    fn chart(&mut self, mirror: &Mirror, lease: &str) -> Option<ContainerRef> {
        let spec = mirror.leases.get(lease)?.runtime.as_deref()?;
        if let RuntimeKind::Made(made) = &spec.kind {
            made.parent.iter().for_each(|parent| _ = self.chart(mirror, parent));
        }
        self.atlas.insert(spec).ok()
    }

    fn measure(&self, now: Instant, lease: &str, at: ContainerRef) -> Option<Slot> {
        let (container, scope) = (self.atlas.get(at)?, self.atlas.scope_of(at));
        let ((min, max), mut borders) = (container.bounds(), Vec::new());
        self.atlas.overlapping(scope, min - TOUCH_METRES, max + TOUCH_METRES, |other| {
            let weight = self.atlas.get(other).filter(|_| other != at).map(|it| border_weight(container, it));
            borders.extend(weight.map(|weight| (self.atlas.lease_id(other).into_owned(), weight)));
        });
        let centre = container.frame.origin + DVec3::X * SCOPE_SPACING * f64::from(scope as u32);
        Some(Slot { lease: lease.to_owned(), heard_at: now, centre, borders })
    }
}
