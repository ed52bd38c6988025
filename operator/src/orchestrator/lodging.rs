//! Runtime containers that cost their worker nothing. There may be a hundred thousand, so the planner never sees
//! them: they stay where they are while that worker stays in use, and otherwise move to one that does.

use std::collections::{BTreeMap, BTreeSet};

use nebula_api::{LeaseRow, LeaseState};
use nebula_planner::Plan;

use super::pool::{Pass, Roster};
use super::{Action, Note, Subject};

/// Keeps the drain of a worker with thousands from swamping the others.
const MOST_MOVING: usize = 256;

/// The runtime leases that can be moved, kept up as they change.
#[derive(Default)]
pub(super) struct Lodgers {
    /// By the worker that each is on or is going to: its scope and its id.
    by_worker: BTreeMap<Option<String>, BTreeSet<(String, String)>>,
    moving: usize,
}

impl Lodgers {
    pub fn replace(&mut self, old: Option<&LeaseRow>, new: Option<&LeaseRow>) {
        let entry = |row: &LeaseRow| {
            let spec = row.runtime.as_ref().filter(|_| !row.retiring && !row.quarantined)?;
            let worker = row.target.as_ref().or(row.owner.as_ref()).cloned();
            Some((worker, (spec.scope.clone(), row.container.clone()), usize::from(row.target.is_some())))
        };
        if let Some((worker, lodger, moving)) = old.and_then(entry) {
            self.moving -= moving;
            let lodgers = self.by_worker.get_mut(&worker).expect("it was entered");
            lodgers.remove(&lodger);
            if lodgers.is_empty() {
                self.by_worker.remove(&worker);
            }
        }
        if let Some((worker, lodger, moving)) = new.and_then(entry) {
            self.moving += moving;
            self.by_worker.entry(worker).or_default().insert(lodger);
        }
    }

    pub fn count_on(&self, worker: &str) -> usize {
        self.by_worker.get(&Some(worker.to_owned())).map_or(0, BTreeSet::len)
    }

    pub fn are_settled(&self) -> bool {
        self.moving == 0 && !self.by_worker.contains_key(&None)
    }
}

/// The workers that should have them: those that the plan uses, and as many more as the pool is to have.
pub(super) fn hosts<'a>(pass: &Pass, roster: &Roster<'a>, plan: &Plan, wanted: usize) -> Vec<&'a str> {
    let dedicated = pass.containers.iter().filter(|leased| leased.wish.is_some_and(|wish| wish.dedicated));
    let reserved: BTreeSet<&str> =
        dedicated.filter_map(|leased| pass.moves.destination(leased.row)).collect();
    let staying = roster.members.iter().zip(&plan.loads_ms).filter(|(member, _)| !member.leaving);
    let (used, unused): (Vec<_>, Vec<_>) = staying.partition(|(_, load_ms)| **load_ms > 0.0);
    let more = unused.into_iter().filter(|(member, _)| member.interiors.is_empty());
    let more: Vec<_> = more.take(wanted.saturating_sub(used.len())).collect();
    let all = used.into_iter().chain(more).map(|(member, _)| member.row.id.as_str());
    let (dedicated, shared): (Vec<&str>, Vec<&str>) = all.partition(|id| reserved.contains(id));
    if shared.is_empty() { dedicated } else { shared }
}

/// Moves the next of those that are not on a host. What moves together of one scope stays together.
/// `leaving` has the workers whose emptying has been told of.
pub(super) fn rehouse(pass: &mut Pass, hosts: &[&str], leaving: &mut BTreeSet<Option<String>>) {
    let (mirror, lodgers) = (pass.mirror, pass.lodgers);
    leaving.retain(|from| {
        lodgers.by_worker.contains_key(from) && !from.as_deref().is_some_and(|from| hosts.contains(&from))
    });
    let mut room = MOST_MOVING.saturating_sub(lodgers.moving + pass.moves.unanswered());
    let mut counts: Vec<(usize, &str)> = hosts.iter().map(|host| (lodgers.count_on(host), *host)).collect();
    for (from, lodgers) in &lodgers.by_worker {
        let from = from.as_deref();
        if from.is_some_and(|from| hosts.contains(&from) || pass.fleet.has_exited(from))
            || pass.pool_of(from) != Some(pass.name)
        {
            continue;
        }
        let is_free = |row: &&LeaseRow| {
            let is_planned = pass.terrain.is_some_and(|terrain| terrain.index_of(&row.container).is_some());
            !is_planned && row.state != LeaseState::Draining && pass.moves.destination(row) == from
        };
        let free = lodgers.iter().map(|(_, id)| &mirror.leases[id]).filter(is_free);
        let rows: Vec<&LeaseRow> = free.take(room).collect();
        room -= rows.len();
        let (reason, why) = match from {
            Some(from) => ("Drained", format!("{from} is no longer to hold it")),
            None => ("Placed", "it had no owner".to_owned()),
        };
        let scope = |row: &LeaseRow| row.runtime.as_ref().map(|spec| spec.scope.clone());
        for together in rows.chunk_by(|a, b| scope(a) == scope(b)) {
            let Some((count, host)) = counts.iter_mut().min() else { return };
            *count += together.len();
            together.iter().for_each(|row| pass.moves.request(row, host, why.clone()));
        }
        if !rows.is_empty() && leaving.insert(from.map(String::from)) {
            let from = from.map_or("that had no owner".to_owned(), |from| format!("from {from}"));
            let (subject, message) =
                (Subject::Runtime, format!("{} runtime containers {from}", lodgers.len()));
            pass.actions.push(Action::Note(Note { subject, reason, message, warning: false }));
        }
    }
}
