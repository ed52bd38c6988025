//! Containers move, and the pool grows and shrinks, while bots play.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Duration;

use nebula_api::{Status, WorkerState};
use nebula_e2e::dev::{Dev, has_settled, owner, resource, row, signal};
use nebula_e2e::{Run, amount, until};
use rustix::process::Signal;
use serde_json::json;

const AUTHORITY_GAPS: &str = "nebula_authority_gap_ticks_total";

fn spare(status: &Status) -> String {
    status.workers.iter().find(|worker| worker.state == WorkerState::Warm).expect("a spare").id.clone()
}

#[track_caller]
fn holds_entities(dev: &Dev, count: u64) {
    until("every entity", || dev.status(), |status| status.totals.entities == count);
}

#[test]
fn a_terminated_or_drained_worker_hands_everything_to_the_spare() {
    let dev =
        Dev::start(&row(4), json!({"replicas": 2, "warm": 1}), |command| _ = command.env("ARENA_NPCS", "50"));
    let bots = dev.bots(10);
    holds_entities(&dev, 210);

    for by_signal in [true, false] {
        let before = dev.settled(2, 1);
        let leaving = owner(&before, "cell-0-0");
        if by_signal {
            signal(&dev.process(&leaving), Signal::TERM);
        } else {
            dev.nebula_mesh(&["drain", &leaving]).succeeds();
        }
        until(
            "it to leave",
            || dev.status(),
            |status| status.workers.iter().all(|worker| worker.id != leaving),
        );
        let after = dev.settled(2, 1);
        for (old, new) in before.leases.iter().zip(&after.leases) {
            if old.owner.as_ref() == Some(&leaving) {
                assert_eq!(
                    (&new.owner, &new.reason),
                    (&Some(spare(&before)), &format!("{leaving} is draining"))
                );
            } else {
                assert_eq!((&new.owner, new.epoch), (&old.owner, old.epoch));
            }
        }
        holds_entities(&dev, 210);
    }
    bots.finish_unharmed();
    assert_eq!(dev.worker_total(AUTHORITY_GAPS), 0.0);
    assert!(!dev.process.stdout().contains("WorkerLost"));
}

#[test]
fn edits_and_moves_by_hand_apply_during_play() {
    let pool = json!({"replicas": 2, "warm": 1});
    let dev = Dev::start(&row(4), pool.clone(), |command| _ = command.env("ARENA_NPCS", "10"));
    let bots = dev.bots(6);

    // The spare's replacement shows that the operator has seen the move, and has let it stand.
    let chosen = spare(&dev.settled(2, 1));
    dev.nebula_mesh(&["move", "cell-0-0", &chosen]).succeeds();
    assert_eq!(owner(&dev.settled(3, 1), "cell-0-0"), chosen);

    dev.edit(&row(5), pool, &[]);
    holds_entities(&dev, 56);
    assert_eq!(owner(&dev.settled(3, 1), "cell-0-0"), chosen);

    let mut shifted = row(5);
    shifted.containers.swap(0, 1);
    let lease = resource("ContainerLease", "own", json!({"container": "cell-2-0", "dedicated": true}));
    dev.edit(&shifted, json!({"replicas": 2}), &[lease]);
    dev.process.wait_for("must stay at position 0");
    let is_alone = |status: &Status| {
        let owner = owner(status, "cell-2-0");
        status.leases.iter().filter(|lease| lease.owner.as_ref() == Some(&owner)).count() == 1
    };
    until("a worker of its own", || dev.status(), |status| has_settled(status, 2, 0) && is_alone(status));
    holds_entities(&dev, 56);
    bots.finish_unharmed();
    assert_eq!(dev.worker_total(AUTHORITY_GAPS), 0.0);
}

#[test]
fn a_crowd_splits_a_worker_and_its_leaving_merges_them() {
    let pool = json!({"warm": 1, "autoscaling": {"maxWorkers": 2, "scaleInAfterSeconds": 2}});
    let dev = Dev::start(&row(4), pool, |command| _ = command.env("ARENA_ENTITY_COST_US", "500"));
    let (regulars, taken) = (dev.bots(2), spare(&dev.settled(1, 1)));

    let crowd = dev.bots(26);
    let split = dev.settled(2, 1);
    let moved =
        split.leases.iter().find(|lease| lease.owner.as_ref() == Some(&taken)).expect("the spare was taken");
    assert!(moved.reason.contains("over the target of 12 ms"), "{split:#?}");
    crowd.finish_unharmed();

    assert!(dev.settled(1, 1).pools[0].reason.contains("well under the target"));
    regulars.finish_unharmed();
}

#[test]
fn an_indivisible_container_gets_a_warning_and_no_workers() {
    // There is a second container for a split to move, but it is too far away for anyone to reach.
    let mut world = row(2);
    (world.containers[1].center[0], world.containers[1].spawn) = (10_000.0, false);
    let pool = json!({"warm": 1, "autoscaling": {}});
    let dev = Dev::start(&world, pool, |command| _ = command.env("ARENA_ENTITY_COST_US", "500"));
    let bots = dev.bots(28);
    dev.process.wait_for("IndivisibleContainer: the container cell-0-0");
    assert_eq!(dev.settled(1, 1).pools[0].workers, 1);
    bots.finish_unharmed();
    assert!(!dev.process.stdout().contains("ScaledOut"));
}

/// What a CPU limit does: the worker is stopped for 80 ms in every 100.
#[test]
fn a_throttled_worker_shows_as_waiting_and_does_not_set_off_splits() {
    let dev = Dev::start(&row(8), json!({"warm": 1, "autoscaling": {}}), |command| {
        _ = command.env("ARENA_NPCS", "2")
    });
    let bots = dev.bots(4);
    let id = owner(&dev.settled(1, 1), "cell-0-0");
    let (worker, before) = (dev.process(&id), dev.metrics(&id));

    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                signal(&worker, Signal::STOP);
                sleep(Duration::from_millis(80));
                signal(&worker, Signal::CONT);
                sleep(Duration::from_millis(20));
            }
        });
        sleep(Duration::from_secs(amount("E2E_SOAK_SECONDS", 8)));
        done.store(true, Ordering::Relaxed);
    });

    let after = dev.metrics(&id);
    let grew = |name| after.sum(name) - before.sum(name);
    assert!(grew("nebula_worker_tick_lateness_seconds_sum") > 2.0 * grew("nebula_worker_tick_seconds_sum"));
    assert!(dev.status().unwrap().pools[0].workers <= 2, "{}", dev.process.stdout());
    holds_entities(&dev, 20);
    bots.finish_unharmed();
}

#[test]
fn workers_and_clients_that_come_and_go_leave_no_series_behind() {
    let dev = Dev::start(&row(2), json!({"replicas": 2, "warm": 1}), |_| {});
    let series = || {
        let steady = ["controlplane", "g1", &owner(&dev.settled(2, 1), "cell-1-0")].map(|id| dev.metrics(id));
        steady.into_iter().flat_map(|metrics| metrics.0).map(|(series, _)| series).collect::<Vec<_>>()
    };
    let churn = || {
        let bots = dev.bots(100);
        let leaving = owner(&dev.settled(2, 1), "cell-0-0");
        dev.nebula_mesh(&["drain", &leaving]).succeeds();
        bots.finish_unharmed();
    };
    // Some series appear with the first thing that they count.
    churn();
    let before = series();
    (0..amount("E2E_CHURN_ROUNDS", 3)).for_each(|_| churn());
    let new: Vec<_> = series().into_iter().filter(|series| !before.contains(series)).collect();
    assert_eq!(new, [""; 0]);
    assert!(
        !before.iter().any(|series| series.contains("default-") || series.contains("127.0.0.1")),
        "{before:#?}"
    );
}
