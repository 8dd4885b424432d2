//! What the kernel knows about this host's addresses.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::os::fd::AsRawFd;

use if_addrs::IfAddr;

use crate::{Error, Result};

/// How many peers' routes are remembered before all are forgotten.
const REMEMBERED_PEERS: usize = 1 << 16;

pub(super) struct Interface {
    pub(super) name: String,
    pub(super) ip: Ipv4Addr,
    pub(super) prefix_len: u8,
    pub(super) mtu: u16,
    pub(super) is_up: bool,
}

/// The interface that has `ip`. For the unspecified address, the first that leads off this host,
/// with the smallest MTU of all that do.
pub(super) fn describe(ip: Ipv4Addr) -> Result<Interface> {
    let mut interfaces = list().map_err(Error::os("list the network interfaces"))?;
    let chosen = if ip.is_unspecified() {
        let leads_out = |interface: &Interface| interface.is_up && !interface.ip.is_loopback();
        if interfaces.iter().any(leads_out) {
            interfaces.retain(leads_out);
        }
        let mtu = interfaces.iter().map(|interface| interface.mtu).min().unwrap_or_default();
        interfaces.into_iter().next().map(|first| Interface { mtu, ..first })
    } else {
        // All of 127.0.0.0/8 is local, though the interface lists one address.
        let has_it = |interface: &Interface| {
            interface.ip == ip || interface.ip.is_loopback() && ip.is_loopback()
        };
        interfaces.into_iter().find(has_it).map(|interface| Interface { ip, ..interface })
    };
    chosen.ok_or_else(|| Error::NotFound {
        device: format!("udp:{ip}"),
        cause: "no network interface has such an address".into(),
        remedy: "use one that `ip address` lists, or bring an interface up".into(),
    })
}

fn list() -> io::Result<Vec<Interface>> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    let describe = |interface: if_addrs::Interface| {
        let IfAddr::V4(address) = &interface.addr else { return None };
        // An interface that has gone since it was listed has no MTU.
        let mtu = mtu_of(&socket, &interface.name)?;
        Some(Interface {
            ip: address.ip,
            prefix_len: address.prefixlen,
            mtu,
            is_up: interface.is_oper_up(),
            name: interface.name,
        })
    };
    Ok(if_addrs::get_if_addrs()?.into_iter().filter_map(describe).collect())
}

/// Asks by ioctl, since sysfs may show another network namespace's interfaces.
#[allow(unsafe_code)]
fn mtu_of(socket: &UdpSocket, name: &str) -> Option<u16> {
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_mtu: 0 },
    };
    request.ifr_name[..libc::IFNAMSIZ - 1]
        .iter_mut()
        .zip(name.bytes())
        .for_each(|(to, from)| *to = from as libc::c_char);
    // SAFETY: the request is an `ifreq` with a terminated name, and the call sets its `ifru_mtu`.
    let mtu = unsafe {
        (libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &raw mut request) == 0)
            .then_some(request.ifr_ifru.ifru_mtu)
    };
    mtu.map(|mtu| u16::try_from(mtu).unwrap_or(u16::MAX))
}

/// Which of our addresses a packet leaves from. The CRC covers it, so the choice cannot be left to
/// the kernel.
pub(super) struct LocalAddresses {
    bound: Ipv4Addr,
    by_peer: HashMap<Ipv4Addr, Ipv4Addr>,
    /// The latest peer and its local address, since packets come in bursts.
    latest: (Ipv4Addr, Ipv4Addr),
}

impl LocalAddresses {
    pub(super) fn new(bound: Ipv4Addr) -> Self {
        Self { bound, by_peer: HashMap::new(), latest: (bound, bound) }
    }

    /// A peer expects its answers from the address that it sent to.
    #[inline]
    pub(super) fn learn(&mut self, peer: Ipv4Addr, local: Ipv4Addr) {
        if self.bound.is_unspecified() && self.latest != (peer, local) {
            if self.by_peer.len() >= REMEMBERED_PEERS {
                self.by_peer.clear();
            }
            self.by_peer.insert(peer, local);
            self.latest = (peer, local);
        }
    }

    #[inline]
    pub(super) fn facing(&mut self, peer: SocketAddrV4) -> Ipv4Addr {
        if !self.bound.is_unspecified() {
            return self.bound;
        }
        if self.latest.0 == *peer.ip() {
            return self.latest.1;
        }
        // With no route the send fails, whichever address it names.
        let Some(local) = self.by_peer.get(peer.ip()).copied().or_else(|| routed_source(peer))
        else {
            return self.bound;
        };
        self.learn(*peer.ip(), local);
        local
    }
}

/// Connecting a UDP socket sends nothing, but makes the kernel choose a route.
fn routed_source(peer: SocketAddrV4) -> Option<Ipv4Addr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect(peer).ok()?;
    let SocketAddr::V4(local) = socket.local_addr().ok()? else { return None };
    Some(*local.ip())
}
