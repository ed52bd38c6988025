//! A worker or a gateway, in place of its process.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use nebula::Worker;
use nebula_api::{LinkEvent, ToLedger};
use nebula_controlplane::StreamId;
use nebula_gateway::{Gateway, Outboxes};
use nebula_transport::ServerIdentity;
use nebula_wire::Now;
use prometheus::Registry;

use crate::network::{Datagram, Network};
use crate::{ProcessUsage, Puppet};

pub(crate) const CLIENT_PORT: u16 = 7000;
pub(crate) const MESH_PORT: u16 = 7100;
pub(crate) const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// Made once, as that takes a while. Runs with encryption draw real keys, so their bytes do not replay.
pub(crate) static CERTIFICATE: std::sync::LazyLock<ServerIdentity> =
    std::sync::LazyLock::new(ServerIdentity::generate);

pub(crate) enum Process {
    Worker(Box<Worker>),
    Gateway(Box<Gateway>),
    Puppet(Box<Puppet>),
    Exited,
}

/// A verdict that the checker has yet to hear of.
pub(crate) struct Fall {
    /// None if entities may be lost with it: it had no shadow, was itself restoring, or died during a quarantine.
    pub shadow: Option<String>,
}

pub(crate) struct Node {
    pub id: String,
    pub host: IpAddr,
    pub process: Process,
    pub registry: Registry,
    pub stream: Option<StreamId>,
    pub from_ledger: VecDeque<LinkEvent>,
    pub datagrams: Vec<Datagram>,
    /// A worker's outside calls, and when each is given up.
    tasks: Vec<(std::time::Instant, nebula::Task)>,
    pub frozen: bool,
    /// Its stream is silent both ways.
    pub is_cut_from_ledger: bool,
    /// How far its wall clock is ahead.
    pub skew_ms: i64,
    /// The one that it last registered as.
    pub incarnation: Option<u32>,
    /// That incarnation has been declared dead, whether or not it knows.
    pub is_condemned: bool,
    pub fall: Option<Fall>,
    pub has_left_empty: bool,
    pub usage: ProcessUsage,
}

impl Node {
    pub fn new(id: &str, host: IpAddr, process: Process, registry: Registry) -> Self {
        let (from_ledger, datagrams) = Default::default();
        Self {
            id: id.to_owned(),
            host,
            process,
            registry,
            stream: None,
            tasks: Vec::new(),
            from_ledger,
            datagrams,
            frozen: false,
            is_cut_from_ledger: false,
            skew_ms: 0,
            incarnation: None,
            is_condemned: false,
            fall: None,
            has_left_empty: false,
            usage: ProcessUsage::default(),
        }
    }

    /// By its own clocks.
    pub fn time(&self, now: Now) -> Now {
        let skew = Duration::from_millis(self.skew_ms.unsigned_abs());
        Now { wall: if self.skew_ms < 0 { now.wall - skew } else { now.wall + skew }, ..now }
    }

    pub fn is_alive(&self) -> bool {
        !matches!(self.process, Process::Exited)
    }

    /// One turn of the process's loop, if it has anything to do. Returns what it says to the ledger.
    pub fn turn(
        &mut self,
        now: Now,
        network: &mut Network,
        out: &mut Outboxes,
        stopwatch: fn() -> Duration,
    ) -> Vec<ToLedger> {
        let is_due = match &self.process {
            _ if self.frozen => return Vec::new(),
            Process::Worker(worker) => worker.next_timeout() <= now.mono,
            Process::Gateway(gateway) => gateway.next_timeout() <= now.mono,
            Process::Puppet(_) => true,
            Process::Exited => false,
        };
        if !is_due && self.datagrams.is_empty() && self.from_ledger.is_empty() {
            return Vec::new();
        }
        let started = stopwatch();
        let (datagrams, events) = (self.datagrams.drain(..), self.from_ledger.drain(..));
        let (said, finished) = match &mut self.process {
            Process::Worker(worker) => {
                datagrams.for_each(|datagram| worker.handle_datagram(now, datagram.from, &datagram.data));
                events.for_each(|event| worker.handle_ledger(now, event));
                worker.poll(now, &mut out.workers);
                while let Some(job) = worker.poll_job() {
                    worker.finish_job(job.run());
                }
                self.tasks.extend(
                    std::iter::from_fn(|| worker.poll_task()).map(|task| (now.mono + task.timeout, task)),
                );
                self.tasks.retain_mut(|(until, task)| {
                    let polled = Pin::new(task).poll(&mut Context::from_waker(Waker::noop()));
                    polled.map(|done| worker.finish_job(done)).is_pending() && now.mono < *until
                });
                let finished = worker.is_finished(now);
                if finished {
                    self.has_left_empty = worker.owned().next().is_none();
                    worker.finish(now, &mut out.workers);
                }
                (std::iter::from_fn(|| worker.poll_ledger()).collect(), finished)
            }
            Process::Gateway(gateway) => {
                datagrams.for_each(|Datagram { from, to, data }| match to.port() {
                    CLIENT_PORT => gateway.handle_client_datagram(now, from, &data),
                    _ => gateway.handle_worker_datagram(now, from, &data),
                });
                events.for_each(|event| gateway.handle_ledger(now, event));
                if gateway.is_told_to_drain() {
                    gateway.drain(now, DRAIN_TIMEOUT);
                }
                gateway.poll(now, out);
                while let Some(job) = gateway.poll_handshake() {
                    gateway.finish_handshake(now, job.run(&CERTIFICATE));
                }
                let finished = gateway.is_finished(now);
                if finished {
                    gateway.finish(now, out);
                }
                (std::iter::from_fn(|| gateway.poll_ledger()).collect(), finished)
            }
            Process::Puppet(puppet) => (puppet.turn(now, datagrams, events, &mut out.workers), false),
            Process::Exited => (Vec::new(), false),
        };
        self.usage.busy += stopwatch() - started;
        self.usage.count(out);
        network.send(now.mono, SocketAddr::new(self.host, MESH_PORT), &mut out.workers);
        network.send(now.mono, SocketAddr::new(self.host, CLIENT_PORT), &mut out.clients);
        if finished {
            self.process = Process::Exited;
        }
        said
    }

    /// The sum of a counter's or gauge's series, or of the one whose label is `label`.
    pub fn metric(&self, name: &str, label: Option<&str>) -> Option<u64> {
        let families = self.registry.gather();
        let series = families.iter().find(|family| family.name() == name)?.get_metric().iter();
        let chosen = series.filter(|metric| {
            label.is_none_or(|label| metric.get_label().iter().any(|pair| pair.value() == label))
        });
        Some(
            chosen
                .map(|metric| (metric.get_counter().get_value() + metric.get_gauge().get_value()) as u64)
                .sum(),
        )
    }
}
