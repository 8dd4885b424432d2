//! The boot ROM and the firmware as compiled for the host. They take no simulated time.

use uenic_firmware::hosted::Heap;
use uenic_firmware::iface::{self, retained};
use uenic_firmware::{Firmware, Profile};
use uenic_regs::control::INTERFACE;
use zerocopy::IntoBytes;

use crate::datapath::Moment;
use crate::hardware::Hardware;
use crate::processor::Request;

/// Loads the program at the start of the flash.
pub(crate) fn boot(ram: &mut [u32], moment: Moment<'_>) -> Request {
    let first = moment.hardware.flash.cells.get(0..4);
    let len_bytes = u32::from_le_bytes([first[0], first[1], first[2], first[3]]) as usize;
    for (index, page) in
        ram.as_mut_bytes()[..len_bytes.next_multiple_of(256)].chunks_mut(256).enumerate()
    {
        page.copy_from_slice(moment.hardware.flash.cells.get(256 * (index + 1)..256 * (index + 2)));
    }
    Request::Launch { slot: 1, code_pages: len_bytes.div_ceil(256) as u32 }
}

pub(crate) struct Native {
    firmware: Firmware<Heap>,
    deadline_ns: u64,
}

impl Native {
    pub(crate) fn start(raw_only: bool, mut moment: Moment<'_>) -> Self {
        let profile = Profile { raw_only, ..Profile::CARD };
        let counters = retained::saved_counters(&moment.hardware.retained);
        let firmware = Firmware::new(&mut Heap, &profile, counters, &mut moment);
        let major = INTERFACE::MAJOR.val(iface::VERSION_MAJOR.into());
        moment
            .hardware
            .set_ready((major + INTERFACE::MINOR.val(iface::VERSION_MINOR.into())).value);
        Self { firmware, deadline_ns: moment.now_ns }
    }

    pub(crate) fn save_counters(&self, memory: &mut retained::Memory) {
        retained::save_counters(memory, &self.firmware.counters());
    }

    pub(crate) fn next_poll_ns(&self, hardware: &Hardware) -> Option<u64> {
        if hardware.engine.has_news {
            Some(0)
        } else if hardware.engine.awaits_wire {
            Some(self.deadline_ns.min(hardware.transmit_room_ns()))
        } else {
            (self.deadline_ns < u64::MAX).then_some(self.deadline_ns)
        }
    }

    pub(crate) fn poll(&mut self, mut moment: Moment<'_>) {
        let engine = &mut moment.hardware.engine;
        (engine.has_news, engine.awaits_wire) = (false, false);
        let deadline = self.firmware.poll(&mut moment);
        // The firmware's time is free, but one that always has more to do must not stop the clock.
        self.deadline_ns =
            deadline.0.saturating_add(moment.hardware.powered_ns).max(moment.now_ns + 1);
    }
}
