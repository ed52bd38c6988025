//! The gateway's Prometheus metrics.

use nebula_peers::{Drops, MetricSet};
use prometheus::{Histogram, IntCounter, IntCounterVec, IntGauge, Registry};

pub struct Metrics {
    pub clients: IntGauge,
    pub waiting: IntGauge,
    pub replicas: IntGauge,
    pub links: IntGauge,
    pub joins: IntCounter,
    pub refusals: IntCounterVec,
    pub received_updates: IntCounter,
    pub updates: IntCounter,
    pub deferred_updates: IntCounter,
    pub repeated_updates: IntCounter,
    pub sent_bytes: IntCounter,
    pub handover_stall: Histogram,

    pub drops: Drops,
    pub malformed: IntCounter,
    pub unexpected: IntCounter,
    pub unauthorized: IntCounter,
    pub rate_limited: IntCounter,
    pub stale: IntCounter,
    pub unroutable: IntCounter,
    pub slow_client: IntCounter,
    pub unsendable: IntCounter,
}

impl Metrics {
    pub fn new(registry: &Registry) -> Self {
        let set = MetricSet(registry);
        let drops = set.drops("nebula_gateway_dropped_total");
        Self {
            clients: set.gauge("nebula_gateway_clients", "Clients that have been welcomed"),
            waiting: set
                .gauge("nebula_gateway_waiting_clients", "Welcomed clients that have not been placed yet"),
            replicas: set.gauge("nebula_gateway_replicas", "Entities that workers have told this gateway of"),
            links: set.gauge("nebula_gateway_links", "Links to workers"),
            joins: set.counter("nebula_gateway_joins_total", "Clients that were given their pawn"),
            refusals: set.counters(
                "nebula_gateway_refusals_total",
                "Clients that were sent JoinRejected",
                "reason",
            ),
            received_updates: set
                .counter("nebula_gateway_received_updates_total", "Movements of entities that workers sent"),
            updates: set
                .counter("nebula_gateway_updates_total", "Movements of entities that were sent to clients"),
            deferred_updates: set.counter(
                "nebula_gateway_deferred_updates_total",
                "Movements that had to wait for a client's byte budget",
            ),
            repeated_updates: set.counter(
                "nebula_gateway_repeated_updates_total",
                "Movements that a client with compact state asked for again, after a loss",
            ),
            sent_bytes: set.counter("nebula_gateway_sent_bytes_total", "Bytes of messages to clients"),
            handover_stall: set.histogram(
                "nebula_gateway_handover_stall_seconds",
                "How late a moving entity's first movement from its new worker was",
                &[0.001, 0.005, 0.01, 0.017, 0.025, 0.034, 0.05, 0.067, 0.084, 0.1, 0.15, 0.25, 0.5, 1.0],
            ),
            malformed: drops.reason("malformed_message"),
            unexpected: drops.reason("unexpected_message"),
            unauthorized: drops.reason("unauthorized"),
            rate_limited: drops.reason("message_rate"),
            stale: drops.reason("stale"),
            unroutable: drops.reason("unroutable"),
            slow_client: drops.reason("slow_client"),
            unsendable: drops.reason("unsendable"),
            drops,
        }
    }
}
