//! Holding other workers' copies. Nothing in them is read unless their worker dies.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use nebula_api::recovery::Casualty;
use nebula_auth::PeerName;
use nebula_wire::{DecodeError, Now, Reader, Role, Tick};

use super::frame::{Entry, Greeting, Mark, Moved, encode};
use super::inquest::Adoptions;
use super::{PipeId, PipeOrder};
use crate::runtime::Worker;
use crate::stage::Table;

/// As many saves as a ward's buffer can hold.
const MAX_GRAVES: usize = 1 << 18;
/// A ward can hear that this worker is its shadow before this worker does.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Likeness {
    pub epoch: u32,
    /// Set if it was handed on, at about that tick, and may not have arrived.
    pub departed: Option<Tick>,
    pub transfer: Vec<u8>,
    /// What has changed since the transfer. Only that of one that departed has its maps.
    pub moved: Option<Moved>,
    pub fields: Vec<u8>,
    pub maps: Vec<u8>,
    /// It went with its container, so its last save keeps it.
    pub is_stored: bool,
}

/// All that a worker had at the end of a tick.
#[derive(Default)]
pub(super) struct Estate {
    pub mark: Mark,
    pub entities: Table<u64, Likeness>,
    pub adoptions: Adoptions,
    /// Entities that have ended, and whose last save would die with their worker.
    pub graves: VecDeque<(Tick, Likeness)>,
    /// Entities that must reach the store together.
    pub committed: Vec<u64>,
}

struct Holding {
    id: String,
    incarnation: u32,
    since: Instant,
    is_open: bool,
    estate: Estate,
}

/// By the pipe that filled each. A ward that dials again has two until the newer is whole.
#[derive(Default)]
pub(super) struct Estates(BTreeMap<PipeId, Holding>);

impl Estate {
    fn apply(&mut self, frame: &[u8]) -> Result<(), DecodeError> {
        let mut r = Reader::new(frame);
        let mark @ Mark { tick, unsaved_since, .. } = r.get()?;
        self.committed.clear();
        while let Some(id) = r.trailing::<u64>()? {
            match (r.get()?, self.entities.get_mut(&id)) {
                (Entry::Whole { epoch, transfer }, _) => {
                    let copy = self.entities.entry(id).or_default();
                    (copy.epoch, copy.departed, copy.moved) = (epoch, None, None);
                    transfer.clone_into(&mut copy.transfer);
                    copy.fields.clear();
                }
                (Entry::Departed { epoch, transfer }, _) => {
                    let copy = Likeness {
                        epoch,
                        departed: Some(tick),
                        transfer: transfer.to_vec(),
                        ..Likeness::default()
                    };
                    self.entities.insert(id, copy);
                }
                (Entry::Adopted { epoch }, _) => self.adoptions.add(tick, id, epoch),
                (Entry::Moved(moved), Some(copy)) => copy.moved = Some(moved),
                (Entry::Fields(fields), Some(copy)) => fields.clone_into(&mut copy.fields),
                (Entry::Maps(maps), Some(copy)) => maps.clone_into(&mut copy.maps),
                (Entry::MapChanges(changes), Some(copy)) => copy.maps.extend(changes),
                (Entry::Kept { epoch }, Some(copy)) if copy.departed.is_some() && copy.epoch == epoch => {
                    self.entities.swap_remove(&id);
                }
                (Entry::Committed, _) => self.committed.push(id),
                (Entry::Despawned, _) => drop(self.entities.swap_remove(&id)),
                (end @ (Entry::Buried | Entry::Stored), _) => {
                    let is_stored = matches!(end, Entry::Stored);
                    self.graves.extend(
                        self.entities.swap_remove(&id).map(|copy| (tick, Likeness { is_stored, ..copy })),
                    )
                }
                // It has yet to be sent on this pipe.
                _ => {}
            }
        }
        self.mark = Mark { is_whole: mark.is_whole || self.mark.is_whole, ..mark };
        self.adoptions.forget_old(tick);
        let saved = self.graves.partition_point(|(at, _)| *at < unsaved_since);
        self.graves.drain(..saved.max(self.graves.len().saturating_sub(MAX_GRAVES)));
        Ok(())
    }
}

impl Estates {
    /// Removes all that is held for a casualty, and returns the whole copy if there is one.
    pub fn take(&mut self, casualty: Casualty) -> Option<Estate> {
        let held = self.0.extract_if(.., |_, holding| holding.incarnation == casualty.incarnation);
        held.map(|(_, holding)| holding.estate)
            .filter(|estate| estate.mark.is_whole)
            .max_by_key(|estate| estate.mark.tick)
    }

    /// Whether more of a casualty's frames could be on their way.
    pub fn is_open(&self, casualty: Casualty) -> bool {
        self.0.values().any(|holding| holding.incarnation == casualty.incarnation && holding.is_open)
    }

    pub fn others(&self, casualty: Casualty) -> impl Iterator<Item = &Estate> {
        self.0
            .values()
            .filter(move |holding| holding.incarnation != casualty.incarnation)
            .map(|it| &it.estate)
    }
}

impl Worker {
    pub(super) fn hear_from_ward(&mut self, now: Now, pipe: PipeId, frame: Option<&[u8]>) -> bool {
        let held = &mut self.shadowing.estates.0;
        let Some(frame) = frame else {
            // A closed pipe is how a death begins, so the copy stays.
            held.entry(pipe).and_modify(|holding| holding.is_open = false);
            if self.shadowing.inquests.is_reading() {
                self.next_heartbeat = now.mono;
            }
            return true;
        };
        let Some(holding) = held.get_mut(&pipe) else { return self.greet_ward(now, pipe, frame) };
        if holding.estate.apply(frame).is_err() {
            self.metrics.malformed.inc();
            held.remove(&pipe);
            return false;
        }
        let (mark, incarnation) = (holding.estate.mark, holding.incarnation);
        held.retain(|other, old| !mark.is_whole || old.incarnation != incarnation || *other >= pipe);
        self.shadowing.orders.push_back((pipe, PipeOrder::Send(encode(&mark))));
        true
    }

    fn greet_ward(&mut self, now: Now, pipe: PipeId, frame: &[u8]) -> bool {
        let Ok(Greeting { id, incarnation, credential }) = Reader::new(frame).get() else { return false };
        let name = PeerName { role: Role::WORKER.0, id: &id, incarnation };
        let is_member =
            self.topology.mirror().workers.get(&id).is_some_and(|row| row.incarnation == incarnation);
        if !is_member || name.verify(&credential, &self.config.mesh_token, now.unix_seconds()).is_err() {
            self.metrics.unauthorized.inc();
            return false;
        }
        let held = &mut self.shadowing.estates.0;
        held.retain(|_, old| old.incarnation != incarnation || old.estate.mark.is_whole);
        held.insert(
            pipe,
            Holding { id, incarnation, since: now.mono, is_open: true, estate: Estate::default() },
        );
        true
    }

    /// Lets go of the copies of those that have another shadow, or have gone and are not this worker's to restore.
    pub(super) fn tend_estates(&mut self, now: Now) {
        let (rows, me) = (&self.topology.mirror().workers, Some(&self.config.id));
        let is_needed = |holding: &Holding| match rows
            .get(&holding.id)
            .filter(|row| row.incarnation == holding.incarnation)
        {
            Some(row) => {
                row.care.shadow.as_ref() == me
                    || row.care.next_shadow.as_ref() == me
                    || now.mono < holding.since + GRACE
            }
            None => self.shadowing.inquests.is_reading(),
        };
        let held = &mut self.shadowing.estates.0;
        let dropped = held.extract_if(.., |_, holding| !is_needed(holding));
        self.shadowing.orders.extend(dropped.map(|(pipe, _)| (pipe, PipeOrder::Close)));
        self.metrics
            .shadowed_entities
            .set(held.values().map(|holding| holding.estate.entities.len() as i64).sum());
    }
}
