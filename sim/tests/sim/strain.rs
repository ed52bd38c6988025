//! Crowds, slow clients and narrow networks.

use nebula::Prefab;
use nebula_gateway::Options;
use nebula_sim::game::{Order, Spy};
use nebula_sim::{Conditions, RawClient, Setup, Sim};
use nebula_transport::Encryption;
use nebula_wire::{ContainerRef, Message};

use crate::support::*;

#[test]
fn a_late_joiner_gets_a_crowd_nearest_first_while_others_play_on() {
    let mut sim = Sim::new(Setup { world: Setup::row(2, 200.0), ..Setup::default() }.with_walkers(1500));
    sim.network.client_to_gateway = Conditions::ms(10, 0);
    sim.join(1);
    sim.run_ms(2000);
    sim.players[0].longest_silence = Default::default();
    let joiners: Vec<usize> = (0..5).map(|_| sim.greet("g1", RawClient::hello())).collect();
    sim.run_ms(2500);
    assert!(sim.players[0].longest_silence.as_millis() < 25);
    for joiner in joiners {
        let entering =
            sim.raw[joiner].spawns().filter(|spawn| spawn.view_seq != 0 && spawn.owner_client_id == 0);
        let offset = |container| if container == ContainerRef::Static(0) { 0.0 } else { 200.0 };
        let distances: Vec<f32> = entering
            .map(|spawn| (spawn.position + nebula_wire::glam::Vec3::X * offset(spawn.container)).length())
            .collect();
        // They walk at 5 m/s between being ranked and being sent.
        assert!(
            distances.len() > 1400 && distances.windows(2).all(|pair| pair[1] > pair[0] - 5.0),
            "{}",
            distances.len()
        );
    }
}

#[test]
fn over_its_budget_a_client_gets_the_nearest_most_and_starves_none() {
    let gateway = Options { client_bytes_per_second: 30_000, no_rate_tiers: true, ..Options::default() };
    let mut sim = Sim::new(Setup { gateway, ..Setup::default() });
    let client = sim.enter("g1", RawClient::hello());
    let things: Vec<u64> =
        (1..=40).map(|n| sim.spawn(client, Spy::ID, at(-20.0, f64::from(n) * 2.5), 1)).collect();
    sim.run_ms(500);
    let from = sim.raw[client].log.len();
    sim.run_ms(4000);
    let log = &sim.raw[client].log[from..];
    let bytes: usize = log.iter().map(|received| received.bytes.len()).sum();
    assert!((115_000..=124_000).contains(&bytes), "{bytes}");
    let entries = || {
        log.iter()
            .filter_map(|received| {
                if let Message::WorldState(batch) = received.message() {
                    Some(batch.entries.iter())
                } else {
                    None
                }
            })
            .flatten()
    };
    let counts: Vec<usize> =
        things.iter().map(|thing| entries().filter(|entry| entry.header.net_id == *thing).count()).collect();
    assert!(counts[0] > 4 * counts[39] && counts[39] > 10, "{counts:?}");
    assert_eq!(
        log.iter().filter(|received| matches!(received.message(), Message::OwnerState(_))).count(),
        240
    );
}

#[test]
fn a_client_that_stops_reading_is_sent_little_and_then_skips_to_the_present() {
    let mut sim = Sim::new(Setup::default().with_walkers(20));
    sim.join(2);
    let busy = sim.players[1].pawn();
    sim.players[0].paused = true;
    let mut bytes_by_second = Vec::new();
    for second in 0..5 {
        let before = sim.players[0].unread_bytes();
        for step in 0..50 {
            sim.players[1].command(Order::FillScores.with(second * 50 + step, 100));
            sim.run_ms(20);
        }
        bytes_by_second.push(sim.players[0].unread_bytes() - before);
    }
    assert!(
        bytes_by_second[4] < bytes_by_second[0] / 5 && sim.dropped("slow_client") > 0,
        "{bytes_by_second:?}"
    );

    sim.players[0].paused = false;
    sim.run_ms(600);
    let [slow, other] = [0, 1].map(|player| sim.players[player].client.view());
    assert_eq!(slow.replica(busy).unwrap().map(0), other.replica(busy).unwrap().map(0));
    assert!(
        sim.tick() - sim.players[0].sighting.as_ref().unwrap().tick < 3 && sim.players[0].reconnects == 0
    );
    let is_current = |replica: &nebula_client::Replica| {
        slow.world_position(replica)
            .unwrap()
            .distance(other.world_position(other.replica(replica.net_id).unwrap()).unwrap())
            < 1.5
    };
    assert!(slow.replicas().len() == 42 && slow.replicas().all(is_current));
    sim.assert_rules_held();
}

#[test]
fn a_client_at_ten_frames_a_second_stays_in_the_present() {
    let mut sim = Sim::new(Setup::default().with_walkers(100));
    sim.join(1);
    for _ in 0..100 {
        sim.players[0].paused = true;
        sim.run_ms(99);
        sim.players[0].paused = false;
        sim.run_ms(1);
        assert!(sim.tick() - sim.players[0].sighting.as_ref().unwrap().tick < 3);
    }
    assert_eq!((sim.players[0].client.view().replicas().len(), sim.players[0].reconnects), (201, 0));
}

#[test]
fn a_crowd_and_a_large_entity_fit_through_an_mtu_of_1280() {
    // IPv6 and UDP take 48 bytes of it.
    let mut sim = Sim::new(Setup { mtu: 1280 - 48, ..Setup::default() }.with_walkers(150));
    sim.add_player(|config| config.encryption = Encryption::Require { pin: Some(Sim::fingerprint()) });
    sim.join(1);
    sim.run_ms(6000);
    sim.players[0].command(Order::FillScores.with(7, 5000));
    sim.players[0].command(Order::Teleport.at(at(10.0, 0.0)));
    sim.run_ms(2000);
    for player in &sim.players {
        let large = player.client.view().replica(sim.players[0].pawn()).unwrap();
        assert_eq!(
            (large.epoch, large.map(0).unwrap().len(), player.client.view().replicas().len()),
            (2, 5000, 302)
        );
    }
    assert_eq!(sim.network.oversized, 0);
    sim.assert_rules_held();
}

#[test]
fn play_resumes_when_the_gateways_link_to_a_worker_comes_back() {
    let mut sim = Sim::new(Setup::default().with_walkers(3));
    sim.join(1);
    sim.players[0].command(Order::Count.with(0, 0));
    sim.run_ms(200);
    sim.network.partition(sim.host_of("g1"), sim.host_of(&sim.owner_of("c0")));
    sim.run_ms(15_000);
    sim.network.cut.clear();
    sim.run_ms(3000);
    sim.players[0].command(Order::Count.with(1, 0));
    sim.run_ms(200);
    let player = &sim.players[0];
    assert_eq!(
        (player.pawn_changes, player.record().calls, player.client.view().replicas().len(), sim.pawn_count()),
        (0, 2, 7, 1)
    );
}

#[test]
fn state_that_changes_faster_than_the_budget_does_not_freeze_a_client() {
    let gateway = Options { client_bytes_per_second: 30_000, ..Options::default() };
    let mut sim = Sim::new(Setup { gateway, ..Setup::default() }.with_walkers(3));
    sim.join(1);
    for step in 0..500 {
        sim.players[0].command(Order::FillScores.with(step, 100));
        sim.run_ms(17);
    }
    let (view, present) = (sim.players[0].client.view(), sim.tick().wire());
    assert!(
        view.replicas()
            .filter(|replica| replica.owner_client_id == 0)
            .all(|walker| walker.tick.is_some_and(|tick| present - tick < 60))
    );
    sim.run_ms(500);
    let scores = sim.players[0].client.view().pawn().unwrap().map(0).unwrap();
    assert!(scores.values().all(|value| *value == 499u64.to_le_bytes()));
}

#[test]
fn a_paused_worker_catches_up_a_quarter_of_a_second_at_most() {
    let mut sim = Sim::new(Setup { workers: 1, ..Setup::default() });
    sim.join(1);
    let worker = sim.owner_of("c0");
    // The ticks that the pawn ran, and those that the worker skipped, in ten pauses.
    let mut pause_for = |ms| {
        let count =
            |sim: &Sim| (sim.players[0].record().ticks, sim.metric("nebula_worker_skipped_ticks_total"));
        let before = count(&sim);
        for _ in 0..10 {
            sim.freeze(&worker, true);
            sim.run_ms(ms);
            sim.freeze(&worker, false);
            sim.run_ms(20);
        }
        (count(&sim).0 - before.0, count(&sim).1 - before.1)
    };
    assert!(matches!(pause_for(80), (59..=61, 0)));
    let (ran, skipped) = pause_for(480);
    assert!(ran < 40 && (299..=301).contains(&(ran + skipped)), "{ran} ran, {skipped} skipped");
    assert_eq!(sim.metric("nebula_authority_gap_ticks_total"), 0);
}
