//! Writes garbage to all that the core can address, leaving what stops the card to the last.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

use core::ops::Range;
use core::ptr::with_exposed_provenance_mut;

use oorandom::Rand32;
use uenic_regs::local::{bar, datapath, fetched, head, launch, ram, retained, rom};
use uenic_regs::{REGISTERS, Readable, keys, local};
use uenic_riscv::peripherals::{self, system};

uenic_riscv::program!(main);

unsafe extern "C" {
    static __arena_start: u8;
}

const LAUNCH: Range<u32> = launch::TRIAL_ADDRESS..launch::LAUNCH_ADDRESS + 4;
const DATAPATH: Range<u32> = datapath::ADDRESS_LOW_ADDRESS..datapath::DATA_TRIM_ADDRESS + 4;

/// The table without its text.
const OFFSETS: [u32; REGISTERS.len()] = {
    let (mut offsets, mut index) = ([0; REGISTERS.len()], 0);
    while index < REGISTERS.len() {
        offsets[index] = REGISTERS[index].offset;
        index += 1;
    }
    offsets
};

fn write(address: u32, value: u32) {
    // SAFETY: no address is in this program's stack, and the hardware protects its code.
    unsafe { with_exposed_provenance_mut::<u32>(address as usize).write_volatile(value) }
}

fn fill(start: u32, bytes: u32, random: &mut Rand32) {
    let (mut value, step) = (random.rand_u32(), random.rand_u32());
    system().feed_watchdog();
    for word in 0..bytes / 4 {
        value = value.rotate_left(7).wrapping_add(step);
        write(start + 4 * word, value);
    }
}

/// Tries each key, with arguments that would be accepted, on every register.
fn try_keys(random: &mut Rand32) {
    let pages = peripherals::bar().flash().size().get() / 256;
    for argument in 0..8 {
        let values = [
            u32::MAX,
            keys::OTP << 16 | argument,
            keys::FLASH << 24 | random.rand_range(0..pages) << 8 | argument & 3,
            keys::CONFIRM << 16,
            keys::REBOOT << 16 | argument & 3,
            keys::WATCHDOG,
            argument,
        ];
        for value in values {
            LAUNCH.step_by(4).for_each(|address| write(address, value));
            OFFSETS.iter().for_each(|offset| write(bar::ADDRESS + offset, value));
        }
    }
}

extern "C" fn main() -> ! {
    // SAFETY: a fault's interrupt would only end the work early.
    unsafe { core::arch::asm!("csrw mie, zero") };
    let random = &mut Rand32::new(1);
    let unused = (&raw const __arena_start).addr() as u32;
    fill(bar::ADDRESS, bar::BYTES, random);
    fill(LAUNCH.start, LAUNCH.end - LAUNCH.start, random);
    try_keys(random);
    fill(retained::ADDRESS, retained::BYTES, random);
    fill(head::ADDRESS, head::BYTES, random);
    fill(fetched::ADDRESS, fetched::BYTES, random);
    fill(unused, peripherals::memory_end() as u32 - unused, random);

    // With the alarm due, no sleep holds it up.
    system().alarm.write(system().time_low.read());
    let harmless = local::system::EVENTS_ADDRESS..local::system::STOP_ADDRESS;
    fill(harmless.start, harmless.end - harmless.start, random);

    // The card stops 1 ms after the first of these faults, or at once on a refused DMA access.
    fill(rom::ADDRESS, 256, random);
    fill(ram::ADDRESS, 32, random);
    loop {
        fill(DATAPATH.start, DATAPATH.end - DATAPATH.start, random);
        system().stop.write(random.rand_u32());
    }
}
