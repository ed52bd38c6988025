use super::mesh::{CRASHING, Mesh, UNPULLABLE};

#[test]
fn scaling_down_stops_a_spare_and_no_worker_that_holds_anything() {
    let mut mesh = Mesh::new(6, 3, 1);
    let (holders, spare) = (mesh.owners(), mesh.spare());
    mesh.spec().replicas = 2;
    mesh.run(5);
    assert_eq!(
        mesh.ledger.workers.keys().cloned().collect::<std::collections::BTreeSet<_>>(),
        holders,
        "{spare} is left"
    );
    assert_eq!((mesh.owners().len(), mesh.state().warm, mesh.starts), (2, 1, 0));
}

#[test]
fn a_rollout_moves_each_container_once_within_its_surge() {
    for warm in [0, 1, 3] {
        let mut mesh = Mesh::new(8, 4, warm);
        let total = 4 + warm as usize;
        mesh.pool().revision = "2".into();
        mesh.run(1);
        mesh.run_until(|mesh| {
            let ready = mesh.ledger.workers.values().filter(|row| !row.draining).count();
            assert!(mesh.owners().len() == 4 && (total..=total + 2).contains(&ready));
            mesh.state().outdated == 0 && mesh.state().settled
        });
        assert!(mesh.ledger.leases.values().all(|row| row.epoch == 2));
        assert_eq!(mesh.starts, total);
    }
}

#[test]
fn a_held_container_keeps_its_old_worker_until_it_is_released() {
    let mut mesh = Mesh::new(4, 2, 0);
    let old = mesh.owner(0);
    mesh.lease(0).hold = true;
    mesh.pool().revision = "2".into();
    mesh.run(60);
    assert_eq!(
        (mesh.owner(0), mesh.state().outdated, mesh.state().held.as_deref()),
        (old, 1, Some("cell-0-0"))
    );
    mesh.lease(0).hold = false;
    mesh.run_until(|mesh| mesh.state().outdated == 0);
}

#[test]
fn a_bad_revision_backs_off_and_leaves_the_old_workers_alone() {
    for (revision, most_starts, cause) in [(UNPULLABLE, 1, "cannot be pulled"), (CRASHING, 18, "no map")] {
        let mut mesh = Mesh::new(4, 2, 1);
        let before = mesh.ledger.clone();
        mesh.pool().revision = revision.into();
        mesh.run(600);
        assert_eq!(mesh.ledger, before);
        assert!(mesh.starts <= most_starts, "{} starts", mesh.starts);
        assert!(mesh.state().trouble.as_ref().unwrap().contains(cause));

        mesh.pool().revision = String::new();
        mesh.run(2);
        assert_eq!((&mesh.ledger, mesh.instances.len(), &mesh.state().trouble), (&before, 3, &None));
    }
}

#[test]
fn a_worker_on_a_lost_node_is_replaced_although_its_pod_looks_alive() {
    let mut mesh = Mesh::new(4, 2, 0);
    let lost = mesh.owner(0);
    mesh.bury(&lost);
    mesh.run(1);
    assert_eq!(mesh.owners().len(), 1);
    mesh.run(15);
    assert_eq!((mesh.owners().len(), mesh.starts), (2, 1));
}

#[test]
fn a_worker_that_has_exited_is_left_to_its_verdict() {
    let mut mesh = Mesh::new(4, 2, 1);
    let (dead, intents) = (mesh.owner(0), mesh.intents);
    mesh.set_phase(&dead, crate::Phase::Exited);
    mesh.run_until(|mesh| mesh.count("WorkerLost") + mesh.count("WorkerFailed") == 1);
    assert_eq!((mesh.count("Drained"), mesh.intents), (0, intents));
}

#[test]
fn a_pool_whose_spec_cannot_be_read_keeps_its_workers() {
    let mut mesh = Mesh::new(4, 2, 1);
    let before = mesh.ledger.clone();
    *mesh.pool() = crate::DesiredPool { frozen: true, revision: "unknown".into(), ..Default::default() };
    mesh.restart_operator();
    mesh.run(30);
    assert_eq!((mesh.ledger, mesh.starts), (before, 0));
}
