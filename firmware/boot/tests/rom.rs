//! The boot ROM on broken hardware. What it does on a working card, the driver's tests show.

use std::cell::Cell;

use uenic_boot::Board;
use uenic_firmware_iface::image::{BootReport, Refusal, Slot};
use uenic_regs::{Bus, flash};

/// Its flash's status never changes.
struct Broken {
    flash_status: u32,
    now_ns: Cell<u64>,
}

impl Bus for Broken {
    fn read32(&self, offset: u32) -> u32 {
        if offset == flash::STATUS_OFFSET { self.flash_status } else { 0 }
    }

    fn write32(&self, _offset: u32, _value: u32) {}
}

impl Board for Broken {
    fn now_ns(&self) -> u64 {
        self.now_ns.get()
    }

    fn pause(&self, ns: u32) {
        self.now_ns.update(|now_ns| now_ns + u64::from(ns));
    }
}

#[test]
fn a_flash_that_stays_busy_refuses_or_is_gone_ends_the_boot_with_a_report() {
    for flash_status in [flash::STATUS::BUSY::SET.value, flash::STATUS::REFUSED::SET.value, !0] {
        let (board, mut retained) = (Broken { flash_status, now_ns: Cell::new(0) }, [!0; _]);
        assert_eq!(uenic_boot::boot(&board, &mut [0; 4096], &mut retained), None);
        let report = BootReport::read(&retained).unwrap();
        assert_eq!(
            (report.slot(), report.refusal(Slot::Recovery)),
            (None, Some(Refusal::Unreadable))
        );
        assert!(board.now_ns() < 10_000_000_000);
    }
}
