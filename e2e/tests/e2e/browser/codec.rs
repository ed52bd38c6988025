//! The JavaScript client, against bytes from the Rust codec.

use nebula_client::wire::glam::{DQuat, DVec3, Quat, Vec3};
use nebula_client::wire::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

/// Ids that a JavaScript number cannot hold.
const PLAYER: u64 = u64::MAX - 1;
const PAWN: u64 = u64::MAX - 2;
const VAULT: u64 = u64::MAX - 3;
const SCOPE: u64 = u64::MAX - 4;

fn bytes(message: Message<'_>) -> String {
    hex::encode(message.to_vec().unwrap())
}

fn transform_json(it: &Transform) -> Value {
    json!({
        "position": it.position.to_array(), "rotation": it.rotation.to_array(), "scale": it.scale.to_array(),
        "velocity": it.velocity.to_array(), "angularVelocity": it.angular_velocity.to_array(),
    })
}

fn state(tick: u32, entry: &StateEntry) -> Vec<u8> {
    let (mut packet, mut encoded, mut message) = (StatePacket::default(), Vec::new(), Vec::new());
    entry.encode(&mut encoded);
    packet.begin(MessageId::WorldState, tick, 7);
    packet.push(&encoded, 500, |_| unreachable!("one entry fits"));
    packet.flush(|bytes| message = bytes.to_vec());
    message
}

/// An entry with any set of fields, and what the Rust codec makes of it.
fn update(random: &mut StdRng) -> Value {
    let mut vector = |reach: f32| Vec3::from([(); 3].map(|()| random.random_range(-reach..reach)));
    let [before, transform] = [(); 2].map(|()| Transform {
        position: vector(500.0),
        rotation: DQuat::from_scaled_axis(vector(3.0).as_dvec3()).as_quat(),
        scale: vector(1e-4),
        velocity: vector(50.0),
        angular_velocity: vector(3.0),
    });
    let header = EntryHeader {
        net_id: PAWN,
        epoch: 1,
        container: ContainerRef::Carried(VAULT),
        fields: Fields(random.random()),
    };
    let message = state(1, &StateEntry { header, ext: Ext(random.random_range(0..4)), transform });
    let Ok(Message::WorldState(batch)) = Message::decode(&message) else { panic!("it was just written") };
    let mut after = before;
    batch.entries.iter().for_each(|entry| entry.apply(&mut after));
    json!({"bytes": hex::encode(&message), "before": transform_json(&before), "after": transform_json(&after)})
}

/// Compact messages with some lost, and what the Rust codec makes of each. The entities jolt by up to ten times more
/// than the last, so that every width is used.
fn compact_stream(random: &mut StdRng) -> Vec<Value> {
    let (mut unpacker, mut packer) = (compact::Unpacker::default(), compact::Packer::default());
    let mut entities =
        [0, 1, 223, 224, 500, 8000].map(|it| (it, compact::Track::default(), Transform::default()));
    let mut stream = Vec::new();
    for tick in ((1 << 32) - 200..(1 << 32) + 200).map(Tick) {
        packer.begin(tick.wire());
        for (power, (handle, track, transform)) in (-4..).zip(&mut entities) {
            let mut jolt =
                || Vec3::from([(); 3].map(|()| random.random_range(-1.0..1.0))) * 10f32.powi(power);
            transform.velocity = (transform.velocity + jolt()).clamp_length_max(30.0);
            transform.position += transform.velocity * TICK_SECONDS + jolt() / 10.0;
            transform.rotation = (Quat::from_scaled_axis(jolt()) * transform.rotation).normalize();
            let (net_id, epoch, fields) = (u64::from(*handle), (tick.0 / 150) as u32, Fields::MOTION);
            let fields = fields.with(Fields::HALF, *handle == 1);
            let (header, mut whole) =
                (EntryHeader { net_id, epoch, container: ContainerRef::None, fields }, Vec::new());
            StateEntry { header, ext: Ext(0), transform: *transform }.encode(&mut whole);
            track.advance(tick, &Reader::new(&whole).get().unwrap());
            packer.push(compact::Handle(*handle), track.short(), &whole, 1000, |_| unreachable!("all fit"));
        }
        if random.random_bool(0.4) || (40..55).contains(&tick.wire()) {
            continue;
        }
        packer.flush(|message| {
            let describe = |entry: RawEntry<'_>| {
                let mut after = Transform::default();
                entry.apply(&mut after);
                json!({"netId": entry.header.net_id.to_string(), "epoch": entry.header.epoch, "after": transform_json(&after)})
            };
            let mut missing = Vec::new();
            let updates = Vec::from_iter(unpacker.unpack(&message[1..], &mut missing).unwrap().entries.iter().map(describe));
            stream.push(json!({"bytes": hex::encode(message), "updates": updates, "missing": hex::encode(missing)}));
        });
    }
    stream
}

fn moved(epoch: u32, tick: u32, container: ContainerRef, x: f32) -> String {
    let header = EntryHeader { net_id: PAWN, epoch, container, fields: Fields::MOTION };
    let transform = Transform { position: Vec3::X * x, ..Transform::default() };
    hex::encode(state(tick, &StateEntry { header, ext: Ext(0), transform }))
}

fn rows() -> ContainerOwnership {
    let row = |container_index, id: &str| OwnershipEntry {
        container_index,
        container_id: id.into(),
        worker_index: 7,
        worker_id: "w7".into(),
        lease_epoch: 3,
        lease_state: "active".into(),
        instance: None,
        bounds: None,
    };
    let runtime = |id: u64, part: &str| OwnershipEntry {
        instance: Some(InstanceInfo {
            instance_id: SCOPE,
            content_resource: "rooms/vault".into(),
            scope_key: "dungeon/red".into(),
            part_id: part.into(),
        }),
        bounds: Some([Vec3::new(0.0, 0.0, 50.0), Vec3::splat(4.0)]),
        ..row(ContainerRef::RUNTIME_INDEX, &format!("rt_{id}"))
    };
    let inside_vault = Placement {
        entry_index: 0,
        parent_id: format!("rt_{VAULT}"),
        center: DVec3::Y,
        authority: 0,
        flags: 0,
    };
    ContainerOwnership {
        full: true,
        entries: vec![runtime(5, "cell"), runtime(VAULT, "vault"), row(0, "hall")],
        removes: Vec::new(),
        placements: vec![inside_vault],
        poses: Vec::new(),
    }
}

fn link(state: LinkState, generation: u32) -> String {
    let (id, container) = (format!("rt_{VAULT}"), ContainerRef::Runtime(VAULT));
    let link = PortalLinkRecord {
        link_id: 12,
        portal_id: 11,
        far_scope: SCOPE,
        far_entry_id: id.clone(),
        far_entry: container,
        state,
        generation,
        flags: LinkFlags(3),
        far_rows: vec![FarRow { container_id: id, container }],
        ..Default::default()
    };
    bytes(Message::PortalLinks(PortalLinks { upserts: vec![link], removes: Vec::new() }))
}

fn from_gateway() -> Value {
    let welcome = Welcome {
        client_id: PLAYER,
        tick_rate: 60,
        server_tick: u32::MAX,
        token: "token".into(),
        session_token: "session".into(),
        ..Default::default()
    };
    let spawn = EntitySpawn {
        net_id: PAWN,
        prefab_id: 4,
        owner_client_id: PLAYER,
        container: ContainerRef::Static(0),
        epoch: 1,
        rotation: Quat::IDENTITY,
        position: Vec3::X,
        vars: &[1, 2],
        owner_identity: "ü🚀".into(),
        view_seq: 2,
        maps: Blob32(&[0]),
        driver_client_id: VAULT,
        ..Default::default()
    };
    let mut events = Vec::new();
    let knock = ServerEvent { tick: 9, index: 0, type_id: method_hash("Knock"), payload: &[5] };
    let report = OwnerState {
        net_id: PAWN,
        epoch: 1,
        input_lead: -3,
        state: &[4],
        events: ServerEvents::pack_blob([knock], &mut events).unwrap(),
        ..Default::default()
    };
    let portal = PortalRecord {
        portal_id: 11,
        id: "gate".into(),
        near_rotation: Quat::IDENTITY,
        far_kind: 1,
        far_origin: DVec3::Z * 40.0,
        far_rotation: Quat::IDENTITY,
        half_width: 1.5,
        ..Default::default()
    };
    let (mut batcher, mut batch) = (Batcher::default(), String::new());
    for message in [Message::ContainerOwnership(rows()), Message::EntitySpawn(spawn)] {
        batcher.push(&message.to_vec().unwrap(), 1100, |_| unreachable!("both fit"));
    }
    batcher.flush(|bytes| batch = hex::encode(bytes));
    let refusal = |retry| {
        bytes(Message::JoinRejected(JoinRejected { reason: "no".into(), retry, ..Default::default() }))
    };
    let despawn = |view_seq| {
        bytes(Message::EntityDespawn(EntityDespawn { net_id: PAWN, view_seq, ..Default::default() }))
    };
    let hall = ContainerRef::Static(0);
    json!({
        "welcome": bytes(Message::Welcome(welcome)),
        "joined": bytes(Message::JoinStatus(JoinStatus { state: JoinState::JOINED, ..Default::default() })),
        "world": batch,
        "report": bytes(Message::OwnerState(report)),
        "vars": bytes(Message::EntityVars(EntityVars { net_id: PAWN, epoch: 1, vars: &[9] })),
        "call": bytes(Message::EntityRpc(call())),
        "pong": bytes(Message::Pong(Pong { client_time: 0.25, server_tick: 8 })),
        "busy": refusal(true), "refused": refusal(false),
        "draining": bytes(Message::GatewayDraining(GatewayDraining::default())),
        "replaced": bytes(Message::SessionReplaced(SessionReplaced { reason: "elsewhere".into() })),
        "kicked": bytes(Message::Kicked(Kicked { code: 2, reason: "out".into() })),
        "staleDespawn": despawn(1), "despawn": despawn(2),
        "moves": {
            "beforeWrap": moved(1, u32::MAX, hall, 2.0), "afterWrap": moved(1, 0, hall, 3.0),
            "nextOwner": moved(2, 0, hall, 4.0), "formerOwner": moved(1, 5, hall, 5.0),
            "intoCell": moved(2, 1, ContainerRef::Runtime(5), 1.0),
        },
        "noRows": bytes(Message::ContainerOwnership(ContainerOwnership { removes: vec!["rt_5".into()], ..Default::default() })),
        "rows": bytes(Message::ContainerOwnership(rows())),
        "prepare": bytes(Message::InstancePrepare(preparation(false))),
        "portal": bytes(Message::Portals(Portals { upserts: vec![portal], removes: Vec::new() })),
        "preparing": link(LinkState::PREPARING, 6), "open": link(LinkState::OPEN, 6),
    })
}

fn call() -> EntityRpc<'static> {
    EntityRpc {
        net_id: PAWN, epoch: 1, method_hash: method_hash("Wave🚀"), args: &[7], ..Default::default()
    }
}

fn preparation(success: bool) -> InstancePreparation {
    let destination = ContainerRef::Runtime(VAULT);
    InstancePreparation {
        request_id: 8,
        entity_id: PAWN,
        destination,
        source_worker: 7,
        lease_epoch: 3,
        success,
        ..Default::default()
    }
}

fn from_client() -> Value {
    let hello = |token: &str, session: &str| {
        bytes(Message::Hello(Hello {
            protocol_version: PROTOCOL_VERSION,
            role: Role::CLIENT,
            id: "Zoë".into(),
            token: token.into(),
            session: session.into(),
            scope_key: "dungeon/red".into(),
            game_content_version: 4,
            ..Default::default()
        })) + &hex::encode(compact::REQUEST)
    };
    let mut packed = Vec::new();
    let frames = List::pack([InputFrame { tick: 1, payload: &[2, 3] }], &mut packed).unwrap();
    json!({
        "hello": hello("", ""), "helloAgain": hello("token", "session"),
        "ping": bytes(Message::Ping(Ping { client_time: 0.25 })),
        "input": bytes(Message::ClientInput(ClientInput { client_id: 0, frames: frames.clone() })),
        "drive": bytes(Message::DriveInput(DriveInput { client_id: 0, net_id: VAULT, frames })),
        "call": bytes(Message::ServerRpc(call())),
        "ready": bytes(Message::InstanceReady(preparation(true))),
        "unready": bytes(Message::InstanceReady(preparation(false))),
        "warm": bytes(Message::PortalWarm(PortalWarm { link_id: 12, generation: 6, client_id: 0 })),
        "goodbye": bytes(Message::Goodbye(())),
    })
}

#[test]
fn the_client_reads_and_writes_what_the_rust_codec_does() {
    let random = &mut StdRng::seed_from_u64(1);
    let updates: Vec<_> = (0..2000).map(|_| update(random)).collect();
    super::check(
        "client.js",
        &json!({"updates": updates, "compact": compact_stream(random), "gateway": from_gateway(), "client": from_client()}),
    );
}
