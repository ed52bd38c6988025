//! An orchard. Gardeners walk about and pick the trees, which bear again after a while.

use nebula::glam::{Vec2, Vec3};
use nebula::{Call, Context, EntityId, Game, Prefab, Spawn, State, Timer, Value};

const SPEED: f32 = 5.0;
const REACH: f64 = 2.0;
const RIPENING_SECONDS: f32 = 10.0;

/// What a player sends on each tick.
#[derive(Default, Value)]
pub struct Controls {
    /// Along the world's x and z.
    walk: Vec2,
}

#[derive(Default, State)]
pub struct Gardener {
    #[state(replicated, persistent)]
    apples: u32,
}

impl Prefab for Gardener {
    const ID: u16 = 0;
    type Input = Controls;

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        let walk = cx.input().walk.clamp_length_max(1.0) * SPEED;
        let velocity = Vec3::new(walk.x, 0.0, walk.y);
        let position = cx.me().position() + (velocity * cx.seconds()).as_dvec3();
        cx.set_position(position);
        cx.set_velocity(velocity);

        let ripe = cx.near(position, REACH).find(|it| it.state::<Tree>().is_some_and(|tree| !tree.is_bare));
        if let Some(tree) = ripe.map(|tree| tree.id()) {
            let me = cx.me().id();
            cx.send(tree, &Pick(me));
        }
    }
}

#[derive(Default, State)]
pub struct Tree {
    #[state(replicated)]
    is_bare: bool,
    ripening: Timer,
}

impl Prefab for Tree {
    const ID: u16 = 1;
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        if self.ripening.fired(cx.tick()) {
            self.is_bare = false;
        }
        // A call or the timer wakes it.
        cx.sleep();
    }
}

/// Only a tree can change itself, so it decides who was first.
#[derive(Value)]
struct Pick(EntityId);

impl Call for Pick {
    const METHOD: &'static str = "Pick";
}

#[derive(Value)]
struct Apple;

impl Call for Apple {
    const METHOD: &'static str = "Apple";
}

pub fn game() -> Game {
    Game::new(|_scene, _player, container| {
        Spawn::new(Gardener::default(), container.frame.origin.with_y(0.0))
    })
    .on_place(|_placed| Tree::default())
    .on_message(|tree: &mut Tree, cx, Pick(gardener)| {
        if !tree.is_bare {
            tree.is_bare = true;
            tree.ripening.start(cx.tick(), RIPENING_SECONDS);
            cx.send(gardener, &Apple);
        }
    })
    .on_message(|gardener: &mut Gardener, _cx, Apple| gardener.apples += 1)
}

#[cfg(test)]
mod tests {
    use nebula_sim::Harness;

    use super::*;

    #[test]
    fn a_tree_on_the_seam_gives_one_apple_to_two_gardeners() {
        // Two workers on a bad network, and the fields keep changing hands.
        let mut orchard = Harness::of(game).world_file(include_str!("../world.yaml")).rough().start();
        let gardeners = ["first", "second"].map(|name| orchard.join::<Gardener>(name));
        for gardener in gardeners {
            orchard.hold(gardener, Controls { walk: Vec2::X });
        }
        orchard.until("both to pass it", |orchard| gardeners.iter().all(|it| orchard.position(*it).x > 5.0));
        assert_eq!(gardeners.iter().map(|it| orchard.state::<Gardener>(*it).apples).sum::<u32>(), 1);
    }
}
