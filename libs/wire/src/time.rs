//! Ticks, and the clock that derives them.

use std::ops::{Add, Sub};
use std::time::{Duration, Instant, SystemTime};

use crate::{DecodeError, Reader, Wire, Writer};

pub const TICK_RATE: u8 = 60;
pub const TICK_SECONDS: f32 = 1.0 / TICK_RATE as f32;
pub const TICK_PERIOD: Duration = Duration::from_nanos(NANOS.div_ceil(TICK_RATE as u64));

const NANOS: u64 = 1_000_000_000;
/// 2026-01-01T00:00:00Z.
const TICK_ORIGIN: Duration = Duration::from_secs(1_767_225_600);

/// A moment on both clocks. Cores take it as an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    pub mono: Instant,
    pub wall: SystemTime,
}

impl Now {
    #[expect(clippy::disallowed_methods, reason = "this is where shells read the clocks")]
    pub fn real() -> Self {
        Self { mono: Instant::now(), wall: SystemTime::now() }
    }

    pub fn unix_seconds(self) -> u64 {
        self.wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
    }
}

impl Add<Duration> for Now {
    type Output = Self;
    fn add(self, elapsed: Duration) -> Self {
        Self { mono: self.mono + elapsed, wall: self.wall + elapsed }
    }
}

/// Sixtieths of a second since 2026. The wire carries the low 32 bits, which wrap on 2028-04-08.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tick(pub u64);

impl Tick {
    pub fn at(wall: SystemTime) -> Self {
        Self::after(since_origin(wall))
    }

    /// The wall-clock time at which the tick begins.
    pub fn start(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + TICK_ORIGIN + self.offset()
    }

    #[inline]
    pub fn wire(self) -> u32 {
        self.0 as u32
    }

    /// The tick nearest to `near` that has these low bits.
    #[inline]
    pub fn widen(wire: u32, near: Tick) -> Self {
        Self(near.0.saturating_add_signed((wire.wrapping_sub(near.wire()) as i32).into()))
    }

    /// How many times the wire's count had wrapped by this tick.
    #[inline]
    pub fn wraps(self) -> u32 {
        (self.0 >> 32) as u32
    }

    fn after(offset: Duration) -> Self {
        let rate = u64::from(TICK_RATE);
        Self(offset.as_secs() * rate + u64::from(offset.subsec_nanos()) * rate / NANOS)
    }

    fn offset(self) -> Duration {
        let rate = u64::from(TICK_RATE);
        Duration::from_secs(self.0 / rate) + Duration::from_nanos((self.0 % rate * NANOS).div_ceil(rate))
    }
}

impl Add<u64> for Tick {
    type Output = Self;
    #[inline]
    fn add(self, ticks: u64) -> Self {
        Self(self.0 + ticks)
    }
}

impl Sub for Tick {
    type Output = i64;
    #[inline]
    fn sub(self, earlier: Self) -> i64 {
        self.0.wrapping_sub(earlier.0) as i64
    }
}

/// All 64 bits, for links inside the mesh.
impl Wire<'_> for Tick {
    fn read(r: &mut Reader<'_>) -> Result<Self, DecodeError> {
        r.get().map(Self)
    }
    fn write(&self, w: &mut Writer<'_>) {
        w.put(&self.0);
    }
}

fn since_origin(wall: SystemTime) -> Duration {
    wall.duration_since(SystemTime::UNIX_EPOCH + TICK_ORIGIN).unwrap_or_default()
}

/// Follows the wall clock by running up to 5% fast or slow on the monotonic one, so ticks never go back.
#[derive(Clone, Debug)]
pub struct TickClock {
    mono: Instant,
    offset: Duration,
}

impl TickClock {
    /// A wall clock this far ahead (after a suspend, say) would take too long to reach by slewing.
    const STEP_FORWARD: Duration = Duration::from_secs(1);

    pub fn new(now: Now) -> Self {
        Self { mono: now.mono, offset: since_origin(now.wall) }
    }

    /// Moves the clock to `now` and returns the current tick.
    pub fn advance(&mut self, now: Now) -> Tick {
        self.slew(now);
        if self.is_left_behind(now) {
            self.offset = since_origin(now.wall);
        }
        self.tick()
    }

    /// As [`TickClock::advance`], but it never steps.
    pub fn slew(&mut self, now: Now) {
        let elapsed = now.mono.saturating_duration_since(self.mono);
        let (coasted, wall) = (self.offset + elapsed, since_origin(now.wall));
        let slew = elapsed / 20;
        self.mono += elapsed;
        self.offset = wall.clamp(coasted - slew, coasted + slew);
    }

    pub fn is_left_behind(&self, now: Now) -> bool {
        since_origin(now.wall) > self.offset + Self::STEP_FORWARD
    }

    pub fn tick(&self) -> Tick {
        Tick::after(self.offset)
    }

    /// When `tick` begins, or the time of the last `advance` if it has begun.
    pub fn instant_of(&self, tick: Tick) -> Instant {
        self.mono + tick.offset().saturating_sub(self.offset)
    }
}
