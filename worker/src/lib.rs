#![doc = include_str!("../README.md")]

mod runtime;
mod sdk;
mod shell;

pub use nebula_derive::{State, Value};
pub use nebula_wire::glam;
pub use nebula_wire::mesh::{FocusMode, View};
pub use nebula_wire::{Priority, TICK_SECONDS, Tick, Transform, Wire, Writer};
pub use nebula_world::Container;
pub use runtime::{Config, Worker};
pub use sdk::*;
pub use shell::{Args, run};

/// What the derive macros' output refers to.
#[doc(hidden)]
pub mod derived {
    pub use nebula_wire::{DecodeError, Reader, Wire, Writer};

    pub use crate::sdk::state::{Field, FieldInfo, Sharing};
}
