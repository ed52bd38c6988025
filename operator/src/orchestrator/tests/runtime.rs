//! Scopes and their containers.

use std::collections::{BTreeMap, BTreeSet};

use super::mesh::Mesh;
use crate::{Phase, Subject, WorldState};

fn leases_by_worker(mesh: &Mesh) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for row in mesh.ledger.runtime_leases() {
        *counts.entry(row.owner.clone().expect("an orphan")).or_default() += 1;
    }
    counts
}

fn owner<'a>(mesh: &'a Mesh, lease: &str) -> &'a Option<String> {
    &mesh.ledger.leases[lease].owner
}

#[test]
fn idle_scopes_use_every_worker_of_the_pool_and_cause_no_decision() {
    let mut mesh = Mesh::new(1, 3, 1);
    (0..300).for_each(|key| drop(mesh.activate(key)));
    mesh.run(2);
    let report = mesh.operator.report().cloned();
    (300..600).for_each(|key| drop(mesh.activate(key)));
    mesh.run(20);
    assert_eq!(Vec::from_iter(leases_by_worker(&mesh).into_values()), [400; 3]);
    assert_eq!((mesh.intents, mesh.starts, &mesh.notes), (0, 0, &Vec::new()));
    assert_eq!(mesh.operator.report(), report.as_ref());
}

#[test]
fn idle_scopes_leave_a_worker_whole_and_kubernetes_hears_nothing_of_them() {
    let mut mesh = Mesh::new(1, 3, 0);
    let scopes: Vec<_> = (0..600).map(|key| mesh.activate(key)).collect();
    let tenants: Vec<String> = mesh.hosts.iter().filter(|id| **id != mesh.owner(0)).cloned().collect();
    mesh.set_phase(&tenants[0], Phase::Stopping);
    mesh.bury(&tenants[1]);
    mesh.set_phase(&tenants[1], Phase::Exited);
    mesh.run(15);
    assert!(leases_by_worker(&mesh).keys().all(|worker| !tenants.contains(worker)));
    assert!(scopes.iter().all(|[left, right]| owner(&mesh, left) == owner(&mesh, right)));
    let mut moves = mesh.notes.iter().filter(|note| ["Drained", "Placed"].contains(&note.reason)).peekable();
    assert!(moves.peek().is_some() && moves.all(|note| note.subject == Subject::Runtime));

    mesh.spec().replicas = 1;
    mesh.run(15);
    assert_eq!((leases_by_worker(&mesh).len(), mesh.instances.len()), (1, 1));
}

#[test]
fn busy_scopes_scale_a_pool_out_and_in_while_others_come_and_go() {
    let mut mesh = Mesh::autoscaled(1, 1);
    let busy: Vec<_> = (0..8).map(|key| mesh.activate(key)).collect();
    mesh.costs_ms = busy.iter().flatten().map(|lease| (lease.clone(), 1.5)).collect();
    for key in 100..140 {
        let passing = mesh.activate(key);
        mesh.run(1);
        passing.iter().filter(|_| key % 2 == 0).for_each(|lease| mesh.retire(lease));
    }
    let workers: BTreeSet<_> = busy.iter().flatten().map(|lease| owner(&mesh, lease)).collect();
    assert!((3..=4).contains(&workers.len()), "{workers:?}");
    assert!(busy.iter().all(|[left, right]| owner(&mesh, left) == owner(&mesh, right)));

    mesh.costs_ms.clear();
    mesh.run_until(|mesh| mesh.instances.len() == 2);
    assert_eq!(Vec::from_iter(leases_by_worker(&mesh).into_keys()), [mesh.owner(0)]);
}

#[test]
fn a_dedicated_worker_gets_no_scopes() {
    let mut mesh = Mesh::new(2, 2, 0);
    (0..10).for_each(|key| drop(mesh.activate(key)));
    mesh.lease(0).dedicated = true;
    mesh.run(5);
    assert_eq!(Vec::from_iter(leases_by_worker(&mesh).into_keys()), [mesh.owner(1)]);
    assert_eq!(mesh.hosts, [mesh.owner(1)].into());
}

#[test]
fn an_edit_waits_for_the_scopes_that_need_what_it_removes() {
    let mut mesh = Mesh::new(1, 1, 0);
    let parts = mesh.activate(7);
    mesh.desired.world.as_mut().unwrap().scope_templates[0].parts.pop();
    mesh.run(3);
    let state = &mesh.operator.report().unwrap().world;
    assert!(matches!(state, WorldState::Incompatible(why) if why.contains("\"right\" of the scope arena/7")));

    parts.iter().for_each(|lease| mesh.retire(lease));
    mesh.run(3);
    assert_eq!(mesh.operator.report().unwrap().world, WorldState::Live);
}
