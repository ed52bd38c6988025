//! Worker pods: how they are made, and what their state means.

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use serde_json::{Map, Value, json};

use crate::{Instance, Phase, names};

pub(super) const POOL_LABEL: &str = "nebula.mesh/pool";
pub(super) const REVISION_LABEL: &str = "nebula.mesh/revision";
/// `active` on a worker that holds a lease, and otherwise `spare`.
pub(super) const ROLE_LABEL: &str = "nebula.mesh/role";
const WORKER_CONTAINER: &str = "worker";
const MAX_PROBLEM_LENGTH: usize = 400;

/// A pool's template, merged over the operator's.
pub(super) struct Template {
    merged: Value,
    pub revision: String,
}

impl Template {
    pub fn new(base: &Map<String, Value>, own: &Map<String, Value>) -> Self {
        let mut merged = json!({"metadata": {}, "spec": {"containers": [{"name": WORKER_CONTAINER}]}});
        merge(&mut merged, "", &Value::Object(base.clone()));

        // The game's container is always first, and takes the name that the pool gives it.
        let own = Value::Object(own.clone());
        let containers = own["spec"]["containers"].as_array().map_or(&[][..], Vec::as_slice);
        let game =
            containers.iter().find(|container| container["name"] == WORKER_CONTAINER).or(containers.first());
        if let (Some(game), Some(Value::Object(worker))) = (game, merged.pointer_mut("/spec/containers/0")) {
            worker.insert("name".into(), game["name"].clone());
            // Another program does not take the arena's arguments.
            if game["image"].is_string()
                && repository(&game["image"]) != worker.get("image").and_then(repository)
            {
                worker.retain(|field, _| field != "args" && field != "command");
            }
        }
        merge(&mut merged, "", &own);
        merged.sort_all_objects();
        Self { revision: names::short_hash(merged.to_string().as_bytes()), merged }
    }

    pub fn pod(&self, pool: &str, id: &str, owner: Option<OwnerReference>) -> Value {
        let from_pod = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let mut pod = json!({
            "metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}},
            "spec": {"containers": [{
                "name": self.merged["spec"]["containers"][0]["name"],
                "terminationMessagePolicy": "FallbackToLogsOnError",
            }]},
        });
        merge(&mut pod, "", &self.merged);
        let fixed = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": id,
                "labels": {POOL_LABEL: pool, REVISION_LABEL: self.revision, ROLE_LABEL: "spare"},
                "ownerReferences": Vec::from_iter(owner),
            },
            "spec": {
                "restartPolicy": "Never",
                "containers": [{
                    "name": self.merged["spec"]["containers"][0]["name"],
                    "env": [
                        {"name": "NEBULA_ID", "value": id},
                        {"name": "NEBULA_POOL", "value": pool},
                        from_pod("NEBULA_NODE", "spec.nodeName"),
                        from_pod("NEBULA_ADVERTISE", "status.podIP"),
                    ],
                }],
            },
        });
        merge(&mut pod, "", &fixed);
        pod
    }
}

/// An image without its tag or digest.
fn repository(image: &Value) -> Option<&str> {
    let named = image.as_str()?.split('@').next()?;
    Some(
        named
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .map_or(named, |(repository, _)| repository),
    )
}

/// Objects merge by field, and the lists that Kubernetes keys merge by that key. Other values are replaced.
fn merge(base: &mut Value, field: &str, over: &Value) {
    let key = match field {
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" | "ports" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        _ => None,
    };
    match (base, over, key) {
        // A probe has one handler, so two cannot be merged.
        (Value::Object(base), Value::Object(over), _) if !field.ends_with("Probe") => {
            for (field, value) in over {
                merge(base.entry(field).or_insert(Value::Null), field, value);
            }
        }
        (Value::Array(base), Value::Array(over), Some(key)) => {
            for item in over {
                match base.iter_mut().find(|known| item.get(key).is_some() && known[key] == item[key]) {
                    Some(known) if field.to_lowercase().ends_with("containers") => merge(known, "", item),
                    // A variable or a volume has one source.
                    Some(known) => known.clone_from(item),
                    None => base.push(item.clone()),
                }
            }
        }
        (base, ..) => base.clone_from(over),
    }
}

/// Drops what [`instance`] does not read, to keep the cache small.
pub(super) fn trim(pod: &mut Pod) {
    let game = pod.spec.take().and_then(|spec| spec.containers.into_iter().next());
    let containers = Vec::from_iter(game.map(|game| Container { name: game.name, ..Container::default() }));
    pod.spec = Some(PodSpec { containers, ..PodSpec::default() });
}

pub(super) fn instance(pod: &Pod) -> Instance {
    let status = pod.status.as_ref();
    let containers = || status.into_iter().flat_map(|status| status.container_statuses.iter().flatten());
    let init_containers =
        status.into_iter().flat_map(|status| status.init_container_statuses.iter().flatten());
    let game_name = pod.spec.as_ref().and_then(|spec| spec.containers.first()).map(|game| &game.name);
    let game = containers()
        .find(|container| Some(&container.name) == game_name)
        .and_then(|game| game.state.as_ref());

    // A sidecar can keep a pod running after the game has ended.
    let ended = game.is_some_and(|game| game.terminated.is_some())
        || status.is_some_and(|status| matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")));
    let phase = match game {
        _ if pod.metadata.deletion_timestamp.is_some() => Phase::Stopping,
        _ if ended => Phase::Exited,
        Some(game) if game.running.is_some() => Phase::Running,
        _ => Phase::Pending,
    };

    let conditions = status.into_iter().flat_map(|status| status.conditions.iter().flatten());
    let unschedulable =
        conditions.filter(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
    let problem = (status.and_then(|status| status.message.clone()))
        .or_else(|| init_containers.chain(containers()).find_map(container_problem))
        .or_else(|| unschedulable.filter_map(|condition| condition.message.clone()).next())
        .filter(|_| phase != Phase::Running)
        .map(|problem| problem.chars().take(MAX_PROBLEM_LENGTH).collect());

    let label = |key: &str| pod.labels().get(key).cloned().unwrap_or_default();
    Instance { id: pod.name_any(), pool: label(POOL_LABEL), revision: label(REVISION_LABEL), phase, problem }
}

fn container_problem(container: &ContainerStatus) -> Option<String> {
    let (name, state) = (&container.name, container.state.as_ref()?);
    if let Some(end) = state.terminated.as_ref().filter(|end| end.exit_code != 0) {
        let last_line =
            end.message.as_deref().and_then(|message| message.lines().rfind(|line| !line.trim().is_empty()));
        let cause = last_line.or(end.reason.as_deref()).unwrap_or_default();
        return Some(format!("the container {name} exited with {}: {cause}", end.exit_code));
    }
    let waiting = state.waiting.as_ref()?;
    match waiting.reason.as_deref()? {
        "ContainerCreating" | "PodInitializing" => None,
        // The kubelet alternates between these, and the status should not.
        "ErrImagePull" | "ImagePullBackOff" => {
            Some(format!("the image {} cannot be pulled", container.image))
        }
        reason => Some(format!("{reason}: {}", waiting.message.as_deref().unwrap_or(name))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(own: Value) -> Template {
        let base = json!({
            "metadata": {"labels": {"app.kubernetes.io/component": "worker"}},
            "spec": {"containers": [{
                "name": "worker",
                "image": "registry:5000/mesh:1",
                "args": ["arena"],
                "env": [{"name": "NEBULA_URL", "value": "http://cp"}, {"name": "A", "valueFrom": {}}],
            }]},
        });
        Template::new(base.as_object().unwrap(), own.as_object().unwrap())
    }

    #[test]
    fn a_pool_changes_only_what_it_names() {
        let own = json!({"spec": {"restartPolicy": "Always", "containers": [
            {"name": "proxy", "image": "proxy"},
            {"name": "worker", "image": "registry:5000/mesh:2", "env": [{"name": "A", "value": "1"}]},
        ]}});
        let pod = template(own).pod("default", "default-x", None);
        let game = &pod["spec"]["containers"][0];
        assert_eq!((&game["image"], &game["args"]), (&json!("registry:5000/mesh:2"), &json!(["arena"])));
        assert_eq!(game["env"][0]["value"], "http://cp");
        assert_eq!(game["env"][1], json!({"name": "A", "value": "1"}));
        assert_eq!(game["env"][2], json!({"name": "NEBULA_ID", "value": "default-x"}));
        assert_eq!(pod["spec"]["containers"][1], json!({"name": "proxy", "image": "proxy"}));
        assert_eq!(pod["spec"]["restartPolicy"], "Never");
        assert_eq!(pod["metadata"]["labels"]["app.kubernetes.io/component"], "worker");
    }

    #[test]
    fn another_game_gets_the_mesh_settings_without_the_arena_arguments() {
        let pod = template(json!({"spec": {"containers": [{"name": "game", "image": "mine:7"}]}}))
            .pod("p", "p-x", None);
        let [game] = pod["spec"]["containers"].as_array().unwrap().as_slice() else { panic!("{pod}") };
        assert_eq!((&game["name"], &game["args"]), (&json!("game"), &Value::Null));
        assert_eq!(game["env"][0]["name"], "NEBULA_URL");
    }

    #[test]
    fn the_revision_follows_the_merged_template() {
        let revision = |own| template(own).revision;
        assert_eq!(revision(json!({})), revision(json!({"spec": {"containers": [{"name": "worker"}]}})));
        assert_ne!(revision(json!({})), revision(json!({"metadata": {"labels": {"a": "b"}}})));
    }

    #[test]
    fn nonsense_is_left_for_the_api_server_to_refuse() {
        for containers in [json!(7), json!([7]), json!([]), json!(null), json!([{"env": {"a": 1}}])] {
            let pod = template(json!({"spec": {"containers": containers}})).pod("p", "p-x", None);
            assert_eq!(pod["metadata"]["name"], "p-x");
        }
    }

    #[test]
    fn a_pod_ends_with_its_game_whatever_its_sidecars_do() {
        let status = |name, state| json!({"name": name, "image": "i", "imageID": "", "ready": false, "restartCount": 0, "state": state});
        let pod = json!({
            "spec": {"containers": [{"name": "worker"}, {"name": "proxy"}]},
            "status": {"phase": "Running", "containerStatuses": [
                status("proxy", json!({"running": {}})),
                status("worker", json!({"terminated": {"exitCode": 1, "message": "starting\nerror: no map\n"}})),
            ]},
        });
        let seen = instance(&serde_json::from_value(pod).unwrap());
        assert_eq!(seen.phase, Phase::Exited);
        assert_eq!(seen.problem.unwrap(), "the container worker exited with 1: error: no map");
    }
}
