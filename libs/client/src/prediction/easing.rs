//! Hiding corrections from the player.

use std::time::{Duration, Instant};

use nebula_wire::glam::{DVec3, Quat};

use crate::Pose;

const DURATION: Duration = Duration::from_millis(100);
/// In metres. A longer jump is a teleport, and gliding there would look worse.
const SNAP: f64 = 3.0;
/// A game that never draws must not pile them up.
const MAX_JUMPS: usize = 16;

#[derive(Default)]
pub(super) struct Easing {
    /// The pose of one tick, before and after a correction or a change of space.
    jumps: Vec<[Pose; 2]>,
    /// What was left to hide at `since`, in world space.
    shift: DVec3,
    turn: Quat,
    since: Option<Instant>,
}

impl Easing {
    pub fn jump(&mut self, from: Pose, to: Pose) {
        if self.jumps.len() == MAX_JUMPS {
            *self = Self::default();
        }
        self.jumps.push([from, to]);
    }

    /// Jumps are measured as they are drawn, as a carrier is drawn in the past and its rider in the future.
    pub fn apply(&mut self, now: Instant, pose: Pose, drawn: impl Fn(Pose) -> Option<Pose>) -> Option<Pose> {
        let left = self.since.map_or(0.0, |since| 1.0 - (now - since).div_duration_f64(DURATION).min(1.0));
        let (mut shift, mut turn) = (self.shift * left, Quat::IDENTITY.slerp(self.turn, left as f32));
        if !self.jumps.is_empty() {
            for (from, to) in self.jumps.drain(..).filter_map(|[from, to]| drawn(from).zip(drawn(to))) {
                shift += from.position - to.position;
                turn = (turn * from.rotation * to.rotation.conjugate()).normalize();
            }
            if shift.length() > SNAP {
                (shift, turn) = (DVec3::ZERO, Quat::IDENTITY);
            }
            (self.shift, self.turn, self.since) = (shift, turn, Some(now));
        }
        drawn(pose).map(|pose| Pose {
            position: pose.position + shift,
            rotation: turn * pose.rotation,
            ..pose
        })
    }
}
