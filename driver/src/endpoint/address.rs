//! Where an endpoint is, as a value, as text and as bytes.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use uenic_firmware::datapath::PORT_BLOCK_LEN;
use uenic_firmware::wire::UDP_PORT;
use uenic_firmware::wire::ses::MAX_PID_OR_INDEX;
use uenic_firmware_iface::queue::Source;
use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::device::port::is_unicast;
use crate::{Error, Result};

pub(crate) const DEFAULT_PID: u16 = 0;
pub(crate) const DEFAULT_INDEX: u16 = 15;
const FORMAT_VERSION: u8 = 1;
const ABSOLUTE: &str = "absolute";

/// Where an endpoint is.
///
/// As text it is `IP:PORT/PID/INDEX/KEY`, followed by `/absolute` if it is; when reading, `IP` and
/// `IP:PORT` do too. An IPv6 address is in brackets when a port follows.
///
/// ```
/// let address: uenic::Address = "192.0.2.7".parse()?;
/// assert_eq!(address.to_string(), "192.0.2.7:4793/0/15/0");
/// assert_eq!(uenic::Address::from_bytes(&address.to_bytes())?, address);
/// # Ok::<(), uenic::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Address {
    /// The device's IP address.
    pub ip: IpAddr,
    /// 4793, or the first port of a process that has a block of its own. The two kinds cannot
    /// reach each other.
    pub port: u16,
    /// The process: 12 bits.
    pub pid: u16,
    /// The resource index in that process: 12 bits.
    pub index: u16,
    /// Tells this endpoint from earlier ones in the same place, so that a restarted process does
    /// not get its predecessor's messages. For SRD it is the Q_Key and must match. For Ultra
    /// Ethernet, zero reaches whichever endpoint is there, and is right for other implementations.
    pub key: u32,
    /// The PID is numbered within the device and not within a job, so that any job reaches it.
    pub is_absolute: bool,
}

/// What every message tells of its sender: the IP address, port, PID and index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place(u64, u64, u64);

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Packed {
    version: u8,
    is_absolute: u8,
    reserved: [u8; 4],
    port: U16,
    ip: [u8; 16],
    pid: U16,
    index: U16,
    key: U32,
}

impl Address {
    /// The default place on a host: port 4793, PID 0, index 15, key 0.
    pub fn new(ip: impl Into<IpAddr>) -> Self {
        Self {
            ip: ip.into(),
            port: UDP_PORT,
            pid: DEFAULT_PID,
            index: DEFAULT_INDEX,
            key: 0,
            is_absolute: false,
        }
    }

    /// The address in a form that is the same on every host.
    pub fn to_bytes(&self) -> [u8; 32] {
        zerocopy::transmute!(Packed {
            version: FORMAT_VERSION,
            is_absolute: self.is_absolute.into(),
            reserved: [0; 4],
            port: self.port.into(),
            ip: ip_to_octets(self.ip),
            pid: self.pid.into(),
            index: self.index.into(),
            key: self.key.into(),
        })
    }

    /// The inverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let packed = Packed::read_from_bytes(bytes).map_err(|_| {
            Error::InvalidArgument(format!("an address has 32 bytes, not {}", bytes.len()))
        })?;
        if packed.version != FORMAT_VERSION {
            return Err(Error::InvalidArgument(format!(
                "the address is in format {}, but this release reads format {FORMAT_VERSION}",
                packed.version
            )));
        }
        let (pid, index) = (packed.pid.get(), packed.index.get());
        check_place(pid, index)?;
        Ok(Self {
            ip: ip_from_octets(packed.ip),
            port: packed.port.get(),
            pid,
            index,
            key: packed.key.get(),
            is_absolute: packed.is_absolute != 0,
        })
    }

    #[inline]
    pub(crate) fn of_source(source: &Source) -> Self {
        Self {
            ip: ip_from_octets(source.ip),
            port: source.port.get(),
            pid: source.pid.get(),
            index: source.index.get(),
            key: source.key.get(),
            is_absolute: source.is_absolute.get() != 0,
        }
    }

    #[inline]
    pub(crate) fn place(&self) -> Place {
        let ip = u128::from_ne_bytes(ip_to_octets(self.ip));
        let rest = u64::from(self.port) << 32 | u64::from(self.pid) << 16 | u64::from(self.index);
        Place((ip >> 64) as u64, ip as u64, rest)
    }

    pub(super) fn check_reachable_from(&self, own_port: u16) -> Result<()> {
        check_place(self.pid, self.index)?;
        let refuse =
            |cause: String| Err(Error::InvalidArgument(format!("cannot send to {self}: {cause}")));
        match (own_port == UDP_PORT, self.port == UDP_PORT) {
            _ if !is_unicast(self.ip.to_canonical()) => {
                refuse("it is not one host's address".into())
            }
            (true, false) => refuse(
                "it has per-process ports, and would not answer port 4793; open udp:IP:0".into(),
            ),
            (false, true) => refuse(
                "it would answer on port 4793, but this device has per-process ports; open udp:IP"
                    .into(),
            ),
            (false, false) if self.port == 0 || !self.port.is_multiple_of(PORT_BLOCK_LEN) => {
                refuse(format!("a process's first port is a positive multiple of {PORT_BLOCK_LEN}"))
            }
            _ => Ok(()),
        }
    }
}

pub(crate) fn check_place(pid: u16, index: u16) -> Result<()> {
    match [("PID", pid), ("resource index", index)]
        .into_iter()
        .find(|&(_, value)| value > MAX_PID_OR_INDEX)
    {
        Some((what, value)) => Err(Error::InvalidArgument(format!(
            "a {what} is at most {MAX_PID_OR_INDEX}, not {value}"
        ))),
        None => Ok(()),
    }
}

#[inline]
pub(crate) fn ip_to_octets(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

#[inline]
pub(crate) fn ip_from_octets(octets: [u8; 16]) -> IpAddr {
    Ipv6Addr::from(octets).to_canonical()
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}/{}/{}/{}",
            SocketAddr::new(self.ip, self.port),
            self.pid,
            self.index,
            self.key
        )?;
        if self.is_absolute { write!(f, "/{ABSOLUTE}") } else { Ok(()) }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let mut parts = text.trim().split('/').peekable();
            let socket = parse_socket(parts.next()?)?;
            let mut address = Self { port: socket.port(), ..Self::new(socket.ip()) };
            if let Some(pid) = parts.next() {
                address.pid = pid.parse().ok()?;
                address.index = parts.next()?.parse().ok()?;
                address.key = parts.next()?.parse().ok()?;
                address.is_absolute = parts.next_if_eq(&ABSOLUTE).is_some();
            }
            parts.next().is_none().then_some(address)
        };
        let address = parse().ok_or_else(|| {
            Error::InvalidArgument(format!(
                "{text:?} is not an address; write IP, IP:PORT or IP:PORT/PID/INDEX/KEY[/{ABSOLUTE}]"
            ))
        })?;
        check_place(address.pid, address.index)?;
        Ok(address)
    }
}

/// Reads `IP:PORT`, or `IP` with the standard port.
pub(crate) fn parse_socket(text: &str) -> Option<SocketAddr> {
    text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, UDP_PORT))).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absolute_and_ipv6_addresses_survive_text_and_bytes() {
        for text in ["192.0.2.7:4793/3/9/77/absolute", "[2001:db8::7]:4793/0/15/1"] {
            let address: Address = text.parse().unwrap();
            assert_eq!(address.is_absolute, text.ends_with(ABSOLUTE));
            assert_eq!(address.to_string(), text);
            assert_eq!(Address::from_bytes(&address.to_bytes()).unwrap(), address);
        }
        for text in ["192.0.2.7/absolute", "192.0.2.7/0/1/2/relative", "192.0.2.7/0/1/2/absolute/"]
        {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
