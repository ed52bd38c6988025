//! Authority calls: each reaches its entity at most once, on whichever worker has it by then.

use std::collections::VecDeque;

use foldhash::HashSet;
use nebula_wire::{
    AuthorityCall, AuthorityCallReply, CallFlags, CallOutcome, DecodeError, Message, Now, Reader, Tick, Wire,
    Writer,
};

use super::Worker;
use super::errands::Awaited;
use crate::sdk::handlers::Occasion;
use crate::sdk::{EntityId, Hit, Outcome, Packed};
use crate::stage::{Reach, Table, Vantage, Whereabouts, carrier_of};

/// How often a game's call is forwarded, and how many handovers its sender may be behind.
const MAX_HOPS: u8 = 3;
/// What the mesh itself sends to an entity has no epoch to be wrong about, and tries harder.
const MAX_OWN_HOPS: u8 = 16;
const REMEMBERED_CALLS: usize = 4096;
const REMEMBERED_TICKS: i64 = 600;
/// Calls that are waiting for their reply. Further ones time out.
const MAX_ASKED: usize = 65_536;

/// What a letter's arguments are. It comes before them in an `AuthorityCall`, after the sender.
#[derive(Clone, Copy)]
pub(super) enum Enclosure {
    Message,
    /// A claim, for the entity's own history to bear out.
    Hit(Reach),
    Outcome {
        id: u64,
        outcome: CallOutcome,
    },
    Answer {
        id: u64,
        of: u16,
        is_given: bool,
    },
}

impl Wire<'_> for Enclosure {
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(match r.get::<u8>()? {
            0 => Self::Message,
            1 => Self::Hit(r.get()?),
            2 => Self::Outcome { id: r.get()?, outcome: r.get()? },
            3 => Self::Answer { id: r.get()?, of: r.get()?, is_given: r.get()? },
            _ => return Err(DecodeError::Invalid("enclosure")),
        })
    }

    fn write(&self, w: &mut Writer<'_>) {
        match self {
            Self::Message => w.put(&0u8),
            Self::Hit(reach) => w.put(&1u8).put(reach),
            Self::Outcome { id, outcome } => w.put(&2u8).put(id).put(outcome),
            Self::Answer { id, of, is_given } => w.put(&3u8).put(id).put(of).put(is_given),
        };
    }
}

pub(super) struct Letter {
    from: Whereabouts,
    call: Packed,
    enclosure: Enclosure,
    asked: Option<u64>,
}

impl Letter {
    pub fn new(from: Whereabouts, call: Packed, enclosure: Enclosure, asked: Option<u64>) -> Self {
        Self { from, call, enclosure, asked }
    }
}

#[derive(Default)]
pub(crate) struct Letters {
    applied: VecDeque<(Tick, u64)>,
    applied_ids: HashSet<u64>,
    /// Who made each call that wants a reply, and when.
    asked: Table<u64, (Whereabouts, Tick)>,
}

impl Letters {
    /// Returns false for a call that has been applied.
    fn apply_once(&mut self, id: u64, tick: Tick) -> bool {
        while let Some((at, old)) = self.applied.front().copied()
            && (self.applied.len() > REMEMBERED_CALLS || tick - at > REMEMBERED_TICKS)
        {
            self.applied.pop_front();
            self.applied_ids.remove(&old);
        }
        let is_new = self.applied_ids.insert(id);
        self.applied.extend(is_new.then_some((tick, id)));
        is_new
    }

    pub fn forget_unanswered(&mut self, tick: Tick) {
        self.asked.retain(|_, (_, at)| tick - *at <= 6 * REMEMBERED_TICKS);
    }
}

impl Worker {
    pub(super) fn send_letter(&mut self, now: Now, to: Whereabouts, letter: Letter) {
        let mut args = Vec::new();
        Writer::append(&mut args, |w| _ = w.put(&letter.from).put(&letter.enclosure).raw(&letter.call.args))
            .expect("it has no lengths");
        // What this worker has seen since is the better guide.
        let to = self.whereabouts(to.net_id).filter(|known| known.epoch >= to.epoch).unwrap_or(to);
        let call = AuthorityCall {
            call_id: letter.asked.unwrap_or_else(|| self.post.next_id()),
            hops: 0,
            flags: CallFlags(0).with(CallFlags::WANTS_REPLY, letter.asked.is_some()),
            net_id: to.net_id,
            epoch: to.epoch,
            behavior_index: letter.call.behavior,
            method_hash: letter.call.method_hash,
            args: &args,
        };
        if letter.asked.is_some() && self.letters.asked.len() < MAX_ASKED {
            self.letters.asked.insert(call.call_id, (letter.from, self.tick));
        }
        if to.worker == self.links.me.index {
            self.on_authority_call(now, &call).expect("it was just written");
        } else if !self.forward_call(now, to.worker, call.clone()) {
            self.decide(now, &call, CallOutcome::UNREACHABLE, 0);
        }
    }

    /// A letter that has no address to go to.
    pub(super) fn return_letter(&mut self, now: Now, letter: Letter, outcome: CallOutcome) {
        self.metrics.count_call(outcome);
        if let Some(id) = letter.asked {
            self.report_outcome(now, letter.from, id, outcome);
        }
    }

    pub(super) fn on_authority_call(
        &mut self,
        now: Now,
        call: &AuthorityCall<'_>,
    ) -> Result<(), DecodeError> {
        let mut r = Reader::new(call.args);
        let (from, enclosure): (Whereabouts, Enclosure) = (r.get()?, r.get()?);
        let is_games = matches!(enclosure, Enclosure::Message | Enclosure::Hit(_));
        let Some(known) = self.whereabouts(call.net_id) else {
            self.decide(now, call, CallOutcome::UNKNOWN_ENTITY, 0);
            return Ok(());
        };
        let is_current = known.epoch.checked_sub(call.epoch).is_some_and(|behind| behind <= MAX_HOPS.into());
        let outcome = match self.entities.owned.get_index_of(&call.net_id) {
            _ if is_games && !is_current => CallOutcome::STALE_EPOCH,
            Some(index) if self.entities.owned[index].despawned => CallOutcome::UNKNOWN_ENTITY,
            Some(_) if !self.letters.apply_once(call.call_id, self.tick) => CallOutcome::DUPLICATE,
            Some(index) => {
                self.directory.note(now, from);
                let method = (call.behavior_index, call.method_hash);
                match self.open_letter(index, from, enclosure, method, r.take_rest()) {
                    true => CallOutcome::ACCEPTED,
                    false => CallOutcome::UNKNOWN_ENTITY,
                }
            }
            None if call.hops >= if is_games { MAX_HOPS } else { MAX_OWN_HOPS } => CallOutcome::HOP_LIMIT,
            None if self.forward_call(
                now,
                known.worker,
                AuthorityCall { hops: call.hops + 1, ..call.clone() },
            ) =>
            {
                return Ok(());
            }
            None => CallOutcome::UNREACHABLE,
        };
        if matches!(enclosure, Enclosure::Message) || outcome != CallOutcome::ACCEPTED {
            self.decide(now, call, outcome, known.epoch);
        }
        Ok(())
    }

    /// It goes behind any transfer of the entity, and is resent if the link breaks.
    fn forward_call(&mut self, now: Now, worker: u16, call: AuthorityCall<'_>) -> bool {
        self.links.want(now, worker, &self.topology);
        self.topology.worker(worker).is_some()
            && self.courier.send(&mut self.links, worker, &Message::AuthorityRpc(call)).is_some()
    }

    fn decide(&mut self, now: Now, call: &AuthorityCall<'_>, outcome: CallOutcome, epoch: u32) {
        self.metrics.count_call(outcome);
        if outcome != CallOutcome::ACCEPTED {
            let outcome = Outcome::from_wire(outcome);
            tracing::debug!(entity = call.net_id, epoch, hops = call.hops, ?outcome, "a call was rejected");
        }
        if call.flags.has(CallFlags::WANTS_REPLY) {
            let reply = AuthorityCallReply { call_id: call.call_id, outcome, epoch, hops: call.hops };
            match (call.call_id >> 48) as u16 {
                caller if caller == self.links.me.index => self.on_reply(now, &reply),
                caller if self.topology.worker(caller).is_some() => {
                    self.links.want(now, caller, &self.topology);
                    self.pass_on(caller, &Message::AuthorityRpcReply(reply));
                }
                _ => {}
            }
        }
    }

    pub(super) fn on_reply(&mut self, now: Now, reply: &AuthorityCallReply) {
        if let Some((caller, _)) = self.letters.asked.swap_remove(&reply.call_id) {
            self.report_outcome(now, caller, reply.call_id, reply.outcome);
        }
    }

    /// The caller may have changed worker since it asked.
    fn report_outcome(&mut self, now: Now, caller: Whereabouts, id: u64, outcome: CallOutcome) {
        let letter =
            Letter::new(Whereabouts::default(), Packed::default(), Enclosure::Outcome { id, outcome }, None);
        self.send_letter(now, caller, letter);
    }

    /// Returns false if the entity has no handler for a message.
    fn open_letter(
        &mut self,
        index: usize,
        from: Whereabouts,
        enclosure: Enclosure,
        method: (u8, u32),
        args: &[u8],
    ) -> bool {
        let errands = self.entities.owned[index].errands.as_mut();
        match enclosure {
            Enclosure::Message => return self.run_handler(index, method, args, Occasion::Message),
            Enclosure::Hit(reach) => match self.validate(index, from, &reach) {
                // Something with no handler is only in the way.
                Some(hit) => {
                    self.metrics.upheld_claims.inc();
                    self.run_handler(index, method, args, Occasion::Hit(hit));
                }
                None => self.metrics.refuted_claims.inc(),
            },
            Enclosure::Outcome { id, outcome } => {
                if let Some(awaited) = errands.and_then(|errands| errands.take(|awaited| awaited.id == id)) {
                    self.resolve(index, &awaited, Outcome::from_wire(outcome));
                }
            }
            Enclosure::Answer { id, of, is_given } => {
                if let Some(query) = errands.and_then(|it| it.add_answer(id, of, is_given.then_some(args))) {
                    self.resolve(index, &query, Outcome::Accepted);
                }
            }
        }
        true
    }

    fn validate(&self, index: usize, from: Whereabouts, reach: &Reach) -> Option<Hit> {
        let (body, world) = (&self.entities.owned[index].body, self.topology.atlas()?);
        let then = Vantage { entities: &self.entities, world, tick: reach.tick };
        let (point, space) = (reach.touch(then, body)?, then.space(carrier_of(body.container)).frame);
        let (outward, distance) = (point - reach.origin).normalize_and_length();
        let direction = space.rotation.conjugate() * if reach.is_ray() { reach.direction } else { outward };
        Some(Hit {
            by: EntityId(from.net_id),
            point: space.to_local_exact(point),
            direction,
            distance: reach.travelled + distance,
            tick: reach.tick,
        })
    }

    pub(super) fn time_out_errands(&mut self, index: usize) {
        let tick = self.entities.owned[index].last_tick;
        let take_overdue =
            |worker: &mut Self| worker.entities.owned[index].errands.as_mut()?.take(|it| it.deadline < tick);
        while let Some(awaited) = take_overdue(self) {
            self.metrics.timed_out_calls.inc();
            self.resolve(index, &awaited, Outcome::TimedOut);
        }
        let entity = &mut self.entities.owned[index];
        entity.errands.iter_mut().for_each(|errands| errands.forget_old_events(tick, entity.interval));
        entity.errands.take_if(|errands| errands.is_empty());
    }

    fn resolve(&mut self, index: usize, awaited: &Awaited, outcome: Outcome) {
        let complete = outcome == Outcome::Accepted && awaited.answers.len() == usize::from(awaited.heard);
        let occasion = match awaited.is_query {
            true => Occasion::Answers { answers: &awaited.answers, complete },
            false => Occasion::Reply(outcome),
        };
        if !self.run_handler(
            index,
            (awaited.call.behavior, awaited.call.method_hash),
            &awaited.call.args,
            occasion,
        ) {
            self.metrics.bad_call.inc();
        }
    }
}
