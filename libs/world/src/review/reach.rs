//! Placed entities, triggers and links must keep to their container, or say that they do not.

use std::collections::BTreeSet;

use super::boxes::Block;
use super::{Review, length};
use crate::world::TOUCH_SLACK;
use crate::{ContainerIndex, Form, Link, Trigger};

impl Review<'_> {
    pub(super) fn check_reach(&mut self) {
        let (spec, world) = (self.spec, self.world);
        for (index, (written, container)) in spec.containers.iter().zip(world.containers()).enumerate() {
            let (own, id) = (index as ContainerIndex, &container.id);
            for (item, entity) in container.placed.iter().enumerate() {
                let actual = &world.containers()[usize::from(world.container_at(entity.frame.origin))].id;
                let outside = container.distance(entity.frame.origin);
                let place = match actual == id {
                    false => format!("in {actual:?}"),
                    true if outside > TOUCH_SLACK => format!("{} outside every container", length(outside)),
                    true => continue,
                };
                let message = format!(
                    "{:?} is listed in {id:?} but starts {place}; list it where it starts, minding that \
                     `position` counts from the container's centre",
                    entity.name
                );
                self.warn("Misplaced", index, &format!("entities.{item}.position"), message);
            }
            for (item, (trigger, written)) in container.triggers.iter().zip(&written.triggers).enumerate() {
                if let Some((other, depth)) = self.undeclared(&written.crosses, || self.entered(own, trigger))
                {
                    let message = format!(
                        "the trigger {:?} of {id:?} reaches {depth} into {other:?}, where it sees entities \
                         late; end it at the seam, or add {other:?} to its `crosses`",
                        trigger.name
                    );
                    self.warn("TriggerCrosses", index, &format!("triggers.{item}"), message);
                }
            }
            for (item, (link, written)) in container.links.iter().zip(&written.links).enumerate() {
                if let Some((other, run)) = self.undeclared(&written.crosses, || self.passed(own, link)) {
                    let message = format!(
                        "the link {:?} of {id:?} runs {run} in {other:?}, so an agent can change worker on it; \
                         end it at the seam, or add {other:?} to its `crosses`",
                        link.name
                    );
                    self.warn("LinkCrosses", index, &format!("links.{item}"), message);
                }
            }
        }
    }

    /// The first container that is crossed and not declared, and by how much.
    fn undeclared(
        &self,
        declared: &[String],
        crossed: impl FnOnce() -> Vec<(ContainerIndex, f64)>,
    ) -> Option<(String, String)> {
        if self.is_full() {
            return None;
        }
        let declared: BTreeSet<_> = declared.iter().filter_map(|id| self.world.index_of(id)).collect();
        let (other, metres) = crossed().into_iter().find(|(other, _)| !declared.contains(other))?;
        Some((self.world.containers()[usize::from(other)].id.clone(), length(metres)))
    }

    fn entered(&self, own: ContainerIndex, trigger: &Trigger) -> Vec<(ContainerIndex, f64)> {
        let Form::Box { size } = trigger.volume.form else { unreachable!("a trigger is a box") };
        let volume = Block { frame: trigger.volume.frame, half: size.as_dvec3() * 0.5 };
        let block = |container: ContainerIndex| Block::from(&self.world.containers()[usize::from(container)]);
        let overhang = volume.overhang(&block(own));
        let (min, max) = trigger.volume.bounds();
        let mut entered = Vec::new();
        self.world.overlapping(min, max, |other| {
            let depth = -volume.separation(&block(other));
            // Another container has only what lies outside this one, unless it outranks it.
            let depth = if self.world.outranks(other, own) { depth } else { depth.min(overhang) };
            entered.extend((other != own && depth > TOUCH_SLACK).then_some((other, depth)));
        });
        entered.sort_by_key(|(other, _)| *other);
        entered
    }

    /// Cuts the link wherever it meets a box's surface, and asks whose each piece is.
    fn passed(&self, own: ContainerIndex, link: &Link) -> Vec<(ContainerIndex, f64)> {
        let (direction, total) = (link.to - link.from).normalize_and_length();
        let mut cuts = vec![0.0, total];
        self.world.overlapping(link.from.min(link.to), link.from.max(link.to), |other| {
            let block = Block::from(&self.world.containers()[usize::from(other)]);
            cuts.extend(block.entry(link.from, direction));
            cuts.extend(block.entry(link.to, -direction).map(|distance| total - distance));
        });
        cuts.retain(|cut| (0.0..=total).contains(cut));
        cuts.sort_by(f64::total_cmp);
        let pieces = cuts.windows(2).filter(|ends| ends[1] - ends[0] > TOUCH_SLACK).map(|ends| {
            (self.world.container_at(link.from + direction * (ends[0] + ends[1]) * 0.5), ends[1] - ends[0])
        });
        pieces.filter(|(other, _)| *other != own).collect()
    }
}
