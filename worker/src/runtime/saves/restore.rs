//! Bringing saved entities back, and seeding a container without doubling them.

use std::collections::{BTreeMap, BTreeSet};

use nebula_api::{LeaseRow, SavedEntity};
use nebula_wire::{ContainerRef, Tick};
use nebula_world::{Atlas, Placed, scope_id};

use super::Custody;
use super::record::{self, Unreadable, scene_key};
use crate::runtime::content::placed_ids;
use crate::runtime::{Entity, Worker};
use crate::stage::{Body, Kinematics, Vantage, carrier_of};

const RESTORES_A_TICK: usize = 1000;
/// Above any epoch that an entity reached after its last save, which gateways may have seen.
const EPOCH_LEAP: u32 = 1024;
/// The leap grows with the age of the save, so that a second restore from one row outranks the first.
const TICKS_AN_EPOCH: i64 = 8;

/// Questions of whether the store has a row.
#[derive(Default)]
pub(super) struct Probes {
    wanted: Vec<String>,
    /// None while it is being asked.
    answers: BTreeMap<String, Option<bool>>,
}

impl Probes {
    /// Those of the keys that have a row, once that is known of all and is wanted. An answer is given once.
    fn find(&mut self, keys: Vec<String>, is_wanted: bool) -> Option<BTreeSet<String>> {
        for key in keys.iter().filter(|key| !self.answers.contains_key(*key)).cloned().collect::<Vec<_>>() {
            self.answers.insert(key.clone(), None);
            self.wanted.push(key);
        }
        let is_known = is_wanted && keys.iter().all(|key| self.answers[key].is_some());
        is_known
            .then(|| keys.into_iter().filter(|key| self.answers.remove(key) == Some(Some(true))).collect())
    }

    pub fn take_wanted(&mut self) -> Vec<String> {
        std::mem::take(&mut self.wanted)
    }

    pub fn note_answers(&mut self, asked: Vec<String>, found: Vec<String>) {
        self.answers.extend(asked.into_iter().map(|key| (key, Some(false))));
        self.answers.extend(found.into_iter().map(|key| (key, Some(true))));
    }

    /// One that was never used may be out of date by the time that it is.
    pub fn forget_answers(&mut self) {
        self.answers.retain(|_, answer| answer.is_none());
    }
}

fn marker_of(lease: &str) -> String {
    format!("seeded:{lease}")
}

impl Worker {
    /// Puts a container's first entities in it. Persistent ones are made once in the life of a world: after that
    /// they come from the store. Returns false until the store has said which those are.
    pub(in crate::runtime) fn seed_once(&mut self, site: ContainerRef, world: &Atlas) -> bool {
        let (lease, scope) = (world.lease_id(site), world.scope_key(world.scope_of(site)));
        let (game, marker) = (self.game.clone(), marker_of(&lease));
        let Some(container) = world.get(site) else { return false };
        let is_awake = world.spec(site).is_none()
            || !game.has_persistence()
            || self.saves.wakes.is_done(&lease, self.tick) && !self.is_restoring();
        let is_persistent =
            |placed: &&Placed| game.prefabs.values().any(|it| it.is_persistent && it.name == placed.prefab);
        let placed =
            container.placed.iter().filter(is_persistent).map(|placed| scene_key(placed.scene_id, scope));
        let keys = placed.chain(game.has_persistence().then(|| marker.clone())).collect();
        let Some(saved) = self.saves.probes.find(keys, is_awake) else { return false };
        self.forget_wake(&lease);

        let first = self.entities.owned.len();
        let unsaved =
            container.placed.iter().filter(|placed| !saved.contains(&scene_key(placed.scene_id, scope)));
        unsaved.for_each(|placed| self.place(placed, site, world));
        let first_spawned = self.entities.owned.len();
        self.with_scene(self.tick, site, world, |mut scene| (scene.game.seed)(&mut scene, container));
        if saved.contains(&marker) {
            self.discard_persistent(first_spawned);
        }

        let before = self.saves.queue.last_ticket();
        let mut spawned_any = false;
        for index in first..self.entities.owned.len() {
            spawned_any |= self.save(index, Custody::Here, world).is_some() && index >= first_spawned;
        }
        if spawned_any {
            self.mark_as_seeded(&lease);
        }
        self.saves.queue.glue_after(before);
        true
    }

    fn mark_as_seeded(&mut self, lease: &str) {
        self.saves.queue.push(
            SavedEntity { key: marker_of(lease), ..SavedEntity::default() },
            true,
            self.tick,
        );
    }

    /// The store has gone backwards, and would otherwise have the entities of a seeding without the mark of it.
    pub(super) fn mark_all_as_seeded(&mut self) {
        let mine =
            self.topology.mirror().leases.values().filter(|row| row.owner.as_ref() == Some(&self.config.id));
        let is_seeded = |row: &&LeaseRow| {
            let container = self.topology.atlas().and_then(|world| world.find(&row.container));
            // What a retirement has put away may have been lost along with the mark.
            self.game.has_persistence()
                && !row.retiring
                && container.is_some_and(|container| self.has_seeded(container))
        };
        let seeded: Vec<String> = mine.filter(is_seeded).map(|row| row.container.clone()).collect();
        seeded.iter().for_each(|lease| self.mark_as_seeded(lease));
    }

    /// A runtime container is seeded again after each retirement, and the store may have lost its mark while no
    /// worker was there to make it good. So the mark goes with the entities that are put away or restored.
    pub(in crate::runtime) fn mark_homes_as_seeded(&mut self, ids: &[u64], world: &Atlas) {
        let vantage = Vantage { entities: &self.entities, world, tick: self.tick };
        let bodies = ids.iter().filter_map(|id| self.entities.owned.get(id)).map(|entity| &entity.body);
        let seeded = bodies.filter(|body| body.prefab.is_persistent && body.scene_id == 0 && body.owner == 0);
        let homes: BTreeSet<ContainerRef> = seeded.map(|body| vantage.root(body.container)).collect();
        for home in homes.into_iter().filter(|home| matches!(home, ContainerRef::Runtime(_))) {
            self.mark_as_seeded(&world.lease_id(home));
        }
    }

    /// Removes the persistent entities from `first` on, and their riders, before anyone has heard of them.
    fn discard_persistent(&mut self, first: usize) {
        let mut discarded = BTreeSet::new();
        for Entity { body, .. } in self.entities.owned.as_slice()[first..].values() {
            if body.prefab.is_persistent || discarded.contains(&carrier_of(body.container)) {
                discarded.insert(body.id);
            }
        }
        discarded.into_iter().for_each(|id| drop(self.entities.remove(id)));
    }

    pub(super) fn restore_strays(&mut self, world: &Atlas) {
        let mut scene_ids = BTreeMap::new();
        for _ in 0..RESTORES_A_TICK {
            let has_room = self.saves.queue.has_room_for_checkpoints();
            let Some(row) = self.saves.strays.pop_front_if(|_| has_room) else { return };
            // A build that lacks a prefab keeps its entities in play without saving them.
            let ghost = self.entities.ghosts.get(&row.net_id).filter(|ghost| ghost.expires.is_none());
            if self.entities.owned.contains_key(&row.net_id)
                || ghost.is_some_and(|it| self.topology.worker(it.worker).is_some())
            {
                continue;
            }
            let Some(site) = world.container_at(scope_id(&row.scope), row.position.into()) else {
                // Its scope was retired meanwhile.
                self.saves.queue.push(SavedEntity { holder: None, ..row }, true, self.tick);
                continue;
            };
            let (mut body, placement) = match record::read(&self.game, &row) {
                Ok(read) => read,
                Err(cause) => {
                    self.note_unreadable(&row, &cause);
                    continue;
                }
            };
            let age = (self.tick - Tick(row.tick)).max(0) / TICKS_AN_EPOCH;
            body.epoch = row.epoch.saturating_add(EPOCH_LEAP).saturating_add(age as u32);
            let in_world = match row.carrier {
                Some(_) => Kinematics { frame: placement.world_frame(&row), ..Kinematics::STILL },
                None => placement.in_space(),
            };
            self.put_back(&mut body, site, row.carrier, &placement.in_space(), &in_world, world);

            let level = match body.home() {
                "" => Some(world.world()),
                key => world.world().check_scope_key(key).ok(),
            };
            let was_removed = level.filter(|_| body.scene_id != 0).is_some_and(|level| {
                let template = body.home().split('/').next().unwrap_or_default().to_owned();
                !scene_ids.entry(template).or_insert_with(|| placed_ids(level)).contains(&body.scene_id)
            });
            let index = self.entities.insert(Entity::new(body, self.tick), world);
            if was_removed {
                self.entities.owned[index].despawned = true;
            } else {
                self.welcome_back(index, world);
                self.save(index, Custody::Here, world);
            }
        }
    }

    /// Aboard its carrier if that is known here, and otherwise in the scope of `site`.
    pub(super) fn put_back(
        &self,
        body: &mut Body,
        site: ContainerRef,
        carrier: Option<u64>,
        aboard: &Kinematics,
        in_world: &Kinematics,
        world: &Atlas,
    ) {
        let vantage = Vantage { entities: &self.entities, world, tick: self.tick };
        let takes_it = |id: &u64| {
            vantage
                .find_root(ContainerRef::Carried(*id))
                .is_some_and(|root| world.scope_of(root) == world.scope_of(site))
                && vantage.has_room_for(*id, &body.prefab)
        };
        match carrier.filter(takes_it) {
            Some(carrier) => body.place(ContainerRef::Carried(carrier), aboard, world),
            None => body.place(vantage.container_near(site, in_world.frame.origin), in_world, world),
        }
    }

    pub(super) fn welcome_back(&mut self, index: usize, world: &Atlas) {
        self.metrics.saves.restored.inc();
        self.with_state(index, world, |state, scene| state.run_restored(scene));
    }

    pub(super) fn note_unreadable(&self, row: &SavedEntity, cause: &Unreadable) {
        let count = &self.metrics.saves.unreadable;
        count.inc();
        if count.get().is_power_of_two() {
            tracing::error!(key = row.key, prefab = row.prefab, "a saved entity stays in the store: {cause}");
        }
    }
}
