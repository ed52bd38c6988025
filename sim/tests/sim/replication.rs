//! Variables, maps, sync state and calls: that they reach those who should have them, and nobody else.

use nebula::Prefab;
use nebula_sim::game::{Input, Order, Vehicle, encode};
use nebula_sim::{Conditions, RawClient, Setup, Sim};
use nebula_transport::Delivery;
use nebula_wire::glam::{Quat, Vec2, Vec3};
use nebula_wire::{
    Audience, ChunkFlags, ClientInput, DriveInput, EntityRpc, Hello, InputFrame, List, MapSection, Message,
    Reader, SyncChunks, Transform,
};

use crate::support::*;

/// Values that cannot turn up in a message by chance.
const MARKS: [u64; 4] =
    [0xA1A2_A3A4_A5A6_A7A8, 0xB1B2_B3B4_B5B6_B7B8, 0xC1C2_C3C4_C5C6_C7C8, 0xD1D2_D3D4_D5D6_D7D8];

fn seen(sim: &Sim, client: usize) -> [bool; 4] {
    MARKS.map(|mark| sim.raw[client].has_seen(&mark.to_le_bytes()))
}

#[test]
fn variables_maps_and_sync_state_follow_an_entity_and_reach_late_joiners() {
    let mut sim = Sim::new(Setup { gateways: 2, ..Setup::default() });
    sim.network.gateway_to_worker = Conditions::ms(1, 2).lossy(0.05);
    sim.network.between_workers = Conditions::ms(5, 2).lossy(0.05);
    sim.join(2);
    sim.players[0].route = shuttle(0);
    for step in 0..300 {
        let order = [
            Order::SetScore.with(step % 7, step),
            Order::RemoveScore.with(step % 5, 0),
            Order::SetLabel.with(step, 0),
            Order::SetBanner.with(step, 0),
        ];
        sim.players[0].command(order[step as usize % 4]);
        sim.run_ms(40);
    }
    sim.add_player(|config| config.gateways.reverse());
    sim.join(1);
    sim.players[0].route.clear();
    sim.run_ms(1000);

    assert!(sim.metric("nebula_handovers_total") > 5);
    let pawn = sim.players[0].pawn();
    let truth =
        sim.workers().flat_map(|worker| worker.owned()).find(|(entity, ..)| entity.id().0 == pawn).unwrap().0;
    let truth = truth.state::<nebula_sim::game::Pawn>().unwrap();
    let scores = truth.scores.iter().map(|(key, value)| (encode(key), encode(value))).collect();
    assert!(truth.label == 298 && truth.banner == 299 && !truth.scores.is_empty());
    for player in &sim.players {
        let replica = player.client.view().replica(pawn).unwrap();
        assert_eq!(
            (&replica.vars, replica.keyframe(0), replica.map(0)),
            (&encode(&298u64), Some(&*encode(&299u64)), Some(&scores))
        );
    }
}

#[test]
fn a_map_sends_only_the_keys_that_changed() {
    let mut sim = Sim::new(Setup::default());
    let client = sim.enter("g1", RawClient::hello());
    sim.order(client, Order::FillScores.with(1, 500));
    sim.order(client, Order::SetScore.with(3, 9));
    sim.order(client, Order::RemoveScore.with(4, 0));
    let changes = only!(sim.raw[client], EntityMaps)
        .flat_map(|maps| MapSection::from_blob(maps.maps.0).unwrap().iter());
    let changes: Vec<_> =
        changes.map(|map| (map.clear, map.ops.len(), map.ops.iter().all(|op| op.value.is_some()))).collect();
    assert_eq!(changes, [(true, 500, true), (false, 1, true), (false, 1, false)]);
}

#[test]
fn private_state_reaches_its_audience_alone_by_every_path() {
    let [purse, whisper, secret, later] = MARKS;
    let mut sim = Sim::new(Setup { gateways: 2, ..Setup::default() });
    let [owner, friend, stranger] = ["g1", "g2", "g1"].map(|gateway| sim.enter(gateway, RawClient::hello()));
    sim.order(owner, Order::SetPurse.with(purse, 0));
    sim.order(owner, Order::SetWhisper.with(whisper, 0));
    sim.order(owner, Order::SetSecret.with(secret, 0));
    sim.run_ms(1000);
    assert_eq!(seen(&sim, friend), [false; 4]);

    // Joining an audience brings the current value, and the membership crosses the seam.
    sim.order(owner, Order::Admit.with(sim.client_id(friend), 0));
    assert_eq!(seen(&sim, friend), [false, true, false, false]);
    sim.order(owner, Order::Teleport.at(at(10.0, 0.0)));
    let (late, returned) = (sim.enter("g2", RawClient::hello()), sim.enter("g1", sim.returning(friend)));
    sim.run_ms(1000);
    assert_eq!(seen(&sim, returned), [false, true, false, false]);

    // Leaving it and a new value in one tick: the sequenced copy races the reliable change of audience.
    let pawn = sim.raw[owner].pawn().unwrap();
    for command in [Order::Expel.with(sim.client_id(friend), 0), Order::SetWhisper.with(later, 0)] {
        sim.raw[owner].send(Message::ServerRpc(call(pawn, &encode(&command))));
    }
    sim.run_ms(1000);
    let chunks = only!(sim.raw[returned], EntityState)
        .flat_map(|sync| SyncChunks::from_blob(sync.chunks).unwrap().iter());
    let cleared: Vec<_> = chunks
        .filter(|chunk| chunk.flags.has(ChunkFlags::CLEARED))
        .map(|chunk| (chunk.behavior_index, chunk.flags.audience(), chunk.data.len()))
        .collect();
    assert_eq!(cleared, [(2, Audience::Custom, 0), (3, Audience::Custom, 0)]);

    assert_eq!(seen(&sim, owner), [true, false, false, false]);
    assert_eq!(seen(&sim, returned), [false, true, false, false]);
    assert_eq!([seen(&sim, stranger), seen(&sim, late)], [[false; 4]; 2]);
    for (number, client) in sim.raw.iter().enumerate() {
        assert!(
            client.holds(pawn)
                && only!(client, OwnerState).all(|state| state.owner_client_id == sim.client_id(number))
        );
        assert!(
            client.spawns().all(|spawn| spawn.audience_generation == 0 && spawn.audience_sets.is_empty())
        );
        assert!(only!(client, EntityState).all(|sync| sync.audience_generation == 0));
        for received in &client.log {
            if let Message::EntityState(sync) = received.message() {
                assert_eq!(sync.reliable, received.delivery == Delivery::Reliable);
            }
        }
    }
}

#[test]
fn sequenced_sync_state_repeats_its_keyframe_every_thirty_ticks() {
    let mut sim = Sim::new(Setup::default());
    let client = sim.enter("g1", RawClient::hello());
    sim.order(client, Order::Admit.with(sim.client_id(client), 0));
    sim.run_ms(2000);
    let ticks: Vec<u32> =
        only!(sim.raw[client], EntityState).filter(|sync| !sync.reliable).map(|sync| sync.tick).collect();
    assert!(ticks.len() >= 4 && ticks.windows(2).all(|pair| pair[1] - pair[0] == 30), "{ticks:?}");
}

#[test]
fn calls_go_by_radius_addressee_and_class() {
    let mut sim = Sim::new(Setup { world: Setup::row(2, 400.0), ..Setup::default() });
    let [caller, near, far, blind] = [0.0, 15.0, 50.0, 300.0].map(|x| sim.enter_at(at(x - 10.0, 0.0)));
    sim.run_ms(2000);
    let (far_id, blind_id) = (sim.client_id(far), sim.client_id(blind));
    let mut hearers = |command, mark: u64| {
        sim.order(caller, command);
        let is_it = |received: &&nebula_sim::Received| matches!(received.message(), Message::EntityRpc(call) if call.args == mark.to_le_bytes());
        [caller, near, far, blind]
            .map(|client| sim.raw[client].log.iter().find(is_it).map(|received| received.delivery))
    };
    let (reliable, sequenced) = (Some(Delivery::Reliable), Some(Delivery::Sequenced));
    assert_eq!(hearers(Order::Count.with(1, 0), 1), [reliable, reliable, reliable, None]);
    assert_eq!(hearers(Order::Shout.with(2, 0), 2), [reliable, reliable, None, None]);
    assert_eq!(hearers(Order::TellOwner.with(3, 0), 3), [reliable, None, None, None]);
    assert_eq!(hearers(Order::Flash.with(4, 0), 4), [sequenced, sequenced, sequenced, None]);
    // A call to one client ignores the radius, but still needs that client to hold the entity.
    assert_eq!(hearers(Order::TellPlayer.with(5, far_id), 5), [None, None, reliable, None]);
    assert_eq!(hearers(Order::TellPlayer.with(6, blind_id), 6), [None; 4]);
}

fn frames<'a>(sim: &Sim, payload: &'a [u8], scratch: &'a mut Vec<u8>) -> List<'a, InputFrame<'a>> {
    List::pack((2..20).map(|ahead| InputFrame { tick: (sim.tick() + ahead).wire(), payload }), scratch)
        .unwrap()
}

#[test]
fn a_client_cannot_act_for_another() {
    let mut sim = Sim::new(Setup::default());
    let [victim, forger] = [-10.0, -20.0].map(|x| sim.enter_at(at(x, 0.0)));
    let (pawn, client_id) = (sim.raw[victim].pawn().unwrap(), sim.client_id(victim));
    let vehicle = sim.spawn(victim, Vehicle::ID, at(-30.0, 0.0), 0);
    let position = |sim: &Sim, id| {
        sim.workers()
            .flat_map(|worker| worker.owned())
            .find(|(entity, ..)| entity.id().0 == id)
            .unwrap()
            .0
            .position()
    };

    let (input, mut scratch) = (encode(&Input { heading: Vec2::Y }), Vec::new());
    let frames = frames(&sim, &input, &mut scratch);
    for message in [
        Message::ClientInput(ClientInput { client_id, frames: frames.clone() }),
        Message::DriveInput(DriveInput { client_id, net_id: vehicle, frames: frames.clone() }),
        Message::DriveInput(DriveInput { client_id, net_id: pawn, frames: frames.clone() }),
        Message::ServerRpc(EntityRpc { client_id, ..call(pawn, &encode(&Order::Kick.with(1, 0))) }),
        Message::ServerRpc(EntityRpc { client_id, ..call(vehicle, &[]) }),
        Message::DespawnPlayer(nebula_wire::DespawnPlayer { client_id, generation: 9, end_now: true }),
    ] {
        sim.raw[forger].send(message);
    }
    sim.run_ms(500);
    assert_eq!((position(&sim, pawn), position(&sim, vehicle)), (at(-10.0, 0.0), at(-30.0, 0.0)));
    assert!(position(&sim, sim.raw[forger].pawn().unwrap()).z > 1.0, "the input moved the sender's own pawn");
    assert_eq!((sim.dropped("unauthorized"), sim.dropped("unexpected_message")), (4, 1));
    assert!(only!(sim.raw[forger], OwnerState).all(|state| state.net_id != vehicle));
}

#[test]
fn a_driver_steers_keeps_sight_of_and_gets_the_state_of_its_vehicle() {
    let mut sim = Sim::new(Setup { world: Setup::row(2, 800.0), ..Setup::default() });
    let driver = sim.enter_at(at(-400.0, 0.0));
    let vehicle = sim.spawn(driver, Vehicle::ID, at(-300.0, 0.0), 0);
    let input = encode(&Input { heading: Vec2::X });
    for _ in 0..100 {
        let mut scratch = Vec::new();
        let frames = frames(&sim, &input, &mut scratch);
        sim.raw[driver].send(Message::DriveInput(DriveInput { client_id: 0, net_id: vehicle, frames }));
        sim.run_ms(200);
    }
    sim.run_ms(2000);
    assert_eq!(only!(sim.raw[driver], EntityDespawn).count(), 0);
    let x = |state: &nebula_wire::OwnerState| Reader::new(state.state).get::<Vec3>().unwrap().x;
    let states: Vec<_> = only!(sim.raw[driver], OwnerState).filter(|state| state.net_id == vehicle).collect();
    assert!(states.windows(2).all(|pair| pair[1].tick == pair[0].tick + 1));
    // It crossed the seam, and stopped once its last input was 30 ticks old.
    let last = states.last().unwrap();
    assert!(last.epoch == 2 && x(last) == x(&states[states.len() - 30]) && last.input_lead == i8::MIN);
}

#[test]
fn a_client_of_protocol_29_gets_the_same_motion_in_its_own_layout() {
    let mut sim = Sim::new(Setup::default());
    let [new, old] =
        [30, 29].map(|protocol_version| sim.enter("g1", Hello { protocol_version, ..RawClient::hello() }));
    let vehicle = sim.spawn(new, Vehicle::ID, at(-15.0, 0.0), 0);
    sim.run_ms(1000);
    let [new, old] = [new, old].map(|client| {
        let (mut transform, mut longest) = (Transform::default(), 0);
        for received in &sim.raw[client].log {
            let Message::WorldState(batch) = received.message() else { continue };
            batch
                .entries
                .iter()
                .filter(|entry| entry.header.net_id == vehicle)
                .for_each(|entry| entry.apply(&mut transform));
            longest = if received.delivery == Delivery::Sequenced { received.bytes.len() } else { longest };
        }
        (transform, longest)
    });
    assert_eq!((new.0.angular_velocity, old.0.angular_velocity), (Vec3::Y, Vec3::ZERO));
    assert!(
        new.0.rotation.angle_between(old.0.rotation) < 0.005
            && new.0.rotation.angle_between(Quat::IDENTITY) > 0.9
    );
    assert_eq!((new.1, old.1), (9 + 47, 9 + 38));
}

#[test]
fn a_client_that_floods_calls_is_told_so_and_one_that_floods_inputs_is_thinned() {
    let mut sim = Sim::new(Setup::default());
    let client = sim.enter("g1", RawClient::hello());
    (0..1000).for_each(|_| sim.raw[client].send(Message::ClientInput(ClientInput::default())));
    sim.run_ms(1000);
    assert_eq!(sim.dropped("message_rate"), 700);

    let pawn = sim.raw[client].pawn().unwrap();
    (0..6).for_each(|_| sim.raw[client].send(Message::ServerRpc(call(pawn, &[0xff; 60_000]))));
    sim.until("the link to close", |sim| sim.raw[client].closed_at.is_some());
    assert!(only!(sim.raw[client], Kicked).next().unwrap().reason.contains("too many calls"));
}

#[test]
fn a_client_gets_only_its_own_messages_each_in_its_class_with_nothing_reserved_or_trailing() {
    use nebula_wire::MessageId as Id;
    let mut sim = Sim::new(Setup { world: Setup::row(2, 400.0), ..Setup::default() });
    let client = sim.enter_at(at(-5.0, 0.0));
    let me = sim.client_id(client);
    (2..8)
        .for_each(|prefab| _ = sim.spawn(client, prefab, at(if prefab == 5 { 300.0 } else { -2.0 }, 0.0), 5));
    for command in [
        Order::FillScores.with(1, 4000),
        Order::SetLabel.with(1, 0),
        Order::SetPurse.with(1, 0),
        Order::Admit.with(me, 0),
        Order::Flash.with(1, 0),
    ] {
        sim.order(client, command);
    }
    sim.raw[client].send(Message::Ping(Default::default()));
    sim.order(client, Order::Teleport.at(at(150.0, 0.0)));
    sim.run_ms(2000);
    sim.order(client, Order::Kick.with(1, 0));

    let mut seen = std::collections::BTreeSet::new();
    for received in &sim.raw[client].log {
        let message = received.message();
        assert_eq!(message.to_vec().unwrap(), received.bytes);
        let class = match &message {
            Message::Pong(_) | Message::OwnerState(_) => Delivery::Sequenced,
            Message::WorldState(_) | Message::EntityState(_) | Message::EntityRpc(_) => received.delivery,
            _ => Delivery::Reliable,
        };
        assert_eq!(received.delivery, class, "{message:?}");
        assert!(!received.batched || class == Delivery::Reliable && received.bytes.len() <= 65_535);
        let reserved = match &message {
            Message::EntitySpawn(spawn) => spawn.flags.0 & !0x07 | spawn.interest_flags.0 & !0x07,
            Message::WorldState(batch) => {
                batch.entries.iter().fold(0, |bits, entry| bits | entry.ext.0 & !0x03)
            }
            Message::EntityState(sync) => SyncChunks::from_blob(sync.chunks)
                .unwrap()
                .iter()
                .fold(0, |bits, chunk| bits | chunk.flags.0 & !0x0F),
            _ => 0,
        };
        assert_eq!(reserved, 0);
        seen.insert(message.id() as u8);
    }
    let session = [Id::Welcome, Id::Pong, Id::JoinStatus, Id::Kicked, Id::ContainerOwnership, Id::OwnerState];
    let entities = [
        Id::EntitySpawn,
        Id::EntityDespawn,
        Id::EntityVars,
        Id::EntityRpc,
        Id::WorldState,
        Id::EntityState,
        Id::FarEntities,
        Id::EntityMaps,
    ];
    assert_eq!(seen, session.into_iter().chain(entities).map(|id| id as u8).collect());
    assert!(
        sim.raw[client].log.iter().any(|received| received.bytes.len() > 65_535),
        "one was too long for a batch"
    );
}

#[test]
fn a_moving_entitys_new_scale_survives_loss() {
    let mut sim = Sim::new(Setup::default());
    sim.join(1);
    sim.players[0].route = vec![at(-30.0, 0.0), at(-10.0, 0.0)];
    sim.network.client_to_gateway = Conditions::ms(20, 0).lossy(0.3);
    let scale = Vec3::splat(3.0);
    sim.players[0].command(Order::Rescale.at(scale.as_dvec3()));
    sim.until("the scale", |sim| sim.players[0].client.view().pawn().unwrap().transform.scale == scale);
    sim.network.client_to_gateway = Conditions::default();
    let watcher = sim.enter("g1", RawClient::hello());
    sim.run_ms(500);
    let (pawn, last) = (sim.players[0].pawn(), only!(sim.raw[watcher], WorldState).last().unwrap());
    assert!(
        last.entries
            .iter()
            .any(|entry| entry.header.net_id == pawn && entry.header.fields.has(nebula_wire::Fields::SCALE))
    );
}
