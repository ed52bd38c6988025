//! Portals.

use std::collections::BTreeSet;

use nebula::Spawn;
use nebula::glam::{DVec3, Quat, Vec3};
use nebula_sim::{Conditions, RawClient, Tester};
use nebula_wire::{Hello, LinkState, LinkWait, Message, PortalLinkRecord, PortalWarm};
use nebula_world::{RuntimeSpec, scope_id};

use crate::realm::*;
use crate::support::Clients;

const RED: &str = "dungeon/red";

fn link_of(realm: &nebula_sim::Harness, player: Tester<Hero>) -> Option<PortalLinkRecord> {
    let view = realm.view(player);
    view.apertures(view.scope()).find_map(|way| way.link.cloned())
}

#[track_caller]
fn await_open(realm: &mut Realm, player: Tester<Hero>) {
    realm.until("the link to open", |game| {
        link_of(game, player).is_some_and(|it| it.state == LinkState::OPEN)
    });
    realm.run(0.2);
}

/// Five metres before the gate, which is open, and has another worker beyond it.
fn at_the_gate(realm: &mut Realm, z: f64) -> Tester<Hero> {
    let hero = realm.join::<Hero>("red");
    realm.put(hero, [5.0, 0.0, z]);
    await_open(realm, hero);
    realm.part_from(&part(RED, "hall"), "east");
    hero
}

#[test]
fn a_thousand_crossings_between_workers_at_five_percent_loss_lose_nothing_and_show_nothing_to_outsiders() {
    let lossy = Conditions::ms(10, 3).lossy(0.05);
    let mut realm = Realm::with(|rig| rig.between_workers(lossy).to_players(lossy));
    realm.sim.network.gateway_to_worker = lossy;
    let outsider = realm.sim.enter("g1", RawClient::hello());
    let party: Vec<_> = (0..10).map(|n| at_the_gate(&mut realm, f64::from(n) * 2.0 - 9.0)).collect();
    let rival = realm.join::<Hero>("blue");
    realm.put(rival, [5.0, 0.0, 12.0]);
    let handovers = realm.sim.metric("nebula_handovers_total");
    for (hero, paces) in party.iter().zip(8..) {
        realm.hold(*hero, paces);
        realm.send(*hero, Vec3::X * 5.0);
    }
    let idol = realm.within::<Relic>(RED)[0];
    for _ in 0..600 {
        realm.run(0.1);
        assert!(!realm.sees(rival, idol));
        // A member sees the others on both sides, without a break.
        assert!(party.iter().all(|other| realm.sees(party[0], *other)));
        if realm.sim.metric("nebula_portal_crossings_total") >= 1000 {
            break;
        }
    }
    party.iter().for_each(|hero| realm.send(*hero, Vec3::ZERO));
    realm.run(1.0);

    let crossings: u32 = party.iter().map(|hero| realm.state::<Hero>(*hero).crossings).sum();
    assert!(crossings >= 1000, "{crossings} crossings");
    assert_eq!(realm.sim.metric("nebula_portal_crossings_total"), u64::from(crossings));
    assert_eq!(realm.sim.metric("nebula_handovers_total") - handovers, u64::from(crossings));
    assert_eq!(realm.within::<Hero>(RED).len() + realm.within::<Hero>("").len(), 12);
    assert!(party.iter().all(|hero| realm.state::<Hero>(*hero).stumbles == 0));
    assert!(realm.sees(party[0], idol));

    let outsider = &realm.sim.raw[outsider];
    assert!(party.iter().all(|hero| outsider.has_seen(&hero.pawn.0.to_le_bytes())));
    let parts = ["hall", "vault"].map(|name| RuntimeSpec::id_of(RED, name));
    let link = link_of(&realm, party[0]).unwrap();
    for secret in parts.into_iter().chain([scope_id(RED), link.link_id, link.party_hash]) {
        for needle in [&secret.to_le_bytes()[..], secret.to_string().as_bytes()] {
            let leak =
                outsider.log.iter().find(|it| it.bytes.windows(needle.len()).any(|bytes| bytes == needle));
            assert_eq!(leak.map(|it| it.message()), None, "{secret}");
        }
    }
    assert!(!outsider.has_seen(RED.as_bytes()));
    // A net id is so regular that other fields can spell it.
    assert!(outsider.messages().all(|message| !format!("{message:?}").contains(&idol.0.to_string())));
}

#[test]
fn pose_and_velocity_are_mapped_about_the_faces_and_back() {
    let mut realm = Realm::new();
    let hero = at_the_gate(&mut realm, 3.0);
    realm.act(hero, |cx| cx.set_rotation(Quat::from_rotation_y(90f32.to_radians())));
    realm.send(hero, Vec3::X * 6.0);
    realm.run(2.0);
    assert_eq!(realm.scope_of(hero), RED);
    assert_near(realm.position(hero), [-3.0, 0.0, -3.0], 0.11);
    assert!(realm.entity(hero).velocity().abs_diff_eq(Vec3::Z * 6.0, 1e-4));
    assert!(realm.entity(hero).rotation().angle_between(Quat::IDENTITY) < 0.01);
    realm.send(hero, Vec3::NEG_Z * 6.0);
    realm.run(2.0);
    assert_eq!(realm.scope_of(hero), "");
    assert_near(realm.position(hero), [5.0, 0.0, 3.0], 0.25);
}

#[test]
fn whoever_is_refused_only_watches_or_is_not_warm_is_stopped_short() {
    let mut realm = Realm::new();
    let member = at_the_gate(&mut realm, 0.0);
    let [nobody, spectator] = ["nobody", "spectator"].map(|name| realm.join::<Hero>(name));
    for hero in [nobody, spectator] {
        realm.put(hero, [8.0, 0.0, 5.0]);
        realm.send(hero, Vec3::X * 60.0);
    }
    let relic = realm
        .act(member, |cx| cx.spawn(Spawn::new(Relic::default(), DVec3::X * 8.0).moving(Vec3::X * 900.0)));
    realm.run(1.0);
    for stopped in [nobody.pawn, spectator.pawn, relic] {
        assert_eq!((realm.scope_of(stopped), realm.entity(stopped).velocity().length() < 0.01), ("", true));
        assert!((realm.position(stopped).x - 9.95).abs() < 0.001);
    }
    let idol = realm.within::<Relic>(RED)[0];
    assert!(realm.sees(spectator, idol) && !realm.sees(nobody, idol));

    realm.put(member, [70.0, 0.0, 28.0]);
    realm.until("the museum", |game| {
        game.view(member)
            .replicas()
            .any(|it| it.prefab_id == 1 && it.net_id != relic.0 && it.net_id != idol.0)
    });
    realm.send(member, Vec3::Z * 5.0);
    realm.run(1.0);
    assert_near(realm.position(member), [70.0, 0.0, 29.95], 0.001);
}

#[test]
fn a_link_says_what_it_waits_for_and_closes_when_its_party_has_gone() {
    let mut realm = Realm::with(|rig| rig.between_workers(Conditions::ms(20, 0)));
    realm.sim.set_commit_time(std::time::Duration::from_millis(40));
    realm.script.is_held.set(true);
    let client = realm.sim.enter("g1", Hello { id: "red".into(), ..RawClient::hello() });
    let pawn = realm.sim.raw[client].pawn().unwrap();
    let records = |game: &nebula_sim::Harness| -> Vec<PortalLinkRecord> {
        let links = game.sim.raw[client]
            .messages()
            .filter_map(|it| if let Message::PortalLinks(links) = it { Some(links) } else { None });
        links.flat_map(|links| links.upserts).collect()
    };
    let waits =
        |wait| move |game: &nebula_sim::Harness| records(game).last().is_some_and(|it| it.wait == wait);
    realm.act(nebula::EntityId(pawn), |cx| cx.teleport(DVec3::X * 9.0));
    realm.until("the game to hold it", waits(LinkWait::FAR_CONTENT_HELD));
    realm.script.is_held.set(false);
    realm.until("the client to be awaited", waits(LinkWait::CLIENT_WARMING));
    realm.act(nebula::EntityId(pawn), |cx| cx.set_velocity(Vec3::X * 5.0));
    realm.run(0.5);
    assert_eq!(realm.scope_of(nebula::EntityId(pawn)), "");

    let link = records(&realm).pop().unwrap();
    assert_eq!(link.wait_client, realm.sim.raw[client].welcome().unwrap().client_id);
    for (generation, state) in
        [(link.generation - 1, LinkState::PREPARING), (link.generation, LinkState::OPEN)]
    {
        realm.sim.raw[client].send(Message::PortalWarm(PortalWarm {
            link_id: link.link_id,
            generation,
            client_id: 0,
        }));
        realm.run(0.3);
        assert_eq!(records(&realm).pop().unwrap().state, state);
    }
    let seen: BTreeSet<u8> = records(&realm).iter().map(|it| it.wait.0).collect();
    assert!(
        seen.contains(&LinkWait::FAR_SCOPE_ACTIVATING.0) && seen.contains(&LinkWait::FAR_RESTORING.0),
        "{seen:?}"
    );

    realm.act(nebula::EntityId(pawn), |cx| {
        cx.spawn(Spawn::new(Relic::default(), DVec3::X * 9.0));
        cx.teleport(DVec3::X * -70.0);
    });
    let closing = realm.until("the link to close", |game| game.sim.metric("nebula_portal_links") == 0);
    assert!((7.0..8.5).contains(&closing), "it took {closing} s with its band occupied");
    realm.await_retirement(RED);
}

#[test]
fn bodies_rays_and_rewinds_reach_through_an_open_face() {
    let mut realm = Realm::with(|rig| rig.between_workers(Conditions::ms(10, 0)));
    let [near, far] = [0.0, 0.0].map(|z| at_the_gate(&mut realm, z));
    let rival = realm.join::<Hero>("blue");
    realm.put(far, [9.0, 0.0, 0.0]);
    realm.send(far, Vec3::X * 6.0);
    realm.until("the crossing", |game| game.entity(far).scope() == RED && game.position(far).z > -9.3);
    realm.send(far, Vec3::ZERO);
    realm.put(near, [9.5, 0.0, 0.0]);
    realm.put(rival, [9.5, 0.0, 1.5]);
    let depth = realm.position(far).z + 10.0;
    let felt = |realm: &mut Realm, by: Tester<Hero>, other: Tester<Hero>| {
        realm.act(by, move |cx| {
            cx.solid_near(cx.me().position(), 3.0).find(|it| it.id() == other.pawn).map(|it| it.position())
        })
    };
    assert_near(felt(&mut realm, near, far).unwrap(), [10.0 + depth, 0.0, 0.0], 0.01);
    assert_near(felt(&mut realm, far, near).unwrap(), [0.0, 0.0, -10.5], 0.01);
    assert_eq!(felt(&mut realm, rival, far), None);

    realm.put(rival, [2.0, 0.0, 5.0]);
    realm.put(near, [2.0, 0.0, 0.0]);
    realm.put(far, [0.0, 0.0, 10.0]);
    let seen_at = realm.sim.tick().wire();
    realm.send(far, Vec3::X * 10.0);
    realm.run(0.25);
    for view_tick in [seen_at, realm.sim.tick().wire()] {
        realm.act(near, move |cx| cx.shoot(cx.me().position(), DVec3::X, 50.0, view_tick, &Poke));
    }
    realm.run(0.3);
    let hits = realm.script.hits.take();
    assert_eq!(hits.iter().map(|hit| hit.0).collect::<Vec<_>>(), [far.pawn]);
    assert!(
        (hits[0].1.distance - 27.5).abs() < 0.01 && hits[0].1.direction.abs_diff_eq(DVec3::Z, 1e-6),
        "{hits:?}"
    );
}

#[test]
fn a_link_survives_a_move_of_either_side_and_closes_after_a_crash() {
    let mut realm = Realm::with(|rig| rig.workers(4).between_workers(Conditions::ms(10, 0)));
    let hero = at_the_gate(&mut realm, 0.0);
    let generation = link_of(&realm, hero).unwrap().generation;
    realm.hold(hero, 10);
    realm.send(hero, Vec3::X * 5.0);
    for lease in ["east".into(), part(RED, "hall"), "east".into()] {
        let taken = [realm.sim.owner_of("east"), realm.sim.owner_of(&part(RED, "hall"))];
        let worker = realm.sim.rows().workers.keys().find(|it| !taken.contains(it)).unwrap().clone();
        realm.sim.ledger().move_container(&lease, &worker).unwrap();
        for _ in 0..90 {
            realm.run(1.0 / 60.0);
            assert_eq!(
                link_of(&realm, hero).map(|it| (it.state, it.generation)),
                Some((LinkState::OPEN, generation))
            );
        }
        assert_eq!(realm.sim.owner_of(&lease), worker);
    }
    assert!(realm.entity(hero).velocity().length() > 4.9, "it was stopped at a shut face");

    realm.hold(hero, 0);
    realm.until("it to be inside", |game| {
        game.entity(hero).scope() == RED && game.position(hero).z > -8.0
            || game.position(hero).x < 8.0 && game.entity(hero).scope().is_empty()
    });
    realm.send(hero, Vec3::ZERO);
    realm.sim.start_operator();
    realm.until("shadows", |game| game.sim.is_protected());
    let driver = realm.sim.owner_of("east");
    realm.sim.kill(&driver);
    realm.until("the link to close", |game| link_of(game, hero).is_none_or(|it| it.generation != generation));
    await_open(&mut realm, hero);
    assert_ne!(link_of(&realm, hero).unwrap().generation, generation);
}

#[test]
fn a_crewed_ship_goes_through_whole_and_an_instances_own_portal_leads_out_and_back() {
    let mut realm = Realm::new();
    let crew = [(); 2].map(|()| realm.join::<Hero>("red"));
    let ship = realm.act(crew[0], |cx| spawn_beside(cx, Barge, 0.0));
    let sail = |realm: &mut Realm, velocity: Vec3, scope: &str| {
        realm.act(crew[0], move |cx| cx.send(ship, &Sail(velocity)));
        realm.until(&format!("the crossing to {scope:?} at {velocity}"), |game| {
            game.entity(ship).scope() == scope
        });
        realm.run(0.3);
        assert!(
            crew.iter().all(|it| realm.scope_of(*it) == scope && realm.entity(*it).carrier() == Some(ship))
        );
        assert!(realm.sees(crew[0], crew[1]) && realm.view(crew[1]).scope() == scope_id(scope));
    };
    realm.run(0.3);
    sail(&mut realm, Vec3::X * 30.0, RED);
    sail(&mut realm, Vec3::Z * 30.0, "");
    assert_near(realm.position(ship), [-60.0, 0.0, 29.0], 1.0);
    sail(&mut realm, Vec3::NEG_Z * 30.0, RED);
}
