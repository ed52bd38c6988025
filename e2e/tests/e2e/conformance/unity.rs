//! A manifest that a Unity build exported.

use nebula_e2e::{Run, nebula_mesh, required};
use serde_json::{Value, json};

#[test]
fn an_export_is_imported_in_its_own_order_and_passes_the_validator() {
    let manifest = required("E2E_UNITY_MANIFEST", "the path of unity-world.json");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, nebula_mesh(&["world", "import", &manifest]).succeeds()).unwrap();

    let report = nebula_mesh(&["world", "validate", "--strict", "--json"]).arg(file.path()).succeeds();
    let report: Value = serde_json::from_str(&report).unwrap();
    let expected = json!([
        {"id": "z-first", "center": [200.0, 0.0, 0.0], "size": [100.0, 100.0, 100.0]},
        {"id": "a-second", "center": [210.0, 0.0, 0.0], "size": [10.0, 10.0, 10.0]},
    ]);
    assert_eq!((&report["containers"], &report["findings"]), (&expected, &json!([])));
}
