use glam::DVec3;

use crate::shape::{box_bounds, box_distance};
use crate::{Frame, Link, Placed, PortalPlan, Trigger};

/// How far into another container, or into or out of a hold, an entity goes before it belongs there.
pub const HYSTERESIS_METRES: f64 = 0.35;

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
    pub portals: Vec<PortalPlan>,
    /// Its x and z in the landscape, if it is a chunk of one.
    pub chunk: Option<[i64; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seam {
    pub between: [ContainerIndex; 2],
    pub approach_ms: u32,
}

impl Container {
    pub(crate) fn bare(id: String, frame: Frame, size: DVec3) -> Self {
        Self {
            id,
            parent: None,
            depth: 0,
            size,
            spawn: false,
            frame,
            neighbours: Vec::new(),
            seam: None,
            content: None,
            placed: Vec::new(),
            triggers: Vec::new(),
            links: Vec::new(),
            portals: Vec::new(),
            chunk: None,
        }
    }

    /// Of two containers that hold a point, the one of lower rank gets it.
    #[inline]
    pub(crate) fn rank(&self) -> (bool, u8, u64) {
        (self.chunk.is_some(), u8::MAX - self.depth, self.size.element_product().to_bits())
    }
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
