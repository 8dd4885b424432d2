//! How the application writes addresses: in the driver's 32 bytes, or as socket addresses.
//!
//! A socket address has room only for a node and a service, so there every endpoint is a service.

use std::net::{IpAddr, SocketAddr};

use uenic::Address;
use uenic_libfabric_sys::*;

use crate::boundary::array;
use crate::error::{Errno, Result};
use crate::naming::{Name, service_of};

const NATIVE_BYTES: usize = 32;
/// Where the fields of Linux's `sockaddr_in` and `sockaddr_in6` start. The family comes first.
const PORT_OFFSET: usize = 2;
const IPV4_OFFSET: usize = 4;
const IPV6_OFFSET: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    Native,
    Ipv4,
    Ipv6,
}

impl Format {
    /// What `addr_format` means for a domain with the address `ip`, if it suits that.
    pub(crate) fn of(addr_format: u32, ip: IpAddr) -> Option<Self> {
        match (addr_format, ip) {
            (FI_FORMAT_UNSPEC, _) => Some(Self::Native),
            (FI_SOCKADDR | FI_SOCKADDR_IN, IpAddr::V4(_)) => Some(Self::Ipv4),
            (FI_SOCKADDR | FI_SOCKADDR_IN6, IpAddr::V6(_)) => Some(Self::Ipv6),
            _ => None,
        }
    }

    pub(crate) fn addr_format(self) -> u32 {
        match self {
            Self::Native => FI_FORMAT_UNSPEC,
            Self::Ipv4 => FI_SOCKADDR_IN,
            Self::Ipv6 => FI_SOCKADDR_IN6,
        }
    }

    pub(crate) fn len_bytes(self) -> usize {
        match self {
            Self::Native => NATIVE_BYTES,
            Self::Ipv4 => size_of::<libc::sockaddr_in>(),
            Self::Ipv6 => size_of::<libc::sockaddr_in6>(),
        }
    }

    pub(crate) fn encode(self, address: Address) -> Vec<u8> {
        let (family, offset, ip) = match address.ip {
            _ if self == Self::Native => return address.to_bytes().into(),
            IpAddr::V4(ip) => (libc::AF_INET, IPV4_OFFSET, ip.octets().to_vec()),
            IpAddr::V6(ip) => (libc::AF_INET6, IPV6_OFFSET, ip.octets().to_vec()),
        };
        let mut bytes = [(family as u16).to_ne_bytes(), service_of(address).to_be_bytes()].concat();
        bytes.resize(offset, 0);
        bytes.extend(ip);
        bytes.resize(self.len_bytes().max(bytes.len()), 0);
        bytes
    }

    pub(crate) fn decode(self, bytes: &[u8]) -> Result<Name> {
        if self == Self::Native {
            return Ok(Name::Whole(Address::from_bytes(bytes)?));
        }
        let socket = read_socket(bytes)
            .ok_or_else(|| Errno::INVALID.because("that is no IPv4 or IPv6 socket address"))?;
        Ok(Name::Parts { ip: socket.ip(), service: socket.port() })
    }

    /// # Safety
    /// `bytes` is null, or valid for reading `len` bytes.
    pub(crate) unsafe fn read(self, bytes: Ptr, len: usize) -> Result<Option<Name>> {
        // SAFETY: the caller's promise.
        (!bytes.is_null()).then(|| self.decode(unsafe { array(bytes.cast(), len)? })).transpose()
    }

    /// The source and the destination in an `fi_info`, where it has them.
    ///
    /// # Safety
    /// Its addresses are null or valid.
    pub(crate) unsafe fn read_both(info: &fi_info) -> Result<[Option<Name>; 2]> {
        // A socket address says its own family.
        let format = if info.addr_format == FI_FORMAT_UNSPEC { Self::Native } else { Self::Ipv4 };
        // SAFETY: the caller's promise.
        unsafe {
            let source = format.read(info.src_addr, info.src_addrlen)?;
            Ok([source, format.read(info.dest_addr, info.dest_addrlen)?])
        }
    }
}

fn read_socket(bytes: &[u8]) -> Option<SocketAddr> {
    fn field<const LEN: usize>(bytes: &[u8], offset: usize) -> Option<[u8; LEN]> {
        bytes.get(offset..)?.first_chunk().copied()
    }
    let ip = match u16::from_ne_bytes(field(bytes, 0)?).into() {
        libc::AF_INET => IpAddr::from(field::<4>(bytes, IPV4_OFFSET)?),
        libc::AF_INET6 => IpAddr::from(field::<16>(bytes, IPV6_OFFSET)?),
        _ => return None,
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes(field(bytes, PORT_OFFSET)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_format_gives_back_the_service_and_refuses_a_cut_one() {
        let cases =
            [(Format::Native, "::1"), (Format::Ipv4, "192.0.2.7"), (Format::Ipv6, "2001:db8::7")];
        for (format, ip) in cases {
            for service in [1, 4095, 9228, 65535] {
                let address = Name::Parts { ip: ip.parse().unwrap(), service }.address(0);
                let bytes = format.encode(address);
                assert_eq!(bytes.len(), format.len_bytes());
                assert_eq!(format.decode(&bytes).unwrap().address(0), address);
                assert!(format.decode(&bytes[..7]).is_err());
            }
        }
    }
}
