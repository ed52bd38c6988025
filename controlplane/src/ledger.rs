//! The ledger: a state machine that does no I/O and reads no clock.
//!
//! Tell it what happened with [`Ledger::handle_message`], [`Ledger::handle_closed`] and
//! [`Ledger::handle_probe`], and call [`Ledger::handle_timer`] by [`Ledger::next_timer`]. After any of them:
//!
//! 1. Call [`Ledger::poll_batch`]. Commit the batch if there is one, call [`Ledger::committed`], and poll again.
//!    Input may go on meanwhile; it goes into the next batch.
//! 2. Carry out everything that [`Ledger::poll_output`] returns. Nothing comes out before its cause is
//!    committed.
//!
//! If a batch cannot be committed, close every stream, drop the ledger and load a new one.

mod backend;
mod batches;
mod builds;
mod clocks;
mod commands;
mod directory;
mod floors;
mod interiors;
mod leases;
mod liveness;
mod members;
mod observatory;
mod places;
mod quarantine;
mod retirement;
mod rollback;
mod saves;
mod sessions;
mod shadows;
mod status;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use nebula_api::{
    FromLedger, HEARTBEAT_INTERVAL, Holdings, Intent, Mirror, PoolReport, ToLedger, WorkerLoad, carrier_of,
};
use nebula_wire::Now;

use self::batches::Pending;
use self::builds::Builds;
use self::clocks::Clocks;
use self::directory::Directory;
use self::floors::Floors;
pub use self::floors::next_term;
use self::interiors::{Interiors, interior_of};
use self::leases::Steps;
use self::liveness::Life;
pub use self::liveness::{Cause, ProbeResult};
use self::observatory::Observatory;

use self::places::Places;
use self::quarantine::Quarantine;
use self::rollback::{Fate, Past};
use self::saves::Saves;
use self::sessions::Sessions;
use self::status::Reports;
use crate::records::Saved;

/// The least time that [`Ledger::next_timer`] leaves between two calls.
pub const TIMER_INTERVAL: Duration = Duration::from_millis(25);

/// The longest id or identity, in bytes.
const MAX_KEY: usize = 253;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// How long a worker or gateway may be silent.
    pub lifetime: Duration,
    /// How long those on the books have to find a new leader. Never less than `lifetime`.
    pub start_grace: Duration,
    /// A worker that has been heard from is dead only when its port refuses.
    pub is_patient: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self { lifetime: Duration::from_millis(1250), start_grace: Duration::ZERO, is_patient: false }
    }
}

/// Chosen by the caller, and never used for two streams.
pub type StreamId = u64;

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// Streams that have closed meanwhile are skipped.
    Send { to: Vec<StreamId>, message: FromLedger },
    /// Close the stream after what was sent on it.
    Close(StreamId),
    /// Try a TCP connection, and report back with [`Ledger::handle_probe`].
    Probe(Probe),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    pub address: SocketAddr,
    member: Member,
    incarnation: u32,
}

/// Why a person's request was turned down.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Unknown(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Invalid(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Worker,
    Gateway,
    Operator,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Worker => "worker",
            Self::Gateway => "gateway",
            Self::Operator => "operator",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    role: Role,
    id: String,
}

impl Member {
    fn new(role: Role, id: &str) -> Self {
        Self { role, id: id.to_owned() }
    }
}

pub struct Ledger {
    config: Config,
    term: u64,
    commit: u64,
    floors: Floors,
    past: Past,
    quarantine: Quarantine,
    complaints: shadows::Complaints,
    /// Which workers were busy when shadows were last chosen, unless a worker's row has changed since.
    shadows_chosen_for: Option<Vec<bool>>,
    rows: Mirror,
    holdings: Holdings,
    places: Places,
    observatory: Observatory,
    /// How far each moving lease has come. Workers say so again after an election.
    steps: BTreeMap<String, Steps>,
    sessions: Sessions,
    backend: backend::Backend,
    directory: Directory,
    interiors: Interiors,
    builds: Builds,
    clocks: Clocks,
    saves: Saves,
    reports: Reports,
    lives: BTreeMap<Member, Life>,
    streams: BTreeMap<StreamId, Member>,
    /// In order of arrival. The first leads.
    operators: VecDeque<String>,
    pools: Vec<PoolReport>,
    load: Vec<WorkerLoad>,
    loaded_containers: usize,
    verdicts: BTreeMap<(Role, Cause), u64>,
    missed_heartbeats: u64,

    last_timer: Instant,
    /// When a member next needs looking at.
    lives_due: Instant,
    load_due: Instant,
    renewal_due: Instant,

    pending: Pending,
    /// What waits for the batch that is being committed.
    in_flight: Option<Vec<Output>>,
    ready: VecDeque<Output>,
}

impl Ledger {
    /// `saved.term` is the term that was just won: [`next_term`] of the one before.
    pub fn new(config: Config, now: Now, saved: Saved) -> Self {
        let mut ledger = Self {
            config,
            term: saved.term,
            commit: saved.commit,
            floors: Floors::new(saved.term, saved.next_id, now.wall),
            past: Past::new(now, saved.version),
            quarantine: Quarantine::default(),
            complaints: Default::default(),
            shadows_chosen_for: None,
            rows: Mirror { version: saved.version, world: saved.world, ..Mirror::default() },
            holdings: Holdings::default(),
            places: Places::default(),
            observatory: Observatory::default(),
            steps: BTreeMap::new(),
            sessions: Sessions::new(saved.sessions, now),
            backend: backend::Backend::new(saved.backend, now),
            directory: Directory::default(),
            interiors: saved.leases.keys().filter_map(|id| interior_of(id)).collect(),
            builds: Builds::default(),
            clocks: Clocks::default(),
            saves: Saves::default(),
            reports: Reports::default(),
            lives: BTreeMap::new(),
            streams: BTreeMap::new(),
            operators: VecDeque::new(),
            pools: Vec::new(),
            load: Vec::new(),
            loaded_containers: 0,
            verdicts: BTreeMap::new(),
            missed_heartbeats: 0,
            last_timer: now.mono,
            lives_due: now.mono,
            load_due: now.mono,
            renewal_due: now.mono,
            pending: Pending::default(),
            in_flight: None,
            ready: VecDeque::new(),
        };
        let deadline = now.mono + config.start_grace.max(config.lifetime);
        for (id, record) in saved.workers {
            let life = Life::inherited(record.incarnation, record.probe, now.mono, deadline);
            ledger.lives.insert(Member::new(Role::Worker, &id), life);
            ledger.directory.expect(&id);
            ledger.rows.workers.insert(id, record.into_row());
        }
        for (id, record) in saved.gateways {
            let life = Life::inherited(record.incarnation, record.probe, now.mono, deadline);
            ledger.lives.insert(Member::new(Role::Gateway, &id), life);
            ledger.rows.gateways.insert(id, record.into_row());
        }
        ledger.rows.leases = saved.leases.into_iter().map(|(id, record)| (id, record.into_row())).collect();
        ledger.rows.scopes = saved.scopes;
        ledger.holdings = ledger.rows.leases.values().collect();
        ledger.quarantine = Quarantine::resume(now.mono, &ledger.rows);
        ledger.survey_places(now.mono);
        ledger
    }

    pub fn handle_message(&mut self, now: Now, stream: StreamId, message: ToLedger) {
        let Some(member) = self.streams.get(&stream).cloned() else {
            return match message {
                ToLedger::Remembered(copy) => self.compare_with(now, copy),
                ToLedger::RegisterWorker(worker) => self.register_worker(now, stream, worker),
                ToLedger::RegisterGateway(gateway) => self.register_gateway(now, stream, gateway),
                ToLedger::RegisterOperator { id } => self.register_operator(now, stream, id),
                _ => self.pending.replies.push(Output::Close(stream)),
            };
        };
        self.hear(now, &member);
        let id = member.id.as_str();
        match (member.role, message) {
            (_, ToLedger::Leave) => self.remove(now, &member, Cause::Left),

            (Role::Worker, ToLedger::WorkerHeartbeat(mut heartbeat)) => {
                let care = take(&mut heartbeat.care);
                self.count_heartbeat(now, &member);
                self.worker_heartbeat(now, id, heartbeat);
                self.hear_care(now, id, care);
            }
            (Role::Worker, ToLedger::Inquest { to, inquest }) => {
                let message = FromLedger::Inquest { from: member.id, inquest };
                to.iter().for_each(|worker| self.tell(Role::Worker, worker, message.clone()));
            }
            (Role::Worker, ToLedger::Directory { listed, unlisted }) => {
                self.update_directory(id, listed, unlisted)
            }
            (Role::Worker, ToLedger::Find { key }) => self.answer_find(member.id, key),
            (Role::Worker, ToLedger::Save(batch)) => self.queue_saves(member.id, *batch),
            (Role::Worker, ToLedger::Place(report)) => self.place_report(now.mono, id, report),
            (Role::Worker, ToLedger::Sightings(sightings)) => self.observatory.note(now, id, *sightings),
            (Role::Worker, ToLedger::MoreIds) => {
                let ids = self.issue_ids();
                self.reply(stream, FromLedger::Ids(ids));
            }
            (Role::Worker, ToLedger::Seeded { container }) => self.mark_seeded(id, &container),
            (Role::Worker, ToLedger::LeaseProgress { container, epoch, target, step }) => {
                self.lease_progress(id, &container, epoch, &target, step);
            }

            (Role::Gateway, ToLedger::GatewayHeartbeat(heartbeat)) => self.gateway_heartbeat(id, heartbeat),
            (Role::Gateway, ToLedger::Claim { claim, identity, fresh_client_id, presented }) => {
                let claim = sessions::Claim { gateway: member.id, claim, fresh_client_id, presented };
                self.claim(now, identity, claim);
            }
            (Role::Gateway, ToLedger::Locate { identity, generation, proposed_worker }) => {
                self.locate(identity, sessions::Locate { gateway: member.id, generation, proposed_worker });
            }
            (Role::Gateway, ToLedger::Release { identity, generation, end }) => {
                self.release(now, id, &identity, generation, end);
            }

            (role, ToLedger::Backend(report)) => self.backend_report(now, role, id, report),

            (Role::Operator, ToLedger::OperatorHeartbeat) => {}
            (Role::Operator, ToLedger::Intent(intent)) => {
                if self.operators.front() == Some(&member.id) {
                    self.apply_intent(now, intent);
                }
            }

            (role, _) => {
                tracing::warn!(role = role.as_str(), id, "closing a stream that sent a message out of place");
                self.pending.replies.push(Output::Close(stream));
                self.handle_closed(now, stream);
            }
        }
    }

    /// A mesh at rest needs the timer only with each heartbeat interval.
    pub fn next_timer(&self) -> Instant {
        let soonest = self.last_timer + TIMER_INTERVAL;
        let is_someone_away = self.streams.len() < self.lives.len();
        if is_someone_away || self.pending_commands() > 0 || self.sessions.has_waiting_claims() {
            return soonest;
        }
        // A longer sleep would be taken for a stall.
        let due = (self.last_timer + self.config.lifetime / 5).min(self.load_due).min(self.lives_due);
        self.places.retirement.next_look().map_or(due, |look| due.min(look)).max(soonest)
    }

    pub fn handle_timer(&mut self, now: Now) {
        self.check_lives(now);
        self.expire_claims_and_sessions(now);
        self.tend_backend(now);
        self.retire_idle_places(now.mono);
        if now.mono >= self.load_due {
            self.load_due = now.mono + HEARTBEAT_INTERVAL;
            self.review_builds();
            self.end_abandoned_interiors(now.mono);
            self.clocks.find_median();
            self.review_quarantine(now.mono);
            self.review_shadows();
            self.renew_watch(now.mono);
            if self.reports.has_players() || self.places.is_wanted(now.mono) {
                self.tell_leading_operator(FromLedger::Occupied);
            }
            self.pass_load_on();
        }
    }

    /// The watched rows, with changes that are not committed yet.
    pub fn rows(&self) -> &Mirror {
        &self.rows
    }

    pub fn holdings(&self) -> &Holdings {
        &self.holdings
    }

    fn apply_intent(&mut self, now: Now, intent: Intent) {
        let outcome = match intent {
            Intent::SetWorld(world) => return self.set_world(now.mono, world),
            Intent::Explain(events) => {
                return events.into_iter().for_each(|event| self.observatory.log(now, event));
            }
            Intent::Hosts(workers) => return self.places.hosts = workers,
            Intent::Pools(pools) => return self.pools = pools,
            Intent::Assign { container, epoch, worker, reason } => {
                self.assign(&container, Some(epoch), &worker, reason)
            }
            Intent::Rejoin { interior } => {
                return carrier_of(&interior).into_iter().for_each(|it| self.end_interior_of(it));
            }
            Intent::DrainWorker { worker } => self.drain(&worker),
        };
        if let Err(refusal) = outcome {
            tracing::debug!(%refusal, "an intent was overtaken by events");
        }
    }
}
