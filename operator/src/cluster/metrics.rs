use std::collections::BTreeSet;

use nebula_api::{Holdings, LeaseState};
use prometheus::{
    Histogram, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Registry, Result, exponential_buckets,
    register_histogram_with_registry, register_int_counter_vec_with_registry,
    register_int_counter_with_registry, register_int_gauge_vec_with_registry,
    register_int_gauge_with_registry,
};

use crate::{Action, Note, Report, Subject};

const WORKER_STATES: [&str; 4] = ["starting", "warm", "active", "draining"];

#[derive(Clone)]
pub(super) struct Metrics {
    pub leader: IntGauge,
    pub pass_seconds: Histogram,
    pub api_writes: IntCounterVec,
    pub api_errors: IntCounterVec,
    pub events_dropped: IntCounter,
    moves: IntCounterVec,
    scalings: IntCounterVec,
    workers: IntGaugeVec,
    leases: IntGaugeVec,
    /// The pools that `workers` has series for.
    pools: BTreeSet<String>,
}

impl Metrics {
    pub fn new(registry: &Registry) -> Result<Self> {
        let counters = |name: &str, help: &str, label: &str, values: &[&str]| {
            let counters = register_int_counter_vec_with_registry!(name, help, &[label], registry)?;
            values.iter().for_each(|value| drop(counters.with_label_values(&[value])));
            Result::Ok(counters)
        };
        let gauges = |name: &str, help: &str, labels: &[&str]| {
            register_int_gauge_vec_with_registry!(name, help, labels, registry)
        };
        let kinds = ["Pod", "World", "WorkerPool", "ContainerLease", "Event"];
        Ok(Self {
            leader: register_int_gauge_with_registry!(
                "nebula_operator_leader",
                "1 while this replica leads",
                registry
            )?,
            pass_seconds: register_histogram_with_registry!(
                "nebula_operator_pass_seconds",
                "Time to observe, decide and queue the writes once",
                exponential_buckets(0.0005, 2.0, 12)?,
                registry
            )?,
            api_writes: counters(
                "nebula_operator_api_writes_total",
                "Writes sent to the API server",
                "kind",
                &kinds,
            )?,
            api_errors: counters("nebula_operator_api_errors_total", "Writes that failed", "kind", &kinds)?,
            events_dropped: register_int_counter_with_registry!(
                "nebula_operator_events_dropped_total",
                "Events that were not written because their queue was full",
                registry
            )?,
            moves: counters(
                "nebula_operator_moves_total",
                "Containers moved, after their first placement",
                "cause",
                &[],
            )?,
            scalings: counters(
                "nebula_operator_scalings_total",
                "Changes of a pool's size",
                "direction",
                &["out", "in"],
            )?,
            workers: gauges("nebula_pool_workers", "A pool's workers", &["pool", "state"])?,
            leases: gauges("nebula_leases", "Leases in the ledger", &["state"])?,
            pools: BTreeSet::new(),
        })
    }

    pub fn count(&self, action: &Action) {
        match action {
            Action::Note(Note { subject: Subject::Container(_), reason, .. }) => {
                self.moves.with_label_values(&[reason]).inc()
            }
            Action::Note(Note { reason: "ScaledOut", .. }) => self.scalings.with_label_values(&["out"]).inc(),
            Action::Note(Note { reason: "ScaledIn", .. }) => self.scalings.with_label_values(&["in"]).inc(),
            _ => {}
        }
    }

    /// Only the leader reports on the mesh, so that sums over the replicas are right.
    pub fn observe(&mut self, report: Option<&Report>, holdings: &Holdings) {
        self.leader.set(report.is_some().into());
        let exists = |pool: &String| report.is_some_and(|report| report.pools.contains_key(pool));
        if !self.pools.iter().all(exists) {
            self.pools.clear();
            self.workers.reset();
        }
        let Some(report) = report else { return self.leases.reset() };
        for (pool, state) in &report.pools {
            self.pools.insert(pool.clone());
            for (label, count) in WORKER_STATES.into_iter().zip([
                state.starting,
                state.warm,
                state.active.len(),
                state.draining,
            ]) {
                self.workers.with_label_values(&[pool.as_str(), label]).set(count as i64);
            }
        }
        for state in LeaseState::ALL {
            let count = holdings.in_state(state);
            self.leases.with_label_values(&[state.as_str()]).set(count as i64);
        }
    }
}
