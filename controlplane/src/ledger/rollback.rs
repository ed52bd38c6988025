//! Catching up after the store has gone backwards, as a promoted replica or a restored backup has.
//!
//! Every watcher holds a whole copy of the rows, with the version of the commit that last changed them. A process
//! that comes back shows its copy before it registers. If that is newer than what the store had, the leader takes
//! it over, and so learns of the lost registrations, moves and verdicts at once.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nebula_api::{Change, KnownVersions, LeaseRow, Mirror, Snapshot};
use nebula_wire::Now;

use super::floors::first_version;
use super::{Cause, Ledger, Life, Member, Places, Role, interior_of};

/// For how long after an election a copy is believed. Whoever comes later has been declared dead.
const MEMORY: Duration = Duration::from_secs(60);

pub(super) struct Past {
    /// The newest version of an earlier leader's that is known.
    known: u64,
    /// This leader's versions count up from here.
    first_own: u64,
    closes_at: Instant,
    /// What this leader has itself seen of each incarnation.
    fates: BTreeMap<(Member, u32), Fate>,
    rollbacks: u64,
    pub has_gone_backwards: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Started,
    Ended(Cause),
}

impl Past {
    pub fn new(now: Now, saved_version: u64) -> Self {
        let first_own = first_version(saved_version, now.wall);
        Self {
            known: saved_version,
            first_own,
            closes_at: now.mono + MEMORY,
            fates: BTreeMap::new(),
            rollbacks: 0,
            has_gone_backwards: false,
        }
    }

    pub fn version_after(&self, version: u64) -> u64 {
        (version + 1).max(self.first_own)
    }

    pub fn note(&mut self, now: Now, member: &Member, incarnation: u32, fate: Fate) {
        if now.mono < self.closes_at {
            self.fates.insert((member.clone(), incarnation), fate);
        }
    }

    fn fate(&self, member: &Member, incarnation: u32) -> Option<Fate> {
        self.fates.get(&(member.clone(), incarnation)).copied()
    }
}

fn members(rows: &Mirror) -> impl Iterator<Item = (Member, u32)> {
    let workers = rows.workers.values().map(|row| (Member::new(Role::Worker, &row.id), row.incarnation));
    workers.chain(rows.gateways.values().map(|row| (Member::new(Role::Gateway, &row.id), row.incarnation)))
}

impl Ledger {
    /// How often the store has been found behind the mesh since the last call.
    pub fn take_rollbacks(&mut self) -> u64 {
        std::mem::take(&mut self.past.rollbacks)
    }

    pub fn known_versions(&self, now: Now) -> KnownVersions {
        let up_to = if now.mono < self.past.closes_at { self.past.known } else { u64::MAX };
        KnownVersions { up_to, own: self.past.first_own..=self.rows.version }
    }

    pub(super) fn compare_with(&mut self, now: Now, copy: Snapshot) {
        if self.known_versions(now).contains(copy.version) {
            return;
        }
        tracing::warn!("the database has gone backwards, so the ledger is taken from the running mesh");
        self.past.rollbacks += 1;
        self.past.has_gone_backwards = true;
        self.past.known = copy.version;
        self.past.first_own = copy.version.max(self.rows.version) + 1;
        // An empty database has started its ids over, and so whoever got some must give them up.
        let were_ids_reused = self.floors.generation == 0;
        self.floors.rise_to_the_clock(now.wall);
        self.pending.next_id = true;

        let mut newer = Mirror::default();
        newer.changes_to(copy).into_iter().for_each(|change| newer.apply(change));
        self.part_with_strangers(now, &newer, were_ids_reused);
        self.adopt(now, newer);
    }

    /// Those that the newer rows do not have are dead, unless they have only just started.
    fn part_with_strangers(&mut self, now: Now, newer: &Mirror, were_ids_reused: bool) {
        let listed: BTreeMap<Member, u32> = members(newer).collect();
        for (member, incarnation) in members(&self.rows).collect::<Vec<_>>() {
            let is_new = self.past.fate(&member, incarnation) == Some(Fate::Started);
            let row = self.rows.workers.get(&member.id).filter(|_| member.role == Role::Worker);
            let clashes = row.is_some_and(|row| {
                were_ids_reused || newer.workers.values().any(|other| other.index == row.index)
            });
            match listed.get(&member) {
                Some(listed) if *listed == incarnation => {}
                None if is_new && !clashes => {}
                _ if is_new || row.is_none() => self.remove(now, &member, Cause::Replaced),
                // What it held was settled in the commits that were lost.
                _ => self.strike_off(&member, "it was declared dead before the database went backwards"),
            }
        }
    }

    fn adopt(&mut self, now: Now, newer: Mirror) {
        // The rows are of two ages until all are in, and the survey then goes by them alone.
        let Places { epoch_floor, hosts, .. } = std::mem::take(&mut self.places);
        (self.places.epoch_floor, self.places.hosts) = (epoch_floor, hosts);
        let arrivals: Vec<_> =
            members(&newer).filter(|(member, _)| !self.lives.contains_key(member)).collect();
        for change in self.rows.changes_to(newer.snapshot()) {
            match change {
                Change::WorkerGone(_) | Change::GatewayGone(_) | Change::Version(_) => {}
                Change::Lease(row) if self.has_overtaken(&row) => {}
                Change::LeaseGone(id) if self.is_in_service(&id) => {}
                change => self.change(change),
            }
        }
        self.steps.clear();
        self.interiors = self.rows.leases.keys().filter_map(|id| interior_of(id)).collect();
        self.quarantine = super::Quarantine::resume(now.mono, &self.rows);

        let deadline = now.mono + self.config.start_grace.max(self.config.lifetime);
        for (member, incarnation) in &arrivals {
            self.lives.insert(member.clone(), Life::inherited(*incarnation, None, now.mono, deadline));
            if member.role == Role::Worker {
                self.directory.expect(&member.id);
            }
        }
        self.survey_places(now.mono);
        // A verdict is never taken back.
        for (member, incarnation) in arrivals {
            if let Some(Fate::Ended(cause)) = self.past.fate(&member, incarnation) {
                self.remove(now, &member, cause);
            }
        }
    }

    /// A runtime container that the newer rows lack has been retired, unless this leader has opened it since.
    fn is_in_service(&self, id: &str) -> bool {
        let lease = &self.rows.leases[id];
        let is_serving = |id: &String| self.rows.workers.contains_key(id) && !self.is_absent(id);
        lease.runtime.is_some() && lease.owner.as_ref().is_some_and(is_serving)
    }

    /// Of two grants of one lease, the lower epoch yields, if a worker has already been told of the higher.
    fn has_overtaken(&self, lost: &LeaseRow) -> bool {
        self.rows.leases.get(&lost.container).is_some_and(|own| {
            let is_serving = |id: &str| self.rows.workers.contains_key(id) && !self.is_absent(id);
            let names_only_the_living = own.owner.iter().chain(&own.target).all(|id| is_serving(id));
            own.owner.is_some() && names_only_the_living && own.holder().1 > lost.holder().1
        })
    }
}
