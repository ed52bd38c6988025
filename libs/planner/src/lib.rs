//! Placement and scaling, as pure functions.
//!
//! A [`Planner`] is made from what is observed of one pool. [`Planner::place`] says which containers should
//! move for a given number of workers, and an [`Autoscaler`] finds that number by trying placements.

mod balance;
mod bisect;
mod draft;
mod items;
mod map;
mod placement;
mod problem;
mod scaling;
#[cfg(test)]
mod tests;

pub use map::{Cut, Map, border_weight};
pub use placement::Planner;
pub use problem::*;
pub use scaling::{Autoscaler, Decision, Limit, Policy, Step};
