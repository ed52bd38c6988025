//! Trouble that kills no worker: clocks, the store, the operator, and stopping on purpose.

use std::time::Duration;

use nebula_operator::resources::Autoscaling;
use nebula_sim::{Setup, Sim};

use crate::support::*;

/// Four players shuttle over the seam, among eight walkers.
fn at_play(warm: u32) -> Sim {
    let mut sim = Sim::new(Setup { warm, ..Setup::default() }.with_walkers(4));
    sim.join(4);
    sim.players.iter_mut().enumerate().for_each(|(lane, player)| player.route = shuttle(lane));
    sim.run_ms(5000);
    sim.players.iter_mut().for_each(|player| player.longest_silence = Duration::ZERO);
    sim
}

#[track_caller]
fn assert_silent_for_at_most(sim: &Sim, ms: u64) {
    sim.assert_rules_held();
    for player in &sim.players {
        let silence = player.longest_silence.max(sim.now.mono - player.sighting.as_ref().unwrap().at);
        assert!(silence <= Duration::from_millis(ms), "{silence:?}");
        assert_eq!((player.pawn_changes, player.reconnects), (0, 0));
    }
}

fn skew_of(sim: &mut Sim, id: &str) -> i64 {
    sim.ledger().status().workers.iter().find(|worker| worker.id == id).unwrap().clock_skew_ms
}

#[test]
fn a_minute_without_the_control_plane_and_the_operator_is_not_felt() {
    let mut sim = at_play(0);
    let (workers, handovers) = (sim.rows().workers.clone(), sim.metric("nebula_handovers_total"));
    sim.stop_operator();
    sim.stop_control_plane();
    sim.run_ms(60_000);
    assert!(sim.metric("nebula_handovers_total") > handovers + 150);
    sim.start_control_plane();
    sim.start_operator();
    sim.run_ms(5000);
    assert_eq!(sim.rows().workers, workers);
    assert_silent_for_at_most(&sim, 50);
}

#[test]
fn a_store_that_goes_backwards_is_not_felt() {
    let mut sim = at_play(0);
    let (backup, replaced) = (sim.back_up(), sim.owner_of("c0"));
    sim.terminate(&replaced);
    sim.until("the replacement", |sim| {
        !sim.is_alive(&replaced) && sim.is_settled() && sim.owner_of("c0") != sim.owner_of("c1")
    });
    let owners = ["c0", "c1"].map(|container| sim.owner_of(container));
    sim.roll_back(backup);
    sim.run_ms(5000);
    assert_eq!(["c0", "c1"].map(|container| sim.owner_of(container)), owners);
    assert_eq!(sim.ledger().take_rollbacks(), 1);
    sim.join(1);
    assert_silent_for_at_most(&sim, 100);
}

#[test]
fn a_worker_whose_clock_is_out_is_reported_and_loses_its_leases_until_it_is_right() {
    for ms in [30_000, -30_000] {
        let mut sim = at_play(1);
        let wrong = sim.owner_of("c0");
        sim.skew(&wrong, ms);
        sim.until("its lease to move", |sim| sim.owner_of("c0") != wrong);
        assert!(skew_of(&mut sim, &wrong) * ms.signum() > 250);
        assert!(sim.ledger().move_container("c0", &wrong).is_err());

        sim.skew(&wrong, 0);
        sim.until("it to be ready", |sim| sim.rows().workers.get(&wrong).is_none_or(|row| row.ready));
        sim.run_ms(8000);
        assert_silent_for_at_most(&sim, 400);
    }
}

#[test]
fn a_small_skew_is_only_reported() {
    let mut sim = at_play(0);
    let wrong = sim.owner_of("c0");
    sim.skew(&wrong, 100);
    sim.run_ms(5000);
    assert!((80..=120).contains(&skew_of(&mut sim, &wrong)) && sim.owner_of("c0") == wrong);
    assert_silent_for_at_most(&sim, 150);
}

#[test]
fn a_mesh_that_was_suspended_carries_on() {
    let mut sim = at_play(0);
    let owners = ["c0", "c1"].map(|container| sim.owner_of(container));
    sim.suspend(Duration::from_secs(3600));
    sim.run_ms(8000);
    let handovers = sim.metric("nebula_handovers_total");
    sim.run_ms(3000);
    assert!(sim.metric("nebula_handovers_total") > handovers + 4);
    assert!(sim.players.iter().all(|player| sim.tick() - player.sighting.as_ref().unwrap().tick < 5));
    assert_eq!(["c0", "c1"].map(|container| sim.owner_of(container)), owners);
    sim.assert_rules_held();
}

#[test]
fn a_pool_scales_to_zero_and_wakes_for_a_waiting_player() {
    let mut sim = Sim::new(Setup::default());
    sim.join(1);
    let autoscaling = Autoscaling { min_workers: 0, scale_in_after_seconds: 3, ..Autoscaling::default() };
    sim.desired().pools.get_mut("default").unwrap().spec.autoscaling = Some(autoscaling);
    sim.run_ms(10_000);
    assert!(sim.is_settled() && sim.players[0].pawn_changes == 0);

    let now = sim.now;
    sim.players[0].client.leave(now);
    assert!(sim.until("the pool to stop", |sim| sim.workers().count() == 0) >= Duration::from_secs(3));
    // Nor does a new operator wake it.
    sim.stop_operator();
    sim.start_operator();
    sim.run_ms(5000);
    assert_eq!(sim.workers().count(), 0);

    let player = sim.add_player(|_| {});
    let waited = sim.until("a pawn", |sim| sim.players[player].sighting.is_some());
    assert!(waited < Duration::from_secs(2), "{waited:?}");
    assert_eq!(sim.workers().count(), 1);
    sim.assert_rules_held();
}

#[test]
fn a_transfer_that_never_reached_a_worker_outlives_that_workers_drain() {
    let mut sim = Sim::new(Setup { warm: 1, ..Setup::default() });
    sim.join(1);
    let (from, to) = (sim.owner_of("c0"), sim.owner_of("c1"));
    sim.players[0].route = vec![at(10.0, 0.0)];
    sim.until("the seam", |sim| sim.players[0].position().is_some_and(|it| it.x > -0.5));
    sim.cut(&from, &to);
    sim.until("the transfer", |sim| sim.metric("nebula_handovers_total") == 1);
    sim.terminate(&to);
    sim.until("it to leave", |sim| !sim.is_alive(&to));
    sim.until("the pawn to walk on", |sim| sim.players[0].position().is_some_and(|it| it.x > 5.0));
    assert_eq!((sim.players[0].pawn_changes, sim.metric("nebula_shadow_restored_entities_total")), (0, 1));
    sim.assert_rules_held();
}
