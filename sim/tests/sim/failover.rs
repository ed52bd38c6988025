//! A worker dies, and its shadow takes over.

use std::collections::BTreeSet;
use std::time::Duration;

use nebula::glam::{DVec3, Vec3};
use nebula::{EntityId, Spawn};
use nebula_sim::game::{Order, Pawn};
use nebula_sim::{Conditions, Setup, Sim};

use crate::support::*;
use crate::yard::*;

fn ids(sim: &Sim) -> BTreeSet<EntityId> {
    let owned: Vec<EntityId> =
        sim.workers().flat_map(|worker| worker.owned()).map(|(it, ..)| it.id()).collect();
    let ids = BTreeSet::from_iter(owned.iter().copied());
    assert_eq!(ids.len(), owned.len(), "an entity has two owners");
    ids
}

fn protected(sim: &mut Sim) {
    sim.run_ms(300);
    sim.until("every worker to have a shadow", |sim| sim.is_settled() && sim.is_protected());
}

/// Four players who stand in the first room, and twenty walkers.
fn playing(setup: Setup) -> Sim {
    let mut sim = Sim::new(setup.with_walkers(10));
    sim.network.client_to_gateway = Conditions::ms(15, 0);
    sim.join(4);
    protected(&mut sim);
    sim
}

#[track_caller]
fn assert_only_a_rubber_band(sim: &mut Sim, before: &BTreeSet<EntityId>, longest_silence_ms: u128) {
    sim.run_ms(2500);
    sim.until("every entity", |sim| ids(sim) == *before);
    for player in &sim.players {
        assert_eq!((player.pawn_changes, player.reconnects, player.lost), (0, 0, 0), "seed {}", sim.seed());
        assert_eq!(player.client.view().replicas().len(), before.len());
        assert!(player.longest_silence.as_millis() <= longest_silence_ms, "{:?}", player.longest_silence);
    }
    sim.assert_rules_held();
}

#[test]
fn players_keep_their_pawns_and_all_their_state_through_one_crash_after_another() {
    for warm in [1, 0] {
        let mut sim = playing(Setup { warm, ..Setup::default() });
        let (before, pawn) = (ids(&sim), EntityId(sim.players[0].pawn()));
        sim.players[0].command(Order::FillScores.with(5, 2000));
        for round in 1..=3 {
            sim.players[0].command(Order::SetScore.with(1, round));
            sim.players[0].command(Order::SetSecret.with(round, 0));
            sim.run_ms(250);
            let owner = sim.owner_of("c0");
            sim.kill(&owner);
            assert_only_a_rubber_band(&mut sim, &before, 150);
            let state: &Pawn = sim.entity(pawn).unwrap().state().unwrap();
            assert_eq!((state.secret, state.scores.len(), state.scores[&1]), (round, 2000, round));
            protected(&mut sim);
        }
    }
}

#[test]
fn a_frozen_worker_is_replaced_in_two_seconds_and_changes_nothing_when_it_wakes() {
    let mut sim = playing(Setup { warm: 1, ..Setup::default() });
    sim.players.iter_mut().enumerate().skip(1).for_each(|(lane, player)| player.route = shuttle(lane));
    sim.run_ms(5000);
    let (before, owner) = (ids(&sim), sim.owner_of("c0"));
    sim.freeze(&owner, true);
    sim.run_ms(3000);
    sim.players[0].command(Order::SetLabel.with(7, 0));
    sim.run_ms(100);
    sim.freeze(&owner, false);
    assert_only_a_rubber_band(&mut sim, &before, 2000);
    assert!(sim.players.iter().any(|player| player.longest_silence > Duration::from_secs(1)));
    assert_eq!(sim.entity(EntityId(sim.players[0].pawn())).unwrap().state::<Pawn>().unwrap().label, 7);
}

#[test]
fn a_ship_keeps_its_forty_riders_whichever_worker_dies_at_whichever_step_of_the_crossing() {
    for (victim, delay_ms) in
        ["c0", "c1"].into_iter().flat_map(|it| [0, 30, 45, 55, 75, 100, 150, 260].map(|ms| (it, ms)))
    {
        let mut yard = Yard::new(Setup { world: Setup::row(2, 100.0), warm: 1, ..Setup::default() });
        yard.network.between_workers = Conditions::ms(10, 5).lossy(0.05);
        protected(&mut yard);
        let ship = yard.add(Spawn::new(Ship::default(), at(-30.0, 0.0)).moving(Vec3::X * 15.0));
        let seat = |n| DVec3::new(f64::from(n % 8), 0.0, f64::from(n / 8));
        let riders: Vec<EntityId> = yard.direct(ship, move |scene| {
            (0..40).map(|n| scene.spawn(Spawn::new(Thing::default(), seat(n)).aboard(ship))).collect()
        });
        yard.until("the seam", |sim| sim.entity(ship).unwrap().position().x > -0.5);
        let (before, victim) = (ids(&yard), yard.owner_of(victim));
        yard.run_ms(delay_ms);
        yard.kill(&victim);
        yard.run_ms(1000);
        assert_eq!(ids(&yard), before, "{delay_ms} ms");
        for (rider, n) in riders.iter().zip(0..) {
            assert_eq!(
                (yard.get(*rider).carrier(), yard.worker_of(*rider)),
                (Some(ship), yard.worker_of(ship))
            );
            assert_eq!(yard.get(*rider).local_position(), seat(n));
        }
        yard.assert_rules_held();
    }
}

#[test]
fn the_riders_of_a_leased_interior_find_their_ship_again() {
    for dies in ["c0", "c2"] {
        let mut yard =
            Yard::new(Setup { world: Setup::row(3, 400.0), workers: 3, warm: 1, ..Setup::default() });
        let ship = yard.add(Spawn::new(Ship::default(), at(-500.0, 0.0)).moving(Vec3::X * 20.0));
        let rider = yard
            .direct(ship, move |scene| scene.spawn(Spawn::new(Thing::default(), DVec3::ONE).aboard(ship)));
        yard.run_ms(600);
        let (third, victim) = (yard.owner_of("c2"), yard.owner_of(dies));
        yard.lease(&format!("ship#{}", ship.0), &third);
        protected(&mut yard);
        yard.kill(&victim);
        yard.run_ms(3000);
        assert_eq!(ids(&yard), [ship, rider].into());
        assert_eq!((yard.get(rider).carrier(), yard.get(rider).local_position()), (Some(ship), DVec3::ONE));
    }
}

#[test]
fn either_side_of_a_move_can_die_at_any_stage() {
    for (kills_target, delay_ms) in
        [false, true].into_iter().flat_map(|it| (0..8).map(move |step| (it, step * 35)))
    {
        let mut sim = playing(Setup { warm: 2, ..Setup::default() });
        sim.network.between_workers = Conditions::ms(10, 0);
        sim.until("a still moment", |sim| ids(sim).len() == 24);
        let (before, owner, target) = (ids(&sim), sim.owner_of("c0"), sim.owner_of("c1"));
        sim.ledger().move_container("c0", &target).unwrap();
        sim.run_ms(delay_ms);
        sim.kill(if kills_target { &target } else { &owner });
        assert_only_a_rubber_band(&mut sim, &before, 300);
    }
}

#[test]
fn two_neighbours_that_die_together_lose_and_double_nothing() {
    for seed in seeds(6) {
        let mut sim = Sim::new(
            Setup { seed, world: Setup::row(3, 10.0), workers: 3, warm: 2, ..Setup::default() }
                .with_walkers(40),
        );
        protected(&mut sim);
        sim.until("a still moment", |sim| ids(sim).len() == 120);
        let before = ids(&sim);
        sim.network.between_workers = Conditions::ms(15, 5);
        sim.run_ms(1000 + seed * 17);
        let victims = ["c0", "c1"].map(|container| sim.owner_of(container));
        victims.iter().for_each(|victim| sim.kill(victim));
        assert_only_a_rubber_band(&mut sim, &before, 0);
    }
}

#[test]
fn a_crash_while_the_control_plane_is_away_is_made_good_on_its_return() {
    let mut sim = playing(Setup { warm: 1, ..Setup::default() });
    let (before, owner) = (ids(&sim), sim.owner_of("c1"));
    sim.stop_control_plane();
    sim.run_ms(1000);
    sim.kill(&owner);
    sim.run_ms(45_000);
    sim.start_control_plane();
    sim.until("every entity", |sim| ids(sim) == before);
}

#[test]
fn of_two_workers_that_cannot_reach_each_other_one_is_replaced() {
    for is_one_way in [false, true] {
        let mut sim = playing(Setup { warm: 1, ..Setup::default() });
        let (before, ends) = (ids(&sim), ["c0", "c1"].map(|container| sim.owner_of(container)));
        sim.cut(&ends[0], &ends[1]);
        if !is_one_way {
            sim.cut(&ends[1], &ends[0]);
        }
        let took =
            sim.until("a verdict", |sim| ["c0", "c1"].map(|container| sim.owner_of(container)) != ends);
        assert!((1500..3000).contains(&took.as_millis()), "{took:?}");
        sim.reconnect();
        assert_only_a_rubber_band(&mut sim, &before, 3000);
    }
}

fn shadow_of(sim: &Sim, worker: &str) -> Option<String> {
    sim.rows().workers[worker].care.shadow.clone()
}

#[test]
fn a_shadow_that_was_held_up_reads_the_last_frames_before_it_restores() {
    let mut sim = playing(Setup { warm: 1, ..Setup::default() });
    sim.run_ms(1000);
    let (before, owner) = (ids(&sim), sim.owner_of("c0"));
    let shadow = shadow_of(&sim, &owner).unwrap();
    sim.freeze(&shadow, true);
    sim.run_ms(700);
    sim.kill(&owner);
    sim.until("the verdict", |sim| !sim.rows().workers.contains_key(&owner));
    sim.freeze(&shadow, false);
    assert_only_a_rubber_band(&mut sim, &before, 300);
    assert!(sim.most_undone_ticks() <= 7, "{}", sim.most_undone_ticks());
}

#[test]
fn a_new_shadow_serves_only_once_it_has_what_was_done_without_waiting_for_it() {
    for arrives_after_ms in [0, 40, 80] {
        let mut yard = Yard::new(Setup { workers: 1, warm: 1, ..Setup::default() });
        yard.network.between_workers = Conditions::ms(50, 0);
        protected(&mut yard);
        let owner = yard.owner_of("c0");
        let first_shadow = shadow_of(&yard, &owner).unwrap();
        yard.kill(&first_shadow);
        yard.until("its verdict", |sim| shadow_of(sim, &owner).is_none());
        yard.until("a successor", |sim| sim.rows().workers[&owner].care.next_shadow.is_some());
        // The first copy is on its way, and nothing waits for it yet.
        yard.run_ms(20 + arrives_after_ms);
        let thing = yard.add(Spawn::new(Thing::default(), at(-10.0, 0.0)));
        yard.until("the successor to serve", |sim| shadow_of(sim, &owner).is_some());
        yard.isolate(&owner);
        yard.kill(&owner);
        yard.run_ms(3000);
        assert_eq!(ids(&yard), [thing].into(), "{arrives_after_ms} ms");
    }
}

#[test]
fn a_cut_between_a_worker_and_its_shadow_loses_nothing() {
    for (is_from_ward, seed) in [true, false].into_iter().flat_map(|it| [1, 2, 3].map(|seed| (it, seed))) {
        let mut sim = playing(Setup { seed, workers: 3, world: Setup::row(3, 10.0), ..Setup::default() });
        sim.until("a still moment", |sim| ids(sim).len() == 34);
        let (before, ward) = (ids(&sim), sim.owner_of("c1"));
        let shadow = shadow_of(&sim, &ward).unwrap();
        if is_from_ward {
            sim.cut(&ward, &shadow)
        } else {
            sim.cut(&shadow, &ward)
        }
        sim.until("a verdict", |sim| sim.rows().workers.values().any(|row| !row.care.restoring.is_empty()));
        sim.reconnect();
        assert_only_a_rubber_band(&mut sim, &before, 3000);
        assert_eq!(sim.double_faults(), 0);
    }
}

#[test]
fn what_is_handed_to_a_worker_that_was_declared_dead_comes_back() {
    let mut yard = Yard::new(Setup { warm: 1, ..Setup::default() });
    let thing = yard.thing(at(-9.0, 0.0), Vec3::X);
    protected(&mut yard);
    let (sender, dead) = (yard.owner_of("c0"), yard.owner_of("c1"));
    yard.cut_from_ledger(&dead);
    yard.run_ms(800);
    yard.cut_from_ledger(&sender);
    yard.until("the verdict", |sim| !sim.rows().workers.contains_key(&dead));
    yard.run_ms(50);
    yard.stop_control_plane();
    yard.until("the handover", |sim| sim.worker_of(thing) == Some(&dead));
    yard.run_ms(500);
    yard.reconnect();
    yard.start_control_plane();
    yard.run_ms(3000);
    assert_eq!(ids(&yard), [thing].into());
}

#[test]
fn a_pawn_that_is_between_workers_at_an_election_is_not_made_again() {
    let mut sim = playing(Setup { gateways: 2, ..Setup::default() });
    let (pawn, from, to) = (EntityId(sim.players[0].pawn()), sim.owner_of("c0"), sim.owner_of("c1"));
    sim.players[0].route = shuttle(0);
    sim.until("the seam", |sim| sim.entity(pawn).unwrap().position().x > 0.0);
    sim.cut(&from, &to);
    sim.until("the departure", |sim| sim.worker_of(pawn).is_none());
    sim.stop_control_plane();
    sim.start_control_plane();
    sim.terminate("g1");
    sim.run_ms(1200);
    sim.reconnect();
    sim.run_ms(3000);
    assert_eq!((sim.pawn_count(), sim.players[0].pawn()), (4, pawn.0));
}

#[test]
fn what_a_dead_worker_hands_to_one_that_dies_unheard_comes_back_once() {
    for warm in [1, 2] {
        let mut yard = Yard::new(Setup { warm, ..Setup::default() });
        let thing = yard.thing(at(-4.0, 0.0), Vec3::X);
        protected(&mut yard);
        let (first, second) = (yard.owner_of("c0"), yard.owner_of("c1"));
        yard.until("the approach", |sim| sim.entity(thing).unwrap().position().x > -1.3);
        yard.cut_from_ledger(&first);
        yard.run_ms(900);
        yard.cut_from_ledger(&second);
        yard.until("the verdict", |sim| !sim.rows().workers.contains_key(&first));
        assert_eq!(yard.worker_of(thing), Some(&*first));
        yard.until("the next", |sim| !sim.rows().workers.contains_key(&second));
        assert_eq!(yard.worker_of(thing), Some(&*second));
        let reached = yard.get(thing).position().x;
        yard.reconnect();
        yard.run_ms(500);
        assert!(ids(&yard) == [thing].into() && yard.get(thing).position().x > reached);
        yard.assert_rules_held();
    }
}
