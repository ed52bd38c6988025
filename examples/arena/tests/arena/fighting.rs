use std::sync::{Arc, Mutex};

use nebula::glam::{DVec3, Vec3};
use nebula_arena::{Exploded, FIRE, Fired, GRENADE, Grenade, Input, Pawn, Report, Rules};
use nebula_sim::{Harness, Rig};

use crate::support::*;

/// Ada and Bob, 20 m apart on either side of the seam.
fn duel(rig: Rig) -> (Harness, Player, Player) {
    let mut game = rig.start();
    let [ada, bob] = ["Ada", "Bob"].map(|name| game.join::<Pawn>(name));
    game.walk_to(bob, 10.0, 0.0);
    game.walk_to(ada, -10.0, 0.0);
    (game, ada, bob)
}

#[test]
fn four_shots_half_a_second_apart_kill_and_the_same_pawn_returns_in_three_seconds() {
    let shots = Arc::new(Mutex::new(Vec::new()));
    let log = shots.clone();
    let observe = move |report| {
        if let Report::Shot { tick, .. } = report {
            log.lock().unwrap().push(tick);
        }
    };
    let rules = Rules { observer: Some(Arc::new(observe)), ..Rules::default() };
    let (mut game, ada, bob) = duel(Harness::of(move || nebula_arena::game(&rules)).rough());
    let aim = (game.position(bob) - game.position(ada)).as_vec3();
    game.hold(ada, Input { view_tick: game.sim.tick().wire(), ..pressing(FIRE) }.aimed(aim));
    for health in [75.0, 50.0, 25.0, 0.0] {
        game.until("a hit", |game| game.health(bob) == health);
    }
    game.hold(ada, Input::default());
    assert!(shots.lock().unwrap().windows(2).all(|pair| pair[1] - pair[0] == 30));

    let fell_at = game.position(bob);
    game.hold(bob, Input { buttons: FIRE, ..towards(Vec3::Z) }.aimed(-aim));
    game.run(2.5);
    assert!(game.position(bob).distance(fell_at) < 0.001 && game.health(ada) == 100.0);
    game.hold(bob, Input::default());
    let waited = game.until("the respawn", |game| game.health(bob) == 100.0);
    assert!((0.4..0.6).contains(&waited), "{waited}");
    game.run(0.3);
    assert!(game.position(bob).distance(DVec3::new(-20.0, 0.9, 0.0)) <= 5.0);
    assert_eq!((game.state::<Pawn>(ada).kills, game.state::<Pawn>(bob).deaths), (1, 1));
    let counted =
        ["shots", "hits", "deaths"].map(|name| game.sim.metric(&format!("nebula_arena_{name}_total")));
    assert_eq!(counted, [4, 4, 1]);
    assert!(!game.told::<Fired>(bob).is_empty());
}

#[test]
fn a_shot_hits_where_the_player_saw_its_target() {
    let (mut game, ada, bob) = duel(rooms());
    game.hold(bob, towards(Vec3::Z));
    game.run(0.3);
    for (is_rewound, health) in [(true, 75.0), (false, 75.0)] {
        let (seen, seen_at) = (game.position(bob), game.sim.tick());
        game.run(0.25);
        let view_tick = if is_rewound { seen_at } else { game.sim.tick() }.wire();
        game.tap(ada, Input { view_tick, ..pressing(FIRE) }.aimed((seen - game.position(ada)).as_vec3()));
        game.run(0.6);
        assert_eq!(game.health(bob), health);
    }
    assert_eq!(game.sim.metric("nebula_arena_shots_total"), 2);
}

#[test]
fn a_grenade_crosses_the_seam_and_hurts_and_throws_a_pawn() {
    let (mut game, ada, bob) = duel(rooms().rough());
    let stood = game.position(bob);
    game.press_at(ada, GRENADE, stood + DVec3::Y * 9.0);
    game.until("the throw", |game| game.all::<Grenade>().len() == 1);
    game.until("the blast", |game| game.health(bob) < 100.0);
    game.until("the knock", |game| game.position(bob).distance(stood) > 0.5);
    game.until("the grenade to go", |game| game.all::<Grenade>().is_empty());
    assert_eq!((game.health(ada), game.told::<Exploded>(ada).len()), (100.0, 1));
}
