//! Running many bots on a few threads.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nebula_client::Config;
use nebula_client::wire::Now;
use nebula_world::World;
use rustix::process::{Resource, getrlimit, setrlimit};

use super::bot::Bot;
use super::report::{Report, Tally};
use super::walk::Atlas;

/// Bots look at their sockets this often instead of sleeping on them, which would charge the gateway a wake-up
/// for every datagram. It is also the resolution of the times they report.
const SLICE: Duration = Duration::from_millis(2);
const BOTS_PER_THREAD: usize = 1000;
const RECONNECT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Plan {
    /// Each bot gets a name of its own, and starts at another of the gateways.
    pub config: Config,
    pub count: usize,
    pub input_rate: u32,
    /// With it, bots predict.
    pub world: Option<Arc<World>>,
    /// Needs `world`.
    pub fights: bool,
}

impl Plan {
    pub fn new(gateways: Vec<SocketAddr>, count: usize) -> Self {
        Self {
            config: Config { is_bot: true, ..Config::new(gateways, "bot") },
            count,
            input_rate: 60,
            world: None,
            fights: false,
        }
    }
}

#[derive(Default)]
struct Shared {
    should_stop: AtomicBool,
    tally: Mutex<Tally>,
}

impl Shared {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().expect("no bot thread panics")
    }
}

/// Dropping it makes the bots leave.
pub struct Swarm {
    threads: Vec<(Arc<Shared>, JoinHandle<Result<()>>)>,
    count: usize,
    since: Instant,
}

impl Swarm {
    /// All the bots dial at once.
    pub fn start(mut plan: Plan) -> Result<Self> {
        plan.config.static_frames = plan.world.as_deref().map(super::static_frames).unwrap_or_default();

        allow_sockets(plan.count);

        let thread_count =
            plan.count.div_ceil(BOTS_PER_THREAD).min(std::thread::available_parallelism()?.get());
        let mut swarm = Self { threads: Vec::new(), count: plan.count, since: Now::real().mono };
        for first in 0..thread_count {
            let shared = Arc::new(Shared::default());
            let (plan, theirs, since) = (plan.clone(), shared.clone(), swarm.since);
            let run = move || {
                let bots =
                    (first..plan.count).step_by(thread_count).map(|index| Bot::new(&plan, index, since));
                play(bots.collect(), Atlas::new(plan.world, rand::random()), &theirs)
                    .context("a bot cannot use its socket")
            };
            swarm.threads.push((shared, std::thread::Builder::new().name("bots".into()).spawn(run)?));
        }
        Ok(swarm)
    }

    /// False once every bot has been refused or has given up.
    pub fn is_running(&self) -> bool {
        self.threads.iter().any(|(_, thread)| !thread.is_finished())
    }

    /// Bots that have had a pawn and its first state.
    pub fn joined(&self) -> usize {
        self.threads.iter().map(|(shared, _)| shared.tally().joined).sum()
    }

    /// What the bots have seen since the last report.
    pub fn report(&mut self) -> Report {
        let tallies = self.threads.iter().map(|(shared, _)| shared.tally().take()).collect();
        let now = Now::real().mono;
        Report::new(self.count, now - std::mem::replace(&mut self.since, now), tallies)
    }

    /// Takes a last report, and has the bots say Goodbye. One that is between two gateways gets time to arrive,
    /// so that the report tells it from one that is stuck.
    pub fn stop(mut self) -> Result<Report> {
        let deadline = Now::real().mono + RECONNECT_PATIENCE;
        let is_reconnecting = |(shared, thread): &(Arc<Shared>, JoinHandle<_>)| {
            let tally = shared.tally();
            !thread.is_finished() && tally.playing < tally.joined
        };
        while self.threads.iter().any(is_reconnecting) && Now::real().mono < deadline {
            std::thread::sleep(SLICE);
        }
        let report = self.report();
        self.join().map(|()| report)
    }

    fn join(&mut self) -> Result<()> {
        self.threads.iter().for_each(|(shared, _)| shared.should_stop.store(true, Ordering::Relaxed));
        self.threads.drain(..).try_for_each(|(_, thread)| thread.join().expect("no bot thread panics"))
    }
}

impl Drop for Swarm {
    fn drop(&mut self) {
        let _ = self.join();
    }
}

/// Each client has a socket, and the usual soft limit is 1,024. If this fails, opening one will say so.
pub fn allow_sockets(clients: usize) {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.current.max(Some(files.maximum.unwrap_or(u64::MAX).min(clients as u64 * 4 + 256)));
    let _ = setrlimit(Resource::Nofile, files);
}

fn play(mut bots: Vec<Bot>, mut atlas: Atlas, shared: &Shared) -> std::io::Result<()> {
    let mut is_leaving = false;
    while !bots.is_empty() {
        let started = Now::real();
        if !is_leaving && shared.should_stop.load(Ordering::Relaxed) {
            is_leaving = true;
            bots.iter_mut().for_each(|bot| bot.leave(started));
        }
        let sockets =
            bots.iter().enumerate().flat_map(|(index, bot)| bot.sockets().map(move |socket| (index, socket)));
        let mut readable = nebula_transport::readable(sockets).into_iter().peekable();
        for (index, bot) in bots.iter_mut().enumerate() {
            let has_mail = std::iter::from_fn(|| readable.next_if_eq(&index)).count() > 0;
            if has_mail || bot.is_due(started.mono) {
                bot.step(has_mail, &mut atlas, &mut shared.tally())?;
            }
        }
        bots.retain(|bot| !bot.has_ended());
        std::thread::sleep(SLICE.saturating_sub(Now::real().mono - started.mono));
    }
    Ok(())
}
