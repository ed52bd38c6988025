//! The dashboard, in Chromium.

use nebula_e2e::dev::{Dev, row};
use nebula_e2e::{Run, eventually, node};
use serde_json::json;

/// `dashboard.js` knows it.
const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[test]
fn the_dashboard_shows_and_steers_a_mesh() {
    let mut world = row(2);
    let room = json!({"id": MARKUP, "center": [0, 5, 0], "size": [20, 10, 20], "spawn": true});
    world.scope_templates = vec![serde_json::from_value(json!({"id": "match", "parts": [room]})).unwrap()];
    let mesh = Dev::start(&world, json!({"replicas": 2, "warm": 1}), |dev| {
        dev.env("ARENA_NPCS", "3");
    });
    mesh.settled(2, 1);
    let link = eventually("the link", || {
        let log = mesh.process.stdout() + &mesh.process.stderr();
        log.split_whitespace()
            .find(|word| word.contains("/#token="))
            .map(String::from)
            .ok_or("none is printed")
    });
    if let Err(output) = node("dashboard.js").arg(mesh.data_dir()).attempt_with(&link) {
        panic!("{output}");
    }
}
