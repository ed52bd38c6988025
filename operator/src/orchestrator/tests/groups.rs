//! Cohesion groups, interiors, and builds that cannot share a world.

use super::mesh::{CLASHING, Mesh, SHIP, cell};
use crate::WorldState;

fn ship_owner(mesh: &Mesh) -> Option<String> {
    mesh.ledger.leases.get(SHIP)?.owner.clone()
}

#[test]
fn containers_come_together_for_a_group_that_stays_but_not_for_one_that_passes() {
    let mut mesh = Mesh::new(4, 2, 0);
    assert_ne!(mesh.owner(1), mesh.owner(2));
    for _ in 0..10 {
        mesh.straddled = vec![cell(2), cell(1)];
        mesh.run(3);
        mesh.straddled.clear();
        mesh.run(4);
    }
    assert_eq!(mesh.intents, 0);

    mesh.straddled = vec![cell(2), cell(1)];
    mesh.run(120);
    assert_eq!(mesh.owner(1), mesh.owner(2));
    assert_eq!((mesh.count("Cohesion"), mesh.intents), (1, 1));
}

#[test]
fn a_heavy_interior_gets_a_worker_until_it_is_light_again() {
    for warm in [0, 1] {
        let mut mesh = Mesh::autoscaled(1, warm);
        mesh.set_costs(&[7.0]);
        mesh.ship_ms = 8.0;
        mesh.run(200);
        assert!(ship_owner(&mesh).is_some_and(|owner| owner != mesh.owner(0)));
        assert_eq!((mesh.count("InteriorLeased"), mesh.count("InteriorRejoined")), (1, 0));
        assert_eq!((mesh.instances.len(), mesh.state().settled), (2 + warm as usize, true));

        mesh.set_costs(&[2.0]);
        mesh.ship_ms = 2.0;
        assert!(mesh.run_until(|mesh| ship_owner(mesh).is_none()) >= 60.0);
        mesh.run(10);
        assert_eq!(mesh.instances.len(), 1 + warm as usize);
    }
}

#[test]
fn an_interior_stays_when_parting_would_not_help_or_the_pool_is_full() {
    for (replicas, container_ms, ship_ms, parts) in
        [(2, 7.0, 8.0, true), (1, 7.0, 8.0, false), (2, 0.5, 15.0, false)]
    {
        let mut mesh = Mesh::new(1, replicas, 1);
        mesh.set_costs(&[container_ms]);
        mesh.ship_ms = ship_ms;
        mesh.run(60);
        assert_eq!((ship_owner(&mesh).is_some(), mesh.starts), (parts, 0));
    }
}

#[test]
fn a_rollout_replaces_the_worker_of_an_interior_too() {
    let mut mesh = Mesh::autoscaled(1, 0);
    mesh.set_costs(&[7.0]);
    mesh.ship_ms = 8.0;
    mesh.run_until(|mesh| ship_owner(mesh).is_some());
    mesh.pool().revision = "new".into();
    mesh.run(90);
    assert!(mesh.instances.iter().all(|instance| instance.revision == "new"));
    assert!(ship_owner(&mesh).is_some_and(|owner| owner != mesh.owner(0)));
}

#[test]
fn an_incompatible_build_stalls_the_rollout_until_it_is_rolled_back() {
    let mut mesh = Mesh::new(4, 2, 1);
    let (leases, revision) = (mesh.ledger.leases.clone(), mesh.pool().revision.clone());
    mesh.pool().revision = CLASHING.into();
    mesh.run(300);
    assert_eq!(mesh.state().incompatible.as_deref(), Some("a clash"));
    assert_eq!((&mesh.ledger.leases, mesh.state().warm, mesh.starts), (&leases, 1, 1));

    mesh.pool().revision = revision;
    mesh.run(10);
    assert_eq!((&mesh.ledger.leases, &mesh.state().incompatible, mesh.instances.len()), (&leases, &None, 3));
}

#[test]
fn a_live_edit_is_published_with_its_findings() {
    let mut mesh = Mesh::new(2, 1, 0);
    let level = serde_json::json!([{"sceneId": 1, "name": "door", "prefab": "Door", "position": [30, 0, 0]}]);
    mesh.desired.world.as_mut().unwrap().containers[0].entities = serde_json::from_value(level).unwrap();
    mesh.run(1);
    let report = mesh.operator.report().unwrap();
    assert_eq!((&report.world, &mesh.ledger.world), (&WorldState::Live, &mesh.desired.world));
    assert_eq!(report.findings.iter().map(|it| it.reason.as_str()).collect::<Vec<_>>(), ["Misplaced"]);

    mesh.desired.world.as_mut().unwrap().containers[0].entities[0].prefab = "Gate".into();
    mesh.run(1);
    assert!(matches!(mesh.operator.report().unwrap().world, WorldState::Incompatible(_)));
}
