use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg32;

use super::mesh::Mesh;
use crate::Signal;
use crate::resources::PrometheusSource;

fn use_prometheus(mesh: &mut Mesh, query: Option<&str>) {
    let (url, query) = ("http://prometheus".into(), query.map(String::from));
    let source = PrometheusSource { url, query, settle_seconds: 30, bearer_token: None, ca: None };
    mesh.spec().autoscaling.as_mut().unwrap().prometheus = Some(source);
}

#[test]
fn a_load_step_is_split_in_one_action_and_merged_when_it_has_passed() {
    let mut mesh = Mesh::autoscaled(8, 3);
    mesh.set_costs(&[4.0; 8]);
    assert!(mesh.run_until(|mesh| mesh.owners().len() == 4) <= 3.0);
    mesh.run(120);
    assert_eq!((mesh.count("ScaledOut"), mesh.owners().len(), mesh.state().warm), (1, 4, 3));
    assert!(mesh.ledger.leases.values().any(|row| row.reason.contains("over the target of 12 ms")));

    mesh.set_costs(&[0.5; 8]);
    assert!((60.0..65.0).contains(&mesh.run_until(|mesh| mesh.owners().len() == 1)));
    mesh.run(5);
    assert_eq!((mesh.count("ScaledIn"), mesh.instances.len()), (1, 4));
}

#[test]
fn a_split_without_spares_starts_all_its_workers_at_once() {
    let mut mesh = Mesh::autoscaled(8, 0);
    mesh.set_costs(&[4.0; 8]);
    mesh.run_until(|mesh| mesh.starts > 0);
    assert_eq!(mesh.starts, 3);
    mesh.run(60);
    assert_eq!((mesh.count("ScaledOut"), mesh.owners().len()), (1, 4));
}

#[test]
fn ten_minutes_at_either_threshold_cause_at_most_two_actions() {
    for (seed, total_ms) in (0..8).zip([12.0, 12.0, 11.0, 7.2, 14.4, 24.0, 19.2, 21.6]) {
        let mut random = Pcg32::seed_from_u64(seed);
        let mut mesh = Mesh::autoscaled(8, 1);
        for _ in 0..300 {
            let level = total_ms / 8.0 * random.random_range(0.85..1.15);
            mesh.set_costs(&[(); 8].map(|()| level * random.random_range(0.9..1.1)));
            mesh.run(2);
        }
        let actions = mesh.count("ScaledOut") + mesh.count("ScaledIn");
        println!("{total_ms} ms: {actions} scaling actions, {} rebalances", mesh.count("Rebalanced"));
        assert!(actions + mesh.count("Rebalanced") <= 2, "at {total_ms} ms: {:#?}", mesh.notes);
        assert!(actions > 0 || total_ms < 12.0);
    }
}

#[test]
fn one_slow_moment_splits_nothing() {
    let mut mesh = Mesh::autoscaled(4, 1);
    mesh.set_costs(&[1.5; 4]);
    for _ in 0..10 {
        mesh.run(5);
        mesh.paused = mesh.owners();
        let start = mesh.now;
        mesh.run_until(|mesh| mesh.now > start);
        mesh.paused.clear();
    }
    assert_eq!(mesh.notes, []);
}

#[test]
fn more_workers_are_not_added_where_they_would_not_help() {
    let mut mesh = Mesh::autoscaled(4, 1);
    mesh.set_costs(&[0.1, 20.0, 0.1, 0.1]);
    mesh.run(120);
    let (reason, message) = mesh.state().limit.clone().unwrap();
    assert!(reason == "IndivisibleContainer" && message.contains("cell-1-0"));

    mesh.set_costs(&[0.5; 4]);
    mesh.paused = mesh.owners();
    mesh.run(120);
    assert_eq!(mesh.state().limit.as_ref().unwrap().0, "WorkerPaused");
    assert_eq!((mesh.starts, mesh.owners().len(), mesh.notes.len()), (0, 1, 2));

    mesh.paused.clear();
    mesh.run(20);
    assert_eq!(mesh.state().limit, None);
}

#[test]
fn prometheus_decides_while_it_has_data() {
    let mut mesh = Mesh::autoscaled(4, 1);
    use_prometheus(&mut mesh, None);
    mesh.prometheus = Some(Ok(4.0));
    mesh.run(30);
    mesh.set_costs(&[4.0; 4]);
    mesh.run(30);
    assert_eq!((mesh.owners().len(), &mesh.state().signal), (1, &Signal::Prometheus));

    // The answer lags behind the split, and must not cause a second.
    mesh.prometheus = Some(Ok(16.5));
    assert!(mesh.run_until(|mesh| mesh.owners().len() == 2) <= 2.0);
    mesh.run(25);
    assert_eq!(mesh.count("ScaledOut"), 1);
}

#[test]
fn a_query_of_the_users_own_is_taken_at_its_word() {
    let mut mesh = Mesh::autoscaled(4, 1);
    use_prometheus(&mut mesh, Some("my_signal"));
    mesh.prometheus = Some(Ok(16.0));
    mesh.run_until(|mesh| mesh.owners().len() == 2);
}

#[test]
fn without_data_heartbeats_split_but_nothing_merges() {
    for (answer, reason) in [(Err("refused".to_owned()), "QueryFailed"), (Ok(f64::NAN), "NoData")] {
        let mut mesh = Mesh::autoscaled(4, 1);
        use_prometheus(&mut mesh, None);
        mesh.prometheus = Some(answer);
        mesh.set_costs(&[4.0; 4]);
        assert!(mesh.run_until(|mesh| mesh.owners().len() == 2) <= 3.0);

        mesh.set_costs(&[0.1; 4]);
        mesh.run(300);
        assert!(matches!(mesh.state().signal, Signal::Fallback(found, _) if found == reason));
        assert_eq!(mesh.owners().len(), 2);

        mesh.prometheus = Some(Ok(0.3));
        assert!(mesh.run_until(|mesh| mesh.owners().len() == 1) >= 60.0);
    }
}

#[test]
fn a_pool_of_fixed_size_is_evened_out_only_when_load_matters() {
    let mut mesh = Mesh::new(4, 2, 0);
    mesh.set_costs(&[1.0, 1.0, 0.1, 0.1]);
    mesh.run(60);
    assert_eq!(mesh.notes, []);
    mesh.set_costs(&[6.0, 6.0, 0.1, 0.1]);
    mesh.run(60);
    assert!(mesh.owner(0) != mesh.owner(1) && mesh.count("Rebalanced") == 1);
}

#[test]
fn a_new_operator_keeps_the_size_that_autoscaling_had_reached() {
    let mut mesh = Mesh::autoscaled(4, 1);
    mesh.set_costs(&[4.0; 4]);
    mesh.run(20);
    let before = mesh.ledger.clone();
    mesh.restart_operator();
    mesh.run(120);
    assert_eq!((mesh.state().desired, &mesh.ledger), (2, &before));
}
