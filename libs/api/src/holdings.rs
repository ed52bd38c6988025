//! Counts of the leases, kept up as they change, so that nobody has to go through them all.

use std::collections::BTreeMap;

use crate::{LeaseRow, LeaseState, carrier_of};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holdings {
    /// Only workers that some lease names.
    workers: BTreeMap<String, Holding>,
    by_state: [usize; LeaseState::ALL.len()],
    quarantined: usize,
    runtime: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Holding {
    /// Containers that it owns.
    pub owned: usize,
    /// Containers that are on their way to it.
    pub incoming: usize,
    /// Its leases on the inside of carriers.
    pub interiors: usize,
}

impl Holdings {
    /// `old` gives way to `new`.
    pub fn replace(&mut self, old: Option<&LeaseRow>, new: Option<&LeaseRow>) {
        new.into_iter().for_each(|row| self.count(row, 1));
        old.into_iter().for_each(|row| self.count(row, -1));
    }

    pub fn of(&self, worker: &str) -> Holding {
        self.workers.get(worker).copied().unwrap_or_default()
    }

    /// The workers that hold a lease, or are to get one.
    pub fn workers(&self) -> impl Iterator<Item = (&str, Holding)> {
        self.workers.iter().map(|(id, holding)| (id.as_str(), *holding))
    }

    pub fn in_state(&self, state: LeaseState) -> usize {
        self.by_state[state as usize]
    }

    pub fn quarantined(&self) -> usize {
        self.quarantined
    }

    pub fn runtime_containers(&self) -> usize {
        self.runtime
    }

    fn count(&mut self, row: &LeaseRow, by: isize) {
        let add = |count: &mut usize| *count = count.strict_add_signed(by);
        add(&mut self.by_state[row.state as usize]);
        row.quarantined.then(|| add(&mut self.quarantined));
        row.runtime.is_some().then(|| add(&mut self.runtime));
        for (worker, is_owner) in [(&row.owner, true), (&row.target, false)] {
            let Some(worker) = worker else { continue };
            let holding = self.workers.entry(worker.clone()).or_default();
            add(match is_owner {
                true if carrier_of(&row.container).is_some() => &mut holding.interiors,
                true => &mut holding.owned,
                false => &mut holding.incoming,
            });
            if *holding == Holding::default() {
                self.workers.remove(worker);
            }
        }
    }
}

impl<'a> FromIterator<&'a LeaseRow> for Holdings {
    fn from_iter<I: IntoIterator<Item = &'a LeaseRow>>(rows: I) -> Self {
        let mut holdings = Self::default();
        rows.into_iter().for_each(|row| holdings.count(row, 1));
        holdings
    }
}
