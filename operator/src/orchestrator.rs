//! Decides how many workers run and which container goes where. It does no I/O and reads no clock.
//!
//! A shell passes on what the ledger's stream brings with [`Orchestrator::handle`], and calls
//! [`Orchestrator::step`] after that, after any other change, and at least every [`STEP_INTERVAL`]. Each step
//! looks at everything afresh. What is remembered in between only paces decisions, so a restart loses nothing.

mod cohesion;
mod explain;
mod fleet;
mod interiors;
mod lodging;
mod meter;
mod model;
mod moves;
mod pool;
mod sizing;
mod terrain;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use nebula_api::dashboard::Event;
use nebula_api::{
    Change, FromLedger, HEARTBEAT_INTERVAL, Holdings, Intent, LeaseRow, LinkEvent, Mirror, PoolReport,
    ToLedger,
};
use nebula_world::{Finding, Severity, World, WorldSpec};

use self::fleet::Fleet;
use self::lodging::Lodgers;
use self::meter::Meter;
pub use self::model::*;
use self::moves::Moves;
use self::pool::{Leased, Pass, Pool};
use self::sizing::Attendance;
use self::terrain::Terrain;

pub const STEP_INTERVAL: Duration = HEARTBEAT_INTERVAL;
/// The ledger ignores an intent that it cannot apply, so one that shows no effect is sent again after this.
const RESEND_AFTER: Duration = Duration::from_secs(1);

/// Keeps a status far below the API server's limit on an object.
const REPORTED_FINDINGS: usize = 100;

pub struct Orchestrator {
    id: String,
    mirror: Mirror,
    holdings: Holdings,
    lodgers: Lodgers,
    /// The leases whose worker a person chose.
    manual: BTreeSet<String>,
    /// The ledger's world, prepared for planning.
    terrain: Option<Terrain>,
    stream: Stream,
    /// Dropped with the leadership, because another operator may act in the meantime.
    term: Option<Term>,
    fleet: Fleet,
}

#[derive(Clone, Copy, PartialEq)]
enum Stream {
    Down,
    Unintroduced,
    Registered { heartbeat_at: Instant, has_snapshot: bool },
}

#[derive(Default)]
struct Term {
    meter: Meter,
    moves: Moves,
    pools: BTreeMap<String, Pool>,
    /// The desired world, and what the validator says of it.
    reviewed: Option<(WorldSpec, Vec<Finding>)>,
    world_sent_at: Option<Instant>,
    published: Option<Vec<PoolReport>>,
    hosts: BTreeSet<String>,
    /// Why the desired world does not fit the scopes that are in use, and when that was found.
    misfit: Option<(Instant, String)>,
    report: Option<Report>,
    attendance: Option<Attendance>,
}

impl Orchestrator {
    /// `seed` chooses the names of instances.
    pub fn new(id: &str, seed: u64) -> Self {
        let fleet = Fleet::new(seed);
        Self {
            id: id.into(),
            mirror: Mirror::default(),
            holdings: Holdings::default(),
            lodgers: Lodgers::default(),
            manual: BTreeSet::new(),
            terrain: None,
            stream: Stream::Down,
            term: None,
            fleet,
        }
    }

    pub fn mirror(&self) -> &Mirror {
        &self.mirror
    }

    pub fn holdings(&self) -> &Holdings {
        &self.holdings
    }

    /// Whether a runtime container is moving or has no owner, so that the next step should not wait.
    pub fn has_runtime_work(&self) -> bool {
        !self.lodgers.are_settled()
    }

    /// `None` unless this operator leads.
    pub fn report(&self) -> Option<&Report> {
        self.term.as_ref()?.report.as_ref()
    }

    pub fn handle(&mut self, now: Instant, event: LinkEvent) {
        match event {
            LinkEvent::Up => (self.stream, self.term) = (Stream::Unintroduced, None),
            LinkEvent::Down => (self.stream, self.term) = (Stream::Down, None),
            LinkEvent::Message(FromLedger::Snapshot(snapshot)) => {
                self.mirror.changes_to(snapshot).into_iter().for_each(|change| self.apply(now, change));
                if let Stream::Registered { has_snapshot, .. } = &mut self.stream {
                    *has_snapshot = true;
                }
            }
            LinkEvent::Message(FromLedger::Changes(changes)) => {
                changes.into_iter().for_each(|change| self.apply(now, change));
            }
            LinkEvent::Message(FromLedger::Leading) => {
                self.term = Some(Term::default());
                self.fleet.forgive();
            }
            LinkEvent::Message(FromLedger::Load(loads)) => {
                if let (Some(term), Some(terrain)) = (&mut self.term, &mut self.terrain) {
                    let known =
                        loads.into_iter().filter(|load| self.mirror.workers.contains_key(&load.worker));
                    known.for_each(|load| term.meter.record(now, terrain, &self.mirror, load));
                }
            }
            LinkEvent::Message(FromLedger::Occupied) => {
                self.term.iter_mut().for_each(|term| term.attendance = Some(Attendance::PlayersAt(now)));
            }
            LinkEvent::Message(_) => {}
        }
    }

    /// The answer to a pool's Prometheus query, or why there is none.
    pub fn handle_prometheus(&mut self, now: Instant, pool: &str, answer: Result<Vec<Series>, String>) {
        if let Some(pool) = self.term.as_mut().and_then(|term| term.pools.get_mut(pool)) {
            pool.sizing.record_answer(now, answer);
        }
    }

    pub fn handle_start_failure(&mut self, id: &str, failure: StartFailure) {
        self.fleet.refused(id, failure);
    }

    pub fn step(&mut self, now: Instant, desired: &Desired, instances: &[Instance]) -> Vec<Action> {
        let mut actions = Vec::new();
        self.keep_stream(now, &mut actions);
        let (Some(term), Stream::Registered { has_snapshot: true, .. }) = (&mut self.term, self.stream)
        else {
            return actions;
        };
        let mirror = &self.mirror;
        let live = self.terrain.as_ref().map(Terrain::world);
        let world = term.publish_world(now, desired.world.as_ref(), mirror, live, &mut actions);
        term.moves.observe(now, mirror, &self.manual, desired);
        if let Some(terrain) = &mut self.terrain {
            // A person's choice is the planner's to respect, however idle the container.
            self.manual
                .iter()
                .filter(|id| term.moves.is_manual(id))
                .for_each(|id| _ = terrain.admit(now, mirror, id));
            terrain.release_quiet(now);
        }
        self.fleet.observe(now, instances, mirror, desired, &mut actions);

        let containers = by_pool(self.terrain.as_ref(), desired, mirror, &term.moves);
        term.pools.retain(|name, _| desired.pools.contains_key(name));
        let mut pools = BTreeMap::new();
        for (name, wish) in &desired.pools {
            let mut pass = Pass {
                now,
                attendance: *term.attendance.get_or_insert(Attendance::NobodySince(now)),
                name,
                wish,
                desired,
                mirror,
                holdings: &self.holdings,
                lodgers: &self.lodgers,
                terrain: self.terrain.as_ref(),
                containers: containers.get(name.as_str()).map_or(&[], Vec::as_slice),
                meter: &mut term.meter,
                moves: &mut term.moves,
                fleet: &mut self.fleet,
                actions: &mut actions,
            };
            pools.insert(name.clone(), term.pools.entry(name.clone()).or_default().step(&mut pass));
        }
        self.fleet.dismiss_poolless(now, &self.holdings, desired, &mut actions);
        let hosts = desired.pool_for(None).map(|pool| &term.pools[pool].hosts);
        if let Some(hosts) = hosts.filter(|hosts| **hosts != term.hosts) {
            term.hosts.clone_from(hosts);
            actions.push(Action::Send(ToLedger::Intent(Intent::Hosts(hosts.clone()))));
        }
        explain_decisions(&mut actions);
        term.moves.send(now, &mut actions);
        term.publish_pools(desired, &pools, &mut actions);
        let findings = term.reviewed.iter().flat_map(|(_, findings)| findings).take(REPORTED_FINDINGS);
        term.report = Some(Report { world, findings: findings.cloned().collect(), pools });
        actions
    }

    fn keep_stream(&mut self, now: Instant, actions: &mut Vec<Action>) {
        match &mut self.stream {
            Stream::Down => {}
            Stream::Unintroduced => {
                actions.push(Action::Send(ToLedger::RegisterOperator { id: self.id.clone() }));
                self.stream = Stream::Registered { heartbeat_at: now, has_snapshot: false };
            }
            // Half the interval, so that a step that comes a moment early does not skip a beat.
            Stream::Registered { heartbeat_at, .. } if now - *heartbeat_at >= HEARTBEAT_INTERVAL / 2 => {
                actions.push(Action::Send(ToLedger::OperatorHeartbeat));
                *heartbeat_at = now;
            }
            Stream::Registered { .. } => {}
        }
    }

    fn apply(&mut self, now: Instant, change: Change) {
        if let Change::World(spec) = &change {
            // The measurements name runtime containers by indexes that the new terrain does not know.
            if let Some(term) =
                self.term.as_mut().filter(|_| self.terrain.as_ref().is_some_and(Terrain::has_runtime))
            {
                term.meter = Meter::default();
            }
            self.terrain = World::new(spec).ok().map(Terrain::new);
        }
        if let Some(term) = &mut self.term {
            term.meter.note_change(now, &self.mirror, self.terrain.as_ref(), &change);
        }
        if let Change::Lease(LeaseRow { container, .. }) | Change::LeaseGone(container) = &change {
            let (old, new) = (
                self.mirror.leases.get(container),
                if let Change::Lease(new) = &change { Some(new) } else { None },
            );
            self.holdings.replace(old, new);
            self.lodgers.replace(old, new);
            match new.is_some_and(|row| row.manual) {
                true => self.manual.insert(container.clone()),
                false => self.manual.remove(container),
            };
            self.terrain.iter_mut().filter(|_| new.is_none()).for_each(|terrain| terrain.remove(container));
        }
        self.mirror.apply(change);
    }
}

/// Tells the ledger what this step has decided, which the dashboard shows.
fn explain_decisions(actions: &mut Vec<Action>) {
    let event = |action: &Action| {
        let Action::Note(Note { subject, reason, message, warning }) = action else { return None };
        let message = match subject {
            Subject::Pool(pool) => format!("pool {pool}: {message}"),
            Subject::Runtime => message.clone(),
            Subject::Container(_) => return None,
        };
        Some(Event { reason: (*reason).to_owned(), message, warning: *warning })
    };
    let events: Vec<Event> = actions.iter().filter_map(event).collect();
    if !events.is_empty() {
        actions.push(Action::Send(ToLedger::Intent(Intent::Explain(events))));
    }
}

fn by_pool<'a>(
    terrain: Option<&Terrain>,
    desired: &'a Desired,
    mirror: &'a Mirror,
    moves: &Moves,
) -> BTreeMap<&'a str, Vec<Leased<'a>>> {
    let mut pools: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (index, id) in terrain.into_iter().flat_map(Terrain::leases) {
        let Some(row) = mirror.leases.get(id).filter(|row| !row.quarantined && !row.retiring) else {
            continue;
        };
        if row.runtime.is_some() {
            let pool = desired.pool_of(mirror, moves.destination(row));
            pool.into_iter()
                .for_each(|pool| pools.entry(pool).or_default().push(Leased { index, row, wish: None }));
            continue;
        }
        let leased = Leased { index, row, wish: desired.leases.get(id) };
        // A container that must stay on its worker counts in that worker's pool, whichever its lease names.
        let stays = leased.is_held() || moves.is_manual(id);
        let worker = stays.then(|| mirror.workers.get(moves.destination(row)?)).flatten();
        let present = worker.filter(|worker| !worker.draining && desired.pools.contains_key(&worker.pool));
        if let Some(pool) =
            present.map(|worker| worker.pool.as_str()).or_else(|| desired.pool_for(leased.wish))
        {
            pools.entry(pool).or_default().push(leased);
        }
    }
    pools
}

impl Term {
    fn publish_world(
        &mut self,
        now: Instant,
        world: Option<&WorldSpec>,
        mirror: &Mirror,
        in_use: Option<&World>,
        actions: &mut Vec<Action>,
    ) -> WorldState {
        let is_edited = self.reviewed.take_if(|(reviewed, _)| Some(&*reviewed) != world).is_some();
        self.misfit.take_if(|(at, _)| is_edited || now - *at >= RESEND_AFTER);
        let Some(world) = world else { return WorldState::Missing };
        let (_, findings) = self.reviewed.get_or_insert_with(|| (world.clone(), world.review()));
        if mirror.world.as_ref() == Some(world) {
            self.world_sent_at = None;
            return WorldState::Live;
        }
        if let Some(error) = findings.first().filter(|finding| finding.severity == Severity::Error) {
            return WorldState::Invalid(format!("{}: {}", error.field, error.message));
        }
        // With no worker there is no entity, and so nothing that names a container by its index.
        let live = mirror.world.as_ref().filter(|_| !mirror.workers.is_empty());
        if let Some(Err(error)) = live.map(|live| world.check_follows(live)) {
            return WorldState::Incompatible(format!("{error}, or scale every WorkerPool to zero first"));
        }
        if let (Some(live), None, true) = (in_use, &self.misfit, mirror.runtime_leases().next().is_some()) {
            let misfit =
                World::new(world).ok().and_then(|edited| mirror.check_keeps_places(live, &edited).err());
            self.misfit = misfit.map(|misfit| (now, misfit));
        }
        if let Some((_, misfit)) = &self.misfit {
            return WorldState::Incompatible(misfit.clone());
        }
        if self.world_sent_at.is_none_or(|sent| now - sent >= RESEND_AFTER) {
            self.world_sent_at = Some(now);
            actions.push(Action::Send(ToLedger::Intent(Intent::SetWorld(world.clone()))));
        }
        WorldState::Publishing
    }

    fn publish_pools(
        &mut self,
        desired: &Desired,
        pools: &BTreeMap<String, PoolState>,
        actions: &mut Vec<Action>,
    ) {
        let report = |(name, state): (&String, &PoolState)| PoolReport {
            name: name.clone(),
            workers: state.desired as u32,
            warm: desired.pools[name].spec.warm,
            target_ms: desired.pools[name].spec.target_ms(),
            reason: state.reason.clone(),
        };
        let reports: Vec<PoolReport> = pools.iter().map(report).collect();
        if self.published.as_ref() != Some(&reports) {
            self.published = Some(reports.clone());
            actions.push(Action::Send(ToLedger::Intent(Intent::Pools(reports))));
        }
    }
}
