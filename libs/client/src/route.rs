//! Finding a gateway, and finding another when that one fails or leaves.
//!
//! Dials overlap, so a dead address delays the next by only a moment. The first to be answered goes on to say
//! Hello. The link in use is kept until another has been welcomed.

use std::time::{Duration, Instant};

use nebula_transport::Delivery;
use nebula_wire::Now;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg32;

use crate::Config;
use crate::link::{Link, Port};

const MAX_DIALS: usize = 6;
const FIRST_JOIN_SPACING: Duration = Duration::from_secs(1);
/// A player is waiting with a frozen world, and a load balancer may still send some dials to the gateway that died.
const REJOIN_SPACING: Duration = Duration::from_millis(150);
/// How many dials of a rejoin keep that pace.
const QUICK_REJOINS: u32 = 12;
const MAX_SPACING: Duration = Duration::from_secs(2);
/// Spreads a draining gateway's clients, so that they do not all arrive at the next in one tick.
const DRAIN_SPREAD: Duration = Duration::from_millis(500);
/// Draining can take a gateway out of a load balancer at once. Then there is no time to spread out.
const DRAIN_SILENCE: Duration = Duration::from_millis(80);
/// Three of the transport's pings.
const JOINING_SILENCE: Duration = Duration::from_millis(1600);
/// Longer than a gateway waits for a session before it refuses.
const WELCOME_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a Hello waits for calls on the old link to be acknowledged, as they might be lost otherwise.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    NoLink,
    Stalled,
    Draining,
}

struct Search {
    cause: Cause,
    /// Since when there has been no link at all.
    unlinked_since: Option<Instant>,
    next_dial: Instant,
    dials: u32,
    has_said_hello: bool,
    /// The first dial is waiting only so that clients spread out.
    is_spreading: bool,
}

pub struct Route {
    /// The link that has been welcomed.
    pub active: Option<Link>,
    /// The link that has been answered, and not yet welcomed.
    pub joining: Option<Link>,
    dials: Vec<Link>,
    /// Links that have yet to send their Disconnect.
    pub closing: Vec<Link>,
    search: Option<Search>,
    has_joined: bool,
    /// Until when a Hello of a search that was called off may yet cost the active link its session.
    hello_echoes_until: Option<Instant>,
    next_gateway: usize,
    next_port: u32,
    random: Pcg32,
}

impl Route {
    pub fn new(seed: u64) -> Self {
        Self {
            active: None,
            joining: None,
            dials: Vec::new(),
            closing: Vec::new(),
            search: None,
            has_joined: false,
            hello_echoes_until: None,
            next_gateway: 0,
            next_port: 0,
            random: Pcg32::seed_from_u64(seed),
        }
    }

    pub fn links(&self) -> impl Iterator<Item = &Link> {
        self.active.iter().chain(&self.joining).chain(&self.dials).chain(&self.closing)
    }

    pub fn links_mut(&mut self) -> impl Iterator<Item = &mut Link> {
        self.active.iter_mut().chain(&mut self.joining).chain(&mut self.dials).chain(&mut self.closing)
    }

    pub fn is_active(&self, port: Port) -> bool {
        self.active.as_ref().is_some_and(|link| link.port == port)
    }

    pub fn is_joining(&self, port: Port) -> bool {
        self.joining.as_ref().is_some_and(|link| link.port == port)
    }

    /// Whether another link is asking for our session, which the active one is then about to lose.
    pub fn is_taking_over(&self) -> bool {
        self.joining.as_ref().is_some_and(|link| link.hello_sent_at.is_some())
    }

    /// Whether any link has lately asked for it, even one that has failed since.
    pub fn has_said_hello(&self, now: Instant) -> bool {
        self.search.as_ref().is_some_and(|search| search.has_said_hello)
            || self.hello_echoes_until.is_some_and(|until| now < until)
    }

    pub fn say_hello(&mut self, now: Instant, hello: &[u8]) {
        if let (Some(link), Some(search)) = (&mut self.joining, &mut self.search) {
            (link.hello_sent_at, search.has_said_hello) = (Some(now), true);
            // A link that cannot take it reports its own end.
            let _ = link.send(Delivery::Reliable, hello);
        }
    }

    pub fn cause(&self) -> Option<Cause> {
        self.search.as_ref().map(|search| search.cause)
    }

    /// Starts looking for a link, or gives a search that is under way a new cause.
    pub fn search(&mut self, now: Instant, cause: Cause, delay: Duration) {
        let next_dial = now + delay;
        let search = self.search.get_or_insert(Search {
            cause,
            unlinked_since: None,
            next_dial,
            dials: 0,
            has_said_hello: false,
            is_spreading: false,
        });
        search.cause = cause;
        if cause == Cause::NoLink {
            search.unlinked_since.get_or_insert(now);
        }
        if search.dials == 0 {
            search.next_dial = search.next_dial.min(next_dial);
        }
    }

    pub fn drain(&mut self, now: Instant, within: Duration, server_shutdown: bool) {
        let spread = DRAIN_SPREAD.min(within / 4).mul_f64(self.random.random());
        self.search(now, Cause::Draining, if server_shutdown { FIRST_JOIN_SPACING + spread } else { spread });
        self.search.iter_mut().for_each(|search| search.is_spreading = !server_shutdown && search.dials == 0);
    }

    pub fn stop_searching(&mut self, now: Instant) {
        if self.search.take().is_some_and(|search| search.has_said_hello) {
            self.hello_echoes_until = Some(now + WELCOME_TIMEOUT);
        }
        self.close_where(now, |route, port| !route.is_active(port));
    }

    pub fn close(&mut self, now: Instant, port: Port) {
        self.close_where(now, |_, other| other == port);
    }

    pub fn close_all(&mut self, now: Instant) {
        self.search = None;
        self.close_where(now, |_, _| true);
    }

    fn close_where(&mut self, now: Instant, should_close: impl Fn(&Self, Port) -> bool) {
        let ports: Vec<Port> =
            self.links().map(|link| link.port).filter(|port| should_close(self, *port)).collect();
        let is_chosen = |link: &mut Link| ports.contains(&link.port);
        let closed = self.active.take_if(is_chosen).into_iter().chain(self.joining.take_if(is_chosen));
        for mut link in closed.chain(self.dials.extract_if(.., is_chosen)) {
            link.endpoint.disconnect(now, link.peer);
            self.closing.push(link);
        }
    }

    /// Moves the first dial that has been answered on to joining, and gives up the rest.
    pub fn promote_answered(&mut self, now: Instant) {
        if let Some(index) = self.dials.iter().position(Link::is_answered) {
            self.joining = Some(self.dials.swap_remove(index));
            self.close_where(now, |route, port| !route.is_active(port) && !route.is_joining(port));
        }
    }

    /// The joining link has been welcomed.
    pub fn switch(&mut self, now: Instant, config: &Config) -> &Link {
        self.close_where(now, |route, port| !route.is_joining(port));
        (self.search, self.has_joined, self.hello_echoes_until) = (None, true, None);
        let link = self.joining.take().expect("only a joining link is welcomed");
        self.next_gateway =
            config.gateways.iter().position(|addr| *addr == link.gateway).map_or(0, |index| index + 1);
        self.active.insert(link)
    }

    /// Does not hold the time that the client itself was paused against its links.
    pub fn forgive(&mut self, now: Instant, pause: Duration) {
        for link in self.links_mut() {
            link.heard_at = (link.heard_at + pause).min(now);
        }
        if let Some(search) = self.search.as_mut().filter(|search| search.dials > 0) {
            search.next_dial = search.next_dial.max(now + REJOIN_SPACING);
        }
    }

    pub fn stalls_at(&self, config: &Config) -> Option<Instant> {
        self.active.as_ref().map(|link| link.heard_at + config.stall_timeout + link.round_trip())
    }

    pub fn gives_up_at(&self, config: &Config) -> Option<Instant> {
        self.search.as_ref()?.unlinked_since?.checked_add(config.give_up_after?)
    }

    pub fn joining_expires_at(&self) -> Option<Instant> {
        let link = self.joining.as_ref()?;
        let silent_at = link.heard_at + JOINING_SILENCE + link.round_trip();
        Some(link.hello_sent_at.map_or(silent_at, |sent| silent_at.min(sent + WELCOME_TIMEOUT)))
    }

    pub fn hello_due_at(&self) -> Option<Instant> {
        let connected_at = self.joining.as_ref().filter(|link| link.hello_sent_at.is_none())?.connected_at?;
        let has_calls_out = self.active.as_ref().is_some_and(|old| old.endpoint.unacked_bytes(old.peer) > 0);
        let must_wait = has_calls_out && self.cause() == Some(Cause::Draining);
        Some(if must_wait { connected_at + FLUSH_TIMEOUT } else { connected_at })
    }

    pub fn dial_due_at(&self) -> Option<Instant> {
        let search = self.search.as_ref().filter(|_| self.joining.is_none())?;
        Some(match &self.active {
            Some(link) if search.is_spreading => search.next_dial.min(link.heard_at + DRAIN_SILENCE),
            _ => search.next_dial,
        })
    }

    pub fn dial(&mut self, now: Now, config: &Config) {
        let Some(search) = &mut self.search else { return };
        let (base, quick) =
            if self.has_joined { (REJOIN_SPACING, QUICK_REJOINS) } else { (FIRST_JOIN_SPACING, 0) };
        // Every address gets a few quick tries before the pace slackens.
        let passes = search.dials.saturating_sub(quick) / config.gateways.len().max(1) as u32;
        let spacing = (base * passes.saturating_sub(2).clamp(1, 16)).min(MAX_SPACING);
        search.next_dial = now.mono + spacing.mul_f64(self.random.random_range(0.8..1.2));
        (search.dials, search.is_spreading) = (search.dials + 1, false);
        if config.gateways.is_empty() {
            return;
        }
        if self.dials.len() == MAX_DIALS {
            self.close(now.mono, self.dials[0].port);
        }
        let gateway = config.gateways[self.next_gateway % config.gateways.len()];
        self.dials.push(Link::dial(
            now,
            Port(self.next_port),
            gateway,
            config.encryption,
            self.random.random(),
        ));
        self.next_gateway += 1;
        self.next_port += 1;
    }
}
