//! A deadline that is part of an entity's state.

use nebula_wire::{DecodeError, Reader, TICK_RATE, Tick, Writer};

use super::state::Field;
use super::value::Type;

/// A field that goes off once. It wakes a sleeping entity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timer {
    due: Option<Tick>,
}

impl Timer {
    /// Starts it, or starts it over. The time is rounded to whole ticks.
    pub fn start(&mut self, now: Tick, seconds: f32) {
        let ticks = (seconds * f32::from(TICK_RATE)).round() as u64;
        self.due = Some(Tick(now.0.saturating_add(ticks)));
    }

    pub fn stop(&mut self) {
        self.due = None;
    }

    pub fn is_running(&self, now: Tick) -> bool {
        self.due.is_some_and(|due| now < due)
    }

    /// True the first time that it is asked after the time is up.
    pub fn fired(&mut self, now: Tick) -> bool {
        self.due.take_if(|due| now >= *due).is_some()
    }
}

impl Field for Timer {
    fn save(&self, w: &mut Writer<'_>) {
        w.put(&self.due);
    }

    fn load(&mut self, r: &mut Reader<'_>) -> Result<(), DecodeError> {
        self.due = r.get()?;
        Ok(())
    }

    fn describe(&self) -> Type {
        Type::Option(Type::Plain("Tick").into())
    }

    fn due(&self) -> Option<Tick> {
        self.due
    }
}
