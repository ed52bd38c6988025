//! The shell around the ledger: flags, the election, sockets and the clock.

mod election;
mod http;
mod leader;
mod listener;
mod metrics;
mod saves;
mod stream;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nebula_auth::Keyring;
use nebula_service::{Health, ServiceArgs, bind_tcp, on_stop_signal};
use prometheus::Registry;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};

use self::leader::Input;
use self::listener::Front;
use self::metrics::Metrics;
use crate::ledger::Config;
use crate::store::{Postgres, Sqlite, Store};

#[derive(Clone, clap::Args)]
pub struct Args {
    /// Where to serve the API
    #[arg(long, env = "NEBULA_LISTEN", default_value = "[::]:7080", value_name = "ADDRESS")]
    pub listen: SocketAddr,

    /// postgres://USER@HOST/DATABASE, as psql takes it, or sqlite://PATH. Put a password in the variable or in
    /// PGPASSWORD, where other users cannot see it
    #[arg(long, env = "NEBULA_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    pub database_url: String,

    /// How long to keep trying a database that fails at the start. Later outages are always waited out
    #[arg(long, env = "NEBULA_DATABASE_WAIT_SECONDS", default_value_t = 0, value_name = "SECONDS")]
    pub database_wait_seconds: u32,

    /// How long a worker or gateway may be silent before it is declared dead. Raise it to use a debugger
    #[arg(long, env = "NEBULA_LIFETIME_MS", default_value_t = 1250, value_name = "MS", value_parser = clap::value_parser!(u32).range(500..))]
    pub lifetime_ms: u32,

    /// How long processes have to find a new leader, if that is more than one lifetime
    #[arg(long, env = "NEBULA_START_GRACE_MS", default_value_t = 0, value_name = "MS")]
    pub start_grace_ms: u32,

    /// Never take a silent or unreachable worker for dead, so that one can stop in a debugger. Not for production
    #[arg(long, env = "NEBULA_PATIENT")]
    pub patient: bool,

    #[command(flatten)]
    pub service: ServiceArgs,
}

/// Runs until SIGINT or SIGTERM.
pub fn run(args: Args) -> Result<()> {
    nebula_service::init_logs();
    let token = args.service.token.watch()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(async {
        let (stopper, stop) = watch::channel(false);
        on_stop_signal(move |_| {
            stopper.send_replace(true);
        })?;
        let listener = bind_tcp("the API", args.listen)?;
        let registry = Registry::new();
        let instance = Instance::new(&args, listener.local_addr()?.port(), &registry, stop)?;
        instance.health.serve(args.service.metrics_listen, registry)?;

        let url = args.database_url.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        match url.split_once("://") {
            Some(("postgres" | "postgresql", _)) => {
                instance.serve(listener, token, Postgres::new(url)?).await
            }
            Some(("sqlite", path)) if !path.is_empty() => {
                instance.serve(listener, token, Sqlite::open(Path::new(path))?).await
            }
            _ => bail!("the database URL must be postgres://USER@HOST/DATABASE or sqlite://PATH"),
        }
    });
    runtime.shutdown_background();
    outcome
}

/// Where requests go.
#[derive(Clone)]
enum Route {
    Here(mpsc::Sender<Input>),
    Leader(SocketAddr),
    /// With the reason.
    Nowhere(String),
}

/// One control plane process, leading or not.
struct Instance {
    id: String,
    address: SocketAddr,
    config: Config,
    database_wait: Duration,
    route: watch::Sender<Route>,
    stop: watch::Receiver<bool>,
    health: Health,
    metrics: Metrics,
}

impl Instance {
    fn new(args: &Args, port: u16, registry: &Registry, stop: watch::Receiver<bool>) -> Result<Self> {
        let millis = |count: u32| Duration::from_millis(count.into());
        Ok(Self {
            id: args.service.id.clone(),
            address: SocketAddr::new(args.service.advertise, port),
            config: Config {
                lifetime: millis(args.lifetime_ms),
                start_grace: millis(args.start_grace_ms),
                is_patient: args.patient,
            },
            database_wait: Duration::from_secs(args.database_wait_seconds.into()),
            route: watch::Sender::new(Route::Nowhere("it is starting".to_owned())),
            stop,
            health: Health::default(),
            metrics: Metrics::new(registry)?,
        })
    }

    async fn serve(
        self,
        listener: TcpListener,
        token: watch::Receiver<Keyring>,
        mut store: impl Store,
    ) -> Result<()> {
        let router = http::router(self.route.subscribe(), token).merge(self.health.router());
        let api = axum::serve(Front::new(listener, self.route.subscribe()), router);
        tokio::select! {
            served = api.into_future() => served.context("the API stopped"),
            outcome = self.take_part(&mut store) => outcome.with_context(|| format!("cannot use {store}")),
        }
    }

    /// Stands by and leads in turn, until told to stop.
    async fn take_part(&self, store: &mut impl Store) -> Result<()> {
        let mut patience = Some(self.database_wait);
        loop {
            let (leadership, saved) = tokio::select! {
                won = self.campaign(store, patience.take()) => won?,
                () = self.stopped() => return Ok(()),
            };
            tracing::info!(term = leadership.term, address = %self.address, "leading, on {store}");
            let outcome = self.lead(store, leadership, saved).await;
            self.metrics.step_down();
            let Err(error) = outcome else { return Ok(()) };
            tracing::warn!("no longer leading: {error:#}");
            self.set_route(Route::Nowhere(format!("{error:#}")));
        }
    }

    /// How long a leader tries to commit before it gives up: 1.5 s with the default lifetime.
    fn commit_limit(&self) -> Duration {
        self.config.lifetime * 6 / 5
    }

    fn set_route(&self, route: Route) {
        self.health.set_ready(!matches!(route, Route::Nowhere(_)));
        self.route.send_replace(route);
    }

    async fn stopped(&self) {
        self.stop.clone().wait_for(|stop| *stop).await.ok();
    }
}
