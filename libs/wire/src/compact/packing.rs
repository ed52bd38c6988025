//! The gateway's side: shortening an entity's entries, once for all clients.

use super::*;
use crate::{EntryHeader, RawEntry, Tick};

/// A larger change breaks a track. Two of them add up within an `i16`.
const MAX_CHANGE: i32 = 16_000;

/// The bytes of a short entry.
#[derive(Clone, Copy, Debug, Default)]
pub struct Short {
    bytes: [u8; 16],
    len: u8,
}

impl Short {
    #[inline]
    pub fn size(&self) -> usize {
        self.len.into()
    }
}

/// How far below and above its present value each number has been. For position that is what velocity does not
/// account for, in eighths of a step.
#[derive(Clone, Copy, Default)]
struct Span {
    low: [i16; 10],
    high: [i16; 10],
}

impl Span {
    #[inline]
    fn shift(&mut self, change: &[i16; 10]) {
        self.low = std::array::from_fn(|at| self.low[at].saturating_sub(change[at]).min(0));
        self.high = std::array::from_fn(|at| self.high[at].saturating_sub(change[at]).max(0));
    }

    #[inline]
    fn reach(&self) -> [i32; 10] {
        std::array::from_fn(|at| self.high[at].max(self.low[at].saturating_neg()).into())
    }
}

/// What clients may last have got of an entity. Every entry must pass through it before any of them is sent that.
#[derive(Clone, Default)]
pub struct Track {
    short: Option<Short>,
    tick: Tick,
    last: Option<(EntryHeader, Steps)>,
    /// Until then a client may hold an entry from before a break.
    whole_until: Tick,
    /// `recent` goes back to this, and `window` at least [`WINDOW`] ticks further, or to a break.
    recent_from: Tick,
    recent: Span,
    window: Span,
}

impl Track {
    /// The short form of the last entry, if it has one.
    #[inline]
    pub fn short(&self) -> Option<&Short> {
        self.short.as_ref()
    }

    /// The last tick on which a client could mistake another entity's short entry for one of these.
    pub fn lingers_until(&self) -> Tick {
        self.whole_until.max(self.tick + u64::from(WINDOW))
    }

    #[inline]
    pub fn advance(&mut self, tick: Tick, entry: &RawEntry<'_>) {
        let steps = Steps::of(entry);
        match steps.and_then(|steps| Some((steps, self.follow(tick, &entry.header, &steps)?))) {
            Some((steps, reach)) => self.short = shorten(&steps, reach).filter(|_| tick > self.whole_until),
            None => *self = Self { whole_until: self.lingers_until(), recent_from: tick, ..Self::default() },
        }
        (self.tick, self.last) = (tick, steps.map(|steps| (entry.header, steps)));
    }

    /// Returns how far each number is from what it was on any tick of the window, unless the track breaks here.
    #[inline]
    fn follow(&mut self, tick: Tick, header: &EntryHeader, Steps(new): &Steps) -> Option<[i32; 10]> {
        let ticks = tick - self.tick;
        let is_next = |(old, _): &&(EntryHeader, _)| old == header && (1..=WINDOW.into()).contains(&ticks);
        let (_, Steps(old)) = self.last.as_ref().filter(is_next)?;
        let mut change: [i64; 10] = std::array::from_fn(|at| i64::from(new[at]) - i64::from(old[at]));
        for axis in 0..3 {
            change[axis] = (change[axis] << VELOCITY_SHIFT) - i64::from(new[VELOCITY + axis]) * ticks;
        }
        let is_small = change.iter().all(|change| change.abs() <= MAX_CHANGE.into());
        let change = change.map(|change| change as i16);
        self.recent.shift(&change);
        self.window.shift(&change);
        if tick - self.recent_from >= WINDOW.into() {
            (self.window, self.recent_from) = (std::mem::take(&mut self.recent), tick);
        }
        let reach = self.window.reach();
        (is_small && reach.into_iter().fold(0, i32::max) <= MAX_CHANGE).then_some(reach)
    }
}

/// None if that would take more than a [`Short`] holds.
#[inline]
fn shorten(steps: &Steps, mut reach: [i32; 10]) -> Option<Short> {
    for axis in 0..3 {
        // A client takes the new velocity to have held all along.
        let unexplained = reach[axis] + reach[VELOCITY + axis] * (WINDOW as i32 - 1);
        reach[axis] = (unexplained + (1 << (VELOCITY_SHIFT - 1))) >> VELOCITY_SHIFT;
    }
    let (mut bits, mut count) = (0u128, 3 * FORM_BITS);
    for (part, first) in [POSITION, ROTATION, VELOCITY].into_iter().enumerate() {
        let needed = 33 - (reach[first] | reach[first + 1] | reach[first + 2]).leading_zeros();
        let index = WIDTHS[part].iter().filter(|width| **width < needed).count();
        let (form, values, length) = if first == ROTATION && (reach[LARGEST] != 0 || index == 8) {
            (WHOLE.into(), u64::from(steps.rotation().0), 32)
        } else {
            let width = *WIDTHS[part].get(index)?;
            (0..3).fold(((index as u32) << 3, 0, 0), |(form, values, length), axis| {
                let is_sent = u32::from(reach[first + axis] != 0);
                let low = u64::from(steps.0[first + axis] as u32 & ((1 << (width * is_sent)) - 1));
                (form | is_sent << axis, values | low << length, length + width * is_sent)
            })
        };
        bits |= u128::from(form << (part as u32 * FORM_BITS)) | u128::from(values) << count;
        count += length;
    }
    (count <= u128::BITS).then(|| Short { bytes: bits.to_le_bytes(), len: count.div_ceil(8) as u8 })
}

/// Builds [`STATE`] messages.
#[derive(Clone, Debug, Default)]
pub struct Packer(Vec<u8>);

impl Packer {
    const HEADER_BYTES: usize = 5;
    /// What an entry's handle and marker add at most.
    pub const ENTRY_OVERHEAD: usize = 3;

    /// Starts over with no entries.
    #[inline]
    pub fn begin(&mut self, tick: u32) {
        let [a, b, c, d] = tick.to_le_bytes();
        self.0.clear();
        self.0.extend_from_slice(&[STATE, a, b, c, d]);
    }

    /// Adds `short` or, without that, `whole`. It first passes the message to `send` if it might go past `limit` bytes.
    #[inline]
    pub fn push(
        &mut self,
        handle: Handle,
        short: Option<&Short>,
        whole: &[u8],
        limit: usize,
        send: impl FnOnce(&[u8]),
    ) {
        if self.0.len() + Self::ENTRY_OVERHEAD + short.map_or(whole.len(), Short::size) > limit {
            self.flush(send);
        }
        handle.append(&mut self.0);
        if let Some(short) = short {
            // A copy of a fixed size is one instruction.
            let end = self.0.len() + short.size();
            self.0.extend_from_slice(&short.bytes);
            self.0.truncate(end);
        } else {
            self.0.push(WHOLE);
            self.0.extend_from_slice(whole);
        }
    }

    /// Passes the message to `send` unless it is empty. Later entries get the same tick.
    #[inline]
    pub fn flush(&mut self, send: impl FnOnce(&[u8])) {
        if self.0.len() > Self::HEADER_BYTES {
            send(&self.0);
            self.0.truncate(Self::HEADER_BYTES);
        }
    }
}
