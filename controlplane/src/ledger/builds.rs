//! Keeps leases from a worker whose build of the game could not exchange entities with those that hold them.

use std::collections::{BTreeMap, BTreeSet};

use nebula_api::WorkerRow;

use super::Ledger;

type Schema = BTreeMap<String, String>;

/// The workers of each schema. They say it again to each leader.
#[derive(Default)]
pub(super) struct Builds(Vec<(Schema, BTreeSet<String>)>);

impl Builds {
    pub fn note(&mut self, worker: &str, schema: Schema) {
        self.forget(worker);
        match self.0.iter_mut().find(|(known, _)| *known == schema) {
            Some((_, workers)) => drop(workers.insert(worker.to_owned())),
            None => self.0.push((schema, [worker.to_owned()].into())),
        }
    }

    pub fn forget(&mut self, worker: &str) {
        self.0.retain_mut(|(_, workers)| {
            workers.remove(worker);
            !workers.is_empty()
        });
    }

    fn schema_of(&self, worker: &str) -> Option<&Schema> {
        self.0.iter().find(|(_, workers)| workers.contains(worker)).map(|(schema, _)| schema)
    }

    fn clash(&self, worker: &str, holders: &BTreeSet<&str>) -> Option<String> {
        let own = self.schema_of(worker).filter(|_| !holders.contains(worker))?;
        let in_play = self.0.iter().filter(|(_, workers)| {
            !workers.contains(worker) && workers.iter().any(|other| holders.contains(other.as_str()))
        });
        in_play.flat_map(|(schema, _)| schema).find_map(|(key, live)| {
            let new = own.get(key).filter(|new| *new != live)?;
            Some(format!("`{key}` is `{new}` in its build and `{live}` in the one that is running"))
        })
    }
}

impl Ledger {
    pub(super) fn incompatibility(&self, worker: &str) -> Option<String> {
        (self.builds.0.len() > 1).then(|| self.builds.clash(worker, &self.holders()))?
    }

    /// Brings each worker's row into line with the builds that hold leases now.
    pub(super) fn review_builds(&mut self) {
        if self.builds.0.len() <= 1 && self.rows.workers.values().all(|row| row.incompatible.is_none()) {
            return;
        }
        let holders = self.holders();
        // After an election, the last leader's word stands until every holder has spoken.
        if holders.iter().any(|holder| self.builds.schema_of(holder).is_none()) {
            return;
        }
        let known = self.rows.workers.values().filter(|row| self.builds.schema_of(&row.id).is_some());
        let changed = known.filter_map(|row| {
            let incompatible = self.builds.clash(&row.id, &holders);
            let ready = row.ready && incompatible.is_none();
            (incompatible != row.incompatible).then(|| WorkerRow { incompatible, ready, ..row.clone() })
        });
        for row in changed.collect::<Vec<_>>() {
            if let Some(cause) = &row.incompatible {
                tracing::warn!(worker = row.id, "a worker gets no leases: {cause}");
            }
            self.update_worker(row);
        }
    }

    fn holders(&self) -> BTreeSet<&str> {
        self.holdings.workers().map(|(worker, _)| worker).collect()
    }
}
