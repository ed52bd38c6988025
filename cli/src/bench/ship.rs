//! `bench ship`: a full ship crosses a seam at full speed, in the simulator, with every passenger predicting.

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use nebula::glam::{DVec3, Vec3};
use nebula::{EntityId, Game, Scene, Spawn};
use nebula_arena::prediction::{Flying, Walking};
use nebula_arena::{Crate, Helm, Input, JUMP, Pawn, Rules, Ship, USE};
use nebula_client::wire::Now;
use nebula_client::{Client, Event, Predictor};
use nebula_sim::{Brain, Conditions, Harness, Seat};
use nebula_world::World;
use serde::Serialize;

const PASSENGERS: usize = 40;
const CRATES: usize = 200;
/// A client corrects its pawn for a greater error, in metres.
const TOLERANCE: f64 = 0.001;

/// The ship needs 2 km to reach full speed, and has 3 km to the seam.
const WORLD: &str = r#"
apiVersion: nebula.mesh/v1alpha1
kind: World
spec:
  containers:
    - id: south
      center: [0, 0, -2000]
      size: [400, 400, 4000]
      spawn: true
      entities: [{sceneId: 1, name: ship, prefab: Ship, position: [0, 2, -1000], properties: {cargo: "200"}}]
    - {id: north, center: [0, 0, 2000], size: [400, 400, 4000]}
"#;

#[derive(clap::Args)]
pub struct Args {
    /// The round trip between the two workers
    #[arg(long, default_value_t = 40, value_name = "MS", value_parser = clap::value_parser!(u64).range(..=400))]
    link_rtt_ms: u64,
    /// Up to this much more for each datagram to or from a player, on top of 25 ms each way
    #[arg(long, default_value_t = 0, value_name = "MS", value_parser = clap::value_parser!(u64).range(..=100))]
    jitter_ms: u64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

/// Of the second before the seam and the second and a half after it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    link_rtt_ms: u64,
    /// At the seam, in metres a second.
    speed: f32,
    arrivals_prewarmed: u64,
    arrivals_late_or_cold: u64,
    /// From the first entity's arrival on the new worker to the last's.
    hydration_ms: f32,
    /// Passengers' predictions that were compared with the worker's state, and those that were corrected.
    predictions: usize,
    corrections: usize,
    worst_error_mm: f64,
    /// The pilot's prediction of the ship.
    worst_ship_error_mm: f64,
    /// How far any crate moved within the hold.
    worst_crate_shift_mm: f64,
    /// Ticks whose input came late, or whose report a passenger did not get.
    ticks_missed: u32,
    /// Entities that left a passenger's view.
    vanished: usize,
}

struct Passenger {
    number: u32,
    pawn: Predictor<Walking>,
    /// The pilot's.
    ship: Option<Predictor<Flying>>,
    helm: Helm,
    tally: Tally,
}

#[derive(Default)]
struct Tally {
    errors: Vec<f64>,
    worst_ship_error: f64,
    last_report: Option<u32>,
    ticks_missed: u32,
    vanished: usize,
}

impl Brain for Passenger {
    fn on_event(&mut self, _: Now, event: Event<'_>) {
        self.pawn.handle(&event);
        self.ship.iter_mut().for_each(|ship| ship.handle(&event));
        self.tally.vanished += usize::from(matches!(event, Event::Despawned(_)));
    }

    /// Paces and jumps in a place of its own: no client can predict what another player will do.
    fn think(&mut self, now: Now, client: &mut Client) {
        let use_helm = if self.ship.is_some() { USE } else { 0 };
        self.pawn.advance(now, client, |tick| {
            let beat = tick.wrapping_add(self.number * 7);
            let jump = if beat % 90 == 0 { JUMP } else { 0 };
            Input {
                move_z: if beat % 20 < 10 { 0.4 } else { -0.4 },
                buttons: jump | use_helm,
                ..Input::default()
            }
        });
        self.tally.errors.extend(self.pawn.verdicts().iter().map(|verdict| verdict.error));
        for verdict in self.pawn.verdicts() {
            let last = self.tally.last_report.replace(verdict.tick);
            let unreported = last.map_or(0, |last| verdict.tick.wrapping_sub(last).saturating_sub(1));
            self.tally.ticks_missed += unreported + u32::from(!verdict.had_input);
        }
        if let Some(ship) = &mut self.ship {
            ship.advance(now, client, |_| self.helm);
            let errors = ship.verdicts().iter().map(|verdict| verdict.error);
            self.tally.worst_ship_error = errors.fold(self.tally.worst_ship_error, f64::max);
        }
    }
}

/// Stands each new player in the stern, in rows of eight.
fn embark(scene: &mut Scene<'_>) -> Spawn<Pawn> {
    let number = scene.entities().filter(|entity| entity.is::<Pawn>()).count();
    let ship = scene.entities().find(|entity| entity.is::<Ship>()).expect("the world places a ship");
    let place = DVec3::new((number % 8) as f64 * 1.2 - 4.2, -1.1, (number / 8) as f64 * 1.9 - 9.0);
    Spawn::new(Pawn::whole(), place).aboard(ship.id())
}

fn board(game: &mut Harness, ship: EntityId) -> Vec<Seat<Passenger>> {
    let world: Arc<World> = game.sim.world().into();
    let seat = |number| {
        let pawn = Predictor::pawn(Walking::new(world.clone()));
        let ship = (number == 0).then(|| Predictor::vehicle(Flying::new(world.clone()), ship.0));
        game.sim
            .seat(Passenger { number, pawn, ship, helm: Helm::default(), tally: Tally::default() }, |_| {})
    };
    let seats: Vec<_> = (0..PASSENGERS as u32).map(seat).collect();
    game.until("everyone to see the whole ship", |game| {
        let sees_all =
            |seat: &Seat<_>| game.sim.client(*seat).view().replicas().len() == PASSENGERS + CRATES + 1;
        seats.iter().all(sees_all) && game.entity(ship).driver().is_some()
    });
    seats
}

pub fn run(Args { link_rtt_ms, jitter_ms, seed }: Args) -> Result<Report> {
    let _quiet = tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new());
    let arena = || nebula_arena::furnish(Game::new(|scene, _, _| embark(scene)), &Rules::default());
    let rig = Harness::of(arena).world_file(WORLD).seed(seed);
    let mut game = rig
        .between_workers(Conditions::ms(link_rtt_ms / 2, 0))
        .to_players(Conditions::ms(25, jitter_ms))
        .start();
    let ship = game.only::<Ship>();
    let seats = board(&mut game, ship);
    game.sim.brain_mut(seats[0]).helm = Helm { thrust: Vec3::Z, turn: 0.0, boost: true };
    game.until("the run-up", |game| game.position(ship).z > -1000.0);

    seats.iter().for_each(|seat| game.sim.brain_mut(*seat).tally = Tally::default());
    let stowage = |game: &Harness| -> Vec<DVec3> {
        game.all::<Crate>().iter().map(|it| game.position_in_space(it.id())).collect()
    };
    let (stowed, north) = (stowage(&game), game.sim.owner_of("north"));
    ensure!(north != game.sim.owner_of("south"), "both containers are on one worker");
    let arrivals = |game: &Harness, rung| game.sim.labelled("nebula_handover_arrivals_total", rung);
    let all_arrivals = |game: &Harness| ["prewarmed", "late", "cold"].map(|rung| arrivals(game, rung));

    game.until("the first arrival", |game| all_arrivals(game) != [0; 3]);
    let speed = game.entity(ship).velocity().length();
    let is_whole = |game: &Harness| all_arrivals(game).iter().sum::<u64>() > (PASSENGERS + CRATES) as u64;
    let hydration = game.until("the last arrival", is_whole);
    game.until("the run-out", |game| game.position(ship).z > 1500.0);
    ensure!(game.sim.worker_of(ship) == Some(&north), "the ship has not changed worker");
    ensure!(stowage(&game).len() == CRATES, "crates were lost");

    let tallies = || seats.iter().map(|seat| &game.sim.brain(*seat).tally);
    let errors = || tallies().flat_map(|tally| tally.errors.iter().copied());
    let shifts = stowed.iter().zip(stowage(&game)).map(|(before, after)| before.distance(after));
    let [arrivals_prewarmed, late, cold] = all_arrivals(&game);
    Ok(Report {
        link_rtt_ms,
        speed,
        arrivals_prewarmed,
        arrivals_late_or_cold: late + cold,
        hydration_ms: hydration * 1000.0,
        predictions: errors().count(),
        corrections: errors().filter(|error| *error > TOLERANCE).count(),
        worst_error_mm: errors().fold(0.0, f64::max) * 1000.0,
        worst_ship_error_mm: tallies().map(|tally| tally.worst_ship_error).fold(0.0, f64::max) * 1000.0,
        worst_crate_shift_mm: shifts.fold(0.0, f64::max) * 1000.0,
        ticks_missed: tallies().map(|tally| tally.ticks_missed).sum(),
        vanished: tallies().map(|tally| tally.vanished).sum(),
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { speed, link_rtt_ms, arrivals_prewarmed, arrivals_late_or_cold, hydration_ms, .. } = self;
        let Self { predictions, corrections, worst_error_mm, worst_ship_error_mm, .. } = self;
        let Self { worst_crate_shift_mm, vanished, ticks_missed, .. } = self;
        write!(
            f,
            "{PASSENGERS} passengers and {CRATES} crates crossed at {speed:.0} m/s, {link_rtt_ms} ms between workers\n\
             arrivals    {arrivals_prewarmed} pre-warmed, {arrivals_late_or_cold} late or cold, over {hydration_ms:.0} ms\n\
             passengers  {corrections} of {predictions} predictions corrected, worst error {worst_error_mm:.3} mm\n\
             ship        worst error of the pilot's prediction {worst_ship_error_mm:.3} mm\n\
             crates      moved by at most {worst_crate_shift_mm:.3} mm\n\
             views       {vanished} entities vanished; {ticks_missed} inputs or reports were missed"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_ship_crosses_at_full_speed_and_no_passenger_is_corrected() {
        let report = run(Args { link_rtt_ms: 40, jitter_ms: 0, seed: 1 }).unwrap();
        assert!(report.speed > 999.9 && report.predictions > PASSENGERS * 140, "{report}");
        assert_eq!((report.arrivals_prewarmed, report.arrivals_late_or_cold), (241, 0), "{report}");
        assert_eq!((report.corrections, report.vanished, report.ticks_missed), (0, 0, 0), "{report}");
        assert!(report.worst_crate_shift_mm < 10.0, "{report}");
    }
}
