//! Queues workers' saves for the archive, and brings back the entities of workers that are dead.
//!
//! Each saved entity names its holder. After a verdict or an election, every living worker is told to flush, so
//! that no row of an entity in play names a dead one. The rows that still do are strays, and each is sent to
//! whoever leases its place. Anything that could spoil that reasoning starts it over.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;

use nebula_api::{Archived, FromLedger, LeaseState, Receipt, SaveBatch, SavedEntity, WorkerRow};

use super::{Ledger, Role};
use crate::archive::{Done, Job, MOST_CARRIERS_DEEP};

/// About how many rows one job reads or writes, so that a login never waits long behind it.
const ROWS_A_JOB: usize = 4000;
/// About how much state one message restores, so that the stream's pings and changes never wait long behind it.
const BYTES_A_MESSAGE: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Saves {
    /// At most one for each worker, in order of arrival.
    waiting: VecDeque<(String, SaveBatch)>,
    running: Option<Running>,
    /// Saves and restores take turns.
    restored_last: bool,
    round: u64,
    stage: Stage,
    restored: u64,
}

enum Running {
    Save(Vec<Sender>),
    Survey { round: u64 },
    Fetch { round: u64, keys: Vec<(String, String)> },
}

/// Whom a batch came from.
struct Sender {
    worker: String,
    holder: String,
    /// The flush that the batch completes.
    flushed: Option<u64>,
    reasserts: bool,
}

#[derive(Default)]
enum Stage {
    #[default]
    Due,
    Flushing(BTreeSet<String>),
    /// The keys that are yet to be sent, each carrier before its riders.
    Restoring(BTreeMap<Home, VecDeque<String>>),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Home {
    Container(String),
    /// The worker that has their carrier in play.
    Worker(String),
}

impl Ledger {
    /// The next job for the archive. `None` until the last one has been given to [`Ledger::finish_job`].
    pub fn poll_job(&mut self) -> Option<Job> {
        if self.saves.running.is_some() {
            return None;
        }
        if let Stage::Due = self.saves.stage {
            self.ask_for_flushes();
        }
        let restore = match self.saves.restored_last && !self.saves.waiting.is_empty() {
            true => None,
            false => self.restore_job(),
        };
        self.saves.restored_last = restore.is_some();
        let (job, running) = restore.or_else(|| self.save_job())?;
        self.saves.running = Some(running);
        Some(job)
    }

    pub fn finish_job(&mut self, done: Done) {
        match (self.saves.running.take(), done) {
            (Some(Running::Save(senders)), Done::Saved(outcomes)) => {
                senders
                    .into_iter()
                    .zip(outcomes)
                    .for_each(|(sender, outcome)| self.acknowledge(sender, outcome));
            }
            (Some(Running::Survey { round }), Done::Rows(strays)) if self.is_current(round) => {
                self.saves.stage = Stage::Restoring(self.house(strays));
            }
            (Some(Running::Fetch { round, keys }), Done::Rows(rows)) if self.is_current(round) => {
                self.send_strays(keys, rows);
            }
            _ => {}
        }
    }

    /// How many saved entities wait to be restored, and how many have been sent to workers since the last call.
    pub fn take_restores(&mut self) -> (usize, u64) {
        let waiting = match &self.saves.stage {
            Stage::Restoring(homes) => homes.values().map(VecDeque::len).sum(),
            _ => 0,
        };
        (waiting, take(&mut self.saves.restored))
    }

    /// An entity at rest makes no save to be refused, and would play on.
    pub fn announce_erasure(&mut self, net_id: u64) {
        for worker in self.rows.workers.keys().cloned().collect::<Vec<_>>() {
            self.tell(Role::Worker, &worker, FromLedger::Archived(Archived::Erased(net_id)));
        }
    }

    pub(super) fn queue_saves(&mut self, worker: String, batch: SaveBatch) {
        self.saves.waiting.retain(|(sender, _)| *sender != worker);
        self.saves.waiting.push_back((worker, batch));
    }

    /// The worker is dead, or its stream broke, perhaps with a restore on it.
    pub(super) fn doubt_saves_of(&mut self, worker: &str) {
        self.saves.waiting.retain(|(sender, _)| sender != worker);
        self.look_for_strays();
    }

    pub(super) fn look_for_strays(&mut self) {
        self.saves.stage = Stage::Due;
    }

    fn is_current(&self, round: u64) -> bool {
        round == self.saves.round && !matches!(self.saves.stage, Stage::Due)
    }

    fn living(&self) -> Vec<String> {
        self.rows.workers.values().map(WorkerRow::holder).collect()
    }

    fn ask_for_flushes(&mut self) {
        // Numbers of different terms must differ, as a batch can be sent again to the next leader.
        self.saves.round = self.saves.round.max(self.term << 20) + 1;
        let workers: BTreeSet<String> = self.rows.workers.keys().cloned().collect();
        for worker in &workers {
            self.tell(Role::Worker, worker, FromLedger::Archived(Archived::Flush(self.saves.round)));
        }
        self.saves.stage = Stage::Flushing(workers);
    }

    fn save_job(&mut self) -> Option<(Job, Running)> {
        let (mut batches, mut senders, mut rows) = (Vec::new(), Vec::new(), 0);
        while let Some((worker, mut batch)) = self.saves.waiting.pop_front_if(|_| rows < ROWS_A_JOB) {
            // Until all have flushed, a restorer may still have the final save of a dead worker's player.
            let has_flushed = matches!(self.saves.stage, Stage::Restoring(_));
            batch.logins.retain(|login| login.insists || has_flushed);
            batch.wakes.retain(|_| has_flushed);
            // The store may be on another branch of its history, and there have counted more writes than this worker saw.
            if self.past.has_gone_backwards && (1..self.term).contains(&batch.mark.term) {
                batch.mark.writes = u64::MAX;
            }
            for login in &mut batch.logins {
                login.insists &= self.find(&login.key).is_none();
            }
            rows += batch.saves.len() + batch.logins.len() + batch.wakes.len();
            let holder = self.rows.workers[&worker].holder();
            senders.push(Sender {
                worker,
                holder: holder.clone(),
                flushed: batch.flushed,
                reasserts: batch.reasserts,
            });
            batches.push((holder, batch));
        }
        (!batches.is_empty()).then(|| (Job::Save { batches, living: self.living() }, Running::Save(senders)))
    }

    fn acknowledge(
        &mut self,
        Sender { worker, holder, flushed, reasserts }: Sender,
        (receipt, woken): (Receipt, Vec<SavedEntity>),
    ) {
        if self.rows.workers.get(&worker).is_none_or(|row| row.holder() != holder) {
            return;
        }
        let counts = flushed.is_some_and(|round| self.is_current(round));
        match &mut self.saves.stage {
            stage if receipt.rewound => *stage = Stage::Due,
            // What it had sent away has only now surely arrived, perhaps after the receiver's flush.
            stage if reasserts && flushed.is_some() => *stage = Stage::Due,
            Stage::Flushing(awaited) if counts => drop(awaited.remove(&worker)),
            _ => {}
        }
        if let (Stage::Restoring(homes), false) = (&mut self.saves.stage, woken.is_empty()) {
            let keys: BTreeSet<&String> = woken.iter().map(|row| &row.key).collect();
            for container in &receipt.woken {
                homes
                    .entry(Home::Container(container.clone()))
                    .and_modify(|strays| strays.retain(|key| !keys.contains(key)));
            }
        }
        self.send_rows(&worker, woken);
        self.tell(Role::Worker, &worker, FromLedger::Archived(Archived::Receipt(receipt.into())));
    }

    fn restore_job(&mut self) -> Option<(Job, Running)> {
        let round = self.saves.round;
        let homes = match &mut self.saves.stage {
            Stage::Flushing(awaited) if awaited.is_empty() && self.rows.world.is_some() => {
                return Some((Job::Survey { living: self.living() }, Running::Survey { round }));
            }
            Stage::Restoring(homes) => homes,
            _ => return None,
        };
        let mut keys = Vec::new();
        homes.retain(|home, strays| {
            let worker = match home {
                Home::Worker(worker) => Some(worker),
                Home::Container(id) => {
                    // The strays of a runtime container that has gone wait for its next wake.
                    let Some(lease) = self.rows.leases.get(id) else { return false };
                    let is_awake = lease.runtime.is_none() || (lease.seeded && !lease.retiring);
                    lease.owner.as_ref().filter(|_| lease.state == LeaseState::Active && is_awake)
                }
            };
            if let Some(worker) = worker {
                let room = strays.len().min(ROWS_A_JOB - keys.len());
                keys.extend(strays.drain(..room).map(|key| (key, worker.clone())));
            }
            !strays.is_empty()
        });
        let job = Job::Fetch { keys: keys.iter().map(|(key, _)| key.clone()).collect() };
        (!keys.is_empty()).then_some((job, Running::Fetch { round, keys }))
    }

    /// In the authored world by position, so that an entity whose container was removed or resized goes to the one
    /// that is there now.
    fn house(&self, strays: Vec<SavedEntity>) -> BTreeMap<Home, VecDeque<String>> {
        let Some(atlas) = self.places.atlas.as_ref().filter(|_| !strays.is_empty()) else {
            return BTreeMap::new();
        };
        let world = atlas.world();
        tracing::info!(entities = strays.len(), "restoring saved entities");
        let by_id: BTreeMap<u64, &SavedEntity> = strays.iter().map(|row| (row.net_id, row)).collect();
        let workers: BTreeMap<u16, &String> =
            self.rows.workers.values().map(|row| (row.index, &row.id)).collect();
        let place = |row: &SavedEntity| {
            let carriers = std::iter::successors(Some(row), |row| by_id.get(&row.carrier?).copied());
            let (depth, outermost) = carriers.take(MOST_CARRIERS_DEEP).enumerate().last().unwrap_or((0, row));
            let in_play = outermost.carrier.and_then(|carrier| self.find(&format!("entity:{carrier}")));
            let home = match (in_play, &outermost.container) {
                (Some(carrier), _) => Home::Worker(workers[&carrier.worker].clone()),
                (None, Some(runtime)) => Home::Container(runtime.clone()),
                (None, None) if outermost.scope.is_empty() => {
                    let container = world.container_at(outermost.position.into());
                    Home::Container(world.containers()[usize::from(container)].id.clone())
                }
                (None, None) => return None,
            };
            Some((depth, row.net_id, home, row.key.clone()))
        };
        let mut placed: Vec<_> = strays.iter().filter_map(place).collect();
        placed.sort_unstable_by_key(|(depth, net_id, ..)| (*depth, *net_id));
        let mut homes: BTreeMap<Home, VecDeque<String>> = BTreeMap::new();
        placed.into_iter().for_each(|(_, _, home, key)| homes.entry(home).or_default().push_back(key));
        homes
    }

    fn send_strays(&mut self, keys: Vec<(String, String)>, rows: Vec<SavedEntity>) {
        // One may have been erased since the survey.
        let held = rows.into_iter().filter(|row| row.holder.is_some());
        let mut rows: BTreeMap<String, SavedEntity> = held.map(|row| (row.key.clone(), row)).collect();
        let mut restores: BTreeMap<String, Vec<SavedEntity>> = BTreeMap::new();
        for (key, worker) in keys {
            restores.entry(worker).or_default().extend(rows.remove(&key));
        }
        restores.into_iter().for_each(|(worker, rows)| self.send_rows(&worker, rows));
    }

    fn send_rows(&mut self, worker: &str, rows: Vec<SavedEntity>) {
        self.saves.restored += rows.len() as u64;
        let mut rows = rows.into_iter().peekable();
        while rows.peek().is_some() {
            let (mut some, mut bytes) = (Vec::new(), 0);
            while let Some(row) = rows.next_if(|_| bytes < BYTES_A_MESSAGE) {
                bytes += row.state.0.len();
                some.push(row);
            }
            self.tell(Role::Worker, worker, FromLedger::Archived(Archived::Restore(some)));
        }
    }
}
