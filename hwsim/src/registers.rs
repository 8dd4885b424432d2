//! The registers of BAR 0 that only store a value, laid out from the register map.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tock_registers::fields::Field;
use tock_registers::{LocalRegisterCopy, RegisterLongName};
use uenic_firmware::datapath::PortSettings;
use uenic_firmware::wire::net::{Ip, Mac};
use uenic_regs::port::{self, LINK, MAC_HIGH};
use uenic_regs::{REGISTERS, admin, ipv6};

use crate::CardId;

/// Card 0 has the next address. The subnet is reserved for documentation (RFC 5737).
const SUBNET: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 0);
const PREFIX_LEN: u32 = 24;
/// The same for IPv6 (RFC 3849).
const IPV6_SUBNET: Ipv6Addr = Ipv6Addr::new(0x2001, 0xDB8, 0, 0, 0, 0, 0, 0);
const IPV6_PREFIX_LEN: u32 = 64;
/// A locally administered prefix; the card's first IPv4 address makes up the rest.
const MAC_PREFIX: u32 = 0x0200;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Registers {
    /// In the order of `REGISTERS`.
    values: [u32; REGISTERS.len()],
}

impl Registers {
    /// Of one of `cards` cards. Their subnet widens until it holds them all.
    pub(crate) fn at_power_on(card: CardId, cards: usize, is_ipv6: bool) -> Self {
        let mut registers = Self { values: std::array::from_fn(|index| REGISTERS[index].reset) };
        let ip = SUBNET.to_bits() + 1 + card.0 as u32;
        let broadcast = SUBNET.to_bits() + 1 + cards as u32;
        let prefix_len = PREFIX_LEN.min((SUBNET.to_bits() ^ broadcast).leading_zeros());
        registers.set(port::MAC_LOW_OFFSET, ip);
        registers.set(port::MAC_HIGH_OFFSET, MAC_HIGH::VALUE.val(MAC_PREFIX).value);
        if is_ipv6 {
            registers
                .set_ip(Ipv6Addr::from_bits(IPV6_SUBNET.to_bits() + 1 + card.0 as u128).into());
            registers.set(ipv6::PREFIX_OFFSET, IPV6_PREFIX_LEN);
        } else {
            registers.set_ip(Ipv4Addr::from_bits(ip).into());
            registers
                .set(port::LINK_OFFSET, LINK::PREFIX_LEN.val(prefix_len).modify(port::LINK_RESET));
        }
        registers
    }

    pub(crate) fn set_ip(&mut self, ip: IpAddr) {
        let ip = Ip::from(ip);
        let (v4, v6) = if ip.is_ipv6() { (0, ip.words()) } else { (ip.last_word(), [0; 4]) };
        self.set(port::IPV4_OFFSET, v4);
        (ipv6::ADDRESS_0_OFFSET..)
            .step_by(4)
            .zip(v6)
            .for_each(|(offset, word)| self.set(offset, word));
    }

    pub(crate) fn reset(&mut self) {
        for (value, register) in self.values.iter_mut().zip(REGISTERS) {
            if !register.sticky {
                *value = register.reset;
            }
        }
    }

    /// A write over the bus, which changes only the writable bits.
    pub(crate) fn write(&mut self, offset: u32, value: u32) {
        if let Some(index) = index_of(offset) {
            let (stored, writable) = (&mut self.values[index], REGISTERS[index].writable);
            *stored = (*stored & !writable) | (value & writable);
        }
    }

    pub(crate) fn port(&self) -> PortSettings {
        let ipv6_at = |at: u32| Ip::v6([0, 4, 8, 12].map(|offset| self.get(at + offset)));
        let (ip, prefix_len, gateway) = match ipv6_at(ipv6::ADDRESS_0_OFFSET) {
            none if none.is_unspecified() => (
                Ip::v4(self.get(port::IPV4_OFFSET)),
                field(self.get(port::LINK_OFFSET), LINK::PREFIX_LEN),
                Ip::v4(self.get(port::GATEWAY_OFFSET)),
            ),
            ip => (ip, self.get(ipv6::PREFIX_OFFSET), ipv6_at(ipv6::GATEWAY_0_OFFSET)),
        };
        PortSettings {
            mac: self.mac(),
            ip,
            mtu_bytes: self.mtu_bytes(),
            prefix_len: prefix_len as u8,
            gateway: (!gateway.is_unspecified()).then_some(gateway),
            port_block: None,
        }
    }

    pub(crate) fn mtu_bytes(&self) -> u16 {
        field(self.get(port::LINK_OFFSET), LINK::MTU) as u16
    }

    pub(crate) fn admin_address(&self) -> u64 {
        u64::from(self.get(admin::ADDRESS_HIGH_OFFSET)) << u32::BITS
            | u64::from(self.get(admin::ADDRESS_LOW_OFFSET))
    }

    pub(crate) fn count(&mut self, offset: u32) {
        self.set(offset, self.get(offset).wrapping_add(1));
    }

    pub(crate) fn mac(&self) -> Mac {
        let [.., a, b] = field(self.get(port::MAC_HIGH_OFFSET), MAC_HIGH::VALUE).to_be_bytes();
        let [c, d, e, f] = self.get(port::MAC_LOW_OFFSET).to_be_bytes();
        [a, b, c, d, e, f]
    }

    pub(crate) fn get(&self, offset: u32) -> u32 {
        index_of(offset).map_or(0, |index| self.values[index] & REGISTERS[index].readable)
    }

    pub(crate) fn set(&mut self, offset: u32, value: u32) {
        if let Some(index) = index_of(offset) {
            self.values[index] = value;
        }
    }
}

fn index_of(offset: u32) -> Option<usize> {
    REGISTERS.binary_search_by_key(&offset, |register| register.offset).ok()
}

pub(crate) fn field<R: RegisterLongName>(value: u32, field: Field<u32, R>) -> u32 {
    LocalRegisterCopy::<u32, R>::new(value).read(field)
}
