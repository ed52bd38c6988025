//! The world as a graph: how much it would cost to put two neighbours on different workers.

use std::collections::BTreeSet;

use glam::DVec3;
use nebula_world::{Container, ContainerIndex, World};

/// A border this wide weighs as much as one measured crossing a second.
const METRES_PER_CROSSING: f64 = 10.0;
/// An authored seam is built to be crossed, so cutting there is this much cheaper.
const SEAM_DISCOUNT: f32 = 0.1;
/// Boxes that meet only at an edge or a corner count as overlapping by this much.
const THINNEST_CONTACT: f64 = 0.05;

#[derive(Clone, Debug)]
pub struct Map {
    pub(crate) centres: Vec<DVec3>,
    pub(crate) borders: Vec<Vec<(ContainerIndex, f32)>>,
}

/// What a placement costs in traffic between workers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cut {
    pub edges: usize,
    /// Pairs of neighbours on different workers.
    pub cut_edges: usize,
    /// For each worker, how many others hold a neighbour of one of its containers.
    pub links: Vec<usize>,
}

impl Map {
    pub fn new(world: &World) -> Self {
        let containers = world.containers();
        let borders = containers.iter().zip(0..).map(|(container, own)| {
            let weigh = |&index: &ContainerIndex| {
                let other = &containers[usize::from(index)];
                let authored = joins(container, index) || joins(other, own);
                let discount = if authored { SEAM_DISCOUNT } else { 1.0 };
                (index, border_weight(container, other) * discount)
            };
            container.neighbours.iter().map(weigh).collect()
        });
        Self {
            centres: containers.iter().map(|container| container.frame.origin).collect(),
            borders: borders.collect(),
        }
    }

    /// `owners` gives each container's worker, of `workers` in all.
    pub fn cut(&self, owners: &[usize], workers: usize) -> Cut {
        let mut cut = Cut { links: vec![0; workers], ..Cut::default() };
        let mut linked = BTreeSet::new();
        for (own, borders) in self.borders.iter().enumerate() {
            for other in borders.iter().map(|&(other, _)| usize::from(other)).filter(|&other| other > own) {
                let (a, b) = (owners[own], owners[other]);
                cut.edges += 1;
                cut.cut_edges += usize::from(a != b);
                if a != b && linked.insert((a.min(b), a.max(b))) {
                    cut.links[a] += 1;
                    cut.links[b] += 1;
                }
            }
        }
        cut
    }
}

fn joins(container: &Container, side: ContainerIndex) -> bool {
    container.seam.is_some_and(|seam| seam.between.contains(&side))
}

/// What it costs to part two neighbours, in crossings a second.
pub fn border_weight(a: &Container, b: &Container) -> f32 {
    (border_width(a, b) / METRES_PER_CROSSING) as f32
}

/// The side of a square as large as the surface that the two share.
fn border_width(a: &Container, b: &Container) -> f64 {
    let ((a_min, a_max), (b_min, b_max)) = (a.bounds(), b.bounds());
    let shared = (a_max.min(b_max) - a_min.max(b_min)).max(DVec3::splat(THINNEST_CONTACT));
    (shared.x * shared.y + shared.y * shared.z + shared.z * shared.x).sqrt()
}
