//! Rigid bodies for nebula-mesh workers, on rapier.
//!
//! The entities are the truth, and a [`Simulation`] is only a cache of them: each step is given every body
//! afresh. So a body changes worker, space or kind with no help from here.

mod colliders;
mod level;
mod space;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use glam::{DVec3, Quat, Vec3};
use nebula_world::{Atlas, Shape};

use crate::space::Space;

/// The space of whatever is not aboard a carrier.
pub const WORLD_SPACE: u64 = 0;

/// What a dynamic body is made of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Material {
    /// In kilograms.
    pub mass: f32,
    /// The share of its speed that a bounce keeps. Of two bodies, the bouncier decides.
    pub restitution: f32,
    /// From 0 to 1. Of two bodies, the more slippery decides.
    pub friction: f32,
}

/// Its pose and velocities are in its space.
#[derive(Clone, Copy, Debug)]
pub struct Body {
    /// A hold's own walls have the id of their space, and an identity pose.
    pub id: u64,
    /// Each scope has a world space of its own. It is 0 for the public world, and aboard a carrier.
    pub scope: u64,
    /// [`WORLD_SPACE`], or the id of the carrier. Spaces never touch each other.
    pub space: u64,
    pub shape: &'static [Shape],
    /// None is kinematic: the body goes where it is put, and pushes the dynamic ones.
    pub dynamic: Option<Material>,
    pub position: DVec3,
    pub rotation: Quat,
    pub velocity: Vec3,
    /// In radians a second.
    pub spin: Vec3,
}

pub struct Simulation {
    gravity: DVec3,
    floor: Option<f64>,
    spaces: BTreeMap<(u64, u64), Space>,
}

impl Simulation {
    /// `gravity` is along each space's own axes. `floor` is the height of an endless plane in the world space.
    pub fn new(gravity: Vec3, floor: Option<f64>) -> Self {
        Self { gravity: gravity.as_dvec3(), floor, spaces: BTreeMap::new() }
    }

    /// Advances the dynamic bodies by one tick, and forgets any body that is not listed. A body at rest is left
    /// exactly as it came, with no velocity. The same calls give the same results.
    pub fn step(&mut self, atlas: &Atlas, bodies: &mut [Body]) {
        for body in bodies.iter().filter(|body| body.dynamic.is_some()) {
            let floor = self.floor.filter(|_| body.space == WORLD_SPACE);
            self.spaces.entry((body.scope, body.space)).or_insert_with(|| Space::new(self.gravity, floor));
        }
        for body in bodies.iter() {
            if let Some(space) = self.spaces.get_mut(&(body.scope, body.space)) {
                space.put(body, atlas.level(body.scope));
            }
        }
        self.spaces.retain(|_, space| space.step());
        for body in bodies.iter_mut().filter(|body| body.dynamic.is_some()) {
            self.spaces
                .get_mut(&(body.scope, body.space))
                .expect("a space with a dynamic body is kept")
                .take(body);
        }
    }
}
