//! The steps that weigh load: finding room for items, splitting workers, and relieving the heavy.

use std::collections::VecDeque;

use crate::Cause;
use crate::bisect::divide;
use crate::draft::Draft;

/// A move between two workers that are both too heavy must lower the heavier to this fraction.
const WORTHWHILE: f64 = 0.97;

/// How heavy a worker may be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// For one that is overloaded, or that the plan changes anyway.
    pub aim: f64,
    /// For one that could be left alone.
    pub tolerated: f64,
}

impl Draft<'_> {
    /// Gives each homeless item to the neighbour that it is most tied to and that has room, or failing that
    /// to the lightest worker.
    pub fn house(&mut self, limit: f64) {
        let mut homeless = self.homeless();
        homeless.sort_by(|&a, &b| self.items[b].cost.total_cmp(&self.items[a].cost));
        let mut frontier = VecDeque::from(homeless.clone());
        let mut homeless = homeless.into_iter();
        let mut ties = Vec::new();
        loop {
            let (item, seat) = if let Some(item) = frontier.pop_front() {
                self.ties(item, &mut ties);
                let has_room = |seat: usize| self.seats[seat].load + self.items[item].cost <= limit;
                let welcoming = ties.iter().filter(|tie| self.seats[tie.0].open && has_room(tie.0));
                (item, welcoming.max_by(|a, b| a.1.total_cmp(&b.1)).map(|tie| tie.0))
            } else if let Some(item) = homeless.find(|&item| self.spots[item].seat.is_none()) {
                (item, self.lightest_open())
            } else {
                return;
            };
            if let (Some(seat), None) = (seat, self.spots[item].seat) {
                self.put(item, seat, Cause::Orphan);
                let neighbours = self.items[item].edges.iter().map(|&(other, _)| other as usize);
                frontier.extend(neighbours.filter(|&other| self.spots[other].seat.is_none()));
            }
        }
    }

    /// Fills the empty `spares` by dividing the workers that need it most. A worker that is divided keeps at
    /// least `keep`, which saves moving that part.
    pub fn split(&mut self, spares: &[usize], limits: Limits, keep: f64) {
        struct Donor {
            seat: usize,
            movable: usize,
            divisible: bool,
            heirs: Vec<usize>,
        }
        let donor = |seat: usize| {
            let loose = self.members(seat).filter(|item| !item.fixed).count();
            let movable = loose.min(self.seats[seat].members.len().saturating_sub(1));
            Donor { seat, movable, divisible: self.is_divisible(seat), heirs: Vec::new() }
        };
        let mut donors: Vec<Donor> = self.open_seats().map(donor).collect();
        for &spare in spares {
            let need = |donor: &Donor| {
                let seat = &self.seats[donor.seat];
                let share = seat.load / (donor.heirs.len() + 1) as f64;
                ((donor.divisible, seat.worker.overloaded && share > limits.aim), share)
            };
            let able = donors.iter_mut().filter(|donor| donor.heirs.len() < donor.movable);
            let neediest = able.max_by(|a, b| {
                let (a, b) = (need(a), need(b));
                a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))
            });
            let Some(donor) = neediest else { break };
            donor.heirs.push(spare);
        }
        for donor in donors.iter().filter(|donor| !donor.heirs.is_empty()) {
            self.divide_seat(donor.seat, &donor.heirs, keep);
        }
    }

    fn divide_seat(&mut self, donor: usize, heirs: &[usize], keep: f64) {
        let items = self.items;
        let cost = |part: &[usize]| part.iter().map(|&item| items[item].cost).sum::<f64>();
        let load = self.seats[donor].load;
        let (held, loose): (Vec<usize>, Vec<usize>) =
            self.seats[donor].members.iter().partition(|&&item| items[item].fixed);

        let own_share = (keep.min(load * 0.75).max(load / (heirs.len() + 1) as f64) - cost(&held)).max(0.0);
        let mut shares = vec![(cost(&loose) - own_share) / heirs.len() as f64; heirs.len()];
        let keeps_a_part = held.is_empty() || (own_share > 0.0 && loose.len() > heirs.len());
        shares.extend(keeps_a_part.then_some(own_share));

        let mut parts = divide(items, loose, &shares);
        if held.is_empty() {
            // The donor keeps the last part, and the heaviest is the dearest to move.
            parts.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        }
        for (part, &heir) in parts.iter().zip(heirs) {
            part.iter().for_each(|&item| self.put(item, heir, Cause::Split));
        }
    }

    pub fn is_too_heavy(&self, seat: usize, limits: Limits) -> bool {
        let state = &self.seats[seat];
        let limit = if state.touched || state.worker.overloaded { limits.aim } else { limits.tolerated };
        state.open && state.load > limit && self.is_divisible(seat)
    }

    /// Moves items off the workers that are too heavy, heaviest first, for as long as that helps.
    pub fn relieve(&mut self, limits: Limits) {
        let mut heavy: Vec<usize> =
            self.open_seats().filter(|&seat| self.is_too_heavy(seat, limits)).collect();
        heavy.sort_by(|&a, &b| self.seats[b].load.total_cmp(&self.seats[a].load));
        let mut heavy = VecDeque::from(heavy);
        while let Some(seat) = heavy.pop_front() {
            while self.is_too_heavy(seat, limits) {
                let receiver = (self.shed(seat, limits.aim, None).map(|(_, receiver)| receiver))
                    .or_else(|| self.level(seat))
                    .or_else(|| self.displace(seat, limits.aim));
                let Some(receiver) = receiver else { break };
                heavy.extend(self.is_too_heavy(receiver, limits).then_some(receiver));
            }
        }
    }

    /// Makes the best move that leaves its receiver within `limit`, and returns the item and the receiver.
    fn shed(&mut self, seat: usize, limit: f64, except: Option<usize>) -> Option<(usize, usize)> {
        let lightest = self.lightest_open()?;
        let from = &self.seats[seat];
        let excess = from.load - limit;
        let least_useful = excess.min(from.load / from.members.len() as f64) / 4.0;
        let mut best: Option<(f64, usize, usize)> = None;
        let mut ties = Vec::new();
        for &item in &from.members {
            let cost = self.items[item].cost;
            if self.items[item].fixed || except == Some(item) || cost < least_useful {
                continue;
            }
            self.ties(item, &mut ties);
            let all_ties = ties.iter().map(|tie| tie.1).sum::<f64>().max(f64::MIN_POSITIVE);
            let own_tie = ties.iter().find(|tie| tie.0 == seat).map_or(0.0, |tie| tie.1);
            for (to, tie) in ties.iter().copied().chain([(lightest, 0.0)]) {
                if to == seat || !self.seats[to].open || self.seats[to].load + cost > limit {
                    continue;
                }
                // Each term is worth about 1: a shorter border, fewer moves, no new link, a move that is free.
                let score = (tie - own_tie) / all_ties
                    + (cost / excess).min(1.0)
                    + if tie > 0.0 { 1.0 } else { 0.0 }
                    + if self.spots[item].cause.is_some() { 0.5 } else { 0.0 };
                if best.is_none_or(|best| score > best.0) {
                    best = Some((score, item, to));
                }
            }
        }
        let (_, item, to) = best?;
        self.put(item, to, Cause::Rebalance);
        Some((item, to))
    }

    /// When nothing fits anywhere, evens this worker out with the lightest.
    fn level(&mut self, seat: usize) -> Option<usize> {
        let to = self.lightest_open()?;
        let (heavy, light) = (self.seats[seat].load, self.seats[to].load);
        let peak = |item: usize| (heavy - self.items[item].cost).max(light + self.items[item].cost);
        let loose = self.seats[seat].members.iter().copied().filter(|&item| !self.items[item].fixed);
        let item = loose
            .min_by(|&a, &b| peak(a).total_cmp(&peak(b)))
            .filter(|&item| peak(item) < heavy * WORTHWHILE)?;
        self.put(item, to, Cause::Rebalance);
        Some(to)
    }

    /// When only big items are left, gives one to a worker of small items, which sheds those in turn.
    fn displace(&mut self, seat: usize, limit: f64) -> Option<usize> {
        let before = self.seats[seat].load;
        let cost = |item: usize| self.items[item].cost;
        let loose = self.seats[seat].members.iter().copied().filter(|&item| !self.items[item].fixed);
        let useful = loose.filter(|&item| before - cost(item) < before * WORTHWHILE);
        let item = useful.min_by(|&a, &b| cost(a).total_cmp(&cost(b)))?;
        let others =
            self.open_seats().filter(|&other| other != seat).map(|other| (self.anchor(other), other));
        let (_, to) = others.min_by(|a, b| a.0.total_cmp(&b.0)).filter(|(anchor, _)| *anchor < cost(item))?;

        let mut trial = self.clone();
        trial.put(item, to, Cause::Rebalance);
        while trial.seats[to].load > limit && trial.shed(to, limit, Some(item)).is_some() {}
        let better = trial.seats[to].load.max(trial.seats[seat].load) < before * WORTHWHILE;
        better.then(|| {
            *self = trial;
            to
        })
    }
}
