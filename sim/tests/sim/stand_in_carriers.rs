//! The real gateway, against workers that tell it of carriers and riders in the most awkward orders.

use nebula_sim::{Setup, Sim};
use nebula_transport::Delivery::Reliable;
use nebula_wire::glam::{DVec3, Quat, Vec3};
use nebula_wire::*;

use crate::stand_in_workers::{PAWN, Stage, THING, spawn};
use crate::support::*;

const SHIP: u64 = 3000;
const SHUTTLE: u64 = 3001;
const RIDER: u64 = 3002;
const C0: ContainerRef = ContainerRef::Static(0);

fn put(net_id: u64, container: ContainerRef, x: f32) -> Message<'static> {
    let (position, rotation) = (Vec3::X * x, Quat::IDENTITY);
    Message::EntitySpawn(EntitySpawn { container, position, rotation, ..spawn(net_id, 1) })
}

fn moving(x: f32, speed: f32) -> Transform {
    Transform { position: Vec3::X * x, velocity: Vec3::X * speed, ..Transform::default() }
}

/// Sends one entry for the present tick.
fn report(
    sim: &mut Sim,
    worker: &str,
    net_id: u64,
    epoch: u32,
    container: ContainerRef,
    transform: Transform,
) {
    let (mut entry, mut packet) = (Vec::new(), StatePacket::default());
    let header = EntryHeader { net_id, epoch, container, fields: Fields::MOTION };
    StateEntry { header, ext: Ext(0), transform }.encode(&mut entry);
    packet.begin(MessageId::WorldState, sim.tick().wire(), 0);
    packet.push(&entry, usize::MAX, |_| {});
    packet.flush(|bytes| sim.puppet_mut(worker).send(Reliable, &Message::decode(bytes).unwrap()));
}

fn next_tick(sim: &mut Sim) {
    let tick = sim.tick();
    sim.until("the next tick", |sim| sim.tick() > tick);
}

/// Spawns as positive ids and despawns as negative ones, in order.
fn comings_and_goings(stage: &Stage) -> Vec<i64> {
    let changes = stage.client().messages().filter_map(|message| match message {
        Message::EntitySpawn(spawn) if spawn.view_seq != 0 => Some(spawn.net_id as i64),
        Message::EntityDespawn(despawn) => Some(-(despawn.net_id as i64)),
        _ => None,
    });
    changes.filter(|id| ![PAWN, THING].contains(&(*id as u64))).collect()
}

#[test]
fn riders_heard_of_first_wait_for_their_carriers_and_leave_before_them() {
    let mut stage = Stage::new();
    stage.say("p2", Reliable, put(RIDER, ContainerRef::Carried(SHUTTLE), 500.0));
    stage.say("p2", Reliable, put(SHUTTLE, ContainerRef::Carried(SHIP), 0.0));
    stage.say("p1", Reliable, put(SHIP, C0, 300.0));
    stage.sim.run_ms(500);
    assert_eq!(comings_and_goings(&stage), [0; 0]);

    // The rider is 600 m away, but only the outermost carrier's distance counts.
    report(&mut stage.sim, "p1", SHIP, 1, C0, moving(100.0, 0.0));
    stage.sim.run_ms(2000);
    assert_eq!(comings_and_goings(&stage), [3000, 3001, 3002]);
    report(&mut stage.sim, "p1", SHIP, 1, C0, moving(-500.0, 0.0));
    stage.sim.run_ms(2000);
    assert_eq!(comings_and_goings(&stage)[3..], [-3002, -3001, -3000]);
}

#[test]
fn boarding_brings_the_carrier_into_view_first_or_takes_the_rider_out_of_it() {
    let mut stage = Stage::new();
    stage.say("p1", Reliable, put(SHIP, C0, 5000.0));
    report(&mut stage.sim, "p1", THING, 5, ContainerRef::Carried(SHIP), moving(0.0, 0.0));
    stage.sim.run_ms(50);
    assert_eq!(comings_and_goings(&stage), [-(THING as i64)]);

    let home = stage.sim.owner_of("c0");
    report(&mut stage.sim, &home, PAWN, 1, ContainerRef::Carried(SHIP), moving(0.0, 0.0));
    stage.sim.run_ms(500);
    let client = stage.client();
    assert!([PAWN, SHIP, THING].iter().all(|id| client.holds(*id)));
    let spawned =
        client.messages().position(|it| matches!(it, Message::EntitySpawn(it) if it.net_id == SHIP));
    let boarded = client.messages().position(|it| matches!(it, Message::WorldState(_)));
    assert!(spawned < boarded, "{spawned:?} {boarded:?}");
    assert!(only!(stage.sim.puppet("p2"), InterestSubscribe).all(|asked| !asked.entities.contains(&PAWN)));
    assert_eq!(only!(stage.sim.puppet(&home), InterestSubscribe).last().unwrap().entities, [SHIP]);
}

#[test]
fn the_riders_of_a_carrier_that_ends_stay_in_view_where_they_were() {
    let mut stage = Stage::new();
    stage.say("p1", Reliable, put(SHIP, C0, 10.0));
    stage.say("p2", Reliable, put(RIDER, ContainerRef::Carried(SHIP), 2.0));
    let despawn = EntityDespawn { net_id: SHIP, epoch: 1, ..Default::default() };
    let heard = stage.say("p1", Reliable, Message::EntityDespawn(despawn));
    let [Message::WorldState(batch), Message::EntityDespawn(_)] = &heard[..] else { panic!("{heard:?}") };
    let (entry, mut transform) = (batch.entries.iter().next().unwrap(), Transform::default());
    entry.apply(&mut transform);
    assert_eq!((entry.header.container, transform.position.x), (C0, 12.0));

    // The rider's own worker has yet to hear.
    report(&mut stage.sim, "p2", RIDER, 1, ContainerRef::Carried(SHIP), moving(2.0, 1.0));
    stage.sim.run_ms(2000);
    assert_eq!(comings_and_goings(&stage), [3000, 3002, -3000]);
}

#[test]
fn two_carriers_said_to_be_inside_each_other_are_shown_once_that_is_over() {
    let mut stage = Stage::new();
    stage.say("p1", Reliable, put(SHIP, C0, 0.0));
    stage.say("p2", Reliable, put(SHUTTLE, ContainerRef::Carried(SHIP), 0.0));
    report(&mut stage.sim, "p1", SHIP, 1, ContainerRef::Carried(SHUTTLE), moving(0.0, 0.0));
    stage.sim.run_ms(500);
    report(&mut stage.sim, "p2", SHUTTLE, 1, C0, moving(0.0, 0.0));
    stage.sim.run_ms(500);
    assert_eq!(comings_and_goings(&stage), [3000, 3001, -3001, -3000, 3001, 3000]);
}

#[test]
fn a_fast_entity_is_sent_every_four_metres_whatever_its_tier() {
    let updates = |speed| {
        let mut stage = Stage::new();
        for _ in 0..150 {
            report(&mut stage.sim, "p1", THING, 5, C0, moving(100.0, speed));
            next_tick(&mut stage.sim);
        }
        let last = only!(stage.client(), WorldState).last().unwrap().tick;
        only!(stage.client(), WorldState).filter(|batch| last - batch.tick < 120).count()
    };
    assert_eq!([5.0, 50.0, 1000.0].map(updates), [10, 30, 120]);
}

#[test]
fn the_way_ahead_of_a_fast_pawn_is_subscribed_before_it_gets_there() {
    let mut stage = Stage::in_world(Setup { world: Setup::row(2, 1000.0), ..Setup::default() });
    let (home, next) = (stage.sim.owner_of("c0"), stage.sim.owner_of("c1"));
    stage.say(&home, Reliable, put(SHIP, C0, 0.0));
    report(&mut stage.sim, &home, PAWN, 1, ContainerRef::Carried(SHIP), moving(0.0, 0.0));
    stage.sim.run_ms(1000);
    assert!(!stage.sim.puppet(&next).is_linked());

    report(&mut stage.sim, &home, SHIP, 1, C0, moving(64.0, 1000.0));
    stage.sim.run_ms(100);
    let asked = only!(stage.sim.puppet(&next), InterestSubscribe).last().expect("a subscription");
    assert!(asked.add.contains(&Grid::STANDARD.region(DVec3::X * 10.0)) && asked.entities == [SHIP]);
}

#[test]
fn the_stall_at_a_handover_is_how_late_the_new_workers_first_movement_is() {
    let mut stage = Stage::new();
    for (worker, epoch, ticks_after) in [("p1", 5, 1), ("p1", 5, 4), ("p2", 6, 1), ("p2", 6, 1)] {
        report(&mut stage.sim, worker, THING, epoch, C0, moving(0.0, 5.0));
        (0..ticks_after).for_each(|_| next_tick(&mut stage.sim));
    }
    let families = stage.sim.registries().flat_map(|registry| registry.gather());
    let family =
        families.into_iter().find(|it| it.name() == "nebula_gateway_handover_stall_seconds").unwrap();
    let stalls = family.get_metric()[0].get_histogram();
    assert_eq!((stalls.get_sample_count(), (stalls.get_sample_sum() * 60.0).round()), (1, 3.0));
}
