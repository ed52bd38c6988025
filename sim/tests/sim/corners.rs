//! Game code at the corners of the SDK's promises.

use std::cell::RefCell;
use std::rc::Rc;

use nebula::glam::{DVec3, Quat, Vec3};
use nebula::{Context, Game, Prefab, Spawn, State, Writer};
use nebula_sim::game::{Order, Pawn};
use nebula_sim::{Harness, Setup};

use crate::yard::*;

fn alone() -> Setup {
    Setup { workers: 1, ..Setup::default() }
}

#[test]
fn a_panic_in_the_owner_state_costs_only_that_report() {
    #[derive(Default, State)]
    struct Mute {
        ticks: u32,
    }

    impl Prefab for Mute {
        const ID: u16 = 0;
        type Input = ();

        fn tick(&mut self, _: &mut Context<'_, Self>) {
            self.ticks += 1;
        }

        fn write_owner_state(&self, _: &mut Writer<'_>) {
            assert_ne!(self.ticks, 90, "on purpose");
        }
    }

    let mut game = Harness::of(|| Game::new(|_, _, at| Spawn::new(Mute::default(), at.frame.origin))).start();
    let ada = game.join::<Mute>("Ada");
    game.sim.until("later ticks", |sim| {
        sim.workers().flat_map(|it| it.owned()).any(|(it, ..)| it.state::<Mute>().unwrap().ticks > 100)
    });
    assert!(game.state::<Mute>(ada).ticks > 100);
    assert_eq!(game.sim.metric("nebula_worker_game_panics_total"), 1);
}

#[test]
fn a_spawn_or_a_scale_that_is_not_a_number_is_refused() {
    let mut yard = Yard::new(alone());
    let thing = yard.thing(DVec3::ZERO, Vec3::ZERO);
    let spawn = || Spawn::new(Thing::default(), DVec3::X);
    yard.act(thing, move |_, cx| _ = cx.spawn(spawn().moving(Vec3::NAN)));
    yard.act(thing, move |_, cx| _ = cx.spawn(spawn().facing(Quat::NAN)));
    yard.act(thing, |_, cx| _ = cx.spawn(Spawn::new(Thing::default(), DVec3::X * 1e300)));
    yard.act(thing, |_, cx| cx.set_scale(Vec3::NAN));
    assert_eq!(yard.metric("nebula_worker_game_panics_total"), 4);
    assert_eq!(yard.direct(thing, |scene| scene.ticking()), 1);
}

#[test]
fn a_clients_calls_stop_once_its_pawn_has_despawned() {
    let mut yard = Yard::new(alone());
    yard.join(1);
    yard.players[0].command(Order::Despawn.with(0, 0));
    yard.players[0].command(Order::Panic.with(0, 0));
    yard.until("a new pawn", |sim| sim.players[0].pawn_changes == 1);
    assert_eq!(yard.metric("nebula_worker_game_panics_total"), 0);
}

#[test]
fn two_calls_on_one_tick_roll_different_dice() {
    let rolls = Rc::new(RefCell::new(Vec::new()));
    let theirs = rolls.clone();
    let mut yard = Yard::with(alone(), move |game| {
        let rolls = theirs.clone();
        game.on_message(move |_: &mut Pawn, cx, Unheard(_)| rolls.borrow_mut().push(cx.random()))
    });
    yard.join(1);
    let pawn = nebula::EntityId(yard.players[0].pawn());
    yard.direct(pawn, move |scene| (0..2).for_each(|_| scene.send(pawn, &Unheard(0))));
    yard.until("both calls", |_| rolls.borrow().len() == 2);
    assert_ne!(rolls.borrow()[0], rolls.borrow()[1]);
}

#[test]
fn an_event_on_a_tick_that_an_overloaded_worker_skips_happens_next() {
    let mut yard = Yard::new(alone());
    let (thing, worker) = (yard.thing(DVec3::ZERO, Vec3::ZERO), yard.owner_of("c0"));
    yard.act(thing, |_, cx| cx.schedule(5, &Shove(0)));
    yard.freeze(&worker, true);
    yard.run_ms(400);
    yard.freeze(&worker, false);
    yard.run_ms(200);
    assert!(yard.metric("nebula_worker_skipped_ticks_total") > 5);
    assert_eq!(yard.diary(thing).shoves.len(), 1);
}

#[test]
fn a_timer_of_no_length_wakes_a_sleeper() {
    let mut yard = Yard::new(alone());
    let thing = yard.thing(DVec3::ZERO, Vec3::ZERO);
    yard.act(thing, |thing, cx| {
        thing.alarm.start(cx.tick(), 0.0);
        cx.sleep();
    });
    yard.until("the alarm", |sim| sim.entity(thing).unwrap().state::<Thing>().unwrap().alarms == 1);
}
