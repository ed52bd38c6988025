//! A game whose entities follow the trace.

use std::cell::Cell;

use anyhow::Result;
use nebula::{Call, Context, Game, Prefab, Spawn, State, Tick, Value};
use nebula_trace::{Walk, Workload};

#[derive(clap::Args)]
#[group(id = "compare-worker")]
pub struct WorkerArgs {
    #[arg(long, env = "TRACE_CASE", value_parser = Workload::named)]
    case: Workload,
    #[arg(long, env = "TRACE_SEED")]
    trace_seed: u64,
    #[command(flatten)]
    server: nebula::Args,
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
        let trace = cx.resource::<Trace>();
        let tick = trace.start.get().map_or(0, |start| (cx.tick() - start).max(0));
        let pose = trace.walks[self.number as usize].at(tick as u32);
        cx.set_position(pose.position.as_dvec3());
        cx.set_rotation(pose.rotation);
        cx.set_velocity(pose.velocity);
    }
}

fn spawn(trace: &Trace, number: usize) -> Spawn<Walker> {
    Spawn::new(Walker { number: number as u32 }, trace.walks[number].at(0).position.as_dvec3())
}

/// A player is named by its number.
pub fn run_worker(WorkerArgs { case, trace_seed, server }: WorkerArgs) -> Result<()> {
    let game = Game::new(|scene, player, _| spawn(scene.resource(), player.name.parse().unwrap_or_default()))
        .resource(Trace { walks: case.walks(trace_seed), start: Cell::new(None) })
        .on_seed(move |scene, _| {
            (case.clients..case.entities).for_each(|it| _ = scene.spawn(spawn(scene.resource(), it)))
        })
        .on_arrival(|_| nebula::Admission::Admit)
        .on_call(|_: &mut Walker, cx, Go(start)| cx.resource::<Trace>().start.set(Some(start)));
    nebula::run(game, server)
}
