//! A game whose entities follow the trace.

use std::cell::Cell;

use anyhow::Result;
use nebula::{Call, Context, Game, Prefab, Scene, Shape, Spawn, State, Tick, Value};
use nebula_trace::{Walk, Workload};

#[derive(clap::Args)]
#[group(id = "compare-worker")]
pub struct WorkerArgs {
    #[arg(long, env = "TRACE_CASE", value_parser = Workload::named)]
    case: Workload,
    #[arg(long, env = "TRACE_SEED")]
    trace_seed: u64,
    #[arg(long, env = "TRACE_KIND", default_value = "walker")]
    kind: Kind,
    /// This many entities and no players, in place of the case's
    #[arg(long, env = "TRACE_COUNT")]
    count: Option<usize>,
    /// The tick on which the trace starts, if no player is to say
    #[arg(long, env = "TRACE_START")]
    start: Option<u64>,
    #[command(flatten)]
    server: nebula::Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Walker,
    Solid,
    Sleeper,
}

/// Starts the trace on a tick.
#[derive(Value)]
pub struct Go(pub Tick);

impl Call for Go {
    const METHOD: &'static str = "Go";
}

struct Trace {
    walks: Vec<Walk>,
    start: Cell<Option<Tick>>,
}

#[inline]
fn walk<P: Prefab>(number: u32, cx: &mut Context<'_, P>) {
    let trace = cx.resource::<Trace>();
    let tick = trace.start.get().map_or(0, |start| (cx.tick() - start).max(0));
    let pose = trace.walks[number as usize].at(tick as u32);
    cx.set_position(pose.position.as_dvec3());
    cx.set_rotation(pose.rotation);
    cx.set_velocity(pose.velocity);
}

#[derive(Default, State)]
struct Walker {
    /// Its place in the trace.
    #[state(replicated)]
    number: u32,
}

impl Prefab for Walker {
    const ID: u16 = 0;
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        walk(self.number, cx);
    }
}

#[derive(Default, State)]
struct Solid {
    number: u32,
    sleeps: bool,
}

impl Prefab for Solid {
    const ID: u16 = 1;
    const SHAPE: &'static [Shape] = &[Shape::capsule(1.8, 0.4)];
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        if self.sleeps { cx.sleep() } else { walk(self.number, cx) }
    }
}

fn placed<P: Prefab>(state: P, scene: &Scene<'_>, number: u32) -> Spawn<P> {
    Spawn::new(state, scene.resource::<Trace>().walks[number as usize].at(0).position.as_dvec3())
}

/// A player is named by its number.
pub fn run_worker(WorkerArgs { case, trace_seed, kind, count, start, server }: WorkerArgs) -> Result<()> {
    let case = count.map_or(case, |entities| Workload { entities, clients: 0, ..case });
    let game = Game::new(|scene, player, _| {
        let number = player.name.parse().unwrap_or_default();
        placed(Walker { number }, scene, number)
    });
    let game = game
        .prefab::<Solid>()
        .resource(Trace { walks: case.walks(trace_seed), start: Cell::new(start.map(Tick)) })
        .on_seed(move |scene, container| {
            let is_first = container.id == scene.containers()[0].id;
            for number in (case.clients as u32..case.entities as u32).filter(|_| is_first) {
                match kind {
                    Kind::Walker => scene.spawn(placed(Walker { number }, scene, number)),
                    _ => scene.spawn(placed(
                        Solid { number, sleeps: matches!(kind, Kind::Sleeper) },
                        scene,
                        number,
                    )),
                };
            }
        })
        .on_arrival(|_| nebula::Admission::Admit)
        .on_call(|_: &mut Walker, cx, Go(start)| cx.resource::<Trace>().start.set(Some(start)));
    nebula::run(game, server)
}
