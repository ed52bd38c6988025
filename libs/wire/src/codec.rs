//! Primitive encodings, and the macros that lay messages out.

use std::borrow::Cow;

use glam::{DVec3, Quat, Vec2, Vec3};
use half::f16;

use crate::PROTOCOL_VERSION;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the message ends inside a field")]
    Truncated,
    #[error("message id {0} is not assigned")]
    UnknownMessage(u8),
    #[error("invalid {0}")]
    Invalid(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a string, blob or list is too long for its length field")]
pub struct EncodeError;

/// A value with a wire form.
pub trait Wire<'a>: Sized {
    fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError>;
    fn write(&self, w: &mut Writer<'_>);
}

#[derive(Clone, Debug)]
pub struct Reader<'a> {
    bytes: &'a [u8],
    pub(crate) version: u16,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self::with_version(bytes, PROTOCOL_VERSION)
    }

    #[inline]
    pub fn with_version(bytes: &'a [u8], version: u16) -> Self {
        Self { bytes, version }
    }

    #[inline]
    pub fn get<T: Wire<'a>>(&mut self) -> Result<T, DecodeError> {
        T::read(self)
    }

    /// Reads a field that the message may stop before.
    pub fn trailing<T: Wire<'a>>(&mut self) -> Result<Option<T>, DecodeError> {
        self.get_if(!self.bytes.is_empty())
    }

    pub fn get_if<T: Wire<'a>>(&mut self, present: bool) -> Result<Option<T>, DecodeError> {
        present.then(|| self.get()).transpose()
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], DecodeError> {
        self.bytes.split_off(..len).ok_or(DecodeError::Truncated)
    }

    #[inline]
    pub fn remaining(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn take_rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.bytes)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (head, rest) = self.bytes.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.bytes = rest;
        Ok(*head)
    }
}

/// Appends to a buffer. An oversized field is remembered and reported once, by [`Writer::append`].
pub struct Writer<'b> {
    buf: &'b mut Vec<u8>,
    overflowed: bool,
}

impl Writer<'_> {
    /// Appends what `write` writes, or nothing if a field does not fit.
    #[inline]
    pub fn append(buf: &mut Vec<u8>, write: impl FnOnce(&mut Writer<'_>)) -> Result<(), EncodeError> {
        let start = buf.len();
        let mut writer = Writer { buf, overflowed: false };
        write(&mut writer);
        if writer.overflowed {
            buf.truncate(start);
            return Err(EncodeError);
        }
        Ok(())
    }

    #[inline]
    pub fn put<'a, T: Wire<'a>>(&mut self, value: &T) -> &mut Self {
        value.write(self);
        self
    }

    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.buf.extend_from_slice(bytes);
        self
    }

    #[inline]
    pub fn length<Prefix: TryFrom<usize> + Wire<'static>>(&mut self, len: usize) -> &mut Self {
        match Prefix::try_from(len) {
            Ok(prefix) => prefix.write(self),
            Err(_) => self.overflowed = true,
        }
        self
    }

    /// Writes what `write` writes, behind its length.
    pub fn prefixed<Prefix: TryFrom<usize> + Wire<'static>>(
        &mut self,
        write: impl FnOnce(&mut Self),
    ) -> &mut Self {
        let (start, width) = (self.buf.len(), size_of::<Prefix>());
        self.buf.resize(start + width, 0);
        write(self);
        let len = self.buf.len() - start - width;
        self.overflowed |= Prefix::try_from(len).is_err();
        self.buf[start..start + width].copy_from_slice(&len.to_le_bytes()[..width]);
        self
    }

    pub fn str(&mut self, text: &str) -> &mut Self {
        self.length::<u16>(text.len() + 1).raw(text.as_bytes())
    }
}

macro_rules! numbers {
    ($($ty:ty),*) => {$(
        impl Wire<'_> for $ty {
            #[inline]
            fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
                r.array().map(Self::from_le_bytes)
            }
            #[inline]
            fn write(&self, w: &mut Writer<'_>) {
                w.raw(&self.to_le_bytes());
            }
        }
    )*};
}
numbers!(u8, u16, u32, u64, i8, i16, i32, i64, f16, f32, f64);

macro_rules! vectors {
    ($($ty:ty),*) => {$(
        impl Wire<'_> for $ty {
            #[inline]
            fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
                r.get().map(Self::from_array)
            }
            #[inline]
            fn write(&self, w: &mut Writer<'_>) {
                w.put(&self.to_array());
            }
        }
    )*};
}
vectors!(Vec2, Vec3, DVec3, Quat);

impl<'a, T: Wire<'a> + Copy + Default, const N: usize> Wire<'a> for [T; N] {
    #[inline]
    fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let mut items = [T::default(); N];
        for item in &mut items {
            *item = r.get()?;
        }
        Ok(items)
    }
    #[inline]
    fn write(&self, w: &mut Writer<'_>) {
        self.iter().for_each(|item| item.write(w));
    }
}

impl Wire<'_> for bool {
    #[inline]
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(r.get::<u8>()? != 0)
    }
    #[inline]
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&u8::from(*self));
    }
}

impl Wire<'_> for () {
    fn read(_: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(())
    }
    fn write(&self, _: &mut Writer<'_>) {}
}

/// A null string reads as empty, and invalid UTF-8 as U+FFFD.
impl<'a> Wire<'a> for Cow<'a, str> {
    fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let len = r.get::<u16>()?.saturating_sub(1);
        r.take(len.into()).map(String::from_utf8_lossy)
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.str(self);
    }
}

impl Wire<'_> for String {
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        r.get().map(Cow::<str>::into_owned)
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.str(self);
    }
}

impl<'a> Wire<'a> for &'a [u8] {
    #[inline]
    fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let len = r.get::<u16>()?;
        r.take(len.into())
    }
    #[inline]
    fn write(&self, w: &mut Writer<'_>) {
        w.length::<u16>(self.len()).raw(self);
    }
}

/// Bytes behind a signed 32-bit length.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Blob32<'a>(pub &'a [u8]);

impl<'a> Wire<'a> for Blob32<'a> {
    fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let len = usize::try_from(r.get::<i32>()?).map_err(|_| DecodeError::Invalid("blob length"))?;
        r.take(len).map(Self)
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.length::<i32>(self.0.len()).raw(self.0);
    }
}

/// A list behind a `u16` count. It grows as items are read, so a false count reserves nothing.
impl<'a, T: Wire<'a>> Wire<'a> for Vec<T> {
    fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError> {
        (0..r.get::<u16>()?).map(|_| r.get()).collect()
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.length::<u16>(self.len());
        self.iter().for_each(|item| item.write(w));
    }
}

/// A value behind a `bool` that says whether it is there.
impl<'a, T: Wire<'a>> Wire<'a> for Option<T> {
    fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let present = r.get()?;
        r.get_if(present)
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.is_some());
        self.iter().for_each(|value| value.write(w));
    }
}

/// Declares structs whose fields are in wire order. Fields after `..` are always written, but a reader
/// lets the message stop before any of them.
#[macro_export]
macro_rules! wire_structs {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident $(<$lt:lifetime>)? {
            $($(#[$field_meta:meta])* $field:ident: $ty:ty,)*
            $(.. $($(#[$tail_meta:meta])* $tail:ident: $tail_ty:ty,)+)?
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq)]
        $vis struct $name $(<$lt>)? {
            $($(#[$field_meta])* pub $field: $ty,)*
            $($($(#[$tail_meta])* pub $tail: $tail_ty,)+)?
        }

        $crate::wire_structs!(@impl $name [$($lt)?] [$($field)*] [$($($tail)+)?]);
    )*};
    (@impl $name:ident [] $($rest:tt)*) => { $crate::wire_structs!(@for $name, 'a, $($rest)*); };
    (@impl $name:ident [$lt:lifetime] $($rest:tt)*) => { $crate::wire_structs!(@for $name<$lt>, $lt, $($rest)*); };
    (@for $ty:ty, $lt:lifetime, [$($field:ident)*] [$($tail:ident)*]) => {
        impl<$lt> $crate::Wire<$lt> for $ty {
            #[inline]
            fn read(r: &mut $crate::Reader<$lt>) -> Result<Self, $crate::DecodeError> {
                Ok(Self { $($field: r.get()?,)* $($tail: r.trailing()?.unwrap_or_default(),)* })
            }
            #[inline]
            fn write(&self, w: &mut $crate::Writer<'_>) {
                w$(.put(&self.$field))*$(.put(&self.$tail))*;
            }
        }
    };
}

/// Declares newtypes over a number, with named values. Values without a name survive a round trip.
macro_rules! codes {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident($repr:ty) { $($(#[$value_meta:meta])* $value:ident = $bits:expr,)* }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name(pub $repr);

        impl $name {
            $($(#[$value_meta])* pub const $value: Self = Self($bits);)*
        }

        impl $crate::Wire<'_> for $name {
            #[inline]
            fn read(r: &mut $crate::Reader<'_>) -> Result<Self, $crate::DecodeError> {
                r.get().map(Self)
            }
            #[inline]
            fn write(&self, w: &mut $crate::Writer<'_>) {
                w.put(&self.0);
            }
        }
    )*};
}

/// As `codes!`, for sets of bits.
macro_rules! flags {
    ($($(#[$meta:meta])* pub struct $name:ident($repr:ty) $values:tt)*) => {$(
        codes! { $(#[$meta])* pub struct $name($repr) $values }

        impl $name {
            /// Whether any bit of `other` is set.
            #[inline]
            pub const fn has(self, other: Self) -> bool {
                self.0 & other.0 != 0
            }

            #[inline]
            pub const fn with(self, other: Self, on: bool) -> Self {
                Self(if on { self.0 | other.0 } else { self.0 & !other.0 })
            }
        }

        impl std::ops::BitOr for $name {
            type Output = Self;
            #[inline]
            fn bitor(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }
        }
    )*};
}

/// Writes optional trailing sections, stopping after the last one that holds something.
macro_rules! sections {
    ($w:ident, $($holds:expr => [$($field:expr),+]),+ $(,)?) => {{
        let needed = [$($holds),+].iter().rposition(|holds| *holds).map_or(0, |last| last + 1);
        let mut sections = 0..needed;
        $(if sections.next().is_some() {
            $w$(.put(&$field))+;
        })+
    }};
}
