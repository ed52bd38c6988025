//! Scopes and runtime containers: opening them, and choosing their first worker.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nebula_api::{
    Change, FromLedger, LeaseRow, LeaseState, PlaceReport, ScopeRow, ScopeState, ScopeStatus, WorkerRow,
};

use nebula_world::{
    Atlas, MAX_DEPTH, MAX_RUNTIME_CONTAINERS, MAX_SCOPES, PlaceError, RETIRE_AFTER_SECONDS, RuntimeKind,
    RuntimeSpec, World,
};

use super::retirement::{Place, Retirement};
use super::{Ledger, Refusal, Role};

/// What a lease is expected to cost once players are in it. Without it, a burst would all go to one worker.
const EXPECTED_MS: f64 = 0.05;
/// How long an activation from outside keeps a pool awake that has no players.
const WAKES_FOR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Places {
    pub atlas: Option<Atlas>,
    /// The leases of each scope that has a row.
    pub scopes: BTreeMap<String, Members>,
    pub retirement: Retirement,
    /// Above the epoch of every runtime lease that has ended.
    pub epoch_floor: u64,
    /// The workers that the operator wants new scopes on.
    pub hosts: BTreeSet<String>,
    pub wanted_until: Option<Instant>,
    pub counts: PlaceCounts,
}

#[derive(Default)]
pub(super) struct Members {
    pub parts: BTreeSet<String>,
    /// Chunks and made containers.
    pub others: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PlaceCounts {
    pub activated: u64,
    pub retired: u64,
    pub refused: u64,
}

impl Places {
    pub fn is_wanted(&self, now: Instant) -> bool {
        self.wanted_until.is_some_and(|until| now < until)
    }
}

impl From<PlaceError> for Refusal {
    fn from(error: PlaceError) -> Self {
        match error {
            PlaceError::UnknownTemplate(..) => Self::Unknown(error.to_string()),
            _ => Self::Invalid(error.to_string()),
        }
    }
}

impl Ledger {
    /// For a matchmaker or a person. Asking again changes nothing, but keeps the scope from retiring.
    pub fn activate_scope(&mut self, now: Instant, key: &str) -> Result<ScopeRow, Refusal> {
        self.activate(now, key, None).inspect_err(|_| self.places.counts.refused += 1)?;
        self.places.wanted_until = Some(now + WAKES_FOR);
        Ok(self.rows.scopes[key].clone())
    }

    pub fn scope(&self, key: &str) -> Result<ScopeStatus, Refusal> {
        let Some(ScopeRow { key, state }) = self.rows.scopes.get(key).cloned() else {
            self.atlas()?.world().check_scope_key(key)?;
            return Err(Refusal::Unknown(format!("the scope {key:?} is not active")));
        };
        let members = &self.places.scopes[&key];
        let leases = members.parts.iter().chain(&members.others).map(|id| self.rows.leases[id].clone());
        Ok(ScopeStatus { key, state, leases: leases.collect() })
    }

    /// A page of those whose key starts with `prefix`, in the order of their keys.
    pub fn scopes(&self, prefix: &str, after: &str, limit: usize) -> Vec<ScopeRow> {
        let from = if after < prefix { Bound::Included(prefix) } else { Bound::Excluded(after) };
        let rows = self.rows.scopes.range::<str, _>((from, Bound::Unbounded)).map(|(_, row)| row);
        rows.take_while(|row| row.key.starts_with(prefix)).take(limit).cloned().collect()
    }

    /// What has happened to scopes since the last call.
    pub fn take_place_counts(&mut self) -> PlaceCounts {
        std::mem::take(&mut self.places.counts)
    }

    pub(super) fn place_report(&mut self, now: Instant, worker: &str, report: PlaceReport) {
        let (name, outcome) = match report {
            PlaceReport::Activate { key } => (key.clone(), self.activate(now, &key, Some(worker))),
            PlaceReport::Open(spec) => (spec.lease(), self.open(now, spec, worker)),
            PlaceReport::Emptied { container, epoch } => {
                return self.hear_answer(now, worker, &container, epoch, true);
            }
            PlaceReport::Kept { container, epoch } => {
                return self.hear_answer(now, worker, &container, epoch, false);
            }
        };
        if let Err(refusal) = outcome {
            self.places.counts.refused += 1;
            self.tell(Role::Worker, worker, FromLedger::PlaceRefused { name, reason: refusal.to_string() });
        }
    }

    pub(super) fn atlas(&self) -> Result<&Atlas, Refusal> {
        self.places.atlas.as_ref().ok_or_else(|| Refusal::Conflict("the mesh has no World yet".to_owned()))
    }

    fn activate(&mut self, now: Instant, key: &str, asker: Option<&str>) -> Result<(), Refusal> {
        if self.rows.scopes.contains_key(key) {
            self.places.retirement.touch(now, &Place::Scope(key.to_owned()));
            return Ok(());
        }
        let template = self.atlas()?.world().check_scope_key(key)?.clone();
        if self.rows.scopes.len() >= MAX_SCOPES {
            return Err(Refusal::Conflict(format!("{MAX_SCOPES} scopes are live, which is the limit")));
        }
        self.check_room(template.containers().len())?;
        self.places.counts.activated += 1;
        self.enter_scope(now, key, &template);
        self.open_missing_parts(now, key, asker);
        Ok(())
    }

    fn open(&mut self, now: Instant, spec: RuntimeSpec, asker: &str) -> Result<(), Refusal> {
        if !spec.scope.is_empty() {
            self.activate(now, &spec.scope, Some(asker))?;
        }
        let id = spec.lease();
        if let Some(lease) = self.rows.leases.get(&id) {
            if lease.runtime.as_deref() != Some(&spec) {
                return Err(PlaceError::Taken(spec.name()).into());
            }
            self.touch_container(now, &id);
            return Ok(());
        }
        let parent = parent_of(&spec).and_then(|parent| self.rows.leases.get(parent));
        let scope = self.rows.scopes.get(&spec.scope);
        if parent.is_some_and(|it| it.retiring) || scope.is_some_and(|it| it.state == ScopeState::Retiring) {
            // The touch calls the retirement off, and the worker asks again.
            parent_of(&spec).into_iter().for_each(|parent| self.touch_container(now, parent));
            return Ok(());
        }
        self.check_room(1)?;
        let worker = self.choose_worker(Some(asker));
        self.lease_runtime(now, spec, worker, "opened by the game")
    }

    fn check_room(&self, more: usize) -> Result<(), Refusal> {
        if self.holdings.runtime_containers() + more <= MAX_RUNTIME_CONTAINERS {
            return Ok(());
        }
        Err(Refusal::Conflict(format!("a mesh has {MAX_RUNTIME_CONTAINERS} runtime containers at most")))
    }

    fn enter_scope(&mut self, now: Instant, key: &str, template: &World) {
        self.places.scopes.insert(key.to_owned(), Members::default());
        self.places.retirement.watch(now, Place::Scope(key.to_owned()), template.retire_after_seconds());
    }

    /// All of them for a new scope, and otherwise those that an edit of the world has added.
    pub(super) fn open_missing_parts(&mut self, now: Instant, key: &str, asker: Option<&str>) {
        let parts = &self.places.scopes[key].parts;
        let present = parts.iter().find_map(|id| self.rows.leases[id].owner.clone());
        let worker = self.choose_worker(present.as_deref().or(asker));
        let template = self.atlas().ok().and_then(|atlas| atlas.world().check_scope_key(key).ok().cloned());
        let template = template.expect("a scope goes with its template");
        for part in template.containers() {
            let spec = RuntimeSpec { scope: key.to_owned(), kind: RuntimeKind::Part(part.id.clone()) };
            if !self.rows.leases.contains_key(&spec.lease()) {
                self.lease_runtime(now, spec, worker.clone(), "its scope was activated")
                    .unwrap_or_else(|refusal| tracing::error!(scope = key, %refusal, "a part has no lease"));
            }
        }
        self.refresh_scope(key);
    }

    fn lease_runtime(
        &mut self,
        now: Instant,
        spec: RuntimeSpec,
        owner: Option<String>,
        reason: &str,
    ) -> Result<(), Refusal> {
        self.enter_container(now, &spec)?;
        self.change(Change::Lease(LeaseRow {
            container: spec.lease(),
            state: if owner.is_some() { LeaseState::Active } else { LeaseState::Orphaned },
            owner,
            target: None,
            epoch: self.places.epoch_floor.max(self.floors.epoch).max(1),
            seeded: false,
            reason: reason.to_owned(),
            manual: false,
            quarantined: false,
            runtime: Some(Box::new(spec)),
            retiring: false,
        }));
        Ok(())
    }

    /// Checks a container, and enters it in everything but the rows.
    fn enter_container(&mut self, now: Instant, spec: &RuntimeSpec) -> Result<(), PlaceError> {
        let Places { atlas, scopes, retirement, .. } = &mut self.places;
        let atlas = atlas.as_mut().expect("nothing is opened without a world");
        let container = atlas.insert(spec)?;
        retirement.open(now, spec);
        let own_life = match &spec.kind {
            RuntimeKind::Part(_) => None,
            RuntimeKind::Chunk(_) => atlas
                .level(atlas.scope_of(container))
                .landscape()
                .map(|it| it.retire_after_seconds.unwrap_or(RETIRE_AFTER_SECONDS)),
            RuntimeKind::Made(made) => Some(made.retire_after_seconds),
        };
        if let Some(members) = scopes.get_mut(&spec.scope) {
            if own_life.is_some() { &mut members.others } else { &mut members.parts }.insert(spec.lease());
        }
        if let Some(seconds) = own_life {
            retirement.watch(now, Place::Container(spec.lease()), seconds);
        }
        parent_of(spec).into_iter().for_each(|parent| retirement.adopt(parent));
        Ok(())
    }

    /// Ends a runtime lease that has no children left.
    pub(super) fn close_container(&mut self, now: Instant, id: &str) {
        let lease = &self.rows.leases[id];
        let spec = lease.runtime.as_deref().expect("only runtime containers are closed");
        let Places { atlas, scopes, retirement, .. } = &mut self.places;
        if let Some(atlas) = atlas {
            atlas.remove(spec.id());
        }
        if let Some(members) = scopes.get_mut(&spec.scope) {
            members.parts.remove(id);
            members.others.remove(id);
        }
        retirement.close(spec);
        retirement.forget(&Place::Container(id.to_owned()));
        parent_of(spec).into_iter().for_each(|parent| retirement.disown(now, parent));
        self.end_runtime_lease(id);
    }

    fn end_runtime_lease(&mut self, id: &str) {
        self.places.epoch_floor = self.places.epoch_floor.max(self.rows.leases[id].holder().1 + 1);
        self.steps.remove(id);
        self.quarantine.forget(id);
        self.change(Change::LeaseGone(id.to_owned()));
    }

    /// How many containers a runtime container is nested in.
    pub(super) fn depth_of(&self, id: &str) -> u8 {
        let atlas = self.places.atlas.as_ref();
        atlas.and_then(|atlas| atlas.get(atlas.find(id)?)).map_or(0, |container| container.depth)
    }

    /// The scope whose state may change when `row` replaces the lease of one of its parts.
    pub(super) fn scope_affected_by(&self, row: &LeaseRow) -> Option<String> {
        let spec = row.runtime.as_ref().filter(|spec| matches!(spec.kind, RuntimeKind::Part(_)))?;
        (is_ready(self.rows.leases.get(&row.container)?) != is_ready(row)).then(|| spec.scope.clone())
    }

    /// Brings a scope's row into line with its parts. One that is retiring stays so until that is decided.
    pub(super) fn refresh_scope(&mut self, key: &str) {
        let Some(members) = self.places.scopes.get(key) else { return };

        let state = if self.places.retirement.is_under_way(&Place::Scope(key.to_owned())) {
            ScopeState::Retiring
        } else if members.parts.iter().all(|id| self.rows.leases.get(id).is_some_and(is_ready)) {
            ScopeState::Active
        } else {
            ScopeState::Restoring
        };
        if self.rows.scopes.get(key).is_none_or(|row| row.state != state) {
            self.change(Change::Scope(ScopeRow { key: key.to_owned(), state }));
        }
    }

    /// The one that asked if it has room, and otherwise the lightest of those that the operator would choose.
    /// A spare comes after every worker that is in use, and a full worker last.
    fn choose_worker(&self, asker: Option<&str>) -> Option<String> {
        let is_able = |row: &&WorkerRow| self.check_can_lease(&row.id).is_ok() && !self.is_absent(&row.id);
        let asker = asker.and_then(|id| self.rows.workers.get(id)).filter(is_able);
        let rank = |row: &WorkerRow| {
            let holding = self.holdings.of(&row.id);
            let leases = holding.owned + holding.incoming;
            let load_ms = self.reports.mean_tick_ms(&row.id) + EXPECTED_MS * leases as f64;
            let is_other = !self.places.hosts.contains(&row.id);
            (row.at_capacity, is_other, is_other && leases == 0, (load_ms * 1000.0) as u64)
        };
        let lightest = || self.rows.workers.values().filter(is_able).min_by_key(|row| rank(row));
        asker.filter(|row| !row.at_capacity).or_else(lightest).map(|row| row.id.clone())
    }

    /// Builds everything that is kept beside the rows: after an election, a rollback or an edit of the world. What
    /// the world has no place for any more is closed, and its entities stay in the store.
    pub(super) fn survey_places(&mut self, now: Instant) {
        let world = self.rows.world.as_ref().and_then(|spec| World::new(spec).ok()).map(Arc::new);
        let earlier = std::mem::take(&mut self.places.retirement);
        (self.places.atlas, self.places.scopes) = (world.clone().map(Atlas::new), BTreeMap::new());
        let Some(world) = world else { return };

        let specs: BTreeMap<String, RuntimeSpec> = self
            .rows
            .runtime_leases()
            .filter_map(|it| Some((it.container.clone(), *it.runtime.clone()?)))
            .collect();
        let named = specs.values().map(|spec| &spec.scope).filter(|key| !key.is_empty());
        let keys: BTreeSet<String> = self.rows.scopes.keys().chain(named).cloned().collect();
        for key in &keys {
            if let Ok(template) = world.check_scope_key(key) {
                self.enter_scope(now, key, template);
            }
        }
        let depth = |spec: &RuntimeSpec| {
            std::iter::successors(Some(spec), |spec| specs.get(parent_of(spec)?)).take(MAX_DEPTH + 2).count()
        };
        let mut in_order: Vec<(&String, &RuntimeSpec)> = specs.iter().collect();
        in_order.sort_by_cached_key(|(_, spec)| depth(spec));
        let mut misfits: Vec<String> = Vec::new();
        for (id, spec) in in_order {
            let fits = *id == spec.lease() && self.enter_container(now, spec).is_ok();
            misfits.extend((!fits).then(|| id.clone()));
        }
        misfits.iter().rev().for_each(|id| self.end_runtime_lease(id));
        self.resume_retirements(earlier);
        for key in keys {
            if !self.places.scopes.contains_key(&key) {
                self.change(Change::ScopeGone(key));
            } else if !self.places.retirement.is_under_way(&Place::Scope(key.clone())) {
                self.open_missing_parts(now, &key, None);
            }
        }
        self.conclude_all(now);
    }
}

fn is_ready(lease: &LeaseRow) -> bool {
    lease.seeded && lease.owner.is_some()
}

/// The lease id of a made container's parent.
fn parent_of(spec: &RuntimeSpec) -> Option<&str> {
    match &spec.kind {
        RuntimeKind::Made(made) => made.parent.as_deref(),
        _ => None,
    }
}
