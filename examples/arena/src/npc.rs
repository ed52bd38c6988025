//! Harmless wanderers. They turn at walls, and have no shape: pawns and bullets pass through them.

use std::f32::consts::TAU;

use nebula::glam::{DVec3, Quat, Vec3};
use nebula::{Container, Context, Prefab, Scene, Solid, Spawn, State, TICK_SECONDS, Tick};

use crate::{BODY_HEIGHT, BODY_RADIUS};

const SPEED: f32 = 3.0;

#[derive(Default, State)]
pub struct Npc {
    turn_at: Tick,
}

impl Prefab for Npc {
    const ID: u16 = 1;
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        if cx.tick() >= self.turn_at {
            self.turn_at = cx.tick() + 120 + (cx.random() * 360.0) as u64;
            let facing = Quat::from_rotation_y(cx.random() * TAU);
            cx.set_rotation(facing);
            cx.set_velocity(facing * Vec3::Z * SPEED);
        }
        let (me, here) = (cx.me(), cx.me().container());
        let next = me.position() + (me.velocity() * TICK_SECONDS).as_dvec3();
        let mut is_clear = is_over(here, next) || is_over(cx.container_at(next), next);
        // One that was seeded in a wall walks out of it.
        let meets = |solid: &Solid| {
            solid.distance(next) < BODY_RADIUS && solid.distance(me.position()) >= BODY_RADIUS
        };
        cx.solids(next, BODY_RADIUS, |solid| is_clear &= !meets(solid));
        if is_clear {
            cx.set_position(next);
        } else {
            self.turn_at = cx.tick();
        }
    }
}

pub fn spawn(scene: &mut Scene<'_>, container: &Container) {
    let room = (container.size - 2.0 * BODY_RADIUS).max(DVec3::ZERO).as_vec3();
    let local = Vec3::new(scene.random() - 0.5, 0.0, scene.random() - 0.5) * room;
    scene.spawn(Spawn::new(Npc::default(), container.frame.to_world(local).with_y(BODY_HEIGHT / 2.0)));
}

/// Seen from above, since a container need not reach down to the floor.
fn is_over(container: &Container, point: DVec3) -> bool {
    container.distance(point.with_y(container.frame.origin.y)) <= 0.0
}
