//! The boot ROM and the firmware as compiled for the host. They take no simulated time.

use std::cell::RefCell;

use uenic_firmware::hosted::Heap;
use uenic_firmware::iface::{self, retained};
use uenic_firmware::{Datapath, Firmware, Profile};
use uenic_regs::Bus;
use uenic_regs::control::INTERFACE;
use zerocopy::IntoBytes;

use crate::bar::{Effect, Writer};
use crate::card::StopCause;
use crate::datapath::Moment;
use crate::hardware::{Hardware, Trial};
use crate::processor::Request;

const WRAP_MARGIN: u16 = 24;

/// Runs the boot ROM, and returns its last write.
pub(crate) fn boot(ram: &mut [u32], moment: Moment<'_>) -> Request {
    let mut retained = moment.hardware.retained.clone();
    let board = RomBoard(RefCell::new(moment));
    let ram = ram.as_mut_bytes();
    let below_stack = ram.len() - uenic_boot::ROM_STACK_BYTES;
    let launch = uenic_boot::boot(&board, &mut ram[..below_stack], &mut retained);
    let hardware = board.0.into_inner().hardware;
    hardware.retained = retained;
    let Some(launch) = launch else { return Request::Stop(StopCause::Asked) };
    hardware.trial = Trial {
        length_ms: launch.trial_ms,
        staged_word: launch.staged_word,
        staged_bits: launch.staged_value,
        deadline_ns: None,
    };
    Request::Launch { slot: launch.slot as u32, code_pages: launch.code_pages }
}

struct RomBoard<'a>(RefCell<Moment<'a>>);

impl Bus for RomBoard<'_> {
    fn read32(&self, offset: u32) -> u32 {
        let moment = self.0.borrow();
        moment.hardware.read_bar(offset, moment.now_ns)
    }

    fn write32(&self, offset: u32, value: u32) {
        let Moment { now_ns, hardware, fabric } = &mut *self.0.borrow_mut();
        // It neither resets the card nor changes the flash, so no other effect can follow.
        if let Some(Effect::NewMac { old, new }) =
            hardware.write_bar(offset, value, Writer::Rom, *now_ns)
        {
            fabric.move_station(hardware.id, old, new);
        }
    }
}

impl uenic_boot::Board for RomBoard<'_> {
    fn now_ns(&self) -> u64 {
        self.0.borrow().now().0
    }

    fn pause(&self, _ns: u32) {
        self.0.borrow_mut().hardware.flash.finish();
    }
}

pub(crate) struct Native {
    firmware: Firmware<Heap>,
    deadline_ns: u64,
}

impl Native {
    pub(crate) fn start(raw_only: bool, moment: Moment<'_>) -> Self {
        // As many contexts as the image would have, so that a crowded card can be tried without one.
        let contexts = Profile::for_core(moment.hardware.memory_bytes).sender.contexts;
        let (contexts, tables) = match moment.hardware.few_contexts {
            Some(few) => (few, Profile::for_core(256 << 10)),
            None => (contexts, Profile::CARD.with_endpoints(moment.hardware.endpoints)),
        };
        let mut profile = Profile { raw_only, ..tables };
        (profile.sender.contexts, profile.receiver.contexts) = (contexts, contexts);
        let counters = retained::saved_counters(&moment.hardware.retained);
        let mut firmware = Firmware::new(&mut Heap, &profile, counters, &moment);
        if moment.hardware.starts_near_wraps {
            firmware.start_near_wraps(WRAP_MARGIN);
        }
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
