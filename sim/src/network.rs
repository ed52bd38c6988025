//! A network that delays, reorders, duplicates and loses datagrams.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use nebula_transport::Outbox;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

/// The second byte of a host's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Worker = 1,
    Gateway = 2,
    Player = 3,
    Raw = 4,
    Seat = 5,
}

pub(crate) fn host(kind: Kind, number: usize) -> IpAddr {
    Ipv4Addr::new(127, kind as u8, (number >> 8) as u8, number as u8).into()
}

pub(crate) fn identify(host: IpAddr) -> (Kind, usize) {
    let IpAddr::V4(host) = host else { unreachable!("the simulator has no other addresses") };
    let [_, kind, high, low] = host.octets();
    (
        [Kind::Worker, Kind::Gateway, Kind::Player, Kind::Raw, Kind::Seat][usize::from(kind) - 1],
        usize::from(high) << 8 | usize::from(low),
    )
}

/// One direction of a path.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conditions {
    pub latency: Duration,
    /// Up to this much more, for each datagram by itself, which reorders them.
    pub jitter: Duration,
    pub loss: f64,
    pub duplication: f64,
}

impl Conditions {
    pub fn ms(latency: u64, jitter: u64) -> Self {
        Self {
            latency: Duration::from_millis(latency),
            jitter: Duration::from_millis(jitter),
            ..Self::default()
        }
    }

    /// Loses this share of datagrams, and duplicates half as many.
    pub fn lossy(self, loss: f64) -> Self {
        Self { loss, duplication: loss / 2.0, ..self }
    }
}

pub(crate) struct Datagram {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub data: Vec<u8>,
}

pub struct Network {
    pub between_workers: Conditions,
    pub gateway_to_worker: Conditions,
    pub client_to_gateway: Conditions,
    mtu: usize,
    /// Nothing passes from the first host to the second.
    pub cut: BTreeSet<(IpAddr, IpAddr)>,
    /// Nothing passes to or from these.
    pub isolated: BTreeSet<IpAddr>,
    /// Datagrams that were lost to `mtu` and were not probes for it.
    pub oversized: u64,
    /// Changes with every datagram, so two runs that agree on it did the same.
    pub digest: u64,
    in_flight: BTreeMap<(Instant, u64), Datagram>,
    sent: u64,
    random: Pcg64,
}

impl Network {
    pub(crate) fn new(seed: u64, mtu: usize) -> Self {
        Self {
            between_workers: Conditions::default(),
            gateway_to_worker: Conditions::default(),
            client_to_gateway: Conditions::default(),
            mtu,
            cut: BTreeSet::new(),
            isolated: BTreeSet::new(),
            oversized: 0,
            digest: 0,
            in_flight: BTreeMap::new(),
            sent: 0,
            random: Pcg64::seed_from_u64(seed),
        }
    }

    pub(crate) fn is_cut(&self, from: IpAddr, to: IpAddr) -> bool {
        self.cut.contains(&(from, to)) || self.isolated.contains(&from) || self.isolated.contains(&to)
    }

    pub fn partition(&mut self, a: IpAddr, b: IpAddr) {
        self.cut.extend([(a, b), (b, a)]);
    }

    pub(crate) fn send(&mut self, now: Instant, from: SocketAddr, outbox: &mut Outbox) {
        for (to, data) in outbox.iter() {
            self.digest = data
                .iter()
                .fold(nebula_wire::mix(self.digest), |digest, byte| digest.rotate_left(5) ^ u64::from(*byte));
            let conditions = match (identify(from.ip()).0, identify(to.ip()).0) {
                (Kind::Worker, Kind::Worker) => self.between_workers,
                (Kind::Worker, Kind::Gateway) | (Kind::Gateway, Kind::Worker) => self.gateway_to_worker,
                _ => self.client_to_gateway,
            };
            if data.len() > self.mtu {
                const MTU_CHECK: u8 = 9;
                self.oversized += u64::from(data[0] & 0x1f != MTU_CHECK);
                continue;
            }
            if self.is_cut(from.ip(), to.ip()) || self.random.random_bool(conditions.loss) {
                continue;
            }
            for _ in 0..=u8::from(self.random.random_bool(conditions.duplication)) {
                let arrival = now + conditions.latency + conditions.jitter.mul_f64(self.random.random());
                self.sent += 1;
                self.in_flight.insert((arrival, self.sent), Datagram { from, to, data: data.to_vec() });
            }
        }
        outbox.clear();
    }

    pub(crate) fn receive(&mut self, now: Instant) -> Option<Datagram> {
        self.in_flight.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}
