//! What the operator costs when nothing changes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use nebula_e2e::{Release, Run, amount, until};
use nebula_world::WorldSpec;
use serde_json::json;

use super::{Operated, lean};

const SCOPES: u64 = 30;
const MEMORY_LIMIT: f64 = (64 << 20) as f64;

#[test]
fn a_thousand_leases_at_rest_and_new_scopes_cause_no_writes() {
    let mut world = WorldSpec::grid(32, 20.0);
    world.containers.truncate(1000);
    // Near where the two workers meet, so that bots keep crossing.
    world
        .containers
        .iter_mut()
        .for_each(|container| container.spawn = container.id.starts_with("cell-15-15"));
    let room = json!({"id": "room", "center": [0, 5, 0], "size": [20, 10, 20], "spawn": true});
    world.scope_templates = vec![serde_json::from_value(json!({"id": "match", "parts": [room]})).unwrap()];
    let pools = json!({"default": {"warm": 1, "autoscaling": {"minWorkers": 2, "targetP99TickMs": 1000}}});
    let release = Release::install("rest", lean(json!({"world": {"spec": world}, "pools": pools})));
    let bots = release.bots(10, None);

    let states = || release.kubectl(&["get", "cl", "-o=jsonpath={.items[*].status.state}"]).attempt();
    until("every lease", || Ok(states()?.matches("active").count()), |count| *count == 1000);
    release.condition("wp/default", "Ready", "Ready");
    release.condition("nw/station", "Ready", "Live");

    let leader = release.leader();
    let writes = || release.metrics(&leader).sum("nebula_operator_api_writes_total");
    let versions =
        || release.kubectl(&["get", "nebula", "-o=jsonpath={.items[*].metadata.resourceVersion}"]).succeeds();
    let over = |duration| {
        let before = writes();
        sleep(duration);
        writes() - before
    };
    until("the last Events", || Ok(over(Duration::from_secs(2))), |writes| *writes == 0.0);

    let (before, duration) = (versions(), Duration::from_secs(amount("E2E_SOAK_SECONDS", 20)));
    let passes = |name| release.metrics(&leader).sum(name);
    let busy_before = passes("nebula_operator_pass_seconds_sum");
    let (writes_before, started) = (writes(), Instant::now());
    for key in 0..SCOPES {
        release.nebula_mesh(&["scope", "activate", &format!("match/{key}")]).succeeds();
    }
    assert_eq!(release.status().unwrap().totals.scopes, SCOPES);
    sleep(duration.saturating_sub(started.elapsed()).max(Duration::from_secs(2)));
    let duration = started.elapsed();
    assert_eq!(writes(), writes_before);
    assert!(versions() == before && release.leader() == leader);

    let memory = release.metrics(&leader).sum("nebula_process_resident_memory_bytes");
    let busy = (passes("nebula_operator_pass_seconds_sum") - busy_before) / duration.as_secs_f64();
    println!(
        "no writes in {duration:?}; the leader has {:.1} MiB, and is busy {:.1}% of the time",
        memory / 1048576.0,
        busy * 100.0
    );
    assert!(memory < MEMORY_LIMIT);
    bots.finish_unharmed();
}
