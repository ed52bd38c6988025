//! The sample game of nebula-mesh: players and NPCs walk on a floor at height 0, in any world.

mod npc;
mod pawn;

use std::time::Duration;

use nebula_worker::{Admission, Game};
pub use npc::Npc;
pub use pawn::{Input, Pawn};

/// The built-in world and its pool.
pub const WORLD: &str = include_str!("../world.yaml");

/// Bodies are capsules 1.8 m tall, placed by their centre.
const BODY_HEIGHT: f64 = 1.8;
const BODY_RADIUS: f64 = 0.4;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Rules {
    /// The wandering NPCs that each container starts with
    #[arg(long, env = "ARENA_NPCS", default_value_t = 0, value_name = "COUNT")]
    pub npcs: u16,

    /// Makes a tick sleep this long for each entity, which stands in for heavy game logic
    #[arg(long, env = "ARENA_ENTITY_COST_US", default_value_t = 0, value_name = "MICROSECONDS")]
    pub entity_cost_us: u32,

    /// Players beyond this many in one process wait in line
    #[arg(long, env = "ARENA_MAX_PLAYERS", value_name = "COUNT")]
    pub max_players: Option<usize>,
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "arena")]
pub struct Args {
    #[command(flatten)]
    pub rules: Rules,
    #[command(flatten)]
    pub server: nebula_worker::Args,
}

pub fn game(rules: &Rules) -> Game {
    let (npcs, max_players) = (rules.npcs, rules.max_players.unwrap_or(usize::MAX));
    let entity_cost = Duration::from_micros(rules.entity_cost_us.into());
    Game::new(pawn::join)
        .prefab::<Npc>()
        .on_seed(move |scene, container| (0..npcs).for_each(|_| npc::spawn(scene, container)))
        .max_players(max_players)
        // A slow tick turns nobody away, as the arena is also the load for scaling tests.
        .on_arrival(
            move |arrival| if arrival.players < max_players { Admission::Admit } else { Admission::Hold },
        )
        .after_tick(move |scene| std::thread::sleep(entity_cost * scene.ticking() as u32))
}

pub fn run(args: Args) -> anyhow::Result<()> {
    nebula_worker::run(game(&args.rules), args.server)
}
