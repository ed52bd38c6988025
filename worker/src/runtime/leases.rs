//! The worker's part in its leases: seeding them, and each stage of a move.

use std::collections::{BTreeMap, BTreeSet};

use nebula_api::{LeaseState, LeaseStep, ToLedger};
use nebula_wire::{Now, Tick};
use nebula_world::ContainerIndex;

use super::{Entity, Worker};
use crate::stage::Vantage;

/// The least time that a lease spends assigning, in which gateways link to its target and subscribe.
const WARM_UP_TICKS: i64 = 6;
/// In a larger pool, a spare dials the others when it is chosen.
const MAX_SPARE_LINKS: usize = 32;

/// A lease row that asks something of this worker.
struct Duty {
    since: Tick,
    /// The courier message whose receipt completes the stage.
    barrier: Option<u64>,
    /// Done, and said so since the last heartbeat. It is said again until the row changes.
    reported: bool,
}

#[derive(Default)]
pub(crate) struct Leases {
    /// The containers whose row names this worker.
    mine: BTreeSet<ContainerIndex>,
    duties: BTreeMap<ContainerIndex, Duty>,
    /// Seeded here, though the ledger does not say so yet.
    seeded: BTreeSet<ContainerIndex>,
}

impl Leases {
    pub fn count(&self) -> usize {
        self.mine.len()
    }

    pub fn has_duties(&self) -> bool {
        !self.duties.is_empty()
    }

    pub fn repeat_reports(&mut self) {
        self.duties.values_mut().for_each(|duty| duty.reported = false);
    }
}

impl Worker {
    pub(super) fn on_lease_changed(&mut self, container: ContainerIndex) {
        let (leases, me) = (&mut self.leases, Some(&self.config.id));
        leases.duties.remove(&container);
        let Some(row) = self
            .topology
            .lease(container)
            .filter(|row| row.owner.as_ref() == me || row.target.as_ref() == me)
        else {
            leases.seeded.remove(&container);
            if leases.mine.remove(&container) {
                let row = self.topology.lease(container);
                tracing::info!(
                    container = row.map(|row| &row.container),
                    epoch = row.map(|row| row.epoch),
                    "gave up a lease"
                );
            }
            return;
        };
        tracing::info!(
            container = row.container,
            epoch = row.epoch,
            state = row.state.as_str(),
            owner = row.owner,
            "lease"
        );
        leases.mine.insert(container);
        if row.seeded {
            leases.seeded.remove(&container);
        }
        if row.state != LeaseState::Active || !row.seeded {
            leases.duties.insert(container, Duty { since: self.tick, barrier: None, reported: false });
        }
    }

    /// Loads the content around the leases, and keeps links to the workers that an entity here could be handed to or, on a spare, could come from.
    pub(super) fn link_to_neighbours(&mut self, now: Now) {
        let Some(world) = self.topology.world().cloned() else { return };
        let around = |container: &u16| {
            world.containers()[usize::from(*container)].neighbours.iter().copied().chain([*container])
        };
        let around: BTreeSet<ContainerIndex> = self.leases.mine.iter().flat_map(around).collect();
        if self.game.load_content.is_some() {
            // A shadow may get its wards' leases at any moment.
            let is_ward = |index| {
                self.topology
                    .worker(index)
                    .is_some_and(|row| row.care.shadow.as_ref() == Some(&self.config.id))
            };
            let all = 0..world.containers().len() as ContainerIndex;
            let of_wards =
                all.filter(|container| self.topology.holder(*container).worker.is_some_and(is_ward));
            self.tend_contents(&of_wards.chain(around.iter().copied()).collect(), &world);
        }
        let holders = around.iter().flat_map(|container| self.topology.holder(*container).workers());
        let is_spare = self.leases.mine.is_empty() && !self.is_draining();
        let pool =
            self.topology.mirror().workers.values().filter(|row| is_spare && row.pool == self.config.pool);
        let relieved = pool.map(|row| row.index).take(MAX_SPARE_LINKS);
        let workers: BTreeSet<u16> = holders.chain(relieved).chain(self.courier.awaited()).collect();
        for worker in workers {
            if worker != self.links.me.index {
                self.links.want(now, worker, &self.topology);
            }
        }
    }

    pub(super) fn tend_leases(&mut self, now: Now) {
        let open =
            self.leases.duties.iter().filter(|(_, duty)| !duty.reported).map(|(container, _)| *container);
        let open: Vec<ContainerIndex> = open.collect();
        if open.is_empty() {
            return;
        }
        let unfinished = self.unfinished_containers();
        for container in open {
            if let Some(report) = self.do_duty(now, container, unfinished.contains(&container)) {
                self.to_ledger.push_back(report);
                self.leases.duties.entry(container).and_modify(|duty| duty.reported = true);
            }
        }
    }

    /// The moving containers that hold an entity which is yet to be copied, or yet to be handed over.
    fn unfinished_containers(&self) -> BTreeSet<ContainerIndex> {
        let Some(world) = self.topology.world() else { return BTreeSet::new() };
        let vantage = Vantage { entities: &self.entities, world, tick: self.tick };
        let stays = |entity: &Entity| {
            entity.stay.follows
                || vantage
                    .carriers(entity.body.container)
                    .any(|(it, _)| self.topology.interior(it.id).is_some())
        };
        let waiting = self.entities.owned.values().filter(|entity| !stays(entity)).filter_map(|entity| {
            let container = vantage.find_root(entity.body.container)?;
            let holder = self.topology.holder(container);
            let lacks_ghost =
                |target| self.config.safeguards.prewarm && entity.band.workers().all(|it| it != target);
            (holder.outgoing.is_some() || holder.incoming.is_some_and(lacks_ghost)).then_some(container)
        });
        waiting.collect()
    }

    /// Returns what to tell the ledger, once there is something.
    fn do_duty(&mut self, now: Now, container: ContainerIndex, unfinished: bool) -> Option<ToLedger> {
        let row = self.topology.lease(container)?.clone();
        let is_owner = row.owner.as_ref() == Some(&self.config.id);
        if !self.is_loaded(&self.topology.world()?.containers()[usize::from(container)]) {
            return None;
        }
        if is_owner && !row.seeded {
            return self.seed(container).then_some(ToLedger::Seeded { container: row.container });
        }
        let other = if is_owner { &row.target } else { &row.owner };
        let other = other.as_deref().and_then(|worker| self.topology.index_of(worker));
        if other.is_some_and(|other| !self.links.want(now, other, &self.topology)) {
            return None;
        }
        let duty = self.leases.duties.get_mut(&container)?;
        let step = match (row.state, is_owner) {
            (LeaseState::Assigning, false) => LeaseStep::Prepared,
            (LeaseState::Assigning, true) if self.tick - duty.since >= WARM_UP_TICKS => LeaseStep::Copied,
            (LeaseState::Draining, true) => LeaseStep::Released,
            _ => return None,
        };
        if is_owner {
            let target = other?;
            if duty.barrier.is_none() && !unfinished {
                duty.barrier = self.courier.send(&mut self.links, target, &());
            }
            duty.barrier.filter(|barrier| self.courier.was_received(target, *barrier))?;
        }
        Some(ToLedger::LeaseProgress {
            container: row.container,
            epoch: row.epoch,
            target: row.target?,
            step,
        })
    }

    /// Whether this worker owns a container that has its first entities.
    pub(super) fn has_seeded(&self, container: ContainerIndex) -> bool {
        let owned = self.topology.lease(container).filter(|row| row.owner.as_ref() == Some(&self.config.id));
        owned.is_some_and(|row| row.seeded || self.leases.seeded.contains(&container))
    }

    /// Returns whether it is done.
    fn seed(&mut self, container: ContainerIndex) -> bool {
        if let Some(world) = self.topology.world().cloned()
            && !self.leases.seeded.contains(&container)
            && self.seed_once(&world.containers()[usize::from(container)], &world)
        {
            self.leases.seeded.insert(container);
        }
        self.leases.seeded.contains(&container)
    }
}
