//! Containers whose state kills one owner after another.
//!
//! A worker that dies just after it took a container on earns that container a strike. At the third in a row, the
//! container is withheld from everyone. A worker's containers fail over together, so the suspects are then let
//! out half at a time until the culprit stands alone. That one is tried again ever more rarely.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use nebula_api::{Change, LeaseRow, LeaseState, Mirror, carrier_of};

use super::{Ledger, Member, Role};

/// An owner that is still heard from this long after it took a container on has survived it.
const PROBATION: Duration = Duration::from_secs(2);
const STRIKES: u32 = 3;
/// The first and the longest wait before a culprit is tried again.
const RETRY: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(300));
/// A trial that no worker takes up holds back the next for no longer than this.
const TRIAL_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Quarantine {
    /// Containers whose owner has not survived them yet, and since when it has had them.
    probations: BTreeMap<String, Instant>,
    strikes: BTreeMap<String, u32>,
    /// Groups of suspects, which are let out one group at a time.
    waiting: VecDeque<(Instant, Vec<String>)>,
    on_trial: Option<(Instant, Vec<String>)>,
    retries: BTreeMap<String, u32>,
}

impl Quarantine {
    /// A new leader knows only which containers are withheld.
    pub fn resume(now: Instant, rows: &Mirror) -> Self {
        let withheld = rows.leases.values().filter(|row| row.quarantined);
        let suspects: Vec<String> = withheld.map(|row| row.container.clone()).collect();
        let strikes = suspects.iter().map(|id| (id.clone(), STRIKES)).collect();
        let waiting = (!suspects.is_empty()).then(|| (now + RETRY.0, suspects)).into_iter().collect();
        Self { strikes, waiting, ..Self::default() }
    }

    pub fn forget(&mut self, container: &str) {
        self.probations.remove(container);
        self.strikes.remove(container);
        self.retries.remove(container);
    }

    fn detain(&mut self, now: Instant, mut suspects: Vec<String>) {
        if let [culprit] = &suspects[..] {
            let retries = self.retries.entry(culprit.clone()).or_default();
            let wait = RETRY.0.saturating_mul(1 << (*retries).min(16)).min(RETRY.1);
            *retries += 1;
            self.waiting.push_back((now + wait, suspects));
        } else if !suspects.is_empty() {
            let second_half = suspects.split_off(suspects.len() / 2);
            self.waiting.extend([(now, suspects), (now, second_half)]);
        }
    }
}

impl Ledger {
    /// Before `row` replaces the lease that it names.
    pub(super) fn note_new_owner(&mut self, row: &LeaseRow) {
        let former = self.rows.leases.get(&row.container).and_then(|old| old.owner.as_ref());
        if row.owner.is_some() && former != row.owner.as_ref() && carrier_of(&row.container).is_none() {
            self.quarantine.probations.insert(row.container.clone(), self.last_timer);
        }
    }

    /// A worker has died. Withholds those of its containers for which that is the last strike.
    pub(super) fn strike_containers_of(&mut self, now: Instant, dead: &str) {
        let mut suspects = Vec::new();
        for (id, lease) in &self.rows.leases {
            if lease.owner.as_deref() == Some(dead) && self.quarantine.probations.remove(id).is_some() {
                let strikes = self.quarantine.strikes.entry(id.clone()).or_default();
                *strikes += 1;
                suspects.extend((*strikes >= STRIKES).then(|| id.clone()));
            }
        }
        for id in &suspects {
            let strikes = self.quarantine.strikes[id];
            let reason =
                format!("{strikes} owners in a row died just after taking it on, the last being {dead}");
            tracing::error!(container = id, "quarantined: {reason}");
            let lease = self.rows.leases[id].clone();
            let (state, epoch) = (LeaseState::Orphaned, lease.holder().1);
            let withheld = LeaseRow { owner: None, target: None, manual: false, quarantined: true, ..lease };
            self.steps.remove(id);
            self.change(Change::Lease(LeaseRow { state, epoch, reason, ..withheld }));
        }
        self.quarantine.detain(now, suspects);
    }

    pub(super) fn review_quarantine(&mut self, now: Instant) {
        let Quarantine { probations, strikes, retries, waiting, on_trial } = &mut self.quarantine;
        probations.retain(|id, since| {
            let Some(owner) = self.rows.leases.get(id).and_then(|lease| lease.owner.as_ref()) else {
                return false;
            };
            let heard = self.lives.get(&Member::new(Role::Worker, owner)).and_then(|life| life.heard());
            let has_survived = heard.is_some_and(|heard| heard >= *since + PROBATION);
            if has_survived {
                strikes.remove(id);
                retries.remove(id);
            }
            !has_survived
        });

        let is_withheld = |id: &String| self.rows.leases.get(id).is_some_and(|lease| lease.quarantined);
        on_trial.take_if(|(since, group)| {
            now - *since > TRIAL_PATIENCE
                || group.iter().all(|id| is_withheld(id) || !strikes.contains_key(id))
        });
        let next = waiting.iter().position(|(due, _)| on_trial.is_none() && *due <= now);
        let Some((_, mut group)) = next.and_then(|next| waiting.remove(next)) else { return };
        group.retain(is_withheld);
        *on_trial = Some((now, group.clone()));
        for id in group {
            let reason = "let out of quarantine on trial".to_owned();
            self.change(Change::Lease(LeaseRow {
                quarantined: false,
                reason,
                ..self.rows.leases[&id].clone()
            }));
        }
    }
}
