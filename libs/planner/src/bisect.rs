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
pub(crate) fn divide(items: &[Item], members: Vec<usize>, shares: &[f64]) -> Vec<Vec<usize>> {
    let mut orders = [0, 1, 2].map(|axis| {
        let key = |&item: &usize| ([0, 1, 2].map(|turn| items[item].centre[(axis + turn) % 3]), item);
        let mut keyed: Vec<_> = members.iter().map(key).collect();
        keyed.sort_by(|a, b| a.partial_cmp(b).expect("a world's coordinates are finite"));
        keyed.into_iter().map(|(_, item)| item).collect::<Vec<_>>()
    });
    let mut bisector = Bisector { items, sides: vec![Side::Outside; items.len()], parts: Vec::new() };
    bisector.divide(orders.each_mut().map(Vec::as_mut_slice), shares);
    bisector.parts
}

struct Bisector<'a> {
    items: &'a [Item],
    sides: Vec<Side>,
    parts: Vec<Vec<usize>>,
}

impl Bisector<'_> {
    /// `orders` has the same items three times, sorted along each axis. Cutting keeps them sorted.
    fn divide(&mut self, mut orders: [&mut [usize]; 3], shares: &[f64]) {
        if shares.len() == 1 {
            return self.parts.push(orders[0].to_vec());
        }
        let (first_shares, second_shares) = shares.split_at(shares.len() / 2);
        let (mut best_score, mut best_axis, mut length) = (f64::INFINITY, 0, first_shares.len());
        for (axis, order) in orders.iter().enumerate() {
            let position = |at: usize| self.items[order[at]].centre[axis];
            if axis == 0 || position(0) < position(order.len() - 1) {
                let (score, before) = self.sweep(order, first_shares, second_shares);
                if score < best_score {
                    (best_score, best_axis, length) = (score, axis, before);
                }
            }
        }

        orders[best_axis][..length].iter().for_each(|&item| self.sides[item] = Side::Before);
        for order in &mut orders {
            let (before, after): (Vec<usize>, Vec<usize>) =
                order.iter().partition(|&&item| self.sides[item] == Side::Before);
            order[..length].copy_from_slice(&before);
            order[length..].copy_from_slice(&after);
        }
        orders[0][..length].iter().for_each(|&item| self.sides[item] = Side::Outside);
        self.divide(orders.each_mut().map(|order| &mut order[..length]), first_shares);
        self.divide(orders.map(|order| &mut order[length..]), second_shares);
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
