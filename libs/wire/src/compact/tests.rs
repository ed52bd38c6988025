use glam::{Quat, Vec3};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::*;

/// One entity, and the messages that say where it is.
#[derive(Default)]
struct Sender {
    track: Track,
    transform: Transform,
    epoch: u32,
}

impl Sender {
    /// The compact message, and the pose that protocol 30 would have given.
    fn send(&mut self, tick: Tick) -> (Vec<u8>, Transform) {
        let header = EntryHeader {
            net_id: 7,
            epoch: self.epoch,
            container: ContainerRef::None,
            fields: Fields::MOTION,
        };
        let (mut whole, mut packer, mut message, mut exact) =
            <(Vec<u8>, Packer, Vec<u8>, Transform)>::default();
        StateEntry { header, ext: Ext(0), transform: self.transform }.encode(&mut whole);
        let entry: RawEntry = Reader::new(&whole).get().unwrap();
        entry.apply(&mut exact);
        self.track.advance(tick, &entry);
        packer.begin(tick.wire());
        packer.push(Handle(0), self.track.short(), &whole, 500, |_| unreachable!("one entry fits"));
        packer.flush(|bytes| message = bytes.to_vec());
        (message, exact)
    }

    fn fly(&mut self, acceleration: Vec3, spin: Vec3, ticks: i64) {
        let (Transform { position, rotation, velocity, .. }, seconds) =
            (&mut self.transform, ticks as f32 * TICK_SECONDS);
        *velocity += acceleration * seconds;
        *position += *velocity * seconds;
        *rotation = (Quat::from_scaled_axis(spin * seconds) * *rotation).normalize();
    }
}

fn receive(unpacker: &mut Unpacker, message: &[u8]) -> Option<(u32, Transform)> {
    let (mut missing, mut transform) = Default::default();
    let entry = unpacker.unpack(&message[1..], &mut missing).unwrap().entries.iter().next();
    assert_eq!(missing, if entry.is_some() { &[][..] } else { &[MISSING, 0] });
    entry.inspect(|entry| entry.apply(&mut transform)).map(|entry| (entry.header.epoch, transform))
}

/// Of any size from a thousandth to a thousand, or nothing.
fn vector() -> impl Strategy<Value = Vec3> {
    let axis = || prop_oneof![1 => Just(0f32), 3 => -1f32..1.0];
    ([axis(), axis(), axis()], -3f32..3.0).prop_map(|(axes, power)| Vec3::from(axes) * 10f32.powf(power))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(30), failure_persistence: None, ..Default::default() })]

    /// For every message, there is a client that got it and then lost any number of the next.
    #[test]
    fn what_a_client_makes_of_an_entry_is_right_whatever_it_lost(
        legs in prop::collection::vec((vector(), vector(), vector(), 0..24, 1i64..6, 1..20), 1..8),
    ) {
        let (mut sender, mut tick, mut clients) = (Sender::default(), Tick((1 << 32) - 60), Vec::<(Tick, Unpacker)>::new());
        for (acceleration, spin, jump, upset, stride, count) in legs {
            match upset {
                0..3 => sender.transform.position += jump,
                3 => sender.epoch += 1,
                4 => (sender.epoch, tick) = (sender.epoch + 1, Tick(tick.0 - 15)),
                5 => tick = tick + 13,
                6 => sender.transform.position.x = 3e7 - sender.transform.position.x,
                _ => {}
            }
            for _ in 0..count {
                sender.fly(acceleration, spin, stride);
                tick = tick + stride as u64;
                let (message, exact) = sender.send(tick);
                let mut newest = None;
                for (heard, mut client) in clients.iter().rev().take(30).cloned().chain([Default::default()]) {
                    let Some((epoch, got)) = receive(&mut client, &message) else {
                        prop_assert!(!(1..=12).contains(&(tick - heard)), "it had a recent entry");
                        continue;
                    };
                    let slack = exact.position.abs() * f32::EPSILON + 0.005_001;
                    prop_assert!((got.position - exact.position).abs().cmple(slack).all(), "{got:?} for {exact:?}");
                    let slack = exact.velocity.abs() / 1000.0 + 0.038;
                    prop_assert!((got.velocity - exact.velocity).abs().cmple(slack).all(), "{got:?} for {exact:?}");
                    prop_assert_eq!((epoch, got.rotation), (sender.epoch, exact.rotation));
                    newest.get_or_insert(client);
                }
                clients.push((tick, newest.expect("one that lost nothing can use it")));
            }
        }
    }

    #[test]
    fn any_bytes_unpack_or_fail(bodies in prop::collection::vec(prop::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 0..60), 20)) {
        let (mut unpacker, mut sender) = (Unpacker::default(), Sender::default());
        receive(&mut unpacker, &sender.send(Tick(1)).0);
        for (tick, body) in (2u32..).zip(bodies) {
            if let Ok(batch) = unpacker.unpack(&[&tick.to_le_bytes()[..], &body].concat(), &mut Vec::new()) {
                prop_assert_eq!(batch.entries.iter().count(), batch.entries.len());
            }
            prop_assert!(read_missing(&body).into_iter().flatten().all(|handle| handle.0 < Handle::COUNT));
        }
    }
}

#[test]
fn every_handle_round_trips() {
    let (handles, mut bytes) = (Vec::from_iter((0..Handle::COUNT).map(Handle)), Vec::new());
    handles.iter().for_each(|handle| handle.append(&mut bytes));
    assert_eq!(read_missing(&bytes), Ok(handles));
}

/// docs/clients.md has these figures.
#[test]
fn what_kinds_of_motion_cost() {
    // Each gives the acceleration and the spin, from the velocity and the tick.
    let mean_bytes = |velocity: Vec3, steer: fn(Vec3, u64) -> (Vec3, Vec3)| {
        let mut sender =
            Sender { transform: Transform { velocity, ..Transform::default() }, ..Sender::default() };
        let mut size = |tick| {
            let (acceleration, spin) = steer(sender.transform.velocity, tick);
            sender.fly(acceleration, spin, 1);
            sender.send(Tick(100 + tick)).0.len() - 5
        };
        format!("{:.1}", (0..1200).map(&mut size).skip(1).sum::<usize>() as f32 / 1199.0)
    };
    fn turning(velocity: Vec3, spin: Vec3) -> (Vec3, Vec3) {
        (spin.cross(velocity), spin)
    }
    let straight = mean_bytes(Vec3::new(3.0, 0.0, 4.0), |_, _| (Vec3::ZERO, Vec3::ZERO));
    let curving = mean_bytes(Vec3::X * 5.0, |velocity, _| turning(velocity, Vec3::Y * 0.25));
    let dodging = mean_bytes(Vec3::X * 5.0, |velocity, tick| {
        let wanted = Quat::from_rotation_y((mix(tick / 30) % 360) as f32) * Vec3::X * 5.0;
        ((wanted - velocity) / TICK_SECONDS, Vec3::Y * 3.0 * (tick as f32 / 20.0).sin())
    });
    let flying = mean_bytes(Vec3::X * 100.0, |velocity, _| turning(velocity, Vec3::new(0.2, 0.3, 0.3)));
    let tumbling = mean_bytes(Vec3::new(10.0, 98.0, 5.0), |_, _| (Vec3::Y * -9.8, Vec3::new(3.0, 4.0, 5.0)));
    assert_eq!([straight, curving, dodging, flying, tumbling], ["4.0", "6.4", "7.7", "13.9", "11.6"]);
}
