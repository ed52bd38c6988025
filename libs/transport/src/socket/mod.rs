//! A non-blocking UDP socket that moves datagrams in batches.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod portable;
#[cfg(target_os = "linux")]
mod segments;
mod wait;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

#[cfg(target_os = "linux")]
use linux::Backend;
#[cfg(not(target_os = "linux"))]
use portable::Backend;
use rustix::io::Errno;
use socket2::{Domain, Type};
pub use wait::{Waker, readable, wait, wait_for};

use crate::{MAX_DATAGRAM, Outbox};

/// The kernel grants what `net.core.rmem_max` and `wmem_max` allow.
const BUFFER_BYTES: usize = 4 << 20;
/// One more than is valid, so that an oversized datagram is seen to be so.
const RECEIVE_BYTES: usize = MAX_DATAGRAM + 1;

pub struct Socket {
    udp: UdpSocket,
    local_addr: SocketAddr,
    backend: Backend,
    send_failures: AtomicU64,
}

impl Socket {
    /// Datagrams that one call to [`Socket::recv`] reads at most, so that a flood cannot hold up a tick.
    pub const RECEIVE_LIMIT: usize = 1024;

    /// `[::]` listens on both families, or on IPv4 alone where the kernel has no IPv6.
    pub fn bind(addr: SocketAddr) -> io::Result<Self> {
        Self::open(addr, false)
    }

    /// `count` sockets on one port. Linux gives all of a sender's datagrams to the same one, while none is closed.
    pub fn bind_group(addr: SocketAddr, count: usize) -> io::Result<Vec<Self>> {
        // Alone first, since a group would quietly join another that has the port.
        let alone = Self::bind(addr)?;
        if count == 1 {
            return Ok(vec![alone]);
        }
        let addr = alone.local_addr;
        drop(alone);
        (0..count).map(|_| Self::open(addr, true)).collect()
    }

    fn open(addr: SocketAddr, shares_port: bool) -> io::Result<Self> {
        let socket = match socket2::Socket::new(Domain::for_address(addr), Type::DGRAM, None) {
            Err(error)
                if addr.ip() == Ipv6Addr::UNSPECIFIED
                    && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) =>
            {
                return Self::open((Ipv4Addr::UNSPECIFIED, addr.port()).into(), shares_port);
            }
            socket => socket?,
        };
        if addr.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        if shares_port {
            rustix::net::sockopt::set_socket_reuseport(&socket, true)?;
        }
        socket.set_nonblocking(true)?;
        socket.set_recv_buffer_size(BUFFER_BYTES)?;
        socket.set_send_buffer_size(BUFFER_BYTES)?;
        socket.bind(&addr.into())?;
        let udp = UdpSocket::from(socket);
        let local_addr = udp.local_addr()?;
        Ok(Self {
            backend: Backend::new(&udp, local_addr.is_ipv6())?,
            udp,
            local_addr,
            send_failures: 0.into(),
        })
    }

    /// A socket on a fresh port, of the family that reaches `remote`.
    pub fn bind_towards(remote: SocketAddr) -> io::Result<Self> {
        let any: IpAddr = if canonical(remote).is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        Self::bind((any, 0).into())
    }

    /// Lets the kernel hand over a sender's run of datagrams in one piece, which is cheaper where a few send much.
    /// A run counts once towards [`Socket::RECEIVE_LIMIT`].
    pub fn coalescing(mut self) -> Self {
        self.backend.coalesce(&self.udp);
        self
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// Hands over the datagrams that are waiting, up to a limit, and returns how many.
    pub fn recv(&self, mut handle: impl FnMut(SocketAddr, &[u8])) -> io::Result<usize> {
        let mut total = 0;
        while total < Self::RECEIVE_LIMIT {
            match self.backend.recv(&self.udp, &mut |from, data| handle(canonical(from), data)) {
                Ok(count) if count < Backend::RECEIVE_BATCH => return Ok(total + count),
                Ok(count) => total += count,
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
                {
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(total)
    }

    /// Sends and clears the outbox. A datagram that the kernel refuses is lost, as any may be, and counted.
    pub fn send(&self, outbox: &mut Outbox) {
        if outbox.is_empty() {
            return;
        }
        let is_ipv6 = self.local_addr.is_ipv6();
        let failures = self.backend.send(&self.udp, outbox, |to| match to {
            SocketAddr::V4(v4) if is_ipv6 => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
            to => to,
        });
        self.send_failures.fetch_add(failures, Ordering::Relaxed);
        outbox.clear();
    }

    /// Datagrams that the kernel refused to send. Probes larger than the interface's MTU are among them.
    pub fn send_failures(&self) -> u64 {
        self.send_failures.load(Ordering::Relaxed)
    }

    /// Datagrams that the kernel dropped because they were not read in time. Only Linux reports them.
    pub fn kernel_drops(&self) -> u64 {
        self.backend.kernel_drops(&self.udp)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.udp.as_fd()
    }
}

/// An IPv4 address in its own form, not mapped into IPv6.
pub(crate) fn canonical(addr: SocketAddr) -> SocketAddr {
    match addr.ip().to_canonical() {
        IpAddr::V4(v4) => (v4, addr.port()).into(),
        IpAddr::V6(_) => addr,
    }
}
