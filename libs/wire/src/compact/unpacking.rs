//! The client's side: turning a compact message back into protocol 30's entries.

use super::*;
use crate::{EntryHeader, Ext, Fields, List, RawEntry, StateBatch, to_half3};

/// The last entry under a handle.
#[derive(Clone, Copy)]
struct Base {
    header: EntryHeader,
    tick: u32,
    steps: Steps,
}

/// One link's. It must be given that link's messages in the order that they were sent, less any that were lost.
#[derive(Clone, Default)]
pub struct Unpacker {
    bases: Vec<Option<Base>>,
    entries: Vec<u8>,
}

impl Unpacker {
    /// `body` follows the id. `missing` is left empty, or with a message for the gateway. The batch names no worker.
    pub fn unpack(&mut self, body: &[u8], missing: &mut Vec<u8>) -> Result<StateBatch<'_>, DecodeError> {
        let (r, mut count) = (&mut Reader::new(body), 0);
        let tick: u32 = r.get()?;
        missing.clear();
        self.entries.clear();
        while let Some(handle) = r.trailing::<Handle>()? {
            let place = usize::from(handle.0);
            self.bases.resize(self.bases.len().max(place + 1), None);
            let written = if r.remaining().first() == Some(&WHOLE) {
                let (_, entry) = (r.take(1), r.get::<RawEntry>()?);
                let header = EntryHeader { fields: Fields::MOTION, ..entry.header };
                self.bases[place] = Steps::of(&entry).map(|steps| Base { header, tick, steps });
                Writer::append(&mut self.entries, |w| entry.write(w))
            } else {
                let (short, base) = (LowBits::read(r)?, self.bases[place].as_mut());
                let Some(base) = base.filter(|base| (1..=WINDOW).contains(&tick.wrapping_sub(base.tick)))
                else {
                    missing.extend(missing.is_empty().then_some(MISSING));
                    handle.append(missing);
                    continue;
                };
                short.complete(&mut base.steps, tick.wrapping_sub(base.tick) as i32);
                let Base { header, steps, .. } = *base;
                base.tick = tick;
                Writer::append(&mut self.entries, |w| {
                    w.put(&header).put(&Ext(0)).put(&steps.position()).put(&steps.rotation());
                    w.put(&to_half3(steps.velocity()));
                })
            };
            written.expect("an entry has no length fields");
            count += 1;
        }
        Ok(StateBatch { tick, worker_index: 0, entries: List::from_encoded(count, &self.entries) })
    }
}

/// A short entry. An axis that it does not carry has a width of 0.
#[derive(Default)]
struct LowBits {
    values: [i32; 9],
    widths: [u32; 9],
    rotation: Option<Quat32>,
}

impl LowBits {
    #[inline]
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let rest = r.remaining();
        let bytes = rest
            .first_chunk()
            .copied()
            .unwrap_or_else(|| std::array::from_fn(|at| *rest.get(at).unwrap_or(&0)));
        let (mut bits, mut count, mut short) = (u128::from_le_bytes(bytes), 0, Self::default());
        let mut take = |width: u32| {
            let value = bits as u64 & ((1 << width) - 1);
            (bits, count) = (bits >> width, count + width);
            value as u32
        };
        let forms = [(); 3].map(|()| take(FORM_BITS));
        for (part, first) in [POSITION, ROTATION, VELOCITY].into_iter().enumerate() {
            if first == ROTATION && forms[part] == u32::from(WHOLE) {
                short.rotation = Some(Quat32(take(32)));
            }
            for axis in 0..3 {
                let width = WIDTHS[part][forms[part] as usize >> 3] * (forms[part] >> axis & 1);
                (short.values[first + axis], short.widths[first + axis]) = (take(width) as i32, width);
            }
        }
        if count > u128::BITS {
            return Err(DecodeError::Invalid("short entry"));
        }
        r.take(count.div_ceil(8) as usize).map(|_| short)
    }

    /// Takes each number to the nearest, from where it is expected, that has these low bits.
    #[inline]
    fn complete(&self, steps: &mut Steps, ticks: i32) {
        let nearest = |at: usize, expected: i32| {
            let spare = i32::BITS - self.widths[at];
            expected.wrapping_add(
                self.values[at].wrapping_sub(expected).unbounded_shl(spare).unbounded_shr(spare),
            )
        };
        for at in ROTATION..LARGEST {
            steps.0[at] = nearest(at, steps.0[at]);
        }
        for axis in 0..3 {
            let travel = steps.0[VELOCITY + axis].wrapping_mul(ticks).wrapping_add(1 << (VELOCITY_SHIFT - 1));
            steps.0[axis] = nearest(axis, steps.0[axis].wrapping_add(travel >> VELOCITY_SHIFT));
        }
        self.rotation.into_iter().for_each(|rotation| steps.set_rotation(rotation));
    }
}
