//! A device's place on the network.

use std::net::IpAddr;

use uenic_firmware::wire::DATA_OVERHEAD_BYTES;

use crate::{Error, Result};

const PAYLOAD_MTUS: [usize; 4] = [1024, 2048, 4096, 8192];
const DEFAULT_PAYLOAD_MTU: usize = 4096;
const SMALLEST_LINK_MTU: u16 = (PAYLOAD_MTUS[0] + DATA_OVERHEAD_BYTES) as u16;
pub(crate) const LARGEST_LINK_MTU: u16 = 9216;

/// A device's link and addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its IP address; unspecified on a card that has none yet.
    pub ip: IpAddr,
    /// The length of its subnet's prefix.
    pub prefix_len: u8,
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
        Ok(())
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

pub(crate) fn is_unicast(ip: IpAddr) -> bool {
    !(ip.is_unspecified() || ip.is_multicast() || matches!(ip, IpAddr::V4(ip) if ip.is_broadcast()))
}
