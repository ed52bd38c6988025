//! A player's body.

use nebula::glam::{Quat, Vec3};
use nebula::{Call, Context, EntityId, Game, Hit, Prefab, Shape, State, Tick, Timer, Value, Writer};

use crate::backend::Settings;
use crate::crates::Kick;
use crate::door::Toggle;
use crate::grenade::{self, Blast};
use crate::movement::{BODY_HEIGHT, BODY_RADIUS, Knock, Momentum, Obstacles, Walker, walk};
use crate::referee::Referee;
use crate::ship::{LeaveHelm, TakeHelm};
use crate::{Crate, Door, FIRE, GRENADE, Input, Report, Ship, USE, spawning};

/// Of a shot, in metres.
pub const RANGE: f64 = 100.0;
const FULL_HEALTH: f32 = 100.0;
const RELOAD_SECONDS: f32 = 0.5;
const GRENADE_SECONDS: f32 = 2.0;
const RESPAWN_SECONDS: f32 = 3.0;
const ARM_LENGTH: f64 = 1.5;
/// Long enough for the news to reach a distant player before that player's client gets to the tick.
const KNOCK_DELAY_TICKS: u8 = 12;
/// In metres a second, at the centre of a blast.
const KNOCK_SPEED: f32 = 10.0;

/// What a bullet does to whatever it hits.
#[derive(Value)]
pub struct Bullet {
    fired_at: Tick,
}

impl Call for Bullet {
    const METHOD: &'static str = "Bullet";
}

/// Tells clients to draw a tracer from the pawn.
#[derive(Debug, Value)]
pub struct Fired {
    /// From the pawn to the tracer's end.
    pub path: Vec3,
}

impl Call for Fired {
    const METHOD: &'static str = "Fired";
    const RADIUS: f32 = RANGE as f32;
    const SEQUENCED: bool = true;
}

#[derive(Value)]
struct CreditKill;

impl Call for CreditKill {
    const METHOD: &'static str = "CreditKill";
}

#[derive(Default, State)]
pub struct Pawn {
    #[state(replicated, persistent)]
    pub health: f32,
    #[state(replicated, persistent)]
    pub kills: u16,
    #[state(replicated, persistent)]
    pub deaths: u16,
    momentum: Momentum,
    reload: Timer,
    next_grenade: Timer,
    #[state(persistent)]
    respawn: Timer,
    was_using: bool,
    /// The ship whose helm it last reached for.
    helm: Option<EntityId>,
}

pub fn register(game: Game) -> Game {
    game.on_hit(Pawn::take_bullet)
        .on_hit(Pawn::take_blast)
        .on_message(|pawn: &mut Pawn, _, CreditKill| pawn.kills = pawn.kills.saturating_add(1))
        .announces::<Fired>()
        .announces::<Knock>()
}

impl Prefab for Pawn {
    const ID: u16 = 0;
    const SHAPE: &'static [Shape] = &[Shape::capsule(BODY_HEIGHT as f32, BODY_RADIUS as f32)];
    type Input = Input;

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        if self.respawn.fired(cx.tick()) {
            (self.health, self.momentum) = (FULL_HEALTH, Momentum::default());
            spawning::respawn(cx);
        } else if self.is_alive() {
            let input = cx.input();
            self.walk(cx, &input);
            cx.set_rotation(input.facing());
            self.act(cx, &input);
        } else {
            self.walk(cx, &Input::default());
        }
        let may_fly = |ship: EntityId| self.health > 0.0 && cx.me().carrier() == Some(ship);
        if let Some((ship, player)) = self.helm.take_if(|ship| !may_fly(*ship)).zip(cx.me().owner()) {
            cx.send(ship, &LeaveHelm(player));
        }
        let (me, tick, is_alive) = (cx.me(), cx.tick(), self.is_alive());
        Referee::of(cx).report(|| Report::Stood {
            id: me.id(),
            tick,
            position: me.world_position(),
            is_alive,
        });
    }

    fn turned(&mut self, by: Quat) {
        self.momentum.drift = by * self.momentum.drift;
    }

    fn write_owner_state(&self, out: &mut Writer<'_>) {
        out.put(&self.momentum);
        out.put(&self.is_alive());
    }
}

impl Pawn {
    pub fn whole() -> Self {
        Self { health: FULL_HEALTH, ..Self::default() }
    }

    pub fn is_alive(&self) -> bool {
        self.health > 0.0
    }

    fn walk(&mut self, cx: &mut Context<'_, Self>, input: &Input) {
        let me = cx.me();
        let (position, ship) = (me.position(), me.carrier().map(|ship| ship.0));
        let mut walker = Walker { position, velocity: me.velocity(), ship, momentum: self.momentum };
        walker.begin_tick(cx.events::<Knock>());

        let (mut obstacles, reach) = (Obstacles::default(), walker.reach());
        cx.solids(position, reach, |solid| obstacles.solids.push(*solid));
        for other in cx.solid_near(position, reach).filter(|other| other.id() != me.id()) {
            if other.is::<Pawn>() {
                obstacles.pawns.push(other.agreed_position());
            } else if other.is::<Crate>() || other.is::<Door>() || other.is::<Ship>() {
                obstacles.solids.extend(other.solids());
            }
        }
        walk(&mut walker, input, &obstacles);
        self.momentum = walker.momentum;
        cx.set_position(walker.position);
        cx.set_velocity(walker.velocity);
    }

    fn act(&mut self, cx: &mut Context<'_, Self>, input: &Input) {
        if input.presses(FIRE) && !self.reload.is_running(cx.tick()) {
            self.reload.start(cx.tick(), RELOAD_SECONDS);
            fire(cx, input);
        }
        if input.presses(GRENADE) && !self.next_grenade.is_running(cx.tick()) {
            self.next_grenade.start(cx.tick(), GRENADE_SECONDS);
            grenade::throw(cx, input.aim());
        }
        if !std::mem::replace(&mut self.was_using, input.presses(USE)) && self.was_using {
            self.use_nearest(cx, input.aim());
        }
    }

    /// Works the nearest door or kicks the nearest crate. With neither at hand, takes or leaves a ship's helm.
    fn use_nearest(&mut self, cx: &mut Context<'_, Self>, aim: Vec3) {
        let me = cx.me();
        let usable = cx
            .solid_near(me.position(), ARM_LENGTH)
            .filter(|other| other.is::<Door>() || other.is::<Crate>());
        let gaps = usable.flat_map(|other| other.solids().map(move |solid| (solid, other)));
        let gaps = gaps.map(|(solid, other)| (solid.distance(me.position()), other.id(), other.is::<Door>()));
        match gaps.filter(|(gap, ..)| *gap <= ARM_LENGTH).min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, door, true)) => cx.send(door, &Toggle),
            Some((_, a_crate, false)) => cx.send(a_crate, &Kick(aim)),
            None => {
                if let Some((ship, player)) = me.carrier().zip(me.owner()) {
                    self.helm = Some(ship);
                    cx.send(ship, &TakeHelm(player));
                }
            }
        }
    }

    fn take_bullet(&mut self, cx: &mut Context<'_, Self>, bullet: Bullet, hit: Hit) {
        let (referee, victim) = (Referee::of(cx), cx.me().id());
        referee.hits.inc();
        referee.report(|| Report::Hit { by: hit.by, victim, tick: bullet.fired_at });
        self.hurt(cx, cx.settings::<Settings>().damage, hit.by);
    }

    fn take_blast(&mut self, cx: &mut Context<'_, Self>, blast: Blast, hit: Hit) {
        let force = Blast::force(&hit);
        cx.schedule(KNOCK_DELAY_TICKS, &Knock(Blast::lift(&hit) * KNOCK_SPEED * force));
        self.hurt(cx, 2.0 * cx.settings::<Settings>().damage * force, blast.thrower);
    }

    fn hurt(&mut self, cx: &mut Context<'_, Self>, damage: f32, by: EntityId) {
        let was_alive = self.is_alive();
        self.health = (self.health - damage).max(0.0);
        if was_alive && !self.is_alive() {
            self.deaths = self.deaths.saturating_add(1);
            self.respawn.start(cx.tick(), RESPAWN_SECONDS);
            Referee::of(cx).deaths.inc();
            if by != cx.me().id() {
                cx.send(by, &CreditKill);
            }
        }
    }
}

fn fire(cx: &mut Context<'_, Pawn>, input: &Input) {
    let (me, aim, referee) = (cx.me(), input.aim().as_dvec3(), Referee::of(cx));
    referee.shots.inc();
    referee.report(|| Report::Shot {
        by: me.id(),
        tick: cx.tick(),
        view_tick: input.view_tick,
        origin: me.world_position(),
        direction: cx.space().rotation * aim,
    });
    let origin = me.position();
    let end = cx.shoot(origin, aim, RANGE, input.view_tick, &Bullet { fired_at: cx.tick() });
    cx.tell_all(&Fired { path: (end - origin).as_vec3() });
}
