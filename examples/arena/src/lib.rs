//! The sample game of nebula-mesh: a shooter on a floor at height 0, in any world.

mod backend;
mod crates;
mod door;
mod dungeon;
mod grenade;
mod input;
pub mod movement;
mod npc;
mod page;
mod pawn;
pub mod prediction;
mod referee;
mod ship;
mod spawning;

use std::time::Duration;

use nebula::glam::Vec3;
use nebula::{Admission, Game};

pub use crate::crates::Crate;
pub use crate::door::Door;
pub use crate::grenade::{Exploded, Grenade};
pub use crate::input::{FIRE, GRENADE, Helm, Input, JUMP, USE};
pub use crate::movement::{BODY_HEIGHT, BODY_RADIUS};
pub use crate::npc::Npc;
pub use crate::page::PAGE;
pub use crate::pawn::{Fired, Pawn, RANGE};
use crate::referee::Referee;
pub use crate::referee::{Observer, Report};
pub use crate::ship::Ship;

/// The built-in world and its pool.
pub const WORLD: &str = include_str!("../world.yaml");

const DAMAGE: f32 = 25.0;

#[derive(Clone, clap::Args)]
pub struct Rules {
    /// The wandering NPCs that each container starts with
    #[arg(long, env = "ARENA_NPCS", default_value_t = 0, value_name = "COUNT")]
    pub npcs: u16,

    /// The health that a shot takes, of 100
    #[arg(long, env = "ARENA_DAMAGE", default_value_t = DAMAGE, value_name = "HEALTH", value_parser = damage)]
    pub damage: f32,

    /// Makes a tick sleep this long for each entity, which stands in for heavy game logic
    #[arg(long, env = "ARENA_ENTITY_COST_US", default_value_t = 0, value_name = "MICROSECONDS")]
    pub entity_cost_us: u32,

    /// Players beyond this many in one process wait in line
    #[arg(long, env = "ARENA_MAX_PLAYERS", value_name = "COUNT")]
    pub max_players: Option<usize>,

    #[arg(skip)]
    pub observer: Option<Observer>,
}

impl Default for Rules {
    fn default() -> Self {
        Self { npcs: 0, damage: DAMAGE, entity_cost_us: 0, max_players: None, observer: None }
    }
}

fn damage(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|damage| backend::DAMAGES.contains(damage)).ok_or("it must be from 0 to 100")
}

#[derive(Clone, clap::Args)]
#[group(id = "arena")]
pub struct Args {
    #[command(flatten)]
    pub rules: Rules,
    #[command(flatten)]
    pub server: nebula::Args,
}

pub fn game(rules: &Rules) -> Game {
    furnish(Game::new(spawning::join), rules)
}

/// Makes the arena of a game that only says where its pawns start.
pub fn furnish(game: Game, rules: &Rules) -> Game {
    let (npcs, max_players) = (rules.npcs, rules.max_players.unwrap_or(usize::MAX));
    let entity_cost = Duration::from_micros(rules.entity_cost_us.into());
    let parts = [
        pawn::register,
        grenade::register,
        crates::register,
        door::register,
        ship::register,
        dungeon::register,
    ];
    let game = parts.into_iter().fold(game, |game, register| register(game));
    Referee::new(rules)
        .register(backend::register(game, rules))
        .physics(Vec3::NEG_Y * movement::GRAVITY, Some(0.0))
        .prefab::<Npc>()
        .on_seed(move |scene, container| {
            let is_static = scene.scope().is_empty() && container.chunk.is_none();
            (0..if is_static { npcs } else { 0 }).for_each(|_| npc::spawn(scene, container));
        })
        .max_players(max_players)
        // A slow tick turns nobody away, as the arena is also the load for scaling tests.
        .on_arrival(
            move |arrival| if arrival.players < max_players { Admission::Admit } else { Admission::Hold },
        )
        .after_tick(move |scene| std::thread::sleep(entity_cost * scene.ticking() as u32))
}

pub fn run(args: Args) -> anyhow::Result<()> {
    nebula::run(game(&args.rules), args.server)
}
