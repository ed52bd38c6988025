//! A prefab's state, as the runtime holds it without knowing its type.

use std::any::Any;

use nebula_wire::glam::Quat;
use nebula_wire::{DecodeError, Reader, Writer};

use super::state::{Field, FieldInfo, Sharing, load_fields, save_fields};
use super::{Context, EntityRef, Prefab, Scene};

pub(crate) trait AnyState: Any + Send {
    fn fields(&self) -> &'static [FieldInfo];
    fn field_at(&mut self, index: usize) -> &mut dyn Field;
    /// Writes the replicated fields that are not maps.
    fn write_vars(&mut self, w: &mut Writer<'_>);
    fn save(&mut self, w: &mut Writer<'_>);
    fn load(&mut self, bytes: &[u8], foreign: &mut Vec<u8>) -> Result<(), DecodeError>;
    fn run_tick(&mut self, scene: &mut Scene<'_>);
    fn run_restored(&mut self, scene: Scene<'_>);
    fn turn(&mut self, by: Quat);
    fn admits_rider(&self, rider: EntityRef<'_>) -> bool;
    fn owner_state(&self, w: &mut Writer<'_>);
    fn accepts_input(&self, payload: &[u8]) -> bool;
}

impl<P: Prefab> AnyState for P {
    fn fields(&self) -> &'static [FieldInfo] {
        P::FIELDS
    }

    fn field_at(&mut self, index: usize) -> &mut dyn Field {
        self.field(index)
    }

    fn write_vars(&mut self, w: &mut Writer<'_>) {
        for (index, info) in P::FIELDS.iter().enumerate() {
            let field = self.field(index);
            if info.sharing == Sharing::Replicated && field.as_map().is_none() {
                field.publish(w);
            }
        }
    }

    fn save(&mut self, w: &mut Writer<'_>) {
        save_fields(self, w);
    }

    fn load(&mut self, bytes: &[u8], foreign: &mut Vec<u8>) -> Result<(), DecodeError> {
        load_fields(self, bytes, foreign)
    }

    fn run_tick(&mut self, scene: &mut Scene<'_>) {
        self.tick(&mut Context::new(scene.reborrow()));
    }

    fn run_restored(&mut self, scene: Scene<'_>) {
        self.restored(&mut Context::new(scene));
    }

    fn turn(&mut self, by: Quat) {
        self.turned(by);
    }

    fn admits_rider(&self, rider: EntityRef<'_>) -> bool {
        self.admits(rider)
    }

    fn owner_state(&self, w: &mut Writer<'_>) {
        self.write_owner_state(w);
    }

    fn accepts_input(&self, payload: &[u8]) -> bool {
        Reader::new(payload).get::<P::Input>().is_ok()
    }
}
