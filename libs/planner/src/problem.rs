//! What the planner is asked, and what it answers. Workers are named by their position in
//! [`Problem::workers`].

use glam::DVec3;
use nebula_world::ContainerIndex;

/// What is observed of one pool.
#[derive(Clone, Debug, Default)]
pub struct Problem {
    pub containers: Vec<Placement>,
    /// Spares are taken in this order.
    pub workers: Vec<Worker>,
    pub crossings: Vec<Crossing>,
    /// Containers that were made during play. Their indexes follow those of the map.
    pub sites: Vec<Site>,
}

#[derive(Clone, Debug, Default)]
pub struct Site {
    pub centre: DVec3,
    /// Neighbours, and the weight of the border with each. A border needs listing on one side only.
    pub borders: Vec<(ContainerIndex, f32)>,
}

/// A container, where it is, and the wishes about it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    pub container: ContainerIndex,
    pub owner: Owner,
    /// What it adds to its worker's tick.
    pub cost_ms: f64,
    /// It wants a worker to itself.
    pub dedicated: bool,
    /// It stays where it is, unless its worker is leaving.
    pub hold: bool,
    /// Containers of one cohesion group share a worker.
    pub group: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Owner {
    #[default]
    Nobody,
    /// A worker of another pool.
    Foreign,
    Worker(usize),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Worker {
    /// It must give up everything.
    pub leaving: bool,
    /// A rollout is to replace it.
    pub outdated: bool,
    /// Its ticks are over the target.
    pub overloaded: bool,
}

/// Measured traffic from one container into another.
#[derive(Clone, Copy, Debug)]
pub struct Crossing {
    pub from: ContainerIndex,
    pub to: ContainerIndex,
    pub per_second: f32,
}

#[derive(Clone, Copy, Debug)]
pub struct Goal {
    /// How many workers should hold containers.
    pub workers: usize,
    pub balance: Balance,
    /// Up-to-date spares may take over from outdated workers.
    pub roll: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Balance {
    /// Move nothing for the sake of load.
    Leave,
    /// Bring each worker close to the larger of the mean and the biggest container.
    Even,
    /// Bring the overloaded workers under this many milliseconds.
    Under(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// Nobody had it.
    Orphan,
    Drain,
    /// Its owner is in another pool.
    Pool,
    /// It, or a container beside it, wants a worker to itself.
    Dedicated,
    Cohesion,
    Rollout,
    Split,
    Merge,
    Rebalance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub container: ContainerIndex,
    pub from: Owner,
    pub to: usize,
    pub cause: Cause,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub moves: Vec<Move>,
    /// Each worker's predicted tick after the moves.
    pub loads_ms: Vec<f64>,
    /// How many workers hold containers after the moves, not counting those that are leaving.
    pub holders: usize,
    /// Dedicated containers that share a worker, for want of one more.
    pub crowded: Vec<ContainerIndex>,
}

impl Plan {
    pub fn heaviest_ms(&self) -> f64 {
        self.loads_ms.iter().copied().fold(0.0, f64::max)
    }

    /// The greatest predicted tick among the workers that receive something.
    pub fn heaviest_receiver_ms(&self) -> f64 {
        self.moves.iter().map(|step| self.loads_ms[step.to]).fold(0.0, f64::max)
    }
}
