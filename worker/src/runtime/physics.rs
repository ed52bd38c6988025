//! Dynamic bodies. Everything else with a shape, ghosts too, is kinematic: it blocks them, and is not pushed back.

use foldhash::HashSet;
use nebula_physics::{Body, Simulation};
use nebula_wire::{TICK_SECONDS, Tick};
use nebula_world::World;

use super::Entity;
use crate::sdk::Game;
use crate::stage::{self, Entities, Kinematics, space_of};

/// How far beyond its own movement a dynamic body looks for what it could meet.
const MARGIN_METRES: f32 = 0.5;

pub(crate) struct Physics {
    present: Simulation,
    /// For entities that are catching up, while the others stand as they did then.
    past: Simulation,
    due: Vec<usize>,
    bodies: Vec<Body>,
    listed: HashSet<(u64, u64)>,
}

fn describe(body: &stage::Body, space: u64, motion: Kinematics) -> Body {
    let Kinematics { frame, velocity, spin } = motion;
    let (id, shape, rotation) = (body.id, body.prefab.shape, frame.rotation.as_quat());
    Body { id, space, shape, dynamic: None, position: frame.origin, rotation, velocity, spin }
}

impl Physics {
    pub fn new(game: &Game) -> Self {
        let [present, past] = [(); 2].map(|()| Simulation::new(game.gravity, game.floor));
        Self { present, past, due: Vec::new(), bodies: Vec::new(), listed: HashSet::default() }
    }

    /// The entity is running the tick that is next stepped.
    #[inline]
    pub fn enlist(&mut self, index: usize, entity: &Entity) {
        if entity.body.prefab.material.is_some() {
            self.due.push(index);
        }
    }

    pub fn step(&mut self, entities: &mut Entities, world: &World, tick: Tick, is_past: bool) {
        let had_bodies = !self.bodies.is_empty();
        self.due.retain(|index| entities.owned[*index].is_dynamic());
        self.bodies.clear();
        self.listed.clear();
        for body in self.due.iter().map(|index| &entities.owned[*index].body) {
            let (space, motion) = (space_of(body.container), body.pose().in_space(world));
            self.listed.insert((space, body.id));
            self.bodies.push(Body { dynamic: body.prefab.material, ..describe(body, space, motion) });
        }
        for dynamic in 0..self.due.len() {
            self.list_surroundings(dynamic, entities, world, tick);
        }
        if self.bodies.is_empty() && !had_bodies {
            return;
        }

        let simulation = if is_past { &mut self.past } else { &mut self.present };
        simulation.step(world, &mut self.bodies);
        for (index, stepped) in self.due.drain(..).zip(&self.bodies) {
            let entity = &mut entities.owned[index];
            let mut motion = entity.body.pose().in_space(world);
            let before = describe(&entity.body, stepped.space, motion);
            let state = |it: &Body| (it.position, it.rotation, it.velocity, it.spin);
            if state(&before) != state(stepped) {
                (motion.frame.origin, motion.frame.rotation) =
                    (stepped.position, stepped.rotation.as_dquat());
                (motion.velocity, motion.spin) = (stepped.velocity, stepped.spin);
                entity.body.place(entity.body.container, &motion, world);
                entity.touched = true;
            }
        }
    }

    fn list_surroundings(&mut self, dynamic: usize, entities: &Entities, world: &World, tick: Tick) {
        let Body { space, position, velocity, .. } = self.bodies[dynamic];
        if let Some(carrier) = entities.body(space).filter(|_| self.listed.insert((space, space))) {
            self.bodies.push(describe(carrier, space, Kinematics::STILL));
        }
        let reach = entities.owned[self.due[dynamic]].body.prefab.reach;
        let radius = reach + velocity.length() * TICK_SECONDS + MARGIN_METRES;
        for id in entities.around(space, position, radius.into(), true) {
            if self.listed.contains(&(space, id)) {
                continue;
            }
            let Some(other) = entities.living(id) else { continue };
            let has_run =
                entities.owned.get(&id).is_some_and(|it| it.last_tick == tick && it.has_sound_pose());
            let pose = if has_run { other.pose() } else { other.history.nearest(tick) };
            let gap = pose.position_in_space(world).distance(position) - f64::from(other.prefab.reach);
            if space_of(pose.container) == space && gap <= radius.into() {
                self.listed.insert((space, id));
                self.bodies.push(describe(other, space, pose.in_space(world)));
            }
        }
    }
}

impl Entity {
    fn is_dynamic(&self) -> bool {
        !self.despawned && self.has_sound_pose() && !matches!(self.rest, super::Rest::Asleep(_))
    }
}
