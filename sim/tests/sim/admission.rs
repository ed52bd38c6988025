//! Who gets in, and what those who do not are told.

use std::rc::Rc;

use nebula::Admission;
use nebula_auth::{Keyring, PeerName, PlayerKeys};
use nebula_gateway::Options;
use nebula_sim::game::game;
use nebula_sim::{RawClient, Setup, Sim};
use nebula_transport::{Config, Delivery, Encryption};
use nebula_wire::{
    ClientInput, Hello, HelloFlags, HoldReason, JoinRejected, JoinState, Message, MessageId, Ping,
    RejectCode, Role,
};

use crate::support::*;

fn with(gateway: Options) -> Sim {
    Sim::new(Setup { gateway, ..Setup::default() })
}

/// The refusal must come, be all that comes after any welcome, and be followed by the end of the link.
#[track_caller]
fn refusal(sim: &mut Sim, client: usize) -> JoinRejected {
    sim.until("the link to close", |sim| sim.raw[client].closed_at.is_some());
    let last = sim.raw[client].log.last().expect("a refusal is never silent");
    let Message::JoinRejected(refusal) = last.message() else { panic!("{:?}", sim.raw[client].ids()) };
    assert!(!last.batched && !refusal.reason.is_empty());
    assert_eq!((refusal.supported_min_version, refusal.supported_max_version), (29, 30));
    refusal
}

#[track_caller]
fn refused(sim: &mut Sim, hello: Hello) -> JoinRejected {
    let client = sim.greet("g1", hello);
    refusal(sim, client)
}

#[test]
fn a_join_runs_in_the_protocols_order() {
    let mut sim = Sim::new(Setup::default());
    for version in [29, 30] {
        let client = sim
            .enter("g1", Hello { protocol_version: version, flags: HelloFlags::BOT, ..RawClient::hello() });
        use MessageId::{ContainerOwnership, EntitySpawn, JoinStatus, Welcome};
        let (client, tick) = (&sim.raw[client], sim.tick().wire());
        assert_eq!(
            client.ids()[..6],
            [Welcome, JoinStatus, ContainerOwnership, JoinStatus, ContainerOwnership, EntitySpawn]
        );
        assert_eq!(
            client.log.iter().take(6).map(|received| received.batched).collect::<Vec<_>>(),
            [false, false, true, false, true, true]
        );
        let welcome = client.welcome().unwrap();
        assert_eq!((welcome.negotiated_version, welcome.tick_rate, welcome.reclaimed), (version, 60, false));
        assert!(tick - welcome.server_tick < 10 && welcome.client_id as u32 == u32::from(version - 28));
        let pawn = client.spawns().next().unwrap();
        assert_eq!(
            (pawn.view_seq, pawn.epoch, pawn.flags.0, &*pawn.owner_identity),
            (1, 1, 1, &*welcome.identity)
        );
        assert_eq!(pawn.net_id >> 48, u64::from(pawn.owner_worker_index));
    }
}

#[test]
fn a_hello_may_stop_before_its_optional_fields_and_only_the_first_counts() {
    let mut sim = Sim::new(Setup::default());
    let client = sim.dial("g1", Config::client());
    sim.raw[client].send(Message::Ping(Ping { client_time: 1.0 }));
    sim.raw[client].send(Message::ClientInput(ClientInput::default()));
    sim.run_ms(100);
    assert!(sim.raw[client].log.is_empty());

    let hello = Message::Hello(Hello { id: String::new(), ..RawClient::hello() }).to_vec().unwrap();
    for _ in 0..2 {
        sim.raw[client].send_bytes(Delivery::Reliable, hello[..hello.len() - 6].to_vec());
        sim.run_ms(200);
    }
    assert_eq!((only!(sim.raw[client], Welcome).count(), sim.pawn_count()), (1, 1));
    let session = PlayerKeys::new(&Sim::mesh_token())
        .verify_session(&sim.raw[client].welcome().unwrap().session_token, sim.now.unix_seconds());
    assert_eq!(session.unwrap().name, "player1");

    for junk in [vec![0], vec![53], vec![20, 1], vec![30; 60], vec![18, 9, 9]] {
        sim.raw[client].send_bytes(Delivery::Reliable, junk);
    }
    sim.raw[client].send(Message::Ping(Ping { client_time: 2.5 }));
    sim.run_ms(50);
    let pongs: Vec<_> = only!(sim.raw[client], Pong).collect();
    assert!(pongs.len() == 1 && pongs[0].client_time == 2.5 && sim.tick().wire() - pongs[0].server_tick < 5);
    assert_eq!(sim.dropped("malformed_message"), 5);
}

#[test]
fn the_checks_come_in_order_each_with_its_code() {
    let mut sim = with(Options { require_encryption: true, content_version: 7, ..Options::default() });
    let wrong =
        Hello { protocol_version: 28, game_content_version: 6, token: "junk".into(), ..RawClient::hello() };
    let first = refused(&mut sim, wrong.clone());
    assert_eq!(
        (first.code, first.retry, first.server_content_version),
        (RejectCode::ENCRYPTION_REQUIRED, false, 7)
    );

    let mut encrypted = |hello| {
        let encryption = Encryption::Require { pin: Some(Sim::fingerprint()) };
        let client = sim.dial("g1", Config { encryption, ..Config::client() });
        sim.raw[client].send(Message::Hello(hello));
        sim.until("an answer", |sim| !sim.raw[client].log.is_empty());
        sim.raw[client]
            .welcome()
            .is_none()
            .then(|| refusal(&mut sim, client))
            .map(|refusal| (refusal.code, refusal.retry))
    };
    assert_eq!(encrypted(wrong.clone()), Some((RejectCode::PROTOCOL_UNSUPPORTED, false)));
    assert_eq!(
        encrypted(Hello { protocol_version: 31, ..wrong.clone() }),
        Some((RejectCode::PROTOCOL_UNSUPPORTED, false))
    );
    let wrong = Hello { protocol_version: 30, ..wrong };
    assert_eq!(encrypted(wrong.clone()), Some((RejectCode::CONTENT_MISMATCH, false)));
    let wrong = Hello { game_content_version: 7, ..wrong };
    assert_eq!(encrypted(wrong.clone()), Some((RejectCode::NONE, false)));
    assert_eq!(encrypted(Hello { token: String::new(), ..wrong }), None);
}

#[test]
fn an_old_clients_hello_is_answered_even_if_it_cannot_be_read() {
    let mut sim = Sim::new(Setup::default());
    let client = sim.dial("g1", Config::client());
    sim.raw[client].send_bytes(Delivery::Reliable, vec![1, 5, 0, 1]);
    assert_eq!(refusal(&mut sim, client).code, RejectCode::PROTOCOL_UNSUPPORTED);
}

#[test]
fn oversized_hellos_and_silent_links_are_turned_away() {
    let mut sim = Sim::new(Setup::default());
    assert!(refused(&mut sim, Hello { id: "n".repeat(257), ..RawClient::hello() }).reason.contains("256"));
    assert!(
        refused(&mut sim, Hello { token: "t".repeat(30_000), ..RawClient::hello() })
            .reason
            .contains("20 KiB")
    );
    let silent = sim.dial("g1", Config::client());
    assert_eq!(sim.until("the link to close", |sim| sim.raw[silent].closed_at.is_some()).as_secs(), 10);
}

#[test]
fn a_token_from_another_mesh_or_of_another_kind_is_no_identity() {
    let mut sim = Sim::new(Setup::default());
    let (_, foreign) = PlayerKeys::new(&Keyring::parse("another mesh").unwrap()).issue_anonymous([1; 16], 0);
    let player = sim.enter("g1", RawClient::hello());
    for token in [foreign, sim.returning(player).session] {
        assert!(!refused(&mut sim, Hello { token, ..RawClient::hello() }).retry);
    }
    let oidc = Options {
        oidc_issuer: Some("https://issuer.example".into()),
        oidc_audience: Some("game".into()),
        ..Options::default()
    };
    let anonymous = sim.returning(player);
    let mut closed = with(Options { no_anonymous: true, ..oidc });
    for hello in [RawClient::hello(), anonymous] {
        assert!(refused(&mut closed, hello).reason.contains("Sign in"));
    }
}

#[test]
fn a_client_cannot_pass_as_a_worker_or_a_gateway() {
    let mut sim = Sim::new(Setup::default());
    let (worker, gateway) = (sim.owner_of("c0"), sim.rows().gateways["g1"].clone());
    let posing = |role: Role, token: &Keyring, protocol_version, at| {
        let token = PeerName { role: role.0, id: &gateway.id, incarnation: gateway.incarnation }
            .credential(token, at);
        Hello {
            protocol_version,
            role,
            id: gateway.id.clone(),
            incarnation: gateway.incarnation,
            token,
            ..Hello::default()
        }
    };
    let (now, real, fake) = (sim.now.unix_seconds(), Sim::mesh_token(), Keyring::parse("a guess").unwrap());
    for role in [Role::WORKER, Role::GATEWAY] {
        assert!(refused(&mut sim, posing(role, &real, 30, now)).reason.contains("for clients"));
    }
    let mut answers = |hello| {
        let client = sim.greet(&worker, hello);
        sim.run_ms(6000);
        assert_eq!(sim.raw[client].closed_at.is_some(), sim.raw[client].log.is_empty());
        sim.raw[client].ids().first().copied()
    };
    // A worker says nothing, so not its own credential either, until it has checked the other's.
    assert_eq!(answers(posing(Role::GATEWAY, &fake, 30, now)), None);
    assert_eq!(answers(posing(Role::GATEWAY, &real, 30, now - 400)), None);
    assert_eq!(answers(posing(Role::GATEWAY, &real, 29, now)), None);
    assert_eq!(answers(posing(Role::CLIENT, &real, 30, now)), None);
    assert_eq!(answers(posing(Role::GATEWAY, &real, 30, now)), Some(MessageId::Hello));
}

#[test]
fn a_full_gateway_refuses_newcomers_but_not_a_returning_player() {
    let mut sim = with(Options { max_clients: 2, ..Options::default() });
    let players = [0, 1].map(|_| sim.enter("g1", RawClient::hello()));
    let refusal = refused(&mut sim, RawClient::hello());
    assert!(refusal.retry && refusal.reason.contains("full"));
    let again = sim.enter("g1", sim.returning(players[0]));
    assert_eq!(sim.raw[again].pawn(), sim.raw[players[0]].pawn());
    assert!(sim.raw[players[1]].closed_at.is_none());
}

#[test]
fn the_game_refuses_at_capacity_by_default_and_may_refuse_anyone() {
    let mut sim = Sim::new(Setup { game: Rc::new(|| game(0).max_players(1)), ..Setup::default() });
    sim.enter("g1", RawClient::hello());
    let refusal = refused(&mut sim, RawClient::hello());
    assert_eq!(
        (refusal.code, refusal.retry, refusal.saturation.to_f32()),
        (RejectCode::AT_CAPACITY, false, 1.0)
    );

    let picky = || {
        game(0).on_arrival(|arrival| match arrival.player.name.as_str() {
            "crash" => panic!("by name"),
            _ => Admission::Refuse("Members only.".into()),
        })
    };
    let mut sim = Sim::new(Setup { game: Rc::new(picky), ..Setup::default() });
    let refusal = refused(&mut sim, RawClient::hello());
    assert_eq!((refusal.code, refusal.reason.as_str()), (RejectCode::DENIED, "Members only."));
    assert_eq!(
        refused(&mut sim, Hello { id: "crash".into(), ..RawClient::hello() }).code,
        RejectCode::DENIED
    );
    assert_eq!(sim.pawn_count(), 0);
}

#[test]
fn those_held_get_in_by_order_of_arrival_whatever_their_gateway() {
    let queueing = || {
        game(0)
            .max_players(1)
            .on_arrival(|arrival| if arrival.at_capacity { Admission::Hold } else { Admission::Admit })
    };
    let mut sim = Sim::new(Setup { gateways: 2, game: Rc::new(queueing), ..Setup::default() });
    let mut inside = sim.enter("g1", RawClient::hello());
    let line = ["g2", "g1", "g2", "g1"].map(|gateway| {
        let client = sim.greet(gateway, RawClient::hello());
        sim.run_ms(1700);
        let status = only!(sim.raw[client], JoinStatus).last().unwrap();
        assert_eq!((status.state, status.reason), (JoinState::STARTING, HoldReason::AT_CAPACITY));
        client
    });
    sim.raw[line[1]].disconnect(sim.now);
    for next in [line[0], line[2], line[3]] {
        sim.raw[inside].send(Message::Goodbye(()));
        sim.run_ms(20);
        let latecomer = sim.greet("g1", RawClient::hello());
        sim.run_ms(6000);
        assert!(
            sim.raw[next].pawn().is_some() && sim.raw[latecomer].pawn().is_none() && sim.pawn_count() == 1
        );
        inside = next;
    }
    assert!(only!(sim.raw[line[3]], JoinStatus).any(|status| status.estimated_seconds > 0));
}

#[test]
fn players_spawn_in_the_spawn_containers_in_turn_and_prefer_one_with_room() {
    let mut setup = Setup { game: Rc::new(|| game(0).max_players(2)), ..Setup::default() };
    setup.world.containers[1].spawn = true;
    let mut sim = Sim::new(setup);
    let spawn = |sim: &mut Sim| {
        let client = sim.enter("g1", RawClient::hello());
        sim.run_ms(300);
        let pawn = sim.raw[client].spawns().next().unwrap();
        let nebula_wire::ContainerRef::Static(container) = pawn.container else { panic!() };
        container
    };
    assert_eq!([0; 4].map(|_| spawn(&mut sim)), [0, 1, 0, 1]);
    sim.raw[3].send(Message::Goodbye(()));
    sim.run_ms(500);
    assert_eq!(spawn(&mut sim), 1);
}

#[test]
fn a_client_that_names_a_scope_never_lands_in_the_public_world() {
    let mut sim = Sim::new(Setup::default());
    let player = sim.enter("g1", RawClient::hello());
    sim.spawn(player, 3, at(0.0, 0.0), 0);
    let client = sim.greet("g1", Hello { scope_key: "dungeon/42".into(), ..RawClient::hello() });
    sim.run_ms(3000);
    assert_eq!(
        sim.raw[client].ids(),
        [MessageId::Welcome, MessageId::JoinStatus, MessageId::ContainerOwnership]
    );
    assert_eq!(only!(sim.raw[client], JoinStatus).next().unwrap().reason, HoldReason::SCOPE_INACTIVE);
}

#[test]
fn a_join_waits_for_the_control_plane_and_is_refused_if_that_stays_away() {
    let mut sim = Sim::new(Setup::default());
    sim.stop_control_plane();
    assert!(refused(&mut sim, RawClient::hello()).retry);
    let client = sim.greet("g1", RawClient::hello());
    sim.run_ms(2000);
    sim.start_control_plane();
    sim.until("the pawn", |sim| sim.raw[client].pawn().is_some());
}

#[test]
fn a_player_held_at_a_respawn_waits_in_one_line_only() {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    static IS_CLOSED: AtomicBool = AtomicBool::new(false);
    let gated =
        || game(0).on_arrival(|_| if IS_CLOSED.load(Relaxed) { Admission::Hold } else { Admission::Admit });
    let mut sim = Sim::new(Setup { game: Rc::new(gated), ..Setup::default() });
    let client = sim.enter_at(at(10.0, 0.0));
    IS_CLOSED.store(true, Relaxed);
    sim.order(client, nebula_sim::game::Order::Despawn.with(0, 0));
    sim.run_ms(12_000);
    assert_eq!(sim.metric("nebula_worker_waiting_players"), 1);
    IS_CLOSED.store(false, Relaxed);
    sim.run_ms(1000);
    assert_eq!(sim.pawn_count(), 1);
}
