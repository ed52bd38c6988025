//! Saves that wait for the store. A newer save of an entity takes the place of one that is still waiting.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use nebula_api::SavedEntity;
use nebula_wire::Tick;

/// The buffer fills in stages. Checkpoints pause first, as they can be made later. Then go the saves of entities
/// that another worker has, and last those of entities that have ended.
const ROOM_FOR_CHECKPOINTS: usize = 16 << 20;
const ROOM_FOR_OTHERS: usize = 48 << 20;
const ROOM_FOR_ENDINGS: usize = 64 << 20;
/// A batch stops at the first, unless that would part saves that belong together. The second keeps it within the
/// limit on a message.
const BATCH_BYTES: usize = 1 << 20;
pub(super) const MOST_BATCH_BYTES: usize = 8 << 20;
/// What a row takes besides its state.
const ROW_BYTES: usize = 256;

/// Names a save, and every later one that takes its place.
pub(crate) type Ticket = u64;

#[derive(Default)]
pub(crate) struct Queue {
    waiting: BTreeMap<Ticket, Waiting>,
    /// By net id.
    tickets: HashMap<u64, Ticket>,
    /// Those that go in the next batch, whatever their place.
    hastened: BTreeSet<Ticket>,
    hastened_bytes: usize,
    /// The batch that is under way: its tickets in its order, its size, and its oldest save's tick.
    sent: Vec<Ticket>,
    sent_bytes: usize,
    sent_since: Option<Tick>,
    /// The net ids of its saves that were hastened.
    sent_hastened: Vec<u64>,
    last_ticket: Ticket,
    bytes: usize,
}

struct Waiting {
    row: SavedEntity,
    since: Tick,
    /// It goes in the same batch as the next.
    is_glued: bool,
}

pub(super) fn size(row: &SavedEntity) -> usize {
    ROW_BYTES + row.state.0.len() + row.parts.iter().map(|(_, value)| value.0.len()).sum::<usize>()
}

impl Queue {
    pub fn bytes(&self) -> usize {
        self.bytes + self.sent_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes() == 0
    }

    pub fn oldest(&self) -> Option<Tick> {
        self.waiting.values().next().map(|first| first.since).into_iter().chain(self.sent_since).min()
    }

    pub fn has_room_for_checkpoints(&self) -> bool {
        self.bytes() < ROOM_FOR_CHECKPOINTS
    }

    pub fn has_room_for_commits(&self) -> bool {
        self.bytes() < ROOM_FOR_OTHERS / 2 && self.hastened_bytes < BATCH_BYTES
    }

    pub fn last_ticket(&self) -> Ticket {
        self.last_ticket
    }

    /// The one that the entity's next save will have.
    pub fn ticket_for(&self, net_id: u64) -> Ticket {
        self.tickets.get(&net_id).copied().unwrap_or(self.last_ticket + 1)
    }

    pub fn holds(&self, ticket: Ticket) -> bool {
        self.waiting.contains_key(&ticket) || self.sent.binary_search(&ticket).is_ok()
    }

    /// Whether the store has acknowledged every save up to this one.
    pub fn has_saved_up_to(&self, ticket: Ticket) -> bool {
        !self.has_waiting_up_to(ticket) && self.sent.first().is_none_or(|first| *first > ticket)
    }

    pub fn has_waiting_up_to(&self, ticket: Ticket) -> bool {
        self.waiting.range(..=ticket).next().is_some()
    }

    /// Returns false if there is no room.
    pub fn push(&mut self, row: SavedEntity, has_ended: bool, tick: Tick) -> bool {
        let ticket = self.ticket_for(row.net_id);
        if let Some(earlier) = self.waiting.get_mut(&ticket) {
            // Its parts go too. The newer save has all that the store may lack, and the rest can be out of date.
            self.bytes = self.bytes - size(&earlier.row) + size(&row);
            if self.hastened.contains(&ticket) {
                self.hastened_bytes = self.hastened_bytes - size(&earlier.row) + size(&row);
            }
            earlier.row = row;
            return true;
        }
        if self.bytes() >= if has_ended { ROOM_FOR_ENDINGS } else { ROOM_FOR_OTHERS } {
            return false;
        }
        self.last_ticket += 1;
        self.bytes += size(&row);
        // A marker has no net id.
        self.tickets.extend((row.net_id != 0).then_some((row.net_id, self.last_ticket)));
        self.waiting.insert(self.last_ticket, Waiting { row, since: tick, is_glued: false });
        true
    }

    pub fn has_hastened(&self) -> bool {
        !self.hastened.is_empty()
    }

    /// Puts the entity's save in the next batch, if one is waiting.
    pub fn hasten(&mut self, net_id: u64) {
        if let Some(ticket) = self.tickets.get(&net_id)
            && self.hastened.insert(*ticket)
        {
            self.hastened_bytes += size(&self.waiting[ticket].row);
        }
    }

    /// The entities whose hastened save has not been acknowledged.
    pub fn hastened_ids(&self) -> impl Iterator<Item = u64> {
        let waiting = self.hastened.iter().map(|ticket| self.waiting[ticket].row.net_id);
        self.sent_hastened.iter().copied().chain(waiting)
    }

    /// Keeps the saves after this ticket in one batch.
    pub fn glue_after(&mut self, ticket: Ticket) {
        self.waiting.range_mut(ticket + 1..).rev().skip(1).for_each(|(_, waiting)| waiting.is_glued = true);
    }

    pub fn take_batch(&mut self) -> Vec<SavedEntity> {
        let mut batch = BTreeMap::new();
        let hastened = std::mem::take(&mut self.hastened);
        batch.extend(hastened.iter().filter_map(|ticket| self.waiting.remove_entry(ticket)));
        self.sent_bytes = std::mem::take(&mut self.hastened_bytes);
        self.sent_hastened = batch.values().map(|waiting| waiting.row.net_id).collect();
        let mut is_glued = false;
        while self.sent_bytes < if is_glued { MOST_BATCH_BYTES } else { BATCH_BYTES }
            && let Some((ticket, waiting)) = self.waiting.pop_first()
        {
            (is_glued, self.sent_bytes) = (waiting.is_glued, self.sent_bytes + size(&waiting.row));
            batch.insert(ticket, waiting);
        }
        self.bytes -= self.sent_bytes;
        self.sent = batch.keys().copied().collect();
        self.sent_since = batch.values().map(|waiting| waiting.since).min();
        let rows = batch
            .into_values()
            .map(|waiting| waiting.row)
            .inspect(|row| _ = self.tickets.remove(&row.net_id));
        rows.collect()
    }

    /// Gives the tickets of the batch, in its order.
    pub fn acknowledge(&mut self) -> Vec<Ticket> {
        (self.sent_bytes, self.sent_since) = (0, None);
        self.sent_hastened.clear();
        std::mem::take(&mut self.sent)
    }
}

#[cfg(test)]
mod tests {
    use nebula_api::Bytes;

    use super::*;

    fn row(net_id: u64, kibibytes: usize) -> SavedEntity {
        SavedEntity { net_id, state: Bytes(vec![0; kibibytes << 10]), ..SavedEntity::default() }
    }

    fn next_ids(queue: &mut Queue) -> Vec<u64> {
        let ids = queue.take_batch().iter().map(|row| row.net_id).collect();
        queue.acknowledge();
        ids
    }

    #[test]
    fn hastened_saves_go_first_and_glued_ones_go_together() {
        let mut queue = Queue::default();
        (1..=6).for_each(|id| assert!(queue.push(row(id, 600), false, Tick(id))));
        queue.glue_after(1);
        (7..=9).for_each(|id| assert!(queue.push(row(id, 600), false, Tick(id))));
        (8..=9).for_each(|id| queue.hasten(id));
        assert_eq!([(); 3].map(|()| next_ids(&mut queue)), [vec![8, 9], vec![1, 2, 3, 4, 5, 6], vec![7]]);
        assert!(queue.is_empty());
    }

    #[test]
    fn a_hastened_save_is_named_until_it_is_acknowledged() {
        let mut queue = Queue::default();
        (1..=3).for_each(|id| assert!(queue.push(row(id, 1), false, Tick(0))));
        [2, 2, 9].into_iter().for_each(|id| queue.hasten(id));
        assert!(queue.push(row(2, 1024), false, Tick(0)) && !queue.has_room_for_commits());
        queue.take_batch();
        queue.hasten(3);
        assert_eq!(Vec::from_iter(queue.hastened_ids()), [2, 3]);
        queue.acknowledge();
        assert_eq!(Vec::from_iter(queue.hastened_ids()), [3]);
        assert!(next_ids(&mut queue) == [1, 3] && queue.is_empty());
    }

    #[test]
    fn a_newer_save_takes_the_place_of_one_that_waits() {
        let (mut queue, part) = (Queue::default(), |field: &str, byte| (field.to_owned(), Bytes(vec![byte])));
        queue.push(SavedEntity { parts: vec![part("bag", 1), part("bank", 1)], ..row(1, 1) }, false, Tick(5));
        let ticket = queue.ticket_for(1);
        queue.push(SavedEntity { parts: vec![part("bag", 2)], ..row(1, 2) }, false, Tick(9));
        assert_eq!(queue.oldest(), Some(Tick(5)));
        assert_eq!(queue.take_batch(), [SavedEntity { parts: vec![part("bag", 2)], ..row(1, 2) }]);
        assert!(queue.holds(ticket) && queue.ticket_for(1) != ticket);
        queue.acknowledge();
        assert!(!queue.holds(ticket) && queue.is_empty());
    }

    #[test]
    fn a_full_buffer_keeps_its_last_room_for_entities_that_have_ended() {
        let mut queue = Queue::default();
        let others = (1..).take_while(|id| queue.push(row(*id, 1024), false, Tick(0))).count();
        let endings = (1000..).take_while(|id| queue.push(row(*id, 1024), true, Tick(0))).count();
        assert_eq!((others, endings), (48, 16));
    }
}
