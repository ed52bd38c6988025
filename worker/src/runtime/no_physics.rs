//! In a build without the `physics` feature, no body is dynamic.

use nebula_wire::Tick;
use nebula_world::Atlas;

use super::Entity;
use crate::sdk::Game;
use crate::stage::Entities;

pub(crate) struct Physics;

impl Physics {
    pub fn new(_: &Game) -> Self {
        Self
    }

    pub fn enlist(&mut self, _: usize, _: &Entity) {}

    pub fn step(&mut self, _: &mut Entities, _: &Atlas, _: Tick, _: bool) {}
}
