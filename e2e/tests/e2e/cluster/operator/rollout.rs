//! Worker pods are replaced while bots play.

use std::time::Instant;

use nebula_api::{Status, WorkerState};
use nebula_e2e::dev::{owner, row};
use nebula_e2e::{Release, Run, until};
use serde_json::{Value, json};

use super::{Operated, lean, npcs};

fn ids(status: &Status) -> Vec<&str> {
    status.workers.iter().map(|worker| worker.id.as_str()).collect()
}

fn game(container: Value) -> Value {
    json!({"template": {"spec": {"containers": [container]}}})
}

#[test]
fn evictions_rollouts_and_bad_images_cost_players_nothing() {
    let release = Release::install("rollout", lean(json!({"world": {"spec": row(4)}, "worker": npcs(50)})));
    let bots = release.bots(20, None);
    release.holds_entities(220);

    a_loaded_worker_is_evicted(&release);
    a_bad_template_stalls(
        &release,
        json!({"name": "worker", "image": "no-such-image:1", "imagePullPolicy": "Never"}),
        "no-such-image",
    );
    a_bad_template_stalls(
        &release,
        json!({"name": "worker", "args": ["arena", "--no-such-flag"]}),
        "exited with 2",
    );
    a_good_template_rolls(&release);

    release.holds_entities(220);
    bots.finish_unharmed();
    for worker in release.shaped(2, 1).workers {
        assert_eq!(release.metrics(&worker.id).sum("nebula_authority_gap_ticks_total"), 0.0);
    }
}

fn a_loaded_worker_is_evicted(release: &Release) {
    let before = release.shaped(2, 1);
    let evicted = owner(&before, "cell-0-0");
    let spare = &before.workers.iter().find(|worker| worker.state == WorkerState::Warm).unwrap().id;
    let annotations = release.get(&["pod", spare])["metadata"]["annotations"].take();
    assert_eq!(annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"], "true");

    let path = format!("/api/v1/namespaces/{}/pods/{evicted}/eviction", release.namespace);
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": evicted}});
    release.kubectl(&["create", "--raw", &path, "-f", "-"]).attempt_with(&eviction.to_string()).unwrap();
    let started = Instant::now();
    release.kubectl(&["wait", "--for=delete", "pod", &evicted, "--timeout=2m"]).succeeds();
    println!("an evicted worker was gone in {:.1?}", started.elapsed());

    assert_eq!(&owner(&release.shaped(2, 1), "cell-0-0"), spare);
    release.has_event("Drained", &format!("{evicted} is draining"));
    release.holds_entities(220);
}

fn a_bad_template_stalls(release: &Release, container: Value, cause: &str) {
    let before = release.shaped(2, 1);
    release.patch("wp/default", game(container));
    let message = release.condition("wp/default", "Progressing", "RolloutStalled");
    assert!(message.contains(cause), "{message}");
    assert_eq!(ids(&release.shaped(2, 1)), ids(&before));
}

fn a_good_template_rolls(release: &Release) {
    let before = release.shaped(2, 1);
    let started = Instant::now();
    release.patch("wp/default", game(json!({"name": "worker", "env": [{"name": "EDITION", "value": "2"}]})));
    release.condition("wp/default", "Ready", "Ready");
    println!("a pool of two workers and a spare rolled in {:.1?}", started.elapsed());

    let after = release.shaped(2, 1);
    assert!(ids(&after).iter().all(|id| !ids(&before).contains(id)));
    release.has_event("RolledOut", "earlier template");
    until("the old pods to go", || Ok(release.pods("worker")), |pods| *pods == ids(&after));
}
