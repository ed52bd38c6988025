//! Sliding doors. One is placed open, shuts along its own X when used, and opens again by itself.

use nebula::glam::Vec3;
use nebula::{Call, Context, Game, Motion, Placed, Prefab, Shape, State, Timer, Value};

const SIZE: Vec3 = Vec3::new(8.0, 4.0, 0.2);
/// It leaves this much in the doorway when open, to be used by.
const HANDLE: f32 = 0.2;
const SPEED: f32 = 4.0;
const SHUT_SECONDS: f32 = 10.0;

#[derive(Value)]
pub struct Toggle;

impl Call for Toggle {
    const METHOD: &'static str = "Toggle";
}

#[derive(Value)]
struct SetShut(bool);

impl Call for SetShut {
    const METHOD: &'static str = "SetShut";
}

#[derive(Default, State)]
pub struct Door {
    #[state(replicated, persistent)]
    pub is_shut: bool,
    /// In metres from where it was placed.
    #[state(persistent)]
    slid: f32,
    #[state(persistent)]
    reopen: Timer,
    /// The name of the other leaf of a double door.
    #[state(persistent)]
    partner: Option<String>,
}

pub fn register(game: Game) -> Game {
    game.on_place(|placed: &Placed| Door {
        partner: placed.properties.get("partner").cloned(),
        ..Door::default()
    })
    .on_message(Door::set_shut)
    .on_message(|door: &mut Door, cx, Toggle| {
        let wish = SetShut(!door.is_shut);
        if let Some(partner) = &door.partner {
            cx.send(partner.as_str(), &wish);
        }
        door.set_shut(cx, wish);
    })
}

impl Door {
    fn set_shut(&mut self, cx: &mut Context<'_, Self>, SetShut(is_shut): SetShut) {
        self.is_shut = is_shut;
        self.reopen.start(cx.tick(), SHUT_SECONDS);
    }
}

impl Prefab for Door {
    const ID: u16 = 4;
    const SHAPE: &'static [Shape] = &[Shape::cuboid(SIZE)];
    const MOTION: Motion = Motion::STANDARD.precise_rotation();
    type Input = ();

    fn tick(&mut self, cx: &mut Context<'_, Self>) {
        self.is_shut &= !self.reopen.fired(cx.tick());
        let (wanted, most) = (if self.is_shut { SIZE.x - HANDLE } else { 0.0 }, SPEED * cx.seconds());
        let slid = wanted.clamp(self.slid - most, self.slid + most);
        let shift = cx.me().rotation() * Vec3::X * (slid - std::mem::replace(&mut self.slid, slid));
        cx.set_position(cx.me().position() + shift.as_dvec3());
        cx.set_velocity(shift / cx.seconds());
        if shift == Vec3::ZERO {
            cx.sleep();
        }
    }
}
