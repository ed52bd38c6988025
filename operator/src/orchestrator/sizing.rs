//! How many workers a pool should have, from its spec and its tick times.

use std::time::{Duration, Instant};

use nebula_api::WorkerRow;
use nebula_planner::{Autoscaler, Balance, Goal, Planner, Policy, Step};

use super::explain;
use super::meter::{Upheaval, bucket_floor_ms};
use super::pool::{Pass, Roster};
use super::{Action, Note, Series, Signal, Subject};
use crate::resources::PrometheusSource;

const EVALUATE_EVERY: Duration = Duration::from_millis(450);
const ANSWER_STALE_AFTER: Duration = Duration::from_secs(5);
/// A limit stays in the status for this long, so that a load at the threshold does not toggle it.
const LIMIT_LINGERS: Duration = Duration::from_secs(15);
/// Work explains a p99 of up to this many mean ticks. Beyond that the worker is being paused, as by a CPU
/// limit, and dividing its work would not help.
const TAIL_FACTOR: f64 = 3.0;
/// A pool of fixed size is rebalanced when a worker is this busy, if that brings it down to this fraction,
/// and at most this often.
const BUSY_MS: f64 = 8.0;
const REBALANCE_GAIN: f64 = 0.8;
const REBALANCE_EVERY: Duration = Duration::from_secs(10);

/// Players are reported four times a second, so a shorter silence says nothing.
const LEAST_EMPTY: Duration = Duration::from_secs(1);

/// What this leader has heard of players.
#[derive(Clone, Copy)]
pub(super) enum Attendance {
    NobodySince(Instant),
    PlayersAt(Instant),
}

impl Attendance {
    /// Whether a pool that may scale to zero, and has `workers` now, is to have none.
    fn allows_sleep(self, now: Instant, workers: usize, after: Duration) -> bool {
        match self {
            Self::NobodySince(_) if workers == 0 => true,
            Self::NobodySince(at) | Self::PlayersAt(at) => now - at >= after.max(LEAST_EMPTY),
        }
    }
}

#[derive(Default)]
pub(super) struct Sizing {
    /// `None` before the first step.
    workers: Option<usize>,
    pub reason: String,
    autoscaled: bool,
    /// Why containers are moving between the workers that the pool has.
    pub rebalance_reason: String,
    pub signal: Signal,
    limit: Option<(Instant, &'static str, String)>,
    autoscaler: Autoscaler,
    answer: Option<(Instant, Result<Vec<Series>, String>)>,
    evaluated_at: Option<Instant>,
    rebalanced_at: Option<Instant>,
}

/// What was measured of a pool's lease holders in one step.
#[derive(Default)]
pub(super) struct Survey {
    /// Positions in the roster, with their p99.
    pub overloaded: Vec<(usize, f64)>,
    paused: Option<usize>,
    heaviest_ms: f64,
    /// Every holder was measured.
    complete: bool,
    /// The pool's own signal covers every holder.
    trusted: bool,
}

impl Sizing {
    pub fn workers(&self) -> usize {
        self.workers.unwrap_or(0)
    }

    pub fn limit(&self, now: Instant) -> Option<(&'static str, String)> {
        let (seen, reason, message) = self.limit.as_ref()?;
        (now - *seen < LIMIT_LINGERS).then(|| (*reason, message.clone()))
    }

    pub fn record_answer(&mut self, now: Instant, answer: Result<Vec<Series>, String>) {
        self.answer = Some((now, answer));
    }

    /// Applies the spec's own numbers. A new leader takes an autoscaled pool's size from its `holders`.
    pub fn follow_spec(&mut self, pass: &mut Pass, holders: usize, fewest: usize) {
        let spec = &pass.wish.spec;
        let present = self.workers.unwrap_or(holders);
        let (workers, reason) = match &spec.autoscaling {
            _ if pass.wish.frozen => (present, "the spec cannot be read".into()),
            None => (spec.replicas as usize, format!("spec.replicas is {}", spec.replicas)),
            Some(autoscaling) if autoscaling.min_workers == 0 => {
                let policy = autoscaling.policy();
                match explain::bounded(present, fewest, &policy) {
                    _ if pass.attendance.allows_sleep(pass.now, present, policy.scale_in_after) => {
                        (0, "nobody is playing, and minWorkers is 0".into())
                    }
                    (workers, _) if present == 0 => (workers, "a player is waiting".into()),
                    (workers, _) if workers == present => (workers, "players are connected".into()),
                    bounded => bounded,
                }
            }
            Some(autoscaling) => explain::bounded(present, fewest, &autoscaling.policy()),
        };
        if self.workers.is_none() && (workers == holders || holders == 0) {
            (self.workers, self.reason) = (Some(workers), reason);
        } else if workers != present {
            self.workers = Some(present);
            self.resize(pass, workers, reason);
        } else if self.autoscaled != spec.autoscaling.is_some() {
            self.reason = reason;
        }
        self.autoscaled = spec.autoscaling.is_some();
    }

    /// Takes on the number of workers that a person's moves have left an autoscaled pool with.
    pub fn adopt(&mut self, pass: &Pass, workers: usize) {
        if let Some(policy) = pass.wish.spec.autoscaling.as_ref().map(|autoscaling| autoscaling.policy()) {
            self.workers = Some(workers.clamp(policy.min_workers, policy.max_workers));
        }
    }

    fn resize(&mut self, pass: &mut Pass, workers: usize, reason: String) {
        let before = self.workers.replace(workers).unwrap_or(0);
        pass.actions.push(Action::Note(Note {
            subject: Subject::Pool(pass.name.into()),
            reason: if workers > before { "ScaledOut" } else { "ScaledIn" },
            message: format!("from {before} to {workers} workers: {reason}"),
            warning: false,
        }));
        self.reason = reason;
    }

    /// Measures the holders and updates their containers' costs, if that is due.
    pub fn survey(&mut self, pass: &mut Pass, roster: &Roster) -> Option<Survey> {
        let now = pass.now;
        if self.evaluated_at.is_some_and(|at| now - at < EVALUATE_EVERY) {
            return None;
        }
        self.evaluated_at = Some(now);
        let autoscaling = pass.wish.spec.autoscaling.as_ref();
        let target_ms = autoscaling.map_or(f64::INFINITY, |autoscaling| autoscaling.target_p99_tick_ms);
        let source = autoscaling.and_then(|autoscaling| autoscaling.prometheus.as_ref());
        let series = self.answer.as_ref().filter(|(at, _)| now - *at < ANSWER_STALE_AFTER);
        let series = series.and_then(|(_, answer)| answer.as_deref().ok()).unwrap_or_default();

        let mut survey = Survey { complete: true, trusted: true, ..Survey::default() };
        let mut uncovered = None;
        for (position, member) in roster.members.iter().enumerate().filter(|(_, member)| member.is_holder()) {
            let id = &member.row.id;
            let (mut reported, mut upheaval) = (None, Upheaval::None);
            if let Some(source) = source {
                upheaval = pass.meter.upheaval(now, id, Duration::from_secs(source.settle_seconds.into()));
                reported = find_series(series, member.row, roster);
                survey.trusted &= reported.is_some();
                uncovered = uncovered.or((reported.is_none() && upheaval == Upheaval::None).then_some(id));
            }
            let Some(reading) = pass.meter.read(now, id).filter(|_| !member.in_move) else {
                survey.complete = false;
                continue;
            };

            // For a while the query shows the old load: too much if containers left, too little if they came.
            let reported = reported.filter(|&ms| match upheaval {
                Upheaval::None => true,
                Upheaval::Gained => ms >= reading.p99_ms,
                Upheaval::Shed => false,
            });
            let p99_ms = reported.unwrap_or(reading.p99_ms);
            // A query of the user's own is taken at its word.
            let custom = reported.is_some() && source.is_some_and(|source| source.query.is_some());
            let (mean_ms, explained_ms) = (reading.mean_ms(), reading.mean_ms() * TAIL_FACTOR);
            let mut demand_ms =
                if custom { p99_ms } else { bucket_floor_ms(p99_ms).min(explained_ms).max(mean_ms) };
            if p99_ms > target_ms && (custom || explained_ms > target_ms) {
                demand_ms = demand_ms.max(target_ms);
                survey.overloaded.push((position, p99_ms));
            } else if p99_ms > target_ms {
                survey.paused = Some(position);
            }
            survey.heaviest_ms = survey.heaviest_ms.max(demand_ms);
            pass.meter.attribute(&reading, demand_ms, &member.containers);
        }
        self.signal = self.judge_signal(now, source, uncovered, survey.trusted);
        Some(survey)
    }

    fn judge_signal(
        &self,
        now: Instant,
        source: Option<&PrometheusSource>,
        uncovered: Option<&String>,
        covers_all: bool,
    ) -> Signal {
        match (source, &self.answer, uncovered) {
            (None, ..) => Signal::Heartbeats,
            (_, None, _) => Signal::Awaited,
            (_, Some((_, Err(cause))), _) => Signal::Fallback("QueryFailed", cause.clone()),
            (_, Some((at, _)), _) if now - *at >= ANSWER_STALE_AFTER => {
                Signal::Fallback("QueryFailed", "Prometheus has stopped answering".into())
            }
            (_, _, Some(worker)) => Signal::Fallback(
                "NoData",
                format!(
                    "the query gives no recent value for {worker}; check that Prometheus scrapes the workers"
                ),
            ),
            _ if covers_all => Signal::Prometheus,
            _ => Signal::Awaited,
        }
    }

    /// Acts on a survey. Returns the balance to place with, if containers are to move for the sake of load.
    pub fn decide(
        &mut self,
        pass: &mut Pass,
        roster: &Roster,
        survey: &Survey,
        planner: &Planner,
        left_to_a_person: bool,
    ) -> Option<Balance> {
        match pass.wish.spec.autoscaling.as_ref().map(|autoscaling| autoscaling.policy()) {
            Some(_) if self.workers() == 0 => None,
            Some(policy) => self.autoscale(pass, roster, survey, planner, &policy, left_to_a_person),
            None if left_to_a_person => None,
            None => self.even_out(pass.now, survey, planner),
        }
    }

    fn autoscale(
        &mut self,
        pass: &mut Pass,
        roster: &Roster,
        survey: &Survey,
        planner: &Planner,
        policy: &Policy,
        left_to_a_person: bool,
    ) -> Option<Balance> {
        // A paused worker is over the target too, and a merge would give it more.
        let may_merge = survey.trusted && survey.paused.is_none() && !left_to_a_person;
        if survey.overloaded.is_empty() && !survey.complete && may_merge {
            return None;
        }
        let decision =
            self.autoscaler.decide(pass.now, policy, planner, self.workers(), may_merge && survey.complete);

        let name = |position: usize| roster.members[position].row.id.as_str();
        let limit =
            decision.limit.zip(pass.terrain).map(|(limit, terrain)| explain::limit(limit, terrain, policy));
        if let Some((reason, message)) =
            limit.or_else(|| survey.paused.map(|position| explain::paused(name(position))))
        {
            if self.limit(pass.now).is_none_or(|(known, _)| known != reason) {
                let subject = Subject::Pool(pass.name.into());
                pass.actions.push(Action::Note(Note {
                    subject,
                    reason,
                    message: message.clone(),
                    warning: true,
                }));
            }
            self.limit = Some((pass.now, reason, message));
        }

        let worst = survey.overloaded.iter().max_by(|a, b| a.1.total_cmp(&b.1));
        let overload = worst
            .map(|&(position, p99_ms)| explain::overload(name(position), p99_ms, policy))
            .unwrap_or_default();
        match decision.step? {
            Step::Merge { workers, peak_ms } => {
                self.resize(pass, workers, explain::merge(peak_ms, policy));
                return None;
            }
            Step::Split { workers } => self.resize(pass, workers, overload.clone()),
            // The workers that it counts on are still starting.
            Step::Rebalance if roster.holders() < self.workers().min(planner.most_workers()) => return None,
            Step::Rebalance => {}
        }
        self.rebalance_reason = overload;
        Some(policy.balance())
    }

    fn even_out(&mut self, now: Instant, survey: &Survey, planner: &Planner) -> Option<Balance> {
        let rested = self.rebalanced_at.is_none_or(|at| now - at >= REBALANCE_EVERY);
        if !(rested && survey.complete && survey.heaviest_ms >= BUSY_MS) {
            return None;
        }
        let plan = planner.place(Goal { workers: self.workers(), balance: Balance::Even, roll: false });
        (plan.heaviest_ms() <= survey.heaviest_ms * REBALANCE_GAIN).then(|| {
            self.rebalanced_at = Some(now);
            self.rebalance_reason = explain::uneven(survey.heaviest_ms, plan.heaviest_ms());
            Balance::Even
        })
    }
}

/// A series is a worker's if it names its pod, or else an address that no other worker has.
fn find_series(series: &[Series], worker: &WorkerRow, roster: &Roster) -> Option<f64> {
    let highest = |matches: &dyn Fn(&Series) -> bool| {
        series.iter().filter(|series| matches(series)).map(|series| series.p99_ms).max_by(f64::total_cmp)
    };
    highest(&|series| series.pod.as_ref() == Some(&worker.id)).or_else(|| {
        let address = worker.udp.ip();
        let unique = roster.members.iter().filter(|member| member.row.udp.ip() == address).count() == 1;
        highest(&|series| unique && series.pod.is_none() && series.address == Some(address))
    })
}
