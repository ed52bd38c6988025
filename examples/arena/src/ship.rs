//! A freighter with an open stern. Anyone aboard can take its helm.

use nebula::glam::{EulerRot, Quat, Vec3};
use nebula::{
    Call, Context, EntityRef, Game, Hold, Placed, PlayerId, Prefab, Shape, Solid, Spawn, State, Value, Writer,
};
use smallvec::SmallVec;

use crate::movement::{Flyer, TURN_RATE, fly, turned_heading};
use crate::{Crate, Helm, Npc};

const SIZE: Vec3 = Ship::HOLD_SIZE;
const PLATE: f32 = 0.3;
/// The deck reaches this far beyond the stern, so that there is a floor under whoever is not yet outside.
const RAMP: f32 = 1.5;
/// The centres of the plates around the hold.
const OUTSIDE: Vec3 = Vec3::new((SIZE.x + PLATE) / 2.0, (SIZE.y + PLATE) / 2.0, (SIZE.z + PLATE) / 2.0);
const SIDE: Shape = Shape::cuboid(Vec3::new(PLATE, SIZE.y, SIZE.z));
const DECK: Shape = Shape::cuboid(Vec3::new(SIZE.x + 2.0 * PLATE, PLATE, SIZE.z + RAMP));
const ROOF: Shape = Shape::cuboid(Vec3::new(SIZE.x + 2.0 * PLATE, PLATE, SIZE.z));
const BOW: Shape = Shape::cuboid(Vec3::new(SIZE.x + 2.0 * PLATE, SIZE.y + 2.0 * PLATE, PLATE));

/// Cargo is stowed from the bow, in rows of this many, two high.
const ROW: u16 = 10;
const MAX_CARGO: u16 = 400;
const ROLL_CALL_TICKS: u64 = 60;
const UNMANNED: Helm = Helm { thrust: Vec3::new(0.0, -0.15, 0.0), turn: 0.0, boost: false };

/// Takes the helm from whoever has it, or gives it up if the player has it.
#[derive(Value)]
pub struct TakeHelm(pub PlayerId);

impl Call for TakeHelm {
    const METHOD: &'static str = "TakeHelm";
}

#[derive(Value)]
pub struct LeaveHelm(pub PlayerId);

impl Call for LeaveHelm {
    const METHOD: &'static str = "LeaveHelm";
}

#[derive(Default, State)]
pub struct Ship {
    #[state(persistent)]
    heading: f32,
    velocity: Vec3,
    /// Crates that are still to be stowed.
    #[state(persistent)]
    cargo: u16,
}

pub fn register(game: Game) -> Game {
    game.on_place(Ship::placed)
        .on_message(|_: &mut Ship, cx, TakeHelm(player)| {
            cx.set_driver(Some(player).filter(|_| cx.me().driver() != Some(player)))
        })
        .on_message(|_: &mut Ship, cx, LeaveHelm(player)| {
            cx.set_driver(cx.me().driver().filter(|driver| *driver != player))
        })
}

impl Ship {
    pub const HOLD_SIZE: Vec3 = Vec3::new(10.0, 4.0, 20.0);

    fn placed(placed: &Placed) -> Self {
        let cargo = placed.properties.get("cargo").map_or(0, |text| {
            let count = text.parse().ok().filter(|count| *count <= MAX_CARGO);
            count.unwrap_or_else(|| panic!("the cargo of {} must be from 0 to {MAX_CARGO}", placed.name))
        });
        Self { heading: placed.frame.rotation.to_euler(EulerRot::YXZ).0 as f32, velocity: Vec3::ZERO, cargo }
    }

    fn stow_cargo(&mut self, cx: &mut Context<'_, Self>) {
        let bow_corner = Vec3::new(-SIZE.x, -SIZE.y, SIZE.z) / 2.0;
        for number in 0..std::mem::take(&mut self.cargo) {
            let [column, layer, row] = [number % ROW, number / ROW % 2, number / ROW / 2].map(f32::from);
            let slot = (Vec3::new(column, layer, row) + 0.5) * Vec3::new(1.0, Crate::SIZE, -0.9);
            let spawn = Spawn::new(Crate {}, (bow_corner + slot).as_dvec3()).aboard(cx.me().id());
            cx.spawn(spawn);
        }
    }
}

/// A pilot who has left the game did not give up the helm.
fn is_deserted(cx: &Context<'_, Ship>) -> bool {
    let silent_pilot = cx.me().driver().filter(|_| cx.fresh_input().is_none());
    silent_pilot.is_some_and(|pilot| cx.entities().all(|other| other.owner() != Some(pilot)))
}

impl Prefab for Ship {
    const ID: u16 = 5;
    const SHAPE: &'static [Shape] = &[
        DECK.at(Vec3::new(0.0, -OUTSIDE.y, -RAMP / 2.0)),
        ROOF.at(Vec3::new(0.0, OUTSIDE.y, 0.0)),
        SIDE.at(Vec3::new(-OUTSIDE.x, 0.0, 0.0)),
        SIDE.at(Vec3::new(OUTSIDE.x, 0.0, 0.0)),
        BOW.at(Vec3::new(0.0, 0.0, OUTSIDE.z)),
    ];
    const HOLD: Option<Hold> = Some(Hold::new(SIZE).leasable());
    type Input = Helm;

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        self.stow_cargo(cx);
        if cx.tick().0.is_multiple_of(ROLL_CALL_TICKS) && is_deserted(cx) {
            cx.set_driver(None);
        }
        let helm = if cx.me().driver().is_some() { cx.input() } else { UNMANNED };
        let mut flyer =
            Flyer { position: cx.me().position(), velocity: self.velocity, heading: self.heading };
        let mut solids = SmallVec::<[Solid; 8]>::new();
        cx.solids(flyer.position, flyer.reach(), |solid| solids.push(*solid));
        fly(&mut flyer, &helm, &solids);
        (self.velocity, self.heading) = (flyer.velocity, flyer.heading);
        cx.set_position(flyer.position);
        cx.set_rotation(flyer.rotation());
        cx.set_velocity(flyer.velocity);
        cx.set_angular_velocity(Vec3::Y * helm.checked().turn * TURN_RATE);
    }

    fn admits(&self, rider: EntityRef<'_>) -> bool {
        !(rider.is::<Npc>() || rider.is::<Ship>() || rider.is::<crate::Door>())
    }

    fn turned(&mut self, by: Quat) {
        (self.heading, self.velocity) = (turned_heading(self.heading, by), by * self.velocity);
    }

    fn write_owner_state(&self, out: &mut Writer<'_>) {
        out.put(&self.velocity);
        out.put(&self.heading);
    }
}
