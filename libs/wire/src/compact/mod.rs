//! Compact state: movement in about a fifth of the bytes, for clients that ask for it. It is no part of protocol 30.
//!
//! A message is [`STATE`], a `u32` tick and entries. Each starts with a [`Handle`], and is either whole or short.
//! A whole entry is protocol 30's. A short one has only the low bits of each number, and the client supplies the rest
//! from the last entry that it got under that handle. There are bits enough for any of the last [`WINDOW`] ticks to
//! serve, so one encoding suits every client, whichever entries it missed, and nothing is acknowledged. A client that
//! has no entry so recent says [`MISSING`].

mod packing;
#[cfg(test)]
mod tests;
mod unpacking;

use glam::Vec3;

pub use self::packing::{Packer, Short, Track};
pub use self::unpacking::Unpacker;
use crate::{DecodeError, Quat32, Reader, Wire, Writer};

/// What a client puts after the last field of its `Hello`, where a gateway that does not know it reads nothing.
pub const REQUEST: &[u8] = b"NMC1";
/// The id of the sequenced message that takes the place of `WorldState`.
pub const STATE: u8 = 0xC0;
/// The id of a client's sequenced list of the handles whose short entries it could not use.
pub const MISSING: u8 = 0xC1;
/// In ticks. It is the slowest rate tier's stride.
pub const WINDOW: u32 = 12;

const STEPS_A_METRE: f64 = 100.0;
/// A step of velocity is an eighth of a step of position a tick, or 7.5 cm/s. Rounding to that moves a guess
/// of 12 ticks by under a centimetre.
const VELOCITY_SHIFT: u32 = 3;
const VELOCITY_STEPS: f64 = 40.0 / 3.0;
const MAX_STEPS: f64 = (1 << 30) as f64;

/// A short entry is bits, from the lowest of its first byte. It starts with a form for each of position, rotation and
/// velocity: a bit for each axis that it carries, and an index into these. The axes follow, in the same order.
const WIDTHS: [[u32; 8]; 3] =
    [[2, 3, 4, 5, 6, 8, 11, 16], [2, 3, 4, 5, 6, 7, 8, 10], [2, 3, 4, 5, 6, 8, 11, 16]];
const FORM_BITS: u32 = 6;
/// No axes, but a width. As the first byte it starts a whole entry, and as rotation's form it stands for a `Quat32`.
const WHOLE: u8 = 8;

/// Where each part starts in [`Steps`].
const POSITION: usize = 0;
const ROTATION: usize = 3;
const VELOCITY: usize = 6;
const LARGEST: usize = 9;

/// The name of an entity on one client's link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle(pub u16);

impl Handle {
    const IN_ONE_BYTE: u16 = 224;
    pub const COUNT: u16 = Self::IN_ONE_BYTE + (256 - Self::IN_ONE_BYTE) * 256;

    #[inline]
    fn append(self, bytes: &mut Vec<u8>) {
        Writer::append(bytes, |w| self.write(w)).expect("it has no length field");
    }
}

impl Wire<'_> for Handle {
    #[inline]
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let first = u16::from(r.get::<u8>()?);
        let Some(high) = first.checked_sub(Self::IN_ONE_BYTE) else { return Ok(Self(first)) };
        Ok(Self(Self::IN_ONE_BYTE + (high << 8 | u16::from(r.get::<u8>()?))))
    }

    #[inline]
    fn write(&self, w: &mut Writer<'_>) {
        match self.0.checked_sub(Self::IN_ONE_BYTE) {
            None => w.put(&(self.0 as u8)),
            Some(rest) => w.put(&[(Self::IN_ONE_BYTE + (rest >> 8)) as u8, rest as u8]),
        };
    }
}

/// The handles in a [`MISSING`] message, after its id.
pub fn read_missing(body: &[u8]) -> Result<Vec<Handle>, DecodeError> {
    let mut r = Reader::new(body);
    std::iter::from_fn(|| r.trailing().transpose()).collect()
}

/// A pose and a velocity in whole steps. The rotation is a `Quat32`'s three components and its index, unchanged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Steps(pub [i32; 10]);

impl Steps {
    /// None if a number is too large, or is none.
    #[inline]
    pub fn new(position: Vec3, rotation: Quat32, velocity: Vec3) -> Option<Self> {
        let (position, velocity) =
            (position.as_dvec3() * STEPS_A_METRE, velocity.as_dvec3() * VELOCITY_STEPS);
        let is_in_range = (position.abs() + velocity.abs()).element_sum() < MAX_STEPS;
        // Adding this leaves the nearest integer, ties to even, in the low bits of an f64.
        const ROUNDER: f64 = (3u64 << 51) as f64;
        let [[x, y, z], [u, v, w]] =
            [position, velocity].map(|vector| (vector + ROUNDER).to_array().map(|it| it.to_bits() as i32));
        let mut steps = Self([x, y, z, 0, 0, 0, u, v, w, 0]);
        steps.set_rotation(rotation);
        is_in_range.then_some(steps)
    }

    #[inline]
    pub fn position(&self) -> Vec3 {
        (glam::IVec3::from_slice(&self.0[POSITION..]).as_dvec3() / STEPS_A_METRE).as_vec3()
    }

    #[inline]
    pub fn velocity(&self) -> Vec3 {
        (glam::IVec3::from_slice(&self.0[VELOCITY..]).as_dvec3() / VELOCITY_STEPS).as_vec3()
    }

    #[inline]
    pub fn rotation(&self) -> Quat32 {
        let parts = &self.0[ROTATION..VELOCITY];
        Quat32(parts.iter().fold(self.0[LARGEST] as u32, |bits, part| bits << 10 | *part as u32 & 1023))
    }

    #[inline]
    fn set_rotation(&mut self, Quat32(bits): Quat32) {
        self.0[ROTATION..VELOCITY].copy_from_slice(&[20, 10, 0].map(|shift| (bits >> shift & 1023) as i32));
        self.0[LARGEST] = (bits >> 30) as i32;
    }

    /// None for an entry that says more or less than the usual one, and so is never shortened.
    #[inline]
    fn of(entry: &crate::RawEntry<'_>) -> Option<Self> {
        entry.motion().and_then(|(position, rotation, velocity)| Self::new(position, rotation, velocity))
    }
}
