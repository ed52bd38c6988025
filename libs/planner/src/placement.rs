//! Which workers hold containers, and which containers they hold.

use std::collections::VecDeque;

use nebula_world::ContainerIndex;

use crate::balance::Limits;
use crate::bisect::divide;
use crate::draft::Draft;
use crate::items::{self, Item};
use crate::{Balance, Cause, Goal, Map, Move, Owner, Plan, Problem, Worker};

/// Multiples of the ideal load: what balancing aims for, and what it leaves alone.
const EVEN_AIM: f64 = 1.1;
const EVEN_TOLERATED: f64 = 1.14;

/// One pool's containers as a weighted graph, ready to be placed.
#[derive(Debug)]
pub struct Planner<'a> {
    pub(crate) problem: &'a Problem,
    pub(crate) items: Vec<Item>,
    item_of: Vec<usize>,
}

impl<'a> Planner<'a> {
    pub fn new(map: &Map, problem: &'a Problem) -> Self {
        let (items, item_of) = items::gather(map, problem);
        Self { problem, items, item_of }
    }

    /// The most workers that can each be given something.
    pub fn most_workers(&self) -> usize {
        self.items.len()
    }

    /// The fewest workers that give each dedicated container its own.
    pub fn fewest_workers(&self) -> usize {
        let dedicated = self.items.iter().filter(|item| item.dedicated).count();
        dedicated + usize::from(dedicated < self.items.len())
    }

    /// Meets the goal as far as the workers at hand allow, moving as little as it can.
    pub fn place(&self, goal: Goal) -> Plan {
        self.plan(&self.draft(goal, 0))
    }

    /// The present placement, with `imagined` spares added.
    pub(crate) fn present(&self, imagined: usize) -> Draft<'_> {
        let imagined = std::iter::repeat_n(Worker::default(), imagined);
        let mut draft = Draft::new(&self.items, self.problem.workers.iter().copied().chain(imagined));
        for (index, item) in self.items.iter().enumerate() {
            match item.owner {
                Owner::Worker(seat) => draft.seat(index, seat),
                Owner::Foreign => draft.lift(index, Cause::Pool),
                Owner::Nobody => draft.lift(index, Cause::Orphan),
            }
        }
        for seat in &mut draft.seats {
            seat.open = !seat.worker.leaving && !seat.members.is_empty();
        }
        draft
    }

    pub(crate) fn draft(&self, goal: Goal, imagined: usize) -> Draft<'_> {
        let mut draft = self.present(imagined);
        let wanted = goal.workers.min(self.most_workers());
        if wanted == 0 {
            return draft;
        }
        let is_spare = |&seat: &usize| !draft.seats[seat].open && !draft.seats[seat].worker.leaving;
        let mut spares: VecDeque<usize> = (0..draft.seats.len()).filter(is_spare).collect();

        retire_surplus(&mut draft, wanted);
        let vacancies = wanted.saturating_sub(draft.open_seats().count()).min(spares.len());
        let mut recruits: VecDeque<usize> = spares.drain(..vacancies).collect();
        recruits.iter().for_each(|&seat| draft.seats[seat].open = true);
        let holders = draft.open_seats().count();
        if holders == 0 {
            return draft;
        }

        succeed_leavers(&mut draft, &mut recruits);
        if goal.roll {
            replace_outdated(&mut draft, spares);
        }
        dedicate(&mut draft, &mut recruits);
        let mean = mean_of_divisible(&draft);
        settle_recruits(&mut draft, &mut recruits, mean);

        let limits = limits(&draft, goal.balance, mean);
        draft.house(limits.aim);
        recruits.retain(|&seat| draft.seats[seat].members.is_empty());
        draft.split(
            recruits.make_contiguous(),
            limits,
            if goal.balance == Balance::Even { mean } else { 0.0 },
        );
        if goal.balance != Balance::Leave {
            draft.relieve(limits);
        }
        draft
    }

    pub(crate) fn plan(&self, draft: &Draft) -> Plan {
        let moves = self.problem.containers.iter().zip(&self.item_of).filter_map(|(placement, &item)| {
            let spot = draft.spots[item];
            let to = spot.seat.filter(|&seat| !draft.seats[seat].worker.leaving)?;
            let cause = spot.cause.unwrap_or(Cause::Cohesion);
            let from = placement.owner;
            (from != Owner::Worker(to)).then_some(Move { container: placement.container, from, to, cause })
        });
        let crowded = |(item, spot): (&Item, &crate::draft::Spot)| -> Option<ContainerIndex> {
            (item.dedicated && draft.seats[spot.seat?].members.len() > 1).then_some(item.container)
        };
        Plan {
            moves: moves.collect(),
            loads_ms: draft.seats.iter().map(|seat| seat.load).collect(),
            holders: draft
                .seats
                .iter()
                .filter(|seat| !seat.worker.leaving && !seat.members.is_empty())
                .count(),
            crowded: self.items.iter().zip(&draft.spots).filter_map(crowded).collect(),
        }
    }
}

/// Empties workers until `wanted` are left: the outdated first, then the lightest.
fn retire_surplus(draft: &mut Draft, wanted: usize) {
    let surplus = draft.open_seats().count().saturating_sub(wanted);
    if surplus == 0 {
        return;
    }
    let key = |seat: usize| {
        let dedicated = draft.members(seat).all(|item| item.dedicated);
        ((dedicated, !draft.seats[seat].worker.outdated), draft.seats[seat].load, seat)
    };
    let mut candidates: Vec<_> = draft.open_seats().filter(|&seat| !draft.has_fixed(seat)).map(key).collect();
    candidates.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    for (_, _, seat) in candidates.into_iter().take(surplus) {
        draft.vacate(seat, None, Cause::Merge);
    }
}

/// A recruit takes over all that a leaving worker has, which keeps the borders where they are.
fn succeed_leavers(draft: &mut Draft, recruits: &mut VecDeque<usize>) {
    let is_leaver = |&seat: &usize| draft.seats[seat].worker.leaving && !draft.seats[seat].members.is_empty();
    let mut leavers: Vec<usize> = (0..draft.seats.len()).filter(is_leaver).collect();
    leavers.sort_by(|&a, &b| draft.seats[b].load.total_cmp(&draft.seats[a].load));
    for leaver in leavers {
        draft.vacate(leaver, recruits.pop_front(), Cause::Drain);
    }
}

fn replace_outdated(draft: &mut Draft, mut spares: VecDeque<usize>) {
    spares.retain(|&seat| !draft.seats[seat].worker.outdated);
    let replaceable = |&seat: &usize| {
        let state = &draft.seats[seat];
        state.worker.outdated && !state.touched && !state.members.is_empty() && !draft.has_fixed(seat)
    };
    let outdated: Vec<usize> = draft.open_seats().filter(replaceable).collect();
    for (old, new) in outdated.into_iter().zip(spares) {
        draft.seats[new].open = true;
        draft.vacate(old, Some(new), Cause::Rollout);
    }
}

/// Gives dedicated items a worker each and closes it, for as long as one is left for everything else.
fn dedicate(draft: &mut Draft, recruits: &mut VecDeque<usize>) {
    let items = draft.items;
    let is_alone =
        |item: usize| draft.spots[item].seat.is_some_and(|seat| draft.seats[seat].members.len() == 1);
    let mut dedicated: Vec<usize> = (0..items.len()).filter(|&item| items[item].dedicated).collect();
    dedicated.sort_by_key(|&item| !is_alone(item));

    let (mut open, mut unsettled) = (draft.open_seats().count(), items.len());
    for item in dedicated {
        if open == 1 && unsettled > 1 {
            return;
        }
        let home = draft.spots[item].seat;
        let can_clear = |&seat: &usize| {
            draft.seats[seat].members.iter().all(|&other| other == item || !items[other].fixed)
        };
        let seat = if items[item].fixed || home.is_some_and(|seat| draft.seats[seat].members.len() == 1) {
            home.filter(can_clear)
        } else {
            // Clear the worker for which that moves the least.
            let moved = |seat: usize| {
                draft.seats[seat].load + if home == Some(seat) { -1.0 } else { 1.0 } * items[item].cost
            };
            let cheapest =
                || draft.open_seats().filter(can_clear).min_by(|&a, &b| moved(a).total_cmp(&moved(b)));
            recruits.pop_front().or_else(cheapest)
        };
        let Some(seat) = seat else { continue };
        draft.put(item, seat, Cause::Dedicated);
        for other in draft.seats[seat].members.clone().into_iter().filter(|&other| other != item) {
            draft.lift(other, Cause::Dedicated);
        }
        draft.seats[seat].open = false;
        (open, unsettled) = (open - 1, unsettled - 1);
    }
}

/// Divides the homeless items among as many recruits as they can keep busy.
fn settle_recruits(draft: &mut Draft, recruits: &mut VecDeque<usize>, mean: f64) {
    let homeless = draft.homeless();
    let cost: f64 = homeless.iter().map(|&item| draft.items[item].cost).sum();
    let only_recruits = draft.open_seats().count() == recruits.len();
    let busy = if only_recruits { recruits.len() } else { ((cost / mean).round() as usize).max(1) };
    let count = busy.min(recruits.len()).min(homeless.len());
    if count > 0 {
        for (part, seat) in
            divide(draft.items, homeless, &vec![1.0; count]).into_iter().zip(recruits.drain(..count))
        {
            part.into_iter().for_each(|item| draft.put(item, seat, Cause::Orphan));
        }
    }
}

/// The costs of the items that the open workers share.
fn shared_costs<'a>(draft: &'a Draft) -> impl Iterator<Item = f64> + 'a {
    let shared = draft
        .items
        .iter()
        .zip(&draft.spots)
        .filter(|(_, spot)| spot.seat.is_none_or(|seat| draft.seats[seat].open));
    shared.map(|(item, _)| item.cost)
}

/// The mean load, once each item that is bigger than that has been given a worker of its own.
fn mean_of_divisible(draft: &Draft) -> f64 {
    let mut costs: Vec<f64> = shared_costs(draft).collect();
    costs.sort_unstable_by(|a, b| b.total_cmp(a));
    let (mut total, mut workers) = (costs.iter().sum::<f64>(), draft.open_seats().count().max(1));
    for cost in costs {
        if workers == 1 || cost <= total / workers as f64 {
            break;
        }
        (total, workers) = (total - cost, workers - 1);
    }
    total / workers as f64
}

fn limits(draft: &Draft, balance: Balance, mean: f64) -> Limits {
    match balance {
        Balance::Leave => Limits { aim: mean * EVEN_AIM, tolerated: f64::INFINITY },
        Balance::Under(aim) => Limits { aim: aim.max(mean), tolerated: f64::INFINITY },
        Balance::Even => {
            let ideal = shared_costs(draft).fold(mean, f64::max);
            Limits { aim: ideal * EVEN_AIM, tolerated: ideal * EVEN_TOLERATED }
        }
    }
}
