//! A game of things that are saved.

use std::cell::Cell;
use std::rc::Rc;

use nebula::glam::{DVec3, Vec3, dvec3};
use nebula::{Call, Context, EntityId, Game, Hold, Lazy, Outcome, Party, Prefab, Spawn, State, Value};
use nebula_sim::{Harness, Rig, Setup};
use nebula_world::{EntitySpec, WorldSpec};

pub const STALLS_A_ROOM: u32 = 3;
pub const GOODS_A_STALL: u32 = 5;

#[derive(Default, State)]
pub struct Trader {
    #[state(persistent)]
    pub logins: u32,
    #[state(persistent)]
    pub bag: Lazy<Vec<u32>>,
    pub is_looking: bool,
    pub outcomes: Vec<u8>,
}

/// Stands by the seam, and passes goods to the stalls that it sees.
#[derive(Default, State)]
pub struct Stall {
    #[state(persistent)]
    pub goods: Lazy<Vec<u32>>,
    #[state(persistent)]
    pub stock: u32,
    #[state(persistent)]
    pub sales: u64,
}

#[derive(Default, State)]
pub struct Barge {
    #[state(persistent)]
    pub speed: f64,
}

#[derive(Default, State)]
pub struct Keg {
    #[state(replicated, persistent)]
    pub age: u32,
}

#[derive(Default, State)]
pub struct Moth;

/// Kept outside the mesh.
#[derive(Default)]
pub struct Books {
    pub is_open: Cell<bool>,
    pub acknowledged: Cell<u64>,
}

impl Prefab for Trader {
    const ID: u16 = 0;
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        if self.is_looking {
            self.bag.load(cx);
        }
    }

    fn restored(&mut self, _: &mut Context<'_, Self>) {
        self.logins += 1;
    }
}

impl Prefab for Stall {
    const ID: u16 = 1;
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        if !cx.resource::<Rc<Books>>().is_open.get() {
            self.goods.load(cx);
        } else if cx.random() < 0.05 {
            let (me, choice) = (cx.me().id(), cx.random());
            let stalls = cx.entities().filter(|it| it.is::<Stall>() && it.id() != me);
            let others: Vec<EntityId> = stalls.map(|it| it.id()).collect();
            if let Some(&to) = others.get((choice * others.len() as f32) as usize) {
                cx.commit(&[to], &Sell { to });
            }
        }
    }
}

impl Prefab for Barge {
    const ID: u16 = 2;
    const HOLD: Option<Hold> = Some(Hold::new(Vec3::splat(6.0)));
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        cx.set_position(cx.me().position() + DVec3::X * self.speed * f64::from(cx.seconds()));
    }
}

impl Prefab for Keg {
    const ID: u16 = 3;
    type Input = ();

    fn tick(&mut self, _: &mut Context<'_, Self>) {
        self.age += 1;
    }
}

impl Prefab for Moth {
    const ID: u16 = 4;
    type Input = ();

    fn tick(&mut self, _: &mut Context<'_, Self>) {}
}

macro_rules! calls {
    ($($name:ident $fields:tt)*) => {$(
        #[derive(Value)]
        pub struct $name $fields

        impl Call for $name {
            const METHOD: &'static str = stringify!($name);
        }
    )*};
}
calls! {
    Sell { to: EntityId }
    Go { pub to: DVec3 }
    Pocket { pub item: u32 }
    Look {}
    Smash { pub name: String }
    Sail { pub speed: f64 }
    Bottle { pub keg: EntityId, pub spills: bool }
    Hoard { pub keg: EntityId, pub items: u32 }
}

fn sell(seller: &mut Stall, buyer: &mut Stall) -> Option<()> {
    (seller.sales, buyer.stock) = (seller.sales + 1, buyer.stock + 1);
    buyer.goods.get_mut()?.push(seller.goods.get_mut()?.pop()?);
    seller.stock = seller.stock.checked_sub(1)?;
    Some(())
}

/// Turns a keg into an item in the bag, and a new keg.
fn bottle(
    trader: &mut Trader,
    cx: &mut Context<'_, Trader>,
    Bottle { keg, spills }: Bottle,
    party: &mut Party,
) -> bool {
    trader.bag.get_mut().expect("a commit has it at hand").push(1);
    party.despawn(keg);
    let refill = Spawn::new(Keg::default(), cx.me().position()).named("refill");
    cx.spawn(refill);
    !spills
}

pub fn game(books: Rc<Books>) -> Game {
    Game::new(|_, _, container| Spawn::new(Trader::default(), container.frame.origin))
        .resource(books.clone())
        .prefab::<Moth>()
        .on_seed(|scene, container| {
            let (middle, side) = (container.frame.origin, container.frame.origin.x.signum());
            scene.spawn(Spawn::new(Moth, middle));
            for stall in 0..STALLS_A_ROOM {
                let first = (u32::from(side > 0.0) * STALLS_A_ROOM + stall) * GOODS_A_STALL;
                let goods = Lazy::new((first..first + GOODS_A_STALL).collect());
                scene.spawn(Spawn::new(
                    Stall { goods, stock: GOODS_A_STALL, sales: 0 },
                    dvec3(side, 0.0, stall.into()),
                ));
            }
            if side < 0.0 {
                let barge =
                    scene.spawn(Spawn::new(Barge::default(), middle + DVec3::Z * 10.0).named("barge"));
                scene.spawn(Spawn::new(Keg::default(), DVec3::X).aboard(barge).named("cargo"));
            }
        })
        .on_commit(|seller: &mut Stall, _, Sell { to }, party| {
            party.state(to).and_then(|it| sell(seller, it)).is_some()
        })
        .on_reply(move |_: &mut Stall, _, _: Sell, outcome| {
            books.acknowledged.update(|count| count + u64::from(outcome == Outcome::Accepted));
        })
        .on_call(|_: &mut Trader, cx, Go { to }| cx.teleport(to))
        .on_call(|trader: &mut Trader, _, Pocket { item }| {
            trader.bag.get_mut().into_iter().for_each(|bag| bag.push(item))
        })
        .on_call(|trader: &mut Trader, _, Look {}| trader.is_looking = true)
        .on_call(|_: &mut Trader, cx, smash: Smash| cx.send(smash.name.as_str(), &smash))
        .on_message(|_: &mut Keg, cx, _: Smash| cx.despawn())
        .on_call(|_: &mut Trader, cx, sail: Sail| cx.send("barge", &sail))
        .on_message(|barge: &mut Barge, _, Sail { speed }| barge.speed = speed)
        .on_call(|_: &mut Trader, cx, bottle: Bottle| cx.commit(&[bottle.keg], &bottle))
        .on_commit(bottle)
        .on_call(|_: &mut Trader, cx, hoard: Hoard| cx.commit(&[hoard.keg], &hoard))
        .on_commit(|trader: &mut Trader, _, Hoard { keg, items }, party| {
            party.despawn(keg);
            trader.bag.get_mut().map(|bag| bag.resize(items as usize, 0)).is_some()
        })
        .on_reply(|trader: &mut Trader, _, _: Hoard, outcome| trader.outcomes.push(outcome as u8))
        .on_command(|trader: &mut Trader, _, Pocket { item }| {
            trader.bag.get_mut().map(|bag| bag.push(item)).ok_or_else(|| "the bag is not at hand".into())
        })
        .on_reply(|trader: &mut Trader, _, _: Bottle, outcome| trader.outcomes.push(outcome as u8))
}

/// Two rooms. The east one has the kegs `near`, by the seam, and `far`.
pub fn world() -> WorldSpec {
    let keg = |scene_id, name: &str, x| EntitySpec {
        scene_id,
        name: name.into(),
        prefab: "Keg".into(),
        position: [x, 0.0, -10.0],
        ..EntitySpec::default()
    };
    let mut world = Setup::row(2, 40.0);
    world.containers[1].entities = vec![keg(1, "near", -19.0), keg(2, "far", 15.0)];
    world
}

pub fn quiet() -> Rig {
    keeping(&Rc::default())
}

pub fn keeping(books: &Rc<Books>) -> Rig {
    let books = books.clone();
    Harness::of(move || game(books.clone())).world(world())
}
