//! The harness, on a game that the simulator knows nothing of.

use nebula::glam::DVec3;
use nebula::{Call, Context, Game, Prefab, Spawn, State, Value};
use nebula_sim::{Harness, Rig};

#[derive(Default, State)]
struct Runner {
    presses: u32,
    total: u32,
}

#[derive(Default, Value)]
struct Keys {
    run: bool,
    press: bool,
}

#[derive(Debug, PartialEq, Value)]
struct Add(u32);

impl Call for Add {
    const METHOD: &'static str = "Add";
}

impl Prefab for Runner {
    const ID: u16 = 9;
    type Input = Keys;

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        self.presses += u32::from(cx.fresh_input().is_some_and(|keys| keys.press));
        if cx.input().run {
            cx.set_position(cx.me().position() + DVec3::X * 0.2);
        }
    }
}

fn rig() -> Rig {
    Harness::of(|| {
        Game::new(|_, _, container| Spawn::new(Runner::default(), container.frame.origin)).on_call(
            |runner: &mut Runner, cx, Add(amount)| {
                runner.total += amount;
                cx.tell_owner(&Add(runner.total));
            },
        )
    })
}

#[test]
fn typed_inputs_and_calls_reach_a_pawn_that_is_handed_about() {
    let mut game = rig().rough().start();
    let ada = game.join::<Runner>("Ada");
    game.hold(ada, Keys { run: true, press: false });
    for amount in 1..=4 {
        game.call(ada, &Add(amount));
        game.tap(ada, Keys { run: true, press: true });
        game.run(1.0);
    }
    game.until("the last answer", |game| game.told::<Add>(ada).len() == 4);
    assert_eq!(game.told::<Add>(ada), [1, 3, 6, 10].map(Add));
    assert_eq!(game.state::<Runner>(ada).presses, 4);
    assert!(game.position(ada).x > 20.0 && game.only::<Runner>() == ada.pawn);
    assert!(game.sim.metric("nebula_handovers_total") >= 4);

    game.leave(ada);
    game.until("the pawn to go", |game| game.all::<Runner>().is_empty());
}

#[test]
fn a_forced_handover_moves_an_entity_that_stands_still() {
    let mut game = rig().start();
    let ada = game.join::<Runner>("Ada");
    let before = (game.sim.worker_of(ada.pawn).unwrap().to_owned(), game.position(ada));
    game.hand_over(ada.pawn);
    assert_ne!(game.sim.worker_of(ada.pawn).unwrap(), before.0);
    assert_eq!(game.position(ada), before.1);
}

#[test]
fn a_seed_replays() {
    let digest = |seed| {
        let mut game = rig().seed(seed).rough().start();
        game.join::<Runner>("Ada");
        game.run(1.0);
        game.sim.network.digest
    };
    assert_eq!(digest(7), digest(7));
    assert_ne!(digest(7), digest(8));
}

#[test]
#[should_panic(expected = "seed 3: gave up waiting for a miracle")]
fn a_wait_that_fails_names_its_seed() {
    rig().seed(3).start().until("a miracle", |_| false);
}
