//! Turns heartbeats into each worker's tick time and each container's cost.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use nebula_api::{Change, HEARTBEAT_INTERVAL, LeaseRow, Mirror, TICK_BUCKETS, WorkerLoad, tick_quantile_ms};
use nebula_planner::Crossing;
use nebula_world::ContainerIndex;

use super::Terrain;
use super::cohesion::Cohesion;

/// Two seconds of heartbeats. A worker is over the target only if it is in both halves, so one slow moment
/// does not split it.
const WINDOW: usize = 8;
/// A heartbeat this soon after a move still counts ticks from before it.
const AFTERMATH: Duration = Duration::from_millis(400);
const STALE_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Meter {
    workers: BTreeMap<String, Window>,
    /// By container index. A cost outlives its worker, to size the worker that takes over.
    costs_ms: Vec<f64>,
    pub cohesion: Cohesion,
}

#[derive(Default)]
struct Window {
    samples: VecDeque<Sample>,
    /// When a lease last came or went, and when one last went.
    changed_at: Option<Instant>,
    shed_at: Option<Instant>,
}

impl Window {
    fn has_hold(&self, id: &str) -> bool {
        self.samples.back().is_some_and(|sample| sample.holds_ms.iter().any(|(hold, _)| hold == id))
    }
}

struct Sample {
    at: Instant,
    histogram: Vec<u32>,
    shares_ms: Vec<(ContainerIndex, f32)>,
    crossings: Vec<(ContainerIndex, ContainerIndex, u32)>,
    holds_ms: Vec<(String, f32)>,
    /// The part of `holds_ms` that is leased apart, and so in no container's share.
    apart_ms: f32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Upheaval {
    None,
    Gained,
    Shed,
}

/// A worker's recent ticks.
pub(super) struct Reading {
    pub p99_ms: f64,
    /// Each container's part of the mean tick.
    shares_ms: BTreeMap<ContainerIndex, f64>,
    /// The same for each interior that can be leased, by the name of its lease.
    pub holds_ms: BTreeMap<String, f64>,
    apart_ms: f64,
}

impl Reading {
    pub fn mean_ms(&self) -> f64 {
        self.shares_ms.values().sum::<f64>() + self.apart_ms
    }
}

/// The lower bound of the histogram's bucket for `ms`: the part of a quantile that is measured, not interpolated.
pub(super) fn bucket_floor_ms(ms: f64) -> f64 {
    TICK_BUCKETS.iter().map(|bound| bound * 1000.0).take_while(|bound| *bound <= ms).last().unwrap_or(0.0)
}

impl Meter {
    /// Called before `mirror` takes the change.
    pub fn note_change(&mut self, now: Instant, mirror: &Mirror, terrain: Option<&Terrain>, change: &Change) {
        match change {
            Change::WorkerGone(id) => drop(self.workers.remove(id)),
            Change::Lease(LeaseRow { container, .. }) | Change::LeaseGone(container) => {
                let old = mirror.leases.get(container);
                let new = if let Change::Lease(new) = change { Some(new) } else { None };
                if old.map(|old| (&old.owner, &old.target)) == new.map(|new| (&new.owner, &new.target)) {
                    return;
                }
                // Runtime containers come and go all the time. Only the move of one that costs something counts.
                let is_planned = terrain.is_some_and(|terrain| terrain.index_of(container).is_some());
                if old.or(new).is_some_and(|row| row.runtime.is_some())
                    && !(is_planned && old.and(new).is_some())
                {
                    return;
                }
                // The worker that an interior comes from is not in its row.
                self.workers.values_mut().filter(|window| window.has_hold(container)).for_each(|window| {
                    window.samples.clear();
                    (window.changed_at, window.shed_at) = (Some(now), Some(now));
                });
                let involved = old.into_iter().chain(new).flat_map(|row| row.owner.iter().chain(&row.target));
                for id in involved.filter(|id| mirror.workers.contains_key(*id)) {
                    let window = self.workers.entry(id.clone()).or_default();
                    window.samples.clear();
                    window.changed_at = Some(now);
                    if old.is_some_and(|old| old.owner.as_ref() == Some(id)) {
                        window.shed_at = Some(now);
                    }
                }
            }
            _ => {}
        }
    }

    pub fn record(&mut self, now: Instant, terrain: &mut Terrain, mirror: &Mirror, load: WorkerLoad) {
        for group in &load.cohesion {
            self.cohesion.note(now, group.iter().filter_map(|id| terrain.admit(now, mirror, id)).collect());
        }
        load.containers.iter().for_each(|it| _ = terrain.admit(now, mirror, &it.container));
        let window = self.workers.entry(load.worker).or_default();
        if window.changed_at.is_some_and(|changed| now - changed < AFTERMATH) {
            return;
        }
        let holds_ms: Vec<_> =
            load.holds.iter().map(|it| (it.id(), it.tick_ms.clamp(0.0, 60_000.0))).collect();
        let apart_ms =
            holds_ms.iter().filter(|(id, _)| mirror.leases.contains_key(id)).map(|(_, ms)| ms).sum();
        let mut sample = Sample {
            at: now,
            histogram: load.tick_histogram,
            shares_ms: vec![],
            crossings: vec![],
            holds_ms,
            apart_ms,
        };
        for container in &load.containers {
            let Some(from) = terrain.index_of(&container.container) else { continue };
            sample.shares_ms.push((from, container.tick_ms.clamp(0.0, 60_000.0)));
            let crossings = container.crossings.iter();
            sample
                .crossings
                .extend(crossings.filter_map(|(to, count)| Some((from, terrain.index_of(to)?, *count))));
        }
        if window.samples.len() == WINDOW {
            window.samples.pop_front();
        }
        window.samples.push_back(sample);
    }

    /// What has happened to the worker's containers in the last `span`.
    pub fn upheaval(&self, now: Instant, worker: &str, span: Duration) -> Upheaval {
        let recent = |at: Option<Instant>| at.is_some_and(|at| now - at < span);
        match self.workers.get(worker) {
            Some(window) if recent(window.shed_at) => Upheaval::Shed,
            Some(window) if recent(window.changed_at) => Upheaval::Gained,
            _ => Upheaval::None,
        }
    }

    /// `None` until the worker has run its present containers for a whole window.
    pub fn read(&self, now: Instant, worker: &str) -> Option<Reading> {
        let samples = &self.workers.get(worker)?.samples;
        if samples.len() < WINDOW || now - samples.back()?.at > STALE_AFTER {
            return None;
        }
        let (older, newer) = (|| samples.range(..WINDOW / 2), || samples.range(WINDOW / 2..));
        let mut shares_ms = BTreeMap::new();
        for &(container, ms) in newer().flat_map(|sample| &sample.shares_ms) {
            *shares_ms.entry(container).or_default() += f64::from(ms) / (WINDOW / 2) as f64;
        }
        let mut holds_ms = BTreeMap::new();
        for (id, ms) in newer().flat_map(|sample| &sample.holds_ms) {
            *holds_ms.entry(id.clone()).or_default() += f64::from(*ms) / (WINDOW / 2) as f64;
        }
        let apart_ms = newer().map(|sample| f64::from(sample.apart_ms)).sum::<f64>() / (WINDOW / 2) as f64;
        Some(Reading { p99_ms: p99_ms(older())?.min(p99_ms(newer())?), shares_ms, holds_ms, apart_ms })
    }

    /// Shares a worker's tick of `demand_ms` among its containers, as they share its mean.
    pub fn attribute(&mut self, reading: &Reading, demand_ms: f64, containers: &[ContainerIndex]) {
        let share = |container| reading.shares_ms.get(container).copied().unwrap_or(0.0);
        let total: f64 = containers.iter().map(share).sum();
        for container in containers {
            let at = usize::from(*container);
            self.costs_ms.resize(self.costs_ms.len().max(at + 1), 0.0);
            let fraction = if total > 0.0 { share(container) / total } else { 1.0 / containers.len() as f64 };
            self.costs_ms[at] = demand_ms * fraction;
        }
    }

    pub fn cost_ms(&self, container: ContainerIndex) -> f64 {
        self.costs_ms.get(usize::from(container)).copied().unwrap_or(0.0)
    }

    pub fn crossings(&self, worker: &str) -> impl Iterator<Item = Crossing> {
        let samples = self.workers.get(worker).into_iter().flat_map(|window| &window.samples);
        let seconds = HEARTBEAT_INTERVAL.as_secs_f32() * WINDOW as f32;
        let crossings = samples.flat_map(|sample| &sample.crossings);
        crossings.map(move |&(from, to, count)| Crossing { from, to, per_second: count as f32 / seconds })
    }
}

fn p99_ms<'a>(samples: impl Iterator<Item = &'a Sample>) -> Option<f64> {
    let mut sum = [0u32; TICK_BUCKETS.len() + 1];
    for sample in samples {
        sum.iter_mut().zip(&sample.histogram).for_each(|(sum, count)| *sum = sum.saturating_add(*count));
    }
    tick_quantile_ms(&sum, 0.99)
}
