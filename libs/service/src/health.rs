//! `/healthz`, `/readyz` and `/metrics`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use tokio::time::Instant;

use crate::bind_tcp;

const STALL_LIMIT: Duration = Duration::from_secs(10);
const NOT_STARTED: u64 = u64::MAX;

/// Whether the process's loop is moving, and whether it is ready for work.
#[derive(Clone)]
pub struct Health(Arc<Shared>);

struct Shared {
    started: Instant,
    ready: AtomicBool,
    /// Seconds after `started`. A game may take as long as it likes to load before its loop first turns.
    alive_at: AtomicU64,
}

impl Default for Health {
    fn default() -> Self {
        Self(Arc::new(Shared { started: Instant::now(), ready: false.into(), alive_at: NOT_STARTED.into() }))
    }
}

impl Health {
    pub fn set_ready(&self, ready: bool) {
        self.0.ready.store(ready, Relaxed);
    }

    /// `/healthz` fails ten seconds after the last call.
    pub fn mark_alive(&self) {
        self.0.alive_at.store(self.0.started.elapsed().as_secs(), Relaxed);
    }

    /// `/healthz` and `/readyz`.
    pub fn router(&self) -> Router {
        let live = |State(health): State<Self>| async move { answer(health.is_alive(), "stalled\n") };
        let ready = |State(health): State<Self>| async move {
            answer(health.is_alive() && health.0.ready.load(Relaxed), "not ready\n")
        };
        Router::new().route("/healthz", get(live)).route("/readyz", get(ready)).with_state(self.clone())
    }

    /// Serves health, and `registry` with the process's own figures added, on the current tokio runtime.
    /// Returns the address that it bound.
    pub fn serve(&self, address: SocketAddr, registry: Registry) -> Result<SocketAddr> {
        #[cfg(target_os = "linux")]
        {
            use prometheus::process_collector::ProcessCollector;
            registry.register(Box::new(ProcessCollector::new(std::process::id().cast_signed(), "nebula")))?;
        }
        let metrics = move || async move {
            match TextEncoder.encode_to_string(&registry.gather()) {
                Ok(text) => Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text)),
                Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
            }
        };
        let listener = bind_tcp("health and metrics", address)?;
        let bound = listener.local_addr()?;
        tokio::spawn(axum::serve(listener, self.router().route("/metrics", get(metrics))).into_future());
        Ok(bound)
    }

    fn is_alive(&self) -> bool {
        self.0.started.elapsed().as_secs().saturating_sub(self.0.alive_at.load(Relaxed))
            <= STALL_LIMIT.as_secs()
    }
}

fn answer(good: bool, otherwise: &'static str) -> (StatusCode, &'static str) {
    if good { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, otherwise) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_that_has_turned_must_keep_turning() {
        let started = Instant::now() - 2 * STALL_LIMIT;
        let health = Health(Arc::new(Shared { started, ready: false.into(), alive_at: NOT_STARTED.into() }));
        assert!(health.is_alive());
        health.0.alive_at.store(1, Relaxed);
        assert!(!health.is_alive());
        health.mark_alive();
        assert!(health.is_alive());
    }
}
