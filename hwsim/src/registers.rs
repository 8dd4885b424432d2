//! BAR 0: storage laid out from the register map, and what each write sets off.

use std::net::Ipv4Addr;

use tock_registers::fields::Field;
use tock_registers::{LocalRegisterCopy, RegisterLongName};
use uenic_firmware::datapath::PortSettings;
use uenic_firmware::iface;
use uenic_firmware::wire::net::Mac;
use uenic_regs::control::{self, INTERFACE, RESET, STATUS};
use uenic_regs::doorbell::{self, RING};
use uenic_regs::identity::{self, BOARD, CAPABILITIES};
use uenic_regs::port::{self, LINK, MAC_HIGH, SPEED};
use uenic_regs::{REGISTERS, admin};

use crate::{CardId, VECTORS, link};

pub(crate) const DOORBELLS: usize = RING::NUMBER.mask as usize + 1;

const SIMULATOR_BOARD: u32 = 1;
/// Card 0 has the next address. The subnet is reserved for documentation (RFC 5737).
const SUBNET: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 0);
const PREFIX_LEN: u32 = 24;
/// A locally administered prefix; the card's first IP address makes up the rest.
const MAC_PREFIX: u32 = 0x0200;

#[derive(Clone, Copy)]
pub(crate) enum Health {
    Resetting,
    Ready,
    DmaFault { address: u64 },
}

/// What the card must do about a write.
pub(crate) enum Effect {
    None,
    Reset,
    Doorbell(u16),
    NewMac { old: Mac, new: Mac },
}

pub(crate) struct Registers {
    /// In the order of `REGISTERS`.
    values: [u32; REGISTERS.len()],
}

impl Registers {
    pub(crate) fn at_power_on(card: CardId) -> Self {
        let mut registers = Self { values: std::array::from_fn(|index| REGISTERS[index].reset) };
        let ip = SUBNET.to_bits() + 1 + card.0 as u32;
        registers.set(port::IPV4_OFFSET, ip);
        registers.set(port::MAC_LOW_OFFSET, ip);
        registers.set(port::MAC_HIGH_OFFSET, MAC_HIGH::VALUE.val(MAC_PREFIX).value);
        registers.set(port::LINK_OFFSET, LINK::PREFIX_LEN.val(PREFIX_LEN).modify(port::LINK_RESET));
        registers
    }

    pub(crate) fn reset(&mut self) {
        for (value, register) in self.values.iter_mut().zip(REGISTERS) {
            if !register.sticky {
                *value = register.reset;
            }
        }
    }

    pub(crate) fn read(&self, offset: u32, health: Health) -> u32 {
        match (offset, health) {
            (identity::BOARD_OFFSET, _) => BOARD::ID.val(SIMULATOR_BOARD).value,
            (identity::CAPABILITIES_OFFSET, _) => {
                (CAPABILITIES::VECTORS.val(VECTORS.into()) + CAPABILITIES::CRC::SET).value
            }
            (port::SPEED_OFFSET, _) => SPEED::MBPS.val(link::MBPS).value,
            (control::STATUS_OFFSET, _) => {
                let state = match health {
                    Health::Resetting => STATUS::RESETTING::SET,
                    Health::Ready => STATUS::READY::SET,
                    Health::DmaFault { .. } => STATUS::DMA_FAULT::SET,
                };
                (state + STATUS::LINK_UP::SET).value
            }
            (control::INTERFACE_OFFSET, Health::Ready) => {
                let major = INTERFACE::MAJOR.val(iface::VERSION_MAJOR.into());
                (major + INTERFACE::MINOR.val(iface::VERSION_MINOR.into())).value
            }
            (control::FAULT_ADDRESS_LOW_OFFSET, Health::DmaFault { address }) => address as u32,
            (control::FAULT_ADDRESS_HIGH_OFFSET, Health::DmaFault { address }) => {
                (address >> u32::BITS) as u32
            }
            _ => self.get(offset),
        }
    }

    pub(crate) fn write(&mut self, offset: u32, value: u32) -> Effect {
        match offset {
            doorbell::RING_OFFSET => Effect::Doorbell(field(value, RING::NUMBER) as u16),
            control::RESET_OFFSET if field(value, RESET::REQUEST) != 0 => Effect::Reset,
            _ => {
                let old = self.mac();
                if let Some(index) = index_of(offset) {
                    let (stored, writable) = (&mut self.values[index], REGISTERS[index].writable);
                    *stored = (*stored & !writable) | (value & writable);
                }
                let new = self.mac();
                if new == old { Effect::None } else { Effect::NewMac { old, new } }
            }
        }
    }

    pub(crate) fn port(&self) -> PortSettings {
        PortSettings {
            mac: self.mac(),
            ip: Ipv4Addr::from_bits(self.get(port::IPV4_OFFSET)),
            mtu_bytes: self.mtu_bytes(),
            prefix_len: 0,
            gateway: None,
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

    pub(crate) fn count_overrun(&mut self) {
        self.set(port::OVERRUNS_OFFSET, self.get(port::OVERRUNS_OFFSET).wrapping_add(1));
    }

    fn mac(&self) -> Mac {
        let [.., a, b] = field(self.get(port::MAC_HIGH_OFFSET), MAC_HIGH::VALUE).to_be_bytes();
        let [c, d, e, f] = self.get(port::MAC_LOW_OFFSET).to_be_bytes();
        [a, b, c, d, e, f]
    }

    fn get(&self, offset: u32) -> u32 {
        index_of(offset).map_or(0, |index| self.values[index] & REGISTERS[index].readable)
    }

    fn set(&mut self, offset: u32, value: u32) {
        if let Some(index) = index_of(offset) {
            self.values[index] = value;
        }
    }
}

fn index_of(offset: u32) -> Option<usize> {
    REGISTERS.iter().position(|register| register.offset == offset)
}

fn field<R: RegisterLongName>(value: u32, field: Field<u32, R>) -> u32 {
    LocalRegisterCopy::<u32, R>::new(value).read(field)
}
