//! The surroundings of a service whose loop runs on a plain thread.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use nebula_api::{Link, LinkEvent, ToLedger};
use nebula_auth::Keyring;
use prometheus::{IntCounter, IntGauge, Registry};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::watch;

use crate::{Health, NodeArgs, Stop, on_stop_signal};

/// Serves health and metrics, handles signals and keeps the stream to the control plane open, all on a
/// background thread. Only [`Node::finish`] blocks.
pub struct Node {
    link: Link,
    health: Health,
    stop: Arc<OnceLock<Stop>>,
    token: watch::Receiver<Keyring>,
    probe: SocketAddr,
    connected: IntGauge,
    overflows: IntCounter,
    runtime: Runtime,
}

impl Node {
    /// `wake` is called when there is an event to poll, and when a stop is requested.
    pub fn start(
        args: &NodeArgs,
        registry: Registry,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        let token = args.token.watch()?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("io")
            .enable_all()
            .build()?;
        let _context = runtime.enter();

        let connected =
            IntGauge::new("nebula_controlplane_connected", "1 while the control plane's stream is open")?;
        let overflows = IntCounter::new(
            "nebula_controlplane_overflows_total",
            "Streams to the control plane that were ended because their queue was full",
        )?;
        registry.register(Box::new(connected.clone()))?;
        registry.register(Box::new(overflows.clone()))?;
        let health = Health::default();
        let bound = health.serve(args.metrics_listen, registry)?;

        let wake = Arc::new(wake);
        let stop = Arc::new(OnceLock::new());
        on_stop_signal({
            let (stop, wake) = (stop.clone(), wake.clone());
            move |how| {
                stop.get_or_init(|| how);
                wake();
            }
        })?;
        let link = Link::open(args.url.clone(), token.clone(), move || wake());
        let probe = SocketAddr::new(args.advertise, bound.port());
        Ok(Self { link, health, stop, token, probe, connected, overflows, runtime })
    }

    pub fn poll_event(&mut self) -> Option<LinkEvent> {
        self.link.poll_event().inspect(|event| self.note(event))
    }

    /// For a loop that runs on [`Node::runtime`]. Cancel safe.
    pub async fn next_event(&mut self) -> LinkEvent {
        let event = self.link.next_event().await;
        self.note(&event);
        event
    }

    /// See [`Link::send`].
    pub fn send(&mut self, message: ToLedger) {
        self.link.send(message);
    }

    pub fn stop_requested(&self) -> bool {
        self.stop.get().is_some()
    }

    /// How much of `allowed` a drain may take: none after SIGINT.
    pub fn drain_time(&self, allowed: Duration) -> Duration {
        if self.stop.get() == Some(&Stop::Now) { Duration::ZERO } else { allowed }
    }

    pub fn set_ready(&self, ready: bool) {
        self.health.set_ready(ready);
    }

    /// See [`Health::mark_alive`].
    pub fn mark_alive(&self) {
        self.health.mark_alive();
    }

    pub fn mesh_token(&self) -> watch::Receiver<Keyring> {
        self.token.clone()
    }

    /// A TCP address that answers for as long as this process lives.
    pub fn probe_addr(&self) -> SocketAddr {
        self.probe
    }

    pub fn runtime(&self) -> &Handle {
        self.runtime.handle()
    }

    /// Waits briefly for what was sent to arrive. Must not be called from async code.
    pub fn finish(self) {
        self.runtime.block_on(self.link.finish());
        self.runtime.shutdown_background();
    }

    fn note(&self, event: &LinkEvent) {
        match event {
            LinkEvent::Up => self.connected.set(1),
            LinkEvent::Down => {
                self.connected.set(0);
                self.overflows.inc_by(self.link.overflows() - self.overflows.get());
            }
            LinkEvent::Message(_) => {}
        }
    }
}
