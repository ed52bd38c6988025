//! Every fault that the simulator has, at random and overlapping. Then the mesh is healed, and must recover.
//!
//! `SIM_SEEDS=N` runs N seeds, and `SIM_SEEDS=A..B` a range. `SIM_SEED=N` replays one, with the logs that `RUST_LOG` asks for.

mod storm;

use std::rc::Rc;

use nebula::{EntityRef, Safeguards};
use nebula_api::{ToLedger, WorkerRegistration};
use nebula_client::Replica;
use nebula_sim::game::Walker;
use nebula_sim::{Player, Setup, Sim};
use nebula_world::WorldSpec;
use tracing_subscriber::EnvFilter;

use self::storm::Storm;
use crate::market::{self, Books, GOODS_A_STALL, STALLS_A_ROOM, Stall};
use crate::support::*;

const PLAYERS: usize = 4;
const WALKERS: usize = 16;

type Tamper = fn(ToLedger) -> Option<ToLedger>;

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
fn play(seed: u64, safeguards: Safeguards, tamper: Tamper) -> Result<Sim, String> {
    let setup = Setup { seed, world: WorldSpec::grid(2, 15.0), safeguards, ..Setup::default() };
    let mut storm = Storm::gather(setup.with_walkers(WALKERS as u32 / 4));
    storm.sim.tamper(tamper);
    storm.sim.join(PLAYERS);
    storm.sim.players.iter_mut().enumerate().for_each(|(lane, player)| player.route = shuttle(lane));
    storm.rage();
    storm.heal(ailment_of_play).map(|()| storm.sim)
}

/// Stalls on both sides of a seam keep selling each other numbered goods.
fn trade(seed: u64) -> Result<Sim, String> {
    let books = Rc::new(Books::default());
    let game = Rc::new({
        let books = books.clone();
        move || market::game(books.clone())
    });
    let mut storm = Storm::gather(Setup { seed, world: market::world(), game, ..Setup::default() });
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
        2, 12, 13, 198, 538, 579, 803, 822, 882, 1013, 1028, 1043, 1061, 1065, 1128, 1314, 1460, 1810, 2142,
        2315, 2320, 2801, 3083, 3405, 3598, 4124, 4429, 4513, 4721, 4911, 5208,
    ];
    weather(10, &once_failed, |seed| play(seed, Safeguards::default(), Some));
}

#[test]
fn trades_hold_through_any_storm() {
    weather(10, &[761, 1081, 1619, 1894, 1970, 2429, 3074], trade);
}

#[test]
fn a_storm_replays_exactly() {
    let digest = |seed| play(seed, Safeguards::default(), Some).unwrap().network.digest;
    assert_eq!(digest(3), digest(3));
}

#[test]
fn a_storm_finds_each_fence_that_is_missing() {
    let all = Safeguards::default();
    let forget_verdicts: Tamper = |message| match message {
        ToLedger::RegisterWorker(worker) => {
            Some(ToLedger::RegisterWorker(WorkerRegistration { resuming: false, ..worker }))
        }
        other => Some(other),
    };
    let trust_the_store: Tamper = |message| Some(message).filter(|it| !matches!(it, ToLedger::Remembered(_)));
    // The search starts from a seed that has shown it before.
    let gaps: [(&str, u64, Safeguards, Tamper); 5] = [
        ("catching up", 2, Safeguards { catch_up: false, ..all }, Some),
        ("testimony", 1, Safeguards { testimony: false, ..all }, Some),
        ("the epoch's jump", 1, Safeguards { epoch_jump: false, ..all }, Some),
        ("refusing the dead", 2, all, forget_verdicts),
        ("doubting the store", 14, all, trust_the_store),
    ];
    for (fence, first_seed, safeguards, tamper) in gaps {
        let found =
            (first_seed..).take(200).find_map(|seed| Some((seed, play(seed, safeguards, tamper).err()?)));
        let (seed, why) = found.unwrap_or_else(|| panic!("200 storms did not miss {fence}"));
        println!("without {fence}, seed {seed}: {why}");
    }
}
