use anyhow::Result;
use nebula_api::{LeaseState, WorkerState};
use nebula_service::LoopCpu;
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    exponential_buckets,
};

use crate::ledger::{Cause, Ledger, Role};

pub struct Metrics {
    pub commit_seconds: Histogram,
    pub save_seconds: Histogram,
    pub loop_cpu: LoopCpu,
    strays: IntGauge,
    restored: IntCounter,
    pub store_errors: IntCounter,
    pub lagging_streams: IntCounter,
    leader: IntGauge,
    verdicts: IntCounterVec,
    workers: IntGaugeVec,
    leases: IntGaugeVec,
    gateways: IntGauge,
    players: IntGauge,
    scopes: IntGauge,
    runtime_containers: IntGauge,
    activated: IntCounter,
    retired: IntCounter,
    refused: IntCounter,
    pending_commands: IntGauge,
    wanted_workers: IntGauge,
    quarantined: IntGauge,
    unshadowed: IntGauge,
    missed_heartbeats: IntCounter,
    rollbacks: IntCounter,
    clock_skew: prometheus::Gauge,
}

impl Metrics {
    pub fn new(registry: &Registry) -> Result<Self> {
        fn add<C: Collector + Clone + 'static>(
            registry: &Registry,
            made: prometheus::Result<C>,
        ) -> Result<C> {
            let collector = made?;
            registry.register(Box::new(collector.clone()))?;
            Ok(collector)
        }
        let opts = |name, help| Opts::new(name, help).namespace("nebula").subsystem("controlplane");
        let commits = HistogramOpts::from(opts("commit_seconds", "Time to commit one batch"))
            .buckets(exponential_buckets(0.0005, 2.0, 13)?);
        let saves = HistogramOpts::from(opts("save_seconds", "Time for one read or write of saved entities"))
            .buckets(exponential_buckets(0.0005, 2.0, 16)?);
        let verdicts = opts("verdicts_total", "Processes removed from the ledger");
        let lagging = opts("lagging_streams_total", "Streams closed because their reader fell behind");
        let metrics = Self {
            commit_seconds: add(registry, Histogram::with_opts(commits))?,
            loop_cpu: LoopCpu::register("nebula_controlplane_loop_cpu_seconds_total", registry)?,
            store_errors: add(
                registry,
                IntCounter::with_opts(opts("store_errors_total", "Failed calls to the store")),
            )?,
            save_seconds: add(registry, Histogram::with_opts(saves))?,
            strays: add(
                registry,
                IntGauge::with_opts(opts("unrestored_entities", "Saved entities that wait for a worker")),
            )?,
            restored: add(
                registry,
                IntCounter::with_opts(opts("restored_entities_total", "Saved entities sent to workers")),
            )?,
            lagging_streams: add(registry, IntCounter::with_opts(lagging))?,
            leader: add(
                registry,
                IntGauge::with_opts(opts("leader", "1 on the instance that holds the ledger")),
            )?,
            verdicts: add(registry, IntCounterVec::new(verdicts, &["role", "cause"]))?,
            workers: add(registry, IntGaugeVec::new(opts("workers", "Registered workers"), &["state"]))?,
            leases: add(registry, IntGaugeVec::new(opts("leases", "Container leases"), &["state"]))?,
            unshadowed: add(
                registry,
                IntGauge::with_opts(opts("unshadowed_workers", "Active workers that have no shadow")),
            )?,
            missed_heartbeats: add(
                registry,
                IntCounter::with_opts(opts(
                    "missed_heartbeats_total",
                    "Workers' heartbeats that were a whole interval late",
                )),
            )?,
            gateways: add(registry, IntGauge::with_opts(opts("gateways", "Registered gateways")))?,
            pending_commands: add(
                registry,
                IntGauge::with_opts(opts("pending_commands", "Commands that wait for their target")),
            )?,
            players: add(registry, IntGauge::with_opts(opts("players", "Clients connected to a gateway")))?,
            scopes: add(registry, IntGauge::with_opts(opts("scopes", "Live scopes")))?,
            runtime_containers: add(
                registry,
                IntGauge::with_opts(opts("runtime_containers", "Live parts, chunks and made containers")),
            )?,
            activated: add(
                registry,
                IntCounter::with_opts(opts(
                    "scopes_activated_total",
                    "Scopes that were made or brought back",
                )),
            )?,
            retired: add(
                registry,
                IntCounter::with_opts(opts("scopes_retired_total", "Idle scopes that were saved and closed")),
            )?,
            refused: add(
                registry,
                IntCounter::with_opts(opts(
                    "places_refused_total",
                    "Requests for a scope or a runtime container that were refused",
                )),
            )?,
            wanted_workers: add(
                registry,
                IntGauge::with_opts(opts("wanted_workers", "Workers that the pools are to lease to")),
            )?,
            quarantined: add(
                registry,
                IntGauge::with_opts(opts(
                    "quarantined_containers",
                    "Containers withheld for killing their owners",
                )),
            )?,
            clock_skew: add(
                registry,
                prometheus::Gauge::with_opts(opts(
                    "clock_skew_seconds",
                    "How far the worst worker's clock is out",
                )),
            )?,
            rollbacks: add(
                registry,
                IntCounter::with_opts(opts(
                    "rollbacks_total",
                    "Times that the mesh had newer rows than the database",
                )),
            )?,
        };
        // `increase` misses the first event of a series that starts with it.
        for role in [Role::Worker, Role::Gateway] {
            for cause in Cause::ALL {
                metrics.verdicts.with_label_values(&[role.as_str(), cause.as_str()]);
            }
        }
        Ok(metrics)
    }

    pub fn observe(&self, ledger: &mut Ledger) {
        for ((role, cause), count) in ledger.take_verdicts() {
            self.verdicts.with_label_values(&[role.as_str(), cause.as_str()]).inc_by(count);
        }
        let status = ledger.status_without_leases();
        for state in WorkerState::ALL {
            let count = status.workers.iter().filter(|worker| worker.state == state).count();
            self.workers.with_label_values(&[state.as_str()]).set(count as i64);
        }
        for state in LeaseState::ALL {
            let count = ledger.holdings().in_state(state);
            self.leases.with_label_values(&[state.as_str()]).set(count as i64);
        }
        self.gateways.set(status.gateways.len() as i64);
        self.players.set(status.totals.players.cast_signed());
        self.wanted_workers.set(status.pools.iter().map(|pool| i64::from(pool.workers)).sum());
        self.quarantined.set(ledger.holdings().quarantined() as i64);
        self.scopes.set(status.totals.scopes.cast_signed());
        self.runtime_containers.set(status.totals.runtime_containers.cast_signed());
        let counts = ledger.take_place_counts();
        self.activated.inc_by(counts.activated);
        self.retired.inc_by(counts.retired);
        self.refused.inc_by(counts.refused);
        self.rollbacks.inc_by(ledger.take_rollbacks());
        self.pending_commands.set(ledger.pending_commands() as i64);
        let (waiting, restored) = ledger.take_restores();
        self.strays.set(waiting as i64);
        self.restored.inc_by(restored);
        let skews_ms = status.workers.iter().map(|worker| worker.clock_skew_ms.unsigned_abs());
        self.clock_skew.set(skews_ms.max().unwrap_or(0) as f64 / 1000.0);
        let unshadowed =
            status.workers.iter().filter(|it| it.state == WorkerState::Active && it.shadow.is_none());
        self.unshadowed.set(unshadowed.count() as i64);
        self.missed_heartbeats.inc_by(ledger.take_missed_heartbeats());
        self.leader.set(1);
    }

    /// Leaves the ledger's figures to the next leader, so that a sum over instances is right.
    pub fn step_down(&self) {
        self.workers.reset();
        self.leases.reset();
        self.clock_skew.set(0.0);
        [
            &self.leader,
            &self.strays,
            &self.pending_commands,
            &self.gateways,
            &self.players,
            &self.scopes,
            &self.runtime_containers,
            &self.wanted_workers,
            &self.quarantined,
            &self.unshadowed,
        ]
        .into_iter()
        .for_each(|gauge| gauge.set(0));
    }
}
