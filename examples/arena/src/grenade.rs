//! Grenades, which bounce until their fuse ends.

use nebula::glam::{DVec3, Vec3};
use nebula::{Call, Context, EntityId, Game, Hit, Material, Prefab, Shape, Spawn, State, Timer, Value};

use crate::referee::Referee;
use crate::{BODY_HEIGHT, Pawn};

const RADIUS: f32 = 0.1;
const THROW_SPEED: f32 = 12.0;
const FUSE_SECONDS: f32 = 2.0;
const BLAST_RADIUS: f64 = 5.0;

/// What a grenade does to whatever is near it.
#[derive(Value)]
pub struct Blast {
    pub thrower: EntityId,
}

impl Call for Blast {
    const METHOD: &'static str = "Blast";
}

impl Blast {
    /// From 1 at the centre to 0 at the edge.
    pub fn force(hit: &Hit) -> f32 {
        (1.0 - hit.distance / BLAST_RADIUS).max(0.0) as f32
    }

    /// Away and upwards.
    pub fn lift(hit: &Hit) -> Vec3 {
        (hit.direction.as_vec3() + Vec3::Y * 0.5).normalize_or(Vec3::Y)
    }
}

/// Tells clients to draw an explosion where the grenade is.
#[derive(Debug, Value)]
pub struct Exploded;

impl Call for Exploded {
    const METHOD: &'static str = "Exploded";
}

#[derive(Default, State)]
pub struct Grenade {
    thrower: EntityId,
    fuse: Timer,
}

pub fn register(game: Game) -> Game {
    game.prefab::<Grenade>().announces::<Exploded>()
}

impl Prefab for Grenade {
    const ID: u16 = 2;
    const SHAPE: &'static [Shape] = &[Shape::sphere(RADIUS)];
    const MATERIAL: Option<Material> = Some(Material { mass: 0.4, restitution: 0.4, friction: 0.8 });
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        if self.fuse.fired(cx.tick()) {
            cx.blast(cx.me().position(), BLAST_RADIUS, &Blast { thrower: self.thrower });
            cx.tell_all(&Exploded);
            cx.despawn();
        }
    }
}

/// From above the head, where it is inside neither the pawn nor a wall that the pawn touches.
pub fn throw(cx: &mut Context<'_, Pawn>, aim: Vec3) {
    let me = cx.me();
    let mut grenade = Grenade { thrower: me.id(), ..Grenade::default() };
    grenade.fuse.start(cx.tick(), FUSE_SECONDS);
    let hand = me.position() + DVec3::Y * (BODY_HEIGHT / 2.0 + 2.0 * f64::from(RADIUS));
    let spawn = Spawn::new(grenade, hand).moving(me.velocity() + aim * THROW_SPEED);
    cx.spawn(spawn);
    Referee::of(cx).grenades.inc();
}
