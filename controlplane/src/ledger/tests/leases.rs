use LeaseStep::{Copied, Prepared, Released};

use super::*;

/// `a` is on its way from w1 to w2, and has got as far as `steps`.
fn moving(steps: &[LeaseStep]) -> Mesh {
    let mut mesh = Mesh::with(&["w1", "w2", "w3"]);
    mesh.place("a", "w1");
    mesh.assign("a", "w2");
    for &step in steps {
        mesh.step(if step == Prepared { "w2" } else { "w1" }, "a", step);
    }
    mesh
}

#[test]
fn a_move_goes_through_its_stages() {
    assert_eq!(Mesh::with(&[]).lease("a"), "orphaned > @0");
    assert_eq!(moving(&[]).lease("a"), "assigning w1>w2 @1");
    assert_eq!(moving(&[Prepared, Released]).lease("a"), "assigning w1>w2 @1");
    assert_eq!(moving(&[Copied]).lease("a"), "assigning w1>w2 @1");
    assert_eq!(moving(&[Copied, Prepared]).lease("a"), "draining w1>w2 @1");
    assert_eq!(moving(&[Prepared, Copied, Copied, Released, Released]).lease("a"), "active w2> @2");
}

#[test]
fn either_side_may_die_at_any_stage() {
    let cases: [(&[LeaseStep], &[&str], &str); 9] = [
        (&[], &["w1"], "assigning >w2 @1"),
        (&[Prepared], &["w1"], "active w2> @2"),
        (&[Prepared], &["w2"], "active w1> @1"),
        (&[], &["w1", "w2"], "orphaned > @1"),
        (&[Prepared, Copied], &["w1"], "active w2> @2"),
        (&[Prepared, Copied], &["w2"], "active w1> @3"),
        (&[Prepared, Copied], &["w2", "w1"], "orphaned > @3"),
        (&[Prepared, Copied, Released], &["w1"], "active w2> @2"),
        (&[Prepared, Copied, Released], &["w2"], "orphaned > @2"),
    ];
    for (steps, deaths, expected) in cases {
        let mut mesh = moving(steps);
        deaths.iter().for_each(|worker| mesh.send(worker, ToLedger::Leave));
        assert_eq!(mesh.lease("a"), expected, "{deaths:?} after {steps:?}");
    }
}

#[test]
fn a_move_can_be_redirected_or_called_off_until_it_drains() {
    let mut mesh = moving(&[Prepared]);
    mesh.assign("a", "w3");
    mesh.step("w1", "a", Copied);
    assert_eq!(mesh.lease("a"), "assigning w1>w3 @1");
    mesh.assign("a", "w1");
    assert_eq!(mesh.lease("a"), "active w1> @1");

    let mut mesh = moving(&[Prepared, Copied]);
    assert!(matches!(mesh.ledger.move_container("a", "w3"), Err(Refusal::Conflict(_))));
    mesh.assign("a", "w1");
    assert_eq!(mesh.lease("a"), "draining w1>w2 @1");
}

#[test]
fn stale_intents_and_reports_change_nothing() {
    let mut mesh = moving(&[Prepared, Copied]);
    let report = |epoch, target: &str| ToLedger::LeaseProgress {
        container: "a".into(),
        epoch,
        target: target.into(),
        step: Released,
    };
    mesh.send("w1", report(0, "w2"));
    mesh.send("w1", report(1, "w3"));
    mesh.send("w3", report(1, "w2"));
    assert_eq!(mesh.lease("a"), "draining w1>w2 @1");

    mesh.send("w1", report(1, "w2"));
    let late = Intent::Assign { container: "a".into(), epoch: 1, worker: "w3".into(), reason: String::new() };
    mesh.send("op", ToLedger::Intent(late));
    assert_eq!(mesh.lease("a"), "active w2> @2");
}

#[test]
fn a_person_is_told_why_a_move_cannot_be() {
    let mut mesh = Mesh::with(&["w1", "w2", "w3"]);
    mesh.ledger.drain("w1").unwrap();
    mesh.send("w2", ToLedger::WorkerHeartbeat(WorkerHeartbeat::default()));
    let mut refusal =
        |container, worker| mesh.ledger.move_container(container, worker).unwrap_err().to_string();
    assert_eq!(refusal("z", "w1"), "there is no container \"z\"");
    assert_eq!(refusal("a", "w9"), "there is no worker \"w9\"");
    assert_eq!(refusal("a", "w1"), "w1 is draining");
    assert_eq!(refusal("a", "w2"), "w2 is still starting");

    mesh.ledger.move_container("a", "w3").unwrap();
    mesh.settle();
    assert!(mesh.saved.leases["a"].manual);
    mesh.send("w3", ToLedger::Leave);
    assert_eq!((mesh.saved.leases["a"].manual, mesh.saved.leases["a"].reason.as_str()), (false, "w3 left"));
}

fn seeded_on_two_workers() -> Mesh {
    let mut mesh = Mesh::with(&["w1", "w2"]);
    for (container, worker) in [("a", "w1"), ("b", "w2")] {
        mesh.place(container, worker);
        mesh.send(worker, ToLedger::Seeded { container: container.to_owned() });
    }
    mesh
}

#[test]
fn the_world_is_seeded_again_only_when_no_owner_is_left() {
    let mut mesh = seeded_on_two_workers();
    mesh.send("w1", ToLedger::Leave);
    assert!(mesh.saved.leases.values().all(|lease| lease.seeded));
    mesh.send("w2", ToLedger::Leave);
    assert!(mesh.saved.leases.values().all(|lease| !lease.seeded));
}

#[test]
fn a_full_restart_seeds_again_although_workers_come_back_one_by_one() {
    let mut mesh = seeded_on_two_workers();
    mesh.elect();
    mesh.resume("op");
    mesh.start("w1");
    mesh.place("a", "w1");
    assert_eq!(mesh.saved.leases["a"].state, LeaseState::Assigning);
    mesh.start("w2");
    assert_eq!((mesh.saved.leases["a"].state, mesh.saved.leases["a"].seeded), (LeaseState::Active, false));
}

#[test]
fn no_epoch_is_issued_twice_by_a_store_that_went_back() {
    let mut mesh = moving(&[]);
    let backup = mesh.saved.clone();
    let mut highest = 0;
    for _ in 0..3 {
        for (worker, step) in [("w2", Prepared), ("w1", Copied), ("w1", Released)] {
            mesh.step(worker, "a", step);
        }
        let lease = &mesh.saved.leases["a"];
        assert!(lease.state == LeaseState::Active && lease.epoch > highest && lease.epoch < 1 << 32);
        highest = lease.epoch;

        mesh.skip(Duration::from_secs(1));
        mesh.saved = backup.clone();
        mesh.elect();
        ["w1", "w2"].into_iter().for_each(|worker| mesh.resume(worker));
        assert_eq!(mesh.lease("a"), "assigning w1>w2 @1");
    }
}

#[test]
fn leases_follow_the_world_and_their_epochs_never_start_over() {
    let mut mesh = Mesh::with(&["w1"]);
    mesh.place("a", "w1");
    mesh.place("b", "w1");
    mesh.send("op", ToLedger::Intent(Intent::SetWorld(world(&["a", "c"]))));
    assert_eq!(mesh.saved.leases.keys().collect::<Vec<_>>(), ["a", "c"]);
    assert_eq!(mesh.lease("a"), "active w1> @1");

    mesh.send("op", ToLedger::Intent(Intent::SetWorld(world(&["a", "a"]))));
    assert_eq!(mesh.saved.world, Some(world(&["a", "c"])));

    mesh.send("op", ToLedger::Intent(Intent::SetWorld(world(&["a", "c", "b"]))));
    mesh.place("b", "w1");
    assert!(mesh.saved.leases["b"].epoch > 1);
}
