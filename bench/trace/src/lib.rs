//! The seeded workloads on which nebula-mesh is compared with other replication stacks.
//!
//! Every entity walks a circle of its own at 5 m/s, so all of its pose changes on every tick and anyone can work out
//! where it is on any. The first entities are the clients' pawns.

use std::f64::consts::TAU;
use std::time::Duration;

use glam::{DVec2, Quat, Vec3};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use rustix::time::{ClockId, clock_gettime};

pub const TICK_RATE: u32 = 60;
pub const WARM_UP_TICKS: u32 = 60;
pub const MEASURED_TICKS: u32 = 240;
/// All stand still from here on.
pub const LAST_TICK: u32 = WARM_UP_TICKS + MEASURED_TICKS + 10;
/// A client must have what is this near, and may keep what is up to the margin further.
pub const RADIUS: f32 = 120.0;
pub const MARGIN: f32 = 16.0;
const SPEED: f64 = 5.0;

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub name: &'static str,
    pub clients: usize,
    pub entities: usize,
    /// Of the square world, which is centred on the origin.
    pub side: f64,
}

pub const WORKLOADS: [Workload; 3] = [
    Workload { name: "spread", clients: 200, entities: 2000, side: 1000.0 },
    Workload { name: "crowd", clients: 200, entities: 200, side: 80.0 },
    Workload { name: "wide", clients: 50, entities: 20_000, side: 4000.0 },
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pose {
    pub position: Vec3,
    pub rotation: Quat,
    pub velocity: Vec3,
}

#[derive(Clone, Copy, Debug)]
pub struct Walk {
    centre: DVec2,
    radius: f64,
    phase: f64,
    /// 1 or -1.
    sense: f64,
}

impl Walk {
    #[inline]
    pub fn at(&self, tick: u32) -> Pose {
        let walked = SPEED * f64::from(tick.min(LAST_TICK)) / f64::from(TICK_RATE);
        let angle = self.phase + self.sense * walked / self.radius;
        let outward = DVec2::from_angle(angle);
        let (position, heading) = (self.centre + outward * self.radius, outward.perp() * self.sense);
        let flat = |vector: DVec2| Vec3::new(vector.x as f32, 0.0, vector.y as f32);
        let rotation = Quat::from_rotation_y((TAU / 4.0 * (1.0 - self.sense) - angle) as f32);
        Pose { position: flat(position), rotation, velocity: flat(heading * SPEED) }
    }
}

impl Workload {
    pub fn named(name: &str) -> Result<Self, &'static str> {
        let plaza = name.strip_prefix("plaza-").and_then(|clients| clients.parse().ok()).map(Self::plaza);
        let listed = WORKLOADS.into_iter().find(|workload| workload.name == name);
        listed.or(plaza).ok_or("it must be spread, crowd, wide or plaza-CLIENTS")
    }

    /// What [`Workload::named`] takes.
    pub fn full_name(&self) -> String {
        if self.name == "plaza" { format!("plaza-{}", self.clients) } else { self.name.into() }
    }

    /// Any number of clients, each of which sees about 100 entities.
    pub fn plaza(clients: usize) -> Self {
        let entities = clients.max(1000);
        Self { name: "plaza", clients, entities, side: 22.5 * (entities as f64).sqrt() }
    }

    pub fn walks(&self, seed: u64) -> Vec<Walk> {
        let mut random = Pcg64::seed_from_u64(seed);
        let mut walk = || {
            let radius = random.random_range(4.0..(self.side / 4.0).min(60.0));
            let room = self.side / 2.0 - radius;
            let centre = DVec2::new(random.random_range(-room..room), random.random_range(-room..room));
            let sense = if random.random() { 1.0 } else { -1.0 };
            Walk { centre, radius, phase: random.random_range(0.0..TAU), sense }
        };
        (0..self.entities).map(|_| walk()).collect()
    }
}

/// Checks what a client holds once all stand still, given as each entity's number and position.
pub fn check_final_world(
    walks: &[Walk],
    client: usize,
    held: impl Iterator<Item = (usize, Vec3)>,
    tolerance: f32,
) -> Result<(), String> {
    let mut positions = vec![None; walks.len()];
    held.for_each(|(entity, position)| positions[entity] = Some(position));
    let pawn = walks[client].at(LAST_TICK).position;
    for (entity, (walk, held)) in walks.iter().zip(positions).enumerate() {
        let truth = walk.at(LAST_TICK).position;
        let is_right = match held {
            Some(held) => held.distance(truth) <= tolerance && truth.distance(pawn) <= RADIUS + MARGIN + 0.01,
            None => truth.distance(pawn) >= RADIUS - 0.01,
        };
        if !is_right {
            return Err(format!(
                "client {client}, at {pawn}, has entity {entity} at {held:?}, and it is at {truth}"
            ));
        }
    }
    Ok(())
}

/// The processor time that `work` takes on this thread, in the kernel too.
pub fn cpu_time(work: impl FnOnce()) -> Duration {
    let read = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let before = read();
    work();
    read() - before
}
