//! A game's registrations.

use std::any::{Any, TypeId, type_name};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use nebula_wire::method_hash;
use nebula_world::{Container, Placed, Shape};
use prometheus::core::Collector;

use super::commit::CommitHandler;
use super::erased::AnyState;
use super::handlers::Handlers;
use super::state::Sharing;
use super::value::Type;
use super::{EntityId, Hold, Motion, Player, Prefab, Relevance, Scene, Spawn, Value};

/// A player who wants a pawn, or is on a [journey](crate::Context::travel).
#[derive(Clone, Copy, Debug)]
pub struct Arrival<'a> {
    pub player: &'a Player,
    /// The key of the scope that the player would enter, which is empty for the public world.
    pub scope: &'a str,
    /// Where the player would appear.
    pub container: &'a Container,
    /// The players who share that place's processor.
    pub players: usize,
    /// The share of each tick that is in use there.
    pub saturation: f32,
    /// Saturation is 0.9 or more, or [`Game::max_players`] is reached.
    pub at_capacity: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    Admit,
    /// Wait in line. The hook is asked again, in order of arrival, four times a second.
    Hold,
    /// With a reason fit to show the player.
    Refuse(String),
}

#[derive(Clone)]
pub(crate) struct PrefabInfo {
    pub id: u16,
    pub type_id: TypeId,
    pub name: Cow<'static, str>,
    pub relevance: Relevance,
    pub motion: Motion,
    pub shape: &'static [Shape],
    pub hold: Option<Hold>,
    /// How far its shape and hold reach from its position.
    pub reach: f32,
    #[cfg(feature = "physics")]
    pub material: Option<crate::Material>,
    pub interval: u8,
    pub explores: bool,
    pub sleeps_unseen_after: Option<f32>,
    /// Clients get some of its fields.
    pub shares_fields: bool,
    pub has_synced: bool,
    /// Some of those are sent unreliably, and so again from time to time.
    pub repeats_fields: bool,
    /// It has a replicated [`Map`](crate::Map).
    pub has_maps: bool,
    pub is_persistent: bool,
    /// The index of each field that is saved, and a hash of its type.
    pub saved_fields: Vec<(usize, u32)>,
    pub input: fn() -> Type,
    pub make: fn() -> Box<dyn AnyState>,
}

impl PrefabInfo {
    pub fn of<P: Prefab>() -> Self {
        let (mut sample, saved) =
            (P::default(), (0..P::FIELDS.len()).filter(|index| P::FIELDS[*index].persistent));
        let hold_reach = P::HOLD.map_or(0.0, |hold| hold.size.length() / 2.0);
        Self {
            id: P::ID,
            type_id: TypeId::of::<P>(),
            name: P::NAME.into(),
            relevance: P::RELEVANCE,
            // An error in a carrier's rotation moves everything aboard.
            motion: P::HOLD.map_or(P::MOTION, |_| P::MOTION.precise_rotation().with_angular_velocity()),
            shape: P::SHAPE,
            hold: P::HOLD,
            reach: P::SHAPE.iter().map(Shape::reach).fold(hold_reach, f32::max),
            #[cfg(feature = "physics")]
            material: P::MATERIAL,
            interval: P::INTERVAL.max(1),
            explores: P::EXPLORES,
            sleeps_unseen_after: P::SLEEPS_UNSEEN_AFTER,
            shares_fields: P::FIELDS.iter().any(|field| field.sharing != Sharing::Workers),
            has_synced: P::FIELDS.iter().any(|field| matches!(field.sharing, Sharing::Synced { .. })),
            repeats_fields: P::FIELDS
                .iter()
                .any(|field| matches!(field.sharing, Sharing::Synced { sequenced: true, .. })),
            has_maps: (0..P::FIELDS.len()).any(|index| {
                P::FIELDS[index].sharing == Sharing::Replicated && sample.field(index).as_map().is_some()
            }),
            is_persistent: P::PERSISTENT,
            saved_fields: saved
                .map(|index| (index, method_hash(&sample.field(index).describe().to_string())))
                .collect(),
            input: P::Input::describe,
            make: || Box::new(P::default()),
        }
    }
}

pub(crate) type Content = Box<dyn Any + Send>;
pub(crate) type ContentLoader = dyn Fn(&str) -> anyhow::Result<Content> + Send + Sync;
type PlaceHook = dyn Fn(&mut Scene<'_>, &Placed);
type JoinHook = dyn Fn(&mut Scene<'_>, &Player, &Container) -> EntityId;
type SeedHook = dyn Fn(&mut Scene<'_>, &Container);

/// A game: its prefabs and hooks. Hooks are `Fn`, because state that is not in an entity would stay behind
/// when its part of the world moves to another process.
pub struct Game {
    pub(crate) prefabs: BTreeMap<u16, Rc<PrefabInfo>>,
    pub(crate) placers: BTreeMap<&'static str, Box<PlaceHook>>,
    pub(crate) handlers: Handlers,
    pub(crate) backend: super::backend::Backend,
    /// By prefab, behaviour and method.
    pub(crate) commits: BTreeMap<(u16, u8, u32), Box<CommitHandler>>,
    pub(crate) pawn: u16,
    pub(crate) load_content: Option<Arc<ContentLoader>>,
    pub(crate) resources: Vec<Box<dyn Any>>,
    pub(crate) metrics: Vec<Box<dyn Collector>>,
    #[cfg(feature = "physics")]
    pub(crate) gravity: crate::glam::Vec3,
    #[cfg(feature = "physics")]
    pub(crate) floor: Option<f64>,
    pub(crate) join: Box<JoinHook>,
    pub(crate) seed: Box<SeedHook>,
    pub(crate) admit: Box<dyn Fn(&Arrival<'_>) -> Admission>,
    pub(crate) after_tick: Box<dyn Fn(&mut Scene<'_>)>,
    pub(crate) max_players: usize,
    pub(crate) places: super::places::Hooks,
}

impl Game {
    /// `join` makes a player's pawn, given the container that the player is to appear in.
    pub fn new<Pawn: Prefab>(
        join: impl Fn(&mut Scene<'_>, &Player, &Container) -> Spawn<Pawn> + 'static,
    ) -> Self {
        let game = Self {
            prefabs: BTreeMap::new(),
            placers: BTreeMap::new(),
            handlers: Handlers::default(),
            backend: Default::default(),
            commits: BTreeMap::new(),
            pawn: Pawn::ID,
            load_content: None,
            resources: Vec::new(),
            metrics: Vec::new(),
            #[cfg(feature = "physics")]
            gravity: crate::glam::Vec3::new(0.0, -9.81, 0.0),
            #[cfg(feature = "physics")]
            floor: None,
            join: Box::new(move |scene, player, container| {
                let pawn = join(scene, player, container);
                scene.spawn(pawn)
            }),
            seed: Box::new(|_, _| {}),
            admit: Box::new(|arrival| match arrival.at_capacity {
                true => Admission::Refuse("This part of the world is full.".into()),
                false => Admission::Admit,
            }),
            after_tick: Box::new(|_| {}),
            max_players: usize::MAX,
            places: Default::default(),
        };
        game.prefab::<Pawn>()
    }

    /// # Panics
    /// If another prefab has the same id or name, or if a [`Shared`](crate::Shared) field would reach non-members,
    /// or a [`Lazy`](crate::Lazy) one is not just `persistent`.
    pub fn prefab<P: Prefab>(mut self) -> Self {
        let (name, mut sample) = (type_name::<P>(), P::default());
        for (index, field) in P::FIELDS.iter().enumerate() {
            let public =
                matches!(field.sharing, Sharing::Replicated | Sharing::Synced { owner_only: true, .. });
            let is_only_saved = P::PERSISTENT && field.persistent && field.sharing == Sharing::Workers;
            assert!(
                is_only_saved || sample.field(index).as_lazy().is_none(),
                "{name}::{} is Lazy, so mark it #[state(persistent)] and no more",
                field.name
            );
            let has_members = sample.field(index).members().is_some();
            assert!(
                !(public && has_members),
                "{name}::{} is Shared, so mark it #[state(synced)]",
                field.name
            );
        }
        if let Some(other) = self.prefabs.values().find(|other| other.id == P::ID || other.name == P::NAME) {
            let clash = if other.id == P::ID { format!("id {}", P::ID) } else { "name".into() };
            assert!(
                other.type_id == TypeId::of::<P>(),
                "{} and {name} have the same prefab {clash}",
                other.name
            );
            return self;
        }
        self.prefabs.insert(P::ID, Rc::new(PrefabInfo::of::<P>()));
        self.on_place(|_| P::default())
    }

    /// Makes the state of an entity that the world places with this prefab's name. Without this it is the default.
    pub fn on_place<P: Prefab>(self, make: impl Fn(&Placed) -> P + 'static) -> Self {
        let mut game = self.prefab::<P>();
        let place = move |scene: &mut Scene<'_>, placed: &Placed| {
            // Each instance of a template has joints of its own.
            let group = if placed.group == 0 { 0 } else { (placed.group ^ scene.scope_id() as u32).max(1) };
            let spawn = Spawn::new(make(placed), placed.frame.origin).facing(placed.frame.rotation.as_quat());
            scene.spawn(Spawn { scene_id: placed.scene_id, ..spawn.named(&placed.name).in_group(group) });
        };
        game.placers.insert(P::NAME, Box::new(place));
        game
    }

    /// Loads what a container's `content` names. It runs off the tick, and the container is not played in until it
    /// has returned. An error is logged, and tried again. [`Scene::content`] gives the result.
    pub fn content<T: Any + Send>(
        self,
        load: impl Fn(&str) -> anyhow::Result<T> + Send + Sync + 'static,
    ) -> Self {
        Self { load_content: Some(Arc::new(move |name| Ok(Box::new(load(name)?)))), ..self }
    }

    /// Something fixed that game code finds by its type, with [`Scene::resource`]: rules, tables, metrics.
    pub fn resource(mut self, resource: impl Any) -> Self {
        self.resources.push(Box::new(resource));
        self
    }

    /// Exports a metric of the game's own beside the mesh's. Keep a clone in a [resource](Game::resource).
    pub fn metric(mut self, metric: impl Collector + 'static) -> Self {
        self.metrics.push(Box::new(metric));
        self
    }

    /// Sets what dynamic bodies fall by, in every space, and the height of an endless floor in the world. The
    /// defaults are Earth's gravity and no floor.
    #[cfg(feature = "physics")]
    pub fn physics(self, gravity: crate::glam::Vec3, floor: Option<f64>) -> Self {
        Self { gravity, floor, ..self }
    }

    /// Puts the first entities in a container. It runs once for each, and again only after a stop of the whole mesh
    /// or when one that was retired returns. Persistent entities are made only the first time, and later come from the store.
    pub fn on_seed(self, seed: impl Fn(&mut Scene<'_>, &Container) + 'static) -> Self {
        Self { seed: Box::new(seed), ..self }
    }

    /// Decides on each new player. By default a player is refused at capacity, and admitted otherwise.
    pub fn on_arrival(self, admit: impl Fn(&Arrival<'_>) -> Admission + 'static) -> Self {
        Self { admit: Box::new(admit), ..self }
    }

    /// Runs in each process after its entities' ticks.
    pub fn after_tick(self, hook: impl Fn(&mut Scene<'_>) + 'static) -> Self {
        Self { after_tick: Box::new(hook), ..self }
    }

    pub(crate) fn has_persistence(&self) -> bool {
        self.prefabs.values().any(|prefab| prefab.is_persistent)
    }

    /// The players that one process is at capacity with.
    pub fn max_players(self, max_players: usize) -> Self {
        Self { max_players, ..self }
    }
}
