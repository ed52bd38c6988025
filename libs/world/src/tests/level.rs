use glam::{DQuat, DVec3, Vec3, dvec3};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::geometry::vector;
use crate::{Frame, Problem, Shape, Solid, SolidSpec, World, WorldSpec, parse_world};

pub(super) const LEVEL: &str = "\
apiVersion: nebula.mesh/v1alpha1
kind: World
spec:
  containers:
    - id: hall
      center: [-10, 5, 0]
      size: [20, 10, 20]
      content: levels/hall
      geometry: [{center: [0, -4, 5], radius: 1}]
      entities:
        - {sceneId: 7, name: door, prefab: Door, position: [9, -4, 0], properties: {locked: \"yes\"}}
        - {sceneId: 3, name: frame, prefab: Frame, position: [9, -4, 1]}
        - {sceneId: 9, name: sign, prefab: Sign, position: [9, -2, 1]}
        - {sceneId: 4294967295, name: crate, prefab: Crate, position: [0, -4, 0]}
      triggers: [{name: sensor, center: [8, -4, 0], size: [4, 2, 2]}]
      links: [{name: ledge, from: [0, -5, 0], to: [10, -5, 0]}]
    - {id: yard, center: [10, 5, 0], size: [20, 10, 20]}
  geometry: [{center: [0, 2, 8], size: [1, 4, 4]}]
  joints:
    - {between: [sign, door]}
    - {between: [door, frame]}
";

#[test]
fn a_level_is_resolved_into_world_space() {
    let world = World::new(&parse_world(LEVEL).unwrap()).unwrap();
    let hall = &world.containers()[0];
    assert_eq!(hall.content.as_deref(), Some("levels/hall"));
    assert_eq!(hall.placed[0].frame.origin, dvec3(-1.0, 1.0, 0.0));
    assert_eq!(hall.placed[0].properties["locked"], "yes");
    assert_eq!(hall.placed.iter().map(|entity| entity.group).collect::<Vec<_>>(), [3, 3, 3, 0]);
    assert_eq!(hall.links[0].to, DVec3::ZERO);
    assert_eq!(world.cast(dvec3(-10.0, 1.0, 0.0), DVec3::Z, 50.0), Some(4.0));
    assert_eq!(world.cast(dvec3(-10.0, 1.0, 8.0), DVec3::X, 50.0), Some(9.5));
    assert_eq!(world.cast(dvec3(-10.0, 1.0, 8.0), DVec3::X, 9.0), None);
}

#[test]
fn each_mistake_in_a_level_gets_its_line_and_container() {
    let cases = [
        (
            "[9, -4, 1]",
            "[11, -4, 1]",
            "world:21: the joint between \"door\" in \"hall\" and \"frame\" in \"yard\"",
        ),
        ("sceneId: 3,", "sceneId: 7,", "world:12: `sceneId` 7 already belongs to \"door\""),
        ("sceneId: 3,", "sceneId: 0,", "world:12: `sceneId` of \"frame\" is 0"),
        (
            "sceneId: 3,",
            "scene_id: 3,",
            "world:12: unknown key `scene_id`; did you mean `sceneId`? (in the container \"hall\")",
        ),
        ("name: crate", "name: door", "world:14: the name \"door\" is used twice"),
        ("[sign, door]", "[sing, door]", "world:20: a joint names \"sing\""),
        ("[sign, door]", "[door, door]", "world:20: a joint is between \"door\" and itself"),
        ("radius: 1}", "radius: 1, height: 1}", "world:9: give a solid either"),
        ("size: [1, 4, 4]", "size: [1, 0, 4]", "world:18: `size`"),
        ("name: ledge,", "name: ledge, crosses: [yrad],", "world:16: \"ledge\" crosses \"yrad\""),
        ("\"yes\"", "\"y\\0\"", "world:11: text in `properties`"),
    ];
    for (from, to, expected) in cases {
        let error = parse_world(&LEVEL.replace(from, to)).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn a_live_level_can_be_edited_but_a_scene_id_keeps_its_prefab() {
    let live = parse_world(LEVEL).unwrap();
    let edited = |from, to| parse_world(&LEVEL.replace(from, to)).unwrap().check_follows(&live);
    assert_eq!(edited("radius: 1", "radius: 2"), Ok(()));
    assert_eq!(edited("4294967295, name: crate, prefab: Crate", "5, name: crate, prefab: Barrel"), Ok(()));
    let changed = Problem::ChangedPrefab { scene_id: u32::MAX, prefab: "Crate".into() };
    assert_eq!(edited("prefab: Crate", "prefab: Barrel").unwrap_err().problem, changed);
}

#[test]
fn a_millimetre_survives_ten_thousand_kilometres_out() {
    let mut spec = WorldSpec::grid(2, 100.0);
    spec.containers[0].center = [1e7, -1e7, 1e7];
    spec.containers[0].rotation = Some([10.0, 33.0, -70.0]);
    spec.containers[1].parent = Some(spec.containers[0].id.clone());
    spec.containers[1].center = [20.0, 0.0, 3.0];
    spec.containers[1].size = [10.0; 3];
    spec.containers[1].rotation = Some([0.0, 45.0, 0.0]);
    let world = World::new(&spec).unwrap();
    let frame = world.containers()[1].frame;
    for (x, container) in [(4.999, 1), (5.001, 0)] {
        let local = Vec3::new(x, 1.234, -2.345);
        assert_eq!(world.container_at(frame.to_world(local)), container);
        assert!(frame.to_local(frame.to_world(local)).abs_diff_eq(local, 1e-5));
    }
    let outer = world.containers()[0].frame;
    assert!(frame.relative_to(&outer).origin.abs_diff_eq(dvec3(20.0, 0.0, 3.0), 1e-6));
}

/// Steps along the ray by the distance to the surface, which needs none of the casting code.
fn march(solid: &Solid, origin: DVec3, direction: DVec3) -> Option<f64> {
    let mut travelled = 0.0;
    while travelled < 100.0 {
        match solid.distance(origin + direction * travelled) {
            ..1e-9 => return Some(travelled),
            distance => travelled += distance,
        }
    }
    None
}

#[test]
fn casts_distances_and_bounds_agree() {
    let mut random = Pcg64::seed_from_u64(4);
    let mut hits = 0;
    for _ in 0..3000 {
        let size = vector(&mut random, 0.5, 6.0).as_vec3();
        let shapes =
            [Shape::cuboid(size), Shape::sphere(size.x), Shape::capsule(size.y + size.x, size.x / 2.0)];
        let shape = shapes[random.random_range(0..3)].at(vector(&mut random, -1.0, 1.0).as_vec3());
        let rotation = DQuat::from_scaled_axis(vector(&mut random, -2.0, 2.0));
        let solid = shape.placed(&Frame { origin: DVec3::ZERO, rotation });
        let origin = vector(&mut random, -8.0, 8.0);
        let direction = (vector(&mut random, -3.0, 3.0) - origin).normalize();

        let (cast, marched) = (solid.cast(origin, direction, 100.0), march(&solid, origin, direction));
        assert!(
            (cast.unwrap_or(-1.0) - marched.unwrap_or(-1.0)).abs() < 1e-4,
            "{solid:?}: {cast:?} {marched:?}"
        );
        hits += usize::from(cast.is_some());

        let (closest, (min, max)) = (solid.closest(origin), solid.bounds());
        assert!((closest.distance(origin) - solid.distance(origin).max(0.0)).abs() < 1e-9);
        assert!(closest.clamp(min, max).abs_diff_eq(closest, 1e-9));
        assert!(closest.length() <= f64::from(shape.reach()) + 1e-5);
    }
    assert!((1000..2900).contains(&hits), "{hits}");
}

#[test]
fn a_cast_finds_the_nearest_of_many_solids() {
    let mut random = Pcg64::seed_from_u64(5);
    let mut spec = WorldSpec::grid(1, 100.0);
    spec.geometry.resize_with(200, || SolidSpec {
        center: vector(&mut random, -40.0, 40.0).into(),
        size: Some(vector(&mut random, 1.0, 10.0).into()),
        rotation: Some(vector(&mut random, -90.0, 90.0).into()),
        ..SolidSpec::default()
    });
    let world = World::new(&spec).unwrap();
    let mut solids = Vec::new();
    world.solids(DVec3::NEG_INFINITY, DVec3::INFINITY, |_, solid| solids.push(*solid));
    assert_eq!(solids.len(), 200);
    for _ in 0..300 {
        let (origin, direction) =
            (vector(&mut random, -40.0, 40.0), vector(&mut random, -1.0, 1.0).normalize());
        let nearest = solids.iter().filter_map(|solid| solid.cast(origin, direction, 60.0)).reduce(f64::min);
        assert_eq!(world.cast(origin, direction, 60.0), nearest);
    }
}
