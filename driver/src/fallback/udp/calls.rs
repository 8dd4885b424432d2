//! The socket calls that no safe wrapper offers, or offers cheaply enough for a spinning poll.
#![allow(unsafe_code)]

use std::io;
use std::mem::zeroed;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;

use libc::{c_int, cmsghdr, iovec, mmsghdr, sockaddr_in6};
use zerocopy::{FromBytes, IntoBytes};

/// The most that one call takes.
pub(super) const SLOTS: usize = 32;
/// Room for a traffic class, a GRO size and an IPv6 destination.
const CONTROL_WORDS: usize = 12;

pub(super) fn set_option(
    socket: &UdpSocket,
    level: c_int,
    name: c_int,
    value: c_int,
) -> io::Result<()> {
    let (fd, len_bytes) = (socket.as_raw_fd(), size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the kernel only reads the value, whose length it is told.
    match unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), len_bytes) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// One datagram, or a run of them that GRO has joined.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) source: SocketAddr,
    /// Known only to a socket that has asked for it.
    pub(super) destination: Option<IpAddr>,
    pub(super) traffic_class: u8,
    pub(super) len_bytes: usize,
    /// The length of each datagram but the last.
    pub(super) stride_bytes: usize,
}

impl Run {
    pub(super) const NONE: Self = Self {
        source: SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0),
        destination: None,
        traffic_class: 0,
        len_bytes: 0,
        stride_bytes: 0,
    };
}

/// What the kernel says beside the bytes of each slot.
pub(super) struct Receiver {
    messages: [mmsghdr; SLOTS],
    vectors: [iovec; SLOTS],
    sources: [[u8; size_of::<sockaddr_in6>()]; SLOTS],
    controls: [[u64; CONTROL_WORDS]; SLOTS],
}

// SAFETY: its pointers are set before each call, and not followed after it.
unsafe impl Send for Receiver {}

impl Receiver {
    pub(super) fn new() -> Box<Self> {
        // SAFETY: it holds only integers and raw pointers.
        Box::new(unsafe { zeroed() })
    }

    /// Fills as many of `slots` as there are datagrams, and returns how many.
    #[inline]
    pub(super) fn receive<'a>(
        &mut self,
        socket: &UdpSocket,
        slots: impl Iterator<Item = &'a mut [u8]>,
    ) -> usize {
        let mut count = 0;
        for (nth, slot) in (0..SLOTS).zip(slots) {
            self.vectors[nth] = iovec { iov_base: slot.as_mut_ptr().cast(), iov_len: slot.len() };
            let header = &mut self.messages[nth].msg_hdr;
            (header.msg_iov, header.msg_iovlen) = (&raw mut self.vectors[nth], 1);
            header.msg_name = (&raw mut self.sources[nth]).cast();
            header.msg_namelen = size_of::<sockaddr_in6>() as _;
            header.msg_control = (&raw mut self.controls[nth]).cast();
            header.msg_controllen = size_of::<[u64; CONTROL_WORDS]>() as _;
            count += 1;
        }
        let (fd, messages) = (socket.as_raw_fd(), self.messages.as_mut_ptr());
        if count == 1 {
            // SAFETY: as below.
            let received =
                unsafe { libc::syscall(libc::SYS_recvmsg, fd, &raw mut (*messages).msg_hdr, 0) };
            self.messages[0].msg_len = received as u32;
            return (received >= 0).into();
        }
        // SAFETY: the first `count` messages point at memory of the lengths that they give, which is
        // borrowed until this returns. The bare call spares libc's cancellation point.
        let received = unsafe {
            libc::syscall(libc::SYS_recvmmsg, fd, messages, count, 0, std::ptr::null::<u8>())
        };
        // An unconnected socket has no error to report but that it is empty.
        usize::try_from(received).unwrap_or(0)
    }

    /// What came into a slot.
    #[inline]
    pub(super) fn run(&self, slot: usize) -> Run {
        let message = &self.messages[slot];
        let len_bytes = message.msg_len as usize;
        let source = source_in(&self.sources[slot]);
        let mut run = Run { source, len_bytes, stride_bytes: len_bytes, ..Run::NONE };
        #[allow(clippy::unnecessary_cast, reason = "its type depends on the C library")]
        let mut rest = &self.controls[slot].as_bytes()[..message.msg_hdr.msg_controllen as usize];
        while let Some(((level, kind), data, after)) = next_control(rest) {
            let number = || c_int::read_from_prefix(data).map_or(0, |(number, _)| number);
            match (level, kind) {
                (libc::IPPROTO_IP, libc::IP_TOS) => run.traffic_class = data[0],
                (libc::IPPROTO_IPV6, libc::IPV6_TCLASS) => run.traffic_class = number() as u8,
                (libc::SOL_UDP, libc::UDP_GRO) => run.stride_bytes = number() as usize,
                (libc::IPPROTO_IP, libc::IP_PKTINFO) => {
                    run.destination = data.last_chunk::<4>().map(|&ip| ip.into());
                }
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                    run.destination = data.first_chunk::<16>().map(|&ip| ip.into());
                }
                _ => {}
            }
            rest = after;
        }
        run
    }
}

/// A control message's level and type, its data, which is not empty, and what follows it.
#[inline]
#[allow(clippy::type_complexity)]
fn next_control(bytes: &[u8]) -> Option<((c_int, c_int), &[u8], &[u8])> {
    let (len_bytes, rest) = usize::read_from_prefix(bytes).ok()?;
    let ([level, kind], _) = <[c_int; 2]>::read_from_prefix(rest).ok()?;
    let data = bytes.get(size_of::<cmsghdr>()..len_bytes).filter(|data| !data.is_empty())?;
    let after = bytes.get(len_bytes.next_multiple_of(size_of::<usize>())..).unwrap_or_default();
    Some(((level, kind), data, after))
}

/// Reads a `sockaddr_in` or a `sockaddr_in6`.
#[inline]
fn source_in(address: &[u8; size_of::<sockaddr_in6>()]) -> SocketAddr {
    let [family_0, family_1, port_0, port_1, a, b, c, d, ipv6 @ .., _, _, _, _] = *address;
    let is_ipv6 = c_int::from(u16::from_ne_bytes([family_0, family_1])) == libc::AF_INET6;
    let ip = if is_ipv6 { IpAddr::from(ipv6) } else { IpAddr::from([a, b, c, d]) };
    SocketAddr::new(ip, u16::from_be_bytes([port_0, port_1]))
}
