//! What the gateway says.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use nebula_transport::{Delivery, DisconnectReason};
use nebula_wire::{DecodeError, JoinRejected, Message, Now, RejectCode, Welcome, compact, unbatch};

use super::Client;
use crate::clock::Clock;
use crate::event::Handler;
use crate::route::Cause;
use crate::{Ending, Event, LinkTrouble, Port};

impl Client {
    pub fn handle_datagram(
        &mut self,
        now: Now,
        port: Port,
        from: SocketAddr,
        data: &[u8],
        on_event: &mut Handler,
    ) {
        let Some(link) = self.route.links_mut().find(|link| link.port == port) else { return };
        if from.ip().to_canonical() != link.gateway.ip().to_canonical() || from.port() != link.gateway.port()
        {
            return;
        }
        link.endpoint.handle_datagram(now.mono, from, data, &mut self.inbox);
        // Junk, or another gateway's notice that it does not know us, is no sign of life.
        if link.endpoint.silence(now.mono, link.peer).is_zero() {
            link.heard_at = now.mono;
        }
        self.view.stats.datagrams += 1;
        self.view.stats.bytes += data.len() as u64;
        self.route.promote_answered(now.mono);
        self.handle_inbox(now.mono, port, on_event);
    }

    pub(super) fn handle_inbox(&mut self, now: Instant, port: Port, on_event: &mut Handler) {
        if self.inbox.is_empty() {
            return;
        }
        let mut inbox = std::mem::take(&mut self.inbox);
        for event in inbox.iter() {
            match event {
                nebula_transport::Event::Connected { .. } => {
                    if let Some(link) = self.route.joining.as_mut().filter(|link| link.port == port) {
                        link.connected_at = Some(now);
                    }
                }
                nebula_transport::Event::Message { delivery, payload, .. } => {
                    self.handle_payload(now, port, delivery, payload, on_event);
                }
                nebula_transport::Event::Disconnected { reason, .. } => {
                    self.handle_loss(now, port, reason, on_event)
                }
            }
        }
        inbox.clear();
        self.inbox = inbox;
    }

    fn handle_payload(
        &mut self,
        now: Instant,
        port: Port,
        delivery: Delivery,
        payload: &[u8],
        on_event: &mut Handler,
    ) {
        let version = self.config.protocol_version;
        let mut handle = |bytes: &[u8]| {
            let handled = match bytes {
                [compact::STATE, body @ ..] => self.handle_compact(port, body, on_event),
                _ => Message::decode_as(bytes, version)
                    .and_then(|message| self.handle_message(now, port, delivery, message, on_event)),
            };
            if let Err(error) = handled {
                self.view.stats.malformed += 1;
                if self.view.stats.malformed.is_power_of_two() {
                    tracing::warn!(%error, total = self.view.stats.malformed, "ignored a message from the gateway");
                }
            }
        };
        unbatch(payload).for_each(&mut handle);
    }

    fn handle_compact(&mut self, port: Port, body: &[u8], on_event: &mut Handler) -> Result<(), DecodeError> {
        let Some(link) = self.route.active.as_mut().filter(|link| link.port == port) else {
            self.view.stats.ignored += 1;
            return Ok(());
        };
        let missing = &mut self.scratch[0];
        self.view.apply_batch(&link.unpacker.unpack(body, missing)?, on_event);
        if !missing.is_empty() {
            // The next short entry asks again.
            let _ = link.send(Delivery::Sequenced, missing);
        }
        Ok(())
    }

    fn handle_message(
        &mut self,
        now: Instant,
        port: Port,
        delivery: Delivery,
        message: Message,
        on_event: &mut Handler,
    ) -> Result<(), DecodeError> {
        if !self.route.is_active(port) {
            match message {
                _ if !self.route.is_joining(port) => {}
                Message::Welcome(welcome) => self.handle_welcome(now, welcome, on_event),
                Message::JoinRejected(refusal) => self.handle_refusal(now, port, refusal, on_event),
                Message::Kicked(kicked) => self.end(now, Ending::Kicked(kicked), on_event),
                Message::SessionReplaced(notice) => self.end(now, Ending::Replaced(notice.reason), on_event),
                _ => self.view.stats.ignored += 1,
            }
            return Ok(());
        }
        match message {
            Message::WorldState(batch) => self.view.apply_batch(&batch, on_event),
            Message::OwnerState(state) => {
                if self.view.apply_owner_state(&state, on_event)?
                    && let Some(clock) = &mut self.clock
                {
                    clock.steer(now, &state);
                }
            }
            Message::EntitySpawn(spawn) => self.view.spawn(now, &spawn, on_event)?,
            Message::EntityDespawn(despawn) => self.view.despawn(&despawn, on_event),
            Message::EntityVars(vars) => self.view.apply_vars(&vars, on_event),
            Message::EntityMaps(maps) => self.view.apply_maps(&maps, on_event)?,
            Message::EntityState(sync) => self.view.apply_sync(&sync, on_event)?,
            Message::EntityRpc(call) => self.view.apply_rpc(&call, delivery, on_event),
            Message::FarEntities(far) => self.view.apply_far(&far, on_event),
            Message::ContainerOwnership(rows) => {
                self.view.apply_containers(rows, on_event);
                self.content.is_stirred = true;
            }
            Message::Pong(pong) => self.clock.iter_mut().for_each(|clock| clock.handle_pong(now, &pong)),
            Message::JoinStatus(status) => {
                self.join_status = status;
                on_event(Event::JoinStatus(status));
            }
            Message::JoinRejected(refusal) => self.handle_refusal(now, port, refusal, on_event),
            Message::GatewayDraining(notice) => {
                if self.may_reconnect() && self.route.cause() != Some(Cause::Draining) {
                    let within = Duration::from_secs(notice.reconnect_within_seconds.into());
                    self.route.drain(now, within, notice.server_shutdown);
                    on_event(Event::Reconnecting((&notice).into()));
                }
            }
            Message::Kicked(kicked) => self.end(now, Ending::Kicked(kicked), on_event),
            // It is our own new link that replaces this one.
            Message::SessionReplaced(_) if self.may_reconnect() && self.route.has_said_hello(now) => {
                self.lose_active(now)
            }
            Message::SessionReplaced(notice) => self.end(now, Ending::Replaced(notice.reason), on_event),
            Message::Portals(portals) => self.view.apply_portals(portals, on_event),
            Message::PortalLinks(links) => {
                self.view.apply_links(links, on_event);
                self.content.is_stirred = true;
            }
            Message::InstancePrepare(request) => self.content.add_request(request),
            _ => return Err(DecodeError::Invalid("message for a client")),
        }
        Ok(())
    }

    pub(super) fn may_reconnect(&self) -> bool {
        self.leave_by.is_none() && self.refusal.is_none()
    }

    fn handle_welcome(&mut self, now: Instant, mut welcome: Welcome, on_event: &mut Handler) {
        let link = self.route.switch(now, &self.config);
        let (gateway, asked_at) = (link.gateway, link.hello_sent_at.unwrap_or(now));
        let is_same_session = self.welcome.as_ref().is_some_and(|old| old.client_id == welcome.client_id);
        match &mut self.clock {
            // What the clock has learnt about lead still holds.
            Some(clock) if is_same_session => {
                _ = clock.bound(now, welcome.server_tick, (now - asked_at).as_secs_f64())
            }
            clock => {
                *clock = Some(Clock::new(now, welcome.tick_rate, welcome.server_tick, link.round_trip()))
            }
        }
        if !welcome.token.is_empty() {
            self.config.token.clone_from(&welcome.token);
        }
        if welcome.negotiated_version == 0 {
            welcome.negotiated_version = self.config.protocol_version;
        }
        if self.leave_by.is_some() {
            self.send(Delivery::Reliable, &Message::Goodbye(()));
        }
        self.focus.begin_link();
        self.content = Default::default();
        self.view.begin_link(now, welcome.client_id, on_event);
        on_event(Event::Welcomed { gateway, welcome: self.welcome.insert(welcome) });
    }

    fn handle_refusal(&mut self, now: Instant, port: Port, refusal: JoinRejected, on_event: &mut Handler) {
        // A refusal with a code is never about this gateway alone, whatever its flag says.
        if refusal.retry && refusal.code == RejectCode::NONE {
            self.handle_loss(now, port, DisconnectReason::Refused, on_event);
            self.last_failure = refusal.reason;
        } else if self.route.active.is_some() && !self.route.is_active(port) {
            self.route.stop_searching(now);
            self.refusal = Some(refusal);
        } else {
            self.end(now, Ending::Refused(refusal), on_event);
        }
    }

    pub(super) fn handle_loss(
        &mut self,
        now: Instant,
        port: Port,
        reason: DisconnectReason,
        on_event: &mut Handler,
    ) {
        if !self.route.is_active(port) {
            if self.route.closing.iter().any(|link| link.port == port) {
                return;
            }
            self.route.close(now, port);
            self.last_failure = reason.to_string();
            if matches!(reason, DisconnectReason::PinMismatch { .. }) && self.route.active.is_none() {
                self.end(now, Ending::Incompatible(reason), on_event);
            }
        } else if self.leave_by.is_some() && !self.route.is_taking_over() {
            self.end(now, Ending::Left, on_event);
        } else if let Some(refusal) = self.refusal.take() {
            self.end(now, Ending::Refused(refusal), on_event);
        } else {
            if self.route.cause().is_none() {
                on_event(Event::Reconnecting(LinkTrouble::Lost(reason)));
            }
            self.last_failure = reason.to_string();
            self.lose_active(now);
        }
    }

    fn lose_active(&mut self, now: Instant) {
        if let Some(port) = self.route.active.as_ref().map(|link| link.port) {
            self.route.close(now, port);
            self.route.search(now, Cause::NoLink, Duration::ZERO);
        }
    }
}
