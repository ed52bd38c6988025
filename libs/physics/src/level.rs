//! The level's geometry, of which rapier holds only what is near a dynamic body.

use foldhash::fast::FixedState;
use glam::DVec3;
use indexmap::IndexMap;
use nebula_world::{Solid, World};
use rapier3d_f64::prelude::{ColliderHandle, PhysicsWorld, Pose};

use crate::colliders;

/// Steps between two surveys, in which resting bodies also name the solids that they need.
const SURVEY_INTERVAL: u32 = 60;

struct Loaded {
    solid: Solid,
    collider: ColliderHandle,
    is_needed: bool,
}

#[derive(Default)]
pub struct Level {
    loaded: IndexMap<u32, Loaded, FixedState>,
    steps_to_survey: u32,
}

impl Level {
    pub fn is_surveying(&self) -> bool {
        self.steps_to_survey == 0
    }

    pub fn load(&mut self, physics: &mut PhysicsWorld, world: &World, center: DVec3, radius: f64) {
        world.solids(center - radius, center + radius, |index, solid| match self.loaded.get_mut(&index) {
            Some(loaded) if loaded.solid == *solid => loaded.is_needed = true,
            _ => {
                let pose = Pose::from_parts(solid.frame.origin, solid.frame.rotation);
                let collider = physics.insert_collider(colliders::fixed(solid.form).position(pose), None);
                let loaded = Loaded { solid: *solid, collider, is_needed: true };
                if let Some(outdated) = self.loaded.insert(index, loaded) {
                    physics.remove_collider(outdated.collider);
                }
            }
        });
    }

    /// After a survey, drops what no body has been near since the last one.
    pub fn end_step(&mut self, physics: &mut PhysicsWorld) {
        if self.is_surveying() {
            self.steps_to_survey = SURVEY_INTERVAL;
            self.loaded.retain(|_, loaded| {
                std::mem::take(&mut loaded.is_needed) || {
                    physics.remove_collider(loaded.collider);
                    false
                }
            });
        }
        self.steps_to_survey -= 1;
    }
}
