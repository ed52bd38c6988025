//! The entity directory. It is never saved: workers list their entities again for each leader.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;

use nebula_api::{FromLedger, Listing, Location};

use super::{Ledger, Role};

/// How many despawns are remembered, so that a former owner's late listing does not undo one.
const REMEMBERED_DESPAWNS: usize = 65_536;
/// Beyond this many, a question is answered from what is known so far.
const MOST_HELD_FINDS: usize = 65_536;

#[derive(Default)]
pub(super) struct Directory {
    /// By key and net id. A key can outlive its entity for a moment, and so have two.
    entries: BTreeMap<(String, u64), Entry>,
    listings: u64,
    despawned: BTreeSet<u64>,
    despawn_order: VecDeque<u64>,
    /// Workers that may have entities, and have not listed them on their present stream.
    awaited: BTreeSet<String>,
    /// The worker that asked, and the key.
    held: BTreeSet<(String, String)>,
}

struct Entry {
    epoch: u32,
    worker: String,
    /// When the entity was first listed. Of two with one key, the later is found.
    order: u64,
}

impl Directory {
    pub fn expect(&mut self, worker: &str) {
        self.awaited.insert(worker.to_owned());
    }

    pub fn is_complete(&self) -> bool {
        self.awaited.is_empty()
    }

    fn list(&mut self, worker: &str, Listing { key, net_id, epoch }: Listing) {
        if self.despawned.contains(&net_id) {
            return;
        }
        self.listings += 1;
        let entry = Entry { epoch, worker: worker.to_owned(), order: self.listings };
        let held = self.entries.entry((key, net_id)).or_insert(entry);
        if epoch > held.epoch {
            (held.epoch, held.worker) = (epoch, worker.to_owned());
        }
    }

    fn unlist(&mut self, Listing { key, net_id, .. }: Listing) {
        self.entries.remove(&(key, net_id));
        if self.despawned.insert(net_id) {
            self.despawn_order.push_back(net_id);
        }
        if self.despawn_order.len() > REMEMBERED_DESPAWNS {
            self.despawned.remove(&self.despawn_order.pop_front().expect("it is not empty"));
        }
    }

    fn forget(&mut self, worker: &str) {
        self.entries.retain(|_, entry| entry.worker != worker);
    }
}

impl Ledger {
    /// Where the entity that is listed under `key` was last reported.
    pub fn find(&self, key: &str) -> Option<Location> {
        let entries = self.directory.entries.range((key.to_owned(), 0)..=(key.to_owned(), u64::MAX));
        let ((_, net_id), entry) = entries.max_by_key(|(_, entry)| entry.order)?;
        Some(Location { net_id: *net_id, epoch: entry.epoch, worker: self.rows.workers[&entry.worker].index })
    }

    pub(super) fn update_directory(&mut self, worker: &str, listed: Vec<Listing>, unlisted: Vec<Listing>) {
        let is_whole = self.directory.awaited.remove(worker);
        if is_whole {
            self.directory.forget(worker);
        }
        listed.into_iter().for_each(|listing| self.directory.list(worker, listing));
        for listing in unlisted {
            self.end_interior_of(listing.net_id);
            self.directory.unlist(listing);
        }
        if is_whole {
            self.answer_held_finds();
        }
    }

    pub(super) fn answer_find(&mut self, worker: String, key: String) {
        let found = self.find(&key);
        if found.is_none() && !self.directory.is_complete() && self.directory.held.len() < MOST_HELD_FINDS {
            self.directory.held.insert((worker, key));
        } else {
            self.tell(Role::Worker, &worker, FromLedger::Found { key, found });
        }
    }

    pub(super) fn drop_listings_of(&mut self, worker: &str) {
        self.directory.awaited.remove(worker);
        self.directory.forget(worker);
        self.answer_held_finds();
    }

    fn answer_held_finds(&mut self) {
        take(&mut self.directory.held).into_iter().for_each(|(worker, key)| self.answer_find(worker, key));
    }
}
