//! From a frame's link header to the first byte of Ultra Ethernet, and the CRC that ends it.

use std::net::IpAddr;

use crc_fast::{CrcAlgorithm, Digest};

use super::Fabric;
use super::capture::Frame;

const ETHERTYPE_IPV4: u16 = 0x0800;
const ETHERTYPE_ARP: u16 = 0x0806;
const ETHERTYPE_IPV6: u16 = 0x86DD;
/// 802.1Q, 802.1ad, and what QinQ used before that.
const ETHERTYPES_VLAN: [u16; 3] = [0x8100, 0x88A8, 0x9100];
const MOST_VLAN_TAGS: usize = 8;
const PROTOCOL_UDP: u8 = 17;
const UDP_BYTES: usize = 8;
const ENTROPY_BYTES: usize = 4;
pub const TRAILER_BYTES: usize = 4;

/// How a packet travelled.
#[derive(Clone, serde::Serialize)]
pub struct Route {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub vlans: Vec<u16>,
    pub source: IpAddr,
    pub destination: IpAddr,
    /// Over UDP, the source port.
    pub entropy: u16,
    /// `None` directly over IP.
    pub port: Option<u16>,
    pub dscp: u8,
    pub ecn: u8,
}

/// What an IP packet holds of Ultra Ethernet.
pub struct Datagram<'a> {
    pub route: Route,
    /// Whether a switch cut its end off.
    pub is_trimmed: bool,
    /// Its length on the wire, after the UDP or entropy header.
    pub len_bytes: usize,
    /// As much of that as was captured.
    pub bytes: &'a [u8],
    addresses: &'a [u8],
    carrier_header: &'a [u8],
}

struct Ip<'a> {
    source: IpAddr,
    destination: IpAddr,
    addresses: &'a [u8],
    traffic_class: u8,
    protocol: u8,
    header_bytes: usize,
    total_bytes: usize,
    /// What makes it unfit for Ultra Ethernet.
    flaw: Option<&'static str>,
}

impl<'a> Datagram<'a> {
    /// The error says what the frame is instead.
    pub fn find(frame: &Frame<'a>, fabric: &Fabric) -> Result<Self, String> {
        let lost_bytes = frame.len_bytes.saturating_sub(frame.bytes.len());
        let cut = |header: &str| super::cut_short(header, lost_bytes > 0);
        let (vlans, packet) = strip_link(frame)?.ok_or_else(|| cut("link"))?;
        let ip = read_ip(packet)?.ok_or_else(|| cut("IP"))?;
        let carrier_bytes = match ip.protocol {
            PROTOCOL_UDP => UDP_BYTES,
            protocol if protocol == fabric.ip_protocol => ENTROPY_BYTES,
            1 | 58 => return Err("not UET: ICMP".into()),
            6 => return Err("not UET: TCP".into()),
            protocol => return Err(format!("not UET: IP protocol {protocol}")),
        };
        // Short frames are padded, and some end with their FCS.
        let total_bytes = ip.total_bytes.min(packet.len() + lost_bytes);
        let carried = packet.get(ip.header_bytes..total_bytes.min(packet.len()));
        let (carrier_header, bytes) = (carried.and_then(|all| all.split_at_checked(carrier_bytes)))
            .ok_or_else(|| cut(if ip.protocol == PROTOCOL_UDP { "UDP" } else { "entropy" }))?;
        let port = (ip.protocol == PROTOCOL_UDP).then(|| half(carrier_header, 2));
        if let Some(port) = port.filter(|&port| !fabric.listens_on(port)) {
            return Err(format!("not UET: UDP to port {port}"));
        }
        if let Some(flaw) = ip.flaw {
            return Err(format!("{flaw}, which UET does not allow"));
        }
        let arrived_bytes = total_bytes - ip.header_bytes;
        let sent_bytes = match port {
            Some(_) => half(carrier_header, 4).into(),
            None => ip.total_bytes - ip.header_bytes,
        };
        if sent_bytes < arrived_bytes {
            return Err(format!("the UDP length is {sent_bytes}, but IP carries {arrived_bytes}"));
        }
        let (dscp, ecn) = (ip.traffic_class >> 2, ip.traffic_class & 3);
        let (source, destination, entropy) = (ip.source, ip.destination, half(carrier_header, 0));
        Ok(Self {
            route: Route { vlans, source, destination, entropy, port, dscp, ecn },
            is_trimmed: sent_bytes > arrived_bytes || fabric.trimmed_dscp.contains(&dscp),
            len_bytes: arrived_bytes - carrier_bytes,
            bytes,
            addresses: ip.addresses,
            carrier_header,
        })
    }

    /// The trailer that `packet` has and the one it should have, if it had this datagram to itself.
    pub fn trailers(&self, packet: &[u8]) -> Option<(u32, u32)> {
        let (covered, trailer) = packet.split_last_chunk::<TRAILER_BYTES>()?;
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(self.addresses);
        digest.update(&self.carrier_header[..4]);
        if self.route.port.is_some() {
            // The checksum counts as zero.
            digest.update(&((UDP_BYTES + packet.len()) as u16).to_be_bytes());
            digest.update(&[0, 0]);
        }
        digest.update(covered);
        Some((u32::from_be_bytes(*trailer), digest.finalize() as u32))
    }
}

fn half(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

type Unlinked<'a> = (Vec<u16>, &'a [u8]);

/// The VLANs, outermost first, and the IP packet. `None` if the frame ends before it.
fn strip_link<'a>(frame: &Frame<'a>) -> Result<Option<Unlinked<'a>>, String> {
    let (header_bytes, ethertype_at) = match frame.link_type {
        1 => (14, Some(12)),
        // Linux cooked captures, as from `tcpdump -i any`.
        113 => (16, Some(14)),
        276 => (20, Some(0)),
        // BSD loopback.
        0 | 108 => (4, None),
        // Raw IP.
        12 | 14 | 101 | 228 | 229 => (0, None),
        other => return Err(format!("link type {other} is not Ethernet, Linux cooked or raw IP")),
    };
    let Some((header, mut rest)) = frame.bytes.split_at_checked(header_bytes) else {
        return Ok(None);
    };
    let mut ethertype = ethertype_at.map_or(ETHERTYPE_IPV4, |at| half(header, at));
    let mut vlans = Vec::new();
    while ETHERTYPES_VLAN.contains(&ethertype) {
        let Some((tag, inner)) = rest.split_at_checked(4) else { return Ok(None) };
        if vlans.len() == MOST_VLAN_TAGS {
            return Err(format!("more than {MOST_VLAN_TAGS} VLAN tags"));
        }
        vlans.push(half(tag, 0) & 0xFFF);
        (ethertype, rest) = (half(tag, 2), inner);
    }
    match ethertype {
        ETHERTYPE_IPV4 | ETHERTYPE_IPV6 => Ok(Some((vlans, rest))),
        ETHERTYPE_ARP => Err("not UET: ARP".into()),
        other => Err(format!("not UET: EtherType {other:#06x}")),
    }
}

/// `None` if the frame ends inside the header.
fn read_ip(packet: &[u8]) -> Result<Option<Ip<'_>>, String> {
    fn address<const N: usize>(header: &[u8], at: usize) -> IpAddr
    where
        IpAddr: From<[u8; N]>,
    {
        std::array::from_fn::<u8, N, _>(|index| header[at + index]).into()
    }
    match packet.first().map(|first| first >> 4) {
        Some(4) if packet.len() >= 20 => {
            let (header_bytes, fragment) = (usize::from(packet[0] & 0xF) * 4, half(packet, 6));
            if header_bytes < 20 {
                return Err(format!("an IPv4 header of {header_bytes} bytes"));
            }
            if fragment & 0x1FFF != 0 {
                return Err("not UET: a later IP fragment".into());
            }
            let flaw = (fragment & 0x2000 != 0).then_some("an IP fragment");
            Ok(Some(Ip {
                source: address::<4>(packet, 12),
                destination: address::<4>(packet, 16),
                addresses: &packet[12..20],
                traffic_class: packet[1],
                protocol: packet[9],
                header_bytes,
                total_bytes: half(packet, 2).into(),
                flaw: flaw.or((header_bytes > 20).then_some("IPv4 options")),
            }))
        }
        Some(6) if packet.len() >= 40 => Ok(Some(Ip {
            source: address::<16>(packet, 8),
            destination: address::<16>(packet, 24),
            addresses: &packet[8..40],
            traffic_class: (half(packet, 0) >> 4) as u8,
            protocol: packet[6],
            header_bytes: 40,
            total_bytes: 40 + usize::from(half(packet, 4)),
            flaw: None,
        })),
        Some(4 | 6) | None => Ok(None),
        Some(version) => Err(format!("not UET: IP version {version}")),
    }
}
