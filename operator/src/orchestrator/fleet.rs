//! Starts and stops instances, and backs off when they fail.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use nebula_api::{Intent, Mirror, ToLedger};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg32;

use super::moves::Busy;
use super::{Action, Desired, DesiredPool, Instance, Note, Phase, RESEND_AFTER, StartFailure, Subject};

/// How long an instance may take to appear after it was started.
const APPEAR_WITHIN: Duration = Duration::from_secs(30);
/// How long a running instance may take to register for the first time, and again after losing its row.
const REGISTER_WITHIN: Duration = Duration::from_secs(120);
const RETURN_WITHIN: Duration = Duration::from_secs(10);
/// An instance that ends sooner than this has failed to start.
const PROVEN_AFTER: Duration = Duration::from_secs(10);
/// Failures that are retried at once, and the first and the longest wait after those.
const FREE_FAILURES: u32 = 2;
const BACKOFF: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(60));
/// Bounds the burst of pods that one edit causes.
const MOST_STARTS_A_STEP: usize = 32;

pub(super) struct Fleet {
    units: BTreeMap<String, Unit>,
    /// By pool.
    failures: BTreeMap<String, Failures>,
    random: Pcg32,
}

/// An instance, or one that was asked for and has not appeared yet.
struct Unit {
    instance: Instance,
    since: Instant,
    appeared: bool,
    registered_at: Option<Instant>,
    missing_since: Option<Instant>,
    leaving_since: Option<Instant>,
    stop_sent_at: Option<Instant>,
    refusal: Option<StartFailure>,
}

struct Failures {
    revision: String,
    count: u32,
    last_at: Instant,
    cause: String,
}

/// A pool's need for instances.
pub(super) struct Need<'a> {
    pub pool: &'a str,
    pub wish: &'a DesiredPool,
    /// Workers and spares together.
    pub total: usize,
    /// The workers that hold or are receiving a lease.
    pub busy: &'a Busy<'a>,
    /// The last move is long enough ago to trust the workers that it went to.
    pub calm: bool,
}

impl Fleet {
    pub fn new(seed: u64) -> Self {
        Self { units: BTreeMap::new(), failures: BTreeMap::new(), random: Pcg32::seed_from_u64(seed) }
    }

    /// Gives every instance fresh time to register, since nobody could while the ledger was away.
    pub fn forgive(&mut self) {
        self.units.values_mut().for_each(|unit| unit.missing_since = None);
    }

    pub fn refused(&mut self, id: &str, failure: StartFailure) {
        if let Some(unit) = self.units.get_mut(id) {
            unit.refusal = Some(failure);
        }
    }

    pub fn observe(
        &mut self,
        now: Instant,
        instances: &[Instance],
        mirror: &Mirror,
        desired: &Desired,
        actions: &mut Vec<Action>,
    ) {
        let listed: BTreeSet<&str> = instances.iter().map(|instance| instance.id.as_str()).collect();
        for instance in instances {
            let unit =
                self.units.entry(instance.id.clone()).or_insert_with(|| Unit::new(instance.clone(), now));
            unit.instance.clone_from(instance);
            unit.appeared = true;
        }
        self.failures.retain(|pool, failures| {
            desired.pools.get(pool).is_some_and(|wish| wish.revision == failures.revision)
        });

        let mut lost = Vec::new();
        self.units.retain(|id, unit| {
            if listed.contains(id.as_str()) {
                lost.extend(unit.review(now, mirror, actions).map(|loss| (unit.instance.clone(), loss)));
                return true;
            }
            let overdue = (now - unit.since >= APPEAR_WITHIN)
                .then(|| StartFailure { cause: "it never appeared".into(), passing: true });
            let failure = unit.refusal.take().or(overdue).filter(|_| !unit.appeared);
            let awaited = !unit.appeared && failure.is_none();
            lost.extend(failure.map(|StartFailure { cause, passing }| {
                (unit.instance.clone(), Loss { cause, at_start: true, passing })
            }));
            awaited
        });
        for (instance, loss) in lost {
            self.record_loss(now, instance, loss, desired, actions);
        }
        self.failures.retain(|pool, failures| {
            !self.units.values().any(|unit| {
                let proven = unit.registered_at.is_some_and(|at| now - at >= PROVEN_AFTER);
                unit.serves(pool) && unit.since >= failures.last_at && proven
            })
        });
    }

    fn record_loss(
        &mut self,
        now: Instant,
        instance: Instance,
        loss: Loss,
        desired: &Desired,
        actions: &mut Vec<Action>,
    ) {
        let Instance { id, pool, revision, .. } = instance;
        let Loss { cause, at_start, passing } = loss;
        let (reason, message) = match at_start {
            true => ("WorkerFailed", format!("{id} failed to start: {cause}")),
            false => ("WorkerLost", format!("{id} was lost: {cause}")),
        };
        if at_start && desired.pools.get(&pool).is_some_and(|wish| wish.revision == revision) {
            let before = self.failures.get(&pool).map_or(0, |failures| failures.count);
            let count = if passing { before.max(FREE_FAILURES + 2) } else { before + 1 };
            self.failures.insert(pool.clone(), Failures { revision, count, last_at: now, cause });
        }
        actions.push(Action::Note(Note { subject: Subject::Pool(pool), reason, message, warning: true }));
    }

    pub fn leaving_since(&self, id: &str) -> Option<Instant> {
        self.units.get(id)?.leaving_since
    }

    /// Its verdict is about to settle its leases, which it can no longer hand over.
    pub fn has_exited(&self, id: &str) -> bool {
        self.units.get(id).is_some_and(|unit| unit.instance.phase == Phase::Exited)
    }

    pub fn is_outdated(&self, id: &str, wish: &DesiredPool) -> bool {
        !wish.frozen && self.units.get(id).is_some_and(|unit| unit.instance.revision != wish.revision)
    }

    /// The pool's instances that are meant to stay.
    pub fn serving<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a Instance> {
        self.units.values().filter(move |unit| unit.serves(pool)).map(|unit| &unit.instance)
    }

    /// Why instances of the pool's present revision do not become ready.
    pub fn trouble(&self, pool: &str, wish: &DesiredPool) -> Option<String> {
        let stuck = self.serving(pool).filter(|instance| instance.revision == wish.revision);
        let stuck = stuck.filter_map(|instance| instance.problem.clone()).next();
        stuck.or_else(|| {
            self.failures
                .get(pool)
                .filter(|failures| failures.count > 1)
                .map(|failures| failures.cause.clone())
        })
    }

    /// Brings the pool to `need.total` ready instances of its present revision. Outdated ones go only as
    /// others become ready, so a revision that cannot start changes nothing.
    pub fn resize(&mut self, now: Instant, need: &Need, mirror: &Mirror, actions: &mut Vec<Action>) {
        let is_ready = |id: &str| mirror.workers.get(id).is_some_and(|row| row.ready);
        let is_current = |unit: &Unit| unit.instance.revision == need.wish.revision;
        let mut serving: Vec<&mut Unit> =
            self.units.values_mut().filter(|unit| unit.serves(need.pool)).collect();

        // The order in which idle instances are given up: outdated, then not ready, then youngest.
        serving.sort_by_key(|unit| {
            (is_current(unit), is_ready(&unit.instance.id), std::cmp::Reverse(unit.since))
        });
        let mut ready = serving.iter().filter(|unit| is_ready(&unit.instance.id)).count();
        let mut current = serving.iter().filter(|unit| is_current(unit)).count();
        let mut outdated = serving.len() - current;
        for unit in serving.into_iter().filter(|unit| unit.appeared) {
            let id = unit.instance.id.as_str();
            let surplus = match (is_current(unit), is_ready(id)) {
                _ if need.busy.contains(id) => false,
                (false, false) => true,
                (false, true) => ready > need.total && need.calm,
                (true, false) => current > need.total,
                (true, true) => current > need.total && ready > need.total,
            };
            if surplus {
                ready -= usize::from(is_ready(id));
                *(if is_current(unit) { &mut current } else { &mut outdated }) -= 1;
                unit.stop(now, actions);
            }
        }

        let surge = need.total.div_ceil(4);
        let missing = need.total.min((need.total + surge).saturating_sub(outdated)).saturating_sub(current);
        let starting = self.serving(need.pool).any(|instance| !is_ready(&instance.id));
        let allowed = match self.failures.get(need.pool) {
            Some(failures) if failures.count > FREE_FAILURES => {
                let wait = BACKOFF
                    .0
                    .saturating_mul(1 << (failures.count - FREE_FAILURES - 1).min(16))
                    .min(BACKOFF.1);
                usize::from(!starting && now - failures.last_at >= wait)
            }
            _ => MOST_STARTS_A_STEP,
        };
        for _ in 0..missing.min(allowed) {
            self.start(now, need, actions);
        }
    }

    /// Stops the instances of pools that no longer exist, once another pool has taken their leases.
    pub fn dismiss_poolless(
        &mut self,
        now: Instant,
        holdings: &nebula_api::Holdings,
        desired: &Desired,
        actions: &mut Vec<Action>,
    ) {
        for (id, unit) in &mut self.units {
            let poolless = unit.appeared
                && unit.leaving_since.is_none()
                && !desired.pools.contains_key(&unit.instance.pool);
            if poolless && holdings.of(id).owned == 0 {
                unit.stop(now, actions);
            }
        }
    }

    /// Stops instances although they hold leases, for a pool that is to have no workers.
    pub fn dismiss(&mut self, now: Instant, pool: &str, busy: &Busy, actions: &mut Vec<Action>) {
        let holders =
            self.units.iter_mut().filter(|(id, unit)| unit.serves(pool) && busy.contains(id.as_str()));
        holders.for_each(|(_, unit)| unit.stop(now, actions));
    }

    fn start(&mut self, now: Instant, need: &Need, actions: &mut Vec<Action>) {
        // Without vowels, as in Kubernetes, so that no name spells a word.
        const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        let id = loop {
            let suffix = (0..5).map(|_| char::from(LETTERS[self.random.random_range(0..LETTERS.len())]));
            let id = format!("{}-{}", need.pool, suffix.collect::<String>());
            if !self.units.contains_key(&id) {
                break id;
            }
        };
        let (pool, revision) = (need.pool.to_owned(), need.wish.revision.clone());
        let instance =
            Instance { id: id.clone(), pool: pool.clone(), revision, phase: Phase::Pending, problem: None };
        self.units.insert(id.clone(), Unit::new(instance, now));
        actions.push(Action::Start { pool, id });
    }
}

struct Loss {
    cause: String,
    at_start: bool,
    passing: bool,
}

impl Unit {
    fn new(instance: Instance, since: Instant) -> Self {
        let (registered_at, missing_since, leaving_since, stop_sent_at) = (None, None, None, None);
        Self {
            instance,
            since,
            appeared: false,
            registered_at,
            missing_since,
            leaving_since,
            stop_sent_at,
            refusal: None,
        }
    }

    fn serves(&self, pool: &str) -> bool {
        self.instance.pool == pool && self.leaving_since.is_none()
    }

    fn stop(&mut self, now: Instant, actions: &mut Vec<Action>) {
        self.leaving_since.get_or_insert(now);
        if self.stop_sent_at.is_none_or(|sent| now - sent >= RESEND_AFTER * 5) {
            self.stop_sent_at = Some(now);
            actions.push(Action::Stop { id: self.instance.id.clone() });
        }
    }

    /// Compares the instance with its row, and stops it if it is of no more use. Returns a loss once.
    fn review(&mut self, now: Instant, mirror: &Mirror, actions: &mut Vec<Action>) -> Option<Loss> {
        let phase = self.instance.phase;
        let row = mirror.workers.get(&self.instance.id);
        let expected = self.leaving_since.is_some();
        match row {
            Some(_) => (self.registered_at, self.missing_since) = (self.registered_at.or(Some(now)), None),
            None if self.registered_at.is_some() || phase == Phase::Running => {
                self.missing_since.get_or_insert(now);
            }
            None => {}
        }
        if phase == Phase::Stopping || row.is_some_and(|row| row.draining) {
            self.leaving_since.get_or_insert(now);
        }

        let patience = if self.registered_at.is_some() { RETURN_WITHIN } else { REGISTER_WITHIN };
        let overdue = self.missing_since.is_some_and(|since| now - since >= patience);
        let spent = phase == Phase::Exited || overdue;
        if phase != Phase::Stopping && (spent || self.stop_sent_at.is_some()) {
            self.stop(now, actions);
        }
        if self.leaving_since.is_some() && phase != Phase::Exited && row.is_some_and(|row| !row.draining) {
            let worker = self.instance.id.clone();
            actions.push(Action::Send(ToLedger::Intent(Intent::DrainWorker { worker })));
        }

        (spent && !expected && phase != Phase::Stopping).then(|| {
            let silent = || format!("the control plane has not heard from it for {} s", patience.as_secs());
            let cause = self
                .instance
                .problem
                .clone()
                .unwrap_or_else(|| if overdue { silent() } else { "it exited".into() });
            let ended_at = self.missing_since.unwrap_or(now);
            Loss {
                cause,
                at_start: self.registered_at.is_none_or(|at| ended_at - at < PROVEN_AFTER),
                passing: false,
            }
        })
    }
}
