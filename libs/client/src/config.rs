//! What a client is told before it joins.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use nebula_transport::Encryption;
use nebula_wire::PROTOCOL_VERSION;
use nebula_wire::glam::DAffine3;

#[derive(Clone)]
pub struct Config {
    /// Tried in turn, from the first. One address of a load balancer is enough.
    pub gateways: Vec<SocketAddr>,
    pub name: String,
    /// An OpenID token, or the token of an earlier session. Empty asks for a new anonymous identity.
    pub token: String,
    /// The scope to be placed in, such as `dungeon/42`. Empty for the public world.
    pub scope_key: String,
    /// The game answers each [`crate::Event::Prepare`] with [`crate::Client::content_loaded`]. Otherwise all content is ready at once.
    pub loads_content: bool,
    pub content_version: u32,
    /// 29 or 30.
    pub protocol_version: u16,
    /// Asks for compact state, in which movement beyond 6 m is rounded to a centimetre. It needs protocol 30.
    pub compact_state: bool,
    pub is_bot: bool,
    pub encryption: Encryption,
    /// Where each static container lies in the world, by index. The protocol does not say.
    pub static_frames: Arc<[DAffine3]>,
    /// Silence after which another link is dialled. The old one is kept in case it recovers.
    pub stall_timeout: Duration,
    /// How long to keep dialling without a link. None is for ever.
    pub give_up_after: Option<Duration>,
}

impl Config {
    pub fn new(gateways: Vec<SocketAddr>, name: impl Into<String>) -> Self {
        Self {
            gateways,
            name: name.into(),
            token: String::new(),
            scope_key: String::new(),
            loads_content: false,
            content_version: 0,
            protocol_version: PROTOCOL_VERSION,
            compact_state: true,
            is_bot: false,
            encryption: Encryption::Off,
            static_frames: Arc::default(),
            stall_timeout: Duration::from_millis(750),
            give_up_after: Some(Duration::from_secs(30)),
        }
    }
}
