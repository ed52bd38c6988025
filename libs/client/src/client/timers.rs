//! What a client does as time passes.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use nebula_transport::{Delivery, DisconnectReason, Outbox};
use nebula_wire::{Hello, HelloFlags, Message, Now, PROTOCOL_VERSION, Ping, Role, compact};

use super::Client;
use crate::event::Handler;
use crate::route::Cause;
use crate::{Ending, Event, LinkTrouble, Port};

const PING_INTERVAL: Duration = Duration::from_millis(500);
/// A link this quiet is pinged often, so that a stall means a fault and not a lull with one lost packet.
const QUIET: Duration = Duration::from_millis(300);
const QUIET_PING_INTERVAL: Duration = Duration::from_millis(80);
/// A poll this late means that the client itself was stopped.
const PAUSE: Duration = Duration::from_millis(200);

impl Client {
    /// Runs the timers, and passes `transmit` each port's datagrams, which all go to the address given with them.
    pub fn poll(
        &mut self,
        now: Now,
        on_event: &mut Handler,
        transmit: &mut dyn FnMut(Port, SocketAddr, &mut Outbox),
    ) {
        let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= now.mono);
        if let Some(pause) = self.expected_at.map(|at| now.mono - at).filter(|late| *late > PAUSE) {
            self.route.forgive(now.mono, pause);
        }

        let is_stalled = is_due(self.route.stalls_at(&self.config));
        match self.route.cause() {
            None if is_stalled && self.may_reconnect() => {
                self.route.search(now.mono, Cause::Stalled, Duration::ZERO);
                on_event(Event::Reconnecting(LinkTrouble::Stalled));
            }
            Some(Cause::Stalled) if !is_stalled && !self.route.is_taking_over() => {
                self.route.stop_searching(now.mono)
            }
            _ => {}
        }
        if is_due(self.route.joining_expires_at())
            && let Some(port) = self.route.joining.as_ref().map(|link| link.port)
        {
            self.handle_loss(now.mono, port, DisconnectReason::Timeout, on_event);
        }
        if is_due(self.leave_by) {
            self.end(now.mono, Ending::Left, on_event);
        }
        if is_due(self.route.gives_up_at(&self.config)) {
            self.end(now.mono, Ending::Unreachable(self.last_failure.clone()), on_event);
        }
        if is_due(self.route.dial_due_at()) {
            self.route.dial(now, &self.config);
        }
        if is_due(self.route.hello_due_at()) {
            self.say_hello(now.mono, on_event);
        }
        if self.route.active.is_some() {
            self.view.sweep(now.mono, on_event);
            self.tend_content(on_event);
            self.send_calls();
            self.send_focus(now.mono);
        }
        if let Some(clock) = self.clock.as_ref().filter(|_| is_due(self.ping_due_at())) {
            self.pinged_at = now.mono;
            self.send(Delivery::Sequenced, &Message::Ping(Ping { client_time: clock.seconds(now.mono) }));
        }

        self.flush_links(now.mono, on_event, transmit);
        self.expected_at = self.next_timeout(now);
    }

    /// When to call [`Client::poll`] next. None once the client has ended and closed its links.
    pub fn next_timeout(&self, now: Now) -> Option<Instant> {
        let route = &self.route;
        let watches_for_stall = route.cause().is_none() && self.may_reconnect();
        let timers = [
            route.stalls_at(&self.config).filter(|_| watches_for_stall),
            route.joining_expires_at(),
            route.gives_up_at(&self.config),
            route.dial_due_at(),
            route.hello_due_at(),
            route.closing.first().map(|_| now.mono),
            route.active.as_ref().and(self.view.sweep_at()),
            route.active.as_ref().and(self.focus.due_at(now.mono)),
            route.active.as_ref().and(self.content.is_stirred.then_some(now.mono)),
            self.ping_due_at(),
            self.leave_by,
        ];
        timers.into_iter().chain(route.links().map(|link| link.endpoint.next_timeout())).flatten().min()
    }

    fn ping_due_at(&self) -> Option<Instant> {
        let quiet_at = self.route.active.as_ref()?.heard_at + QUIET;
        Some((self.pinged_at + PING_INTERVAL).min(quiet_at.max(self.pinged_at + QUIET_PING_INTERVAL)))
    }

    fn say_hello(&mut self, now: Instant, on_event: &mut Handler) {
        let config = &self.config;
        let hello = Message::Hello(Hello {
            protocol_version: config.protocol_version,
            role: Role::CLIENT,
            id: config.name.clone(),
            flags: if config.is_bot { HelloFlags::BOT } else { HelloFlags::default() },
            token: config.token.clone(),
            session: self.welcome.as_ref().map(|welcome| welcome.session_token.clone()).unwrap_or_default(),
            scope_key: config.scope_key.clone(),
            game_content_version: config.content_version,
            ..Hello::default()
        });
        match hello.to_vec() {
            Ok(mut bytes) => {
                if config.compact_state && config.protocol_version == PROTOCOL_VERSION {
                    bytes.extend_from_slice(compact::REQUEST);
                }
                self.route.say_hello(now, &bytes)
            }
            Err(_) => self.end(now, Ending::HelloTooLong, on_event),
        }
    }

    fn flush_links(
        &mut self,
        now: Instant,
        on_event: &mut Handler,
        transmit: &mut dyn FnMut(Port, SocketAddr, &mut Outbox),
    ) {
        // One Disconnect is enough for a closed link: if it is lost, the gateway times the link out.
        let mut flush = |link: &mut crate::link::Link, inbox: &mut _, outbox: &mut Outbox| {
            link.endpoint.poll(now, inbox, outbox);
            if !outbox.is_empty() {
                transmit(link.port, link.gateway, outbox);
                outbox.clear();
            }
        };
        let mut done = None;
        // Handling one link's events can close others, so each step looks for the next port afresh.
        while let Some(link) =
            self.route.links_mut().filter(|link| Some(link.port) > done).min_by_key(|link| link.port)
        {
            let port = link.port;
            flush(link, &mut self.inbox, &mut self.outbox);
            self.handle_inbox(now, port, on_event);
            done = Some(port);
        }
        for mut link in self.route.closing.drain(..) {
            flush(&mut link, &mut self.inbox, &mut self.outbox);
        }
        self.inbox.clear();
    }
}
