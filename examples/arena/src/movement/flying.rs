//! A ship's movement. It stays level, and is stopped by the floor and the level but not by entities.

use std::f32::consts::TAU;

use nebula::glam::{DVec3, Quat, Vec3};
use nebula::{Solid, TICK_SECONDS};

use super::TICK;
use super::contact::{contact, slide, strides};
use crate::{Helm, Ship};

/// Full speed in m/s, and the acceleration towards it.
const CRUISE: (f32, f32) = (20.0, 20.0);
const BOOST: (f32, f32) = (1000.0, 250.0);
/// In radians a second.
pub const TURN_RATE: f32 = 1.0;
/// The hull is taken for a raft of balls, as high as the hold.
const BALL_RADIUS: f64 = Ship::HOLD_SIZE.y as f64 / 2.0;
const BALL_COLUMNS: [f32; 3] = [-3.3, 0.0, 3.3];
const BALL_ROWS: [f32; 6] = [-8.3, -5.0, -1.7, 1.7, 5.0, 8.3];

pub struct Flyer {
    pub position: DVec3,
    pub velocity: Vec3,
    /// As [`Input::yaw`](crate::Input::yaw).
    pub heading: f32,
}

impl Flyer {
    pub fn rotation(&self) -> Quat {
        Quat::from_rotation_y(self.heading)
    }

    /// How far from its centre a solid can be and still affect this tick.
    pub fn reach(&self) -> f64 {
        f64::from(Ship::HOLD_SIZE.length() / 2.0) + f64::from(self.velocity.length() + BOOST.1) * TICK
    }
}

/// A ship stays level, whatever a portal does.
pub fn turned_heading(heading: f32, by: Quat) -> f32 {
    (heading + by.to_euler(nebula::glam::EulerRot::YXZ).0) % TAU
}

pub fn fly(flyer: &mut Flyer, helm: &Helm, solids: &[Solid]) {
    let helm = helm.checked();
    flyer.heading = (flyer.heading + helm.turn * TURN_RATE * TICK_SECONDS) % TAU;
    let rotation = flyer.rotation();
    let full_speed = if helm.boost { BOOST.0 } else { CRUISE.0 };
    let acceleration =
        if helm.boost || flyer.velocity.length() > 2.0 * CRUISE.0 { BOOST.1 } else { CRUISE.1 };
    let wanted = rotation * helm.thrust * full_speed;
    let mut velocity = flyer.velocity.move_towards(wanted, acceleration * TICK_SECONDS).as_dvec3();

    let parts = if solids.is_empty() { 1 } else { strides(velocity.length() * TICK, BALL_RADIUS * 0.9) };
    for _ in 0..parts {
        flyer.position += velocity * TICK / f64::from(parts);
        for solid in solids {
            for ball in BALL_ROWS.iter().flat_map(|z| BALL_COLUMNS.map(|x| Vec3::new(x, 0.0, *z))) {
                let center = flyer.position + (rotation * ball).as_dvec3();
                if let Some(touch) = contact(solid, center, 0.0, BALL_RADIUS) {
                    flyer.position += touch.normal * touch.depth;
                    velocity = slide(velocity, touch.normal);
                }
            }
        }
        // Landed, its deck is level with the floor.
        if flyer.position.y <= BALL_RADIUS {
            (flyer.position.y, velocity) = (BALL_RADIUS, slide(velocity, DVec3::Y));
        }
    }
    flyer.velocity = velocity.as_vec3();
}
