//! What the worker's ticks cost, for the operator and for admission.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nebula_api::{ContainerLoad, HoldLoad, TICK_BUCKETS, WorkerHeartbeat};
use nebula_wire::{ContainerRef, TICK_SECONDS};

use super::Rest;
use crate::stage::{Body, Vantage};

/// Saturation follows about this many ticks, so that one slow tick turns nobody away.
const SATURATION_TICKS: f32 = 60.0;

#[derive(Default)]
pub(crate) struct Load {
    saturation: f32,
    since_report: Period,
    /// The containers that held an entity at the last report; a runtime one only if that was awake.
    pub occupied: Vec<ContainerRef>,
}

#[derive(Default)]
struct Period {
    histogram: [u32; TICK_BUCKETS.len() + 1],
    ticks: u32,
    busy: Duration,
    /// The game's time in each container during the period's first tick. Timing every tick would cost too much.
    sample: BTreeMap<ContainerRef, Duration>,
    crossings: BTreeMap<(ContainerRef, ContainerRef), u32>,
}

impl Load {
    pub fn saturation(&self) -> f32 {
        self.saturation
    }

    pub fn wants_sample(&self) -> bool {
        self.since_report.ticks == 0
    }

    pub fn count_sample(&mut self, container: ContainerRef, spent: Duration) {
        *self.since_report.sample.entry(container).or_default() += spent;
    }

    pub fn count_crossing(&mut self, from: ContainerRef, to: ContainerRef) {
        *self.since_report.crossings.entry((from, to)).or_default() += 1;
    }

    pub fn count_tick(&mut self, duration: Duration) {
        let period = &mut self.since_report;
        period.histogram[TICK_BUCKETS.partition_point(|bound| *bound < duration.as_secs_f64())] += 1;
        period.ticks += 1;
        period.busy += duration;
        self.saturation +=
            ((duration.as_secs_f32() / TICK_SECONDS).min(2.0) - self.saturation) / SATURATION_TICKS;
    }

    /// Ends the period, and returns a heartbeat with its tick histogram and each container's part in it.
    pub fn report(&mut self, vantage: Vantage<'_>) -> WorkerHeartbeat {
        let period = std::mem::take(&mut self.since_report);
        let id = |container: ContainerRef| vantage.world.lease_id(container).into_owned();
        let (mut counts, mut lively) = (BTreeMap::<ContainerRef, (u32, u32)>::new(), BTreeSet::new());
        let mut groups = BTreeMap::<u32, BTreeSet<ContainerRef>>::new();
        let mut note_group = |body: &Body| {
            if body.group != 0 {
                groups.entry(body.group).or_default().extend(vantage.find_root(body.container));
            }
        };
        vantage.entities.ghosts.values().for_each(|ghost| note_group(&ghost.body));
        let mut wide_entities = false;
        for (_, entity) in vantage.entities.owned.active() {
            let (entities, players) = counts.entry(entity.body.container).or_default();
            (*entities, *players) = (*entities + 1, *players + u32::from(entity.session.is_some()));
            if !matches!(entity.rest, Rest::Asleep(_)) && lively.last() != Some(&entity.body.container) {
                lively.insert(entity.body.container);
            }
            note_group(&entity.body);
            wide_entities |= entity.body.prefab.relevance.is_wide();
        }
        let active: u32 = counts.values().map(|(entities, _)| entities).sum();
        let lively: BTreeSet<ContainerRef> =
            lively.into_iter().map(|container| vantage.root(container)).collect();

        // A container gets the game's time that was sampled in it, and a share of the rest by head count.
        let mean = period.busy.as_secs_f32() / period.ticks.max(1) as f32;
        let sampled = period.sample.values().sum::<Duration>().as_secs_f32();
        let scale = if sampled > mean { mean / sampled } else { 1.0 };
        let each = (mean - sampled * scale) / active.max(1) as f32;
        let (mut loads, mut holds) = (BTreeMap::<ContainerRef, ContainerLoad>::new(), Vec::new());
        for (container, (entities, players)) in counts {
            let own = period.sample.get(&container).map_or(0.0, Duration::as_secs_f32) * scale;
            let tick_ms = (own + each * entities as f32) * 1000.0;
            let carriers = || vantage.carriers(container).map(|(carrier, _)| carrier);
            if let Some(carrier) =
                carriers().next().filter(|it| it.prefab.hold.is_some_and(|hold| hold.is_leasable))
            {
                let label = carrier.prefab.name.to_lowercase();
                holds.push(HoldLoad { carrier: carrier.id, label, entities, players, tick_ms });
            }
            if carriers().all(|carrier| vantage.entities.owned.contains_key(&carrier.id)) {
                let load = loads.entry(vantage.root(container)).or_default();
                (load.entities, load.players) = (load.entities + entities, load.players + players);
                load.tick_ms += tick_ms;
            }
        }
        let parked = vantage.entities.owned.parked();
        let among_lively = lively.range(ContainerRef::Runtime(0)..).filter_map(|it| parked.get_key_value(it));
        for (container, count) in parked.range(..ContainerRef::Runtime(0)).chain(among_lively) {
            loads.entry(*container).or_default().entities += count;
        }
        // Thousands of instances can be asleep on one worker, and cost nothing to plan.
        loads.retain(|container, _| {
            matches!(container, ContainerRef::Static(_)) || lively.contains(container)
        });
        self.occupied = loads.keys().copied().collect();
        for ((from, to), count) in period.crossings {
            loads.entry(from).or_default().crossings.push((id(to), count));
        }

        let spanning = groups.into_values().filter(|containers| containers.len() > 1);
        WorkerHeartbeat {
            tick_histogram: period.histogram.to_vec(),
            containers: loads
                .into_iter()
                .map(|(index, load)| ContainerLoad { container: id(index), ..load })
                .collect(),
            cohesion: spanning.map(|containers| containers.into_iter().map(id).collect()).collect(),
            holds,
            wide_entities,
            ..WorkerHeartbeat::default()
        }
    }
}
