//! Retiring scopes and runtime containers that nobody uses.
//!
//! The ledger marks a place's leases as `retiring`, and each owner answers that it has put its entities away, or
//! that it has found a player. When all have answered, the rows go or the mark does.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nebula_api::{Change, LeaseRow, ScopeState};
use nebula_world::{RuntimeSpec, runtime_id_of};

use super::Ledger;

/// For each tick of the timer, so that thousands of places that fall idle together delay nothing else.
const PLACES_PER_TURN: usize = 100;
/// The wait for a place that is idle, but has a lease that is moving or is retiring by itself.
const RETRY: Duration = Duration::from_secs(1);

/// What retires as one. A scope takes all its containers with it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Scope(String),
    /// A chunk or a made container.
    Container(String),
}

#[derive(Default)]
pub(super) struct Retirement {
    uses: BTreeMap<Place, Use>,
    /// When to look at each place next. A touch leaves this alone.
    agenda: BTreeSet<(Instant, Place)>,
    /// By id, when each runtime container opened or last had a player. Heartbeats name thousands, so they only note it
    /// here, and it is read when a place comes due.
    occupied_at: HashMap<u64, Instant>,
    children: BTreeMap<String, usize>,
    rounds: BTreeMap<Place, Round>,
    /// The round that each retiring lease is in.
    round_of: BTreeMap<String, Place>,
}

struct Use {
    last: Instant,
    retire_after: Duration,
    due: Instant,
}

#[derive(Clone, Default)]
struct Round {
    awaited: BTreeSet<String>,
    /// Leases whose entities are in the store alone, or may be.
    emptied: BTreeSet<String>,
    is_called_off: bool,
}

impl Retirement {
    pub fn watch(&mut self, now: Instant, place: Place, retire_after_seconds: u32) {
        if retire_after_seconds > 0 {
            let retire_after = Duration::from_secs(retire_after_seconds.into());
            self.agenda.insert((now + retire_after, place.clone()));
            self.uses.insert(place, Use { last: now, retire_after, due: now + retire_after });
        }
    }

    pub fn forget(&mut self, place: &Place) {
        if let Some(usage) = self.uses.remove(place) {
            self.agenda.remove(&(usage.due, place.clone()));
        }
    }

    pub fn touch(&mut self, now: Instant, place: &Place) {
        self.uses.get_mut(place).into_iter().for_each(|usage| usage.last = now);
        self.rounds.get_mut(place).into_iter().for_each(|round| round.is_called_off = true);
    }

    pub fn open(&mut self, now: Instant, spec: &RuntimeSpec) {
        self.occupied_at.insert(spec.id(), now);
    }

    pub fn close(&mut self, spec: &RuntimeSpec) {
        let scope = self.uses.get_mut(&Place::Scope(spec.scope.clone()));
        if let Some((at, scope)) = self.occupied_at.remove(&spec.id()).zip(scope) {
            scope.last = scope.last.max(at);
        }
    }

    pub fn adopt(&mut self, parent: &str) {
        *self.children.entry(parent.to_owned()).or_default() += 1;
    }

    pub fn disown(&mut self, now: Instant, parent: &str) {
        let children = self.children.get_mut(parent).expect("the child was counted");
        *children -= 1;
        if *children == 0 {
            self.children.remove(parent);
            self.touch(now, &Place::Container(parent.to_owned()));
        }
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.agenda.first().map(|(due, _)| *due)
    }

    pub fn is_under_way(&self, place: &Place) -> bool {
        self.rounds.contains_key(place)
    }

    fn look_again(&mut self, place: &Place, at: Instant) {
        if let Some(usage) = self.uses.get_mut(place) {
            self.agenda.remove(&(usage.due, place.clone()));
            usage.due = at;
            self.agenda.insert((at, place.clone()));
        }
    }

    fn begin(&mut self, place: Place, leases: &[String]) {
        self.round_of.extend(leases.iter().map(|id| (id.clone(), place.clone())));
        self.rounds.entry(place).or_default().awaited.extend(leases.iter().cloned());
    }
}

impl Ledger {
    /// A container that is in use keeps its scope too.
    pub(super) fn touch_container(&mut self, now: Instant, id: &str) {
        if let Some(spec) = self.rows.leases.get(id).and_then(|lease| lease.runtime.as_ref()) {
            self.places.retirement.touch(now, &Place::Container(id.to_owned()));
            self.places.retirement.touch(now, &Place::Scope(spec.scope.clone()));
        }
    }

    pub(super) fn note_players_in<'a>(
        &mut self,
        now: Instant,
        containers: impl Iterator<Item = &'a str> + Clone,
    ) {
        // Parsed first, so that the look-ups wait for memory side by side.
        for id in containers.clone().filter_map(runtime_id_of).collect::<Vec<_>>() {
            self.places.retirement.occupied_at.get_mut(&id).into_iter().for_each(|at| *at = now);
        }
        for container in containers {
            if self.places.retirement.round_of.contains_key(container) {
                self.touch_container(now, container);
            }
        }
    }

    pub(super) fn retire_idle_places(&mut self, now: Instant) {
        for _ in 0..PLACES_PER_TURN {
            let Some((_, place)) =
                self.places.retirement.agenda.first().filter(|(due, _)| *due <= now).cloned()
            else {
                return;
            };
            let (leases, retirement) = (self.leases_of(&place), &mut self.places.retirement);
            let Use { last, retire_after, .. } = retirement.uses[&place];
            let occupied = leases.iter().filter_map(|id| retirement.occupied_at.get(&runtime_id_of(id)?));
            let idle_at = occupied.copied().fold(last, Instant::max) + retire_after;
            let is_parent = matches!(&place, Place::Container(id) if retirement.children.contains_key(id));
            if is_parent || now < idle_at {
                retirement.look_again(&place, if is_parent { now + retire_after } else { idle_at });
                continue;
            }
            retirement.look_again(&place, now + RETRY);
            if retirement.is_under_way(&place) {
                continue;
            }
            let is_busy =
                |id: &String| self.rows.leases[id].retiring || self.rows.leases[id].target.is_some();
            if !leases.iter().any(is_busy) {
                self.places.retirement.begin(place.clone(), &leases);
                if let Place::Scope(key) = &place {
                    self.refresh_scope(key);
                }
                for id in leases {
                    self.change(Change::Lease(LeaseRow { retiring: true, ..self.rows.leases[&id].clone() }));
                }
                self.conclude(now, &place);
            }
        }
    }

    pub(super) fn hear_answer(&mut self, now: Instant, from: &str, id: &str, epoch: u64, is_emptied: bool) {
        let is_current = |lease: &LeaseRow| lease.owner.as_deref() == Some(from) && lease.epoch == epoch;
        let Retirement { rounds, round_of, .. } = &mut self.places.retirement;
        let Some(place) = round_of.get(id).filter(|_| is_current(&self.rows.leases[id])).cloned() else {
            return;
        };
        let round = rounds.get_mut(&place).expect("a retiring lease has a round");
        round.awaited.remove(id);
        if is_emptied {
            round.emptied.insert(id.to_owned());
        } else {
            self.touch_container(now, id);
        }
        self.conclude(now, &place);
    }

    /// Before `row` replaces a retiring lease. A new owner must answer afresh, and the last may have got halfway.
    pub(super) fn note_retiring(&mut self, row: &LeaseRow) {
        let Retirement { rounds, round_of, .. } = &mut self.places.retirement;
        let Some(round) = round_of.get(&row.container).and_then(|place| rounds.get_mut(place)) else {
            return;
        };
        if row.owner != self.rows.leases[&row.container].owner {
            round.emptied.insert(row.container.clone());
            round.awaited.insert(row.container.clone());
        }
        // What a dead owner had is in the store, as far as it can be.
        if row.owner.is_none() {
            round.awaited.remove(&row.container);
        }
    }

    pub(super) fn conclude_all(&mut self, now: Instant) {
        for place in self.places.retirement.rounds.keys().cloned().collect::<Vec<_>>() {
            self.conclude(now, &place);
        }
    }

    /// Takes up the rounds that the rows show. Owners repeat their answers; a touch is remembered if it can be.
    pub(super) fn resume_retirements(&mut self, earlier: Retirement) {
        let retirement = &mut self.places.retirement;
        let is_retiring = |key: &String| {
            self.places.scopes.contains_key(key)
                && self.rows.scopes.get(key).is_some_and(|row| row.state == ScopeState::Retiring)
        };
        for key in self.rows.scopes.keys().filter(|key| is_retiring(key)) {
            retirement.begin(Place::Scope(key.clone()), &[]);
        }
        for lease in self.rows.runtime_leases() {
            let (id, scope) = (&lease.container, lease.runtime.as_ref().map(|spec| &spec.scope));
            let scope = scope.filter(|key| is_retiring(key)).cloned().map(Place::Scope);
            if !lease.retiring {
                // Rows of different ages, after a rollback.
                scope
                    .and_then(|it| retirement.rounds.get_mut(&it))
                    .into_iter()
                    .for_each(|it| it.is_called_off = true);
                continue;
            }
            let place = scope.unwrap_or_else(|| Place::Container(id.clone()));
            let is_partial = matches!(place, Place::Container(_))
                && (retirement.children.contains_key(id) || !retirement.uses.contains_key(&place));
            retirement.begin(place.clone(), std::slice::from_ref(id));
            let (round, known) =
                (retirement.rounds.get_mut(&place).expect("it has begun"), earlier.rounds.get(&place));
            round.is_called_off |= is_partial || known.is_some_and(|known| known.is_called_off);
            if lease.owner.is_none() {
                round.awaited.remove(id);
            }
            if lease.owner.is_none() || known.is_some_and(|known| known.emptied.contains(id)) {
                round.emptied.insert(id.clone());
            }
        }
    }

    fn leases_of(&self, place: &Place) -> Vec<String> {
        match place {
            Place::Container(id) => vec![id.clone()],
            Place::Scope(key) => {
                let members = &self.places.scopes[key];
                members.parts.iter().chain(&members.others).cloned().collect()
            }
        }
    }

    /// Ends a round, if every owner has answered.
    fn conclude(&mut self, now: Instant, place: &Place) {
        let retirement = &mut self.places.retirement;
        if !retirement.rounds.get(place).is_some_and(|round| round.awaited.is_empty()) {
            return;
        }
        let round = retirement.rounds.remove(place).expect("it was just found");
        let mut leases = self.leases_of(place);
        leases.retain(|id| self.places.retirement.round_of.remove(id).is_some());
        if round.is_called_off {
            self.places.retirement.touch(now, place);
            for id in leases {
                let lease = self.rows.leases[&id].clone();
                // A new epoch, so that no answer in this round can count in the next.
                let epoch = (lease.epoch + 1).max(self.floors.epoch);
                let seeded = lease.seeded && !round.emptied.contains(&id);
                self.change(Change::Lease(LeaseRow { retiring: false, epoch, seeded, ..lease }));
            }
            if let Place::Scope(key) = place {
                self.open_missing_parts(now, key, None);
            }
            return;
        }
        if let Place::Scope(key) = place {
            self.places.scopes.remove(key);
            self.places.retirement.forget(place);
            self.places.counts.retired += 1;
        }
        leases.sort_by_cached_key(|id| std::cmp::Reverse(self.depth_of(id)));
        leases.iter().for_each(|id| self.close_container(now, id));
        if let Place::Scope(key) = place {
            self.change(Change::ScopeGone(key.clone()));
        }
    }
}
