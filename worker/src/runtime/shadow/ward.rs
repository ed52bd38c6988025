//! Keeping this worker's shadow current.

use std::hash::BuildHasher;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use foldhash::quality::FixedState;
use nebula_auth::PeerName;
use nebula_wire::{EncodeError, Now, Reader, Role, Tick};
use nebula_world::Atlas;

use super::frame::{Entry, Greeting, Mark, Moved, encode};
use super::{PipeId, PipeOrder};
use crate::runtime::departures::Leaving;
use crate::runtime::snapshot::Detail;
use crate::runtime::{Entity, Rest, Worker};
use crate::stage::Pose;

/// So a crash undoes a tenth of a second, and what was on its way.
const FRAME_TICKS: i64 = 6;
/// A new shadow gets this many entities on each tick.
const RESENT_PER_FRAME: usize = 500;
/// A shadow that has not answered for this long is dialled afresh.
const PATIENCE: Duration = Duration::from_secs(2);
/// After this long it no longer counts. A cut between the two has had its verdict by then, with a copy to go by.
const LAPSE: Duration = Duration::from_secs(4);
const REDIAL_PAUSE: Duration = Duration::from_millis(200);
/// Frames wait while this many are unanswered, and then carry more.
const MAX_UNANSWERED: u32 = 16;

/// What the shadow has of an owned entity.
#[derive(Default)]
pub(crate) struct CopyState {
    /// Something other than its pose and fields may have changed.
    pub needs_whole: bool,
    sent: Option<Sent>,
    /// It was here before the newest pipe opened, so it can wait its turn.
    is_owed: bool,
    map_changes: Vec<u8>,
}

struct Sent {
    fields_hash: u64,
    /// None for an entity with inputs, errands or the like, which is always sent whole.
    plain_hash: Option<u64>,
    /// How many bytes of map changes cost less than sending the maps again.
    map_allowance: usize,
}

impl CopyState {
    pub fn wants_map_changes(&self) -> bool {
        self.sent.is_some()
    }

    pub fn add_map_changes(&mut self, named: &[u8]) {
        if let Some(sent) = &mut self.sent {
            match sent.map_allowance.checked_sub(named.len()) {
                Some(left) => (sent.map_allowance, _) = (left, self.map_changes.extend(named)),
                None => *self = Self::default(),
            }
        }
    }
}

struct Pipe {
    id: PipeId,
    shadow: String,
    incarnation: u32,
    /// False from when it closes until it is dialled again.
    is_open: bool,
    /// When it last answered or had nothing to answer, or else was opened or closed.
    heard: Instant,
    unanswered: u32,
    /// The last tick that the shadow has whole, and when it said so. It outlives a redial, as that copy does.
    has: Option<(Tick, Instant)>,
    /// Commits and handovers did not wait for this shadow until this tick, so only a later copy will do.
    ignored_until: Tick,
}

impl Pipe {
    fn could_restore(&self, now: Now) -> bool {
        self.has.is_some_and(|(tick, at)| tick > self.ignored_until && now.mono < at + LAPSE)
    }
}

#[derive(Default)]
pub(crate) struct Ward {
    pipes: Vec<Pipe>,
    dialled: PipeId,
    /// Entries for the next frame.
    news: Vec<u8>,
    next_frame: Tick,
    departing: Vec<Departing>,
}

/// A transfer that the shadow holds until the receiver's shadow does.
struct Departing {
    net_id: u64,
    epoch: u32,
    worker: u16,
    /// The courier's. None once the receiver is dead, as its index may be another's by the next frame.
    number: Option<u64>,
    transfer: Vec<u8>,
}

impl Ward {
    pub fn copied_to(&self, now: Now) -> Vec<String> {
        self.pipes.iter().filter(|pipe| pipe.could_restore(now)).map(|pipe| pipe.shadow.clone()).collect()
    }

    fn has_open_pipe(&self) -> bool {
        self.pipes.iter().any(|pipe| pipe.is_open)
    }

    pub(super) fn note(&mut self, net_id: u64, entry: Entry<'_>) {
        if self.has_open_pipe() {
            entry.append(net_id, &mut self.news);
        }
    }

    /// The net id and epoch of each transfer that its receiver is not yet known to have kept.
    pub fn departures(&self) -> impl Iterator<Item = (u64, u32)> {
        self.departing.iter().map(|it| (it.net_id, it.epoch))
    }

    pub fn note_departure(&mut self, net_id: u64, epoch: u32, transfer: &[u8], worker: u16, number: u64) {
        self.note(net_id, Entry::Departed { epoch, transfer });
        self.departing.push(Departing {
            net_id,
            epoch,
            worker,
            number: Some(number),
            transfer: transfer.to_vec(),
        });
    }

    pub fn note_death(&mut self, worker: u16) {
        self.departing.iter_mut().filter(|it| it.worker == worker).for_each(|it| it.number = None);
    }
}

fn hash(value: impl std::hash::Hash) -> u64 {
    FixedState::default().hash_one(value)
}

impl Entity {
    fn plain_hash(&self) -> Option<u64> {
        let is_plain =
            self.inputs.is_none() && self.errands.is_none() && !matches!(self.rest, Rest::Asleep(_));
        is_plain.then(|| hash((self.interval, self.body.transform.scale.to_array().map(f32::to_bits))))
    }
}

impl Worker {
    /// The last tick that every shadow which could restore this worker has. None if there is no such shadow.
    ///
    /// A shadow that is stuck counts until the ledger has dropped it. It may be silent because this worker has been
    /// declared dead, and then what this worker said was safe would be lost.
    pub(crate) fn shadowed_tick(&self) -> Option<Tick> {
        self.shadowing.ward.pipes.iter().filter_map(|pipe| Some(pipe.has?.0)).min()
    }

    /// Whether the next frame has nothing to say of an entity. A new pipe rouses them all.
    pub(in crate::runtime) fn is_copied(&self, entity: &Entity) -> bool {
        let copy = &entity.ties.copy;
        !self.shadowing.ward.has_open_pipe()
            || copy.sent.is_some() && !(entity.is_uncopied || copy.needs_whole || copy.is_owed)
    }

    pub(super) fn tend_pipes(&mut self, now: Now) {
        let care = self.topology.worker(self.links.me.index).map(|row| &row.care);
        let names = care.into_iter().flat_map(|care| care.shadow.iter().chain(&care.next_shadow));
        let rows = names.filter_map(|id| self.topology.mirror().workers.get(id));
        let rows: Vec<_> = rows.filter(|_| self.config.safeguards.shadow).collect();
        let (ward, orders) = (&mut self.shadowing.ward, &mut self.shadowing.orders);
        ward.pipes.retain_mut(|pipe| {
            let is_wanted =
                rows.iter().any(|row| (&row.id, row.incarnation) == (&pipe.shadow, pipe.incarnation));
            if pipe.is_open && (!is_wanted || pipe.unanswered > 0 && now.mono >= pipe.heard + PATIENCE) {
                (pipe.is_open, pipe.heard) = (false, now.mono);
                orders.push_back((pipe.id, PipeOrder::Close));
            }
            // The ledger has had time to hear that it lapsed.
            pipe.has.take_if(|(_, at)| {
                now.mono >= *at + LAPSE && care.is_some_and(|it| it.shadow.as_ref() != Some(&pipe.shadow))
            });
            is_wanted
        });

        for row in rows {
            let old = ward.pipes.iter().position(|pipe| pipe.shadow == row.id);
            let is_busy =
                |old: usize| ward.pipes[old].is_open || now.mono < ward.pipes[old].heard + REDIAL_PAUSE;
            let Some(port) = row.care.port.filter(|_| !old.is_some_and(is_busy)) else { continue };
            ward.dialled += 2;
            let (id, me) = (ward.dialled, &self.links.me);
            let name = PeerName { role: Role::WORKER.0, id: &me.id, incarnation: me.incarnation };
            let credential = name.credential(&self.config.mesh_token, now.unix_seconds());
            let greeting = Greeting { id: me.id.clone(), incarnation: me.incarnation, credential };
            orders.push_back((id, PipeOrder::Dial(SocketAddr::new(row.udp.ip(), port))));
            orders.push_back((id, PipeOrder::Send(encode(&greeting))));
            let old = old.map(|old| ward.pipes.remove(old));
            let (has, ignored_until) = old.map(|old| (old.has, old.ignored_until)).unwrap_or_default();
            let (shadow, incarnation, heard) = (row.id.clone(), row.incarnation, now.mono);
            ward.pipes.push(Pipe {
                id,
                shadow,
                incarnation,
                is_open: true,
                heard,
                unanswered: 0,
                has,
                ignored_until,
            });
            ward.next_frame = Tick(0);
            // A shadow answers for its ward at an inquest.
            for (net_id, epoch) in self.shadowing.inquests.fresh_adoptions(self.tick) {
                Entry::Adopted { epoch }.append(net_id, &mut ward.news);
            }
            for Departing { net_id, epoch, transfer, .. } in &ward.departing {
                if !self.entities.owned.contains_key(net_id) {
                    Entry::Departed { epoch: *epoch, transfer }.append(*net_id, &mut ward.news);
                }
            }
            self.entities.owned.values_mut().for_each(|entity| entity.ties.copy.is_owed = true);
        }
    }

    pub(super) fn hear_from_shadow(&mut self, now: Now, id: PipeId, frame: Option<&[u8]>) -> bool {
        let Some(pipe) = self.shadowing.ward.pipes.iter_mut().find(|pipe| pipe.id == id && pipe.is_open)
        else {
            return frame.is_none();
        };
        pipe.heard = now.mono;
        let Some(mark) = frame.and_then(|frame| Reader::new(frame).get::<Mark>().ok()) else {
            pipe.is_open = false;
            return frame.is_none();
        };
        pipe.unanswered = pipe.unanswered.saturating_sub(1);
        if !mark.is_whole {
            return true;
        }
        let (was_ignored, could_restore) = (pipe.has.is_none(), pipe.could_restore(now));
        pipe.has = Some((mark.tick, now.mono));
        if was_ignored {
            pipe.ignored_until = self.tick;
            self.hasten_frame();
        } else if !could_restore && pipe.could_restore(now) {
            self.next_heartbeat = now.mono;
        }
        true
    }

    /// Called as an entity is about to be removed. The shadow may have to make its last save, so it gets its last state.
    pub(in crate::runtime) fn note_despawn(&mut self, now: Now, net_id: u64, is_stored: bool, world: &Atlas) {
        let (index, entity) = self.entities.owned.get_full_mut(&net_id).expect("it ends once");
        if !entity.body.prefab.is_persistent || !self.shadowing.ward.has_open_pipe() {
            return self.shadowing.ward.note(net_id, Entry::Despawned);
        }
        entity.ties.copy = CopyState::default();
        let mut news = std::mem::take(&mut self.shadowing.ward.news);
        let copied = self.copy_entity(now, index, world, &mut Vec::new(), &mut news);
        self.note_oversized(index, copied);
        (if is_stored { Entry::Stored } else { Entry::Buried }).append(net_id, &mut news);
        self.shadowing.ward.news = news;
    }

    /// The next frame does not wait its turn, as something here has no other copy.
    pub(super) fn hasten_frame(&mut self) {
        self.shadowing.ward.next_frame = Tick(0);
    }

    /// Called at the end of a tick.
    pub(in crate::runtime) fn send_frame(&mut self, now: Now, tick: Tick, world: &Atlas) {
        let (ward, courier, topology) = (&mut self.shadowing.ward, &self.courier, &self.topology);
        if tick < ward.next_frame {
            return;
        }
        let is_settled = |Departing { worker, number, .. }: &mut Departing| match number {
            Some(number) if topology.worker(*worker).is_some() => courier.was_kept(*worker, *number),
            _ => topology.restorer_of(*worker).is_none(),
        };
        for Departing { net_id, epoch, .. } in ward.departing.extract_if(.., is_settled).collect::<Vec<_>>() {
            ward.note(net_id, Entry::Kept { epoch });
        }
        // A successor that is stuck must not hold up the frames of the shadow that serves.
        let acting = topology.worker(self.links.me.index).and_then(|row| row.care.shadow.as_ref());
        let is_successor =
            |pipe: &&mut Pipe| pipe.is_open && acting.is_some_and(|acting| *acting != pipe.shadow);
        for pipe in ward
            .pipes
            .iter_mut()
            .filter(is_successor)
            .filter(|pipe| pipe.unanswered >= MAX_UNANSWERED && now.mono >= pipe.heard + PATIENCE / 2)
        {
            (pipe.is_open, pipe.heard) = (false, now.mono);
            self.shadowing.orders.push_back((pipe.id, PipeOrder::Close));
        }
        if !ward.has_open_pipe()
            || ward.pipes.iter().any(|pipe| pipe.is_open && pipe.unanswered >= MAX_UNANSWERED)
        {
            return;
        }

        let mut frame = encode(&Mark::default());
        frame.append(&mut ward.news);
        let (mut allowance, mut is_whole, mut buffer) = (RESENT_PER_FRAME, true, Vec::new());
        let mut next = 0;
        while let Some(index) = self.entities.owned.next_active(next) {
            next = index + 1;
            let entity = self.entities.owned.undisturbed(index);
            let copy = &mut entity.ties.copy;
            if copy.is_owed && allowance > 0 {
                (*copy, allowance) = (CopyState::default(), allowance - 1);
            }
            is_whole &= !copy.is_owed;
            if copy.sent.is_none() && !copy.is_owed
                || copy.sent.is_some() && (entity.is_uncopied || copy.needs_whole)
            {
                let copied = self.copy_entity(now, index, world, &mut buffer, &mut frame);
                self.note_oversized(index, copied);
            }
        }
        self.saves.queue.hastened_ids().for_each(|id| Entry::Committed.append(id, &mut frame));
        let unsaved_since = self.saves.queue.oldest().unwrap_or(tick + 1);
        let mark = encode(&Mark { tick, is_whole, unsaved_since });
        frame[..mark.len()].copy_from_slice(&mark);

        let ward = &mut self.shadowing.ward;
        ward.next_frame = tick + if is_whole { FRAME_TICKS as u64 } else { 1 };
        let open: Vec<&mut Pipe> = ward.pipes.iter_mut().filter(|pipe| pipe.is_open).collect();
        self.metrics.shadow_bytes.inc_by((frame.len() * open.len()) as u64);
        for (frame, pipe) in std::iter::repeat_n(frame, open.len()).zip(open) {
            pipe.heard = if pipe.unanswered == 0 { now.mono } else { pipe.heard };
            pipe.unanswered += 1;
            self.shadowing.orders.push_back((pipe.id, PipeOrder::Send(frame)));
        }
    }

    fn copy_entity(
        &mut self,
        now: Now,
        index: usize,
        world: &Atlas,
        buffer: &mut Vec<u8>,
        frame: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        let entity = self.entities.owned.undisturbed(index);
        let (id, epoch, plain_hash) = (entity.body.id, entity.body.epoch, entity.plain_hash());
        let fields = self.snapshots.all_fields(&mut entity.body)?;
        let (fields_hash, copy) = (hash(fields), &mut entity.ties.copy);
        let is_plain =
            |sent: &&Sent| !copy.needs_whole && plain_hash.is_some() && sent.plain_hash == plain_hash;
        if let Some(sent) = copy.sent.as_ref().filter(is_plain) {
            let Pose { container, position, rotation, velocity, spin } = entity.body.pose();
            Entry::Moved(Moved { container, position, rotation, velocity, spin }).append(id, frame);
            if sent.fields_hash != fields_hash {
                Entry::Fields(fields).append(id, frame);
            }
        } else {
            buffer.clear();
            let here = Leaving { worker: self.links.me.index, crossing: false };
            self.pack_transfer(now, index, here, Detail::Lean, world, buffer)?;
            Entry::Whole { epoch, transfer: buffer }.append(id, frame);
            Entry::Fields(self.snapshots.all_fields(&mut self.entities.owned[index].body)?).append(id, frame);
        }

        let entity = self.entities.owned.undisturbed(index);
        let map_allowance = match &entity.ties.copy.sent {
            Some(sent) => sent.map_allowance,
            None => {
                let maps = self.snapshots.all_maps(&mut entity.body)?;
                Entry::Maps(maps).append(id, frame);
                maps.len() + 4096
            }
        };
        let copy = &mut entity.ties.copy;
        if !copy.map_changes.is_empty() {
            Entry::MapChanges(&std::mem::take(&mut copy.map_changes)).append(id, frame);
        }
        (entity.is_uncopied, copy.needs_whole) = (false, false);
        copy.sent = Some(Sent { fields_hash, plain_hash, map_allowance });
        Ok(())
    }
}
