use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use glam::{DVec3, EulerRot, I64Vec3, Quat, Vec3};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::mesh::MeshMessage;
use crate::*;

fn bytes_of<'a>(value: &impl Wire<'a>) -> Vec<u8> {
    let mut buf = Vec::new();
    Writer::append(&mut buf, |w| value.write(w)).unwrap();
    buf
}

fn hex_of<'a>(value: &impl Wire<'a>) -> String {
    hex::encode(bytes_of(value))
}

/// Mostly zeros and ones, so that lengths are short enough for whole messages to decode.
fn plausible_body() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop_oneof![12 => Just(0u8), 2 => Just(1u8), 1 => any::<u8>()], 0..400)
}

fn rotation() -> impl Strategy<Value = Quat> {
    (-3.1f32..3.1, -1.5f32..1.5, -3.1f32..3.1).prop_map(|(y, x, z)| Quat::from_euler(EulerRot::YXZ, y, x, z))
}

fn degrees_apart(a: Quat, b: Quat) -> f64 {
    let turn = a.as_dquat().normalize().inverse() * b.as_dquat().normalize();
    2.0 * turn.xyz().length().asin().to_degrees()
}

fn entry(fields: Fields, ext: Ext, transform: Transform) -> Vec<u8> {
    let header = EntryHeader { net_id: 7, epoch: 2, container: ContainerRef::Runtime(9), fields };
    let mut buf = Vec::new();
    StateEntry { header, ext, transform }.encode(&mut buf);
    buf
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(30), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_decodes_has_a_stable_encoding(id in 0u8..56, body in plausible_body(), version in 29u16..=30) {
        let bytes = [vec![id], body].concat();
        if let Ok(message) = Message::decode_as(&bytes, version) {
            let once = message.to_vec().unwrap();
            prop_assert_eq!(&Message::decode_as(&once, version).unwrap().to_vec().unwrap(), &once);
        }
    }

    #[test]
    fn nested_blobs_and_mesh_messages_decode_or_fail(kind in 0xFF00u16..0xFF0A, body in plausible_body()) {
        if let Ok(Some(message)) = MeshMessage::parse(&WorkerMessage { kind, payload: &body }) {
            let once = bytes_of(&message);
            prop_assert_eq!(bytes_of(&Reader::new(&once).get::<MeshMessage>().unwrap()), once);
        }
        if let Ok(maps) = MapSection::from_blob(&body) {
            prop_assert!(maps.iter().all(|map| map.ops.iter().count() == map.ops.len()));
        }
        if let Ok(chunks) = SyncChunks::from_blob(&body) {
            prop_assert_eq!(chunks.iter().count(), chunks.len());
        }
    }

    #[test]
    fn every_transform_form_round_trips(fields in any::<u16>(), ext in 0u8..4, rotation in rotation()) {
        let (fields, ext) = (Fields(fields), Ext(ext));
        let sent = Transform {
            position: Vec3::new(1.5, -2.0, 3.25),
            rotation,
            scale: Vec3::new(2.0, 3.0, 4.0),
            velocity: Vec3::new(0.5, 0.0, -5.0),
            angular_velocity: Vec3::new(0.25, 1.0, 0.0),
        };
        let bytes = entry(fields, ext, sent);
        prop_assert!(bytes.len() <= MAX_ENTRY_BYTES);
        let mut reader = Reader::new(&bytes);
        let raw: RawEntry = reader.get().unwrap();
        prop_assert!(reader.remaining().is_empty());

        let mut old = Vec::new();
        Writer::append(&mut old, |w| raw.write_for(29, w)).unwrap();
        let mut reader = Reader::with_version(&old, 29);
        let downgraded: RawEntry = reader.get().unwrap();
        prop_assert!(reader.remaining().is_empty());
        prop_assert_eq!(downgraded.header, raw.header);

        for (raw, spins) in [(raw, ext.has(Ext::ANGULAR_VELOCITY)), (downgraded, false)] {
            let mut got = Transform { rotation, velocity: Vec3::ONE, ..Transform::default() };
            raw.apply(&mut got);
            for axis in 0..3 {
                prop_assert_eq!(got.position[axis], if fields.0 >> axis & 1 != 0 { sent.position[axis] } else { 0.0 });
                prop_assert_eq!(got.scale[axis], if fields.0 >> 6 >> axis & 1 != 0 { sent.scale[axis] } else { 1.0 });
            }
            prop_assert!(degrees_apart(got.rotation, rotation) < 0.4);
            prop_assert_eq!(got.velocity, if fields.has(Fields::VELOCITY) { sent.velocity } else { Vec3::ZERO });
            prop_assert_eq!(got.angular_velocity, if spins { sent.angular_velocity } else { Vec3::ZERO });
        }
    }

    #[test]
    fn compressed_rotations_stay_within_their_error(rotation in rotation()) {
        prop_assert!(degrees_apart(Quat32::from(rotation).into(), rotation) < 0.27);
        prop_assert!(degrees_apart(Quat48::from(rotation).into(), rotation) < 0.009);
    }

    #[test]
    fn a_point_lies_in_its_region(x in -1e9f64..1e9, z in -1e9f64..1e9, shrink in 0i32..9) {
        let point = DVec3::new(x, 5.0, z) / 10f64.powi(shrink);
        prop_assert_eq!(Grid::STANDARD.distance(Grid::STANDARD.region(point), point), 0.0);
    }
}

#[test]
fn all_52_ids_decode_and_no_other_does() {
    let decodes =
        |id: &u8| Message::decode(&[&[*id][..], &[0; 400]].concat()).is_ok_and(|m| m.id() as u8 == *id);
    assert_eq!((0..=255).filter(decodes).collect::<BTreeSet<u8>>(), (1..=52).collect());
}

#[test]
fn every_half_widens_as_the_library_does() {
    for half in (0..=u16::MAX).map(f16::from_bits) {
        let got = from_half3([half; 3]).z;
        assert!(got.to_bits() == half.to_f32().to_bits() || got.is_nan() && half.is_nan(), "{half}");
    }
}

#[test]
fn worked_examples() {
    assert_eq!(hex_of(&Quat32::from(Quat::IDENTITY)), "000208e0");
    assert_eq!(hex_of(&Quat48::from(Quat::IDENTITY)), "007000400020");
    assert_eq!(Quat32::from(Quat::from_xyzw(0.5, 0.5, 0.5, 0.5)).0 >> 30, 0, "a tie picks the earliest");
    assert_eq!(method_hash("RpcRequestUse"), 0x8e01_41ac);
    assert_eq!(pack_region(I64Vec3::new(1, 0, -2)), 0x0000_0400_001F_FFFE);
    assert_eq!(mix(0x0000_0400_001F_FFFE), 0x8661_CB50_0502_B1FB);
    assert_eq!(region_set_hash(&[0]), 0xE220_A839_7B1D_CDAF);
    assert_eq!(
        Tick::at(SystemTime::UNIX_EPOCH + Duration::from_millis(1_793_161_700_450)),
        Tick(1_556_166_027)
    );
}

#[test]
fn euler_angles_turn_about_z_then_x_then_y() {
    let rotation = Quat::from_rotation_y(-0.5) * Quat::from_rotation_x(0.25) * Quat::from_rotation_z(1.0);
    let bytes = entry(Fields::ROTATION, Ext(0), Transform { rotation, ..Transform::default() });
    let degrees: Vec3 = Reader::new(&bytes[bytes.len() - 12..]).get().unwrap();
    assert!(degrees.abs_diff_eq(Vec3::new(14.324, 331.352, 57.296), 0.01), "{degrees}");
}

#[test]
fn strings_count_from_one_and_oversized_ones_write_nothing() {
    assert_eq!(hex_of(&String::new()), "0100");
    assert_eq!(Reader::new(&[0, 0]).get::<String>().unwrap(), "");
    assert_eq!(Reader::new(&[2, 0, 0xff]).get::<String>().unwrap(), "\u{fffd}");
    let mut buf = vec![9];
    assert_eq!(Writer::append(&mut buf, |w| "x".repeat(65_535).write(w)), Err(EncodeError));
    assert_eq!(buf, [9]);
}

#[test]
fn optional_sections_stop_after_the_last_that_holds_something() {
    let bare = bytes_of(&EntitySpawn::default()).len();
    let with = |spawn: EntitySpawn| bytes_of(&spawn).len() - bare;
    assert_eq!(with(EntitySpawn { audience_generation: 1, ..Default::default() }), 6);
    assert_eq!(with(EntitySpawn { maps: Blob32(&[0]), ..Default::default() }), 6 + 5);
    assert_eq!(with(EntitySpawn { driver_client_id: 1, ..Default::default() }), 6 + 4 + 1 + 8);

    let plain = bytes_of(&AuthorityTransfer::default());
    assert_eq!(plain.len(), bare + 19 + 22);
    let slow = AuthorityTransfer { update_interval: Some(4), ..Default::default() };
    let bytes = bytes_of(&slow);
    assert_eq!(hex::encode(&bytes[plain.len()..]), format!("{}ff{}04", "00".repeat(6), "00".repeat(24)));
    assert_eq!(Reader::new(&bytes).get::<AuthorityTransfer>().unwrap(), slow);
}

#[test]
fn short_forms_take_their_defaults() {
    let status = |bytes: &[u8]| Reader::new(bytes).get::<JoinStatus>().unwrap().reason;
    assert_eq!((status(&[1, 0, 0]), status(&[2, 0, 0])), (HoldReason::WORLD_STARTING, HoldReason::NONE));
    assert_eq!(
        Reader::new(&[1, 0, 1]).get::<JoinRejected>().unwrap(),
        JoinRejected { retry: true, ..Default::default() }
    );
    assert_eq!(Reader::new(&[0; 16]).get::<DespawnPlayer>(), Err(DecodeError::Truncated));
}

#[test]
fn claims_past_their_limits_are_rejected() {
    let reads = |count: usize, name: &str, value: &str| {
        let claims = Claims(vec![Claim { name: name.into(), value: value.into() }; count]);
        Reader::new(&bytes_of(&claims)).get::<Claims>().is_ok()
    };
    assert!(reads(16, &"é".repeat(64), &"😀".repeat(128)));
    assert!(!reads(17, "a", ""));
    assert!(!reads(1, "", ""));
    assert!(!reads(1, &"a".repeat(65), ""));
    assert!(!reads(1, "a", &"😀".repeat(129)));
}

#[test]
fn a_batch_keeps_order_and_passes_an_oversized_message_bare() {
    let (mut batcher, mut sent) = (Batcher::default(), Vec::new());
    let huge = vec![24; 70_000];
    for message in [&[24][..], &[24, 1], &huge, &[24, 2]] {
        batcher.push(message, 1100, |bytes| sent.push(bytes.to_vec()));
    }
    batcher.flush(|bytes| sent.push(bytes.to_vec()));
    assert_eq!(sent, [vec![18, 2, 0, 1, 0, 24, 2, 0, 24, 1], huge, vec![18, 1, 0, 2, 0, 24, 2]]);
}

#[test]
fn ticks_survive_the_wrap() {
    let (before, after) = (Tick((1 << 32) - 2), Tick((1 << 32) + 3));
    assert_eq!(Tick::widen(after.wire(), before), after);
    assert_eq!(Tick::widen(before.wire(), after), before);
    assert!((0..200).all(|n| Tick::at((before + n).start()) == before + n));
}

#[test]
fn the_clock_slews_back_and_never_steps_back() {
    let mut now = Now { wall: Tick(1000).start(), ..Now::real() };
    let mut clock = TickClock::new(now);
    now.wall -= Duration::from_millis(500);
    let mut last = clock.tick();
    for _ in 0..1200 {
        now = now + Duration::from_millis(10);
        let tick = clock.advance(now);
        assert!((0..=1).contains(&(tick - last)));
        last = tick;
    }
    assert_eq!(last, Tick::at(now.wall));
}
