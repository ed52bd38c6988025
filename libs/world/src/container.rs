use glam::DVec3;

use crate::shape::{box_bounds, box_distance};
use crate::{Frame, Link, Placed, Trigger};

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
    /// What the game loads before it runs the container.
    pub content: Option<String>,
    pub placed: Vec<Placed>,
    pub triggers: Vec<Trigger>,
    pub links: Vec<Link>,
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
        box_distance(self.frame.to_local_exact(point), self.size * 0.5)
    }

    /// The least and greatest corners of the axis-aligned box around it, in world space.
    #[inline]
    pub fn bounds(&self) -> (DVec3, DVec3) {
        box_bounds(&self.frame, self.size * 0.5)
    }
}
