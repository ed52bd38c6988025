//! Drawing other entities a little in the past, between updates that have already arrived.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use foldhash::fast::FixedState;
use nebula_wire::glam::{Quat, Vec3};
use nebula_wire::{ContainerRef, Fields, Now, TICK_RATE, Transform};

use crate::pose::MAX_GUESS_TICKS;
use crate::{Event, Pose, Replica, View};

const RATE: f64 = TICK_RATE as f64;
const BASE_DELAY_TICKS: f64 = 3.0;
const MAX_LATENESS_TICKS: f64 = 12.0;
/// Two seconds of ticks.
const WINDOW: usize = 120;
/// The view runs this much fast or slow to reach a new delay.
const SLEW: f64 = 0.05;
/// Further from where it should be than this, the view jumps there.
const JUMP_TICKS: f64 = 30.0;
/// More than the longest delay holds.
const MAX_SAMPLES: usize = 32;

/// How one update of a moving entity arrived.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arrival {
    pub net_id: u64,
    pub tick: u32,
    /// It is the first from another worker.
    pub handed_over: bool,
    /// Since the update before.
    pub gap: Duration,
    /// How long the entity was drawn by guesswork because this update was late. Usually zero.
    pub stall: Duration,
}

#[derive(Clone, Copy)]
struct Sample {
    tick: f64,
    container: ContainerRef,
    position: Vec3,
    rotation: Quat,
    velocity: Vec3,
    is_teleport: bool,
}

struct Track {
    samples: VecDeque<Sample>,
    epoch: u32,
    heard_at: Instant,
    /// The last two steps between ticks, which tell a rate tier from a lost packet.
    strides: [f64; 2],
    /// Where a predictor drew it in this frame.
    pinned: Option<Pose>,
}

/// Keeps each replica's recent poses. Pass it every [`Event`], and call [`Interpolator::advance`] once a frame.
#[derive(Default)]
pub struct Interpolator {
    tracks: HashMap<u64, Track, FixedState>,
    origin: Option<Instant>,
    /// The newest tick heard of. It counts on past the wire's wrap.
    newest: f64,
    /// For recent ticks: the tick, and the latest that any part of it came, as local time in ticks less the tick.
    offsets: VecDeque<(f64, f64)>,
    /// The local time in ticks of the last frame, and the tick that it showed.
    frame: Option<(f64, f64)>,
    lateness: f64,
    /// The tick of the last look at `offsets`, and the offset then chosen.
    target: Option<(f64, f64)>,
    pins: Vec<u64>,
    /// The scope that a predictor has drawn the player in, in this frame and the last.
    predicted_scopes: [Option<u64>; 2],
}

impl Interpolator {
    /// Returns how an update of a moving entity arrived, for measuring.
    pub fn handle(&mut self, now: Now, event: &Event<'_>) -> Option<Arrival> {
        match *event {
            Event::Moved { replica, tick, fields } => return self.record(now.mono, replica, tick, fields),
            Event::OwnerState(state) => _ = self.hear(now.mono, state.tick, true),
            Event::Despawned(replica) => _ = self.tracks.remove(&replica.net_id),
            _ => {}
        }
        None
    }

    /// Moves the view to this frame. It never goes back, unless the mesh's clock does.
    pub fn advance(&mut self, now: Now) {
        self.predicted_scopes = [None, self.predicted_scopes[0]];
        for net_id in self.pins.drain(..) {
            self.tracks.entry(net_id).and_modify(|track| track.pinned = None);
        }
        if self.offsets.is_empty() {
            return;
        }
        let time = self.time(now.mono);
        let wanted = time - self.offset();
        let coasted = self.frame.map(|(then, shown)| (shown + time - then, (time - then) * SLEW));
        let shown = match coasted.filter(|(coasted, _)| (wanted - coasted).abs() <= JUMP_TICKS) {
            Some((coasted, slew)) => wanted.clamp(coasted - slew, coasted + slew),
            None => wanted,
        };
        self.frame = Some((time, shown));
    }

    /// The tick nearest to what is being drawn. Send it with a shot, for lag compensation.
    pub fn view_tick(&self) -> Option<u32> {
        self.frame.map(|(_, shown)| shown.round() as u64 as u32)
    }

    /// How far the view is meant to be behind the promptest updates: 3 ticks, and the 95th percentile of lateness.
    pub fn delay_ticks(&self) -> f64 {
        BASE_DELAY_TICKS + self.lateness
    }

    /// The scope to draw. A predicted pawn is in the next one a little before its replica is.
    pub fn scope(&self, view: &View) -> u64 {
        self.predicted_scopes[0].or(self.predicted_scopes[1]).unwrap_or_else(|| view.scope())
    }

    /// Where to draw a replica, in the space of [`Interpolator::scope`]. One in another scope is posed as it is seen through its portal.
    pub fn pose(&self, view: &View, net_id: u64) -> Option<Pose> {
        self.in_world(view, self.local_pose(view, net_id)?)
    }

    /// Puts a pose in that space, by where its carriers are drawn.
    pub fn in_world(&self, view: &View, pose: Pose) -> Option<Pose> {
        let pose = pose.in_world(|carrier| self.local_pose(view, carrier))?;
        // Without a link the client holds one scope, so most games never look it up.
        if view.has_links() { view.seen_from(self.scope(view), pose) } else { Some(pose) }
    }

    /// Draws the scope that a predicted pose is in.
    pub(crate) fn follow(&mut self, view: &View, pose: Pose) {
        let found = pose.in_world(|carrier| self.local_pose(view, carrier));
        self.predicted_scopes[0] = self.predicted_scopes[0].or(found.map(|pose| pose.scope));
    }

    pub(crate) fn pin(&mut self, net_id: u64, pose: Pose) {
        if let Some(track) = self.tracks.get_mut(&net_id)
            && track.pinned.replace(pose).is_none()
        {
            self.pins.push(net_id);
        }
    }

    fn local_pose(&self, view: &View, net_id: u64) -> Option<Pose> {
        self.sampled(view, net_id, true)
    }

    fn sampled(&self, view: &View, net_id: u64, may_change_space: bool) -> Option<Pose> {
        let (Some(track), Some((_, shown))) = (self.tracks.get(&net_id), self.frame) else {
            return view.pose(view.replica(net_id)?);
        };
        if track.pinned.is_some() {
            return track.pinned;
        }
        let place = |sample: &Sample| {
            let Sample { position, rotation, velocity, .. } = *sample;
            view.place(sample.container, &Transform { position, rotation, velocity, ..Transform::default() })
        };
        let next = track.samples.partition_point(|sample| sample.tick <= shown);
        let Some(from) = next.checked_sub(1).map(|index| &track.samples[index]) else {
            return place(&track.samples[0]);
        };
        let Some(to) = track.samples.get(next) else {
            return Some(place(from)?.coasted((shown - from.tick).min(MAX_GUESS_TICKS)));
        };
        let (start, end) = match (place(from), place(to)) {
            (Some(start), Some(end)) if !to.is_teleport => (start, end),
            (start, end) => return start.or(end),
        };
        // One that stood still sent nothing, and set off only just before its next update.
        let began =
            if from.velocity == Vec3::ZERO { from.tick.max(to.tick - track.stride()) } else { from.tick };
        let part = ((shown - began) / (to.tick - began)).max(0.0);
        if start.space() == end.space() {
            return Some(start.lerp(&end, part));
        }
        // Boarding, leaving or crossing: each end is carried to the moment shown, where the carrier's pose is known.
        let start = start.coasted(shown - from.tick);
        let start =
            may_change_space.then(|| start.in_space(end.space(), view, |id| self.sampled(view, id, false)));
        let end = end.coasted(shown - to.tick);
        Some(start.flatten().map_or(end, |start| start.lerp(&end, part)))
    }

    fn record(&mut self, now: Instant, replica: &Replica, wire_tick: u32, fields: Fields) -> Option<Arrival> {
        // A reliable entry may have been resent, which says nothing of the stream.
        let tick = self.hear(now, wire_tick, !fields.has(Fields::RELIABLE));
        let time = self.time(now);
        let shown = self.frame.map_or(f64::MIN, |(then, shown)| shown + time - then);
        let Transform { position, rotation, velocity, .. } = replica.transform;
        let is_teleport = fields.has(Fields::TELEPORT);
        let track = self.tracks.entry(replica.net_id).or_insert_with(|| Track {
            samples: VecDeque::new(),
            epoch: replica.epoch,
            heard_at: now,
            strides: [MAX_GUESS_TICKS; 2],
            pinned: None,
        });
        // After a failover the new owner can repeat ticks.
        while track.samples.pop_back_if(|old| old.tick >= tick).is_some() {}
        let moving = track.samples.back().filter(|last| last.velocity != Vec3::ZERO).map(|last| last.tick);
        let arrival = moving.map(|last| Arrival {
            net_id: replica.net_id,
            tick: wire_tick,
            handed_over: replica.epoch != track.epoch,
            gap: now - track.heard_at,
            stall: Duration::from_secs_f64((shown - last - (track.stride() - 1.0)).max(0.0) / RATE),
        });
        if let Some(last) = track.samples.back() {
            track.strides = [track.strides[1], (tick - last.tick).min(MAX_GUESS_TICKS)];
        }
        (track.epoch, track.heard_at) = (replica.epoch, now);
        let drawn = self.frame.map_or(f64::MIN, |(_, shown)| shown);
        while track.samples.len() == MAX_SAMPLES
            || track.samples.get(1).is_some_and(|next| next.tick <= drawn)
        {
            track.samples.pop_front();
        }
        let container = replica.container;
        track.samples.push_back(Sample { tick, container, position, rotation, velocity, is_teleport });
        arrival
    }

    /// Widens a tick, and notes when it came.
    fn hear(&mut self, now: Instant, wire_tick: u32, is_timely: bool) -> f64 {
        if self.origin.is_none() {
            (self.origin, self.newest) = (Some(now), f64::from(wire_tick) + 2_f64.powi(32));
        }
        let tick = self.newest + f64::from(wire_tick.wrapping_sub(self.newest as u64 as u32) as i32);
        self.newest = self.newest.max(tick);
        if is_timely {
            let offset = self.time(now) - tick;
            match self.offsets.iter_mut().rev().take(MAX_SAMPLES).find(|(known, _)| *known == tick) {
                Some((_, latest)) => *latest = offset,
                None => self.offsets.push_back((tick, offset)),
            }
            self.offsets.drain(..self.offsets.len().saturating_sub(WINDOW));
        }
        tick
    }

    /// Local time in ticks, less the tick to show.
    fn offset(&mut self) -> f64 {
        const REVIEW_TICKS: f64 = 6.0;
        if let Some((_, offset)) = self.target.filter(|(at, _)| self.newest < at + REVIEW_TICKS) {
            return offset;
        }
        let mut offsets = [0.0; WINDOW];
        let offsets = &mut offsets[..self.offsets.len()];
        offsets.iter_mut().zip(&self.offsets).for_each(|(slot, (_, offset))| *slot = *offset);
        let promptest = offsets.iter().copied().fold(f64::MAX, f64::min);
        let (_, late, _) = offsets.select_nth_unstable_by(self.offsets.len() * 95 / 100, f64::total_cmp);
        self.lateness = (*late - promptest).min(MAX_LATENESS_TICKS);
        self.target.insert((self.newest, promptest + BASE_DELAY_TICKS + self.lateness)).1
    }

    fn time(&self, now: Instant) -> f64 {
        self.origin.map_or(0.0, |origin| (now - origin).as_secs_f64() * RATE)
    }
}

impl Track {
    fn stride(&self) -> f64 {
        self.strides[0].min(self.strides[1])
    }
}
