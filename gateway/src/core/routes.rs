//! The regions around clients, and the workers that may own an entity in each.

use std::collections::{BTreeMap, BTreeSet};

use nebula_peers::Topology;
use nebula_wire::glam::DVec3;
use nebula_wire::{ContainerRef, Grid, scope_salt};
use smallvec::SmallVec;

use super::Table;

/// An entity can be this far outside its worker's containers: as far as it goes while it dwells, and the hysteresis.
const STRAY_METRES: f64 = 8.35;
/// Chunks are leased around whatever is on them, so nothing belongs to one from further away than this.
const CHUNK_REACH: f64 = 64.0;

struct Region {
    /// How many of the focus regions it is near.
    users: u32,
    workers: SmallVec<[u16; 4]>,
}

#[derive(Default)]
pub struct Routes {
    /// By scope, and then by the region's id without the scope's salt.
    scopes: Table<u64, Table<u64, Region>>,
    /// The salted regions to ask each worker for.
    pub by_worker: BTreeMap<u16, BTreeSet<u64>>,
    stale_scopes: BTreeSet<u64>,
    stale_regions: BTreeSet<(u64, u64)>,
}

impl Routes {
    /// Counts a focus region in or out of the regions around it.
    pub fn count(&mut self, (scope, focus): (u64, u64), reach: f64, is_added: bool, topology: &Topology) {
        let (min, max) = Grid::STANDARD.bounds(focus);
        let half = (max - min).with_y(0.0) / 2.0;
        let mut around = BTreeSet::new();
        Grid::STANDARD
            .around(min.with_y(0.0) + half, reach + half.length(), |region| _ = around.insert(region));
        let (regions, salt) = (self.scopes.entry(scope).or_default(), scope_salt(scope));
        for id in around {
            let region = regions
                .entry(id)
                .or_insert_with(|| Region { users: 0, workers: workers_of(scope, id, topology) });
            region.users = if is_added { region.users + 1 } else { region.users - 1 };
            for worker in &region.workers {
                let asked = self.by_worker.entry(*worker).or_default();
                _ = if region.users > 0 { asked.insert(id ^ salt) } else { asked.remove(&(id ^ salt)) };
            }
            if region.users == 0 {
                regions.swap_remove(&id);
            }
        }
        if regions.is_empty() {
            self.scopes.swap_remove(&scope);
        }
    }

    pub fn doubt_all(&mut self) {
        self.stale_scopes.extend(self.scopes.keys());
    }

    /// A container has come, gone or changed hands. Returns whether any client is in its scope.
    pub fn doubt(&mut self, container: ContainerRef, topology: &Topology) -> bool {
        let Some(atlas) = topology.atlas() else { return false };
        let scope = atlas.scope_of(container);
        let Some(regions) = self.scopes.get(&scope) else { return false };
        let chunk = atlas.get(container).filter(|it| it.chunk.is_some());
        let reach = chunk.map(|chunk| (chunk.frame.origin, chunk.size.x + CHUNK_REACH));
        let is_quicker = |(_, reach): &(DVec3, f64)| (reach / 32.0).powi(2) < regions.len() as f64;
        match reach.filter(is_quicker) {
            Some((middle, reach)) => {
                Grid::STANDARD.around(middle, reach, |region| _ = self.stale_regions.insert((scope, region)))
            }
            None => _ = self.stale_scopes.insert(scope),
        }
        true
    }

    pub fn refresh(&mut self, topology: &Topology) {
        for scope in std::mem::take(&mut self.stale_scopes) {
            let regions = self.scopes.get(&scope).into_iter().flat_map(Table::keys);
            self.stale_regions.extend(regions.map(|id| (scope, *id)));
        }
        for (scope, id) in std::mem::take(&mut self.stale_regions) {
            let Some(region) = self.scopes.get_mut(&scope).and_then(|regions| regions.get_mut(&id)) else {
                continue;
            };
            let salted = id ^ scope_salt(scope);
            for worker in std::mem::replace(&mut region.workers, workers_of(scope, id, topology)) {
                self.by_worker.entry(worker).or_default().remove(&salted);
            }
            region
                .workers
                .iter()
                .for_each(|worker| _ = self.by_worker.entry(*worker).or_default().insert(salted));
        }
    }
}

fn workers_of(scope: u64, region: u64, topology: &Topology) -> SmallVec<[u16; 4]> {
    let (mut workers, (min, max)) = (SmallVec::new(), Grid::STANDARD.bounds(region));
    let Some(atlas) = topology.atlas() else { return workers };
    let mut add = |container| workers.extend(topology.holder(container).workers());
    atlas.overlapping(scope, min - STRAY_METRES, max + STRAY_METRES, &mut add);
    // What is outside every container belongs to the nearest.
    for (x, z) in [(min.x, min.z), (min.x, max.z), (max.x, min.z), (max.x, max.z)] {
        atlas.container_at(scope, DVec3::new(x, 0.0, z)).into_iter().for_each(&mut add);
    }
    workers.sort_unstable();
    workers.dedup();
    workers
}
