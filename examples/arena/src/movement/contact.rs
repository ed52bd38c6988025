//! Keeping round things out of solids.

use nebula::Solid;
use nebula::glam::DVec3;

/// More than this many parts of one move, and a wall may be passed through.
const MAX_STRIDES: f64 = 64.0;

pub struct Contact {
    /// Away from the solid.
    pub normal: DVec3,
    pub depth: f64,
}

/// How an upright capsule overlaps a solid. `half_spine` is from its centre to the centre of either end.
pub fn contact(solid: &Solid, center: DVec3, half_spine: f64, radius: f64) -> Option<Contact> {
    let nearest = center.with_y(solid.closest(center).y.clamp(center.y - half_spine, center.y + half_spine));
    let depth = radius - solid.distance(nearest);
    (depth > 0.0).then(|| Contact { normal: way_out(solid, nearest), depth })
}

/// The parts to cut a move into, so that none is longer than `stride`.
pub fn strides(distance: f64, stride: f64) -> u32 {
    (distance / stride).ceil().clamp(1.0, MAX_STRIDES) as u32
}

/// What is left of a velocity that slides along a surface.
pub fn slide(velocity: DVec3, normal: DVec3) -> DVec3 {
    velocity - normal * velocity.dot(normal).min(0.0)
}

fn way_out(solid: &Solid, point: DVec3) -> DVec3 {
    (point - solid.closest(point)).try_normalize().unwrap_or_else(|| {
        let slope = |axis: DVec3| solid.distance(point + axis * 0.001) - solid.distance(point);
        DVec3::from(DVec3::AXES.map(slope)).normalize_or(DVec3::Y)
    })
}
