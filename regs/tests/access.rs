//! The generated accessors and table, against a bus that records every access.

use std::cell::RefCell;

use uenic_regs::{
    Bus, REGISTERS, ReadWriteable, Readable, RegisterInfo, Registers, Writeable, control, doorbell,
    port,
};

#[derive(Debug, PartialEq)]
enum Access {
    Read(u32),
    Write(u32, u32),
}

struct FakeBus {
    reads_as: u32,
    log: RefCell<Vec<Access>>,
}

impl FakeBus {
    fn reading(reads_as: u32) -> Self {
        Self { reads_as, log: RefCell::default() }
    }
}

impl Bus for FakeBus {
    fn read32(&self, offset: u32) -> u32 {
        self.log.borrow_mut().push(Access::Read(offset));
        self.reads_as
    }

    fn write32(&self, offset: u32, value: u32) {
        self.log.borrow_mut().push(Access::Write(offset, value));
    }
}

fn info(name: &str) -> RegisterInfo {
    *REGISTERS.iter().find(|register| register.name == name).expect(name)
}

#[test]
fn ringing_a_doorbell_is_one_write_and_no_read() {
    let bus = FakeBus::reading(0);
    Registers::new(&bus).doorbell().ring().write(doorbell::RING::NUMBER.val(0x123));
    assert_eq!(bus.log.take(), [Access::Write(0x1000, 0x123)]);
}

#[test]
fn a_snapshot_decodes_many_fields_from_one_read() {
    let bus = FakeBus::reading(0b1010);
    let status = Registers::new(&bus as &dyn Bus).control().status().extract();
    assert!(status.is_set(control::STATUS::READY) && status.is_set(control::STATUS::LINK_UP));
    assert!(!status.is_set(control::STATUS::RESETTING));
    assert!(!status.is_set(control::STATUS::DMA_FAULT));
    assert_eq!(bus.log.take(), [Access::Read(0x44)]);
}

#[test]
fn modifying_a_field_keeps_its_neighbour() {
    let bus = FakeBus::reading(24 << 16 | 9000);
    Registers::new(&bus).port().link().modify(port::LINK::MTU.val(1500));
    assert_eq!(bus.log.take(), [Access::Read(0xCC), Access::Write(0xCC, 24 << 16 | 1500)]);
}

#[test]
fn the_table_gives_each_register_its_reset_value_and_access() {
    let access = |name| (info(name).readable, info(name).writable, info(name).sticky);
    assert_eq!(info("identity.magic").reset.to_be_bytes(), *b"UENC");
    assert_eq!(info("identity.version").reset >> 16, 1);
    assert_eq!(info("port.link").reset, 9000);
    assert_eq!(access("identity.magic"), (u32::MAX, 0, false));
    assert_eq!(access("identity.scratch"), (u32::MAX, u32::MAX, false));
    assert_eq!(access("control.reset"), (0, 1, false));
    assert_eq!(access("port.mac_high"), (0xFFFF, 0xFFFF, true));
}

#[test]
fn registers_are_aligned_in_order_and_below_the_msix_table() {
    assert!(REGISTERS.windows(2).all(|pair| pair[0].offset < pair[1].offset));
    assert!(REGISTERS.iter().all(|register| register.offset % 4 == 0 && register.offset < 0x2000));
}
