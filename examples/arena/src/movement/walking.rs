//! A pawn's movement.

use nebula::glam::{DVec3, Vec3};
use nebula::{Call, Solid, TICK_SECONDS, Value};
use smallvec::SmallVec;

use super::contact::{contact, slide, strides};
use super::{BODY_HEIGHT, BODY_RADIUS, GRAVITY, SPEED, TICK};
use crate::{Input, JUMP};

const HALF_SPINE: f64 = BODY_HEIGHT / 2.0 - BODY_RADIUS;
const JUMP_SPEED: f32 = 5.0;
/// The share of its drift that a pawn on the ground keeps for a tick.
const SKID: f32 = 0.85;
/// Slower drift stops.
const REST_SPEED: f32 = 0.05;
/// A surface is ground if its normal points up by this much.
const LEVEL: f64 = 0.7;
/// The furthest that other pawns move one in a tick.
const MAX_SHOVE: f64 = 0.15;

/// A change of velocity. It is announced ahead of its tick, so that the client predicts it.
#[derive(Clone, Copy, Debug, Value)]
pub struct Knock(pub Vec3);

impl Call for Knock {
    const METHOD: &'static str = "Knock";
}

/// What walking carries from one tick to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Value)]
pub struct Momentum {
    /// The velocity that is not the player's doing: falling, and being thrown.
    pub drift: Vec3,
    pub is_grounded: bool,
    /// The id of the ship that `drift` is relative to, or 0.
    pub ship: u64,
}

/// In the space of the ship that it is aboard, or else the world's.
pub struct Walker {
    pub position: DVec3,
    pub velocity: Vec3,
    pub ship: Option<u64>,
    pub momentum: Momentum,
}

/// What is within [`Walker::reach`], as it stood at the end of the last tick.
#[derive(Default)]
pub struct Obstacles {
    pub solids: SmallVec<[Solid; 12]>,
    pub pawns: SmallVec<[DVec3; 16]>,
}

impl Walker {
    /// Takes in what has happened to it since the last tick.
    pub fn begin_tick(&mut self, knocks: impl IntoIterator<Item = Knock>) {
        let (momentum, ship) = (&mut self.momentum, self.ship.unwrap_or(0));
        if std::mem::replace(&mut momentum.ship, ship) != ship {
            // Whatever its legs cannot account for is the speed of the ship that it has boarded or left.
            momentum.drift = self.velocity - self.velocity.with_y(0.0).clamp_length_max(SPEED);
        }
        for Knock(change) in knocks {
            momentum.drift += change;
            momentum.is_grounded = false;
        }
    }

    /// How far from its centre something can be and still affect this tick.
    pub fn reach(&self) -> f64 {
        BODY_HEIGHT / 2.0 + MAX_SHOVE + f64::from(self.momentum.drift.length() + SPEED + JUMP_SPEED) * TICK
    }
}

pub fn walk(walker: &mut Walker, input: &Input, obstacles: &Obstacles) {
    let (start, momentum) = (walker.position, &mut walker.momentum);
    if std::mem::take(&mut momentum.is_grounded) {
        let skid = momentum.drift.with_y(0.0) * SKID;
        momentum.drift = if skid.length() < REST_SPEED { Vec3::ZERO } else { skid };
        momentum.drift.y = if input.presses(JUMP) { JUMP_SPEED } else { 0.0 };
    }
    momentum.drift.y -= GRAVITY * TICK_SECONDS;

    let mut travel = (input.velocity() + momentum.drift).as_dvec3() * TICK;
    let shoves = obstacles.pawns.iter().map(|other| shove(start - *other, travel));
    travel += shoves.sum::<DVec3>().clamp_length_max(MAX_SHOVE);

    let parts = if obstacles.solids.is_empty() { 1 } else { strides(travel.length(), BODY_RADIUS * 0.9) };
    for _ in 0..parts {
        walker.position += travel / f64::from(parts);
        for solid in &obstacles.solids {
            let Some(touch) = contact(solid, walker.position, HALF_SPINE, BODY_RADIUS) else { continue };
            // Ground holds a pawn straight up, or it would creep down every slope.
            let is_ground = touch.normal.y >= LEVEL;
            let away = if is_ground { DVec3::Y } else { touch.normal };
            walker.position += away * touch.depth / away.dot(touch.normal);
            momentum.drift = slide(momentum.drift.as_dvec3(), away).as_vec3();
            momentum.is_grounded |= is_ground;
        }
        if walker.ship.is_none() && walker.position.y <= BODY_HEIGHT / 2.0 {
            walker.position.y = BODY_HEIGHT / 2.0;
            (momentum.drift.y, momentum.is_grounded) = (0.0, true);
        }
    }
    // Rounding must not give a pawn at rest a velocity.
    let velocity = ((walker.position - start) / TICK).as_vec3();
    walker.velocity = velocity.map(|speed| if speed.abs() < 1e-3 { 0.0 } else { speed });
}

/// What keeps a pawn that is `apart` from another out of it. Both move in the same tick, so each may close only
/// half of their gap, and undoes half of an overlap. A pawn that stands still is therefore never pushed.
fn shove(apart: DVec3, travel: DVec3) -> DVec3 {
    let above = (apart.y.abs() - 2.0 * HALF_SPINE).max(0.0);
    let touching = ((2.0 * BODY_RADIUS).powi(2) - above * above).max(0.0).sqrt();
    let (before, after) = (apart.with_y(0.0), (apart + travel).with_y(0.0));
    let least = ((before.length() + touching) / 2.0).min(2.0 * touching);
    after.normalize_or_zero() * (least - after.length()).max(0.0)
}
