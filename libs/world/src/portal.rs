//! The geometry of portals, on which workers, gateways and clients must agree.

use glam::{DQuat, DVec2, DVec3, Vec3Swizzles};
use nebula_wire::PortalRecord;

use crate::Frame;
use crate::shape::box_bounds;

/// A player this near to a portal's face has its link prepared, and sees through it.
pub const PORTAL_REACH: f64 = 24.0;
/// An entity crosses this far past a face, and is stopped this far short of a shut one.
pub const PORTAL_THRESHOLD: f64 = 0.05;
/// An entity this near to a face has a proxy on the other side.
pub const PORTAL_BAND: f64 = 2.0;
/// How far to each side of the other face, and how far beyond it, one sees.
pub const WINDOW_MARGIN: f64 = 30.0;
pub const WINDOW_DEPTH: f64 = 60.0;

/// A portal as its level has it.
#[derive(Clone, Debug, PartialEq)]
pub struct PortalPlan {
    pub id: String,
    /// From the near side.
    pub faces: Faces,
    pub target: Target,
    pub observe_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// Each party has the scope `TEMPLATE/PARTY`.
    Template(String),
    /// Everyone goes to the scope with this key.
    Scope(String),
}

impl Target {
    /// The key of the scope that a party goes to.
    pub fn key_for(&self, party: &str) -> String {
        match self {
            Self::Template(template) => format!("{template}/{party}"),
            Self::Scope(key) => key.clone(),
        }
    }

    /// The party that it takes to the scope with this key, if any. A fixed portal has one party, with no name.
    pub fn party_of<'k>(&self, key: &'k str) -> Option<&'k str> {
        match self {
            Self::Template(template) => key.strip_prefix(template.as_str())?.strip_prefix('/'),
            Self::Scope(fixed) => (fixed == key).then_some(""),
        }
    }
}

/// A portal from one of its sides. What goes in along the +Z of `here` comes out along the +Z of `there`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Faces {
    pub here: Frame,
    pub there: Frame,
    /// Half the aperture's width and height.
    pub half: DVec2,
}

/// What a portal does to a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Passage {
    Missed,
    Crossed,
    /// The step ends at this point, and loses its speed along [`Faces::normal`].
    Stopped(DVec3),
}

impl Faces {
    /// From the near side.
    pub fn of(record: &PortalRecord) -> Self {
        let frame =
            |origin, rotation: glam::Quat| Frame { origin, rotation: rotation.as_dquat().normalize() };
        Self {
            here: frame(record.near_origin, record.near_rotation),
            there: frame(record.far_origin, record.far_rotation),
            half: DVec2::new(record.half_width.into(), record.half_height.into()),
        }
    }

    /// From the other side.
    pub fn reversed(&self) -> Self {
        let about =
            |face: Frame| Frame { rotation: face.rotation * DQuat::from_xyzw(0.0, 1.0, 0.0, 0.0), ..face };
        Self { here: about(self.there), there: about(self.here), half: self.half }
    }

    /// This side's space, as it lies in the other's. It takes points, frames and directions across.
    pub fn mapping(&self) -> Frame {
        let inverse = Frame::IDENTITY.relative_to(&self.here);
        self.there.child(inverse.origin, inverse.rotation)
    }

    /// The way in.
    pub fn normal(&self) -> DVec3 {
        self.here.rotation * DVec3::Z
    }

    /// From a point on this side to the aperture.
    pub fn distance(&self, point: DVec3) -> f64 {
        let local = self.here.to_local_exact(point);
        (local.xy().abs() - self.half).max(DVec2::ZERO).extend(local.z).length()
    }

    /// From behind, a face is not there.
    pub fn step(&self, from: DVec3, to: DVec3, is_open: bool) -> Passage {
        let (from, to) = (self.here.to_local_exact(from), self.here.to_local_exact(to));
        let limit = if is_open { PORTAL_THRESHOLD } else { -PORTAL_THRESHOLD };
        let at_limit = from.lerp(to, ((limit - from.z) / (to.z - from.z)).max(0.0));
        let is_met = from.z < PORTAL_THRESHOLD && to.z >= limit && to.z > from.z && self.frames(at_limit);
        match (is_met, is_open) {
            (false, _) => Passage::Missed,
            (true, true) => Passage::Crossed,
            (true, false) => Passage::Stopped(self.here.to_world_exact(to.with_z(limit))),
        }
    }

    /// How far a ray goes before it enters the aperture, if that is within `range`.
    pub fn cast(&self, origin: DVec3, unit_direction: DVec3, range: f64) -> Option<f64> {
        let (origin, direction) =
            (self.here.to_local_exact(origin), self.here.rotation.conjugate() * unit_direction);
        let distance = (-origin.z / direction.z).max(0.0);
        let is_towards = origin.z < PORTAL_THRESHOLD && direction.z > 0.0;
        (is_towards && distance <= range && self.frames(origin + direction * distance)).then_some(distance)
    }

    /// The corners of a box on this side that holds all that is within `reach` of the aperture.
    pub fn bounds(&self, reach: f64) -> (DVec3, DVec3) {
        box_bounds(&self.here, self.half.extend(0.0) + reach)
    }

    /// The corners of a box on the other side that holds all that is seen from this one.
    pub fn window(&self) -> (DVec3, DVec3) {
        let (frame, half) = self.window_box();
        box_bounds(&frame, half)
    }

    /// Whether a point on the other side is seen from this one.
    pub fn shows(&self, point: DVec3) -> bool {
        let (frame, half) = self.window_box();
        frame.to_local_exact(point).abs().cmple(half).all()
    }

    /// It starts behind the face, so that what has yet to cross is in it.
    fn window_box(&self) -> (Frame, DVec3) {
        let middle = self.there.child(DVec3::Z * (WINDOW_DEPTH - PORTAL_BAND) / 2.0, DQuat::IDENTITY);
        (middle, (self.half + WINDOW_MARGIN).extend((WINDOW_DEPTH + PORTAL_BAND) / 2.0))
    }

    fn frames(&self, local: DVec3) -> bool {
        local.xy().abs().cmple(self.half).all()
    }
}
