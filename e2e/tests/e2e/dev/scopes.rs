//! A matchmaker's scopes, on real processes.

use nebula_e2e::dev::{Dev, row};
use nebula_e2e::{Run, nebula_mesh, until};
use serde_json::{Value, json};

#[test]
fn a_matchmaker_activates_scopes_that_move_and_retire() {
    let room = json!({"id": "room", "center": [0, 5, 0], "size": [20, 10, 20], "spawn": true});
    let templates = json!([
        {"id": "match", "retireAfterSeconds": 0, "parts": [room]},
        {"id": "brief", "retireAfterSeconds": 1, "parts": [room]},
    ]);
    let mut world = row(1);
    world.scope_templates = serde_json::from_value(templates).unwrap();
    let dev = Dev::start(&world, json!({"replicas": 2, "warm": 0}), |_| {});
    let tool = |words: &str| dev.nebula_mesh(&words.split(' ').collect::<Vec<_>>());
    let read =
        |words: &str| tool(&format!("{words} --json")).attempt().map(|it| it.parse::<Value>().unwrap());

    let secret = tool("token create matchmaker --scopes activate").succeeds();
    let manifest: Value = std::fs::read_to_string(dev.data_dir().join("dev.json")).unwrap().parse().unwrap();
    let activate = |key: &str| {
        let mut command =
            nebula_mesh(&["scope", "activate", key, "--url", manifest["controlPlane"].as_str().unwrap()]);
        command.env("NEBULA_MESH_TOKEN", &secret);
        command
    };
    let key = "match/a?b#c/%20é";
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| assert_eq!(activate(key).succeeds(), format!("{key} is active")));
        }
    });
    assert_eq!(read("scope list").unwrap(), json!([{"key": key, "state": "active"}]));
    assert!(activate("match").fails().contains("a scope's key is TEMPLATE/KEY"));
    assert!(activate("mach/1").fails().contains("no scope template \"mach\"; it has brief, match"));

    let owner = || read(&format!("scope show {key}")).map(|scope| scope["leases"][0]["owner"].clone());
    let first = owner().unwrap();
    tool(&format!("drain {}", first.as_str().unwrap())).succeeds();
    until("another owner", owner, |owner| owner.is_string() && *owner != first);

    activate("brief/1").succeeds();
    until("it to retire", || read("scope list brief/"), |scopes| *scopes == json!([]));
    assert!(tool("scope show brief/1").fails().contains("is not active"));
    activate("brief/1").succeeds();
}
