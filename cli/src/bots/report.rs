//! What the bots saw, added up.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use nebula_client::Stats;
use serde::Serialize;

/// Durations to a tenth of a millisecond. Its size follows the longest, up to a minute.
#[derive(Default)]
pub struct Histogram {
    counts: Vec<u64>,
    max: Duration,
}

impl Histogram {
    const STEP_MICROS: usize = 100;
    const STEPS: usize = 600_000;

    pub fn record(&mut self, duration: Duration) {
        let step = (duration.as_micros() as usize / Self::STEP_MICROS).min(Self::STEPS);
        if step >= self.counts.len() {
            self.counts.resize(step + 1, 0);
        }
        self.counts[step] += 1;
        self.max = self.max.max(duration);
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct Spread {
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
}

impl Spread {
    fn of(histograms: &[&Histogram]) -> Self {
        let millis = |steps: usize| steps as f64 / (1000 / Histogram::STEP_MICROS) as f64;
        let longest = histograms.iter().map(|histogram| histogram.counts.len()).max().unwrap_or(0);
        let mut total = 0;
        let running: Vec<u64> = (0..longest)
            .map(|step| {
                total += histograms.iter().filter_map(|histogram| histogram.counts.get(step)).sum::<u64>();
                total
            })
            .collect();
        let percentile =
            |percent: u64| millis(running.partition_point(|count| count * 100 < total * percent));
        let max = histograms.iter().map(|histogram| histogram.max).max().unwrap_or_default();
        Self {
            p50: percentile(50),
            p99: percentile(99),
            max: millis(max.as_micros() as usize / Histogram::STEP_MICROS),
        }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "median {} ms, p99 {} ms, max {} ms", self.p50, self.p99, self.max)
    }
}

/// One thread's counts.
#[derive(Default)]
pub struct Tally {
    pub joined: usize,
    pub playing: usize,
    pub join_times: Histogram,
    pub still_waiting: Option<String>,
    pub ended: BTreeMap<String, u64>,
    pub links_lost: u64,
    pub stalls: u64,
    pub drains: u64,
    pub reconnects: u64,
    pub pawn_changes: u64,
    pub handovers: u64,
    pub container_crossings: u64,
    pub entities_in_view: u64,
    pub surveys: u64,
    pub entities_lost: u64,
    pub entities_doubled: u64,
    pub owner_states: u64,
    pub gaps: Histogram,
    pub predictions: u64,
    pub corrections: u64,
    containers: BTreeSet<String>,
    workers: BTreeSet<String>,
    stats: Stats,
}

impl Tally {
    /// Starts the counts afresh, but for those that describe the present.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self { joined: self.joined, playing: self.playing, ..Self::default() })
    }

    pub fn add_stats(&mut self, total: Stats, counted: &mut Stats) {
        self.stats.updates += total.updates - counted.updates;
        self.stats.bytes += total.bytes - counted.bytes;
        self.stats.malformed += total.malformed - counted.malformed;
        self.stats.epoch_regressions += total.epoch_regressions - counted.epoch_regressions;
        self.entities_doubled += total.doubled - counted.doubled;
        *counted = total;
    }

    pub fn note_place(&mut self, container: &str, worker: &str) {
        for (seen, id) in [(&mut self.containers, container), (&mut self.workers, worker)] {
            if !id.is_empty() && !seen.contains(id) {
                seen.insert(id.into());
            }
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub seconds: f64,
    pub bots: usize,
    pub joined: usize,
    pub playing_at_end: usize,
    /// From the start to a pawn and its first `OwnerState`.
    pub join_ms: Spread,
    /// Why some bot has yet to join.
    pub still_waiting: Option<String>,
    /// Bots that stopped by themselves, by reason.
    pub ended: BTreeMap<String, u64>,
    /// Links that closed or stalled with no notice of a drain.
    pub disconnects: u64,
    /// Those of them that only fell silent, and may have recovered.
    pub stalls: u64,
    pub drains: u64,
    pub reconnects: u64,
    pub pawn_changes: u64,
    /// Of the bots' own pawns.
    pub handovers: u64,
    pub container_crossings: u64,
    pub containers_seen: BTreeSet<String>,
    pub workers_seen: BTreeSet<String>,
    pub mean_entities_in_view: f64,
    /// A bot's own pawn or an NPC beside it vanished, or any entity vanished and came straight back.
    pub entities_lost: u64,
    /// An entity in view was brought into view again, or a bot had two pawns.
    pub entities_doubled: u64,
    pub epoch_regressions: u64,
    pub malformed: u64,
    /// Between one `OwnerState` and the next.
    pub gap_ms: Spread,
    /// Ticks that were predicted and then reported, and those of them that were over 5 cm out.
    pub predictions: u64,
    pub corrections: u64,
    pub owner_states: u64,
    pub updates: u64,
    pub bytes: u64,
}

impl Report {
    pub fn new(bots: usize, elapsed: Duration, tallies: Vec<Tally>) -> Self {
        let sum = |count: fn(&Tally) -> u64| tallies.iter().map(count).sum::<u64>();
        let spread =
            |pick: fn(&Tally) -> &Histogram| Spread::of(&tallies.iter().map(pick).collect::<Vec<_>>());
        let mut ended = BTreeMap::new();
        for (reason, count) in tallies.iter().flat_map(|tally| &tally.ended) {
            *ended.entry(reason.clone()).or_default() += count;
        }
        let joined = tallies.iter().map(|tally| tally.joined).sum();
        let waiting = tallies.iter().find_map(|tally| tally.still_waiting.clone());
        Self {
            seconds: elapsed.as_millis() as f64 / 1000.0,
            bots,
            joined,
            playing_at_end: tallies.iter().map(|tally| tally.playing).sum(),
            join_ms: spread(|tally| &tally.join_times),
            still_waiting: (joined < bots)
                .then(|| waiting.unwrap_or_else(|| "no gateway welcomed them".into())),
            ended,
            disconnects: sum(|tally| tally.links_lost + tally.stalls),
            stalls: sum(|tally| tally.stalls),
            drains: sum(|tally| tally.drains),
            reconnects: sum(|tally| tally.reconnects),
            pawn_changes: sum(|tally| tally.pawn_changes),
            handovers: sum(|tally| tally.handovers),
            container_crossings: sum(|tally| tally.container_crossings),
            containers_seen: tallies.iter().flat_map(|tally| tally.containers.clone()).collect(),
            workers_seen: tallies.iter().flat_map(|tally| tally.workers.clone()).collect(),
            mean_entities_in_view: (sum(|tally| tally.entities_in_view) * 10
                / sum(|tally| tally.surveys).max(1)) as f64
                / 10.0,
            entities_lost: sum(|tally| tally.entities_lost),
            entities_doubled: sum(|tally| tally.entities_doubled),
            epoch_regressions: sum(|tally| tally.stats.epoch_regressions),
            malformed: sum(|tally| tally.stats.malformed),
            gap_ms: spread(|tally| &tally.gaps),
            predictions: sum(|tally| tally.predictions),
            corrections: sum(|tally| tally.corrections),
            owner_states: sum(|tally| tally.owner_states),
            updates: sum(|tally| tally.stats.updates),
            bytes: sum(|tally| tally.stats.bytes),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            bots, joined, playing_at_end, seconds, disconnects, drains, reconnects, pawn_changes, ..
        } = self;
        let Self {
            handovers, container_crossings, entities_lost, entities_doubled, epoch_regressions, ..
        } = self;
        let (containers, workers) = (self.containers_seen.len(), self.workers_seen.len());
        writeln!(f, "bots       {joined} of {bots} joined, {playing_at_end} playing after {seconds:.1} s")?;
        if self.join_ms.max > 0.0 {
            writeln!(f, "joins      {}", self.join_ms)?;
        }
        writeln!(
            f,
            "links      {disconnects} disconnects, {drains} drains, {reconnects} reconnects, {pawn_changes} pawn changes"
        )?;
        writeln!(
            f,
            "handovers  {handovers} in {container_crossings} crossings, over {containers} containers on {workers} workers"
        )?;
        writeln!(
            f,
            "entities   {} in view, {entities_lost} lost, {entities_doubled} doubled",
            self.mean_entities_in_view
        )?;
        writeln!(
            f,
            "faults     {epoch_regressions} epoch regressions, {} malformed messages",
            self.malformed
        )?;
        writeln!(f, "gaps       {}", self.gap_ms)?;
        if self.predictions > 0 {
            writeln!(f, "predicted  {} ticks, {} of them over 5 cm out", self.predictions, self.corrections)?;
        }
        write!(f, "received   {} updates, {:.1} MB", self.updates, self.bytes as f64 / 1e6)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_span_all_threads() {
        let (mut quick, mut slow) = (Histogram::default(), Histogram::default());
        (0..98).for_each(|_| quick.record(Duration::from_micros(16_700)));
        [40, 90_000].into_iter().for_each(|millis| slow.record(Duration::from_millis(millis)));
        let Spread { p50, p99, max } = Spread::of(&[&quick, &slow]);
        assert_eq!([p50, p99, max], [16.7, 40.0, 90_000.0]);
    }
}
