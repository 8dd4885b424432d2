//! A serial NOR flash chip, bit by bit, with the commands of the W25Q family that the card uses.

use crate::{Design, Port};

const PROGRAM: u8 = 0x02;
const READ_STATUS: u8 = 0x05;
const WRITE_ENABLE: u8 = 0x06;
const READ: u8 = 0x0B;
const ERASE: u8 = 0x20;
const PROGRAM_SECURITY: u8 = 0x42;
const READ_SECURITY: u8 = 0x48;

const PAGE_BYTES: usize = 256;
const SECTOR_BYTES: usize = 4096;
const SECURITY_ADDRESS: usize = 0x1000;
/// The opcode and the address.
const HEADER_BYTES: usize = 4;

/// The chip on a design's `spi_*` ports.
#[derive(Clone)]
pub struct SpiFlash {
    /// The main array.
    pub bytes: Vec<u8>,
    /// The first security register. The card keeps its write-once words here, inverted.
    pub security: [u8; PAGE_BYTES],
    /// How long a write or an erase keeps the chip busy. A real one takes far longer.
    pub write_cycles: u64,
    /// `cs_n`, `sck`, `mosi` and `miso`.
    ports: [Port; 4],
    command: Vec<u8>,
    bits: usize,
    incoming: u8,
    outgoing: u8,
    sck_was_high: bool,
    may_write: bool,
    busy_until_cycle: u64,
}

impl SpiFlash {
    /// A chip that holds `bytes`, with a blank security register.
    pub fn new(design: &Design, bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            security: [0xFF; PAGE_BYTES],
            write_cycles: 300,
            ports: ["cs_n", "sck", "mosi", "miso"].map(|name| design.port(&format!("spi_{name}"))),
            command: Vec::new(),
            bits: 0,
            incoming: 0,
            outgoing: 0xFF,
            sck_was_high: false,
            may_write: false,
            busy_until_cycle: 0,
        }
    }

    /// Forgets a command that has not ended.
    pub fn cut_power(&mut self) {
        self.command.clear();
        (self.bits, self.sck_was_high, self.may_write, self.busy_until_cycle) =
            (0, false, false, 0);
    }

    /// Answers the pins as the last clock edge left them.
    #[inline]
    pub fn drive(&mut self, design: &mut Design) {
        let [cs_n, sck, mosi, miso] = self.ports;
        if design.is_high(cs_n) {
            if self.bits > 0 {
                self.end_command(design.cycle());
            }
            return;
        }
        match (std::mem::replace(&mut self.sck_was_high, design.is_high(sck)), self.sck_was_high) {
            (false, true) => {
                self.incoming = self.incoming << 1 | design.get(mosi) as u8;
                self.bits += 1;
                if self.bits.is_multiple_of(8) {
                    self.command.push(self.incoming);
                    self.outgoing = self.answer(design.cycle());
                }
            }
            (true, false) => design.set(miso, (self.outgoing >> (7 - self.bits % 8) & 1).into()),
            _ => {}
        }
    }

    fn address(&self) -> usize {
        self.command[1..HEADER_BYTES].iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte))
    }

    /// The next byte to go out.
    fn answer(&self, cycle: u64) -> u8 {
        let is_busy = cycle < self.busy_until_cycle;
        match (self.command[0], self.command.len().checked_sub(HEADER_BYTES + 1)) {
            (READ_STATUS, _) => u8::from(self.may_write) << 1 | u8::from(is_busy),
            (opcode, _) if is_busy => panic!("the flash got {opcode:#04x} while it was busy"),
            (READ, Some(nth)) => self.bytes[(self.address() + nth) % self.bytes.len()],
            (READ_SECURITY, Some(nth)) => {
                assert_eq!(self.address(), SECURITY_ADDRESS);
                self.security[nth % PAGE_BYTES]
            }
            _ => 0xFF,
        }
    }

    fn end_command(&mut self, cycle: u64) {
        assert!(self.bits.is_multiple_of(8), "a flash command ended inside a byte");
        match self.command[0] {
            READ | READ_SECURITY | READ_STATUS => {}
            WRITE_ENABLE => self.may_write = true,
            opcode => {
                assert!(std::mem::take(&mut self.may_write), "{opcode:#04x} without write enable");
                let (address, data) = (self.address(), &self.command[HEADER_BYTES..]);
                let program = |page: &mut [u8]| {
                    (address..).zip(data).for_each(|(at, byte)| page[at % PAGE_BYTES] &= byte);
                };
                match opcode {
                    PROGRAM => program(&mut self.bytes[address - address % PAGE_BYTES..]),
                    PROGRAM_SECURITY if address == SECURITY_ADDRESS => program(&mut self.security),
                    ERASE if data.is_empty() => {
                        self.bytes[address - address % SECTOR_BYTES..][..SECTOR_BYTES].fill(0xFF);
                    }
                    _ => panic!("the flash does not know {:02x?}", &self.command[..HEADER_BYTES]),
                }
                self.busy_until_cycle = cycle + self.write_cycles;
            }
        }
        self.command.clear();
        (self.bits, self.outgoing) = (0, 0xFF);
    }
}
