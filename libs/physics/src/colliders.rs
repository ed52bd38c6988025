//! Shapes and materials, as rapier wants them.

use glam::DVec3;
use nebula_world::{Form, Shape};
use rapier3d_f64::prelude::{CoefficientCombineRule, ColliderBuilder, SharedShape};

use crate::Material;

/// What is not dynamic leaves friction and bounce to whatever touches it.
const NEUTRAL: Material = Material { mass: 1.0, restitution: 0.0, friction: 1.0 };
/// To rapier, a mass of 0 is an infinite one.
const LEAST_MASS: f32 = 0.001;

pub fn fixed(form: Form) -> ColliderBuilder {
    made_of(geometry(form), NEUTRAL)
}

pub fn floor(height: f64) -> ColliderBuilder {
    made_of(SharedShape::halfspace(DVec3::Y), NEUTRAL).translation(DVec3::Y * height)
}

/// The parts of one body, which share its mass by volume.
pub fn parts(shapes: &[Shape], material: Option<Material>) -> impl Iterator<Item = ColliderBuilder> {
    let material = material.unwrap_or(NEUTRAL);
    let volume: f64 = shapes.iter().map(|shape| geometry(shape.form).mass_properties(1.0).mass()).sum();
    let density = f64::from(material.mass.max(LEAST_MASS)) / volume.max(f64::EPSILON);
    shapes.iter().map(move |shape| {
        made_of(geometry(shape.form), material).density(density).translation(shape.offset.as_dvec3())
    })
}

fn made_of(shape: SharedShape, material: Material) -> ColliderBuilder {
    ColliderBuilder::new(shape)
        .friction(material.friction.into())
        .friction_combine_rule(CoefficientCombineRule::Min)
        .restitution(material.restitution.into())
        .restitution_combine_rule(CoefficientCombineRule::Max)
}

fn geometry(form: Form) -> SharedShape {
    match form {
        Form::Box { size } => {
            let half = size.as_dvec3() / 2.0;
            SharedShape::cuboid(half.x, half.y, half.z)
        }
        Form::Sphere { radius } => SharedShape::ball(radius.into()),
        Form::Capsule { height, radius } => {
            SharedShape::capsule_y((height / 2.0 - radius).max(0.0).into(), radius.into())
        }
    }
}
