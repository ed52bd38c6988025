//! What the dashboard shows beyond the status. None of it is saved, and workers report only while somebody looks.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant, UNIX_EPOCH};

use nebula_api::FromLedger;
use nebula_api::dashboard::{Dated, Event, Handover, MapContainer, MapView, Sightings};
use nebula_wire::glam::DVec3;
use nebula_wire::{ContainerRef, Now};
use nebula_world::{Atlas, Frame, scope_id};

use super::{Cause, Ledger, Output, Refusal, Role};

/// How long a scope is watched after the last look at it.
const LOOK_LASTS: Duration = Duration::from_secs(2);
const MOST_WATCHED: usize = 16;
/// A worker reports nothing of a scope that it has nothing in, so an older report is dropped.
const SIGHTINGS_LAST: Duration = Duration::from_secs(1);
const HANDOVERS_KEPT: usize = 4096;
const EVENTS_KEPT: usize = 200;

#[derive(Default)]
pub(super) struct Observatory {
    /// By scope.
    watched: BTreeMap<String, Watch>,
    events: Log<Event>,
}

struct Watch {
    until: Instant,
    /// By worker.
    sightings: BTreeMap<String, (Instant, Sightings)>,
    handovers: Log<Handover>,
}

/// The newest entries, oldest first.
struct Log<T>(VecDeque<Dated<T>>);

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: Clone> Log<T> {
    /// Numbers come from the clock, so that a reader's last one still means something to the next leader.
    fn push(&mut self, now: Now, what: T, most: usize) {
        let micros = now.wall.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        let number = self.0.back().map_or(0, |last| last.number + 1).max(micros);
        self.0.push_back(Dated { number, at: micros / 1000, what });
        self.0.drain(..self.0.len().saturating_sub(most));
    }

    fn since(&self, number: u64) -> Vec<Dated<T>> {
        self.0.range(self.0.partition_point(|entry| entry.number <= number)..).cloned().collect()
    }
}

impl Observatory {
    pub fn note(&mut self, now: Now, worker: &str, mut sightings: Sightings) {
        let Some(watch) = self.watched.get_mut(&sightings.scope) else { return };
        sightings
            .handovers
            .drain(..)
            .for_each(|handover| watch.handovers.push(now, handover, HANDOVERS_KEPT));
        watch.sightings.insert(worker.to_owned(), (now.mono, sightings));
    }

    pub fn forget_worker(&mut self, worker: &str) {
        self.watched.values_mut().for_each(|watch| drop(watch.sightings.remove(worker)));
    }

    pub fn log(&mut self, now: Now, event: Event) {
        self.events.push(now, event, EVENTS_KEPT);
    }

    pub fn log_departure(&mut self, now: Now, cause: Cause, how: &str, leases: usize, shadow: Option<&str>) {
        let containers = if leases == 1 { "1 container".to_owned() } else { format!("{leases} containers") };
        let (reason, message) = match shadow {
            _ if leases == 0 => (if cause == Cause::Left { "Left" } else { "Died" }, how.to_owned()),
            Some(shadow) => ("Failover", format!("{how}, and its shadow {shadow} took over {containers}")),
            None => ("Orphaned", format!("{how}, leaving {containers} to be restored from the store")),
        };
        self.log(now, Event { reason: reason.to_owned(), message, warning: cause != Cause::Left });
    }
}

impl Ledger {
    /// Those after the number `since`.
    pub fn events(&self, since: u64) -> Vec<Dated<Event>> {
        self.observatory.events.since(since)
    }

    /// A scope as it is now. Its entities come with the next looks, as workers begin to report them.
    pub fn look(
        &mut self,
        now: Instant,
        scope: &str,
        layout: Option<u64>,
        since: u64,
    ) -> Result<MapView, Refusal> {
        if !scope.is_empty() && !self.rows.scopes.contains_key(scope) {
            self.scope(scope)?;
        }
        let atlas = self.atlas()?;
        let containers = (layout != Some(self.rows.version)).then(|| self.lay_out(atlas, scope_id(scope)));
        let (watched, until) = (&mut self.observatory.watched, now + LOOK_LASTS);
        let is_new = !watched.contains_key(scope);
        if is_new && watched.len() >= MOST_WATCHED {
            return Err(Refusal::Conflict(format!(
                "{MOST_WATCHED} scopes are being watched, which is the limit"
            )));
        }
        let fresh = || Watch { until, sightings: BTreeMap::new(), handovers: Log::default() };
        let watch = watched.entry(scope.to_owned()).or_insert_with(fresh);
        watch.until = until;
        watch.sightings.retain(|_, (at, _)| now < *at + SIGHTINGS_LAST);
        let view = MapView {
            layout: self.rows.version,
            containers,
            sightings: watch
                .sightings
                .iter()
                .map(|(worker, (_, seen))| (worker.clone(), seen.clone()))
                .collect(),
            handovers: watch.handovers.since(since),
        };
        is_new.then(|| self.renew_watch(now));
        Ok(view)
    }

    pub(super) fn renew_watch(&mut self, now: Instant) {
        self.observatory.watched.retain(|_, watch| now < watch.until);
        if !self.observatory.watched.is_empty() {
            let workers = self.streams.iter().filter(|(_, member)| member.role == Role::Worker);
            let message = FromLedger::Watch(self.observatory.watched.keys().cloned().collect());
            self.pending
                .replies
                .push(Output::Send { to: workers.map(|(stream, _)| *stream).collect(), message });
        }
    }

    fn lay_out(&self, atlas: &Atlas, scope: u64) -> Vec<MapContainer> {
        let mut found = Vec::new();
        atlas.overlapping(scope, DVec3::NEG_INFINITY, DVec3::INFINITY, |container| found.push(container));
        let from_above = |frame: &Frame, x: f64, z: f64| {
            let point = frame.origin + frame.rotation * DVec3::new(x, 0.0, z);
            [point.x, point.z].map(|axis| (axis * 100.0).round() / 100.0)
        };
        let describe = |at: ContainerRef| {
            let (container, lease) = (atlas.get(at)?, self.rows.leases.get(&*atlas.lease_id(at))?);
            let half = container.size / 2.0;
            let corners = [(-1.0, -1.0), (1.0, -1.0), (1.0, 1.0), (-1.0, 1.0)];
            let portals = container.portals.iter().map(|portal| {
                [-1.0, 1.0].map(|side| from_above(&portal.faces.here, side * portal.faces.half.x, 0.0))
            });
            Some(MapContainer {
                id: lease.container.clone(),
                name: container.id.clone(),
                depth: container.depth + u8::from(container.chunk.is_none()),
                corners: corners.map(|(x, z)| from_above(&container.frame, x * half.x, z * half.z)),
                is_seam: container.seam.is_some(),
                portals: portals.collect(),
                owner: lease.owner.clone(),
                target: lease.target.clone(),
                epoch: lease.epoch,
                state: lease.state,
                reason: lease.reason.clone(),
            })
        };
        let mut containers: Vec<MapContainer> = found.into_iter().filter_map(describe).collect();
        containers.sort_unstable_by(|a, b| (a.depth, &a.id).cmp(&(b.depth, &b.id)));
        containers
    }
}
