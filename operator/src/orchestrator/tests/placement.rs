use super::mesh::{Mesh, cell, row};
use crate::resources::WorkerPoolSpec;
use crate::{DesiredPool, Phase, WorldState};

#[test]
fn a_mesh_at_rest_is_left_alone_even_by_a_new_operator() {
    let mut mesh = Mesh::new(6, 3, 1);
    let (ledger, state) = (mesh.ledger.clone(), mesh.state().clone());
    assert_eq!((state.active.len(), state.warm), (3, 1));
    assert!(ledger.leases.values().all(|row| row.epoch == 1), "placed more than once");
    mesh.run(300);
    assert_eq!(mesh.intents, 0);

    mesh.restart_operator();
    mesh.run(300);
    assert_eq!((&mesh.ledger, mesh.state(), mesh.starts, mesh.notes.len()), (&ledger, &state, 0, 0));
}

#[test]
fn a_dead_workers_containers_go_to_the_spare_which_is_replaced() {
    let mut mesh = Mesh::new(4, 2, 1);
    let (dead, spare, bystander) = (mesh.owner(0), mesh.spare(), mesh.owner(3));
    mesh.bury(&dead);
    mesh.set_phase(&dead, Phase::Exited);
    mesh.run(1);
    assert_eq!([0, 1, 2, 3].map(|at| mesh.owner(at)), [spare.clone(), spare, bystander.clone(), bystander]);
    mesh.run(3);
    assert_eq!((mesh.state().warm, mesh.starts, mesh.count("WorkerLost")), (1, 1, 1));
}

#[test]
fn a_draining_worker_waits_for_its_replacement_rather_than_overload_the_other() {
    for (cost, waits) in [(1.0, false), (4.5, true)] {
        let mut mesh = Mesh::new(4, 2, 0);
        mesh.set_costs(&[cost; 4]);
        mesh.run(5);
        let (leaving, other) = (mesh.owner(0), mesh.owner(3));
        mesh.set_phase(&leaving, Phase::Stopping);
        mesh.run_until(|mesh| mesh.owner(0) != leaving);
        assert_eq!(mesh.owner(0) != other, waits);
        mesh.run(10);
        assert_eq!(mesh.owners().len(), 2);
    }
}

#[test]
fn a_move_by_hand_stands_until_the_pool_is_edited_or_time_has_passed() {
    for edit in [false, true] {
        let mut mesh = Mesh::new(4, 2, 1);
        let spare = mesh.spare();
        mesh.move_by_hand(0, &spare);
        mesh.run(280);
        assert_eq!((mesh.owner(0), mesh.owners().len(), mesh.state().warm), (spare, 3, 1));
        assert_eq!(mesh.ledger.leases.values().filter(|row| row.epoch > 1).count(), 1);

        mesh.spec().warm += u32::from(edit);
        mesh.run(if edit { 3 } else { 25 });
        assert_eq!(mesh.owners().len(), 2);
    }
}

#[test]
fn a_lease_follows_its_pool_and_falls_back_when_that_is_deleted() {
    let mut mesh = Mesh::new(4, 1, 0);
    let home = mesh.owner(0);
    mesh.desired.pools.insert("big".into(), DesiredPool::new(WorkerPoolSpec::default()));
    mesh.lease(1).pool = "big".into();
    mesh.lease(2).pool = "big".into();
    mesh.lease(2).hold = true;
    mesh.run(5);
    assert!(mesh.owner(1).starts_with("big-") && mesh.owner(2) == home);

    mesh.desired.pools.remove("big");
    mesh.run(5);
    assert_eq!((mesh.owners(), mesh.instances.len()), ([home].into(), 1));
}

#[test]
fn an_autoscaled_pool_grows_for_a_dedicated_container() {
    let mut mesh = Mesh::autoscaled(3, 0);
    mesh.lease(1).dedicated = true;
    mesh.run(200);
    assert!(mesh.owner(0) == mesh.owner(2) && mesh.owner(1) != mesh.owner(0));
    assert_eq!((mesh.count("ScaledOut"), mesh.count("ScaledIn")), (1, 0));
}

#[test]
fn a_world_can_grow_during_play_but_shifts_only_without_workers() {
    let mut mesh = Mesh::new(4, 2, 0);
    let world = |mesh: &Mesh| mesh.operator.report().unwrap().world.clone();
    mesh.desired.world = Some(row(5));
    mesh.run(2);
    assert_eq!((world(&mesh), mesh.ledger.leases[&cell(3)].epoch), (WorldState::Live, 1));
    assert_eq!(mesh.owners().len(), 2);

    mesh.desired.world.as_mut().unwrap().containers[4].parent = Some("nowhere".into());
    mesh.run(1);
    assert!(matches!(world(&mesh), WorldState::Invalid(problem) if problem.contains("nowhere")));

    let mut shifted = row(5);
    shifted.containers.swap(0, 1);
    mesh.desired.world = Some(shifted);
    mesh.spec().replicas = 1;
    mesh.run(5);
    assert!(matches!(world(&mesh), WorldState::Incompatible(problem) if problem.contains("cell-0-0")));
    assert_eq!((&mesh.ledger.world, mesh.owners().len()), (&Some(row(5)), 1));

    mesh.spec().replicas = 0;
    mesh.run_until(|mesh| world(mesh) == WorldState::Live);
    assert!(mesh.instances.is_empty());
}
