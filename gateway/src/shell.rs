//! The gateway's process: its flags, its sockets and its threads.

mod posts;
mod shard;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::BoolishValueParser;
use nebula_api::Link;
use nebula_auth::oidc::{self, KeySet};
use nebula_service::{Asset, Node, NodeArgs};
use nebula_transport::{ServerIdentity, Socket, Waker};
use nebula_wire::{Claim, Claims, Now};
use prometheus::Registry;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use tokio::sync::{Notify, watch};

use self::posts::{First, MAX_PASSED, Other};
use self::shard::{Duty, Group, Shard};
use crate::config::SHARD_MARK;
use crate::http::PublicAddress;
use crate::webrtc::Browsers;
use crate::{Options, certificate, http};

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// The address for clients: UDP for play, and TCP for /healthz and browsers
    #[arg(long, env = "NEBULA_LISTEN", default_value = "[::]:7000", value_name = "ADDRESS")]
    pub listen: SocketAddr,

    /// How many threads share the clients, each using up to a core. Browsers are all served by the first
    #[arg(long, env = "NEBULA_GATEWAY_THREADS", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=64), value_name = "COUNT")]
    pub threads: u8,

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
    ensure!(
        !args.node.id.contains(SHARD_MARK),
        "a gateway's id may not contain {SHARD_MARK}, which names its threads"
    );
    let threads = usize::from(args.threads);
    ensure!(threads == 1 || cfg!(target_os = "linux"), "--threads needs Linux");
    let sockets = Socket::bind_group(args.listen, threads)
        .with_context(|| format!("cannot listen on UDP {}", args.listen))?;
    let wakers = (0..threads).map(|_| Waker::new()).collect::<Result<Vec<_>, _>>()?;
    let (registry, address, waker) = (Registry::new(), sockets[0].local_addr(), wakers[0].clone());
    let registries = shard_registries(&registry, threads)?;
    let mut node = Node::start(&args.node, registry, move || waker.wake())?;
    let page = Some(page).filter(|_| !args.no_browsers);
    let (site, offers) = http::serve(&node, address, page, args.webrtc_address, wakers[0].clone())?;
    let identity = args
        .certificate_file
        .as_deref()
        .map_or_else(|| Ok(ServerIdentity::generate()), certificate::load_or_create)?;
    tracing::info!(%address, fingerprint = %identity.fingerprint(), "listening for clients");
    let (oidc_keys, refresh_keys) = fetch_oidc_keys(&node, &args.options);
    let group = &Group {
        id: args.node.id.clone(),
        probe: node.probe_addr(),
        options: args.options,
        sockets,
        wakers,
        identity: identity.into(),
        mesh_token: node.mesh_token(),
        signing_keys: match (std::env::var("NEBULA_SIGNING_KEY").ok(), args.signing_key_file) {
            (None, None) => node.mesh_token(),
            (value, file) => nebula_service::watch_secret("signing key", value, file)?,
        },
        oidc_keys,
        refresh_keys,
        drain_timeout: Duration::from_secs(args.drain_timeout_seconds.into()),
        drain_time: OnceLock::new(),
        unfinished: threads.into(),
    };

    let (runtime, url, (to_first, passed)) =
        (&node.runtime().clone(), &args.node.url, mpsc::sync_channel(MAX_PASSED));
    let run_other = |number: usize, duty: Duty<'_>| {
        let _span = tracing::error_span!("gateway", gateway = group.id, thread = number).entered();
        let (shard, waker) = (Shard::new(group, number, &registries[number])?, group.wakers[number].clone());
        let link = runtime
            .block_on(async { Link::open(url.clone(), group.mesh_token.clone(), move || waker.wake()) });
        let unpassed = shard.gateway.drops().reason("webrtc_thread_queue");
        let mut post = Other { group, link, to_first: to_first.clone(), has_passed: false, unpassed };
        shard.run(&mut post, duty).map(|()| runtime.block_on(post.link.finish()))
    };
    std::thread::scope(|scope| {
        let spawn = |number| {
            let (thread, duty) = (std::thread::Builder::new().name(format!("clients-{number}")), Duty(group));
            thread.spawn_scoped(scope, move || run_other(number, duty))
        };
        let (duty, others) = (Duty(group), Vec::from_iter((1..threads).map(spawn)));
        let (shard, mesh_token, now) =
            (Shard::new(group, 0, &registries[0])?, group.mesh_token.clone(), Now::real().mono);
        let among_gateways = SocketAddr::new(args.node.advertise, address.port());
        let browsers =
            Browsers::new(now, among_gateways, &mesh_token.borrow(), &registries[0], shard.gateway.drops());
        let mut post =
            First { group, node: &mut node, site, offers, browsers, passed, mesh_token, next_report: now };
        shard.run(&mut post, duty)?;
        others.into_iter().try_for_each(|thread| thread?.join().map_err(|_| anyhow!("a thread panicked"))?)
    })?;
    node.finish();
    Ok(())
}

/// With several threads, each one's metrics have its number as a label.
fn shard_registries(process: &Registry, threads: usize) -> Result<Vec<Registry>> {
    struct Shards(Vec<Registry>);

    impl Collector for Shards {
        fn desc(&self) -> Vec<&Desc> {
            Vec::new()
        }

        fn collect(&self) -> Vec<MetricFamily> {
            self.0.iter().flat_map(Registry::gather).collect()
        }
    }

    let labels = |number: usize| (threads > 1).then(|| [("thread".into(), number.to_string())].into());
    let shards =
        (0..threads).map(|it| Registry::new_custom(None, labels(it))).collect::<Result<Vec<_>, _>>()?;
    process.register(Box::new(Shards(shards.clone())))?;
    Ok(shards)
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

fn fetch_oidc_keys(node: &Node, options: &Options) -> (watch::Receiver<KeySet>, Arc<Notify>) {
    let ((sender, keys), refresh) = (watch::channel(KeySet::default()), Arc::new(Notify::new()));
    if let Some(config) = options.oidc() {
        node.runtime().spawn(oidc::keep_keys_fresh(config, sender, refresh.clone()));
    }
    (keys, refresh)
}
