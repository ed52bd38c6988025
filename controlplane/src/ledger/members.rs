//! Workers, gateways and operators joining, reporting and leaving.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::Range;

use nebula_api::{
    Change, FromLedger, GatewayHeartbeat, GatewayRegistration, GatewayRow, WorkerHeartbeat, WorkerLoad,
    WorkerRegistration, WorkerRow,
};
use nebula_wire::{Now, Tick};

use super::{Cause, Fate, Ledger, Life, MAX_KEY, Member, Output, Refusal, Role, StreamId};

/// Load goes to the operator early when it lists this many, as no change is announced while a message is written.
const CONTAINERS_A_LOAD: usize = 2000;

struct Introduction {
    member: Member,
    incarnation: u32,
    resuming: bool,
    probe: Option<SocketAddr>,
}

impl Ledger {
    /// Marks a worker or a gateway as draining. It stays so until it leaves.
    pub fn drain(&mut self, id: &str) -> Result<(), Refusal> {
        if let Some(row) = self.rows.workers.get(id) {
            self.update_worker(WorkerRow { draining: true, ..row.clone() });
        } else if let Some(row) = self.rows.gateways.get(id) {
            if !row.draining {
                self.change(Change::Gateway(GatewayRow { draining: true, ..row.clone() }));
            }
        } else {
            return Err(Refusal::Unknown(format!("there is no worker or gateway {id:?}")));
        }
        Ok(())
    }

    /// How many processes have been removed since the last call.
    pub fn take_verdicts(&mut self) -> BTreeMap<(Role, Cause), u64> {
        std::mem::take(&mut self.verdicts)
    }

    pub(super) fn register_worker(&mut self, now: Now, stream: StreamId, worker: WorkerRegistration) {
        let WorkerRegistration { id, incarnation, resuming, pool, node, udp, probe, pawns, schema } = worker;
        let member = Member::new(Role::Worker, &id);
        if !self.rows.workers.contains_key(&id) && self.rows.workers.len() >= usize::from(u16::MAX - 1) {
            return self.fence(stream, "every worker index is taken".to_owned());
        }
        if !self.admit(now, stream, Introduction { member, incarnation, resuming, probe }) {
            return;
        }
        if !self.rows.workers.contains_key(&id) {
            let taken: BTreeSet<u16> = self
                .rows
                .workers
                .values()
                .flat_map(|row| row.care.restoring.iter().map(|dead| dead.index).chain([row.index]))
                .collect();
            let index = (1..u16::MAX).find(|index| !taken.contains(index)).expect("there is room");
            tracing::info!(worker = id, incarnation, index, pool, "a worker registered");
            let row = WorkerRow {
                id: id.clone(),
                incarnation,
                index,
                pool,
                node,
                udp,
                ready: false,
                draining: false,
                at_capacity: false,
                wide_entities: false,
                incompatible: None,
                care: Default::default(),
            };
            self.change(Change::Worker(row));
        }
        let message = FromLedger::Registered { index: self.rows.workers[&id].index, ids: self.issue_ids() };
        self.pending.greetings.push(Output::Send { to: vec![stream], message });
        self.builds.note(&id, schema);
        self.review_builds();
        if resuming {
            self.directory.expect(&id);
            self.doubt_saves_of(&id);
        }
        self.sessions.forget_pawns_of(&id);
        self.sessions.note_pawns(&id, &pawns, &[]);
        self.worker_accounted_for();
    }

    pub(super) fn register_gateway(&mut self, now: Now, stream: StreamId, gateway: GatewayRegistration) {
        let GatewayRegistration { id, incarnation, resuming, probe, sessions } = gateway;
        let member = Member::new(Role::Gateway, &id);
        if !self.admit(now, stream, Introduction { member, incarnation, resuming, probe }) {
            return;
        }
        if !self.rows.gateways.contains_key(&id) {
            tracing::info!(gateway = id, incarnation, "a gateway registered");
            self.change(Change::Gateway(GatewayRow { id: id.clone(), incarnation, draining: false }));
        }
        self.reconcile_sessions(now, &id, sessions);
    }

    pub(super) fn register_operator(&mut self, now: Now, stream: StreamId, id: String) {
        let member = Member::new(Role::Operator, &id);
        if self.lives.contains_key(&member) {
            self.remove(now, &member, Cause::Replaced);
        }
        if self.admit(now, stream, Introduction { member, incarnation: 0, resuming: false, probe: None }) {
            self.operators.push_back(id);
            if self.operators.len() == 1 {
                self.appoint_operator();
            }
        }
    }

    pub(super) fn worker_heartbeat(&mut self, now: Now, id: &str, heartbeat: WorkerHeartbeat) {
        let keeps_time = heartbeat.clock.is_none_or(|clock| self.clocks.note(now, id, Tick(clock)));
        if !keeps_time && self.rows.workers[id].ready {
            tracing::warn!(
                worker = id,
                seconds = self.clocks.skew(id),
                "a clock is out, so its worker gets no leases"
            );
        }
        let row = &self.rows.workers[id];
        self.update_worker(WorkerRow {
            ready: heartbeat.ready && keeps_time && row.incompatible.is_none(),
            draining: row.draining || heartbeat.draining,
            at_capacity: heartbeat.at_capacity,
            wide_entities: heartbeat.wide_entities,
            ..row.clone()
        });
        self.sessions.note_pawns(id, &heartbeat.pawns_gained, &heartbeat.pawns_ended);
        self.reports.note_worker(id, &heartbeat);
        let occupied = heartbeat.containers.iter().filter(|load| load.players > 0);
        self.note_players_in(now.mono, occupied.map(|load| load.container.as_str()));
        let WorkerHeartbeat { entities, tick_histogram, containers, cohesion, holds, .. } = heartbeat;
        self.loaded_containers += containers.len();
        self.load.push(WorkerLoad {
            worker: id.to_owned(),
            entities,
            tick_histogram,
            containers,
            cohesion,
            holds,
        });
        if self.loaded_containers >= CONTAINERS_A_LOAD {
            self.pass_load_on();
        }
    }

    pub(super) fn pass_load_on(&mut self) {
        let load = std::mem::take(&mut self.load);
        self.loaded_containers = 0;
        self.tell_leading_operator(FromLedger::Load(load));
    }

    pub(super) fn gateway_heartbeat(&mut self, id: &str, heartbeat: GatewayHeartbeat) {
        let row = &self.rows.gateways[id];
        if heartbeat.draining && !row.draining {
            self.change(Change::Gateway(GatewayRow { draining: true, ..row.clone() }));
        }
        self.reports.note_gateway(id, heartbeat);
    }

    pub(super) fn issue_ids(&mut self) -> Range<u64> {
        self.pending.next_id = true;
        self.floors.take_ids()
    }

    /// The verdict: the row goes, and the same commit settles everything that the process held.
    pub(super) fn remove(&mut self, now: Now, member: &Member, cause: Cause) {
        let life = self.lives.remove(member).expect("only the living are removed");
        let (role, id, incarnation) = (member.role.as_str(), member.id.as_str(), life.incarnation);
        let reason = format!("{id} {}", cause.phrase());
        match cause {
            Cause::Left => tracing::info!(role, id, incarnation, "{reason}"),
            _ => tracing::warn!(role, id, incarnation, "{reason}"),
        }
        if let Some(stream) = life.stream {
            self.streams.remove(&stream);
            if cause == Cause::Left || member.role == Role::Operator {
                self.pending.replies.push(Output::Close(stream));
            } else {
                self.fence(stream, reason.clone());
            }
        }
        self.past.note(now, member, incarnation, Fate::Ended(cause));
        *self.verdicts.entry((member.role, cause)).or_default() += 1;
        match member.role {
            Role::Worker => {
                let row = self.rows.workers[id].clone();
                let leases = self.holdings.of(id).owned;
                self.forget_worker(id);
                let shadow = self.appoint_restorer(&row, cause);
                if cause != Cause::Left {
                    self.strike_containers_of(now.mono, id);
                }
                self.observatory.log_departure(now, cause, &reason, leases, shadow.as_deref());
                self.end_interiors_on(id);
                self.settle_leases_of(id, shadow.as_deref(), &reason);
                self.conclude_all(now.mono);
                self.worker_accounted_for();
            }
            Role::Gateway => {
                self.change(Change::GatewayGone(id.to_owned()));
                self.observatory.log_departure(now, cause, &reason, 0, None);
                self.reports.forget_gateway(id);
                self.release_gateway(now, id);
            }
            Role::Operator => {
                let led = self.operators.front() == Some(&member.id);
                self.operators.retain(|operator| operator != id);
                if led {
                    self.appoint_operator();
                }
            }
        }
    }

    /// Removes a worker whose leases need no settling.
    pub(super) fn strike_off(&mut self, worker: &Member, reason: &str) {
        if let Some(stream) = self.lives.remove(worker).and_then(|life| life.stream) {
            self.streams.remove(&stream);
            self.fence(stream, reason.to_owned());
        }
        self.forget_worker(&worker.id);
    }

    fn forget_worker(&mut self, id: &str) {
        self.change(Change::WorkerGone(id.to_owned()));
        self.reports.forget_worker(id);
        self.load.retain(|load| load.worker != id);
        self.sessions.forget_worker(id);
        self.builds.forget(id);
        self.observatory.forget_worker(id);
        self.clocks.forget(id);
        self.drop_listings_of(id);
    }

    /// Gives the stream to the member, or fences it. Afterwards the member has a row only if it is resuming.
    fn admit(&mut self, now: Now, stream: StreamId, introduction: Introduction) -> bool {
        let Introduction { member, incarnation, resuming, probe } = introduction;
        if member.id.is_empty() || member.id.len() > MAX_KEY {
            self.fence(stream, format!("an id has 1 to {MAX_KEY} bytes"));
            return false;
        }
        let known = self.lives.get(&member).map(|life| life.incarnation);
        if known != Some(incarnation) {
            if resuming {
                self.fence(stream, format!("{} was declared dead while it was away", member.id));
                return false;
            }
            if known.is_some() {
                self.remove(now, &member, Cause::Replaced);
            }
            self.past.note(now, &member, incarnation, Fate::Started);
        }
        let life =
            self.lives.entry(member.clone()).or_insert_with(|| Life::new(incarnation, probe, now.mono));
        if let Some(previous) = life.stream {
            self.streams.remove(&previous);
            self.pending.replies.push(Output::Close(previous));
        }
        life.resume(stream, probe);
        // Its port is to be probed.
        self.lives_due = now.mono;
        self.hear(now, &member);
        self.streams.insert(stream, member);
        self.pending.newcomers.insert(stream);
        true
    }

    fn fence(&mut self, stream: StreamId, reason: String) {
        self.reply(stream, FromLedger::Fenced { reason });
        self.pending.replies.push(Output::Close(stream));
    }

    pub(super) fn update_worker(&mut self, row: WorkerRow) {
        if self.rows.workers[&row.id] != row {
            if row.draining {
                self.end_interiors_on(&row.id);
            }
            self.change(Change::Worker(row));
        }
    }

    fn appoint_operator(&mut self) {
        if let Some(operator) = self.operators.front() {
            tracing::info!(operator, "an operator leads");
        }
        self.tell_leading_operator(FromLedger::Leading);
    }

    /// Resumes what waits, after an election, to learn which workers are still there.
    fn worker_accounted_for(&mut self) {
        self.advance_all();
        self.answer_held_locates();
    }
}
