//! A player's body.

use nebula_worker::glam::{DVec2, DVec3, Quat, Vec3};
use nebula_worker::{
    Container, Context, Player, Prefab, Scene, Spawn, State, TICK_SECONDS, Value, Wire, Writer,
};

use crate::{BODY_HEIGHT, BODY_RADIUS};

const SPEED: f32 = 5.0;
const FULL_HEALTH: f32 = 100.0;
const SPAWN_RADIUS: f64 = 5.0;
/// As many as fit in the spawn circle without touching.
const SPAWN_SPOTS: u32 = 80;

#[derive(Clone, Copy, Debug, Default, PartialEq, Value)]
pub struct Input {
    /// The direction along the world's axes, at most 1 long.
    pub move_x: f32,
    pub move_z: f32,
    /// Aim in radians. Yaw 0 is +Z and a quarter turn is +X; positive pitch aims down.
    pub yaw: f32,
    pub pitch: f32,
    /// Bit 0 fire, bit 1 jump, bit 2 use. The arena does not act on them.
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

    /// Clients are not trusted to keep to the speed limit, or to send numbers.
    pub fn velocity(&self) -> Vec3 {
        let wish = Vec3::new(self.move_x, 0.0, self.move_z);
        if wish.is_finite() { wish.clamp_length_max(1.0) * SPEED } else { Vec3::ZERO }
    }
}

#[derive(Default, State)]
pub struct Pawn {
    #[state(replicated)]
    pub health: f32,
}

impl Prefab for Pawn {
    const ID: u16 = 0;
    type Input = Input;

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        let input = cx.input();
        cx.set_position(cx.me().position() + (input.velocity() * TICK_SECONDS).as_dvec3());
        cx.set_velocity(input.velocity());
        if input.yaw.is_finite() {
            cx.set_rotation(Quat::from_rotation_y(input.yaw));
        }
    }
}

/// Takes the free spot nearest the container's middle, or any spot if all are taken.
pub fn join(scene: &mut Scene<'_>, _: &Player, container: &Container) -> Spawn<Pawn> {
    let middle = container.frame.origin.with_y(BODY_HEIGHT / 2.0);
    let positions = scene.entities().map(|entity| entity.position());
    let near: Vec<DVec3> = positions.filter(|other| other.distance(middle) < SPAWN_RADIUS + 1.0).collect();
    let is_free = |spot: &DVec3| near.iter().all(|other| other.distance(*spot) >= 2.0 * BODY_RADIUS);
    let free = (0..SPAWN_SPOTS).map(|n| middle + spiral(n.into())).find(is_free);
    let spot = free.unwrap_or_else(|| middle + spiral(f64::from(scene.random()) * f64::from(SPAWN_SPOTS)));
    Spawn::new(Pawn { health: FULL_HEALTH }, spot)
}

/// A sunflower's seeds, which cover a circle evenly from the middle out.
fn spiral(n: f64) -> DVec3 {
    const GOLDEN_ANGLE: f64 = 2.399_963;
    let offset = DVec2::from_angle(n * GOLDEN_ANGLE) * SPAWN_RADIUS * (n / f64::from(SPAWN_SPOTS)).sqrt();
    DVec3::new(offset.x, 0.0, offset.y)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_input_is_21_bytes_and_cannot_beat_the_speed_limit() {
        let input = Input { move_x: 1.0, buttons: 5, view_tick: 7, ..Input::default() };
        assert_eq!(input.to_bytes(), [0, 0, 128, 63, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 5, 7, 0, 0, 0]);
        assert_eq!(Input { move_x: 30.0, move_z: 40.0, ..input }.velocity().length(), SPEED);
        assert_eq!(Input { move_z: f32::NAN, ..input }.velocity(), Vec3::ZERO);
    }
}
