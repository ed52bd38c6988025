//! The live containers of one scope, indexed by place.

use std::collections::BTreeMap;
use std::sync::Arc;

use glam::DVec3;
use nebula_wire::ContainerRef;
use rstar::primitives::{GeomWithData, Rectangle};
use rstar::{AABB, RTree};

use super::{Atlas, Entry};
use crate::locate::Layout;
use crate::{Container, RuntimeKind, World};

type Leaf = GeomWithData<Rectangle<[f64; 3]>, u64>;

#[derive(Clone, Debug)]
pub(super) struct Scope {
    pub key: String,
    pub level: Arc<World>,
    /// The ids of the live parts, by name.
    pub parts: BTreeMap<String, u64>,
    /// How many of its containers can be looked up, live or not.
    pub entries: usize,
    pub revision: u64,
    tree: RTree<Leaf>,
}

fn leaf(id: u64, entry: &Entry) -> Leaf {
    let (min, max) = entry.source.container().bounds();
    Leaf::new(Rectangle::from_corners(min.into(), max.into()), id)
}

impl Scope {
    pub fn new(key: String, level: Arc<World>) -> Self {
        Self { key, level, parts: BTreeMap::new(), entries: 0, revision: 0, tree: RTree::new() }
    }

    pub fn add(&mut self, id: u64, entry: &Entry) {
        self.tree.insert(leaf(id, entry));
        if let RuntimeKind::Part(name) = &entry.spec.kind {
            self.parts.insert(name.clone(), id);
        }
    }

    pub fn take(&mut self, id: u64, entry: &Entry) {
        self.tree.remove(&leaf(id, entry));
        if let RuntimeKind::Part(name) = &entry.spec.kind {
            self.parts.remove(name);
        }
    }
}

pub(super) struct View<'a> {
    pub atlas: &'a Atlas,
    pub scope: &'a Scope,
}

impl View<'_> {
    #[inline]
    fn statics(&self) -> Option<&World> {
        self.scope.key.is_empty().then_some(&self.scope.level)
    }

    #[inline]
    pub fn overlapping(&self, min: DVec3, max: DVec3, mut visit: impl FnMut(ContainerRef)) {
        if let Some(world) = self.statics() {
            world.overlapping(min, max, |index| visit(ContainerRef::Static(index)));
        }
        if self.scope.tree.size() > 0 {
            let found =
                self.scope.tree.locate_in_envelope_intersecting(AABB::from_corners(min.into(), max.into()));
            found.for_each(|leaf| visit(ContainerRef::Runtime(leaf.data)));
        }
    }
}

impl Layout for View<'_> {
    type Id = ContainerRef;

    fn around(&self, point: DVec3, mut visit: impl FnMut(ContainerRef, &Container) -> f64) {
        let mut reach = f64::INFINITY;
        if let Some(world) = self.statics() {
            world.around(point, |index, container| {
                reach = visit(ContainerRef::Static(index), container);
                reach
            });
        }
        if self.scope.tree.size() == 0 {
            return;
        }
        // The tree cannot order distances that are not numbers.
        let point = if point.is_finite() { point } else { DVec3::ZERO };
        for (leaf, squared) in self.scope.tree.nearest_neighbor_iter_with_distance_2(point.into()) {
            if squared.sqrt() > reach {
                return;
            }
            reach =
                visit(ContainerRef::Runtime(leaf.data), self.atlas.runtime[&leaf.data].source.container());
        }
    }
}
