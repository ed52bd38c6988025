//! Boxes, spheres and capsules: what levels and entities are made of.

use glam::{DMat3, DVec3, Vec3};

use crate::Frame;

/// A convex form around its own origin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Box {
        size: Vec3,
    },
    Sphere {
        radius: f32,
    },
    /// Along Y. `height` is from end to end.
    Capsule {
        height: f32,
        radius: f32,
    },
}

/// A form at an offset from an entity's origin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub form: Form,
    pub offset: Vec3,
}

/// A form at a place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Solid {
    pub form: Form,
    pub frame: Frame,
}

impl Form {
    /// Every form is a box, perhaps shrunk to a line or a point, and grown by a radius. Returns half the
    /// box's size, and the radius.
    #[inline]
    fn core(self) -> (DVec3, f64) {
        match self {
            Self::Box { size } => (size.as_dvec3() * 0.5, 0.0),
            Self::Sphere { radius } => (DVec3::ZERO, radius.into()),
            Self::Capsule { height, radius } => {
                (DVec3::Y * f64::from((height * 0.5 - radius).max(0.0)), radius.into())
            }
        }
    }
}

impl Shape {
    pub const fn cuboid(size: Vec3) -> Self {
        Self { form: Form::Box { size }, offset: Vec3::ZERO }
    }

    pub const fn sphere(radius: f32) -> Self {
        Self { form: Form::Sphere { radius }, offset: Vec3::ZERO }
    }

    pub const fn capsule(height: f32, radius: f32) -> Self {
        Self { form: Form::Capsule { height, radius }, offset: Vec3::ZERO }
    }

    pub const fn at(self, offset: Vec3) -> Self {
        Self { offset, ..self }
    }

    /// The radius of the smallest sphere around the entity's origin that holds it.
    pub fn reach(&self) -> f32 {
        let (half, radius) = self.form.core();
        ((self.offset.as_dvec3().abs() + half).length() + radius) as f32
    }

    #[inline]
    pub fn placed(&self, frame: &Frame) -> Solid {
        Solid { form: self.form, frame: Frame { origin: frame.to_world(self.offset), ..*frame } }
    }
}

impl Solid {
    /// How far a ray goes before it meets the solid, if that is within `range`. It is 0 from inside.
    pub fn cast(&self, origin: DVec3, unit_direction: DVec3, range: f64) -> Option<f64> {
        let (origin, direction) =
            (self.frame.to_local_exact(origin), self.frame.rotation.conjugate() * unit_direction);
        let (half, radius) = self.form.core();
        let distance = match self.form {
            Form::Box { .. } => enter_box(origin, direction, -half, half),
            Form::Sphere { .. } => enter_round(origin, direction, radius),
            Form::Capsule { .. } => {
                let side = enter_round(origin.with_y(0.0), direction.with_y(0.0), radius)
                    .filter(|distance| (origin.y + direction.y * distance).abs() <= half.y);
                let ends = [half, -half].map(|end| enter_round(origin - end, direction, radius));
                ends.into_iter().chain([side]).flatten().reduce(f64::min)
            }
        };
        distance.filter(|distance| *distance <= range)
    }

    /// The distance from `point` to the surface, negative inside.
    #[inline]
    pub fn distance(&self, point: DVec3) -> f64 {
        let (half, radius) = self.form.core();
        box_distance(self.frame.to_local_exact(point), half) - radius
    }

    /// The point of the solid that is nearest to `point`: `point` itself, if that is inside.
    pub fn closest(&self, point: DVec3) -> DVec3 {
        let (half, radius) = self.form.core();
        let local = self.frame.to_local_exact(point);
        let core = local.clamp(-half, half);
        if core.distance_squared(local) <= radius * radius {
            return point;
        }
        self.frame.to_world_exact(core + (local - core).normalize() * radius)
    }

    /// The least and greatest corners of the axis-aligned box around it.
    #[inline]
    pub fn bounds(&self) -> (DVec3, DVec3) {
        let (half, radius) = self.form.core();
        let (min, max) = box_bounds(&self.frame, half);
        (min - radius, max + radius)
    }
}

#[inline]
pub(crate) fn box_distance(local: DVec3, half: DVec3) -> f64 {
    let beyond = local.abs() - half;
    let farthest = beyond.max_element();
    if farthest <= 0.0 { farthest } else { beyond.max(DVec3::ZERO).length() }
}

#[inline]
pub(crate) fn box_bounds(frame: &Frame, mut half: DVec3) -> (DVec3, DVec3) {
    if frame.is_rotated() {
        half = DMat3::from_quat(frame.rotation).abs() * half;
    }
    (frame.origin - half, frame.origin + half)
}

/// Where a ray enters an axis-aligned box.
#[inline]
pub(crate) fn enter_box(origin: DVec3, direction: DVec3, min: DVec3, max: DVec3) -> Option<f64> {
    let (mut enter, mut leave) = (0.0, f64::INFINITY);
    for axis in 0..3 {
        let (low, high) = (min[axis] - origin[axis], max[axis] - origin[axis]);
        if direction[axis] != 0.0 {
            let (low, high) = (low / direction[axis], high / direction[axis]);
            (enter, leave) = (low.min(high).max(enter), low.max(high).min(leave));
        } else if low > 0.0 || high < 0.0 {
            return None;
        }
    }
    (enter <= leave).then_some(enter)
}

/// Where a ray comes within `radius` of the origin. With Y taken out of both vectors, that is a cylinder.
fn enter_round(origin: DVec3, direction: DVec3, radius: f64) -> Option<f64> {
    let outside = origin.length_squared() - radius * radius;
    if outside <= 0.0 {
        return Some(0.0);
    }
    let closing = -origin.dot(direction);
    let discriminant = closing * closing - direction.length_squared() * outside;
    (closing > 0.0 && discriminant >= 0.0).then(|| outside / (closing + discriminant.sqrt()))
}
