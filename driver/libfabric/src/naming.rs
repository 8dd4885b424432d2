//! From a node and a service to an address.
//!
//! A service is a number, but no UDP port of its own. It chooses the endpoint's PID and index, and
//! with per-process ports also the block that holds the port of that number.

use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};
use std::ops::RangeInclusive;

use uenic::Address;

use crate::error::{Errno, Result};

pub(crate) const STANDARD_PORT: u16 = 4793;
pub(crate) const PORT_BLOCK_LEN: u16 = 16;
const FIRST_DYNAMIC_SERVICE: u16 = 49152;
const INDEX_BITS: u32 = 12;
/// A client cannot know a random key, and without any it would lose send order.
pub(crate) const SERVICE_KEY: u32 = 0x7376_6300;

/// A host and a service, before the device that will use them is known.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Name {
    Whole(Address),
    Parts { ip: IpAddr, service: u16 },
}

impl Name {
    /// With no node it is `nowhere`. A node may also be a whole address, as `fi_av_straddr` gives.
    pub(crate) fn resolve(
        node: Option<&str>,
        service: Option<&str>,
        nowhere: Ipv4Addr,
        may_look_up: bool,
    ) -> Result<Self> {
        if let Some(whole) = node.filter(|node| node.contains('/')) {
            return Ok(Self::Whole(whole.parse()?));
        }
        let service = service.map_or(Ok(0), str::parse).map_err(|_| {
            Errno::INVALID.because(format!("the service {service:?} is no number up to 65535"))
        })?;
        let ip = match node {
            None => nowhere.into(),
            Some(node) => (node.parse().ok().or_else(|| may_look_up.then(|| look_up(node))?))
                .ok_or_else(|| Errno::INVALID.because(format!("{node:?} is no known host")))?,
        };
        Ok(Self::Parts { ip, service })
    }

    pub(crate) fn ip(self) -> IpAddr {
        match self {
            Self::Whole(Address { ip, .. }) | Self::Parts { ip, .. } => ip,
        }
    }

    /// The address, for a device that listens on `own_port`. Without a service its key is zero.
    pub(crate) fn address(self, own_port: u16) -> Address {
        let (ip, service) = match self {
            Self::Whole(address) => return address,
            Self::Parts { ip, service } => (ip, service),
        };
        let mut address = Address::new(ip);
        if own_port != STANDARD_PORT {
            // Port 0 means any block, so the first services share the second one.
            let port = if service == 0 { 0 } else { service.max(PORT_BLOCK_LEN) };
            address.port = port - port % PORT_BLOCK_LEN;
        }
        if service != 0 {
            // PID 0 is left to the endpoints that take any free index.
            address.pid = 1 + (service >> INDEX_BITS);
            address.index = service % (1 << INDEX_BITS);
            address.key = SERVICE_KEY;
        }
        address
    }
}

fn look_up(host: &str) -> Option<IpAddr> {
    (host, 0).to_socket_addrs().ok()?.map(|socket| socket.ip()).min_by_key(IpAddr::is_ipv6)
}

/// The service that has this address, or zero.
pub(crate) fn service_of(address: Address) -> u16 {
    let high = address.pid.checked_sub(1).filter(|_| address.key == SERVICE_KEY);
    high.map_or(0, |high| high << INDEX_BITS | address.index)
}

/// The services that a device which listens on `own_port` can have without being asked for one.
pub(crate) fn free_services(own_port: u16) -> RangeInclusive<u16> {
    match own_port {
        STANDARD_PORT => FIRST_DYNAMIC_SERVICE..=u16::MAX,
        first => first..=first + (PORT_BLOCK_LEN - 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(node: Option<&str>, service: &str, own_port: u16) -> Result<String> {
        let name = Name::resolve(node, Some(service), Ipv4Addr::UNSPECIFIED, false)?;
        Ok(name.address(own_port).to_string())
    }

    #[test]
    fn a_service_chooses_a_port_block_only_where_processes_have_blocks() {
        let host = Some("192.0.2.7");
        assert_eq!(address(host, "9228", 0).unwrap(), "192.0.2.7:9216/3/1036/1937138432");
        assert_eq!(address(host, "9228", 4793).unwrap(), "192.0.2.7:4793/3/1036/1937138432");
        assert_eq!(address(None, "65535", 0).unwrap(), "0.0.0.0:65520/16/4095/1937138432");
        assert_eq!(address(host, "0", 0).unwrap(), "192.0.2.7:0/0/15/0");
    }

    #[test]
    fn a_bad_node_or_service_is_refused() {
        for (node, service) in [("localhost", "1"), ("::1", "65536"), ("::1", ""), ("a/b", "1")] {
            assert_eq!(address(Some(node), service, 0), Err(Errno::INVALID), "{node} {service}");
        }
    }
}
