//! `bench scale`: thousands of players fight on many workers, in the simulator.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use anyhow::{Result, ensure};
use nebula::glam::{DVec3, dvec3};
use nebula::{Container, Game, Prefab, Scene, Spawn};
use nebula_arena::{BODY_HEIGHT, FIRE, GRENADE, Input, Pawn, Rules};
use nebula_client::Client;
use nebula_sim::{Brain, Conditions, ProcessUsage, Seat, Setup, Sim};
use nebula_wire::Now;
use nebula_world::WorldSpec;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde::Serialize;

use super::spending::thread_time;

/// So that a player sees about 100 others.
pub const SQUARE_METRES_A_PLAYER: f64 = 450.0;
const CONTAINERS_A_WORKER: f64 = 4.0;
/// Workers start as spares, which link to many others.
const LINKS_LAPSE_MS: u64 = 11_000;
const SETTLE_MS: u64 = 1500;
/// As the bots of `nebula-mesh bots --fight`: their reach, and their mean ticks between shots and between grenades.
const SIGHT_METRES: f64 = 30.0;
const TICKS_A_SHOT: u32 = 42;
const SHOTS_A_GRENADE: u32 = 28;
/// How far in the past a player sees the others.
const VIEW_DELAY_TICKS: u32 = 6;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u16).range(1..))]
    players: u16,
    /// How many of them keep to one container
    #[arg(long, default_value_t = 0)]
    crowd: u16,
    /// [default: one for each 100 players]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1000))]
    workers: Option<u16>,
    /// Players are dealt to them in turn, as by a load balancer [default: one for each 1,000 players]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1000))]
    gateways: Option<u16>,
    /// On the simulated clock
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    seconds: u16,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    players: u16,
    workers: u16,
    gateways: u16,
    fullest_container: usize,
    mean_in_view: f64,
    /// The mean and the most.
    each_process: Vec<(&'static str, [f64; 2])>,
    each_thousand_players: Vec<(&'static str, f64)>,
}

/// Walks from one point to the next, and shoots at the nearest player. It does not predict.
struct Fighter {
    /// The corners of where it walks.
    bounds: [DVec3; 2],
    goal: Option<DVec3>,
    random: Pcg64,
}

impl Fighter {
    fn choose(&mut self, client: &Client) -> Option<Input> {
        let (view, random) = (client.view(), &mut self.random);
        let (me, own) = (view.pawn()?.net_id, view.world_position(view.pawn()?)?);
        self.goal.take_if(|goal| (*goal - own).with_y(0.0).length() < 1.0);
        let stride = dvec3(random.random_range(-50.0..50.0), 0.0, random.random_range(-50.0..50.0));
        let goal = *self.goal.get_or_insert((own + stride).clamp(self.bounds[0], self.bounds[1]));
        let heading = (goal - own).with_y(0.0).normalize_or_zero().as_vec3();
        let walk = Input { move_x: heading.x, move_z: heading.z, ..Input::default() }.aimed(heading);
        if !random.random_ratio(1, TICKS_A_SHOT) {
            return Some(walk);
        }
        let enemies = view.replicas().filter(|it| it.prefab_id == Pawn::ID && it.net_id != me);
        let lines = enemies.filter_map(|enemy| Some(view.world_position(enemy)? - own));
        let line =
            lines.min_by(|a, b| a.length().total_cmp(&b.length())).filter(|it| it.length() < SIGHT_METRES);
        let buttons = FIRE | if random.random_ratio(1, SHOTS_A_GRENADE) { GRENADE } else { 0 };
        Some(line.map_or(walk, |line| Input { buttons, ..walk.aimed(line.as_vec3()) }))
    }
}

impl Brain for Fighter {
    fn think(&mut self, now: Now, client: &mut Client) {
        if client.next_input_at().is_none_or(|at| at <= now.mono) {
            let view_tick = client.server_tick(now).unwrap_or_default().wrapping_sub(VIEW_DELAY_TICKS);
            let input = Input { view_tick, ..self.choose(client).unwrap_or_default() };
            client.send_inputs(now, |_, out| out.extend(input.to_bytes()));
        }
    }
}

/// A random point of a container, at the height of a pawn's middle.
pub fn anywhere_in(scene: &mut Scene<'_>, container: &Container) -> DVec3 {
    let offset = dvec3(scene.random().into(), 0.0, scene.random().into()) - 0.5;
    (container.frame.origin + offset * container.size).with_y(BODY_HEIGHT / 2.0)
}

/// Deals players to the gateways in turn, and waits until each has a pawn.
pub fn admit<B: Brain>(sim: &mut Sim, brains: impl Iterator<Item = B>) -> Vec<Seat<B>> {
    let seat = |(number, brain)| {
        sim.seat(brain, |config| {
            let first = number % config.gateways.len();
            config.gateways.rotate_left(first);
        })
    };
    let seats: Vec<_> = brains.enumerate().map(seat).collect();
    sim.until("the players to join", |sim| {
        seats.iter().all(|seat| sim.client(*seat).view().pawn().is_some())
    });
    seats
}

pub fn run(Args { players, crowd, workers, gateways, seconds, seed }: Args) -> Result<Report> {
    ensure!(crowd <= players, "--crowd cannot be more than --players");
    let _quiet = tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new());
    let (workers, gateways) =
        (workers.unwrap_or(players.div_ceil(100)), gateways.unwrap_or(players.div_ceil(1000)));
    let side = (f64::from(workers) * CONTAINERS_A_WORKER).sqrt().ceil() as usize;
    let width = (f64::from(players) * SQUARE_METRES_A_PLAYER).sqrt();
    let world = WorldSpec::grid(side, width / side as f64);
    let middle = &world.containers[side / 2 * (side + 1)];

    // The crowd comes first, while only its container takes new players.
    let mut opening = world.clone();
    opening.containers.iter_mut().for_each(|container| container.spawn = container.id == middle.id);
    let starts = || Game::new(|scene, _, container| Spawn::new(Pawn::whole(), anywhere_in(scene, container)));
    let mut sim = Sim::new(Setup {
        seed,
        world: opening,
        workers: workers.into(),
        gateways: gateways.into(),
        game: Rc::new(move || nebula_arena::furnish(starts(), &Rules::default())),
        stopwatch: thread_time,
        ..Setup::default()
    });
    sim.run_ms(LINKS_LAPSE_MS);
    sim.network.client_to_gateway = Conditions::ms(25, 0);
    let mut random = Pcg64::seed_from_u64(seed);
    let mut fighter = |centre: DVec3, width: f64| Fighter {
        bounds: [-0.45, 0.45].map(|share| centre + share * width),
        goal: None,
        random: Pcg64::from_rng(&mut random),
    };
    let mut seats = admit(&mut sim, (0..crowd).map(|_| fighter(middle.center.into(), middle.size[0])));
    sim.desired().world = Some(world.clone());
    sim.run_ms(100);
    seats.extend(admit(&mut sim, (crowd..players).map(|_| fighter(DVec3::ZERO, width))));
    sim.run_ms(SETTLE_MS);

    let counters = [
        ("shots a second", "nebula_arena_shots_total"),
        ("hits a second", "nebula_arena_hits_total"),
        ("handovers a second", "nebula_handovers_total"),
        ("rows saved a second", "nebula_worker_saves_total"),
    ];
    let (before, _) = (counters.map(|(_, name)| sim.metric(name)), sim.take_usage());
    sim.run_ms(1000 * u64::from(seconds));
    let (usage, violations) = (sim.take_usage(), sim.violations());
    ensure!(
        violations.is_empty(),
        "the mesh broke {} rules, the first being {}",
        violations.len(),
        violations[0]
    );

    let mut heads = BTreeMap::<&str, usize>::new();
    for (pawn, ..) in sim.workers().flat_map(|worker| worker.owned()).filter(|(it, ..)| it.is::<Pawn>()) {
        *heads.entry(&pawn.container().id).or_default() += 1;
    }
    let (seconds, thousands) = (f64::from(seconds), f64::from(players) / 1000.0);
    let rate = |bytes: usize| bytes as f64 / seconds / 1e6;
    let spread = |processes: &[ProcessUsage], of: &dyn Fn(&ProcessUsage) -> f64| {
        let values = processes.iter().map(of);
        [values.clone().sum::<f64>() / processes.len() as f64, values.fold(0.0, f64::max)]
    };
    let (of_workers, of_gateways) = (|of| spread(&usage.workers, of), |of| spread(&usage.gateways, of));
    let cores = |it: &ProcessUsage| it.busy.as_secs_f64() / seconds;
    let each_process = vec![
        ("a worker's links to workers", of_workers(&|it| it.to_workers.len() as f64)),
        ("a worker's links to gateways", of_workers(&|it| it.to_gateways.len() as f64)),
        ("a worker to workers, MB/s", spread(&usage.workers, &|it| rate(it.to_workers.values().sum()))),
        ("a worker to its shadow, MB/s", spread(&usage.workers, &|it| rate(it.on_pipes))),
        ("a worker to gateways, MB/s", spread(&usage.workers, &|it| rate(it.to_gateways.values().sum()))),
        ("a worker's cores, without I/O", of_workers(&cores)),
        ("a gateway to workers, MB/s", spread(&usage.gateways, &|it| rate(it.to_workers.values().sum()))),
        ("a gateway to clients, MB/s", spread(&usage.gateways, &|it| rate(it.to_clients))),
        ("a gateway's cores, without I/O", of_gateways(&cores)),
    ];
    let counted = counters
        .iter()
        .zip(before)
        .map(|((label, name), before)| (*label, (sim.metric(name) - before) as f64 / seconds / thousands));
    let in_view: usize = seats.iter().map(|seat| sim.client(*seat).view().replicas().len()).sum();
    Ok(Report {
        players,
        workers,
        gateways,
        fullest_container: heads.into_values().max().unwrap_or(0),
        mean_in_view: in_view as f64 / f64::from(players),
        each_process,
        each_thousand_players: counted.collect(),
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { players, workers, gateways, fullest_container, mean_in_view, .. } = self;
        writeln!(f, "{players} players on {workers} workers and {gateways} gateways broke no rule")?;
        writeln!(
            f,
            "the fullest container has {fullest_container}, and a player sees {mean_in_view:.0} entities"
        )?;
        writeln!(f, "{:32}{:>9}{:>9}", "", "mean", "most")?;
        for (name, [mean, most]) in &self.each_process {
            writeln!(f, "{name:32}{mean:9.3}{most:9.3}")?;
        }
        write!(f, "for each 1,000 players:")?;
        self.each_thousand_players.iter().try_for_each(|(name, value)| write!(f, "\n{name:32}{value:9.0}"))
    }
}
