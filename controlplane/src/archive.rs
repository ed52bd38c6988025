//! Saved entities: the rules by which a save replaces a row, over any [`EntityStore`].
//!
//! The ledger hands out one [`Job`] at a time, and an [`Archive`] performs it. It has a connection of its own and
//! shares no row with the ledger, so saves never delay a lease.

mod memory;
#[cfg(test)]
mod tests;
mod wakes;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use nebula_api::{Bytes, LoggedIn, Login, Receipt, SaveBatch, SavedEntity, StoreMark};

pub use self::memory::MemoryStore;

/// Deeper than any game nests its carriers. It ends a cycle that saves of different ages can form.
pub(crate) const MOST_CARRIERS_DEEP: usize = 16;

/// Tables and transactions, and nothing of what the rows mean.
pub trait EntityStore: Send {
    /// Unless a later term has the fence, takes it and counts a write, which voids any that is still under way.
    /// Returns the count.
    fn open(&mut self, term: u64) -> impl Future<Output = Result<Option<u64>>> + Send;

    /// In one transaction, counts a write and makes the edits, if the fence is still at `mark`.
    fn write(&mut self, mark: StoreMark, edits: &EntityEdits) -> impl Future<Output = Result<bool>> + Send;

    /// Rows have no `parts`, and no `state` unless it is asked for.
    fn select(
        &mut self,
        filter: Filter<'_>,
        with_state: bool,
    ) -> impl Future<Output = Result<Vec<SavedEntity>>> + Send;

    /// The key, field name and value of each part of these rows.
    fn parts(&mut self, keys: &[String])
    -> impl Future<Output = Result<Vec<(String, String, Bytes)>>> + Send;
}

#[derive(Clone, Copy, Debug)]
pub enum Filter<'a> {
    Keys(&'a [String]),
    NetId(u64),
    Name(&'a str),
    /// By the lease id of the runtime container around them.
    Containers(&'a [String]),
    /// By their carrier's net id.
    Aboard(&'a [u64]),
    /// Rows that have a holder, and not one of these.
    HeldByOthersThan(&'a [String]),
}

#[derive(Clone, Debug, Default)]
pub struct EntityEdits {
    /// Holders that may have passed on what their rows say they have. Those rows go to nobody first.
    pub released: Vec<String>,
    /// Keys whose parts go, before the rows are written.
    pub cleared: BTreeSet<String>,
    /// Each with the parts that changed.
    pub rows: BTreeMap<String, SavedEntity>,
    /// Removes the tombstones of `entity:` keys that are older than a week, which no save can outlast.
    pub purge: bool,
}

/// A saved entity, as a person names it.
#[derive(Clone, Debug, PartialEq)]
pub enum Lookup {
    Key(String),
    NetId(u64),
    Name(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    /// Batches with the holder that sent each.
    Save {
        batches: Vec<(String, SaveBatch)>,
        living: Vec<String>,
    },
    /// Finds the entities, other than pawns, whose holder is dead.
    Survey {
        living: Vec<String>,
    },
    Fetch {
        keys: Vec<String>,
    },
    Export(Lookup),
    Erase(Lookup),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Done {
    /// For each batch, its receipt and the rows that it woke.
    Saved(Vec<(Receipt, Vec<SavedEntity>)>),
    Rows(Vec<SavedEntity>),
}

/// This term can save no more, and its leader must step down.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Deposed(&'static str);

/// One term's access to the saved entities.
#[derive(Clone, Debug)]
pub struct Archive {
    mark: StoreMark,
    /// The count of writes that this term found.
    inherited: Option<u64>,
    is_open: bool,
}

impl Archive {
    pub fn new(term: u64) -> Self {
        Self { mark: StoreMark { term, writes: 0 }, inherited: None, is_open: false }
    }

    /// After any error but [`Deposed`], or if it is cancelled, the same job may be tried again.
    pub async fn perform(&mut self, store: &mut impl EntityStore, job: &Job) -> Result<Done> {
        if !std::mem::take(&mut self.is_open) {
            let writes = store.open(self.mark.term).await?.ok_or(Deposed("a later leader saves entities"))?;
            if writes <= self.mark.writes {
                return Err(Deposed("the saved entities went back to an earlier state").into());
            }
            self.inherited.get_or_insert(writes - 1);
            self.mark.writes = writes;
        }
        let done = match job {
            Job::Save { batches, living } => Done::Saved(self.save(store, batches, living).await?),
            Job::Survey { living } => {
                self.write(store, &EntityEdits { purge: true, ..EntityEdits::default() }).await?;
                let mut strays = store.select(Filter::HeldByOthersThan(living), false).await?;
                strays.retain(|row| !row.is_player() && !row.holders().all(|it| is_among(living, it)));
                Done::Rows(strays)
            }
            Job::Fetch { keys } => Done::Rows(store.select(Filter::Keys(keys), true).await?),
            Job::Export(lookup) => Done::Rows(Vec::from_iter(export(store, lookup).await?)),
            Job::Erase(lookup) => {
                let (found, mut edits) = (export(store, lookup).await?, EntityEdits::default());
                if let Some(row) = &found {
                    edits.bury(row);
                    self.write(store, &edits).await?;
                }
                Done::Rows(Vec::from_iter(found))
            }
        };
        self.is_open = true;
        Ok(done)
    }

    async fn write(&mut self, store: &mut impl EntityStore, edits: &EntityEdits) -> Result<()> {
        anyhow::ensure!(store.write(self.mark, edits).await?, "the fence of the saved entities has moved");
        self.mark.writes += 1;
        Ok(())
    }

    async fn save(
        &mut self,
        store: &mut impl EntityStore,
        batches: &[(String, SaveBatch)],
        living: &[String],
    ) -> Result<Vec<(Receipt, Vec<SavedEntity>)>> {
        let all = || batches.iter().map(|(_, batch)| batch);
        let saved = all().flat_map(|batch| batch.saves.iter().map(|save| &save.key).chain(&batch.probes));
        let joining = all().flat_map(|batch| &batch.logins).map(|login| &login.key);
        let mut rows = select_keys(store, saved.cloned().collect(), false).await?;
        rows.extend(select_keys(store, joining.cloned().collect(), true).await?);

        let mut draft = Draft { rows, edits: EntityEdits::default() };
        let mut receipts = Vec::new();
        for (holder, batch) in batches {
            let rewound = batch.mark.term < self.mark.term && Some(batch.mark.writes) > self.inherited;
            draft.edits.released.extend(rewound.then(|| holder.clone()));
            let refused = batch.saves.iter().filter(|save| !draft.save(save, batch.reasserts || rewound));
            let disowned = refused.map(|save| save.net_id).collect();
            receipts.push(Receipt { id: batch.id, rewound, disowned, ..Receipt::default() });
        }
        // After all the saves, of which one may be the last pawn's final one.
        for ((holder, batch), receipt) in batches.iter().zip(&mut receipts) {
            let granted = batch.logins.iter().filter_map(|login| draft.log_in(login, holder, living));
            receipt.logins = granted.map(|row| LoggedIn { row, carrier: None }).collect();
            receipt.found = batch.probes.iter().filter(|key| draft.row(key).is_some()).cloned().collect();
        }
        if !(draft.edits.rows.is_empty() && draft.edits.released.is_empty()) {
            self.write(store, &draft.edits).await?;
        }

        // After the write, as one of the saves may have put away what another worker wakes.
        let mut claims = EntityEdits::default();
        let woken = wakes::wake(store, batches, living, &mut claims).await?;
        if !claims.rows.is_empty() {
            self.write(store, &claims).await?;
        }

        for (batch, receipt) in all().zip(&mut receipts) {
            receipt.mark = self.mark;
            receipt.woken.clone_from(&batch.wakes);
            for login in &mut receipt.logins {
                if let Some(carrier) = login.row.carrier {
                    login.carrier = find(store, &Lookup::NetId(carrier)).await?;
                }
            }
            receipt.parts = load_parts(store, &batch.parts).await?;
        }
        Ok(receipts.into_iter().zip(woken).collect())
    }
}

/// The rows that a transaction has read, and what it is to make of them.
struct Draft {
    rows: BTreeMap<String, SavedEntity>,
    edits: EntityEdits,
}

impl Draft {
    fn row(&self, key: &str) -> Option<&SavedEntity> {
        self.edits.rows.get(key).or_else(|| self.rows.get(key))
    }

    /// Returns false if the entity no longer has a right to its row. A save that is merely late does nothing.
    fn save(&mut self, save: &SavedEntity, reasserts: bool) -> bool {
        // An edit of the world can place a scene id anew.
        let yields = |row: &SavedEntity| reasserts || (row.deleted && row.key.starts_with("scene:"));
        match self.row(&save.key) {
            Some(row) if row.net_id != save.net_id && !(yields(row) && save.tick > row.tick) => return false,
            Some(row) if row.net_id == save.net_id && row.deleted => return save.deleted,
            Some(row) if row.net_id == save.net_id && (save.epoch, save.tick) < (row.epoch, row.tick) => {}
            _ if save.deleted => self.edits.bury(save),
            _ => self.edits.put(save.clone()),
        }
        true
    }

    /// Passes a player's row to a new pawn, unless a living worker has yet to make the last one's final save.
    fn log_in(&mut self, login: &Login, holder: &str, living: &[String]) -> Option<SavedEntity> {
        let row = self.row(&login.key).cloned().unwrap_or_default();
        let is_in_play = row.holders().any(|holder| is_among(living, holder));
        if is_in_play && row.net_id != login.net_id && !login.insists {
            return None;
        }
        let (key, net_id, holder) = (login.key.clone(), login.net_id, Some(holder.to_owned()));
        let row = SavedEntity { key, net_id, holder, epoch: 0, deleted: false, parts: Vec::new(), ..row };
        self.edits.put(row.clone());
        Some(row)
    }
}

impl EntityEdits {
    fn put(&mut self, mut row: SavedEntity) {
        let earlier = self.rows.remove(&row.key).map(|earlier| earlier.parts).unwrap_or_default();
        let parts: BTreeMap<_, _> = earlier.into_iter().chain(row.parts).collect();
        row.parts = parts.into_iter().collect();
        self.rows.insert(row.key.clone(), row);
    }

    /// Keeps nothing of the entity but what tells a late save from a new pawn's.
    fn bury(&mut self, &SavedEntity { ref key, net_id, epoch, tick, .. }: &SavedEntity) {
        let tombstone =
            SavedEntity { key: key.clone(), net_id, epoch, tick, deleted: true, ..Default::default() };
        self.cleared.insert(key.clone());
        self.rows.insert(key.clone(), tombstone);
    }
}

fn is_among(holders: &[String], holder: &str) -> bool {
    holders.iter().any(|other| other == holder)
}

async fn select_keys(
    store: &mut impl EntityStore,
    keys: Vec<String>,
    with_state: bool,
) -> Result<BTreeMap<String, SavedEntity>> {
    let rows =
        if keys.is_empty() { Vec::new() } else { store.select(Filter::Keys(&keys), with_state).await? };
    Ok(rows.into_iter().map(|row| (row.key.clone(), row)).collect())
}

async fn find(store: &mut impl EntityStore, lookup: &Lookup) -> Result<Option<SavedEntity>> {
    let filter = match lookup {
        Lookup::Key(key) => Filter::Keys(std::slice::from_ref(key)),
        Lookup::NetId(net_id) => Filter::NetId(*net_id),
        Lookup::Name(name) => Filter::Name(name),
    };
    let rows = store.select(filter, true).await?.into_iter();
    Ok(rows.filter(|row| !row.state.0.is_empty()).max_by_key(|row| (row.tick, row.net_id)))
}

async fn export(store: &mut impl EntityStore, lookup: &Lookup) -> Result<Option<SavedEntity>> {
    let Some(mut row) = find(store, lookup).await? else { return Ok(None) };
    let parts = store.parts(std::slice::from_ref(&row.key)).await?;
    row.parts = parts.into_iter().map(|(_, field, value)| (field, value)).collect();
    Ok(Some(row))
}

async fn load_parts(store: &mut impl EntityStore, wanted: &[(String, String)]) -> Result<Vec<Option<Bytes>>> {
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let keys: Vec<String> = wanted.iter().map(|(key, _)| key.clone()).collect();
    let parts: BTreeMap<_, _> =
        store.parts(&keys).await?.into_iter().map(|(key, field, value)| ((key, field), value)).collect();
    Ok(wanted.iter().map(|part| parts.get(part).cloned()).collect())
}
