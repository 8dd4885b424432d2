//! Frames as UDP datagrams on the kernel's own stack, batched with GSO, GRO and `recvmmsg`.

mod binding;
mod calls;
mod inbound;
mod interfaces;
mod outbound;
mod refusals;
mod routes;
mod sockets;

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use inbound::Inbound;
use interfaces::LocalAddresses;
use outbound::Outbound;
use refusals::Refusals;
use sockets::Sockets;
use uenic_firmware::Profile;
use uenic_firmware::datapath::{Egress, Frame, HEAD_BYTES, PortSettings};
use uenic_firmware::wire::UDP_PORT;
use uenic_firmware::wire::net::{Datagram, Hop};

use super::memory::Lent;
use super::soft_nic::SoftNic;
use super::{Uplink, Wire};
use crate::nic::Nic;
use crate::nic::clock::WallClock;
use crate::{Error, Hindrance, HostCounters, Port, Result};

/// More in flight than this only falls out of the caches.
const LARGEST_WINDOW_BYTES: usize = 1 << 20;
/// The kernel charges a datagram up to twice its size, and resends need room too.
const BUFFER_PER_WINDOW: usize = 3;

/// Opens the fallback on `local`, and returns it with its name.
pub(crate) fn over_sockets(
    mut local: SocketAddr,
    options: &crate::Options,
) -> Result<(Arc<dyn Nic>, String)> {
    let profile = options.size(Profile::HOST_ON_SOCKETS)?;
    let ip = local.ip().to_canonical();
    local.set_ip(ip);
    if let SocketAddr::V6(local) = &mut local
        && local.scope_id() == 0
        && interfaces::needs_scope(ip)
    {
        local.set_scope_id(interfaces::describe(ip)?.index);
    }
    let bound = binding::bind(local)?;
    let (local, udp_port) = (SocketAddr::new(ip, bound.local.port()), bound.local.port());
    let (interface, sockets) = (interfaces::describe(ip)?, Sockets::new(bound));
    let gateway = routes::default_gateway(&interface.name, ip);
    let kernel = Kernel {
        port: Port {
            ip: interface.ip,
            prefix_len: interface.prefix_len,
            gateway,
            vlan: None,
            mac: None,
            mtu: interface.mtu,
            udp_port,
            link_up: interface.is_up,
            speed_mbps: None,
        },
        refusals: Arc::clone(&sockets.refusals),
        buffer_bytes: binding::receive_buffer_bytes()?,
    };
    let wire = Udp {
        settings: PortSettings {
            mac: Default::default(),
            ip: ip.into(),
            mtu_bytes: interface.mtu,
            prefix_len: interface.prefix_len,
            gateway: gateway.map(Into::into),
            port_block: Some(udp_port).filter(|&port| port != UDP_PORT),
        },
        is_ipv6: ip.is_ipv6(),
        local_addresses: LocalAddresses::new(ip),
        sockets,
        inbound: Inbound::new(local),
        payload_offset: 0,
        outbound: Outbound::new(),
        ends_in_reply: false,
        held: Outbound::new(),
    };
    let nic = SoftNic::spawn(wire, kernel, &profile, WallClock::shared())?;
    Ok((nic, name_of(local)))
}

fn name_of(local: SocketAddr) -> String {
    if local.port() == UDP_PORT { format!("udp:{}", local.ip()) } else { format!("udp:{local}") }
}

/// The default window. Peers are taken to have the socket buffer that this host gives.
pub(crate) fn udp_window_bytes() -> Result<u32> {
    Ok(LARGEST_WINDOW_BYTES.min(binding::receive_buffer_bytes()? / BUFFER_PER_WINDOW) as u32)
}

struct Udp {
    settings: PortSettings,
    is_ipv6: bool,
    local_addresses: LocalAddresses,
    sockets: Sockets,
    inbound: Inbound,
    /// Where the oldest frame's UDP payload starts.
    payload_offset: usize,
    outbound: Outbound,
    ends_in_reply: bool,
    /// An answer that is held back.
    held: Outbound,
}

impl Udp {
    /// Gives a datagram its source address. Returns whether it can be sent.
    #[inline]
    fn prepare(&mut self, datagram: &mut Datagram) -> bool {
        self.ends_in_reply = false;
        if datagram.destination.is_ipv6() != self.is_ipv6 {
            self.sockets.refusals.datagrams.fetch_add(1, Relaxed);
            return false;
        }
        datagram.source.set_ip(self.local_addresses.facing(datagram.destination));
        true
    }
}

impl Wire for Udp {
    const ROUTED: bool = true;
    const HOLDS_BACK: bool = true;

    fn settings(&self) -> PortSettings {
        self.settings
    }

    fn news(&self) -> BorrowedFd<'_> {
        self.sockets.listener().as_fd()
    }

    fn start_receiving(&mut self) {
        self.inbound.expect_more();
    }

    fn has_frames(&self) -> bool {
        self.inbound.has_datagram()
    }

    /// The firmware reads whole frames, so this puts back the headers that the kernel took off.
    fn peek_frame(&mut self, head: &mut [u8; HEAD_BYTES]) -> Option<Frame> {
        if !self.inbound.has_datagram() && self.inbound.may_have_more() {
            // The peer's window waits for the ACKs of the last batch.
            self.flush_all_but_held();
            self.inbound.refill(self.sockets.listener());
        }
        let (datagram, crc_ok) = self.inbound.check_oldest()?;
        let payload = self.inbound.oldest_payload();
        let at = datagram.emit(&Hop::default(), head);
        let visible = payload.len().min(HEAD_BYTES - at);
        head[at..][..visible].copy_from_slice(&payload[..visible]);
        let len_bytes = at + payload.len();
        if crc_ok {
            self.trust(&datagram);
        }
        self.payload_offset = at;
        Some(Frame { len_bytes, crc_ok, ..Frame::default() })
    }

    fn frame_from(&mut self, offset_bytes: usize) -> &[u8] {
        match offset_bytes.checked_sub(self.payload_offset) {
            Some(offset_bytes) => &self.inbound.oldest_payload()[offset_bytes..],
            None => &self.inbound.oldest_frame()[offset_bytes..],
        }
    }

    #[inline]
    fn trust(&mut self, datagram: &Datagram) {
        self.local_addresses.learn(datagram.source.ip(), datagram.destination.ip());
    }

    fn release_frame(&mut self) {
        self.inbound.release();
    }

    fn transmit(&mut self, head: &[u8], payload: Lent, _egress: Egress) {
        // On a routed datapath the firmware sends nothing but sealed datagrams.
        let Ok(mut datagram) = Datagram::from_own_frame(head) else { return };
        if self.prepare(&mut datagram) {
            let head = &head[datagram.payload_offset()..];
            self.outbound.push(&mut self.sockets, datagram, head, payload);
        }
    }

    fn transmit_built(
        &mut self,
        _hop: &Hop,
        mut datagram: Datagram,
        _loop_back: bool,
        build: impl FnOnce(&Datagram, &mut Vec<u8>),
    ) {
        if self.prepare(&mut datagram) {
            self.outbound.push_built(&mut self.sockets, datagram, build);
        }
    }

    fn address_as_sent(&mut self, frame: &mut [u8]) {
        let source = self.outbound.real_source();
        if let Ok(datagram) = Datagram::from_own_frame(frame)
            && datagram.destination.is_ipv6() == source.is_ipv6()
        {
            Datagram { source, ..datagram }.emit(&Hop::default(), frame);
        }
    }

    fn return_payloads(&mut self) {
        if self.outbound.holds_payloads() {
            self.flush_all_but_held();
        }
    }

    fn mark_as_reply(&mut self) {
        self.ends_in_reply = true;
    }

    fn has_lone_reply(&self) -> bool {
        self.ends_in_reply && self.outbound.is_lone_copy()
    }

    fn hold_back(&mut self) {
        self.held.flush(&mut self.sockets);
        std::mem::swap(&mut self.held, &mut self.outbound);
    }

    fn flush_all_but_held(&mut self) {
        self.outbound.flush(&mut self.sockets);
    }

    fn flush(&mut self) {
        self.outbound.flush(&mut self.sockets);
        self.held.flush(&mut self.sockets);
    }
}

struct Kernel {
    port: Port,
    refusals: Arc<Refusals>,
    buffer_bytes: usize,
}

impl Uplink for Kernel {
    fn hindrances(&self) -> Vec<Hindrance> {
        let mut hindrances = self.refusals.hindrances();
        if self.buffer_bytes / BUFFER_PER_WINDOW < LARGEST_WINDOW_BYTES {
            // The kernel reports twice what it was allowed to be asked for.
            let (limit_bytes, wanted_bytes) = (self.buffer_bytes / 2, binding::SOCKET_BUFFER_BYTES);
            hindrances.push(Hindrance::SmallSocketBuffer { limit_bytes, wanted_bytes });
        }
        hindrances
    }

    fn port(&self) -> Result<Port> {
        Ok(self.port.clone())
    }

    fn set_port(&self, _port: &Port) -> Result<()> {
        Err(Error::Unsupported(
            "the UDP fallback uses the kernel's interfaces; change them with `ip`".into(),
        ))
    }

    fn count_bus_use(&self, counters: &mut HostCounters) {
        counters.socket_send_errors = self.refusals.datagrams.load(Relaxed);
    }
}
