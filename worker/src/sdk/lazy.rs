//! A field that stays in the store until it is wanted.

use nebula_wire::{DecodeError, Reader, Writer};

use super::state::Field;
use super::value::Type;
use super::{Context, Prefab, Value};
use crate::runtime::{Mail, StoreMail};

/// Bulky state, such as an inventory. Mark it `#[state(persistent)]`. Once it is saved, it is left behind when its
/// entity changes process, and comes from the store when it is next [loaded](Lazy::load).
#[derive(Clone, Debug)]
pub struct Lazy<T> {
    /// Absent only if it is stored.
    value: Option<T>,
    standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Changed,
    /// In the save with this ticket.
    Saving(u64),
    Stored,
    /// Stored, and asked for.
    Wanted,
}

impl<T> Lazy<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), standing: Standing::Changed }
    }

    /// The value, if it is at hand. If not, it is fetched, and the entity is woken when it has come.
    pub fn load<P: Prefab>(&mut self, cx: &mut Context<'_, P>) -> Option<&T> {
        if self.value.is_none() && std::mem::replace(&mut self.standing, Standing::Wanted) != Standing::Wanted
        {
            let entity = cx.me().id().0;
            cx.post.push(Mail::Store(StoreMail::Load { entity }));
        }
        self.value.as_ref()
    }

    /// The value, if it is at hand. It always is in a [commit](Context::commit), and in a command.
    pub fn get(&self) -> Option<&T> {
        self.value.as_ref()
    }

    /// As [`Lazy::get`], and it is saved again.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        if self.value.is_some() {
            self.standing = Standing::Changed;
        }
        self.value.as_mut()
    }
}

impl<T: Default> Default for Lazy<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

pub trait LazyField {
    fn standing(&mut self) -> &mut Standing;
    fn is_at_hand(&self) -> bool;
    fn write_value(&self, w: &mut Writer<'_>);
    /// Takes what the store has, unless the field has been given a value meanwhile.
    fn fill(&mut self, stored: Option<&[u8]>) -> Result<(), DecodeError>;
}

impl<T: Value + Default> LazyField for Lazy<T> {
    fn standing(&mut self) -> &mut Standing {
        &mut self.standing
    }

    fn is_at_hand(&self) -> bool {
        self.value.is_some()
    }

    fn write_value(&self, w: &mut Writer<'_>) {
        self.value.iter().for_each(|value| value.write(w));
    }

    fn fill(&mut self, stored: Option<&[u8]>) -> Result<(), DecodeError> {
        if self.value.is_none() {
            let value = stored.map(|bytes| Reader::new(bytes).get()).transpose()?;
            *self = Self { value: Some(value.unwrap_or_default()), standing: Standing::Stored };
        }
        Ok(())
    }
}

impl<T: Value + Default> Field for Lazy<T> {
    /// As an `Option`, which is empty if the store has the value.
    fn save(&self, w: &mut Writer<'_>) {
        let travels = matches!(self.standing, Standing::Changed | Standing::Saving(_));
        w.put(&travels);
        if travels {
            self.write_value(w);
        }
    }

    fn load(&mut self, r: &mut Reader<'_>) -> Result<(), DecodeError> {
        *self = r.get::<Option<T>>()?.map_or(Self { value: None, standing: Standing::Stored }, Self::new);
        Ok(())
    }

    fn describe(&self) -> Type {
        Type::Lazy(T::describe().into())
    }

    fn as_lazy(&mut self) -> Option<&mut dyn LazyField> {
        Some(self)
    }
}
