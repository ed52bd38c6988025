//! The lease rules.

use std::collections::BTreeSet;
use std::time::Instant;

use nebula_api::{Change, LeaseRow, LeaseState, LeaseStep, carrier_of};
use nebula_world::{World, WorldSpec};

use super::{Ledger, Refusal};

/// What has been reported of a lease in `assigning`.
#[derive(Clone, Copy, Default)]
pub(super) struct Steps {
    prepared: bool,
    copied: bool,
}

impl Ledger {
    /// Starts a move that a person asked for. Asking again changes nothing.
    pub fn move_container(&mut self, container: &str, worker: &str) -> Result<(), Refusal> {
        self.assign(container, None, worker, "moved by request".to_owned())
    }

    pub(super) fn set_world(&mut self, now: Instant, world: WorldSpec) {
        if self.rows.world.as_ref() == Some(&world) {
            return;
        }
        let checked = match World::new(&world) {
            Ok(checked) => checked,
            Err(error) => return tracing::error!(%error, "ignoring a world that is not valid"),
        };
        // The operator checks this too, but a scope may have been activated since.
        if let Some(Err(error)) =
            self.places.atlas.as_ref().map(|live| self.rows.check_keeps_places(live.world(), &checked))
        {
            return tracing::warn!(%error, "ignoring an edit of the world");
        }
        let containers: BTreeSet<String> = checked.containers().iter().map(|it| it.id.clone()).collect();
        tracing::info!(containers = containers.len(), "publishing the world");
        for lease in
            self.leases_where(|lease| lease.runtime.is_none() && !containers.contains(&lease.container))
        {
            // Should the container come back, its epochs must not start over.
            self.floors.epoch = self.floors.epoch.max(lease.holder().1 + 1);
            self.steps.remove(&lease.container);
            self.change(Change::LeaseGone(lease.container));
        }
        self.change(Change::World(world));
        for container in containers {
            if !self.rows.leases.contains_key(&container) {
                self.change(Change::Lease(LeaseRow {
                    container,
                    owner: None,
                    target: None,
                    epoch: 0,
                    state: LeaseState::Orphaned,
                    seeded: false,
                    reason: "not placed yet".to_owned(),
                    manual: false,
                    quarantined: false,
                    runtime: None,
                    retiring: false,
                }));
            }
        }
        self.survey_places(now);
    }

    /// An operator names the epoch that it decided at. A person does not.
    pub(super) fn assign(
        &mut self,
        container: &str,
        decided_at: Option<u64>,
        worker: &str,
        reason: String,
    ) -> Result<(), Refusal> {
        if carrier_of(container).is_some() {
            return self.lease_interior(container, decided_at, worker, reason);
        }
        let unknown = |kind, id| Refusal::Unknown(format!("there is no {kind} {id:?}"));
        let lease = self.rows.leases.get(container).ok_or_else(|| unknown("container", container))?;
        let target = self.rows.workers.get(worker).ok_or_else(|| unknown("worker", worker))?;
        let conflict = |message| Err(Refusal::Conflict(message));
        if decided_at.is_some_and(|epoch| epoch != lease.epoch) {
            return conflict(format!("{container} is now at epoch {}", lease.epoch));
        }
        if lease.retiring {
            return conflict(format!("{container} is being retired"));
        }
        let manual = decided_at.is_none();
        if lease.quarantined && !manual {
            return conflict(format!("{container} is quarantined"));
        }
        if lease.target.as_ref().or(lease.owner.as_ref()) == Some(&target.id) {
            if manual && !lease.manual {
                self.change(Change::Lease(LeaseRow { reason, manual, ..lease.clone() }));
            }
            return Ok(());
        }
        if let (LeaseState::Draining, Some(other)) = (lease.state, &lease.target) {
            return conflict(format!("{container} is being handed to {other}; try again when it is there"));
        }
        let lease = LeaseRow { reason, manual, quarantined: false, ..lease.clone() };
        if lease.owner.as_ref() == Some(&target.id) {
            self.transition(LeaseRow { state: LeaseState::Active, target: None, ..lease });
        } else {
            self.check_can_lease(worker)?;
            // Rising to the floor now, rather than later, leaves the epoch alone while the move runs.
            let epoch = lease.epoch.max(self.floors.epoch);
            self.transition(LeaseRow {
                state: LeaseState::Assigning,
                target: Some(worker.to_owned()),
                epoch,
                ..lease
            });
        }
        Ok(())
    }

    pub(super) fn check_can_lease(&self, worker: &str) -> Result<(), Refusal> {
        let row = self.rows.workers.get(worker);
        let row = row.ok_or_else(|| Refusal::Unknown(format!("there is no worker {worker:?}")))?;
        let obstacle = match row.incompatible.clone().or_else(|| self.incompatibility(worker)) {
            _ if row.draining => "is draining".to_owned(),
            Some(clash) => format!("runs an incompatible build: {clash}"),
            None if !row.ready => "is still starting".to_owned(),
            None => return Ok(()),
        };
        Err(Refusal::Conflict(format!("{worker} {obstacle}")))
    }

    pub(super) fn lease_progress(
        &mut self,
        from: &str,
        container: &str,
        epoch: u64,
        target: &str,
        step: LeaseStep,
    ) {
        let Some(lease) = self.rows.leases.get(container) else { return };
        let concerned = from == target || lease.owner.as_deref() == Some(from);
        if !concerned || lease.epoch != epoch || lease.target.as_deref() != Some(target) {
            return;
        }
        match (lease.state, step) {
            (LeaseState::Assigning, LeaseStep::Prepared | LeaseStep::Copied) => {
                let steps = self.steps.entry(container.to_owned()).or_default();
                steps.prepared |= step == LeaseStep::Prepared;
                steps.copied |= step == LeaseStep::Copied;
                self.advance(container);
            }
            (LeaseState::Draining, LeaseStep::Released) => self.activate_target(lease.clone()),
            _ => {}
        }
    }

    pub(super) fn mark_seeded(&mut self, from: &str, container: &str) {
        // The lease may have moved on while the report was under way, taking the entities with it.
        let unseeded = self.rows.leases.get(container).filter(|lease| !lease.seeded && lease.owner.is_some());
        if let Some(lease) = unseeded {
            tracing::debug!(container, worker = from, "seeded");
            self.change(Change::Lease(LeaseRow { seeded: true, ..lease.clone() }));
        }
    }

    pub(super) fn settle_leases_of(&mut self, dead: &str, shadow: Option<&str>, reason: &str) {
        let is_dead = |worker: &Option<String>| worker.as_deref() == Some(dead);
        for lease in self.leases_where(|lease| is_dead(&lease.owner) || is_dead(&lease.target)) {
            let abandoned =
                LeaseRow { target: None, reason: reason.to_owned(), manual: false, ..lease.clone() };
            match (lease.state, is_dead(&lease.owner)) {
                (LeaseState::Active | LeaseState::Assigning, true) if shadow.is_some() => {
                    let reason = format!("{reason}, and its shadow took over");
                    self.activate_target(LeaseRow { target: shadow.map(String::from), reason, ..abandoned });
                }
                (LeaseState::Assigning, true) => {
                    self.change(Change::Lease(LeaseRow { owner: None, ..lease }))
                }
                (LeaseState::Draining, true) => self.activate_target(lease),
                (LeaseState::Draining, false) => {
                    let epoch = (lease.epoch + 2).max(self.floors.epoch);
                    self.transition(LeaseRow { state: LeaseState::Active, epoch, ..abandoned });
                }
                (_, false) if lease.owner.is_some() => {
                    self.transition(LeaseRow { state: LeaseState::Active, ..abandoned });
                }
                _ => self.transition(LeaseRow { state: LeaseState::Orphaned, owner: None, ..abandoned }),
            }
        }
        // With no owner left, every transient entity is gone, and the world starts afresh.
        if self.owners().next().is_none() {
            for lease in self.leases_where(|lease| lease.seeded) {
                self.change(Change::Lease(LeaseRow { seeded: false, ..lease }));
            }
        }
    }

    pub fn lease(&self, container: &str) -> Result<LeaseRow, Refusal> {
        let lease = self.rows.leases.get(container).cloned();
        lease.ok_or_else(|| Refusal::Unknown(format!("there is no container {container:?}")))
    }

    pub(super) fn advance_all(&mut self) {
        for container in self.steps.keys().cloned().collect::<Vec<_>>() {
            self.advance(&container);
        }
    }

    fn advance(&mut self, container: &str) {
        let (steps, lease) = (self.steps[container], &self.rows.leases[container]);
        if lease.owner.is_some() {
            if steps.prepared && steps.copied {
                let epoch = lease.epoch.max(self.floors.epoch);
                self.transition(LeaseRow { state: LeaseState::Draining, epoch, ..lease.clone() });
            }
        } else if steps.prepared && !(lease.seeded && self.every_owner_is_absent()) {
            self.activate_target(lease.clone());
        }
    }

    /// Then the whole mesh may have restarted. A new owner now would hide that, and leave the world unseeded.
    fn every_owner_is_absent(&self) -> bool {
        let mut owners = self.owners().peekable();
        owners.peek().is_some() && owners.all(|owner| self.is_absent(owner))
    }

    fn owners(&self) -> impl Iterator<Item = &str> {
        self.holdings.workers().filter(|(_, holding)| holding.owned > 0).map(|(worker, _)| worker)
    }

    fn activate_target(&mut self, lease: LeaseRow) {
        let epoch = (lease.epoch + 1).max(self.floors.epoch);
        self.transition(LeaseRow {
            state: LeaseState::Active,
            owner: lease.target.clone(),
            target: None,
            epoch,
            ..lease
        });
    }

    fn transition(&mut self, lease: LeaseRow) {
        tracing::debug!(
            container = lease.container,
            worker = lease.owner,
            target = lease.target,
            epoch = lease.epoch,
            reason = lease.reason,
            "a lease is {}",
            lease.state.as_str()
        );
        self.steps.remove(&lease.container);
        self.change(Change::Lease(lease));
    }

    /// Leaves out interiors.
    fn leases_where(&self, wanted: impl Fn(&LeaseRow) -> bool) -> Vec<LeaseRow> {
        self.rows
            .leases
            .values()
            .filter(|lease| wanted(lease) && carrier_of(&lease.container).is_none())
            .cloned()
            .collect()
    }
}
