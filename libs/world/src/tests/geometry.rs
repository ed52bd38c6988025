use glam::{DVec3, Vec3, dvec3};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::STATION;
use crate::{ContainerSpec, World, WorldSpec, parse_world};

fn station() -> World {
    World::new(&parse_world(STATION).unwrap()).unwrap()
}

pub(super) fn vector(random: &mut Pcg64, low: f64, high: f64) -> DVec3 {
    DVec3::from_array([(); 3].map(|()| random.random_range(low..high)))
}

/// Boxes that overlap, nest, turn and leave gaps.
fn jumble(random: &mut Pcg64) -> World {
    let containers = (0..random.random_range(2..30)).map(|at| ContainerSpec {
        id: at.to_string(),
        parent: (at > 0 && random.random_bool(0.3)).then(|| random.random_range(0..at).to_string()),
        center: vector(random, -30.0, 30.0).into(),
        size: vector(random, 1.0, 40.0).into(),
        rotation: random.random_bool(0.3).then(|| vector(random, -180.0, 180.0).into()),
        ..ContainerSpec::default()
    });
    World::new(&WorldSpec { containers: containers.collect(), ..WorldSpec::default() }).unwrap()
}

#[test]
fn a_point_belongs_to_the_deepest_container_or_else_the_nearest() {
    let world = station();
    let at = |x, y, z| world.containers()[usize::from(world.container_at(dvec3(x, y, z)))].id.as_str();
    assert_eq!(at(-38.0, 1.0, 12.0), "office");
    assert_eq!(at(-26.0, 1.0, 0.0), "hangar");
    assert_eq!(at(5.9, 1.0, 0.0), "airlock");
    assert_eq!(at(500.0, 90.0, 0.0), "plaza");
}

#[test]
fn neighbours_touch_or_nest() {
    let neighbours: Vec<_> =
        station().containers().iter().map(|container| container.neighbours.clone()).collect();
    assert_eq!(neighbours, [vec![1, 2], vec![0], vec![0, 3], vec![2]]);
}

#[test]
fn a_child_turns_with_its_parent() {
    let text = STATION.replace("spawn: true", "rotation: [0, 90, 0]");
    let world = World::new(&parse_world(&text).unwrap()).unwrap();
    let office = &world.containers()[1].frame;
    assert!(office.origin.abs_diff_eq(dvec3(-14.0, 2.0, 12.0), 1e-9));
    assert!(office.to_world(Vec3::Z).abs_diff_eq(dvec3(-13.0, 2.0, 12.0), 1e-9));
    assert!(office.to_local(dvec3(-13.0, 2.0, 12.0)).abs_diff_eq(Vec3::Z, 1e-6));
}

#[test]
fn standing_on_the_floor_does_not_use_up_clearance() {
    let world = station();
    assert!(world.clearance(3, dvec3(26.0, 0.9, 0.0)) > 10.0);
    let lone = World::new(&WorldSpec::grid(1, 10.0)).unwrap();
    assert_eq!(lone.clearance(0, DVec3::ZERO), f64::INFINITY);
}

#[test]
fn the_index_agrees_with_a_full_scan() {
    let mut random = Pcg64::seed_from_u64(2);
    for _ in 0..100 {
        let world = jumble(&mut random);
        let all = || world.containers().iter().zip(0u16..);
        for _ in 0..50 {
            let point = vector(&mut random, -60.0, 60.0);
            let key = |c: &crate::Container| (c.distance(point).max(0.0), !c.depth, c.size.element_product());
            let expected = all().min_by(|a, b| key(a.0).partial_cmp(&key(b.0)).unwrap()).unwrap().1;
            assert_eq!(world.container_at(point), expected);

            let (min, max) = (point.with_y(f64::NEG_INFINITY), (point + 9.0).with_y(f64::INFINITY));
            let mut found = Vec::new();
            world.overlapping(min, max, |container| found.push(container));
            found.sort_unstable();
            let meets = |(low, high): (DVec3, DVec3)| low.cmple(max).all() && high.cmpge(min).all();
            assert_eq!(found, all().filter(|(c, _)| meets(c.bounds())).map(|(_, at)| at).collect::<Vec<_>>());
        }
    }
}

#[test]
fn no_step_within_the_clearance_changes_container() {
    let mut random = Pcg64::seed_from_u64(3);
    for _ in 0..100 {
        let world = jumble(&mut random);
        for _ in 0..50 {
            let point = vector(&mut random, -50.0, 50.0);
            let current = world.container_at(point);
            let clearance = world.clearance(current, point);
            for _ in 0..10 {
                let step = vector(&mut random, -1.0, 1.0).normalize() * clearance * 0.999;
                assert_eq!(world.container_at(point + step), current);
            }
            let other = (current + 1) % world.containers().len() as u16;
            assert!(clearance >= 0.0 && world.clearance(other, point) <= 0.0);
        }
    }
}
