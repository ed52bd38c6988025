//! Visibility from an incremental grid, by the gateway's own radii and at its pace. What nobody sees is not replicated.

use bevy::platform::collections::{HashMap, HashSet};
use bevy::prelude::*;
use bevy_replicon::prelude::*;
use bevy_replicon::server::visibility::client_visibility::ClientVisibility;
use bevy_replicon::server::visibility::filters_mask::FilterBit;
use bevy_replicon::server::visibility::registry::FilterRegistry;
use bevy_replicon::shared::backend::connected_client::NetworkId;
use bevy_replicon::shared::replication::registry::ReplicationRegistry;
use nebula_trace::{MARGIN, RADIUS};

const CELL_METRES: f32 = 64.0;
const EVALUATION_TICKS: usize = 15;

pub struct Interest {
    bit: FilterBit,
    /// Each client, and the numbers of the entities that it sees.
    clients: Vec<(Entity, HashSet<usize>)>,
    entities: Vec<Entity>,
    viewers: Vec<u32>,
    unseen: Vec<usize>,
    filed_in: Vec<IVec2>,
    cells: HashMap<IVec2, Vec<usize>>,
}

fn cell(position: Vec3) -> IVec2 {
    (position.xz() / CELL_METRES).floor().as_ivec2()
}

impl Interest {
    pub fn new(world: &mut World, entities: Vec<Entity>) -> Self {
        let bit = world.resource_scope(|world, mut filters: Mut<FilterRegistry>| {
            world.resource_scope(|world, mut registry: Mut<ReplicationRegistry>| {
                filters.register_scope::<Entity>(world, &mut registry, ScopeLifetime::WhileVisible)
            })
        });
        let mut clients: Vec<_> =
            world.query::<(&NetworkId, Entity)>().iter(world).map(|(id, it)| (id.get(), it)).collect();
        clients.sort();
        let clients = clients.into_iter().map(|(_, client)| (client, HashSet::new())).collect();
        let (viewers, filed_in) = (vec![0; entities.len()], vec![IVec2::MAX; entities.len()]);
        Self { bit, clients, entities, viewers, unseen: Vec::new(), filed_in, cells: HashMap::new() }
    }

    pub fn pairs(&self) -> usize {
        self.clients.iter().map(|(_, seen)| seen.len()).sum()
    }

    pub fn update(&mut self, world: &mut World, positions: &[Vec3], tick: u32) {
        for number in self.unseen.drain(..).filter(|number| self.viewers[*number] == 0) {
            world.entity_mut(self.entities[number]).remove::<Replicated>();
        }
        for (number, position) in positions.iter().enumerate() {
            let (old, new) = (self.filed_in[number], cell(*position));
            if old != new {
                self.cells.entry(old).or_default().retain(|other| *other != number);
                self.cells.entry(new).or_default().push(number);
                self.filed_in[number] = new;
            }
        }
        for client in (tick as usize % EVALUATION_TICKS..self.clients.len()).step_by(EVALUATION_TICKS) {
            let (pawn, seen) = (positions[client], &mut self.clients[client].1);
            let left: Vec<usize> =
                seen.extract_if(|it| positions[*it].distance(pawn) > RADIUS + MARGIN).collect();
            let (low, high) = (cell(pawn - RADIUS), cell(pawn + RADIUS));
            let cells = (low.x..=high.x).flat_map(|x| (low.y..=high.y).map(move |z| IVec2::new(x, z)));
            let near = cells.filter_map(|cell| self.cells.get(&cell)).flatten().copied();
            let entered: Vec<usize> =
                near.filter(|it| positions[*it].distance(pawn) <= RADIUS && seen.insert(*it)).collect();
            left.into_iter().for_each(|number| self.hide(world, client, number));
            entered.into_iter().for_each(|number| self.show(world, client, number));
        }
    }

    fn show(&mut self, world: &mut World, client: usize, number: usize) {
        self.viewers[number] += 1;
        if self.viewers[number] > 1 {
            return self.set(world, client, number, true);
        }
        world.entity_mut(self.entities[number]).insert(Replicated);
        (0..self.clients.len()).for_each(|other| self.set(world, other, number, other == client));
    }

    fn hide(&mut self, world: &mut World, client: usize, number: usize) {
        self.viewers[number] -= 1;
        // It is left replicated for a tick, in which its last viewer is told.
        self.set(world, client, number, false);
        if self.viewers[number] == 0 {
            self.unseen.push(number);
        }
    }

    fn set(&self, world: &mut World, client: usize, number: usize, is_visible: bool) {
        let mut visibility =
            world.get_mut::<ClientVisibility>(self.clients[client].0).expect("the client is connected");
        visibility.set(self.entities[number], self.bit, is_visible);
    }
}
