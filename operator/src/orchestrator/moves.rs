//! Moves that the ledger does not show yet, and those that a person made.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use foldhash::fast::FixedState;
use nebula_api::{Holdings, Intent, LeaseRow, Mirror, ToLedger};

use super::{Action, Desired, RESEND_AFTER};
use crate::resources::ContainerLeaseSpec;

/// How long a person's choice of worker outranks the planner's.
const MANUAL_GRACE: Duration = Duration::from_secs(300);
/// Keeps a large placement from overflowing the stream's queue.
const MOST_UNANSWERED: usize = 256;

/// Only ever asked about one worker, so its order decides nothing.
pub(super) type Busy<'a> = HashSet<&'a str, FixedState>;

#[derive(Default)]
pub(super) struct Moves {
    pending: BTreeMap<String, Pending>,
    manual: BTreeMap<String, Manual>,
}

struct Pending {
    worker: String,
    reason: String,
    /// The row as it was when this was decided.
    epoch: u64,
    heading_for: Option<String>,
    sent_at: Option<Instant>,
}

struct Manual {
    worker: String,
    since: Instant,
    lease: Option<ContainerLeaseSpec>,
    respected: bool,
}

fn heading_for(row: &LeaseRow) -> Option<&String> {
    row.target.as_ref().or(row.owner.as_ref())
}

impl Moves {
    pub fn observe(&mut self, now: Instant, mirror: &Mirror, manual: &BTreeSet<String>, desired: &Desired) {
        self.pending.retain(|container, pending| {
            let unchanged = |row: &LeaseRow| {
                !row.retiring
                    && row.epoch == pending.epoch
                    && heading_for(row) == pending.heading_for.as_ref()
            };
            mirror.leases.get(container).is_some_and(unchanged)
                && mirror.workers.get(&pending.worker).is_some_and(|worker| !worker.draining)
                && pending.sent_at.is_none_or(|sent| now - sent < RESEND_AFTER)
        });

        self.manual.retain(|container, manual| {
            mirror
                .leases
                .get(container)
                .is_some_and(|row| row.manual && heading_for(row) == Some(&manual.worker))
        });
        for row in manual.iter().map(|id| &mirror.leases[id]) {
            let Some(worker) = heading_for(row) else { continue };
            let lease = desired.leases.get(&row.container);
            let first_seen =
                || Manual { worker: worker.clone(), since: now, lease: lease.cloned(), respected: true };
            let manual = self.manual.entry(row.container.clone()).or_insert_with(first_seen);
            manual.respected &= now - manual.since < MANUAL_GRACE && manual.lease.as_ref() == lease;
        }
    }

    /// The worker that will have the container once every move that was asked for is done.
    pub fn destination<'a>(&'a self, row: &'a LeaseRow) -> Option<&'a str> {
        self.pending
            .get(&row.container)
            .map(|pending| &pending.worker)
            .or(heading_for(row))
            .map(String::as_str)
    }

    /// The workers that hold a lease, or are to get one.
    pub fn busy_workers<'a>(&'a self, holdings: &'a Holdings) -> Busy<'a> {
        let named = holdings.workers().map(|(worker, _)| worker);
        named.chain(self.pending.values().map(|pending| pending.worker.as_str())).collect()
    }

    pub fn unanswered(&self) -> usize {
        self.pending.len()
    }

    pub fn is_moving(&self, row: &LeaseRow) -> bool {
        row.target.is_some() || self.pending.contains_key(&row.container)
    }

    /// When a person moved the container, if that is still to be respected.
    pub fn manual_since(&self, container: &str) -> Option<Instant> {
        self.manual.get(container).filter(|manual| manual.respected).map(|manual| manual.since)
    }

    pub fn is_manual(&self, container: &str) -> bool {
        self.manual_since(container).is_some()
    }

    pub fn overrule_manual(&mut self, container: &str) {
        if let Some(manual) = self.manual.get_mut(container) {
            manual.respected = false;
        }
    }

    pub fn request(&mut self, row: &LeaseRow, worker: &str, reason: String) {
        let heading_for = heading_for(row).cloned();
        let pending = Pending { worker: worker.into(), reason, epoch: row.epoch, heading_for, sent_at: None };
        self.pending.insert(row.container.clone(), pending);
    }

    pub fn send(&mut self, now: Instant, actions: &mut Vec<Action>) {
        let (sent, mut unsent): (Vec<_>, Vec<_>) =
            self.pending.iter_mut().partition(|(_, pending)| pending.sent_at.is_some());
        // Nobody simulates an orphan, so those go first.
        unsent.sort_by_key(|(_, pending)| pending.heading_for.is_some());
        for (container, pending) in unsent.into_iter().take(MOST_UNANSWERED.saturating_sub(sent.len())) {
            pending.sent_at = Some(now);
            actions.push(Action::Send(ToLedger::Intent(Intent::Assign {
                container: container.clone(),
                epoch: pending.epoch,
                worker: pending.worker.clone(),
                reason: pending.reason.clone(),
            })));
        }
    }
}
