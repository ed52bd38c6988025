//! An entity's recent poses.

use std::collections::VecDeque;

use nebula_wire::glam::{Quat, Vec3};
use nebula_wire::{DecodeError, Quat48, Reader, TICK_SECONDS, Tick, Writer};
use nebula_world::Atlas;

use super::Pose;

pub(crate) const MAX_REWIND_TICKS: u64 = 32;
/// The rest is for a claim's way to the victim.
pub(super) const KEPT_TICKS: i64 = MAX_REWIND_TICKS as i64 + 8;
/// A ghost that has not been heard of for longer stands still.
const MAX_COAST_TICKS: i64 = 8;
/// A pose this near to where the last key was heading needs no key.
const TOLERANCE_METRES: f32 = 0.0002;

#[derive(Clone, Copy, Default)]
struct Key {
    tick: Tick,
    pose: Pose,
    /// The velocity, by tick and along the container's axes. It is left out where nothing looks back or ahead.
    drift: Vec3,
}

impl Key {
    #[inline]
    fn new(tick: Tick, pose: Pose, world: &Atlas) -> Self {
        let (frame, step) = (world.frame(pose.container), pose.velocity * TICK_SECONDS);
        Self {
            tick,
            pose,
            drift: if frame.is_rotated() { frame.rotation.as_quat().inverse() * step } else { step },
        }
    }

    #[inline]
    fn after(&self, ticks: i64) -> Pose {
        Pose { position: self.pose.position + self.drift * ticks as f32, ..self.pose }
    }

    #[inline]
    fn foretells(&self, later: &Self) -> bool {
        let (old, new) = (&self.pose, &later.pose);
        (old.container, old.rotation, old.velocity) == (new.container, new.rotation, new.velocity)
            && self.after(later.tick - self.tick).position.abs_diff_eq(new.position, TOLERANCE_METRES)
    }
}

/// Only changes of course are kept, so steady movement costs no memory and makes no transfer larger.
#[derive(Default)]
pub(crate) struct History {
    newest: Key,
    keys: VecDeque<Key>,
    /// `newest` is also the last key.
    is_newest_kept: bool,
    /// A ghost's news is late, so it is taken to have kept going.
    pub coasts: bool,
}

impl History {
    pub fn newest_tick(&self) -> Tick {
        self.newest.tick
    }

    #[inline]
    pub fn newest(&self) -> &Pose {
        &self.newest.pose
    }

    /// Recording a tick again replaces it. An earlier one is ignored.
    #[inline]
    pub fn record(&mut self, tick: Tick, pose: Pose, keeps_past: bool, world: &Atlas) {
        if tick < self.newest.tick {
            return;
        }
        if keeps_past || self.coasts {
            let key = Key::new(tick, pose, world);
            if keeps_past {
                self.keep(&key);
            }
            self.newest = key;
        } else {
            (self.newest.tick, self.newest.pose) = (tick, pose);
        }
    }

    /// For an entity that turns on every tick, this reads none of the keys, which are seldom in the cache.
    #[inline]
    fn keep(&mut self, key: &Key) {
        let last = if self.is_newest_kept { Some(&self.newest) } else { self.keys.back() };
        let (is_foretold, is_repeat) =
            (last.is_some_and(|it| it.foretells(key)), last.is_some_and(|it| it.tick == key.tick));
        if !is_foretold {
            let stale = if self.is_newest_kept {
                self.keys.len().saturating_sub(KEPT_TICKS as usize + 1)
            } else {
                self.stale_keys()
            };
            (0..stale).for_each(|_| _ = self.keys.pop_front());
            if is_repeat {
                self.keys.pop_back();
            }
            self.keys.push_back(*key);
        }
        self.is_newest_kept = !is_foretold;
    }

    /// How many of the oldest keys no kept tick needs.
    fn stale_keys(&self) -> usize {
        self.keys.partition_point(|key| self.newest.tick - key.tick >= KEPT_TICKS).saturating_sub(1)
    }

    /// The pose at the end of a tick. None from before the entity was known, or too long ago.
    #[inline]
    pub fn at(&self, tick: Tick) -> Option<Pose> {
        match tick - self.newest.tick {
            ahead @ 1.. if self.coasts => {
                let ticks = ahead.min(MAX_COAST_TICKS);
                let turn = Quat::from_scaled_axis(self.newest.pose.spin * TICK_SECONDS * ticks as f32);
                Some(Pose { rotation: turn * self.newest.pose.rotation, ..self.newest.after(ticks) })
            }
            0.. => Some(self.newest.pose),
            behind if behind < -KEPT_TICKS => None,
            _ => {
                let key = self.keys.get(self.keys.partition_point(|key| key.tick <= tick).checked_sub(1)?)?;
                Some(key.after(tick - key.tick))
            }
        }
    }

    #[inline]
    pub fn nearest(&self, tick: Tick) -> Pose {
        self.at(tick).unwrap_or_else(|| self.keys.get(self.stale_keys()).unwrap_or(&self.newest).pose)
    }

    pub fn save(&self, w: &mut Writer<'_>) {
        let keys = self.keys.range(self.stale_keys()..);
        w.length::<u8>(keys.len());
        for Key { tick, pose, .. } in keys {
            w.put(&tick.wire()).put(&pose.container).put(&pose.position);
            w.put(&Quat48::from(pose.rotation)).put(&pose.velocity);
        }
    }

    /// `is_known` leaves out the keys in containers that this worker has not heard of yet.
    pub fn load(
        bytes: &[u8],
        near: Tick,
        world: &Atlas,
        is_known: impl Fn(&Pose) -> bool,
    ) -> Result<Self, DecodeError> {
        let (mut r, mut history) = (Reader::new(bytes), Self::default());
        for _ in 0..r.trailing::<u8>()?.unwrap_or(0) {
            let (tick, container, position) = (Tick::widen(r.get()?, near), r.get()?, r.get()?);
            let (rotation, velocity) = (r.get::<Quat48>()?.into(), r.get()?);
            let pose = Pose { container, position, rotation, velocity, spin: Vec3::ZERO };
            history.keys.extend(is_known(&pose).then(|| Key::new(tick, pose, world)));
        }
        Ok(history)
    }
}

#[cfg(test)]
mod tests {
    use nebula_wire::ContainerRef;
    use nebula_world::{World, WorldSpec};

    use super::*;

    #[test]
    fn every_kept_tick_comes_back_after_a_transfer_and_older_ones_do_not() {
        let world = Atlas::new(World::new(&WorldSpec::grid(1, 100.0)).unwrap().into());
        let (mut history, mut poses) = (History::default(), Vec::new());
        let mut pose = Pose { container: ContainerRef::Static(0), ..Pose::default() };
        for tick in 0..200 {
            // It turns every 25 ticks, and is blocked for some while it still claims to move.
            pose.velocity = Quat::from_rotation_y((tick / 25) as f32) * Vec3::X * 5.0;
            pose.position += pose.velocity * if (180..184).contains(&tick) { 0.0 } else { TICK_SECONDS };
            history.record(Tick(tick), pose, true, &world);
            poses.push(pose);
        }
        assert!(history.keys.len() < 10);
        let mut bytes = Vec::new();
        Writer::append(&mut bytes, |w| history.save(w)).unwrap();
        let mut loaded = History::load(&bytes, Tick(199), &world, |_| true).unwrap();
        loaded.record(Tick(199), pose, true, &world);
        for tick in 159..200 {
            assert!(loaded.at(Tick(tick)).unwrap().position.distance(poses[tick as usize].position) < 0.0005);
        }
        assert_eq!(loaded.at(Tick(158)), None);
        assert_eq!(loaded.at(Tick(300)), Some(pose));
    }
}
