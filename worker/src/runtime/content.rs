//! What a container needs before it is played in: its content, loaded off the tick, and its placed entities.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

use nebula_wire::{ContainerRef, Tick};
use nebula_world::{Atlas, Container, Placed, World};

use super::Worker;
use crate::sdk::Content;

const RETRY_TICKS: u64 = 300;

/// Work that would make a tick late. Run it on any thread, and give the result to [`Worker::finish_job`].
pub struct Job(pub(crate) Box<dyn FnOnce() -> Done + Send>);

/// What a [`Job`] found.
pub struct Done(pub(crate) Box<dyn FnOnce(&mut Worker) + Send>);

impl Job {
    pub fn run(self) -> Done {
        self.0()
    }
}

enum Slot {
    Loading,
    Loaded(Content),
    Failed { retry_at: Tick },
}

#[derive(Default)]
pub(crate) struct Contents {
    slots: BTreeMap<String, Slot>,
    /// How many of a worker's leases name each content, and what each container counts for in that.
    leased: BTreeMap<(u16, String), usize>,
    holders: BTreeMap<ContainerRef, Vec<(u16, String)>>,
}

impl Contents {
    pub fn get(&self, name: &str) -> Option<&dyn Any> {
        if let Slot::Loaded(content) = self.slots.get(name)? { Some(content.as_ref()) } else { None }
    }
}

impl Worker {
    pub fn poll_job(&mut self) -> Option<Job> {
        self.jobs.pop_front()
    }

    pub fn finish_job(&mut self, done: Done) {
        done.0(self);
    }

    pub(super) fn is_loaded(&self, container: &Container) -> bool {
        let name = container.content.as_ref().filter(|_| self.game.load_content.is_some());
        name.is_none_or(|name| self.contents.get(name).is_some())
    }

    /// Follows a change to a lease, so that finding what is needed never takes a look at every container.
    pub(super) fn note_content_of(&mut self, container: ContainerRef) {
        let name = self.topology.atlas().and_then(|world| world.get(container)?.content.clone());
        let Some(name) = name.filter(|_| self.game.load_content.is_some()) else { return };
        let Contents { leased, holders, .. } = &mut self.contents;
        for old in holders.remove(&container).into_iter().flatten() {
            if leased.get_mut(&old).map(|count| std::mem::replace(count, *count - 1)) == Some(1) {
                leased.remove(&old);
            }
        }
        for worker in self.topology.holder(container).workers() {
            *leased.entry((worker, name.clone())).or_default() += 1;
            holders.entry(container).or_default().push((worker, name.clone()));
        }
        if self.topology.holder(container).workers().any(|worker| worker == self.links.me.index) {
            self.load_content(&name);
        }
    }

    /// Loads the content of this worker's leases and of the containers `around`, and lets go of the rest.
    pub(super) fn tend_contents(&mut self, around: &BTreeSet<ContainerRef>, world: &Atlas) {
        if self.game.load_content.is_none() {
            return;
        }
        // A shadow may get its wards' leases at any moment.
        let rows = self.topology.mirror().workers.values();
        let workers =
            rows.filter(|row| row.id == self.config.id || row.care.shadow.as_ref() == Some(&self.config.id));
        let leased = workers.flat_map(|row| {
            self.contents
                .leased
                .range((row.index, String::new())..)
                .take_while(|((worker, _), _)| *worker == row.index)
        });
        let others = around.iter().copied().chain(self.journeys.destinations(world));
        let others = others.filter_map(|container| world.get(container)?.content.as_ref());
        let names: BTreeSet<String> = leased.map(|((_, name), _)| name).chain(others).cloned().collect();
        for (_, slot) in self.contents.slots.extract_if(.., |name, slot| match slot {
            Slot::Loading => false,
            Slot::Loaded(_) => !names.contains(name),
            Slot::Failed { retry_at } => self.tick >= *retry_at,
        }) {
            // Freeing a level can take as long as loading it.
            self.jobs.push_back(Job(Box::new(move || {
                drop(slot);
                Done(Box::new(|_| {}))
            })));
        }
        names.iter().for_each(|name| self.load_content(name));
    }

    fn load_content(&mut self, name: &str) {
        let Some(load) = self.game.load_content.clone().filter(|_| !self.contents.slots.contains_key(name))
        else {
            return;
        };
        let name = name.to_owned();
        self.contents.slots.insert(name.clone(), Slot::Loading);
        self.jobs.push_back(Job(Box::new(move || {
            let loaded = catch_unwind(AssertUnwindSafe(|| load(&name)));
            let loaded = loaded.unwrap_or_else(|_| Err(anyhow::anyhow!("the loader panicked")));
            Done(Box::new(move |worker| worker.on_loaded(name, loaded)))
        })));
    }

    fn on_loaded(&mut self, name: String, loaded: anyhow::Result<Content>) {
        let slot = loaded.map(Slot::Loaded).unwrap_or_else(|error| {
            tracing::error!(content = name, "cannot load a container's content: {error:#}");
            self.metrics.content_failures.inc();
            Slot::Failed { retry_at: self.tick + RETRY_TICKS }
        });
        self.contents.slots.insert(name, slot);
    }

    pub(super) fn place(&mut self, placed: &Placed, site: ContainerRef, world: &Atlas) {
        let game = self.game.clone();
        match game.placers.get(placed.prefab.as_str()) {
            Some(place) => _ = self.with_scene(self.tick, site, world, |mut scene| place(&mut scene, placed)),
            None => {
                self.metrics.content_failures.inc();
                let known: Vec<&str> = game.placers.keys().copied().collect();
                tracing::error!(
                    entity = placed.name,
                    "the world places a {:?}, and the game's prefabs are {}",
                    placed.prefab,
                    known.join(", ")
                );
            }
        }
    }

    /// Follows an edit of the public world's placed entities. An instance follows its template's when it returns.
    pub(super) fn replace_placed(&mut self, old: &World, new: &World) {
        let Some(world) = self.topology.atlas().cloned() else { return };
        let (before, after) = (placed_ids(old), placed_ids(new));
        for entity in self.entities.owned.values_mut().filter(|entity| entity.body.home().is_empty()) {
            entity.despawned |=
                before.contains(&entity.body.scene_id) && !after.contains(&entity.body.scene_id);
        }
        for (container, site) in new.containers().iter().zip(world.authored(0)).take(old.containers().len()) {
            if self.has_seeded(site) {
                let added = container.placed.iter().filter(|placed| !before.contains(&placed.scene_id));
                added.for_each(|placed| self.place(placed, site, &world));
            }
        }
    }
}

pub(super) fn placed_ids(level: &World) -> BTreeSet<u32> {
    level.containers().iter().flat_map(|container| &container.placed).map(|it| it.scene_id).collect()
}
