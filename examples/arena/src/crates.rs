//! Crates, to hide behind, stand on and knock about.

use nebula::glam::Vec3;
use nebula::{Call, Context, Game, Hit, Material, Motion, Prefab, Shape, State, Value};

use crate::grenade::Blast;
use crate::pawn::Bullet;

/// The changes of speed that a bullet, a kick and the centre of a blast make.
const BULLET_PUSH: f32 = 2.0;
const KICK_PUSH: f32 = 5.0;
const BLAST_PUSH: f32 = 12.0;

/// With the direction.
#[derive(Value)]
pub struct Kick(pub Vec3);

impl Call for Kick {
    const METHOD: &'static str = "Kick";
}

#[derive(Default, State)]
pub struct Crate {}

impl Crate {
    pub const SIZE: f32 = 0.8;
}

pub fn register(game: Game) -> Game {
    game.on_message(|_: &mut Crate, cx, Kick(direction)| cx.push(level(direction) * KICK_PUSH))
        .on_hit(|_: &mut Crate, cx, _: Bullet, hit: Hit| {
            cx.push(level(hit.direction.as_vec3()) * BULLET_PUSH)
        })
        .on_hit(|_: &mut Crate, cx, _: Blast, hit: Hit| {
            cx.push(Blast::lift(&hit) * Blast::force(&hit) * BLAST_PUSH)
        })
}

/// A push from above would only press it into the floor.
fn level(direction: Vec3) -> Vec3 {
    direction.with_y(0.0).normalize_or_zero()
}

impl Prefab for Crate {
    const ID: u16 = 3;
    const PERSISTENT: bool = true;
    const SHAPE: &'static [Shape] = &[Shape::cuboid(Vec3::splat(Self::SIZE))];
    const MATERIAL: Option<Material> = Some(Material { mass: 20.0, restitution: 0.1, friction: 0.6 });
    // Clients predict their pawns against it.
    const MOTION: Motion = Motion::STANDARD.precise_rotation();
    type Input = ();

    fn tick(&mut self, _: &mut Context<'_, Self>) {}
}
