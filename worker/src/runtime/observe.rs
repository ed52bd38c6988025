//! The feed for the dashboard's map. It runs only while the control plane keeps asking for it.

use std::time::{Duration, Instant};

use nebula_api::ToLedger;
use nebula_api::dashboard::{Dot, Handover, PrefabLook, Sightings};
use nebula_wire::glam::DVec3;
use nebula_wire::{Now, Tick};
use nebula_world::{Atlas, Frame, scope_id};

use super::Worker;
use crate::stage::{Body, Vantage};

/// The control plane asks four times a second.
const ASKED_FOR: Duration = Duration::from_secs(1);
/// Ten reports a second, and down to two as a worker's entities grow.
const TICKS_A_REPORT: (u64, u64) = (6, 30);
const ENTITIES_A_TICK: u64 = 500;
/// In one report.
const MOST_DOTS: usize = 50_000;
const MOST_HANDOVERS: usize = 1000;

pub(super) struct Watch {
    until: Instant,
    due: Tick,
    /// The report that is being gathered for each scope, with the scope's id.
    reports: Vec<(u64, Sightings)>,
}

impl Worker {
    pub(super) fn on_watch(&mut self, now: Now, scopes: Vec<String>) {
        let watch = self.watch.get_or_insert(Watch { until: now.mono, due: self.tick, reports: Vec::new() });
        watch.until = now.mono + ASKED_FOR;
        if !watch.reports.iter().map(|(_, report)| &report.scope).eq(&scopes) {
            let begin = |scope: String| (scope_id(&scope), Sightings { scope, ..Sightings::default() });
            watch.reports = scopes.into_iter().map(begin).collect();
        }
    }

    /// Before the entity at `index` leaves for `worker`.
    pub(super) fn observe_handover(&mut self, index: usize, worker: u16, world: &Atlas) {
        let Some(watch) = &mut self.watch else { return };
        let entity = &self.entities.owned[index];
        let vantage = Vantage { entities: &self.entities, world, tick: self.tick };
        let Some((report, frame)) = place(&mut watch.reports, vantage, &entity.body) else { return };
        if report.handovers.len() < MOST_HANDOVERS {
            report.handovers.push(Handover {
                entity: entity.body.id.to_string(),
                from: self.config.id.clone(),
                to: self.topology.worker(worker).map(|row| row.id.clone()).unwrap_or_default(),
                epoch: entity.body.epoch + 1,
                position: [frame.origin.x as f32, frame.origin.z as f32],
                prewarmed: entity.ties.band.workers().any(|warm| warm == worker),
            });
        }
    }

    pub(super) fn report_sightings(&mut self, now: Now) {
        self.watch.take_if(|watch| now.mono >= watch.until);
        let watch = self.watch.as_mut().filter(|watch| watch.due <= self.tick && self.is_registered);
        let Some((watch, world)) = watch.zip(self.topology.atlas()) else { return };
        let (owned, ghosts) = (self.entities.owned.values(), self.entities.ghosts.values());
        let count = (owned.len() + ghosts.len()) as u64;
        watch.due = self.tick + (count / ENTITIES_A_TICK).clamp(TICKS_A_REPORT.0, TICKS_A_REPORT.1);

        let vantage = Vantage { entities: &self.entities, world, tick: self.tick };
        let bodies = owned.map(|entity| (&entity.body, false)).chain(ghosts.map(|ghost| (&ghost.body, true)));
        for (body, is_ghost) in bodies {
            let Some((report, frame)) = place(&mut watch.reports, vantage, body) else { continue };
            if report.dots.0.len() >= MOST_DOTS * Dot::BYTES {
                report.omitted += 1;
                continue;
            }
            let (prefab, forward) = (&body.prefab, frame.rotation * DVec3::Z);
            report.prefabs.entry(prefab.id).or_insert_with(|| PrefabLook {
                name: prefab.name.to_string(),
                hold: prefab.hold.map(|hold| [hold.size.x, hold.size.z]),
            });
            let dot = Dot {
                net_id: body.id,
                position: [frame.origin.x as f32, frame.origin.z as f32],
                yaw: (forward.x as f32).atan2(forward.z as f32),
                prefab: prefab.id,
                is_player: body.owner != 0,
                is_ghost,
            };
            dot.write(&mut report.dots.0);
        }
        for (_, report) in &mut watch.reports {
            if !(report.dots.0.is_empty() && report.handovers.is_empty()) {
                let next = Sightings { scope: report.scope.clone(), ..Sightings::default() };
                let report = Sightings { tick: self.tick.0, ..std::mem::replace(report, next) };
                self.metrics.sightings.inc();
                self.to_ledger.push_back(ToLedger::Sightings(report.into()));
            }
        }
    }
}

/// The report that a body belongs in, if its scope is watched, and where it lies in that scope.
fn place<'r>(
    reports: &'r mut [(u64, Sightings)],
    vantage: Vantage<'_>,
    body: &Body,
) -> Option<(&'r mut Sightings, Frame)> {
    let scope = vantage.world.scope_of(vantage.find_root(body.container)?);
    let (_, report) = reports.iter_mut().find(|(watched, _)| *watched == scope)?;
    Some((report, vantage.in_world(&body.pose()).frame))
}
