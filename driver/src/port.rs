//! A device's place on the network.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use uenic_firmware::wire::{DATA_OVERHEAD_BYTES, UDP_PORT};
use uenic_regs::{Bus, Readable, Registers, control, identity, port};

use crate::{Error, Result};

const PAYLOAD_MTUS: [usize; 4] = [1024, 2048, 4096, 8192];
const DEFAULT_PAYLOAD_MTU: usize = 4096;
const SMALLEST_LINK_MTU: u16 = (PAYLOAD_MTUS[0] + DATA_OVERHEAD_BYTES) as u16;
pub(crate) const LARGEST_LINK_MTU: u16 = 9216;
/// 0 and 4095 are reserved.
const VLANS: RangeInclusive<u16> = 1..=4094;

/// A device's link and addresses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Port {
    /// Its IP address; unspecified on a card that has none yet.
    pub ip: IpAddr,
    /// The length of its subnet's prefix.
    pub prefix_len: u8,
    /// The router for addresses outside the subnet. With none, all are taken to be on the link.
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
        if !is_unicast(ip) && !ip.is_unspecified() || ip.is_loopback() {
            return refuse(format!("{ip} cannot be a port's address"));
        }
        if ip.is_ipv4() && prefix_len > 32 {
            return refuse(format!("an IPv4 prefix is at most 32 bits long, not {prefix_len}"));
        }
        if self.mac.is_some_and(|mac| mac[0] & 1 == 1 || mac == [0; 6]) {
            return refuse("a port's MAC address must be unicast, and not zero".into());
        }
        if !(SMALLEST_LINK_MTU..=LARGEST_LINK_MTU).contains(&mtu) {
            return refuse(format!(
                "a link MTU is {SMALLEST_LINK_MTU} to {LARGEST_LINK_MTU} bytes, not {mtu}"
            ));
        }
        if let Some(vlan) = self.vlan.filter(|vlan| !VLANS.contains(vlan)) {
            return refuse(format!("a VLAN is 1 to 4094, not {vlan}"));
        }
        match self.gateway {
            Some(gateway) if !is_unicast(gateway) || gateway.is_loopback() || gateway == ip => {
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
        matches!((self.ip, other), (IpAddr::V4(own), IpAddr::V4(other))
            if (own.to_bits() ^ other.to_bits()).leading_zeros() >= self.prefix_len.into())
    }

    /// Whether a firmware that was configured for `self` must be configured again for `other`.
    pub(crate) fn differs_for_firmware(&self, other: &Self) -> bool {
        let seen = |port: &Self| (port.ip, port.prefix_len, port.gateway, port.mac, port.mtu);
        seen(self) != seen(other)
    }

    /// The offset and the value of each register that holds a setting.
    pub(crate) fn register_values(&self) -> Result<Vec<(u32, u32)>> {
        let (IpAddr::V4(ip), Some([high @ .., a, b, c, d])) = (self.ip, self.mac) else {
            return Err(Error::Unsupported("a card's port needs a MAC and an IPv4 address".into()));
        };
        let gateway = match self.gateway {
            Some(IpAddr::V4(gateway)) => gateway,
            _ => Ipv4Addr::UNSPECIFIED,
        };
        let link = port::LINK::MTU.val(self.mtu.into())
            + port::LINK::PREFIX_LEN.val(self.prefix_len.into());
        Ok(vec![
            (port::MAC_HIGH_OFFSET, u16::from_be_bytes(high).into()),
            (port::MAC_LOW_OFFSET, u32::from_be_bytes([a, b, c, d])),
            (port::IPV4_OFFSET, ip.into()),
            (port::LINK_OFFSET, link.into()),
            (port::GATEWAY_OFFSET, gateway.into()),
            (port::VLAN_OFFSET, self.vlan.unwrap_or(0).into()),
        ])
    }

    /// The inverse of [`register_values`](Self::register_values).
    pub(crate) fn from_registers(read: impl Fn(u32) -> u32) -> Self {
        let (high, low) = (read(port::MAC_HIGH_OFFSET), read(port::MAC_LOW_OFFSET));
        let [_, _, mac @ ..] = (u64::from(high) << 32 | u64::from(low)).to_be_bytes();
        let link = read(port::LINK_OFFSET);
        let gateway = Ipv4Addr::from(read(port::GATEWAY_OFFSET));
        Self {
            ip: Ipv4Addr::from(read(port::IPV4_OFFSET)).into(),
            prefix_len: port::LINK::PREFIX_LEN.read(link) as u8,
            gateway: (!gateway.is_unspecified()).then_some(gateway.into()),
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
        let fits = |payload: &usize| payload + DATA_OVERHEAD_BYTES <= self.mtu.into();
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
                payload + DATA_OVERHEAD_BYTES,
                self.mtu
            )));
        }
        Ok(payload)
    }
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
    let can_tag =
        Registers::new(bus).identity().capabilities().is_set(identity::CAPABILITIES::VLAN);
    if settings.vlan.is_some() && !can_tag {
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
    !(ip.is_unspecified() || ip.is_multicast() || matches!(ip, IpAddr::V4(ip) if ip.is_broadcast()))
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
    fn a_card_that_cannot_tag_refuses_a_vlan() {
        let port = Port { vlan: Some(5), mac: Some([2; 6]), mtu: 1500, ..read(&Plain).unwrap() };
        assert!(write(&Plain, &port).unwrap_err().to_string().contains("cannot tag"));
    }
}
