//! One connection for each player, and the directory of their pawns.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::{Duration, Instant};

use nebula_api::backend::Order;
use nebula_api::{FromLedger, HeldSession, Pawn, PresentedSession};
use nebula_wire::Now;

use super::{Ledger, MAX_KEY, Role};
use crate::records::{SessionRecord, Writes};

/// How long a claim waits for the previous connection to be released.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a released session is remembered. Its pawn is gone long before.
const RETENTION: Duration = Duration::from_secs(600);
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
/// JSON tools and both stores hold integers exactly up to here.
const MAX_GENERATION: u64 = 1 << 53;

#[derive(Clone)]
pub(super) struct Claim {
    pub gateway: String,
    pub claim: u64,
    pub fresh_client_id: u64,
    pub presented: Option<PresentedSession>,
}

pub(super) struct Locate {
    pub gateway: String,
    pub generation: u64,
    pub proposed_worker: String,
}

/// All keyed by identity, but for `identities` and `pawns`, which are keyed by client id.
pub(super) struct Sessions {
    records: BTreeMap<String, SessionRecord>,
    unsaved: BTreeSet<String>,
    identities: BTreeMap<u64, String>,
    /// Claims that wait for an eviction, and when they give up.
    waiting: BTreeMap<String, (Claim, Instant)>,
    /// Questions that wait for every worker to have listed its pawns.
    held_locates: BTreeMap<String, Locate>,
    /// Rebuilt from the workers' registrations after an election.
    pawns: BTreeMap<u64, (String, Pawn)>,
    sweep_due: Instant,
}

impl Sessions {
    pub fn new(records: BTreeMap<String, SessionRecord>, now: Now) -> Self {
        Self {
            identities: records.values().map(|record| (record.client_id, record.identity.clone())).collect(),
            records,
            unsaved: BTreeSet::new(),
            waiting: BTreeMap::new(),
            held_locates: BTreeMap::new(),
            pawns: BTreeMap::new(),
            sweep_due: now.mono + SWEEP_INTERVAL,
        }
    }

    pub fn has_waiting_claims(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn take_writes(&mut self) -> Writes<SessionRecord> {
        let record = |identity: String| (identity.clone(), self.records.get(&identity).cloned());
        take(&mut self.unsaved).into_iter().map(record).collect()
    }

    /// A client in both lists keeps its entry: naming a worker that has no pawn is harmless, as it makes one.
    pub fn note_pawns(&mut self, worker: &str, gained: &[Pawn], ended: &[u64]) {
        for client_id in ended {
            if self.pawns.get(client_id).is_some_and(|(holder, _)| holder == worker) {
                self.pawns.remove(client_id);
            }
        }
        for &pawn in gained {
            let age = |pawn: &Pawn| (pawn.generation, pawn.tick);
            if self.pawns.get(&pawn.client_id).is_some_and(|(_, known)| age(known) > age(&pawn)) {
                continue;
            }
            self.pawns.insert(pawn.client_id, (worker.to_owned(), pawn));
            // The reservation has done its job. Kept, it would outlast the pawn and the worker's leases.
            let record = self.identities.get(&pawn.client_id).and_then(|it| self.records.get_mut(it));
            if let Some(record) = record
                && record.reserved_worker.take_if(|_| record.generation == pawn.generation).is_some()
            {
                self.unsaved.insert(record.identity.clone());
            }
        }
    }

    pub fn forget_pawns_of(&mut self, worker: &str) {
        self.pawns.retain(|_, (holder, _)| holder != worker);
    }

    pub fn forget_worker(&mut self, worker: &str) {
        self.forget_pawns_of(worker);
        for record in self.records.values_mut() {
            if record.reserved_worker.take_if(|reserved| reserved == worker).is_some() {
                self.unsaved.insert(record.identity.clone());
            }
        }
    }

    fn put(&mut self, record: SessionRecord) {
        self.unsaved.insert(record.identity.clone());
        self.identities.insert(record.client_id, record.identity.clone());
        self.records.insert(record.identity.clone(), record);
    }

    fn forget(&mut self, identity: &str) {
        if let Some(record) = self.records.remove(identity) {
            self.identities.remove(&record.client_id);
            self.unsaved.insert(record.identity);
        }
    }

    fn held(&self, identity: &str, gateway: &str, generation: u64) -> Option<&SessionRecord> {
        let record = self.records.get(identity)?;
        (record.gateway.as_deref() == Some(gateway) && record.generation == generation).then_some(record)
    }

    /// The gateway that has a player's connection, and the session's generation.
    pub fn connection_of(&self, identity: &str) -> Option<(String, u64)> {
        let record = self.records.get(identity)?;
        Some((record.gateway.clone()?, record.generation))
    }

    fn held_by(&self, gateway: &str) -> Vec<(String, u64)> {
        let held = self.records.values().filter(|record| record.gateway.as_deref() == Some(gateway));
        held.map(|record| (record.identity.clone(), record.generation)).collect()
    }
}

impl Ledger {
    pub(super) fn claim(&mut self, now: Now, identity: String, claim: Claim) {
        if identity.len() > MAX_KEY || claim.presented.is_some_and(|it| it.generation >= MAX_GENERATION) {
            return self.refuse(&claim, "the identity or the session is malformed");
        }
        if let Some(reason) = self.ban_notice(now, &identity) {
            return self.turn_away(&claim, reason);
        }
        let held = self.sessions.records.get(&identity).and_then(|it| Some((it.gateway.clone()?, it)));
        let Some((holder, record)) = held else { return self.grant(identity, claim) };
        if holder == claim.gateway && record.claim == claim.claim {
            return self.tell(Role::Gateway, &holder, granted(record));
        }
        match self.sessions.waiting.get(&identity) {
            Some((first, _)) if first.gateway == claim.gateway && first.claim == claim.claim => {}
            Some(_) => self.refuse(&claim, "another connection is already taking over this player's session"),
            None => {
                let evict = FromLedger::Evict { identity: identity.clone(), generation: record.generation };
                self.tell(Role::Gateway, &holder, evict);
                self.sessions.waiting.insert(identity, (claim, now.mono + CLAIM_TIMEOUT));
            }
        }
    }

    pub(super) fn release(&mut self, now: Now, gateway: &str, identity: &str, generation: u64, end: bool) {
        let Some(record) = self.sessions.held(identity, gateway, generation) else { return };
        if end {
            self.sessions.forget(identity);
        } else {
            self.sessions.put(SessionRecord {
                gateway: None,
                released_at: Some(now.unix_seconds()),
                ..record.clone()
            });
        }
        self.sessions.held_locates.remove(identity);
        if let Some((claim, _)) = self.sessions.waiting.remove(identity) {
            self.grant(identity.to_owned(), claim);
        }
    }

    pub(super) fn locate(&mut self, identity: String, locate: Locate) {
        let Some(record) = self.sessions.held(&identity, &locate.gateway, locate.generation) else { return };
        let client_id = record.client_id;
        let seen = self.sessions.pawns.get(&client_id).map(|(worker, _)| worker);
        let worker = match seen.or(record.reserved_worker.as_ref()) {
            Some(worker) => worker.clone(),
            None if self.pawns_may_be_unreported() => {
                self.sessions.held_locates.insert(identity, locate);
                return;
            }
            None if self.rows.workers.contains_key(&locate.proposed_worker) => {
                let reserved_worker = Some(locate.proposed_worker.clone());
                self.sessions.put(SessionRecord { reserved_worker, ..record.clone() });
                locate.proposed_worker
            }
            None => return,
        };
        let located = FromLedger::Located { client_id, generation: locate.generation, worker };
        self.tell(Role::Gateway, &locate.gateway, located);
    }

    pub(super) fn answer_held_locates(&mut self) {
        for (identity, locate) in take(&mut self.sessions.held_locates) {
            self.locate(identity, locate);
        }
    }

    /// Squares the books with what a gateway says that it holds, after a break in its stream.
    pub(super) fn reconcile_sessions(&mut self, now: Now, gateway: &str, held: Vec<HeldSession>) {
        let listed: BTreeSet<_> = held.iter().map(|it| (it.identity.as_str(), it.generation)).collect();
        for HeldSession { identity, client_id, generation } in held.iter().cloned() {
            let record = self.sessions.records.get(&identity);
            if record.is_none_or(|record| record.generation < generation) {
                if identity.len() > MAX_KEY || generation >= MAX_GENERATION {
                    continue;
                }
                // The store has lost the grant, and whoever it has down as the holder was evicted for it.
                self.sessions.forget(&identity);
                self.sessions.put(SessionRecord {
                    identity,
                    client_id,
                    generation,
                    gateway: Some(gateway.to_owned()),
                    claim: u64::MAX,
                    reclaimed: true,
                    reserved_worker: None,
                    released_at: None,
                });
            } else if self.sessions.held(&identity, gateway, generation).is_none()
                || self.sessions.waiting.contains_key(&identity)
            {
                self.tell(Role::Gateway, gateway, FromLedger::Evict { identity, generation });
            }
        }
        held.iter().for_each(|session| self.enforce_ban(now, &session.identity));
        for (identity, generation) in self.sessions.held_by(gateway) {
            if !listed.contains(&(identity.as_str(), generation)) {
                self.release(now, gateway, &identity, generation, false);
            }
        }
    }

    pub(super) fn release_gateway(&mut self, now: Now, gateway: &str) {
        self.sessions.waiting.retain(|_, (claim, _)| claim.gateway != gateway);
        for (identity, generation) in self.sessions.held_by(gateway) {
            self.release(now, gateway, &identity, generation, false);
        }
    }

    pub(super) fn expire_claims_and_sessions(&mut self, now: Now) {
        let late: Vec<_> =
            self.sessions.waiting.extract_if(.., |_, (_, deadline)| *deadline <= now.mono).collect();
        for (_, (claim, _)) in late {
            self.refuse(&claim, "this player's previous connection was not released in time");
        }
        let sessions = &mut self.sessions;
        if now.mono >= sessions.sweep_due {
            sessions.sweep_due = now.mono + SWEEP_INTERVAL;
            let cutoff = now.unix_seconds().saturating_sub(RETENTION.as_secs());
            let stale = sessions.records.values().filter(|it| it.released_at.is_some_and(|at| at <= cutoff));
            for identity in stale.map(|record| record.identity.clone()).collect::<Vec<_>>() {
                sessions.forget(&identity);
            }
            sessions.pawns.retain(|client_id, _| sessions.identities.contains_key(client_id));
        }
    }

    fn grant(&mut self, identity: String, claim: Claim) {
        let stored = self.sessions.records.get(&identity);
        let earlier_id = stored.map(|it| it.client_id).or(claim.presented.map(|it| it.client_id));
        let earlier = stored.map(|it| it.generation).max(claim.presented.map(|it| it.generation));
        let record = SessionRecord {
            client_id: earlier_id.unwrap_or(claim.fresh_client_id),
            generation: earlier.map_or(1, |generation| (generation + 1).max(self.floors.generation)),
            gateway: Some(claim.gateway.clone()),
            claim: claim.claim,
            reclaimed: earlier.is_some(),
            reserved_worker: stored.and_then(|record| record.reserved_worker.clone()),
            released_at: None,
            identity,
        };
        tracing::debug!(
            player = record.client_id,
            generation = record.generation,
            gateway = claim.gateway,
            "granted"
        );
        self.tell(Role::Gateway, &claim.gateway, granted(&record));
        self.sessions.put(record);
    }

    pub(super) fn turn_away_waiting(&mut self, identity: &str, reason: &str) {
        if let Some((claim, _)) = self.sessions.waiting.remove(identity) {
            self.turn_away(&claim, reason.to_owned());
        }
    }

    fn turn_away(&mut self, claim: &Claim, reason: String) {
        self.tell(
            Role::Gateway,
            &claim.gateway,
            FromLedger::Backend(Order::Banned { claim: claim.claim, reason }),
        );
    }

    fn refuse(&mut self, claim: &Claim, reason: &str) {
        let refused = FromLedger::Refused { claim: claim.claim, reason: reason.to_owned() };
        self.tell(Role::Gateway, &claim.gateway, refused);
    }

    fn pawns_may_be_unreported(&self) -> bool {
        self.is_restoring()
            || self.lives.iter().any(|(member, life)| member.role == Role::Worker && life.is_absent())
    }
}

fn granted(record: &SessionRecord) -> FromLedger {
    let &SessionRecord { claim, client_id, generation, reclaimed, .. } = record;
    FromLedger::Granted { claim, identity: record.identity.clone(), client_id, generation, reclaimed }
}
