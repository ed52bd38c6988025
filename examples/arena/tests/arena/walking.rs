use nebula::glam::{DVec3, Vec3};
use nebula_arena::{Input, JUMP, Npc, Pawn, Rules};
use nebula_sim::Harness;

use crate::support::*;

#[test]
fn a_pawn_walks_at_five_metres_a_second_across_a_seam_and_jumps() {
    let mut game = rooms().start();
    let ada = game.join::<Pawn>("Ada");
    assert!(game.position(ada).abs_diff_eq(DVec3::new(-20.0, 0.9, 0.0), 1e-5));
    game.hold(ada, towards(Vec3::X * 7.0));
    game.run(0.5);
    let from = game.position(ada);
    game.run(6.0);
    assert!(game.position(ada).abs_diff_eq(from + DVec3::X * 30.0, 1e-3), "{}", game.position(ada));

    game.hold(ada, Input::default());
    game.tap(ada, pressing(JUMP));
    game.until("the top of the jump", |game| game.position(ada).y > 2.1);
    game.until("the landing", |game| game.position(ada).y < 0.901);
}

#[test]
fn pawns_block_each_other_across_a_seam_and_one_that_stands_is_not_pushed() {
    let mut game = rooms().start();
    let [ada, bob] = ["Ada", "Bob"].map(|name| game.join::<Pawn>(name));
    game.walk_to(bob, 3.0, 0.0);
    game.walk_to(bob, 0.5, 0.0);
    let stood = game.position(bob);
    for _ in 0..70 {
        game.hold(ada, towards((stood - game.position(ada)).as_vec3().normalize()));
        game.run(0.1);
        assert!(game.position(ada).distance(stood) > 0.799);
    }
    assert!(game.position(ada).distance(stood) < 0.81);
    assert!(game.position(bob).distance(stood) < 0.001);
}

#[test]
fn npcs_wander_inside_the_walls_and_a_move_adds_none() {
    let rules = Rules { npcs: 10, ..Rules::default() };
    let rig = Harness::of(move || nebula_arena::game(&rules));
    let mut game = rig.world_file(nebula_arena::WORLD).churn(1.0).start();
    let places = |game: &Harness| game.all::<Npc>().iter().map(|npc| npc.position()).collect::<Vec<_>>();
    let seeded = places(&game);
    game.run(10.0);
    assert_eq!((seeded.len(), places(&game).len()), (40, 40));
    for (from, to) in seeded.into_iter().zip(places(&game)) {
        assert!(from != to && to.x.abs() <= 46.0 && to.z.abs() <= 20.0, "from {from} to {to}");
    }
}

#[test]
fn a_pawn_starts_beside_a_block_in_the_middle_of_its_container() {
    let world = "
apiVersion: nebula.mesh/v1alpha1
kind: World
metadata: {name: court}
spec:
  containers:
    - {id: court, center: [0, 5, 0], size: [40, 10, 40], geometry: [{center: [0, -4, 0], size: [6, 2, 6]}]}
";
    let mut game = rooms().world_file(world).workers(1).start();
    let ada = game.join::<Pawn>("Ada");
    game.run(1.0);
    let stood = game.position(ada);
    assert!((stood.y - 0.9).abs() < 0.001 && stood.abs().max_element() >= 3.4, "{stood}");
}
