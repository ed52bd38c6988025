//! What the tests share.

use nebula::EntityId;
use nebula::glam::{DVec3, Vec3};
use nebula_arena::{Input, Pawn, Rules, game};
use nebula_sim::{Harness, Rig, Tester};

pub type Player = Tester<Pawn>;

/// Two empty rooms that meet at x = 0. Players start at x = -20.
pub fn rooms() -> Rig {
    Harness::of(|| game(&Rules::default()))
}

pub fn station() -> Rig {
    rooms().world_file(nebula_arena::WORLD)
}

pub fn towards(direction: Vec3) -> Input {
    Input { move_x: direction.x, move_z: direction.z, ..Input::default() }
}

pub fn pressing(buttons: u8) -> Input {
    Input { buttons, ..Input::default() }
}

pub trait Play {
    /// Walks to within 10 cm of a point of the pawn's space, and stops there.
    fn walk_to(&mut self, player: Player, x: f64, z: f64);
    /// Presses buttons for a tick, aiming at where `target` is now.
    fn press_at(&mut self, player: Player, buttons: u8, target: DVec3);
    fn named(&self, name: &str) -> EntityId;
    fn health(&self, player: Player) -> f32;
}

impl Play for Harness {
    #[track_caller]
    fn walk_to(&mut self, player: Player, x: f64, z: f64) {
        let left =
            |game: &Self| (DVec3::new(x, 0.0, z) - game.position_in_space(player)).with_y(0.0).as_vec3();
        for _ in 0..400 {
            let left = left(self);
            if left.length() < 0.1 {
                self.hold(player, Input::default());
                return self.run(0.3);
            }
            self.hold(player, towards(left * 0.6));
            self.run(0.1);
        }
        panic!("the pawn stopped {} short of {x}, {z}", left(self));
    }

    fn press_at(&mut self, player: Player, buttons: u8, target: DVec3) {
        let input = Input { view_tick: self.sim.tick().wire(), ..pressing(buttons) };
        self.tap(player, input.aimed((target - self.position(player)).as_vec3()));
    }

    fn named(&self, name: &str) -> EntityId {
        self.find(name).unwrap_or_else(|| panic!("nothing is named {name}"))
    }

    fn health(&self, player: Player) -> f32 {
        self.state::<Pawn>(player).health
    }
}
