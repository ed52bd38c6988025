//! What players send. Clients are not trusted to keep to the limits, or to send numbers.

use nebula::glam::{Quat, Vec3};
use nebula::{Value, Wire, Writer};

use crate::movement::SPEED;

pub const FIRE: u8 = 1 << 0;
pub const JUMP: u8 = 1 << 1;
pub const USE: u8 = 1 << 2;
pub const GRENADE: u8 = 1 << 3;

/// Steers a pawn. Directions are along the world's axes, or the ship's when aboard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Value)]
pub struct Input {
    /// At most 1 long.
    pub move_x: f32,
    pub move_z: f32,
    /// Aim in radians. Yaw 0 is +Z and a quarter turn is +X; positive pitch aims down.
    pub yaw: f32,
    pub pitch: f32,
    /// [`FIRE`], [`JUMP`], [`USE`] and [`GRENADE`].
    pub buttons: u8,
    /// The tick that the player was looking at.
    pub view_tick: u32,
}

impl Input {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(21);
        Writer::append(&mut bytes, |w| self.write(w)).expect("an input has only numbers");
        bytes
    }

    /// The same, aimed along `direction`.
    pub fn aimed(self, direction: Vec3) -> Self {
        let pitch = (-direction.y).atan2(direction.with_y(0.0).length());
        Self { yaw: direction.x.atan2(direction.z), pitch, ..self }
    }

    pub fn presses(&self, button: u8) -> bool {
        self.buttons & button != 0
    }

    pub fn velocity(&self) -> Vec3 {
        within_unit(Vec3::new(self.move_x, 0.0, self.move_z)) * SPEED
    }

    pub fn facing(&self) -> Quat {
        Quat::from_rotation_y(or_zero(self.yaw))
    }

    pub fn aim(&self) -> Vec3 {
        self.facing() * Quat::from_rotation_x(or_zero(self.pitch)) * Vec3::Z
    }
}

/// Steers a ship.
#[derive(Clone, Copy, Debug, Default, PartialEq, Value)]
pub struct Helm {
    /// The share of full speed that is wanted along the ship's own axes, at most 1 long. +Z is ahead.
    pub thrust: Vec3,
    /// From -1 to 1. Positive turns the bow from +Z towards +X.
    pub turn: f32,
    /// Makes full speed 1,000 m/s rather than 20.
    pub boost: bool,
}

impl Helm {
    pub(crate) fn checked(self) -> Self {
        Self { thrust: within_unit(self.thrust), turn: or_zero(self.turn).clamp(-1.0, 1.0), ..self }
    }
}

fn or_zero(number: f32) -> f32 {
    if number.is_finite() { number } else { 0.0 }
}

fn within_unit(vector: Vec3) -> Vec3 {
    if vector.is_finite() { vector.clamp_length_max(1.0) } else { Vec3::ZERO }
}

#[cfg(test)]
mod tests {
    use std::f32::consts::FRAC_PI_2;

    use super::*;

    #[test]
    fn an_input_is_21_bytes_and_cannot_beat_the_speed_limit() {
        let input = Input { move_x: 1.0, buttons: 5, view_tick: 7, ..Input::default() };
        assert_eq!(input.to_bytes(), [0, 0, 128, 63, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 5, 7, 0, 0, 0]);
        assert_eq!(Input { move_x: 30.0, move_z: 40.0, ..input }.velocity().length(), SPEED);
        assert_eq!(Input { move_z: f32::NAN, ..input }.velocity(), Vec3::ZERO);
    }

    #[test]
    fn a_quarter_turn_is_x_and_positive_pitch_is_down() {
        let aim = |yaw, pitch| Input { yaw, pitch, ..Input::default() }.aim();
        assert!(aim(FRAC_PI_2, 0.0).abs_diff_eq(Vec3::X, 1e-6));
        assert!(aim(0.0, FRAC_PI_2).abs_diff_eq(Vec3::NEG_Y, 1e-6));
        assert_eq!(aim(f32::NAN, f32::INFINITY), Vec3::Z);
        let direction = Vec3::new(-3.0, 2.0, -1.0).normalize();
        assert!(Input::default().aimed(direction).aim().abs_diff_eq(direction, 1e-6));
    }
}
