//! A game whose entities do whatever a test hands them to do, and keep a diary.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use nebula::glam::{DVec3, Quat, Vec3};
use nebula::{
    Answers, Call, Context, EntityId, EntityRef, Game, Hit, Hold, Outcome, Prefab, Scene, Shape, Spawn,
    State, Timer, Value,
};
use nebula_sim::game::{Pawn, game};
use nebula_sim::{Setup, Sim};

type Act = Box<dyn FnOnce(&mut Thing, &mut Context<'_, Thing>)>;
type Direction = Box<dyn FnOnce(&mut Scene<'_>)>;

/// Shared by every worker, which only a test can do.
#[derive(Default)]
pub struct Script {
    acts: RefCell<BTreeMap<EntityId, VecDeque<Act>>>,
    /// Each for the worker that has an entity.
    directions: RefCell<Vec<(EntityId, Direction)>>,
    pub outcomes: RefCell<Vec<(u64, Outcome)>>,
    pub hits: RefCell<Vec<(EntityId, Hit)>>,
    pub notices: RefCell<Vec<usize>>,
    pub counts: RefCell<Vec<Answers<u32>>>,
}

macro_rules! calls {
    ($($name:ident)*) => {$(
        #[derive(Value)]
        pub struct $name(pub u64);

        impl Call for $name {
            const METHOD: &'static str = stringify!($name);
        }
    )*};
}
calls!(Note Bullet Siren Census Shove Unheard);

fn glide<P: Prefab>(cx: &mut Context<'_, P>) {
    let (me, seconds) = (cx.me(), cx.seconds());
    let (step, turn) = (me.velocity() * seconds, Quat::from_scaled_axis(me.angular_velocity() * seconds));
    let (position, rotation) = (me.position() + step.as_dvec3(), turn * me.rotation());
    cx.set_position(position);
    cx.set_rotation(rotation.normalize());
}

/// A ball of 0.5 m that glides.
#[derive(Default, State)]
pub struct Thing {
    pub ticks: u64,
    pub notes: Vec<u64>,
    pub alarm: Timer,
    pub alarms: u32,
    pub shoves: Vec<u64>,
    /// It turns back beyond this distance from x = 0.
    pub leash: Option<f64>,
}

impl Prefab for Thing {
    const ID: u16 = 30;
    const SHAPE: &'static [Shape] = &[Shape::sphere(0.5)];
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        self.ticks += 1;
        self.alarms += u32::from(self.alarm.fired(cx.tick()));
        self.shoves.extend(cx.events::<Shove>().iter().map(|_| cx.tick().0));
        let (x, velocity) = (cx.me().position().x, cx.me().velocity());
        if self.leash.is_some_and(|leash| x.abs() > leash && x * f64::from(velocity.x) > 0.0) {
            cx.set_velocity(-velocity);
        }
        glide(cx);
        let acts = &cx.resource::<Rc<Script>>().acts;
        let act = acts.borrow_mut().get_mut(&cx.me().id()).and_then(VecDeque::pop_front);
        act.into_iter().for_each(|act| act(self, cx));
    }
}

/// 20 m long, wide and high.
#[derive(Default, State)]
pub struct Ship {
    pub is_locked: bool,
    pub spin: f32,
    pub scuttle: Timer,
}

impl Prefab for Ship {
    const ID: u16 = 31;
    const HOLD: Option<Hold> = Some(Hold::new(Vec3::splat(20.0)).leasable());
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        cx.set_angular_velocity(Vec3::Y * self.spin);
        glide(cx);
        if self.scuttle.fired(cx.tick()) {
            cx.despawn();
        }
    }

    fn admits(&self, _: EntityRef<'_>) -> bool {
        !self.is_locked
    }
}

#[derive(Default, State)]
pub struct Boat;

impl Prefab for Boat {
    const ID: u16 = 32;
    const HOLD: Option<Hold> = Some(Hold::new(Vec3::splat(4.0)));
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        glide(cx);
    }
}

#[derive(Default, State)]
pub struct Hermit {
    pub ticks: u64,
}

impl Prefab for Hermit {
    const ID: u16 = 33;
    const SLEEPS_UNSEEN_AFTER: Option<f32> = Some(1.0);
    type Input = ();

    fn tick(&mut self, _: &mut Context<'_, Self>) {
        self.ticks += 1;
    }
}

pub fn yard_game(script: Rc<Script>) -> Game {
    fn of<'a>(scene: &Scene<'a>) -> &'a Script {
        scene.resource::<Rc<Script>>()
    }
    let things = |scene: &Scene<'_>| scene.residents().filter(EntityRef::is::<Thing>).count();
    game(0)
        .resource(script)
        .prefab::<Ship>()
        .prefab::<Boat>()
        .prefab::<Hermit>()
        .on_message(|thing: &mut Thing, _, Note(note)| thing.notes.push(note))
        .on_message(|pawn: &mut Pawn, _, Note(note)| pawn.secret += note)
        .on_reply(|_: &mut Thing, cx, Note(note), outcome| of(cx).outcomes.borrow_mut().push((note, outcome)))
        .on_reply(|_: &mut Thing, cx, Unheard(note), outcome| {
            of(cx).outcomes.borrow_mut().push((note, outcome))
        })
        .on_hit(|_: &mut Thing, cx, Bullet(_), hit| of(cx).hits.borrow_mut().push((cx.me().id(), hit)))
        .on_notice(move |scene, Siren(_)| of(scene).notices.borrow_mut().push(things(scene)))
        .on_query(
            move |scene, Census(_)| things(scene) as u32,
            |_: &mut Thing, cx, _, answers| of(cx).counts.borrow_mut().push(answers),
        )
        .after_tick(|scene| {
            let is_here =
                |(host, _): &mut (EntityId, _)| host.0 == 0 || scene.residents().any(|it| it.id() == *host);
            let due: Vec<_> = of(scene).directions.borrow_mut().extract_if(.., is_here).collect();
            due.into_iter().for_each(|(_, direction)| direction(scene));
        })
}

pub struct Yard {
    sim: Sim,
    pub script: Rc<Script>,
}

impl Deref for Yard {
    type Target = Sim;
    fn deref(&self) -> &Sim {
        &self.sim
    }
}

impl DerefMut for Yard {
    fn deref_mut(&mut self) -> &mut Sim {
        &mut self.sim
    }
}

impl Yard {
    pub fn new(setup: Setup) -> Self {
        Self::with(setup, |game| game)
    }

    pub fn with(setup: Setup, extend: impl Fn(Game) -> Game + 'static) -> Self {
        let script = Rc::new(Script::default());
        let theirs = script.clone();
        Self {
            sim: Sim::new(Setup { game: Rc::new(move || extend(yard_game(theirs.clone()))), ..setup }),
            script,
        }
    }

    /// Runs code as a hook, on the worker that has `host` or, for the default id, on any.
    pub fn direct<T: 'static>(
        &mut self,
        host: EntityId,
        run: impl FnOnce(&mut Scene<'_>) -> T + 'static,
    ) -> T {
        let result = Rc::new(RefCell::new(None));
        let slot = result.clone();
        self.script
            .directions
            .borrow_mut()
            .push((host, Box::new(move |scene| *slot.borrow_mut() = Some(run(scene)))));
        self.sim.until("the hook to run", |_| result.borrow().is_some());
        result.take().unwrap()
    }

    /// Returns once it has had time to reach its worker.
    pub fn add<P: Prefab>(&mut self, spawn: Spawn<P>) -> EntityId {
        let id = self.direct(EntityId::default(), |scene| scene.spawn(spawn));
        self.run_ms(120);
        id
    }

    pub fn thing(&mut self, at: DVec3, velocity: Vec3) -> EntityId {
        self.add(Spawn::new(Thing::default(), at).moving(velocity))
    }

    /// The thing does it at the end of a tick to come, one act on each.
    pub fn queue(
        &mut self,
        thing: EntityId,
        act: impl FnOnce(&mut Thing, &mut Context<'_, Thing>) + 'static,
    ) {
        self.script.acts.borrow_mut().entry(thing).or_default().push_back(Box::new(act));
    }

    /// Returns once it has done all that is queued.
    pub fn act(&mut self, thing: EntityId, act: impl FnOnce(&mut Thing, &mut Context<'_, Thing>) + 'static) {
        self.queue(thing, act);
        let script = self.script.clone();
        self.sim.until("the act", |_| script.acts.borrow()[&thing].is_empty());
    }

    #[track_caller]
    pub fn get(&self, id: EntityId) -> EntityRef<'_> {
        self.sim.entity(id).expect("the entity exists")
    }

    #[track_caller]
    pub fn diary(&self, id: EntityId) -> &Thing {
        self.get(id).state().expect("it is a thing")
    }

    /// Moves a container, or a carrier's hold, to a worker and waits until that is done.
    #[track_caller]
    pub fn lease(&mut self, container: &str, worker: &str) {
        self.ledger().move_container(container, worker).unwrap();
        self.until("the move", |sim| sim.is_settled() && sim.owner_of(container) == worker);
        self.run_ms(300);
    }
}
