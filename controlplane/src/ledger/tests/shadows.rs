use nebula_api::recovery::CareReport;

use super::*;

/// Workers `w1` and so on, on these nodes. The first two hold `a` and `b`, and the rest are spares.
fn pool(nodes: &[&str]) -> Mesh {
    let mut mesh = Mesh::with(&[]);
    for (node, number) in nodes.iter().zip(1..) {
        let id = format!("w{number}");
        mesh.start(&id);
        mesh.freeze(&id);
        mesh.ledger.rows.workers.get_mut(&id).unwrap().node = Some(node.to_string());
    }
    for (container, worker) in [("a", "w1"), ("b", "w2")] {
        mesh.ledger.move_container(container, worker).unwrap();
        let epoch = mesh.ledger.rows.leases[container].epoch;
        let (container, target) = (container.into(), worker.into());
        mesh.send(worker, ToLedger::LeaseProgress { container, epoch, target, step: LeaseStep::Prepared });
    }
    (0..3).for_each(|_| round(&mut mesh, true));
    mesh
}

/// A heartbeat from each worker, which has copied itself to its next shadow or has not yet.
fn round(mesh: &mut Mesh, has_copied: bool) {
    for row in mesh.ledger.rows.workers.values().cloned().collect::<Vec<_>>() {
        let copied_to =
            row.care.shadow.into_iter().chain(row.care.next_shadow.filter(|_| has_copied)).collect();
        let care = CareReport { port: Some(7101), copied_to, ..CareReport::default() };
        mesh.send(&row.id, ToLedger::WorkerHeartbeat(WorkerHeartbeat { care, ..ready() }));
    }
    mesh.pass(HEARTBEAT_INTERVAL);
}

fn shadow<'m>(mesh: &'m Mesh, worker: &str) -> Option<&'m str> {
    mesh.ledger.rows.workers[worker].care.shadow.as_deref()
}

#[test]
fn another_machine_counts_for_more_than_a_spare() {
    let mesh = pool(&["east", "west", "east"]);
    assert_eq!((shadow(&mesh, "w1"), shadow(&mesh, "w2")), (Some("w2"), Some("w3")));
}

#[test]
fn a_draining_shadow_serves_until_its_successor_has_the_copy() {
    let mut mesh = pool(&["east", "east", "west"]);
    mesh.ledger.drain("w3").unwrap();
    (0..3).for_each(|_| round(&mut mesh, false));
    assert_eq!(shadow(&mesh, "w1"), Some("w3"));
    round(&mut mesh, true);
    assert_eq!(shadow(&mesh, "w1"), Some("w2"));
}

#[test]
fn a_verdict_gives_the_leases_to_the_shadow_and_keeps_the_index_until_all_is_restored() {
    let mut mesh = pool(&["east", "east", "west"]);
    let (epoch, index) = (mesh.ledger.rows.leases["a"].epoch, mesh.ledger.rows.workers["w1"].index);
    mesh.start("w1");
    // An election in between loses nothing.
    mesh.elect();
    mesh.resume("w3");
    let lease = &mesh.ledger.rows.leases["a"];
    assert_eq!(
        (lease.owner.as_deref(), lease.state, lease.epoch),
        (Some("w3"), LeaseState::Active, epoch + 1)
    );
    assert!(mesh.ledger.is_restoring() && mesh.ledger.rows.workers["w1"].index != index);

    let care = CareReport { restored: vec![index], ..CareReport::default() };
    mesh.send("w3", ToLedger::WorkerHeartbeat(WorkerHeartbeat { care, ..ready() }));
    mesh.start("w4");
    assert_eq!((mesh.ledger.is_restoring(), mesh.ledger.rows.workers["w4"].index), (false, index));
}
