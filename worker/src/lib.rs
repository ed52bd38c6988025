#![doc = include_str!("../README.md")]

// The derive macros name this crate.
extern crate self as nebula;

pub mod guide;
mod pipes;
mod runtime;
mod sdk;
mod shell;
mod stage;

pub use nebula_derive::{State, Value};
#[cfg(feature = "physics")]
pub use nebula_physics::Material;
pub use nebula_wire::glam;
pub use nebula_wire::mesh::{FocusMode, View};
pub use nebula_wire::{DecodeError, Priority, Reader, TICK_SECONDS, Tick, Transform, Wire, Writer};
pub use nebula_world::{Container, Form, Frame, PlaceError, Placed, Shape, Solid, World};
pub use prometheus;
pub use runtime::{Config, Done, Job, PipeId, PipeOrder, Safeguards, Task, Worker};
pub use sdk::*;
pub use shell::{Args, run};

/// What the derive macros' output refers to.
#[doc(hidden)]
pub mod derived {
    pub use nebula_wire::{DecodeError, Reader, Wire, Writer};

    pub use crate::sdk::state::{Field, FieldInfo, Sharing};
    pub use crate::sdk::value::Type;
}
