//! Growing the world: opening containers and scopes, and going to them.

use nebula_wire::ContainerRef;
use nebula_wire::glam::{DVec3, Quat};
use nebula_world::{
    Container, Frame, MadeSpec, PlaceError, RETIRE_AFTER_SECONDS, RuntimeKind, RuntimeSpec, scope_id,
};

use super::{Call, Context, EntityId, EntityRef, Game, Player, Prefab, Scene};
use crate::runtime::{Journey, Mail, Wish};

/// A container that the game makes. It is leased, planned and failed over like any other.
#[derive(Clone, Debug)]
pub struct Area(MadeSpec);

impl Area {
    /// `name` is unique in the scope, and is what its saved entities return under.
    pub fn new(name: &str, center: DVec3, size: DVec3) -> Self {
        let (center, size, retire_after_seconds) = (center.into(), size.into(), RETIRE_AFTER_SECONDS);
        Self(MadeSpec { name: name.into(), center, size, retire_after_seconds, ..MadeSpec::default() })
    }

    /// Nests it in the container of this scope that has that id. Its centre is then in that one's space.
    pub fn inside(self, parent: &str) -> Self {
        Self(MadeSpec { parent: Some(parent.into()), ..self.0 })
    }

    /// Names what the game's [loader](Game::content) must load first.
    pub fn content(self, content: &str) -> Self {
        Self(MadeSpec { content: Some(content.into()), ..self.0 })
    }

    /// How long it outlasts its last player and its last [`Scene::open`]. The default is 30, and 0 is for ever.
    pub fn retire_after_seconds(self, retire_after_seconds: u32) -> Self {
        Self(MadeSpec { retire_after_seconds, ..self.0 })
    }
}

/// Where a [journey](Context::travel) ends.
#[derive(Clone, Debug)]
pub struct Destination {
    pub(crate) scope: String,
    pub(crate) position: DVec3,
    pub(crate) rotation: Option<Quat>,
}

impl Destination {
    /// `scope` is `TEMPLATE/KEY`, or empty for the public world.
    pub fn new(scope: &str, position: DVec3) -> Self {
        Self { scope: scope.into(), position, rotation: None }
    }

    /// Turns the one who leads to face this way, and the others about it.
    pub fn facing(self, rotation: Quat) -> Self {
        Self { rotation: Some(rotation), ..self }
    }

    /// What takes a leader's frame, and with it the others', to their new places.
    pub(crate) fn mapping(&self, leader: &Frame) -> Frame {
        let rotation = self.rotation.map_or(leader.rotation, |rotation| rotation.as_dquat().normalize());
        let inverse = Frame::IDENTITY.relative_to(leader);
        Frame { origin: self.position, rotation }.child(inverse.origin, inverse.rotation)
    }
}

/// Why a scope or a container cannot be opened.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refused {
    #[error(transparent)]
    Invalid(#[from] PlaceError),
    /// By the control plane, as at a limit. It is asked again a second later.
    #[error("{0}")]
    ForNow(String),
}

/// An entity that is near a portal's near face.
#[derive(Clone, Copy)]
pub struct Visitor<'a> {
    pub entity: EntityRef<'a>,
    /// The player whose pawn it is or, for a carrier, the first one aboard.
    pub player: Option<&'a Player>,
    /// The portal's `id`.
    pub portal: &'a str,
}

/// What a portal is to a [`Visitor`]. A party's name is the `KEY` of its scope; a portal to a fixed scope ignores it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// A wall.
    Shut,
    /// A window on that party's side.
    Watch(String),
    Enter(String),
}

type ReadyHook = dyn Fn(&Scene<'_>, &Container) -> bool;

pub(crate) struct Hooks {
    pub access: Box<dyn Fn(&Visitor<'_>) -> Access>,
    pub is_ready: Box<ReadyHook>,
}

impl Default for Hooks {
    fn default() -> Self {
        let alone = |player: &Player| format!("{:016x}", scope_id(&player.identity));
        Self {
            access: Box::new(move |visitor| Access::Enter(visitor.player.map(alone).unwrap_or_default())),
            is_ready: Box::new(|_, _| true),
        }
    }
}

impl Game {
    /// Decides who goes through a portal, and in what party. It is asked five times a second. By default each player
    /// is a party, and anything may pass a portal to a fixed scope. Nobody is asked on the way back.
    pub fn on_portal(mut self, access: impl Fn(&Visitor<'_>) -> Access + 'static) -> Self {
        self.places.access = Box::new(access);
        self
    }

    /// Keeps portals to a container from opening, and journeys to it waiting, until this returns true.
    pub fn ready_when(mut self, is_ready: impl Fn(&Scene<'_>, &Container) -> bool + 'static) -> Self {
        self.places.is_ready = Box::new(is_ready);
        self
    }
}

impl Scene<'_> {
    /// Asks for a container in this scope, and returns whether it is in play yet. Asking again, from anywhere, keeps
    /// it from being retired, and brings it back with its saved entities if it was.
    pub fn open(&mut self, area: &Area) -> Result<bool, Refused> {
        let (scope, world) = (self.scope(), self.world);
        let lease = |parent: &String| match world.world().index_of(parent).filter(|_| scope.is_empty()) {
            Some(_) => parent.clone(),
            None => {
                let chunk = parent.strip_prefix("c/").and_then(|at| at.split_once("/0/"));
                let chunk = chunk.and_then(|(x, z)| Some([x.parse().ok()?, z.parse().ok()?]));
                let kind = chunk.map_or_else(|| RuntimeKind::Part(parent.clone()), RuntimeKind::Chunk);
                RuntimeSpec { scope: scope.into(), kind }.lease()
            }
        };
        let made = MadeSpec { parent: area.0.parent.as_ref().map(lease), ..area.0.clone() };
        let spec = RuntimeSpec { scope: scope.into(), kind: RuntimeKind::Made(made) };
        world.check(&spec).map_err(|error| match (error, &area.0.parent) {
            (PlaceError::UnknownParent(_), Some(parent)) => PlaceError::UnknownParent(parent.clone()),
            (error, _) => error,
        })?;
        let (name, container) = (spec.lease(), ContainerRef::Runtime(spec.id()));
        let row = self.topology.lease(container);
        if row.is_some_and(|row| row.runtime.as_deref() != Some(&spec)) {
            return Err(PlaceError::Taken(spec.name()).into());
        }
        self.post.push(Mail::Wish(Wish::Container(spec)));
        self.places.refusal(&name)?;
        Ok(row.is_some_and(|row| row.seeded && !row.retiring))
    }

    /// Asks for the scope `TEMPLATE/KEY`, and returns whether it can be joined yet. Asking again keeps it.
    pub fn activate(&mut self, key: &str) -> Result<bool, Refused> {
        self.world.world().check_scope_key(key)?;
        self.post.push(Mail::Wish(Wish::Scope(key.into())));
        self.places.refusal(key)?;
        Ok(self.topology.scope(key).is_some_and(|row| row.state == nebula_api::ScopeState::Active))
    }
}

impl<P: Prefab> Context<'_, P> {
    /// Takes this entity and `others`, with all that is aboard them, to another scope or a far part of this one. The
    /// others keep their places around this one. They can be anywhere in this scope if they are pawns, carriers or
    /// named, and must otherwise be near.
    ///
    /// All play on while the scope is activated, each player is [admitted](Game::on_arrival), and each client loads
    /// the place. Then all move on one tick, or none does, and the game's [`on_reply`](Game::on_reply) handler for
    /// `call` is told which.
    ///
    /// # Panics
    /// If the destination is not finite, or there are more than 63 others; and as [`Context::ask`].
    pub fn travel<C: Call>(&mut self, others: &[EntityId], to: Destination, call: &C) -> Result<(), Refused> {
        let is_finite =
            to.position.is_finite() && to.rotation.is_none_or(|it| it.length_squared().is_normal());
        assert!(is_finite, "a {} cannot travel to {to:?}", P::NAME);
        assert!(others.len() < 64, "a journey takes at most 64 entities, and what is aboard them");
        if !to.scope.is_empty() {
            self.activate(&to.scope)?;
        }
        let (id, _) = self.await_call(call, false);
        let journey = Journey::new(id, self.entity().body.id, others.iter().map(|other| other.0), to);
        self.scene.post.push(Mail::Journey(journey.into()));
        Ok(())
    }
}
