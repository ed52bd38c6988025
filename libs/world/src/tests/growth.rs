//! What the validator says of templates, landscapes and portals.

use serde_json::{Value, json};

use crate::WorldSpec;

/// A hall with a portal into a cave, after `edit`.
fn world(edit: impl FnOnce(&mut Value)) -> WorldSpec {
    let portal = json!({"id": "gate", "center": [0, 0, 10], "size": [4, 4], "to": {"template": "cave", "center": [0, 5, -10]}});
    let mut world = json!({
        "containers": [{"id": "hall", "center": [0, 5, 0], "size": [20, 10, 20], "portals": [portal]}],
        "scopeTemplates": [{"id": "cave", "parts": [
            {"id": "mouth", "center": [0, 5, 0], "size": [20, 10, 20], "entities": [
                {"name": "chest", "prefab": "Chest", "sceneId": 1, "position": [0, 0, 0]},
            ]},
            {"id": "depths", "center": [20, 5, 0], "size": [20, 10, 20]},
        ]}],
    });
    edit(&mut world);
    serde_json::from_value(world).unwrap()
}

fn set(pointer: &str, value: Value) -> WorldSpec {
    let (parent, field) = pointer.rsplit_once('/').unwrap();
    world(|world| world.pointer_mut(parent).unwrap()[field] = value)
}

fn findings(spec: &WorldSpec) -> Vec<String> {
    let serious = spec.review().into_iter().filter(|finding| finding.severity != crate::Severity::Note);
    serious
        .map(|finding| format!("{} {}", finding.reason, finding.field.trim_start_matches("spec.")))
        .collect()
}

#[test]
fn each_mistake_is_found_at_its_field() {
    assert_eq!(findings(&world(|_| {})), [""; 0]);
    let wall = json!([{"center": [0, 5, -10], "size": [20, 10, 1]}]);
    for (pointer, value, finding) in [
        ("/containers/0/portals/0/to/template", json!("cove"), "Invalid containers.0.portals.0.to.template"),
        ("/containers/0/portals/0/to/scope", json!(""), "Invalid containers.0.portals.0.to"),
        ("/containers/0/portals/0/size", json!([0, 4]), "Invalid containers.0.portals.0.size"),
        ("/scopeTemplates/0/id", json!("a/b"), "Invalid scopeTemplates.0.id"),
        ("/scopeTemplates/0/parts/1/parent", json!("hall"), "Invalid scopeTemplates.0.parts.1.parent"),
        ("/scopeTemplates/0/parts/1/rotation", json!([0, 9, 0]), "Invalid scopeTemplates.0.parts.1.rotation"),
        ("/landscape", json!({"chunkSize": 1}), "Invalid landscape.chunkSize"),
        ("/containers/0/portals/0/center", json!([0, 0, 30]), "Misplaced containers.0.portals.0.center"),
        (
            "/containers/0/portals/0/rotation",
            json!([0, 180, 0]),
            "PortalBlocked containers.0.portals.0.center",
        ),
        (
            "/containers/0/portals/0/to/rotation",
            json!([0, 180, 0]),
            "PortalBlocked containers.0.portals.0.to.center",
        ),
        ("/scopeTemplates/0/geometry", wall, "PortalBlocked containers.0.portals.0.to.center"),
        ("/scopeTemplates/0/retireAfterSeconds", json!(0), "NeverRetires containers.0.portals.0.to.template"),
        (
            "/landscape",
            json!({"chunkSize": 64, "retireAfterSeconds": 0}),
            "NeverRetires landscape.retireAfterSeconds",
        ),
        ("/scopeTemplates/0/parts/1/center", json!([22, 5, 0]), "Gap scopeTemplates.0.parts.0.size"),
    ] {
        assert_eq!(findings(&set(pointer, value)), [finding]);
    }
}

#[test]
fn a_landscape_fills_gaps() {
    let apart = world(|world| {
        world["scopeTemplates"][0]["parts"][1]["center"] = json!([200, 5, 0]);
        world["scopeTemplates"][0]["landscape"] = json!({"chunkSize": 64});
    });
    assert_eq!(findings(&apart), [""; 0]);
}

#[test]
fn an_edit_keeps_what_saved_entities_depend_on() {
    let path = |new: WorldSpec, live: WorldSpec| new.check_follows(&live).unwrap_err().path;
    let [small, large] = [64, 128].map(|size| set("/landscape", json!({"chunkSize": size})));
    assert_eq!(small.check_follows(&world(|_| {})), Ok(()));
    assert_eq!(path(large, small), "landscape.chunkSize");
    let barrel = set("/scopeTemplates/0/parts/0/entities/0/prefab", json!("Barrel"));
    assert_eq!(path(barrel, world(|_| {})), "scopeTemplates.0.parts.0.entities.0.prefab");
}
