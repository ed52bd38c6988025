//! `bench plan`: the planner on a large world of uneven cost.

use std::fmt;
use std::net::Ipv4Addr;

use anyhow::Result;
use nebula_api::{FromLedger, LeaseRow, LeaseState, LinkEvent, Snapshot, WorkerRow};
use nebula_operator::resources::ContainerLeaseSpec;
use nebula_operator::{Desired, Instance, Orchestrator, Phase};
use nebula_planner::{Balance, Goal, Map, Owner, Placement, Planner, Problem, Worker};
use nebula_wire::Now;
use nebula_world::{ContainerSpec, World, WorldSpec};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde::Serialize;

/// Each pass is timed this often, and the median is reported.
const REPEATS: usize = 11;

#[derive(clap::Args)]
pub struct Args {
    /// The world is a square of this many containers a side
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u8).range(1..=254))]
    side: u8,
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u16).range(2..=10_000))]
    workers: u16,
    /// The standard deviation of the logarithm of a container's cost
    #[arg(long, default_value_t = 1.0)]
    sigma: f64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    containers: usize,
    edges: usize,
    passes: Vec<Pass>,
    /// A whole step of the operator, from the ledger's rows to its actions, with the planner in the middle.
    operator_first_placement_ms: f64,
    operator_at_rest_ms: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Pass {
    case: &'static str,
    ms: f64,
    /// The heaviest worker, over the larger of the mean and the biggest container.
    heaviest_over_ideal: f64,
    moves: usize,
    cut_edges: usize,
    mean_links: f64,
    /// For each worker, how many others it borders.
    links: Vec<usize>,
}

pub fn run(args: Args) -> Result<Report> {
    anyhow::ensure!((0.0..=5.0).contains(&args.sigma), "--sigma must be from 0 to 5");
    let spec = WorldSpec::grid(args.side.into(), 40.0);
    let world = World::new(&spec)?;
    let map = Map::new(&world);
    let mut random = Pcg64::seed_from_u64(args.seed);
    let mut log_normal = |sigma: f64| {
        let (radius, turn): (f64, f64) = (1.0 - random.random::<f64>(), random.random());
        (sigma * (-2.0 * radius.ln()).sqrt() * (turn * std::f64::consts::TAU).cos()).exp()
    };
    let containers = (0..world.containers().len() as u16).map(|container| Placement {
        container,
        cost_ms: 0.2 * log_normal(args.sigma),
        ..Placement::default()
    });
    let workers = usize::from(args.workers);
    let grown = workers + workers.div_ceil(10);
    let mut problem = Problem {
        sites: Vec::new(),
        containers: containers.collect(),
        workers: vec![Worker::default(); grown],
        crossings: Vec::new(),
    };

    let mut passes = vec![pass("first placement", &map, &mut problem, workers)];
    passes.push(pass("nothing changed", &map, &mut problem, workers));
    problem.containers.iter_mut().for_each(|placement| placement.cost_ms *= log_normal(0.2));
    passes.push(pass("costs drift by 20%", &map, &mut problem, workers));
    problem.containers.iter_mut().for_each(|placement| placement.cost_ms = 0.2 * log_normal(args.sigma));
    passes.push(pass("all costs drawn anew", &map, &mut problem, workers));
    passes.push(pass("10% more workers", &map, &mut problem, grown));
    passes.push(pass("back again", &map, &mut problem, workers));

    let containers = problem.containers.len();
    Ok(Report {
        containers,
        edges: map.cut(&vec![0; containers], 1).edges,
        passes,
        operator_first_placement_ms: operator_step(&spec, args.workers, |_| None),
        operator_at_rest_ms: operator_step(&spec, args.workers, |at| Some(at * workers / containers)),
    })
}

/// Milliseconds that `work` takes, and its result, from the run in the middle.
fn median<S, T>(mut prepare: impl FnMut() -> S, work: impl Fn(&mut S) -> T) -> (f64, T) {
    let timed = |_| {
        let mut state = prepare();
        let start = Now::real().mono;
        let result = work(&mut state);
        (Now::real().mono - start, result)
    };
    let mut runs: Vec<_> = (0..REPEATS).map(timed).collect();
    runs.sort_by_key(|run| run.0);
    let (time, result) = runs.swap_remove(REPEATS / 2);
    (time.as_secs_f64() * 1000.0, result)
}

/// In milliseconds.
pub fn operator_step(world: &WorldSpec, workers: u16, owner_of: impl Fn(usize) -> Option<usize>) -> f64 {
    let name = |worker: usize| format!("default-{worker:05}");
    let worker = |index: u16| WorkerRow {
        id: name(index.into()),
        incarnation: 1,
        index: index + 1,
        pool: "default".into(),
        node: None,
        udp: (Ipv4Addr::LOCALHOST, 7100).into(),
        ready: true,
        draining: false,
        at_capacity: false,
        wide_entities: false,
        incompatible: None,
        care: Default::default(),
    };
    let lease = |(at, container): (usize, &ContainerSpec)| LeaseRow {
        container: container.id.clone(),
        owner: owner_of(at).map(name),
        target: None,
        epoch: owner_of(at).is_some().into(),
        state: if owner_of(at).is_some() { LeaseState::Active } else { LeaseState::Orphaned },
        seeded: owner_of(at).is_some(),
        reason: String::new(),
        manual: false,
        quarantined: false,
        runtime: None,
        retiring: false,
    };
    let snapshot = Snapshot {
        world: Some(world.clone().into()),
        workers: (0..workers).map(worker).collect(),
        leases: world.containers.iter().enumerate().map(lease).collect(),
        ..Snapshot::default()
    };
    let instance = |row: &WorkerRow| {
        let (id, pool) = (row.id.clone(), row.pool.clone());
        Instance { id, pool, revision: String::new(), phase: Phase::Running, problem: None }
    };
    let instances: Vec<_> = snapshot.workers.iter().map(instance).collect();
    let mut desired = Desired::new(world.clone(), workers.into(), 0);
    let leases = world
        .containers
        .iter()
        .map(|container| (container.id.clone(), ContainerLeaseSpec::new(&container.id)));
    desired.leases = leases.collect();

    let now = Now::real().mono;
    let leading = || {
        let mut operator = Orchestrator::new("bench", 0);
        operator.handle(now, LinkEvent::Up);
        operator.step(now, &desired, &instances);
        operator.handle(now, LinkEvent::Message(FromLedger::Snapshot(snapshot.clone())));
        operator.handle(now, LinkEvent::Message(FromLedger::Leading));
        operator
    };
    median(leading, |operator| operator.step(now, &desired, &instances)).0
}

/// Times a pass, from building the graph to the list of moves, and then makes the moves.
fn pass(case: &'static str, map: &Map, problem: &mut Problem, workers: usize) -> Pass {
    let goal = Goal { workers, balance: Balance::Even, roll: false };
    let (ms, plan) = median(|| (), |()| Planner::new(map, problem).place(goal));
    for step in &plan.moves {
        problem.containers[usize::from(step.container)].owner = Owner::Worker(step.to);
    }
    let owner = |placement: &Placement| match placement.owner {
        Owner::Worker(worker) => worker,
        Owner::Nobody | Owner::Foreign => unreachable!("a pool with workers leaves nothing unplaced"),
    };
    let mut cut = map.cut(&problem.containers.iter().map(owner).collect::<Vec<_>>(), problem.workers.len());
    let mut loads = plan.loads_ms.iter();
    cut.links.retain(|_| loads.next().is_some_and(|load| *load > 0.0));
    let costs = || problem.containers.iter().map(|placement| placement.cost_ms);
    Pass {
        case,
        ms,
        heaviest_over_ideal: plan.heaviest_ms()
            / costs().fold(costs().sum::<f64>() / workers as f64, f64::max),
        moves: plan.moves.len(),
        cut_edges: cut.cut_edges,
        mean_links: cut.links.iter().sum::<usize>() as f64 / cut.links.len() as f64,
        links: cut.links,
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} containers, {} edges", self.containers, self.edges)?;
        write!(f, "{:22}    ms  heaviest/ideal   moves  cut edges  links a worker (mean, most)", "case")?;
        for Pass { case, ms, heaviest_over_ideal, moves, cut_edges, mean_links, links } in &self.passes {
            let most = links.iter().max().unwrap_or(&0);
            write!(
                f,
                "\n{case:22}{ms:6.1}{heaviest_over_ideal:16.3}{moves:8}{cut_edges:11}  {mean_links:.1}, {most}"
            )?;
        }
        let (first, rest) = (self.operator_first_placement_ms, self.operator_at_rest_ms);
        write!(
            f,
            "\na whole step of the operator: {first:.1} ms for the first placement, {rest:.1} ms at rest"
        )
    }
}
