//! Endless ground.

use std::collections::BTreeSet;

use nebula::glam::Vec3;
use nebula_sim::{Conditions, RawClient};
use nebula_wire::{ContainerRef, Message};
use nebula_world::{LandscapeSpec, RuntimeKind, parse_world, runtime_id_of};

use crate::realm::*;
use crate::support::Clients;

fn wilds() -> Realm {
    let mut world = parse_world(WORLD).unwrap();
    world.landscape =
        Some(LandscapeSpec { chunk_size: 256.0, retire_after_seconds: Some(2), ..Default::default() });
    Realm::with(|rig| rig.world(world).workers(3).between_workers(Conditions::ms(5, 1)))
}

/// Goes through a client's messages in the order in which they came.
fn assert_containers_came_first(client: &RawClient) -> usize {
    let (mut known, mut named) = (BTreeSet::new(), BTreeSet::new());
    for message in client.messages() {
        let containers = match message {
            Message::ContainerOwnership(rows) => {
                known.extend(rows.entries.iter().filter_map(|row| runtime_id_of(&row.container_id)));
                known.retain(|id| !rows.removes.iter().any(|gone| runtime_id_of(gone) == Some(*id)));
                continue;
            }
            Message::EntitySpawn(spawn) => vec![spawn.container],
            Message::OwnerState(state) => vec![state.container],
            Message::WorldState(batch) => batch.entries.iter().map(|entry| entry.header.container).collect(),
            _ => continue,
        };
        for container in containers {
            if let ContainerRef::Runtime(id) = container {
                assert!(known.contains(&id), "rt_{id} was named before its row");
                named.insert(id);
            }
        }
    }
    named.len()
}

#[test]
fn a_ship_at_300_metres_a_second_always_has_an_owner_and_ground_that_its_clients_know() {
    let mut realm = wilds();
    let (hero, raw) = (realm.join::<Hero>("nobody"), realm.sim.enter("g1", RawClient::hello()));
    let ship = realm.act(hero, |cx| spawn_beside(cx, Barge, 0.0));
    realm.run(0.5);
    let passenger = nebula::EntityId(realm.sim.raw[raw].pawn().unwrap());
    assert_eq!([hero.pawn, passenger].map(|it| realm.entity(it).carrier()), [Some(ship); 2]);
    realm.act(hero, move |cx| cx.send(ship, &Sail(Vec3::new(-240.0, 0.0, 180.0))));

    let (mut owners, mut dealt, mut most_chunks) = (Vec::new(), BTreeSet::new(), 0);
    let workers: Vec<String> = realm.sim.rows().workers.keys().cloned().collect();
    for tick in 0..30 * 60 {
        realm.run(1.0 / 60.0);
        // The planner would keep so light a load on one worker.
        let fresh =
            realm.sim.rows().leases.values().filter(|row| row.seeded && dealt.insert(row.container.clone()));
        let deals: Vec<(String, i64)> = fresh
            .filter_map(|row| match row.runtime.as_ref()?.kind {
                RuntimeKind::Chunk([x, z]) => Some((row.container.clone(), x + z * 2)),
                _ => None,
            })
            .collect();
        for (chunk, place) in deals {
            let _ = realm.sim.ledger().move_container(&chunk, &workers[place.rem_euclid(3) as usize]);
        }
        let ship = realm.entity(ship);
        assert!(
            tick < 60 || ship.container().distance(ship.world_position()) < 11.0,
            "it outran the ground on tick {tick}"
        );
        assert!(realm.sim.rows().leases[&realm.lease_around(ship.id())].owner.is_some());
        owners.extend(
            realm
                .sim
                .worker_of(ship.id())
                .filter(|it| owners.last().map(String::as_str) != Some(it))
                .map(String::from),
        );
        most_chunks = most_chunks.max(realm.sim.rows().leases.len());
    }
    assert!(realm.position(ship).length() > 8900.0);
    assert!(owners.len() > 30, "{} owners", owners.len());
    assert!(most_chunks < 40 && dealt.len() > 90, "{most_chunks} of {} chunks at once", dealt.len());
    assert_eq!(realm.sim.metric("nebula_authority_gap_ticks_total"), 0);
    assert_eq!(realm.state::<Hero>(hero).stumbles, 0);
    assert!(assert_containers_came_first(&realm.sim.raw[raw]) > 40);
}

#[test]
fn what_is_left_behind_is_saved_and_is_there_on_the_way_back_and_at_the_next_login() {
    const CAMP: [f64; 3] = [5e7 + 0.001, 0.0, -3e7];
    let mut realm = wilds();
    let hero = realm.join::<Hero>("nobody");
    let go = |realm: &mut Realm, to: [f64; 3]| {
        realm.act(hero, move |cx| cx.travel(&[], nebula::Destination::new("", to.into()), &Poke)).unwrap();
        assert_eq!(realm.outcome(), nebula::Outcome::Accepted);
        realm.run(0.3);
    };
    go(&mut realm, CAMP);
    let relic = realm.act(hero, |cx| spawn_beside(cx, Relic { pokes: 9 }, 3.0));
    go(&mut realm, [-40.0, 0.0, 0.0]);
    realm.until("the camp to retire", |game| game.get(relic).is_none());
    go(&mut realm, CAMP);
    assert_eq!(realm.state::<Relic>(relic).pokes, 9);

    realm.leave(hero);
    realm.until("all the ground to retire", |game| game.sim.rows().leases.len() == 2);
    let back = realm.come_back(hero);
    assert_near(realm.position(back), CAMP, 1e-4);
    assert!(realm.sees(back, relic));
}

#[test]
fn without_the_control_plane_a_mover_plays_on_beyond_the_last_chunk() {
    let mut realm = wilds();
    let hero = realm.join::<Hero>("nobody");
    realm.sim.stop_control_plane();
    realm.send(hero, Vec3::NEG_X * 300.0);
    realm.run(5.0);
    realm.sim.start_control_plane();
    realm.until("the ground", |game| game.entity(hero).container().distance(game.position(hero)) <= 0.0);
    assert!(realm.position(hero).x < -1500.0);
    assert_eq!(realm.state::<Hero>(hero).stumbles, 0);
}
