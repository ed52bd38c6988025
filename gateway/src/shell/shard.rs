//! One thread's share of the clients. To the rest of the mesh it is a gateway of its own.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nebula_api::{LinkEvent, ToLedger};
use nebula_auth::Keyring;
use nebula_auth::oidc::KeySet;
use nebula_peers::MetricSet;
use nebula_service::LoopCpu;
use nebula_transport::{HandshakeDone, HandshakeJob, ServerIdentity, Socket, Waker};
use nebula_wire::Now;
use prometheus::{Histogram, Registry};
use tokio::sync::{Notify, watch};

use crate::{Config, Gateway, Options, Outboxes, webrtc};

/// While clients are sending, their socket is read this often, so that their inputs share datagrams and wake-ups.
const CLIENT_READ_INTERVAL: Duration = Duration::from_micros(400);
const DELAY_BUCKETS: [f64; 14] =
    [25e-5, 5e-4, 1e-3, 15e-4, 2e-3, 3e-3, 4e-3, 5e-3, 6e-3, 8e-3, 0.01, 0.013, 0.017, 0.034];

/// What the shards of a process share.
pub struct Group {
    pub id: String,
    pub probe: SocketAddr,
    pub options: Options,
    /// One of each for each shard. No socket closes before the process ends, as the kernel would deal clients anew.
    pub sockets: Vec<Socket>,
    pub wakers: Vec<Waker>,
    pub identity: Arc<ServerIdentity>,
    pub mesh_token: watch::Receiver<Keyring>,
    pub signing_keys: watch::Receiver<Keyring>,
    pub oidc_keys: watch::Receiver<KeySet>,
    pub refresh_keys: Arc<Notify>,
    pub drain_timeout: Duration,
    /// How long the drain may take, once there is one.
    pub drain_time: OnceLock<Duration>,
    /// Shards that have not finished draining.
    pub unfinished: AtomicUsize,
}

impl Group {
    pub fn drain(&self, time: Duration) {
        if self.drain_time.set(time).is_ok() {
            self.wakers.iter().for_each(Waker::wake);
        }
    }
}

/// Counts a shard as finished, however it ends. One that fails takes the others with it.
pub struct Duty<'g>(pub &'g Group);

impl Drop for Duty<'_> {
    fn drop(&mut self) {
        self.0.drain(Duration::ZERO);
        self.0.unfinished.fetch_sub(1, Ordering::Relaxed);
        self.0.wakers.iter().for_each(Waker::wake);
    }
}

/// What differs between the first shard, which serves browsers and speaks for the process, and the others.
pub trait Post {
    fn poll_event(&mut self) -> Option<LinkEvent>;
    fn send(&mut self, message: ToLedger);
    fn handle_webrtc(&mut self, now: Instant, from: SocketAddr, datagram: &[u8], gateway: &mut Gateway);
    /// Before and after the core is polled. The second returns when it must be called again.
    fn begin_turn(&mut self, now: Now, gateway: &mut Gateway);
    fn end_turn(&mut self, now: Now, gateway: &mut Gateway) -> Option<Instant>;
}

pub struct Shard<'g> {
    pub gateway: Gateway,
    group: &'g Group,
    number: usize,
    /// Workers have a socket of their own, so that a flood on the public one cannot push their datagrams out.
    workers: Socket,
    handshake_jobs: mpsc::Sender<HandshakeJob>,
    handshakes_done: mpsc::Receiver<HandshakeDone>,
    mesh_token: watch::Receiver<Keyring>,
    signing_keys: watch::Receiver<Keyring>,
    oidc_keys: watch::Receiver<KeySet>,
    busy: Histogram,
    state_delay: Histogram,
    cpu: LoopCpu,
}

impl<'g> Shard<'g> {
    pub fn new(group: &'g Group, number: usize, registry: &Registry) -> Result<Self> {
        let workers = Socket::bind((Ipv6Addr::UNSPECIFIED, 0).into())
            .context("cannot open a UDP socket towards workers")?;
        let (handshake_jobs, handshakes_done) =
            spawn_handshaker(group.identity.clone(), group.wakers[number].clone())?;
        let (mut mesh_token, mut signing_keys) = (group.mesh_token.clone(), group.signing_keys.clone());
        let max_clients = group.options.max_clients.div_ceil(group.sockets.len() as u16);
        let config = Config {
            id: Config::shard_id(&group.id, number),
            probe: Some(group.probe),
            mesh_token: mesh_token.borrow_and_update().clone(),
            signing_keys: signing_keys.borrow_and_update().clone(),
            seed: rand::random(),
            options: Options { max_clients, ..group.options.clone() },
        };
        let set = MetricSet(registry);
        Ok(Self {
            gateway: Gateway::new(config, registry, Now::real()),
            group,
            number,
            workers: workers.coalescing(),
            handshake_jobs,
            handshakes_done,
            mesh_token,
            signing_keys,
            oidc_keys: group.oidc_keys.clone(),
            busy: set.histogram(
                "nebula_gateway_loop_seconds",
                "Wall time of one turn of the gateway's loop",
                &nebula_api::TICK_BUCKETS,
            ),
            state_delay: set.histogram(
                "nebula_gateway_state_delay_seconds",
                "From reading the first of a tick's state until each group of clients had been sent it",
                &DELAY_BUCKETS,
            ),
            cpu: LoopCpu::register("nebula_gateway_loop_cpu_seconds_total", registry)?,
        })
    }

    /// Returns once every shard has drained. Until then it answers, so that newcomers are told to go elsewhere.
    pub fn run(mut self, post: &mut impl Post, duty: Duty<'_>) -> Result<()> {
        let (group, mut duty) = (self.group, Some(duty));
        let (clients, waker) = (&group.sockets[self.number], &group.wakers[self.number]);
        let (mut out, mut next_report) = (Outboxes::default(), Now::real().mono);
        loop {
            let (now, gateway) = (Now::real(), &mut self.gateway);
            if !gateway.is_behind_workers() {
                self.workers.recv(|from, data| gateway.handle_worker_datagram(now, from, data))?;
            }
            let heard = clients.recv(|from, data| match webrtc::is_webrtc(data) {
                true => post.handle_webrtc(now.mono, from, data, gateway),
                false => gateway.handle_client_datagram(now, from, data),
            })?;
            post.begin_turn(now, gateway);
            while let Some(event) = post.poll_event() {
                gateway.handle_ledger(now, event);
            }
            self.handshakes_done.try_iter().for_each(|done| gateway.finish_handshake(now, done));
            if gateway.is_told_to_drain() {
                group.drain(group.drain_timeout);
            }
            group.drain_time.get().into_iter().for_each(|time| gateway.drain(now, *time));
            gateway.poll_briefly(now, &mut out);
            duty.take_if(|_| gateway.is_finished(now));
            let finished = group.unfinished.load(Ordering::Relaxed) == 0;
            if finished {
                gateway.finish(now, &mut out);
            }
            self.workers.send(&mut out.workers);
            clients.send(&mut out.clients);
            let post_due = post.end_turn(now, gateway);
            while let Some(message) = gateway.poll_ledger() {
                post.send(message);
            }
            while let Some(job) = gateway.poll_handshake() {
                self.handshake_jobs.send(job).ok().context("the handshake thread has stopped")?;
            }
            if finished {
                return Ok(());
            }

            if gateway.take_key_refresh() {
                group.refresh_keys.notify_one();
            }
            if now.mono >= next_report {
                next_report = now.mono + nebula_api::HEARTBEAT_INTERVAL;
                self.report(clients);
            }
            let done = Now::real().mono;
            self.busy.observe((done - now.mono).as_secs_f64());
            out.state_since
                .take()
                .into_iter()
                .for_each(|since| self.state_delay.observe((done - since).as_secs_f64()));
            let idle = post_due
                .into_iter()
                .fold(self.gateway.next_timeout(), Instant::min)
                .saturating_duration_since(done);
            match heard {
                _ if idle.is_zero() || self.gateway.is_behind_workers() => {}
                1..Socket::RECEIVE_LIMIT => {
                    nebula_transport::wait(&[&self.workers], waker, idle.min(CLIENT_READ_INTERVAL))
                }
                _ => nebula_transport::wait(&[&self.workers, clients], waker, idle),
            }
        }
    }

    /// Publishes what is counted elsewhere, and takes up new secrets.
    fn report(&mut self, clients: &Socket) {
        let gateway = &mut self.gateway;
        self.cpu.update();
        changed(&mut self.mesh_token).into_iter().for_each(|token| gateway.set_mesh_token(token));
        changed(&mut self.signing_keys).into_iter().for_each(|keys| gateway.set_signing_keys(&keys));
        changed(&mut self.oidc_keys).into_iter().for_each(|keys| gateway.set_oidc_keys(keys));
        for (name, socket) in [("kernel_", clients), ("peer_kernel_", &self.workers)] {
            gateway
                .drops()
                .follow(name, [("receive", socket.kernel_drops()), ("send", socket.send_failures())]);
        }
    }
}

/// Signing takes about a millisecond, which the loop cannot spare. The core bounds the jobs that are out.
fn spawn_handshaker(
    identity: Arc<ServerIdentity>,
    waker: Waker,
) -> Result<(mpsc::Sender<HandshakeJob>, mpsc::Receiver<HandshakeDone>)> {
    let ((jobs, queue), (results, done)) = (mpsc::channel::<HandshakeJob>(), mpsc::channel());
    std::thread::Builder::new().name("handshakes".into()).spawn(move || {
        queue.into_iter().try_for_each(|job| results.send(job.run(&identity)).map(|()| waker.wake()).ok())
    })?;
    Ok((jobs, done))
}

pub fn changed<T: Clone>(value: &mut watch::Receiver<T>) -> Option<T> {
    value.has_changed().unwrap_or(false).then(|| value.borrow_and_update().clone())
}
