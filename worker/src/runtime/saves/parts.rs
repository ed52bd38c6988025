//! Lazy fields, which the store keeps apart from their entity's row.

use std::collections::BTreeSet;

use nebula_api::Bytes;
use nebula_wire::{EncodeError, Writer};

use super::queue::Ticket;
use crate::runtime::Worker;
use crate::sdk::lazy::{LazyField, Standing};
use crate::stage::Body;

/// Keeps a receipt short.
const PARTS_A_BATCH: usize = 32;

#[derive(Default)]
pub(super) struct Parts {
    /// The entities that want some.
    wanted: BTreeSet<u64>,
    /// For each part in the batch that is under way: the entity, its epoch then, and the field.
    asked: Vec<(u64, u32, &'static str)>,
}

impl Parts {
    pub fn want(&mut self, entity: u64) {
        self.wanted.insert(entity);
    }
}

fn for_each_lazy(body: &mut Body, mut visit: impl FnMut(&'static str, &mut dyn LazyField)) {
    let state = body.state.as_deref_mut().expect("the game's code is not running");
    for &(index, _) in &body.prefab.saved_fields {
        let name = state.fields()[index].name;
        state.field_at(index).as_lazy().into_iter().for_each(|lazy| visit(name, lazy));
    }
}

impl Worker {
    pub(super) fn has_changed_parts(&mut self, index: usize) -> bool {
        let mut any = false;
        for_each_lazy(&mut self.entities.owned[index].body, |_, lazy| {
            any |= *lazy.standing() == Standing::Changed
        });
        any
    }

    /// Also those that are on their way, as a newer save from another worker can overtake that one.
    pub(super) fn changed_parts(&mut self, index: usize) -> Result<Vec<(String, Bytes)>, EncodeError> {
        let mut parts = Vec::new();
        for_each_lazy(&mut self.entities.owned[index].body, |name, lazy| {
            if matches!(lazy.standing(), Standing::Changed | Standing::Saving(_)) {
                let mut value = Vec::new();
                parts.push(
                    Writer::append(&mut value, |w| lazy.write_value(w)).map(|()| (name.into(), Bytes(value))),
                );
            }
        });
        parts.into_iter().collect()
    }

    pub(super) fn mark_parts_as_saving(&mut self, index: usize, ticket: Ticket) {
        for_each_lazy(&mut self.entities.owned[index].body, |_, lazy| {
            if *lazy.standing() == Standing::Changed {
                *lazy.standing() = Standing::Saving(ticket);
            }
        });
    }

    pub(super) fn mark_parts_as_stored(&mut self, entity: u64, ticket: Ticket) {
        let Some(entity) = self.entities.owned.get_mut(&entity) else { return };
        for_each_lazy(&mut entity.body, |_, lazy| {
            if *lazy.standing() == Standing::Saving(ticket) {
                *lazy.standing() = Standing::Stored;
            }
        });
    }

    pub(super) fn mark_all_parts_as_changed(&mut self) {
        for entity in self.entities.owned.values_mut() {
            for_each_lazy(&mut entity.body, |_, lazy| {
                if lazy.is_at_hand() {
                    *lazy.standing() = Standing::Changed;
                }
            });
        }
    }

    /// Asks for those that are not at hand, and returns whether all are.
    pub(in crate::runtime) fn load_all_parts(&mut self, index: usize) -> bool {
        let (body, mut is_whole) = (&mut self.entities.owned[index].body, true);
        let id = body.id;
        for_each_lazy(body, |_, lazy| {
            is_whole &= lazy.is_at_hand();
            if !lazy.is_at_hand() && std::mem::replace(lazy.standing(), Standing::Wanted) != Standing::Wanted
            {
                self.saves.parts.want(id);
            }
        });
        is_whole
    }

    pub(super) fn wanted_parts(&mut self) -> Vec<(String, String)> {
        let mut wanted = Vec::new();
        while wanted.len() < PARTS_A_BATCH
            && let Some(id) = self.saves.parts.wanted.pop_first()
        {
            let Some(index) = self.entities.owned.get_index_of(&id) else { continue };
            let (key, body) = (self.key_of(index), &mut self.entities.owned[index].body);
            let epoch = body.epoch;
            for_each_lazy(body, |name, lazy| {
                if *lazy.standing() == Standing::Wanted {
                    wanted.push((key.clone(), name.into()));
                    self.saves.parts.asked.push((id, epoch, name));
                }
            });
        }
        wanted
    }

    pub(super) fn fill_parts(&mut self, parts: Vec<Option<Bytes>>) {
        for ((id, epoch, field), part) in std::mem::take(&mut self.saves.parts.asked).into_iter().zip(parts) {
            // One that has been away since may have been changed there.
            let Some(entity) = self.entities.owned.get_mut(&id).filter(|it| it.body.epoch == epoch) else {
                continue;
            };
            entity.wake();
            for_each_lazy(&mut entity.body, |name, lazy| {
                if name == field
                    && let Err(error) = lazy.fill(part.as_ref().map(|part| &part.0[..]))
                {
                    tracing::error!(entity = id, field, "a saved field cannot be read: {error}");
                    self.metrics.saves.unreadable.inc();
                }
            });
        }
    }
}
