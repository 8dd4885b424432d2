//! An address of either version of IP, as words.

use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Mac;

/// The third word of an IPv6 address into which an IPv4 address is mapped.
const MAPPED: u32 = 0xFFFF;
const LINK_LOCAL: u32 = 0xFE80_0000;

/// An IPv4 or IPv6 address. The default is 0.0.0.0.
///
/// One word tells the version, and an IPv4 address has only one more, so that a card's core pays
/// next to nothing for IPv6 where it is not used.
#[derive(Clone, Copy, Default, Eq)]
pub struct Ip {
    /// Zero for IPv4; else the first word, inverted.
    head: u32,
    middle: [u32; 2],
    last: u32,
}

/// A card's core takes a dozen instructions for this.
#[cfg_attr(target_arch = "riscv32", cold, inline(never))]
#[cfg_attr(not(target_arch = "riscv32"), inline)]
fn in_network_order(word: u32) -> u32 {
    word.to_be()
}

impl PartialEq for Ip {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.last == other.last
            && self.head == other.head
            && (self.head == 0
                || self.middle[0] == other.middle[0] && self.middle[1] == other.middle[1])
    }
}

impl Ip {
    /// An IPv4 address.
    #[inline(always)]
    pub const fn v4(last: u32) -> Self {
        Self { head: 0, middle: [0; 2], last }
    }

    /// An IPv6 address. The reserved multicast prefix ffff:ffff::/32 becomes ffff:fffe::/32.
    #[inline(always)]
    pub const fn v6([first, second, third, last]: [u32; 4]) -> Self {
        Self { head: !first | (first == u32::MAX) as u32, middle: [second, third], last }
    }

    /// From an IPv6 address, or an IPv4 address mapped into one.
    #[inline]
    pub fn from_octets(octets: &[u8; 16]) -> Self {
        let ip = Self::from_wire(octets);
        if ip.is_mapped() { Self::v4(ip.last) } else { ip }
    }

    /// From the four or sixteen bytes that a header has.
    #[inline(never)]
    pub(super) fn from_wire(bytes: &[u8]) -> Self {
        let mut words = [0; 4];
        for (at, &byte) in bytes.iter().enumerate() {
            words[at / 4 % 4] = words[at / 4 % 4] << 8 | u32::from(byte);
        }
        if bytes.len() == 4 { Self::v4(words[0]) } else { Self::v6(words) }
    }

    /// The link-local IPv6 address that RFC 4291 makes of an Ethernet address.
    #[inline]
    pub fn link_local([a, b, c, d, e, f]: Mac) -> Self {
        let [high, low] = [[a ^ 2, b, c, 0xFF], [0xFE, d, e, f]].map(u32::from_be_bytes);
        Self::v6([LINK_LOCAL, 0, high, low])
    }

    /// Whether it is an IPv6 address.
    #[inline(always)]
    pub fn is_ipv6(&self) -> bool {
        self.head != 0
    }

    /// An IPv4 address, or the end of an IPv6 address.
    #[inline(always)]
    pub fn last_word(&self) -> u32 {
        self.last
    }

    /// An IPv6 address, or an IPv4 address mapped into one.
    #[inline(always)]
    pub fn words(&self) -> [u32; 4] {
        match self.is_ipv6() {
            true => [!self.head, self.middle[0], self.middle[1], self.last],
            false => [0, 0, MAPPED, self.last],
        }
    }

    /// The inverse of [`from_octets`](Self::from_octets).
    #[inline]
    pub fn octets(&self) -> [u8; 16] {
        self.octets_inline()
    }

    /// The same where a call, and a copy by bytes, would cost too much.
    #[inline(always)]
    pub fn octets_inline(&self) -> [u8; 16] {
        let start = match self.is_ipv6() {
            true => [
                in_network_order(!self.head),
                in_network_order(self.middle[0]),
                in_network_order(self.middle[1]),
            ],
            false => [0, 0, MAPPED.to_be()],
        };
        zerocopy::transmute!([start[0], start[1], start[2], self.last.to_be()])
    }

    /// All its words in one. That of an IPv4 address is the address.
    #[inline(always)]
    pub fn digest(&self) -> u32 {
        self.last ^ self.head ^ self.middle[0].rotate_left(8) ^ self.middle[1].rotate_left(16)
    }

    #[inline(always)]
    fn is_mapped(&self) -> bool {
        self.head == u32::MAX && self.middle[0] == 0 && self.middle[1] == MAPPED
    }

    /// Whether it is 0.0.0.0 or `::`.
    #[inline]
    pub fn is_unspecified(&self) -> bool {
        self.last | self.middle[0] | self.middle[1] == 0 && matches!(self.head, 0 | u32::MAX)
    }

    /// Whether it is an IPv6 address that means something on one link only.
    #[inline]
    pub fn is_link_local(&self) -> bool {
        self.head >> 22 == !LINK_LOCAL >> 22
    }

    /// Whether it names one host. An IPv6 address that poses as an IPv4 one does not.
    #[inline]
    pub fn is_unicast(&self) -> bool {
        match self.is_ipv6() {
            true => self.head >> 24 != 0 && !self.is_unspecified() && !self.is_mapped(),
            false => !matches!(self.last, 0 | 0xE000_0000..=0xEFFF_FFFF | u32::MAX),
        }
    }

    /// Whether it starts with the same `prefix_len` bits as `other`, which is of its version.
    pub fn shares_prefix(&self, other: &Self, prefix_len: u8) -> bool {
        let mut bits = u32::from(prefix_len) + if self.is_ipv6() { 0 } else { 96 };
        self.words().iter().zip(other.words()).all(|(own, other)| {
            let mask = !u32::MAX.unbounded_shr(bits);
            bits = bits.saturating_sub(u32::BITS);
            (own ^ other) & mask == 0
        })
    }
}

impl From<IpAddr> for Ip {
    #[inline]
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => Self::v4(ip.to_bits()),
            IpAddr::V6(ip) => Self::v6([96, 64, 32, 0].map(|shift| (ip.to_bits() >> shift) as u32)),
        }
    }
}

impl From<Ip> for IpAddr {
    #[inline]
    fn from(ip: Ip) -> Self {
        match ip.is_ipv6() {
            true => Ipv6Addr::from(ip.octets()).into(),
            false => Ipv4Addr::from_bits(ip.last).into(),
        }
    }
}

impl fmt::Debug for Ip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        IpAddr::from(*self).fmt(f)
    }
}
