//! `nebula-mesh world import`.

use std::path::PathBuf;

use anyhow::Result;
use nebula_operator::object_name;
use nebula_world::{API_VERSION, ContainerSpec, Import};
use serde_json::{Value, json};

use super::print;

#[derive(clap::Args)]
pub struct Args {
    /// The nebula-services.json of a Unity build. Its settings and secrets are not read
    manifest: PathBuf,
    /// Print JSON instead of YAML
    #[arg(long)]
    json: bool,
}

pub fn run(Args { manifest, json }: Args) -> Result<()> {
    let import = Import::read(&manifest)?;
    for warning in &import.warnings {
        eprintln!("{}: warning: {warning}", manifest.display());
    }
    print(&if json { format!("{:#}\n", to_json(&import)) } else { to_yaml(&import) })
}

fn name(import: &Import) -> String {
    import.name.as_deref().map_or("world".into(), |name| object_name(&name.to_lowercase()))
}

fn to_json(import: &Import) -> Value {
    let resource = |kind, name, spec| json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec});
    let world = resource("World", name(import), json!(import.world));
    if import.dedicated.is_empty() {
        return world;
    }
    let lease = |id: &String| {
        resource("ContainerLease", object_name(id), json!({"container": id, "dedicated": true}))
    };
    let items: Vec<_> = [world].into_iter().chain(import.dedicated.iter().map(lease)).collect();
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

/// A container to a line. Text is quoted as in JSON, so that an id such as `no` stays text.
fn to_yaml(import: &Import) -> String {
    let head = |kind, name| {
        format!("apiVersion: {API_VERSION}\nkind: {kind}\nmetadata: {{name: {}}}\n", json!(name))
    };
    let vector = |[x, y, z]: [f64; 3]| format!("[{x}, {y}, {z}]");
    let mut yaml = head("World", name(import)) + "spec:\n  containers:\n";
    for ContainerSpec { id, center, size, rotation, content, .. } in &import.world.containers {
        yaml += &format!("    - {{id: {}, center: {}, size: {}", json!(id), vector(*center), vector(*size));
        yaml.extend(rotation.map(|angles| format!(", rotation: {}", vector(angles))));
        yaml.extend(content.as_ref().map(|content| format!(", content: {}", json!(content))));
        yaml += "}\n";
    }
    for id in &import.dedicated {
        let head = head("ContainerLease", object_name(id));
        yaml += &format!("---\n{head}spec: {{container: {}, dedicated: true}}\n", json!(id));
    }
    yaml
}

#[cfg(test)]
mod tests {
    use nebula_operator::Desired;
    use nebula_world::{Manifest, WorldSpec};

    use super::*;

    #[test]
    fn both_forms_read_back_as_what_was_imported() {
        let mut world = WorldSpec::grid(2, 0.3);
        world.containers.iter_mut().for_each(|container| container.spawn = false);
        world.containers[0].id = "no".into();
        world.containers[1].id = "Hall: {\"east\"}".into();
        world.containers[2].rotation = Some([0.0, -37.5, 0.0]);
        world.containers[3].content = Some("Scenes/Cell 1".into());
        let dedicated = vec![world.containers[1].id.clone()];
        let import = Import { name: Some("My World".into()), world, dedicated, warnings: Vec::new() };
        for text in [to_yaml(&import), to_json(&import).to_string()] {
            let desired = Desired::from_manifest(&Manifest::parse("f", text.into()).unwrap()).unwrap();
            assert_eq!(desired.world.as_ref(), Some(&import.world));
            assert!(desired.leases[&import.dedicated[0]].dedicated);
        }
    }
}
