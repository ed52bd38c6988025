//! Containers that kill their owners.

use super::*;

const CONTAINERS: [&str; 5] = ["a", "b", "c", "d", "e"];

/// Plays an operator with one worker at a time, which dies as soon as it has `poison`. Returns how many died.
fn run(mesh: &mut Mesh, poison: &str, seconds: u64) -> u32 {
    let mut deaths = 0;
    for _ in 0..seconds * 4 {
        if !mesh.is_registered("w1") {
            mesh.start("w1");
        }
        for id in CONTAINERS {
            if mesh.saved.leases[id].state == LeaseState::Orphaned {
                mesh.place(id, "w1");
            }
        }
        if mesh.saved.leases.get(poison).is_some_and(|lease| lease.owner_node.is_some()) {
            deaths += 1;
            mesh.start("w1");
        }
        mesh.pass(Duration::from_millis(250));
    }
    deaths
}

fn mesh() -> Mesh {
    let mut mesh = Mesh::with(&[]);
    mesh.send("op", ToLedger::Intent(Intent::SetWorld(world(&CONTAINERS))));
    mesh
}

fn unowned(mesh: &Mesh) -> Vec<(&str, bool)> {
    let leases = mesh.saved.leases.values().filter(|lease| lease.owner_node.is_none());
    leases.map(|lease| (lease.container_id.as_str(), lease.quarantined)).collect()
}

#[test]
fn the_culprit_is_singled_out_and_tried_ever_more_rarely_until_it_is_cured() {
    let mut mesh = mesh();
    // Three strikes, and three halvings.
    assert_eq!(run(&mut mesh, "d", 20), 6);
    assert_eq!(unowned(&mesh), [("d", true)]);
    assert!(mesh.saved.leases["d"].reason.starts_with("6 owners in a row died"));
    assert_eq!([30, 30, 30, 90].map(|seconds| run(&mut mesh, "d", seconds)), [1, 0, 1, 0]);

    mesh.elect();
    ["op", "w1"].iter().for_each(|id| mesh.resume(id));
    assert_eq!((run(&mut mesh, "d", 25), unowned(&mesh)), (0, vec![("d", true)]));
    run(&mut mesh, "nothing", 10);
    assert_eq!(unowned(&mesh), []);
}

#[test]
fn a_person_can_let_it_out() {
    let mut mesh = mesh();
    run(&mut mesh, "a", 20);
    assert_eq!(unowned(&mesh), [("a", true)]);
    mesh.ledger.move_container("a", "w1").unwrap();
    mesh.settle();
    mesh.step("w1", "a", LeaseStep::Prepared);
    assert!(unowned(&mesh).is_empty() && !mesh.saved.leases["a"].quarantined);
}

#[test]
fn owners_that_leave_or_die_after_a_while_are_no_evidence() {
    let mut mesh = mesh();
    for _ in 0..5 {
        run(&mut mesh, "nothing", 3);
        mesh.start("w1");
    }
    for _ in 0..5 {
        run(&mut mesh, "nothing", 1);
        mesh.send("w1", ToLedger::Leave);
        assert!(mesh.saved.leases.values().all(|lease| !lease.quarantined));
    }
}
