//! Gathering changes into batches, and holding back what is said of them until they are committed.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::Duration;

use nebula_api::{Change, FromLedger};
use nebula_wire::Now;

use super::{Ledger, Life, Member, Output, Role, StreamId};
use crate::records::{Batch, GatewayRecord, LeaseRecord, WorkerRecord, Writes};

/// How often the leader commits even with nothing to say, which renews its hold and writes out heartbeats.
const RENEWAL_INTERVAL: Duration = Duration::from_millis(500);

/// What has happened since the last batch was cut.
#[derive(Default)]
pub(super) struct Pending {
    pub changes: Vec<Change>,
    pub world: bool,
    pub next_id: bool,
    pub workers: BTreeSet<String>,
    pub gateways: BTreeSet<String>,
    pub leases: BTreeSet<String>,
    pub scopes: BTreeSet<String>,
    /// Sent ahead of the snapshot.
    pub greetings: Vec<Output>,
    /// Streams that are owed a snapshot.
    pub newcomers: BTreeSet<StreamId>,
    pub replies: Vec<Output>,
}

impl Ledger {
    /// The next batch to commit. `None` while one is being committed, or if there is no need for one.
    pub fn poll_batch(&mut self, now: Now) -> Option<Batch> {
        if self.in_flight.is_some() {
            return None;
        }
        if !self.pending.changes.is_empty() {
            self.change(Change::Version(self.past.version_after(self.rows.version)));
        }
        let pending = take(&mut self.pending);
        let mut batch = self.rows_to_save(&pending);
        let outputs = self.outputs_of(pending);
        let renewing = now.mono >= self.renewal_due;
        if !renewing && batch == Batch::default() {
            self.ready.extend(outputs);
            return None;
        }
        if renewing {
            self.renewal_due = now.mono + RENEWAL_INTERVAL;
        }
        batch.heartbeats = self.heartbeats(now, |worker| renewing || batch.workers.contains_key(worker));
        self.commit += 1;
        (batch.term, batch.number) = (self.term, self.commit);
        self.in_flight = Some(outputs);
        Some(batch)
    }

    /// The batch from [`Ledger::poll_batch`] is durable.
    pub fn committed(&mut self) {
        self.ready.extend(self.in_flight.take().expect("a batch was being committed"));
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.ready.pop_front()
    }

    /// Every change to a watched row goes through here, so that it is saved and then announced.
    pub(super) fn change(&mut self, change: Change) {
        match &change {
            Change::World(_) => self.look_for_strays(),
            Change::Worker(_) => self.shadows_chosen_for = None,
            Change::WorkerGone(id) => {
                self.shadows_chosen_for = None;
                self.doubt_saves_of(id);
            }
            Change::Lease(row) => {
                self.note_new_owner(row);
                self.note_retiring(row);
                self.holdings.replace(self.rows.leases.get(&row.container), Some(row));
            }
            Change::LeaseGone(id) => self.holdings.replace(self.rows.leases.get(id), None),
            _ => {}
        }
        let pending = &mut self.pending;
        match &change {
            Change::Version(_) => {}
            Change::World(_) => pending.world = true,
            Change::Worker(nebula_api::WorkerRow { id, .. }) | Change::WorkerGone(id) => {
                pending.workers.insert(id.clone());
            }
            Change::Gateway(nebula_api::GatewayRow { id, .. }) | Change::GatewayGone(id) => {
                pending.gateways.insert(id.clone());
            }
            Change::Lease(nebula_api::LeaseRow { container, .. }) | Change::LeaseGone(container) => {
                pending.leases.insert(container.clone());
            }
            Change::Scope(nebula_api::ScopeRow { key, .. }) | Change::ScopeGone(key) => {
                pending.scopes.insert(key.clone());
            }
        }
        pending.changes.push(change.clone());
        let scope = match &change {
            Change::Lease(row) => self.scope_affected_by(row),
            _ => None,
        };
        self.rows.apply(change);
        scope.into_iter().for_each(|key| self.refresh_scope(&key));
    }

    pub(super) fn reply(&mut self, stream: StreamId, message: FromLedger) {
        self.pending.replies.push(Output::Send { to: vec![stream], message });
    }

    /// A member that has no stream asks again when it is back.
    pub(super) fn tell(&mut self, role: Role, id: &str, message: FromLedger) {
        if let Some(stream) = self.lives.get(&Member::new(role, id)).and_then(|life| life.stream) {
            self.reply(stream, message);
        }
    }

    pub(super) fn tell_leading_operator(&mut self, message: FromLedger) {
        if let Some(leader) = self.operators.front().cloned() {
            self.tell(Role::Operator, &leader, message);
        }
    }

    fn rows_to_save(&mut self, pending: &Pending) -> Batch {
        fn writes<Row: Clone, Record>(
            keys: &BTreeSet<String>,
            rows: &BTreeMap<String, Row>,
            record: impl Fn(&str, Row) -> Record,
        ) -> Writes<Record> {
            keys.iter().map(|key| (key.clone(), rows.get(key).map(|row| record(key, row.clone())))).collect()
        }
        let (sessions, backend) = (self.sessions.take_writes(), self.backend.take_writes());
        let probe = |role, id: &str| self.lives.get(&Member::new(role, id)).and_then(Life::proven_probe);
        Batch {
            world: self.rows.world.as_ref().filter(|_| pending.world).cloned(),
            version: (!pending.changes.is_empty()).then_some(self.rows.version),
            next_id: pending.next_id.then(|| self.floors.next_id()),
            workers: writes(&pending.workers, &self.rows.workers, |id, row| {
                WorkerRecord::new(row, probe(Role::Worker, id))
            }),
            gateways: writes(&pending.gateways, &self.rows.gateways, |id, row| {
                GatewayRecord::new(row, probe(Role::Gateway, id))
            }),
            leases: writes(&pending.leases, &self.rows.leases, |_, row| LeaseRecord::new(row)),
            scopes: writes(&pending.scopes, &self.rows.scopes, |_, row| row),
            sessions,
            backend,
            ..Batch::default()
        }
    }

    /// Rows come before replies, so that a reply never names a worker that its reader has not heard of.
    fn outputs_of(&self, pending: Pending) -> Vec<Output> {
        let Pending { changes, greetings: mut outputs, newcomers, replies, .. } = pending;
        if !changes.is_empty() {
            let to = self.streams.keys().copied().filter(|stream| !newcomers.contains(stream)).collect();
            outputs.push(Output::Send { to, message: FromLedger::Changes(changes) });
        }
        // One that was fenced within this batch must not see its successor's row and take it for its own.
        let to: Vec<_> = newcomers.into_iter().filter(|stream| self.streams.contains_key(stream)).collect();
        if !to.is_empty() {
            outputs.push(Output::Send { to, message: FromLedger::Snapshot(self.rows.snapshot()) });
        }
        outputs.extend(replies);
        outputs
    }
}
