use glam::{DMat3, DVec3};

use crate::Frame;

/// A container's position in the world's list, which is also its index on the wire.
pub type ContainerIndex = u16;

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub id: String,
    pub parent: Option<ContainerIndex>,
    /// How many ancestors it has.
    pub depth: u8,
    pub size: DVec3,
    pub spawn: bool,
    pub frame: Frame,
    /// The containers that touch it, hold it or lie in it, in rising order.
    pub neighbours: Vec<ContainerIndex>,
    pub seam: Option<Seam>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seam {
    pub between: [ContainerIndex; 2],
    pub approach_ms: u32,
}

impl Container {
    /// The distance from `point` to the box's surface, negative inside.
    #[inline]
    pub fn distance(&self, point: DVec3) -> f64 {
        let beyond = self.frame.to_local_exact(point).abs() - self.size * 0.5;
        let farthest = beyond.max_element();
        if farthest <= 0.0 { farthest } else { beyond.max(DVec3::ZERO).length() }
    }

    /// The least and greatest corners of the axis-aligned box around it, in world space.
    #[inline]
    pub fn bounds(&self) -> (DVec3, DVec3) {
        let mut half = self.size * 0.5;
        if self.frame.is_rotated() {
            half = DMat3::from_quat(self.frame.rotation).abs() * half;
        }
        (self.frame.origin - half, self.frame.origin + half)
    }
}
