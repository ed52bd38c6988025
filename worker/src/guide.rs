//! The pages of the guide, so that their examples are compiled.

#[doc = include_str!("../guide/backend.md")]
pub mod backend {}
#[doc = include_str!("../guide/builds.md")]
pub mod builds {}
#[doc = include_str!("../guide/calls.md")]
pub mod calls {}
#[doc = include_str!("../guide/carriers.md")]
pub mod carriers {}
#[doc = include_str!("../guide/combat.md")]
pub mod combat {}
#[doc = include_str!("../guide/levels.md")]
pub mod levels {}
#[cfg(feature = "physics")]
#[doc = include_str!("../guide/physics.md")]
pub mod physics {}
#[doc = include_str!("../guide/saving.md")]
pub mod saving {}
#[doc = include_str!("../guide/scopes.md")]
pub mod scopes {}
