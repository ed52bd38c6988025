//! What heartbeats say, kept for `status` and never saved.

use std::collections::{BTreeMap, VecDeque};

use nebula_api::{
    GatewayHeartbeat, GatewayStatus, HoldLoad, InteriorStatus, Status, TICK_BUCKETS, Totals, WorkerHeartbeat,
    WorkerState, WorkerStatus, tick_quantile_ms,
};

use super::Ledger;

/// Five seconds of heartbeats: 300 ticks, so that the 99th percentile is not simply the worst.
const WINDOW: usize = 20;
/// There can be a hundred times as many. Each scope lists its own.
const RUNTIME_LEASES_SHOWN: usize = 500;

#[derive(Default)]
pub(super) struct Reports {
    workers: BTreeMap<String, WorkerReport>,
    gateways: BTreeMap<String, GatewayHeartbeat>,
    departed_handovers: u64,
}

#[derive(Default)]
struct WorkerReport {
    entities: u32,
    players: u32,
    handovers: u64,
    mean_tick_ms: f64,
    histograms: VecDeque<Vec<u32>>,
    holds: Vec<HoldLoad>,
}

impl WorkerReport {
    fn tick_p99_ms(&self) -> f64 {
        let mut sum = [0u32; TICK_BUCKETS.len() + 1];
        for histogram in &self.histograms {
            sum.iter_mut().zip(histogram).for_each(|(total, count)| *total = total.saturating_add(*count));
        }
        tick_quantile_ms(&sum, 0.99).map_or(0.0, |ms| (ms * 1000.0).round() / 1000.0)
    }
}

impl Reports {
    pub fn note_worker(&mut self, id: &str, heartbeat: &WorkerHeartbeat) {
        let report = self.workers.entry(id.to_owned()).or_default();
        report.entities = heartbeat.entities;
        report.players = heartbeat.players;
        report.handovers = heartbeat.handovers;
        report.mean_tick_ms = heartbeat.containers.iter().map(|load| f64::from(load.tick_ms)).sum();
        report.holds.clone_from(&heartbeat.holds);
        report.histograms.truncate(WINDOW - 1);
        report.histograms.push_front(heartbeat.tick_histogram.clone());
    }

    pub fn mean_tick_ms(&self, worker: &str) -> f64 {
        self.workers.get(worker).map_or(0.0, |report| report.mean_tick_ms)
    }

    pub fn has_hold(&self, id: &str) -> bool {
        self.workers.values().flat_map(|report| &report.holds).any(|hold| hold.id() == id)
    }

    fn interiors(&self) -> Vec<InteriorStatus> {
        let holds =
            self.workers.iter().flat_map(|(worker, it)| it.holds.iter().map(move |hold| (worker, hold)));
        let status = |(worker, hold): (&String, &HoldLoad)| {
            let HoldLoad { entities, players, tick_ms, .. } = *hold;
            InteriorStatus { id: hold.id(), worker: worker.clone(), entities, players, tick_ms }
        };
        holds.map(status).collect()
    }

    pub fn note_gateway(&mut self, id: &str, heartbeat: GatewayHeartbeat) {
        self.gateways.insert(id.to_owned(), heartbeat);
    }

    pub fn has_players(&self) -> bool {
        self.gateways.values().any(|gateway| gateway.clients > 0)
    }

    pub fn forget_worker(&mut self, id: &str) {
        let handovers = self.workers.remove(id).map_or(0, |report| report.handovers);
        self.departed_handovers = self.departed_handovers.saturating_add(handovers);
    }

    pub fn forget_gateway(&mut self, id: &str) {
        self.gateways.remove(id);
    }
}

impl Ledger {
    /// Includes changes that are not committed yet, so hold it back until they are.
    pub fn status(&self) -> Status {
        let leases = self.rows.lasting_leases().chain(self.rows.runtime_leases().take(RUNTIME_LEASES_SHOWN));
        Status { leases: leases.cloned().collect(), ..self.status_without_leases() }
    }

    pub fn status_without_leases(&self) -> Status {
        let unheard = WorkerReport::default();
        let workers = self.rows.workers.values().map(|row| {
            let report = self.reports.workers.get(&row.id).unwrap_or(&unheard);
            let holding = self.holdings.of(&row.id);
            let leases = (holding.owned + holding.interiors) as u32;
            WorkerStatus {
                id: row.id.clone(),
                index: row.index,
                pool: row.pool.clone(),
                node: row.node.clone(),
                state: match row {
                    row if row.draining => WorkerState::Draining,
                    _ if leases > 0 => WorkerState::Active,
                    row if row.ready => WorkerState::Warm,
                    _ => WorkerState::Starting,
                },
                tick_p99_ms: report.tick_p99_ms(),
                leases,
                entities: report.entities,
                players: report.players,
                handovers: report.handovers,
                clock_skew_ms: (self.clocks.skew(&row.id) * 1000.0).round() as i64,
                incompatible: row.incompatible.clone(),
                shadow: row.care.shadow.clone(),
            }
        });
        let gateways = self.rows.gateways.values().map(|row| {
            let report = self.reports.gateways.get(&row.id).cloned().unwrap_or_default();
            GatewayStatus {
                id: row.id.clone(),
                clients: report.clients,
                waiting: report.waiting,
                draining: row.draining,
            }
        });
        let (workers, gateways): (Vec<_>, Vec<_>) = (workers.collect(), gateways.collect());
        Status {
            totals: Totals {
                players: gateways.iter().map(|it| u64::from(it.clients)).sum(),
                entities: workers.iter().map(|it| u64::from(it.entities)).sum(),
                handovers: workers
                    .iter()
                    .map(|it| it.handovers)
                    .fold(self.reports.departed_handovers, u64::saturating_add),
                scopes: self.rows.scopes.len() as u64,
                runtime_containers: self.holdings.runtime_containers() as u64,
                tick_p99_ms: workers.iter().map(|it| it.tick_p99_ms).fold(0.0, f64::max),
            },
            workers,
            leases: Vec::new(),
            gateways,
            interiors: self.reports.interiors(),
            pools: self.pools.clone(),
            operator: self.operators.front().cloned(),
        }
    }
}
