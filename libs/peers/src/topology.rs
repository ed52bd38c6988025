//! The ledger as the tick path needs it: by container and worker index.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use nebula_api::{Change, LeaseRow, LeaseState, Mirror, ScopeRow, Snapshot, WorkerRow, carrier_of};
use nebula_wire::ContainerRef;
use nebula_wire::mesh::GatewayKey;
use nebula_world::{Atlas, World, runtime_id_of};

/// The workers that have to do with a container.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holder {
    /// Where its entities belong.
    pub worker: Option<u16>,
    pub epoch: u64,
    /// The worker that is about to get them.
    pub incoming: Option<u16>,
    /// The worker that is still giving them up.
    pub outgoing: Option<u16>,
}

impl Holder {
    pub fn workers(&self) -> impl Iterator<Item = u16> + use<> {
        self.worker.into_iter().chain(self.incoming).chain(self.outgoing)
    }
}

/// What an update meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shift {
    World,
    Lease(ContainerRef),
    /// The scope with this key came, went or changed its state.
    Scope(String),
    /// The inside of this carrier was leased apart from it, moved, or went back to it.
    Interior(u64),
    /// A worker came, or changed what it says of itself.
    Worker(u16),
    WorkerGone(u16),
    GatewayGone(GatewayKey),
}

#[derive(Debug, Default)]
pub struct Topology {
    mirror: Mirror,
    /// It is changed in place, unless a clone of it is held meanwhile.
    atlas: Option<Arc<Atlas>>,
    holders: HashMap<ContainerRef, Holder>,
    interiors: BTreeMap<u64, u16>,
    worker_ids: BTreeMap<u16, String>,
}

impl Topology {
    pub fn mirror(&self) -> &Mirror {
        &self.mirror
    }

    #[inline]
    pub fn world(&self) -> Option<&Arc<World>> {
        self.atlas.as_ref().map(|atlas| atlas.world())
    }

    #[inline]
    pub fn atlas(&self) -> Option<&Arc<Atlas>> {
        self.atlas.as_ref()
    }

    pub fn scope(&self, key: &str) -> Option<&ScopeRow> {
        self.mirror.scopes.get(key)
    }

    #[inline]
    pub fn holder(&self, container: ContainerRef) -> Holder {
        self.holders.get(&container).copied().unwrap_or_default()
    }

    /// The worker that simulates the riders of `carrier`, if they are leased apart from it.
    #[inline]
    pub fn interior(&self, carrier: u64) -> Option<u16> {
        self.interiors.get(&carrier).copied()
    }

    pub fn interiors(&self) -> impl Iterator<Item = (u64, u16)> {
        self.interiors.iter().map(|(carrier, worker)| (*carrier, *worker))
    }

    pub fn lease(&self, container: ContainerRef) -> Option<&LeaseRow> {
        self.mirror.leases.get(&*self.atlas.as_ref()?.lease_id(container))
    }

    pub fn worker(&self, index: u16) -> Option<&WorkerRow> {
        self.mirror.workers.get(self.worker_ids.get(&index)?)
    }

    /// The worker that is bringing back the entities of the dead one that had this index.
    pub fn restorer_of(&self, dead: u16) -> Option<&WorkerRow> {
        self.mirror
            .workers
            .values()
            .find(|row| row.care.restoring.iter().any(|casualty| casualty.index == dead))
    }

    pub fn index_of(&self, worker: &str) -> Option<u16> {
        self.mirror.workers.get(worker).map(|row| row.index)
    }

    pub fn has_gateway(&self, key: &GatewayKey) -> bool {
        self.mirror.gateways.get(&key.id).is_some_and(|row| row.incarnation == key.incarnation)
    }

    /// Takes a peer's word that a lease has moved, if that is newer than the ledger's. Returns whether it was.
    pub fn learn_holder(&mut self, container: ContainerRef, worker: u16, epoch: u64) -> bool {
        let Some(holder) = self.holders.get_mut(&container).filter(|holder| epoch > holder.epoch) else {
            return false;
        };
        *holder = Holder {
            worker: Some(worker),
            epoch,
            incoming: None,
            outgoing: holder.worker.filter(|old| *old != worker),
        };
        true
    }

    pub fn apply_snapshot(&mut self, snapshot: Snapshot) -> Vec<Shift> {
        self.apply(self.mirror.changes_to(snapshot))
    }

    pub fn apply(&mut self, changes: Vec<Change>) -> Vec<Shift> {
        let (mut shifts, mut leases) = (Vec::new(), Vec::new());
        for change in changes {
            match &change {
                Change::World(spec) => match World::new(spec) {
                    Ok(world) => {
                        let statics = world.containers().iter().map(|container| &container.id);
                        let runtime = self.mirror.leases.values().filter(|row| row.runtime.is_some());
                        leases.extend(statics.chain(runtime.map(|row| &row.container)).cloned());
                        self.holders.clear();
                        match &mut self.atlas {
                            Some(atlas) => Arc::make_mut(atlas).rebase(world.into()),
                            None => self.atlas = Some(Atlas::new(world.into()).into()),
                        }
                        shifts.push(Shift::World);
                    }
                    Err(error) => tracing::error!(%error, "the published world cannot be loaded"),
                },
                Change::Worker(row) => {
                    self.retire_worker(&row.id, Some(row.incarnation), &mut shifts);
                    // A snapshot can list the new holder of an index before the replaced row of the old one.
                    if self.worker_ids.insert(row.index, row.id.clone()).is_some_and(|old| old != row.id) {
                        shifts.push(Shift::WorkerGone(row.index));
                    }
                    shifts.push(Shift::Worker(row.index));
                }
                Change::WorkerGone(id) => self.retire_worker(id, None, &mut shifts),
                Change::Gateway(row) => self.retire_gateway(&row.id, Some(row.incarnation), &mut shifts),
                Change::GatewayGone(id) => self.retire_gateway(id, None, &mut shifts),
                Change::Lease(LeaseRow { container, .. }) | Change::LeaseGone(container) => {
                    leases.push(container.clone());
                }
                Change::Scope(ScopeRow { key, .. }) | Change::ScopeGone(key) => {
                    shifts.push(Shift::Scope(key.clone()))
                }
                Change::Version(_) => {}
            }
            self.mirror.apply(change);
        }
        self.chart(&leases);
        // Last, because a lease can name a worker whose row comes after it.
        shifts.extend(leases.iter().filter_map(|id| self.resolve_lease(id)).map(Shift::Lease));
        shifts.extend(leases.iter().filter_map(|id| self.resolve_interior(id)).map(Shift::Interior));
        shifts
    }

    fn retire_worker(&mut self, id: &str, unless: Option<u32>, shifts: &mut Vec<Shift>) {
        if let Some(row) = self.mirror.workers.get(id).filter(|row| Some(row.incarnation) != unless)
            && self.worker_ids.get(&row.index) == Some(&row.id)
        {
            self.worker_ids.remove(&row.index);
            shifts.push(Shift::WorkerGone(row.index));
        }
    }

    fn retire_gateway(&self, id: &str, unless: Option<u32>, shifts: &mut Vec<Shift>) {
        let row = self.mirror.gateways.get(id).filter(|row| Some(row.incarnation) != unless);
        shifts.extend(
            row.map(|row| Shift::GatewayGone(GatewayKey { id: id.into(), incarnation: row.incarnation })),
        );
    }

    fn resolve_interior(&mut self, id: &str) -> Option<u64> {
        let carrier = carrier_of(id)?;
        match self.mirror.leases.get(id).and_then(|row| self.index_of(row.owner.as_ref()?)) {
            Some(worker) => self.interiors.insert(carrier, worker),
            None => self.interiors.remove(&carrier),
        };
        Some(carrier)
    }

    /// Adds and removes runtime containers, each after its parent.
    fn chart(&mut self, leases: &[String]) {
        let Some(atlas) = &mut self.atlas else { return };
        let mut added = Vec::new();
        for (lease, id) in leases.iter().filter_map(|lease| Some((lease, runtime_id_of(lease)?))) {
            let (spec, container) = (
                self.mirror.leases.get(lease).and_then(|row| row.runtime.as_deref()),
                ContainerRef::Runtime(id),
            );
            if atlas.is_live(container) && atlas.spec(container) != spec {
                Arc::make_mut(atlas).remove(id);
            }
            added.extend(spec.filter(|_| !atlas.is_live(container)));
        }
        let mut waiting = usize::MAX;
        while added.len() < std::mem::replace(&mut waiting, added.len()) {
            added.retain(|spec| Arc::make_mut(atlas).insert(spec).is_err());
        }
        for spec in added {
            tracing::error!(
                scope = spec.scope,
                name = spec.name(),
                "a runtime container does not fit the world"
            );
        }
    }

    fn resolve_lease(&mut self, id: &str) -> Option<ContainerRef> {
        let container = self.atlas.as_ref()?.find(id)?;
        let Some(row) = self.mirror.leases.get(id) else {
            self.holders.remove(&container);
            return Some(container);
        };
        let index = |worker: Option<&str>| self.index_of(worker?);
        let during = |state, worker: &Option<String>| index(worker.as_deref().filter(|_| row.state == state));
        let (worker, epoch) = row.holder();
        let holder = Holder {
            worker: index(worker),
            epoch,
            incoming: during(LeaseState::Assigning, &row.target),
            outgoing: during(LeaseState::Draining, &row.owner),
        };
        let held = self.holders.entry(container).or_default();
        if holder.epoch >= held.epoch || holder.worker.is_none() {
            *held = holder;
        }
        Some(container)
    }
}
