//! What the kernel knows about this host's addresses.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use if_addrs::IfAddr;

use crate::{Error, Result};

/// How many peers' routes are remembered before all are forgotten.
const REMEMBERED_PEERS: usize = 1 << 16;

pub(super) struct Interface {
    pub(super) name: String,
    pub(super) index: u32,
    pub(super) ip: IpAddr,
    pub(super) prefix_len: u8,
    pub(super) mtu: u16,
    pub(super) is_up: bool,
}

/// The interface that has `ip`. For the unspecified address, the first that leads off this host,
/// with the smallest MTU of all that do.
pub(super) fn describe(ip: IpAddr) -> Result<Interface> {
    let mut interfaces = list().map_err(Error::os("list the network interfaces"))?;
    interfaces.retain(|interface| interface.ip.is_ipv6() == ip.is_ipv6());
    let chosen = if ip.is_unspecified() {
        interfaces.retain(|interface| !needs_scope(interface.ip));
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

/// Whether the address means something only together with its interface.
pub(super) fn needs_scope(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

fn list() -> io::Result<Vec<Interface>> {
    let socket = UnixDatagram::unbound()?;
    let describe = |interface: if_addrs::Interface| {
        let prefix_len = match &interface.addr {
            IfAddr::V4(address) => address.prefixlen,
            IfAddr::V6(address) => address.prefixlen,
        };
        // An interface that has gone since it was listed has no MTU.
        let mtu = mtu_of(&socket, &interface.name)?;
        Some(Interface {
            index: interface.index.unwrap_or(0),
            ip: interface.ip(),
            prefix_len,
            mtu,
            is_up: interface.is_oper_up(),
            name: interface.name,
        })
    };
    Ok(if_addrs::get_if_addrs()?.into_iter().filter_map(describe).collect())
}

/// Asks by ioctl, since sysfs may show another network namespace's interfaces.
#[allow(unsafe_code)]
fn mtu_of(socket: &UnixDatagram, name: &str) -> Option<u16> {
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
    bound: IpAddr,
    by_peer: HashMap<IpAddr, IpAddr>,
    /// The latest peer and its local address, since packets come in bursts.
    latest: (IpAddr, IpAddr),
}

impl LocalAddresses {
    pub(super) fn new(bound: IpAddr) -> Self {
        Self { bound, by_peer: HashMap::new(), latest: (bound, bound) }
    }

    /// A peer expects its answers from the address that it sent to.
    #[inline]
    pub(super) fn learn(&mut self, peer: IpAddr, local: IpAddr) {
        if self.bound.is_unspecified() && self.latest != (peer, local) {
            if self.by_peer.len() >= REMEMBERED_PEERS {
                self.by_peer.clear();
            }
            self.by_peer.insert(peer, local);
            self.latest = (peer, local);
        }
    }

    #[inline]
    pub(super) fn facing(&mut self, peer: SocketAddr) -> IpAddr {
        if !self.bound.is_unspecified() {
            return self.bound;
        }
        if self.latest.0 == peer.ip() {
            return self.latest.1;
        }
        // With no route the send fails, whichever address it names.
        let Some(local) =
            self.by_peer.get(&peer.ip()).copied().or_else(|| self.routed_source(peer))
        else {
            return self.bound;
        };
        self.learn(peer.ip(), local);
        local
    }

    /// Connecting a UDP socket sends nothing, but makes the kernel choose a route.
    fn routed_source(&self, peer: SocketAddr) -> Option<IpAddr> {
        let socket = UdpSocket::bind((self.bound, 0)).ok()?;
        socket.connect(peer).ok()?;
        Some(socket.local_addr().ok()?.ip())
    }
}
