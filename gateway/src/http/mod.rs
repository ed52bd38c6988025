//! The gateway's TCP port: health for load balancers, and what browsers need.

mod level;
mod signalling;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::header::ACCESS_CONTROL_ALLOW_ORIGIN;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{any, get};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
pub use level::Level;
use nebula_service::{Asset, Node, asset_routes, assets};
use nebula_transport::Waker;
pub use signalling::{PublicAddress, Request};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

const CLIENT: &[Asset] = assets!(
    "web",
    [
        "bytes.js",
        "client.js",
        "clock.js",
        "compact.js",
        "containers.js",
        "index.js",
        "interpolation.js",
        "link.js",
        "math.js",
        "messages.js",
        "portals.js",
        "prediction.js",
        "transforms.js",
        "view.js"
    ]
);

/// Beyond this the oldest connection is closed, so that slow senders cannot keep others out.
const MAX_CONNECTIONS: usize = 512;
const CONNECTION_LIFE: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 32 * 1024;

/// What the loop and the routes share.
pub struct Site {
    pub is_open: AtomicBool,
    pub level: Level,
    /// None if browsers are not served.
    offers: Option<mpsc::Sender<Request>>,
    addresses: Vec<PublicAddress>,
    waker: Waker,
}

/// The address of this process that a request arrived on.
#[derive(Clone, Copy)]
struct Arrival(SocketAddr);

/// Without a `page`, browsers are not served.
pub fn serve(
    node: &Node,
    address: SocketAddr,
    page: Option<&[Asset]>,
    addresses: Vec<PublicAddress>,
    waker: Waker,
) -> Result<(Arc<Site>, mpsc::Receiver<Request>)> {
    let _context = node.runtime().enter();
    let listener = nebula_service::bind_tcp("HTTP", address)?;
    let (offers, requests) = mpsc::channel(MAX_CONNECTIONS);
    let (is_open, level, offers) = (false.into(), Level::default(), page.map(|_| offers));
    let site = Arc::new(Site { is_open, level, offers, addresses, waker });

    let mut router =
        Router::new().route("/healthz", get(health)).route("/nebula/rtc", any(signalling::handle));
    if let Some(page) = page {
        router = router
            .route("/nebula/world", get(level::handle))
            .merge(asset_routes("/nebula/client/", CLIENT))
            .merge(asset_routes("/", page));
    }
    node.runtime()
        .spawn(accept(listener, router.layer(map_response(allow_any_site)).with_state(site.clone())));
    Ok((site, requests))
}

/// Each connection carries one request, so a browser that tries again can be given another gateway.
async fn accept(listener: TcpListener, router: Router) {
    let (mut listener, mut open) = (listener, VecDeque::<tokio::task::JoinHandle<_>>::new());
    loop {
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        let Ok(local) = stream.local_addr() else { continue };
        let routes = TowerToHyperService::new(router.clone());
        let service = service_fn(move |mut request: hyper::Request<Incoming>| {
            request
                .extensions_mut()
                .insert(Arrival(SocketAddr::new(local.ip().to_canonical(), local.port())));
            routes.call(request)
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        open.retain(|task| !task.is_finished());
        if open.len() == MAX_CONNECTIONS {
            open.pop_front().inspect(|oldest| oldest.abort());
        }
        open.push_back(tokio::spawn(tokio::time::timeout(CONNECTION_LIFE, connection)));
    }
}

/// Load balancers that check the port they forward to get 503 from a draining gateway.
async fn health(State(site): State<Arc<Site>>) -> (StatusCode, &'static str) {
    match site.is_open.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not taking players\n"),
    }
}

/// A game's page may be hosted anywhere. Nothing here is private, or goes by a cookie.
async fn allow_any_site(mut response: Response) -> Response {
    response.headers_mut().insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    response
}
