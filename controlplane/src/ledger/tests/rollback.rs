//! A store that has lost commits.

use super::*;

/// Returns the backup. `a` is on `w1` and `b` on `w2`.
fn backed_up() -> (Mesh, Saved) {
    let mut mesh = Mesh::with(&["w1", "w2", "g1"]);
    mesh.place("a", "w1");
    mesh.place("b", "w2");
    let backup = mesh.saved.clone();
    (mesh, backup)
}

impl Mesh {
    fn restore(&mut self, backup: Saved) {
        self.skip(Duration::from_secs(5));
        self.saved = backup;
        self.elect();
    }

    /// Shows its copy, and resumes.
    fn come_back(&mut self, id: &str) {
        let copy = self.processes[id].mirror.snapshot();
        self.ledger.handle_message(self.now, self.next_stream + 1, ToLedger::Remembered(copy));
        self.resume(id);
    }

    fn is_fenced(&mut self, id: &str) -> bool {
        self.take(id).iter().any(|message| matches!(message, FromLedger::Fenced { .. }))
    }

    /// `w1` freezes and is declared dead, and a new `w3` takes its index and its container.
    fn replace_w1(&mut self) {
        self.freeze("w1");
        self.disconnect("w1");
        self.pass(LIFETIME * 2);
        self.start("w3");
        self.place("a", "w3");
    }
}

#[test]
fn lost_registrations_grants_and_verdicts_come_back_whoever_is_first() {
    for order in [["w3", "w2", "g1", "w1"], ["g1", "w1", "w2", "w3"], ["w1", "w2", "w3", "g1"]] {
        let (mut mesh, backup) = backed_up();
        mesh.replace_w1();
        let leases = mesh.saved.leases.clone();
        mesh.restore(backup);
        order.iter().for_each(|id| mesh.come_back(id));
        mesh.pass(LIFETIME * 2);

        assert_eq!(mesh.saved.leases, leases, "{order:?}");
        assert_eq!(["w1", "w2", "w3", "g1"].map(|id| mesh.is_fenced(id)), [true, false, false, false]);
        assert_eq!(mesh.saved.workers.keys().collect::<Vec<_>>(), ["w2", "w3"]);
        assert_eq!(&mesh.processes["g1"].mirror, mesh.ledger.rows());
        assert_eq!(mesh.ledger.take_rollbacks(), 1);
    }
}

#[test]
fn a_store_that_lost_nothing_is_believed_and_an_old_copy_revives_nobody() {
    let (mut mesh, _) = backed_up();
    mesh.replace_w1();
    mesh.restore(mesh.saved.clone());
    ["w1", "w2", "w3", "w2"].iter().for_each(|id| mesh.come_back(id));
    mesh.send("w3", ToLedger::Leave);
    mesh.come_back("w2");
    assert!(mesh.is_fenced("w1"));
    assert_eq!(mesh.ledger.take_rollbacks(), 0);
}

#[test]
fn a_verdict_of_the_new_leader_stands() {
    let (mut mesh, backup) = backed_up();
    mesh.replace_w1();
    mesh.restore(backup);
    mesh.start("g2");
    mesh.come_back("w1");
    ["w2", "w3", "g1"].iter().for_each(|id| mesh.freeze(id));
    mesh.pass(LIFETIME * 3);
    assert!(!mesh.is_registered("w2"));

    mesh.come_back("w3");
    mesh.come_back("w2");
    assert!(mesh.is_fenced("w2") && !mesh.is_fenced("w3") && !mesh.is_fenced("g2"));
    assert_eq!(mesh.saved.leases["a"].owner_node.as_deref(), Some("w3"));
    assert_ne!(mesh.saved.leases["b"].owner_node.as_deref(), Some("w2"));
}

#[test]
fn a_newcomer_keeps_its_grant_unless_its_index_is_anothers() {
    let mut mesh = Mesh::with(&["w1"]);
    let backup = mesh.saved.clone();
    mesh.start("w2");
    mesh.place("a", "w2");
    mesh.restore(backup);
    ["op", "w8", "w9"].iter().for_each(|id| mesh.start(id));
    mesh.place("a", "w9");
    mesh.place("b", "w8");

    mesh.come_back("w2");
    assert_eq!(["w2", "w8", "w9"].map(|id| mesh.is_fenced(id)), [false, true, false]);
    let owners = ["a", "b"].map(|id| mesh.saved.leases[id].owner_node.as_deref());
    assert_eq!(owners, [Some("w9"), None]);
}

#[test]
fn an_empty_database_is_refilled_and_issues_no_id_or_epoch_again() {
    let (mut mesh, backup) = backed_up();
    mesh.restore(Saved::default());
    mesh.come_back("w1");
    mesh.come_back("w2");
    assert_eq!((&mesh.saved.world, &mesh.saved.leases), (&backup.world, &backup.leases));
    let [FromLedger::Registered { index: 2, ids }] = &mesh.take("w2")[..] else { panic!() };
    assert!(ids.start >= backup.next_id);
    mesh.ledger.move_container("a", "w2").unwrap();
    assert!(mesh.ledger.rows().leases["a"].epoch > 1_000_000);
}
