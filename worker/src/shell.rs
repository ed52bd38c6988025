//! The worker's process: its flags, its socket and its loop.

use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::net::SocketAddr;
use std::sync::{LazyLock, Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nebula_api::{ToLedger, WorkerHeartbeat};
use nebula_service::{LoopCpu, Node, NodeArgs};
use nebula_transport::{Outbox, Socket, Waker};
use nebula_wire::{Now, Tick};
use prometheus::Registry;

use crate::pipes::Pipes;
use crate::{Config, Game, Safeguards, Worker};

/// The flags of a worker.
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// The UDP address for gateways and other workers
    #[arg(long, env = "NEBULA_LISTEN", default_value = "[::]:7100", value_name = "ADDRESS")]
    pub listen: SocketAddr,

    /// The TCP port, on the same address, for the copies of other workers' entities. 0 is any free one
    #[arg(long, env = "NEBULA_SHADOW_PORT", default_value_t = 0, value_name = "PORT")]
    pub shadow_port: u16,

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

    /// Print the game's prefabs, fields and calls as JSON, and exit
    #[arg(long)]
    pub print_schema: bool,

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
    if args.print_schema {
        return Ok(writeln!(std::io::stdout(), "{}", game.schema())?);
    }
    nebula_service::init_logs();
    log_panics();
    let _span = tracing::error_span!("worker", worker = args.node.id).entered();
    let socket =
        Socket::bind(args.listen).with_context(|| format!("cannot listen on UDP {}", args.listen))?;
    let (registry, waker) = (Registry::new(), Waker::new()?);
    let mut node = Node::start(&args.node, registry.clone(), {
        let waker = waker.clone();
        move || waker.wake()
    })?;
    let mut pipes =
        Pipes::listen(SocketAddr::new(args.listen.ip(), args.shadow_port), node.runtime(), waker.clone())?;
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
        safeguards: Safeguards::default(),
        shadow_port: Some(pipes.port),
    };
    // A service that blocks must not hold up the thread that sends heartbeats.
    let build = || {
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("services")
            .enable_all()
            .build()
    };
    let services = (!game.backend.services.is_empty()).then(build).transpose()?;
    let mut worker = Worker::new(game, config, &registry, Now::real());
    let cpu = LoopCpu::register("nebula_worker_loop_cpu_seconds_total", &registry)?;
    let mut delay =
        DelayLine { delay: Duration::from_millis(args.link_rtt_ms.into()) / 2, held: VecDeque::new() };
    let (mut outbox, mut next_report) = (Outbox::default(), Now::real().mono);
    let (finished_jobs, results) = mpsc::channel();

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
        pipes.deliver(now, &mut worker);
        while let Some(event) = node.poll_event() {
            worker.handle_ledger(now, event);
        }
        if node.stop_requested() {
            worker.stop(
                now,
                now.mono + node.drain_time(Duration::from_secs(args.drain_timeout_seconds.into())),
            );
        }
        results.try_iter().for_each(|done| worker.finish_job(done));
        worker.poll(now, &mut outbox);
        while let Some(job) = worker.poll_job() {
            let (finished_jobs, waker) = (finished_jobs.clone(), waker.clone());
            node.runtime()
                .spawn_blocking(move || finished_jobs.send(job.run()).is_ok().then(|| waker.wake()));
        }
        while let Some((services, task)) = services.as_ref().zip(worker.poll_task()) {
            let (finished_jobs, waker) = (finished_jobs.clone(), waker.clone());
            services.spawn(async move {
                // The entity keeps its own time, and has no use for a late response.
                let done = tokio::time::timeout(task.timeout, task).await.ok()?;
                finished_jobs.send(done).is_ok().then(|| waker.wake())
            });
        }
        let finished = worker.is_finished(now);
        if finished {
            worker.finish(now, &mut outbox);
        }
        delay.apply(&mut outbox, |to| worker.is_worker_address(to));
        socket.send(&mut outbox);
        pipes.obey(now, &mut worker);
        while let Some(mut message) = worker.poll_ledger() {
            // It has the time from before the tick, so a long tick would pass for a slow clock.
            if let ToLedger::WorkerHeartbeat(WorkerHeartbeat { clock: Some(clock), .. }) = &mut message {
                *clock = Tick::at(Now::real().wall).0.max(*clock);
            }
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
        pipes.wait(&socket, wake_at.saturating_duration_since(Now::real().mono));
    }
}

/// A handler that panics on every tick must not flood the log, so each place is logged ever more seldom.
fn log_panics() {
    let counts = Mutex::new(BTreeMap::<String, u64>::new());
    std::panic::set_hook(Box::new(move |panic| {
        let at = panic.location().map(ToString::to_string).unwrap_or_default();
        let Ok(mut counts) = counts.lock() else { return };
        let times = counts.entry(at.clone()).or_default();
        *times += 1;
        if times.is_power_of_two() {
            tracing::error!(at, times = *times, "panicked: {}", panic.payload_as_str().unwrap_or_default());
        }
    }));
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
