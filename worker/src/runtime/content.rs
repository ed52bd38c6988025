//! What a container needs before it is played in: its content, loaded off the tick, and its placed entities.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use nebula_wire::Tick;
use nebula_world::{Container, ContainerIndex, Placed, World};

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

    /// Loads the content of these containers, and lets go of the rest.
    pub(super) fn tend_contents(&mut self, containers: &BTreeSet<ContainerIndex>, world: &World) {
        let Some(load) = &self.game.load_content else { return };
        let names =
            containers.iter().filter_map(|index| world.containers()[usize::from(*index)].content.as_ref());
        let names: BTreeSet<&String> = names.collect();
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
        for name in names {
            if !self.contents.slots.contains_key(name) {
                self.contents.slots.insert(name.clone(), Slot::Loading);
                let (name, load) = (name.clone(), load.clone());
                self.jobs.push_back(Job(Box::new(move || {
                    let loaded = catch_unwind(AssertUnwindSafe(|| load(&name)));
                    let loaded = loaded.unwrap_or_else(|_| Err(anyhow::anyhow!("the loader panicked")));
                    Done(Box::new(move |worker| worker.on_loaded(name, loaded)))
                })));
            }
        }
    }

    fn on_loaded(&mut self, name: String, loaded: anyhow::Result<Content>) {
        let slot = loaded.map(Slot::Loaded).unwrap_or_else(|error| {
            tracing::error!(content = name, "cannot load a container's content: {error:#}");
            self.metrics.content_failures.inc();
            Slot::Failed { retry_at: self.tick + RETRY_TICKS }
        });
        self.contents.slots.insert(name, slot);
    }

    pub(super) fn place(&mut self, placed: &Placed, world: &World) {
        let game = self.game.clone();
        match game.placers.get(placed.prefab.as_str()) {
            Some(place) => _ = self.with_scene(self.tick, world, |mut scene| place(&mut scene, placed)),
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

    /// Follows an edit of the live world's placed entities.
    pub(super) fn replace_placed(&mut self, old: &World, new: &Arc<World>) {
        let scene_ids = |world: &World| -> BTreeSet<u32> {
            world.containers().iter().flat_map(|container| &container.placed).map(|it| it.scene_id).collect()
        };
        let (before, after) = (scene_ids(old), scene_ids(new));
        for entity in self.entities.owned.values_mut() {
            entity.despawned |=
                before.contains(&entity.body.scene_id) && !after.contains(&entity.body.scene_id);
        }
        for (container, index) in new.containers().iter().zip(0..).take(old.containers().len()) {
            if self.has_seeded(index) {
                let added = container.placed.iter().filter(|placed| !before.contains(&placed.scene_id));
                added.for_each(|placed| self.place(placed, new));
            }
        }
    }
}
