//! The inputs of one steered entity, by tick.

use std::collections::VecDeque;

use nebula_wire::{DecodeError, InputFrame, List, OwnerState, Reader, Tick, Writer};
use smallvec::SmallVec;

pub(crate) type Payload = SmallVec<[u8; 32]>;

/// Inputs further from the present than this are ignored.
pub(crate) const WINDOW_TICKS: i64 = 128;
/// What is pending must fit in a transfer, or a client could keep its pawn from being handed over.
const MAX_PENDING_BYTES: usize = 32 * 1024;

#[derive(Default)]
pub(crate) struct Inputs {
    /// In order of tick.
    pending: VecDeque<(Tick, Payload)>,
    pending_bytes: usize,
    current: Option<Payload>,
    /// The tick that `current` was made for.
    current_tick: Tick,
    newest: Tick,
    /// Bit n: the nth tick before the last one run had its input, or its miss has been counted.
    settled: u64,
    least_lead: Option<i64>,
}

impl Inputs {
    /// Takes an input for an entity that has run `last_tick`. Returns false if there is no room for it.
    pub fn offer(&mut self, tick: Tick, payload: &[u8], last_tick: Tick) -> bool {
        if tick > self.newest {
            self.newest = tick;
            self.least_lead = Some((tick - last_tick).min(self.least_lead.unwrap_or(i64::MAX)));
        }
        if tick > last_tick {
            if let Err(place) = self.pending.binary_search_by_key(&tick, |(tick, _)| *tick) {
                if self.pending_bytes + payload.len() > MAX_PENDING_BYTES {
                    return false;
                }
                self.pending_bytes += payload.len();
                self.pending.insert(place, (tick, payload.into()));
            }
        } else if tick > self.current_tick {
            // Too late for its tick, but a better guess for the next than an older input.
            (self.current_tick, self.current) = (tick, Some(payload.into()));
        }
        true
    }

    /// Whether `tick` was run without its input. Answers true once for each such tick.
    pub fn missed(&mut self, tick: Tick, last_tick: Tick) -> bool {
        let bit = u32::try_from(last_tick - tick).ok().and_then(|age| 1u64.checked_shl(age)).unwrap_or(0);
        let missed = self.settled & bit != bit;
        self.settled |= bit;
        missed
    }

    /// Makes the input for `tick` current, or keeps the previous one for up to `patience` ticks.
    pub fn advance(&mut self, tick: Tick, patience: i64) {
        while let Some((made_for, payload)) = self.pending.pop_front_if(|(made_for, _)| *made_for <= tick) {
            self.pending_bytes -= payload.len();
            (self.current_tick, self.current) = (made_for, Some(payload));
        }
        self.settled = self.settled << 1 | u64::from(self.is_fresh(tick));
        if tick - self.current_tick > patience {
            self.current = None;
        }
    }

    /// Ticks were skipped, so what missed them is no gap.
    pub fn excuse_past(&mut self) {
        self.settled = u64::MAX;
    }

    pub fn current(&self) -> Option<&[u8]> {
        self.current.as_deref()
    }

    pub fn current_tick(&self) -> Tick {
        self.current_tick
    }

    pub fn is_fresh(&self, tick: Tick) -> bool {
        self.current_tick == tick
    }

    /// The least lead since the last call.
    pub fn take_lead(&mut self) -> i8 {
        self.least_lead.take().map_or(OwnerState::NO_INPUT, |lead| lead.clamp(-127, 127) as i8)
    }

    /// Writes a transfer's `pending_inputs`, with each input behind its length.
    pub fn save(&self, w: &mut Writer<'_>) {
        w.put(&self.current_tick.wire()).length::<u16>(self.pending.len());
        for (tick, payload) in &self.pending {
            w.put(&InputFrame { tick: tick.wire(), payload });
        }
        w.put(&self.current()).prefixed::<u16>(|w| {
            w.put(&self.newest).put(&self.settled);
        });
    }

    pub fn load(bytes: &[u8], last_tick: Tick) -> Result<Self, DecodeError> {
        let mut r = Reader::new(bytes);
        // 0 stands for an entity that has had no input, whatever the tick.
        let current_tick =
            Some(r.get()?).filter(|tick| *tick != 0).map_or(Tick(0), |tick| Tick::widen(tick, last_tick));
        let pending: List<InputFrame, u16> = r.get()?;
        let current = r.get::<Option<&[u8]>>()?.map(Payload::from);
        let own = r.trailing::<&[u8]>()?;
        let [newest, settled]: [u64; 2] =
            own.map_or(Ok([current_tick.0, u64::MAX]), |own| Reader::new(own).get())?;
        Ok(Self {
            pending_bytes: pending.iter().map(|frame| frame.payload.len()).sum(),
            pending: pending
                .iter()
                .map(|frame| (Tick::widen(frame.tick, last_tick), frame.payload.into()))
                .collect(),
            current,
            current_tick,
            newest: Tick(newest),
            settled,
            least_lead: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_inputs_load_with_or_without_their_trailing_sections() {
        let (mut inputs, mut saved) = (Inputs::default(), Vec::new());
        [9, 11].into_iter().for_each(|tick| assert!(inputs.offer(Tick(tick), &[tick as u8], Tick(10))));
        Writer::append(&mut saved, |w| inputs.save(w)).unwrap();
        let with_events = [&saved[..], &[0; 5]].concat();
        for bytes in [&saved[..saved.len() - 18], &saved, &with_events] {
            let mut loaded = Inputs::load(bytes, Tick(10)).unwrap();
            assert_eq!((loaded.current(), loaded.current_tick()), (Some(&[9][..]), Tick(9)));
            loaded.advance(Tick(11), 0);
            assert_eq!(loaded.current(), Some(&[11][..]));
        }
    }

    #[test]
    fn a_missing_input_repeats_the_one_before_and_is_missed_once() {
        let mut inputs = Inputs::default();
        for tick in [13, 11, 11] {
            inputs.offer(Tick(tick), &[tick as u8], Tick(10));
        }
        assert_eq!((inputs.take_lead(), inputs.take_lead()), (3, OwnerState::NO_INPUT));
        let mut run = |tick| {
            inputs.advance(Tick(tick), 2);
            (inputs.current().map(|payload| payload[0]), inputs.is_fresh(Tick(tick)))
        };
        assert_eq!([run(11), run(12), run(13)], [(Some(11), true), (Some(11), false), (Some(13), true)]);
        assert_eq!([run(14).0, run(15).0, run(16).0], [Some(13), Some(13), None]);
        assert_eq!(
            [11, 12, 12, 13, 17].map(|tick| inputs.missed(Tick(tick), Tick(16))),
            [false, true, false, false, false]
        );
    }
}
