//! The routes for a matchmaker.

use std::time::Duration;

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use nebula_api::backend::Scope;
use nebula_api::{ActivateQuery, ScopeQuery, ScopeRow, ScopeState, ScopeStatus};
use nebula_wire::Now;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};

use super::access::Caller;
use super::{Failure, Input, Route, Routes, call, inputs};

const MAX_PAGE: usize = 1000;
const DEFAULT_WAIT_SECONDS: u32 = 30;
const MAX_WAIT_SECONDS: u32 = 300;
/// A request that waits asks again this often, which keeps the scope and the pool awake.
const REPEAT_EVERY: Duration = Duration::from_millis(500);

type Key = Result<Path<String>, PathRejection>;

pub fn routes() -> Router<watch::Receiver<Route>> {
    Router::new().route("/v1/scopes", get(list)).route("/v1/scopes/{*key}", get(show).put(activate))
}

async fn list(
    route: Routes,
    caller: Caller,
    query: Result<Query<ScopeQuery>, QueryRejection>,
) -> Result<Json<Vec<ScopeRow>>, Failure> {
    caller.require(Scope::Activate).or_else(|_| caller.require(Scope::Read))?;
    let Query(ScopeQuery { prefix, after, limit }) = query?;
    let limit = limit.unwrap_or(MAX_PAGE).min(MAX_PAGE);
    call(route, move |ledger| ledger.scopes(&prefix, &after, limit)).await.map(Json)
}

async fn show(route: Routes, caller: Caller, key: Key) -> Result<Json<ScopeStatus>, Failure> {
    caller.require(Scope::Activate).or_else(|_| caller.require(Scope::Read))?;
    let Path(key) = key?;
    Ok(Json(call(route, move |ledger| ledger.scope(&key)).await??))
}

/// Answers once players can join.
async fn activate(
    route: Routes,
    caller: Caller,
    key: Key,
    query: Result<Query<ActivateQuery>, QueryRejection>,
) -> Result<(StatusCode, Json<ScopeRow>), Failure> {
    caller.require(Scope::Activate)?;
    let (Path(key), seconds) = (key?, query?.wait_seconds.unwrap_or(DEFAULT_WAIT_SECONDS));
    if seconds > MAX_WAIT_SECONDS {
        return Err(Failure(StatusCode::BAD_REQUEST, format!("waitSeconds is {MAX_WAIT_SECONDS} at most")));
    }
    let deadline = Instant::now() + Duration::from_secs(seconds.into());
    loop {
        let (waiter, became_active) = oneshot::channel();
        let wait = Input::AwaitScope(key.clone(), waiter);
        inputs(route.clone())?.send(wait).await.map_err(|_| Failure::leader_changed())?;
        let asked = key.clone();
        let row =
            call(route.clone(), move |ledger| ledger.activate_scope(Now::real().mono, &asked)).await??;
        if row.state != ScopeState::Active && seconds == 0 {
            return Ok((StatusCode::ACCEPTED, Json(row)));
        }
        let until = deadline.min(Instant::now() + REPEAT_EVERY);
        if row.state == ScopeState::Active || matches!(timeout_at(until, became_active).await, Ok(Ok(()))) {
            return Ok((StatusCode::OK, Json(ScopeRow { key, state: ScopeState::Active })));
        }
        if Instant::now() >= deadline {
            let scope = call(route, move |ledger| ledger.scope(&key)).await??;
            return Err(Failure(StatusCode::GATEWAY_TIMEOUT, delay(&scope, seconds)));
        }
    }
}

fn delay(scope: &ScopeStatus, seconds: u32) -> String {
    let cause = match scope.leases.iter().find(|lease| lease.owner.is_none()) {
        Some(lease) if lease.quarantined => format!("{} is quarantined", lease.container),
        Some(_) => "no worker has taken it".to_owned(),
        None => format!("it is still {}", scope.state.as_str()),
    };
    format!("the scope {} is not joinable after {seconds} s: {cause}", scope.key)
}
