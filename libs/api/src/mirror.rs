//! A watcher's copy of the ledger.

use std::collections::BTreeMap;

use nebula_world::WorldSpec;

use crate::{Change, GatewayRow, LeaseRow, ScopeRow, Snapshot, WorkerRow};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mirror {
    pub version: u64,
    pub world: Option<WorldSpec>,
    pub workers: BTreeMap<String, WorkerRow>,
    pub gateways: BTreeMap<String, GatewayRow>,
    pub leases: BTreeMap<String, LeaseRow>,
    pub scopes: BTreeMap<String, ScopeRow>,
}

impl Mirror {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::World(world) => self.world = Some(world),
            Change::Worker(row) => drop(self.workers.insert(row.id.clone(), row)),
            Change::WorkerGone(id) => drop(self.workers.remove(&id)),
            Change::Gateway(row) => drop(self.gateways.insert(row.id.clone(), row)),
            Change::GatewayGone(id) => drop(self.gateways.remove(&id)),
            Change::Lease(row) => drop(self.leases.insert(row.container.clone(), row)),
            Change::LeaseGone(container) => drop(self.leases.remove(&container)),
            Change::Scope(row) => drop(self.scopes.insert(row.key.clone(), row)),
            Change::ScopeGone(key) => drop(self.scopes.remove(&key)),
            Change::Version(version) => self.version = version,
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            version: self.version,
            world: self.world.clone(),
            workers: self.workers.values().cloned().collect(),
            gateways: self.gateways.values().cloned().collect(),
            leases: self.leases.values().cloned().collect(),
            scopes: self.scopes.values().cloned().collect(),
        }
    }

    /// The changes that turn this copy into `snapshot`, so that a watcher needs one code path for both.
    pub fn changes_to(&self, snapshot: Snapshot) -> Vec<Change> {
        let mut changes = Vec::new();
        changes.extend(snapshot.world.filter(|world| self.world.as_ref() != Some(world)).map(Change::World));
        diff(
            &self.workers,
            snapshot.workers,
            |row| &row.id,
            Change::Worker,
            Change::WorkerGone,
            &mut changes,
        );
        diff(
            &self.gateways,
            snapshot.gateways,
            |row| &row.id,
            Change::Gateway,
            Change::GatewayGone,
            &mut changes,
        );
        diff(
            &self.leases,
            snapshot.leases,
            |row| &row.container,
            Change::Lease,
            Change::LeaseGone,
            &mut changes,
        );
        diff(&self.scopes, snapshot.scopes, |row| &row.key, Change::Scope, Change::ScopeGone, &mut changes);
        changes.extend((snapshot.version != self.version).then_some(Change::Version(snapshot.version)));
        changes
    }
}

fn diff<Row: PartialEq>(
    held: &BTreeMap<String, Row>,
    rows: Vec<Row>,
    key: fn(&Row) -> &String,
    upsert: fn(Row) -> Change,
    remove: fn(String) -> Change,
    changes: &mut Vec<Change>,
) {
    let kept: std::collections::BTreeSet<&String> = rows.iter().map(key).collect();
    changes.extend(held.keys().filter(|id| !kept.contains(id)).cloned().map(remove));
    changes.extend(rows.into_iter().filter(|row| held.get(key(row)) != Some(row)).map(upsert));
}
