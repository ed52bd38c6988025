//! Chooses the loopback ports of a development mesh.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the range from which systems number outgoing connections, one of which could otherwise take a port
/// between our choosing it and a child binding it.
const FREE_RANGE: Range<u16> = 10_000..32_000;

pub struct Ports {
    any: bool,
    given: BTreeSet<u16>,
}

impl Ports {
    /// With `any`, the usual numbers are ignored.
    pub fn new(any: bool) -> Self {
        Self { any, given: BTreeSet::new() }
    }

    /// A port that people type, and that must therefore be the usual one.
    pub fn exactly(&mut self, port: u16, what: &str) -> Result<SocketAddr> {
        if self.any {
            return self.at_or_after(port);
        }
        probe(port).with_context(|| format!("{what} needs port {port}; free it, or pass --free-ports"))?;
        self.given.insert(port);
        Ok(loopback(port))
    }

    pub fn at_or_after(&mut self, usual: u16) -> Result<SocketAddr> {
        let first = if self.any { rand::random_range(FREE_RANGE) } else { usual };
        let mut candidates = (first..FREE_RANGE.end).chain(FREE_RANGE);
        let port = candidates.find(|port| !self.given.contains(port) && probe(*port).is_ok());
        let port = port.context("no port is free on 127.0.0.1")?;
        self.given.insert(port);
        Ok(loopback(port))
    }

    pub fn release(&mut self, address: SocketAddr) {
        self.given.remove(&address.port());
    }
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

fn probe(port: u16) -> std::io::Result<()> {
    TcpListener::bind(loopback(port))?;
    UdpSocket::bind(loopback(port)).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_taken_port_is_refused_if_people_type_it_and_otherwise_skipped() {
        let taken = UdpSocket::bind(loopback(0)).unwrap();
        let port = taken.local_addr().unwrap().port();
        let mut ports = Ports::new(false);
        let refusal = ports.exactly(port, "a gateway").unwrap_err().to_string();
        assert_eq!(refusal, format!("a gateway needs port {port}; free it, or pass --free-ports"));
        let [first, second] = [(); 2].map(|()| ports.at_or_after(port).unwrap().port());
        assert!(first != port && second != port && first != second);
    }
}
