//! The firmware's main loop.

use uenic_firmware::{Datapath, Firmware, Profile};
use uenic_firmware_iface::image::Slot;
use uenic_firmware_iface::retained;
use uenic_regs::local::system::EVENTS;
use uenic_regs::{Readable, boot};

use crate::arena::Arena;
use crate::datapath::Hardware;
use crate::peripherals::{bar, system};
use crate::start::INTERFACE;

/// The profile for this core's memory, and for the slot that the program came from.
pub fn profile() -> Profile {
    Profile {
        raw_only: bar().boot().state().read(boot::STATE::SLOT) == Slot::Recovery as u32,
        ..Profile::for_core(bar().identity().memory().get())
    }
}

/// Starts the firmware, and serves the host until the next reset.
pub fn run(profile: &Profile) -> ! {
    let counters = retained::saved_counters(Hardware.retained());
    let mut firmware = Firmware::new(&mut Arena, profile, counters, &Hardware);
    system().ready.write(INTERFACE);
    serve(&mut firmware)
}

#[inline(never)]
fn serve(firmware: &mut Firmware<Arena>) -> ! {
    loop {
        system().feed_watchdog();
        let deadline = firmware.poll(&mut Hardware);
        // After a long stall, the alarm would take an overdue deadline for one to come.
        if deadline <= Hardware.now() {
            continue;
        }
        system().alarm.write(deadline.0 as u32);
        let room = EVENTS::ROOM.val(firmware.awaits_room().into());
        let frame = EVENTS::FRAME.val((!firmware.holds_frame()).into());
        system().sleep.write((EVENTS::DOORBELL::SET + EVENTS::FETCHED::SET + room + frame).value);
    }
}
