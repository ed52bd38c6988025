//! How two turned boxes lie to each other.

use glam::{DMat3, DVec3};

use crate::shape::{box_bounds, enter_box};
use crate::{Container, Frame};

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub frame: Frame,
    pub half: DVec3,
}

impl From<&Container> for Block {
    fn from(container: &Container) -> Self {
        Self { frame: container.frame, half: container.size * 0.5 }
    }
}

impl Block {
    /// The width of the widest slab that fits between them, or minus how far one must move to clear the other.
    pub fn separation(&self, other: &Self) -> f64 {
        let seen = other.frame.relative_to(&self.frame);
        let turn = DMat3::from_quat(seen.rotation);
        let theirs = [turn.x_axis, turn.y_axis, turn.z_axis];
        let edges = DVec3::AXES.into_iter().flat_map(|own| theirs.map(|their| own.cross(their)));
        let edges = edges.filter(|axis| axis.length_squared() > 1e-12).map(DVec3::normalize);
        let along = |axis: DVec3| {
            let reach = self.half.dot(axis.abs()) + other.half.dot((turn.transpose() * axis).abs());
            seen.origin.dot(axis).abs() - reach
        };
        DVec3::AXES.into_iter().chain(theirs).chain(edges).map(along).fold(f64::MIN, f64::max)
    }

    /// How far it sticks out of `outer`; at most 0 if it lies within.
    pub fn overhang(&self, outer: &Self) -> f64 {
        let (min, max) = self.bounds_in(outer);
        (max.max(-min) - outer.half).max_element()
    }

    /// The middle of the space between two boxes that face each other, over more than `slack` each way.
    pub fn between(&self, other: &Self, slack: f64) -> Option<DVec3> {
        let (min, max) = other.bounds_in(self);
        let (low, high) = (min.max(-self.half), max.min(self.half));
        let facing = (high - low).cmpgt(DVec3::splat(slack)).bitmask().count_ones() >= 2;
        facing.then(|| self.frame.to_world_exact((low + high) * 0.5))
    }

    /// The nearest point that is `margin` inside, or as far inside as the box is thick.
    pub fn nearest(&self, point: DVec3, margin: f64) -> DVec3 {
        let half = (self.half - margin).max(DVec3::ZERO);
        self.frame.to_world_exact(self.frame.to_local_exact(point).clamp(-half, half))
    }

    /// How far a ray goes before it enters.
    pub fn entry(&self, origin: DVec3, direction: DVec3) -> Option<f64> {
        let direction = self.frame.rotation.conjugate() * direction;
        enter_box(self.frame.to_local_exact(origin), direction, -self.half, self.half)
    }

    /// The length of the line through its middle along `direction`.
    pub fn chord(&self, direction: DVec3) -> f64 {
        2.0 * (self.half / (self.frame.rotation.conjugate() * direction).abs()).min_element()
    }

    fn bounds_in(&self, other: &Self) -> (DVec3, DVec3) {
        box_bounds(&self.frame.relative_to(&other.frame), self.half)
    }
}
