//! A placement while it is being worked out.

use crate::items::Item;
use crate::{Cause, Worker};

/// Shedding less than this share of a worker's load is not worth a move.
pub(crate) const LEAST_GAIN: f64 = 0.1;

#[derive(Clone, Debug, Default)]
pub(crate) struct Seat {
    pub worker: Worker,
    pub members: Vec<usize>,
    pub load: f64,
    /// It may be given items.
    pub open: bool,
    /// This plan gives it something, or takes something from it.
    pub touched: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spot {
    pub seat: Option<usize>,
    /// Its position in the seat's members.
    slot: usize,
    /// Why it first had to move.
    pub cause: Option<Cause>,
}

#[derive(Clone, Debug)]
pub(crate) struct Draft<'a> {
    pub items: &'a [Item],
    pub seats: Vec<Seat>,
    pub spots: Vec<Spot>,
}

impl<'a> Draft<'a> {
    pub fn new(items: &'a [Item], workers: impl Iterator<Item = Worker>) -> Self {
        let seats = workers.map(|worker| Seat { worker, ..Seat::default() }).collect();
        Self { items, seats, spots: vec![Spot::default(); items.len()] }
    }

    /// Records where an item is already.
    pub fn seat(&mut self, item: usize, seat: usize) {
        let to = &mut self.seats[seat];
        (self.spots[item].seat, self.spots[item].slot) = (Some(seat), to.members.len());
        to.members.push(item);
        to.load += self.items[item].cost;
    }

    /// Takes an item off its seat, if it has one.
    pub fn lift(&mut self, item: usize, cause: Cause) {
        let spot = &mut self.spots[item];
        spot.cause.get_or_insert(cause);
        let (Some(seat), slot) = (spot.seat.take(), spot.slot) else { return };
        let from = &mut self.seats[seat];
        from.members.swap_remove(slot);
        from.load = if from.members.is_empty() { 0.0 } else { from.load - self.items[item].cost };
        from.touched = true;
        if let Some(&shifted) = from.members.get(slot) {
            self.spots[shifted].slot = slot;
        }
    }

    pub fn put(&mut self, item: usize, seat: usize, cause: Cause) {
        if self.spots[item].seat != Some(seat) {
            self.lift(item, cause);
            self.seat(item, seat);
            self.seats[seat].touched = true;
        }
    }

    /// Closes a seat, and gives its items to `successor` or leaves them without one.
    pub fn vacate(&mut self, seat: usize, successor: Option<usize>, cause: Cause) {
        self.seats[seat].open = false;
        while let Some(&item) = self.seats[seat].members.last() {
            match successor {
                Some(successor) => self.put(item, successor, cause),
                None => self.lift(item, cause),
            }
        }
    }

    pub fn open_seats(&self) -> impl Iterator<Item = usize> {
        (0..self.seats.len()).filter(|&seat| self.seats[seat].open)
    }

    pub fn lightest_open(&self) -> Option<usize> {
        self.open_seats().min_by(|&a, &b| self.seats[a].load.total_cmp(&self.seats[b].load))
    }

    pub fn homeless(&self) -> Vec<usize> {
        (0..self.items.len()).filter(|&item| self.spots[item].seat.is_none()).collect()
    }

    pub fn members(&self, seat: usize) -> impl Iterator<Item = &'a Item> {
        let items = self.items;
        self.seats[seat].members.iter().map(move |&item| &items[item])
    }

    pub fn has_fixed(&self, seat: usize) -> bool {
        self.members(seat).any(|item| item.fixed)
    }

    /// The load that no plan can divide: everything held there, or the biggest item.
    pub fn anchor(&self, seat: usize) -> f64 {
        let held = self.members(seat).filter(|item| item.fixed).map(|item| item.cost).sum();
        self.members(seat).map(|item| item.cost).fold(held, f64::max)
    }

    pub fn is_divisible(&self, seat: usize) -> bool {
        self.anchor(seat) < self.seats[seat].load * (1.0 - LEAST_GAIN)
    }

    /// Fills `ties` with the seats of an item's neighbours, and how strongly it is tied to each.
    pub fn ties(&self, item: usize, ties: &mut Vec<(usize, f64)>) {
        ties.clear();
        for &(other, weight) in &self.items[item].edges {
            let Some(seat) = self.spots[other as usize].seat else { continue };
            match ties.iter_mut().find(|tie| tie.0 == seat) {
                Some(tie) => tie.1 += f64::from(weight),
                None => ties.push((seat, f64::from(weight))),
            }
        }
    }
}
