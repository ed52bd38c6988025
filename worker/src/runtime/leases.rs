//! The worker's part in its leases: seeding them, and each stage of a move.

use std::collections::{BTreeMap, BTreeSet};

use nebula_api::{LeaseState, LeaseStep, ToLedger};
use nebula_wire::{ContainerRef, Now, Tick};

use super::retirement::Emptying;
use super::{Entity, Worker};
use crate::stage::Vantage;

/// The least time that a lease spends assigning, in which gateways link to its target and subscribe.
const WARM_UP_TICKS: i64 = 6;
/// In a larger pool, a spare dials the others when it is chosen.
const MAX_SPARE_LINKS: usize = 32;

/// A lease row that asks something of this worker.
struct Duty {
    since: Tick,
    is_move: bool,
    /// The courier message whose receipt completes the stage.
    barrier: Option<u64>,
    /// Done, and said so since the last heartbeat. It is said again until the row changes.
    reported: bool,
}

#[derive(Default)]
pub(crate) struct Leases {
    /// The containers whose row names this worker.
    mine: BTreeSet<ContainerRef>,
    duties: BTreeMap<ContainerRef, Duty>,
    /// Seeded here, though the ledger does not say so yet.
    pub(super) seeded: BTreeSet<ContainerRef>,
    pub(super) emptying: BTreeMap<ContainerRef, Emptying>,
}

impl Leases {
    pub fn count(&self) -> usize {
        self.mine.len()
    }

    pub fn has_moves(&self) -> bool {
        self.duties.values().any(|duty| duty.is_move)
    }

    pub fn repeat_reports(&mut self) {
        self.duties.values_mut().for_each(|duty| duty.reported = false);
    }
}

impl Worker {
    pub(super) fn on_lease_changed(&mut self, container: ContainerRef) {
        self.hand_off_links(container);
        self.note_content_of(container);
        let row = self.topology.lease(container);
        let (is_retiring, is_gone) = (row.is_some_and(|row| row.retiring), row.is_none());
        if is_retiring || is_gone {
            self.renew_wishes(container);
        }
        if let ContainerRef::Runtime(id) = container
            && self.topology.holder(container).worker != Some(self.links.me.index)
        {
            self.forget_wake(&nebula_world::runtime_lease(id));
        }
        let (leases, me) = (&mut self.leases, Some(&self.config.id));
        leases.duties.remove(&container);
        if !is_retiring {
            leases.emptying.remove(&container);
        }
        // Runtime containers come and go by the thousand.
        let is_static = matches!(container, ContainerRef::Static(_));
        let Some(row) = self
            .topology
            .lease(container)
            .filter(|row| row.owner.as_ref() == me || row.target.as_ref() == me)
        else {
            leases.seeded.remove(&container);
            if leases.mine.remove(&container) && is_static {
                let row = self.topology.lease(container);
                tracing::info!(
                    container = row.map(|row| &row.container),
                    epoch = row.map(|row| row.epoch),
                    "gave up a lease"
                );
            }
            return;
        };
        if is_static {
            tracing::info!(
                container = row.container,
                epoch = row.epoch,
                state = row.state.as_str(),
                owner = row.owner,
                "lease"
            );
        }
        leases.mine.insert(container);
        if row.seeded {
            leases.seeded.remove(&container);
        }
        let is_move = row.state != LeaseState::Active;
        if is_move || !row.seeded || row.retiring {
            leases
                .duties
                .insert(container, Duty { since: self.tick, is_move, barrier: None, reported: false });
        }
    }

    /// Loads the content around the leases, and keeps links to the workers that an entity here could be handed to or,
    /// on a spare, could come from. Runtime containers count only while something is in them.
    pub(super) fn link_to_neighbours(&mut self, now: Now) {
        let Some(world) = self.topology.atlas().cloned() else { return };
        let statics = self.leases.mine.range(..ContainerRef::Runtime(0));
        let mut around = BTreeSet::new();
        for &container in statics.chain(&self.load.occupied) {
            world.neighbours(container, |other| _ = around.insert(other));
        }
        self.tend_contents(&around, &world);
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
        let open: Vec<ContainerRef> = open.collect();
        let Some(world) = self.topology.atlas().cloned().filter(|_| !open.is_empty()) else { return };
        let unfinished = if self.leases.has_moves() { self.unfinished_containers() } else { BTreeSet::new() };
        let is_retiring = |it: &ContainerRef| {
            self.topology.lease(*it).is_some_and(|row| row.retiring && row.state == LeaseState::Active)
        };
        let mut retiring = self.occupants_of(open.iter().copied().filter(is_retiring), &world);
        for container in open {
            let report = match retiring.remove(&container) {
                Some(occupants) => self.retire(now, container, occupants, &world).map(ToLedger::Place),
                None => self.do_duty(now, container, unfinished.contains(&container)),
            };
            if let Some(report) = report {
                self.to_ledger.push_back(report);
                self.leases.duties.entry(container).and_modify(|duty| duty.reported = true);
            }
        }
    }

    /// The moving containers that hold an entity which is yet to be copied, or yet to be handed over.
    fn unfinished_containers(&self) -> BTreeSet<ContainerRef> {
        let Some(world) = self.topology.atlas() else { return BTreeSet::new() };
        let vantage = Vantage { entities: &self.entities, world, tick: self.tick };
        let stays = |entity: &Entity| {
            entity.ties.stay.follows
                || vantage
                    .carriers(entity.body.container)
                    .any(|(it, _)| self.topology.interior(it.id).is_some())
        };
        let waiting = self.entities.owned.values().filter(|entity| !stays(entity)).filter_map(|entity| {
            let container = vantage.find_root(entity.body.container)?;
            let holder = self.topology.holder(container);
            let lacks_ghost =
                |target| self.config.safeguards.prewarm && entity.ties.band.workers().all(|it| it != target);
            (holder.outgoing.is_some() || holder.incoming.is_some_and(lacks_ghost)).then_some(container)
        });
        waiting.collect()
    }

    /// Returns what to tell the ledger, once there is something.
    fn do_duty(&mut self, now: Now, container: ContainerRef, unfinished: bool) -> Option<ToLedger> {
        let row = self.topology.lease(container)?.clone();
        let is_owner = row.owner.as_ref() == Some(&self.config.id);
        if !self.is_loaded(self.topology.atlas()?.get(container)?) {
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
    pub(super) fn has_seeded(&self, container: ContainerRef) -> bool {
        let owned = self.topology.lease(container).filter(|row| row.owner.as_ref() == Some(&self.config.id));
        owned.is_some_and(|row| row.seeded || self.leases.seeded.contains(&container))
    }

    /// Returns whether it is done.
    fn seed(&mut self, container: ContainerRef) -> bool {
        if let Some(world) = self.topology.atlas().cloned()
            && !self.leases.seeded.contains(&container)
            && self.seed_once(container, &world)
        {
            self.leases.seeded.insert(container);
        }
        self.leases.seeded.contains(&container)
    }
}
