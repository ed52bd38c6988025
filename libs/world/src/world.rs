use glam::DVec3;

use crate::index::{Aabb, SpatialIndex};
use crate::validate::{self, Ids};
use crate::{Container, ContainerIndex, Problem, Solid, WorldError, WorldSpec};

/// Boxes this close count as touching, which forgives the rounding in exported worlds.
pub(crate) const TOUCH_SLACK: f64 = 0.05;
/// Bounds the time and memory that a pile of overlapping boxes can take.
const MAX_NEIGHBOUR_ENTRIES: usize = 4_000_000;

/// A checked world. A point belongs to the deepest container that holds it, then to the smallest; if none
/// holds it, to the nearest.
#[derive(Clone, Debug)]
pub struct World {
    containers: Vec<Container>,
    ids: Ids,
    index: SpatialIndex<ContainerIndex>,
    solids: Vec<Solid>,
    solid_index: SpatialIndex<u32>,
    /// Of two containers that hold a point, the one of lower rank gets it.
    ranks: Vec<u16>,
}

impl World {
    pub fn new(spec: &WorldSpec) -> Result<Self, WorldError> {
        let (mut containers, ids) = validate::resolve(spec)?;
        let solids = validate::level::resolve(spec, &ids, &mut containers)?;
        let solid_index = SpatialIndex::new(solids.iter().map(Solid::bounds).zip(0..));
        let index = SpatialIndex::new(containers.iter().map(Container::bounds).zip(0..));

        let mut entries = 0;
        for (container, own) in containers.iter_mut().zip(0..) {
            let (min, max) = container.bounds();
            index.overlapping(Aabb { min: min - TOUCH_SLACK, max: max + TOUCH_SLACK }, |other| {
                container.neighbours.extend((other != own).then_some(other));
            });
            container.neighbours.sort_unstable();
            entries += container.neighbours.len();
            if entries > MAX_NEIGHBOUR_ENTRIES {
                return Err(Problem::Crowded(container.id.clone()).at(format!("containers.{own}")));
            }
        }
        let ranks = ranks(&containers);
        let world = Self { containers, ids, index, solids, solid_index, ranks };
        validate::level::check_joints(spec, &world)?;
        Ok(world)
    }

    #[inline]
    pub fn containers(&self) -> &[Container] {
        &self.containers
    }

    pub fn index_of(&self, id: &str) -> Option<ContainerIndex> {
        self.ids.get(id).copied()
    }

    /// Whether `container` gets the space that it shares with `other`.
    pub(crate) fn outranks(&self, container: ContainerIndex, other: ContainerIndex) -> bool {
        self.ranks[usize::from(container)] < self.ranks[usize::from(other)]
    }

    /// The container that `point` belongs to.
    pub fn container_at(&self, point: DVec3) -> ContainerIndex {
        let (mut best, mut best_key) = (0, (f64::INFINITY, u16::MAX));
        self.index.around(point, |candidate| {
            let at = usize::from(candidate);
            let key = (self.containers[at].distance(point).max(0.0), self.ranks[at]);
            if key < best_key {
                (best, best_key) = (candidate, key);
            }
            best_key.0
        });
        best
    }

    /// Visits each container whose bounds meet the box, in an order that depends only on the world. The
    /// corners may be infinite.
    #[inline]
    pub fn overlapping(&self, min: DVec3, max: DVec3, visit: impl FnMut(ContainerIndex)) {
        self.index.overlapping(Aabb { min, max }, visit);
    }

    /// Visits each solid of the level whose bounds meet the box, with a number that is its own in this world.
    #[inline]
    pub fn solids(&self, min: DVec3, max: DVec3, mut visit: impl FnMut(u32, &Solid)) {
        self.solid_index.overlapping(Aabb { min, max }, |solid| visit(solid, &self.solids[solid as usize]));
    }

    /// How far a ray goes before it meets the level's geometry, if that is within `range`.
    pub fn cast(&self, origin: DVec3, unit_direction: DVec3, range: f64) -> Option<f64> {
        let mut nearest = None;
        self.solid_index.along(origin, unit_direction, range, |solid| {
            let hit = self.solids[solid as usize].cast(origin, unit_direction, nearest.unwrap_or(range));
            nearest = hit.or(nearest);
            nearest.unwrap_or(range)
        });
        nearest
    }

    /// How far `point` can move and be sure to still belong to `current`; at most 0 if it does not now.
    /// It may be less than the true distance, never more, and is infinite in a world of one container.
    pub fn clearance(&self, current: ContainerIndex, point: DVec3) -> f64 {
        let current = usize::from(current);
        let own = self.containers[current].distance(point);
        let mut clearance = f64::INFINITY;
        self.index.around(point, |other| {
            let other = usize::from(other);
            if other != current {
                let theirs = self.containers[other].distance(point);
                // Outside every box the nearer one wins, and a step changes each distance by at most its length.
                let to_midway = (theirs - own) / 2.0;
                let outranks = self.ranks[other] < self.ranks[current];
                clearance = clearance.min(if outranks { to_midway.min(theirs) } else { to_midway.max(-own) });
            }
            clearance.max(2.0 * clearance + own).max(0.0)
        });
        clearance
    }
}

fn ranks(containers: &[Container]) -> Vec<u16> {
    let mut order: Vec<usize> = (0..containers.len()).collect();
    order.sort_by(|&a, &b| {
        let (a, b) = (&containers[a], &containers[b]);
        b.depth.cmp(&a.depth).then(a.size.element_product().total_cmp(&b.size.element_product()))
    });
    let mut ranks = vec![0; containers.len()];
    for (container, rank) in order.into_iter().zip(0..) {
        ranks[container] = rank;
    }
    ranks
}
