//! Compressed rotations: the three smallest components, and the index of the largest.

use std::f32::consts::FRAC_1_SQRT_2 as RANGE;

use glam::{Quat, Vec4};

use crate::{DecodeError, Reader, Wire, Writer};

/// Ten bits for each component.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quat32(pub u32);

/// Fifteen bits for each component.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quat48(pub u64);

impl From<Quat> for Quat32 {
    #[inline]
    fn from(rotation: Quat) -> Self {
        Self(compress::<10>(rotation) as u32)
    }
}

impl From<Quat32> for Quat {
    #[inline]
    fn from(packed: Quat32) -> Self {
        expand::<10>(packed.0.into())
    }
}

impl From<Quat> for Quat48 {
    fn from(rotation: Quat) -> Self {
        Self(compress::<15>(rotation))
    }
}

impl From<Quat48> for Quat {
    fn from(packed: Quat48) -> Self {
        expand::<15>(packed.0)
    }
}

impl Wire<'_> for Quat32 {
    #[inline]
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        r.get().map(Self)
    }
    #[inline]
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.0);
    }
}

/// The high 16 bits come first, so this is not one little-endian number.
impl Wire<'_> for Quat48 {
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self(u64::from(r.get::<u16>()?) << 32 | u64::from(r.get::<u32>()?)))
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&((self.0 >> 32) as u16)).put(&(self.0 as u32));
    }
}

/// The components that remain when one is left out.
const KEPT: [[usize; 3]; 4] = [[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]];

#[inline]
fn compress<const BITS: u32>(rotation: Quat) -> u64 {
    // Adding 2^23 leaves the nearest integer, ties to even, in the low bits of an f32.
    const ROUNDER: f32 = (1 << 23) as f32;
    let steps = (1u32 << BITS) - 1;
    let unit = Vec4::from(rotation).normalize_or(Vec4::W);
    let largest = unit.abs().max_position();
    let unit = if unit[largest] < 0.0 { -unit } else { unit };
    let scaled = (unit.clamp(Vec4::splat(-RANGE), Vec4::splat(RANGE)) + RANGE) / (2.0 * RANGE) * steps as f32;
    let rounded = (scaled + ROUNDER).to_array();
    KEPT[largest]
        .iter()
        .fold(largest as u64, |bits, &axis| bits << BITS | u64::from(rounded[axis].to_bits() & steps))
}

#[inline]
fn expand<const BITS: u32>(bits: u64) -> Quat {
    let steps = (1u64 << BITS) - 1;
    let largest = (bits >> (3 * BITS)) as usize & 3;
    let mut parts = [0.0; 4];
    for (shift, axis) in [2 * BITS, BITS, 0].into_iter().zip(KEPT[largest]) {
        parts[axis] = (bits >> shift & steps) as f32 / steps as f32 * (2.0 * RANGE) - RANGE;
    }
    parts[largest] = (1.0 - Vec4::from_array(parts).length_squared()).max(0.0).sqrt();
    Quat::from_array(parts)
}
