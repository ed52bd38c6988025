//! An entity's fields, and who gets each.

use nebula_wire::{Blob32, DecodeError, Reader, Tick, Writer};

use super::lazy::LazyField;
use super::map::MapField;
use super::value::Type;
use super::{PlayerId, Value};

/// An entity's state. Derive it: every field then follows the entity wherever it is simulated.
///
/// | Attribute | Which clients get the field |
/// |---|---|
/// | none | None |
/// | `#[state(replicated)]` | All that see the entity: as a variable or, for a [`Map`](crate::Map), key by key |
/// | `#[state(synced)]` | As sync state: all that see the entity or, for a [`Shared`](crate::Shared), its members |
/// | `#[state(owner_only)]` | As sync state: the player whose pawn it is |
///
/// Sync state takes two options. `sequenced` sends changes unreliably, and the value again every 30 ticks,
/// or 210 while the entity sleeps.
/// `behavior = N` sets its index on the wire, which is otherwise its position among the synced fields.
///
/// `persistent` goes with any of these, or alone. Such a field is [saved](crate::guide::saving), by its name.
pub trait State: Default + Send + 'static {
    #[doc(hidden)]
    const TYPE_NAME: &'static str;
    #[doc(hidden)]
    const FIELDS: &'static [FieldInfo];
    #[doc(hidden)]
    fn field(&mut self, index: usize) -> &mut dyn Field;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    Workers,
    Replicated,
    Synced { behavior: u8, owner_only: bool, sequenced: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct FieldInfo {
    pub name: &'static str,
    pub sharing: Sharing,
    pub persistent: bool,
}

impl FieldInfo {
    pub const fn new(name: &'static str, sharing: Sharing, persistent: bool) -> Self {
        Self { name, sharing, persistent }
    }

    pub const fn any_persistent(fields: &[Self]) -> bool {
        let mut index = 0;
        while index < fields.len() && !fields[index].persistent {
            index += 1;
        }
        index < fields.len()
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a field of an entity's state",
    note = "add #[derive(Value)] to it; for a keyed collection use nebula::Map"
)]
pub trait Field {
    /// Writes all that another worker needs.
    fn save(&self, w: &mut Writer<'_>);
    fn load(&mut self, r: &mut Reader<'_>) -> Result<(), DecodeError>;

    fn describe(&self) -> Type;

    /// When it wants a sleeping entity woken.
    fn due(&self) -> Option<Tick> {
        None
    }

    /// Writes what a client gets.
    fn publish(&self, w: &mut Writer<'_>) {
        self.save(w);
    }

    /// The only players who may get it, in rising order.
    fn members(&self) -> Option<&[PlayerId]> {
        None
    }

    fn as_map(&mut self) -> Option<&mut dyn MapField> {
        None
    }

    fn as_lazy(&mut self) -> Option<&mut dyn LazyField> {
        None
    }
}

impl<T: Value> Field for T {
    #[inline]
    fn save(&self, w: &mut Writer<'_>) {
        self.write(w);
    }

    fn load(&mut self, r: &mut Reader<'_>) -> Result<(), DecodeError> {
        *self = r.get()?;
        Ok(())
    }

    fn describe(&self) -> Type {
        T::describe()
    }
}

/// Writes the fields by name, so that a build with other fields can read them. Replicated maps are left out:
/// they can be large, and have messages of their own.
pub(crate) fn save_fields<S: State>(state: &mut S, w: &mut Writer<'_>) {
    for (index, info) in S::FIELDS.iter().enumerate() {
        let field = state.field(index);
        if info.sharing != Sharing::Replicated || field.as_map().is_none() {
            w.put(&info.name.as_bytes()).prefixed::<i32>(|w| field.save(w));
        }
    }
}

/// Fields that `bytes` lacks keep their value. Those that `S` lacks are added to `foreign`, as they came. A field
/// that cannot be read is an error, which does not stop the others.
pub(crate) fn load_fields<S: State>(
    state: &mut S,
    bytes: &[u8],
    foreign: &mut Vec<u8>,
) -> Result<(), DecodeError> {
    let (mut r, mut result) = (Reader::new(bytes), Ok(()));
    while let entry @ [_, ..] = r.remaining() {
        let (name, Blob32(value)): (&[u8], _) = (r.get()?, r.get()?);
        match S::FIELDS.iter().position(|info| info.name.as_bytes() == name) {
            Some(index) => result = result.and(state.field(index).load(&mut Reader::new(value))),
            None => foreign.extend(&entry[..entry.len() - r.remaining().len()]),
        }
    }
    result
}
