//! What the worker's ticks cost, for the operator and for admission.

use std::collections::BTreeMap;
use std::time::Duration;

use nebula_api::{ContainerLoad, TICK_BUCKETS};
use nebula_wire::TICK_SECONDS;
use nebula_world::{ContainerIndex, World};

use super::Entity;

/// Saturation follows about this many ticks, so that one slow tick turns nobody away.
const SATURATION_TICKS: f32 = 60.0;

#[derive(Default)]
pub(crate) struct Load {
    saturation: f32,
    since_report: Period,
}

#[derive(Default)]
struct Period {
    histogram: [u32; TICK_BUCKETS.len() + 1],
    ticks: u32,
    busy: Duration,
    /// The game's time in each container during the period's first tick. Timing every tick would cost too much.
    sample: BTreeMap<ContainerIndex, Duration>,
    crossings: BTreeMap<(ContainerIndex, ContainerIndex), u32>,
}

impl Load {
    pub fn saturation(&self) -> f32 {
        self.saturation
    }

    pub fn wants_sample(&self) -> bool {
        self.since_report.ticks == 0
    }

    pub fn count_sample(&mut self, container: ContainerIndex, spent: Duration) {
        *self.since_report.sample.entry(container).or_default() += spent;
    }

    pub fn count_crossing(&mut self, from: ContainerIndex, to: ContainerIndex) {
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

    /// Ends the period, and returns its tick histogram and each container's part in it.
    pub fn report<'e>(
        &mut self,
        entities: impl Iterator<Item = &'e Entity>,
        world: &World,
    ) -> (Vec<u32>, Vec<ContainerLoad>) {
        let period = std::mem::take(&mut self.since_report);
        let id = |container: ContainerIndex| world.containers()[usize::from(container)].id.clone();
        let mut loads = BTreeMap::<ContainerIndex, ContainerLoad>::new();
        for entity in entities {
            let load = loads.entry(entity.body.container).or_default();
            load.entities += 1;
            load.players += u32::from(entity.session.is_some());
        }
        for ((from, to), count) in period.crossings {
            loads.entry(from).or_default().crossings.push((id(to), count));
        }

        // A container gets the game's time that was sampled in it, and a share of the rest by head count.
        let mean = period.busy.as_secs_f32() / period.ticks.max(1) as f32;
        let sampled = period.sample.values().sum::<Duration>().as_secs_f32();
        let scale = if sampled > mean { mean / sampled } else { 1.0 };
        let each =
            (mean - sampled * scale) / loads.values().map(|load| load.entities).sum::<u32>().max(1) as f32;
        for (container, load) in &mut loads {
            let own = period.sample.get(container).map_or(0.0, Duration::as_secs_f32) * scale;
            (load.container, load.tick_ms) = (id(*container), (own + each * load.entities as f32) * 1000.0);
        }
        (period.histogram.to_vec(), loads.into_values().collect())
    }
}
