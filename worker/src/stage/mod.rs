//! Where entities are and were. Game code reads this, and the runtime keeps it.

mod body;
mod entities;
mod grid;
mod history;
mod index;
mod opening;
mod roster;
mod space;
mod strike;

pub(crate) use body::{Body, Foreign};
pub(crate) use entities::{Entities, Ghost, Table, Whereabouts};
pub(crate) use history::{History, MAX_REWIND_TICKS};
pub(crate) use opening::{Opening, proxies};
pub(crate) use roster::Roster;
pub(crate) use space::{Kinematics, Pose, Space, Vantage, carrier_of};
pub(crate) use strike::{Reach, Strike};
