//! The wording of decisions.

use nebula_planner::{Cause, Limit, Policy};
use nebula_world::ContainerIndex;

use super::Terrain;
use super::sizing::Sizing;

/// The size nearest to `present` that the policy allows, and why.
pub(super) fn bounded(present: usize, fewest: usize, policy: &Policy) -> (usize, String) {
    let workers = present.max(fewest).clamp(policy.min_workers, policy.max_workers);
    let reason = if workers < present {
        format!("maxWorkers is {workers}")
    } else if workers == policy.min_workers {
        format!("minWorkers is {workers}")
    } else if workers > present {
        "each dedicated container needs a worker".into()
    } else {
        "autoscaling keeps the workers that the pool had".into()
    };
    (workers, reason)
}

pub(super) fn overload(worker: &str, p99_ms: f64, policy: &Policy) -> String {
    format!("the p99 tick of {worker} was {p99_ms:.1} ms, over the target of {} ms", policy.target_ms)
}

pub(super) fn merge(peak_ms: f64, policy: &Policy) -> String {
    format!(
        "the merged workers should tick in {peak_ms:.1} ms, well under the target of {} ms",
        policy.target_ms
    )
}

pub(super) fn uneven(before_ms: f64, after_ms: f64) -> String {
    format!("it brings the busiest worker's tick from {before_ms:.1} to {after_ms:.1} ms")
}

pub(super) fn paused(worker: &str) -> (&'static str, String) {
    let message = format!(
        "the p99 tick of {worker} is over the target although it has little work, so more workers will not \
         help; look for a CPU limit or a crowded node"
    );
    ("WorkerPaused", message)
}

pub(super) fn limit(limit: Limit, terrain: &Terrain, policy: &Policy) -> (&'static str, String) {
    let id = |container: ContainerIndex| terrain.lease_at(container);
    let futile = "is over the target by itself, so more workers will not help";
    match limit {
        Limit::Indivisible(container) => (
            "IndivisibleContainer",
            format!(
                "the container {} {futile}; nest smaller containers in it, or make it cheaper",
                id(container)
            ),
        ),
        Limit::Cohesion(container) => {
            ("CohesionGroup", format!("the cohesion group in the container {} {futile}", id(container)))
        }
        Limit::Held(container) => (
            "HeldContainer",
            format!(
                "a worker is over the target, but the container {} is held or was moved there by hand",
                id(container)
            ),
        ),
        Limit::MaxWorkers => (
            "MaxWorkers",
            format!("a worker is over the target, and maxWorkers is {}; raise it", policy.max_workers),
        ),
    }
}

/// A move's reason as one word, and in full.
pub(super) fn moved(
    cause: Cause,
    from: &str,
    is_unready: bool,
    pool: &str,
    sizing: &Sizing,
) -> (&'static str, String) {
    match cause {
        Cause::Orphan => ("Placed", "it had no owner".into()),
        Cause::Drain => ("Drained", format!("{from} is draining")),
        Cause::Pool if is_unready => ("WorkerUnready", format!("{from} is not ready; check its clock")),
        Cause::Pool => ("ChangedPool", format!("it belongs in the pool {pool}")),
        Cause::Dedicated => ("Dedicated", "a dedicated container gets a worker to itself".into()),
        Cause::Cohesion => ("Cohesion", "its cohesion group is there".into()),
        Cause::Rollout => ("RolledOut", format!("{from} runs an earlier template")),
        Cause::Split => ("Split", sizing.reason.clone()),
        Cause::Merge => ("Merged", sizing.reason.clone()),
        Cause::Rebalance => ("Rebalanced", sizing.rebalance_reason.clone()),
    }
}

/// A few names, and how many more there are.
pub(super) fn list(names: &[&str]) -> String {
    const SHOWN: usize = 4;
    match names.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
