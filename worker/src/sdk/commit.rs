//! Changing several entities at once, durably.

use std::any::Any;

use nebula_wire::{Reader, method_hash};

use super::erased::AnyState;
use super::{Call, Context, EntityId, Game, Prefab, Scene};

/// The other entities of a [commit](Context::commit).
pub struct Party {
    pub(crate) members: Vec<Member>,
}

pub(crate) struct Member {
    pub id: EntityId,
    pub state: Box<dyn AnyState>,
    pub despawns: bool,
}

impl Party {
    /// None if the entity is not in the commit, or is not a `P`.
    pub fn state<P: Prefab>(&mut self, entity: EntityId) -> Option<&mut P> {
        let member = self.members.iter_mut().find(|member| member.id == entity)?;
        (member.state.as_mut() as &mut dyn Any).downcast_mut()
    }

    /// Removes an entity as part of the commit.
    ///
    /// # Panics
    /// If it is not in the commit.
    pub fn despawn(&mut self, entity: EntityId) {
        let member = self.members.iter_mut().find(|member| member.id == entity);
        member.expect("only the entities of a commit can be despawned in it").despawns = true;
    }
}

/// Returns whether the commit stands.
pub(crate) type CommitHandler = dyn Fn(&mut dyn AnyState, Scene<'_>, &[u8], &mut Party) -> bool;

impl Game {
    /// Carries out a [commit](Context::commit), with every entity of it at hand. If it returns true, their
    /// persistent state, and whatever it spawned or despawned, is saved in one transaction. If it returns false or
    /// panics, their fields are put back and those spawns and despawns are undone.
    pub fn on_commit<P: Prefab, C: Call>(
        mut self,
        handle: impl Fn(&mut P, &mut Context<'_, P>, C, &mut Party) -> bool + 'static,
    ) -> Self {
        let handler = move |state: &mut dyn AnyState, scene: Scene<'_>, args: &[u8], party: &mut Party| {
            let typed = (state as &mut dyn Any).downcast_mut().zip(Reader::new(args).get().ok());
            typed.is_some_and(|(state, call)| handle(state, &mut Context::new(scene), call, party))
        };
        let taken = self.commits.insert((P::ID, C::BEHAVIOR, method_hash(C::METHOD)), Box::new(handler));
        assert!(taken.is_none(), "{} has two commit handlers for {}", P::NAME, C::METHOD);
        self.prefab::<P>()
    }
}
