//! `nebula-mesh bots`: real clients that play the arena and report what they saw.

mod bot;
pub mod report;
mod senses;
pub mod swarm;
mod walk;

use std::io::Write;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nebula_client::wire::glam::DAffine3;
use nebula_client::wire::{MIN_CLIENT_VERSION, Now, PROTOCOL_VERSION};
use nebula_client::{Config, Encryption, Fingerprint};
use nebula_world::{Manifest, World};
use swarm::{Plan, Swarm};

#[derive(clap::Args)]
pub struct Args {
    /// A gateway, or a load balancer before several. Repeat it, or use commas, to share the bots out
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', default_value = "127.0.0.1:7000")]
    gateway: Vec<String>,
    /// How many bots to run
    #[arg(long, default_value = "10")]
    count: NonZeroUsize,
    /// How long to run [default: until SIGINT or SIGTERM]
    #[arg(long, value_parser = parse_seconds)]
    seconds: Option<Duration>,
    /// Play in this scope rather than in the public world. Bots wait until it is active
    #[arg(long, value_name = "TEMPLATE/KEY")]
    scope: Option<String>,
    /// Encrypt the links
    #[arg(long)]
    encrypt: bool,
    /// Encrypt the links, and accept only the certificate with this fingerprint
    #[arg(long, value_name = "FINGERPRINT")]
    pin: Option<Fingerprint>,
    /// The protocol version to speak
    #[arg(long, default_value_t = PROTOCOL_VERSION,
          value_parser = clap::value_parser!(u16).range(i64::from(MIN_CLIENT_VERSION)..=i64::from(PROTOCOL_VERSION)))]
    protocol: u16,
    /// The content version to claim
    #[arg(long, default_value_t = 0)]
    content_version: u32,
    /// Datagrams that each bot sends a second. They carry an input for every tick, whatever the rate
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(2..=60))]
    input_rate: u32,
    /// The mesh's world, so that bots keep inside it and predict. Without it they learn its seams as they walk
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Shoot, throw grenades and work doors. Without --file, the world is taken to be the built-in one
    #[arg(long)]
    fight: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

pub fn run(args: Args) -> Result<()> {
    let mut plan = Plan::new(resolve(&args.gateway)?, args.count.get());
    let is_encrypted = args.encrypt || args.pin.is_some();
    plan.config = Config {
        encryption: if is_encrypted { Encryption::Require { pin: args.pin } } else { Encryption::Off },
        protocol_version: args.protocol,
        content_version: args.content_version,
        scope_key: args.scope.clone().unwrap_or_default(),
        ..plan.config
    };
    plan.input_rate = args.input_rate;
    plan.fights = args.fight;
    let manifest = match &args.file {
        Some(file) => Some(Manifest::read(file)?),
        None => args
            .fight
            .then(|| Manifest::parse("the built-in world", nebula_arena::WORLD.into()))
            .transpose()?,
    };
    if let Some(manifest) = manifest {
        let world = Arc::new(World::new(&manifest.world()?)?);
        if let Some(key) = &args.scope {
            world.check_scope_key(key).with_context(|| format!("cannot play in the scope {key:?}"))?;
        }
        plan.world = Some(world);
    }

    let is_stopped = Arc::new(AtomicBool::new(false));
    let flag = is_stopped.clone();
    // The runtime only listens for signals.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let _context = runtime.enter();
    nebula_service::on_stop_signal(move |_| flag.store(true, Ordering::Relaxed))?;

    let started = Now::real().mono;
    let swarm = Swarm::start(plan)?;
    let mut has_announced = false;
    while !is_stopped.load(Ordering::Relaxed)
        && swarm.is_running()
        && args.seconds.is_none_or(|limit| Now::real().mono - started < limit)
    {
        if !has_announced && swarm.joined() == args.count.get() {
            eprintln!("{} bots joined", args.count);
            has_announced = true;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    let report = swarm.stop()?;
    let text = if args.json { serde_json::to_string_pretty(&report)? } else { report.to_string() };
    writeln!(std::io::stdout(), "{text}")?;

    if let Some((reason, count)) = report.ended.iter().max_by_key(|(_, count)| **count) {
        bail!("{count} of {} bots stopped: {reason}", report.bots);
    }
    if report.joined < report.bots {
        let cause = report.still_waiting.as_deref().unwrap_or_default();
        bail!(
            "{} of {} bots did not join through {}: {cause}",
            report.bots - report.joined,
            report.bots,
            args.gateway.join(", ")
        );
    }
    Ok(())
}

/// For [`Config::static_frames`].
pub fn static_frames(world: &World) -> Arc<[DAffine3]> {
    let frames = world.containers().iter().map(|container| container.frame);
    frames.map(|frame| DAffine3::from_rotation_translation(frame.rotation, frame.origin)).collect()
}

/// Every address of every name, so that a headless Service gives all its gateways.
fn resolve(names: &[String]) -> Result<Vec<SocketAddr>> {
    let mut all = Vec::new();
    for name in names {
        let found = name
            .trim()
            .to_socket_addrs()
            .with_context(|| format!("cannot resolve the gateway {name:?} as HOST:PORT"))?;
        all.extend(found);
    }
    Ok(all)
}
