//! Outside calls, live settings, commands and bans.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::task::Poll;

use nebula::{Call, Context, Game, Prefab, RequestError, Spawn, State, Value};
use nebula_api::backend::{BanRequest, CommandRequest, CommandState};
use nebula_client::Ending;
use nebula_sim::{Harness, Rig, Setup, Sim, Tester};
use serde_json::json;

use crate::support::seeds;

#[derive(Default, State)]
struct Hero {
    #[state(persistent)]
    gifts: Vec<u32>,
    speed: u8,
    results: Vec<String>,
}

impl Prefab for Hero {
    const ID: u16 = 0;
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        self.speed = cx.settings::<Settings>().speed;
    }
}

#[derive(Value)]
struct Settings {
    speed: u8,
    motto: String,
}

#[derive(Value)]
struct Give {
    gift: u32,
}

impl Call for Give {
    const METHOD: &'static str = "Give";
}

#[derive(Clone, Copy, Value)]
enum Fetch {
    Good,
    Bad,
    Panicky,
    Huge,
    Endless,
}

impl Call for Fetch {
    const METHOD: &'static str = "Fetch";
    const TIMEOUT_SECONDS: f32 = 4.0;
}

/// An outside service, which answers only while it is open.
#[derive(Default)]
struct Shop {
    is_open: AtomicBool,
    calls: AtomicU32,
}

async fn fetch(shop: Arc<Shop>, what: Fetch) -> Result<String, &'static str> {
    shop.calls.fetch_add(1, Ordering::Relaxed);
    let is_open = || shop.is_open.load(Ordering::Relaxed) && !matches!(what, Fetch::Endless);
    std::future::poll_fn(|_| if is_open() { Poll::Ready(()) } else { Poll::Pending }).await;
    match what {
        Fetch::Bad => Err("sold out"),
        Fetch::Panicky => panic!("the test's own panic"),
        Fetch::Huge => Ok("x".repeat(5000)),
        _ => Ok("here".into()),
    }
}

fn rig(shop: &Arc<Shop>) -> Rig {
    let shop = shop.clone();
    Harness::of(move || {
        let shop = shop.clone();
        let check = |settings: &Settings| if settings.speed > 0 { Ok(()) } else { Err("too slow".into()) };
        Game::new(|_, _, container| Spawn::new(Hero::default(), container.frame.origin))
            .settings(Settings { speed: 5, motto: String::new() }, check)
            .on_command(|hero: &mut Hero, _, Give { gift }| match gift {
                13 => Err("unlucky\0".into()),
                _ => Ok(()).inspect(|()| hero.gifts.push(gift)),
            })
            .on_call(|_: &mut Hero, cx, what: Fetch| cx.request(&what))
            .service(move |what| fetch(shop.clone(), what))
            .on_response(|hero: &mut Hero, _, _: Fetch, result: Result<String, RequestError>| {
                hero.results.push(result.unwrap_or_else(|error| error.to_string()))
            })
    })
}

fn identity(game: &Harness, player: Tester<Hero>) -> String {
    game.view(player).pawn().unwrap().owner_identity.clone()
}

fn give(game: &mut Harness, identity: &str, gift: u32) -> CommandState {
    let to = format!("player:{identity}").parse().unwrap();
    let (now, request) = (
        game.sim.now,
        CommandRequest { to, command: "Give".into(), args: json!({"gift": gift}), seconds: None },
    );
    game.sim.ledger().submit_command(now, &format!("gift-{gift}"), request).unwrap().state
}

fn wait_for_commands(game: &mut Harness) {
    for _ in 0..300 {
        if game.sim.ledger().pending_commands() == 0 {
            return;
        }
        game.run(0.1);
    }
    panic!("seed {}: commands are still pending", game.sim.seed());
}

#[test]
fn every_result_of_an_outside_call_finds_its_entity_two_workers_on() {
    let shop = Arc::default();
    let mut game = rig(&shop).workers(3).start();
    let ada = game.join::<Hero>("Ada");
    for what in [Fetch::Good, Fetch::Bad, Fetch::Panicky, Fetch::Huge, Fetch::Endless] {
        game.call(ada, &what);
    }
    game.until("the calls", |_| shop.calls.load(Ordering::Relaxed) == 5);
    let first = game.sim.worker_of(ada.pawn).unwrap().to_owned();
    let others: Vec<String> = game.sim.rows().workers.keys().filter(|id| **id != first).cloned().collect();
    for worker in others {
        game.sim.ledger().move_container("c0", &worker).unwrap();
        game.until("the move", |game| game.sim.is_settled() && game.sim.worker_of(ada.pawn) == Some(&worker));
    }
    assert_eq!(game.state::<Hero>(ada).results, [""; 0]);

    shop.is_open.store(true, Ordering::Relaxed);
    game.run(6.0);
    let expected = [
        "here",
        "sold out",
        "the service panicked",
        "the response takes more than 4000 bytes",
        "no response came in time",
    ];
    assert_eq!(game.state::<Hero>(ada).results, expected);
    assert_eq!((shop.calls.load(Ordering::Relaxed), game.sim.metric("nebula_worker_requests")), (5, 0));
}

#[test]
fn a_worker_that_is_stopped_waits_for_its_outside_calls() {
    let shop = Arc::default();
    let mut game = rig(&shop).start();
    let ada = game.join::<Hero>("Ada");
    game.call(ada, &Fetch::Good);
    game.run(0.1);
    let worker = game.sim.worker_of(ada.pawn).unwrap().to_owned();
    game.sim.terminate(&worker);
    game.run(3.0);
    assert!(game.sim.is_alive(&worker) && game.sim.worker_of(ada.pawn) != Some(&worker));
    shop.is_open.store(true, Ordering::Relaxed);
    game.until("the worker to exit", |game| !game.sim.is_alive(&worker));
    assert_eq!(game.state::<Hero>(ada).results, ["here"]);
}

#[test]
fn a_setting_holds_on_every_worker_through_an_outage_and_a_bad_one_leaves_the_default() {
    let mut game = rig(&Arc::default()).start();
    let ada = game.join::<Hero>("Ada");
    let speed_after = |game: &mut Harness, name, value: Option<serde_json::Value>| {
        game.sim.ledger().set_setting(name, value.as_ref()).unwrap();
        game.run(0.1);
        game.state::<Hero>(ada).speed
    };
    assert_eq!(speed_after(&mut game, "speed", Some(json!(9))), 9);
    assert_eq!(speed_after(&mut game, "motto", Some(json!(1))), 9);
    game.hand_over(ada.pawn);
    game.sim.stop_control_plane();
    game.run(2.0);
    game.sim.start_control_plane();
    for _ in 0..60 {
        game.run(1.0 / 60.0);
        assert_eq!(game.state::<Hero>(ada).speed, 9);
    }
    assert_eq!(speed_after(&mut game, "speed", Some(json!(0))), 5);
    assert_eq!(speed_after(&mut game, "speed", Some(json!(7))), 7);
    assert_eq!(speed_after(&mut game, "speed", None), 5);
}

#[test]
fn commands_wait_for_a_player_who_is_away_and_a_rejection_says_why() {
    let mut game = rig(&Arc::default()).start();
    let ada = game.join::<Hero>("Ada");
    let identity = identity(&game, ada);
    game.leave(ada);
    game.run(1.0);
    [1, 13, 2, 1].into_iter().for_each(|gift| _ = give(&mut game, &identity, gift));
    game.run(2.0);
    assert_eq!(game.sim.ledger().pending_commands(), 3);

    let ada = game.come_back(ada);
    wait_for_commands(&mut game);
    assert_eq!(
        [1, 13].map(|gift| give(&mut game, &identity, gift)),
        [CommandState::Applied, CommandState::Rejected]
    );
    assert_eq!(game.sim.ledger().command("gift-13").unwrap().reason.as_deref(), Some("unlucky"));
    game.run(2.0);
    assert_eq!(game.state::<Hero>(ada).gifts, [1, 2]);
}

#[test]
fn a_command_whose_receipt_is_lost_is_known_again_by_the_workers_shadow() {
    let mut game = rig(&Arc::default()).start();
    let ada = game.join::<Hero>("Ada");
    let identity = identity(&game, ada);
    game.until("a shadow", |game| game.sim.is_protected());
    give(&mut game, &identity, 1);
    game.sim.until("the gift", |sim| sim.entity(ada.pawn).unwrap().state::<Hero>().unwrap().gifts == [1]);
    game.sim.stop_control_plane();
    game.run(0.5);
    let worker = game.sim.worker_of(ada.pawn).unwrap().to_owned();
    game.sim.kill(&worker);
    game.sim.start_control_plane();
    assert_eq!(game.sim.ledger().pending_commands(), 1);
    wait_for_commands(&mut game);
    assert_eq!(game.state::<Hero>(ada).gifts, [1]);
}

#[test]
fn each_command_takes_effect_once_through_handovers_elections_and_crashes() {
    for seed in seeds(3) {
        let mut game = rig(&Arc::default()).seed(seed).workers(3).rough().start();
        let ada = game.join::<Hero>("Ada");
        let identity = identity(&game, ada);
        for gift in 100..116 {
            give(&mut game, &identity, gift);
            // The fault lands anywhere from before the delivery to after the receipt.
            let delay = 1 + game.sim.next_random() % 60;
            game.sim.run_ms(delay);
            let pawn = game.view(ada).pawn().map(|pawn| nebula::EntityId(pawn.net_id));
            match (gift % 4, pawn.and_then(|pawn| game.sim.worker_of(pawn)).map(str::to_owned)) {
                (0, Some(worker)) => game.sim.kill(&worker),
                (2, _) => {
                    game.sim.stop_control_plane();
                    game.sim.run_ms(100);
                    game.sim.start_control_plane();
                }
                _ => {}
            }
            give(&mut game, &identity, gift);
            wait_for_commands(&mut game);
        }
        game.run(3.0);
        assert_eq!(game.state::<Hero>(game.only::<Hero>()).gifts, Vec::from_iter(100..116), "seed {seed}");
    }
}

#[test]
fn a_banned_player_is_kicked_and_refused_until_the_ban_is_lifted() {
    let mut sim = Sim::new(Setup::default());
    let player = sim.add_player(|_| {});
    sim.until("the pawn", |sim| sim.players[player].client.view().pawn().is_some());
    let (identity, now) = (sim.players[player].client.welcome().unwrap().identity.clone(), sim.now);
    sim.ledger()
        .ban(now, &identity, BanRequest { reason: "Be nice.".into(), seconds: None }, "a test")
        .unwrap();
    let mut endings = Vec::new();
    for _ in 0..2 {
        sim.until("the end", |sim| sim.players[player].client.ending().is_some());
        endings.extend(sim.players[player].client.ending().map(Ending::to_string));
        sim.run_ms(500);
        assert_eq!(sim.workers().flat_map(|worker| worker.owned()).count(), 0);
        let now = sim.now;
        sim.players[player].client.rejoin(now);
    }
    assert_eq!(endings, ["kicked: Be nice.", "refused: Be nice."]);
    sim.ledger().unban(&identity).unwrap();
    sim.until("the pawn again", |sim| sim.players[player].client.view().pawn().is_some());
}
