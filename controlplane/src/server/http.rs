//! The routes under `/v1`, all of which need a token, and the dashboard at the root.

mod access;
mod backend;
mod dashboard;
mod saved;
mod scopes;

use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Path, State, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::http::header::CONNECTION;
use axum::middleware;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use nebula_api::backend::Scope;
use nebula_api::{
    DrainRequest, ErrorBody, KNOWN_VERSIONS_HEADER, LeaseRow, MoveRequest, STREAM_PATH, SavedEntity, Status,
};
use nebula_auth::Keyring;
use nebula_wire::Now;
use tokio::sync::{mpsc, oneshot, watch};

use super::leader::Input;
use super::{Route, stream};
use crate::archive::{Done, Job};
use crate::ledger::{Ledger, Refusal};

const MAX_BODY: usize = 16 << 10;
/// A sender repeats what is refused, so this holds the most that a worker can have to say: its whole buffer of saves,
/// or the transfers that it sent to a dead worker, in Base64.
const MAX_MESSAGE: usize = 128 << 20;
/// The default of 128 KiB is zeroed before every read, and held for each of hundreds of streams.
const READ_BUFFER: usize = 8 << 10;

type Routes = State<watch::Receiver<Route>>;

pub fn router(route: watch::Receiver<Route>, token: watch::Receiver<Keyring>) -> Router {
    Router::new()
        .route(STREAM_PATH, get(open_stream))
        .merge(backend::token_routes())
        .route_layer(middleware::from_fn(access::mesh_only))
        .route("/v1/status", get(status))
        .route("/v1/saved/{address}", get(saved::export).delete(saved::erase))
        .route("/v1/leases/{container}", get(lease))
        .merge(backend::scoped_routes())
        .route("/v1/move", post(move_container))
        .route("/v1/drain", post(drain))
        .merge(scopes::routes())
        .merge(dashboard::routes())
        .fallback(|| async { Failure(StatusCode::NOT_FOUND, "there is no such route".to_owned()) })
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(middleware::from_fn_with_state((route.clone(), token), access::identify))
        .merge(dashboard::files())
        .with_state(route)
}

async fn status(route: Routes, caller: access::Caller) -> Result<Json<Status>, Failure> {
    caller.require(Scope::Read)?;
    call(route, |ledger| ledger.status()).await.map(Json)
}

async fn lease(
    route: Routes,
    caller: access::Caller,
    container: Result<Path<String>, PathRejection>,
) -> Result<Json<LeaseRow>, Failure> {
    caller.require(Scope::Read)?;
    let Path(container) = container?;
    Ok(Json(call(route, move |ledger| ledger.lease(&container)).await??))
}

async fn move_container(
    route: Routes,
    caller: access::Caller,
    body: Result<Json<MoveRequest>, JsonRejection>,
) -> Result<StatusCode, Failure> {
    caller.require(Scope::Operate)?;
    let Json(MoveRequest { container, worker }) = body?;
    let what = format!("{container} to {worker}");
    call(route, move |ledger| ledger.move_container(&container, &worker)).await??;
    backend::audit(&caller, "moved a container", &what);
    Ok(StatusCode::ACCEPTED)
}

async fn drain(
    route: Routes,
    caller: access::Caller,
    body: Result<Json<DrainRequest>, JsonRejection>,
) -> Result<StatusCode, Failure> {
    caller.require(Scope::Operate)?;
    let Json(DrainRequest { id }) = body?;
    let what = id.clone();
    call(route, move |ledger| ledger.drain(&id)).await??;
    backend::audit(&caller, "began a drain", &what);
    Ok(StatusCode::ACCEPTED)
}

async fn open_stream(route: Routes, upgrade: WebSocketUpgrade) -> Result<Response, Failure> {
    let inputs = inputs(route.clone())?;
    let known =
        serde_json::json!(call(route, |ledger| ledger.known_versions(Now::real())).await?).to_string();
    let upgrade =
        upgrade.max_message_size(MAX_MESSAGE).max_frame_size(MAX_MESSAGE).read_buffer_size(READ_BUFFER);
    Ok(([(KNOWN_VERSIONS_HEADER, known)], upgrade.on_upgrade(|socket| stream::run(socket, inputs)))
        .into_response())
}

fn inputs(State(route): Routes) -> Result<mpsc::Sender<Input>, Failure> {
    match &*route.borrow() {
        Route::Here(inputs) => Ok(inputs.clone()),
        Route::Leader(_) => Err(Failure::leader_changed()),
        Route::Nowhere(reason) => {
            Err(Failure(StatusCode::SERVICE_UNAVAILABLE, format!("there is no leader: {reason}")))
        }
    }
}

async fn call<T: Send + 'static>(
    route: Routes,
    work: impl FnOnce(&mut Ledger) -> T + Send + 'static,
) -> Result<T, Failure> {
    let (sender, answer) = oneshot::channel();
    let call = Input::Call(Box::new(|ledger| {
        let value = work(ledger);
        Box::new(|| drop(sender.send(value)))
    }));
    inputs(route)?.send(call).await.map_err(|_| Failure::leader_changed())?;
    answer.await.map_err(|_| Failure::leader_changed())
}

/// Does [`Job::Export`] or [`Job::Erase`], and gives the entity as it was.
async fn saved_entity(route: Routes, job: Job) -> Result<Option<SavedEntity>, Failure> {
    let (sender, answer) = oneshot::channel();
    inputs(route)?.send(Input::Request((job, Some(sender)))).await.map_err(|_| Failure::leader_changed())?;
    match answer.await {
        Ok(Done::Rows(mut rows)) => Ok(rows.pop()),
        _ => Err(Failure(StatusCode::SERVICE_UNAVAILABLE, "the store is busy; try again".to_owned())),
    }
}

struct Failure(StatusCode, String);

impl Failure {
    fn leader_changed() -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, "the leader is changing; try again".to_owned())
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Unknown(message) => Self(StatusCode::NOT_FOUND, message),
            Refusal::Conflict(message) => Self(StatusCode::CONFLICT, message),
            Refusal::Invalid(message) => Self(StatusCode::UNPROCESSABLE_ENTITY, message),
        }
    }
}

macro_rules! from_rejections {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for Failure {
            fn from(rejection: $rejection) -> Self {
                Self(rejection.status(), rejection.body_text())
            }
        }
    )*};
}
from_rejections!(JsonRejection, PathRejection, QueryRejection);

impl IntoResponse for Failure {
    /// Closes the connection, as only a new one can be passed on to another leader.
    fn into_response(self) -> Response {
        (self.0, [(CONNECTION, "close")], Json(ErrorBody { error: self.1 })).into_response()
    }
}
