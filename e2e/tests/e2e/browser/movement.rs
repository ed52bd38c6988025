//! The page predicts with ports of the arena's movement. This gives it the originals' results, tick by tick.

use nebula::glam::{DQuat, DVec2, DVec3, Vec3};
use nebula::{Form, Frame, Prefab, Shape, Solid};
use nebula_arena::movement::{Flyer, Knock, Momentum, Obstacles, Walker, fly, walk};
use nebula_arena::{Crate, Door, Helm, Input, JUMP, Pawn, Ship};
use nebula_client::wire::{Wire, Writer};
use nebula_world::Faces;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

const SHIP_ID: u64 = 9;

fn hex_of<'a>(value: &impl Wire<'a>) -> String {
    let mut bytes = Vec::new();
    Writer::append(&mut bytes, |w| value.write(w)).unwrap();
    hex::encode(bytes)
}

fn frame_json(frame: &Frame) -> Value {
    json!({"position": frame.origin.to_array(), "rotation": frame.rotation.to_array()})
}

fn point(random: &mut StdRng, reach: f64) -> DVec3 {
    DVec3::from([(); 3].map(|()| random.random_range(-reach..reach)))
}

fn frame(random: &mut StdRng, middle: DVec3, reach: f64) -> Frame {
    Frame { origin: middle + point(random, reach), rotation: DQuat::from_scaled_axis(point(random, 2.0)) }
}

/// With its form as `/nebula/world` gives it.
fn solid(random: &mut StdRng, middle: DVec3, reach: f64) -> (Solid, Value) {
    let (form, size, radius) = match random.random_range(0..3) {
        0 => (Form::Box { size: Vec3::new(2.0, 1.0, 0.5) }, [2.0, 1.0, 0.5], 0.0),
        1 => (Form::Sphere { radius: 0.5 }, [0.0; 3], 0.5),
        _ => (Form::Capsule { height: 2.0, radius: 0.25 }, [0.0, 1.5, 0.0], 0.25),
    };
    let frame = frame(random, middle, reach);
    let mut described = frame_json(&frame);
    (described["size"], described["radius"]) = (json!(size), json!(radius));
    (Solid { form, frame }, described)
}

fn step_on_foot(random: &mut StdRng) -> Value {
    let ship = random.random_bool(0.25).then_some(SHIP_ID);
    let position = match ship {
        Some(_) => point(random, 1.0) * DVec3::new(4.9, 1.2, 9.9),
        None => point(random, 0.2) + DVec3::Y,
    };
    let (drift, is_grounded) = (point(random, 6.0).as_vec3(), random.random());
    let momentum =
        Momentum { drift, is_grounded, ship: if random.random_bool(0.8) { ship.unwrap_or(0) } else { 3 } };
    let mut walker = Walker { position, velocity: point(random, 9.0).as_vec3(), ship, momentum };
    let (way, buttons) = (point(random, 1.0).as_vec3(), if random.random() { JUMP } else { 0 });
    let input =
        Input { move_x: way.x, move_z: way.z, yaw: way.y, pitch: 0.0, buttons, view_tick: random.random() };
    let knock = random.random_bool(0.2).then(|| Knock(point(random, 30.0).as_vec3()));

    let (level, described) = solid(random, position, 1.5);
    let others: [(u16, &[Shape], f64); 4] = [
        (Pawn::ID, &[], 0.9),
        (Crate::ID, Crate::SHAPE, 1.2),
        (Door::ID, Door::SHAPE, 2.0),
        (Ship::ID, Ship::SHAPE, 6.0),
    ];
    let (prefab, shapes, reach) = others[random.random_range(0..others.len())];
    let other = frame(random, position, reach);
    let mut obstacles = Obstacles::default();
    match ship {
        Some(_) => obstacles.solids.extend(Ship::SHAPE.iter().map(|shape| shape.placed(&Frame::IDENTITY))),
        None => obstacles.solids.push(level),
    }
    obstacles.solids.extend(shapes.iter().map(|shape| shape.placed(&other)));
    obstacles.pawns.extend((prefab == Pawn::ID).then_some(other.origin));

    let state = |walker: &Walker| {
        let (position, velocity) = (walker.position.to_array(), walker.velocity.to_array());
        json!({"position": position, "velocity": velocity, "state": hex_of(&walker.momentum) + "01"})
    };
    let before = state(&walker);
    walker.begin_tick(knock);
    let reach = walker.reach();
    obstacles.solids.retain(|solid| solid.distance(position) <= reach + 1.0);
    walk(&mut walker, &input, &obstacles);
    json!({
        "before": before, "after": state(&walker), "carrier": ship.unwrap_or(0), "solid": described,
        "input": {"move": [way.x, 0.0, way.z], "yaw": way.y, "buttons": buttons, "viewTick": input.view_tick},
        "bytes": hex_of(&input), "knock": knock.map(|it| hex_of(&it)),
        "other": {"replica": {"prefab": prefab}, "pose": frame_json(&other)},
    })
}

fn step_in_flight(random: &mut StdRng) -> Value {
    let (position, velocity) = (point(random, 1.0) + DVec3::Y * 2.5, point(random, 40.0).as_vec3());
    let mut flyer = Flyer { position, velocity, heading: random.random_range(-6.2..6.2) };
    let helm = Helm {
        thrust: point(random, 1.0).as_vec3(),
        turn: random.random_range(-1.0..1.0),
        boost: random.random(),
    };
    let (level, described) = solid(random, position, 7.0);
    let state = |flyer: &Flyer| {
        let state = hex_of(&flyer.velocity) + &hex_of(&flyer.heading);
        json!({"position": flyer.position.to_array(), "velocity": flyer.velocity.to_array(), "state": state})
    };
    let before = state(&flyer);
    fly(&mut flyer, &helm, &[level]);
    json!({
        "before": before, "after": state(&flyer), "carrier": 0, "solid": described, "bytes": hex_of(&helm),
        "input": {"thrust": helm.thrust.to_array(), "turn": helm.turn, "boost": helm.boost},
    })
}

fn step_at_a_portal(random: &mut StdRng) -> Value {
    let [here, there] = [(); 2].map(|()| frame(random, DVec3::ZERO, 50.0));
    let (near, is_reversed, is_open) =
        (Faces { here, there, half: DVec2::ONE }, random.random(), random.random());
    let faces = if is_reversed { near.reversed() } else { near };
    let [from, to] = [(); 2].map(|()| faces.here.origin + point(random, 1.2));
    let end = match faces.step(from, to, is_open) {
        nebula_world::Passage::Missed => None,
        nebula_world::Passage::Crossed => Some(faces.mapping().to_world_exact(to)),
        nebula_world::Passage::Stopped(at) => Some(at),
    };
    json!({
        "here": frame_json(&here), "there": frame_json(&there), "isReversed": is_reversed, "isOpen": is_open,
        "from": from.to_array(), "to": to.to_array(), "end": end.map(|end| end.to_array()),
    })
}

#[test]
fn the_page_moves_pawns_and_ships_as_a_worker_does() {
    let random = &mut StdRng::seed_from_u64(1);
    let mut many = |step: fn(&mut StdRng) -> Value| (0..1000).map(|_| step(random)).collect::<Vec<_>>();
    let vectors = json!({"walking": many(step_on_foot), "flying": many(step_in_flight), "portals": many(step_at_a_portal)});
    super::check("movement.js", &vectors);
}
