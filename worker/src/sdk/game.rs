//! A game's registrations.

use std::any::{Any, TypeId, type_name};
use std::collections::BTreeMap;

use nebula_wire::{DecodeError, Reader, method_hash};
use nebula_world::Container;

use super::erased::AnyState;
use super::state::Sharing;
use super::{Call, Context, EntityId, Motion, Player, Prefab, Relevance, Scene, Spawn};

/// A player who wants a pawn.
#[derive(Clone, Copy, Debug)]
pub struct Arrival<'a> {
    pub player: &'a Player,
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

#[derive(Clone, Copy)]
pub(crate) struct PrefabInfo {
    pub id: u16,
    pub type_id: TypeId,
    pub name: &'static str,
    pub relevance: Relevance,
    pub motion: Motion,
    /// Clients get some of its fields.
    pub shares_fields: bool,
    pub make: fn() -> Box<dyn AnyState>,
}

type CallHandler = dyn Fn(&mut dyn AnyState, Scene<'_>, usize, &[u8]) -> Result<(), DecodeError> + Send;
type JoinHook = dyn Fn(&mut Scene<'_>, &Player, &Container) -> EntityId + Send;
type SeedHook = dyn Fn(&mut Scene<'_>, &Container) + Send;

/// A game: its prefabs and hooks. Hooks are `Fn`, because state that is not in an entity would stay behind
/// when its part of the world moves to another process.
pub struct Game {
    pub(crate) prefabs: BTreeMap<u16, PrefabInfo>,
    /// By prefab, behaviour index and method hash.
    pub(crate) calls: BTreeMap<(u16, u8, u32), Box<CallHandler>>,
    pub(crate) join: Box<JoinHook>,
    pub(crate) seed: Box<SeedHook>,
    pub(crate) admit: Box<dyn Fn(&Arrival<'_>) -> Admission + Send>,
    pub(crate) after_tick: Box<dyn Fn(&mut Scene<'_>) + Send>,
    pub(crate) max_players: usize,
}

impl Game {
    /// `join` makes a player's pawn, given the container that the player is to appear in.
    pub fn new<Pawn: Prefab>(
        join: impl Fn(&mut Scene<'_>, &Player, &Container) -> Spawn<Pawn> + Send + 'static,
    ) -> Self {
        let game = Self {
            prefabs: BTreeMap::new(),
            calls: BTreeMap::new(),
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
        };
        game.prefab::<Pawn>()
    }

    /// # Panics
    /// If another prefab has the same id, or if a [`Shared`](crate::Shared) field would reach non-members.
    pub fn prefab<P: Prefab>(mut self) -> Self {
        let (name, mut sample) = (type_name::<P>(), P::default());
        for (index, field) in P::FIELDS.iter().enumerate() {
            let public =
                matches!(field.sharing, Sharing::Replicated | Sharing::Synced { owner_only: true, .. });
            let has_members = sample.field(index).members().is_some();
            assert!(
                !(public && has_members),
                "{name}::{} is Shared, so mark it #[state(synced)]",
                field.name
            );
        }
        let info = PrefabInfo {
            id: P::ID,
            type_id: TypeId::of::<P>(),
            name,
            relevance: P::RELEVANCE,
            motion: P::MOTION,
            shares_fields: P::FIELDS.iter().any(|field| field.sharing != Sharing::Workers),
            make: || Box::new(P::default()),
        };
        if let Some(other) = self.prefabs.insert(P::ID, info) {
            assert!(
                other.type_id == info.type_id,
                "{} and {name} both have the prefab id {}",
                other.name,
                P::ID
            );
        }
        self
    }

    /// Handles a call from the player whose pawn the entity is. Its arguments are untrusted.
    pub fn on_call<P: Prefab, C: Call>(
        mut self,
        handle: impl Fn(&mut P, &mut Context<'_, P>, C) + Send + 'static,
    ) -> Self {
        let handler = move |state: &mut dyn AnyState, scene: Scene<'_>, index, args: &[u8]| {
            let state = (state as &mut dyn Any).downcast_mut().expect("handlers are found by prefab");
            handle(state, &mut Context::new(scene, index), Reader::new(args).get()?);
            Ok(())
        };
        let taken = self.calls.insert((P::ID, C::BEHAVIOR, method_hash(C::METHOD)), Box::new(handler));
        assert!(taken.is_none(), "{} has two handlers for {}", type_name::<P>(), C::METHOD);
        self.prefab::<P>()
    }

    /// Puts the first entities in a container. It runs once for each, and again only after a stop of the whole mesh.
    pub fn on_seed(self, seed: impl Fn(&mut Scene<'_>, &Container) + Send + 'static) -> Self {
        Self { seed: Box::new(seed), ..self }
    }

    /// Decides on each new player. By default a player is refused at capacity, and admitted otherwise.
    pub fn on_arrival(self, admit: impl Fn(&Arrival<'_>) -> Admission + Send + 'static) -> Self {
        Self { admit: Box::new(admit), ..self }
    }

    /// Runs in each process after its entities' ticks.
    pub fn after_tick(self, hook: impl Fn(&mut Scene<'_>) + Send + 'static) -> Self {
        Self { after_tick: Box::new(hook), ..self }
    }

    /// The players that one process is at capacity with.
    pub fn max_players(self, max_players: usize) -> Self {
        Self { max_players, ..self }
    }
}
