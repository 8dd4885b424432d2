//! A device's place on the network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use uenic_firmware::wire::net::Ip;
use uenic_firmware::wire::{UDP_PORT, data_overhead_bytes};
use uenic_regs::{Bus, Readable, Registers, control, identity, ipv6, port};

use crate::{Error, Result};

/// The payloads that a full packet can have.
#[doc(hidden)]
pub const PAYLOAD_MTUS: [usize; 4] = [1024, 2048, 4096, LARGEST_PAYLOAD_MTU];
/// The last of them.
#[doc(hidden)]
pub const LARGEST_PAYLOAD_MTU: usize = 8192;
const DEFAULT_PAYLOAD_MTU: usize = 4096;
const SMALLEST_IPV4_MTU: u16 = (PAYLOAD_MTUS[0] + data_overhead_bytes(false)) as u16;
/// RFC 8200 allows no less.
const SMALLEST_IPV6_MTU: u16 = 1280;
pub(crate) const LARGEST_LINK_MTU: u16 = 9216;
/// 0 and 4095 are reserved.
const VLANS: RangeInclusive<u16> = 1..=4094;

/// A device's link and addresses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Port {
    /// Its IP address; unspecified on a card that has none yet. A card speaks only this version
    /// of IP.
    pub ip: IpAddr,
    /// The length of its subnet's prefix.
    pub prefix_len: u8,
    /// The router for addresses outside the subnet. With none, all are taken to be on the link.
    /// With IPv6 it may be link-local.
    pub gateway: Option<IpAddr>,
    /// The VLAN whose tag a card adds and strips: 1 to 4094.
    pub vlan: Option<u16>,
    /// Its Ethernet address; `None` where the kernel owns the link.
    pub mac: Option<[u8; 6]>,
    /// The longest IP packet that the link carries.
    pub mtu: u16,
    /// The UDP port that it listens on. Cannot be set.
    pub udp_port: u16,
    /// Whether there is a link. Cannot be set.
    pub link_up: bool,
    /// The link's speed, if it is known. Cannot be set.
    pub speed_mbps: Option<u32>,
}

impl Port {
    pub(crate) fn validate(&self) -> Result<()> {
        let refuse =
            |cause: String| Err(Error::InvalidArgument(format!("{cause}; the port is unchanged")));
        let Self { ip, prefix_len, mtu, .. } = *self;
        if !is_host(ip) && ip != Ipv4Addr::UNSPECIFIED {
            return refuse(format!("{ip} cannot be a port's address"));
        }
        let (version, bits, smallest_mtu) =
            if ip.is_ipv4() { (4, 32, SMALLEST_IPV4_MTU) } else { (6, 128, SMALLEST_IPV6_MTU) };
        if prefix_len > bits {
            return refuse(format!(
                "an IPv{version} prefix is at most {bits} bits long, not {prefix_len}"
            ));
        }
        if self.mac.is_some_and(|mac| mac[0] & 1 == 1 || mac == [0; 6]) {
            return refuse("a port's MAC address must be unicast, and not zero".into());
        }
        if !(smallest_mtu..=LARGEST_LINK_MTU).contains(&mtu) {
            return refuse(format!(
                "with IPv{version} a link MTU is {smallest_mtu} to {LARGEST_LINK_MTU} bytes, not {mtu}"
            ));
        }
        if let Some(vlan) = self.vlan.filter(|vlan| !VLANS.contains(vlan)) {
            return refuse(format!("a VLAN is 1 to 4094, not {vlan}"));
        }
        match self.gateway {
            Some(gateway) if !is_host(gateway) || gateway == ip => {
                refuse(format!("{gateway} cannot be the gateway of a port at {ip}"))
            }
            Some(gateway) if ip.is_unspecified() => refuse(format!(
                "the gateway {gateway} needs the port to have an address; give it one"
            )),
            Some(gateway) if !self.is_in_subnet(gateway) => refuse(format!(
                "the gateway {gateway} is outside the subnet of {ip}/{prefix_len}; give one inside it, or none"
            )),
            _ => Ok(()),
        }
    }

    fn is_in_subnet(&self, other: IpAddr) -> bool {
        let (own, other) = (Ip::from(self.ip), Ip::from(other));
        own.is_ipv6() == other.is_ipv6()
            && (other.is_link_local() || own.shares_prefix(&other, self.prefix_len))
    }

    /// Whether a firmware that was configured for `self` must be configured again for `other`.
    pub(crate) fn differs_for_firmware(&self, other: &Self) -> bool {
        let seen = |port: &Self| (port.ip, port.prefix_len, port.gateway, port.mac, port.mtu);
        seen(self) != seen(other)
    }

    /// The offset and the value of each register that holds a setting.
    pub(crate) fn register_values(&self) -> Result<Vec<(u32, u32)>> {
        let Some([high @ .., a, b, c, d]) = self.mac else {
            return Err(Error::Unsupported("a card's port needs a MAC address".into()));
        };
        // The registers of the other version are zero.
        let split = |ip: Option<IpAddr>| match ip {
            Some(IpAddr::V4(ip)) => (ip.to_bits(), [0; 4]),
            Some(ip) => (0, Ip::from(ip).words()),
            None => (0, [0; 4]),
        };
        let (ip, gateway) = (split(Some(self.ip)), split(self.gateway));
        let prefix_len = u32::from(self.prefix_len);
        let prefix_len = if self.ip.is_ipv4() { (prefix_len, 0) } else { (0, prefix_len) };
        let link = port::LINK::MTU.val(self.mtu.into()) + port::LINK::PREFIX_LEN.val(prefix_len.0);
        let mut values = vec![
            (port::MAC_HIGH_OFFSET, u16::from_be_bytes(high).into()),
            (port::MAC_LOW_OFFSET, u32::from_be_bytes([a, b, c, d])),
            (port::IPV4_OFFSET, ip.0),
            (port::LINK_OFFSET, link.into()),
            (port::GATEWAY_OFFSET, gateway.0),
            (port::VLAN_OFFSET, self.vlan.unwrap_or(0).into()),
            (ipv6::PREFIX_OFFSET, prefix_len.1),
        ];
        values.extend(four_words(ipv6::ADDRESS_0_OFFSET).into_iter().zip(ip.1));
        values.extend(four_words(ipv6::GATEWAY_0_OFFSET).into_iter().zip(gateway.1));
        Ok(values)
    }

    /// The inverse of [`register_values`](Self::register_values).
    pub(crate) fn from_registers(read: impl Fn(u32) -> u32) -> Self {
        let (high, low) = (read(port::MAC_HIGH_OFFSET), read(port::MAC_LOW_OFFSET));
        let [_, _, mac @ ..] = (u64::from(high) << 32 | u64::from(low)).to_be_bytes();
        let link = read(port::LINK_OFFSET);
        let ipv4_at = |offset| IpAddr::from(Ipv4Addr::from(read(offset)));
        let ipv6_at = |offset| {
            let join = |bits, offset| bits << u32::BITS | u128::from(read(offset));
            IpAddr::from(Ipv6Addr::from_bits(four_words(offset).into_iter().fold(0, join)))
        };
        let (ip, prefix_len, gateway) = match ipv6_at(ipv6::ADDRESS_0_OFFSET) {
            none if none.is_unspecified() => (
                ipv4_at(port::IPV4_OFFSET),
                port::LINK::PREFIX_LEN.read(link),
                ipv4_at(port::GATEWAY_OFFSET),
            ),
            ip => (ip, read(ipv6::PREFIX_OFFSET), ipv6_at(ipv6::GATEWAY_0_OFFSET)),
        };
        Self {
            ip,
            prefix_len: prefix_len as u8,
            gateway: (!gateway.is_unspecified()).then_some(gateway),
            vlan: Some(port::VLAN::ID.read(read(port::VLAN_OFFSET)) as u16).filter(|&id| id != 0),
            mac: Some(mac),
            mtu: port::LINK::MTU.read(link) as u16,
            udp_port: UDP_PORT,
            link_up: false,
            speed_mbps: None,
        }
    }

    /// The payload MTU to use on this link: `wanted`, or else the default or the largest that fits.
    pub(crate) fn payload_mtu(&self, wanted: Option<usize>) -> Result<usize> {
        let overhead_bytes = data_overhead_bytes(self.ip.is_ipv6());
        let fits = |payload: &usize| payload + overhead_bytes <= self.mtu.into();
        let best =
            PAYLOAD_MTUS.into_iter().filter(fits).rfind(|&payload| payload <= DEFAULT_PAYLOAD_MTU);
        let payload = wanted.or(best).unwrap_or(PAYLOAD_MTUS[0]);
        if !PAYLOAD_MTUS.contains(&payload) {
            return Err(Error::InvalidArgument(format!(
                "a payload MTU is 1024, 2048, 4096 or 8192, not {payload}"
            )));
        }
        if !fits(&payload) {
            return Err(Error::InvalidArgument(format!(
                "a payload MTU of {payload} needs a link MTU of {}, but the link has {}; raise the link's, or lower the payload's",
                payload + overhead_bytes,
                self.mtu
            )));
        }
        Ok(payload)
    }
}

/// The offsets of the registers that hold an IPv6 address.
fn four_words(first: u32) -> [u32; 4] {
    [0, 4, 8, 12].map(|offset| first + offset)
}

/// Reads a card's port. No firmware need run.
pub(crate) fn read(bus: &dyn Bus) -> Result<Port> {
    let settings = Port::from_registers(|offset| bus.read32(offset));
    Ok(Port {
        speed_mbps: Some(Registers::new(bus).port().speed().get()),
        // Last, so that a card that left meanwhile gives an error and not nonsense.
        link_up: control::STATUS::LINK_UP.is_set(status(bus)?),
        ..settings
    })
}

/// Checks `settings`, and writes them to a card's port. No firmware need run.
pub(crate) fn write(bus: &dyn Bus, settings: &Port) -> Result<()> {
    settings.validate()?;
    let capabilities = Registers::new(bus).identity().capabilities().extract();
    if settings.ip.is_ipv6() && !capabilities.is_set(identity::CAPABILITIES::IPV6) {
        return Err(Error::Unsupported(
            "this card's hardware cannot speak IPv6; the port is unchanged; give it an IPv4 address"
                .into(),
        ));
    }
    if settings.vlan.is_some() && !capabilities.is_set(identity::CAPABILITIES::VLAN) {
        return Err(Error::Unsupported(
            "this card cannot tag frames with a VLAN; the port is unchanged; have the switch tag them"
                .into(),
        ));
    }
    for (offset, value) in settings.register_values()? {
        bus.write32(offset, value);
    }
    status(bus).map(drop)
}

fn status(bus: &dyn Bus) -> Result<u32> {
    match Registers::new(bus).control().status().get() {
        u32::MAX => Err(Error::DeviceFailed(
            "the card reads as all ones, so it has left the bus or lost power".into(),
        )),
        status => Ok(status),
    }
}

pub(crate) fn is_unicast(ip: IpAddr) -> bool {
    Ip::from(ip).is_unicast()
}

/// Whether a port on a link can have this address.
fn is_host(ip: IpAddr) -> bool {
    is_unicast(ip) && !ip.is_loopback()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A card with no capabilities, which must not be written to.
    struct Plain;

    impl Bus for Plain {
        fn read32(&self, _offset: u32) -> u32 {
            0
        }

        fn write32(&self, offset: u32, _value: u32) {
            panic!("wrote to {offset:#x}");
        }
    }

    #[test]
    fn a_card_refuses_a_vlan_or_ipv6_that_it_cannot_do() {
        let port = Port { vlan: Some(5), mac: Some([2; 6]), mtu: 1500, ..read(&Plain).unwrap() };
        assert!(write(&Plain, &port).unwrap_err().to_string().contains("cannot tag"));
        let port = Port { vlan: None, ip: "2001:db8::1".parse().unwrap(), ..port };
        assert!(write(&Plain, &port).unwrap_err().to_string().contains("cannot speak IPv6"));
    }
}
