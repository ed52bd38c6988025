//! The ledger as the tick path needs it: by container index and worker index.

use std::collections::BTreeMap;
use std::sync::Arc;

use nebula_api::{Change, LeaseRow, LeaseState, Mirror, Snapshot, WorkerRow, carrier_of};
use nebula_wire::mesh::GatewayKey;
use nebula_world::{ContainerIndex, World};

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
    Lease(ContainerIndex),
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
    world: Option<Arc<World>>,
    holders: Vec<Holder>,
    interiors: BTreeMap<u64, u16>,
    worker_ids: BTreeMap<u16, String>,
}

impl Topology {
    pub fn mirror(&self) -> &Mirror {
        &self.mirror
    }

    #[inline]
    pub fn world(&self) -> Option<&Arc<World>> {
        self.world.as_ref()
    }

    #[inline]
    pub fn holder(&self, container: ContainerIndex) -> Holder {
        self.holders.get(usize::from(container)).copied().unwrap_or_default()
    }

    /// The worker that simulates the riders of `carrier`, if they are leased apart from it.
    #[inline]
    pub fn interior(&self, carrier: u64) -> Option<u16> {
        self.interiors.get(&carrier).copied()
    }

    pub fn interiors(&self) -> impl Iterator<Item = (u64, u16)> {
        self.interiors.iter().map(|(carrier, worker)| (*carrier, *worker))
    }

    pub fn lease(&self, container: ContainerIndex) -> Option<&LeaseRow> {
        self.mirror.leases.get(&self.world.as_ref()?.containers().get(usize::from(container))?.id)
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
    pub fn learn_holder(&mut self, container: ContainerIndex, worker: u16, epoch: u64) -> bool {
        let Some(holder) = self.holders.get_mut(usize::from(container)).filter(|holder| epoch > holder.epoch)
        else {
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
                        leases.extend(world.containers().iter().map(|container| container.id.clone()));
                        self.holders = vec![Holder::default(); world.containers().len()];
                        self.world = Some(Arc::new(world));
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
                Change::Version(_) => {}
            }
            self.mirror.apply(change);
        }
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

    fn resolve_lease(&mut self, id: &str) -> Option<ContainerIndex> {
        let container = self.world.as_ref()?.index_of(id)?;
        let index = |worker: Option<&str>| self.index_of(worker?);
        let holder = self.mirror.leases.get(id).map_or_else(Holder::default, |row| {
            let (worker, epoch) = row.holder();
            let during =
                |state, worker: &Option<String>| index(worker.as_deref().filter(|_| row.state == state));
            let incoming = during(LeaseState::Assigning, &row.target);
            Holder {
                worker: index(worker),
                epoch,
                incoming,
                outgoing: during(LeaseState::Draining, &row.owner),
            }
        });
        let held = &mut self.holders[usize::from(container)];
        if holder.epoch >= held.epoch || holder.worker.is_none() {
            *held = holder;
        }
        Some(container)
    }
}
