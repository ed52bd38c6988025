//! Saving persistent entities, and bringing them back.
//!
//! Each is looked at once a second, and saved if it has changed. It is also saved when it leaves or ends.

mod commits;
mod logins;
mod parts;
mod queue;
pub(super) mod record;
mod restore;
mod wakes;

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use nebula_api::{Archived, Receipt, SaveBatch, SavedEntity, StoreMark, ToLedger};
use nebula_peers::{Drops, MetricSet};
use nebula_wire::{Now, TICK_RATE, Tick};
use nebula_world::Atlas;
use prometheus::{IntCounter, IntCounterVec, IntGauge};

pub(super) use self::commits::Summons;
use self::queue::Queue;
pub(super) use self::queue::Ticket;
use super::{Entity, Worker};
use crate::sdk::Packed;

const LAP_TICKS: usize = TICK_RATE as usize;
/// How many entities a tick looks at when the control plane is waiting for them.
const HASTE: usize = 2000;
/// How long past its deadline a stopping worker waits for the store.
const LAST_SAVE_PATIENCE: Duration = Duration::from_secs(4);

/// What game code wants of the store.
pub(crate) enum StoreMail {
    Load { entity: u64 },
    Commit { id: u64, entity: u64, others: Vec<u64>, call: Packed },
}

#[derive(Default)]
pub(crate) struct Saves {
    pub queue: Queue,
    /// For each entity that has been saved from here: its epoch then, and a digest of the save.
    digests: HashMap<u64, (u32, u64)>,
    /// The entities that this lap has yet to look at, and how many a tick takes.
    lap: Vec<u64>,
    pace: usize,
    next_lap: Tick,
    flush: Flush,
    /// The store went backwards, and has not been told everything again yet.
    reasserts: bool,
    /// The net ids and epochs of what was on its way from here just then. No row says who has it.
    unaccounted: Vec<(u64, u32)>,
    is_closed: bool,

    batch: Option<Batch>,
    batches: u64,
    mark: StoreMark,

    strays: VecDeque<SavedEntity>,
    probes: restore::Probes,
    wakes: wakes::Wakes,
    pub logins: logins::Logins,
    parts: parts::Parts,
    commits: commits::Commits,
}

/// The control plane's wish to know the true holder of every entity.
#[derive(Clone, Copy, Default)]
enum Flush {
    #[default]
    Done,
    Asked(u64),
    Lapping(u64),
    /// It is complete once every save up to this ticket has gone.
    Queued(u64, Ticket),
}

struct Batch {
    request: SaveBatch,
    /// The tick that it was cut after, if the shadow must have what is in it before the store does.
    follows_shadow: Option<Tick>,
    is_sent: bool,
}

#[derive(Clone)]
pub(crate) struct SaveMetrics {
    saved: IntCounter,
    restored: IntCounter,
    commits: IntCounterVec,
    unsaved_bytes: IntGauge,
    unsaved_seconds: IntGauge,
    buffer_full: IntCounter,
    unsavable: IntCounter,
    unreadable: IntCounter,
}

impl SaveMetrics {
    pub fn new(set: &MetricSet<'_>, drops: &Drops) -> Self {
        Self {
            saved: set.counter("nebula_worker_saves_total", "Saves of entities that the store acknowledged"),
            restored: set
                .counter("nebula_worker_restores_total", "Entities and players brought back from the store"),
            commits: set.counters("nebula_worker_commits_total", "Durable commits", "outcome"),
            unsaved_bytes: set.gauge("nebula_worker_unsaved_bytes", "Saves that wait for the store"),
            unsaved_seconds: set.gauge("nebula_worker_unsaved_seconds", "The age of the oldest of those"),
            buffer_full: drops.reason("save_buffer_full"),
            unsavable: drops.reason("oversized_save"),
            unreadable: drops.reason("unreadable_save"),
        }
    }
}

/// Who has an entity once it is saved.
#[derive(Clone, Copy, PartialEq)]
enum Custody {
    Here,
    Worker(u16),
    /// It waits in the store to be restored.
    Nobody,
    /// It stays in the store until its container is opened again.
    Stored,
    Ended,
}

impl Worker {
    pub(super) fn on_archived(&mut self, now: Now, message: Archived) {
        match message {
            Archived::Receipt(receipt) => self.on_receipt(now, *receipt),
            Archived::Restore(rows) => self.saves.strays.extend(rows),
            Archived::Erased(id) => self.disown(id),
            Archived::Flush(round) => {
                self.saves.flush = Flush::Asked(round);
                self.saves.probes.forget_answers();
            }
        }
    }

    pub(super) fn on_store_mail(&mut self, mail: StoreMail) {
        match mail {
            StoreMail::Load { entity } => self.saves.parts.want(entity),
            StoreMail::Commit { id, entity, others, call } => self.begin_commit(id, entity, others, call),
        }
    }

    /// The stream is new, so the batch may have been lost with the last one.
    pub(super) fn resend_saves(&mut self) {
        self.saves.batch.iter_mut().for_each(|batch| batch.is_sent = false);
    }

    /// Called between ticks.
    pub(super) fn tend_saves(&mut self, now: Now, has_ticked: bool) {
        if let Some(world) = self.topology.atlas().cloned().filter(|_| has_ticked) {
            self.restore_strays(&world);
            self.checkpoint(&world);
            let queue = &self.saves.queue;
            self.metrics.saves.unsaved_bytes.set(queue.bytes() as i64);
            let age = queue.oldest().map_or(0, |since| (self.tick - since) / i64::from(TICK_RATE));
            self.metrics.saves.unsaved_seconds.set(age);
        }
        if !self.saves.is_closed && self.stop_by.is_some_and(|deadline| now.mono >= deadline) {
            self.close_saves();
        }
        if self.is_registered {
            if self.saves.batch.is_none() {
                self.saves.batch = self.cut_batch();
            }
            self.send_batch();
        }
    }

    /// Whether a worker that is done with everything else may exit.
    pub(super) fn has_saved(&self, now: Now) -> bool {
        let is_captured = self.saves.is_closed || self.entities.owned.is_empty();
        is_captured && self.saves.queue.is_empty()
            || self.stop_by.is_some_and(|deadline| now.mono >= deadline + LAST_SAVE_PATIENCE)
    }

    /// Saves an entity with the next batch. None if it is not persistent, or cannot be saved.
    pub(super) fn save_now(&mut self, index: usize, world: &Atlas) -> Option<Ticket> {
        let id = self.entities.owned[index].body.id;
        self.saves.digests.remove(&id);
        let ticket = self.save(index, self.custody_of(index), world)?;
        self.saves.queue.hasten(id);
        Some(ticket)
    }

    fn custody_of(&self, index: usize) -> Custody {
        if self.entities.owned[index].despawned { Custody::Ended } else { Custody::Here }
    }

    /// Whether the store has acknowledged a save.
    pub(super) fn is_saved(&self, ticket: Ticket) -> bool {
        !self.saves.queue.holds(ticket)
    }

    /// Called as an entity is about to go to another worker, which from then on answers for it.
    pub(super) fn save_departure(&mut self, index: usize, worker: u16, world: &Atlas) {
        self.save(index, Custody::Worker(worker), world);
    }

    /// Called as an entity is about to be removed. A player's state stays in the store, and another's is deleted.
    pub(super) fn save_end(&mut self, id: u64, world: &Atlas) {
        let index = self.entities.owned.get_index_of(&id).expect("it ends once");
        self.save(index, Custody::Ended, world);
        // Their next login waits only so long for it.
        if self.entities.owned[index].session.is_some() {
            self.saves.queue.hasten(id);
        }
    }

    /// Makes the last save of an entity that a dead worker despawned, as that worker's may have died with it.
    pub(super) fn save_buried(&mut self, entity: Entity, world: &Atlas) {
        self.save_absent(entity, Custody::Ended, world);
    }

    /// Called as an entity is about to be removed with its container.
    pub(super) fn save_retired(&mut self, index: usize, world: &Atlas) {
        self.save(index, Custody::Stored, world);
    }

    /// As [`Worker::save_buried`], for an entity that was removed with its container.
    pub(super) fn save_stored(&mut self, entity: Entity, world: &Atlas) {
        self.save_absent(entity, Custody::Stored, world);
    }

    /// Whether saved entities have come, and are not in play yet.
    pub(super) fn is_restoring(&self) -> bool {
        !self.saves.strays.is_empty()
    }

    /// Saves a dead worker's entity that is not to be played. The store's own copy could be from before a trade with
    /// one that is.
    pub(super) fn save_withheld(&mut self, entity: Entity, world: &Atlas) {
        self.save_absent(entity, Custody::Nobody, world);
    }

    fn save_absent(&mut self, entity: Entity, custody: Custody, world: &Atlas) {
        let id = entity.body.id;
        if entity.body.prefab.is_persistent && !self.entities.owned.contains_key(&id) {
            let index = self.entities.insert(entity, world);
            self.save(index, custody, world);
            self.entities.remove(id);
        }
    }

    /// Queues a save, unless the entity stays here and is as it was last saved.
    fn save(&mut self, index: usize, custody: Custody, world: &Atlas) -> Option<Ticket> {
        let body = &self.entities.owned[index].body;
        if !body.prefab.is_persistent {
            return None;
        }
        let (id, epoch) = (body.id, body.epoch);
        let last = self.saves.digests.remove(&id).filter(|_| custody == Custody::Here);
        let Ok(digest) = self.encode(index, world) else {
            self.note_unsavable(index);
            return None;
        };
        let is_unchanged = last == Some((epoch, digest)) && !self.has_changed_parts(index);
        if custody == Custody::Here {
            self.saves.digests.insert(id, (epoch, digest));
            self.entities.owned[index].is_unsaved = false;
        }
        if is_unchanged {
            return None;
        }
        let row = self.row_of(index, custody, world);
        let Some((row, ticket)) = row.map(|row| (row, self.saves.queue.ticket_for(id))) else {
            self.saves.digests.remove(&id);
            self.note_unsavable(index);
            return None;
        };
        if !self.saves.queue.push(row, matches!(custody, Custody::Ended | Custody::Stored), self.tick) {
            self.saves.digests.remove(&id);
            self.metrics.saves.buffer_full.inc();
            return None;
        }
        self.mark_parts_as_saving(index, ticket);
        Some(ticket)
    }

    fn note_unsavable(&self, index: usize) {
        let (body, count) = (&self.entities.owned[index].body, &self.metrics.saves.unsavable);
        count.inc();
        if count.get().is_power_of_two() {
            let prefab = &*body.prefab.name;
            tracing::error!(entity = body.id, prefab, "an entity cannot be saved: its state may take 1 MiB");
        }
    }

    fn checkpoint(&mut self, world: &Atlas) {
        if let Flush::Asked(round) = self.saves.flush
            && self.saves.strays.is_empty()
            && !self.is_recovering()
        {
            let digests = &self.saves.digests;
            let is_unclaimed =
                |it: &Entity| digests.get(&it.body.id).is_none_or(|last| last.0 != it.body.epoch);
            let unclaimed = self.persistent_ids(is_unclaimed);
            // On top of the lap, so that flushes in quick succession starve no checkpoint.
            self.saves.lap.push(0);
            self.saves.lap.extend(unclaimed);
            self.saves.flush = Flush::Lapping(round);
        }
        if self.saves.lap.is_empty() && self.tick >= self.saves.next_lap && !self.saves.is_closed {
            self.saves.lap = self.persistent_ids(|_| true);
            self.saves.pace = self.saves.lap.len().div_ceil(LAP_TICKS);
            self.saves.next_lap = self.tick + LAP_TICKS as u64;
        }
        let pace = if let Flush::Lapping(_) = self.saves.flush { HASTE } else { self.saves.pace };
        for _ in 0..pace.max(1) {
            // Those that wait lose nothing, as they are still here to be saved later.
            let Some(id) = self.saves.lap.pop_if(|_| self.saves.queue.has_room_for_checkpoints()) else {
                break;
            };
            match (self.entities.owned.get_index_of(&id), self.saves.flush) {
                (Some(index), _) if !self.entities.owned[index].despawned => {
                    _ = self.save(index, Custody::Here, world)
                }
                (_, Flush::Lapping(round)) if id == 0 => {
                    return self.saves.flush = Flush::Queued(round, self.saves.queue.last_ticket());
                }
                _ => {}
            }
        }
    }

    /// Whether a lap would find nothing to save, for an entity that is aboard no carrier.
    pub(super) fn is_checkpointed(&self, entity: &Entity) -> bool {
        let Entity { body, is_unsaved, touched, .. } = entity;
        !body.prefab.is_persistent
            || !(*is_unsaved || *touched)
                && self.saves.digests.get(&body.id).is_some_and(|(epoch, _)| *epoch == body.epoch)
    }

    /// In the order for a lap, which takes from the end. Parked entities are saved already.
    fn persistent_ids(&self, wanted: impl Fn(&Entity) -> bool) -> Vec<u64> {
        if !self.game.has_persistence() {
            return Vec::new();
        }
        let active = self.entities.owned.active().map(|(_, entity)| entity);
        let persistent = active.filter(|it| it.body.prefab.is_persistent && wanted(it));
        let mut ids: Vec<u64> = persistent.map(|entity| entity.body.id).collect();
        ids.reverse();
        ids
    }

    /// Saves everything as of one tick, for a worker that stops with entities that had nowhere to go.
    fn close_saves(&mut self) {
        self.saves.is_closed = true;
        self.saves.lap.clear();
        if let Some(world) = self.topology.atlas().cloned() {
            (0..self.entities.owned.len()).for_each(|index| _ = self.save(index, Custody::Here, &world));
        }
    }

    fn cut_batch(&mut self) -> Option<Batch> {
        let has_hastened = self.saves.queue.has_hastened();
        let saves = self.saves.queue.take_batch();
        // A failover takes an entity back to the shadow's copy. It cannot take back a commit, a delete or a lazy field.
        let is_final = has_hastened || saves.iter().any(|row| row.deleted || !row.parts.is_empty());
        let ward = &self.shadowing.ward;
        self.saves.unaccounted.retain(|it| ward.departures().any(|departure| departure == *it));
        let flushed = match self.saves.flush {
            Flush::Queued(round, ticket) if !self.saves.queue.has_waiting_up_to(ticket) => {
                self.saves.unaccounted.is_empty().then_some(round)
            }
            _ => None,
        };
        let (logins, probes, parts) =
            (self.due_logins(), self.saves.probes.take_wanted(), self.wanted_parts());
        let wakes = self.saves.wakes.take_wanted();
        let asks = logins.len() + probes.len() + parts.len() + wakes.len();
        if saves.is_empty() && flushed.is_none() && asks == 0 {
            return None;
        }
        let Saves { batches, mark, reasserts, flush, .. } = &mut self.saves;
        *batches += 1;
        let request = SaveBatch {
            id: *batches,
            mark: *mark,
            reasserts: *reasserts,
            saves,
            logins,
            probes,
            wakes,
            parts,
            flushed,
        };
        if flushed.is_some() {
            (*flush, *reasserts) = (Flush::Done, false);
        }
        Some(Batch { request, follows_shadow: is_final.then_some(self.tick), is_sent: false })
    }

    fn send_batch(&mut self) {
        let Some(unsent) = self.saves.batch.as_ref().filter(|batch| !batch.is_sent) else { return };
        // Commands and calls run between ticks, so the frame of that same tick may lack them.
        let may_go = unsent.follows_shadow.is_none_or(|at| self.shadowed_tick().is_none_or(|has| has > at));
        if let Some(batch) = self.saves.batch.as_mut().filter(|_| may_go) {
            batch.is_sent = true;
            self.to_ledger.push_back(ToLedger::Save(batch.request.clone().into()));
        }
    }

    fn disown(&mut self, id: u64) {
        if let Some(entity) = self.entities.owned.get_mut(&id) {
            tracing::info!(entity = id, "despawning an entity whose saved state was deleted or taken over");
            entity.despawned = true;
        }
    }

    fn on_receipt(&mut self, now: Now, receipt: Receipt) {
        let Some(Batch { request, .. }) = self.saves.batch.take_if(|batch| batch.request.id == receipt.id)
        else {
            return;
        };
        self.saves.mark = receipt.mark;
        self.metrics.saves.saved.inc_by(request.saves.len() as u64);
        let tickets = self.saves.queue.acknowledge();
        for (row, ticket) in request.saves.iter().zip(tickets).filter(|(row, _)| !row.parts.is_empty()) {
            self.mark_parts_as_stored(row.net_id, ticket);
        }
        if receipt.rewound {
            tracing::warn!("the store has gone backwards, so every entity here is saved again");
            self.saves.digests.clear();
            self.saves.reasserts = true;
            self.saves.unaccounted = self.shadowing.ward.departures().collect();
            self.mark_all_parts_as_changed();
            self.mark_all_as_seeded();
        }
        for id in receipt.disowned {
            self.backend.forget_receipts_of(id);
            self.disown(id);
        }
        self.saves.probes.note_answers(request.probes, receipt.found);
        self.fill_parts(receipt.parts);
        self.resume_commands();
        self.finish_logins(now, &request.logins, receipt.logins);
        if self.saves.wakes.note_answers(request.wakes, receipt.woken, self.tick) {
            self.tend_leases(now);
        }
    }
}
