//! What a tick leaves out must make no difference.

use nebula::glam::{DVec3, Vec3};
use nebula::{EntityId, Spawn};
use nebula_sim::game::Order;
use nebula_sim::{Setup, Sim};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::*;
use crate::yard::*;

fn wait_until_parked(yard: &mut Yard, count: u64) {
    yard.until("the sleepers to be parked", |sim| sim.metric("nebula_worker_parked_entities") == count);
}

/// A parked thing at x = 600, in the second of two rooms of 1,000 m.
fn parked() -> (Yard, EntityId) {
    let mut yard = Yard::new(Setup { world: Setup::row(2, 1000.0), ..Setup::default() });
    let sleeper = yard.thing(at(600.0, 0.0), Vec3::ZERO);
    yard.act(sleeper, |thing, cx| {
        thing.notes.push(7);
        cx.sleep();
    });
    wait_until_parked(&mut yard, 1);
    (yard, sleeper)
}

#[test]
fn a_parked_sleeper_is_shown_to_a_player_who_comes_and_to_none_who_has_gone() {
    let (mut yard, sleeper) = parked();
    let ticks = yard.diary(sleeper).ticks;
    yard.join(1);
    let sees = move |sim: &Sim| sim.players[0].client.view().replicas().any(|it| it.net_id == sleeper.0);
    for _visit in 0..2 {
        yard.players[0].command(Order::Teleport.at(at(590.0, 0.0)));
        yard.until("the player to see it", sees);
        yard.run_ms(1000);
        wait_until_parked(&mut yard, 1);
        yard.players[0].command(Order::Teleport.at(at(100.0, 0.0)));
        yard.run_ms(4500);
        assert!(!sees(&yard));
    }
    assert_eq!(yard.diary(sleeper).ticks, ticks);
}

#[test]
fn a_parked_sleeper_boards_a_ship_that_flies_around_it() {
    let (mut yard, sleeper) = parked();
    let ship = yard.add(Spawn::new(Ship::default(), at(570.0, 0.0)).moving(Vec3::X * 30.0));
    yard.until("it to board", |sim| sim.entity(sleeper).unwrap().carrier() == Some(ship));
}

#[test]
fn a_parked_sleeper_outlives_its_worker() {
    let (mut yard, sleeper) = parked();
    let (worker, ticks) = (yard.owner_of("c1"), yard.diary(sleeper).ticks);
    yard.kill(&worker);
    yard.until("it to return", |sim| sim.worker_of(sleeper).is_some_and(|now| now != worker));
    wait_until_parked(&mut yard, 1);
    assert_eq!((yard.diary(sleeper).ticks, &yard.diary(sleeper).notes[..]), (ticks, &[7][..]));
}

#[test]
fn searches_and_rewound_shots_find_what_a_look_at_every_entity_does() {
    let mut yard = Yard::new(Setup { world: Setup::row(1, 2000.0), workers: 1, ..Setup::default() });
    let mut random = Pcg64::seed_from_u64(1);
    let mut flat =
        move |range: f64| at(random.random_range(-range..range), random.random_range(-range..range));
    let spawns: Vec<_> = (0..400)
        .map(|number| (flat(150.0), flat([4.0, 12.0, 90.0][number % 3]).as_vec3()))
        .map(|(position, velocity)| Spawn::new(Thing::default(), position).moving(velocity))
        .collect();
    let things: Vec<EntityId> =
        yard.direct(EntityId::default(), |scene| spawns.into_iter().map(|it| scene.spawn(it)).collect());
    let shooter = yard.thing(DVec3::Y * 50.0, Vec3::ZERO);

    for (round, target) in things.into_iter().take(12).enumerate() {
        let (centre, seen_at, seen) = (flat(100.0), yard.tick(), yard.get(target).position());
        if round % 2 == 0 {
            yard.queue(target, move |_, cx| cx.teleport(centre));
        }
        yard.run_ms(400);
        // From close by and along the ground, or from far above.
        let origin = if round % 4 < 2 { seen + DVec3::X } else { seen + DVec3::new(60.0, 40.0, 70.0) };
        yard.act(shooter, move |_, cx| {
            _ = cx.shoot(origin, seen - origin, 200.0, seen_at.wire(), &Bullet(0))
        });
        yard.run_ms(40);
        assert_eq!(yard.script.hits.take().iter().map(|hit| hit.0).collect::<Vec<_>>(), [target], "{round}");

        let (found, all) = yard.direct(shooter, move |scene| {
            let all = scene.entities().filter(|it| it.position().distance(centre) <= 40.5);
            (scene.near(centre, 40.0).count(), all.count())
        });
        assert!(found == all && all > 0, "{found} of {all}");
    }
}
