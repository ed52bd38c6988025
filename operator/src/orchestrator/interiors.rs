//! Leases the inside of a carrier apart from it, when moving containers has not relieved its worker.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nebula_api::{Intent, ToLedger};

use super::meter::Reading;
use super::pool::{Member, Pass, Roster};
use super::{Action, Note, RESEND_AFTER, Subject};

/// How long the planner has to relieve a worker by moving containers.
const PLANNER_FIRST: Duration = Duration::from_secs(4);
/// A move must bring the busier of the two workers down to this fraction of the load that it relieves.
const GAIN: f64 = 0.85;
/// An interior goes back once any worker could take it and stay under this fraction of the target, or once it
/// costs less than the second.
const REJOIN_UNDER: f64 = 0.6;
const NEGLIGIBLE: f64 = 0.05;

#[derive(Default)]
pub(super) struct Interiors {
    /// By worker.
    over_since: BTreeMap<String, Instant>,
    /// By lease.
    light_since: BTreeMap<String, Instant>,
    /// An interior is waiting for a worker to be started for it.
    wants_worker: bool,
    /// The spare that an interior was sent to, and when.
    promised: Option<(String, Instant)>,
}

impl Interiors {
    /// How many workers the pool needs for interiors alone.
    pub fn hosts(&self, now: Instant, roster: &Roster) -> usize {
        let is_on_its_way = |(id, at): &(String, Instant)| {
            now - *at < RESEND_AFTER && roster.members.iter().any(|it| it.row.id == *id && it.is_spare())
        };
        roster.hosts() + usize::from(self.wants_worker || self.promised.as_ref().is_some_and(is_on_its_way))
    }

    pub fn step(&mut self, pass: &mut Pass, roster: &Roster) {
        let staying = roster.members.iter().filter(|member| !member.leaving && !member.in_move);
        let read = staying.filter_map(|member| Some((member, pass.meter.read(pass.now, &member.row.id)?)));
        let readings: Vec<(&Member, Reading)> = read.collect();
        self.relieve(pass, roster, &readings);
        self.rejoin(pass, roster, &readings);
    }

    fn relieve(&mut self, pass: &mut Pass, roster: &Roster, readings: &[(&Member, Reading)]) {
        let (now, spec) = (pass.now, &pass.wish.spec);
        let target_ms = spec.target_ms();
        let over = readings.iter().filter(|(_, it)| it.p99_ms > target_ms && !it.holds_ms.is_empty());
        let since = |id: &String| (id.clone(), self.over_since.get(id).copied().unwrap_or(now));
        self.over_since = over.map(|(member, _)| since(&member.row.id)).collect();
        self.wants_worker = false;

        let most = spec.autoscaling.as_ref().map_or(spec.replicas, |autoscaling| autoscaling.max_workers);
        let may_grow = roster.holders() + roster.hosts() < most as usize;
        for (source, reading) in readings {
            if self.over_since.get(&source.row.id).is_none_or(|since| now - *since < PLANNER_FIRST) {
                continue;
            }
            let load_ms = reading.mean_ms();
            let peak_ms = |cost_ms: f64, onto_ms: f64| (load_ms - cost_ms).max(onto_ms + cost_ms);
            let movable = reading.holds_ms.iter().filter(|(id, _)| !pass.moves.is_manual(id));
            let best = movable.min_by(|a, b| peak_ms(*a.1, 0.0).total_cmp(&peak_ms(*b.1, 0.0)));
            let Some((id, &cost_ms)) = best.filter(|(_, cost_ms)| peak_ms(**cost_ms, 0.0) <= load_ms * GAIN)
            else {
                continue;
            };

            let busy = readings.iter().filter(|(member, _)| !member.is_spare() && !member.outdated);
            let roomy = busy.map(|(member, reading)| (*member, reading.mean_ms())).filter(|(_, onto_ms)| {
                onto_ms + cost_ms <= target_ms * GAIN && peak_ms(cost_ms, *onto_ms) <= load_ms * GAIN
            });
            let spare =
                || roster.members.iter().find(|member| member.is_spare() && !member.outdated && may_grow);
            let Some(to) = roomy.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(member, _)| member).or_else(spare)
            else {
                self.wants_worker |= may_grow;
                continue;
            };
            let (from, worker) = (&source.row.id, to.row.id.clone());
            let reason = format!("it took {cost_ms:.1} ms of the tick of {from}, which was over the target");
            tell(pass, "InteriorLeased", format!("{id} from {from} to {worker}: {reason}"));
            self.promised = Some((worker.clone(), now));
            let epoch = pass.mirror.leases.get(id).map_or(0, |row| row.epoch);
            let intent = Intent::Assign { container: id.clone(), epoch, worker, reason };
            pass.actions.push(Action::Send(ToLedger::Intent(intent)));
            // One at a time, as the move changes what was measured.
            return self.over_since.clear();
        }
    }

    fn rejoin(&mut self, pass: &mut Pass, roster: &Roster, readings: &[(&Member, Reading)]) {
        let (now, spec) = (pass.now, &pass.wish.spec);
        let (target_ms, patience) = (spec.target_ms(), spec.scale_in_after());
        let has_successor = roster.members.iter().any(|member| !member.outdated && !member.leaving);
        let was_light = std::mem::take(&mut self.light_since);
        for (host, reading) in readings {
            for &id in &host.interiors {
                let cost_ms = reading.holds_ms.get(id).copied().unwrap_or(0.0);
                let others = readings.iter().filter(|(member, _)| member.row.id != host.row.id);
                let heaviest_ms = others.map(|(_, reading)| reading.mean_ms()).fold(0.0, f64::max);
                let fits =
                    heaviest_ms + cost_ms <= target_ms * REJOIN_UNDER || cost_ms <= target_ms * NEGLIGIBLE;
                let since = was_light.get(id).copied().unwrap_or(now);
                let why = if host.outdated && has_successor {
                    "its worker runs an earlier template"
                } else if !fits || pass.moves.is_manual(id) {
                    continue;
                } else if now - since >= patience {
                    "it no longer needs a worker apart"
                } else {
                    self.light_since.insert(id.to_owned(), since);
                    continue;
                };
                tell(pass, "InteriorRejoined", format!("{id} goes back to its carrier: {why}"));
                pass.actions.push(Action::Send(ToLedger::Intent(Intent::Rejoin { interior: id.to_owned() })));
                return;
            }
        }
    }
}

fn tell(pass: &mut Pass, reason: &'static str, message: String) {
    let subject = Subject::Pool(pass.name.into());
    pass.actions.push(Action::Note(Note { subject, reason, message, warning: false }));
}
