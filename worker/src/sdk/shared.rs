//! A value for chosen players' eyes.

use std::ops::{Deref, DerefMut};

use nebula_wire::{AudienceSet, DecodeError, Reader, Writer};

use super::state::Field;
use super::value::Type;
use super::{PlayerId, Value};

/// As a `synced` field, a value that only its members are sent.
#[derive(Clone, Debug, Default)]
pub struct Shared<T> {
    value: T,
    members: Vec<PlayerId>,
}

impl<T> Shared<T> {
    pub const MAX_MEMBERS: usize = AudienceSet::MAX_MEMBERS;

    /// Lets a player see the value. Returns false, and changes nothing, if there is no room for another member.
    pub fn admit(&mut self, player: PlayerId) -> bool {
        match self.members.binary_search(&player) {
            Err(_) if self.members.len() == Self::MAX_MEMBERS => return false,
            Err(place) => self.members.insert(place, player),
            Ok(_) => {}
        }
        true
    }

    pub fn expel(&mut self, player: PlayerId) {
        self.members.retain(|member| *member != player);
    }

    pub fn members(&self) -> &[PlayerId] {
        &self.members
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: Value> Field for Shared<T> {
    fn save(&self, w: &mut Writer<'_>) {
        w.put(&self.value).put(&self.members);
    }

    fn load(&mut self, r: &mut Reader<'_>) -> Result<(), DecodeError> {
        *self = Self { value: r.get()?, members: r.get()? };
        Ok(())
    }

    fn describe(&self) -> Type {
        Type::Shared(T::describe().into())
    }

    fn publish(&self, w: &mut Writer<'_>) {
        w.put(&self.value);
    }

    fn members(&self) -> Option<&[PlayerId]> {
        Some(&self.members)
    }
}
