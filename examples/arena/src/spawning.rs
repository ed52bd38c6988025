//! Where pawns start, and start again.

use nebula::glam::{DVec2, DVec3, Vec3};
use nebula::{Container, Context, Player, Scene, Spawn};

use crate::{BODY_HEIGHT, BODY_RADIUS, Pawn};

const SPAWN_RADIUS: f64 = 5.0;
/// As many as fit in the spawn circle without touching.
const SPAWN_SPOTS: u32 = 80;

pub fn join(scene: &mut Scene<'_>, _: &Player, container: &Container) -> Spawn<Pawn> {
    Spawn::new(Pawn::whole(), free_spot(scene, container))
}

/// In the nearest container that players may start in.
pub fn respawn(cx: &mut Context<'_, Pawn>) {
    let fell_at = cx.me().world_position();
    let rank = |container: &Container| (!container.spawn, container.frame.origin.distance(fell_at) as u64);
    let container = cx.containers().iter().min_by_key(|container| rank(container));
    let spot = free_spot(cx, container.expect("a world has a container"));
    cx.teleport(cx.space().to_local_exact(spot));
    cx.set_velocity(Vec3::ZERO);
}

/// The free spot nearest the container's middle, or any spot if all are taken.
fn free_spot(scene: &mut Scene<'_>, container: &Container) -> DVec3 {
    let middle = container.frame.origin.with_y(BODY_HEIGHT / 2.0);
    let positions = scene.entities().map(|entity| entity.world_position());
    let near: Vec<DVec3> = positions.filter(|other| other.distance(middle) < SPAWN_RADIUS + 1.0).collect();
    let is_free = |spot: &DVec3| {
        near.iter().all(|other| other.distance(*spot) >= 2.0 * BODY_RADIUS) && !is_walled(scene, *spot)
    };
    let free = (0..SPAWN_SPOTS).map(|n| middle + spiral(n.into())).find(is_free);
    free.unwrap_or_else(|| middle + spiral(f64::from(scene.random()) * f64::from(SPAWN_SPOTS)))
}

fn is_walled(scene: &Scene<'_>, spot: DVec3) -> bool {
    let (spot, mut touches) = (scene.space().to_local_exact(spot), false);
    scene.solids(spot, BODY_RADIUS, |solid| touches |= solid.distance(spot) < BODY_RADIUS);
    touches
}

/// A sunflower's seeds, which cover a circle evenly from the middle out.
fn spiral(n: f64) -> DVec3 {
    const GOLDEN_ANGLE: f64 = 2.399_963;
    let offset = DVec2::from_angle(n * GOLDEN_ANGLE) * SPAWN_RADIUS * (n / f64::from(SPAWN_SPOTS)).sqrt();
    DVec3::new(offset.x, 0.0, offset.y)
}
