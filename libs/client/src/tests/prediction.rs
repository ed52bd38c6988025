use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use nebula_transport::Delivery;
use nebula_wire::glam::{DAffine3, DVec3, Vec3};
use nebula_wire::*;

use super::harness::*;
use crate::{Arrival, Interpolator, Movement, Pose, Predictor, Replica, Step, Verdict};

const OTHER: u64 = 9;
const HOLD: Vec3 = Vec3::splat(4.0);
const SEAM: f64 = 100.0;

/// Its input is a speed along X, and a `Push` event moves it that far.
struct Slide;

fn slide(x: &mut f64, speed: f32, push: f32) {
    *x += f64::from(speed * TICK_SECONDS + push);
}

impl Movement for Slide {
    type Input = f32;
    type State = ();

    fn read(&self, _: &mut Reader<'_>, _: &mut Pose) -> Result<(), DecodeError> {
        Ok(())
    }

    fn step(&self, pose: &mut Pose, (): &mut (), speed: &f32, step: &Step<'_>) {
        slide(&mut pose.position.x, *speed, step.events::<f32>("Push").sum());
    }

    fn hold(&self, other: &Replica) -> Option<Vec3> {
        (other.prefab_id == 7).then_some(HOLD)
    }
}

type Parts = (Predictor<Slide>, Interpolator, Vec<Arrival>);

/// A game, and a worker that the test can interfere with.
struct Game {
    rig: Rig,
    parts: Rc<RefCell<Parts>>,
    steered: u64,
    speed: f32,
    /// The worker's state.
    x: f64,
    container: ContainerRef,
    epoch: u32,
    inputs: BTreeMap<u32, f32>,
    push: Option<(u32, f32)>,
    /// Where `OTHER` is, how fast it goes, and for how many more ticks nothing is sent.
    other: (f32, f32),
    silent_ticks: u32,
    is_other_a_ship: bool,
    queue: Vec<Vec<u8>>,
    verdicts: Vec<Verdict>,
    /// For each millisecond: where the steered entity and `OTHER` were drawn.
    drawn: Vec<[f64; 2]>,
}

impl Game {
    fn new(predictor: Predictor<Slide>, steered: u64) -> Self {
        let frames = [DAffine3::IDENTITY, DAffine3::from_translation(DVec3::X * SEAM)];
        let mut rig = Rig::joined_with(|config| config.static_frames = frames.into());
        let parts = Rc::new(RefCell::new((predictor, Interpolator::default(), Vec::new())));
        let theirs = parts.clone();
        rig.listener = Box::new(move |now, event| {
            let (predictor, scene, arrivals) = &mut *theirs.borrow_mut();
            predictor.handle(event);
            arrivals.extend(scene.handle(now, event));
        });
        rig.tell(Message::EntitySpawn(spawn(OTHER, 1, 1)));
        let (inputs, queue, verdicts, drawn) = Default::default();
        let (container, other) = (ContainerRef::Static(0), (50.0, 6.0));
        Self {
            rig,
            parts,
            steered,
            speed: 6.0,
            x: 0.0,
            container,
            epoch: 1,
            inputs,
            push: None,
            other,
            silent_ticks: 0,
            is_other_a_ship: false,
            queue,
            verdicts,
            drawn,
        }
    }

    fn walking() -> Self {
        let mut game = Self::new(Predictor::pawn(Slide), PAWN);
        game.settle();
        game
    }

    /// Plays on, then forgets what it has seen.
    fn settle(&mut self) {
        self.play(3000);
        (self.verdicts, self.drawn, self.parts.borrow_mut().2) = Default::default();
    }

    fn play(&mut self, millis: u64) {
        for _ in 0..millis {
            let tick = self.rig.tick();
            self.rig.gateways[0].received.clear();
            self.rig.step();
            for (.., message) in self.rig.gateways[0].messages() {
                if let Message::ClientInput(ClientInput { frames, .. })
                | Message::DriveInput(DriveInput { frames, .. }) = message
                {
                    self.inputs.extend(
                        frames.iter().map(|it| (it.tick, Reader::new(it.payload).get::<f32>().unwrap())),
                    );
                }
            }
            if self.rig.tick() != tick {
                self.run_tick(self.rig.tick());
            }
            let (Rig { now, client, .. }, (predictor, scene, _)) =
                (&mut self.rig, &mut *self.parts.borrow_mut());
            scene.advance(*now);
            predictor.advance(*now, client, |_| self.speed);
            self.verdicts.extend(predictor.verdicts());
            let drawn = predictor.draw(*now, client, scene).zip(scene.pose(client.view(), OTHER));
            self.drawn.extend(drawn.map(|(own, other)| [own.position.x, other.position.x]));
        }
    }

    fn run_tick(&mut self, tick: u32) {
        let push = self.push.filter(|(at, _)| *at == tick).map_or(0.0, |(_, push)| push);
        slide(&mut self.x, self.inputs.remove(&tick).unwrap_or(0.0), push);
        self.other.0 += self.other.1 * TICK_SECONDS;
        let ship = f64::from(self.other.0);
        match self.container {
            ContainerRef::Static(_) if self.is_other_a_ship && (self.x - ship).abs() <= 1.65 => {
                (self.x, self.container) = (self.x - ship, ContainerRef::Carried(OTHER))
            }
            ContainerRef::Carried(_) if self.x > 2.35 => {
                (self.x, self.container) = (self.x + ship, ContainerRef::Static(0))
            }
            _ => {}
        }
        let (mut state, mut events, mut entry, mut packet) = (vec![], vec![], vec![], StatePacket::default());
        Writer::append(&mut state, |w| _ = w.put(&(Vec3::X * self.x as f32))).unwrap();
        let payload = self.push.unwrap_or_default().1.to_le_bytes();
        let event = self.push.map(|(tick, _)| ServerEvent {
            tick,
            index: 0,
            type_id: method_hash("Push"),
            payload: &payload,
        });
        let report = OwnerState {
            net_id: self.steered,
            epoch: self.epoch,
            tick,
            last_input_tick: tick,
            input_lead: 3,
            container: self.container,
            state: &state,
            events: ServerEvents::pack_blob(event, &mut events).unwrap(),
            ..Default::default()
        };
        self.queue.push(Message::OwnerState(report).to_vec().unwrap());

        let header = EntryHeader {
            net_id: OTHER,
            epoch: self.epoch,
            container: ContainerRef::Static(0),
            fields: Fields::MOTION,
        };
        let transform = Transform {
            position: Vec3::X * self.other.0,
            velocity: Vec3::X * self.other.1,
            ..Default::default()
        };
        StateEntry { header, ext: Ext::PRECISE_ROTATION, transform }.encode(&mut entry);
        packet.begin(MessageId::WorldState, tick, 0);
        packet.push(&entry, usize::MAX, |_| {});
        packet.flush(|bytes| self.queue.push(bytes.to_vec()));
        self.silent_ticks = self.silent_ticks.saturating_sub(1);
        if self.silent_ticks == 0 {
            self.queue.drain(..).for_each(|bytes| self.rig.gateways[0].send(Delivery::Sequenced, &bytes));
        }
    }

    fn worst_error(&self) -> f64 {
        self.verdicts.iter().map(|verdict| verdict.error).reduce(f64::max).expect("some verdicts")
    }

    /// The least and the greatest speed at which something was drawn, over 10 ms.
    fn drawn_speeds(&self, which: usize) -> (f64, f64) {
        let speeds = self.drawn.windows(11).map(|span| (span[10][which] - span[0][which]) * 100.0);
        speeds.fold((f64::MAX, f64::MIN), |(least, most), speed| (least.min(speed), most.max(speed)))
    }

    #[track_caller]
    fn assert_drawn_between(&self, which: usize, least: f64, most: f64) {
        let speeds = self.drawn_speeds(which);
        assert!(least <= speeds.0 && speeds.1 <= most, "{speeds:?}");
    }
}

#[test]
fn a_handover_with_a_pause_and_another_container_is_not_felt_nor_is_the_wrap() {
    let mut game = Game::walking();
    (game.x, game.container, game.epoch, game.silent_ticks) = (game.x - SEAM, ContainerRef::Static(1), 2, 3);
    game.play(3000);
    assert!(game.rig.tick() < 1000 && game.verdicts.len() >= 178 && game.worst_error() < 1e-4);
    game.assert_drawn_between(0, 5.0, 7.0);
    game.assert_drawn_between(1, 5.6, 6.4);
    let arrivals = &game.parts.borrow().2;
    let flip = arrivals.iter().find(|arrival| arrival.handed_over).unwrap();
    assert!(flip.gap > ms(45) && flip.stall < ms(5), "{flip:?}");
}

#[test]
fn a_small_correction_is_eased_and_a_large_one_is_taken_at_once() {
    let mut game = Game::walking();
    game.x += 0.5;
    game.play(500);
    let wrong: Vec<_> = game.verdicts.iter().filter(|verdict| verdict.error > 1e-4).collect();
    assert!(wrong.len() == 1 && (wrong[0].error - 0.5).abs() < 1e-4, "{wrong:?}");
    game.assert_drawn_between(0, 5.0, 12.0);
    let gained = game.drawn[499][0] - game.drawn[0][0] - 6.0 * 0.499;
    assert!((gained - 0.5).abs() < 0.02, "{gained}");

    game.x += 3.5;
    game.play(100);
    assert!(game.drawn_speeds(0).1 > 350.0);
}

#[test]
fn a_server_event_is_predicted_on_its_tick_once_even_if_that_was_already_run() {
    for ticks_ahead in [30, 3] {
        let mut game = Game::walking();
        let (before, tick) = (game.x, game.rig.tick());
        game.push = Some((tick + ticks_ahead, 1.0));
        game.play(1000);
        assert!(game.worst_error() < 1e-4 && (game.x - before - 7.0).abs() < 0.01, "{ticks_ahead}");
    }
}

#[test]
fn a_vehicle_is_predicted_only_while_the_player_drives_it() {
    let mut game = Game::new(Predictor::vehicle(Slide, 5), 5);
    game.play(200);
    assert!(game.inputs.is_empty() && game.verdicts.is_empty());
    game.rig.tell(Message::EntitySpawn(EntitySpawn { driver_client_id: CLIENT_ID, ..spawn(5, 1, 1) }));
    game.settle();
    game.play(500);
    assert!(game.x > 15.0 && game.worst_error() < 1e-4);
    game.rig.tell(Message::EntitySpawn(spawn(5, 1, 0)));
    game.play(1);
    assert!(game.parts.borrow().0.present().is_none());
}

#[test]
fn walking_through_a_moving_hold_is_predicted_and_drawn_without_a_jump() {
    let mut game = Game::new(Predictor::pawn(Slide), PAWN);
    game.rig.tell(Message::EntitySpawn(EntitySpawn { prefab_id: 7, ..spawn(OTHER, 1, 0) }));
    (game.other, game.is_other_a_ship) = ((16.0, 2.0), true);
    game.settle();
    let mut spaces = Vec::new();
    for _ in 0..2500 {
        game.play(1);
        spaces.push(game.parts.borrow().0.present().unwrap().0.carrier);
    }
    spaces.dedup();
    assert_eq!(spaces, [None, Some(OTHER), None]);
    assert!(game.worst_error() < 1e-3, "{}", game.worst_error());
    game.assert_drawn_between(0, 2.0, 11.0);
}

#[test]
fn the_view_falls_back_under_jitter_and_a_longer_silence_is_a_stall() {
    let mut game = Game::walking();
    let behind = |game: &Game| game.rig.tick().wrapping_sub(game.parts.borrow().1.view_tick().unwrap());
    assert!((3..=4).contains(&behind(&game)));
    game.silent_ticks = 10;
    game.play(300);
    let longest_stall =
        |game: &Game| game.parts.borrow().2.iter().map(|arrival| arrival.stall).max().unwrap();
    assert!((ms(100)..ms(125)).contains(&longest_stall(&game)), "{:?}", longest_stall(&game));

    for round in 0..60 {
        if round == 40 {
            game.parts.borrow_mut().2.clear();
        }
        game.silent_ticks = 6;
        game.play(100);
    }
    assert!((8..=10).contains(&behind(&game)) && longest_stall(&game).is_zero());
    game.assert_drawn_between(1, 5.6, 6.4);
}
