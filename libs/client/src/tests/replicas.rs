use nebula_transport::Delivery::{Reliable, Sequenced};
use nebula_wire::glam::{DAffine3, DVec3, Vec3};
use nebula_wire::*;
use rand::{RngExt, SeedableRng};

use super::harness::*;
use crate::Replica;

const HERE: ContainerRef = ContainerRef::Static(0);

fn state(
    version: u16,
    tick: u32,
    epoch: u32,
    container: ContainerRef,
    fields: Fields,
    position: Vec3,
) -> Vec<u8> {
    let transform = Transform { position, velocity: Vec3::X, ..Default::default() };
    let (mut encoded, mut bytes) = (vec![], vec![]);
    StateEntry { header: EntryHeader { net_id: PAWN, epoch, container, fields }, ext: Ext(0), transform }
        .encode(&mut encoded);
    let entry: RawEntry = Reader::new(&encoded).get().unwrap();
    Writer::append(&mut bytes, |w| {
        entry.write_for(version, w.put(&14_u8).put(&tick).put(&1_u16).put(&1_u16))
    })
    .unwrap();
    bytes
}

impl Rig {
    fn pawn(&self) -> &Replica {
        self.client.view().pawn().unwrap()
    }

    fn stream(&mut self, bytes: &[u8]) {
        self.gateways[0].send(Sequenced, bytes);
        self.run(12);
    }

    /// Returns where the pawn is afterwards.
    fn move_pawn(&mut self, tick: u32, epoch: u32, x: f32) -> f32 {
        self.stream(&state(30, tick, epoch, HERE, Fields::MOTION, Vec3::X * x));
        self.pawn().transform.position.x
    }
}

fn despawn(net_id: u64, view_seq: u16) -> Message<'static> {
    Message::EntityDespawn(EntityDespawn { net_id, epoch: 1, view_seq, takes_riders: None })
}

fn rpc(epoch: u32, method_hash: u32) -> Message<'static> {
    Message::EntityRpc(EntityRpc { net_id: PAWN, epoch, method_hash, ..Default::default() })
}

fn runtime_row(id: u64, center: Vec3) -> OwnershipEntry {
    let (container_index, container_id) = (ContainerRef::RUNTIME_INDEX, format!("rt_{id}"));
    OwnershipEntry { container_index, container_id, bounds: Some([center, Vec3::ONE]), ..Default::default() }
}

#[test]
fn an_entry_needs_a_newer_epoch_or_a_later_tick_even_across_the_wrap() {
    let mut rig = Rig::joined();
    assert_eq!(rig.move_pawn(u32::MAX, 1, 1.0), 1.0);
    assert_eq!(rig.move_pawn(u32::MAX, 1, 2.0), 1.0);
    assert_eq!(rig.move_pawn(5, 1, 3.0), 3.0);
    assert_eq!(rig.move_pawn(u32::MAX, 1, 4.0), 3.0);
    assert_eq!(rig.move_pawn(4, 2, 5.0), 5.0);
    assert_eq!(rig.move_pawn(9, 1, 6.0), 5.0);
}

#[test]
fn protocol_29_entries_have_no_extension_byte() {
    let mut rig = Rig::joined_with(|config| config.protocol_version = 29);
    rig.stream(&state(29, 1, 1, HERE, Fields::MOTION, Vec3::ONE));
    assert_eq!((rig.pawn().transform.position, rig.pawn().transform.velocity), (Vec3::ONE, Vec3::X));
}

#[test]
fn a_handovers_spawn_keeps_a_newer_pose_and_the_old_owners_last_call_still_runs() {
    let mut rig = Rig::joined();
    rig.move_pawn(10, 2, 7.0);
    rig.deliver(Sequenced, rpc(1, 1));
    rig.tell(rpc(1, 2));
    rig.tell(Message::EntitySpawn(EntitySpawn { owner_worker_index: 4, vars: &[1], ..spawn(PAWN, 2, 0) }));
    rig.tell(rpc(1, 3));
    rig.tell(Message::EntityVars(EntityVars { net_id: PAWN, epoch: 1, vars: &[9] }));
    rig.tell(Message::EntitySpawn(spawn(PAWN, 1, 0)));
    assert_eq!(rig.events, ["rpc 2", "respawned 1"]);
    assert_eq!(
        (rig.pawn().transform.position.x, rig.pawn().worker_index, &rig.pawn().vars[..]),
        (7.0, 4, &[1][..])
    );
    assert_eq!(rig.client.stats().epoch_regressions, 3);
}

#[test]
fn a_despawn_from_an_earlier_view_is_ignored_and_an_update_leaves_the_view_alone() {
    let mut rig = Rig::joined();
    rig.tell(Message::EntitySpawn(spawn(9, 1, 2)));
    rig.tell(Message::EntitySpawn(spawn(9, 2, 0)));
    rig.tell(despawn(9, 1));
    rig.tell(despawn(9, u16::MAX));
    assert_eq!(rig.take_events(), ["spawned 9", "respawned 9"]);
    rig.tell(despawn(9, 2));
    assert_eq!((rig.take_events(), rig.client.stats().doubled), (vec!["despawned 9".into()], 0));
    rig.tell(Message::EntitySpawn(spawn(PAWN, 1, 2)));
    assert_eq!(rig.client.stats().doubled, 1);
}

#[test]
fn an_entry_waits_for_its_container_and_axes_left_out_keep_their_place_in_the_world() {
    let mut rig = Rig::joined_with(|config| {
        config.static_frames = [DAffine3::from_translation(DVec3::Z * 10.0)].into()
    });
    let there = ContainerRef::Runtime(5);
    rig.stream(&state(30, 1, 1, there, Fields(1), Vec3::X * 3.0));
    assert_eq!((rig.pawn().container, rig.pawn().transform.position), (HERE, Vec3::ZERO));

    // The placement's centre wins over the narrowed one, and is relative to the parent.
    let entries = vec![runtime_row(4, Vec3::X * 100.0), runtime_row(5, Vec3::splat(999.0))];
    let placement =
        Placement { entry_index: 1, parent_id: "rt_4".into(), center: DVec3::Z * 4.0, ..Default::default() };
    rig.tell(Message::ContainerOwnership(ContainerOwnership {
        entries,
        placements: vec![placement],
        ..Default::default()
    }));
    assert_eq!((rig.pawn().container, rig.pawn().transform.position), (there, Vec3::new(3.0, 0.0, 6.0)));
    assert_eq!(rig.client.view().world_position(rig.pawn()), Some(DVec3::new(103.0, 0.0, 10.0)));
}

#[test]
fn container_rows_are_added_removed_and_replaced() {
    let mut rig = Rig::joined();
    let mut apply = |full, ids: &[u64], removes: &[&str]| {
        let entries = ids.iter().map(|id| runtime_row(*id, Vec3::ZERO)).collect();
        let removes = removes.iter().map(ToString::to_string).collect();
        rig.tell(Message::ContainerOwnership(ContainerOwnership {
            full,
            entries,
            removes,
            ..Default::default()
        }));
        rig.client.view().containers().map(|(_, row)| row.entry.container_id.clone()).collect::<Vec<_>>()
    };
    assert_eq!(apply(false, &[1, 2], &[]), ["rt_1", "rt_2"]);
    assert_eq!(apply(false, &[3], &["rt_1"]), ["rt_2", "rt_3"]);
    assert_eq!(apply(true, &[4], &[]), ["rt_4"]);
}

#[test]
fn maps_apply_changes_and_ignore_older_epochs() {
    let mut rig = Rig::joined();
    let mut apply = |epoch, clear, ops: &[(u8, Option<u8>)]| {
        let (mut list, mut blob) = (vec![], vec![]);
        let ops = ops.iter().map(|(key, value)| MapOp {
            key: std::slice::from_ref(key),
            value: value.as_ref().map(std::slice::from_ref),
        });
        let entry = MapEntry { map_index: 2, clear, ops: List::pack(ops, &mut list).unwrap() };
        let maps = Blob32(MapSection::pack_blob([entry], &mut blob).unwrap());
        rig.tell(Message::EntityMaps(EntityMaps { net_id: PAWN, epoch, maps }));
        rig.pawn().map(2).unwrap().iter().map(|(key, value)| (key[0], value[0])).collect::<Vec<_>>()
    };
    assert_eq!(apply(1, false, &[(1, Some(10)), (2, Some(20))]), [(1, 10), (2, 20)]);
    assert_eq!(apply(1, false, &[(1, None), (2, Some(21))]), [(2, 21)]);
    assert_eq!(apply(0, true, &[]), [(2, 21)]);
    assert_eq!(apply(1, true, &[(3, Some(30))]), [(3, 30)]);
}

#[test]
fn sync_chunks_keep_the_latest_keyframe_until_cleared() {
    let mut rig = Rig::joined();
    let mut apply = |tick, reliable, flags, data: &[u8]| {
        let mut blob = vec![];
        let chunks =
            SyncChunks::pack_blob([SyncChunk { behavior_index: 3, flags, data }], &mut blob).unwrap();
        let sync = EntitySync {
            net_id: PAWN,
            epoch: 1,
            tick,
            container: HERE,
            reliable,
            chunks,
            audience_generation: 0,
        };
        rig.deliver(if reliable { Reliable } else { Sequenced }, Message::EntityState(sync));
        rig.pawn().keyframe(3).map(<[u8]>::to_vec)
    };
    assert_eq!(apply(10, true, ChunkFlags::FULL, &[1]), Some(vec![1]));
    assert_eq!(apply(9, false, ChunkFlags::FULL, &[2]), Some(vec![1]));
    assert_eq!(apply(11, false, ChunkFlags(0), &[3]), Some(vec![1]));
    assert_eq!(apply(12, true, ChunkFlags::CLEARED, &[]), None);
    assert_eq!(rig.events, ["chunk [1]", "chunk [3]", "chunk []"]);
}

#[test]
fn a_server_event_is_reported_once_and_before_its_state() {
    let mut rig = Rig::joined();
    for (tick, indexes) in [(10, 0..1), (11, 0..2), (11, 0..3)] {
        let mut blob = vec![];
        let events = indexes.map(|index| ServerEvent { tick: 10, index, ..Default::default() });
        let events = ServerEvents::pack_blob(events, &mut blob).unwrap();
        rig.deliver(
            Sequenced,
            Message::OwnerState(OwnerState { net_id: PAWN, epoch: 1, tick, events, ..Default::default() }),
        );
    }
    assert_eq!(rig.events, ["event 10 0", "owner state 10", "event 10 1", "owner state 11"]);
}

#[test]
fn the_far_tier_gives_way_to_replicas() {
    let mut rig = Rig::joined();
    let far = |net_id, is_there: bool| FarEntry { net_id, epoch: 1, state: is_there.then(FarState::default) };
    rig.tell(Message::FarEntities(FarEntities {
        entries: vec![far(PAWN, true), far(8, true), far(9, true), far(8, false)],
    }));
    rig.tell(Message::EntitySpawn(spawn(9, 1, 1)));
    assert_eq!(rig.events, ["far 8 true", "far 9 true", "far 8 false", "far 9 false", "spawned 9"]);
    assert_eq!(rig.client.view().far_entities().len(), 0);
}

#[test]
fn a_bad_message_in_a_batch_costs_only_itself() {
    let mut rig = Rig::joined();
    let (good, mut list) = (Message::EntitySpawn(spawn(9, 1, 1)).to_vec().unwrap(), vec![]);
    let parts: [&[u8]; 5] = [&good[..20], &[200], &[24], &[18, 0, 0], &good];
    rig.tell(Message::Batch(List::pack(parts, &mut list).unwrap()));
    assert_eq!((rig.take_events(), rig.client.stats().malformed), (vec!["spawned 9".into()], 4));
}

#[test]
fn no_message_panics_the_client() {
    let rows = ContainerOwnership { entries: vec![runtime_row(5, Vec3::ONE)], ..Default::default() };
    let aboard_itself = EntitySpawn { container: ContainerRef::Carried(9), ..spawn(9, 1, 1) };
    let samples = [
        state(30, 1, 1, ContainerRef::Carried(9), Fields::AXES, Vec3::ONE),
        state(30, 2, 1, ContainerRef::Runtime(5), Fields(1), Vec3::ONE),
        Message::EntitySpawn(aboard_itself).to_vec().unwrap(),
        Message::ContainerOwnership(rows).to_vec().unwrap(),
        Message::Pong(Pong { client_time: 0.01, server_tick: 9 }).to_vec().unwrap(),
        Message::OwnerState(OwnerState { net_id: PAWN, epoch: 1, ..Default::default() }).to_vec().unwrap(),
        despawn(9, 1).to_vec().unwrap(),
    ];
    for seed in 0..100 {
        let (mut rig, mut random) = (Rig::joined(), rand_pcg::Pcg32::seed_from_u64(seed));
        for _ in 0..300 {
            let mut bytes = samples[random.random_range(0..samples.len())].clone();
            for _ in 0..random.random_range(0..3) {
                let index = random.random_range(0..bytes.len());
                bytes[index] = random.random();
            }
            rig.gateways[0].send(Sequenced, &bytes);
            rig.client.send_inputs(rig.now, |_, _| {});
            rig.client.next_input_at();
            rig.step();
        }
        assert!(rig.client.stats().updates > 0 || rig.client.stats().malformed > 0, "seed {seed}");
    }
}
