//! The firmware's main loop.

use uenic_firmware::{Datapath, Firmware, Profile};
use uenic_firmware_iface::retained;
use uenic_regs::{Readable, boot};

use crate::arena::Arena;
use crate::datapath::Hardware;
use crate::peripherals::{bar, system};
use crate::start::INTERFACE;

/// Well within the 2.1 s that the alarm can count.
const LONGEST_SLEEP_NS: u64 = 250_000_000;
/// The recovery slot, in `boot.STATE`.
const RECOVERY_SLOT: u32 = 3;

/// The profile for this core's memory, and for the slot that the program came from.
pub fn profile() -> Profile {
    Profile {
        raw_only: bar().boot().state().read(boot::STATE::SLOT) == RECOVERY_SLOT,
        ..Profile::for_core(bar().identity().memory().get())
    }
}

/// Starts the firmware, and serves the host until the next reset.
pub fn run(profile: &Profile) -> ! {
    let mut hardware = Hardware::default();
    let counters = retained::saved_counters(hardware.retained());
    let mut firmware = Firmware::new(&mut Arena, profile, counters, &hardware);
    system().ready.write(INTERFACE);
    loop {
        system().feed_watchdog();
        let deadline = firmware.poll(&mut hardware);
        let (events, now) = (hardware.take_awaited_events(), hardware.now());
        if deadline > now {
            system().alarm.write(deadline.min(now + LONGEST_SLEEP_NS).0 as u32);
            system().sleep.write(events);
        }
    }
}
