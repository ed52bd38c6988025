//! How pawns and ships move. The server's tick and the client's prediction both call these functions.

mod contact;
mod flying;
mod walking;

pub use flying::{Flyer, TURN_RATE, fly, turned_heading};
pub use walking::{Knock, Momentum, Obstacles, Walker, walk};

/// Bodies are capsules, placed by their centre.
pub const BODY_HEIGHT: f64 = 1.8;
pub const BODY_RADIUS: f64 = 0.4;
/// A pawn's, in metres a second.
pub const SPEED: f32 = 5.0;
pub const GRAVITY: f32 = 9.81;

const TICK: f64 = nebula::TICK_SECONDS as f64;
