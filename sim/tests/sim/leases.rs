//! Containers changing worker.

use std::cell::Cell;
use std::rc::Rc;

use nebula::{Container, Context, Prefab, Scene, Spawn, State};
use nebula_sim::game::game;
use nebula_sim::{Conditions, Setup, Sim};
use nebula_wire::{HoldReason, JoinState};

use crate::support::*;

fn entities(sim: &Sim) -> usize {
    sim.workers().map(|worker| worker.owned().count()).sum()
}

fn spare(sim: &Sim) -> String {
    let is_idle = |id: &&String| sim.rows().leases.values().all(|lease| lease.owner.as_ref() != Some(id));
    sim.rows().workers.keys().find(is_idle).unwrap().clone()
}

fn playing(setup: Setup) -> Sim {
    let mut sim = Sim::new(setup);
    sim.join(4);
    sim.players.iter_mut().enumerate().for_each(|(lane, player)| player.route = shuttle(lane));
    sim.run_ms(4000);
    sim
}

fn assert_nobody_noticed(sim: &mut Sim, longest_silence_ms: u128) {
    sim.until("every entity to be on a worker", |sim| {
        entities(sim) == sim.players[0].client.view().replicas().len()
    });
    sim.assert_rules_held();
    for player in &sim.players {
        assert_eq!((player.lost, player.pawn_changes, player.reconnects), (0, 0, 0));
        assert!(player.longest_silence.as_millis() <= longest_silence_ms, "{:?}", player.longest_silence);
        assert_eq!(player.client.view().replicas().len(), entities(sim));
    }
}

#[test]
fn a_container_of_a_thousand_entities_moves_unnoticed() {
    let mut sim = playing(Setup { warm: 1, ..Setup::default() }.with_walkers(1000));
    assert_eq!(
        sim.metric("nebula_worker_links"),
        2 + 3 * 2,
        "the gateway's two, and both ends of the workers' three"
    );
    let (target, epoch) = (spare(&sim), sim.rows().leases["c0"].epoch);
    sim.ledger().move_container("c0", &target).unwrap();
    let took = sim.until("the move", |sim| sim.owner_of("c0") == target);
    assert!(took.as_millis() < 500, "{took:?}");
    assert_eq!(sim.rows().leases["c0"].epoch, epoch + 1);
    sim.run_ms(500);
    assert_nobody_noticed(&mut sim, 50);
}

#[test]
fn containers_move_at_random_on_a_lossy_network() {
    for seed in seeds(3) {
        let mut sim = playing(
            Setup { seed, world: Setup::row(4, 15.0), workers: 3, ..Setup::default() }.with_walkers(10),
        );
        sim.network.between_workers = Conditions::ms(seed % 3 * 5, 2).lossy(0.03);
        let mut moves = 0;
        for _ in 0..40 {
            let workers: Vec<String> = sim.rows().workers.keys().cloned().collect();
            let (container, worker) =
                (format!("c{}", sim.next_random() % 4), &workers[sim.next_random() as usize % workers.len()]);
            moves += u32::from(sim.ledger().move_container(&container, worker).is_ok());
            let pause = sim.next_random() % 400;
            sim.run_ms(pause);
        }
        sim.until("the moves to end", Sim::is_settled);
        sim.until("every entity to land", |sim| entities(sim) == 44);
        assert!(moves > 20, "seed {seed}");
        assert_nobody_noticed(&mut sim, 300);
    }
}

#[test]
fn a_terminated_worker_hands_everything_over_and_exits() {
    let mut sim = playing(Setup { warm: 1, ..Setup::default() }.with_walkers(20));
    let leaving = sim.owner_of("c1");
    sim.terminate(&leaving);
    let took = sim.until("the exit", |sim| !sim.is_alive(&leaving));
    assert!(took.as_secs() < 2, "{took:?}");
    sim.run_ms(2000);
    assert_nobody_noticed(&mut sim, 50);
}

#[test]
fn with_no_shadow_a_lost_workers_containers_go_to_another_and_its_players_are_placed_again() {
    let safeguards = nebula::Safeguards { shadow: false, ..Default::default() };
    let mut sim = Sim::new(Setup { warm: 1, safeguards, ..Setup::default() }.with_walkers(5));
    sim.join(2);
    let (lost, epoch) = (sim.owner_of("c0"), sim.rows().leases["c0"].epoch);
    sim.kill(&lost);
    sim.until("new pawns", |sim| sim.players.iter().all(|player| player.pawn_changes == 1));
    assert!(sim.owner_of("c0") != lost && sim.rows().leases["c0"].epoch > epoch);
    for player in &sim.players {
        let statuses: Vec<_> =
            player.statuses.iter().skip(2).map(|status| (status.state, status.reason)).collect();
        assert_eq!(
            statuses,
            [(JoinState::STARTING, HoldReason::RECOVERING), (JoinState::JOINED, HoldReason::NONE)]
        );
        assert_eq!(player.reconnects, 0);
    }
    // Its walkers went with it, and the container is not seeded again.
    sim.run_ms(3000);
    assert!(entities(&sim) < 12 && sim.pawn_count() == 2);
}

#[test]
fn a_frozen_worker_that_wakes_after_its_verdict_starts_afresh() {
    let mut sim = Sim::new(Setup { warm: 1, ..Setup::default() });
    sim.join(1);
    let frozen = sim.owner_of("c0");
    let incarnation = sim.rows().workers[&frozen].incarnation;
    sim.freeze(&frozen, true);
    sim.until("a new pawn", |sim| sim.players[0].pawn_changes == 1);
    sim.freeze(&frozen, false);
    sim.run_ms(2000);
    assert!(sim.rows().workers.get(&frozen).is_none_or(|row| row.incarnation != incarnation));
    assert_eq!(
        (sim.pawn_count(), sim.players[0].pawn_changes, sim.players[0].client.view().replicas().len()),
        (1, 1, 1)
    );
}

#[test]
fn a_move_survives_the_death_of_its_target() {
    let mut sim = playing(Setup { warm: 1, ..Setup::default() }.with_walkers(20));
    let (owner, target) = (sim.owner_of("c0"), spare(&sim));
    sim.ledger().move_container("c0", &target).unwrap();
    sim.run_ms(60);
    sim.kill(&target);
    sim.run_ms(3000);
    assert!(sim.is_settled() && sim.owner_of("c0") == owner);
    assert_nobody_noticed(&mut sim, 50);
}

#[test]
fn a_container_appended_to_a_live_world_is_leased_seeded_and_entered() {
    let mut sim = playing(Setup::default().with_walkers(2));
    let world = sim.desired().world.as_mut().unwrap();
    let mut annex = world.containers[1].clone();
    (annex.id, annex.center[0]) = ("annex".into(), 60.0);
    world.containers.push(annex);
    sim.until("its walkers", |sim| sim.players[0].client.view().replicas().len() == 4 + 6);
    sim.players[0].command(nebula_sim::game::Order::Teleport.at(at(60.0, 0.0)));
    sim.until("the entry", |sim| {
        sim.players[0].client.view().pawn().unwrap().container == nebula_wire::ContainerRef::Static(2)
    });
    sim.assert_rules_held();
}

#[test]
fn workers_that_are_all_terminated_together_wait_for_their_replacements() {
    let mut sim = playing(Setup::default().with_walkers(20));
    let leaving: Vec<String> = sim.rows().workers.keys().cloned().collect();
    leaving.iter().map(String::as_str).chain(["g1"]).for_each(|id| sim.terminate(id));
    sim.until("the exits", |sim| leaving.iter().all(|id| !sim.is_alive(id)));
    sim.run_ms(2500);
    sim.assert_rules_held();
    sim.until("every entity to be on a worker", |sim| entities(sim) == 44);
}

#[test]
fn entities_move_to_a_build_with_other_fields_and_back() {
    macro_rules! build {
        ($name:ident { $($field:ident: $ty:ty),* }) => {
            #[derive(Default, State)]
            struct $name { $($field: $ty),* }

            impl Prefab for $name {
                const ID: u16 = 20;
                const NAME: &'static str = "Relic";
                type Input = ();
                fn tick(&mut self, _: &mut Context<'_, Self>) {}
            }
        };
    }
    build!(Old { retired: u8, kept: u64 });
    build!(New { kept: u64, added: String });

    let is_new = Rc::new(Cell::new(false));
    let builds = is_new.clone();
    let seed = |scene: &mut Scene<'_>, container: &Container| {
        scene.spawn(Spawn::new(Old { retired: 1, kept: 7 }, container.frame.origin));
    };
    let game =
        move || if builds.get() { game(0).prefab::<New>() } else { game(0).prefab::<Old>().on_seed(seed) };
    let mut sim = playing(Setup { game: Rc::new(game), ..Setup::default() });
    for to_new in [true, false] {
        is_new.set(to_new);
        for worker in sim.rows().workers.keys().cloned().collect::<Vec<_>>() {
            sim.terminate(&worker);
            sim.until("the worker to be replaced", |sim| !sim.is_alive(&worker));
            sim.run_ms(1500);
        }
        let kept = sim.workers().flat_map(|worker| worker.owned()).filter_map(|(entity, ..)| match to_new {
            true => entity.state::<New>().map(|state| state.kept),
            false => entity.state::<Old>().map(|state| state.kept),
        });
        assert_eq!(kept.collect::<Vec<_>>(), [7, 7]);
    }
    assert_nobody_noticed(&mut sim, 50);
}
