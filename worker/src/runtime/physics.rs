//! Dynamic bodies. Everything else with a shape, ghosts too, is kinematic: it blocks them, and is not pushed back.

use foldhash::HashSet;
use nebula_physics::{Body, Simulation};
use nebula_wire::{TICK_SECONDS, Tick};
use nebula_world::Atlas;

use super::Entity;
use crate::sdk::Game;
use crate::stage::{self, Entities, Kinematics, Space, Vantage, carrier_of, proxies};

/// How far beyond its own movement a dynamic body looks for what it could meet.
const MARGIN_METRES: f32 = 0.5;

pub(crate) struct Physics {
    present: Simulation,
    /// For entities that are catching up, while the others stand as they did then.
    past: Simulation,
    due: Vec<usize>,
    bodies: Vec<Body>,
    listed: HashSet<(Space, u64)>,
}

fn describe(body: &stage::Body, space: Space, motion: Kinematics) -> Body {
    let (scope, space) = match space {
        Space::Open(scope) => (scope, 0),
        Space::Hold(carrier) => (0, carrier),
    };
    let Kinematics { frame, velocity, spin } = motion;
    let (id, shape, rotation) = (body.id, body.prefab.shape, frame.rotation.as_quat());
    Body { id, scope, space, shape, dynamic: None, position: frame.origin, rotation, velocity, spin }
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

    pub fn step(&mut self, entities: &mut Entities, world: &Atlas, tick: Tick, is_past: bool) {
        let had_bodies = !self.bodies.is_empty();
        self.due.retain(|index| entities.owned[*index].is_dynamic());
        self.bodies.clear();
        self.listed.clear();
        for body in self.due.iter().map(|index| &entities.owned[*index].body) {
            let (space, motion) = (Space::of(body.container, world), body.pose().in_space(world));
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
            let entity = entities.owned.undisturbed(index);
            let mut motion = entity.body.pose().in_space(world);
            let before = describe(&entity.body, Space::of(entity.body.container, world), motion);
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

    fn list_surroundings(&mut self, dynamic: usize, entities: &Entities, world: &Atlas, tick: Tick) {
        let (Body { position, velocity, .. }, entity) =
            (self.bodies[dynamic], &entities.owned[self.due[dynamic]]);
        let (space, carrier) = (Space::of(entity.body.container, world), carrier_of(entity.body.container));
        if let Some(carrier) = entities.body(carrier).filter(|_| self.listed.insert((space, carrier))) {
            self.bodies.push(describe(carrier, space, Kinematics::STILL));
        }
        let radius = f64::from(entity.body.prefab.reach + velocity.length() * TICK_SECONDS + MARGIN_METRES);
        let openings = entity.ties.portals.openings();
        let own = entities.around(space, position, radius, true).into_iter();
        for id in own.chain(proxies(openings, entities, position, radius, true)) {
            if self.listed.contains(&(space, id)) {
                continue;
            }
            let Some(other) = entities.living(id) else { continue };
            let has_run =
                entities.owned.get(&id).is_some_and(|it| it.last_tick == tick && it.has_sound_pose());
            let pose = if has_run { other.pose() } else { other.history.nearest(tick) };
            let motion = match (Vantage { entities, world, tick }).opening_to(openings, other) {
                _ if Space::of(pose.container, world) == space => pose.in_space(world),
                Some(opening) if carrier_of(pose.container) == 0 => {
                    pose.in_space(world).across(&opening.inward)
                }
                _ => continue,
            };
            if motion.frame.origin.distance(position) - f64::from(other.prefab.reach) <= radius {
                self.listed.insert((space, id));
                self.bodies.push(describe(other, space, motion));
            }
        }
    }
}

impl Entity {
    fn is_dynamic(&self) -> bool {
        !self.despawned && self.has_sound_pose() && !matches!(self.rest, super::Rest::Asleep(_))
    }
}
