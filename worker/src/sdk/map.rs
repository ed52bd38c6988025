//! A keyed collection that sends only what changed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use nebula_wire::{DecodeError, Reader, Wire, Writer};

use super::Value;
use super::state::Field;
use super::value::Type;

/// A sorted map. Read it as a `BTreeMap`. As a `replicated` field, it sends clients only the keys that changed.
#[derive(Debug)]
pub struct Map<K, V> {
    entries: BTreeMap<K, V>,
    /// None until the map is first replicated, so that a map that never is remembers nothing.
    changed: Option<BTreeSet<K>>,
    /// Its address then. Swapped into another field, its changes say nothing of what that field held.
    sent_from: usize,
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

impl<K, V> Map<K, V> {
    fn of(entries: BTreeMap<K, V>) -> Self {
        Self { entries, changed: None, sent_from: 0 }
    }

    /// None if it was assigned afresh, and so has no record of what the old one held.
    fn changes(&self) -> Option<&BTreeSet<K>> {
        self.changed.as_ref().filter(|_| self.sent_from == std::ptr::from_ref(self).addr())
    }
}

impl<K, V> Default for Map<K, V> {
    fn default() -> Self {
        Self::of(BTreeMap::new())
    }
}

impl<K: Clone, V: Clone> Clone for Map<K, V> {
    fn clone(&self) -> Self {
        Self::of(self.entries.clone())
    }
}

impl<K: Ord, V> FromIterator<(K, V)> for Map<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self::of(entries.into_iter().collect())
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
        self.changes().is_none_or(|changed| !changed.is_empty())
    }

    fn write_all(&self, w: &mut Writer<'_>) {
        w.put(&true).length::<u32>(self.entries.len());
        self.entries.iter().for_each(|(key, value)| write_op(key, Some(value), w));
    }

    fn write_changes(&mut self, w: &mut Writer<'_>) {
        match self.changes() {
            Some(changed) => {
                w.put(&false).length::<u32>(changed.len());
                changed.iter().for_each(|key| write_op(key, self.entries.get(key), w));
            }
            None => self.write_all(w),
        }
        self.mark_sent();
    }

    fn mark_sent(&mut self) {
        (self.changed, self.sent_from) = (Some(BTreeSet::new()), std::ptr::from_ref(self).addr());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_that_is_swapped_or_copied_in_is_sent_whole() {
        let sent = |write: &mut dyn FnMut(&mut Writer<'_>)| {
            let mut bytes = Vec::new();
            Writer::append(&mut bytes, write).unwrap();
            bytes
        };
        let mut maps: [Map<u8, u8>; 2] = [1, 2].map(|key| [(key, 7)].into_iter().collect());
        maps.iter_mut().for_each(Map::mark_sent);
        let backup = maps[0].clone();
        maps.swap(0, 1);
        for map in &mut maps {
            assert!(map.has_changes());
            assert_eq!(sent(&mut |w| map.write_changes(w)), sent(&mut |w| map.write_all(w)));
            assert!(!map.has_changes());
        }
        maps[0] = backup;
        assert!(maps[0].has_changes());
    }
}
