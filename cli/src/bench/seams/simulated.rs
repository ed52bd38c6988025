//! One run in the simulator.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nebula_sim::{Conditions, Setup, Sim};
use prometheus::TextEncoder;

use super::fighter::{Fighter, LINE};
use super::history::History;
use super::report::{COOL_DOWN, Run, WARM_UP, is_over};
use super::{Args, Scenario, field};

pub fn play(args: &Args, scenario: Scenario) -> Run {
    // What simulated services log is of no use here.
    let _quiet = tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new());
    let (history, started) = (Arc::new(Mutex::new(History::default())), Cell::new(0));
    let shared = history.clone();
    let game = move || {
        let (history, worker) = (shared.clone(), started.replace(started.get() + 1));
        field::game(Arc::new(move |report| {
            history.lock().expect("nothing panics with it").note(worker, report.into())
        }))
    };
    let mut sim = Sim::new(Setup {
        seed: args.seed,
        world: field::spec(args.squads),
        workers: if scenario.round_trip_ms.is_some() { 2 } else { 1 },
        game: Rc::new(game),
        safeguards: scenario.safeguards(),
        ..Setup::default()
    });
    sim.network.between_workers = Conditions::ms(scenario.round_trip_ms.unwrap_or(0) / 2, 0);
    sim.network.client_to_gateway = LINE;

    let world = field::world(args.squads);
    let seats: Vec<_> = (0..usize::from(args.squads) * field::SQUAD)
        .map(|number| {
            sim.seat(Fighter::new(number, args.seed, world.clone()), |it| it.name = number.to_string())
        })
        .collect();
    let crossings = |sim: &Sim| seats.iter().map(|seat| sim.brain(*seat).crossings).sum::<usize>();
    let pass = |sim: &mut Sim, time: Duration| sim.run_ms(time.as_millis() as u64);
    pass(&mut sim, WARM_UP);
    let (first, before) = (sim.tick(), crossings(&sim));
    while !is_over(args, crossings(&sim) - before, sim.tick() - first) {
        pass(&mut sim, Duration::from_millis(250));
    }
    let during = first.0..sim.tick().0;
    pass(&mut sim, COOL_DOWN);

    let page = |registry: &prometheus::Registry| {
        TextEncoder.encode_to_string(&registry.gather()).unwrap_or_default()
    };
    let pages: String = sim.registries().map(page).collect();
    let notes: Vec<_> = seats.iter().map(|seat| std::mem::take(&mut sim.brain_mut(*seat).notes)).collect();
    let history = std::mem::take(&mut *history.lock().expect("nothing panics with it"));
    Run::new(scenario, during, history, &notes, &pages)
}
