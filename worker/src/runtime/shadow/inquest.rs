//! Finding out which of a dead worker's entities live on elsewhere.
//!
//! A shadow's copy is a little old, so the dead worker may have handed some of it on, and have been sent more. The
//! restorer asks every worker, through the ledger, what it has taken in lately and what it sent that may be lost.
//! A witness has cut the dead worker off before it reads the question, so its answer stays true.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nebula_api::Bytes;
use nebula_api::ToLedger;
use nebula_api::recovery::{Casualty, Inquest, Testimony};
use nebula_wire::{Message, Now, Tick};

use super::estate::{Estate, Likeness};
use super::frame::Entry;
use crate::runtime::Worker;
use crate::stage::Whereabouts;

const REMEMBERED_TICKS: i64 = 1800;
const MAX_REMEMBERED: usize = 1 << 20;
/// Covers the skew between clocks, and the time for which a sender keeps a transfer that has arrived.
const SLACK_TICKS: u64 = 300;
/// A worker that was itself held up can hear the verdict before the dead worker's last frames. It reads on until
/// their pipe closes, or for this long.
const LAST_FRAMES: Duration = Duration::from_millis(40);

/// The tick, net id and epoch of each entity that was taken in.
#[derive(Default)]
pub(super) struct Adoptions {
    log: VecDeque<(Tick, u64, u32)>,
    /// The tick of the last entry that was dropped.
    forgotten: Option<Tick>,
}

impl Adoptions {
    pub fn add(&mut self, tick: Tick, net_id: u64, epoch: u32) {
        self.log.push_back((tick, net_id, epoch));
        if self.log.len() > MAX_REMEMBERED {
            self.forgotten = self.log.pop_front().map(|(tick, ..)| tick);
        }
    }

    pub fn forget_old(&mut self, present: Tick) {
        while let Some((tick, ..)) = self.log.pop_front_if(|(tick, ..)| present - *tick > REMEMBERED_TICKS) {
            self.forgotten = Some(tick);
        }
    }

    fn since(&self, since: Tick) -> impl Iterator<Item = (u64, u32)> {
        self.log.iter().filter(move |(tick, ..)| *tick >= since).map(|(_, net_id, epoch)| (*net_id, *epoch))
    }
}

pub(super) struct Case {
    pub opened: Instant,
    pub estate: Estate,
    since: Tick,
    heard: BTreeSet<String>,
    /// The highest epoch at which another worker has had each entity.
    pub elsewhere: HashMap<u64, u32>,
    /// The highest at which the copy shows the casualty to have had each.
    arrived: HashMap<u64, u32>,
    /// The copy is older than some witness remembers, so restoring it could double an entity.
    pub is_stale: bool,
    pub carriers: HashMap<u64, Whereabouts>,
}

#[derive(Default)]
pub(crate) struct Inquests {
    adoptions: Adoptions,
    /// Without those that it answers for as a restorer, which would be held against their own casualty if a shadow had them.
    own_adoptions: Adoptions,
    /// What this worker had sent to each casualty, by its index.
    unkept: BTreeMap<u16, Vec<Vec<u8>>>,
    /// None once it is restored, until the ledger says so.
    cases: BTreeMap<Casualty, Option<Case>>,
    reading_until: Option<Instant>,
    /// The summonses that came meanwhile, as the answers may depend on those frames.
    postponed: BTreeMap<Casualty, (String, u64)>,
}

impl Inquests {
    pub fn is_reading(&self) -> bool {
        self.reading_until.is_some()
    }
    /// What this worker has taken in so lately that its sender's copy may still have it.
    pub(super) fn fresh_adoptions(&self, present: Tick) -> impl Iterator<Item = (u64, u32)> {
        self.own_adoptions.since(Tick(present.0.saturating_sub(SLACK_TICKS)))
    }

    pub fn closed(&self) -> Vec<u16> {
        self.cases.iter().filter(|(_, case)| case.is_none()).map(|(casualty, _)| casualty.index).collect()
    }

    pub fn keep_evidence(&mut self, dead: u16, unkept: Vec<Vec<u8>>) {
        self.unkept.insert(dead, unkept);
        // It may have taken entities in since its shadow answered for it.
        self.cases.values_mut().flatten().for_each(|case| case.heard.clear());
    }
}

fn highest(epochs: &mut HashMap<u64, u32>, more: impl Iterator<Item = (u64, u32)>) {
    for (net_id, epoch) in more {
        let known = epochs.entry(net_id).or_default();
        *known = epoch.max(*known);
    }
}

impl Worker {
    /// Whether any worker's entities are still to be brought back.
    pub(crate) fn is_recovering(&self) -> bool {
        self.topology.mirror().workers.values().any(|row| !row.care.restoring.is_empty())
    }

    pub(in crate::runtime) fn note_adoption(&mut self, net_id: u64, epoch: u32) {
        self.shadowing.inquests.adoptions.add(self.tick, net_id, epoch);
        self.shadowing.inquests.own_adoptions.add(self.tick, net_id, epoch);
        self.shadowing.ward.note(net_id, Entry::Adopted { epoch });
    }

    pub(super) fn tend_inquests(&mut self, now: Now) {
        self.shadowing.inquests.own_adoptions.forget_old(self.tick);
        // A verdict that waits for the control plane is about a death that may be long past.
        if self.is_registered && !self.is_recovering() {
            self.shadowing.inquests.adoptions.forget_old(self.tick);
        }
        let mine = self
            .topology
            .worker(self.links.me.index)
            .map(|row| row.care.restoring.clone())
            .unwrap_or_default();
        let inquests = &mut self.shadowing.inquests;
        inquests.unkept.retain(|dead, _| self.topology.restorer_of(*dead).is_some());
        inquests.cases.retain(|casualty, _| mine.contains(casualty));
        // Each is opened with the other casualties' copies as witnesses, so none is taken out before all are asked.
        let fresh: Vec<Casualty> =
            mine.iter().copied().filter(|it| !inquests.cases.contains_key(it)).collect();
        if fresh.iter().any(|casualty| self.shadowing.estates.is_open(*casualty)) {
            let until = *inquests.reading_until.get_or_insert(now.mono + LAST_FRAMES);
            if now.mono < until {
                return self.next_heartbeat = self.next_heartbeat.min(until);
            }
        }
        inquests.reading_until = None;
        for (casualty, (from, since)) in std::mem::take(&mut inquests.postponed) {
            self.on_inquest(now, from, Inquest::Summons { casualty, since });
        }
        let own: Vec<Testimony> = fresh.iter().map(|casualty| self.testify(*casualty, Tick(0))).collect();
        for (casualty, testimony) in fresh.into_iter().zip(own) {
            self.open_case(now, casualty, testimony);
        }
        mine.into_iter().for_each(|casualty| self.press_case(now, casualty, true));
    }

    fn open_case(&mut self, now: Now, casualty: Casualty, mut own: Testimony) {
        let estate = self.shadowing.estates.take(casualty).filter(|_| casualty.was_ward).unwrap_or_default();
        let oldest =
            estate.entities.values().filter_map(|copy| copy.departed).fold(estate.mark.tick, Tick::min);
        let since = Tick(oldest.0.saturating_sub(SLACK_TICKS));
        let (mut arrived, inquests) = (HashMap::default(), &mut self.shadowing.inquests);
        highest(&mut arrived, estate.adoptions.since(Tick(0)));
        for case in inquests.cases.values_mut().flatten() {
            highest(&mut case.elsewhere, estate.adoptions.since(case.since));
        }
        // This worker now answers for the casualty, should another have died with it.
        estate
            .adoptions
            .since(Tick(0))
            .for_each(|(net_id, epoch)| inquests.adoptions.add(self.tick, net_id, epoch));
        own.has_forgotten = inquests.adoptions.forgotten.is_some_and(|tick| tick >= since);
        let (heard, elsewhere, carriers) = Default::default();
        let case =
            Case { opened: now.mono, estate, since, heard, elsewhere, arrived, is_stale: false, carriers };
        inquests.cases.insert(casualty, Some(case));
        self.hear_witness(self.config.id.clone(), casualty, own);
    }

    /// Restores once every worker has answered. The ledger may have lost a question, so they are repeated.
    fn press_case(&mut self, now: Now, casualty: Casualty, asks: bool) {
        let inquests = &mut self.shadowing.inquests;
        let Some(slot) = inquests.cases.get_mut(&casualty).filter(|_| inquests.reading_until.is_none())
        else {
            return;
        };
        let Some(case) = slot else { return };
        let witnesses = self
            .topology
            .mirror()
            .workers
            .values()
            .filter(|row| row.care.port.is_some() && row.id != self.config.id);
        let witnesses =
            witnesses.filter(|row| self.config.safeguards.testimony && !case.heard.contains(&row.id));
        let to: Vec<String> = witnesses.map(|row| row.id.clone()).collect();
        if let Some(case) = slot.take_if(|_| to.is_empty()) {
            self.restore(now, case);
            self.next_heartbeat = now.mono;
        } else if let Some(case) = slot.as_ref().filter(|_| asks && self.is_registered) {
            self.to_ledger.push_back(ToLedger::Inquest {
                to,
                inquest: Inquest::Summons { casualty, since: case.since.0 },
            });
        }
    }

    pub(in crate::runtime) fn on_inquest(&mut self, now: Now, from: String, inquest: Inquest) {
        match inquest {
            Inquest::Summons { casualty, since } if self.shadowing.inquests.is_reading() => {
                self.shadowing.inquests.postponed.insert(casualty, (from, since));
            }
            Inquest::Summons { casualty, since } => {
                let inquest = Inquest::Testimony { casualty, testimony: self.testify(casualty, Tick(since)) };
                self.to_ledger.push_back(ToLedger::Inquest { to: vec![from], inquest });
            }
            Inquest::Testimony { casualty, testimony } => {
                self.hear_witness(from, casualty, testimony);
                self.press_case(now, casualty, false);
            }
        }
    }

    fn testify(&self, casualty: Casualty, since: Tick) -> Testimony {
        let inquests = &self.shadowing.inquests;
        let of_wards =
            self.shadowing.estates.others(casualty).flat_map(|estate| estate.adoptions.since(since));
        let carriers = self
            .entities
            .carriers
            .iter()
            .filter_map(|id| self.entities.whereabouts(*id, self.links.me.index));
        Testimony {
            adopted: inquests.adoptions.since(since).chain(of_wards).collect(),
            has_forgotten: inquests.adoptions.forgotten.is_some_and(|tick| tick >= since),
            transfers: inquests
                .unkept
                .get(&casualty.index)
                .into_iter()
                .flatten()
                .cloned()
                .map(Bytes)
                .collect(),
            carriers: carriers.map(|it| (it.net_id, it.epoch, it.worker)).collect(),
        }
    }

    fn hear_witness(&mut self, witness: String, casualty: Casualty, testimony: Testimony) {
        let inquests = &mut self.shadowing.inquests;
        let Some(Some(case)) = inquests.cases.get_mut(&casualty) else { return };
        if !case.heard.insert(witness) {
            return;
        }
        case.is_stale |= testimony.has_forgotten && case.estate.mark.is_whole;
        highest(&mut case.elsewhere, testimony.adopted.into_iter());
        for (net_id, epoch, worker) in testimony.carriers {
            if case.carriers.get(&net_id).is_none_or(|known| known.epoch < epoch) {
                case.carriers.insert(net_id, Whereabouts { net_id, epoch, worker });
            }
        }
        for Bytes(transfer) in testimony.transfers {
            let Ok(Message::AuthorityTransfer(sent)) = Message::decode(&transfer) else { continue };
            let (net_id, epoch) = (sent.entity.net_id, sent.new_epoch);
            let copied = case.estate.entities.get(&net_id).map(|copy| copy.epoch);
            if copied.max(case.arrived.get(&net_id).copied()) < Some(epoch) {
                // The sender's shadow still has it, and must not restore it as well should the sender die now.
                inquests.adoptions.add(self.tick, net_id, epoch);
                let copy = Likeness { epoch, departed: Some(self.tick), transfer, ..Likeness::default() };
                case.estate.entities.insert(net_id, copy);
            }
        }
    }
}
