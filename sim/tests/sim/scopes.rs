//! Scopes, and the containers that a game makes.

use nebula::glam::{DVec3, Vec3};
use nebula::{Area, PlaceError, Refused, Spawn};
use nebula_api::ScopeState;
use nebula_sim::RawClient;
use nebula_wire::{Hello, Message};

use crate::realm::*;
use crate::support::Clients;

#[test]
fn nothing_is_seen_felt_or_hit_across_scopes_at_the_same_coordinates() {
    let mut realm = Realm::with(|rig| rig.workers(1));
    let [red, blue] = ["dungeon/red", "dungeon/blue"].map(|scope| realm.join_in::<Hero>(scope, "nobody"));
    let public = realm.join::<Hero>("nobody");
    for (hero, x) in [(red, 10.0), (blue, 11.0), (public, 12.0)] {
        realm.put(hero, [x, 0.0, 15.0]);
    }
    let [idol] = realm.within::<Relic>("dungeon/red")[..] else { panic!("each has one idol") };
    let (near, all, other) = realm.act(red, move |cx| {
        cx.shoot(cx.me().position(), DVec3::X, 50.0, cx.tick().wire(), &Poke);
        cx.blast(cx.me().position(), 3.0, &Poke);
        cx.send("idol", &Poke);
        let near: Vec<_> = cx.near(cx.me().position(), 6.0).map(|it| it.id()).collect();
        (near, cx.entities().all(|it| it.scope() == "dungeon/red"), cx.get(blue.pawn).is_some())
    });
    realm.run(1.0);

    assert_eq!((near.len(), near.contains(&idol), all, other), (2, true, true, false));
    assert_eq!(realm.script.hits.borrow().iter().map(|hit| hit.0).collect::<Vec<_>>(), [idol]);
    let pokes = |scope| realm.state::<Relic>(realm.within::<Relic>(scope)[0]).pokes;
    assert_eq!([pokes("dungeon/red"), pokes("dungeon/blue")], [1, 0]);
    assert!(realm.sees(red, idol) && !realm.sees(blue, idol) && !realm.sees(public, idol));
    assert!(!realm.sees(red, blue) && !realm.sees(red, public) && !realm.sees(public, red));
}

#[test]
fn nothing_is_ghosted_to_the_worker_of_another_scope() {
    let mut realm = Realm::with(|rig| rig.workers(3));
    let red = realm.join_in::<Hero>("dungeon/red", "nobody");
    let owner = realm.sim.owner_of(&part("dungeon/red", "hall"));
    realm.put(red, [0.0, 0.0, 19.0]);
    realm.run(1.0);
    assert_eq!(realm.sim.owner_of(&part("dungeon/red", "vault")), owner);
    assert_eq!(realm.sim.workers().flat_map(|worker| worker.ghosts()).count(), 0);

    realm.part_from(&part("dungeon/red", "vault"), &part("dungeon/red", "hall"));
    realm.send(red, Vec3::Z * 5.0);
    realm.until("the handover", |game| game.sim.worker_of(red.pawn).is_some_and(|it| it != owner));
    assert_eq!((realm.scope_of(red), realm.state::<Hero>(red).stumbles), ("dungeon/red", 0));
}

#[test]
fn an_idle_scope_is_retired_and_returns_intact() {
    let mut realm = Realm::new();
    let hero = realm.join_in::<Hero>("dungeon/red", "nobody");
    let (barge, cargo) = realm.act(hero, |cx| {
        cx.send("idol", &Poke);
        let barge = cx.spawn(Spawn::new(Barge, DVec3::new(0.0, 0.0, 90.0)));
        (barge, cx.spawn(Spawn::new(Relic { pokes: 7 }, DVec3::X).aboard(barge)))
    });
    realm.put(hero, [5.0, 0.0, 15.0]);
    realm.run(4.0);
    assert_eq!(realm.sim.rows().scopes["dungeon/red"].state, ScopeState::Active);
    let idol = realm.find("idol").unwrap();

    for _ in 0..2 {
        realm.leave(hero);
        realm.await_retirement("dungeon/red");
        assert_eq!(realm.sim.workers().flat_map(|worker| worker.owned()).count(), 0);
        assert_eq!(realm.sim.rows().leases.len(), 2);
        realm.activate("dungeon/red");
        let mut relics = realm.within::<Relic>("dungeon/red");
        relics.sort();
        assert_eq!(relics, [idol.min(cargo), idol.max(cargo)]);
        assert_eq!([idol, cargo].map(|relic| realm.state::<Relic>(relic).pokes), [1, 7]);
        assert_eq!(realm.entity(cargo).carrier(), Some(barge));
        assert_near(realm.position(cargo), [1.0, 0.0, 90.0], 0.001);
        assert_eq!(realm.within::<Rat>("dungeon/red").len(), 2);
    }

    let back = realm.come_back_in("dungeon/red", hero);
    assert_near(realm.position(back), [5.0, 0.0, 15.0], 0.001);
    realm.leave(back);
    realm.run(0.5);
    let elsewhere = realm.come_back(back);
    assert_eq!((realm.scope_of(elsewhere), realm.position(elsewhere)), ("", DVec3::X * -40.0));
    assert!(realm.state::<Hero>(elsewhere).ticks > 300);
}

#[test]
fn a_worker_that_dies_at_any_step_of_a_retirement_or_a_return_loses_and_doubles_nothing() {
    for (is_returning, ms) in
        [false, true].into_iter().flat_map(|it| [0, 2, 6, 20, 40, 70, 110].map(|ms| (it, ms)))
    {
        let mut realm = Realm::with(|rig| rig.workers(3).seed(ms));
        let (hero, hall) = (realm.join_in::<Hero>("dungeon/red", "nobody"), part("dungeon/red", "hall"));
        realm.act(hero, |cx| cx.send("idol", &Poke));
        realm.leave(hero);
        realm.sim.until("the retirement", |sim| sim.rows().leases[&hall].retiring);
        if is_returning {
            realm.await_retirement("dungeon/red");
            let now = realm.sim.now.mono;
            realm.sim.ledger().activate_scope(now, "dungeon/red").unwrap();
            realm.sim.until("the lease", |sim| sim.rows().leases.contains_key(&hall));
        }
        let owner = realm.sim.owner_of(&hall);
        realm.sim.run_ms(ms);
        realm.sim.kill(&owner);
        for _ in 0..2 {
            realm.await_retirement("dungeon/red");
            realm.activate("dungeon/red");
            realm.run(0.5);
            let pokes: Vec<u32> = realm
                .within::<Relic>("dungeon/red")
                .iter()
                .map(|it| realm.state::<Relic>(*it).pokes)
                .collect();
            assert_eq!(pokes, [1], "killed {ms} ms in, returning: {is_returning}");
        }
    }
}

#[test]
fn a_scope_fails_over_with_its_player_and_comes_back_after_a_stop_of_the_whole_mesh() {
    let mut realm = Realm::with(|rig| rig.workers(3));
    let hero = realm.join_in::<Hero>("dungeon/red", "nobody");
    realm.act(hero, |cx| cx.send("idol", &Poke));
    realm.until("shadows", |game| game.sim.is_protected());
    realm.run(1.5);
    let (owner, rats) =
        (realm.sim.worker_of(hero.pawn).unwrap().to_owned(), realm.within::<Rat>("dungeon/red"));
    realm.sim.kill(&owner);
    realm.run(1.0);
    assert_eq!(realm.view(hero).pawn().map(|pawn| pawn.net_id), Some(hero.pawn.0));
    assert_eq!((realm.scope_of(hero), realm.within::<Rat>("dungeon/red").len()), ("dungeon/red", rats.len()));

    realm.crash();
    realm.until("a new pawn", |game| game.view(hero).pawn().is_some_and(|pawn| pawn.net_id != hero.pawn.0));
    assert_eq!(realm.within::<Hero>("dungeon/red").len(), 1);
    let [idol] = realm.within::<Relic>("dungeon/red")[..] else { panic!("there is one idol") };
    assert_eq!(realm.state::<Relic>(idol).pokes, 1);
}

#[test]
fn a_client_waits_for_its_scope_and_cannot_activate_it_and_the_game_can_refuse_it() {
    let mut realm = Realm::new();
    let hello = |name: &str| Hello { scope_key: "dungeon/red".into(), id: name.into(), ..RawClient::hello() };
    let [waiting, banned] = ["raw", "banned"].map(|name| realm.sim.greet("g1", hello(name)));
    realm.run(2.0);
    assert!(realm.sim.rows().scopes.is_empty() && realm.all::<Hero>().is_empty());

    let hero = realm.join::<Hero>("nobody");
    assert_eq!(realm.act(hero, |cx| cx.activate("dungeon/red")), Ok(false));
    realm.until("the pawn", |game| game.sim.raw[waiting].pawn().is_some());
    assert_eq!(realm.act(hero, |cx| cx.activate("dungeon/red")), Ok(true));
    realm.run(0.5);
    assert_eq!(realm.within::<Hero>("dungeon/red").len(), 1);
    assert!(
        realm.sim.raw[banned]
            .messages()
            .any(|it| matches!(it, Message::JoinRejected(no) if no.reason == "Not you."))
    );

    let refusal = |realm: &mut Realm, key: &'static str| {
        realm.act(hero, move |cx| cx.activate(key)).unwrap_err().to_string()
    };
    assert_eq!(
        refusal(&mut realm, "dunjeon/red"),
        "the world has no scope template \"dunjeon\"; it has dungeon"
    );
    assert!(refusal(&mut realm, "dungeon").starts_with("a scope's key is TEMPLATE/KEY"));
}

#[test]
fn containers_that_the_game_makes_nest_move_keep_their_precision_and_retire_from_under_no_player() {
    const FAR: DVec3 = DVec3::new(1e9, 0.0, -1e9);
    let outpost = || Area::new("outpost", FAR, DVec3::splat(100.0)).retire_after_seconds(1);
    let shed =
        || Area::new("shed", DVec3::X * 20.0, DVec3::splat(10.0)).inside("outpost").retire_after_seconds(1);
    let open = |realm: &mut Realm, hero| {
        while !realm.act(hero, move |cx| cx.open(&outpost()).unwrap() && cx.open(&shed()).unwrap()) {}
    };
    let mut realm = Realm::new();
    let hero = realm.join::<Hero>("nobody");
    let orphan = realm.act(hero, move |cx| cx.open(&shed()));
    assert_eq!(orphan, Err(Refused::Invalid(PlaceError::UnknownParent("outpost".into()))));
    open(&mut realm, hero);
    let clash = realm.act(hero, |cx| cx.open(&Area::new("outpost", DVec3::ZERO, DVec3::ONE)));
    assert_eq!(clash, Err(Refused::Invalid(PlaceError::Taken("outpost".into()))));

    let spot = FAR + DVec3::new(20.001, 0.002, 0.003);
    realm.put(hero, spot.into());
    let relic = realm.act(hero, move |cx| cx.spawn(Spawn::new(Relic { pokes: 3 }, spot + DVec3::X)));
    realm.hand_over(hero.pawn);
    realm.run(4.0);
    assert_eq!(realm.entity(hero).container().id, "shed");
    assert_near(realm.position(hero), spot.into(), 1e-5);
    assert_near(
        realm.view(hero).world_position(realm.view(hero).pawn().unwrap()).unwrap(),
        spot.into(),
        1e-5,
    );

    realm.put(hero, [-40.0, 0.0, 0.0]);
    realm.until("both to retire", |game| game.sim.rows().leases.len() == 2);
    assert!(realm.all::<Relic>().is_empty());
    open(&mut realm, hero);
    assert_eq!(realm.state::<Relic>(relic).pokes, 3);
    assert_near(realm.position(relic), (spot + DVec3::X).into(), 1e-5);
}
