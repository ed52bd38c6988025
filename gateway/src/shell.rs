//! The gateway's process: its flags, its sockets and its loop.

use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::BoolishValueParser;
use nebula_auth::oidc::{self, KeySet};
use nebula_peers::MetricSet;
use nebula_service::{Asset, LoopCpu, Node, NodeArgs};
use nebula_transport::{HandshakeDone, HandshakeJob, ServerIdentity, Socket, Waker};
use nebula_wire::{Claim, Claims, Now};
use prometheus::Registry;
use tokio::sync::{Notify, watch};

use crate::http::PublicAddress;
use crate::webrtc::{self, Browsers};
use crate::{Config, Gateway, Options, Outboxes, certificate, http};

/// While clients are sending, their socket is read this often, so that their inputs share datagrams and wake-ups.
const CLIENT_READ_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// The address for clients: UDP for play, and TCP for /healthz and browsers
    #[arg(long, env = "NEBULA_LISTEN", default_value = "[::]:7000", value_name = "ADDRESS")]
    pub listen: SocketAddr,

    /// Where browsers reach the gateways' UDP port, if that is not the IP address and port of their HTTP requests
    #[arg(long, env = "NEBULA_WEBRTC_ADDRESS", value_delimiter = ',', value_name = "HOST:PORT")]
    pub webrtc_address: Vec<PublicAddress>,

    /// Serve nothing to browsers: no WebRTC, page or level
    #[arg(long, env = "NEBULA_NO_BROWSERS", value_parser = BoolishValueParser::new())]
    pub no_browsers: bool,

    /// A file with the keys that sign players' tokens, read again when it changes. Without it, the key is
    /// NEBULA_SIGNING_KEY or else the mesh token
    #[arg(long, env = "NEBULA_SIGNING_KEY_FILE", value_name = "FILE")]
    pub signing_key_file: Option<PathBuf>,

    /// A PEM file with the certificate and its RSA key, made if it is missing. Without it, each run has a new one
    #[arg(long, env = "NEBULA_CERTIFICATE_FILE", value_name = "FILE")]
    pub certificate_file: Option<PathBuf>,

    /// When draining, how long to wait for clients to move to another gateway
    #[arg(long, env = "NEBULA_DRAIN_TIMEOUT_SECONDS", default_value_t = 10, value_name = "SECONDS")]
    pub drain_timeout_seconds: u16,

    #[command(flatten)]
    pub options: Options,

    #[command(flatten)]
    pub node: NodeArgs,
}

/// `page` is served at the HTTP root.
pub fn run(args: Args, page: &[Asset]) -> Result<()> {
    nebula_service::init_logs();
    let _span = tracing::error_span!("gateway", gateway = args.node.id).entered();
    check(&args.options)?;
    let clients =
        Socket::bind(args.listen).with_context(|| format!("cannot listen on UDP {}", args.listen))?;
    // Workers have a socket of their own, so that a flood on the public one cannot push their datagrams out.
    let workers = Socket::bind((Ipv6Addr::UNSPECIFIED, 0).into())
        .context("cannot open a UDP socket towards workers")?;
    let (registry, waker) = (Registry::new(), Waker::new()?);
    let mut node = Node::start(&args.node, registry.clone(), {
        let waker = waker.clone();
        move || waker.wake()
    })?;
    let page = Some(page).filter(|_| !args.no_browsers);
    let (site, mut offers) =
        http::serve(&node, clients.local_addr(), page, args.webrtc_address, waker.clone())?;
    let identity = args
        .certificate_file
        .as_deref()
        .map_or_else(|| Ok(ServerIdentity::generate()), certificate::load_or_create)?;
    tracing::info!(address = %clients.local_addr(), fingerprint = %identity.fingerprint(), "listening for clients");
    let (handshake_jobs, handshakes_done) = spawn_handshaker(identity, waker.clone())?;
    let (mut oidc_keys, refresh_keys) = fetch_oidc_keys(&node, &args.options);

    let mut mesh_token = node.mesh_token();
    let mut signing_keys = match (std::env::var("NEBULA_SIGNING_KEY").ok(), args.signing_key_file) {
        (None, None) => node.mesh_token(),
        (value, file) => nebula_service::watch_secret("signing key", value, file)?,
    };
    let config = Config {
        id: args.node.id.clone(),
        probe: Some(node.probe_addr()),
        mesh_token: mesh_token.borrow_and_update().clone(),
        signing_keys: signing_keys.borrow_and_update().clone(),
        seed: rand::random(),
        options: args.options,
    };
    let mut gateway = Gateway::new(config, &registry, Now::real());
    let among_gateways = SocketAddr::new(args.node.advertise, clients.local_addr().port());
    let mut browsers =
        Browsers::new(Now::real().mono, among_gateways, &mesh_token.borrow(), &registry, gateway.drops());
    let busy = MetricSet(&registry).histogram(
        "nebula_gateway_loop_seconds",
        "Wall time of one turn of the gateway's loop",
        &nebula_api::TICK_BUCKETS,
    );
    let cpu = LoopCpu::register("nebula_gateway_loop_cpu_seconds_total", &registry)?;
    let (mut out, mut next_report) = (Outboxes::default(), Now::real().mono);

    loop {
        let now = Now::real();
        workers.recv(|from, data| gateway.handle_worker_datagram(now, from, data))?;
        let heard = clients.recv(|from, data| match webrtc::is_webrtc(data) {
            true => browsers.handle_datagram(now.mono, from, data, &mut gateway.client_links()),
            false => gateway.handle_client_datagram(now, from, data),
        })?;
        // One a turn, so that a flood of offers cannot hold up those who are playing.
        if let Ok(request) = offers.try_recv() {
            let _ = request.answer.send(browsers.answer(now.mono, &request.offer, &request.addresses));
            waker.wake();
        }
        while let Some(event) = node.poll_event() {
            gateway.handle_ledger(now, event);
        }
        handshakes_done.try_iter().for_each(|done| gateway.finish_handshake(now, done));
        if node.stop_requested() || gateway.is_told_to_drain() {
            gateway.drain(now, node.drain_time(Duration::from_secs(args.drain_timeout_seconds.into())));
        }
        gateway.poll(now, &mut out);
        let finished = gateway.is_finished(now);
        if finished {
            gateway.finish(now, &mut out);
        }
        workers.send(&mut out.workers);
        clients.send(&mut out.clients);
        browsers.poll(now.mono, &mut gateway.client_links());
        clients.send(&mut browsers.outbox);
        while let Some(message) = gateway.poll_ledger() {
            node.send(message);
        }
        while let Some(job) = gateway.poll_handshake() {
            handshake_jobs.send(job).ok().context("the handshake thread has stopped")?;
        }
        if finished {
            node.finish();
            return Ok(());
        }

        if gateway.take_key_refresh() {
            refresh_keys.notify_one();
        }
        site.is_open.store(gateway.is_open(), Ordering::Relaxed);
        // Kubernetes sends a terminating pod no new flows, and cuts its old ones if it is not ready.
        node.set_ready(gateway.is_open() || node.stop_requested());
        if now.mono >= next_report {
            next_report = now.mono + nebula_api::HEARTBEAT_INTERVAL;
            node.mark_alive();
            cpu.update();
            gateway.world().into_iter().for_each(|world| site.level.publish(world));
            if let Some(token) = changed(&mut mesh_token) {
                browsers.set_mesh_token(&token);
                gateway.set_mesh_token(token);
            }
            changed(&mut signing_keys).into_iter().for_each(|keys| gateway.set_signing_keys(&keys));
            changed(&mut oidc_keys).into_iter().for_each(|keys| gateway.set_oidc_keys(keys));
            for (name, socket) in [("kernel_", &clients), ("peer_kernel_", &workers)] {
                gateway
                    .drops()
                    .follow(name, [("receive", socket.kernel_drops()), ("send", socket.send_failures())]);
            }
        }
        let done = Now::real().mono;
        busy.observe((done - now.mono).as_secs_f64());
        let idle = gateway.next_timeout().min(browsers.next_timeout()).saturating_duration_since(done);
        if (1..Socket::RECEIVE_LIMIT).contains(&heard) {
            nebula_transport::wait(&[&workers], &waker, idle.min(CLIENT_READ_INTERVAL));
        } else {
            nebula_transport::wait(&[&workers, &clients], &waker, idle);
        }
    }
}

fn check(options: &Options) -> Result<()> {
    options.oidc().map_or(Ok(()), |oidc| oidc.validate())?;
    ensure!(
        !options.no_anonymous || options.oidc_issuer.is_some(),
        "--no-anonymous needs --oidc-issuer, or nobody could join"
    );
    ensure!(
        options.forward_claims.len() <= Claims::MAX,
        "--forward-claims takes at most {} claims",
        Claims::MAX
    );
    for name in &options.forward_claims {
        let claim = Claim { name: name.trim().to_owned(), value: String::new() };
        ensure!(claim.is_within_limits(), "--forward-claims: {name:?} is not 1 to 64 characters long");
    }
    Ok(())
}

/// Signing takes about a millisecond, which the loop cannot spare. The core bounds the jobs that are out.
fn spawn_handshaker(
    identity: ServerIdentity,
    waker: Waker,
) -> Result<(mpsc::Sender<HandshakeJob>, mpsc::Receiver<HandshakeDone>)> {
    let ((jobs, queue), (results, done)) = (mpsc::channel::<HandshakeJob>(), mpsc::channel());
    std::thread::Builder::new().name("handshakes".into()).spawn(move || {
        queue.into_iter().try_for_each(|job| results.send(job.run(&identity)).map(|()| waker.wake()).ok())
    })?;
    Ok((jobs, done))
}

fn fetch_oidc_keys(node: &Node, options: &Options) -> (watch::Receiver<KeySet>, Arc<Notify>) {
    let ((sender, keys), refresh) = (watch::channel(KeySet::default()), Arc::new(Notify::new()));
    if let Some(config) = options.oidc() {
        node.runtime().spawn(oidc::keep_keys_fresh(config, sender, refresh.clone()));
    }
    (keys, refresh)
}

fn changed<T: Clone>(value: &mut watch::Receiver<T>) -> Option<T> {
    value.has_changed().unwrap_or(false).then(|| value.borrow_and_update().clone())
}
