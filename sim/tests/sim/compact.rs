//! Compact state, beside what a client of protocol 30 is told of the same world.

use std::collections::BTreeMap;

use nebula::glam::{DVec3, Vec3};
use nebula::{EntityId, Spawn};
use nebula_client::{Client, Event};
use nebula_sim::{Brain, Conditions, RawClient, Seat, Setup};
use nebula_transport::Delivery;
use nebula_wire::{ContainerRef, Fields, Now, Tick, Transform, compact};

use crate::support::*;
use crate::yard::*;

/// Every sequenced movement that it was told of, by entity, epoch and tick.
#[derive(Default)]
struct Witness(BTreeMap<(u64, u32, u32), (ContainerRef, Transform)>);

impl Brain for Witness {
    fn on_event(&mut self, _: Now, event: Event<'_>) {
        if let Event::Moved { replica, tick, fields } = event
            && !fields.has(Fields::RELIABLE)
        {
            self.0.insert((replica.net_id, replica.epoch, tick), (replica.container, replica.transform));
        }
    }

    fn think(&mut self, _: Now, _: &mut Client) {}
}

/// One of protocol 30, and one with compact state.
fn witnesses(yard: &mut Yard) -> [Seat<Witness>; 2] {
    let seats =
        [false, true].map(|is_compact| yard.seat(Witness::default(), |it| it.compact_state = is_compact));
    yard.until("their pawns", |sim| seats.iter().all(|seat| sim.client(*seat).view().pawn().is_some()));
    seats
}

/// Checks what both were told, and returns the movements that one had rounded.
fn rounded(yard: &Yard, [exact, compact]: [Seat<Witness>; 2]) -> Vec<((u64, u32, u32), ContainerRef)> {
    assert_eq!(yard.client(compact).stats().malformed, 0);
    let both =
        yard.brain(compact).0.iter().filter_map(|(key, got)| Some((key, got, yard.brain(exact).0.get(key)?)));
    let check = |(key, (container, got), (true_container, truth)): (&_, &(_, Transform), &(_, Transform))| {
        let is_right = (container, got.rotation) == (true_container, truth.rotation)
            && got.position.abs_diff_eq(truth.position, 0.0051)
            && got.velocity.abs_diff_eq(truth.velocity, 0.07);
        assert!(is_right, "seed {}, {key:?}: {got:?} for {truth:?}", yard.seed());
        (got != truth).then_some((*key, *container))
    };
    both.filter_map(check).collect()
}

/// Things that tumble to and fro over the seam, some of them in and out of view.
fn tumblers(yard: &mut Yard, speeds: &[f32]) -> Vec<EntityId> {
    let add = |(lane, speed): (usize, &f32)| {
        let thing = Thing { leash: Some(f64::from(*speed) * (1.5 + lane as f64 / 7.0)), ..Thing::default() };
        let id = yard.add(Spawn::new(thing, at(0.0, 7.0 + lane as f64)).moving(Vec3::new(*speed, 0.3, 0.1)));
        yard.act(id, move |_, cx| cx.set_angular_velocity(Vec3::new(0.3, 0.5, 0.1) * lane as f32));
        id
    };
    speeds.iter().enumerate().map(add).collect()
}

#[test]
fn it_agrees_with_protocol_30_through_loss_handovers_carriers_failures_and_the_wrap() {
    for seed in seeds(3) {
        let (start, world) = (Tick((1 << 32) - 700), Setup::row(2, 40.0));
        let mut yard = Yard::new(Setup { seed, start, world, warm: 1, gateways: 2, ..Setup::default() });
        let seats = witnesses(&mut yard);
        tumblers(&mut yard, &[1.3, 2.1, 3.7, 7.3, 31.0, 93.0, 107.0, 119.0]);
        // At the slowest rate tier, every loss is too long to bridge.
        yard.thing(at(30.0, 100.0), Vec3::Y * 0.7);
        let ship =
            yard.add(Spawn::new(Ship { spin: 0.2, ..Ship::default() }, at(-9.0, -22.0)).moving(Vec3::X));
        yard.thing(at(12.0, -3.0), Vec3::Y * 0.7);
        // It floats in at one side of the hold, and out at the other.
        yard.thing(at(-9.0, -38.0), Vec3::new(1.1, 0.1, 3.1));
        yard.network.client_to_gateway = Conditions::ms(20, 25).lossy(0.1);
        yard.network.gateway_to_worker = Conditions::ms(1, 2).lossy(0.03);
        yard.run_ms(5000);
        yard.until("shadows", |sim| sim.is_protected());
        let owner = yard.owner_of("c1");
        yard.kill(&owner);
        yard.run_ms(5000);
        assert!(yard.metric("nebula_gateway_repeated_updates_total") > 0);
        yard.terminate("g1");
        yard.run_ms(5000);

        let rounded = rounded(&yard, seats);
        let [exact, compact] = seats.map(|seat| yard.brain(seat).0.len());
        assert!(
            compact * 10 > exact * 9 && rounded.len() * 3 > compact,
            "{exact} {compact} {}",
            rounded.len()
        );
        assert!(rounded.iter().any(|(_, container)| *container == ContainerRef::Carried(ship.0)));
        assert!(
            rounded.iter().any(|((.., tick), _)| *tick < 700)
                && rounded.iter().any(|((.., tick), _)| *tick > 1 << 31)
        );
        assert!(rounded.iter().any(|((_, epoch, _), _)| *epoch > 16), "none was restored");
    }
}

#[test]
fn a_short_loss_costs_only_what_was_lost_and_a_long_one_a_round_trip_more() {
    let mut yard = Yard::new(Setup { world: Setup::row(1, 60.0), workers: 1, ..Setup::default() });
    yard.network.client_to_gateway = Conditions::ms(25, 0);
    let seats = witnesses(&mut yard);
    yard.thing(at(-10.0, 10.0), Vec3::X * 1.37);
    let mut extra_loss = |ms| {
        yard.run_ms(1000);
        yard.network.client_to_gateway.loss = 1.0;
        yard.run_ms(ms);
        yard.network.client_to_gateway.loss = 0.0;
        yard.run_ms(500);
        yard.brain(seats[0]).0.len() - yard.brain(seats[1]).0.len()
    };
    assert_eq!(extra_loss(180), 0);
    assert!((2..=4).contains(&extra_loss(400)));
    assert!(rounded(&yard, seats).len() > 100);
}

#[test]
fn what_a_player_may_touch_is_exact_and_the_rest_takes_a_fraction_of_the_bytes() {
    let mut yard = Yard::new(Setup { world: Setup::row(1, 60.0), workers: 1, ..Setup::default() });
    let seats = witnesses(&mut yard);
    let near = yard.thing(at(2.0, 2.0), Vec3::Y * 0.37);
    yard.direct(near, |scene| {
        let seat = |n: u32| DVec3::new(f64::from(n % 10), f64::from(n / 10), 10.0);
        (0..100).for_each(|n| _ = scene.spawn(Spawn::new(Thing::default(), seat(n)).moving(Vec3::X * 1.37)));
    });
    yard.run_ms(1000);
    let before = seats.map(|seat| yard.client(seat).stats());
    yard.run_ms(2000);
    let [exact, compact] = [0, 1].map(|it| {
        let (before, after) = (before[it], yard.client(seats[it]).stats());
        (after.bytes - before.bytes) / (after.updates - before.updates)
    });
    assert!(exact > 39 && compact < 8, "{exact} and {compact} bytes for each update");
    assert!(yard.brain(seats[1]).0.keys().any(|(net_id, ..)| *net_id == near.0));
    assert!(rounded(&yard, seats).iter().all(|((net_id, ..), _)| *net_id != near.0));
}

#[test]
fn a_list_of_missing_handles_is_checked_and_limited() {
    let mut yard = Yard::new(Setup::default());
    let (stock, asker) =
        (yard.enter("g1", RawClient::hello()), yard.dial("g1", nebula_transport::Config::client()));
    let hello = nebula_wire::Message::Hello(RawClient::hello()).to_vec().unwrap();
    yard.raw[asker].send_bytes(Delivery::Reliable, [&hello, compact::REQUEST].concat());
    yard.run_ms(500);
    for (client, body) in [(stock, &[0][..]), (asker, &[255]), (asker, &[255, 255, 0])] {
        yard.raw[client].send_bytes(Delivery::Sequenced, [&[compact::MISSING], body].concat());
    }
    yard.run_ms(500);
    (0..150).for_each(|_| yard.raw[asker].send_bytes(Delivery::Sequenced, vec![compact::MISSING, 0]));
    yard.run_ms(100);
    assert_eq!((yard.dropped("malformed_message"), yard.dropped("message_rate")), (2, 30));
}
