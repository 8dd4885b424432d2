//! Which addresses a sweep asks.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use ipnet::IpNet;
use uenic::{Address, Port};

use crate::{BadUsage, units};

/// Absent addresses take most of a sweep's time: with the defaults, 50 ms each.
const MOST_UNASKED_BITS: u8 = 10;
const MOST_BITS: u8 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// A device that is expected to be there.
    One(SocketAddr),
    /// Whichever of these addresses have one.
    Subnet(IpNet),
}

impl Target {
    /// `IP`, `IP:PORT` or `IP/LENGTH`.
    pub fn parse(text: &str) -> Result<Self, String> {
        if let Ok(peer) = units::peer(text) {
            return Ok(Self::One(SocketAddr::new(peer.ip().to_canonical(), peer.port())));
        }
        let subnet =
            text.trim().parse().map_err(|_| "write IP, IP:PORT, or a subnet as 192.0.2.0/24")?;
        match host_bits(&subnet) {
            ..=MOST_BITS => Ok(Self::Subnet(subnet)),
            _ => Err(format!("a subnet to sweep has at most {} addresses", 1 << MOST_BITS)),
        }
    }

    /// What is swept when nothing is named.
    pub fn own_subnet(port: &Port) -> Result<Self> {
        let cause = match IpNet::new(port.ip, port.prefix_len) {
            _ if port.mac.is_none() => "the software fallback has no subnet of its own".into(),
            Ok(subnet) if host_bits(&subnet) <= MOST_UNASKED_BITS => {
                return Ok(Self::Subnet(subnet));
            }
            _ => format!(
                "the port's subnet, {}/{}, has over {} addresses",
                port.ip,
                port.prefix_len,
                1 << MOST_UNASKED_BITS
            ),
        };
        Err(BadUsage(format!("{cause}; name the addresses or subnets to sweep")).into())
    }
}

fn host_bits(subnet: &IpNet) -> u8 {
    subnet.max_prefix_len() - subnet.prefix_len()
}

/// Each address once.
pub fn addresses(targets: &[Target]) -> BTreeSet<SocketAddr> {
    let on_standard_port = |ip: IpAddr| SocketAddr::new(ip, Address::new(ip).port);
    let mut all = BTreeSet::new();
    for target in targets {
        match target {
            Target::One(peer) => all.extend([peer]),
            Target::Subnet(subnet) => all.extend(subnet.hosts().map(on_standard_port)),
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(texts: &[&str]) -> Vec<String> {
        let targets: Vec<_> = texts.iter().map(|text| Target::parse(text).unwrap()).collect();
        addresses(&targets).iter().map(SocketAddr::to_string).collect()
    }

    #[test]
    fn a_subnet_is_its_hosts_and_no_address_is_asked_twice() {
        assert_eq!(
            expand(&["192.0.2.2", "192.0.2.1/30", "::ffff:192.0.2.1", "192.0.2.1:4800"]),
            ["192.0.2.1:4793", "192.0.2.1:4800", "192.0.2.2:4793"]
        );
        assert_eq!(expand(&["2001:db8::/120"]).len(), 256);
    }

    #[test]
    fn a_subnet_that_would_take_hours_is_refused() {
        assert!(Target::parse("10.0.0.0/16").is_ok());
        for text in ["10.0.0.0/15", "2001:db8::/64", "192.0.2.0/33", "192.0.2.0/", "card"] {
            assert!(Target::parse(text).is_err(), "{text}");
        }
    }
}
