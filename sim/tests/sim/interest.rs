//! Which entities a client holds, and how often it hears of them.

use std::collections::BTreeSet;

use nebula::Prefab;
use nebula_sim::game::{Beacon, Comet, Order, Scenery, Spy, Tower, Walker};
use nebula_sim::{RawClient, Setup, Sim};
use nebula_transport::Delivery;
use nebula_wire::glam::DVec3;
use nebula_wire::mesh::FocusMode;
use nebula_wire::{ContainerRef, Fields, FocusHint, Message};

use crate::support::*;

/// Four workers, each with 600 m of the row. The first container's middle, where players appear, is at -900.
fn wide_world() -> (Sim, usize) {
    let mut sim = Sim::new(Setup { world: Setup::row(4, 600.0), workers: 4, ..Setup::default() });
    let client = sim.enter("g1", RawClient::hello());
    (sim, client)
}

fn away(metres: f64) -> DVec3 {
    at(metres - 900.0, 0.0)
}

fn updates(client: &RawClient, net_id: u64) -> usize {
    only!(client, WorldState)
        .flat_map(|batch| batch.entries.iter())
        .filter(|entry| entry.header.net_id == net_id)
        .count()
}

#[test]
fn an_entity_enters_at_the_radius_and_leaves_a_second_after_the_margin() {
    let (mut sim, client) = wide_world();
    let thing = sim.spawn(client, Spy::ID, away(125.0), 0);
    let mut holds_after = |metres: f64, ms| {
        sim.order(client, Order::Teleport.at(away(125.0 - metres)));
        sim.run_ms(ms);
        sim.raw[client].holds(thing)
    };
    assert_eq!(
        [holds_after(121.0, 1000), holds_after(119.0, 300), holds_after(135.0, 3000)],
        [false, true, true]
    );
    assert_eq!(
        [holds_after(137.0, 850), holds_after(137.0, 400), holds_after(100.0, 300)],
        [true, false, true]
    );
    let views: Vec<u16> =
        sim.raw[client].spawns().filter(|spawn| spawn.net_id == thing).map(|spawn| spawn.view_seq).collect();
    assert_eq!((views, only!(sim.raw[client], EntityDespawn).next().unwrap().view_seq), (vec![1, 2], 1));
}

#[test]
fn movement_is_thinned_by_distance_and_priority() {
    let (mut sim, client) = wide_world();
    let cases = [
        (Spy::ID, 10.0, 120),
        (Spy::ID, 50.0, 30),
        (Spy::ID, 100.0, 10),
        (Tower::ID, 50.0, 120),
        (Tower::ID, 100.0, 30),
        (Scenery::ID, 10.0, 30),
        (Scenery::ID, 50.0, 0),
    ];
    let things = cases.map(|(prefab, metres, _)| sim.spawn(client, prefab, away(metres), 1));
    sim.run_ms(500);
    let before = things.map(|thing| updates(&sim.raw[client], thing));
    sim.run_ms(2000);
    for ((thing, before), case) in things.into_iter().zip(before).zip(cases) {
        assert_eq!(updates(&sim.raw[client], thing) - before, case.2, "{case:?}");
    }
}

#[test]
fn a_gateway_hears_little_of_what_no_client_is_near() {
    let (mut sim, client) = wide_world();
    let thing = sim.spawn(client, Spy::ID, at(-920.0, 150.0), 5);
    let heard_in_four_seconds = |sim: &mut Sim| {
        sim.run_ms(1000);
        let before = sim.metric("nebula_gateway_received_updates_total");
        sim.run_ms(4000);
        sim.metric("nebula_gateway_received_updates_total") - before
    };
    assert!((5..=7).contains(&heard_in_four_seconds(&mut sim)), "that is once in 3 to 4 m");
    sim.order(client, Order::Teleport.at(at(-880.0, 150.0)));
    assert!(sim.raw[client].holds(thing) && updates(&sim.raw[client], thing) > 0);
    assert_eq!(heard_in_four_seconds(&mut sim), 240);
}

#[test]
fn a_spawn_has_the_newest_pose() {
    let (mut sim, client) = wide_world();
    let thing = sim.spawn(client, Spy::ID, away(5.0), 3);
    for _ in 0..6 {
        let other = sim.enter("g1", RawClient::hello());
        sim.run_ms(350);
        let spawned = sim.raw[other].log.iter().find_map(|it| match it.message() {
            Message::EntitySpawn(spawn) if spawn.net_id == thing => Some((it.at, spawn.position.x)),
            _ => None,
        });
        let (at, x) = spawned.unwrap();
        let mut seen = nebula_wire::Transform::default();
        for received in sim.raw[client].log.iter().filter(|it| it.at <= at) {
            if let Message::WorldState(batch) = received.message() {
                batch
                    .entries
                    .iter()
                    .filter(|it| it.header.net_id == thing)
                    .for_each(|it| it.apply(&mut seen));
            }
        }
        assert_eq!(x, seen.position.x);
    }
}

#[test]
fn what_approaches_enters_in_time_at_any_speed_and_where_it_is() {
    for (speed, from) in [(2, 140.0), (20, 190.0), (100, 290.0), (400, 290.0)] {
        let (mut sim, client) = wide_world();
        let thing = sim.spawn(client, Spy::ID, away(-from), speed);
        sim.until("it to enter", |sim| sim.raw[client].holds(thing));
        let truth = sim.entity(nebula::EntityId(thing)).unwrap().position().x + 900.0;
        let told = f64::from(sim.raw[client].spawns().last().unwrap().position.x);
        // A view is evaluated four times a second.
        assert!(truth < -120.0 + speed as f64 * 0.3, "at {speed} m/s it entered at {truth}");
        assert!(
            truth - told < speed as f64 * 0.05,
            "at {speed} m/s it entered at {told}, and was at {truth}"
        );
    }
}

#[test]
fn state_keeps_to_its_class_and_size_and_follows_its_containers_row() {
    let mut sim =
        Sim::new(Setup { world: Setup::row(16, 40.0), workers: 3, ..Setup::default() }.with_walkers(30));
    let client = sim.enter("g1", RawClient::hello());
    sim.run_ms(2000);
    sim.order(client, Order::Teleport.at(at(250.0, 0.0)));
    sim.run_ms(3000);
    sim.order(client, Order::Teleport.at(at(190.0, 0.0)));
    sim.run_ms(1000);

    let (mut rows, mut held, mut removed) = (BTreeSet::new(), std::collections::BTreeMap::new(), 0);
    for received in &sim.raw[client].log {
        match received.message() {
            Message::ContainerOwnership(update) => {
                rows.extend(update.entries.iter().map(|row| ContainerRef::Static(row.container_index)));
                for gone in update.removes.iter().map(|id| ContainerRef::Static(id[1..].parse().unwrap())) {
                    assert!(rows.remove(&gone) && held.values().all(|container| *container != gone));
                    removed += 1;
                }
            }
            Message::EntitySpawn(spawn) => _ = held.insert(spawn.net_id, spawn.container),
            Message::EntityDespawn(despawn) => _ = held.remove(&despawn.net_id).unwrap(),
            Message::WorldState(batch) => {
                let is_reliable = received.delivery == Delivery::Reliable;
                assert!(if is_reliable { batch.entries.len() == 1 } else { received.bytes.len() <= 479 });
                for entry in batch.entries.iter() {
                    assert_eq!((entry.header.fields.has(Fields::RELIABLE), entry.ext.0), (is_reliable, 0));
                    held.entry(entry.header.net_id)
                        .and_modify(|container| *container = entry.header.container);
                }
            }
            _ => {}
        }
        assert!(held.values().all(|container| rows.contains(container)));
    }
    assert!(removed > 0 && held.len() > 150, "{removed} {}", held.len());
}

#[test]
fn a_moved_lease_reaches_the_clients_that_have_its_row() {
    let mut sim = Sim::new(Setup::default());
    let client = sim.enter_at(at(-10.0, 0.0));
    let (from, to) = (sim.owner_of("c1"), sim.owner_of("c0"));
    sim.ledger().move_container("c1", &to).unwrap();
    sim.until("the move", |sim| sim.owner_of("c1") == to);
    sim.run_ms(20);
    let rows = only!(sim.raw[client], ContainerOwnership)
        .flat_map(|update| update.entries)
        .filter(|row| row.container_id == "c1");
    let rows: Vec<_> = rows.map(|row| (row.lease_state, row.worker_id, row.lease_epoch)).collect();
    assert_eq!(
        rows,
        [("active".into(), from.clone(), 1), ("draining".into(), from, 1), ("active".to_owned(), to, 2)]
    );
}

#[test]
fn a_gateway_links_only_to_the_workers_that_it_needs() {
    let (mut sim, client) = wide_world();
    let links = |sim: &Sim| (sim.metric("nebula_gateway_links"), sim.metric("nebula_gateway_replicas"));
    sim.spawn(client, Spy::ID, away(0.0), 0);
    sim.spawn(client, Spy::ID, away(290.0), 0);
    sim.run_ms(1000);
    assert_eq!(links(&sim), (1, 2));
    sim.order(client, Order::Teleport.at(at(900.0, 0.0)));
    sim.run_ms(4000);
    assert_eq!(links(&sim), (2, 1));
    sim.run_ms(11_000);
    assert_eq!(links(&sim), (1, 1));
    assert_eq!(only!(sim.raw[client], JoinStatus).count(), 2, "the pawn was followed, and never lost");
    sim.raw[client].send(Message::Goodbye(()));
    sim.run_ms(15_000);
    assert_eq!(links(&sim), (0, 0));
}

#[test]
fn always_relevant_and_wide_entities_are_held_from_afar_and_across_seams() {
    let (mut sim, client) = wide_world();
    let beacon = sim.spawn(client, Beacon::ID, at(590.0, 0.0), 5);
    let [near_tower, far_tower] = [290.0, 520.0].map(|metres| sim.spawn(client, Tower::ID, away(metres), 5));
    sim.run_ms(1000);
    let holds = |sim: &Sim| [beacon, near_tower, far_tower].map(|thing| sim.raw[client].holds(thing));
    assert_eq!(holds(&sim), [true, true, false]);
    let (handovers, despawns) =
        (sim.metric("nebula_handovers_total"), only!(sim.raw[client], EntityDespawn).count());
    sim.run_ms(4000);
    assert_eq!((holds(&sim), sim.metric("nebula_handovers_total") - handovers), ([true, true, false], 2));
    assert_eq!(only!(sim.raw[client], EntityDespawn).count(), despawns);
}

#[test]
fn the_far_tier_has_poses_for_the_nearest_64_that_are_not_held() {
    let (mut sim, client) = wide_world();
    let comets: Vec<u64> =
        (0..70).map(|n| sim.spawn(client, Comet::ID, away(200.0 + 5.0 * f64::from(n)), 0)).collect();
    let beyond = sim.spawn(client, Comet::ID, away(1100.0), 0);
    let far = |sim: &Sim| {
        let mut far = std::collections::BTreeMap::new();
        for message in sim.raw[client].messages() {
            match message {
                Message::FarEntities(update) => {
                    update.entries.iter().for_each(|entry| _ = far.insert(entry.net_id, entry.state))
                }
                Message::EntitySpawn(spawn) => _ = far.remove(&spawn.net_id),
                _ => {}
            }
        }
        far.into_iter().filter_map(|(net_id, state)| Some((net_id, state?.position))).collect::<Vec<_>>()
    };
    sim.run_ms(2000);
    assert_eq!(far(&sim), (0..64).map(|n| (comets[n], away(200.0 + 5.0 * n as f64))).collect::<Vec<_>>());

    let count = |sim: &Sim| {
        only!(sim.raw[client], FarEntities)
            .flat_map(|update| update.entries)
            .filter(|entry| entry.net_id == comets[0])
            .count()
    };
    let before = count(&sim);
    sim.run_ms(2000);
    assert_eq!(count(&sim) - before, 4);

    sim.order(client, Order::Teleport.at(away(250.0)));
    sim.run_ms(2000);
    let ids: Vec<u64> = far(&sim).into_iter().map(|(net_id, _)| net_id).collect();
    assert!(sim.raw[client].holds(comets[0]) && ids == [&comets[35..], &[beyond]].concat(), "{ids:?}");
}

#[test]
fn a_hint_is_believed_as_far_as_the_game_allows() {
    let (mut sim, client) = wide_world();
    let things = [170.0, 600.0].map(|metres| sim.spawn(client, Spy::ID, away(metres), 0));
    let mut generation = 0;
    let mut look = |sim: &mut Sim, point: Option<DVec3>| {
        generation += 1;
        sim.raw[client].send(Message::ClientFocusHint(FocusHint { generation, point }));
        sim.run_ms(2000);
        things.map(|thing| sim.raw[client].holds(thing))
    };
    assert_eq!(look(&mut sim, Some(DVec3::NAN)), [false, false]);
    assert_eq!(look(&mut sim, Some(away(600.0))), [true, false], "clamped to 60 m from the pawn");
    assert_eq!(look(&mut sim, None), [false, false]);
    sim.order(client, Order::SetFocusMode.with(FocusMode::FREE.0.into(), 0));
    assert_eq!(look(&mut sim, Some(away(600.0))), [false, true]);
    assert_eq!(look(&mut sim, Some(DVec3::MAX)), [false, false]);
    sim.order(client, Order::SetFocusMode.with(FocusMode::DISABLED.0.into(), 0));
    assert_eq!(look(&mut sim, Some(away(170.0))), [false, false]);
    assert_eq!(sim.dropped("malformed_message"), 1);

    // Ten hints and ten clears in a moment: the hints are limited, and the clears never are.
    for point in [Some(away(1.0)), None] {
        (0..10).for_each(|_| {
            sim.raw[client].send(Message::ClientFocusHint(FocusHint { generation: 100, point }))
        });
    }
    sim.run_ms(100);
    assert_eq!(sim.dropped("message_rate"), 8);
}

#[test]
fn the_game_hides_groups_pins_entities_and_adds_foci() {
    let (mut sim, client) = wide_world();
    let spy = sim.spawn(client, Spy::ID, away(5.0), 1);
    let runner = sim.spawn(client, Walker::ID, away(100.0), 100);
    let distant = sim.spawn(client, Scenery::ID, at(900.0, 0.0), 0);
    assert!(sim.raw[client].holds(spy));
    sim.order(client, Order::Pin.with(runner, 0));
    sim.order(client, Order::HideSpies.with(1, 0));
    assert!(!sim.raw[client].holds(spy));
    sim.order(client, Order::AddFocus.at(at(850.0, 0.0)));
    sim.run_ms(12_000);
    assert!(
        sim.raw[client].holds(distant)
            && only!(sim.raw[client], EntityDespawn).all(|despawn| despawn.net_id == spy)
    );
    assert_eq!(sim.raw[client].spawns().filter(|spawn| spawn.net_id == runner).last().unwrap().epoch, 3);

    // The view belongs to the pawn, so it holds from the first byte of the next connection.
    sim.order(client, Order::Teleport.at(away(400.0)));
    sim.order(client, Order::Teleport.at(away(0.0)));
    let again = sim.enter("g1", sim.returning(client));
    sim.run_ms(1000);
    assert!(!sim.raw[again].has_seen(&spy.to_le_bytes()) && sim.raw[again].holds(distant));
    sim.order(again, Order::HideSpies.with(0, 0));
    assert!(sim.raw[again].holds(spy));
}

#[test]
fn a_pinned_entity_is_found_on_a_worker_that_nothing_else_needs() {
    let (mut sim, client) = wide_world();
    let distant = sim.spawn(client, Scenery::ID, at(900.0, 0.0), 0);
    sim.order(client, Order::Pin.with(distant, 0));
    sim.order(client, Order::Pin.with(12_345, 0));
    sim.run_ms(15_000);
    assert!(sim.raw[client].holds(distant));
    assert_eq!(sim.metric("nebula_gateway_links"), 2, "the search for the other has ended");
}
