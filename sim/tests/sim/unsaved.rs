//! Crashes while the store and the shadow disagree.

use std::cell::Cell;

use nebula::Outcome;
use nebula_api::ToLedger;
use nebula_api::backend::{CommandRequest, CommandState};
use nebula_sim::{Harness, Tester};
use serde_json::json;

use crate::market::*;

fn bag(game: &mut Harness, player: Tester<Trader>) -> Vec<u32> {
    game.call(player, &Look {});
    game.until("the bag", |game| {
        game.get(player).is_some() && game.state::<Trader>(player).bag.get().is_some()
    });
    game.state::<Trader>(player).bag.get().unwrap().clone()
}

#[test]
fn a_trade_stays_whole_when_a_player_leaves_at_once_and_only_the_shadow_hears() {
    for (pause, outage) in [(0.0, 0.3), (0.05, 0.3), (0.0, 6.0)] {
        let mut game = quiet().start();
        let (ada, keg) = (game.join::<Trader>("Ada"), game.find("cargo").unwrap());
        game.until("every worker to have a shadow", |game| game.sim.is_protected());
        game.run(1.0 + pause);
        let worker = game.sim.owner_of("c0");
        game.call(ada, &Bottle { keg, spills: false });
        game.until("the trade", |game| game.find("refill").is_some());
        game.sim.stop_control_plane();
        game.leave(ada);
        game.run(outage);
        game.sim.kill(&worker);
        game.sim.start_control_plane();
        game.until("the verdict", |game| !game.sim.rows().workers.contains_key(&worker));

        let ada = game.come_back(ada);
        assert_eq!((bag(&mut game, ada), game.find("cargo")), (vec![1], None), "{pause} s, {outage} s");
    }
}

#[test]
fn a_restorer_saves_an_unacknowledged_trade_in_one_batch() {
    thread_local!(static IS_WHOLE: Cell<Option<bool>> = const { Cell::new(None) });
    let mut game = quiet().start();
    let (ada, keg) = (game.join::<Trader>("Ada"), game.find("cargo").unwrap());
    game.until("every worker to have a shadow", |game| game.sim.is_protected());
    let worker = game.sim.owner_of("c0");
    game.call(ada, &Bottle { keg, spills: false });
    game.until("the trade", |game| game.find("refill").is_some());
    game.sim.stop_control_plane();
    game.run(0.3);
    game.sim.kill(&worker);

    game.sim.tamper(|message| {
        if let ToLedger::Save(batch) = &message
            && batch.saves.iter().any(|row| row.deleted)
        {
            let has_bag = batch.saves.iter().any(|row| row.is_player() && !row.parts.is_empty());
            let has_refill = batch.saves.iter().any(|row| row.name.as_deref() == Some("refill"));
            IS_WHOLE.set(Some(has_bag && has_refill));
        }
        Some(message)
    });
    game.sim.start_control_plane();
    game.until("the keg's tombstone", |_| IS_WHOLE.get().is_some());
    assert_eq!(IS_WHOLE.get(), Some(true));
}

#[test]
fn a_command_has_lazy_fields_at_hand_and_changes_them_once_whichever_tick_its_worker_dies_on() {
    for ticks in 0..6u8 {
        let mut game = quiet().start();
        let ada = game.join::<Trader>("Ada");
        game.leave(ada);
        game.until("the pawn to go", |game| game.get(ada).is_none());
        let ada = game.come_back(ada);
        game.until("every worker to have a shadow", |game| game.sim.is_protected());
        game.run(f32::from(ticks) / 60.0);

        let to = format!("player:{}", game.view(ada).pawn().unwrap().owner_identity).parse().unwrap();
        let request =
            CommandRequest { to, command: "Pocket".into(), args: json!({"item": 7}), seconds: None };
        let (now, worker) = (game.sim.now, game.sim.owner_of("c0"));
        game.sim.ledger().submit_command(now, "order", request).unwrap();
        game.run(0.05);
        game.sim.kill(&worker);
        game.run(2.0);
        let state = game.sim.ledger().command("order").unwrap().state;
        assert_eq!((state, bag(&mut game, ada)), (CommandState::Applied, vec![7]), "{ticks} ticks");
    }
}

#[test]
fn a_commit_that_is_too_large_to_save_changes_nothing() {
    let mut game = quiet().start();
    let (ada, keg) = (game.join::<Trader>("Ada"), game.find("cargo").unwrap());
    game.call(ada, &Hoard { keg, items: 1 << 18 });
    game.until("the outcome", |game| !game.state::<Trader>(ada).outcomes.is_empty());
    assert_eq!(game.state::<Trader>(ada).outcomes, [Outcome::Declined as u8]);
    assert_eq!((bag(&mut game, ada), game.find("cargo")), (vec![], Some(keg)));
}

#[test]
fn a_crash_does_not_split_a_commit_that_is_too_large_to_hand_over() {
    let outcomes = (0..24u8).step_by(3).map(|ticks| {
        let mut game = quiet().start();
        let (ada, keg) = (game.join::<Trader>("Ada"), game.find("cargo").unwrap());
        game.until("the shadows", |game| game.sim.is_protected());
        let worker = game.sim.owner_of("c0");
        game.call(ada, &Hoard { keg, items: 30_000 });
        game.run(f32::from(ticks) / 60.0);
        game.sim.kill(&worker);
        game.run(2.0);
        let outcome = (bag(&mut game, ada).len(), game.find("cargo").is_some());
        assert!([(0, true), (30_000, false)].contains(&outcome), "{outcome:?} after {ticks} ticks");
        outcome
    });
    assert_eq!(outcomes.collect::<std::collections::BTreeSet<_>>().len(), 2);
}

#[test]
fn an_erased_entity_leaves_play_though_it_is_at_rest() {
    let mut game = quiet().start();
    let stall = game.all::<Stall>()[0].id();
    game.run(1.5);
    game.sim.ledger().announce_erasure(stall.0);
    game.until("the stall to go", |game| game.get(stall).is_none());
}
