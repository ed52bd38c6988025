//! Overlaps, gaps, and boxes that are not where their author thinks.

use std::collections::BTreeSet;

use super::boxes::Block;
use super::{Review, length};
use crate::world::TOUCH_SLACK;
use crate::{Container, ContainerIndex};

/// Wider spaces between containers that are otherwise joined are taken to be meant.
const WIDEST_SLIT: f64 = 4.0;
/// From here on, an `f32` steps by more than a millimetre.
const PRECISE_WITHIN: f64 = 16_384.0;

impl Review<'_> {
    pub(super) fn check_layout(&mut self) {
        // A landscape fills whatever the containers leave.
        let (has_gaps, mut slits) = (self.world.landscape().is_none(), BTreeSet::new());
        for (index, container) in self.world.containers().iter().enumerate() {
            if self.is_full() {
                return;
            }
            self.check_size(index, container);
            self.check_overlaps(index, container);
            if has_gaps {
                self.check_slits(index, container, &mut slits);
            }
        }
        if has_gaps {
            self.check_islands(&slits);
        }
    }

    fn check_size(&mut self, index: usize, container: &Container) {
        let id = &container.id;
        if let Some(parent) = container.parent.map(|parent| &self.world.containers()[usize::from(parent)]) {
            let overhang = Block::from(container).overhang(&parent.into());
            if overhang > TOUCH_SLACK {
                let message = format!(
                    "{id:?} sticks {} out of its parent {:?}; move or shrink it, minding that `center` counts \
                     from the parent's centre",
                    length(overhang),
                    parent.id
                );
                self.warn("OutsideParent", index, "center", message);
            }
        }
        let edge = container.size.max_element() * 0.5;
        if edge > PRECISE_WITHIN {
            let step = length(f64::from((edge as f32).next_up() - edge as f32));
            let message = format!(
                "positions at the edge of {id:?} step by {step}; divide it into containers of at most 32 km"
            );
            self.warn("Imprecise", index, "size", message);
        }
    }

    /// Each pair is told of once, at the container that loses the shared space.
    fn check_overlaps(&mut self, index: usize, container: &Container) {
        let (world, own, id) = (self.world, Block::from(container), &container.id);
        let winners = container.neighbours.iter().filter(|&&other| world.outranks(other, index as u16));
        for &winner in winners {
            let other = &world.containers()[usize::from(winner)];
            let (theirs, other_id) = (Block::from(other), &other.id);
            let depth = -own.separation(&theirs);
            if depth <= TOUCH_SLACK {
                continue;
            }
            let is_meant = other.seam.is_some_and(|seam| seam.between.contains(&(index as u16)))
                || self.descends_from(winner, index as u16);
            if own.overhang(&theirs) <= TOUCH_SLACK && !is_meant {
                let message = format!(
                    "{id:?} overlaps {other_id:?} entirely, so no entity is ever in it; move it, or give it \
                     `parent: {other_id}`"
                );
                self.warn("Overlap", index, "center", message);
            } else if theirs.overhang(&own) > TOUCH_SLACK && !is_meant {
                let message = format!(
                    "{id:?} overlaps {other_id:?} by {}, and {other_id:?} gets what they share; move or shrink \
                     one until they only touch",
                    length(depth)
                );
                self.warn("Overlap", index, "center", message);
            }
        }
    }

    fn descends_from(&self, container: ContainerIndex, ancestor: ContainerIndex) -> bool {
        let parent = |at: &ContainerIndex| self.world.containers()[usize::from(*at)].parent;
        std::iter::successors(Some(container), parent).any(|at| at == ancestor)
    }

    fn check_slits(&mut self, index: usize, container: &Container, slits: &mut BTreeSet<(usize, usize)>) {
        let (world, own) = (self.world, Block::from(container));
        let reach = WIDEST_SLIT.min(own.half.min_element());
        let (min, max) = container.bounds();
        let mut near = Vec::new();
        world.overlapping(min - reach, max + reach, |other| near.push(usize::from(other)));
        near.sort_unstable();
        for at in near {
            let other = &world.containers()[at];
            let width = own.separation(&other.into());
            if !(width > TOUCH_SLACK && width <= reach) {
                continue;
            }
            let Some(middle) = own.between(&other.into(), TOUCH_SLACK) else { continue };
            let mut filled =
                world.containers()[usize::from(world.container_at(middle))].distance(middle) <= 0.0;
            world.solids(middle, middle, |_, solid| filled |= solid.distance(middle) <= 0.0);
            if slits.insert((index.min(at), index.max(at))) && !filled {
                let message = format!(
                    "there is a gap of {} between {:?} and {:?}, which the nearer one gets; extend one to meet \
                     the other, or fill it with a wall",
                    length(width),
                    container.id,
                    other.id
                );
                self.warn("Gap", index, "size", message);
            }
        }
    }

    /// Tells of each group of containers that has no contact with the first container's group.
    fn check_islands(&mut self, slits: &BTreeSet<(usize, usize)>) {
        let containers = self.world.containers();
        let mut contacts: Vec<Vec<usize>> =
            containers.iter().map(|it| it.neighbours.iter().map(|&other| other.into()).collect()).collect();
        let parents = containers.iter().enumerate().filter_map(|(at, it)| Some((at, it.parent?.into())));
        for (a, b) in slits.iter().copied().chain(parents) {
            contacts[a].push(b);
            contacts[b].push(a);
        }
        let mut reached = vec![false; containers.len()];
        let mut mainland = Vec::new();
        for first in 0..containers.len() {
            if self.is_full() || std::mem::replace(&mut reached[first], true) {
                continue;
            }
            let (mut island, mut next) = (vec![first], 0);
            while let Some(&at) = island.get(next) {
                island.extend(contacts[at].iter().filter(|&&it| !std::mem::replace(&mut reached[it], true)));
                next += 1;
            }
            let nearest = |among: &[usize], to: usize| {
                let distance = |at: &usize| containers[*at].distance(containers[to].frame.origin);
                among.iter().copied().min_by(|a, b| distance(a).total_cmp(&distance(b)))
            };
            if let Some(shore) = nearest(&mainland, first) {
                let own = nearest(&island, shore).unwrap_or(first);
                let message = format!(
                    "there is a gap of {} between {:?} and {:?}, and no container joins them; add one, unless \
                     nothing is to travel there",
                    length(Block::from(&containers[own]).separation(&(&containers[shore]).into())),
                    containers[own].id,
                    containers[shore].id
                );
                self.warn("Gap", own, "center", message);
            }
            mainland.extend(island);
        }
    }
}
