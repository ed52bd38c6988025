//! The worker's process: its flags, its socket and its loop.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nebula_service::{LoopCpu, Node, NodeArgs};
use nebula_transport::{Outbox, Socket, Waker};
use nebula_wire::{Now, Tick};
use prometheus::Registry;

use crate::{Config, Game, Worker};

/// The flags of a worker.
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// The UDP address for gateways and other workers
    #[arg(long, env = "NEBULA_LISTEN", default_value = "[::]:7100", value_name = "ADDRESS")]
    pub listen: SocketAddr,

    /// The WorkerPool that this worker belongs to
    #[arg(long, env = "NEBULA_POOL", default_value = "default")]
    pub pool: String,

    /// The machine that this worker runs on
    #[arg(long = "node", env = "NEBULA_NODE", value_name = "NAME")]
    pub machine: Option<String>,

    /// After SIGTERM, how long to wait for other workers to take the leases
    #[arg(long, env = "NEBULA_DRAIN_TIMEOUT_SECONDS", default_value_t = 25, value_name = "SECONDS")]
    pub drain_timeout_seconds: u32,

    /// Adds this round trip to links with other workers, to try a game on a slow network
    #[arg(long, env = "NEBULA_LINK_RTT_MS", default_value_t = 0, value_name = "MS")]
    pub link_rtt_ms: u32,

    #[command(flatten)]
    pub node: NodeArgs,
}

impl Args {
    /// Reads the command line and the environment, for a program that has no flags of its own.
    pub fn parse() -> Self {
        #[derive(clap::Parser)]
        #[command(about = "Runs a nebula-mesh worker")]
        struct Program {
            #[command(flatten)]
            args: Args,
        }
        <Program as clap::Parser>::parse().args
    }
}

/// Runs a game's worker until it is stopped or drained.
pub fn run(game: Game, args: Args) -> Result<()> {
    nebula_service::init_logs();
    let _span = tracing::error_span!("worker", worker = args.node.id).entered();
    let socket =
        Socket::bind(args.listen).with_context(|| format!("cannot listen on UDP {}", args.listen))?;
    let (registry, waker) = (Registry::new(), Waker::new()?);
    let mut node = Node::start(&args.node, registry.clone(), {
        let waker = waker.clone();
        move || waker.wake()
    })?;
    let mut mesh_token = node.mesh_token();
    let config = Config {
        id: args.node.id.clone(),
        pool: args.pool,
        node: args.machine,
        udp: SocketAddr::new(args.node.advertise, socket.local_addr().port()),
        probe: Some(node.probe_addr()),
        mesh_token: mesh_token.borrow_and_update().clone(),
        seed: rand::random(),
        stopwatch,
    };
    let mut worker = Worker::new(game, config, &registry, Now::real());
    let cpu = LoopCpu::register("nebula_worker_loop_cpu_seconds_total", &registry)?;
    let mut delay =
        DelayLine { delay: Duration::from_millis(args.link_rtt_ms.into()) / 2, held: VecDeque::new() };
    let (mut outbox, mut next_report) = (Outbox::default(), Now::real().mono);

    loop {
        // A tick must have all that came before it began, and nothing later may count as in time for it. So if
        // one begins during the read, read again.
        let mut now = Now::real();
        for _ in 0..3 {
            socket.recv(|from, data| worker.handle_datagram(now, from, data))?;
            let before = std::mem::replace(&mut now, Now::real());
            if Tick::at(before.wall) == Tick::at(now.wall) {
                break;
            }
        }
        while let Some(event) = node.poll_event() {
            worker.handle_ledger(now, event);
        }
        if node.stop_requested() {
            worker.stop(
                now,
                now.mono + node.drain_time(Duration::from_secs(args.drain_timeout_seconds.into())),
            );
        }
        worker.poll(now, &mut outbox);
        let finished = worker.is_finished(now);
        if finished {
            worker.finish(now, &mut outbox);
        }
        delay.apply(&mut outbox, |to| worker.is_worker_address(to));
        socket.send(&mut outbox);
        while let Some(message) = worker.poll_ledger() {
            node.send(message);
        }
        if finished {
            node.finish();
            return Ok(());
        }

        if now.mono >= next_report {
            next_report = now.mono + nebula_api::HEARTBEAT_INTERVAL;
            node.mark_alive();
            node.set_ready(worker.is_ready());
            if mesh_token.has_changed().unwrap_or(false) {
                worker.set_mesh_token(mesh_token.borrow_and_update().clone());
            }
            worker
                .drops()
                .follow("kernel_", [("receive", socket.kernel_drops()), ("send", socket.send_failures())]);
            cpu.update();
        }
        let wake_at =
            delay.held.front().map_or(worker.next_timeout(), |(due, ..)| worker.next_timeout().min(*due));
        nebula_transport::wait(&[&socket], &waker, wake_at.saturating_duration_since(Now::real().mono));
    }
}

fn stopwatch() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(|| Now::real().mono);
    Now::real().mono.saturating_duration_since(*START)
}

/// Holds some datagrams back for a fixed time.
struct DelayLine {
    delay: Duration,
    held: VecDeque<(Instant, SocketAddr, Vec<u8>)>,
}

impl DelayLine {
    fn apply(&mut self, outbox: &mut Outbox, is_delayed: impl Fn(SocketAddr) -> bool) {
        if self.delay.is_zero() {
            return;
        }
        let now = Now::real().mono;
        for (to, datagram) in std::mem::take(outbox).iter() {
            match is_delayed(to) {
                true => self.held.push_back((now + self.delay, to, datagram.to_vec())),
                false => _ = outbox.push(to, datagram),
            }
        }
        while let Some((_, to, datagram)) = self.held.pop_front_if(|(due, ..)| *due <= now) {
            outbox.push(to, &datagram);
        }
    }
}
