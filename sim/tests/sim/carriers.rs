//! Containers that entities carry.

use nebula::glam::{DVec3, Vec3};
use nebula::{EntityId, Spawn};
use nebula_sim::game::Order;
use nebula_sim::{Conditions, Setup, Sim};
use nebula_wire::ContainerRef;

use crate::support::*;
use crate::yard::*;

fn wide(rooms: usize, size: f64) -> Yard {
    let mut yard =
        Yard::new(Setup { world: Setup::row(rooms, size), workers: rooms as u32, ..Setup::default() });
    yard.network.between_workers = Conditions::ms(20, 0);
    yard
}

fn load(yard: &mut Yard, carrier: EntityId, count: usize) -> Vec<EntityId> {
    yard.direct(carrier, move |scene| {
        let seat = |n: usize| {
            DVec3::new((n % 16) as f64 / 16.0, (n / 256) as f64 / 8.0, (n / 16 % 16) as f64 / 16.0)
        };
        (0..count).map(|n| scene.spawn(Spawn::new(Thing::default(), seat(n)).aboard(carrier))).collect()
    })
}

/// Where each is, as it sees itself.
fn local_positions(yard: &mut Yard, things: &[EntityId]) -> Vec<DVec3> {
    let seen = std::rc::Rc::new(std::cell::RefCell::new(Vec::new()));
    for thing in things {
        let seen = seen.clone();
        yard.act(*thing, move |_, cx| seen.borrow_mut().push(cx.me().position()));
    }
    seen.take()
}

fn is_on(sim: &Sim, ids: &[EntityId], worker: &str) -> bool {
    ids.iter().all(|id| sim.worker_of(*id) == Some(worker))
}

#[test]
fn a_ship_in_a_ship_crosses_with_its_riders_where_they_stood() {
    let mut yard = wide(2, 4000.0);
    yard.network.between_workers = Conditions::ms(20, 3).lossy(0.05);
    let ship =
        yard.add(Spawn::new(Ship { spin: 0.5, ..Ship::default() }, at(-1900.0, 0.0)).moving(Vec3::X * 500.0));
    let boat = yard.direct(ship, move |scene| scene.spawn(Spawn::new(Boat, at(5.0, 5.0)).aboard(ship)));
    let riders = [load(&mut yard, ship, 3), load(&mut yard, boat, 3)].concat();
    let (before, far_side) = (local_positions(&mut yard, &riders), yard.owner_of("c1"));
    let cold = yard.labelled("nebula_handover_arrivals_total", "cold");
    assert!(yard.get(ship).position().x < -600.0);

    yard.until("the crossing", |sim| is_on(sim, &[&riders[..], &[ship, boat]].concat(), &far_side));
    assert_eq!(local_positions(&mut yard, &riders), before);
    let carriers: Vec<_> = riders.iter().map(|rider| yard.get(*rider).carrier().unwrap()).collect();
    assert_eq!((carriers, yard.get(boat).carrier()), ([[ship; 3], [boat; 3]].concat(), Some(ship)));
    assert!(yard.get(riders[5]).world_position().distance(yard.get(ship).position()) < 10.0);
    assert_eq!(yard.labelled("nebula_handover_arrivals_total", "cold"), cold);
    yard.assert_rules_held();
}

#[test]
fn boarding_and_leaving_at_speed_keep_the_velocity_in_the_world() {
    let mut yard = wide(1, 20_000.0);
    let (ship, chaser) = yard.direct(EntityId::default(), |scene| {
        let ship = scene.spawn(Spawn::new(Ship::default(), DVec3::ZERO).moving(Vec3::X * 1000.0));
        (ship, scene.spawn(Spawn::new(Thing::default(), at(-15.0, 0.0)).moving(Vec3::X * 1020.0)))
    });
    let boarded = yard.until("boarding", |sim| sim.entity(chaser).unwrap().carrier() == Some(ship));
    assert!((250..300).contains(&boarded.as_millis()), "{boarded:?}");
    yard.act(chaser, |_, cx| assert!(cx.is_aboard() && cx.me().velocity().distance(Vec3::X * 20.0) < 0.01));
    yard.until("leaving", |sim| sim.entity(chaser).unwrap().carrier().is_none());
    let (chaser, ship) = (yard.get(chaser), yard.get(ship));
    assert!(chaser.velocity().distance(Vec3::X * 1020.0) < 0.01);
    assert!((10.35..10.7).contains(&(chaser.position().x - ship.position().x)));
    assert_eq!(yard.metric("nebula_worker_game_panics_total"), 0);
}

#[test]
fn a_ship_over_the_seam_takes_aboard_what_another_worker_has_unless_it_refuses() {
    for is_locked in [false, true] {
        let mut yard = wide(2, 100.0);
        let ship = yard.add(Spawn::new(Ship { is_locked, ..Ship::default() }, at(-2.0, 0.0)));
        let walker = yard.thing(at(14.0, 0.0), Vec3::X * -5.0);
        yard.until("the walker to be well inside", |sim| sim.entity(walker).unwrap().position().x < 5.0);
        assert_eq!(yard.get(walker).carrier(), (!is_locked).then_some(ship));
        assert_eq!(yard.worker_of(walker) == yard.worker_of(ship), !is_locked);
        yard.assert_rules_held();
    }
}

#[test]
fn an_interior_is_leased_to_a_third_worker_and_entered_and_left_there() {
    let mut yard = wide(3, 400.0);
    let ship = yard.add(Spawn::new(Ship::default(), at(-300.0, 0.0)).moving(Vec3::X * 20.0));
    let riders = load(&mut yard, ship, 5);
    yard.join(1);
    let aboard = yard.get(ship).position() + DVec3::X;
    yard.players[0].command(Order::Teleport.at(aboard));
    let pawn = EntityId(yard.players[0].pawn());
    yard.until("the player to board", |sim| sim.entity(pawn).unwrap().carrier() == Some(ship));
    yard.run_ms(600);
    let (third, before) = (yard.owner_of("c2"), local_positions(&mut yard, &riders));
    yard.lease(&format!("ship#{}", ship.0), &third);
    assert!(is_on(&yard, &riders, &third) && is_on(&yard, &[pawn], &third) && !is_on(&yard, &[ship], &third));

    let middle = yard.owner_of("c1");
    yard.until("the ship to cross", |sim| is_on(sim, &[ship], &middle));
    let boarder = yard.thing(yard.get(ship).position() + at(30.0, 5.0), Vec3::ZERO);
    yard.until("the boarder", |sim| is_on(sim, &[boarder], &third));
    yard.until("it to be left behind", |sim| is_on(sim, &[boarder], &middle));
    yard.run_ms(1500);
    assert!(yard.get(boarder).carrier().is_none() && yard.get(boarder).velocity().length() < 0.01);
    assert!(is_on(&yard, &riders, &third));
    assert_eq!(local_positions(&mut yard, &riders), before);

    let (player, view) = (&yard.players[0], yard.players[0].client.view());
    assert_eq!(view.pawn().unwrap().container, ContainerRef::Carried(ship.0));
    assert_eq!((view.replicas().len(), player.lost, player.pawn_changes), (8, 0, 0));
    yard.assert_rules_held();
}

#[test]
fn a_large_ship_arrives_in_stages_with_its_players_first_and_loses_no_tick() {
    let mut yard = wide(2, 100.0);
    let ship = yard.add(Spawn::new(Ship::default(), at(-25.0, 0.0)).moving(Vec3::X * 10.0));
    let cargo = load(&mut yard, ship, 1500);
    let born = yard.tick();
    yard.join(1);
    let aboard = yard.get(ship).position();
    yard.players[0].command(Order::Teleport.at(aboard));
    let (pawn, far_side) = (EntityId(yard.players[0].pawn()), yard.owner_of("c1"));
    yard.until("the player to cross", |sim| is_on(sim, &[pawn], &far_side));
    let arrived = cargo.iter().filter(|id| is_on(&yard, &[**id], &far_side)).count();
    assert!(is_on(&yard, &[ship], &far_side) && arrived <= 256, "{arrived}");
    let far_worker = yard.workers().find(|worker| worker.owned().any(|(it, ..)| it.id() == ship)).unwrap();
    assert_eq!(far_worker.ghosts().count() + arrived, 1500);

    yard.until("the cargo", |sim| is_on(sim, &cargo[1499..], &far_side));
    yard.run_ms(100);
    let ticks = (yard.tick() - born) as u64;
    cargo.iter().step_by(50).for_each(|id| assert_eq!(yard.diary(*id).ticks, ticks));
    assert!(yard.players[0].longest_silence.as_millis() < 100);
    yard.assert_rules_held();
}

#[test]
fn the_riders_of_a_despawned_ship_fly_on_even_from_a_leased_interior() {
    for is_leased in [false, true] {
        let mut yard = wide(2, 400.0);
        let mut doomed = Ship::default();
        doomed.scuttle.start(yard.tick(), 3.0);
        let ship = yard.add(Spawn::new(doomed, at(-300.0, 0.0)).moving(Vec3::X * 10.0));
        let rider = load(&mut yard, ship, 1)[0];
        if is_leased {
            yard.run_ms(600);
            let other = yard.owner_of("c1");
            yard.lease(&format!("ship#{}", ship.0), &other);
        }
        yard.until("the wreck", |sim| sim.entity(ship).is_none());
        yard.run_ms(1500);
        let (worker, rider) = (yard.worker_of(rider), yard.get(rider));
        assert_eq!(
            (rider.carrier(), rider.velocity(), worker),
            (None, Vec3::X * 10.0, Some(&*yard.owner_of("c0")))
        );
        assert!((rider.position().x + 255.0).abs() < 1.0, "{}", rider.position());
    }
}

#[test]
fn a_rider_of_a_turned_container_keeps_a_millimetre_ten_thousand_kilometres_out() {
    let mut world = Setup::row(2, 100.0);
    world.containers.iter_mut().for_each(|container| container.center[0] += 1e7);
    world.containers[1].rotation = Some([0.0, 90.0, 0.0]);
    let mut yard = Yard::new(Setup { world, ..Setup::default() });
    let (ship, rider, born) = yard.direct(EntityId::default(), |scene| {
        let ship = scene.spawn(Spawn::new(Ship::default(), at(1e7 - 15.0, 0.0)).moving(Vec3::X * 15.0));
        (ship, scene.spawn(Spawn::new(Thing::default(), DVec3::splat(1.2345)).aboard(ship)), scene.tick())
    });
    yard.run_ms(2005);
    assert_eq!(yard.get(ship).container().id, "c1");
    let expected = at(1e7 - 15.0 + (yard.tick() - born) as f64 / 4.0, 0.0) + DVec3::splat(1.2345);
    assert!(yard.get(rider).world_position().distance(expected) < 0.001);
}

#[test]
fn a_teleport_from_a_boat_to_the_deck_of_its_fast_ship_stays_aboard_the_ship() {
    let mut yard = wide(1, 20_000.0);
    let ship = yard.add(Spawn::new(Ship::default(), DVec3::ZERO).moving(Vec3::X * 1000.0));
    let boat = yard.direct(ship, move |scene| scene.spawn(Spawn::new(Boat, at(5.0, 5.0)).aboard(ship)));
    let rider = load(&mut yard, boat, 1)[0];
    yard.act(rider, |_, cx| cx.teleport(at(-8.0, 0.0)));
    yard.run_ms(200);
    assert_eq!((yard.get(rider).carrier(), yard.get(rider).local_position()), (Some(ship), at(-3.0, 5.0)));
}
