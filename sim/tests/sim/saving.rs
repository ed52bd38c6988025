//! Persistence: what comes back, and that it does so once.

use std::rc::Rc;

use nebula::glam::{DVec3, dvec3};
use nebula::{EntityId, EntityRef, Outcome, Prefab};
use nebula_sim::{Conditions, Harness};

use crate::market::*;
use crate::support::seeds;

const STALLS: u32 = 2 * STALLS_A_ROOM;

fn ids<P: Prefab>(game: &Harness) -> Vec<EntityId> {
    game.all::<P>().iter().map(|entity| entity.id()).collect()
}

fn persistent_ids(game: &Harness) -> [Vec<EntityId>; 3] {
    [ids::<Stall>(game), ids::<Barge>(game), ids::<Keg>(game)]
}

fn age(game: &Harness, name: &str) -> u32 {
    game.state::<Keg>(game.find(name).unwrap()).age
}

#[test]
fn after_a_crash_of_everything_each_entity_is_back_once_with_its_id_and_its_carrier() {
    let mut game = quiet().start();
    let ada = game.join::<Trader>("Ada");
    game.call(ada, &Smash { name: "far".into() });
    game.call(ada, &Sail { speed: 10.0 });
    game.until("the barge to cross", |game| game.position(game.only::<Barge>()).x > 10.0);
    game.call(ada, &Sail { speed: 0.0 });
    game.leave(ada);
    game.run(1.5);

    let (before, moths, place) =
        (persistent_ids(&game), ids::<Moth>(&game), game.position(game.only::<Barge>()));
    for _ in 0..2 {
        let aged = age(&game, "near");
        game.crash();
        assert_eq!((persistent_ids(&game), game.find("far")), (before.clone(), None));
        assert!(age(&game, "near") + 60 > aged, "more than a second was lost");
        let (barge, cargo) = (game.only::<Barge>(), game.find("cargo").unwrap());
        assert_eq!((game.entity(cargo).carrier(), game.position_in_space(cargo)), (Some(barge), DVec3::X));
        assert_eq!(game.position(barge), place);
        assert!(ids::<Moth>(&game).len() == 2 && ids::<Moth>(&game) != moths);
    }
}

#[test]
fn a_player_comes_back_as_they_left_even_at_once_and_on_another_worker() {
    let mut game = quiet().between_workers(Conditions::ms(10, 0)).start();
    let mut ada = game.join::<Trader>("Ada");
    for login in 1..=3 {
        let to = dvec3(10.0 + f64::from(login), 0.0, 0.0);
        game.call(ada, &Go { to });
        game.call(ada, &Look {});
        game.until("the bag", |game| {
            game.state::<Trader>(ada).bag.get().is_some() && game.position(ada) == to
        });
        game.run(0.2);
        game.call(ada, &Pocket { item: login });
        game.until("the item", |game| {
            game.state::<Trader>(ada).bag.get().is_some_and(|bag| bag.contains(&login))
        });
        game.leave(ada);
        game.until("the pawn to go", |game| game.get(ada).is_none());

        ada = game.come_back(ada);
        let trader = game.state::<Trader>(ada);
        assert_eq!((trader.logins, trader.bag.get(), game.position(ada)), (login, None, to));
    }
    game.call(ada, &Look {});
    game.until("the bag", |game| game.state::<Trader>(ada).bag.get() == Some(&vec![1, 2, 3]));
}

#[test]
fn a_player_who_left_aboard_comes_back_where_the_carrier_is_now() {
    let mut game = quiet().start();
    let (ada, bo, barge) = (game.join::<Trader>("Ada"), game.join::<Trader>("Bo"), game.only::<Barge>());
    game.call(ada, &Go { to: game.position(barge) + DVec3::Z });
    game.until("Ada to board", |game| game.entity(ada).carrier() == Some(barge));
    game.leave(ada);
    game.call(bo, &Sail { speed: 20.0 });
    game.until("the barge to cross", |game| game.position(barge).x > 25.0);
    game.call(bo, &Sail { speed: 0.0 });
    game.run(1.5);

    let ada = game.come_back(ada);
    assert_eq!(game.entity(ada).carrier(), Some(barge));
    assert!(game.position_in_space(ada).distance(DVec3::Z) < 1e-3);
}

#[test]
fn a_commit_gathers_its_entities_and_is_whole_or_nothing() {
    let mut game = quiet().between_workers(Conditions::ms(20, 0)).start();
    let (ada, near, far) =
        (game.join::<Trader>("Ada"), game.find("near").unwrap(), game.find("far").unwrap());
    game.call(ada, &Go { to: dvec3(-1.0, 0.0, -10.0) });
    game.run(0.5);
    assert_ne!(game.sim.worker_of(ada.pawn), game.sim.worker_of(near));

    let attempts = [
        (far, false, Outcome::UnknownEntity),
        (near, true, Outcome::Declined),
        (near, false, Outcome::Accepted),
    ];
    for (keg, spills, outcome) in attempts {
        assert!(game.get(near).is_some() && game.find("refill").is_none());
        game.call(ada, &Bottle { keg, spills });
        game.until("the outcome", |game| game.state::<Trader>(ada).outcomes.last() == Some(&(outcome as u8)));
    }
    game.crash();
    game.until("Ada to be placed again", |game| {
        game.view(ada).pawn().is_some_and(|it| it.net_id != ada.pawn.0)
    });
    game.call(ada, &Look {});
    game.until("the bag", |game| game.state::<Trader>(game.only::<Trader>()).bag.get() == Some(&vec![1]));
    assert!(game.find("near").is_none() && game.find("refill").is_some());
}

/// Lets the stalls trade under churn, with `fault` at a random tick, and then takes stock.
fn trade_through(workers: u32, fault: fn(&mut Harness)) {
    for seed in seeds(2) {
        let books = Rc::new(Books::default());
        let mut game = keeping(&books).workers(workers).seed(seed).rough().start();
        let stalls = ids::<Stall>(&game);
        for _ in 0..3 {
            books.is_open.set(true);
            game.run(1.0);
            game.until("every worker to have a shadow", |game| game.sim.is_protected());
            let ticks = game.sim.next_random() % 30;
            game.run(ticks as f32 / 60.0);
            books.is_open.set(false);
            fault(&mut game);
            game.run(1.5);

            let has_goods = |it: &EntityRef| it.state::<Stall>().is_some_and(|it| it.goods.get().is_some());
            game.until("the goods to be loaded", |game| {
                ids::<Stall>(game) == stalls && game.all::<Stall>().iter().all(has_goods)
            });
            let stalls: Vec<&Stall> = game.all::<Stall>().iter().filter_map(EntityRef::state).collect();
            assert!(stalls.iter().all(|it| it.goods.get().unwrap().len() as u32 == it.stock), "seed {seed}");
            let mut goods: Vec<u32> = stalls.iter().flat_map(|it| it.goods.get().unwrap()).copied().collect();
            goods.sort_unstable();
            assert_eq!(goods, Vec::from_iter(0..STALLS * GOODS_A_STALL), "seed {seed}");
            assert!(stalls.iter().map(|it| it.sales).sum::<u64>() >= books.acknowledged.get(), "seed {seed}");
        }
        assert!(books.acknowledged.get() > 5, "seed {seed}: only {} trades", books.acknowledged.get());
    }
}

/// The worker of a stall, and its shadow.
fn a_worker_and_its_shadow(game: &mut Harness) -> (String, Option<String>) {
    let stalls = ids::<Stall>(game);
    let workers: Vec<String> =
        stalls.iter().filter_map(|id| game.sim.worker_of(*id)).map(Into::into).collect();
    let worker = game.sim.pick(&workers).unwrap().clone();
    let shadow = game.sim.rows().workers[&worker].care.shadow.clone();
    (worker, shadow)
}

#[test]
fn trades_hold_when_every_process_is_killed() {
    trade_through(2, Harness::crash);
}

#[test]
fn trades_hold_when_either_worker_is_killed() {
    trade_through(2, |game| {
        let (worker, _) = a_worker_and_its_shadow(game);
        game.sim.kill(&worker);
    });
}

#[test]
fn trades_hold_when_a_worker_is_killed_with_its_shadow() {
    trade_through(3, |game| {
        let (worker, shadow) = a_worker_and_its_shadow(game);
        shadow.into_iter().chain([worker]).for_each(|id| game.sim.kill(&id));
    });
}

#[test]
fn a_worker_that_dies_with_its_shadow_loses_under_two_seconds_of_what_is_persistent() {
    let mut game = quiet().workers(3).start();
    let ada = game.join::<Trader>("Ada");
    game.call(ada, &Pocket { item: 7 });
    game.run(1.5);
    game.until("every worker to have a shadow", |game| game.sim.is_protected());
    let (before, aged, worker) = (persistent_ids(&game), age(&game, "cargo"), game.sim.owner_of("c0"));
    let shadow = game.sim.rows().workers[&worker].care.shadow.clone().unwrap();
    [worker, shadow].iter().for_each(|id| game.sim.kill(id));

    let seconds = game.until("everything to be back", |game| {
        let is_in_play = |id: &EntityId| game.sim.worker_of(*id).is_some();
        before.iter().flatten().all(is_in_play)
            && game.view(ada).pawn().is_some_and(|it| it.net_id != ada.pawn.0)
    });
    assert!(seconds < 3.0 && age(&game, "cargo") + 120 > aged, "{seconds} s");
    game.call(ada, &Look {});
    game.until("the bag", |game| game.state::<Trader>(game.only::<Trader>()).bag.get() == Some(&vec![7]));
    assert_eq!(persistent_ids(&game), before);
}

#[test]
fn a_despawn_that_only_the_shadow_saw_is_not_undone_by_the_store() {
    let mut game = quiet().start();
    let ada = game.join::<Trader>("Ada");
    game.until("every worker to have a shadow", |game| game.sim.is_protected());
    let worker = game.sim.owner_of("c0");
    game.sim.cut_from_ledger(&worker);
    game.call(ada, &Smash { name: "cargo".into() });
    game.run(0.4);
    game.sim.kill(&worker);
    game.until("the verdict", |game| !game.sim.rows().workers.contains_key(&worker));
    game.run(1.5);
    assert_eq!((game.find("cargo"), game.all::<Barge>().len()), (None, 1));
}

#[test]
fn a_store_that_goes_backwards_is_told_everything_again_and_doubles_nothing() {
    let mut game = quiet().start();
    game.run(0.5);
    let (backup, worker) = (game.sim.back_up(), game.sim.owner_of("c0"));
    let ada = game.join::<Trader>("Ada");
    game.call(ada, &Pocket { item: 7 });
    game.sim.terminate(&worker);
    game.until("the drain", |game| !game.sim.is_alive(&worker));
    game.call(ada, &Look {});
    game.run(1.5);

    let before = persistent_ids(&game);
    game.sim.roll_back(backup);
    game.run(3.0);
    assert_eq!((persistent_ids(&game), game.sim.metric("nebula_worker_restores_total")), (before.clone(), 0));
    assert_eq!(game.only::<Trader>(), ada.pawn);
    game.crash();
    game.until("Ada's new pawn", |game| game.view(ada).pawn().is_some_and(|it| it.net_id != ada.pawn.0));
    game.call(ada, &Look {});
    game.until("the bag", |game| game.state::<Trader>(game.only::<Trader>()).bag.get() == Some(&vec![7]));
    assert_eq!(persistent_ids(&game), before);
}

#[test]
fn saves_wait_out_an_outage_and_say_so() {
    let mut game = quiet().start();
    let ada = game.join::<Trader>("Ada");
    game.call(ada, &Go { to: dvec3(2.0, 0.0, -10.0) });
    game.run(0.5);
    game.sim.stop_control_plane();
    game.call(ada, &Smash { name: "near".into() });
    game.run(5.0);
    let waiting = game.sim.metric("nebula_worker_unsaved_bytes");
    game.run(3.0);
    assert!(game.sim.metric("nebula_worker_unsaved_seconds") >= 7);
    assert_eq!(game.sim.metric("nebula_worker_unsaved_bytes"), waiting, "saves of one entity pile up");

    let before = persistent_ids(&game);
    game.sim.start_control_plane();
    game.until("the saves to go", |game| game.sim.metric("nebula_worker_unsaved_bytes") == 0);
    game.run(0.5);
    assert_eq!(game.sim.metric("nebula_worker_restores_total"), 0);
    game.crash();
    assert_eq!((persistent_ids(&game), game.find("near")), (before, None));
}

#[test]
fn a_stop_saves_the_last_tick_and_a_smaller_world_rehomes_what_was_saved() {
    let mut game = quiet().start();
    game.run(0.5);
    let (before, mut aged) = (persistent_ids(&game), 0);
    let pool = |game: &mut Harness, replicas| {
        game.sim.desired().pools.get_mut("default").unwrap().spec.replicas = replicas
    };
    pool(&mut game, 0);
    game.until("the workers to stop", |game| {
        aged = game.find("cargo").map_or(aged, |_| age(game, "cargo"));
        game.sim.workers().count() == 0
    });

    let world = game.sim.desired().world.as_mut().unwrap();
    let gone = world.containers.remove(0);
    world.containers[0].entities.pop();
    game.run(0.5);
    pool(&mut game, 1);
    game.until("the cargo", |game| game.find("cargo").is_some());
    assert!(age(&game, "cargo") + 2 >= aged && !game.sim.rows().leases.contains_key(&gone.id));
    game.run(0.5);
    assert_eq!(
        (&persistent_ids(&game)[..2], game.find("far"), ids::<Keg>(&game).len()),
        (&before[..2], None, 2)
    );
}
