//! What the simulated processes would cost.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use nebula_gateway::Outboxes;

use crate::network::{Kind, identify};

/// Since the last call of [`Sim::take_usage`](crate::Sim::take_usage).
#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub workers: Vec<ProcessUsage>,
    pub gateways: Vec<ProcessUsage>,
    /// The time in the ledger, the operator and the store.
    pub control: Duration,
}

/// Bytes are payload, without the headers of UDP, TCP or IP.
#[derive(Clone, Debug, Default)]
pub struct ProcessUsage {
    /// The time in its core, by [`Setup::stopwatch`](crate::Setup::stopwatch).
    pub busy: Duration,
    pub to_workers: BTreeMap<IpAddr, usize>,
    pub to_gateways: BTreeMap<IpAddr, usize>,
    pub to_clients: usize,
    /// To its shadow, with its answers to its wards.
    pub on_pipes: usize,
}

impl Usage {
    pub fn busy(&self) -> Duration {
        self.workers.iter().chain(&self.gateways).map(|process| process.busy).sum::<Duration>() + self.control
    }
}

impl ProcessUsage {
    pub(crate) fn count(&mut self, out: &Outboxes) {
        for (to, datagram) in out.workers.iter() {
            let is_worker = identify(to.ip()).0 == Kind::Worker;
            let peers = if is_worker { &mut self.to_workers } else { &mut self.to_gateways };
            *peers.entry(to.ip()).or_default() += datagram.len();
        }
        self.to_clients += out.clients.iter().map(|(_, datagram)| datagram.len()).sum::<usize>();
    }
}
