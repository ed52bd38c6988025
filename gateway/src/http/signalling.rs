//! `POST /nebula/rtc`: a browser's offer, and the gateway's answer.

use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Extension;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ALLOW, CACHE_CONTROL, CONTENT_TYPE, HOST,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use tokio::sync::oneshot;

use super::{Arrival, Site};
use crate::webrtc::Offer;

const MAX_OFFER_BYTES: usize = 64 * 1024;
const MAX_CANDIDATES: usize = 8;

/// An offer on its way to the loop.
pub struct Request {
    pub offer: Offer,
    pub addresses: Vec<SocketAddr>,
    /// Takes None if there is no room.
    pub answer: oneshot::Sender<Option<String>>,
}

/// `HOST:PORT`, where browsers reach the UDP port of this gateway or of any other in the mesh.
#[derive(Clone, Debug)]
pub struct PublicAddress(String);

impl FromStr for PublicAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let has_port =
            text.parse::<Authority>().is_ok_and(|it| it.port_u16().is_some() && !it.host().is_empty());
        has_port.then(|| Self(text.to_owned())).ok_or("it must be HOST:PORT, such as play.example.com:7000")
    }
}

pub(super) async fn handle(
    State(site): State<Arc<Site>>,
    Extension(Arrival(arrival)): Extension<Arrival>,
    method: Method,
    headers: HeaderMap,
    body: Body,
) -> Response {
    match method {
        Method::POST => match answer(&site, arrival, &headers, body).await {
            Ok(sdp) => {
                ([(CONTENT_TYPE, "application/sdp"), (CACHE_CONTROL, "no-store")], sdp).into_response()
            }
            Err((status, reason)) => (status, format!("{reason}\n")).into_response(),
        },
        Method::OPTIONS => {
            let allowed =
                [(ACCESS_CONTROL_ALLOW_METHODS, "POST"), (ACCESS_CONTROL_ALLOW_HEADERS, "Content-Type")];
            (StatusCode::NO_CONTENT, allowed).into_response()
        }
        _ => (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST, OPTIONS")]).into_response(),
    }
}

async fn answer(
    site: &Site,
    arrival: SocketAddr,
    headers: &HeaderMap,
    body: Body,
) -> Result<String, (StatusCode, &'static str)> {
    let bad = |reason| (StatusCode::BAD_REQUEST, reason);
    let unavailable = |reason| (StatusCode::SERVICE_UNAVAILABLE, reason);
    let body =
        to_bytes(body, MAX_OFFER_BYTES).await.map_err(|_| bad("the offer is over 64 KiB, or was cut off"))?;
    let offers = site.offers.as_ref().ok_or(unavailable("this gateway does not take browsers"))?;
    let offer = Offer::parse(&String::from_utf8_lossy(&body)).map_err(bad)?;
    if !site.is_open.load(Ordering::Relaxed) {
        return Err(unavailable("this gateway is not taking players"));
    }

    let (answer, answered) = oneshot::channel();
    let addresses = candidates(site, arrival, headers).await;
    offers.try_send(Request { offer, addresses, answer }).map_err(|_| unavailable("this gateway is busy"))?;
    site.waker.wake();
    answered.await.ok().flatten().ok_or(unavailable("this gateway has as many browsers as it can take"))
}

/// UDP has the same port number as HTTP. So, unless told otherwise, the address that the browser dialled leads
/// back to the gateways through any load balancer or node port.
async fn candidates(site: &Site, arrival: SocketAddr, headers: &HeaderMap) -> Vec<SocketAddr> {
    let mut addresses = vec![arrival];
    for PublicAddress(name) in &site.addresses {
        match tokio::net::lookup_host(name).await {
            Ok(found) => addresses.extend(found),
            Err(error) => tracing::debug!(name, %error, "cannot resolve an address of --webrtc-address"),
        }
    }
    if site.addresses.is_empty() {
        addresses.extend(headers.get(HOST).and_then(|host| host.to_str().ok()?.parse::<SocketAddr>().ok()));
    }
    addresses.into_iter().collect::<indexmap::IndexSet<_>>().into_iter().take(MAX_CANDIDATES).collect()
}
