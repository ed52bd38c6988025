//! The mesh's first three rules, checked on the workers' own tables.

use std::collections::BTreeMap;

use nebula_wire::Tick;

use crate::game::{Record, Walker};
use crate::node::{Node, Process};

/// An entity that is nowhere for longer than this is not in flight, but gone.
const MAX_FLIGHT_TICKS: i64 = 120;

struct Known {
    epoch: u32,
    worker: usize,
    seen_at: Tick,
    /// The game never despawns it.
    lasts: bool,
}

#[derive(Default)]
pub(crate) struct Checker {
    entities: BTreeMap<u64, Known>,
    /// The first breach of each rule by each entity.
    pub violations: BTreeMap<(&'static str, u64), String>,
}

impl Checker {
    pub fn check(&mut self, present: Tick, nodes: &[Node]) {
        let mut breach = |rule, id, detail: String| _ = self.violations.entry((rule, id)).or_insert(detail);
        for (worker, node) in nodes.iter().enumerate().filter(|(_, node)| !node.frozen) {
            let Process::Worker(process) = &node.process else { continue };
            for (entity, epoch, last_tick) in process.owned() {
                let id = entity.id().0;
                let now = Known { epoch, worker, seen_at: present, lasts: entity.is::<Walker>() };
                if let Some(before) = self.entities.insert(id, now) {
                    let detail = || {
                        format!(
                            "{} at epoch {epoch}, after {} at {}",
                            node.id, nodes[before.worker].id, before.epoch
                        )
                    };
                    if before.seen_at == present {
                        breach("doubled", id, detail());
                    } else if epoch < before.epoch || epoch == before.epoch && worker != before.worker {
                        breach("two writers", id, detail());
                    }
                }
                if let Some(record) = Record::of(&entity).filter(|record| !record.is_whole_at(last_tick)) {
                    breach("authority gap", id, format!("{record:?} at {last_tick:?}"));
                }
            }
        }
        self.entities.retain(|id, known| {
            let is_gone = present - known.seen_at > MAX_FLIGHT_TICKS;
            if is_gone && known.lasts {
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
