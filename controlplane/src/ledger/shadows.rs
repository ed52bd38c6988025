//! Choosing each worker's shadow, and appointing a dead worker's restorer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use nebula_api::WorkerRow;
use nebula_api::recovery::{Care, CareReport, Casualty};
use nebula_wire::Now;

use super::{Cause, Ledger, Life, Member, Role};

/// One spare cannot take the copies of a whole large pool.
const MAX_WARDS: usize = 4;
/// A complaint counts when it is made twice running, about a worker that is itself being heard.
const HEARD_LATELY: Duration = Duration::from_millis(400);
/// One bad machine causes many complaints, which end with its verdict.
const SEVERANCE_PAUSE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Complaints {
    /// The indexes that each worker could not reach at its last heartbeat.
    last: BTreeMap<String, Vec<u16>>,
    quiet_until: Option<Instant>,
}

struct Candidate<'a> {
    row: &'a WorkerRow,
    is_busy: bool,
    wards: usize,
}

impl Ledger {
    pub(super) fn hear_care(&mut self, now: Now, id: &str, report: CareReport) {
        let row = self.rows.workers[id].clone();
        let mut care = Care { port: report.port, ..row.care.clone() };
        care.restoring.retain(|casualty| !report.restored.contains(&casualty.index));
        let has_copy = |worker: &mut String| report.copied_to.contains(worker);
        if let Some(lapsed) = care.shadow.take_if(|shadow| !has_copy(shadow)) {
            care.next_shadow.get_or_insert(lapsed);
        }
        care.shadow = care.next_shadow.take_if(has_copy).or(care.shadow);
        let is_done = care.restoring.len() < row.care.restoring.len();
        self.update_worker(WorkerRow { care, ..row });
        if is_done {
            self.answer_held_locates();
        }
        self.hear_complaint(now, id, report.unreachable);
    }

    pub(super) fn is_restoring(&self) -> bool {
        self.rows.workers.values().any(|row| !row.care.restoring.is_empty())
    }

    /// Gives each worker the best shadow that has room: on another machine if there is one, and then a spare.
    /// The one that it has serves until the next has a whole copy.
    pub(super) fn review_shadows(&mut self) {
        let holders = self.holdings.workers().filter(|(_, holding)| holding.owned + holding.incoming > 0);
        let busy: BTreeSet<&str> = holders.map(|(worker, _)| worker).collect();
        // The choice compares each worker with every other.
        let duties = Some(self.rows.workers.keys().map(|id| busy.contains(id.as_str())).collect());
        if self.shadows_chosen_for == duties {
            return;
        }
        self.shadows_chosen_for = duties;
        let chosen = |row: &WorkerRow| row.care.next_shadow.as_ref().or(row.care.shadow.as_ref()).cloned();
        let rows = || self.rows.workers.values().filter(|row| row.care.port.is_some());
        let fit = rows().filter(|row| row.ready && !row.draining);
        let mut fit: Vec<Candidate> =
            fit.map(|row| Candidate { row, is_busy: busy.contains(row.id.as_str()), wards: 0 }).collect();
        let place = |fit: &[Candidate], id: &String| fit.binary_search_by_key(&id, |it| &it.row.id).ok();
        for shadow in rows().filter_map(chosen) {
            place(&fit, &shadow).into_iter().for_each(|at| fit[at].wards += 1);
        }

        let mut updates = Vec::new();
        for row in rows() {
            let (current, is_busy) =
                (chosen(row).and_then(|id| place(&fit, &id)), busy.contains(row.id.as_str()));
            let rank = |at: &usize| {
                let (other, is_current) = (&fit[*at], current == Some(*at));
                let is_full = other.wards >= MAX_WARDS + usize::from(is_current);
                let is_neighbour = row.node.is_some() && other.row.node == row.node;
                // A spare has nothing to lose yet, so it leaves other spares to those who have.
                (is_full, is_neighbour, other.is_busy == is_busy, !is_current, other.wards)
            };
            let others =
                (0..fit.len()).filter(|at| fit[*at].row.index != row.index && fit[*at].row.pool == row.pool);
            let best = others.min_by_key(rank);
            current.into_iter().for_each(|old| fit[old].wards -= 1);
            best.into_iter().for_each(|new| fit[new].wards += 1);
            let best = best.map(|at| fit[at].row.id.clone());
            if best != chosen(row) {
                // With nobody to follow it, a draining shadow is let go.
                let shadow = row.care.shadow.clone().filter(|_| best.is_some());
                let next_shadow = best.filter(|best| shadow.as_ref() != Some(best));
                updates.push(WorkerRow {
                    care: Care { shadow, next_shadow, ..row.care.clone() },
                    ..row.clone()
                });
            }
        }
        updates.into_iter().for_each(|row| self.update_worker(row));
    }

    /// After a worker's row has gone. Returns its shadow, if it died and had one.
    pub(super) fn appoint_restorer(&mut self, dead: &WorkerRow, cause: Cause) -> Option<String> {
        let bereaved = self.rows.workers.values().filter_map(|row| {
            let living = |shadow: &Option<String>| shadow.clone().filter(|id| *id != dead.id);
            let care = Care {
                shadow: living(&row.care.shadow),
                next_shadow: living(&row.care.next_shadow),
                ..row.care.clone()
            };
            (care != row.care).then(|| WorkerRow { care, ..row.clone() })
        });
        bereaved.collect::<Vec<_>>().into_iter().for_each(|row| self.update_worker(row));
        self.complaints.last.remove(&dead.id);

        // Even if it left of its own accord or has no copy, someone must see to the entities that were on their way to it.
        let shadow = dead
            .care
            .shadow
            .as_ref()
            .filter(|_| cause != Cause::Left)
            .and_then(|id| self.rows.workers.get(id));
        let able = self.rows.workers.values().filter(|row| row.care.port.is_some());
        let stand_in = able.min_by_key(|row| (row.draining, row.pool != dead.pool, self.is_absent(&row.id)));
        let mut restorer = shadow.or(stand_in).filter(|_| dead.care.port.is_some())?.clone();
        let casualty =
            Casualty { index: dead.index, incarnation: dead.incarnation, was_ward: shadow.is_some() };
        tracing::info!(worker = dead.id, restorer = restorer.id, has_copy = casualty.was_ward, "restoring");
        restorer.care.restoring.push(casualty);
        let id = restorer.id.clone();
        self.update_worker(restorer);
        casualty.was_ward.then_some(id)
    }

    /// Two live workers that cannot reach each other hold up every handover between them, so one of them goes: the
    /// one that more have trouble with, then one whose copy the cut has not held up, and then the one with fewer leases.
    fn hear_complaint(&mut self, now: Now, id: &str, unreachable: Vec<u16>) {
        let before = self.complaints.last.insert(id.to_owned(), unreachable.clone()).unwrap_or_default();
        let is_heard = |row: &&WorkerRow| {
            let heard = self.lives.get(&Member::new(Role::Worker, &row.id)).and_then(Life::heard);
            heard.is_some_and(|heard| now.mono < heard + HEARD_LATELY)
        };
        let is_accused = |row: &&WorkerRow| unreachable.contains(&row.index) && before.contains(&row.index);
        if unreachable.is_empty()
            || self.config.is_patient
            || self.complaints.quiet_until.is_some_and(|until| now.mono < until)
        {
            return;
        }
        let Some(accused) = self.rows.workers.values().filter(is_accused).find(is_heard) else { return };
        let blame = |row: &&WorkerRow| {
            let by = self.complaints.last.get(&row.id).map_or(0, Vec::len);
            let against =
                self.complaints.last.values().filter(|indexes| indexes.contains(&row.index)).count();
            let leases = self.holdings.of(&row.id).owned;
            let is_copied =
                row.care.shadow.as_ref().is_some_and(|shadow| shadow != id && *shadow != accused.id);
            (by + against, is_copied, std::cmp::Reverse(leases), row.index)
        };
        let ends = [accused, &self.rows.workers[id]];
        let culprit =
            Member::new(Role::Worker, &ends.into_iter().max_by_key(blame).expect("there are two").id);
        self.complaints.quiet_until = Some(now.mono + SEVERANCE_PAUSE);
        self.remove(now, &culprit, Cause::Severed);
    }
}
