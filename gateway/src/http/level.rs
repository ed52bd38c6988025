//! `GET /nebula/world`: the static containers and the level's geometry. The protocol does not carry them, as a
//! native client is built with them.

use std::sync::{Arc, OnceLock};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use nebula_wire::glam::DVec3;
use nebula_world::{Container, Form, Frame, Solid, World};
use serde_json::{Map, Value, json};
use tokio::sync::watch;

use super::Site;

struct Published {
    world: Arc<World>,
    /// Made at the first request.
    json: OnceLock<Bytes>,
}

#[derive(Default)]
pub struct Level(watch::Sender<Option<Arc<Published>>>);

impl Level {
    pub fn publish(&self, world: &Arc<World>) {
        if self.0.borrow().as_ref().is_none_or(|held| !Arc::ptr_eq(&held.world, world)) {
            self.0.send_replace(Some(Arc::new(Published { world: world.clone(), json: OnceLock::new() })));
        }
    }
}

pub(super) async fn handle(State(site): State<Arc<Site>>) -> Response {
    let Some(published) = site.level.0.borrow().clone() else {
        return (StatusCode::SERVICE_UNAVAILABLE, "the mesh has no world yet\n").into_response();
    };
    // A large world takes a while, and this thread also carries the heartbeats.
    let render = move || published.json.get_or_init(|| describe(&published.world).to_string().into()).clone();
    let json = tokio::task::spawn_blocking(render).await.expect("describing a world cannot fail");
    ([(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-cache")], json).into_response()
}

fn describe(world: &World) -> Value {
    let mut solids = Vec::new();
    world.solids(DVec3::NEG_INFINITY, DVec3::INFINITY, |_, solid| solids.push(describe_solid(solid)));
    let containers: Vec<_> = world.containers().iter().map(describe_container).collect();
    let templates: Map<_, _> = world.templates().map(|(id, level)| (id.into(), describe(level))).collect();
    json!({"containers": containers, "solids": solids, "templates": templates})
}

fn describe_container(container: &Container) -> Value {
    let Container { id, frame, size, seam, .. } = container;
    placed(frame, json!({"id": id, "size": size.to_array(), "isSeam": seam.is_some()}))
}

/// Every form is a box, grown by a radius.
fn describe_solid(solid: &Solid) -> Value {
    let (size, radius) = match solid.form {
        Form::Box { size } => (size.to_array(), 0.0),
        Form::Sphere { radius } => ([0.0; 3], radius),
        Form::Capsule { height, radius } => ([0.0, (height - 2.0 * radius).max(0.0), 0.0], radius),
    };
    placed(&solid.frame, json!({"size": size, "radius": radius}))
}

fn placed(frame: &Frame, mut thing: Value) -> Value {
    thing["position"] = json!(frame.origin.to_array());
    thing["rotation"] = json!(frame.rotation.to_array());
    thing
}
