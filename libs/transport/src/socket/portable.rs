//! One system call for each datagram, where there are no batched ones.

use std::io;
use std::net::{SocketAddr, UdpSocket};

use super::RECEIVE_BYTES;
use crate::Outbox;

pub struct Backend;

impl Backend {
    pub const RECEIVE_BATCH: usize = 1;

    pub fn new(_udp: &UdpSocket, _is_ipv6: bool) -> io::Result<Self> {
        Ok(Self)
    }

    pub fn coalesce(&mut self, _: &UdpSocket) {}

    pub fn recv(&self, udp: &UdpSocket, handle: &mut impl FnMut(SocketAddr, &[u8])) -> io::Result<usize> {
        let mut buffer = [0; RECEIVE_BYTES];
        let (size, from) = udp.recv_from(&mut buffer)?;
        handle(from, &buffer[..size]);
        Ok(1)
    }

    pub fn send(&self, udp: &UdpSocket, outbox: &Outbox, route: impl Fn(SocketAddr) -> SocketAddr) -> u64 {
        outbox.iter().filter(|(to, datagram)| udp.send_to(datagram, route(*to)).is_err()).count() as u64
    }

    pub fn kernel_drops(&self, _udp: &UdpSocket) -> u64 {
        0
    }
}
