//! Changing some of a port's settings, for now or for good.

use std::collections::BTreeMap;
use std::net::IpAddr;

use uenic_regs::ipv6::{
    ADDRESS_0_OFFSET, ADDRESS_3_OFFSET, GATEWAY_0_OFFSET, GATEWAY_3_OFFSET, PREFIX_OFFSET,
};
use uenic_regs::port::{
    GATEWAY_OFFSET, GATEWAY_RESET, IPV4_OFFSET, LINK, LINK_OFFSET, LINK_RESET, MAC_HIGH_OFFSET,
    MAC_LOW_OFFSET, VLAN_OFFSET, VLAN_RESET,
};

use super::Lifetime;
use crate::manage::Manager;
use crate::{Error, Port, Result};

/// That of nearly every IPv6 subnet.
const USUAL_IPV6_PREFIX_LEN: u8 = 64;

/// The settings to change. What is `None` stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortChange {
    /// See [`Port::ip`]. One of the other version of IP removes the gateway, and the first IPv6
    /// address has a prefix of 64 bits, unless these are given too.
    pub ip: Option<IpAddr>,
    /// See [`Port::prefix_len`].
    pub prefix_len: Option<u8>,
    /// See [`Port::gateway`]. `Some(None)` removes it.
    pub gateway: Option<Option<IpAddr>>,
    /// See [`Port::vlan`]. `Some(None)` removes it.
    pub vlan: Option<Option<u16>>,
    /// See [`Port::mac`].
    pub mac: Option<[u8; 6]>,
    /// See [`Port::mtu`].
    pub mtu: Option<u16>,
}

impl PortChange {
    fn applied_to(&self, port: &Port) -> Port {
        let ip = self.ip.unwrap_or(port.ip);
        let turns_to_ipv6 = ip.is_ipv6() && port.ip.is_ipv4();
        let prefix_len = if turns_to_ipv6 { USUAL_IPV6_PREFIX_LEN } else { port.prefix_len };
        Port {
            ip,
            prefix_len: self.prefix_len.unwrap_or(prefix_len),
            gateway: self
                .gateway
                .unwrap_or(port.gateway.filter(|old| old.is_ipv6() == ip.is_ipv6())),
            vlan: self.vlan.unwrap_or(port.vlan),
            mac: self.mac.or(port.mac),
            mtu: self.mtu.unwrap_or(port.mtu),
            ..port.clone()
        }
    }

    /// Whether to store the register at `offset`. A gateway is stored with its subnet.
    fn touches(&self, offset: u32) -> bool {
        let subnet =
            self.ip.is_some() || self.prefix_len.is_some() || self.gateway.flatten().is_some();
        match offset {
            IPV4_OFFSET | ADDRESS_0_OFFSET..=ADDRESS_3_OFFSET | PREFIX_OFFSET => subnet,
            LINK_OFFSET => subnet || self.mtu.is_some(),
            GATEWAY_OFFSET | GATEWAY_0_OFFSET..=GATEWAY_3_OFFSET => {
                subnet || self.gateway.is_some()
            }
            VLAN_OFFSET => self.vlan.is_some(),
            MAC_HIGH_OFFSET | MAC_LOW_OFFSET => self.mac.is_some(),
            _ => false,
        }
    }
}

/// The port after a power cycle. What the board fills in is taken to be as it is `now`.
fn at_power_on(now: &Port, stored: &BTreeMap<u32, u32>) -> Result<Port> {
    let mut words: BTreeMap<u32, u32> = now.register_values()?.into_iter().collect();
    let link = LINK::PREFIX_LEN.val(LINK::PREFIX_LEN.read(words[&LINK_OFFSET])).modify(LINK_RESET);
    words.extend([(LINK_OFFSET, link), (GATEWAY_OFFSET, GATEWAY_RESET), (VLAN_OFFSET, VLAN_RESET)]);
    words.retain(|offset, _| match *offset {
        GATEWAY_0_OFFSET..=GATEWAY_3_OFFSET => false,
        ADDRESS_0_OFFSET..=ADDRESS_3_OFFSET => !stored.contains_key(&IPV4_OFFSET),
        _ => true,
    });
    words.extend(stored);
    let port = Port::from_registers(|offset| words.get(&offset).copied().unwrap_or(0));
    Ok(Port { link_up: now.link_up, speed_mbps: now.speed_mbps, ..port })
}

/// # The port
impl Manager {
    /// Changes a card's port, and returns it as it then is. No firmware need run. While an
    /// application has an endpoint, only the VLAN can change.
    pub fn change_port(&self, change: &PortChange, lifetime: Lifetime) -> Result<Port> {
        let before = self.port()?;
        let after = change.applied_to(&before);
        if lifetime == Lifetime::Temporary || !self.is_card() {
            return self.set_port(&after).and_then(|()| self.port());
        }
        after.validate()?;
        let permanent = PortChange {
            prefix_len: change.prefix_len.or(change.ip.map(|_| after.prefix_len)),
            ..change.clone()
        }
        .applied_to(&at_power_on(&before, &self.stored_registers()?)?);
        permanent.validate().map_err(|error| {
            Error::InvalidArgument(format!("with the other permanent settings, {error}"))
        })?;
        let words = permanent.register_values()?.into_iter();
        let words = words.filter(|&(offset, _)| change.touches(offset));
        let words: Vec<_> = words.map(|(offset, value)| (offset, Some(value))).collect();
        self.set_port(&after)?;
        // If the port cannot be put back either, the first cause is still the one to report.
        self.store_settings(&words).inspect_err(|_| drop(self.set_port(&before)))?;
        self.port()
    }

    /// The port as it will be after a power cycle, if the flash holds any of its settings.
    pub fn permanent_port(&self) -> Result<Option<Port>> {
        if !self.is_card() {
            return Ok(None);
        }
        let (now, stored) = (self.port()?, self.stored_registers()?);
        let has_any = now.register_values()?.iter().any(|(offset, _)| stored.contains_key(offset));
        has_any.then(|| at_power_on(&now, &stored)).transpose()
    }

    /// Removes the port's settings from the flash. The port itself stays as it is until the card
    /// loses power.
    pub fn forget_permanent_port(&self) -> Result<()> {
        Lifetime::Permanent.check(self)?;
        let words = self.port()?.register_values()?.into_iter();
        self.store_settings(&words.map(|(offset, _)| (offset, None)).collect::<Vec<_>>())
    }
}
