//! Where a domain can be opened: the device of `UENIC_DEVICE`, else each card, else each network
//! interface. Listing them claims nothing.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, Weak};

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use parking_lot::Mutex;
use uenic::{Address, Device, Info, LARGEST_PAYLOAD_MTU};

use crate::error::Result;
use crate::library::trace;
use crate::naming::{Name, STANDARD_PORT};
use crate::settings::{self, complain};

/// The devices that have one address, and that this process's domains of one job therefore share.
static SHARED: Mutex<Vec<Opened>> = Mutex::new(Vec::new());

struct Opened {
    name: String,
    /// Its job is the one that a domain gets without an `auth_key`.
    has_default_job: bool,
    device: Weak<Device>,
}

impl Opened {
    fn for_domain(&self, name: &str, job: Option<u32>) -> Option<Arc<Device>> {
        let has_job =
            |it: &Arc<Device>| job.map_or(self.has_default_job, |job| job == it.info().job);
        self.device.upgrade().filter(|device| self.name == name && has_job(device))
    }
}

pub(crate) struct Site {
    /// The domain's name.
    pub(crate) name: String,
    /// Where the fallback listens. A card's address is unknown until it is open.
    local: Option<SocketAddr>,
}

impl Site {
    /// Those that lead off the host come first, and an interface's IPv4 address before its others.
    pub(crate) fn all() -> Vec<Self> {
        if let Some(name) = settings::variable("UENIC_DEVICE").filter(|name| name != "auto") {
            let address = name.strip_prefix("udp:").and_then(|rest| rest.parse::<Address>().ok());
            let local = address.map(|address| SocketAddr::new(address.ip, address.port));
            return vec![Self { name, local }];
        }
        let cards = uenic::cards().unwrap_or_default().into_iter();
        let bound = cards.filter(|card| card.driver.as_deref() == Some("vfio-pci"));
        let cards: Vec<_> = bound.map(|card| Self { name: card.address, local: None }).collect();
        if cards.is_empty() { Self::interfaces() } else { cards }
    }

    fn interfaces() -> Vec<Self> {
        let wanted = settings::interface();
        let interfaces = getifaddrs().into_iter().flatten();
        let mut sites: Vec<_> = interfaces.filter_map(Self::on_interface).collect();
        sites.retain(|site| wanted.as_ref().is_none_or(|name| *name == site.name));
        if let (Some(name), []) = (wanted, &sites[..]) {
            complain(format!(
                "FI_UENIC_IFACE is {name:?}, but no such interface is up with an address"
            ));
        }
        sites.sort_by_key(|site| (site.ip().is_loopback(), site.ip().is_ipv6()));
        sites
    }

    fn on_interface(interface: InterfaceAddress) -> Option<Self> {
        let address = interface.address?;
        let ip: IpAddr = match address.as_sockaddr_in() {
            Some(address) => address.ip().into(),
            // An address has no room for a link-local one's scope.
            None => Some(address.as_sockaddr_in6()?.ip())
                .filter(|ip| !ip.is_unicast_link_local())?
                .into(),
        };
        // `IFF_RUNNING` follows the carrier by up to a second.
        let is_up =
            interface.flags.intersects(InterfaceFlags::IFF_RUNNING | InterfaceFlags::IFF_LOWER_UP);
        is_up.then(|| Self { name: interface.interface_name, local: Some(SocketAddr::new(ip, 0)) })
    }

    pub(crate) fn ip(&self) -> IpAddr {
        self.local.map_or(Ipv4Addr::UNSPECIFIED.into(), |local| local.ip())
    }

    pub(crate) fn port(&self) -> u16 {
        self.local.map_or(STANDARD_PORT, |local| local.port())
    }

    pub(crate) fn is_card(&self) -> bool {
        self.local.is_none()
    }

    /// Whether an endpoint here can have the address `ip`, as far as is known.
    pub(crate) fn has(&self, ip: IpAddr) -> bool {
        let own = self.ip();
        // All of 127.0.0.0/8 is local, though the interface lists one address.
        let is_alike = own.is_ipv4() == ip.is_ipv4()
            && (ip.is_unspecified() || own.is_loopback() && ip.is_loopback());
        own.is_unspecified() || own == ip || is_alike
    }

    /// Opens the device. On the fallback, `source` may choose the IP address and the port block.
    pub(crate) fn open(&self, source: Option<Name>, job: Option<u32>) -> Result<Arc<Device>> {
        let source = source.map(|name| name.address(self.port()));
        let local = self.local.map(|local| match source {
            Some(source) if local.port() == 0 => SocketAddr::new(source.ip, source.port),
            _ => local,
        });
        let name = local.map_or_else(|| self.name.clone(), |local| format!("udp:{local}"));
        let mut shared = SHARED.lock();
        shared.retain(|opened| opened.device.strong_count() > 0);
        if let Some(device) = shared.iter().find_map(|opened| opened.for_domain(&name, job)) {
            return Ok(device);
        }
        let options = settings::device_options(job)?;
        let with_mtu = |bytes| Device::open_with(&name, &options.clone().payload_mtu(bytes));
        let opened = match settings::payload_mtu()? {
            Some(bytes) => with_mtu(bytes),
            None if self.is_card() => Device::open_with(&name, &options),
            // The driver's own choice is the largest that fits, but for this one.
            None => with_mtu(LARGEST_PAYLOAD_MTU).or_else(|_| Device::open_with(&name, &options)),
        };
        let device = Arc::new(opened.inspect_err(|error| complain(error))?);
        let info = device.info();
        let Info { job: its_job, payload_mtu, .. } = info;
        trace(&format!(
            "opened {}, in job {its_job}, with a payload MTU of {payload_mtu}",
            info.name
        ));
        if local.is_none_or(|local| local.port() != 0) {
            shared.push(Opened {
                name,
                has_default_job: job.is_none(),
                device: Arc::downgrade(&device),
            });
        }
        Ok(device)
    }
}

/// The local address that the kernel would reach `peer` from. Connecting sends nothing.
pub(crate) fn facing(peer: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((peer, STANDARD_PORT)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}
