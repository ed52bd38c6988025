//! A game for a world that grows: a town of two squares, with a gate to a dungeon for each party.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use nebula::glam::{DVec3, Vec3};
use nebula::{
    Access, Admission, Call, Context, EntityId, Game, Hit, Hold, Outcome, Prefab, Shape, Spawn, State, Value,
};
use nebula_sim::{Harness, Rig, Tester};
use nebula_world::{RuntimeSpec, runtime_lease};

/// The gate stands at x = 10 and is entered along +X. It comes out at z = -10, along +Z.
pub const WORLD: &str = "
apiVersion: nebula.mesh/v1alpha1
kind: World
metadata: {name: realm}
spec:
  containers:
    - {id: west, center: [-40, 0, 0], size: [80, 20, 80], spawn: true}
    - id: east
      center: [40, 0, 0]
      size: [80, 20, 80]
      portals:
        - {id: gate, center: [-30, 0, 0], rotation: [0, 90, 0], size: [30, 10], to: {template: dungeon, center: [0, 0, -10]}}
        - {id: pane, center: [30, 0, 30], size: [4, 4], observeOnly: true, to: {scope: dungeon/museum, center: [0, 0, -10]}}
  scopeTemplates:
    - id: dungeon
      retireAfterSeconds: 2
      parts:
        - id: hall
          center: [0, 0, 0]
          size: [40, 20, 40]
          spawn: true
          entities: [{sceneId: 1, name: idol, prefab: Relic, position: [15, 0, 15]}]
        - id: vault
          center: [0, 0, 60]
          size: [40, 20, 80]
          geometry: [{center: [0, 0, 10], size: [40, 20, 1]}]
          portals: [{id: exit, center: [0, 0, 0], size: [10, 10], to: {scope: '', center: [-60, 0, 20]}}]
";

type Act = Box<dyn FnOnce(&mut Context<'_, Hero>)>;

/// Shared by every worker, which only a test can do.
#[derive(Default)]
pub struct Script {
    acts: RefCell<BTreeMap<EntityId, Act>>,
    pub outcomes: RefCell<Vec<Outcome>>,
    pub hits: RefCell<Vec<(EntityId, Hit)>>,
    pub is_held: Cell<bool>,
}

#[derive(Value)]
pub struct Poke;

impl Call for Poke {
    const METHOD: &'static str = "Poke";
}

#[derive(Value)]
pub struct Sail(pub Vec3);

impl Call for Sail {
    const METHOD: &'static str = "Sail";
}

fn glide<P: Prefab>(cx: &mut Context<'_, P>) {
    cx.set_position(cx.me().position() + (cx.me().velocity() * cx.seconds()).as_dvec3());
}

#[derive(Default, State)]
pub struct Hero {
    #[state(persistent)]
    pub ticks: u64,
    pub stumbles: u64,
    last_tick: u64,
    pub crossings: u32,
    /// It turns round this many ticks after each crossing.
    pub paces: u32,
    since_crossing: u32,
}

impl Prefab for Hero {
    const ID: u16 = 0;
    const SHAPE: &'static [Shape] = &[Shape::sphere(0.5)];
    /// How long it paces for.
    type Input = u32;

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        self.stumbles += u64::from(self.last_tick != 0 && self.last_tick + 1 != cx.tick().0);
        (self.ticks, self.last_tick, self.paces) = (self.ticks + 1, cx.tick().0, cx.input());
        self.since_crossing += 1;
        if self.crossings > 0 && self.since_crossing == self.paces {
            cx.set_velocity(-cx.me().velocity());
        }
        glide(cx);
        let act = cx.resource::<Rc<Script>>().acts.borrow_mut().remove(&cx.me().id());
        act.into_iter().for_each(|act| act(cx));
    }

    fn turned(&mut self, _: nebula::glam::Quat) {
        (self.crossings, self.since_crossing) = (self.crossings + 1, 0);
    }
}

#[derive(Default, State)]
pub struct Relic {
    #[state(persistent)]
    pub pokes: u32,
}

impl Prefab for Relic {
    const ID: u16 = 1;
    const SHAPE: &'static [Shape] = &[Shape::sphere(0.5)];
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        glide(cx);
    }
}

/// Each runtime container is seeded with one.
#[derive(Default, State)]
pub struct Rat;

impl Prefab for Rat {
    const ID: u16 = 2;
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        cx.sleep();
    }
}

#[derive(Default, State)]
pub struct Barge;

impl Prefab for Barge {
    const ID: u16 = 3;
    const PERSISTENT: bool = true;
    const HOLD: Option<Hold> = Some(Hold::new(Vec3::splat(8.0)));
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        glide(cx);
    }
}

/// A player is in the party of its name, apart from `nobody`, `spectator` and `banned`.
fn game(script: Rc<Script>) -> Game {
    fn of<'a>(scene: &nebula::Scene<'a>) -> &'a Script {
        scene.resource::<Rc<Script>>()
    }
    Game::new(|_, _, container| Spawn::new(Hero::default(), container.frame.origin))
        .resource(script)
        .prefab::<Rat>()
        .prefab::<Barge>()
        .on_seed(|scene, container| {
            if !["west", "east"].contains(&container.id.as_str()) {
                scene.spawn(Spawn::new(Rat, container.frame.origin));
            }
        })
        .on_message(|relic: &mut Relic, _, Poke| relic.pokes += 1)
        .on_message(|_: &mut Barge, cx, Sail(velocity)| cx.set_velocity(velocity))
        .on_hit(|_: &mut Relic, cx, Poke, hit| of(cx).hits.borrow_mut().push((cx.me().id(), hit)))
        .on_hit(|_: &mut Hero, cx, Poke, hit| of(cx).hits.borrow_mut().push((cx.me().id(), hit)))
        .on_reply(|_: &mut Hero, cx, Poke, outcome| of(cx).outcomes.borrow_mut().push(outcome))
        .on_arrival(|arrival| match (arrival.player.name.as_str(), arrival.scope) {
            ("banned", scope) if !scope.is_empty() => Admission::Refuse("Not you.".into()),
            _ => Admission::Admit,
        })
        .on_portal(|visitor| match visitor.player.map(|player| player.name.as_str()) {
            None | Some("nobody" | "raw") => Access::Shut,
            Some("spectator") => Access::Watch("red".into()),
            Some(party) => Access::Enter(party.into()),
        })
        .ready_when(|scene, _| !of(scene).is_held.get())
}

pub struct Realm {
    game: Harness,
    pub script: Rc<Script>,
}

impl std::ops::Deref for Realm {
    type Target = Harness;
    fn deref(&self) -> &Harness {
        &self.game
    }
}

impl std::ops::DerefMut for Realm {
    fn deref_mut(&mut self) -> &mut Harness {
        &mut self.game
    }
}

pub fn part(scope: &str, part: &str) -> String {
    runtime_lease(RuntimeSpec::id_of(scope, part))
}

impl Realm {
    pub fn new() -> Self {
        Self::with(|rig| rig)
    }

    pub fn with(rig: impl FnOnce(Rig) -> Rig) -> Self {
        let script = Rc::new(Script::default());
        let theirs = script.clone();
        Self { game: rig(Harness::of(move || game(theirs.clone())).world_file(WORLD)).start(), script }
    }

    /// Runs at the end of the hero's next tick.
    #[track_caller]
    pub fn act<T: 'static>(
        &mut self,
        hero: impl Into<EntityId>,
        act: impl FnOnce(&mut Context<'_, Hero>) -> T + 'static,
    ) -> T {
        let result = Rc::new(RefCell::new(None));
        let slot = result.clone();
        self.script
            .acts
            .borrow_mut()
            .insert(hero.into(), Box::new(move |cx| *slot.borrow_mut() = Some(act(cx))));
        self.until("the act", |_| result.borrow().is_some());
        result.take().unwrap()
    }

    pub fn put(&mut self, hero: Tester<Hero>, at: [f64; 3]) {
        self.act(hero, move |cx| cx.teleport(at.into()));
        self.run(0.3);
    }

    pub fn send(&mut self, hero: Tester<Hero>, velocity: Vec3) {
        self.act(hero, move |cx| cx.set_velocity(velocity));
    }

    pub fn scope_of(&self, entity: impl Into<EntityId>) -> &str {
        self.entity(entity).scope()
    }

    pub fn within<P: Prefab>(&self, scope: &str) -> Vec<EntityId> {
        let owned = self.sim.workers().flat_map(|worker| worker.owned()).map(|(entity, ..)| entity);
        owned.filter(|it| it.is::<P>() && it.scope() == scope).map(|it| it.id()).collect()
    }

    pub fn sees(&self, player: Tester<Hero>, entity: impl Into<EntityId>) -> bool {
        self.view(player).replica(entity.into().0).is_some()
    }

    /// Moves a lease off the worker that has `other`, and keeps the planner from undoing that.
    #[track_caller]
    pub fn part_from(&mut self, lease: &str, other: &str) {
        self.sim.stop_operator();
        let (owner, theirs) = (self.sim.owner_of(lease), self.sim.owner_of(other));
        if owner == theirs {
            let worker = self.sim.rows().workers.keys().find(|it| **it != theirs).unwrap().clone();
            self.sim.ledger().move_container(lease, &worker).unwrap();
            self.until("the move", |game| game.sim.is_settled() && game.sim.owner_of(lease) == worker);
        }
    }

    #[track_caller]
    pub fn await_retirement(&mut self, scope: &str) {
        self.until("the scope to retire", |game| !game.sim.rows().scopes.contains_key(scope));
        self.run(0.1);
    }

    #[track_caller]
    pub fn outcome(&mut self) -> Outcome {
        let script = self.script.clone();
        self.until("the outcome", |_| !script.outcomes.borrow().is_empty());
        script.outcomes.borrow_mut().remove(0)
    }
}

#[track_caller]
pub fn assert_near(actual: DVec3, expected: [f64; 3], within: f64) {
    assert!(actual.distance(expected.into()) <= within, "{actual} is not within {within} of {expected:?}");
}

pub fn spawn_beside(cx: &mut Context<'_, Hero>, prefab: impl Prefab, metres: f64) -> EntityId {
    let position = cx.me().position() + DVec3::X * metres;
    cx.spawn(Spawn::new(prefab, position))
}
