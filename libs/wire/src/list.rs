//! Counted lists that stay in their wire form.

use std::fmt;
use std::marker::PhantomData;

use crate::{DecodeError, EncodeError, Reader, Wire, Writer};

/// The type of a list's count.
pub trait Count: for<'a> Wire<'a> + TryFrom<usize> + Into<u32> {}
impl Count for u8 {}
impl Count for u16 {}
impl Count for u32 {}

/// Items behind a count of type `C`. They are checked when the list is read, and decoded as it is iterated.
pub struct List<'a, T, C = u8> {
    len: usize,
    items: Reader<'a>,
    marker: PhantomData<(T, C)>,
}

impl<'a, T: Wire<'a>, C: Count> List<'a, T, C> {
    /// Reads a list that is nested in a blob, where no bytes means no items.
    pub fn from_blob(blob: &'a [u8]) -> Result<Self, DecodeError> {
        Ok(Reader::new(blob).trailing()?.unwrap_or_default())
    }

    /// Makes a list whose bytes live in `scratch`.
    pub fn pack<'i, Item: Wire<'i>>(
        items: impl IntoIterator<Item = Item>,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Self, EncodeError> {
        scratch.clear();
        let len = Self::append(items, scratch)?;
        Ok(Self { len, items: Reader::new(scratch), marker: PhantomData })
    }

    /// `items` must be `len` of them, one after another.
    pub(crate) fn from_encoded(len: usize, items: &'a [u8]) -> Self {
        Self { len, items: Reader::new(items), marker: PhantomData }
    }

    /// The opposite of [`List::from_blob`]. The blob lives in `scratch`.
    pub fn pack_blob(
        items: impl IntoIterator<Item = T>,
        scratch: &mut Vec<u8>,
    ) -> Result<&[u8], EncodeError> {
        let width = size_of::<C>();
        scratch.clear();
        scratch.resize(width, 0);
        let len = Self::append(items, scratch)?;
        scratch[..width].copy_from_slice(&len.to_le_bytes()[..width]);
        Ok(if len == 0 { &[] } else { scratch })
    }

    fn append<'i, Item: Wire<'i>>(
        items: impl IntoIterator<Item = Item>,
        buf: &mut Vec<u8>,
    ) -> Result<usize, EncodeError> {
        let mut len = 0;
        Writer::append(buf, |w| {
            for item in items {
                item.write(w);
                len += 1;
            }
        })?;
        C::try_from(len).map(|_| len).map_err(|_| EncodeError)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = T> + use<'a, T, C> {
        let mut items = self.items.clone();
        (0..self.len).map_while(move |_| items.get().ok())
    }
}

impl<'a, T: Wire<'a>, C: Count> Wire<'a> for List<'a, T, C> {
    #[inline]
    fn read(r: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let len = r.get::<C>()?.into() as usize;
        let start = r.remaining();
        for _ in 0..len {
            r.get::<T>()?;
        }
        let items = Reader::with_version(&start[..start.len() - r.remaining().len()], r.version);
        Ok(Self { len, items, marker: PhantomData })
    }

    #[inline]
    fn write(&self, w: &mut Writer<'_>) {
        w.length::<C>(self.len).raw(self.items.remaining());
    }
}

impl<T, C> Default for List<'_, T, C> {
    fn default() -> Self {
        Self { len: 0, items: Reader::new(&[]), marker: PhantomData }
    }
}

impl<T, C> Clone for List<'_, T, C> {
    fn clone(&self) -> Self {
        Self { len: self.len, items: self.items.clone(), marker: PhantomData }
    }
}

impl<T, C> PartialEq for List<'_, T, C> {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && self.items.remaining() == other.items.remaining()
    }
}

impl<'a, T: Wire<'a> + fmt::Debug, C: Count> fmt::Debug for List<'a, T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
