use glam::{DMat4, DQuat, DVec3};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::{Value, json};

use super::geometry::vector;
use crate::{Import, World};

const SECRET: &str = "s3cret";

fn xyz(vector: DVec3) -> Value {
    json!({"x": vector.x, "y": vector.y, "z": vector.z})
}

fn export() -> Value {
    json!({
        "Version": 1,
        "Config": {"MeshToken": SECRET, "WorkerCount": 4},
        "Env": {"KEY": SECRET},
        "Partitioned": true,
        "World": {"WorldName": "Isles", "Cells": [{"Coord": {"x": -1}, "SceneName": "West"}]},
        "Containers": [
            {
                "ContainerId": "west", "Index": 0, "IsCell": true, "Cell": {"x": -1, "y": 0, "z": 0},
                "Size": xyz(DVec3::splat(64.0)), "transform": {"position": {"x": -64}}, "Hint": null,
            },
            {
                "containerid": "cave", "INDEX": 1, "Cell": {"x": -1}, "Hint": {"Dedicated": true},
                "Size": {"x": 0.30000001192092896, "y": 4, "z": 8},
                "transform": {"position": {"x": -70}, "rotation": {"y": 0.7071068286895752, "w": 0.7071067690849304}},
            },
        ],
    })
}

fn import(export: &Value) -> Result<Import, String> {
    Import::parse("f", export.to_string().as_bytes()).map_err(|error| error.to_string())
}

#[test]
fn an_export_keeps_its_order_scenes_and_hints_however_it_was_saved() {
    let clean = import(&export()).unwrap();
    let expected = json!([
        {"id": "west", "center": [-64.0, 0.0, 0.0], "size": [64.0, 64.0, 64.0], "content": "West"},
        {"id": "cave", "center": [-70.0, 0.0, 0.0], "size": [0.3, 4.0, 8.0], "rotation": [0.0, 90.0, 0.0]},
    ]);
    assert_eq!(json!(clean.world.containers), expected);
    assert_eq!((clean.name.as_deref(), &clean.dedicated[..]), (Some("Isles"), &["cave".to_owned()][..]));
    assert_eq!((clean.warnings.len(), clean.world.review()), (0, vec![]));

    let windows = format!("\u{feff}{:#}", export()).replace('\n', "\r\n");
    for file in [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        assert_eq!(Import::parse("f", &file).unwrap(), clean);
    }
}

#[test]
fn the_matrix_wins_and_every_corner_lands_where_unity_has_it() {
    let mut random = Pcg64::seed_from_u64(6);
    for _ in 0..200 {
        let mirror = vector(&mut random, -1.0, 1.0).signum();
        let matrix = DMat4::from_scale_rotation_translation(
            vector(&mut random, 0.5, 3.0) * mirror,
            DQuat::from_scaled_axis(vector(&mut random, -2.0, 2.0)),
            vector(&mut random, -1e4, 1e4),
        );
        let (center, size) = (vector(&mut random, -5.0, 5.0), vector(&mut random, 1.0, 30.0));
        let transform = json!({"position": {"x": 5}, "Matrix": matrix.transpose().to_cols_array()});
        let container =
            json!({"ContainerId": "c", "Center": xyz(center), "Size": xyz(size), "transform": transform});
        let import = import(&json!({"Version": 1, "Containers": [container]})).unwrap();
        assert!(import.warnings[0].contains("is scaled"));

        let world = World::new(&import.world).unwrap();
        let ours = &world.containers()[0];
        let corner = matrix.transform_point3(center + size * 0.5 * vector(&mut random, -1.0, 1.0).signum());
        assert!(ours.frame.to_local_exact(corner).abs().abs_diff_eq(ours.size * 0.5, 1e-3));
    }
}

#[test]
fn a_bad_export_is_refused_with_its_cause() {
    let cases = [
        ("/Version", json!(2), "`Version` is 2"),
        ("/Containers", json!([]), "no `Containers`"),
        ("/Containers/0/Index", json!(1), "\"west\" has `Index` 1 but is at position 0"),
        ("/Containers/1/containerid", json!("west"), "\"west\" is used twice"),
        ("/Containers/0/transform", json!({"Matrix": [1, 0]}), "2 numbers instead of 16"),
        ("/Containers/0/Size", json!("big"), "`containers[0].size`"),
        ("/Containers/0/Size", json!({"x": 1}), "greater than 0"),
    ];
    for (pointer, value, cause) in cases {
        let mut export = export();
        *export.pointer_mut(pointer).unwrap() = value;
        let error = import(&export).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn no_damage_makes_it_panic_or_repeat_a_secret() {
    let (mut random, text) = (Pcg64::seed_from_u64(7), format!("{:#}", export()));
    let mut refused = 0;
    for _ in 0..2000 {
        let mut file = text.clone().into_bytes();
        let at = random.random_range(0..file.len());
        file[at] = b" -:,[]{}\"09e\xff"[random.random_range(0..13)];
        let outcome = Import::parse("f", &file);
        assert!(!format!("{outcome:?}").contains(SECRET));
        refused += usize::from(outcome.is_err());
    }
    assert!(refused > 500);
}
