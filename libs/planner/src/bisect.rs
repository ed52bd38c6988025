//! Divides items into compact parts of given cost, by cutting space in two again and again.

use crate::items::Item;

/// A cut that misses its share by this fraction of one part counts double.
const IMBALANCE_SCALE: f64 = 0.15;
/// Keeps balance deciding between cuts that sever nothing.
const LEAST_CUT: f64 = 0.01;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Outside,
    Before,
    After,
}

/// Returns one part for each of `shares`, costing in proportion to it. No part is empty, so `members` must be
/// at least as many as the shares.
pub(crate) fn divide(items: &[Item], mut members: Vec<usize>, shares: &[f64]) -> Vec<Vec<usize>> {
    let mut bisector = Bisector { items, sides: vec![Side::Outside; items.len()], parts: Vec::new() };
    bisector.divide(&mut members, shares);
    bisector.parts
}

struct Bisector<'a> {
    items: &'a [Item],
    sides: Vec<Side>,
    parts: Vec<Vec<usize>>,
}

impl Bisector<'_> {
    fn divide(&mut self, members: &mut [usize], shares: &[f64]) {
        if shares.len() == 1 {
            return self.parts.push(members.to_vec());
        }
        let (first_shares, second_shares) = shares.split_at(shares.len() / 2);
        let (mut best_score, mut best_length, mut best_order) =
            (f64::INFINITY, first_shares.len(), members.to_vec());
        for axis in 0..3 {
            let position = |item: usize, turn: usize| self.items[item].centre[(axis + turn) % 3];
            if members.iter().all(|&item| position(item, 0) == position(members[0], 0)) && axis > 0 {
                continue;
            }
            members.sort_unstable_by(|&a, &b| {
                let by = |turn| position(a, turn).total_cmp(&position(b, turn));
                by(0).then_with(|| by(1)).then_with(|| by(2)).then(a.cmp(&b))
            });
            let (score, length) = self.sweep(members, first_shares, second_shares);
            if score < best_score {
                (best_score, best_length) = (score, length);
                best_order.copy_from_slice(members);
            }
        }
        let (first, second) = best_order.split_at_mut(best_length);
        self.divide(first, first_shares);
        self.divide(second, second_shares);
    }

    /// The best place to cut `order`: its score, and how many items come before it.
    fn sweep(&mut self, order: &[usize], first: &[f64], second: &[f64]) -> (f64, usize) {
        let total: f64 = order.iter().map(|&item| self.items[item].cost).sum();
        let (first_share, second_share): (f64, f64) = (first.iter().sum(), second.iter().sum());
        let wanted = total * first_share / (first_share + second_share);
        let tolerance = IMBALANCE_SCALE * total / (first.len() + second.len()) as f64;

        order.iter().for_each(|&item| self.sides[item] = Side::After);
        let (mut cost, mut cut) = (0.0, 0.0f64);
        let mut best = (f64::INFINITY, first.len());
        for (&item, length) in order[..order.len() - second.len()].iter().zip(1..) {
            self.sides[item] = Side::Before;
            cost += self.items[item].cost;
            for &(other, weight) in &self.items[item].edges {
                match self.sides[other as usize] {
                    Side::After => cut += f64::from(weight),
                    Side::Before => cut -= f64::from(weight),
                    Side::Outside => {}
                }
            }
            let score = cut.max(LEAST_CUT) * (1.0 + ((cost - wanted) / tolerance).powi(2));
            if length >= first.len() && score < best.0 {
                best = (score, length);
            }
        }
        order.iter().for_each(|&item| self.sides[item] = Side::Outside);
        best
    }
}
