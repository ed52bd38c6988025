//! Kinds of entity.

use nebula_wire::glam::{DVec3, Quat, Vec3};
use nebula_wire::{Ext, Fields, Priority, Writer};

use nebula_world::Shape;

use super::state::FieldInfo;
use super::{Context, EntityId, EntityRef, State, Value};

/// A kind of entity: its state, and what it does each tick.
pub trait Prefab: State {
    /// Tells clients what to draw.
    const ID: u16;
    /// What worlds, saves and other builds of the game know it by. Set it to the old name if you rename the struct.
    const NAME: &'static str = Self::TYPE_NAME;
    const RELEVANCE: Relevance = Relevance::NEARBY;
    const MOTION: Motion = Motion::STANDARD;
    /// What it is solid as, about its position: it can be hit, and blocks dynamic bodies. A carrier's shape is
    /// also the floor and walls inside it.
    const SHAPE: &'static [Shape] = &[];
    /// Makes it a carrier.
    const HOLD: Option<Hold> = None;
    /// Makes it a dynamic body, which falls, bounces and is pushed.
    #[cfg(feature = "physics")]
    const MATERIAL: Option<crate::Material> = None;
    /// It runs on one tick in this many.
    const INTERVAL: u8 = 1;
    /// It stops after this many seconds with no player in its part of the world, until one comes.
    const SLEEPS_UNSEEN_AFTER: Option<f32> = None;
    /// The [landscape](crate::guide::scopes) is leased ahead of it, and its scope is kept, as for a player.
    const EXPLORES: bool = false;
    /// It is [saved](crate::guide::saving), with its pose and its `persistent` fields. Having one of those is enough.
    const PERSISTENT: bool = FieldInfo::any_persistent(Self::FIELDS);
    /// What a player sends each tick to steer it, as its pawn or as its driver. `()` for none.
    type Input: Value + Default;

    fn tick(&mut self, cx: &mut Context<'_, Self>);

    /// Runs when it has come back from the store, before its first tick. For a pawn, that is at a login.
    fn restored(&mut self, _cx: &mut Context<'_, Self>) {}

    /// Runs when a portal or a journey has turned it. Its pose and velocity are seen to: turn the directions in its state.
    fn turned(&mut self, _by: Quat) {}

    /// Writes what the steering player needs to predict it, after its position in its container.
    fn write_owner_state(&self, _out: &mut Writer<'_>) {}

    /// Whether an entity that is inside this one's hold comes aboard. It is asked on each tick until it does.
    fn admits(&self, _rider: EntityRef<'_>) -> bool {
        true
    }
}

/// A box, centred on its carrier, that is a space of its own. An entity that goes 0.35 m into it boards, and from
/// then on moves with the carrier; one that goes as far out of it leaves. A carrier boards only a larger hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hold {
    pub(crate) size: Vec3,
    pub(crate) is_leasable: bool,
}

impl Hold {
    pub const fn new(size: Vec3) -> Self {
        Self { size, is_leasable: false }
    }

    /// Lets the mesh give what is aboard a process of its own, when the load calls for it.
    pub const fn leasable(self) -> Self {
        Self { is_leasable: true, ..self }
    }

    /// How far inside a point of the carrier's space is. Negative outside.
    pub(crate) fn depth_of(&self, point: DVec3) -> f64 {
        (self.size.as_dvec3() / 2.0 - point.abs()).min_element()
    }
}

/// Which clients hear of an entity, and how often.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Relevance {
    /// In metres, up to 1,024. None is the gateway's radius.
    pub radius: Option<f32>,
    /// Every client holds it, at any distance.
    pub always: bool,
    pub priority: Priority,
    /// [`View::set_hidden`](crate::View::set_hidden) hides a group from a player.
    pub group: u8,
    pub far: Option<Far>,
}

/// Beyond its radius, clients get an entity's pose and nothing else.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Far {
    pub radius: f32,
    pub updates_per_second: f32,
}

impl Relevance {
    pub const NEARBY: Self =
        Self { radius: None, always: false, priority: Priority::Normal, group: 0, far: None };

    /// Whether it can matter to a gateway that has no player near it.
    pub(crate) fn is_wide(&self) -> bool {
        self.always || self.radius.is_some() || self.far.is_some()
    }
}

/// The form in which an entity's movement is sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Motion {
    pub(crate) fields: Fields,
    pub(crate) ext: Ext,
}

impl Motion {
    /// Position, velocity, and rotation to a quarter of a degree.
    pub const STANDARD: Self = Self { fields: Fields::MOTION, ext: Ext(0) };

    /// Saves 6 bytes. Positions then step by 6 cm beyond 64 m from the container's centre.
    pub const fn half_precision(self) -> Self {
        Self { fields: self.fields.with(Fields::HALF, true), ..self }
    }

    /// Rotation to a hundredth of a degree.
    pub const fn precise_rotation(self) -> Self {
        Self { ext: self.ext.with(Ext::PRECISE_ROTATION, true), ..self }
    }

    pub const fn with_angular_velocity(self) -> Self {
        Self { ext: self.ext.with(Ext::ANGULAR_VELOCITY, true), ..self }
    }

    pub(crate) const fn with_scale(self) -> Self {
        Self { fields: self.fields.with(Fields::SCALE, true), ..self }
    }
}

pub(crate) fn is_fit_name(name: &str) -> bool {
    name.len() <= 1024 && !name.contains(char::is_control)
}

/// An entity to be made.
pub struct Spawn<P> {
    pub(crate) state: P,
    pub(crate) position: DVec3,
    pub(crate) rotation: Quat,
    pub(crate) velocity: Vec3,
    pub(crate) carrier: Option<EntityId>,
    pub(crate) name: Option<Box<str>>,
    pub(crate) group: u32,
    pub(crate) scene_id: u32,
}

impl<P: Prefab> Spawn<P> {
    /// `position` is in the space of the code that spawns it.
    pub fn new(state: P, position: DVec3) -> Self {
        Self {
            state,
            position,
            rotation: Quat::IDENTITY,
            velocity: Vec3::ZERO,
            carrier: None,
            name: None,
            group: 0,
            scene_id: 0,
        }
    }

    pub fn facing(self, rotation: Quat) -> Self {
        Self { rotation, ..self }
    }

    pub fn moving(self, velocity: Vec3) -> Self {
        Self { velocity, ..self }
    }

    /// Puts it in a carrier's hold. Its position, rotation and velocity are then in the carrier's space.
    pub fn aboard(self, carrier: EntityId) -> Self {
        Self { carrier: Some(carrier), ..self }
    }

    /// Lets it be called by name from anywhere. Give no two living entities of a scope one name.
    ///
    /// # Panics
    /// If the name is longer than 256 bytes, or has an `@` or a control character.
    pub fn named(self, name: &str) -> Self {
        assert!(
            name.len() <= 256 && is_fit_name(name) && !name.contains('@'),
            "the name of a {} must be at most 256 bytes, with no `@` or control character",
            P::NAME
        );
        Self { name: Some(name.into()), ..self }
    }

    /// See [`Context::set_group`].
    pub fn in_group(self, group: u32) -> Self {
        Self { group, ..self }
    }
}
