use nebula_world::{World, parse_world};

use super::*;

const CRATE: &[Shape] = &[Shape::cuboid(Vec3::ONE)];
const BALL: &[Shape] = &[Shape::sphere(0.1)];
const PAWN: &[Shape] = &[Shape::capsule(1.8, 0.4)];
const DECK: &[Shape] = &[Shape::cuboid(Vec3::new(20.0, 1.0, 20.0)).at(Vec3::new(0.0, -3.5, 0.0))];
const WOOD: Material = Material { mass: 20.0, restitution: 0.0, friction: 0.6 };
const RUBBER: Material = Material { mass: 0.4, restitution: 0.6, friction: 0.6 };

struct Bench {
    simulation: Simulation,
    world: Atlas,
    bodies: Vec<Body>,
}

impl Bench {
    fn new(geometry: &str, bodies: impl Into<Vec<Body>>) -> Self {
        let simulation = Simulation::new(Vec3::NEG_Y * 9.81, Some(0.0));
        Self { simulation, world: world(geometry), bodies: bodies.into() }
    }

    /// Positions are rounded between steps, as a worker stores them: in `f32`, from a container's centre.
    fn run_in(&mut self, center: DVec3, steps: u32) {
        for _ in 0..steps {
            self.simulation.step(&self.world, &mut self.bodies);
            for body in &mut self.bodies {
                body.position = center + (body.position - center).as_vec3().as_dvec3();
            }
        }
    }

    fn run(&mut self, steps: u32) {
        self.run_in(DVec3::ZERO, steps);
    }

    #[track_caller]
    fn assert_rests_at(&self, index: usize, height: f64) {
        let Body { position, velocity, spin, .. } = self.bodies[index];
        assert!((position.y - height).abs() < 0.02, "it is at {position}");
        assert_eq!((velocity, spin), (Vec3::ZERO, Vec3::ZERO));
    }
}

fn world(geometry: &str) -> Atlas {
    let file = format!(
        "apiVersion: nebula.mesh/v1alpha1\nkind: World\n\
         spec: {{containers: [{{id: a, center: [0, 5, 0], size: [99, 10, 99]}}], geometry: [{geometry}]}}"
    );
    Atlas::new(World::new(&parse_world(&file).unwrap()).unwrap().into())
}

fn body(id: u64, shape: &'static [Shape], dynamic: Option<Material>, position: [f64; 3]) -> Body {
    let (position, rotation) = (position.into(), Quat::IDENTITY);
    Body {
        id,
        scope: 0,
        space: WORLD_SPACE,
        shape,
        dynamic,
        position,
        rotation,
        velocity: Vec3::ZERO,
        spin: Vec3::ZERO,
    }
}

fn a_crate(id: u64, position: [f64; 3]) -> Body {
    body(id, CRATE, Some(WOOD), position)
}

#[test]
fn a_stack_comes_to_rest_and_then_does_not_change() {
    // The last is 5 km from its container's centre, where rounding is over 0.1 mm.
    for (x, center) in [(0.3, 0.0), (1e7, 1e7), (5000.3, 0.0)] {
        let mut bench = Bench::new("", [a_crate(1, [x, 1.0, 0.0]), a_crate(2, [x + 0.1, 2.5, 0.0])]);
        bench.run_in(DVec3::X * center, 180);
        bench.assert_rests_at(0, 0.5);
        bench.assert_rests_at(1, 1.5);
        let rested = format!("{:?}", bench.bodies);
        bench.run_in(DVec3::X * center, 200);
        assert_eq!(format!("{:?}", bench.bodies), rested);
        assert!((bench.bodies[0].position.x - x).abs() < 0.02);
    }
}

#[test]
fn the_game_can_push_or_teleport_a_resting_body() {
    let mut bench = Bench::new("", [a_crate(1, [0.0, 0.5, 0.0])]);
    bench.run(90);
    bench.bodies[0].position.y += 0.00005;
    bench.run(1);
    bench.assert_rests_at(0, 0.5);

    bench.bodies[0].velocity.x = 4.0;
    bench.run(120);
    // v² / 2μg
    assert!((bench.bodies[0].position.x - 1.36).abs() < 0.1, "{:?}", bench.bodies[0]);

    bench.bodies[0].position = DVec3::new(20.0, 3.0, 0.0);
    bench.run(150);
    bench.assert_rests_at(0, 0.5);
    assert!((bench.bodies[0].position.x - 20.0).abs() < 0.01);
}

#[test]
fn a_kinematic_body_pushes_a_resting_one_and_is_not_moved() {
    let mut bench = Bench::new("", [a_crate(1, [2.0, 0.5, 0.0]), body(2, PAWN, None, [0.0, 0.9, 0.0])]);
    bench.run(90);
    bench.bodies[1].velocity.x = 3.0;
    for _ in 0..60 {
        bench.bodies[1].position.x += 0.05;
        bench.run(1);
    }
    assert!(bench.bodies[0].position.x > 3.8, "{:?}", bench.bodies[0]);
    assert!(bench.bodies[1].position.abs_diff_eq(DVec3::new(3.0, 0.9, 0.0), 1e-4));
}

#[test]
fn a_body_falls_when_its_support_goes_or_jumps_away() {
    for remove in [true, false] {
        let mut bench = Bench::new("", [a_crate(1, [0.0, 3.0, 0.0]), body(2, CRATE, None, [0.0, 2.0, 0.0])]);
        bench.run(90);
        bench.assert_rests_at(0, 3.0);
        bench.bodies[1].position.x = 30.0;
        bench.bodies.truncate(if remove { 1 } else { 2 });
        bench.run(150);
        bench.assert_rests_at(0, 0.5);
        assert!(bench.bodies[0].position.x.abs() < 0.1);
    }
}

#[test]
fn a_fast_ball_bounces_off_thin_walls_and_doors() {
    const DOOR: &[Shape] = &[Shape::cuboid(Vec3::new(0.05, 9.0, 9.0))];
    let ball = Body { velocity: Vec3::X * 200.0, ..body(1, BALL, Some(RUBBER), [0.0, 3.0, 0.0]) };
    let wall = Bench::new("{center: [21, 3, 0], size: [0.05, 9, 9]}", [ball]);
    for mut bench in [wall, Bench::new("", [ball, body(2, DOOR, None, [21.0, 3.0, 0.0])])] {
        bench.run(15);
        let Body { position, velocity, .. } = bench.bodies[0];
        assert!(position.x < 21.0 && velocity.x < -50.0, "at {position}, going {velocity}");
    }
}

#[test]
fn a_body_rests_on_the_level_until_the_level_is_edited() {
    let mut bench = Bench::new("{center: [0, 1, 0], size: [4, 2, 4]}", [a_crate(1, [0.0, 3.0, 0.0])]);
    bench.run(300);
    bench.assert_rests_at(0, 2.5);
    bench.world = world("");
    bench.run(300);
    bench.assert_rests_at(0, 0.5);
}

#[test]
fn a_hold_has_its_own_walls_and_nothing_of_the_worlds() {
    let aboard = |body| Body { space: 7, ..body };
    let (inside, deck) = (aboard(a_crate(1, [0.0, 3.0, 0.0])), aboard(body(7, DECK, None, [0.0; 3])));
    let mut bench =
        Bench::new("{center: [0, 1, 0], size: [4, 2, 4]}", [inside, a_crate(2, [0.0, 3.0, 0.0]), deck]);
    bench.run(200);
    bench.assert_rests_at(0, -2.5);
    bench.assert_rests_at(1, 2.5);

    // It leaves a ship at full speed.
    bench.bodies[0] = Body { velocity: Vec3::X * 1000.0, ..a_crate(1, [0.0, 50.0, 0.0]) };
    bench.run(6);
    assert!((bench.bodies[0].position.x - 100.0).abs() < 0.01);
    assert_eq!(bench.simulation.spaces.len(), 1);
}

#[test]
fn a_body_in_flight_carries_on_in_another_simulation() {
    let ball = Body { velocity: Vec3::new(8.0, 6.0, 0.0), ..body(1, BALL, Some(RUBBER), [0.0, 1.0, 0.0]) };
    let (mut whole, mut first) = (Bench::new("", [ball]), Bench::new("", [ball]));
    whole.run(120);
    first.run(30);
    let mut second = Bench::new("", first.bodies);
    second.run(90);
    assert!(whole.bodies[0].position.distance(second.bodies[0].position) < 0.001);
}

#[test]
fn a_collapsing_pile_replays() {
    let pile = || {
        let crates = (0..40).map(|n| a_crate(n + 1, [(n % 3) as f64 * 0.6, 1.0 + n as f64 * 1.1, 0.0]));
        let mut bench = Bench::new("", crates.collect::<Vec<_>>());
        bench.run(200);
        format!("{:?}", bench.bodies)
    };
    assert_eq!(pile(), pile());
}
