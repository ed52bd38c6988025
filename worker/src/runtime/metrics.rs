//! The worker's Prometheus metrics.

use nebula_api::TICK_BUCKETS;
use nebula_peers::{Drops, MetricSet};
use prometheus::{Histogram, IntCounter, IntGauge, Registry};

#[derive(Clone)]
pub(crate) struct Metrics {
    pub tick_seconds: Histogram,
    pub tick_lateness: Histogram,
    pub skipped_ticks: IntCounter,
    pub handovers: IntCounter,
    pub caught_up_ticks: IntCounter,
    pub authority_gap_ticks: IntCounter,
    pub input_gap_ticks: IntCounter,
    pub game_panics: IntCounter,
    pub entities: IntGauge,
    pub ghosts: IntGauge,
    pub players: IntGauge,
    pub waiting_players: IntGauge,
    pub leases: IntGauge,
    pub links: IntGauge,

    pub drops: Drops,
    pub malformed: IntCounter,
    pub unexpected: IntCounter,
    pub stale: IntCounter,
    pub unauthorized: IntCounter,
    pub bad_input: IntCounter,
    pub input_queue_full: IntCounter,
    pub bad_call: IntCounter,
    pub bad_pose: IntCounter,
    pub oversized: IntCounter,
    pub forward_queue_full: IntCounter,
}

impl Metrics {
    pub fn new(registry: &Registry) -> Self {
        let set = MetricSet(registry);
        let drops = set.drops("nebula_worker_dropped_total");
        Self {
            tick_seconds: set.histogram(
                "nebula_worker_tick_seconds",
                "Wall time that a tick took",
                &TICK_BUCKETS,
            ),
            tick_lateness: set.histogram(
                "nebula_worker_tick_lateness_seconds",
                "How long after its time a tick began",
                &TICK_BUCKETS,
            ),
            skipped_ticks: set.counter("nebula_worker_skipped_ticks_total", "Ticks skipped through overload"),
            handovers: set.counter("nebula_handovers_total", "Entities handed to another worker"),
            caught_up_ticks: set.counter(
                "nebula_caught_up_ticks_total",
                "Ticks that passed while an entity was in flight, and were run on its arrival",
            ),
            authority_gap_ticks: set
                .counter("nebula_authority_gap_ticks_total", "Ticks that an entity lost in a handover"),
            input_gap_ticks: set.counter(
                "nebula_input_gap_ticks_total",
                "Inputs that reached an entity's old worker in time, and missed their tick on the new one",
            ),
            game_panics: set.counter("nebula_worker_game_panics_total", "Calls into the game that panicked"),
            entities: set.gauge("nebula_worker_entities", "Entities owned"),
            ghosts: set.gauge("nebula_worker_ghosts", "Ghosts of other workers' entities"),
            players: set.gauge("nebula_worker_players", "Pawns owned"),
            waiting_players: set
                .gauge("nebula_worker_waiting_players", "Players that the game is holding in line"),
            leases: set.gauge("nebula_worker_leases", "Leases held or being received"),
            links: set.gauge("nebula_worker_links", "Links to gateways and other workers"),
            malformed: drops.reason("malformed"),
            unexpected: drops.reason("unexpected"),
            stale: drops.reason("stale"),
            unauthorized: drops.reason("unauthorized"),
            bad_input: drops.reason("bad_input"),
            input_queue_full: drops.reason("input_queue_full"),
            bad_call: drops.reason("bad_call"),
            bad_pose: drops.reason("bad_pose"),
            oversized: drops.reason("oversized_state"),
            forward_queue_full: drops.reason("forward_queue_full"),
            drops,
        }
    }
}
