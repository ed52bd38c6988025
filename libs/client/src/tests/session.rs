use nebula_transport::{Delivery, DisconnectReason};
use nebula_wire::*;

use super::harness::*;
use crate::{Encryption, Ending, Port};

fn draining(server_shutdown: bool) -> Message<'static> {
    Message::GatewayDraining(GatewayDraining { reconnect_within_seconds: 10, server_shutdown })
}

fn replaced() -> Message<'static> {
    Message::SessionReplaced(SessionReplaced { reason: "elsewhere".into() })
}

fn refusal(retry: bool, code: u8) -> Option<JoinRejected> {
    Some(JoinRejected { reason: "no".into(), retry, code: RejectCode(code), ..Default::default() })
}

#[test]
fn the_first_hello_describes_the_player_and_the_next_carries_both_tokens() {
    let mut rig = Rig::joined_with(|config| (config.protocol_version, config.content_version) = (29, 5));
    let first = Hello {
        protocol_version: 29,
        role: Role::CLIENT,
        id: "ada".into(),
        game_content_version: 5,
        ..Default::default()
    };
    assert_eq!(rig.gateways[0].hellos(), std::slice::from_ref(&first));
    assert_eq!(rig.client.welcome().unwrap().negotiated_version, 29);
    rig.gateways[0].close(rig.now);
    rig.run_until_event("respawned 1");
    assert_eq!(
        rig.gateways[1].hellos(),
        [Hello { token: "issued".into(), session: "session".into(), ..first }]
    );
    assert_eq!(rig.events, ["Lost(RemoteClose)", "welcomed", "respawned 1"]);
}

#[test]
fn an_idle_link_is_left_alone() {
    let mut rig = Rig::joined();
    rig.run(20_000);
    assert_eq!((rig.events.len(), rig.ports_used.len()), (0, 1));
}

#[test]
fn a_killed_gateway_is_replaced_in_about_a_second_and_the_pawn_never_blinks() {
    let mut rig = Rig::joined_with(|config| {
        config.encryption = Encryption::Require { pin: Some(IDENTITY.fingerprint()) }
    });
    rig.gateways[0].is_running = false;
    assert!(rig.run_until_event("respawned 1") < ms(900));
    rig.run(10_000);
    assert_eq!(rig.events, ["Stalled", "welcomed", "respawned 1"]);
    assert_eq!(rig.client.ports().collect::<Vec<_>>(), [(Port(1), address(1))]);
}

#[test]
fn behind_a_load_balancer_new_source_ports_get_past_dead_flows() {
    let mut rig = Rig::joined_with(|config| config.gateways.truncate(1));
    rig.route = Box::new(|port, _| (port.0 >= 3).then_some(1));
    assert!(rig.run_until_event("respawned 1") < ms(1700));
}

#[test]
fn a_flow_that_jumps_to_another_gateway_resumes_there() {
    let mut rig = Rig::joined_with(|config| config.gateways.truncate(1));
    rig.route = Box::new(|_, _| Some(1));
    assert!(rig.run_until_event("respawned 1") < ms(500));
    assert_eq!(rig.events[0], "Lost(PeerNotFound)");
}

#[test]
fn a_link_that_recovers_before_another_answers_is_kept() {
    let mut rig = Rig::joined();
    rig.route = Box::new(|_, _| None);
    rig.run(1500);
    rig.route = Box::new(|port, _| (port.0 == 0).then_some(0));
    rig.run(3000);
    assert_eq!(rig.events, ["Stalled"]);
    assert_eq!(rig.client.ports().collect::<Vec<_>>(), [(Port(0), address(0))]);
}

#[test]
fn a_pause_of_the_client_is_not_taken_for_a_stall() {
    let mut rig = Rig::joined();
    rig.is_paused = true;
    rig.run(3000);
    rig.poll_client();
    rig.is_paused = false;
    rig.run(1000);
    assert_eq!((rig.events.len(), rig.ports_used.len()), (0, 1));
}

#[test]
fn a_drain_keeps_the_old_link_until_the_new_one_is_welcomed_and_loses_no_call() {
    let mut rig = Rig::joined();
    rig.tell(draining(false));
    let mut calls = 0_u16;
    while rig.events.len() < 3 {
        rig.client.call(PAWN, 0, "Use", &calls.to_le_bytes()).unwrap();
        calls += 1;
        if rig.gateways[1].hellos().is_empty() {
            assert_eq!(rig.client.gateway(), Some(address(0)));
        }
        rig.step();
    }
    rig.run(100);
    assert_eq!(rig.events, ["Draining { server_shutdown: false }", "welcomed", "respawned 1"]);
    let received =
        rig.gateways.iter().flat_map(Gateway::messages).filter_map(|(.., message)| match message {
            Message::ServerRpc(call) => Some(u16::from_le_bytes(call.args.try_into().unwrap())),
            _ => None,
        });
    assert!(received.eq(0..calls));
}

#[test]
fn being_replaced_by_our_own_new_link_is_no_ending() {
    let mut rig = Rig::joined();
    rig.tell(draining(false));
    rig.run_until(|rig| rig.client.ports().count() == 2);
    rig.run(21);
    rig.gateways[0].tell(replaced());
    rig.run_until(|rig| rig.client.gateway().is_none());
    rig.run_until_event("respawned 1");
}

#[test]
fn a_drain_behind_a_load_balancer_retries_past_the_draining_gateway() {
    let mut rig = Rig::joined_with(|config| config.gateways.truncate(1));
    rig.tell(draining(false));
    rig.gateways[0].refusal = refusal(true, 0);
    rig.route = Box::new(|port, _| Some(usize::from(port.0 >= 3)));
    assert!(rig.run_until_event("respawned 1") < ms(1400));
    assert_eq!(rig.gateways[0].hellos().len(), 3);
}

#[test]
fn a_shutdown_is_not_answered_at_once() {
    let mut rig = Rig::joined();
    rig.tell(draining(true));
    assert!(rig.run_until(|rig| rig.ports_used.len() == 2) > ms(950));
}

#[test]
fn only_a_refusal_about_the_gateway_is_retried() {
    for (retry, code) in [(false, 0), (true, 1), (true, 2), (true, 3), (true, 4), (true, 5)] {
        let mut rig = Rig::new(|config| config.token = "saved".into());
        rig.gateways[0].refusal = refusal(retry, code);
        rig.run(5000);
        assert_eq!(rig.client.ending(), refusal(retry, code).map(Ending::Refused).as_ref());
        assert_eq!(
            (rig.ports_used.len(), rig.client.token(), rig.client.next_timeout(rig.now)),
            (1, "saved", None)
        );
    }
    let mut rig = Rig::new(|_| {});
    rig.gateways[0].refusal = refusal(true, 0);
    rig.run_until_event("spawned 1");
}

#[test]
fn a_refusal_during_a_drain_leaves_the_player_where_they_are_for_as_long_as_it_lasts() {
    let mut rig = Rig::joined();
    rig.gateways[1].refusal = refusal(false, 1);
    rig.tell(draining(false));
    rig.run(5000);
    assert_eq!((rig.client.gateway(), rig.ports_used.len()), (Some(address(0)), 2));
    rig.gateways[0].close(rig.now);
    rig.run_until_event("refused: no");
}

#[test]
fn a_kick_or_a_replacement_ends_the_session_until_the_player_asks() {
    let kicked = Message::Kicked(Kicked { code: 4, reason: "idle".into() });
    for (message, ending) in
        [(kicked, "kicked: idle"), (replaced(), "replaced by another connection: elsewhere")]
    {
        let mut rig = Rig::joined();
        rig.tell(message);
        rig.run(5000);
        assert_eq!(rig.take_events(), ["despawned 1", ending]);
        assert_eq!(rig.ports_used.len(), 1);
        rig.client.rejoin(rig.now);
        rig.run_until_event("spawned 1");
        let hello = rig.gateways[1].hellos().remove(0);
        assert_eq!((&*hello.token, &*hello.session), ("issued", ""));
    }
}

#[test]
fn goodbye_waits_for_the_close_or_for_a_second() {
    for gateway_closes in [true, false] {
        let mut rig = Rig::joined();
        rig.client.leave(rig.now);
        rig.run(500);
        assert!(
            rig.gateways[0]
                .messages()
                .any(|(_, class, sent)| (class, sent) == (Delivery::Reliable, Message::Goodbye(())))
        );
        assert_eq!(rig.client.gateway(), Some(address(0)));
        if gateway_closes {
            rig.gateways[0].close(rig.now);
        }
        assert_eq!(rig.run_until_event("left the game"), ms(if gateway_closes { 11 } else { 500 }));
    }
}

#[test]
fn a_goodbye_in_mid_move_goes_to_the_gateway_that_gets_the_session() {
    let mut rig = Rig::joined();
    rig.tell(draining(false));
    rig.run_until(|rig| !rig.gateways[1].hellos().is_empty());
    rig.client.leave(rig.now);
    rig.run_until_event("left the game");
    assert!(rig.gateways[1].messages().any(|(.., sent)| sent == Message::Goodbye(())));
}

#[test]
fn a_wrong_certificate_stops_the_client_before_it_sends_a_token() {
    let mut rig =
        Rig::new(|config| config.encryption = Encryption::Require { pin: "00".repeat(32).parse().ok() });
    rig.run(3000);
    let mismatch = DisconnectReason::PinMismatch { presented: IDENTITY.fingerprint() };
    assert_eq!(rig.client.ending(), Some(&Ending::Incompatible(mismatch)));
    assert!(rig.gateways.iter().all(|gateway| gateway.received.is_empty()));
}

#[test]
fn dialling_slows_down_and_gives_up() {
    let mut rig = Rig::new(|_| {});
    rig.route = Box::new(|_, _| None);
    assert_eq!(rig.run_until_event("no gateway could be joined: the other end did not answer"), ms(30_000));
    assert!((10..25).contains(&rig.ports_used.len()));
}

#[test]
fn replicas_that_a_new_gateway_does_not_announce_go_and_a_new_session_starts_clean() {
    let mut rig = Rig::joined();
    rig.tell(Message::EntitySpawn(spawn(9, 1, 1)));
    rig.gateways[0].close(rig.now);
    rig.run_until_event("respawned 1");
    assert_eq!(rig.run_until_event("despawned 9"), ms(2000));

    rig.take_events();
    rig.gateways[0].client_id += 1;
    rig.gateways[1].close(rig.now);
    rig.run_until_event("spawned 2");
    assert_eq!(rig.events, ["Lost(RemoteClose)", "despawned 1", "welcomed", "spawned 2"]);
    assert_eq!(rig.client.view().pawn().unwrap().net_id, 2);
}

#[test]
fn a_gateway_that_wakes_and_passes_on_our_own_abandoned_claim_does_not_end_the_session() {
    let mut rig = Rig::joined();
    rig.gateways[0].is_running = false;
    rig.run_until(|rig| !rig.gateways[1].hellos().is_empty());
    rig.route = Box::new(|_, dialled| (dialled == address(0)).then_some(0));
    rig.drop_answers();
    rig.run(2000);
    rig.gateways[0].is_running = true;
    rig.run(300);
    rig.take_events();
    rig.tell(Message::SessionReplaced(SessionReplaced::default()));
    rig.run(1000);
    assert_eq!(rig.client.ending(), None);
    assert!(rig.take_events().contains(&"welcomed".to_owned()));
}
