//! The evidence on which a process is declared dead.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use nebula_api::HEARTBEAT_INTERVAL;
use nebula_wire::Now;

use super::{Ledger, Member, Output, Probe, Role, StreamId};
use crate::records::Heartbeat;

/// A dying process closes its stream and its port in either order, so one answer proves nothing.
const SUSPECT_PROBE_INTERVAL: Duration = Duration::from_millis(50);
/// For a port that has never answered, which a network policy may be hiding.
const UNPROVEN_PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// Nothing fails over when an operator is replaced, so there is no hurry.
const OPERATOR_LIFETIMES: u32 = 4;
const PATIENT_LIFETIME: Duration = Duration::from_hours(24 * 365);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProbeResult {
    Answered,
    Refused,
    /// A timeout, or any other error.
    Inconclusive,
}

/// Why a process left the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Left,
    Silent,
    Refused,
    Replaced,
    /// It is alive, but cut off from another worker.
    Severed,
}

impl Cause {
    pub const ALL: [Self; 5] = [Self::Left, Self::Silent, Self::Refused, Self::Replaced, Self::Severed];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Left => "left",
            Self::Silent => "silent",
            Self::Refused => "refused",
            Self::Replaced => "replaced",
            Self::Severed => "severed",
        }
    }

    /// Completes a sentence that starts with the process's id.
    pub(super) fn phrase(self) -> &'static str {
        match self {
            Self::Left => "left",
            Self::Silent => "fell silent",
            Self::Refused => "exited",
            Self::Severed => "was cut off from another worker",
            Self::Replaced => "was replaced by another process with the same id",
        }
    }
}

pub(super) struct Life {
    pub incarnation: u32,
    pub stream: Option<StreamId>,
    /// `None` until this leader has heard from it.
    heard: Option<Instant>,
    /// Its last heartbeat on the present stream.
    beat: Option<Instant>,
    deadline: Instant,
    /// It has had its one extra lifetime for falling silent along with the rest.
    reprieved: bool,
    probe: Option<SocketAddr>,
    probe_proven: bool,
    /// `None` while a probe is under way.
    probe_due: Option<Instant>,
}

impl Life {
    pub fn new(incarnation: u32, probe: Option<SocketAddr>, now: Instant) -> Self {
        Self {
            incarnation,
            stream: None,
            heard: None,
            beat: None,
            deadline: now,
            reprieved: false,
            probe,
            probe_proven: false,
            probe_due: Some(now),
        }
    }

    /// One that an earlier leader registered.
    pub fn inherited(
        incarnation: u32,
        proven_probe: Option<SocketAddr>,
        now: Instant,
        deadline: Instant,
    ) -> Self {
        Self { deadline, probe_proven: proven_probe.is_some(), ..Self::new(incarnation, proven_probe, now) }
    }

    pub fn resume(&mut self, stream: StreamId, probe: Option<SocketAddr>) {
        (self.stream, self.beat) = (Some(stream), None);
        self.probe_proven &= self.probe == probe;
        self.probe = probe;
    }

    /// It was inherited, and has not been heard from.
    pub fn is_absent(&self) -> bool {
        self.heard.is_none()
    }

    pub fn heard(&self) -> Option<Instant> {
        self.heard
    }

    pub fn proven_probe(&self) -> Option<SocketAddr> {
        self.probe.filter(|_| self.probe_proven)
    }

    fn start_probe(&mut self, member: &Member, now: Instant) -> Option<Output> {
        let wanted = self.probe_proven == self.stream.is_none();
        let address = self.probe.filter(|_| wanted)?;
        self.probe_due.take_if(|due| *due <= now)?;
        Some(Output::Probe(Probe { address, member: member.clone(), incarnation: self.incarnation }))
    }
}

impl Ledger {
    pub fn handle_closed(&mut self, now: Now, stream: StreamId) {
        let Some(member) = self.streams.remove(&stream) else { return };
        let life = self.lives.get_mut(&member).expect("a stream's member is alive");
        life.stream = None;
        self.ready.extend(life.start_probe(&member, now.mono));
        if member.role == Role::Operator {
            self.remove(now, &member, Cause::Left);
        }
    }

    pub fn handle_probe(&mut self, now: Now, probe: Probe, result: ProbeResult) {
        let Probe { member, incarnation, .. } = probe;
        let Some(life) = self.lives.get_mut(&member).filter(|life| life.incarnation == incarnation) else {
            return;
        };
        let interval = match (life.probe_proven, result) {
            (true, ProbeResult::Refused) if life.stream.is_none() => {
                return self.remove(now, &member, Cause::Refused);
            }
            (true, _) => SUSPECT_PROBE_INTERVAL,
            (false, ProbeResult::Answered) => {
                life.probe_proven = true;
                match member.role {
                    Role::Worker => self.pending.workers.insert(member.id),
                    _ => self.pending.gateways.insert(member.id),
                };
                Duration::ZERO
            }
            (false, _) => UNPROVEN_PROBE_INTERVAL,
        };
        life.probe_due = Some(now.mono + interval);
    }

    pub(super) fn hear(&mut self, now: Now, member: &Member) {
        let lifetime = match member.role {
            Role::Operator => self.config.lifetime * OPERATOR_LIFETIMES,
            Role::Worker if self.config.is_patient => PATIENT_LIFETIME,
            _ => self.config.lifetime,
        };
        let life = self.lives.get_mut(member).expect("a stream's member is alive");
        life.heard = Some(now.mono);
        life.deadline = now.mono + lifetime;
        life.reprieved = false;
    }

    pub(super) fn count_heartbeat(&mut self, now: Now, member: &Member) {
        let last = self.lives.get_mut(member).and_then(|life| life.beat.replace(now.mono));
        let intervals = last.map_or(0, |last| (now.mono - last).as_millis() / HEARTBEAT_INTERVAL.as_millis());
        self.missed_heartbeats += intervals.saturating_sub(1) as u64;
    }

    /// How many of workers' heartbeats have been a whole interval late since the last call.
    pub fn take_missed_heartbeats(&mut self) -> u64 {
        std::mem::take(&mut self.missed_heartbeats)
    }

    pub(super) fn check_lives(&mut self, now: Now) {
        let stalled = now.mono.saturating_duration_since(self.last_timer) > self.config.lifetime / 2;
        self.last_timer = now.mono;
        let together = !stalled && self.most_are_expiring(now.mono);
        if stalled || together {
            tracing::warn!(
                stalled,
                "the silence may be this process's own fault, so everyone gets a fresh lifetime"
            );
            for life in self.lives.values_mut() {
                life.deadline = life.deadline.max(now.mono + self.config.lifetime);
                life.reprieved |= together;
            }
        }
        let mut expired = Vec::new();
        for (member, life) in &mut self.lives {
            if life.deadline <= now.mono {
                expired.push(member.clone());
            } else {
                self.ready.extend(life.start_probe(member, now.mono));
            }
        }
        for member in expired {
            self.remove(now, &member, Cause::Silent);
        }
        let deadlines = self.lives.values().map(|life| life.deadline);
        self.lives_due = deadlines.fold(now.mono + self.config.lifetime, Instant::min);
    }

    /// Heartbeats are out of phase, so when the first expires the others are only well on their way.
    fn most_are_expiring(&self, now: Instant) -> bool {
        let most_of = |roles: &[Role]| {
            let lives = || self.lives.iter().filter(|(it, _)| roles.contains(&it.role)).map(|(_, life)| life);
            lives().any(|life| life.deadline <= now && !life.reprieved) && {
                let quiet = lives().filter(|life| life.deadline <= now + self.config.lifetime / 2).count();
                quiet >= 2 && 2 * quiet > lives().count()
            }
        };
        most_of(&[Role::Worker]) || most_of(&[Role::Worker, Role::Gateway])
    }

    pub(super) fn heartbeats(&self, now: Now, wanted: impl Fn(&str) -> bool) -> Vec<Heartbeat> {
        let workers =
            self.lives.iter().filter(|(member, _)| member.role == Role::Worker && wanted(&member.id));
        workers
            .filter_map(|(member, life)| {
                Some(Heartbeat {
                    worker: member.id.clone(),
                    at: now.wall - now.mono.saturating_duration_since(life.heard?),
                    expires_at: now.wall + life.deadline.saturating_duration_since(now.mono),
                })
            })
            .collect()
    }

    pub(super) fn is_absent(&self, worker: &str) -> bool {
        self.lives.get(&Member::new(Role::Worker, worker)).is_some_and(Life::is_absent)
    }
}
