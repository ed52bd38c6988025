//! The built-in world.

use nebula::glam::{DVec3, Vec3};
use nebula_arena::{Crate, Door, FIRE, Helm, Input, Pawn, Ship, USE};

use crate::support::*;

#[test]
fn the_way_between_the_spawn_circles_is_open_and_the_walls_hold() {
    let mut game = station().start();
    let [ada, bob] = ["Ada", "Bob"].map(|name| game.join::<Pawn>(name));
    game.walk_to(ada, -31.0, 6.9);
    game.walk_to(bob, 31.0, -6.9);
    let lanes = [ada, bob].map(|player| game.position(player).z);
    game.hold(ada, towards(Vec3::X));
    game.hold(bob, towards(Vec3::NEG_X));
    game.run(17.0);
    assert!(game.position(ada).abs_diff_eq(DVec3::new(45.1, 0.9, lanes[0]), 0.001), "{}", game.position(ada));
    assert!(
        game.position(bob).abs_diff_eq(DVec3::new(-45.1, 0.9, lanes[1]), 0.001),
        "{}",
        game.position(bob)
    );
}

#[test]
fn a_used_door_shuts_with_its_partner_stops_pawns_and_bullets_and_opens_again() {
    let mut game = station().rough().start();
    let [ada, bob] = ["Ada", "Bob"].map(|name| game.join::<Pawn>(name));
    game.walk_to(ada, -1.0, 7.2);
    game.walk_to(bob, 3.0, -4.0);
    game.tap(ada, pressing(USE));
    let south = game.named("south-door");
    game.until("both leaves to shut", |game| game.position(south).z > -4.001);

    game.hold(bob, towards(Vec3::NEG_X));
    game.run(1.5);
    assert!((game.position(bob).x - 0.5).abs() < 0.001);
    game.walk_to(ada, -3.0, -4.0);
    game.press_at(ada, FIRE, game.position(bob));
    game.run(0.5);
    assert_eq!((game.sim.metric("nebula_arena_shots_total"), game.health(bob)), (1, 100.0));

    game.until("Bob to get through", |game| game.position(bob).x < -1.0);
    assert!(!game.state::<Door>(south).is_shut);
}

#[test]
fn a_crate_blocks_a_pawn_until_it_is_shot_or_kicked() {
    let mut game = station().rough().start();
    let (ada, a_crate) = (game.join::<Pawn>("Ada"), game.named("crate-4"));
    let placed = game.position(a_crate);
    game.walk_to(ada, placed.x, 8.0);
    game.hold(ada, towards(Vec3::Z));
    game.run(1.5);
    game.hold(ada, Input::default());
    assert!((game.position(ada).z - 10.2).abs() < 0.02 && game.position(a_crate).distance(placed) < 0.02);

    game.press_at(ada, FIRE, placed);
    game.until("the bullet to move it", |game| game.position(a_crate).z > placed.z + 0.1);
    game.tap(ada, pressing(USE));
    game.until("the kick to move it", |game| game.position(a_crate).z > placed.z + 1.5);
    assert_eq!(game.all::<Crate>().len(), 7);
}

#[test]
fn a_pilot_flies_a_passenger_over_the_wall_and_the_ship_lands_when_left() {
    let mut game = station().rough().start();
    let ([ada, bob], ship) = (["Ada", "Bob"].map(|name| game.join::<Pawn>(name)), game.only::<Ship>());
    for player in [ada, bob] {
        game.walk_to(player, 15.0, 0.0);
        game.walk_to(player, 15.0, 13.5);
        game.hold(player, towards(Vec3::X));
        game.until("the boarding", |game| game.entity(player).carrier() == Some(ship));
        game.walk_to(player, 0.0, if player.id == ada.id { 0.0 } else { -5.0 });
    }
    game.tap(ada, pressing(USE));
    game.until("the helm", |game| game.entity(ship).driver() == Some(ada.id));
    let stood = game.position_in_space(bob);

    game.drive::<Ship>(ada, ship, Helm { thrust: Vec3::Z, ..Helm::default() });
    game.run(3.0);
    assert!((35.0..35.5).contains(&game.position(ship).x), "the wall let it to {}", game.position(ship));
    game.drive::<Ship>(ada, ship, Helm { thrust: Vec3::Y, ..Helm::default() });
    game.until("some height", |game| game.position(ship).y > 8.0);
    game.drive::<Ship>(ada, ship, Helm { thrust: Vec3::NEG_Z, ..Helm::default() });
    game.until("the hangar", |game| game.position(bob).x < -60.0);
    game.drive::<Ship>(ada, ship, Helm { turn: 1.0, ..Helm::default() });
    game.run(1.0);
    assert!(game.position_in_space(bob).distance(stood) < 0.001);

    game.hold(ada, towards(Vec3::new(0.3, 0.0, -1.0)));
    game.until("the pilot to walk off", |game| game.entity(ada).carrier().is_none());
    game.hold(ada, Input::default());
    game.until("the landing", |game| game.entity(ship).driver().is_none() && game.position(ship).y < 2.001);
    assert_eq!(game.all::<Crate>().iter().filter(|it| it.carrier() == Some(ship)).count(), 3);
    assert_eq!(game.entity(bob).carrier(), Some(ship));
}

#[test]
fn a_ship_lands_when_its_pilot_leaves_the_game() {
    let mut game = station().start();
    let (ada, ship) = (game.join::<Pawn>("Ada"), game.only::<Ship>());
    game.walk_to(ada, 15.0, 0.0);
    game.walk_to(ada, 15.0, 13.5);
    game.hold(ada, towards(Vec3::X));
    game.until("the boarding", |game| game.entity(ada).carrier() == Some(ship));
    game.walk_to(ada, 0.0, 0.0);
    game.tap(ada, pressing(USE));
    game.until("the helm", |game| game.entity(ship).driver() == Some(ada.id));
    game.drive::<Ship>(ada, ship, Helm { thrust: Vec3::Y * 0.2, ..Helm::default() });
    game.until("some height", |game| game.position(ship).y > 4.0);

    game.leave(ada);
    game.run(30.0);
    game.until("the landing", |game| game.entity(ship).driver().is_none() && game.position(ship).y < 2.001);
}
