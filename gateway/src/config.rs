//! A gateway's settings.

use std::net::SocketAddr;

use clap::Parser;
use clap::builder::BoolishValueParser;
use nebula_auth::Keyring;
use nebula_auth::oidc::OidcConfig;

/// What a gateway is given by its process.
#[derive(Clone, Debug)]
pub struct Config {
    pub id: String,
    pub probe: Option<SocketAddr>,
    pub mesh_token: Keyring,
    pub signing_keys: Keyring,
    /// Must be secret: anonymous identities are drawn from it.
    pub seed: [u8; 32],
    pub options: Options,
}

/// Between a process's id and the number of one of its further threads.
pub const SHARD_MARK: char = '~';

impl Config {
    pub(crate) fn shard_id(process: &str, number: usize) -> String {
        if number == 0 { process.into() } else { format!("{process}{SHARD_MARK}{number}") }
    }

    /// Whether that gateway is this one, or another thread of its process.
    pub(crate) fn shares_process_with(&self, id: &str) -> bool {
        id.split(SHARD_MARK).next() == self.id.split(SHARD_MARK).next()
    }
}

/// The flags that decide whom a gateway admits and what it sends.
#[derive(Clone, Debug, Parser)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// Refuse clients that do not encrypt
    #[arg(long, env = "NEBULA_REQUIRE_ENCRYPTION", value_parser = BoolishValueParser::new())]
    pub require_encryption: bool,

    /// Refuse clients whose game content has another version. 0 accepts any
    #[arg(long, env = "NEBULA_CONTENT_VERSION", default_value_t = 0, value_name = "NUMBER")]
    pub content_version: u32,

    /// Clients beyond this many are told to try another gateway
    #[arg(long, env = "NEBULA_MAX_CLIENTS", default_value_t = 2000, value_name = "COUNT")]
    pub max_clients: u16,

    /// Accept ID tokens from this OpenID Connect provider
    #[arg(long, env = "NEBULA_OIDC_ISSUER", requires = "oidc_audience", value_name = "URL")]
    pub oidc_issuer: Option<String>,

    /// The audience that an ID token must name: the game's client id at the provider
    #[arg(long, env = "NEBULA_OIDC_AUDIENCE", requires = "oidc_issuer", value_name = "ID")]
    pub oidc_audience: Option<String>,

    /// Name players by this claim of their ID token, rather than as they ask
    #[arg(long, env = "NEBULA_NAME_CLAIM", requires = "oidc_issuer", value_name = "CLAIM")]
    pub name_claim: Option<String>,

    /// Claims of the ID token that the game can read, 16 at most
    #[arg(
        long,
        env = "NEBULA_FORWARD_CLAIMS",
        requires = "oidc_issuer",
        value_delimiter = ',',
        value_name = "CLAIMS"
    )]
    pub forward_claims: Vec<String>,

    /// Refuse players who have no ID token
    #[arg(long, env = "NEBULA_NO_ANONYMOUS", value_parser = BoolishValueParser::new())]
    pub no_anonymous: bool,

    /// How far a player sees
    #[arg(long, env = "NEBULA_INTEREST_RADIUS", default_value_t = 120, value_parser = clap::value_parser!(u16).range(1..=1024), value_name = "METRES")]
    pub interest_radius: u16,

    /// Send every movement, rather than fewer the further away it is
    #[arg(long, env = "NEBULA_NO_RATE_TIERS", value_parser = BoolishValueParser::new())]
    pub no_rate_tiers: bool,

    /// The most that one client is sent. Beyond it, the nearest and stalest movements go first
    #[arg(long, env = "NEBULA_CLIENT_BYTES_PER_SECOND", default_value_t = 512 * 1024, value_parser = clap::value_parser!(u32).range(8192..), value_name = "BYTES")]
    pub client_bytes_per_second: u32,
}

/// The flags' defaults, whatever the environment holds.
impl Default for Options {
    fn default() -> Self {
        let command = <Self as clap::CommandFactory>::command().mut_args(|arg| arg.env(None));
        clap::FromArgMatches::from_arg_matches(&command.get_matches_from(["gateway"]))
            .expect("every flag has a default")
    }
}

impl Options {
    pub fn oidc(&self) -> Option<OidcConfig> {
        Some(OidcConfig { issuer: self.oidc_issuer.clone()?, audience: self.oidc_audience.clone()? })
    }
}
