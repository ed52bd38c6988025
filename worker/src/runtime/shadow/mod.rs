//! A second copy of every entity, on another worker, and bringing a dead worker's entities back from it.
//!
//! A worker streams frames to its shadow over a pipe of their own, so that they never hold up a handover. Each frame
//! is all that changed up to the end of one tick.

mod estate;
mod frame;
mod inquest;
mod restore;
mod ward;

use std::collections::VecDeque;
use std::net::SocketAddr;

use nebula_api::recovery::CareReport;
use nebula_wire::Now;
pub(crate) use ward::CopyState;

use super::Worker;

/// Names an ordered, reliable stream of frames. The worker numbers those that it dials with even numbers; give
/// those that are accepted odd ones.
pub type PipeId = u64;

#[derive(Clone, Debug, PartialEq)]
pub enum PipeOrder {
    Dial(SocketAddr),
    Send(Vec<u8>),
    Close,
}

#[derive(Default)]
pub(crate) struct Shadowing {
    orders: VecDeque<(PipeId, PipeOrder)>,
    pub(super) ward: ward::Ward,
    estates: estate::Estates,
    pub(super) inquests: inquest::Inquests,
}

impl Worker {
    pub fn poll_pipes(&mut self) -> Option<(PipeId, PipeOrder)> {
        self.shadowing.orders.pop_front()
    }

    /// A frame has come or, with None, the pipe has closed.
    pub fn handle_pipe(&mut self, now: Now, pipe: PipeId, frame: Option<&[u8]>) {
        let is_sound = match pipe % 2 {
            0 => self.hear_from_shadow(now, pipe, frame),
            _ => self.hear_from_ward(now, pipe, frame),
        };
        if !is_sound {
            self.shadowing.orders.push_back((pipe, PipeOrder::Close));
        }
    }

    /// Called when the rows have changed, and with each heartbeat.
    pub(super) fn tend_shadowing(&mut self, now: Now) {
        self.tend_pipes(now);
        self.tend_inquests(now);
        self.tend_estates(now);
    }

    pub(super) fn report_care(&mut self, now: Now) -> CareReport {
        CareReport {
            port: self.config.shadow_port,
            copied_to: self.shadowing.ward.copied_to(now),
            restored: self.shadowing.inquests.closed(),
            unreachable: self.links.unreachable(now),
        }
    }

    /// Whether another worker counts on this one to stay.
    pub(super) fn has_dependants(&self) -> bool {
        let is_me = |id: &Option<String>| id.as_ref() == Some(&self.config.id);
        self.is_recovering() || self.topology.mirror().workers.values().any(|row| is_me(&row.care.shadow))
    }
}
