//! The entities that a worker owns, and which of them a tick has to visit.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, Index, IndexMut};

use nebula_wire::{ContainerRef, Tick};

use super::Table;
use crate::runtime::{Attention, Entity};

/// Reads as its table. Borrowing an entity to change it *rouses* it: the end of the tick then looks it over in full, so
/// no change can go unnoticed. Only [`Roster::undisturbed`] does not.
#[derive(Default)]
pub(crate) struct Roster {
    table: Table<u64, Entity>,
    /// A bit for each index, clear if that entity is parked.
    active: Vec<u64>,
    /// When parked entities are due to wake.
    alarms: BTreeSet<(Tick, u64)>,
    parked: BTreeMap<ContainerRef, u32>,
    /// The last tick that parked entities have slept through.
    slept: Tick,
}

impl Deref for Roster {
    type Target = Table<u64, Entity>;
    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.table
    }
}

impl Index<usize> for Roster {
    type Output = Entity;
    #[inline]
    fn index(&self, index: usize) -> &Entity {
        &self.table[index]
    }
}

impl Index<&u64> for Roster {
    type Output = Entity;
    #[inline]
    fn index(&self, id: &u64) -> &Entity {
        &self.table[id]
    }
}

impl IndexMut<usize> for Roster {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut Entity {
        if matches!(self.table[index].attention, Attention::Parked { .. }) {
            self.unpark(index);
        }
        let entity = &mut self.table[index];
        entity.attention = Attention::Full;
        entity
    }
}

impl IndexMut<&u64> for Roster {
    fn index_mut(&mut self, id: &u64) -> &mut Entity {
        self.get_mut(id).expect("it is owned")
    }
}

impl Roster {
    #[inline]
    pub fn get_mut(&mut self, id: &u64) -> Option<&mut Entity> {
        Some(self.get_full_mut(id)?.1)
    }

    #[inline]
    pub fn get_full_mut(&mut self, id: &u64) -> Option<(usize, &mut Entity)> {
        let index = self.table.get_index_of(id)?;
        Some((index, &mut self[index]))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Entity> {
        self.rouse_all();
        self.table.values_mut()
    }

    /// For a change that calls for no closer look, such as to the pose or the fields of one that is not parked.
    #[inline]
    pub fn undisturbed(&mut self, index: usize) -> &mut Entity {
        &mut self.table[index]
    }

    pub fn rouse(&mut self, id: u64) {
        self.get_mut(&id);
    }

    pub fn rouse_all(&mut self) {
        (0..self.table.len()).for_each(|index| _ = &mut self[index]);
    }

    /// The first entity from `index` on that is not parked.
    #[inline]
    pub fn next_active(&self, index: usize) -> Option<usize> {
        let (word, rest) = (index / 64, self.active.get(index / 64)? >> (index % 64));
        if rest != 0 {
            return Some(index + rest.trailing_zeros() as usize);
        }
        let word = word + 1 + self.active[word + 1..].iter().position(|bits| *bits != 0)?;
        Some(word * 64 + self.active[word].trailing_zeros() as usize)
    }

    /// Those that are not parked, with their indexes.
    pub fn active(&self) -> impl Iterator<Item = (usize, &Entity)> {
        let indexes = std::iter::successors(self.next_active(0), |index| self.next_active(index + 1));
        indexes.map(|index| (index, &self.table[index]))
    }

    pub fn parked_count(&self) -> usize {
        self.table.len() - self.active.iter().map(|bits| bits.count_ones() as usize).sum::<usize>()
    }

    /// How many are parked in each container.
    pub fn parked(&self) -> &BTreeMap<ContainerRef, u32> {
        &self.parked
    }

    /// The last tick that an entity has run or slept through. A parked one does not keep count itself.
    #[inline]
    pub fn last_tick_of(&self, entity: &Entity) -> Tick {
        if matches!(entity.attention, Attention::Parked { .. }) { self.slept } else { entity.last_tick }
    }

    /// No tick visits the entity again before `until`, unless it is roused.
    pub fn park(&mut self, index: usize, until: Tick) {
        self.mark(index, false);
        let entity = &mut self.table[index];
        entity.attention = Attention::Parked { until };
        self.alarms.extend((until != Tick(u64::MAX)).then_some((until, entity.body.id)));
        *self.parked.entry(entity.body.container).or_default() += 1;
    }

    /// Rouses those that are due by `tick`, and has the other parked ones sleep through it.
    pub(super) fn advance(&mut self, tick: Tick) {
        while let Some(&(_, id)) = self.alarms.first().filter(|(until, _)| *until <= tick) {
            self.rouse(id);
        }
        self.slept = tick;
    }

    pub(super) fn push(&mut self, mut entity: Entity) -> usize {
        entity.attention = Attention::Full;
        let (index, _) = self.table.insert_full(entity.body.id, entity);
        self.active.resize(self.table.len().div_ceil(64), 0);
        self.mark(index, true);
        index
    }

    /// The last entity takes its index.
    pub(super) fn take(&mut self, id: u64) -> Option<Entity> {
        let (index, last) = (self.get_full_mut(&id)?.0, self.table.len() - 1);
        self.mark(index, self.next_active(last).is_some());
        self.mark(last, false);
        Some(self.table.swap_remove_index(index)?.1)
    }

    #[cold]
    fn unpark(&mut self, index: usize) {
        self.mark(index, true);
        let entity = &mut self.table[index];
        entity.last_tick = self.slept;
        if let Attention::Parked { until } = entity.attention {
            self.alarms.remove(&(until, entity.body.id));
        }
        let count = self.parked.get_mut(&entity.body.container).expect("it was parked there");
        *count -= 1;
        if *count == 0 {
            self.parked.remove(&entity.body.container);
        }
    }

    fn mark(&mut self, index: usize, is_active: bool) {
        let (word, place) = (&mut self.active[index / 64], index % 64);
        *word = *word & !(1 << place) | u64::from(is_active) << place;
    }
}
