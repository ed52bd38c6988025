//! A game, on the public SDK, whose entities keep a record of what was done to them and take orders.

use nebula::glam::{DVec3, Quat, Vec2, Vec3};
use nebula::{
    Call, Context, EntityRef, Far, FocusMode, Game, Map, Motion, PlayerId, Prefab, Priority, Relevance,
    Scene, Shared, Spawn, State, TICK_SECONDS, Tick, Value, Wire, Writer,
};

pub const SPEED: f32 = 5.0;
pub const SPY_GROUP: u8 = 3;

pub fn encode(value: &impl Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    Writer::append(&mut bytes, |w| value.write(w)).expect("the value is small");
    bytes
}

/// Each container starts with `walkers` walkers.
pub fn game(walkers: u32) -> Game {
    Game::new(|_, _, container| Spawn::new(Pawn::default(), container.frame.origin))
        .on_call(Pawn::obey)
        .prefab::<Walker>()
        .prefab::<Vehicle>()
        .prefab::<Beacon>()
        .prefab::<Tower>()
        .prefab::<Comet>()
        .prefab::<Spy>()
        .prefab::<Scenery>()
        .on_seed(move |scene, container| {
            for _ in 0..walkers {
                let local =
                    Vec3::new(scene.random() - 0.5, 0.0, scene.random() - 0.5) * container.size.as_vec3();
                let velocity =
                    Quat::from_rotation_y(scene.random() * std::f32::consts::TAU) * Vec3::X * SPEED;
                scene.spawn(Spawn::new(Walker::default(), container.frame.to_world(local)).moving(velocity));
            }
        })
}

#[derive(Clone, Debug, Default, PartialEq, Value)]
pub struct Record {
    pub first_tick: Tick,
    pub ticks: u64,
    /// Ticks that were not the one after the last.
    pub stumbles: u64,
    pub fresh_inputs: u64,
    /// Numbered calls that came in their turn, and that did not.
    pub calls: u64,
    pub stray_calls: u64,
}

impl Record {
    pub fn of<'a>(entity: &EntityRef<'a>) -> Option<&'a Self> {
        let pawn = entity.state::<Pawn>().map(|pawn| &pawn.record);
        pawn.or(entity.state::<Walker>().map(|walker| &walker.record))
            .or(entity.state::<Vehicle>().map(|vehicle| &vehicle.record))
    }

    /// Whether every tick from the first to `last_tick` was run, once and in order.
    pub fn is_whole_at(&self, last_tick: Tick) -> bool {
        self.ticks == 0 || self.stumbles == 0 && self.first_tick + self.ticks == last_tick + 1
    }

    fn count<P: Prefab>(&mut self, cx: &Context<'_, P>) {
        if self.ticks == 0 {
            self.first_tick = cx.tick();
        }
        self.stumbles += u64::from(cx.tick() != self.first_tick + self.ticks);
        self.ticks += 1;
        self.fresh_inputs += u64::from(cx.fresh_input().is_some());
    }
}

#[derive(Clone, Copy, Debug, Default, Value)]
pub struct Input {
    pub heading: Vec2,
}

fn advance<P: Prefab>(cx: &mut Context<'_, P>, velocity: Vec3) {
    cx.set_velocity(velocity);
    cx.set_position(cx.me().position() + (velocity * TICK_SECONDS).as_dvec3());
}

#[derive(Clone, Copy, Debug, Default, Value)]
pub enum Order {
    /// Expects `a` to be the number of these so far, and echoes it to everyone.
    #[default]
    Count,
    Teleport,
    /// Spawns prefab `a` at `point`, moving along X at `b` m/s.
    Spawn,
    SetLabel,
    SetScore,
    RemoveScore,
    /// Sets `b` scores at once.
    FillScores,
    SetBanner,
    SetPurse,
    SetWhisper,
    SetSecret,
    Admit,
    Expel,
    TellOwner,
    TellPlayer,
    Shout,
    Flash,
    Kick,
    Despawn,
    Rescale,
    HideSpies,
    Pin,
    AddFocus,
    SetFocusMode,
    Panic,
}

#[derive(Clone, Copy, Debug, Default, Value)]
pub struct Command {
    pub order: Order,
    pub a: u64,
    pub b: u64,
    pub point: DVec3,
}

impl Order {
    pub fn with(self, a: u64, b: u64) -> Command {
        Command { order: self, a, b, point: DVec3::ZERO }
    }

    pub fn at(self, point: DVec3) -> Command {
        Command { point, ..self.with(0, 0) }
    }
}

impl Call for Command {
    const METHOD: &'static str = "Command";
}

#[derive(Value)]
pub struct Echo(pub u64);
#[derive(Value)]
pub struct Shout(pub u64);
#[derive(Value)]
pub struct Flash(pub u64);

impl Call for Echo {
    const METHOD: &'static str = "Echo";
}

impl Call for Shout {
    const METHOD: &'static str = "Shout";
    const RADIUS: f32 = 20.0;
}

impl Call for Flash {
    const METHOD: &'static str = "Flash";
    const SEQUENCED: bool = true;
}

#[derive(Default, State)]
pub struct Pawn {
    #[state(replicated)]
    pub label: u64,
    #[state(replicated)]
    pub scores: Map<u64, u64>,
    #[state(synced)]
    pub banner: u64,
    #[state(owner_only)]
    pub purse: u64,
    #[state(synced)]
    pub whisper: Shared<u64>,
    /// The same as `whisper`, on the other channel.
    #[state(synced, sequenced)]
    pub murmur: Shared<u64>,
    pub secret: u64,
    pub record: Record,
}

impl Prefab for Pawn {
    const ID: u16 = 0;
    type Input = Input;

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        self.record.count(cx);
        let heading = cx.input().heading;
        advance(cx, Vec3::new(heading.x, 0.0, heading.y) * SPEED);
    }

    fn write_owner_state(&self, out: &mut Writer<'_>) {
        self.record.write(out);
        self.purse.write(out);
    }
}

impl Pawn {
    fn obey(&mut self, cx: &mut Context<'_, Self>, Command { order, a, b, point }: Command) {
        let view = cx.view_mut().expect("a pawn has a view");
        match order {
            Order::Count => {
                self.record.stray_calls += u64::from(a != self.record.calls);
                self.record.calls += 1;
                cx.tell_all(&Echo(a));
            }
            Order::Teleport => cx.teleport(point),
            Order::Spawn => {
                let driver = cx.me().owner();
                spawn_prop(cx, a as u16, point, Vec3::X * b as f32, driver);
            }
            Order::SetLabel => self.label = a,
            Order::SetScore => _ = self.scores.insert(a, b),
            Order::RemoveScore => _ = self.scores.remove(&a),
            Order::FillScores => self.scores = (0..b).map(|key| (key, a)).collect(),
            Order::SetBanner => self.banner = a,
            Order::SetPurse => self.purse = a,
            Order::SetWhisper => (*self.whisper, *self.murmur) = (a, a),
            Order::SetSecret => self.secret = a,
            Order::Admit => _ = (self.whisper.admit(PlayerId(a)), self.murmur.admit(PlayerId(a))),
            Order::Expel => _ = (self.whisper.expel(PlayerId(a)), self.murmur.expel(PlayerId(a))),
            Order::TellOwner => cx.tell_owner(&Echo(a)),
            Order::TellPlayer => cx.tell(PlayerId(b), &Shout(a)),
            Order::Shout => cx.tell_all(&Shout(a)),
            Order::Flash => cx.tell_all(&Flash(a)),
            Order::Kick => cx.kick(a as u16, "By order."),
            Order::Despawn => cx.despawn(),
            Order::Rescale => cx.set_scale(point.as_vec3()),
            Order::HideSpies => view.set_hidden(SPY_GROUP, a != 0),
            Order::Pin => view.pinned.push(a),
            Order::AddFocus => view.foci.push(point),
            Order::SetFocusMode => view.focus_mode = FocusMode(a as u8),
            Order::Panic => panic!("by order"),
        }
    }
}

/// Walks straight on, and turns back at the edge of the world.
#[derive(Default, State)]
pub struct Walker {
    pub record: Record,
}

impl Prefab for Walker {
    const ID: u16 = 1;
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        self.record.count(cx);
        let (position, velocity) = (cx.me().position(), cx.me().velocity());
        let ahead = position + (velocity * TICK_SECONDS).as_dvec3();
        let is_outside =
            cx.me().container().distance(ahead) > 0.0 && cx.container_at(ahead).distance(ahead) > 0.0;
        advance(cx, if is_outside { -velocity } else { velocity });
    }
}

/// Driven by the player who spawned it. It spins, in the forms that only protocol 30 has.
#[derive(Default, State)]
pub struct Vehicle {
    pub driver: Option<PlayerId>,
    pub record: Record,
}

impl Prefab for Vehicle {
    const ID: u16 = 2;
    const MOTION: Motion = Motion::STANDARD.precise_rotation().with_angular_velocity();
    type Input = Input;

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        self.record.count(cx);
        cx.set_driver(self.driver);
        let heading = cx.input().heading;
        advance(cx, Vec3::new(heading.x, 0.0, heading.y) * 4.0 * SPEED);
        cx.set_rotation(Quat::from_rotation_y(self.record.ticks as f32 * TICK_SECONDS));
        cx.set_angular_velocity(Vec3::Y);
    }
}

/// Things that drift, and differ only in who hears of them.
macro_rules! props {
    ($($name:ident = $id:literal, $relevance:expr;)*) => {
        $(
            #[derive(Default, State)]
            pub struct $name;

            impl Prefab for $name {
                const ID: u16 = $id;
                const RELEVANCE: Relevance = $relevance;
                type Input = ();

                fn tick(&mut self, cx: &mut Context<'_, Self>) {
                    advance(cx, cx.me().velocity());
                }
            }
        )*

        fn spawn_prop(scene: &mut Scene<'_>, prefab: u16, at: DVec3, velocity: Vec3, driver: Option<PlayerId>) {
            match prefab {
                $($id => scene.spawn(Spawn::new($name, at).moving(velocity)),)*
                Vehicle::ID => scene.spawn(Spawn::new(Vehicle { driver, ..Vehicle::default() }, at)),
                _ => scene.spawn(Spawn::new(Walker::default(), at).moving(velocity)),
            };
        }
    };
}

props! {
    Beacon = 3, Relevance { always: true, ..Relevance::NEARBY };
    Tower = 4, Relevance { radius: Some(500.0), priority: Priority::High, ..Relevance::NEARBY };
    Comet = 5, Relevance { far: Some(Far { radius: 900.0, updates_per_second: 2.0 }), ..Relevance::NEARBY };
    Spy = 6, Relevance { group: SPY_GROUP, ..Relevance::NEARBY };
    Scenery = 7, Relevance { priority: Priority::Background, ..Relevance::NEARBY };
}
