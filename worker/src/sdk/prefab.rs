//! Kinds of entity.

use nebula_wire::glam::{DVec3, Quat, Vec3};
use nebula_wire::{Ext, Fields, Priority, Writer};

use super::{Context, State, Value};

/// A kind of entity: its state, and what it does each tick.
pub trait Prefab: State {
    /// Tells clients what to draw.
    const ID: u16;
    const RELEVANCE: Relevance = Relevance::NEARBY;
    const MOTION: Motion = Motion::STANDARD;
    /// What a player sends each tick to steer it, as its pawn or as its driver. `()` for none.
    type Input: Value + Default;

    fn tick(&mut self, cx: &mut Context<'_, Self>);

    /// Writes what the steering player needs to predict it, after its position in its container.
    fn write_owner_state(&self, _out: &mut Writer<'_>) {}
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

/// An entity to be made.
pub struct Spawn<P> {
    pub(crate) state: P,
    pub(crate) position: DVec3,
    pub(crate) rotation: Quat,
    pub(crate) velocity: Vec3,
}

impl<P: Prefab> Spawn<P> {
    /// `position` is in world space.
    pub fn new(state: P, position: DVec3) -> Self {
        Self { state, position, rotation: Quat::IDENTITY, velocity: Vec3::ZERO }
    }

    pub fn facing(self, rotation: Quat) -> Self {
        Self { rotation, ..self }
    }

    pub fn moving(self, velocity: Vec3) -> Self {
        Self { velocity, ..self }
    }
}
