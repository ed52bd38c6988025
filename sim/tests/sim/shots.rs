//! Rewound rays and blasts.

use nebula::glam::{DVec3, Vec3};
use nebula::{EntityId, Spawn, Tick};
use nebula_sim::{Conditions, Setup};
use nebula_world::SolidSpec;

use crate::support::*;
use crate::yard::*;

/// Three rooms of 100 m on a worker each, with a wall across the middle one beyond z = 20.
fn range() -> Yard {
    let mut world = Setup::row(3, 100.0);
    world.geometry.push(SolidSpec {
        center: [0.0, 0.0, 35.0],
        size: Some([1.0, 20.0, 30.0]),
        ..SolidSpec::default()
    });
    let mut yard = Yard::new(Setup { world, workers: 3, ..Setup::default() });
    yard.network.between_workers = Conditions::ms(20, 0);
    yard
}

fn victims(yard: &mut Yard) -> Vec<EntityId> {
    yard.run_ms(600);
    yard.script.hits.take().into_iter().map(|(victim, _)| victim).collect()
}

fn shoot(yard: &mut Yard, shooter: EntityId, target: DVec3, view: Tick) -> Vec<EntityId> {
    yard.act(shooter, move |_, cx| {
        let origin = cx.me().position();
        cx.shoot(origin, target - origin, 500.0, view.wire(), &Bullet(0));
    });
    victims(yard)
}

#[test]
fn a_shot_hits_where_the_victim_was_seen_two_workers_away_though_it_has_been_handed_over_since() {
    let mut yard = range();
    let shooter = yard.thing(at(-140.0, -40.0), Vec3::ZERO);
    for (rewinds, x) in [(true, 48.0), (false, 48.0), (true, 120.0)] {
        let runner = yard.thing(at(x - 10.0, -30.0), Vec3::new(10.0, 0.0, 10.0));
        yard.until("the runner", |sim| sim.entity(runner).unwrap().position().x >= x);
        let (seen_at, seen, worker) =
            (yard.tick(), yard.get(runner).position(), yard.worker_of(runner).map(String::from));
        yard.run_ms(400);
        assert_eq!(yard.worker_of(runner) == worker.as_deref(), x > 50.0);
        let view = if rewinds { seen_at } else { yard.tick() };
        assert_eq!(shoot(&mut yard, shooter, seen, view), Vec::from_iter(rewinds.then_some(runner)));
        yard.act(runner, |_, cx| cx.despawn());
    }
    assert_eq!(yard.labelled("nebula_hit_claims_total", "refuted"), 0);
}

#[test]
fn only_the_first_thing_in_the_way_is_hit_and_a_wall_stops_the_ray() {
    let mut yard = range();
    let [shooter, near, far] = [-140.0, 20.0, 130.0].map(|x| yard.thing(at(x, 0.0), Vec3::ZERO));
    let sheltered = yard.thing(at(130.0, 45.0), Vec3::ZERO);
    let now = |yard: &Yard| yard.tick();
    let view = now(&yard);
    assert_eq!(shoot(&mut yard, shooter, at(130.0, 0.0), view), [near]);
    let view = now(&yard);
    assert_eq!(shoot(&mut yard, far, at(-140.0, 0.0), view), [near]);
    let view = now(&yard);
    assert_eq!(shoot(&mut yard, shooter, at(130.0, 45.0), view), []);
    // A view tick that is nonsense is taken as the oldest that is allowed.
    assert_eq!(shoot(&mut yard, far, at(130.0, 45.0), Tick(0)), [sheltered]);
}

#[test]
fn a_blast_on_a_seam_reaches_each_thing_in_its_radius_once() {
    let mut yard = range();
    let grenade = yard.thing(at(-49.0, 30.0), Vec3::ZERO);
    let inside = [-51.0, -47.0, -90.0, -10.0].map(|x| yard.thing(at(x, 30.0), Vec3::ZERO));
    let _beyond = [-120.0, 5.0].map(|x| yard.thing(at(x, 30.0), Vec3::ZERO));
    yard.act(grenade, |_, cx| {
        cx.blast(cx.me().position(), 60.0, &Bullet(0));
        cx.despawn();
    });
    let mut hit = victims(&mut yard);
    hit.sort_unstable();
    assert_eq!(hit, inside);
}

#[test]
fn passengers_at_a_thousand_metres_a_second_hit_each_other_where_they_stood() {
    let mut yard = Yard::new(Setup { world: Setup::row(2, 4000.0), ..Setup::default() });
    let (shooter, victim) = yard.direct(EntityId::default(), |scene| {
        let ship = scene.spawn(
            Spawn::new(Ship { spin: 1.0, ..Ship::default() }, at(-1000.0, 0.0)).moving(Vec3::X * 1000.0),
        );
        [-8.0, 8.0].map(|x| scene.spawn(Spawn::new(Thing::default(), at(x, 0.0)).aboard(ship))).into()
    });
    yard.run_ms(1200);
    let before_the_seam = Tick(yard.tick().0 - 20);
    yard.act(shooter, move |_, cx| {
        _ = cx.shoot(at(-8.0, 0.0), DVec3::X, 50.0, before_the_seam.wire(), &Bullet(0))
    });
    yard.run_ms(50);
    let [(hit_one, hit)] = yard.script.hits.take()[..] else { panic!("there was not one hit") };
    assert_eq!((hit_one, hit.by), (victim, shooter));
    assert!(hit.point.distance(at(7.5, 0.0)) < 0.001 && hit.direction.distance(DVec3::X) < 0.001, "{hit:?}");
}
