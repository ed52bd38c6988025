//! An entity store for a simulated mesh.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::FutureExt;
use nebula_api::{Bytes, SavedEntity, StoreMark};

use super::{Archive, Done, EntityEdits, EntityStore, Filter, Job};

/// It keeps tombstones for good.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore {
    fence: StoreMark,
    rows: BTreeMap<String, SavedEntity>,
    parts: BTreeMap<String, BTreeMap<String, Bytes>>,
}

impl MemoryStore {
    pub fn perform(&mut self, archive: &mut Archive, job: &Job) -> Result<Done> {
        archive.perform(self, job).now_or_never().expect("nothing here waits")
    }

    pub fn rows(&self) -> impl Iterator<Item = &SavedEntity> {
        self.rows.values()
    }
}

impl EntityStore for MemoryStore {
    async fn open(&mut self, term: u64) -> Result<Option<u64>> {
        Ok((self.fence.term <= term).then(|| {
            self.fence = StoreMark { term, writes: self.fence.writes + 1 };
            self.fence.writes
        }))
    }

    async fn write(&mut self, mark: StoreMark, edits: &EntityEdits) -> Result<bool> {
        if self.fence != mark {
            return Ok(false);
        }
        self.fence.writes += 1;
        let is_released =
            |row: &&mut SavedEntity| edits.released.iter().any(|holder| row.holders().next() == Some(holder));
        if !edits.released.is_empty() {
            self.rows
                .values_mut()
                .filter(is_released)
                .for_each(|row| row.holder = Some(SavedEntity::NOBODY.into()));
        }
        edits.cleared.iter().for_each(|key| drop(self.parts.remove(key)));
        for (key, mut row) in edits.rows.clone() {
            for (field, value) in row.parts.drain(..) {
                self.parts.entry(key.clone()).or_default().insert(field, value);
            }
            self.rows.insert(key, row);
        }
        Ok(true)
    }

    async fn select(&mut self, filter: Filter<'_>, with_state: bool) -> Result<Vec<SavedEntity>> {
        let all = self.rows.values();
        let rows: Vec<&SavedEntity> = match filter {
            Filter::Keys(keys) => keys.iter().filter_map(|key| self.rows.get(key)).collect(),
            Filter::NetId(net_id) => all.filter(|row| row.net_id == net_id).collect(),
            Filter::Name(name) => all.filter(|row| row.name.as_deref() == Some(name)).collect(),
            Filter::Containers(ids) => {
                all.filter(|row| row.container.as_ref().is_some_and(|id| ids.contains(id))).collect()
            }
            Filter::Aboard(ids) => {
                all.filter(|row| row.carrier.is_some_and(|id| ids.contains(&id))).collect()
            }
            Filter::HeldByOthersThan(holders) => all
                .filter(|row| row.holder.as_ref().is_some_and(|holder| !holders.contains(holder)))
                .collect(),
        };
        let state = |row: &SavedEntity| if with_state { row.state.clone() } else { Bytes::default() };
        Ok(rows.into_iter().map(|row| SavedEntity { state: state(row), ..row.clone() }).collect())
    }

    async fn parts(&mut self, keys: &[String]) -> Result<Vec<(String, String, Bytes)>> {
        let of_row = |(key, parts): (&String, &BTreeMap<String, Bytes>)| {
            parts.iter().map(|(field, value)| (key.clone(), field.clone(), value.clone())).collect::<Vec<_>>()
        };
        Ok(keys.iter().filter_map(|key| self.parts.get_key_value(key)).flat_map(of_row).collect())
    }
}
