//! Two joins recorded from the reference implementation, one for each protocol version.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use nebula_client::wire::*;
use nebula_e2e::{PATIENCE, dev::row, required};
use nebula_transport::{Config, Delivery, Endpoint, Event, Inbox, Outbox, Socket, Waker};
use serde_json::Value;

use super::issuer::claims_of;
use super::mesh::Mesh;

const VERSIONS: [u16; 2] = [29, 30];

/// What the client sent, and what the gateway sent.
fn recording(version: u16) -> [Vec<Vec<u8>>; 2] {
    let directory = required("E2E_RECORDINGS", "the directory of the recordings");
    let file =
        std::fs::read(Path::new(&directory).join(format!("protocol-{version}-handshake.json"))).unwrap();
    let recording: Value = serde_json::from_slice(&file).unwrap();
    ["c2g", "g2c"].map(|direction| {
        let frames = recording["frames"].as_array().unwrap().iter().filter(|frame| frame["dir"] == direction);
        frames.map(|frame| hex::decode(frame["hex"].as_str().unwrap()).unwrap()).collect()
    })
}

/// The messages in some payloads, with batches opened. Each must decode to its last byte and encode the same.
fn messages(payloads: &[Vec<u8>], version: u16) -> Vec<Message<'_>> {
    let exactly = |bytes| {
        let mut reader = Reader::with_version(bytes, version);
        let message: Message = reader.get().unwrap();
        assert!(reader.remaining().is_empty(), "{message:?}");
        assert_eq!(message.to_vec().unwrap(), bytes);
        message
    };
    let opened = payloads.iter().flat_map(|payload| match exactly(payload) {
        Message::Batch(batch) => batch.iter().map(exactly).collect(),
        message => vec![message],
    });
    opened.collect()
}

#[test]
fn the_codec_reads_every_byte_and_writes_the_same() {
    for version in VERSIONS {
        let [sent, answered] = recording(version);
        assert_eq!((sent.len(), answered.len()), (3, 70));
        assert_eq!(messages(&sent, version).len(), 3);
        assert!(messages(&answered, version).len() > 70);
    }
}

/// Sends the recorded Hello and, once there is a pawn, the rest. Returns the reliable payloads that came until
/// the gateway answered a ping sent after all that.
fn replay(gateway: SocketAddr, version: u16, sent: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let (socket, waker, started) =
        (Socket::bind_towards(gateway).unwrap(), Waker::new().unwrap(), Now::real());
    let mut endpoint = Endpoint::new(Config::client(), started.mono, started.wall, 1);
    let peer = endpoint.connect(started.mono, gateway);
    let (mut inbox, mut outbox, mut answered) = (Inbox::default(), Outbox::default(), vec![]);
    loop {
        let now = Now::real().mono;
        assert!(now - started.mono < PATIENCE, "the gateway said only {:?}", messages(&answered, version));
        socket.recv(|from, datagram| endpoint.handle_datagram(now, from, datagram, &mut inbox)).unwrap();
        for event in inbox.iter() {
            match event {
                Event::Connected { .. } => endpoint.send(peer, Delivery::Reliable, &sent[0]).unwrap(),
                Event::Message { delivery: Delivery::Reliable, payload, .. } => {
                    answered.push(payload.to_vec())
                }
                Event::Message { payload, .. } => match Message::decode_as(payload, version).unwrap() {
                    Message::OwnerState(_) => {
                        let ping = Message::Ping(Ping::default()).to_vec().unwrap();
                        sent[1..]
                            .iter()
                            .chain([&ping])
                            .for_each(|frame| endpoint.send(peer, Delivery::Sequenced, frame).unwrap());
                    }
                    Message::Pong(_) => return answered,
                    _ => {}
                },
                Event::Disconnected { reason, .. } => panic!("{reason}"),
            }
        }
        inbox.clear();
        endpoint.poll(now, &mut inbox, &mut outbox);
        socket.send(&mut outbox);
        nebula_transport::wait(&[&socket], &waker, Duration::from_millis(10));
    }
}

/// A token's header, and the names and JSON types of its claims.
fn shape(token: &str) -> String {
    let Value::Object(claims) = claims_of(token) else { panic!("{token}") };
    let claims: Vec<_> = claims.iter().map(|(name, value)| (name, value.is_string())).collect();
    format!("{} {claims:?}", token.split('.').next().unwrap())
}

/// A join, without what differs between runs, without repeats, and without what is the worker's to decide: the
/// recordings had a stand-in for a worker, and we have the arena.
fn essence(messages: Vec<Message<'_>>) -> Vec<Message<'_>> {
    let Some(Message::Welcome(welcome)) = messages.first().cloned() else { panic!("{messages:?}") };
    let (player, session) = (claims_of(&welcome.token), claims_of(&welcome.session_token));
    assert_eq!(welcome.identity, nebula_auth::identity("nebula", player["sub"].as_str().unwrap()));
    assert_eq!(
        (&session["sid"], &session["idn"]),
        (&welcome.client_id.to_string().into(), &welcome.identity.clone().into())
    );
    let issued = std::time::UNIX_EPOCH + Duration::from_secs(session["iat"].as_u64().unwrap());
    assert!(welcome.server_tick.wrapping_sub(Tick::at(issued).wire()).wrapping_add(60) <= 180);
    assert_eq!(session["exp"].as_u64(), session["iat"].as_u64().map(|issued| issued + 86_400));

    let mut essence = vec![];
    for message in messages {
        let message = match message {
            Message::Welcome(own) => Message::Welcome(Welcome {
                client_id: 0,
                server_tick: 0,
                identity: format!(
                    "{} {} {} {}",
                    player["iss"], session["iss"], session["nm"], session["bot"]
                ),
                token: shape(&own.token),
                session_token: shape(&own.session_token),
                ..own
            }),
            Message::ContainerOwnership(mut rows) => {
                rows.entries.iter_mut().for_each(|entry| entry.lease_epoch = 0);
                Message::ContainerOwnership(rows)
            }
            Message::EntitySpawn(EntitySpawn { view_seq: 0, .. }) | Message::WorldState(_) => continue,
            Message::EntitySpawn(spawn) => {
                assert_eq!(
                    (spawn.owner_client_id, &*spawn.owner_identity),
                    (welcome.client_id, &*welcome.identity)
                );
                Message::EntitySpawn(EntitySpawn {
                    net_id: 0,
                    owner_client_id: 0,
                    owner_identity: "".into(),
                    position: Default::default(),
                    vars: &[],
                    cost_weight: f16::ZERO,
                    ..spawn
                })
            }
            other => other,
        };
        if !essence.contains(&message) {
            essence.push(message);
        }
    }
    essence
}

#[test]
fn the_gateway_answers_the_recorded_clients_as_the_reference_did() {
    for version in VERSIONS {
        let mut world = row(1);
        world.containers[0].id = "c0".into();
        let mesh = Mesh::start(world, 1, 0);
        let gateway = mesh.gateway("g1", &[]);
        let [sent, recorded] = recording(version);
        let answered = replay(gateway.address, version, &sent);
        assert_eq!(essence(messages(&answered, version)), essence(messages(&recorded, version)));
    }
}
