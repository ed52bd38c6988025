//! When an entity changes worker, and when it runs.

use std::time::Duration;

use nebula::glam::Vec3;
use nebula::{EntityId, Safeguards, Spawn};
use nebula_sim::game::Order;
use nebula_sim::{Conditions, Setup, Sim};
use nebula_world::WorldSpec;

use crate::support::*;
use crate::yard::*;

fn epoch_of(sim: &Sim, id: EntityId) -> Option<u32> {
    sim.workers().flat_map(|worker| worker.owned()).find(|(it, ..)| it.id() == id).map(|(_, epoch, _)| epoch)
}

#[test]
fn an_entity_that_jitters_on_a_seam_changes_worker_at_most_once_a_second() {
    for (one_way_ms, amplitude, period) in
        [(0, 0.3, 2), (0, 0.5, 2), (20, 1.0, 7), (40, 3.5, 30), (0, 2.0, 61)]
    {
        let mut yard = Yard::new(Setup { world: WorldSpec::grid(2, 40.0), workers: 4, ..Setup::default() });
        let thing = yard.thing(at(-1.0, -1.0), Vec3::ZERO);
        yard.network.between_workers = Conditions::ms(one_way_ms, 0);
        // Round the corner where all four workers meet.
        for tick in 0..600 {
            let side = |phase| if (tick + phase) % period * 2 < period { amplitude } else { -amplitude };
            let point = at(side(0), side(period / 4) * 0.4);
            yard.queue(thing, move |_, cx| cx.set_position(point));
        }
        let (mut changes, mut epoch) = (Vec::new(), epoch_of(&yard, thing));
        for _ in 0..10_000 {
            yard.step();
            if epoch_of(&yard, thing) > epoch {
                epoch = epoch_of(&yard, thing);
                changes.push(yard.now.mono);
            }
        }
        let shortest = changes.windows(2).map(|pair| pair[1] - pair[0]).min();
        assert_eq!(changes.len() > 3, amplitude > 0.35, "{amplitude} m: {} changes", changes.len());
        assert!(shortest.is_none_or(|gap| gap >= Duration::from_secs(1)), "{amplitude} m: {shortest:?}");
        yard.assert_rules_held();
    }
}

#[test]
fn a_fast_entity_does_not_dwell_in_a_seam_volume_and_a_jolted_one_waits() {
    let mut yard = Yard::new(Setup { world: Setup::row(3, 12.0), workers: 3, ..Setup::default() });
    let dart = yard.thing(at(-60.0, 0.0), Vec3::X * 60.0);
    let mut owners = Vec::new();
    while yard.get(dart).position().x < 10.0 {
        yard.step();
        owners.extend(yard.worker_of(dart).map(String::from));
    }
    owners.dedup();
    assert_eq!(owners, ["c0", "c1", "c2"].map(|container| yard.owner_of(container)));

    let thing = yard.thing(at(-7.0, 3.0), Vec3::ZERO);
    yard.run_ms(1100);
    let deferred = |yard: &Yard| yard.labelled("nebula_handover_deferred_ticks_total", "acceleration");
    for shake in 0..3 {
        yard.queue(thing, move |_, cx| {
            cx.set_position(at(-5.0, 3.0));
            cx.set_velocity(Vec3::Z * [2.0, -2.0, 0.0][shake]);
        });
    }
    yard.run_ms(200);
    assert_eq!((deferred(&yard), yard.worker_of(thing)), (3, Some(&*yard.owner_of("c1"))));
}

#[test]
fn each_rung_of_the_ladder_is_counted_and_none_loses_the_entity() {
    let rungs = |yard: &Yard| {
        ["prewarmed", "late", "cold"].map(|it| yard.labelled("nebula_handover_arrivals_total", it))
    };
    for (prewarm, steps, rung) in [(true, 30, 0), (true, 5, 1), (true, 0, 2), (false, 30, 2)] {
        let safeguards = Safeguards { prewarm, ..Safeguards::default() };
        let mut yard = Yard::new(Setup { safeguards, ..Setup::default() });
        let thing = yard.thing(at(-15.0, 0.0), Vec3::ZERO);
        yard.run_ms(3500);
        let mut expected = rungs(&yard);
        expected[rung] += 1;
        (0..steps).for_each(|_| yard.queue(thing, |_, cx| cx.set_position(at(-1.0, 0.0))));
        yard.act(thing, |_, cx| cx.set_position(at(1.0, 0.0)));
        yard.run_ms(100);
        assert_eq!(
            (rungs(&yard), yard.worker_of(thing)),
            (expected, Some(&*yard.owner_of("c1"))),
            "{steps} steps"
        );
        yard.assert_rules_held();
    }
}

#[test]
fn a_long_entity_is_ghosted_by_its_extent() {
    let mut yard = Yard::new(Setup { world: Setup::row(2, 100.0), ..Setup::default() });
    let ship = yard.add(Spawn::new(Ship { is_locked: true, ..Ship::default() }, at(-14.0, 0.0)));
    yard.thing(at(-14.0, 30.0), Vec3::ZERO);
    yard.run_ms(3500);
    assert_eq!(
        Vec::from_iter(yard.workers().flat_map(|worker| worker.ghosts()).map(|ghost| ghost.id())),
        [ship]
    );
}

#[test]
fn a_cohesion_group_is_never_split_between_workers() {
    let mut yard = Yard::new(Setup::default());
    let train: Vec<EntityId> = yard.direct(EntityId::default(), |scene| {
        let wagon = |n| {
            Spawn::new(Thing::default(), at(-3.0 - f64::from(n) * 3.0, 0.0))
                .moving(Vec3::X * 10.0)
                .in_group(7)
        };
        (0..4).map(|n| scene.spawn(wagon(n))).collect()
    });
    yard.network.between_workers = Conditions::ms(20, 0);
    while yard.get(train[3]).position().x < 5.0 {
        yard.step();
        assert!(train.iter().all(|wagon| yard.worker_of(*wagon) == yard.worker_of(train[0])));
    }
    assert_eq!(yard.worker_of(train[3]), Some(&*yard.owner_of("c1")));
    yard.assert_rules_held();
}

#[test]
fn an_entity_with_an_interval_runs_seldom_and_covers_the_same_ground() {
    let mut yard = Yard::new(Setup::default());
    let thing = yard.thing(at(-10.0, 0.0), Vec3::X * 5.0);
    yard.act(thing, |_, cx| cx.set_interval(10));
    let (ticks, x) = (yard.diary(thing).ticks, yard.get(thing).position().x);
    yard.run_ms(4000);
    assert_eq!(yard.diary(thing).ticks - ticks, 24);
    assert!((yard.get(thing).position().x - x - 20.0).abs() < 0.01);
    assert_eq!(yard.worker_of(thing), Some(&*yard.owner_of("c1")));
}

#[test]
fn a_sleeper_follows_its_lease_asleep_and_wakes_for_a_timer_or_a_call() {
    let mut yard = Yard::new(Setup::default());
    let [sleeper, caller] = [-10.0, -12.0].map(|x| yard.thing(at(x, 0.0), Vec3::X * 0.1));
    yard.act(sleeper, |thing, cx| {
        thing.alarm.start(cx.tick(), 3.0);
        cx.sleep();
    });
    let (ticks, fell_asleep, other) = (yard.diary(sleeper).ticks, yard.tick(), yard.owner_of("c1"));
    yard.lease("c0", &other);
    yard.join(1);
    yard.run_ms(300);
    assert_eq!((yard.diary(sleeper).ticks, yard.worker_of(sleeper)), (ticks, Some(&*other)));
    let replica = yard.players[0].client.view().replicas().find(|it| it.net_id == sleeper.0).unwrap();
    assert_eq!(replica.transform.velocity, Vec3::ZERO);

    yard.until("the alarm", |sim| {
        sim.entity(sleeper).and_then(|it| it.state::<Thing>()).is_some_and(|it| it.alarms == 1)
    });
    assert_eq!(yard.tick() - fell_asleep, 180);
    yard.act(sleeper, |_, cx| cx.sleep());
    yard.run_ms(500);
    let ticks = yard.diary(sleeper).ticks;
    yard.act(caller, move |_, cx| cx.send(sleeper, &Note(1)));
    yard.run_ms(100);
    assert_eq!((yard.diary(sleeper).ticks, yard.diary(sleeper).notes.len()), (ticks + 6, 1));
}

#[test]
fn an_unseen_entity_sleeps_until_a_player_comes() {
    let mut yard = Yard::new(Setup { world: Setup::row(2, 1000.0), ..Setup::default() });
    let hermit = yard.add(Spawn::new(Hermit::default(), at(600.0, 0.0)));
    yard.join(1);
    let ticks = |sim: &Sim| sim.entity(hermit).unwrap().state::<Hermit>().unwrap().ticks;
    yard.run_ms(2000);
    let asleep_at = ticks(&yard);
    assert!((60..70).contains(&asleep_at), "{asleep_at}");
    yard.players[0].command(Order::Teleport.at(at(590.0, 0.0)));
    yard.until("the player to see it", |sim| sim.players[0].client.view().replicas().len() == 2);
    assert!(yard.until("it to wake", |sim| ticks(sim) > asleep_at).as_millis() < 250);
}
