//! Commands from the game's back end, each of which runs once.
//!
//! A target has one command on its way at a time, which is repeated until a worker says that its effect is saved.
//! The entity keeps the sequence number of its last with its state, and so knows a repeat.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::time::{Duration, Instant};

use nebula_api::backend::{Address, Command, CommandRequest, CommandState, Dispatch, Order, check_name};
use nebula_auth::digest;
use nebula_wire::Now;

use super::backend::Book;
use super::{Ledger, Refusal, Role};
use crate::records::CommandRecord;

const MAX_ARGS_BYTES: usize = 4096;
const MAX_PENDING: usize = 20_000;
const MAX_PENDING_EACH: usize = 256;
const MAX_ENDED: usize = 50_000;
const DAY: u64 = 24 * 3600;
const REMEMBER_SECONDS: u64 = 7 * DAY;
const RETRY: Duration = Duration::from_secs(1);
/// For each tick of the timer, so that a long list delays nothing else.
const TARGETS_PER_TURN: usize = 500;

#[derive(Default)]
struct Queue {
    ids: VecDeque<String>,
    /// When the first was last sent.
    sent_at: Option<Instant>,
}

pub(super) struct Commands {
    pub book: Book<CommandRecord>,
    queues: BTreeMap<Address, Queue>,
    /// By when each is forgotten.
    ended: BTreeSet<(u64, u64, String)>,
    last_sequence: u64,
    /// The last target that the timer looked at.
    cursor: Option<Address>,
}

impl Commands {
    pub fn new(records: BTreeMap<String, CommandRecord>) -> Self {
        let (mut queues, mut ended) = (BTreeMap::<Address, Queue>::new(), BTreeSet::new());
        let mut in_order: Vec<&CommandRecord> = records.values().collect();
        in_order.sort_unstable_by_key(|record| record.sequence);
        let last_sequence = in_order.last().map_or(0, |record| record.sequence);
        for record in in_order {
            match record.state {
                CommandState::Pending => {
                    queues.entry(record.target.clone()).or_default().ids.push_back(record.id.clone())
                }
                _ => _ = ended.insert((record.expires_at, record.sequence, record.id.clone())),
            }
        }
        Self { book: Book::new(records), queues, ended, last_sequence, cursor: None }
    }

    fn pending(&self) -> usize {
        self.book.rows.len() - self.ended.len()
    }

    /// Ends the first in a target's queue.
    fn end_first(&mut self, now: Now, target: &Address, state: CommandState, reason: Option<String>) {
        let queue = self.queues.get_mut(target).expect("a pending command is in its target's queue");
        let id = queue.ids.pop_front().expect("an empty queue is removed");
        queue.sent_at = None;
        if queue.ids.is_empty() {
            self.queues.remove(target);
        }
        let expires_at = now.unix_seconds() + REMEMBER_SECONDS;
        let record = CommandRecord { state, reason, args: None, expires_at, ..self.book.rows[&id].clone() };
        self.ended.insert((expires_at, record.sequence, id.clone()));
        self.book.put(&id, record);
    }
}

impl Ledger {
    pub fn command(&self, id: &str) -> Result<Command, Refusal> {
        let record = self.backend.commands.book.rows.get(id);
        let CommandRecord { id, target, command, state, reason, created_at, .. } =
            record.cloned().ok_or_else(|| Refusal::Unknown(format!("there is no command {id:?}")))?;
        Ok(Command { id, to: target, command, state, reason, created_at })
    }

    pub fn pending_commands(&self) -> usize {
        self.backend.commands.pending()
    }

    pub fn commands_waiting_for(&self, target: &Address) -> Vec<String> {
        self.backend.commands.queues.get(target).map(|queue| queue.ids.clone().into()).unwrap_or_default()
    }

    /// Takes a command, or recognises one that it has. Returns it as it stands.
    pub fn submit_command(
        &mut self,
        now: Now,
        id: &str,
        request: CommandRequest,
    ) -> Result<Command, Refusal> {
        let (CommandRequest { to, command, args, seconds }, commands) = (request, &mut self.backend.commands);
        check_name("a command's id", id).and(check_name("a command", &command)).map_err(Refusal::Invalid)?;
        let mut args = args;
        args.sort_all_objects();
        let args = args.to_string();
        let digest = digest(&format!("{to}\n{command}\n{args}"));
        match commands.book.rows.get(id) {
            Some(known) if known.digest == digest => return self.command(id),
            Some(_) => return Err(Refusal::Conflict(format!("the id {id:?} was used for another command"))),
            None if args.len() > MAX_ARGS_BYTES => {
                return Err(Refusal::Invalid(format!(
                    "arguments take {MAX_ARGS_BYTES} bytes of JSON at most"
                )));
            }
            None if commands.pending() >= MAX_PENDING => {
                return Err(Refusal::Conflict(format!("{MAX_PENDING} commands are waiting already")));
            }
            None if commands.queues.get(&to).is_some_and(|queue| queue.ids.len() >= MAX_PENDING_EACH) => {
                return Err(Refusal::Conflict(format!(
                    "{MAX_PENDING_EACH} commands are waiting for {to} already"
                )));
            }
            None => {}
        }
        // From the clock, so that it rises even after every command has been forgotten.
        commands.last_sequence = (commands.last_sequence + 1).max(now.unix_seconds() << 20);
        let patience =
            seconds.map_or(if matches!(to, Address::Player(_)) { 30 * DAY } else { 60 }, u64::from);
        let record = CommandRecord {
            id: id.to_owned(),
            sequence: commands.last_sequence,
            target: to.clone(),
            command,
            args: Some(args),
            digest,
            state: CommandState::Pending,
            reason: None,
            created_at: now.unix_seconds(),
            expires_at: now.unix_seconds() + patience,
        };
        commands.book.put(id, record);
        commands.queues.entry(to.clone()).or_default().ids.push_back(id.to_owned());
        self.dispatch(now, &to);
        self.command(id)
    }

    pub(super) fn command_delivered(&mut self, now: Now, id: &str, sequence: u64, rejection: Option<String>) {
        let commands = &mut self.backend.commands;
        let Some(record) = commands.book.rows.get(id).filter(|record| record.sequence == sequence).cloned()
        else {
            return;
        };
        let state = if rejection.is_some() { CommandState::Rejected } else { CommandState::Applied };
        if commands.queues.get(&record.target).is_some_and(|queue| queue.ids[0] == id) {
            commands.end_first(now, &record.target, state, rejection);
            self.dispatch(now, &record.target);
        } else if record.state == CommandState::Expired {
            // It had run, and only the word of that was slow.
            commands.book.put(id, CommandRecord { state, reason: rejection, ..record });
        }
    }

    pub(super) fn tend_commands(&mut self, now: Now) {
        let commands = &mut self.backend.commands;
        for _ in 0..TARGETS_PER_TURN {
            let is_over = |(at, ..): &(u64, u64, String)| *at <= now.unix_seconds();
            if commands.ended.len() <= MAX_ENDED && !commands.ended.first().is_some_and(is_over) {
                break;
            }
            commands.ended.pop_first().into_iter().for_each(|(.., id)| _ = commands.book.remove(&id));
        }
        let from = commands.cursor.take().map_or(Bound::Unbounded, Bound::Excluded);
        let turn = commands.queues.range((from, Bound::Unbounded)).take(TARGETS_PER_TURN);
        let turn: Vec<Address> = turn.map(|(target, _)| target.clone()).collect();
        commands.cursor = turn.get(TARGETS_PER_TURN - 1).cloned();
        turn.iter().for_each(|target| self.dispatch(now, target));
    }

    /// Sends the first of a target's commands, if that is due and the target may be somewhere.
    fn dispatch(&mut self, now: Now, target: &Address) {
        let (worker, commands) =
            (self.find(&target.key()).map(|found| found.worker), &mut self.backend.commands);
        let Some(queue) = commands.queues.get_mut(target) else { return };
        if queue.sent_at.is_some_and(|at| now.mono < at + RETRY) {
            return;
        }
        let record = &commands.book.rows[&queue.ids[0]];
        // One that was sent may have run, so it waits for the answer for as long as its target is there.
        if now.unix_seconds() > record.expires_at && worker.is_none() {
            let reason = format!("{target} was not in the world in time");
            return commands.end_first(now, target, CommandState::Expired, Some(reason));
        }
        // Most entities are not in the directory, so for an id every worker is asked.
        if worker.is_none() && !matches!(target, Address::Entity(_)) {
            return;
        }
        queue.sent_at = Some(now.mono);
        let dispatch = Dispatch {
            id: record.id.clone(),
            to: target.clone(),
            sequence: record.sequence,
            command: record.command.clone(),
            args: record.args.as_deref().and_then(|args| args.parse().ok()).unwrap_or_default(),
        };
        let owner = worker.and_then(|index| self.rows.workers.values().find(|row| row.index == index));
        let owner = owner.map(|row| row.id.clone());
        let is_chosen = |id: &str| owner.as_deref().is_none_or(|owner| owner == id);
        self.order(Role::Worker, is_chosen, usize::MAX, Order::Deliver(dispatch));
    }
}
