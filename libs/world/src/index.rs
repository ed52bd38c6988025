//! A bounding-volume hierarchy over containers or solids, built once for each world.

use std::cell::Cell;

use glam::DVec3;

use crate::shape::enter_box;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Aabb {
    pub min: DVec3,
    pub max: DVec3,
}

impl Aabb {
    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        self.min.cmple(other.max).all() && other.min.cmple(self.max).all()
    }

    /// Zero inside.
    #[inline]
    pub fn distance(&self, point: DVec3) -> f64 {
        (self.min - point).max(point - self.max).max(DVec3::ZERO).length()
    }

    fn union(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }
}

/// Nodes lie in depth-first order: the first child follows its parent, and the second follows the first's
/// subtree.
#[derive(Clone, Debug)]
struct Node<Id> {
    bounds: Aabb,
    /// The first node after this one's subtree.
    end: u32,
    leaf: Option<Id>,
}

#[derive(Clone, Debug)]
pub(crate) struct SpatialIndex<Id> {
    nodes: Vec<Node<Id>>,
}

impl<Id: Copy + Ord> SpatialIndex<Id> {
    /// Takes the least and greatest corner of each item.
    pub fn new(items: impl Iterator<Item = ((DVec3, DVec3), Id)>) -> Self {
        let mut leaves: Vec<_> = items.map(|((min, max), id)| (Aabb { min, max }, id)).collect();
        let mut index = Self { nodes: Vec::with_capacity(leaves.len() * 2) };
        if !leaves.is_empty() {
            index.build(&mut leaves);
        }
        index
    }

    fn build(&mut self, leaves: &mut [(Aabb, Id)]) {
        let bounds = leaves.iter().fold(leaves[0].0, |all, (one, _)| all.union(*one));
        let end = (self.nodes.len() + leaves.len() * 2 - 1) as u32;
        if let [(_, id)] = leaves {
            return self.nodes.push(Node { bounds, end, leaf: Some(*id) });
        }
        self.nodes.push(Node { bounds, end, leaf: None });

        let centres = leaves.iter().map(|(aabb, _)| (aabb.min + aabb.max) * 0.5);
        let (low, high) =
            centres.fold((DVec3::MAX, DVec3::MIN), |(low, high), centre| (low.min(centre), high.max(centre)));
        let axis = (high - low).max_position();
        let position = |aabb: &Aabb| aabb.min[axis] + aabb.max[axis];
        leaves.sort_unstable_by(|a, b| position(&a.0).total_cmp(&position(&b.0)).then(a.1.cmp(&b.1)));
        let (first, second) = leaves.split_at_mut(leaves.len() / 2);
        self.build(first);
        self.build(second);
    }

    #[inline]
    pub fn overlapping(&self, query: Aabb, visit: impl FnMut(Id)) {
        self.walk(|bounds| bounds.overlaps(&query), visit);
    }

    /// Visits what a ray may meet. `visit` returns how far along the ray the search must still look.
    #[inline]
    pub fn along(&self, origin: DVec3, direction: DVec3, range: f64, mut visit: impl FnMut(Id) -> f64) {
        let range = Cell::new(range);
        let meets = |Aabb { min, max }: &Aabb| {
            enter_box(origin, direction, *min, *max).is_some_and(|distance| distance <= range.get())
        };
        self.walk(meets, |id| range.set(visit(id)));
    }

    #[inline]
    fn walk(&self, wanted: impl Fn(&Aabb) -> bool, mut visit: impl FnMut(Id)) {
        let mut at = 0;
        while let Some(node) = self.nodes.get(at) {
            if !wanted(&node.bounds) {
                at = node.end as usize;
                continue;
            }
            if let Some(id) = node.leaf {
                visit(id);
            }
            at += 1;
        }
    }

    /// Visits the items, of which there must be one, around `point`, the nearer branch first. `visit` returns how far from the point the
    /// search must still look.
    pub fn around(&self, point: DVec3, mut visit: impl FnMut(Id) -> f64) {
        self.descend(0, point, &mut { f64::INFINITY }, &mut visit);
    }

    fn descend(&self, at: usize, point: DVec3, reach: &mut f64, visit: &mut impl FnMut(Id) -> f64) {
        if let Some(id) = self.nodes[at].leaf {
            *reach = visit(id);
            return;
        }
        let mut children = [at + 1, self.nodes[at + 1].end as usize]
            .map(|child| (self.nodes[child].bounds.distance(point), child));
        if children[1].0 < children[0].0 {
            children.swap(0, 1);
        }
        for (distance, child) in children {
            if distance <= *reach {
                self.descend(child, point, reach, visit);
            }
        }
    }
}
