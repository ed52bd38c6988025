//! Entities crossing between workers.

use nebula::Prefab;
use nebula_sim::game::{Command, Input, Order, Pawn, Vehicle, Walker, encode};
use nebula_sim::{Conditions, Setup, Sim};
use nebula_wire::Tick;
use nebula_wire::glam::Vec2;
use nebula_world::WorldSpec;

use crate::support::*;

fn shuttling(setup: Setup, players: usize) -> Sim {
    let mut sim = Sim::new(setup);
    sim.join(players);
    for (lane, player) in sim.players.iter_mut().enumerate() {
        player.command(Order::Teleport.at(at(-2.0, lane as f64 * 0.5)));
        player.route = shuttle(lane);
    }
    sim
}

fn lossy_run(seed: u64, seconds: u64) -> Sim {
    let mut sim = Sim::new(
        Setup { seed, world: WorldSpec::grid(3, 20.0), workers: 3, gateways: 2, ..Setup::default() }
            .with_walkers(5),
    );
    sim.network.between_workers = Conditions::ms(seed % 3 * 10, 2).lossy(0.05);
    sim.network.gateway_to_worker =
        if seed.is_multiple_of(2) { Conditions::ms(1, 1).lossy(0.02) } else { Conditions::ms(1, 0) };
    sim.network.client_to_gateway = Conditions::ms(20, 10).lossy(0.05);
    for number in 0..8 {
        sim.add_player(|config| config.gateways.rotate_left(number % 2));
        sim.players[number].route = (0..8)
            .map(|_| at((sim.next_random() % 50) as f64 - 25.0, (sim.next_random() % 50) as f64 - 25.0))
            .collect();
    }
    sim.run_ms(seconds * 1000);
    sim
}

#[test]
fn the_rules_hold_on_a_lossy_network() {
    for seed in seeds(4) {
        let sim = lossy_run(seed, 20);
        sim.assert_rules_held();
        assert!(sim.metric("nebula_handovers_total") > 50, "seed {seed}");
        for player in &sim.players {
            assert_eq!(player.client.view().replicas().len(), 9 * 5 + 8, "seed {seed}");
            assert_eq!((player.lost, player.pawn_changes, player.reconnects), (0, 0, 0), "seed {seed}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    let digest = |seed| lossy_run(seed, 3).network.digest;
    assert_eq!(digest(7), digest(7));
    assert_ne!(digest(7), digest(8));
}

#[test]
fn every_tick_has_its_input_and_its_report_however_far_apart_the_workers_are() {
    for one_way_ms in [0, 20, 40] {
        let mut sim = shuttling(Setup::default(), 4);
        sim.network.between_workers = Conditions::ms(one_way_ms, 0);
        sim.network.client_to_gateway = Conditions::ms(15, 0);
        sim.run_ms(3000);
        let missed = |sim: &Sim| -> Vec<_> {
            sim.players
                .iter()
                .map(|player| (player.record().ticks - player.record().fresh_inputs, player.unreported_ticks))
                .collect()
        };
        let (before, handovers) = (missed(&sim), sim.metric("nebula_handovers_total"));
        sim.run_ms(15_000);
        assert_eq!(missed(&sim), before, "{one_way_ms} ms");
        assert!(sim.metric("nebula_handovers_total") >= handovers + 40);
        assert_eq!(sim.metric("nebula_caught_up_ticks_total") > 0, one_way_ms > 0);
        sim.assert_rules_held();
    }
}

#[test]
fn calls_take_effect_once_and_in_order_through_a_thousand_lossy_crossings() {
    let mut sim = shuttling(Setup::default(), 10);
    sim.network.between_workers = Conditions::ms(10, 4).lossy(0.05);
    sim.network.gateway_to_worker = Conditions::ms(1, 2).lossy(0.05);
    sim.network.client_to_gateway = Conditions::ms(10, 2).lossy(0.05);
    sim.players.iter_mut().for_each(|player| player.route.iter_mut().for_each(|goal| goal.x *= 0.6));
    let mut sent = 0;
    while sent % 60 != 0 || sim.metric("nebula_handovers_total") < 1000 {
        sim.players.iter_mut().for_each(|player| player.command(Order::Count.with(sent, 0)));
        sent += 1;
        sim.run_ms(17);
    }
    sim.run_ms(1500);
    let echoes: Vec<Vec<u8>> = (0..sent).map(|number| encode(&number)).collect();
    for player in &sim.players {
        assert_eq!((player.record().calls, player.record().stray_calls), (sent, 0));
        assert!(
            player.calls[&player.pawn()] == echoes,
            "{} of {sent} echoes came",
            player.calls[&player.pawn()].len()
        );
    }
    sim.assert_rules_held();
}

#[test]
fn a_neighbour_has_a_current_ghost_before_the_crossing_and_drops_it_afterwards() {
    let mut sim = Sim::new(Setup::default());
    let client = sim.enter_at(at(-10.0, 0.0));
    let ghosts = |sim: &Sim| sim.workers().flat_map(|worker| worker.ghosts()).count();
    assert_eq!(ghosts(&sim), 0);

    sim.order(client, Order::Teleport.at(at(-3.0, 0.0)));
    sim.order(client, Order::SetSecret.with(77, 0));
    sim.order(client, Order::SetScore.with(1, 2));
    let ghost = sim.workers().flat_map(|worker| worker.ghosts()).next().unwrap();
    let pawn = ghost.state::<Pawn>().unwrap();
    assert_eq!((ghost.position(), pawn.secret, pawn.scores.get(&1)), (at(-3.0, 0.0), 77, Some(&2)));

    sim.order(client, Order::Teleport.at(at(-10.0, 0.0)));
    let lingered = sim.until("the ghost to go", |sim| ghosts(sim) == 0);
    assert!((1800..2200).contains(&lingered.as_millis()), "{lingered:?}");

    // Half a second of travel counts as near.
    sim.spawn(client, Walker::ID, at(-35.0, 0.0), 40);
    sim.until("the ghost", |sim| ghosts(sim) == 1);
    let x = sim.workers().flat_map(|worker| worker.ghosts()).next().unwrap().position().x;
    assert!((-24.0..-20.0).contains(&x), "{x}");
}

#[test]
fn an_entity_just_over_the_seam_stays_where_it_is() {
    let mut sim = Sim::new(Setup::default());
    sim.join(1);
    sim.players[0].route = vec![at(1.0, 0.0)];
    sim.until("the seam", |sim| sim.players[0].position().unwrap().x > 0.1);
    assert_eq!(sim.metric("nebula_handovers_total"), 0);
    sim.players[0].route = vec![at(10.0, 0.0)];
    sim.until("the handover", |sim| sim.players[0].position().unwrap().x > 0.6);
    assert_eq!(sim.metric("nebula_handovers_total"), 1);
}

#[test]
fn a_driven_vehicle_crosses_without_losing_an_input() {
    let mut sim = Sim::new(Setup::default());
    sim.network.between_workers = Conditions::ms(30, 0);
    sim.join(1);
    sim.players[0].command(Command { point: at(-30.0, 0.0), ..Order::Spawn.with(Vehicle::ID.into(), 0) });
    sim.run_ms(1000);
    let vehicle =
        sim.players[0].client.view().replicas().find(|replica| replica.driver_client_id != 0).unwrap().net_id;
    sim.players[0].drive = Some((vehicle, Input { heading: Vec2::X }));
    let missed = |sim: &Sim| {
        let record = sim
            .workers()
            .flat_map(|worker| worker.owned())
            .find_map(|(entity, ..)| entity.state::<Vehicle>())
            .map(|vehicle| &vehicle.record);
        record.map(|record| record.ticks - record.fresh_inputs)
    };
    sim.run_ms(500);
    let before = missed(&sim);
    sim.run_ms(2000);
    assert_eq!((missed(&sim), sim.metric("nebula_handovers_total")), (before, 1));
    sim.assert_rules_held();
}

#[test]
fn a_transfer_outlives_its_link() {
    let mut sim = Sim::new(Setup::default());
    let client = sim.enter_at(at(-10.0, 0.0));
    let [a, b] = ["c0", "c1"].map(|container| sim.host_of(&sim.owner_of(container)));
    // Or the ledger would end the quarrel by declaring one of them dead.
    sim.stop_control_plane();
    // The transfer arrives, but its receipt does not, so it is sent again on the next link.
    sim.network.cut.insert((b, a));
    sim.spawn(client, Walker::ID, at(-0.1, 0.0), 1);
    sim.run_ms(1000);
    // This one is sent into a dead link.
    sim.network.partition(a, b);
    sim.spawn(client, Walker::ID, at(-0.1, 5.0), 1);
    sim.run_ms(10_000);
    let walkers = |sim: &Sim| {
        sim.workers().flat_map(|worker| worker.owned()).filter(|(entity, ..)| entity.is::<Walker>()).count()
    };
    assert_eq!(walkers(&sim), 1);
    sim.network.cut.clear();
    sim.run_ms(2000);
    assert_eq!(walkers(&sim), 2);

    // The second was in flight for too long to catch up, which the checker and the counter both report.
    let violations = sim.violations();
    let rules: Vec<&str> =
        violations.iter().filter_map(|violation| violation.split([':', ' ']).next()).collect();
    assert_eq!(rules, ["authority", "vanished", "nebula_authority_gap_ticks_total"], "{violations:#?}");
}

#[test]
fn an_input_that_only_the_old_owner_got_is_counted_as_a_gap() {
    let mut sim = shuttling(Setup::default(), 1);
    sim.players[0].route.clear();
    sim.network.between_workers = Conditions::ms(60, 0);
    sim.run_ms(1000);
    let (gateway, next) = (sim.host_of("g1"), sim.host_of(&sim.owner_of("c1")));
    sim.network.partition(gateway, next);
    sim.players[0].route = vec![at(10.0, 0.0)];
    sim.run_ms(1500);
    assert!(sim.metric("nebula_input_gap_ticks_total") > 0);
}

#[test]
fn handovers_go_on_without_the_control_plane() {
    let mut sim = shuttling(Setup::default().with_walkers(5), 3);
    sim.run_ms(1000);
    let (workers, handovers) = (sim.rows().workers.clone(), sim.metric("nebula_handovers_total"));
    sim.stop_control_plane();
    sim.run_ms(25_000);
    assert!(sim.metric("nebula_handovers_total") >= handovers + 45);
    sim.start_control_plane();
    sim.run_ms(3000);
    assert_eq!(sim.rows().workers, workers);
    sim.join(1);
    assert!(
        sim.players.iter().all(|player| player.reconnects == 0 && player.longest_silence.as_millis() < 40)
    );
    sim.assert_rules_held();
}

#[test]
fn play_goes_on_through_the_wrap_of_the_wire_tick() {
    let mut sim = shuttling(Setup { start: Tick((1 << 32) - 240), ..Setup::default() }.with_walkers(3), 2);
    let watcher = sim.enter_at(at(-5.0, 0.0));
    assert_eq!(sim.tick().wraps(), 0);
    sim.run_ms(8000);
    sim.assert_rules_held();
    assert!(sim.players.iter().all(|player| player.pawn_changes == 0 && sim.tick() - player.sighting.as_ref().unwrap().tick < 3));

    // A stock client compares ticks as plain numbers, and forgets the last one only with the replica.
    let mut last_ticks = std::collections::BTreeMap::new();
    for message in sim.raw[watcher].messages() {
        match message {
            nebula_wire::Message::EntityDespawn(despawn) => _ = last_ticks.remove(&despawn.net_id),
            nebula_wire::Message::WorldState(batch) => {
                for entry in batch.entries.iter() {
                    assert!(last_ticks.insert(entry.header.net_id, batch.tick) < Some(batch.tick));
                }
            }
            _ => {}
        }
    }
    assert_eq!(last_ticks.values().filter(|tick| **tick < 1000).count(), 2 * 3 + 2);
}

#[test]
fn a_panic_in_the_game_costs_only_that_call() {
    let mut sim = Sim::new(Setup::default());
    sim.join(1);
    sim.players[0].command(Order::Panic.with(0, 0));
    sim.players[0].command(Order::Count.with(0, 0));
    sim.until("the second call", |sim| sim.players[0].record().calls == 1);
    assert_eq!(sim.metric("nebula_worker_game_panics_total"), 1);
    sim.assert_rules_held();
}

#[test]
fn padded_inputs_cannot_keep_a_pawn_from_crossing() {
    use nebula_wire::{ClientInput, InputFrame, List, Message};
    let mut sim = Sim::new(Setup::default());
    let client = sim.enter_at(at(-10.0, 0.0));
    for _ in 0..100 {
        let (frame, mut scratch) =
            (InputFrame { tick: (sim.tick() + 120).wire(), payload: &[0; 950] }, Vec::new());
        let frames = List::pack([frame], &mut scratch).unwrap();
        sim.raw[client].send(Message::ClientInput(ClientInput { client_id: 0, frames }));
        sim.run_ms(17);
    }
    sim.order(client, Order::Teleport.at(at(10.0, 0.0)));
    assert!(sim.metric("nebula_handovers_total") == 1 && sim.dropped("input_queue_full") > 0);
}

#[test]
fn a_seams_approach_time_sets_how_early_ghosts_are_made() {
    let mut world = Setup::row(3, 100.0);
    world.containers[1].seam =
        Some(nebula_world::SeamSpec { approach_ms: 2000, ..nebula_world::SeamSpec::between("c0", "c2") });
    let mut sim = Sim::new(Setup { world, workers: 3, ..Setup::default() });
    let client = sim.enter_at(at(-100.0, 0.0));
    sim.spawn(client, Walker::ID, at(-140.0, 0.0), 20);
    sim.until("the ghost", |sim| sim.workers().any(|worker| worker.ghosts().count() == 1));
    let x = sim.workers().flat_map(|worker| worker.ghosts()).next().unwrap().position().x;
    assert!((-94.0..-91.0).contains(&x), "{x}");
}
