use nebula_world::{SeamSpec, WorldSpec};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::{Pool, row};
use crate::{Balance, Cause, Crossing, Owner, Plan};

fn causes(plan: &Plan) -> Vec<(u16, Cause)> {
    plan.moves.iter().map(|step| (step.container, step.cause)).collect()
}

#[test]
fn an_idle_grid_is_cut_into_quadrants() {
    let mut pool = Pool::new(&WorldSpec::grid(8, 40.0), [0.0; 64], 5);
    assert_eq!(pool.place(4, Balance::Even).holders, 4);
    let owners = pool.owners();
    for (cell, owner) in owners.iter().enumerate() {
        assert_eq!(*owner, owners[cell / 32 * 32 + cell % 8 / 4 * 4]);
    }
}

#[test]
fn a_cut_prefers_an_authored_seam_and_avoids_a_busy_border() {
    let cut_after = |mut pool: Pool| {
        pool.place(2, Balance::Leave);
        pool.owners().windows(2).position(|pair| pair[0] != pair[1]).unwrap()
    };
    assert_eq!(cut_after(Pool::new(&row(10), [1.0; 10], 2)), 4);

    let mut spec = row(10);
    spec.containers[6].seam = Some(SeamSpec::between("cell-5-0", "cell-7-0"));
    assert_eq!(cut_after(Pool::new(&spec, [1.0; 10], 2)), 5);

    let mut busy = Pool::new(&spec, [1.0; 10], 2);
    busy.problem.crossings.extend([5, 6].map(|from| Crossing { from, to: from + 1, per_second: 20.0 }));
    assert_eq!(cut_after(busy), 4);
}

#[test]
fn a_spare_takes_over_from_a_leaver_and_otherwise_its_neighbours_do() {
    let mut pool = Pool::row(&[1.0; 6], &[0, 0, 1, 1, 2, 2], 4);
    pool.problem.workers[1].leaving = true;
    pool.problem.containers[2].hold = true;
    assert_eq!(causes(&pool.place(3, Balance::Leave)), [(2, Cause::Drain), (3, Cause::Drain)]);
    assert_eq!(pool.owners(), [0, 0, 3, 3, 2, 2]);

    pool.problem.workers[3].leaving = true;
    pool.place(3, Balance::Leave);
    assert_eq!(pool.owners(), [0, 0, 0, 2, 2, 2]);
}

#[test]
fn the_last_worker_keeps_its_containers_until_there_is_another() {
    let mut pool = Pool::row(&[1.0; 2], &[0, 0], 1);
    pool.problem.workers[0].leaving = true;
    assert_eq!(pool.place(1, Balance::Even).moves, []);
}

#[test]
fn a_merge_empties_the_lightest_worker_that_holds_nothing_in_place() {
    let mut pool = Pool::row(&[3.0, 1.0, 2.0], &[0, 1, 2], 3);
    pool.problem.containers[1].hold = true;
    assert_eq!(causes(&pool.place(2, Balance::Leave)), [(2, Cause::Merge)]);
    assert_eq!(pool.owners(), [0, 1, 1]);
}

#[test]
fn a_dedicated_container_gets_a_worker_only_if_one_is_left_for_the_rest() {
    let mut pool = Pool::row(&[1.0; 4], &[0, 0, 0, 0], 2);
    pool.problem.containers[1].dedicated = true;
    assert_eq!(pool.place(1, Balance::Even).crowded, [1]);
    assert_eq!(causes(&pool.place(2, Balance::Even)), [(1, Cause::Dedicated)]);
    assert_eq!(pool.owners(), [0, 1, 0, 0]);
}

#[test]
fn a_cohesion_group_gathers_on_its_held_member() {
    let mut pool = Pool::row(&[5.0, 1.0, 1.0, 1.0], &[0, 0, 1, 1], 2);
    pool.problem.containers[0].group = Some(7);
    pool.problem.containers[3].group = Some(7);
    pool.problem.containers[3].hold = true;
    assert_eq!(causes(&pool.place(2, Balance::Leave)), [(0, Cause::Cohesion)]);
}

#[test]
fn a_rollout_replaces_one_worker_for_each_fresh_spare() {
    let mut pool = Pool::row(&[1.0; 4], &[0, 0, 1, 1], 4);
    (0..3).for_each(|worker| pool.problem.workers[worker].outdated = true);
    assert_eq!(causes(&pool.place(2, Balance::Leave)), [(0, Cause::Rollout), (1, Cause::Rollout)]);
    assert_eq!(pool.owners(), [3, 3, 1, 1]);
}

#[test]
fn two_big_containers_are_parted_although_neither_fits_anywhere() {
    let mut pool = Pool::row(&[6.0, 6.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0], &[0, 0, 1, 1, 1, 1, 1, 1], 2);
    assert_eq!(pool.place(2, Balance::Even).heaviest_ms(), 9.0);
}

#[test]
fn a_large_uneven_world_is_balanced_and_then_left_alone() {
    for (seed, sigma) in [(1, 0.25), (2, 0.5), (3, 1.0), (4, 1.5)] {
        let mut random = Pcg64::seed_from_u64(seed);
        let mut normal = || (0..12).map(|_| random.random::<f64>()).sum::<f64>() - 6.0;
        let costs: Vec<f64> = (0..2500).map(|_| (sigma * normal()).exp()).collect();
        let ideal = costs.iter().copied().fold(costs.iter().sum::<f64>() / 125.0, f64::max);
        let mut pool = Pool::new(&WorldSpec::grid(50, 40.0), costs, 125);

        let plan = pool.place(125, Balance::Even);
        assert!(plan.heaviest_ms() <= ideal * 1.15, "sigma {sigma}: {} against {ideal}", plan.heaviest_ms());
        let cut = pool.map.cut(&pool.owners(), 125);
        assert!(cut.cut_edges * 100 < cut.edges * 40, "sigma {sigma}: {cut:?}");
        assert_eq!(pool.place(125, Balance::Even).moves, []);
    }
}

#[test]
fn any_pool_is_placed_within_its_constraints_and_comes_to_rest() {
    for seed in 0..2000 {
        let mut random = Pcg64::seed_from_u64(seed);
        let (side, workers) = (random.random_range(1..5), random.random_range(1..7));
        let mut pool = Pool::new(&WorldSpec::grid(side, 40.0), std::iter::repeat(0.0), workers);
        for worker in &mut pool.problem.workers[1..] {
            (worker.leaving, worker.outdated) = (random.random_bool(0.2), random.random_bool(0.2));
            worker.overloaded = random.random_bool(0.2);
        }
        for placement in &mut pool.problem.containers {
            let owners = [Owner::Nobody, Owner::Foreign, Owner::Worker(random.random_range(0..workers))];
            placement.owner = owners[random.random_range(0..8usize).min(2)];
            placement.cost_ms = random.random::<f64>().powi(4) * 10.0;
            placement.dedicated = random.random_bool(0.1);
            placement.group = random.random_bool(0.15).then_some(1);
            placement.hold = placement.group.is_none() && random.random_bool(0.1);
        }
        let before = pool.problem.clone();
        let wanted = random.random_range(1..7);
        let balance = [Balance::Leave, Balance::Even, Balance::Under(5.0)][random.random_range(0..3)];
        pool.place(wanted, balance);

        let owners = pool.owners();
        let grouped =
            before.containers.iter().zip(&owners).filter(|(placement, _)| placement.group.is_some());
        assert!(
            grouped.map(|(_, owner)| owner).collect::<std::collections::BTreeSet<_>>().len() <= 1,
            "seed {seed}"
        );
        for (placement, &owner) in before.containers.iter().zip(&owners) {
            assert!(!before.workers[owner].leaving, "seed {seed}");
            if let (true, Owner::Worker(held_on)) = (placement.hold, placement.owner) {
                assert!(owner == held_on || before.workers[held_on].leaving, "seed {seed}");
            }
        }
        assert!(
            (0..4).any(|_| pool.place(wanted, Balance::Leave).moves.is_empty()),
            "seed {seed} never rests"
        );
    }
}
