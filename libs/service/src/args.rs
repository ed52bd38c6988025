//! The flags that services share.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use nebula_api::ControlPlaneUrl;
use nebula_auth::Keyring;
use tokio::sync::watch;

use crate::watch_secret;

const TOKEN_VARIABLE: &str = "NEBULA_MESH_TOKEN";

#[derive(Clone, Debug, clap::Args)]
pub struct TokenArgs {
    /// A file with the mesh token, read again when it changes. Without it, the token is NEBULA_MESH_TOKEN
    #[arg(long, env = "NEBULA_MESH_TOKEN_FILE", value_name = "FILE")]
    pub mesh_token_file: Option<PathBuf>,
}

impl TokenArgs {
    pub fn watch(&self) -> Result<watch::Receiver<Keyring>> {
        let value = std::env::var(TOKEN_VARIABLE).ok();
        ensure!(
            value.is_some() || self.mesh_token_file.is_some(),
            "no mesh token: set {TOKEN_VARIABLE} or --mesh-token-file"
        );
        watch_secret("mesh token", value, self.mesh_token_file.clone())
    }
}

/// The flags of every service.
#[derive(Clone, Debug, clap::Args)]
pub struct ServiceArgs {
    /// This process's name, which no other process in the mesh may have
    #[arg(long, env = "NEBULA_ID", default_value_t = host_name(), value_parser = parse_id)]
    pub id: String,

    #[command(flatten)]
    pub token: TokenArgs,

    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "NEBULA_METRICS_LISTEN", default_value = "[::]:9100", value_name = "ADDRESS")]
    pub metrics_listen: SocketAddr,

    /// The address at which the rest of the mesh reaches this process
    #[arg(long, env = "NEBULA_ADVERTISE", default_value = "127.0.0.1", value_name = "IP")]
    pub advertise: IpAddr,
}

/// The flags of a service that registers with the control plane.
#[derive(Clone, Debug, clap::Args)]
pub struct NodeArgs {
    /// The control plane
    #[arg(long, env = "NEBULA_URL", default_value = "http://127.0.0.1:7080")]
    pub url: ControlPlaneUrl,

    #[command(flatten)]
    pub service: ServiceArgs,
}

impl std::ops::Deref for NodeArgs {
    type Target = ServiceArgs;

    fn deref(&self) -> &ServiceArgs {
        &self.service
    }
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn parse_id(text: &str) -> Result<String, &'static str> {
    let legal = (1..=253).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
    legal.then(|| text.to_owned()).ok_or("expected 1 to 253 printable ASCII characters, without spaces")
}
