//! What the tests that use UDP on the loopback interface share.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, UdpSocket};
use std::sync::atomic::{AtomicU32, Ordering};

use crc_fast::{CrcAlgorithm, checksum};

pub const UET_PORT: u16 = 4793;

/// Loopback addresses that no other test, in any process, is using.
pub struct Subnet {
    prefix: [u8; 2],
    /// The kernel gives each address to one listener, and takes it back if the process dies.
    _claim: TcpListener,
}

impl Subnet {
    pub fn claim() -> Self {
        static CLAIMED: AtomicU32 = AtomicU32::new(0);
        for _ in 0..1000 {
            let nth = CLAIMED.fetch_add(1, Ordering::Relaxed);
            let [.., high, low] = (std::process::id().wrapping_mul(7919) ^ nth).to_be_bytes();
            let prefix = [128 | high & 63, low];
            match TcpListener::bind((Ipv4Addr::new(127, prefix[0], prefix[1], 254), UET_PORT)) {
                Ok(_claim) => return Self { prefix, _claim },
                Err(error) => assert_eq!(error.kind(), ErrorKind::AddrInUse, "{error}"),
            }
        }
        panic!("found no free loopback subnet");
    }

    pub fn host(&self, host: u8) -> Ipv4Addr {
        Ipv4Addr::new(127, self.prefix[0], self.prefix[1], host)
    }
}

/// A socket with as much room for bursts as the system allows.
pub fn bind(address: impl Into<SocketAddr>) -> std::io::Result<UdpSocket> {
    let socket = UdpSocket::bind(address.into())?;
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 8 << 20)?;
    Ok(socket)
}

/// The CRC trailer of a UDP datagram that holds `body` and then the trailer.
pub fn trailer(from: SocketAddrV4, to: SocketAddrV4, body: &[u8]) -> [u8; 4] {
    trailer_between(from.into(), to.into(), body)
}

/// The same for either version of IP.
pub fn trailer_between(from: SocketAddr, to: SocketAddr, body: &[u8]) -> [u8; 4] {
    let [from_ip, to_ip] = [from, to].map(|address| match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    });
    let udp_bytes = u16::try_from(8 + body.len() + 4).unwrap();
    let udp_header = [from.port(), to.port(), udp_bytes, 0].map(u16::to_be_bytes);
    let covered = [&from_ip, &to_ip, udp_header.as_flattened(), body];
    (checksum(CrcAlgorithm::Crc32Iscsi, &covered.concat()) as u32).to_be_bytes()
}
