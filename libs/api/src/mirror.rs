//! A watcher's copy of the ledger.

use std::collections::BTreeMap;
use std::ops::Bound;

use nebula_world::{RuntimeKind, World, WorldSpec};

use crate::{Change, GatewayRow, LeaseRow, ScopeRow, Snapshot, WorkerRow};

/// The ids from the first of these up to the second are those of runtime containers.
const RUNTIME_IDS: (&str, &str) = ("rt_0", "rt_:");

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

    /// The leases of static containers and interiors, without a look at the runtime ones.
    pub fn lasting_leases(&self) -> impl Iterator<Item = &LeaseRow> {
        let before = self.leases.range::<str, _>((Bound::Unbounded, Bound::Excluded(RUNTIME_IDS.0)));
        before
            .chain(self.leases.range::<str, _>((Bound::Included(RUNTIME_IDS.1), Bound::Unbounded)))
            .map(|(_, row)| row)
    }

    pub fn runtime_leases(&self) -> impl Iterator<Item = &LeaseRow> {
        self.leases
            .range::<str, _>((Bound::Included(RUNTIME_IDS.0), Bound::Excluded(RUNTIME_IDS.1)))
            .map(|(_, row)| row)
    }

    /// Checks that `edited` still has the template, part or landscape of each runtime container that a worker runs.
    pub fn check_keeps_places(&self, live: &World, edited: &World) -> Result<(), String> {
        let running = self.runtime_leases().filter(|row| row.owner.is_some() || row.target.is_some());
        for spec in running.filter_map(|row| row.runtime.as_deref()) {
            let scope = &spec.scope;
            let [old, new] = [live, edited].map(|world| match scope.is_empty() {
                true => Some(world),
                false => world.check_scope_key(scope).ok().map(|template| &**template),
            });
            let chunk_size = |level: &World| level.landscape().map(|landscape| landscape.chunk_size);
            let loss = match (&spec.kind, new) {
                (_, None) => "removes the template of".to_owned(),
                (RuntimeKind::Part(part), Some(new)) if new.index_of(part).is_none() => {
                    format!("removes the part {part:?} of")
                }
                (RuntimeKind::Chunk(_), Some(new)) if chunk_size(new) != old.and_then(chunk_size) => {
                    "removes the landscape, or changes the `chunkSize`, of".to_owned()
                }
                (RuntimeKind::Made(made), Some(new)) if new.index_of(&made.name).is_some() => {
                    format!("takes the name {:?} from a runtime container of", made.name)
                }
                _ => continue,
            };
            let place =
                if scope.is_empty() { "the public world".to_owned() } else { format!("the scope {scope}") };
            return Err(format!(
                "the edit {loss} {place}, which is in use; it applies once that has retired"
            ));
        }
        Ok(())
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            version: self.version,
            world: self.world.clone().map(Box::new),
            workers: self.workers.values().cloned().collect(),
            gateways: self.gateways.values().cloned().collect(),
            leases: self.leases.values().cloned().collect(),
            scopes: self.scopes.values().cloned().collect(),
        }
    }

    /// The changes that turn this copy into `snapshot`, so that a watcher needs one code path for both.
    pub fn changes_to(&self, snapshot: Snapshot) -> Vec<Change> {
        let mut changes = Vec::new();
        let world = snapshot.world.map(|world| *world);
        changes.extend(world.filter(|world| self.world.as_ref() != Some(world)).map(Change::World));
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
