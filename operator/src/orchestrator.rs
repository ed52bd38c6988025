//! Decides how many workers run and which container goes where. It does no I/O and reads no clock.
//!
//! A shell passes on what the ledger's stream brings with [`Orchestrator::handle`], and calls
//! [`Orchestrator::step`] after that, after any other change, and at least every [`STEP_INTERVAL`]. Each step
//! looks at everything afresh. What is remembered in between only paces decisions, so a restart loses nothing.

mod cohesion;
mod explain;
mod fleet;
mod interiors;
mod meter;
mod model;
mod moves;
mod pool;
mod sizing;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nebula_api::{Change, FromLedger, HEARTBEAT_INTERVAL, Intent, LinkEvent, Mirror, PoolReport, ToLedger};
use nebula_planner::Map;
use nebula_world::{Finding, Severity, World, WorldSpec};

use self::fleet::Fleet;
use self::meter::Meter;
pub use self::model::*;
use self::moves::Moves;
use self::pool::{Leased, Pass, Pool};
use self::sizing::Attendance;

pub const STEP_INTERVAL: Duration = HEARTBEAT_INTERVAL;
/// The ledger ignores an intent that it cannot apply, so one that shows no effect is sent again after this.
const RESEND_AFTER: Duration = Duration::from_secs(1);

/// Keeps a status far below the API server's limit on an object.
const REPORTED_FINDINGS: usize = 100;

pub struct Orchestrator {
    id: String,
    mirror: Mirror,
    /// The ledger's world, prepared for planning.
    terrain: Option<Terrain>,
    stream: Stream,
    /// Dropped with the leadership, because another operator may act in the meantime.
    term: Option<Term>,
    fleet: Fleet,
}

struct Terrain {
    world: World,
    map: Map,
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
            terrain: None,
            stream: Stream::Down,
            term: None,
            fleet,
        }
    }

    pub fn mirror(&self) -> &Mirror {
        &self.mirror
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
                if let (Some(term), Some(terrain)) = (&mut self.term, &self.terrain) {
                    let known =
                        loads.into_iter().filter(|load| self.mirror.workers.contains_key(&load.worker));
                    known.for_each(|load| term.meter.record(now, &terrain.world, &self.mirror, load));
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
        let world = term.publish_world(now, desired.world.as_ref(), mirror, &mut actions);
        term.moves.observe(now, mirror, desired);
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
                mirror,
                terrain: self.terrain.as_ref(),
                containers: containers.get(name.as_str()).map_or(&[], Vec::as_slice),
                meter: &mut term.meter,
                moves: &mut term.moves,
                fleet: &mut self.fleet,
                actions: &mut actions,
            };
            pools.insert(name.clone(), term.pools.entry(name.clone()).or_default().step(&mut pass));
        }
        self.fleet.dismiss_poolless(now, mirror, desired, &mut actions);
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
            self.terrain = World::new(spec).ok().map(|world| Terrain { map: Map::new(&world), world });
        }
        if let Some(term) = &mut self.term {
            term.meter.note_change(now, &self.mirror, &change);
        }
        self.mirror.apply(change);
    }
}

fn by_pool<'a>(
    terrain: Option<&Terrain>,
    desired: &'a Desired,
    mirror: &'a Mirror,
    moves: &Moves,
) -> BTreeMap<&'a str, Vec<Leased<'a>>> {
    let mut pools: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (container, index) in terrain.iter().flat_map(|terrain| terrain.world.containers().iter().zip(0..)) {
        let Some(row) = mirror.leases.get(&container.id).filter(|row| !row.quarantined) else { continue };
        let leased = Leased { index, row, wish: desired.leases.get(&container.id) };
        // A container that must stay on its worker counts in that worker's pool, whichever its lease names.
        let stays = leased.is_held() || moves.is_manual(&container.id);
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
        actions: &mut Vec<Action>,
    ) -> WorldState {
        self.reviewed.take_if(|(reviewed, _)| Some(&*reviewed) != world);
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
            reason: state.reason.clone(),
        };
        let reports: Vec<PoolReport> = pools.iter().map(report).collect();
        if self.published.as_ref() != Some(&reports) {
            self.published = Some(reports.clone());
            actions.push(Action::Send(ToLedger::Intent(Intent::Pools(reports))));
        }
    }
}
