//! Running the player's inputs at once, and again from the worker's state when the two disagree.

mod easing;
mod movement;
mod trails;

use std::collections::VecDeque;

use easing::Easing;
use movement::Scheduled;
pub use movement::{Movement, Step};
use nebula_wire::glam::Vec3;
use nebula_wire::{ContainerRef, Now, Reader, Transform, Wire, Writer};

use nebula_world::{HYSTERESIS_METRES, Passage};

use crate::{Client, Event, Interpolator, Pose, View, is_after};

/// As far ahead as a worker takes inputs.
const MAX_TICKS: usize = 128;
/// In metres. Less than this is rounding.
const TOLERANCE: f64 = 0.001;
const HOLD_MARGIN: f32 = HYSTERESIS_METRES as f32;
const SURVEY_TICKS: u32 = 8;
/// Covers a survey's life and the lead, for things that start to move meanwhile.
const SURVEY_MARGIN: f32 = 4.0;
const SURVEY_SECONDS: f32 = 0.5;

/// How one prediction compared with the worker's state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    pub tick: u32,
    pub epoch: u32,
    /// In metres, before any easing: how far off the prediction was that the client held, after earlier corrections.
    pub error: f64,
    /// In metres: how far off the first prediction of the tick was, which is the one that the player saw.
    pub first_error: f64,
    /// The worker's pose.
    pub pose: Pose,
    /// Whether the worker had this tick's input in time.
    pub had_input: bool,
}

struct Report {
    tick: u32,
    epoch: u32,
    last_input_tick: u32,
    container: ContainerRef,
    state: Vec<u8>,
}

struct Predicted<M: Movement> {
    tick: u32,
    input: M::Input,
    /// None until there is a state to start from.
    outcome: Option<(Pose, M::State)>,
    /// The pose before the tick, in the space of its outcome.
    start: Option<Pose>,
    /// The outcome of its first run.
    first: Option<Pose>,
}

/// Predicts the player's pawn, or a vehicle that the player drives. Pass it every [`Event`], and call
/// [`Predictor::advance`] in place of [`Client::send_inputs`]. It knows nothing of workers: a handover is just
/// the next report.
pub struct Predictor<M: Movement> {
    pub movement: M,
    vehicle: Option<u64>,
    net_id: Option<u64>,
    reports: VecDeque<Report>,
    confirmed: Option<(u32, Pose, M::State)>,
    /// The ticks after the confirmed one.
    ahead: VecDeque<Predicted<M>>,
    needs_replay: bool,
    events: Vec<Scheduled>,
    neighbours: Vec<u64>,
    trails: trails::Trails,
    /// The neighbours that have changed course since the last frame.
    turned: Vec<u64>,
    surveyed_at: Option<u32>,
    verdicts: Vec<Verdict>,
    easing: Easing,
}

impl<M: Movement> Predictor<M> {
    /// Follows the player's pawn, whichever entity that is.
    pub fn pawn(movement: M) -> Self {
        Self {
            movement,
            vehicle: None,
            net_id: None,
            reports: VecDeque::new(),
            confirmed: None,
            ahead: VecDeque::new(),
            needs_replay: false,
            events: Vec::new(),
            neighbours: Vec::new(),
            trails: Default::default(),
            turned: Vec::new(),
            surveyed_at: None,
            verdicts: Vec::new(),
            easing: Easing::default(),
        }
    }

    /// Follows an entity for as long as the player is its driver.
    pub fn vehicle(movement: M, net_id: u64) -> Self {
        Self { vehicle: Some(net_id), ..Self::pawn(movement) }
    }

    pub fn handle(&mut self, event: &Event<'_>) {
        match event {
            Event::OwnerState(state) if Some(state.net_id) == self.net_id => {
                let spare = self.reports.len() == MAX_TICKS;
                self.reports.pop_front_if(|_| spare);
                self.reports.push_back(Report {
                    tick: state.tick,
                    epoch: state.epoch,
                    last_input_tick: state.last_input_tick,
                    container: state.container,
                    state: state.state.to_vec(),
                });
            }
            Event::Moved { replica, tick, .. } if self.neighbours.binary_search(&replica.net_id).is_ok() => {
                let has_turned = self.trails.note(replica, *tick);
                if has_turned && !self.turned.contains(&replica.net_id) {
                    self.turned.push(replica.net_id);
                }
            }
            // The first report may come before the first `advance`, and an event is reported only once.
            Event::ServerEvent { replica, event }
                if self.vehicle.map_or(replica.owner_client_id != 0, |id| id == replica.net_id)
                    && self.events.len() < 4 * MAX_TICKS =>
            {
                let payload = event.payload.to_vec();
                self.events.push(Scheduled { tick: event.tick, type_id: event.type_id, payload });
                self.needs_replay = true;
            }
            _ => {}
        }
    }

    /// Reconciles with what has arrived, then samples, sends and runs an input for each tick that is due.
    pub fn advance(&mut self, now: Now, client: &mut Client, mut sample: impl FnMut(u32) -> M::Input) {
        self.verdicts.clear();
        let Some(net_id) = self.follow(client) else { return };
        while let Some(report) = self.reports.pop_front() {
            self.reconcile(client.view(), net_id, &report);
        }
        self.heed_turns(client.view());
        self.replay(client.view(), net_id);

        let (ahead, mut fresh) = (&mut self.ahead, 0);
        let sample = |tick, bytes: &mut Vec<u8>| {
            let input = sample(tick);
            Writer::append(bytes, |w| input.write(w)).expect("an input fits a datagram");
            // A clock that was set back sends some ticks again.
            while ahead.pop_back_if(|old| !is_after(tick, old.tick)).is_some() {}
            ahead.push_back(Predicted { tick, input, outcome: None, start: None, first: None });
            fresh += 1;
        };
        match self.vehicle {
            Some(_) => client.send_drive_inputs(now, net_id, sample),
            None => client.send_inputs(now, sample),
        }
        for index in self.ahead.len().saturating_sub(fresh)..self.ahead.len() {
            if let Some([outside, inside]) = self.run(client.view(), net_id, index) {
                self.easing.jump(outside, inside);
            }
        }
        self.ahead.drain(..self.ahead.len().saturating_sub(MAX_TICKS));
    }

    /// The comparisons that the last [`Predictor::advance`] made: one for each tick that the worker reported.
    pub fn verdicts(&self) -> &[Verdict] {
        &self.verdicts
    }

    /// The newest prediction, without easing. Aim from this.
    pub fn present(&self) -> Option<(&Pose, &M::State)> {
        let predicted = self.ahead.back().and_then(|newest| newest.outcome.as_ref());
        predicted
            .map(|(pose, state)| (pose, state))
            .or(self.confirmed.as_ref().map(|(_, pose, state)| (pose, state)))
    }

    /// Where to draw the entity, in its scope's space: between its last two ticks, with corrections eased over 100 ms.
    /// Draw a vehicle before its riders, who then follow the prediction.
    pub fn draw(&mut self, now: Now, client: &Client, scene: &mut Interpolator) -> Option<Pose> {
        let newest = *self.present()?.0;
        let before = self.ahead.back().and_then(|newest| newest.start).unwrap_or(newest);
        let part = self.ahead.back().and_then(|newest| client.ticks_since_input(now, newest.tick));
        let pose = before.lerp(&newest, part.unwrap_or(1.0).clamp(0.0, 1.0));
        scene.follow(client.view(), pose);
        let drawn = self.easing.apply(now.mono, pose, |pose| scene.in_world(client.view(), pose))?;
        scene.pin(self.net_id?, drawn);
        Some(drawn)
    }

    /// Starts afresh when the entity to predict is another.
    fn follow(&mut self, client: &Client) -> Option<u64> {
        let net_id = match self.vehicle {
            Some(net_id) => Some(net_id).filter(|id| client.drives(*id)),
            None => client.view().pawn().map(|pawn| pawn.net_id),
        };
        let former = std::mem::replace(&mut self.net_id, net_id);
        if former.is_some() && former != net_id {
            (self.confirmed, self.surveyed_at, self.easing) = (None, None, Easing::default());
            self.reports.clear();
            self.ahead.clear();
            self.events.clear();
        }
        net_id
    }

    fn reconcile(&mut self, view: &View, net_id: u64, report: &Report) {
        let tick = report.tick;
        // A carrier that has not been announced yet leaves the report without meaning.
        let Some(mut pose) = read_position(view, report) else { return };
        let (first, predicted) = self
            .ahead
            .iter()
            .find(|old| old.tick == tick)
            .map_or((None, None), |old| (old.first, old.outcome.clone()));
        let space = pose.space();
        let beside = |other: Pose| other.in_space(space, view, |carrier| view.guess(carrier, tick));
        let expected = predicted.as_ref().and_then(|(expected, _)| beside(*expected));
        if let Some(guess) = expected.or_else(|| beside(view.guess(net_id, tick)?)) {
            (pose.rotation, pose.velocity) = (guess.rotation, guess.velocity);
        }
        let Ok(state) = self.movement.read(&mut Reader::new(&report.state[size_of::<Vec3>()..]), &mut pose)
        else {
            return tracing::debug!(net_id, "the game could not read an OwnerState");
        };

        let [error, first_error] =
            [expected, first.and_then(beside)].map(|guess| Some(guess?.position.distance(pose.position)));
        let had_input = report.last_input_tick == tick;
        self.verdicts.extend(error.map(|error| Verdict {
            tick,
            epoch: report.epoch,
            error,
            first_error: first_error.unwrap_or(error),
            pose,
            had_input,
        }));
        let agrees = predicted.is_some_and(|(expected, expected_state)| {
            (expected.space(), &expected_state) == (space, &state)
                && expected.position.distance(pose.position) <= TOLERANCE
                && expected.velocity.abs_diff_eq(pose.velocity, TOLERANCE as f32)
                && expected.rotation.abs_diff_eq(pose.rotation, TOLERANCE as f32 / 10.0)
        });
        self.needs_replay |= !agrees;
        self.confirmed = Some((tick, pose, state));
        while self.ahead.pop_front_if(|old| !is_after(old.tick, tick)).is_some() {}
        self.events.retain(|event| is_after(event.tick, tick));
    }

    /// What is about to be bumped into is better known now, and there is no need to wait until the worker says so.
    fn heed_turns(&mut self, view: &View) {
        let path = || self.ahead.iter().filter_map(|it| Some((it.tick, it.outcome.as_ref()?.0)));
        let is_in_the_way = |net_id: u64| {
            let reach = view.replica(net_id).and_then(|other| self.movement.reach(other));
            reach.is_some_and(|reach| {
                path().step_by(4).any(|(tick, own)| {
                    let other = view.guess(net_id, tick).filter(|other| other.space() == own.space());
                    other.is_some_and(|other| other.position.distance(own.position) <= f64::from(reach))
                })
            })
        };
        self.needs_replay |= self.turned.drain(..).any(is_in_the_way);
    }

    fn replay(&mut self, view: &View, net_id: u64) {
        if !std::mem::take(&mut self.needs_replay) {
            return;
        }
        let newest = |this: &Self| Some(this.ahead.back()?.outcome.as_ref()?.0);
        let before = newest(self);
        (0..self.ahead.len()).for_each(|index| _ = self.run(view, net_id, index));
        if let Some((before, after)) = before.zip(newest(self)).filter(|(before, after)| before != after) {
            self.easing.jump(before, after);
        }
    }

    /// Runs one of the ticks ahead. If that changes its space, returns its pose in the old and the new.
    fn run(&mut self, view: &View, net_id: u64, index: usize) -> Option<[Pose; 2]> {
        let (mut pose, mut state) = match index.checked_sub(1) {
            Some(before) => self.ahead[before].outcome.clone()?,
            None => self.confirmed.clone().map(|(_, pose, state)| (pose, state))?,
        };
        let (tick, mut start) = (self.ahead[index].tick, pose);
        if self.surveyed_at.is_none_or(|at| is_after(tick, at.wrapping_add(SURVEY_TICKS))) {
            self.survey(view, net_id, tick, pose);
        }
        let (neighbours, events) = (&self.neighbours[..], &self.events[..]);
        let step = Step { tick, view, net_id, space: pose.space(), neighbours, events, trails: &self.trails };
        self.movement.step(&mut pose, &mut state, &self.ahead[index].input, &step);
        self.meet_portals(view, &mut start, &mut pose, &mut state);
        let moved = self.change_space(view, tick, &pose);
        self.ahead[index].start =
            Some(moved.map_or(start, |moved| start.within(net_id, &pose).out_of(&moved)));
        self.ahead[index].first.get_or_insert(moved.unwrap_or(pose));
        self.ahead[index].outcome = Some((moved.unwrap_or(pose), state));
        moved.map(|moved| [pose, moved])
    }

    /// Finds the few entities that matter, so that a step does not look through a crowd.
    fn survey(&mut self, view: &View, net_id: u64, tick: u32, own: Pose) {
        let guess = |net_id| view.guess(net_id, tick);
        let near = view.replicas().filter(|other| other.net_id != net_id).filter_map(|other| {
            let hold = self.movement.hold(other).map(|size| size.length() / 2.0);
            let reach = self.movement.reach(other).into_iter().chain(hold).reduce(f32::max)?;
            let pose = guess(other.net_id)?.in_space(own.space(), view, guess)?;
            let closing = (pose.velocity.length() + own.velocity.length()) * SURVEY_SECONDS;
            let limit = f64::from(reach + SURVEY_MARGIN + closing);
            (pose.position.distance(own.position) <= limit).then_some(other.net_id)
        });
        self.neighbours.clear();
        self.neighbours.extend(near);
        self.neighbours.sort_unstable();
        self.trails.keep(&self.neighbours);
        self.surveyed_at = Some(tick);
    }

    /// Stops a step at a shut aperture, or takes both of its ends through an open one.
    fn meet_portals(&self, view: &View, start: &mut Pose, end: &mut Pose, state: &mut M::State) {
        if end.carrier.is_some() {
            return;
        }
        for aperture in view.apertures(end.scope) {
            let faces = &aperture.faces;
            match (faces.step(start.position, end.position, aperture.is_open()), aperture.beyond) {
                (Passage::Crossed, Some(beyond)) => {
                    (*start, *end) = (start.through(faces, beyond), end.through(faces, beyond));
                    return self.movement.cross(state, &faces.mapping());
                }
                (Passage::Stopped(position), _) => {
                    (end.position, end.velocity) =
                        (position, end.velocity.reject_from_normalized(faces.normal().as_vec3()));
                }
                _ => {}
            }
        }
    }

    fn change_space(&self, view: &View, tick: u32, pose: &Pose) -> Option<Pose> {
        let hold = |net_id| Some((self.movement.hold(view.replica(net_id)?)?, view.guess(net_id, tick)?));
        let beyond = |size: Vec3, local: &Pose| local.position.as_vec3().abs() - size / 2.0;
        if let Some((size, carrier)) = pose.carrier.and_then(hold)
            && beyond(size, pose).max_element() >= HOLD_MARGIN
        {
            return Some(pose.out_of(&carrier));
        }
        self.neighbours.iter().find_map(|&net_id| {
            let (size, carrier) = hold(net_id).filter(|(_, carrier)| carrier.space() == pose.space())?;
            Some(pose.within(net_id, &carrier))
                .filter(|local| beyond(size, local).max_element() <= -HOLD_MARGIN)
        })
    }
}

fn read_position(view: &View, report: &Report) -> Option<Pose> {
    let position: Vec3 = Reader::new(&report.state).get().ok()?;
    view.place(report.container, &Transform { position, ..Transform::default() })
}
