//! A dungeon for each party.

use nebula::glam::Vec3;
use nebula_arena::{Crate, FIRE, Input, Pawn};
use nebula_sim::Harness;

use crate::support::*;

fn enter(game: &mut Harness, name: &str, z: f64) -> Player {
    let player = game.join::<Pawn>(name);
    game.walk_to(player, 20.0, 0.0);
    game.walk_to(player, 40.0, z);
    game.hold(player, towards(Vec3::X));
    game.run(1.5);
    game.hold(player, Input::default());
    game.run(0.3);
    player
}

#[test]
fn each_party_has_its_own_and_what_it_leaves_there_is_kept() {
    let mut game = station().start();
    let [ada, bo, cy] = [("[Red] Ada", -9.0), ("[red] Bo", -11.0), ("[blue] Cy", -9.0)]
        .map(|(name, z)| enter(&mut game, name, z));
    assert_eq!(
        [ada, bo, cy].map(|it| game.entity(it).scope()),
        ["dungeon/red", "dungeon/red", "dungeon/blue"]
    );
    let sees = |other: Player| game.view(ada).replica(other.pawn.0).is_some();
    assert!(sees(bo) && !sees(cy));

    let chest = game.all::<Crate>().into_iter().find(|it| it.scope() == "dungeon/red").unwrap().id();
    let placed_at = game.position(chest);
    game.press_at(ada, FIRE, placed_at);
    game.run(3.0);
    let left_at = game.position(chest);
    assert!(left_at.distance(placed_at) > 0.1);
    game.crash();
    game.until("the chest", |game| game.get(chest).is_some());
    assert!(game.position(chest).distance(left_at) < 0.01);
}

#[test]
fn a_crate_bounces_off_a_pawn_that_stands_on_the_other_side() {
    let world = nebula_arena::WORLD.replace("position: [12, -4.6, -1.5]", "position: [-11.5, -4.6, 0]");
    for (blocker_at, scope) in [(43.7, "dungeon/red"), (40.0, "")] {
        let mut game = rooms().world_file(&world).start();
        let [kicker, blocker] = [(); 2].map(|()| game.join_in::<Pawn>("dungeon/red", "[red] Ada"));
        let chest = game.named("chest-1");
        game.walk_to(blocker, -12.5, 1.5);
        game.hold(blocker, towards(Vec3::NEG_X));
        game.until("the crossing", |game| game.entity(blocker).scope().is_empty());
        game.walk_to(blocker, blocker_at, -10.0);
        game.walk_to(kicker, -8.0, 0.0);
        for _ in 0..12 {
            if game.entity(chest).scope().is_empty() {
                break;
            }
            game.press_at(kicker, FIRE, game.position(chest));
            game.run(0.6);
        }
        assert_eq!(game.entity(chest).scope(), scope);
        assert!(scope.is_empty() || game.position(chest).x < -12.3);
    }
}
