//! The world of the fight: two open halves that meet at x = 0, which is the worst kind of seam.

use std::sync::Arc;

use nebula::{Game, Spawn};
use nebula_arena::{BODY_HEIGHT, Observer, Pawn, Rules};
use nebula_wire::glam::DVec3;
use nebula_world::{ContainerSpec, World, WorldSpec};

pub const SQUAD: usize = 8;
pub const HALVES: [&str; 2] = ["west", "east"];
/// The length of seam that a squad shares, which sets how often its players touch.
pub const FRONT_METRES: f64 = 11.0;
/// Beyond a shot's range and a player's sight.
const SQUAD_SPACING: f64 = 160.0;

pub fn spec(squads: u8) -> WorldSpec {
    let length = f64::from(squads) * SQUAD_SPACING;
    let half = |(id, x): (&str, f64)| ContainerSpec {
        id: id.into(),
        center: [x, 5.0, (length - SQUAD_SPACING) / 2.0],
        size: [40.0, 10.0, length],
        spawn: true,
        ..ContainerSpec::default()
    };
    WorldSpec {
        containers: HALVES.into_iter().zip([-20.0, 20.0]).map(half).collect(),
        ..WorldSpec::default()
    }
}

pub fn world(squads: u8) -> Arc<World> {
    Arc::new(World::new(&spec(squads)).expect("the field is a valid world"))
}

/// The middle of the front of a player's squad, along z.
pub fn front_of(player: usize) -> f64 {
    (player / SQUAD) as f64 * SQUAD_SPACING
}

/// The arena, with players named by number. Shots do no damage, as the dead do not cross seams.
pub fn game(observer: Observer) -> Game {
    let starts = Game::new(|_, player, container| {
        let number: usize = player.name.parse().unwrap_or_default();
        let lane = (number % SQUAD) as f64 / SQUAD as f64 - 0.5;
        let side = container.frame.origin.x.signum();
        Spawn::new(
            Pawn::whole(),
            DVec3::new(3.0 * side, BODY_HEIGHT / 2.0, front_of(number) + lane * FRONT_METRES),
        )
    });
    nebula_arena::furnish(starts, &Rules { damage: 0.0, observer: Some(observer), ..Rules::default() })
}
