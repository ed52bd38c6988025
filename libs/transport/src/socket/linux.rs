//! `recvmmsg` with `UDP_GRO`, and `sendmmsg` with `UDP_SEGMENT`.
#![allow(unsafe_code)]

use std::io;
use std::mem::{self, MaybeUninit};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};

use super::RECEIVE_BYTES;
use super::segments::{MAX_SEGMENTS, Run, ZEROS, leading_run, padding_header};
use crate::Outbox;
use crate::outbox::{Datagram, LEAST_PADDING};

const SEND_BATCH: usize = 32;
/// A padded segment takes three slices.
const SLICES_PER_RUN: usize = MAX_SEGMENTS * 3;
const SEND_SLICES: usize = SLICES_PER_RUN * 3;
/// From `linux/udp.h`. The `libc` crate has them for some C libraries only.
const UDP_SEGMENT: libc::c_int = 103;
const UDP_GRO: libc::c_int = 104;
/// The most that the kernel puts together.
const RUN_BYTES: usize = 1 << 16;

pub struct Backend {
    /// Cleared for good if the kernel or the network device turns segmentation down.
    segments: AtomicBool,
    /// Room to receive in, if the kernel may put datagrams together.
    runs: Option<Mutex<Box<[MaybeUninit<u8>]>>>,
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
        Ok(Self { segments: get_option::<1>(udp, libc::SOL_UDP, UDP_SEGMENT).is_some().into(), runs: None })
    }

    /// A kernel that cannot is left to deliver datagrams singly.
    pub fn coalesce(&mut self, udp: &UdpSocket) {
        let on: libc::c_int = 1;
        // SAFETY: the kernel reads `size_of_val(&on)` bytes, from `on`.
        let status = unsafe {
            libc::setsockopt(
                udp.as_raw_fd(),
                libc::SOL_UDP,
                UDP_GRO,
                (&raw const on).cast(),
                size_of_val(&on) as _,
            )
        };
        self.runs = (status == 0).then(|| Box::new_uninit_slice(Self::RECEIVE_BATCH * RUN_BYTES).into());
    }

    /// Returns how many datagrams, or runs of them, it read.
    pub fn recv(&self, udp: &UdpSocket, handle: &mut impl FnMut(SocketAddr, &[u8])) -> io::Result<usize> {
        match &self.runs {
            Some(runs) => {
                Self::recv_into(udp, &mut runs.lock().unwrap_or_else(PoisonError::into_inner), true, handle)
            }
            // On the stack, so that a thousand sockets on one thread share the same warm memory.
            None => Self::recv_into(
                udp,
                &mut [MaybeUninit::uninit(); Self::RECEIVE_BATCH * RECEIVE_BYTES],
                false,
                handle,
            ),
        }
    }

    fn recv_into(
        udp: &UdpSocket,
        space: &mut [MaybeUninit<u8>],
        coalesces: bool,
        handle: &mut impl FnMut(SocketAddr, &[u8]),
    ) -> io::Result<usize> {
        const COUNT: usize = Backend::RECEIVE_BATCH;
        let (start, size) = (space.as_mut_ptr(), space.len() / COUNT);
        let mut slices: [libc::iovec; COUNT] = std::array::from_fn(|index| libc::iovec {
            iov_base: start.wrapping_add(index * size).cast(),
            iov_len: size,
        });
        // SAFETY: these are C structures, for which all zeros is a valid value.
        let (mut names, mut controls, mut headers): (
            [Name; COUNT],
            [Control<libc::c_int>; COUNT],
            [libc::mmsghdr; COUNT],
        ) = unsafe { mem::zeroed() };
        for (index, libc::mmsghdr { msg_hdr: header, .. }) in headers.iter_mut().enumerate() {
            (header.msg_name, header.msg_namelen) = ((&raw mut names[index]).cast(), size_of::<Name>() as _);
            (header.msg_iov, header.msg_iovlen) = (&raw mut slices[index], 1);
            header.msg_control = (&raw mut controls[index]).cast();
            header.msg_controllen = if coalesces { size_of::<Control<libc::c_int>>() as _ } else { 0 };
        }
        // SAFETY: each header points to a name, a control and a buffer of the sizes it states, which outlive the call.
        let count = unsafe {
            libc::recvmmsg(udp.as_raw_fd(), headers.as_mut_ptr(), headers.len() as _, 0, std::ptr::null_mut())
        };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        for index in 0..count {
            // SAFETY: the kernel wrote `msg_len` bytes to the buffer, and without MSG_TRUNC that is no more than fit.
            let data = unsafe {
                std::slice::from_raw_parts(
                    slices[index].iov_base.cast::<u8>(),
                    headers[index].msg_len as usize,
                )
            };
            let (from, Control { header, value }) = (names[index].to_addr(), &controls[index]);
            match usize::try_from(*value) {
                Ok(size @ 1..) if (header.cmsg_level, header.cmsg_type) == (libc::SOL_UDP, UDP_GRO) => {
                    data.chunks(size).for_each(|datagram| handle(from, datagram))
                }
                _ => handle(from, data),
            }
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
struct Control<T> {
    header: libc::cmsghdr,
    value: T,
}

/// The arguments of one `sendmmsg`.
struct Batch {
    headers: [libc::mmsghdr; SEND_BATCH],
    /// The datagrams behind each header.
    counts: [usize; SEND_BATCH],
    names: [Name; SEND_BATCH],
    controls: [Control<u16>; SEND_BATCH],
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
            control.header.cmsg_len = (mem::offset_of!(Control<u16>, value) + size_of::<u16>()) as _;
            (control.header.cmsg_level, control.header.cmsg_type) = (libc::SOL_UDP, UDP_SEGMENT);
            control.value = segment_size as u16;
            let header = &mut self.headers[runs].msg_hdr;
            header.msg_name = (&raw mut self.names[runs]).cast();
            header.msg_namelen = size_of::<Name>() as _;
            header.msg_iov = &raw mut self.slices[first_slice];
            header.msg_iovlen = (used - first_slice) as _;
            header.msg_control = (&raw mut *control).cast();
            header.msg_controllen = if count > 1 { size_of::<Control<u16>>() as _ } else { 0 };

            runs += 1;
            datagrams = &datagrams[count..];
        }
        runs
    }
}

fn slice(bytes: &[u8]) -> libc::iovec {
    libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() }
}
