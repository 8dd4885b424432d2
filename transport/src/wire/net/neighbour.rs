//! Finding a neighbour's Ethernet address: by ARP for IPv4, and by RFC 4861 for IPv6.

use zerocopy::big_endian::U16;

use super::echo::{finish_icmp, icmp_checksum};
use super::ip::{HIGHEST_HOP_LIMIT, IpHeader};
use super::{BROADCAST, ETHERNET_BYTES, ETHERTYPE_ARP, Hop, IPV6_BYTES, Ip, Mac};
use crate::wire::{ParseError, layout, put, split};

/// Ethernet hardware, IPv4 protocol, and their address lengths.
const ARP_FORMAT: [u8; 6] = [0, 1, 8, 0, 6, 4];
const ARP_REQUEST: u16 = 1;
const ARP_REPLY: u16 = 2;

pub(super) const SOLICITATION: u8 = 135;
pub(super) const ADVERTISEMENT: u8 = 136;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;
/// The options that hold the sender's Ethernet address, in a solicitation and an advertisement.
const SOURCE_OPTION: u8 = 1;
const TARGET_OPTION: u8 = 2;
/// An option's length counts in these.
const OPTION_UNIT_BYTES: usize = 8;
/// The first word of a multicast address that stays on the link.
const LINK_MULTICAST: u32 = 0xFF02_0000;

layout!(ArpLayout {
    format: [u8; 6],
    operation: U16,
    sender_mac: Mac,
    sender_ip: [u8; 4],
    target_mac: Mac,
    target_ip: [u8; 4],
});
layout!(DiscoveryLayout {
    kind: u8,
    code: u8,
    checksum: U16,
    flags: u8,
    reserved: [u8; 3],
    subject: [u8; 16],
});
layout!(OptionLayout { kind: u8, units: u8, mac: Mac });

/// A query for an Ethernet address, or its answer, in the terms of ARP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbour {
    /// A query, not an answer.
    pub is_request: bool,
    /// The sender's link address.
    pub sender_mac: Mac,
    /// The sender's IP address. Unspecified while it asks whether the one it wants is taken.
    pub sender_ip: Ip,
    /// Zero in a query.
    pub target_mac: Mac,
    /// The address asked about, or the one that asked.
    pub target_ip: Ip,
}

impl Neighbour {
    /// Whom an IPv6 host tells of its address when nobody with an address has asked.
    pub const ALL_NODES: Ip = Ip::v6([LINK_MULTICAST, 0, 0, 1]);

    #[inline]
    pub(super) fn parse_arp(bytes: &[u8]) -> Result<Self, ParseError> {
        let (arp, _) = split::<ArpLayout>(bytes)?;
        if arp.format != ARP_FORMAT || !matches!(arp.operation.get(), ARP_REQUEST | ARP_REPLY) {
            return Err(ParseError::Foreign);
        }
        Ok(Self {
            is_request: arp.operation.get() == ARP_REQUEST,
            sender_mac: arp.sender_mac,
            sender_ip: Ip::from_wire(&arp.sender_ip),
            target_mac: arp.target_mac,
            target_ip: Ip::from_wire(&arp.target_ip),
        })
    }

    /// With the checks of RFC 4861, 7.1.
    #[inline]
    pub(super) fn parse_discovery(
        hop: &Hop,
        ip: &IpHeader<'_>,
        body: &[u8],
    ) -> Result<Self, ParseError> {
        let message = body.get(..ip.body_bytes).ok_or(ParseError::Foreign)?;
        let ((source, destination), (fixed, mut options)) =
            (ip.ends(), split::<DiscoveryLayout>(message)?);
        let (is_request, subject) = (fixed.kind == SOLICITATION, Ip::from_wire(&fixed.subject));
        if ip.hop_limit != HIGHEST_HOP_LIMIT
            || fixed.code != 0
            || icmp_checksum((&source, &destination), message) != 0
            || !subject.is_unicast()
        {
            return Err(ParseError::Malformed);
        }
        let mut sender_mac = hop.source;
        while !options.is_empty() {
            let (option, _) = split::<OptionLayout>(options)?;
            let rest = options.get(OPTION_UNIT_BYTES * usize::from(option.units)..);
            options = rest.filter(|_| option.units > 0).ok_or(ParseError::Malformed)?;
            if option.kind == if is_request { SOURCE_OPTION } else { TARGET_OPTION } {
                sender_mac = option.mac;
            }
        }
        let (sender_ip, target_mac, target_ip) = match is_request {
            true => (source, Mac::default(), subject),
            false => (subject, hop.destination, destination),
        };
        Ok(Self { is_request, sender_mac, sender_ip, target_mac, target_ip })
    }

    /// Writes the whole frame, and returns its size.
    pub fn emit(&self, out: &mut [u8]) -> usize {
        if self.target_ip.is_ipv6() { self.emit_discovery(out) } else { self.emit_arp(out) }
    }

    fn emit_arp(&self, out: &mut [u8]) -> usize {
        let destination = if self.is_request { BROADCAST } else { self.target_mac };
        let at = Hop { source: self.sender_mac, destination }.emit(ETHERTYPE_ARP, out);
        let arp = ArpLayout {
            format: ARP_FORMAT,
            operation: if self.is_request { ARP_REQUEST } else { ARP_REPLY }.into(),
            sender_mac: self.sender_mac,
            sender_ip: self.sender_ip.last_word().to_be_bytes(),
            target_mac: self.target_mac,
            target_ip: self.target_ip.last_word().to_be_bytes(),
        };
        at + put(&mut out[at..], &arp)
    }

    fn emit_discovery(&self, out: &mut [u8]) -> usize {
        let (kind, option, subject) = match self.is_request {
            true => (SOLICITATION, SOURCE_OPTION, &self.target_ip),
            false => (ADVERTISEMENT, TARGET_OPTION, &self.sender_ip),
        };
        let (to, flags) = match self.is_request {
            // The group of the hosts whose addresses end in the same three bytes.
            true => (Ip::v6([LINK_MULTICAST, 0, 1, 0xFF00_0000 | subject.last_word()]), 0),
            false if self.target_ip.is_unspecified() => (Self::ALL_NODES, OVERRIDE),
            false => (self.target_ip, SOLICITED | OVERRIDE),
        };
        let [a, b, c, d] = to.last_word().to_be_bytes();
        let destination =
            if flags & SOLICITED != 0 { self.target_mac } else { [0x33, 0x33, a, b, c, d] };
        let subject = subject.octets();
        let fixed = DiscoveryLayout {
            kind,
            code: 0,
            checksum: U16::ZERO,
            flags,
            reserved: [0; 3],
            subject,
        };
        let mut end = ETHERNET_BYTES + IPV6_BYTES;
        end += put(&mut out[end..], &fixed);
        end += put(&mut out[end..], &OptionLayout { kind: option, units: 1, mac: self.sender_mac });
        let hop = Hop { source: self.sender_mac, destination };
        finish_icmp(&hop, (&self.sender_ip, &to), kind, &mut out[..end])
    }
}
