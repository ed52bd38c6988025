//! How many workers a pool needs, found by trying placements. The forecast and the moves that follow come
//! from the same code, so they agree.

use std::time::{Duration, Instant};

use nebula_world::ContainerIndex;

use crate::balance::Limits;
use crate::draft::{Draft, LEAST_GAIN};
use crate::{Balance, Goal, Planner};

/// Fractions of the target: what a split aims for, and what a merge must stay under. The gap between the
/// second and the target is what keeps a steady load from flapping.
const SPLIT_AIM: f64 = 0.8;
const MERGE_CEILING: f64 = 0.6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    pub min_workers: usize,
    pub max_workers: usize,
    pub target_ms: f64,
    pub scale_in_after: Duration,
}

impl Policy {
    /// The balance to place with after a split or a rebalance.
    pub fn balance(&self) -> Balance {
        Balance::Under(self.target_ms * SPLIT_AIM)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Decision {
    pub step: Option<Step>,
    /// Why a worker will stay over the target.
    pub limit: Option<Limit>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// The workers that the pool has are enough, with some containers moved.
    Rebalance,
    Split {
        workers: usize,
    },
    /// `peak_ms` is the predicted tick of the heaviest worker that takes something on.
    Merge {
        workers: usize,
        peak_ms: f64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Indivisible(ContainerIndex),
    /// The cohesion group of this container is too heavy.
    Cohesion(ContainerIndex),
    Held(ContainerIndex),
    MaxWorkers,
}

/// Remembers only since when a merge has been possible. Forgetting that delays the merge, and no more.
#[derive(Clone, Debug, Default)]
pub struct Autoscaler {
    /// Since when, and the most workers that were needed in that time.
    could_merge: Option<(Instant, usize)>,
}

impl Autoscaler {
    /// Decides for a pool that is to have `workers` now. Without `trusted` measurements it never merges.
    pub fn decide(
        &mut self,
        now: Instant,
        policy: &Policy,
        planner: &Planner,
        workers: usize,
        trusted: bool,
    ) -> Decision {
        let present = planner.present(0);
        let overloaded = (0..present.seats.len()).filter(|&seat| present.seats[seat].worker.overloaded);
        let (divisible, stuck): (Vec<usize>, Vec<usize>) =
            overloaded.partition(|&seat| present.seats[seat].open && present.is_divisible(seat));
        let limit = stuck.iter().find_map(|&seat| obstacle(&present, seat));

        if !divisible.is_empty() {
            self.could_merge = None;
            let relief = relieve(policy, planner, &present, &divisible, workers);
            return Decision { limit: limit.or(relief.limit), ..relief };
        }
        let Some((needed, peak_ms)) = trusted.then(|| shrink(policy, planner, workers)).flatten() else {
            self.could_merge = None;
            return Decision { step: None, limit };
        };
        let (since, most) = self.could_merge.get_or_insert((now, needed));
        *most = needed.max(*most);
        let due = now.duration_since(*since) >= policy.scale_in_after && *most < workers;
        let step = due.then_some(Step::Merge { workers: *most, peak_ms });
        if due || *most >= workers {
            self.could_merge = None;
        }
        Decision { step, limit }
    }
}

fn obstacle(draft: &Draft, seat: usize) -> Option<Limit> {
    let biggest = draft.members(seat).max_by(|a, b| a.cost.total_cmp(&b.cost))?;
    Some(if biggest.cost < draft.anchor(seat) {
        Limit::Held(draft.members(seat).find(|item| item.fixed)?.container)
    } else if biggest.members > 1 {
        Limit::Cohesion(biggest.container)
    } else {
        Limit::Indivisible(biggest.container)
    })
}

/// The counts to try from `least` to `most`: each one while they are small, then in growing strides.
fn counts(least: usize, most: usize) -> impl Iterator<Item = usize> {
    let next = move |&count: &usize| (count < most).then(|| (count + 1 + (count - least) / 4).min(most));
    std::iter::successors((least <= most).then_some(least), next)
}

fn relieve(
    policy: &Policy,
    planner: &Planner,
    present: &Draft,
    overloaded: &[usize],
    workers: usize,
) -> Decision {
    let limits = Limits { aim: policy.target_ms * SPLIT_AIM, tolerated: f64::INFINITY };
    let worst = overloaded.iter().map(|&seat| present.seats[seat].load).fold(0.0, f64::max);
    let most = policy.max_workers.min(planner.most_workers()).max(workers);

    // The fewest workers that meet the aim or, if none do, that come near the best that can be had.
    let mut chosen = None;
    let mut peak = worst;
    let mut met = false;
    for count in counts(workers, most) {
        let draft = planner.draft(Goal { workers: count, balance: policy.balance(), roll: false }, count);
        let heavy = draft.open_seats().filter(|&seat| draft.is_too_heavy(seat, limits));
        let heaviest = heavy.map(|seat| draft.seats[seat].load).fold(0.0, f64::max);
        met = heaviest == 0.0;
        if heaviest < peak * (1.0 - LEAST_GAIN) {
            (chosen, peak) = (draft.seats.iter().any(|seat| seat.touched).then_some(count), heaviest);
        }
        if met {
            break;
        }
    }
    let step =
        chosen.map(|count| if count == workers { Step::Rebalance } else { Step::Split { workers: count } });
    let stays_over = !met && (step.is_none() || peak > policy.target_ms);
    Decision { step, limit: stays_over.then_some(Limit::MaxWorkers) }
}

/// The fewest workers, below `workers`, that would stay well under the target, and their predicted peak.
fn shrink(policy: &Policy, planner: &Planner, workers: usize) -> Option<(usize, f64)> {
    let ceiling = policy.target_ms * MERGE_CEILING;
    let total: f64 = planner.items.iter().map(|item| item.cost.min(ceiling)).sum();
    let least = ((total / ceiling).ceil() as usize).max(policy.min_workers).max(planner.fewest_workers());
    counts(least, workers.checked_sub(1)?).find_map(|count| {
        let plan = planner
            .plan(&planner.draft(Goal { workers: count, balance: Balance::Leave, roll: false }, count));
        let peak = plan.heaviest_receiver_ms();
        (plan.holders <= count && peak <= ceiling).then_some((count, peak))
    })
}
