//! What a game's developer does all day: starting a game, rebuilding it, and stopping it in a debugger.

use std::time::Duration;

use nebula_e2e::dev::{Dev, has_settled, owner, row, signal};
use nebula_e2e::{Run, nebula_mesh, until};
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

#[test]
fn a_new_game_has_a_valid_world_and_replaces_nothing() {
    let directory = TempDir::new().unwrap();
    let run = |args: &[&str]| {
        let mut command = nebula_mesh(args);
        command.current_dir(directory.path());
        command
    };
    let new = |name| run(&["new", name, "--sdk", "ssh://git@example.com/nebula-mesh.git"]);
    new("my-game").succeeds();
    run(&["world", "validate", "my-game/world.yaml"]).succeeds();
    let manifest = std::fs::read_to_string(directory.path().join("my-game/Cargo.toml")).unwrap();
    assert!(
        manifest.contains(r#"name = "my-game""#) && manifest.contains(r#"git = "ssh://git@example.com/"#)
    );

    assert!(new("my-game").fails().contains("exists"));
    assert!(new("My_Game").fails().contains("lowercase letters"));
    assert!(run(&["new", "other", "--sdk", "."]).fails().contains("nor a git checkout"));
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_rebuilt_game_is_swapped_in_under_the_players() {
    let builds = TempDir::new().unwrap();
    let (game, next) = (builds.path().join("game"), builds.path().join("next"));
    let build = || {
        // A file that this process had open for writing could be inherited by another test's child, and not be run.
        std::process::Command::new("cp").arg(nebula_mesh(&[]).get_program()).arg(&next).succeeds();
        std::fs::rename(&next, &game).unwrap();
    };
    build();
    let dev = Dev::start(&row(2), json!({"replicas": 2, "warm": 0}), |command| {
        command.env("GAME", &game).args(["--worker-cmd", "\"$GAME\" arena"]);
    });
    let (bots, old) = (dev.bots(6), dev.settled(2, 0).workers);
    build();
    dev.process.wait_for("is being swapped in");
    until(
        "new workers",
        || dev.status(),
        |now| has_settled(now, 2, 0) && now.workers.iter().all(|new| old.iter().all(|old| old.id != new.id)),
    );
    bots.finish_unharmed();
}

#[test]
fn a_worker_at_a_breakpoint_keeps_its_leases_and_its_players() {
    /// Longer than any lifetime, and than a link waits.
    const PAUSE: Duration = Duration::from_secs(12);
    let dev =
        Dev::start(&row(2), json!({"replicas": 2, "warm": 0}), |command| _ = command.arg("--breakpoints"));
    let bots = dev.bots(6);
    let before = until("the pawns", || dev.status(), |status| status.totals.entities == 6);
    let worker = dev.process(&owner(&before, "cell-0-0"));
    signal(&worker, Signal::STOP);
    std::thread::sleep(
        std::env::var("E2E_SOAK_SECONDS").map_or(PAUSE, |it| Duration::from_secs(it.parse().unwrap())),
    );
    signal(&worker, Signal::CONT);

    let handovers = || Ok::<_, String>(dev.metrics(&worker.id).sum("nebula_handovers_total"));
    let earlier = handovers().unwrap();
    until("its pawns to cross a seam", handovers, |now| *now > earlier);
    let leases = |status: &nebula_api::Status| {
        status.leases.iter().map(|it| (it.owner.clone(), it.epoch)).collect::<Vec<_>>()
    };
    let after = until("the pawns", || dev.status(), |status| status.totals.entities == 6);
    assert_eq!(leases(&after), leases(&before));
    let report = bots.finish();
    assert_eq!((&report["playingAtEnd"], &report["pawnChanges"]), (&json!(6), &json!(0)), "{report:#}");

    signal(&worker, Signal::KILL);
    until(
        "a crash to be noticed still",
        || dev.status(),
        |now| now.workers.iter().all(|it| it.id != worker.id),
    );
}
