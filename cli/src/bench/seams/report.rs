//! What the runs measured, and whether that meets the targets.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use nebula_wire::{TICK_RATE, Tick};
use serde::Serialize;

use super::field::SQUAD;
use super::fighter::Notes;
use super::history::{Crossing, History, Shots};
use super::statistics::{Blocks, Tail};
use super::{Args, Scenario};

/// Time to join, and for the input lead to settle.
pub const WARM_UP: Duration = Duration::from_secs(5);
/// Time for the last shots to land.
pub const COOL_DOWN: Duration = Duration::from_secs(1);
pub const UNDECIDED: &str = "too few crossings to tell";

/// The ticks that are near a crossing. They cover the handover, and its news reaching the client.
const TICKS_BEFORE: u64 = 10;
const TICKS_AFTER: u64 = 20;
const BLOCK_TICKS: u64 = 5 * TICK_RATE as u64;
const MARGIN_METRES: f64 = 0.01;
const LEAST_AGREEMENT: f64 = 0.995;
const LEAST_CONTACT: f64 = 0.2;

/// Whether a run has its crossings, or has had several times as long as they should take.
pub fn is_over(args: &Args, crossings: usize, ticks: i64) -> bool {
    let (wanted, players) = (args.crossings as usize, usize::from(args.squads) * SQUAD);
    // A fighter counts a crossing when it turns, so its first may have been before the start.
    crossings >= wanted + players || ticks as usize > (wanted / players + 2) * 10 * usize::from(TICK_RATE)
}

pub struct Run {
    pub scenario: Scenario,
    /// The raw prediction error of every tick near a crossing.
    pub errors: Blocks,
    /// The same for the first prediction of each tick, made a round trip and the input lead before its report.
    pub first_errors: Blocks,
    /// For each crossing and each observer, the longest stall near it.
    pub stalls: Tail,
    pub divergence: Tail,
    pub latency: Tail,
    pub staleness: Tail,
    counts: Counts,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Counts {
    crossings: usize,
    in_contact: usize,
    handovers: usize,
    /// The greater of the workers' own count and that in the history.
    authority_gaps: u64,
    input_gaps: u64,
    skipped_ticks: u64,
    shots: Shots,
    shots_across_workers: Shots,
}

impl Run {
    pub fn new(
        scenario: Scenario,
        during: Range<u64>,
        mut history: History,
        notes: &[Notes],
        pages: &str,
    ) -> Self {
        history.sort();
        let crossings = history.crossings(&during);
        let (mut errors, mut stalls) = (BTreeMap::<_, Vec<[f32; 2]>>::new(), Vec::new());
        for Crossing { pawn, tick, .. } in &crossings {
            let Some(player) = notes.iter().position(|notes| notes.pawn == *pawn) else { continue };
            let near = Tick(tick.0 - TICKS_BEFORE)..=*tick + TICKS_AFTER;
            let own = &notes[player].errors;
            let own = own[own.partition_point(|(at, _)| at < near.start())..].iter();
            let own = own.take_while(|(at, _)| near.contains(at)).map(|(_, error)| *error);
            errors.entry((player / SQUAD, tick.0 / BLOCK_TICKS)).or_default().extend(own);
            for observer in
                notes[player / SQUAD * SQUAD..][..SQUAD].iter().filter(|other| other.pawn != *pawn)
            {
                let felt = observer.stalls.iter().filter(|(of, at, _)| of == pawn && near.contains(at));
                stalls.push(felt.map(|(.., stall)| *stall).fold(0.0, f32::max));
            }
        }
        let total = |name: &str| -> u64 {
            pages
                .lines()
                .filter_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<u64>().ok())
                .sum()
        };
        let ((handovers, gaps), [shots, shots_across_workers]) =
            (history.handovers(&during), history.judge_shots(&during));
        let blocks =
            |kind: usize| Blocks::new(errors.values().map(|block| block.iter().map(|it| it[kind]).collect()));
        Self {
            scenario,
            errors: blocks(0),
            first_errors: blocks(1),
            stalls: Tail::of(stalls.into_iter()),
            divergence: Tail::of_histogram(pages, "nebula_handover_divergence_metres"),
            latency: Tail::of_histogram(pages, "nebula_handover_seconds"),
            staleness: Tail::of_histogram(pages, "nebula_ghost_staleness_seconds"),
            counts: Counts {
                crossings: crossings.len(),
                in_contact: crossings.iter().filter(|crossing| crossing.is_in_contact).count(),
                handovers,
                authority_gaps: total("nebula_authority_gap_ticks_total").max(gaps),
                input_gaps: total("nebula_input_gap_ticks_total"),
                skipped_ticks: total("nebula_worker_skipped_ticks_total"),
                shots,
                shots_across_workers,
            },
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    name: String,
    #[serde(flatten)]
    counts: Counts,
    error_p99_cm: Option<f64>,
    /// The 90% interval of the difference from one worker's.
    error_p99_beyond_baseline_cm: Option<[f64; 2]>,
    first_error_p99_cm: Option<f64>,
    first_error_p99_beyond_baseline_cm: Option<[f64; 2]>,
    /// Of crossings as each observer saw them.
    stalled_percent: f64,
    stall_p99_ms: Option<f64>,
    divergence_p99_cm: Option<f64>,
    handover_p99_ms: Option<f64>,
    ghost_staleness_p99_ms: Option<f64>,
    /// The targets that it is shown to miss.
    misses: Vec<String>,
}

impl Summary {
    fn new(run: &Run, baseline: &Run) -> Self {
        let interval = run.scenario.round_trip_ms.map(|_| run.errors.p99_beyond(&baseline.errors));
        let Counts { authority_gaps, input_gaps, shots_across_workers: shots, .. } = run.counts;
        let misses = [
            (authority_gaps > 0).then(|| format!("{authority_gaps} authority gaps")),
            (input_gaps > 0).then(|| format!("{input_gaps} input gaps")),
            ((shots.agreed as f64) < shots.count as f64 * LEAST_AGREEMENT).then(|| {
                format!("{} of {} shots across workers went wrong", shots.count - shots.agreed, shots.count)
            }),
            interval
                .filter(|[low, high]| *low > MARGIN_METRES || *high < -MARGIN_METRES)
                .map(|_| "p99 error is over 1 cm from one worker's".into()),
        ];
        let scaled = |tail: &Tail, by: f64| tail.p99().map(|p99| p99 * by);
        Self {
            name: run.scenario.name(),
            counts: run.counts.clone(),
            error_p99_cm: scaled(&run.errors.tail(), 100.0),
            error_p99_beyond_baseline_cm: interval.map(|interval| interval.map(|metres| metres * 100.0)),
            first_error_p99_cm: scaled(&run.first_errors.tail(), 100.0),
            first_error_p99_beyond_baseline_cm: interval
                .map(|_| run.first_errors.p99_beyond(&baseline.first_errors).map(|metres| metres * 100.0)),
            stalled_percent: run.stalls.share_above_zero() * 100.0,
            stall_p99_ms: scaled(&run.stalls, 1000.0),
            divergence_p99_cm: scaled(&run.divergence, 100.0),
            handover_p99_ms: scaled(&run.latency, 1000.0),
            ghost_staleness_p99_ms: scaled(&run.staleness, 1000.0),
            misses: misses.into_iter().flatten().collect(),
        }
    }

    /// Why it does not pass, which takes more than not being shown to miss.
    fn failures(&self, wanted: usize) -> Vec<String> {
        let Counts { crossings, in_contact, handovers, shots_across_workers: shots, .. } = self.counts;
        let is_equivalent = |ends: [f64; 2]| ends.iter().all(|cm| cm.abs() < MARGIN_METRES * 100.0);
        let shortfalls = [
            (crossings.min(handovers) < wanted)
                .then(|| format!("only {handovers} handovers in {crossings} crossings")),
            (shots.count < wanted).then(|| format!("only {} shots across workers", shots.count)),
            ((in_contact as f64) < crossings as f64 * LEAST_CONTACT)
                .then(|| format!("only {in_contact} crossings in contact")),
            (self.misses.is_empty() && !self.error_p99_beyond_baseline_cm.is_some_and(is_equivalent))
                .then(|| format!("{UNDECIDED} that p99 error is within 1 cm of one worker's")),
        ];
        let all = self.misses.iter().cloned().chain(shortfalls.into_iter().flatten());
        all.map(|failure| format!("{}: {failure}", self.name)).collect()
    }
}

#[derive(Serialize)]
pub struct Report {
    runs: Vec<Summary>,
    pub failures: Vec<String>,
}

impl Report {
    /// The first run is the baseline.
    pub(super) fn new(runs: &[Run], judged: Scenario, crossings: usize) -> Self {
        let summaries: Vec<_> = runs.iter().map(|run| Summary::new(run, &runs[0])).collect();
        let mut failures = Vec::new();
        for (run, summary) in runs.iter().zip(&summaries) {
            if run.scenario == judged {
                failures.extend(summary.failures(crossings));
            } else if run.scenario.without.is_some() && summary.misses.is_empty() {
                failures
                    .push(format!("{}: nothing went wrong, so the benchmark proves nothing", summary.name));
            }
        }
        Self { runs: summaries, failures }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let figure =
            |value: Option<f64>, places: usize| value.map_or("-".into(), |value| format!("{value:.places$}"));
        let span = |ends: Option<[f64; 2]>| {
            ends.map_or("-".into(), |[low, high]| format!("{low:+.2} to {high:+.2}"))
        };
        let agreement = |shots: Shots| format!("{}/{}", shots.agreed, shots.count);
        let rows = self.runs.iter().map(|run| {
            let counts = &run.counts;
            [
                run.name.clone(),
                counts.crossings.to_string(),
                format!("{:.0}%", counts.in_contact as f64 * 100.0 / counts.crossings as f64),
                format!("{}/{}", counts.authority_gaps, counts.input_gaps),
                figure(run.error_p99_cm, 2),
                span(run.error_p99_beyond_baseline_cm),
                figure(run.first_error_p99_cm, 1),
                span(run.first_error_p99_beyond_baseline_cm),
                format!("{:.2}%", run.stalled_percent),
                figure(run.divergence_p99_cm, 1),
                figure(run.handover_p99_ms, 0),
                figure(run.ghost_staleness_p99_ms, 0),
                agreement(counts.shots),
                agreement(counts.shots_across_workers),
            ]
        });
        let header = [
            "RUN",
            "CROSSINGS",
            "CONTACT",
            "GAPS",
            "ERROR CM",
            "VS ONE",
            "FIRST CM",
            "VS ONE",
            "STALLED",
            "DIVERGENCE CM",
            "HANDOVER MS",
            "GHOST MS",
            "TRUE SHOTS",
            "ACROSS",
        ];
        writeln!(f, "{}", crate::admin::table(header, rows).unwrap_or_default())?;
        write!(f, "Figures are 99th percentiles. Gaps are authority/input.")?;
        for run in &self.runs {
            if run.counts.skipped_ticks > 0 {
                write!(f, "\n{}: overload skipped {} ticks", run.name, run.counts.skipped_ticks)?;
            }
            run.misses.iter().try_for_each(|miss| write!(f, "\n{}: {miss}", run.name))?;
        }
        Ok(())
    }
}
