//! `recvmmsg`, and `sendmmsg` with `UDP_SEGMENT`.
#![allow(unsafe_code)]

use std::io;
use std::mem::{self, MaybeUninit};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};

use super::RECEIVE_BYTES;
use super::segments::{MAX_SEGMENTS, Run, ZEROS, leading_run, padding_header};
use crate::Outbox;
use crate::outbox::{Datagram, LEAST_PADDING};

const SEND_BATCH: usize = 32;
/// A padded segment takes three slices.
const SLICES_PER_RUN: usize = MAX_SEGMENTS * 3;
const SEND_SLICES: usize = SLICES_PER_RUN * 3;
/// From `linux/udp.h`. The `libc` crate has it for some C libraries only.
const UDP_SEGMENT: libc::c_int = 103;

pub struct Backend {
    /// Cleared for good if the kernel or the network device turns segmentation down.
    segments: AtomicBool,
}

impl Backend {
    pub const RECEIVE_BATCH: usize = 32;

    pub fn new(udp: &UdpSocket, is_ipv6: bool) -> io::Result<Self> {
        // A probe that was fragmented would prove nothing, and a forged ICMP message must not shrink a link.
        sockopt::set_ip_mtu_discover(udp, Ipv4PathMtuDiscovery::PROBE)?;
        if is_ipv6 {
            sockopt::set_ipv6_mtu_discover(udp, Ipv6PathMtuDiscovery::PROBE)?;
        }
        // A kernel that predates the option would ignore it, and send a whole run as one datagram.
        Ok(Self { segments: get_option::<1>(udp, libc::SOL_UDP, UDP_SEGMENT).is_some().into() })
    }

    pub fn recv(&self, udp: &UdpSocket, handle: &mut impl FnMut(SocketAddr, &[u8])) -> io::Result<usize> {
        // On the stack, so that a thousand sockets on one thread share the same warm memory.
        let mut buffers = [const { MaybeUninit::<[u8; RECEIVE_BYTES]>::uninit() }; Self::RECEIVE_BATCH];
        let mut slices = buffers
            .each_mut()
            .map(|buffer| libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: RECEIVE_BYTES });
        // SAFETY: these are C structures, for which all zeros is a valid value.
        let (mut names, mut headers): ([Name; Self::RECEIVE_BATCH], [libc::mmsghdr; Self::RECEIVE_BATCH]) =
            unsafe { mem::zeroed() };
        for ((header, name), slice) in headers.iter_mut().zip(&mut names).zip(&mut slices) {
            header.msg_hdr.msg_name = (&raw mut *name).cast();
            header.msg_hdr.msg_namelen = size_of::<Name>() as _;
            header.msg_hdr.msg_iov = slice;
            header.msg_hdr.msg_iovlen = 1;
        }
        // SAFETY: each header points to a name and a buffer of the sizes it states, which outlive the call.
        let count = unsafe {
            libc::recvmmsg(udp.as_raw_fd(), headers.as_mut_ptr(), headers.len() as _, 0, std::ptr::null_mut())
        };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        for index in 0..count {
            // SAFETY: the kernel wrote `msg_len` bytes to the buffer, and without MSG_TRUNC that is no more than fit.
            let data = unsafe {
                std::slice::from_raw_parts(buffers[index].as_ptr().cast(), headers[index].msg_len as usize)
            };
            handle(names[index].to_addr(), data);
        }
        Ok(count)
    }

    /// Returns how many datagrams the kernel refused.
    pub fn send(&self, udp: &UdpSocket, outbox: &Outbox, route: impl Fn(SocketAddr) -> SocketAddr) -> u64 {
        if let [only] = outbox.datagrams[..] {
            return udp.send_to(&outbox.bytes[only.start..only.end], route(only.to)).is_err().into();
        }
        // SAFETY: a batch holds only integers and C structures, for which all zeros is a valid value.
        let mut batch: Batch = unsafe { mem::zeroed() };
        let (mut rest, mut failures) = (&outbox.datagrams[..], 0);
        while !rest.is_empty() {
            let runs = batch.fill(rest, &outbox.bytes, self.segments.load(Ordering::Relaxed), &route);
            let mut next = 0;
            while next < runs {
                // SAFETY: `fill` pointed these headers into the batch and the outbox; neither has moved or changed.
                let sent = unsafe {
                    libc::sendmmsg(udp.as_raw_fd(), &raw mut batch.headers[next], (runs - next) as _, 0)
                };
                let mut done = sent.max(0) as usize;
                if done == 0 {
                    let error = io::Error::last_os_error();
                    if batch.counts[next] > 1
                        && matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL))
                    {
                        tracing::info!(%error, "UDP segmentation offload is unavailable; sending datagrams singly");
                        self.segments.store(false, Ordering::Relaxed);
                        break;
                    }
                    failures += batch.counts[next] as u64;
                    done = 1;
                }
                rest = &rest[batch.counts[next..next + done].iter().sum()..];
                next += done;
            }
        }
        failures
    }

    pub fn kernel_drops(&self, udp: &UdpSocket) -> u64 {
        const DROPS: usize = libc::SK_MEMINFO_DROPS as usize;
        get_option::<{ DROPS + 1 }>(udp, libc::SOL_SOCKET, libc::SO_MEMINFO)
            .map_or(0, |counters| counters[DROPS].into())
    }
}

fn get_option<const N: usize>(udp: &UdpSocket, level: libc::c_int, name: libc::c_int) -> Option<[u32; N]> {
    let mut values = [0; N];
    let mut size = size_of_val(&values) as libc::socklen_t;
    // SAFETY: the kernel writes at most `size` bytes, which is the size of `values`.
    let status =
        unsafe { libc::getsockopt(udp.as_raw_fd(), level, name, values.as_mut_ptr().cast(), &mut size) };
    (status == 0).then_some(values)
}

/// A `sockaddr_in6`, or a `sockaddr_in`, whose address lies where the other has its flow label.
#[repr(C)]
struct Name {
    family: libc::sa_family_t,
    port: [u8; 2],
    ipv4: [u8; 4],
    ipv6: [u8; 16],
    scope: u32,
}

impl Name {
    fn new(addr: SocketAddr) -> Self {
        let port = addr.port().to_be_bytes();
        match addr {
            SocketAddr::V4(v4) => {
                Self { family: libc::AF_INET as _, port, ipv4: v4.ip().octets(), ipv6: [0; 16], scope: 0 }
            }
            SocketAddr::V6(v6) => Self {
                family: libc::AF_INET6 as _,
                port,
                ipv4: [0; 4],
                ipv6: v6.ip().octets(),
                scope: v6.scope_id(),
            },
        }
    }

    fn to_addr(&self) -> SocketAddr {
        let port = u16::from_be_bytes(self.port);
        if self.family == libc::AF_INET as libc::sa_family_t {
            (Ipv4Addr::from(self.ipv4), port).into()
        } else {
            SocketAddrV6::new(self.ipv6.into(), port, 0, self.scope).into()
        }
    }
}

/// The control message that gives a run's segment size.
#[repr(C)]
struct SegmentSize {
    header: libc::cmsghdr,
    size: u16,
}

/// The arguments of one `sendmmsg`.
struct Batch {
    headers: [libc::mmsghdr; SEND_BATCH],
    /// The datagrams behind each header.
    counts: [usize; SEND_BATCH],
    names: [Name; SEND_BATCH],
    controls: [SegmentSize; SEND_BATCH],
    slices: [libc::iovec; SEND_SLICES],
    paddings: [[u8; LEAST_PADDING]; SEND_SLICES],
}

impl Batch {
    /// Describes as many leading datagrams as fit, and returns the number of headers used.
    fn fill(
        &mut self,
        mut datagrams: &[Datagram],
        bytes: &[u8],
        segments: bool,
        route: impl Fn(SocketAddr) -> SocketAddr,
    ) -> usize {
        let (mut runs, mut used) = (0, 0);
        while !datagrams.is_empty() && runs < SEND_BATCH && used + SLICES_PER_RUN <= SEND_SLICES {
            let Run { count, segment_size } = leading_run(if segments { datagrams } else { &datagrams[..1] });
            let first_slice = used;
            for datagram in &datagrams[..count - 1] {
                let (content, padding) = datagram.grown_to(segment_size, bytes);
                self.slices[used] = slice(content);
                used += 1;
                if padding > 0 {
                    self.paddings[used] = padding_header(content[0], padding);
                    self.slices[used] = slice(&self.paddings[used]);
                    self.slices[used + 1] = slice(&ZEROS[LEAST_PADDING..padding]);
                    used += 2;
                }
            }
            let last = &datagrams[count - 1];
            self.slices[used] = slice(&bytes[last.start..last.end]);
            used += 1;

            self.counts[runs] = count;
            self.names[runs] = Name::new(route(last.to));
            let control = &mut self.controls[runs];
            control.header.cmsg_len = (mem::offset_of!(SegmentSize, size) + size_of::<u16>()) as _;
            (control.header.cmsg_level, control.header.cmsg_type) = (libc::SOL_UDP, UDP_SEGMENT);
            control.size = segment_size as u16;
            let header = &mut self.headers[runs].msg_hdr;
            header.msg_name = (&raw mut self.names[runs]).cast();
            header.msg_namelen = size_of::<Name>() as _;
            header.msg_iov = &raw mut self.slices[first_slice];
            header.msg_iovlen = (used - first_slice) as _;
            header.msg_control = (&raw mut *control).cast();
            header.msg_controllen = if count > 1 { size_of::<SegmentSize>() as _ } else { 0 };

            runs += 1;
            datagrams = &datagrams[count..];
        }
        runs
    }
}

fn slice(bytes: &[u8]) -> libc::iovec {
    libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() }
}
