//! What an entity is waiting for. It travels with the entity.

use nebula_wire::{EncodeError, ServerEvent, ServerEvents, Tick, wire_structs};

use crate::sdk::Packed;

/// All of it must fit in a transfer.
const MAX_AWAITED_BYTES: usize = 16 * 1024;
const MAX_ANSWER_BYTES: usize = 8 * 1024;
/// Events must fit in an `OwnerState`, which cannot be split.
const MAX_EVENT_BYTES: usize = 768;
const EVENTS_PER_TICK: usize = 4;
/// How long after its tick an event is still reported to the player.
const EVENT_MEMORY_TICKS: i64 = 30;

wire_structs! {
    pub(crate) struct Errands {
        awaited: Vec<Awaited>,
        events: Vec<Event>,
    }

    /// A call whose outcome, or a query whose answers, have not all come.
    pub(crate) struct Awaited {
        id: u64,
        deadline: Tick,
        is_query: bool,
        call: Packed,
        answers: Vec<Vec<u8>>,
        /// Also counts the workers whose answer was lacking or did not fit.
        heard: u16,
    }

    pub(crate) struct Event {
        tick: Tick,
        index: u8,
        call: Packed,
    }
}

impl Errands {
    /// Returns false if there is no room.
    pub fn wait_for(&mut self, id: u64, deadline: Tick, is_query: bool, call: &Packed) -> bool {
        let calls = self.awaited.iter().map(|awaited| &awaited.call).chain([call]);
        let has_room = calls.map(|call| 32 + call.args.len()).sum::<usize>() <= MAX_AWAITED_BYTES;
        if has_room {
            self.awaited.push(Awaited { id, deadline, is_query, call: call.clone(), ..Awaited::default() });
        }
        has_room
    }

    pub fn awaits(&self, id: u64) -> bool {
        self.awaited.iter().any(|awaited| awaited.id == id)
    }

    pub fn take(&mut self, wanted: impl Fn(&Awaited) -> bool) -> Option<Awaited> {
        Some(self.awaited.remove(self.awaited.iter().position(wanted)?))
    }

    /// Returns the query once all `of` its workers have been heard.
    pub fn add_answer(&mut self, id: u64, of: u16, answer: Option<&[u8]>) -> Option<Awaited> {
        let held: usize = self.awaited.iter().flat_map(|it| &it.answers).map(|bytes| 2 + bytes.len()).sum();
        let query = self.awaited.iter_mut().find(|awaited| awaited.id == id)?;
        query.heard += 1;
        query
            .answers
            .extend(answer.filter(|bytes| held + bytes.len() <= MAX_ANSWER_BYTES).map(<[u8]>::to_vec));
        self.take(|awaited| awaited.id == id && awaited.heard >= of)
    }

    /// Returns false if there is no room.
    pub fn schedule(&mut self, mut tick: Tick, call: Packed) -> bool {
        let calls = self.events.iter().map(|event| &event.call).chain([&call]);
        if calls.map(|call| 11 + call.args.len()).sum::<usize>() > MAX_EVENT_BYTES {
            return false;
        }
        let taken = |tick| self.events.iter().filter(|event| event.tick == tick).count();
        while taken(tick) == EVENTS_PER_TICK {
            tick = tick + 1;
        }
        let event = Event { tick, index: taken(tick) as u8, call };
        self.events.insert(self.events.partition_point(|other| other.tick <= tick), event);
        true
    }

    /// The payloads of one type of event that fall in the `span` ticks up to `tick`.
    pub fn events_at(&self, tick: Tick, span: u8, type_id: u32) -> impl Iterator<Item = &[u8]> {
        let due = self.events.iter().filter(move |event| (0..i64::from(span)).contains(&(tick - event.tick)));
        due.filter(move |event| event.call.method_hash == type_id).map(|event| &event.call.args[..])
    }

    pub fn pack_events<'b>(&self, scratch: &'b mut Vec<u8>) -> Result<&'b [u8], EncodeError> {
        let events = self.events.iter().map(|Event { tick, index, call }| ServerEvent {
            tick: tick.wire(),
            index: *index,
            type_id: call.method_hash,
            payload: &call.args,
        });
        ServerEvents::pack_blob(events, scratch)
    }

    /// The ticks after `last` and up to `present` were skipped, so their events happen next.
    pub fn postpone_events(&mut self, last: Tick, present: Tick) {
        let skipped: Vec<Event> =
            self.events.extract_if(.., |it| last < it.tick && it.tick <= present).collect();
        skipped.into_iter().for_each(|event| _ = self.schedule(present + 1, event.call));
    }

    pub fn forget_old_events(&mut self, tick: Tick, interval: u8) {
        self.events.retain(|event| tick - event.tick <= EVENT_MEMORY_TICKS.max(interval.into()));
    }

    /// The ticks at which the entity must be awake.
    pub fn ticks(&self) -> impl Iterator<Item = Tick> {
        self.awaited
            .iter()
            .map(|awaited| awaited.deadline + 1)
            .chain(self.events.iter().map(|event| event.tick))
    }

    pub fn is_empty(&self) -> bool {
        self.awaited.is_empty() && self.events.is_empty()
    }
}
