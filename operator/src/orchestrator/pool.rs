//! One step for one pool: size it, place its containers, and start or stop workers to match.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use foldhash::fast::FixedState;
use nebula_api::{Holdings, LeaseRow, LeaseState, Mirror, WorkerRow, carrier_of};
use nebula_planner::{Balance, Cause, Goal, Owner, Placement, Plan, Planner, Problem, Worker};
use nebula_world::ContainerIndex;

use super::fleet::{Fleet, Need};
use super::interiors::Interiors;
use super::lodging::{self, Lodgers};
use super::meter::Meter;
use super::moves::Moves;
use super::sizing::{Attendance, Sizing};
use super::{Action, Desired, DesiredPool, Note, PoolState, Subject, Terrain, explain};
use crate::resources::ContainerLeaseSpec;

/// How long the first placement waits for workers that are about to be ready, to save moving it at once.
const GATHER_FOR: Duration = Duration::from_secs(2);
/// How long a draining worker waits for its replacement, when its containers would overload the others.
const DRAIN_PATIENCE: Duration = Duration::from_secs(10);
/// A rollout lets each new worker run its containers for this long before it goes on.
const CALM_AFTER: Duration = Duration::from_secs(2);

/// A container with its row and its lease, which are looked up once a step.
pub(super) struct Leased<'a> {
    pub index: ContainerIndex,
    pub row: &'a LeaseRow,
    pub wish: Option<&'a ContainerLeaseSpec>,
}

impl Leased<'_> {
    pub fn is_held(&self) -> bool {
        self.wish.is_some_and(|wish| wish.hold)
    }
}

/// What one step of one pool works with.
pub(super) struct Pass<'a> {
    pub now: Instant,
    pub attendance: Attendance,
    pub name: &'a str,
    pub wish: &'a DesiredPool,

    pub desired: &'a Desired,
    pub mirror: &'a Mirror,
    pub holdings: &'a Holdings,
    pub lodgers: &'a Lodgers,
    pub terrain: Option<&'a Terrain>,
    /// In the world's order.
    pub containers: &'a [Leased<'a>],
    pub meter: &'a mut Meter,
    pub moves: &'a mut Moves,
    pub fleet: &'a mut Fleet,
    pub actions: &'a mut Vec<Action>,
}

impl<'a> Pass<'a> {
    pub fn pool_of(&self, worker: Option<&str>) -> Option<&'a str> {
        self.desired.pool_of(self.mirror, worker)
    }

    fn row(&self, container: ContainerIndex) -> &'a LeaseRow {
        self.containers[self.containers.partition_point(|leased| leased.index < container)].row
    }

    fn rows(&self) -> impl Iterator<Item = &'a LeaseRow> + use<'a> {
        self.containers.iter().map(|leased| leased.row)
    }
}

/// A pool's registered workers, in the planner's order, and where its containers are heading.
pub(super) struct Roster<'a> {
    pub members: Vec<Member<'a>>,
    owners: Vec<Owner>,
}

pub(super) struct Member<'a> {
    pub row: &'a WorkerRow,
    pub containers: Vec<ContainerIndex>,
    /// The leases that it has on the inside of carriers.
    pub interiors: Vec<&'a str>,
    /// It is giving or receiving a container.
    pub in_move: bool,
    pub leaving: bool,
    pub outdated: bool,
}

impl Member<'_> {
    pub fn is_holder(&self) -> bool {
        !self.leaving && !self.containers.is_empty()
    }

    /// It runs interiors and nothing else.
    fn is_host(&self) -> bool {
        !self.leaving && self.containers.is_empty() && !self.interiors.is_empty()
    }

    pub fn is_spare(&self) -> bool {
        !self.leaving && self.containers.is_empty() && self.interiors.is_empty()
    }
}

impl<'a> Roster<'a> {
    fn new(pass: &Pass<'a>) -> Self {
        let rows = pass.mirror.workers.values().filter(|row| row.pool == pass.name && row.ready);
        let member = |row: &'a WorkerRow| Member {
            row,
            containers: Vec::new(),
            interiors: Vec::new(),
            in_move: false,
            leaving: row.draining || pass.fleet.leaving_since(&row.id).is_some(),
            outdated: pass.fleet.is_outdated(&row.id, pass.wish),
        };
        let mut members: Vec<Member> = rows.map(member).collect();
        // One that has only idle runtime containers is a spare to the planner, and the first to be used.
        members.sort_by_cached_key(|member| {
            (member.outdated, pass.lodgers.count_on(&member.row.id) == 0, member.row.index)
        });
        let positions: HashMap<&str, usize, FixedState> =
            members.iter().map(|member| member.row.id.as_str()).zip(0..).collect();

        for row in pass.mirror.lasting_leases().filter(|row| carrier_of(&row.container).is_some()) {
            if let Some(&position) = row.owner.as_deref().and_then(|owner| positions.get(owner)) {
                members[position].interiors.push(&row.container);
            }
        }

        let mut owner = |&Leased { index, row, .. }: &Leased| {
            let Some(destination) = pass.moves.destination(row) else { return Owner::Nobody };
            if pass.moves.is_moving(row) {
                let involved = [Some(destination), row.owner.as_deref()].into_iter().flatten();
                involved.filter_map(|id| positions.get(id)).for_each(|&at| members[at].in_move = true);
            }
            let Some(&position) = positions.get(destination) else { return Owner::Foreign };
            members[position].containers.push(index);
            Owner::Worker(position)
        };
        let owners = pass.containers.iter().map(&mut owner).collect();
        Self { members, owners }
    }

    pub fn holders(&self) -> usize {
        self.members.iter().filter(|member| member.is_holder()).count()
    }

    pub fn hosts(&self) -> usize {
        self.members.iter().filter(|member| member.is_host()).count()
    }

    fn problem(&self, pass: &mut Pass, overloaded: &[(usize, f64)]) -> Problem {
        let groups = pass.meter.cohesion.groups(pass.now);
        // The planner knows nothing of interiors, so it is kept off their workers while it has others.
        let spares_hosts = self.holders() > 0;
        let placement = |(leased, &owner): (&Leased, &Owner)| Placement {
            container: leased.index,
            owner,
            cost_ms: pass.meter.cost_ms(leased.index),
            dedicated: leased.wish.is_some_and(|wish| wish.dedicated),
            hold: leased.is_held() || pass.moves.is_manual(&leased.row.container),
            group: groups.get(&leased.index).copied(),
        };
        let worker = |member: &Member| Worker {
            leaving: member.leaving || (spares_hosts && member.is_host()),
            outdated: member.outdated,
            overloaded: false,
        };
        let mut workers: Vec<Worker> = self.members.iter().map(worker).collect();
        overloaded.iter().for_each(|&(position, _)| workers[position].overloaded = true);
        Problem {
            containers: pass.containers.iter().zip(&self.owners).map(placement).collect(),
            workers,
            sites: pass.terrain.map(Terrain::sites).unwrap_or_default(),
            crossings: self.members.iter().flat_map(|member| pass.meter.crossings(&member.row.id)).collect(),
        }
    }
}

#[derive(Default)]
pub(super) struct Pool {
    pub sizing: Sizing,
    /// The workers that idle runtime containers belong on.
    pub hosts: BTreeSet<String>,
    emptying: BTreeSet<Option<String>>,
    interiors: Interiors,
    wish: Option<DesiredPool>,
    /// While a person's moves are respected: when the last was made, and how many holders they left.
    by_hand: Option<(Instant, usize)>,
    gathering_since: Option<Instant>,
    moved_at: Option<Instant>,
}

impl Pool {
    pub fn step(&mut self, pass: &mut Pass) -> PoolState {
        let roster = Roster::new(pass);
        let is_occupied =
            |member: &&Member| !member.containers.is_empty() || pass.lodgers.count_on(&member.row.id) > 0;
        let occupied = roster.members.iter().filter(is_occupied).count();
        self.notice_manual_moves(pass, &roster, occupied);
        if roster.members.iter().any(|member| member.in_move) {
            self.moved_at = Some(pass.now);
        }

        let survey = self.sizing.survey(pass, &roster);
        let problem = roster.problem(pass, survey.as_ref().map_or(&[], |survey| &survey.overloaded));
        let planner = pass.terrain.map(|terrain| Planner::new(&terrain.map, &problem));
        self.sizing.follow_spec(pass, occupied, planner.as_ref().map_or(0, Planner::fewest_workers));

        let mut plan = Plan::default();
        if let Some(planner) = &planner {
            let by_hand = self.by_hand.is_some();
            let for_load =
                survey.and_then(|survey| self.sizing.decide(pass, &roster, &survey, planner, by_hand));
            if let (Some((_, holders)), Some(_)) = (&mut self.by_hand, for_load) {
                *holders = self.sizing.workers();
            }
            if !self.is_gathering(pass, &roster) {
                plan = self.place(pass, &roster, planner, for_load);
                self.request_moves(pass, &roster, &plan);
                let hosts = if self.wanted() == 0 {
                    Vec::new()
                } else {
                    lodging::hosts(pass, &roster, &plan, self.wanted())
                };
                lodging::rehouse(pass, &hosts, &mut self.emptying);
                self.hosts = hosts.into_iter().map(String::from).collect();
            }
        }
        if plan.moves.is_empty() && !pass.wish.frozen {
            self.interiors.step(pass, &roster);
        }
        self.staff(pass, &plan, self.interiors.hosts(pass.now, &roster))
    }

    fn wanted(&self) -> usize {
        self.by_hand.map_or(self.sizing.workers(), |(_, holders)| holders)
    }

    fn is_calm(&self, now: Instant) -> bool {
        self.moved_at.is_none_or(|at| now - at >= CALM_AFTER)
    }

    /// After `nebula-mesh move` the pool keeps the shape that it was given, until its spec changes.
    fn notice_manual_moves(&mut self, pass: &mut Pass, roster: &Roster, occupied: usize) {
        let edited = self.wish.as_ref().is_some_and(|wish| wish != pass.wish);
        if self.wish.is_none() || edited {
            self.wish = Some(pass.wish.clone());
        }
        // The template may have changed while another operator led.
        let rolling = self.by_hand.is_none()
            && self.moved_at.is_none()
            && roster.members.iter().any(|member| member.outdated);
        if edited || rolling {
            pass.rows().for_each(|row| pass.moves.overrule_manual(&row.container));
        }
        let latest = pass.rows().filter_map(|row| pass.moves.manual_since(&row.container)).max();
        match (latest, self.by_hand) {
            (None, _) => self.by_hand = None,
            (Some(latest), Some((known, _))) if latest <= known => {}
            (Some(latest), _) => {
                self.by_hand = Some((latest, occupied));
                self.sizing.adopt(pass, occupied);
            }
        }
    }

    fn is_gathering(&mut self, pass: &Pass, roster: &Roster) -> bool {
        let unplaced = roster.owners.iter().all(|owner| *owner == Owner::Nobody);
        let ready = roster.members.iter().filter(|member| member.is_spare()).count();
        // Containers that have had an owner have players waiting.
        let never_placed = pass.rows().all(|row| row.epoch == 0);
        if !(unplaced && never_placed && (1..self.wanted().min(pass.containers.len())).contains(&ready)) {
            self.gathering_since = None;
            return false;
        }
        pass.now - *self.gathering_since.get_or_insert(pass.now) < GATHER_FOR
    }

    fn place(&mut self, pass: &Pass, roster: &Roster, planner: &Planner, for_load: Option<Balance>) -> Plan {
        let autoscaling = pass.wish.spec.autoscaling.as_ref();
        let workers = self.wanted();
        let short = roster.holders() < workers.min(planner.most_workers());
        let has_spare = roster.members.iter().any(Member::is_spare);
        let replacing = roster.owners.iter().any(|owner| match owner {
            Owner::Worker(position) => roster.members[*position].leaving,
            Owner::Nobody | Owner::Foreign => true,
        });
        let balance = match for_load {
            Some(balance) => balance,
            None if short && has_spare && (!replacing || roster.holders() == 0) => {
                self.sizing.rebalance_reason.clone_from(&self.sizing.reason);
                autoscaling.map_or(Balance::Even, |autoscaling| autoscaling.policy().balance())
            }
            None => Balance::Leave,
        };
        let mut plan = planner.place(Goal { workers, balance, roll: self.is_calm(pass.now) });

        let target_ms = pass.wish.spec.target_ms();
        if short && !has_spare && plan.heaviest_receiver_ms() > target_ms {
            plan.moves.retain(|step| {
                let Owner::Worker(from) = step.from else { return true };
                let since = pass.fleet.leaving_since(&roster.members[from].row.id);
                step.cause != Cause::Drain || since.is_none_or(|since| pass.now - since >= DRAIN_PATIENCE)
            });
        }
        plan
    }

    fn request_moves(&mut self, pass: &mut Pass, roster: &Roster, plan: &Plan) {
        let mut decisions: BTreeMap<(Cause, String, &str), Vec<&LeaseRow>> = BTreeMap::new();
        for step in &plan.moves {
            let row = pass.row(step.container);
            // A handover cannot be redirected. The next step after it plans again.
            let from = pass.moves.destination(row).unwrap_or_default();
            if row.state != LeaseState::Draining && !pass.fleet.has_exited(from) {
                decisions
                    .entry((step.cause, from.to_owned(), &roster.members[step.to].row.id))
                    .or_default()
                    .push(row);
            }
        }
        for ((cause, from, to), rows) in decisions {
            self.moved_at = Some(pass.now);
            let is_unready = pass.mirror.workers.get(&from).is_some_and(|row| !row.ready);
            let (reason, why) = explain::moved(cause, &from, is_unready, pass.name, &self.sizing);
            let way = if from.is_empty() { format!("to {to}") } else { format!("from {from} to {to}") };
            let mut note = |subject, what: &str| {
                let message = format!("{what} {way}: {why}");
                pass.actions.push(Action::Note(Note { subject, reason, message, warning: false }));
            };
            for (subject, is_runtime) in [(Subject::Pool(pass.name.into()), false), (Subject::Runtime, true)]
            {
                let of_kind = rows.iter().filter(|row| row.runtime.is_some() == is_runtime);
                let ids: Vec<&str> = of_kind.map(|row| row.container.as_str()).collect();
                if !ids.is_empty() {
                    note(subject, &explain::list(&ids));
                }
            }
            // A world's first placement is told once, on the pool.
            for row in rows.iter().filter(|row| row.epoch > 0 && row.runtime.is_none()) {
                note(Subject::Container(row.container.clone()), &row.container);
            }
            rows.into_iter().for_each(|row| pass.moves.request(row, to, why.clone()));
        }
    }

    /// Starts and stops instances for the placement as it will be, and reports.
    fn staff(&mut self, pass: &mut Pass, plan: &Plan, hosts: usize) -> PoolState {
        let (mirror, wish) = (pass.mirror, pass.wish);
        let busy = pass.moves.busy_workers(pass.holdings);
        // Holds, interiors and a person's moves can keep more workers busy than the pool asks for.
        let holders = self.sizing.workers().max(plan.holders + hosts);
        let total = if self.wanted() == 0 { 0 } else { holders } + wish.spec.warm as usize;
        if !wish.frozen {
            if self.wanted() == 0 {
                pass.fleet.dismiss(pass.now, pass.name, &busy, pass.actions);
            }
            let need = Need { pool: pass.name, wish, total, busy: &busy, calm: self.is_calm(pass.now) };
            pass.fleet.resize(pass.now, &need, mirror, pass.actions);
        }

        let is_leaving = |row: &&WorkerRow| row.draining || pass.fleet.leaving_since(&row.id).is_some();
        let (draining, staying): (Vec<_>, Vec<_>) =
            mirror.workers.values().filter(|row| row.pool == pass.name).partition(is_leaving);
        let (active, warm): (Vec<&WorkerRow>, Vec<_>) =
            staying.into_iter().filter(|row| row.ready).partition(|row| busy.contains(row.id.as_str()));
        let is_ready = |id: &str| mirror.workers.get(id).is_some_and(|row| row.ready);
        let serving = || pass.fleet.serving(pass.name);
        let outdated = serving().filter(|instance| pass.fleet.is_outdated(&instance.id, wish)).count();
        let staffed = active.len() + warm.len() >= total;
        let at_rest = pass
            .rows()
            .filter(|row| row.runtime.is_none())
            .all(|row| row.owner.is_some() && !pass.moves.is_moving(row));
        let is_held_back = |leased: &&Leased| {
            leased.is_held()
                && leased.row.owner.as_ref().is_some_and(|owner| pass.fleet.is_outdated(owner, wish))
        };
        let is_current = |row: &&WorkerRow| row.pool == pass.name && !pass.fleet.is_outdated(&row.id, wish);
        PoolState {
            incompatible: mirror.workers.values().filter(is_current).find_map(|row| row.incompatible.clone()),
            asleep: wish.spec.autoscaling.is_some() && self.wanted() == 0,
            desired: self.sizing.workers(),
            reason: self.sizing.reason.clone(),
            warm: warm.len(),
            starting: serving().filter(|instance| !is_ready(&instance.id)).count(),
            draining: draining.len(),
            outdated,
            settled: staffed && (at_rest || self.wanted() == 0),
            trouble: pass.fleet.trouble(pass.name, wish).filter(|_| !staffed || outdated > 0),
            held: pass.containers.iter().find(is_held_back).map(|leased| leased.row.container.clone()),
            limit: self.sizing.limit(pass.now),
            signal: self.sizing.signal.clone(),
            crowded: plan.crowded.iter().map(|&container| pass.row(container).container.clone()).collect(),
            active: active.into_iter().map(|row| row.id.clone()).collect(),
        }
    }
}
