//! The worker's Prometheus metrics.

use nebula_api::TICK_BUCKETS;
use nebula_peers::{Drops, MetricSet};
use nebula_wire::CallOutcome;
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounter, IntGauge, Registry};

/// In the order in which a tick times them.
const PHASES: [&str; 5] = ["game", "physics", "calls", "publish", "receive"];
const PHASE_BUCKETS: [f64; 9] = [0.0001, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.012, 0.0167, 0.033];
const DELAY_BUCKETS: [f64; 20] = [
    0.0005, 0.001, 0.002, 0.004, 0.008, 0.012, 0.016, 0.020, 0.022, 0.025, 0.030, 0.035, 0.040, 0.042, 0.045,
    0.050, 0.075, 0.1, 0.25, 1.0,
];
const DISTANCE_BUCKETS: [f64; 14] =
    [0.0001, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0, 10.0];
/// In the order of their codes, from 1.
const OUTCOMES: [&str; 6] =
    ["accepted", "stale_epoch", "unknown_entity", "hop_limit", "duplicate", "unreachable"];

#[derive(Clone)]
pub(crate) struct Metrics {
    pub tick_seconds: Histogram,
    pub tick_lateness: Histogram,
    pub phase_seconds: [Histogram; PHASES.len()],
    pub handover_seconds: Histogram,
    pub divergence_metres: Histogram,
    pub ghost_staleness: Histogram,
    pub prewarmed_arrivals: IntCounter,
    pub late_arrivals: IntCounter,
    pub cold_arrivals: IntCounter,
    pub dwelt_ticks: IntCounter,
    pub jolted_ticks: IntCounter,
    calls: [IntCounter; OUTCOMES.len()],
    pub timed_out_calls: IntCounter,
    pub requests: IntGauge,
    /// Failed, and answered.
    pub responses: [IntCounter; 2],
    pub upheld_claims: IntCounter,
    pub refuted_claims: IntCounter,
    pub content_failures: IntCounter,
    pub shadow_bytes: IntCounter,
    pub shadowed_entities: IntGauge,
    pub restored_entities: IntCounter,
    pub recovery_seconds: Histogram,
    pub skipped_ticks: IntCounter,
    pub handovers: IntCounter,
    pub sightings: IntCounter,
    pub caught_up_ticks: IntCounter,
    pub authority_gap_ticks: IntCounter,
    pub input_gap_ticks: IntCounter,
    pub game_panics: IntCounter,
    pub refused_places: IntCounter,
    pub portal_crossings: IntCounter,
    pub portal_links: IntGauge,
    /// Failed, and made.
    pub journeys: [IntCounter; 2],
    pub entities: IntGauge,
    pub parked: IntGauge,
    pub ghosts: IntGauge,
    pub players: IntGauge,
    pub waiting_players: IntGauge,
    pub leases: IntGauge,
    pub links: IntGauge,

    pub saves: super::saves::SaveMetrics,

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
    pub mail_queue_full: IntCounter,
    pub wishes_full: IntCounter,
    pub links_full: IntCounter,
}

impl Metrics {
    pub fn new(registry: &Registry) -> Self {
        let set = MetricSet(registry);
        let drops = set.drops("nebula_worker_dropped_total");
        let phases = HistogramOpts::new("nebula_worker_phase_seconds", "Wall time in each part of a tick");
        let phases = set.register(HistogramVec::new(phases.buckets(PHASE_BUCKETS.into()), &["phase"]));
        let arrivals = set.counters(
            "nebula_handover_arrivals_total",
            "Entities taken in, by their ghost's readiness",
            "rung",
        );
        let deferrals = set.counters(
            "nebula_handover_deferred_ticks_total",
            "Ticks that handovers were put off",
            "reason",
        );
        let calls = set.counters(
            "nebula_authority_calls_total",
            "Calls between entities that were decided here",
            "outcome",
        );
        let claims = set.counters(
            "nebula_hit_claims_total",
            "Hits checked against the victim's own history",
            "verdict",
        );
        Self {
            phase_seconds: PHASES.map(|phase| phases.with_label_values(&[phase])),
            handover_seconds: set.histogram(
                "nebula_handover_seconds",
                "From sending an entity to taking it in, by the two wall clocks",
                &DELAY_BUCKETS,
            ),
            divergence_metres: set.histogram(
                "nebula_handover_divergence_metres",
                "How far an arriving entity was from its ghost",
                &DISTANCE_BUCKETS,
            ),
            ghost_staleness: set.histogram(
                "nebula_ghost_staleness_seconds",
                "The age of ghosts' poses when they arrive",
                &DELAY_BUCKETS,
            ),
            prewarmed_arrivals: arrivals.with_label_values(&["prewarmed"]),
            late_arrivals: arrivals.with_label_values(&["late"]),
            cold_arrivals: arrivals.with_label_values(&["cold"]),
            dwelt_ticks: deferrals.with_label_values(&["dwell"]),
            jolted_ticks: deferrals.with_label_values(&["acceleration"]),
            calls: OUTCOMES.map(|outcome| calls.with_label_values(&[outcome])),
            timed_out_calls: calls.with_label_values(&["timed_out"]),
            requests: set.gauge("nebula_worker_requests", "The game's outside calls that are under way"),
            responses: {
                let all = set.counters(
                    "nebula_worker_responses_total",
                    "Outside calls that ended in time",
                    "outcome",
                );
                ["failed", "answered"].map(|outcome| all.with_label_values(&[outcome]))
            },
            upheld_claims: claims.with_label_values(&["upheld"]),
            refuted_claims: claims.with_label_values(&["refuted"]),
            content_failures: set.counter(
                "nebula_worker_content_failures_total",
                "Content that did not load, and placed entities of an unknown prefab",
            ),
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
            shadow_bytes: set.counter("nebula_shadow_sent_bytes_total", "Bytes of copies sent to shadows"),
            shadowed_entities: set.gauge("nebula_shadow_entities", "Copies held for other workers"),
            restored_entities: set.counter(
                "nebula_shadow_restored_entities_total",
                "Entities brought back after their worker died",
            ),
            recovery_seconds: set.histogram(
                "nebula_shadow_recovery_seconds",
                "From hearing a verdict to having restored the entities",
                &DELAY_BUCKETS,
            ),
            skipped_ticks: set.counter("nebula_worker_skipped_ticks_total", "Ticks skipped through overload"),
            handovers: set.counter("nebula_handovers_total", "Entities handed to another worker"),
            sightings: set.counter("nebula_worker_map_reports_total", "Reports sent for the dashboard's map"),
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
            refused_places: set.counter(
                "nebula_worker_refused_places_total",
                "Scopes and containers that the ledger refused",
            ),
            portal_crossings: set.counter("nebula_portal_crossings_total", "Entities taken through a portal"),
            portal_links: set
                .gauge("nebula_portal_links", "Links through the portals in this worker's containers"),
            journeys: {
                let all = set.counters("nebula_journeys_total", "Scripted moves that ended", "outcome");
                ["failed", "made"].map(|outcome| all.with_label_values(&[outcome]))
            },
            entities: set.gauge("nebula_worker_entities", "Entities owned"),
            parked: set.gauge("nebula_worker_parked_entities", "Sleepers that no tick visits"),
            ghosts: set.gauge("nebula_worker_ghosts", "Ghosts of other workers' entities"),
            players: set.gauge("nebula_worker_players", "Pawns owned"),
            waiting_players: set
                .gauge("nebula_worker_waiting_players", "Players that the game is holding in line"),
            leases: set.gauge("nebula_worker_leases", "Leases held or being received"),
            links: set.gauge("nebula_worker_links", "Links to gateways and other workers"),
            saves: super::saves::SaveMetrics::new(&set, &drops),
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
            mail_queue_full: drops.reason("call_queue_full"),
            wishes_full: drops.reason("too_many_places"),
            links_full: drops.reason("too_many_portal_links"),
            drops,
        }
    }

    pub fn count_call(&self, outcome: CallOutcome) {
        self.calls.get(usize::from(outcome.0.wrapping_sub(1))).into_iter().for_each(IntCounter::inc);
    }
}
