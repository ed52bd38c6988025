//! Batched transforms: the traffic of every tick.

use glam::{EulerRot, Quat, Vec3, Vec4};
use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::{
    ContainerRef, DecodeError, List, MessageId, PROTOCOL_VERSION, Quat32, Quat48, Reader, Wire, Writer,
};

flags! {
    /// Which parts of a transform an entry carries, and in what form.
    pub struct Fields(u16) {
        POSITION = 0x0007,
        ROTATION = 0x0038,
        SCALE = 0x01C0,
        AXES = 0x01FF,
        VELOCITY = 0x0200,
        TELEPORT = 0x0400,
        HALF = 0x0800,
        QUATERNION = 0x1000,
        COMPRESSED = 0x2000,
        RELIABLE = 0x4000,
        LOCATION = 0x8000,
        /// Position, compressed rotation and velocity: the usual update.
        MOTION = 0x323F,
        /// The whole pose in a container, sent reliably.
        WHOLE_POSE = 0xF3FF,
    }

    /// The additions of protocol 30.
    pub struct Ext(u8) {
        ANGULAR_VELOCITY = 0x01,
        PRECISE_ROTATION = 0x02,
    }
}

wire_structs! {
    pub struct StateBatch<'a> {
        tick: u32,
        worker_index: u16,
        entries: List<'a, RawEntry<'a>, u16>,
    }

    #[derive(Copy)]
    pub struct EntryHeader {
        net_id: u64,
        epoch: u32,
        container: ContainerRef,
        fields: Fields,
    }
}

/// A pose in a container's space, and how it is moving.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transform {
    pub position: Vec3,
    pub rotation: Quat,
    pub scale: Vec3,
    pub velocity: Vec3,
    pub angular_velocity: Vec3,
}

impl Default for Transform {
    fn default() -> Self {
        let zero = Vec3::ZERO;
        Self {
            position: zero,
            rotation: Quat::IDENTITY,
            scale: Vec3::ONE,
            velocity: zero,
            angular_velocity: zero,
        }
    }
}

/// An entry whose numbers are still in their wire form.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RawEntry<'a> {
    pub header: EntryHeader,
    pub ext: Ext,
    body: &'a [u8],
}

/// An entry to be written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StateEntry {
    pub header: EntryHeader,
    pub ext: Ext,
    pub transform: Transform,
}

pub const MAX_ENTRY_BYTES: usize = 77;

#[derive(Clone, Copy, PartialEq)]
enum RotationForm {
    Absent,
    Euler,
    Compressed,
    Precise,
    Components,
}

const POSITION_SHIFT: u32 = 0;
const ROTATION_SHIFT: u32 = 3;
const SCALE_SHIFT: u32 = 6;

impl Fields {
    #[inline]
    fn rotation_form(self, ext: Ext) -> RotationForm {
        match () {
            () if !self.has(Self::ROTATION) => RotationForm::Absent,
            () if !self.has(Self::QUATERNION) => RotationForm::Euler,
            () if !self.has(Self::COMPRESSED) => RotationForm::Components,
            () if ext.has(Ext::PRECISE_ROTATION) => RotationForm::Precise,
            () => RotationForm::Compressed,
        }
    }

    /// The bytes that the numbers of three axes take.
    #[inline]
    fn axes_len(self, shift: u32) -> usize {
        [0, 1, 1, 2, 1, 2, 2, 3][usize::from(self.0 >> shift & 7)] * self.number_len()
    }

    #[inline]
    fn number_len(self) -> usize {
        if self.has(Self::HALF) { 2 } else { 4 }
    }

    #[inline]
    fn body_len(self, ext: Ext) -> usize {
        let rotation = match self.rotation_form(ext) {
            RotationForm::Absent => 0,
            RotationForm::Euler => self.axes_len(ROTATION_SHIFT),
            RotationForm::Compressed => 4,
            RotationForm::Precise => 6,
            RotationForm::Components => 4 * self.number_len(),
        };
        let velocities = usize::from(self.has(Self::VELOCITY)) + usize::from(ext.has(Ext::ANGULAR_VELOCITY));
        self.axes_len(POSITION_SHIFT) + rotation + self.axes_len(SCALE_SHIFT) + 6 * velocities
    }

    #[inline]
    fn read_number(self, r: &mut Reader<'_>) -> Result<f32, DecodeError> {
        if self.has(Self::HALF) { r.get().map(f16::to_f32) } else { r.get() }
    }

    #[inline]
    fn write_number(self, number: f32, w: &mut Writer<'_>) {
        if self.has(Self::HALF) { f16::from_f32(number).write(w) } else { number.write(w) }
    }

    #[inline]
    fn merge_axes(self, shift: u32, vector: &mut Vec3, r: &mut Reader<'_>) -> Result<(), DecodeError> {
        for axis in 0..3 {
            if self.0 >> shift >> axis & 1 != 0 {
                vector[axis] = self.read_number(r)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn write_axes(self, shift: u32, vector: Vec3, w: &mut Writer<'_>) {
        for axis in 0..3 {
            if self.0 >> shift >> axis & 1 != 0 {
                self.write_number(vector[axis], w);
            }
        }
    }
}

impl<'a> Wire<'a> for RawEntry<'a> {
    #[inline]
    fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let header: EntryHeader = r.get()?;
        let ext = if r.version >= PROTOCOL_VERSION { r.get()? } else { Ext(0) };
        Ok(Self { header, ext, body: r.take(header.fields.body_len(ext))? })
    }
    #[inline]
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.header).put(&self.ext).raw(self.body);
    }
}

impl RawEntry<'_> {
    /// Merges the entry into the previous transform. Axes that it lacks stay; velocities become zero.
    #[inline]
    pub fn apply(&self, transform: &mut Transform) {
        self.merge(transform).expect("the body's length was taken from its fields");
    }

    #[inline]
    fn merge(&self, transform: &mut Transform) -> Result<(), DecodeError> {
        let (fields, r) = (self.header.fields, &mut Reader::new(self.body));
        fields.merge_axes(POSITION_SHIFT, &mut transform.position, r)?;
        transform.rotation = match fields.rotation_form(self.ext) {
            RotationForm::Absent => transform.rotation,
            RotationForm::Compressed => r.get::<Quat32>()?.into(),
            RotationForm::Precise => r.get::<Quat48>()?.into(),
            RotationForm::Components if fields.has(Fields::HALF) => {
                Quat::from_vec4(Vec4::from_array(r.get::<[f16; 4]>()?.map(f16::to_f32)).normalize_or(Vec4::W))
            }
            RotationForm::Components => r.get()?,
            RotationForm::Euler => {
                let mut degrees = euler_degrees(transform.rotation);
                fields.merge_axes(ROTATION_SHIFT, &mut degrees, r)?;
                let radians = degrees.map(f32::to_radians);
                Quat::from_euler(EulerRot::YXZ, radians.y, radians.x, radians.z)
            }
        };
        fields.merge_axes(SCALE_SHIFT, &mut transform.scale, r)?;
        transform.velocity = r.get_if(fields.has(Fields::VELOCITY))?.map_or(Vec3::ZERO, from_half3);
        transform.angular_velocity =
            r.get_if(self.ext.has(Ext::ANGULAR_VELOCITY))?.map_or(Vec3::ZERO, from_half3);
        Ok(())
    }

    /// The position, rotation and velocity of the usual sequenced entry, in either precision.
    #[inline]
    pub(crate) fn motion(&self) -> Option<(Vec3, Quat32, Vec3)> {
        let (fields, r) = (self.header.fields, &mut Reader::new(self.body));
        let position = match fields {
            _ if self.ext != Ext(0) || fields.with(Fields::HALF, false) != Fields::MOTION => return None,
            Fields::MOTION => r.get().ok()?,
            _ => from_half3(r.get().ok()?),
        };
        Some((position, r.get().ok()?, from_half3(r.get().ok()?)))
    }

    /// Writes the entry for a client of `version`. Protocol 29 has no angular velocity or precise rotation.
    #[inline]
    pub fn write_for(&self, version: u16, w: &mut Writer<'_>) {
        if version >= PROTOCOL_VERSION {
            return self.write(w);
        }
        let fields = self.header.fields;
        let body = &self.body[..self.body.len() - if self.ext.has(Ext::ANGULAR_VELOCITY) { 6 } else { 0 }];
        w.put(&self.header);
        if fields.rotation_form(self.ext) != RotationForm::Precise {
            w.raw(body);
            return;
        }
        let (position, rest) = body.split_at(fields.axes_len(POSITION_SHIFT));
        let mut rest = Reader::new(rest);
        let precise: Quat48 = rest.get().expect("the body's length was taken from its fields");
        w.raw(position).put(&Quat32::from(Quat::from(precise))).raw(rest.remaining());
    }
}

impl StateEntry {
    /// Appends the entry in the layout of protocol 30.
    #[inline]
    pub fn encode(&self, buf: &mut Vec<u8>) {
        Writer::append(buf, |w| self.write(w)).expect("an entry has no length fields");
    }

    #[inline]
    fn write(&self, w: &mut Writer<'_>) {
        let (fields, transform) = (self.header.fields, &self.transform);
        w.put(&self.header).put(&self.ext);
        fields.write_axes(POSITION_SHIFT, transform.position, w);
        match fields.rotation_form(self.ext) {
            RotationForm::Absent => {}
            RotationForm::Compressed => Quat32::from(transform.rotation).write(w),
            RotationForm::Precise => Quat48::from(transform.rotation).write(w),
            RotationForm::Components => {
                transform.rotation.to_array().into_iter().for_each(|part| fields.write_number(part, w));
            }
            RotationForm::Euler => fields.write_axes(ROTATION_SHIFT, euler_degrees(transform.rotation), w),
        }
        fields.write_axes(SCALE_SHIFT, transform.scale, w);
        if fields.has(Fields::VELOCITY) {
            w.put(&to_half3(transform.velocity));
        }
        if self.ext.has(Ext::ANGULAR_VELOCITY) {
            w.put(&to_half3(transform.angular_velocity));
        }
    }
}

#[inline]
pub fn to_half3(vector: Vec3) -> [f16; 3] {
    // Four at once is one instruction where the processor has it.
    let mut halves = [f16::ZERO; 4];
    halves.convert_from_f32_slice(&vector.extend(0.0).to_array());
    [halves[0], halves[1], halves[2]]
}

#[inline]
pub fn from_half3(halves: [f16; 3]) -> Vec3 {
    // Moved into an f32's places, the bits are the number times 2^-112. The library's way is a call that is not inlined.
    const SCALE: f32 = (1u128 << 112) as f32;
    Vec3::from(halves.map(|half| {
        let bits = u32::from(half.to_bits());
        let beyond = if half.is_finite() { 0 } else { f32::INFINITY.to_bits() };
        f32::from_bits((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13 | beyond) * SCALE
    }))
}

/// Turns about Z, then X, then Y, each from 0 to 360.
fn euler_degrees(rotation: Quat) -> Vec3 {
    let (y, x, z) = rotation.to_euler(EulerRot::YXZ);
    Vec3::new(x, y, z).map(|angle| angle.to_degrees().rem_euclid(360.0))
}

/// Builds `WorldState` or `GhostState` messages from encoded entries.
#[derive(Clone, Debug, Default)]
pub struct StatePacket {
    bytes: Vec<u8>,
    count: u16,
}

impl StatePacket {
    pub const HEADER_BYTES: usize = 9;

    /// Starts over with no entries.
    #[inline]
    pub fn begin(&mut self, id: MessageId, tick: u32, worker_index: u16) {
        let ([t0, t1, t2, t3], [w0, w1]) = (tick.to_le_bytes(), worker_index.to_le_bytes());
        self.bytes.clear();
        self.bytes.extend_from_slice(&[id as u8, t0, t1, t2, t3, w0, w1, 0, 0]);
        self.count = 0;
    }

    /// Adds an entry, first passing the message to `send` if the entry would take it past `limit` bytes.
    #[inline]
    pub fn push(&mut self, entry: &[u8], limit: usize, send: impl FnOnce(&[u8])) {
        if self.bytes.len() + entry.len() > limit {
            self.flush(send);
        }
        self.bytes.extend_from_slice(entry);
        self.count += 1;
    }

    /// Passes the message to `send` unless it is empty. Later entries get the same tick and worker.
    #[inline]
    pub fn flush(&mut self, send: impl FnOnce(&[u8])) {
        if self.count > 0 {
            self.bytes[Self::HEADER_BYTES - 2..Self::HEADER_BYTES].copy_from_slice(&self.count.to_le_bytes());
            send(&self.bytes);
            self.bytes.truncate(Self::HEADER_BYTES);
            self.count = 0;
        }
    }
}
