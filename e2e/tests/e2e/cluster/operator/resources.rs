//! What people do to the resources, all on one mesh, while the same bots play.

use nebula_api::{Status, WorkerState};
use nebula_e2e::dev::{owner, resource, row};
use nebula_e2e::{Release, Run, repository, until};
use serde_json::json;

use super::{Operated, lean, npcs};

#[test]
fn resources_are_edited_broken_and_deleted_during_play() {
    let release = Release::install("resources", lean(json!({"world": {"spec": row(4)}, "worker": npcs(10)})));
    let bots = release.bots(10, None);
    release.kubectl(&["wait", "--for=condition=Ready", "nw,wp,cl", "--all"]).succeeds();

    mistakes_are_refused(&release);
    broken_objects_get_conditions(&release);
    // All that follows happens with the broken objects in place.
    scale_is_read_and_written(&release);
    containers_are_appended(&release);
    a_users_lease_and_pool_come_and_go(&release);
    the_standby_takes_over(&release);
    the_world_is_deleted_and_applied_again(&release);
    the_last_pool_is_deleted_and_applied_again(&release);

    release.holds_entities(60);
    bots.finish_unharmed();
    an_empty_mesh_sleeps_until_a_player_comes(&release);
}

fn mistakes_are_refused(release: &Release) {
    let mut swapped = row(4);
    swapped.containers.swap(0, 1);
    let cases = [
        ("nw/station", json!(swapped), "add new ones at the end"),
        ("nw/station", json!(row(3)), "add new ones at the end"),
        (
            "wp/default",
            json!({"autoscaling": {"minWorkers": 3, "maxWorkers": 2}}),
            "must not exceed maxWorkers",
        ),
        ("wp/default", json!({"autoscaling": {"prometheus": {"url": "prometheus:9090"}}}), "http://"),
        ("wp/default", json!({"replicas": -1}), "spec.replicas"),
        ("cl/cell-0-0", json!({"container": "cell-1-0"}), "make another lease"),
    ];
    for (object, spec, advice) in cases {
        let refusal = release
            .kubectl(&["patch", object, "--type=merge", "-p", &json!({"spec": spec}).to_string()])
            .fails();
        assert!(refusal.contains(advice), "{refusal}");
    }
    let misspelt = resource("WorkerPool", "typo", json!({"replicsa": 2})).to_string();
    assert!(release.kubectl(&["apply", "-f", "-"]).attempt_with(&misspelt).unwrap_err().contains("replicsa"));
    assert!(
        release.kubectl(&["explain", "wp.spec.autoscaling.targetP99TickMs"]).succeeds().contains("split")
    );
}

fn broken_objects_get_conditions(release: &Release) {
    let template = json!({"spec": {"nodeSelectr": {"a": "b"}}});
    release.apply(&resource("WorkerPool", "broken", json!({"template": template})).to_string());
    release.apply(&resource("World", "second", json!(row(1))).to_string());
    release.apply(&resource("ContainerLease", "stray", json!({"container": "nowhere"})).to_string());

    assert!(release.condition("wp/broken", "Ready", "WorkersFailing").contains("nodeSelectr"));
    assert!(release.condition("nw/second", "Ready", "Duplicate").contains("station"));
    release.condition("cl/stray", "Ready", "UnknownContainer");
}

fn scale_is_read_and_written(release: &Release) {
    let in_state = |status: &Status, state| {
        let mut ids: Vec<_> = status
            .workers
            .iter()
            .filter(|worker| worker.state == state)
            .map(|worker| worker.id.clone())
            .collect();
        ids.sort();
        ids.join(" ")
    };
    release.kubectl(&["scale", "wp/default", "--replicas=3"]).succeeds();
    let grown = release.shaped(3, 1);
    release.has_event("ScaledOut", "spec.replicas is 3");

    let scale = until(
        "/scale",
        || Ok(release.get(&["wp/default", "--subresource=scale"])),
        |scale| scale["status"]["replicas"] == 3,
    );
    let selector = scale["status"]["selector"].as_str().unwrap();
    let selected = || {
        release.kubectl(&["get", "pods", "-l", selector, "-o=jsonpath={.items[*].metadata.name}"]).attempt()
    };
    until("the selector to leave the spare out", selected, |names| {
        *names == in_state(&grown, WorkerState::Active)
    });

    release.kubectl(&["scale", "wp/default", "--replicas=2"]).succeeds();
    let spare = in_state(&grown, WorkerState::Warm);
    assert!(release.shaped(2, 1).workers.iter().all(|worker| worker.id != spare), "the spare goes first");

    // The autoscaler finds the pool through /scale. It gets no further without a metrics server.
    let example = repository().join("examples/scaling/hpa.yaml");
    let example = std::fs::read_to_string(example)
        .unwrap()
        .replace("Replicas: 1", "Replicas: 2")
        .replace("Replicas: 8", "Replicas: 2");
    release.apply(&example);
    release.kubectl(&["wait", "--for=condition=AbleToScale", "hpa/workers", "--timeout=2m"]).succeeds();
    release.kubectl(&["delete", "hpa/workers"]).succeeds();
}

fn containers_are_appended(release: &Release) {
    let mut world = row(5);
    world.containers[4].parent = Some("nowhere".into());
    release.patch("nw/station", json!(world));
    assert!(release.condition("nw/station", "Ready", "Invalid").contains("nowhere"));

    // The new container never went live, so it may still be renamed.
    world.containers[4].parent = None;
    world.containers[4].id = "East_Wing".into();
    world.containers[4].center[0] += 0.5;
    release.patch("nw/station", json!(world));
    release.condition("nw/station", "Ready", "Live");
    assert!(release.condition("nw/station", "Sound", "Gap").contains("50 cm"));
    assert_eq!(release.get(&["nw/station"])["status"]["findings"], json!(world.review()));
    let names = release.kubectl(&["get", "cl", "-o=name"]).succeeds();
    release.condition(
        names.lines().find(|name| name.contains("/east-wing-")).expect("a hashed name"),
        "Ready",
        "Leased",
    );
    release.holds_entities(60);
}

fn a_users_lease_and_pool_come_and_go(release: &Release) {
    let before = release.get(&["cl/cell-0-0"]);
    release.kubectl(&["delete", "cl/cell-0-0"]).succeeds();
    release.condition("cl/cell-0-0", "Ready", "Leased");
    let after = release.get(&["cl/cell-0-0"]);
    assert!(["owner", "epoch"].iter().all(|field| after["status"][field] == before["status"][field]));

    release.apply(
        &resource("ContainerLease", "mine", json!({"container": "cell-1-0", "pool": "big"})).to_string(),
    );
    release.condition("cl/mine", "Honoured", "UnknownPool");
    release.kubectl(&["wait", "--for=delete", "cl/cell-1-0"]).succeeds();
    release.apply(&resource("WorkerPool", "big", json!({})).to_string());
    release.condition("cl/mine", "Honoured", "AsWished");
    assert!(owner(&release.shaped(3, 1), "cell-1-0").starts_with("big-"));
    release.has_event("ChangedPool", "it belongs in the pool big");

    let leader = release.leader();
    let series =
        || Ok(release.metrics(&leader).0.iter().filter(|(series, _)| series.contains("\"big\"")).count());
    until("the pool's series", series, |count| *count > 0);
    release.kubectl(&["delete", "wp/big"]).succeeds();
    assert!(owner(&release.shaped(2, 1), "cell-1-0").starts_with("default-"));
    until("the pool's series to go", series, |count| *count == 0);
    release.holds_entities(60);
}

fn the_standby_takes_over(release: &Release) {
    let (leader, before) = (release.leader(), release.shaped(2, 1));
    let leading = |pod: &String| release.metrics(pod).sum("nebula_operator_leader") == 1.0;
    let (leaders, standbys): (Vec<_>, Vec<_>) = release.pods("operator").into_iter().partition(leading);
    assert_eq!((leaders, standbys.len()), (vec![leader.clone()], 1));

    release.kubectl(&["delete", "pod", &leader, "--wait=false"]).succeeds();
    until("the standby to lead", || Ok(release.leader()), |new| *new == standbys[0]);
    release.patch("wp/default", json!({"warm": 0}));
    assert_eq!(release.shaped(2, 0).leases, before.leases);
}

fn the_world_is_deleted_and_applied_again(release: &Release) {
    let (spec, before) = (release.get(&["nw/station"])["spec"].take(), release.shaped(2, 0));
    release.kubectl(&["delete", "nw/station"]).succeeds();
    // The other World is now the oldest, but it does not fit the one in play.
    release.condition("nw/second", "Ready", "Incompatible");
    release.kubectl(&["delete", "nw/second"]).succeeds();

    release.apply(&resource("World", "station", spec).to_string());
    release.condition("nw/station", "Ready", "Live");
    assert_eq!(release.shaped(2, 0).leases, before.leases);
}

/// Its workers serve on through their grace period, so a pool that comes in that time loses nothing.
fn the_last_pool_is_deleted_and_applied_again(release: &Release) {
    release.kubectl(&["delete", "wp", "--all"]).succeeds();
    until(
        "the workers to drain",
        || release.status(),
        |status| status.workers.iter().all(|worker| worker.state == WorkerState::Draining),
    );
    release.apply(&resource("WorkerPool", "next", json!({})).to_string());
    assert!(owner(&release.shaped(1, 0), "cell-0-0").starts_with("next-"));
}

fn an_empty_mesh_sleeps_until_a_player_comes(release: &Release) {
    release.patch(
        "wp/next",
        json!({"autoscaling": {"minWorkers": 0, "maxWorkers": 1, "scaleInAfterSeconds": 1}}),
    );
    release.condition("nw/station", "Ready", "Asleep");
    until("the last worker to go", || Ok(release.pods("worker")), Vec::is_empty);
    let bots = release.bots(1, None);
    release.condition("nw/station", "Ready", "Live");
    bots.finish_unharmed();
}
