//! A keyed collection that sends only what changed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use nebula_wire::{DecodeError, Reader, Wire, Writer};

use super::Value;
use super::state::Field;
use super::value::Type;

/// A sorted map. Read it as a `BTreeMap`. As a `replicated` field, it sends clients only the keys that changed.
#[derive(Clone, Debug)]
pub struct Map<K, V> {
    entries: BTreeMap<K, V>,
    /// None until the map is first replicated, so that a map that never is remembers nothing.
    changed: Option<BTreeSet<K>>,
}

impl<K: Ord + Clone, V> Map<K, V> {
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.touch(&key);
        self.entries.insert(key, value)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.entries.remove(key).inspect(|_| self.touch(key))
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        if self.entries.contains_key(key) {
            self.touch(key);
        }
        self.entries.get_mut(key)
    }

    pub fn clear(&mut self) {
        let keys = std::mem::take(&mut self.entries).into_keys();
        if let Some(changed) = &mut self.changed {
            changed.extend(keys);
        }
    }

    fn touch(&mut self, key: &K) {
        if let Some(changed) = &mut self.changed {
            changed.insert(key.clone());
        }
    }
}

impl<K, V> Default for Map<K, V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), changed: None }
    }
}

impl<K: Ord, V> FromIterator<(K, V)> for Map<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self { entries: entries.into_iter().collect(), changed: None }
    }
}

impl<K, V> Deref for Map<K, V> {
    type Target = BTreeMap<K, V>;
    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

pub trait MapField {
    fn has_changes(&self) -> bool;
    /// Writes the flags and operations of a map body that holds everything.
    fn write_all(&self, w: &mut Writer<'_>);
    /// As `write_all`, for what changed since the last call.
    fn write_changes(&mut self, w: &mut Writer<'_>);
    /// Says that whoever holds a copy has the current contents.
    fn mark_sent(&mut self);
    fn apply(&mut self, entry: &nebula_wire::MapEntry<'_>) -> Result<(), DecodeError>;
}

impl<K: Value + Ord + Clone, V: Value> MapField for Map<K, V> {
    fn has_changes(&self) -> bool {
        // A map that was assigned afresh has no record of what the old one held.
        self.changed.as_ref().is_none_or(|changed| !changed.is_empty())
    }

    fn write_all(&self, w: &mut Writer<'_>) {
        w.put(&true).length::<u32>(self.entries.len());
        self.entries.iter().for_each(|(key, value)| write_op(key, Some(value), w));
    }

    fn write_changes(&mut self, w: &mut Writer<'_>) {
        let Some(changed) = self.changed.replace(BTreeSet::new()) else { return self.write_all(w) };
        w.put(&false).length::<u32>(changed.len());
        changed.iter().for_each(|key| write_op(key, self.entries.get(key), w));
    }

    fn mark_sent(&mut self) {
        self.changed = Some(BTreeSet::new());
    }

    fn apply(&mut self, entry: &nebula_wire::MapEntry<'_>) -> Result<(), DecodeError> {
        if entry.clear {
            self.entries.clear();
        }
        for op in entry.ops.iter() {
            let key = Reader::new(op.key).get()?;
            match op.value {
                Some(value) => self.entries.insert(key, Reader::new(value).get()?),
                None => self.entries.remove(&key),
            };
        }
        Ok(())
    }
}

fn write_op<K: Value, V: Value>(key: &K, value: Option<&V>, w: &mut Writer<'_>) {
    w.put(&value.is_some()).prefixed::<u16>(|w| key.write(w));
    if let Some(value) = value {
        w.prefixed::<u16>(|w| value.write(w));
    }
}

impl<K: Value + Ord + Clone, V: Value> Field for Map<K, V> {
    fn save(&self, w: &mut Writer<'_>) {
        w.length::<u32>(self.entries.len());
        for (key, value) in &self.entries {
            w.put(key).put(value);
        }
    }

    fn load(&mut self, r: &mut Reader<'_>) -> Result<(), DecodeError> {
        *self = (0..u32::read(r)?).map(|_| Ok((r.get()?, r.get()?))).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn describe(&self) -> Type {
        Type::Map(K::describe().into(), V::describe().into())
    }

    fn as_map(&mut self) -> Option<&mut dyn MapField> {
        Some(self)
    }
}
