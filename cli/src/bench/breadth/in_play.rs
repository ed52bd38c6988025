//! The features that a game uses through the SDK, timed in the simulator on two workers and a gateway.
//!
//! The world grows with its population, so each player sees as much at every size. The time is that of the workers,
//! their shadows, the gateway and the control plane, and not that of the clients.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::{Result, ensure};
use nebula::glam::{Quat, Vec3};
use nebula::{Call, Context, EntityId, Game, Map, Prefab, Shape, Spawn, State, TICK_SECONDS, Value};
use nebula_client::{Client, Event};
use nebula_gateway::Options;
use nebula_sim::{Brain, Setup, Sim};
use nebula_wire::Now;
use nebula_world::WorldSpec;

use super::Feature;
use crate::bench::scale::{SQUARE_METRES_A_PLAYER, admit, anywhere_in};
use crate::bench::spending::thread_time;

const PER_CONTAINER: u32 = 12;
const ENTITIES_A_WATCHER: u32 = 100;
/// The share of ticks on which an entity or a client uses the feature.
const CHANCE: f32 = 0.1;
const WINDOW_MS: u64 = 2000;
const WALKING_SPEED: f32 = 20.0;
const REWIND_TICKS: u64 = 10;

/// What the benchmark, the game and the clients share.
#[derive(Default)]
struct Script {
    /// None while the world fills.
    feature: Cell<Option<Feature>>,
    begun: Cell<u64>,
    /// Effects that reached a client or another entity.
    felt: Cell<u64>,
}

impl Script {
    fn feel(&self) {
        self.felt.update(|count| count + 1);
    }
}

#[derive(Value)]
struct Poke;

impl Call for Poke {
    const METHOD: &'static str = "Poke";
}

#[derive(Default, State)]
struct Watcher;

impl Prefab for Watcher {
    const ID: u16 = 0;
    type Input = ();

    fn tick(&mut self, _: &mut Context<'_, Self>) {}
}

#[derive(Default, State)]
struct Thing {
    #[state(replicated)]
    count: u32,
    #[state(replicated)]
    stock: Map<u32, u32>,
    /// The one that it calls and shoots at.
    partner: Option<EntityId>,
}

impl Prefab for Thing {
    const ID: u16 = 1;
    const SHAPE: &'static [Shape] = &[Shape::capsule(1.8, 0.4)];
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        let (script, position) = (cx.resource::<Rc<Script>>(), cx.me().position());
        let Some(feature) = script.feature.get() else { return };
        match (feature, self.partner) {
            (Feature::Handovers, _) => return walk(cx),
            (Feature::Maps, _) => {
                let key = (cx.random() * self.stock.len() as f32) as u32;
                self.stock.insert(key, cx.tick().0 as u32);
            }
            _ if cx.random() >= CHANCE => return,
            (Feature::Spawns, _) => {
                cx.spawn(Spawn::new(Self::default(), position));
                cx.despawn();
            }
            (Feature::Variables, _) => self.count += 1,
            (Feature::CallsToClients, _) => cx.tell_all(&Poke),
            (Feature::CallsBetweenEntities, Some(partner)) => cx.send(partner, &Poke),
            (Feature::Rewinds, Some(partner)) => {
                let Some(target) = cx.get(partner).map(|partner| partner.position()) else { return };
                cx.shoot(position, target - position, 100.0, (cx.tick().0 - REWIND_TICKS) as u32, &Poke);
            }
            _ => return,
        }
        script.begun.update(|count| count + 1);
    }
}

/// Straight on, and back at the edge of the world.
fn walk(cx: &mut Context<'_, Thing>) {
    let (position, mut velocity) = (cx.me().position(), cx.me().velocity());
    let ahead = position + (velocity * TICK_SECONDS).as_dvec3();
    if velocity == Vec3::ZERO {
        velocity = Quat::from_rotation_y(cx.random() * std::f32::consts::TAU) * Vec3::X * WALKING_SPEED;
    } else if cx.me().container().distance(ahead) > 0.0 && cx.container_at(ahead).distance(ahead) > 0.0 {
        velocity = -velocity;
    }
    cx.set_velocity(velocity);
    cx.set_position(position + (velocity * TICK_SECONDS).as_dvec3());
}

/// Each container starts with `things`, whose maps have `keys`.
fn game(script: Rc<Script>, things: u32, keys: u32) -> Game {
    Game::new(|scene, _, container| Spawn::new(Watcher, anywhere_in(scene, container)))
        .resource(script)
        .on_call(|_: &mut Watcher, cx, Poke| cx.resource::<Rc<Script>>().feel())
        .on_message(|_: &mut Thing, cx, Poke| cx.resource::<Rc<Script>>().feel())
        .on_hit(|_: &mut Thing, cx, Poke, _| cx.resource::<Rc<Script>>().feel())
        .on_seed(move |scene, container| {
            (0..things).fold(None, |partner, _| {
                let thing = Thing { count: 0, stock: (0..keys).map(|key| (key, 0)).collect(), partner };
                let position = anywhere_in(scene, container);
                Some(scene.spawn(Spawn::new(thing, position)))
            });
        })
}

struct Hands(Rc<Script>);

impl Brain for Hands {
    fn on_event(&mut self, _: Now, event: Event<'_>) {
        if let Event::Spawned(_) | Event::VarsChanged(_) | Event::MapsChanged(_) | Event::Rpc { .. } = event {
            self.0.feel();
        }
    }

    fn think(&mut self, now: Now, client: &mut Client) {
        let is_due = client.next_input_at().is_some_and(|at| at <= now.mono);
        client.send_inputs(now, |_, _| {});
        let pawn = client.view().pawn().map(|pawn| pawn.net_id);
        if let (Some(pawn), true, Some(Feature::CallsFromClients)) = (pawn, is_due, self.0.feature.get()) {
            let sent = client.call(pawn, Poke::BEHAVIOR, Poke::METHOD, &[]);
            self.0.begun.update(|count| count + u64::from(sent.is_ok()));
        }
    }
}

pub fn seconds_each(feature: Feature, size: u32, seed: u64) -> Result<f64> {
    let (players, things, keys) = match feature {
        Feature::Joins | Feature::CallsFromClients => (size, 0, 0),
        Feature::Maps => (1, PER_CONTAINER, size),
        _ => (size.div_ceil(ENTITIES_A_WATCHER), size, 0),
    };
    let population = f64::from(players.max(things));
    let side = (population / f64::from(PER_CONTAINER)).sqrt().round().max(2.0) as usize;
    let world = WorldSpec::grid(side, (population * SQUARE_METRES_A_PLAYER).sqrt() / side as f64);
    let (script, each) = (Rc::new(Script::default()), things.div_ceil((side * side) as u32));
    let shared = script.clone();
    let game = Rc::new(move || game(shared.clone(), each, keys));
    let gateways = players.div_ceil(Options::default().max_clients.into()) as usize;
    let mut sim = Sim::new(Setup {
        seed,
        world: world.clone(),
        game,
        gateways,
        stopwatch: thread_time,
        ..Setup::default()
    });
    // Like a chessboard, so that there is as much seam for each entity at every size.
    let deal = |sim: &mut Sim, first: usize| {
        let workers = sim.worker_ids();
        for (place, container) in world.containers.iter().enumerate() {
            sim.ledger()
                .move_container(&container.id, &workers[(first + place / side + place % side) % 2])?;
        }
        anyhow::Ok(sim.until("the moves", Sim::is_settled))
    };
    deal(&mut sim, 0)?;
    sim.until("the shadows", Sim::is_protected);

    let (began, _) = (sim.now.mono, sim.take_usage());
    let seats = admit(&mut sim, (0..players).map(|_| Hands(script.clone())));
    let (joining, joining_seconds) = (sim.take_usage().busy(), (sim.now.mono - began).as_secs_f64());
    sim.run_ms(1000);
    let at_rest = sim.take_usage().busy().as_secs_f64();
    if feature == Feature::Joins {
        // A gateway admits at a fixed pace, so half the players were already at play for that time.
        return Ok((joining.as_secs_f64() - at_rest * joining_seconds / 2.0) / f64::from(players));
    } else if feature == Feature::Maps {
        sim.until("the maps to arrive", |sim| sim.client(seats[0]).view().replicas().len() > things as usize);
    }
    let handovers = sim.metric("nebula_handovers_total");
    script.feature.set(Some(feature));
    script.felt.set(0);
    sim.take_usage();
    let mut background = 0.0;
    match feature {
        // Moves too go at a fixed pace, and the entities tick meanwhile.
        Feature::Moves => background = at_rest * deal(&mut sim, 1)?.as_secs_f64(),
        _ => sim.run_ms(WINDOW_MS),
    }
    let (busy, handovers) = (sim.take_usage().busy(), sim.metric("nebula_handovers_total") - handovers);

    let (begun, felt) = match feature {
        Feature::Handovers | Feature::Moves => (handovers, handovers),
        _ => (script.begun.get(), script.felt.get()),
    };
    // Not every entity has a player near it.
    ensure!(felt > begun / 4, "only {felt} of {begun} had an effect");
    ensure!(sim.violations().is_empty(), "the mesh broke a rule: {}", sim.violations()[0]);
    Ok((busy.as_secs_f64() - background) / begun as f64)
}
