//! The dashboard's files, and the routes that only it uses.
//!
//! The page sends its token in a header and never has a cookie, so no other site can act in its name.

use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::http::HeaderValue;
use axum::http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router, middleware};
use nebula_api::backend::Scope;
use nebula_api::dashboard::{Dated, Event, MapView};
use nebula_service::{Asset, asset_routes, assets};
use nebula_wire::Now;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::access::Caller;
use super::{Failure, Route, Routes, call};

const FILES: &[Asset] = assets!(
    "web",
    [
        "index.html",
        "style.css",
        "icon.svg",
        "main.js",
        "api.js",
        "dom.js",
        "palette.js",
        "camera.js",
        "swarm.js",
        "layout.js",
        "map.js",
        "painter.js",
        "panels.js",
        "inspector.js",
    ]
);

/// Trusted types make it an error to parse any text as HTML, so a player's name cannot become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// They need no token, as they say nothing of the mesh.
pub fn files() -> Router<watch::Receiver<Route>> {
    asset_routes("/", FILES).layer(middleware::map_response(async |mut response: Response| {
        response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
        response.headers_mut().insert(REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
        response
    }))
}

pub fn routes() -> Router<watch::Receiver<Route>> {
    Router::new().route("/v1/access", get(access)).route("/v1/events", get(events)).route("/v1/map", get(map))
}

#[derive(Serialize)]
struct Access {
    name: String,
    scopes: Vec<Scope>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Look {
    scope: String,
    layout: Option<u64>,
    since: u64,
}

type Asked = Result<Query<Look>, QueryRejection>;

async fn access(caller: Caller) -> Json<Access> {
    let scopes = Scope::ALL.into_iter().filter(|scope| caller.require(*scope).is_ok()).collect();
    Json(Access { name: caller.name().to_owned(), scopes })
}

async fn events(route: Routes, caller: Caller, query: Asked) -> Result<Json<Vec<Dated<Event>>>, Failure> {
    caller.require(Scope::Read)?;
    let since = query?.since;
    call(route, move |ledger| ledger.events(since)).await.map(Json)
}

async fn map(route: Routes, caller: Caller, query: Asked) -> Result<Json<MapView>, Failure> {
    caller.require(Scope::Read)?;
    let Query(Look { scope, layout, since }) = query?;
    Ok(Json(call(route, move |ledger| ledger.look(Now::real().mono, &scope, layout, since)).await??))
}
