//! Workers are killed and frozen during play. `bench failover` has the times; these check that nothing is lost.

use nebula_e2e::{Run, nebula_mesh};
use serde_json::Value;

#[track_caller]
fn assert_none_of(fault: &str, harms: &[&str]) {
    let args = ["bench", "--json", "failover", "--fault", fault, "--trials=1", "--players=4", "--npcs=20"];
    let report: Value = serde_json::from_str(&nebula_mesh(&args).succeeds()).unwrap();
    let trial = &report["trials"][0];
    assert!(harms.iter().all(|harm| trial[harm] == 0), "{trial:#}");
}

#[test]
fn a_killed_worker_costs_no_entity_pawn_or_connection() {
    assert_none_of("kill", &["missing", "pawnChanges", "disconnects", "staleEffects"]);
}

#[test]
fn a_frozen_worker_costs_the_same_and_changes_nothing_when_it_wakes() {
    assert_none_of("freeze", &["missing", "pawnChanges", "disconnects", "staleEffects"]);
}

#[test]
fn with_its_shadow_gone_too_what_is_persistent_returns_and_players_stay_connected() {
    assert_none_of("kill-pair", &["missing", "disconnects"]);
}
