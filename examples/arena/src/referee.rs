//! The rules in force, and the record of play.

use std::sync::Arc;

use nebula::glam::DVec3;
use nebula::prometheus::IntCounter;
use nebula::{EntityId, Game, Scene, Tick};

use crate::Rules;

/// Is told everything that decides a fight, so that a benchmark can judge the fight for itself.
pub type Observer = Arc<dyn Fn(Report) + Send + Sync>;

/// Points and directions are in world space.
#[derive(Clone, Copy, Debug)]
pub enum Report {
    /// A pawn at the end of each of its ticks. A dead one still stops bullets.
    Stood {
        id: EntityId,
        tick: Tick,
        position: DVec3,
        is_alive: bool,
    },
    Shot {
        by: EntityId,
        tick: Tick,
        view_tick: u32,
        origin: DVec3,
        direction: DVec3,
    },
    /// `tick` is the shot's.
    Hit {
        by: EntityId,
        victim: EntityId,
        tick: Tick,
    },
}

pub struct Referee {
    pub shots: IntCounter,
    pub hits: IntCounter,
    pub grenades: IntCounter,
    pub deaths: IntCounter,
    observer: Option<Observer>,
}

impl Referee {
    pub fn new(rules: &Rules) -> Self {
        let counter = |name, help| IntCounter::new(name, help).expect("the name is valid");
        Self {
            shots: counter("nebula_arena_shots_total", "Shots fired"),
            hits: counter("nebula_arena_hits_total", "Shots that hit a pawn"),
            grenades: counter("nebula_arena_grenades_total", "Grenades thrown"),
            deaths: counter("nebula_arena_deaths_total", "Pawns killed"),
            observer: rules.observer.clone(),
        }
    }

    pub fn register(self, game: Game) -> Game {
        let counters = [&self.shots, &self.hits, &self.grenades, &self.deaths];
        counters.into_iter().fold(game, |game, counter| game.metric(counter.clone())).resource(self)
    }

    pub fn of<'a>(scene: &Scene<'a>) -> &'a Self {
        scene.resource()
    }

    pub fn report(&self, report: impl FnOnce() -> Report) {
        if let Some(observer) = &self.observer {
            observer(report());
        }
    }
}
