//! The mesh's first three rules, checked on the workers' own tables.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use nebula_wire::Tick;

use crate::game::{Record, Walker};
use crate::node::{Node, Process};

/// An entity that is nowhere for longer than this is not in flight, but gone.
const MAX_FLIGHT_TICKS: i64 = 120;
/// For how long after a worker's trouble an entity may miss ticks: the verdict, and then the recovery.
const AFTERMATH_TICKS: i64 = 300;
/// 250 ms.
const MAX_UNDONE_TICKS: usize = 15;
/// A ward sends frames for this long without an answer, and they wait for a frozen shadow.
const BUFFERED_TICKS: u32 = 90;
/// How long a worker may take to dial its shadow again, and to make a whole copy.
const RECOPY_TICKS: u32 = 45;

struct Known {
    epoch: u32,
    worker: usize,
    seen_at: Tick,
    /// The game never despawns it.
    lasts: bool,
    /// How many ticks it had run, at each of the last checks that found its worker running and in reach of its shadow. Catching up runs many at once.
    ticks: VecDeque<u64>,
    /// The ticks that it has missed, and whether any came out of turn.
    flaws: (i64, u64),
}

impl Known {
    /// The ticks that no crash may undo.
    fn safe_ticks(&self) -> u64 {
        self.ticks.front().copied().filter(|_| self.ticks.len() > MAX_UNDONE_TICKS).unwrap_or(0)
    }

    fn write_off(&mut self) {
        (self.lasts, self.ticks) = Default::default();
    }
}

#[derive(Clone, Default)]
struct Health {
    frozen_ticks: u32,
    /// How many more ticks it must run in touch with its shadow, before a crash would be a single fault.
    exposed_ticks: u32,
}

#[derive(Default)]
pub(crate) struct Checker {
    /// By node.
    health: Vec<Health>,
    entities: BTreeMap<u64, Known>,
    /// The last tick on which a worker was down, out of touch or being recovered.
    upset_at: Option<Tick>,
    verdict_at: Option<Tick>,
    /// The incarnations that have no copy. Others may go on handing them entities until they hear of the verdict.
    written_off: BTreeSet<u32>,
    /// The first breach of each rule by each entity.
    pub violations: BTreeMap<(&'static str, u64), String>,
    /// The most ticks that a crash has undone for one entity.
    pub most_undone: u64,
    pub double_faults: u32,
}

fn flaws(record: &Record, last_tick: Tick) -> (i64, u64) {
    let missed = last_tick + 1 - (record.first_tick + record.ticks);
    // Once a tick is missed, every later one is a stumble.
    if record.ticks == 0 || missed == 0 { (0, record.stumbles.min(1)) } else { (missed, 1) }
}

impl Checker {
    pub fn upset(&mut self, present: Tick) {
        self.upset_at = Some(present);
    }

    pub fn was_ever_upset(&self) -> bool {
        self.upset_at.is_some()
    }

    /// The present has jumped.
    pub fn skip(&mut self, present: Tick) {
        self.upset(present);
        self.entities.values_mut().for_each(|known| known.seen_at = Tick(present.0 - 1));
    }

    /// The store had the only record of the epochs of what is put away there.
    pub fn note_rollback(&mut self, present: Tick) {
        self.entities.retain(|_, known| known.lasts || known.seen_at == present);
    }

    /// Returns whether it follows closely on another.
    pub fn note_verdict(&mut self, present: Tick) -> bool {
        self.verdict_at.replace(present).is_some_and(|last| present - last < AFTERMATH_TICKS)
    }

    /// What the dead had, and what is in no worker just now, may be lost. Its epochs must still rise.
    pub fn write_off(&mut self, nodes: &[Node], present: Tick) {
        self.double_faults += 1;
        self.written_off
            .extend(nodes.iter().filter(|node| node.is_condemned).filter_map(|node| node.incarnation));
        self.upset(present);
        let is_at_risk = |known: &&mut Known| nodes[known.worker].is_condemned || known.seen_at < present;
        self.entities.values_mut().filter(is_at_risk).for_each(Known::write_off);
    }

    /// `shadows` has, for each node, its shadow's number if it has one that it can reach.
    pub fn note_shadows(&mut self, nodes: &[Node], shadows: impl Iterator<Item = Option<usize>>) {
        self.health.resize(nodes.len(), Health::default());
        for (number, shadow) in shadows.enumerate() {
            let is_copied = shadow.is_some_and(|shadow| self.health[shadow].frozen_ticks < BUFFERED_TICKS);
            let (health, is_frozen) = (&mut self.health[number], nodes[number].frozen);
            health.frozen_ticks = if is_frozen { health.frozen_ticks + 1 } else { 0 };
            health.exposed_ticks = match is_copied {
                true => health.exposed_ticks.saturating_sub((!is_frozen).into()),
                false => RECOPY_TICKS,
            };
        }
    }

    /// `is_whole` says that nothing is cut, and that a control plane is there to pass verdicts.
    pub fn check(&mut self, present: Tick, nodes: &[Node], is_whole: bool) {
        let is_ailing = |node: &Node| node.frozen || node.is_cut_from_ledger || node.skew_ms != 0;
        let is_recent = self.upset_at.is_some_and(|at| present - at < AFTERMATH_TICKS);
        let ails = nodes.iter().any(|node| matches!(node.process, Process::Worker(_)) && is_ailing(node));
        if ails || is_recent && !is_whole {
            self.upset(present);
        }
        let is_calm = !(ails || is_recent);

        for node in
            nodes.iter().filter(|node| node.incarnation.is_some_and(|it| self.written_off.contains(&it)))
        {
            let Process::Worker(process) = &node.process else { continue };
            for (entity, epoch, _) in process.owned() {
                if let Some(known) = self.entities.get_mut(&entity.id().0).filter(|known| known.epoch < epoch)
                {
                    known.write_off();
                }
            }
        }

        let mut breach = |rule, id, detail: String| _ = self.violations.entry((rule, id)).or_insert(detail);
        // What a condemned worker still believes does not matter, as long as nobody listens to it.
        for (worker, node) in nodes.iter().enumerate().filter(|(_, node)| !node.is_condemned) {
            let Process::Worker(process) = &node.process else { continue };
            for (entity, epoch, last_tick) in process.owned() {
                let (id, record) = (entity.id().0, Record::of(&entity));
                let (ticks, flaws) = record.map_or((0, (0, 0)), |it| (it.ticks, flaws(it, last_tick)));
                let now = Known {
                    epoch,
                    worker,
                    seen_at: present,
                    lasts: entity.is::<Walker>(),
                    ticks: VecDeque::new(),
                    flaws,
                };
                let Some(before) = self.entities.get_mut(&id) else {
                    if is_calm && flaws != (0, 0) {
                        breach("authority gap", id, format!("{record:?} at {last_tick:?}"));
                    }
                    self.entities.insert(id, now);
                    continue;
                };
                let detail = || {
                    let (former, former_epoch) = (&nodes[before.worker].id, before.epoch);
                    format!("{} at epoch {epoch}, after {former} at {former_epoch}, on {present:?}", node.id)
                };
                if before.seen_at == present {
                    breach("doubled", id, detail());
                } else if epoch < before.epoch || epoch == before.epoch && worker != before.worker {
                    breach("two writers", id, detail());
                }
                if is_calm && flaws != before.flaws {
                    breach("authority gap", id, format!("{record:?} at {last_tick:?}"));
                }
                let undone = before.ticks.back().map_or(0, |last| last.saturating_sub(ticks));
                self.most_undone = self.most_undone.max(undone);
                if is_calm && undone > 0 || ticks < before.safe_ticks() {
                    breach("undone", id, format!("{undone} ticks: {}", detail()));
                }
                *before = Known { ticks: std::mem::take(&mut before.ticks), ..now };
                before
                    .ticks
                    .iter_mut()
                    .filter(|_| undone > 0)
                    .for_each(|earlier| *earlier = ticks.min(*earlier));
                // Play goes on without a shadow, and then there is no second copy to come back from.
                if record.is_some() && !node.frozen && (is_calm || self.health[worker].exposed_ticks == 0) {
                    before.ticks.drain(..before.ticks.len().saturating_sub(MAX_UNDONE_TICKS));
                    before.ticks.push_back(ticks);
                }
            }
        }
        self.entities.retain(|id, known| {
            let is_gone = is_calm && present - known.seen_at > MAX_FLIGHT_TICKS;
            // A crash may undo a spawn.
            if is_gone && known.lasts && (known.safe_ticks() > 0 || self.upset_at.is_none()) {
                breach(
                    "vanished",
                    *id,
                    format!("last on {} at epoch {}", nodes[known.worker].id, known.epoch),
                );
            }
            !is_gone
        });
    }
}
