//! A storm over a world that grows. Two players pace through a portal, one keeps leaving its own for ground far away,
//! and one stays in a scope that it asked for. So scopes and chunks are always being retired and brought back.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use nebula::{Access, Call, Context, EntityRef, Game, Prefab, Spawn, State};
use nebula_client::View;
use nebula_sim::game::{Command, Order, encode};
use nebula_sim::{Player, Setup, Sim};

use nebula_world::{parse_world, scope_id};

use super::owned;
use super::storm::Storm;
use crate::support::*;

/// The gate is at x = 10 on both sides, so that a route through it is a straight line.
const WORLD: &str = "
apiVersion: nebula.mesh/v1alpha1
kind: World
metadata: {name: frontier}
spec:
  containers:
    - {id: west, center: [-2, 0, 0], size: [12, 20, 20], spawn: true}
    - id: east
      center: [10, 0, 0]
      size: [12, 20, 20]
      portals:
        - id: gate
          center: [0, 0, 0]
          rotation: [0, 90, 0]
          size: [16, 10]
          to: {template: den, center: [10, 0, 0], rotation: [0, 90, 0]}
  landscape: {chunkSize: 400, retireAfterSeconds: 1}
  scopeTemplates:
    - id: den
      retireAfterSeconds: 1
      parts:
        - {id: hall, center: [10, 0, 0], size: [20, 20, 20], spawn: true}
        - {id: vault, center: [30, 0, 0], size: [20, 20, 20]}
    - {id: cell, retireAfterSeconds: 1, parts: [{id: hall, center: [10, 0, 0], size: [20, 20, 20]}]}
";
const PARTIES: [&str; 4] = ["red", "red", "blue", "home"];
const WANDERER: usize = 2;
const HERMIT: usize = 3;

/// Each runtime container is seeded with one, once in the life of the world.
#[derive(Default, State)]
struct Cairn {
    #[state(persistent)]
    age: u64,
}

impl Prefab for Cairn {
    const ID: u16 = 20;
    type Input = ();

    fn tick(&mut self, _: &mut Context<'_, Self>) {
        self.age += 1;
    }
}

fn game() -> Game {
    nebula_sim::game::game(0)
        .prefab::<Cairn>()
        .on_seed(|scene, container| {
            if !["west", "east"].contains(&container.id.as_str()) {
                scene.spawn(Spawn::new(Cairn::default(), container.frame.origin));
            }
        })
        .on_portal(|visitor| visitor.player.map_or(Access::Shut, |player| Access::Enter(player.name.clone())))
}

/// As a matchmaker does.
fn activate(sim: &mut Sim, key: &str) {
    let now = sim.now.mono;
    if sim.has_control_plane() {
        let _ = sim.ledger().activate_scope(now, key);
    }
}

fn send_wanderer(sim: &mut Sim, x: f64, z: f64) {
    let client = &mut sim.players[WANDERER].client;
    if let Some(pawn) = client.view().pawn().map(|pawn| pawn.net_id) {
        let order = encode(&Order::Teleport.at(at(x, z)));
        let _ = client.call(pawn, Command::BEHAVIOR, Command::METHOD, &order);
    }
}

/// A player who has been told of a scope that is neither its party's nor, if it may go there, the public world.
fn leak(sim: &Sim) -> Option<String> {
    sim.players.iter().zip(PARTIES).find_map(|(player, party)| {
        let view = player.client.view();
        let is_allowed = |scope| {
            scope == 0 && party != "home"
                || view.scope_key(scope).split_once('/').is_some_and(|(_, key)| key == party)
        };
        let rows = view.containers().map(|(_, row)| row.scope());
        let mut scopes = rows.chain(view.replicas().filter_map(|it| Some(view.pose(it)?.scope)));
        scopes
            .find(|scope| !is_allowed(*scope))
            .map(|it| format!("{party} was told of {:?}", view.scope_key(it)))
    })
}

fn ailment_of_player(sim: &Sim, player: &Player) -> Option<String> {
    let (view, status) = (player.client.view(), player.client.join_status());
    let is_current = player.sighting.as_ref().is_some_and(|it| (sim.tick() - it.tick).abs() < 10);
    let Some(own) = player.position().filter(|_| is_current) else {
        return Some(format!("is not playing: {status:?}"));
    };
    let is_near =
        |it: &EntityRef<'_>| scope_id(it.scope()) == view.scope() && it.position().distance(own) < 100.0;
    if let Some(unseen) = owned(sim).filter(is_near).find(|it| view.replica(it.id().0).is_none()) {
        return Some(format!("does not see {:?}", unseen.id()));
    }
    let phantom = view.replicas().find(|it| owned(sim).all(|entity| entity.id().0 != it.net_id));
    let has_new_pawn = sim.double_faults() == 0 && player.pawn_changes > 0;
    phantom
        .map(|it| format!("sees the phantom {}", it.net_id))
        .or(has_new_pawn.then(|| "has a new pawn".into()))
}

fn ailment(sim: &Sim) -> Option<String> {
    let pawns = owned(sim).filter(|it| it.owner().is_some()).count();
    let has_way = |view: &View| view.apertures(view.scope()).any(|way| way.is_open());
    if pawns != PARTIES.len() {
        return Some(format!("there are {pawns} pawns"));
    } else if !sim.players[..WANDERER].iter().all(|player| has_way(player.client.view())) {
        return Some("the gate is shut".into());
    } else if sim.rows().scopes.len() < 4 {
        return Some(format!("the scopes are {:?}", sim.rows().scopes));
    }
    let places = sim.rows().leases.values().filter_map(|row| Some((row, row.runtime.as_ref()?)));
    let mut cairns = places.map(|(row, spec)| {
        let is_here = |it: &EntityRef<'_>| {
            it.is::<Cairn>() && it.scope() == spec.scope && it.container().id == spec.name()
        };
        (row, owned(sim).filter(is_here).count())
    });
    let place = cairns.find(|(row, cairns)| *cairns != 1 || row.retiring || !row.seeded);
    place.map(|(row, cairns)| format!("{cairns} cairns in {row:?}")).or_else(|| {
        let mut ailments = sim.players.iter().map(|player| ailment_of_player(sim, player)).enumerate();
        ailments.find_map(|(number, ailment)| Some(format!("player {number} {}", ailment?)))
    })
}

pub fn travel(seed: u64) -> Result<Sim, String> {
    let mut storm = Storm::gather(Setup {
        seed,
        world: parse_world(WORLD).unwrap(),
        game: Rc::new(game),
        ..Setup::default()
    });
    // Each of two histories would have seeded a place once.
    storm.has_branches = false;
    activate(&mut storm.sim, "cell/home");
    for (number, party) in PARTIES.into_iter().enumerate() {
        storm.sim.add_player(|config| {
            config.name = party.into();
            config.compact_state = (seed + number as u64).is_multiple_of(2);
            config.scope_key = if number == HERMIT { "cell/home".into() } else { String::new() };
        });
    }
    storm.sim.join(0);
    for (lane, player) in storm.sim.players[..WANDERER].iter_mut().enumerate() {
        player.route = vec![at(13.0, lane as f64), at(if lane == 0 { 7.0 } else { 1.0 }, lane as f64)];
    }

    let (first_leak, is_over) = (Rc::new(RefCell::new(None)), Rc::new(Cell::new(false)));
    let (found, rests, mut turns) = (first_leak.clone(), is_over.clone(), 0..);
    storm.chore = Box::new(move |sim| {
        let hundredths = turns.next().expect("it has no end");
        if found.borrow().is_none() {
            *found.borrow_mut() = leak(sim).map(|it| format!("{it} on {:?}", sim.tick()));
        }
        match (hundredths % 500, rests.get()) {
            (0, false) => send_wanderer(sim, 5.0, 5.0),
            (100, _) => send_wanderer(sim, -1000.0, 200.0),
            _ => {}
        }
        if hundredths % 25 == 0 {
            activate(sim, "cell/home");
            if rests.get() || hundredths % 150 == 0 {
                activate(sim, "den/idle");
            }
            if rests.get() {
                activate(sim, "den/blue");
            }
        }
    });
    storm.rage();
    is_over.set(true);
    storm.heal(ailment)?;
    first_leak.take().map_or(Ok(storm.sim), Err)
}
