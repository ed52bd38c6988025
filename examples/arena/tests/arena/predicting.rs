//! The client's prediction against the server's tick.

use std::sync::Arc;

use nebula::glam::{DVec3, Vec3};
use nebula_arena::prediction::Walking;
use nebula_arena::{GRENADE, Input, JUMP};
use nebula_client::wire::Now;
use nebula_client::{Client, Event, Predictor, Verdict};
use nebula_sim::{Brain, Conditions, Harness, Seat};

use crate::support::*;

struct Predicting {
    predictor: Predictor<Walking>,
    input: Input,
    verdicts: Vec<Verdict>,
}

impl Brain for Predicting {
    fn on_event(&mut self, _: Now, event: Event<'_>) {
        self.predictor.handle(&event);
    }

    fn think(&mut self, now: Now, client: &mut Client) {
        self.predictor.advance(now, client, |_| self.input);
        self.verdicts.extend(self.predictor.verdicts());
    }
}

/// In the hangar, 80 ms from the gateway and back.
fn start(name: &str) -> (Harness, Seat<Predicting>) {
    let mut game = station().between_workers(Conditions::ms(10, 0)).to_players(Conditions::ms(40, 0)).start();
    let predictor = Predictor::pawn(Walking::new(Arc::new(game.sim.world())));
    let seat =
        game.sim.seat(Predicting { predictor, input: Input::default(), verdicts: Vec::new() }, |config| {
            config.name = name.into()
        });
    game.run(3.0);
    game.sim.brain_mut(seat).verdicts.clear();
    (game, seat)
}

/// Holds an input until the client's own prediction says that it is there.
#[track_caller]
fn go(game: &mut Harness, seat: Seat<Predicting>, input: Input, is_there: impl Fn(DVec3) -> bool) {
    game.sim.brain_mut(seat).input = input;
    game.until("the pawn to get there", |game| {
        game.sim.brain(seat).predictor.present().is_some_and(|(pose, _)| is_there(pose.position))
    });
}

#[track_caller]
fn assert_never_corrected(game: &mut Harness, seat: Seat<Predicting>) {
    game.sim.brain_mut(seat).input = Input::default();
    game.run(1.5);
    let verdicts = &game.sim.brain(seat).verdicts;
    let worst = verdicts.iter().max_by(|a, b| a.error.total_cmp(&b.error)).unwrap();
    assert!(verdicts.len() > 200 && worst.error <= 0.002, "{worst:?}");
}

#[test]
fn jumping_along_a_wall_through_a_seam_and_aboard_a_ship_is_predicted() {
    let (mut game, seat) = start("Ada");
    go(&mut game, seat, towards(Vec3::X), |at| at.x > -12.0);
    go(&mut game, seat, towards(Vec3::Z), |at| at.z > 12.0);
    go(&mut game, seat, Input { buttons: JUMP, ..towards(Vec3::X) }, |at| at.x > -0.95);
    go(&mut game, seat, Input { buttons: JUMP, ..towards(Vec3::new(0.6, 0.0, -0.8)) }, |at| at.x > 12.0);
    go(&mut game, seat, towards(Vec3::Z), |at| at.z > 13.5);
    go(&mut game, seat, towards(Vec3::X), |at| at.z < 0.0);
    go(&mut game, seat, Input { buttons: JUMP, ..towards(Vec3::new(0.6, 0.0, 0.8)) }, |at| at.z > 5.0);
    assert_never_corrected(&mut game, seat);
    assert!(game.sim.brain(seat).verdicts.last().unwrap().pose.carrier.is_some());
    assert!(game.sim.metric("nebula_handovers_total") > 0);
}

#[test]
fn a_shut_gate_and_the_way_through_an_open_one_and_back_are_predicted() {
    for (name, scope) in [("Ada", ""), ("[red] Ada", "dungeon/red")] {
        let (mut game, seat) = start(name);
        let pawn = nebula::EntityId(game.sim.client(seat).view().pawn().unwrap().net_id);
        go(&mut game, seat, towards(Vec3::X), |at| at.x > 20.0);
        go(&mut game, seat, towards(Vec3::NEG_Z), |at| at.z < -10.0);
        go(&mut game, seat, towards(Vec3::X), |at| at.x > 43.5);
        game.run(1.0);
        assert_eq!(game.entity(pawn).scope(), scope);
        go(&mut game, seat, towards(Vec3::NEG_X), |at| (30.0..40.0).contains(&at.x));
        assert_never_corrected(&mut game, seat);
    }
}

#[test]
fn a_knock_back_is_predicted() {
    let (mut game, seat) = start("Ada");
    game.sim.brain_mut(seat).input = Input { pitch: 1.5, ..pressing(GRENADE) };
    game.run(0.5);
    go(&mut game, seat, Input::default(), |at| at.y > 1.1);
    assert_never_corrected(&mut game, seat);
}
