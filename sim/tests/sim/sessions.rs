//! Leaving, coming back, and being in one place at a time.

use nebula_auth::PlayerKeys;
use nebula_sim::game::{Order, encode};
use nebula_sim::{Conditions, RawClient, Setup, Sim};
use nebula_wire::{EntityFlags, Hello, Message, MessageId};

use crate::support::*;

fn two_gateways() -> Sim {
    Sim::new(Setup { gateways: 2, ..Setup::default() })
}

/// Runs `act` on a client whose pawn has been sent over the seam, at each moment of the 40 ms that it is in flight.
fn in_mid_handover(act: impl Fn(&mut Sim, usize)) {
    for wait_ms in (0..=90).step_by(10) {
        let mut sim = two_gateways();
        sim.network.between_workers = Conditions::ms(40, 0);
        let client = sim.enter_at(at(-10.0, 0.0));
        let pawn = sim.raw[client].pawn().unwrap();
        sim.raw[client].send(Message::ServerRpc(call(pawn, &encode(&Order::Teleport.at(at(10.0, 0.0))))));
        sim.run_ms(wait_ms);
        act(&mut sim, client);
    }
}

#[test]
fn a_pawn_waits_thirty_seconds_to_be_reclaimed_through_any_gateway() {
    let mut sim = two_gateways();
    let (watcher, first) = (sim.enter_at(at(0.0, 5.0)), sim.enter_at(at(10.0, 0.0)));
    let (pawn, hello) = (sim.raw[first].pawn().unwrap(), sim.returning(first));
    let is_away = |sim: &Sim| {
        sim.raw[watcher]
            .spawns()
            .filter(|spawn| spawn.net_id == pawn)
            .last()
            .unwrap()
            .flags
            .has(EntityFlags::OWNER_DISCONNECTED)
    };
    sim.raw[first].disconnect(sim.now);
    sim.run_ms(29_000);
    assert!(is_away(&sim));

    let second = sim.enter("g2", hello.clone());
    let welcome = sim.raw[second].welcome().unwrap();
    assert_eq!(
        (welcome.client_id, welcome.reclaimed, welcome.token.as_str()),
        (sim.client_id(first), true, "")
    );
    let session =
        PlayerKeys::new(&Sim::mesh_token()).verify_session(&welcome.session_token, sim.now.unix_seconds());
    assert_eq!((sim.raw[second].pawn(), session.unwrap().generation), (Some(pawn), 2));
    sim.run_ms(5000);
    assert!(!is_away(&sim) && sim.pawn_count() == 2);

    sim.raw[second].disconnect(sim.now);
    sim.run_ms(30_500);
    assert!(!sim.raw[watcher].holds(pawn));
    let third = sim.enter("g1", hello);
    assert_ne!(sim.raw[third].pawn(), Some(pawn));
}

#[test]
fn the_time_left_to_reclaim_crosses_with_the_pawn() {
    let mut sim = two_gateways();
    let client = sim.enter_at(at(-10.0, 0.0));
    sim.raw[client].disconnect(sim.now);
    sim.run_ms(20_000);
    let other = sim.owner_of("c1");
    sim.ledger().move_container("c0", &other).unwrap();
    sim.run_ms(1000);
    assert!(sim.metric("nebula_handovers_total") > 0);
    assert_eq!(sim.until("the pawn to go", |sim| sim.pawn_count() == 0 && sim.is_settled()).as_secs(), 9);
}

#[test]
fn another_players_session_token_is_ignored() {
    let mut sim = two_gateways();
    let victim = sim.enter("g1", RawClient::hello());
    let thief = sim.enter("g1", Hello { token: String::new(), ..sim.returning(victim) });
    assert_ne!(sim.client_id(thief), sim.client_id(victim));
    assert!(sim.raw[victim].closed_at.is_none() && sim.pawn_count() == 2);
}

#[test]
fn a_second_connection_is_welcomed_only_after_the_first_is_closed() {
    for gateway in ["g1", "g2"] {
        in_mid_handover(|sim, first| {
            let second = sim.enter(gateway, Hello { session: String::new(), ..sim.returning(first) });
            assert_eq!(
                (sim.client_id(second), sim.raw[second].pawn()),
                (sim.client_id(first), sim.raw[first].pawn())
            );
            assert!(sim.raw[first].ids().contains(&MessageId::SessionReplaced));
            assert!(sim.raw[first].closed_at.unwrap() <= sim.raw[second].log[0].at);
            assert!(sim.raw[second].log[0].at.elapsed_in(sim) < 150);

            sim.order(second, Order::TellOwner.with(9, 0));
            sim.run_ms(1500);
            assert_eq!((only!(sim.raw[second], EntityRpc).count(), sim.pawn_count()), (1, 1));
            assert!(!sim.raw[second].spawns().last().unwrap().flags.has(EntityFlags::OWNER_DISCONNECTED));
        });
    }
}

trait Elapsed {
    fn elapsed_in(self, sim: &Sim) -> u128;
}

impl Elapsed for std::time::Instant {
    fn elapsed_in(self, sim: &Sim) -> u128 {
        (sim.now.mono - self).as_millis()
    }
}

#[test]
fn a_second_connection_is_refused_if_the_first_cannot_be_closed() {
    let mut sim = two_gateways();
    sim.start_puppet(nebula_wire::Role::GATEWAY, "deaf");
    let first = sim.enter("g1", RawClient::hello());
    let (hello, identity) = (sim.returning(first), sim.raw[first].welcome().unwrap().identity);
    sim.raw[first].disconnect(sim.now);
    sim.run_ms(500);
    sim.puppet_mut("deaf").to_ledger.push(nebula_api::ToLedger::Claim {
        claim: 1,
        identity,
        fresh_client_id: 1,
        presented: None,
    });
    sim.run_ms(100);
    let second = sim.greet("g2", hello);
    sim.until("the refusal", |sim| sim.raw[second].closed_at.is_some());
    assert_eq!(sim.raw[second].ids(), [MessageId::JoinRejected]);
    assert!(!only!(sim.raw[second], JoinRejected).next().unwrap().retry);
}

#[test]
fn goodbye_ends_the_session_at_once() {
    in_mid_handover(|sim, client| {
        sim.raw[client].send(Message::Goodbye(()));
        sim.run_ms(150);
        assert!(sim.raw[client].closed_at.is_some() && sim.pawn_count() == 0);
        let again = sim.enter("g2", Hello { session: String::new(), ..sim.returning(client) });
        assert!(
            !sim.raw[again].welcome().unwrap().reclaimed && sim.raw[again].pawn() != sim.raw[client].pawn()
        );
    });
}

#[test]
fn a_client_that_leaves_before_its_pawn_comes_leaves_none_behind() {
    for wait_ms in 0..30 {
        let mut sim = two_gateways();
        sim.network.gateway_to_worker = Conditions::ms(2, 0);
        let client = sim.greet("g1", RawClient::hello());
        sim.until("the welcome", |sim| sim.raw[client].welcome().is_some());
        sim.run_ms(wait_ms);
        sim.raw[client].send(Message::Goodbye(()));
        sim.run_ms(300);
        assert_eq!(sim.pawn_count(), 0, "{wait_ms} ms");
    }
}

#[test]
fn a_kick_reaches_the_client_and_ends_the_session() {
    in_mid_handover(|sim, client| {
        sim.order(client, Order::Kick.with(42, 0));
        sim.until("the link to close", |sim| sim.raw[client].closed_at.is_some());
        let Message::Kicked(kicked) = sim.raw[client].log.last().unwrap().message() else {
            panic!("{:?}", sim.raw[client].ids())
        };
        assert_eq!((kicked.code, kicked.reason.as_str(), sim.pawn_count()), (42, "By order.", 0));
    });
}

#[test]
fn a_kick_waits_for_a_player_who_is_away() {
    let mut sim = two_gateways();
    let first = sim.enter_at(at(10.0, 0.0));
    let pawn = sim.raw[first].pawn().unwrap();
    sim.until("the start of a tick", |sim| {
        sim.now.wall.duration_since(sim.tick().start()).unwrap().as_millis() == 2
    });
    sim.raw[first].send(Message::ServerRpc(call(pawn, &encode(&Order::Kick.with(7, 0)))));
    sim.run_ms(1);
    sim.raw[first].disconnect(sim.now);
    sim.run_ms(5000);
    let second = sim.greet("g2", sim.returning(first));
    sim.until("the link to close", |sim| sim.raw[second].closed_at.is_some());
    assert_eq!((only!(sim.raw[second], Kicked).next().unwrap().code, sim.pawn_count()), (7, 0));
}

fn crossing_players(seed: u64) -> Sim {
    let mut sim = Sim::new(Setup { seed, gateways: 2, ..Setup::default() }.with_walkers(5));
    sim.network.client_to_gateway = Conditions::ms(10, 2);
    sim.network.between_workers = Conditions::ms(10, 0);
    sim.join(12);
    for (lane, player) in sim.players.iter_mut().enumerate() {
        player.command(Order::Teleport.at(at(-0.4 * lane as f64, lane as f64 * 0.5)));
        player.route = shuttle(lane);
    }
    sim.run_ms(2000 + seed * 130);
    sim
}

#[track_caller]
fn assert_all_carried_on(sim: &mut Sim, longest_silence_ms: u128) {
    sim.assert_rules_held();
    sim.until("no pawn to be in flight", |sim| sim.pawn_count() >= 12);
    assert_eq!(sim.pawn_count(), 12);
    for player in &sim.players {
        assert_eq!(
            (player.pawn_changes, player.client.ending(), player.client.view().replicas().len()),
            (0, None, 22)
        );
        assert!(player.sighting.as_ref().unwrap().at.elapsed_in(sim) < 100);
        assert!(player.longest_silence.as_millis() < longest_silence_ms, "{:?}", player.longest_silence);
    }
}

#[test]
fn a_draining_gateway_moves_its_players_and_exits() {
    for seed in seeds(3) {
        let mut sim = crossing_players(seed);
        let lingerer = sim.enter("g1", RawClient::hello());
        sim.ledger().drain("g1").unwrap();
        sim.run_ms(1000);
        let notice = only!(sim.raw[lingerer], GatewayDraining).next().unwrap();
        assert_eq!((notice.reconnect_within_seconds, notice.server_shutdown), (10, false));
        let newcomer = sim.greet("g1", RawClient::hello());
        sim.run_ms(200);
        assert!(only!(sim.raw[newcomer], JoinRejected).next().unwrap().retry);
        assert!(sim.raw[lingerer].log.last().unwrap().at.elapsed_in(&sim) < 40, "it is still served");

        sim.raw[lingerer].send(Message::Goodbye(()));
        assert!(sim.until("the exit", |sim| !sim.is_alive("g1")).as_secs() < 1);
        sim.run_ms(3000);
        assert_all_carried_on(&mut sim, 250);
    }
}

#[test]
fn the_last_gateway_says_that_the_server_is_going_away() {
    let mut sim = Sim::new(Setup::default());
    let client = sim.enter("g1", RawClient::hello());
    sim.terminate("g1");
    assert_eq!(sim.until("the exit", |sim| !sim.is_alive("g1")).as_secs(), 10);
    assert!(only!(sim.raw[client], GatewayDraining).next().unwrap().server_shutdown);
}

#[test]
fn the_players_of_a_killed_gateway_get_their_pawns_elsewhere() {
    for seed in seeds(3) {
        let mut sim = crossing_players(seed);
        sim.kill("g1");
        sim.run_ms(5000);
        assert_all_carried_on(&mut sim, 2000);
    }
}

#[test]
fn a_frozen_gateway_that_wakes_cannot_undo_what_came_after() {
    let mut sim = crossing_players(1);
    sim.freeze("g1", true);
    sim.run_ms(3000);
    sim.freeze("g1", false);
    sim.run_ms(3000);
    assert_all_carried_on(&mut sim, 2000);
    sim.enter("g1", RawClient::hello());
}

#[test]
fn a_player_whose_pawn_is_despawned_gets_another_that_can_be_reclaimed() {
    let mut sim = two_gateways();
    let client = sim.enter("g1", RawClient::hello());
    [10.0, -10.0, 10.0].into_iter().for_each(|x| sim.order(client, Order::Teleport.at(at(x, 0.0))));
    let first = sim.raw[client].pawn();
    sim.order(client, Order::Despawn.with(0, 0));
    sim.until("a new pawn", |sim| sim.raw[client].pawn() != first);
    sim.order(client, Order::Teleport.at(at(10.0, 0.0)));
    sim.run_ms(45_000);
    let again = sim.enter("g2", sim.returning(client));
    assert_eq!((sim.raw[again].pawn(), sim.pawn_count()), (sim.raw[client].pawn(), 1));
}

#[test]
fn players_who_leave_while_crossing_on_a_lossy_network_leave_no_pawn() {
    for seed in seeds(3) {
        let mut sim = crossing_players(seed);
        sim.network.gateway_to_worker = Conditions::ms(1, 2).lossy(0.05);
        sim.network.between_workers = Conditions::ms(10, 5).lossy(0.05);
        for player in 0..sim.players.len() {
            let handovers = sim.metric("nebula_handovers_total");
            sim.until("a handover", |sim| sim.metric("nebula_handovers_total") > handovers);
            sim.players[player].client.leave(sim.now);
            let pause = sim.next_random() % 20;
            sim.run_ms(pause);
        }
        sim.run_ms(1000);
        assert_eq!(sim.pawn_count(), 0, "seed {seed}");
    }
}
