//! The client's core, which does no I/O.

mod content;
mod receiving;
mod sending;
mod timers;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use nebula_transport::{DisconnectReason, Inbox, Outbox};
use nebula_wire::{JoinRejected, JoinStatus, Now, Welcome};
pub use sending::CallError;
use sending::{Call, Focus};

use crate::clock::Clock;
use crate::event::Handler;
use crate::inputs::InputStream;
use crate::route::{Cause, Route};
use crate::{Config, Ending, Event, Port, Stats, View};

/// One player's session, across any number of links. Its owner repeats:
///
/// 1. [`Client::handle_datagram`] for everything that has arrived;
/// 2. [`Client::send_inputs`] and other calls;
/// 3. [`Client::poll`], opening a socket for each new [`Port`] and closing those no longer in [`Client::ports`];
/// 4. sleep until a datagram arrives, [`Client::next_input_at`] or [`Client::next_timeout`].
pub struct Client {
    config: Config,
    route: Route,
    view: View,
    welcome: Option<Welcome>,
    join_status: JoinStatus,
    ending: Option<Ending>,
    /// A final refusal by another gateway, which takes effect when the link in use ends.
    refusal: Option<JoinRejected>,
    last_failure: String,
    /// When to stop waiting for the gateway to close the link after a Goodbye.
    leave_by: Option<Instant>,
    /// When the owner should have polled again.
    expected_at: Option<Instant>,

    clock: Option<Clock>,
    pinged_at: Instant,
    inputs: InputStream,
    drive_inputs: (u64, InputStream),
    calls: Vec<Call>,
    focus: Focus,
    content: content::Content,

    inbox: Inbox,
    outbox: Outbox,
    scratch: [Vec<u8>; 2],
}

impl Client {
    /// Starts dialling at the first [`Client::poll`].
    pub fn new(config: Config, now: Now, seed: u64) -> Self {
        let mut client = Self {
            route: Route::new(seed),
            view: View::new(config.static_frames.clone()),
            config,
            welcome: None,
            join_status: JoinStatus::default(),
            ending: None,
            refusal: None,
            last_failure: String::new(),
            leave_by: None,
            expected_at: None,
            clock: None,
            pinged_at: now.mono,
            inputs: InputStream::default(),
            drive_inputs: Default::default(),
            calls: Vec::new(),
            focus: Focus::default(),
            content: Default::default(),
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            scratch: Default::default(),
        };
        client.start(now.mono);
        client
    }

    /// Joins again after an [`Ending`], as the same player. Call it only when the player asks.
    pub fn rejoin(&mut self, now: Now) {
        if self.ending.take().is_some() {
            self.start(now.mono);
        }
    }

    fn start(&mut self, now: Instant) {
        self.last_failure = DisconnectReason::DialFailed.to_string();
        self.route.search(now, Cause::NoLink, Duration::ZERO);
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    pub fn stats(&self) -> Stats {
        self.view.stats
    }

    /// The latest Welcome of the present session.
    pub fn welcome(&self) -> Option<&Welcome> {
        self.welcome.as_ref()
    }

    pub fn join_status(&self) -> JoinStatus {
        self.join_status
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.ending.as_ref()
    }

    /// The token that the next Hello presents. Save it to return as the same anonymous player.
    pub fn token(&self) -> &str {
        &self.config.token
    }

    /// An OpenID token expires, and every new link needs a valid one.
    pub fn set_token(&mut self, token: String) {
        self.config.token = token;
    }

    /// The gateway of the link in use.
    pub fn gateway(&self) -> Option<SocketAddr> {
        self.route.active.as_ref().map(|link| link.gateway)
    }

    /// The sockets that the client needs, each with the address that it sends to.
    pub fn ports(&self) -> impl Iterator<Item = (Port, SocketAddr)> {
        self.route.links().map(|link| (link.port, link.gateway))
    }

    pub fn round_trip(&self) -> Option<Duration> {
        self.route.active.as_ref().map(|link| link.round_trip())
    }

    /// The mesh's present tick, as the wire counts it.
    pub fn server_tick(&self, now: Now) -> Option<u32> {
        self.clock.as_ref().map(|clock| clock.server_tick(now.mono) as u64 as u32)
    }

    /// How many ticks ahead of [`Client::server_tick`] inputs are stamped.
    pub fn input_lead(&self) -> Option<f64> {
        self.clock.as_ref().map(Clock::lead)
    }

    fn end(&mut self, now: Instant, ending: Ending, on_event: &mut Handler) {
        self.route.close_all(now);
        self.view.clear(now, on_event);
        // The session token goes only when the session is known to be over.
        if matches!(ending, Ending::Left | Ending::Kicked(_) | Ending::Replaced(_)) {
            self.welcome = None;
        }
        (self.refusal, self.leave_by, self.clock) = (None, None, None);
        (self.join_status, self.calls, self.content) = Default::default();
        on_event(Event::Ended(self.ending.insert(ending)));
    }
}
