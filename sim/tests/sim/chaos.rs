//! Every fault that the simulator has, at random and overlapping. Then the mesh is healed, and must recover.
//!
//! `SIM_SEEDS=N` runs N seeds, and `SIM_SEEDS=A..B` a range. `SIM_SEED=N` replays one, with the logs that `RUST_LOG` asks for.

mod storm;
mod travel;

use std::collections::BTreeMap;
use std::rc::Rc;

use nebula::{EntityRef, Safeguards};
use nebula_api::{ToLedger, WorkerRegistration};
use nebula_client::Replica;
use nebula_sim::game::Walker;
use nebula_sim::{Conditions, Player, RawClient, Setup, Sim};
use nebula_transport::Delivery;
use nebula_wire::Message;
use nebula_world::WorldSpec;
use tracing_subscriber::EnvFilter;

use self::storm::Storm;
use crate::market::{self, Books, GOODS_A_STALL, STALLS_A_ROOM, Stall};
use crate::support::*;

const PLAYERS: usize = 4;
const WALKERS: usize = 16;

fn owned(sim: &Sim) -> impl Iterator<Item = EntityRef<'_>> {
    sim.workers().flat_map(|worker| worker.owned()).map(|(entity, ..)| entity)
}

fn ailment_of_play(sim: &Sim) -> Option<String> {
    let (walkers, all) = (owned(sim).filter(EntityRef::is::<Walker>).count(), owned(sim).count());
    let is_playing = |player: &Player| {
        let is_current = player.sighting.as_ref().is_some_and(|it| (sim.tick() - it.tick).abs() < 10);
        is_current && player.client.view().replicas().len() == all
    };
    let is_intact = sim.double_faults() == 0;
    if all - walkers != PLAYERS || is_intact && walkers != WALKERS {
        let pawns = Vec::from_iter(owned(sim).filter_map(|it| Some((it.id().0, it.owner()?.0))));
        Some(format!("there are {walkers} walkers, and the pawns {pawns:?}"))
    } else if let Some(player) = sim.players.iter().find(|player| !is_playing(player)) {
        let (seen, status) = (player.client.view().replicas().len(), player.client.join_status());
        let is_phantom = |it: &&Replica| owned(sim).all(|entity| entity.id().0 != it.net_id);
        let phantoms = player.client.view().replicas().filter(is_phantom);
        let phantoms = Vec::from_iter(phantoms.map(|it| (it.net_id, it.worker_index, it.epoch)));
        Some(format!("a player sees {seen} of {all}, with the phantoms {phantoms:?}: {status:?}"))
    } else {
        let has_new_pawn = sim.players.iter().any(|player| player.pawn_changes > 0);
        (is_intact && has_new_pawn).then(|| "a player has a new pawn".into())
    }
}

/// Players and walkers keep crossing between four containers.
fn play(seed: u64, safeguards: Safeguards, weaken: fn(&mut Sim)) -> Result<Sim, String> {
    let setup = Setup { seed, world: WorldSpec::grid(2, 15.0), safeguards, ..Setup::default() };
    let mut storm = Storm::gather(setup.with_walkers(WALKERS as u32 / 4));
    weaken(&mut storm.sim);
    (0..PLAYERS).for_each(|number| _ = storm.sim.add_player(|config| config.compact_state = number % 2 == 0));
    storm.sim.join(0);
    storm.sim.players.iter_mut().enumerate().for_each(|(lane, player)| player.route = shuttle(lane));
    storm.rage();
    storm.heal(ailment_of_play).map(|()| storm.sim)
}

/// Stalls on both sides of a seam keep selling each other numbered goods.
fn trade(seed: u64, weaken: fn(&mut Sim)) -> Result<Sim, String> {
    let books = Rc::new(Books::default());
    let game = Rc::new({
        let books = books.clone();
        move || market::game(books.clone())
    });
    let mut storm = Storm::gather(Setup { seed, world: market::world(), game, ..Setup::default() });
    weaken(&mut storm.sim);
    storm.sim.run_ms(1500);
    books.is_open.set(true);
    storm.rage();
    books.is_open.set(false);

    // What a rollback takes from the store comes back only from memory, and the goods are a lazy field.
    let has_lost_commits = storm.rollbacks > 0;
    let ailment = |sim: &Sim| {
        let stalls: Vec<&Stall> = owned(sim).filter_map(|entity| entity.state()).collect();
        let mut goods: Vec<u32> = stalls.iter().filter_map(|it| it.goods.get()).flatten().copied().collect();
        goods.sort_unstable();
        let (stock, sales): (u32, u64) =
            (stalls.iter().map(|it| it.stock).sum(), stalls.iter().map(|it| it.sales).sum());
        let (total, acknowledged) = (2 * STALLS_A_ROOM * GOODS_A_STALL, books.acknowledged.get());
        let are_books_right =
            stock == total && sales >= acknowledged || has_lost_commits && sim.double_faults() > 0;
        let are_goods_right = goods.iter().copied().eq(0..total) || has_lost_commits;
        (!(stalls.len() == 2 * STALLS_A_ROOM as usize && are_books_right && are_goods_right)).then(|| {
            format!("{} stalls, {sales} of {acknowledged} sales, {stock} in stock: {goods:?}", stalls.len())
        })
    };
    storm.heal(ailment).map(|()| storm.sim)
}

/// `once_failed` are run every time.
fn weather(usual: u64, once_failed: &[u64], run: fn(u64) -> Result<Sim, String>) {
    let seeds: Vec<u64> = match std::env::var("SIM_SEED") {
        Ok(seed) => {
            let logs = tracing_subscriber::fmt().with_env_filter(EnvFilter::from_default_env());
            let _ = logs.without_time().with_ansi(false).with_test_writer().try_init();
            vec![seed.parse().expect("SIM_SEED is a number")]
        }
        Err(_) => {
            seeds(usual).chain(once_failed.iter().copied().filter(|it| !seeds(usual).contains(it))).collect()
        }
    };
    let (mut failed, mut intact) = (Vec::new(), 0);
    for &seed in &seeds {
        match std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| Err("it panicked".into())) {
            Ok(sim) => intact += usize::from(sim.double_faults() == 0),
            Err(why) => {
                println!("seed {seed}: {why}");
                failed.push(seed);
            }
        }
    }
    println!("{} seeds, of which {intact} were allowed to lose nothing", seeds.len());
    assert!(failed.is_empty(), "replay with SIM_SEED: {failed:?}");
    assert!(intact >= seeds.len() / 4, "too few storms spared every shadow to show that nothing is lost");
}

#[test]
fn play_goes_on_through_any_storm() {
    let once_failed = [
        2, 12, 13, 198, 538, 579, 803, 822, 882, 1013, 1028, 1043, 1061, 1065, 1128, 1314, 1460, 1485, 1810,
        1989, 2142, 2315, 2320, 2387, 2455, 2565, 2801, 3022, 3083, 3405, 3598, 3625, 3868, 3939, 4078, 4124,
        4171, 4429, 4513, 4721, 4888, 4911, 5003, 5013, 5208, 5477,
    ];
    weather(10, &once_failed, |seed| play(seed, Safeguards::default(), |_| {}));
}

#[test]
fn trades_hold_through_any_storm() {
    weather(10, &[761, 1081, 1619, 1894, 1970, 2429, 3074], |seed| trade(seed, |_| {}));
}

#[test]
fn scopes_portals_and_endless_ground_hold_through_any_storm() {
    weather(4, &[27, 28, 44, 72, 77, 957], travel::travel);
}

#[test]
fn a_storm_replays_exactly() {
    let digest = |seed| play(seed, Safeguards::default(), |_| {}).unwrap().network.digest;
    assert_eq!(digest(3), digest(3));
}

fn forget_verdicts(message: ToLedger) -> Option<ToLedger> {
    Some(match message {
        ToLedger::RegisterWorker(worker) => {
            ToLedger::RegisterWorker(WorkerRegistration { resuming: false, ..worker })
        }
        other => other,
    })
}

fn trust_the_store(message: ToLedger) -> Option<ToLedger> {
    Some(message).filter(|it| !matches!(it, ToLedger::Remembered(_)))
}

/// So the store takes whichever comes last, though it be from an owner that the entity has left.
fn undate_saves(mut message: ToLedger) -> Option<ToLedger> {
    if let ToLedger::Save(batch) = &mut message {
        batch.saves.iter_mut().for_each(|save| (save.epoch, save.tick) = (1, 0));
    }
    Some(message)
}

#[test]
fn a_storm_finds_each_fence_that_is_missing() {
    type Run = fn(u64) -> Result<Sim, String>;
    fn without(seed: u64, remove: fn(&mut Safeguards)) -> Result<Sim, String> {
        let mut safeguards = Safeguards::default();
        remove(&mut safeguards);
        play(seed, safeguards, |_| {})
    }
    // The search starts from a seed that has shown it before.
    let gaps: [(&str, u64, Run); 7] = [
        ("catching up", 2, |seed| without(seed, |it| it.catch_up = false)),
        ("testimony", 1, |seed| without(seed, |it| it.testimony = false)),
        ("the epoch's jump", 1, |seed| without(seed, |it| it.epoch_jump = false)),
        ("cutting off the dead", 24, |seed| without(seed, |it| it.cut_off = false)),
        ("refusing the dead", 2, |seed| play(seed, Safeguards::default(), |sim| sim.tamper(forget_verdicts))),
        ("doubting the store", 14, |seed| {
            play(seed, Safeguards::default(), |sim| sim.tamper(trust_the_store))
        }),
        ("the order of saves", 1, |seed| trade(seed, |sim| sim.tamper(undate_saves))),
    ];
    for (fence, first_seed, run) in gaps {
        let found = (first_seed..).take(200).find_map(|seed| Some((seed, run(seed).err()?)));
        let (seed, why) = found.unwrap_or_else(|| panic!("200 storms did not miss {fence}"));
        println!("without {fence}, seed {seed}: {why}");
    }
}

/// Our client has an epoch check of its own, which hides this one from a storm's players.
#[test]
fn a_former_owner_reaches_clients_if_the_gateway_does_not_check_epochs() {
    let regressions = |weaken: fn(&mut Sim)| {
        let mut sim = Sim::new(Setup { world: Setup::row(2, 10.0), ..Setup::default() }.with_walkers(20));
        weaken(&mut sim);
        sim.network.gateway_to_worker = Conditions::ms(1, 60);
        let client = sim.enter("g1", RawClient::hello());
        sim.run_ms(4000);
        let mut newest = BTreeMap::new();
        let reliable = sim.raw[client].log.iter().filter(|it| it.delivery == Delivery::Reliable);
        let headers = reliable
            .filter_map(|it| if let Message::WorldState(batch) = it.message() { Some(batch) } else { None });
        let headers = headers.flat_map(|batch| Vec::from_iter(batch.entries.iter().map(|it| it.header)));
        headers.filter(|it| newest.insert(it.net_id, it.epoch) > Some(it.epoch)).count()
    };
    assert_eq!(regressions(|_| {}), 0);
    assert!(regressions(Sim::stop_checking_epochs) > 0);
}
