//! The first shard's duties to the process and to browsers, and how the others pass browsers' datagrams to it.

use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use nebula_api::{Link, LinkEvent, ToLedger};
use nebula_auth::Keyring;
use nebula_service::Node;
use nebula_wire::Now;
use prometheus::IntCounter;
use tokio::sync::watch;

use super::shard::{Group, Post, changed};
use crate::Gateway;
use crate::http::{Request, Site};
use crate::webrtc::Browsers;

/// Datagrams on their way to the first shard.
pub const MAX_PASSED: usize = 4096;

pub struct First<'g> {
    pub group: &'g Group,
    pub node: &'g mut Node,
    pub site: Arc<Site>,
    pub offers: tokio::sync::mpsc::Receiver<Request>,
    pub browsers: Browsers,
    pub passed: mpsc::Receiver<(SocketAddr, Vec<u8>)>,
    pub mesh_token: watch::Receiver<Keyring>,
    pub next_report: Instant,
}

impl Post for First<'_> {
    fn poll_event(&mut self) -> Option<LinkEvent> {
        self.node.poll_event()
    }

    fn send(&mut self, message: ToLedger) {
        self.node.send(message);
    }

    fn handle_webrtc(&mut self, now: Instant, from: SocketAddr, datagram: &[u8], gateway: &mut Gateway) {
        self.browsers.handle_datagram(now, from, datagram, &mut gateway.client_links());
    }

    fn begin_turn(&mut self, now: Now, gateway: &mut Gateway) {
        for (from, datagram) in self.passed.try_iter().take(MAX_PASSED) {
            self.browsers.handle_datagram(now.mono, from, &datagram, &mut gateway.client_links());
        }
        // One a turn, so that a flood of offers cannot hold up those who are playing.
        if let Ok(request) = self.offers.try_recv() {
            let _ = request.answer.send(self.browsers.answer(now.mono, &request.offer, &request.addresses));
            self.group.wakers[0].wake();
        }
        if self.node.stop_requested() {
            self.group.drain(self.node.drain_time(self.group.drain_timeout));
        }
    }

    fn end_turn(&mut self, now: Now, gateway: &mut Gateway) -> Option<Instant> {
        self.browsers.poll(now.mono, &mut gateway.client_links());
        self.group.sockets[0].send(&mut self.browsers.outbox);
        self.site.is_open.store(gateway.is_open(), Ordering::Relaxed);
        // Kubernetes sends a terminating pod no new flows, and cuts its old ones if it is not ready.
        self.node.set_ready(gateway.is_open() || self.node.stop_requested());
        if now.mono >= self.next_report {
            self.next_report = now.mono + nebula_api::HEARTBEAT_INTERVAL;
            self.node.mark_alive();
            gateway.world().into_iter().for_each(|world| self.site.level.publish(world));
            changed(&mut self.mesh_token).into_iter().for_each(|token| self.browsers.set_mesh_token(&token));
        }
        Some(self.browsers.next_timeout())
    }
}

pub struct Other<'g> {
    pub group: &'g Group,
    pub link: Link,
    pub to_first: mpsc::SyncSender<(SocketAddr, Vec<u8>)>,
    pub has_passed: bool,
    pub unpassed: IntCounter,
}

impl Post for Other<'_> {
    fn poll_event(&mut self) -> Option<LinkEvent> {
        self.link.poll_event()
    }

    fn send(&mut self, message: ToLedger) {
        self.link.send(message);
    }

    fn handle_webrtc(&mut self, _: Instant, from: SocketAddr, datagram: &[u8], _: &mut Gateway) {
        match self.to_first.try_send((from, datagram.to_vec())) {
            Ok(()) => self.has_passed = true,
            Err(_) => self.unpassed.inc(),
        }
    }

    fn begin_turn(&mut self, _: Now, _: &mut Gateway) {
        if std::mem::take(&mut self.has_passed) {
            self.group.wakers[0].wake();
        }
    }

    fn end_turn(&mut self, _: Now, _: &mut Gateway) -> Option<Instant> {
        None
    }
}
