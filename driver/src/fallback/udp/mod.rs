//! Frames as UDP datagrams on the kernel's own stack, batched with GSO, GRO and `recvmmsg`.

mod inbound;
mod interfaces;
mod outbound;
mod routes;
mod sockets;

use std::net::{IpAddr, SocketAddr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use inbound::Inbound;
use interfaces::LocalAddresses;
use outbound::Outbound;
use sockets::Sockets;
use uenic_firmware::Profile;
use uenic_firmware::datapath::{Egress, Frame, HEAD_BYTES, PortSettings};
use uenic_firmware::wire::UDP_PORT;
use uenic_firmware::wire::net::{Datagram, Hop, udp_payload_offset};

use super::memory::Lent;
use super::soft_nic::SoftNic;
use super::{Uplink, Wire};
use crate::clock::WallClock;
use crate::nic::Nic;
use crate::{Error, HostCounters, Port, Result};

/// More in flight than this only falls out of the caches.
const LARGEST_WINDOW_BYTES: usize = 1 << 20;
/// The kernel charges a datagram up to twice its size, and resends need room too.
const BUFFER_PER_WINDOW: usize = 3;
const UDP_PAYLOAD_OFFSET: usize = udp_payload_offset(false);

/// Opens the fallback on `local`, and returns it with its name.
pub(crate) fn over_sockets(local: SocketAddrV4) -> Result<(Arc<dyn Nic>, String)> {
    let sockets = Sockets::bind(local)?;
    let (ip, udp_port) = (*local.ip(), sockets.listening_port());
    let interface = interfaces::describe(ip)?;
    let gateway = routes::default_gateway(&interface.name);
    let port_block = Some(udp_port).filter(|&port| port != UDP_PORT);
    let send_errors = Arc::new(AtomicU64::new(0));
    let kernel = Kernel {
        port: Port {
            ip: IpAddr::V4(interface.ip),
            prefix_len: interface.prefix_len,
            gateway: gateway.map(IpAddr::V4),
            vlan: None,
            mac: None,
            mtu: interface.mtu,
            udp_port,
            link_up: interface.is_up,
            speed_mbps: None,
        },
        send_errors: Arc::clone(&send_errors),
    };
    let wire = Udp {
        settings: PortSettings {
            mac: Default::default(),
            ip: IpAddr::V4(ip).into(),
            mtu_bytes: interface.mtu,
            prefix_len: interface.prefix_len,
            gateway: gateway.map(|ip| IpAddr::V4(ip).into()),
            port_block,
        },
        local_addresses: LocalAddresses::new(ip),
        inbound: Inbound::new(),
        outbound: Outbound::new(send_errors),
        sockets,
    };
    let name = port_block.map_or(format!("udp:{ip}"), |port| format!("udp:{ip}:{port}"));
    Ok((SoftNic::spawn(wire, kernel, &Profile::HOST_ON_SOCKETS, WallClock::shared())?, name))
}

/// The default window. Peers are taken to have the socket buffer that this host gives.
pub(crate) fn udp_window_bytes() -> Result<u32> {
    Ok(LARGEST_WINDOW_BYTES.min(sockets::receive_buffer_bytes()? / BUFFER_PER_WINDOW) as u32)
}

fn ipv4(address: SocketAddr) -> SocketAddrV4 {
    SocketAddrV4::new(inbound::ipv4(address.ip()), address.port())
}

struct Udp {
    settings: PortSettings,
    local_addresses: LocalAddresses,
    sockets: Sockets,
    inbound: Inbound,
    outbound: Outbound,
}

impl Wire for Udp {
    const ROUTED: bool = true;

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
        if !self.inbound.has_datagram() {
            // The peer's window waits for the ACKs of the last batch.
            self.flush();
            self.inbound.refill(&self.sockets);
        }
        let (datagram, crc_ok) = self.inbound.check_oldest(self.sockets.listening_port())?;
        let payload = self.inbound.oldest_payload();
        let at = datagram.emit(&Hop::default(), head);
        let visible = payload.len().min(HEAD_BYTES - at);
        head[at..][..visible].copy_from_slice(&payload[..visible]);
        if crc_ok {
            self.local_addresses
                .learn(*ipv4(datagram.source).ip(), *ipv4(datagram.destination).ip());
        }
        Some(Frame { len_bytes: at + payload.len(), crc_ok, is_mirrored: false })
    }

    fn frame_from(&mut self, offset_bytes: usize) -> &[u8] {
        match offset_bytes.checked_sub(UDP_PAYLOAD_OFFSET) {
            Some(offset_bytes) => &self.inbound.oldest_payload()[offset_bytes..],
            None => &self.inbound.oldest_frame(self.sockets.listening_port())[offset_bytes..],
        }
    }

    fn release_frame(&mut self) {
        self.inbound.release();
    }

    fn transmit(&mut self, head: &[u8], payload: Lent, _egress: Egress) {
        // On a routed datapath the firmware sends nothing but sealed datagrams.
        if let Ok(mut datagram) = Datagram::from_own_frame(head)
            && datagram.destination.is_ipv4()
        {
            datagram.source.set_ip(self.local_addresses.facing(ipv4(datagram.destination)).into());
            let (traffic_class, head) = (datagram.traffic_class, &head[UDP_PAYLOAD_OFFSET..]);
            self.outbound.push(&mut self.sockets, datagram, traffic_class, head, payload);
        }
    }

    fn address_as_sent(&mut self, frame: &mut [u8]) {
        if let Ok(datagram) = Datagram::from_own_frame(frame) {
            let source = self.outbound.real_source().into();
            Datagram { source, ..datagram }.emit(&Hop::default(), frame);
        }
    }

    fn return_payloads(&mut self) {
        if self.outbound.holds_payloads() {
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.outbound.flush(&mut self.sockets);
    }
}

struct Kernel {
    port: Port,
    send_errors: Arc<AtomicU64>,
}

impl Uplink for Kernel {
    fn port(&self) -> Result<Port> {
        Ok(self.port.clone())
    }

    fn set_port(&self, _port: &Port) -> Result<()> {
        Err(Error::Unsupported(
            "the UDP fallback uses the kernel's interfaces; change them with `ip`".into(),
        ))
    }

    fn count_bus_use(&self, counters: &mut HostCounters) {
        counters.socket_send_errors = self.send_errors.load(Relaxed);
    }
}
