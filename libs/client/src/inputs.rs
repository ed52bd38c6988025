//! One input for each tick, repeated so that a lost packet loses none.

use std::collections::VecDeque;

use nebula_wire::InputFrame;

const FRAMES_PER_PACKET: usize = 3;
/// After a longer pause the ticks in between are skipped: their inputs would come too late to matter.
const MAX_CATCH_UP: u64 = 32;

#[derive(Default)]
pub struct InputStream {
    /// The newest frames, oldest first.
    frames: VecDeque<(u64, Vec<u8>)>,
}

impl InputStream {
    pub fn next_tick(&self) -> Option<u64> {
        self.frames.back().map(|(tick, _)| tick + 1)
    }

    /// Samples each tick up to `due`, and passes `send` the frames of each packet.
    pub fn advance(
        &mut self,
        due: u64,
        sample: &mut dyn FnMut(u32, &mut Vec<u8>),
        mut send: impl FnMut(&mut dyn Iterator<Item = InputFrame<'_>>),
    ) {
        let first = self.next_tick().filter(|next| next.abs_diff(due) <= MAX_CATCH_UP).unwrap_or_else(|| {
            self.frames.clear();
            due
        });
        for (count, tick) in (1..).zip(first..=due) {
            let spare = if self.frames.len() == FRAMES_PER_PACKET { self.frames.pop_front() } else { None };
            let (_, mut payload) = spare.unwrap_or_default();
            payload.clear();
            sample(tick as u32, &mut payload);
            self.frames.push_back((tick, payload));
            if tick == due || count % FRAMES_PER_PACKET == 0 {
                send(
                    &mut self.frames.iter().map(|(tick, payload)| InputFrame { tick: *tick as u32, payload }),
                );
            }
        }
    }
}
