//! What a portal does to the entities near it.

use nebula_wire::glam::DVec3;
use nebula_wire::{ContainerRef, Tick};
use nebula_world::{Atlas, Faces, Frame, PORTAL_REACH, Passage, Portal, Target, link_id};
use smallvec::SmallVec;

use super::Knock;
use crate::runtime::Worker;
use crate::runtime::simulate::guard;
use crate::sdk::{Access, EntityRef, Visitor};
use crate::stage::{Kinematics, Opening, Space, Vantage};

const LOOK_TICKS: u64 = 12;
/// A fast mover has its link prepared this long before it is within reach.
const LEAD_SECONDS: f64 = 1.0;

/// The portals around an entity.
#[derive(Default)]
pub(crate) struct Nearby {
    /// Where it last looked.
    anchor: DVec3,
    next_look: Tick,
    found: Option<Box<Found>>,
}

#[derive(Default)]
struct Found {
    doors: Vec<Door>,
    openings: Vec<Opening>,
    /// Its player, and those aboard it.
    clients: SmallVec<[u64; 2]>,
}

struct Door {
    faces: Faces,
    /// The link that the entity may cross by, and the scope that it leads to from here.
    way: Option<(u64, u64)>,
}

impl Nearby {
    #[inline]
    pub fn openings(&self) -> &[Opening] {
        self.found.as_ref().map_or(&[], |found| &found.openings)
    }

    pub fn are_none(&self) -> bool {
        self.found.is_none()
    }

    pub fn were_sought_on(&self, tick: Tick) -> bool {
        self.next_look == tick + LOOK_TICKS
    }

    /// How far from `position`, and until when, the entity need not look again.
    pub fn leeway(&self, position: DVec3) -> (f64, Tick) {
        (PORTAL_REACH / 2.0 - self.anchor.distance(position), self.next_look)
    }
}

impl Worker {
    /// Takes an entity through a portal that its last step entered, or stops it there. It comes before the step is
    /// recorded.
    #[inline]
    pub(in crate::runtime) fn meet_portals(&mut self, index: usize, world: &Atlas) {
        let entity = &mut self.entities.owned[index];
        let Space::Open(scope) = Space::of(entity.body.container, world) else {
            return entity.ties.portals = Nearby::default();
        };
        let (position, last) = (entity.body.pose().position_in_space(world), entity.body.history.newest());
        let is_step = !entity.teleported && Space::of(last.container, world) == Space::Open(scope);
        let from = if is_step { last.position_in_space(world) } else { position };
        let nearby = &entity.ties.portals;
        if entity.last_tick >= nearby.next_look || nearby.anchor.distance(position) > PORTAL_REACH / 2.0 {
            self.look_for_portals(index, scope, position, from.distance(position), world);
        }
        if self.entities.owned[index].ties.portals.found.is_some() {
            self.take_step(index, from, position, world);
        }
    }

    fn take_step(&mut self, index: usize, from: DVec3, to: DVec3, world: &Atlas) {
        let entity = &mut self.entities.owned[index];
        let Found { doors, openings, clients } =
            entity.ties.portals.found.as_deref_mut().expect("it has doors");
        let open_way = |door: &Door| {
            door.way
                .filter(|(link, _)| self.portals.links.get(link).is_some_and(|it| it.lets_through(clients)))
        };
        openings.clear();
        openings.extend(doors.iter().filter_map(|door| Some(Opening::new(door.faces, open_way(door)?.1))));

        for door in doors.iter() {
            let mut motion = entity.body.pose().in_space(world);
            let beyond = open_way(door)
                .and_then(|(_, there)| world.container_at(there, door.faces.mapping().to_world_exact(to)));
            match (door.faces.step(from, to, beyond.is_some()), beyond) {
                (Passage::Crossed, Some(container)) => {
                    let mapping = door.faces.mapping();
                    self.metrics.portal_crossings.inc();
                    return self.leap(index, container, &motion, &mapping, world);
                }
                (Passage::Stopped(point), _) => {
                    let normal = door.faces.normal().as_vec3();
                    motion.frame.origin = point;
                    motion.velocity -= normal * motion.velocity.dot(normal).max(0.0);
                    return entity.body.place(entity.body.container, &motion, world);
                }
                _ => {}
            }
        }
    }

    fn look_for_portals(&mut self, index: usize, scope: u64, position: DVec3, step: f64, world: &Atlas) {
        let entity = &self.entities.owned[index];
        let radius = PORTAL_REACH + step + f64::from(entity.body.transform.velocity.length()) * LEAD_SECONDS;
        let mut near = SmallVec::<[(Portal<'_>, Option<&str>); 2]>::new();
        world.faces_near(scope, position, radius, |portal| near.push((portal, None)));
        for (_, id) in self.portals.from_instances.range((scope, 0)..=(scope, u64::MAX)) {
            let link = &self.portals.links[id];
            // Many instances can share a fixed far face, and only those who came from one go back to it.
            let is_its = |portal: &Portal<'_>| {
                let has_used =
                    || self.clients_of(index, world).iter().any(|it| link.members.contains_key(it));
                portal.faces_in(scope).distance(position) <= radius
                    && (matches!(portal.plan.target, Target::Template(_)) || has_used())
            };
            near.extend(link.portal(world).filter(is_its).map(|portal| (portal, Some(link.party.as_str()))));
        }

        let (mut found, mut knocks) = (None, Vec::new());
        for (portal, party) in near {
            let found = found
                .get_or_insert_with(|| Found { clients: self.clients_of(index, world), ..Found::default() });
            let access = match party.or_else(|| portal.plan.target.party_of(world.scope_key(scope))) {
                Some(party) if portal.near_scope != scope => Access::Enter(party.into()),
                _ => self.ask_access(index, portal, &found.clients, world),
            };
            let mut door = Door { faces: portal.faces_in(scope), way: None };
            let watches = portal.plan.observe_only || matches!(access, Access::Watch(_));
            if let Access::Enter(party) | Access::Watch(party) = access {
                let there = match portal.near_scope == scope {
                    true => nebula_world::scope_id(&portal.plan.target.key_for(&party)),
                    false => portal.near_scope,
                };
                door.way = (!watches).then(|| (link_id(portal.id(), &party), there));
                let (container, index, clients) = (portal.container, portal.index, found.clients.to_vec());
                if entity.body.prefab.explores || !clients.is_empty() {
                    knocks.push(Knock { container, index, party, clients, watches });
                }
            }
            found.doors.push(door);
        }
        self.portals.knocks.append(&mut knocks);
        let entity = &mut self.entities.owned[index];
        entity.ties.portals =
            Nearby { anchor: position, next_look: entity.last_tick + LOOK_TICKS, found: found.map(Box::new) };
    }

    /// A fixed portal's party has no name, and any other's is fit for a scope's key.
    fn ask_access(&self, index: usize, portal: Portal<'_>, clients: &[u64], world: &Atlas) -> Access {
        let entity = &self.entities.owned[index];
        let vantage = Vantage { entities: &self.entities, world, tick: entity.last_tick };
        let sessions =
            clients.iter().filter_map(|client| self.entities.owned.get(self.players.pawns.get(client)?));
        let visitor = Visitor {
            entity: EntityRef {
                body: &entity.body,
                pose: entity.body.pose(),
                vantage,
                space: 0,
                inward: None,
            },
            player: [entity]
                .into_iter()
                .chain(sessions)
                .find_map(|it| it.session.as_ref())
                .map(|it| &it.player),
            portal: &portal.plan.id,
        };
        let mut access = guard(&self.metrics, || (self.game.places.access)(&visitor)).unwrap_or(Access::Shut);
        let (Access::Enter(party) | Access::Watch(party)) = &mut access else { return access };
        match &portal.plan.target {
            Target::Scope(_) => party.clear(),
            target if world.world().check_scope_key(&target.key_for(party)).is_err() => return Access::Shut,
            Target::Template(_) => {}
        }
        access
    }

    /// The connected players who go where an entity goes, by rising id.
    pub(in crate::runtime) fn clients_of(&self, index: usize, world: &Atlas) -> SmallVec<[u64; 2]> {
        let (entity, vantage) =
            (&self.entities.owned[index], Vantage { entities: &self.entities, world, tick: self.tick });
        let pawns = self.players.pawns.values().filter(|_| entity.body.prefab.hold.is_some());
        let aboard = pawns.map(|id| &self.entities.owned[id]).filter(|pawn| {
            vantage.carriers(pawn.body.container).any(|(carrier, _)| carrier.id == entity.body.id)
        });
        let is_connected =
            |pawn: &&crate::runtime::Entity| pawn.session.as_ref().is_some_and(|it| it.away.is_none());
        let mut clients: SmallVec<_> =
            aboard.chain([entity]).filter(is_connected).map(|it| it.body.owner).collect();
        clients.sort_unstable();
        clients
    }

    /// Puts an entity, and so all that is aboard it, in a container of any scope. `mapping` takes its motion there.
    pub(in crate::runtime) fn leap(
        &mut self,
        index: usize,
        container: ContainerRef,
        motion: &Kinematics,
        mapping: &Frame,
        world: &Atlas,
    ) {
        let entity = &mut self.entities.owned[index];
        guard(&self.metrics, || entity.body.state().turn(mapping.rotation.as_quat()));
        entity.ties.portals = Nearby::default();
        entity.ties.stay.note_leap();
        self.change_space(index, container, &motion.across(mapping), world);
    }
}
