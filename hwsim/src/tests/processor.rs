//! An image on the core: its time, its commands, and what confines it.

use oorandom::Rand32;
use uenic_regs::local::datapath::*;
use uenic_regs::local::system::{self, EVENTS};
use uenic_regs::local::{bar, fetched, head, launch, ram, retained, rom};
use uenic_regs::{boot, doorbell, identity, keys};

use super::program::{Program, STORE_INSTRUCTIONS, notes};
use super::*;
use crate::INSTRUCTION_NS;
use crate::card::{RESET_NS, StopCause};
use crate::processor::{GRACE_NS, WATCHDOG_NS};

/// Ready, and with the bench's memory as the address of its commands.
fn start() -> Program {
    Program::default()
        .store(system::READY_ADDRESS, 0x0001_0002)
        .store(ADDRESS_HIGH_ADDRESS, (BASE >> 32) as u32)
}

fn running(program: &Program) -> Bench {
    let mut bench = Bench::with_cards(1, program.spec());
    bench.run_for(SETTLE_NS / 10);
    bench
}

#[test]
fn an_instruction_takes_four_nanoseconds_and_sleep_costs_none() {
    let program = Program::default()
        .note(system::TIME_LOW_ADDRESS)
        .sleep(EVENTS::DOORBELL::SET.value)
        .note(system::TIME_LOW_ADDRESS)
        .note(DOORBELL_ADDRESS)
        .store(DOORBELL_TAKEN_ADDRESS, 0)
        .note(DOORBELL_ADDRESS)
        .sleep(0)
        .note(system::TIME_LOW_ADDRESS)
        .stop();
    let mut world = World::with_cards(0, &[program.spec()]);
    world.run_until(5 * WATCHDOG_NS);
    assert_eq!(world.firmware_instructions(A), 1 + 6 + 2 * STORE_INSTRUCTIONS);
    world.write32(A, doorbell::RING_OFFSET, 9);
    world.run_until(3_000_000_000);
    assert_eq!(notes(&mut world, A), [16, 50_000_012, 1 << 31 | 9, 0, 2_000_000_012]);
    assert_eq!(stop_cause(&mut world), StopCause::Asked as u32);
}

#[test]
fn a_hung_program_is_stopped_and_a_reset_restarts_it() {
    let mut bench = running(&start());
    let eventfd = bench.bind(A, 3);
    assert_eq!(bench.world.read32(A, control::INTERFACE_OFFSET), 0x0001_0002);
    bench.run_for(2 * WATCHDOG_NS);
    assert_eq!(bench.world.firmware_instructions(A), (WATCHDOG_NS + GRACE_NS) / INSTRUCTION_NS);
    assert!(bench.status(A).matches_all(STATUS::STOPPED::SET + STATUS::READY::CLEAR));
    assert!(has_fired(&eventfd));

    bench.world.reset(A);
    bench.run_for(2 * RESET_NS);
    assert!(bench.status(A).matches_all(STATUS::STOPPED::CLEAR + STATUS::READY::SET));
    assert_eq!(bench.world.read32(A, control::STOP_OFFSET), 1 << 16 | StopCause::Watchdog as u32);
}

#[test]
fn only_the_right_key_feeds_the_watchdog() {
    for (key, cause) in [(keys::WATCHDOG, 0), (0, StopCause::Watchdog as u32)] {
        let mut bench = running(&start().store(system::WATCHDOG_ADDRESS, key).repeat());
        bench.run_for(WATCHDOG_NS + GRACE_NS);
        assert_eq!(stop_cause(&mut bench.world), cause);
    }
}

#[test]
fn each_forbidden_access_and_impossible_command_is_a_fault() {
    let times = |count, register, value| {
        (0..count).fold(start(), |program: Program, _| program.store(register, value))
    };
    let unaligned = || start().store(ADDRESS_LOW_ADDRESS, 2);
    let faulty = [
        times(1, rom::ADDRESS, 0),
        times(1, ram::ADDRESS, 0),
        times(1, ram::ADDRESS + (512 << 10), 0),
        start().note(0x4000_0000),
        start().note(DATA_TRIM_ADDRESS + 4),
        times(65, HEAD_ADDRESS, 0),
        times(16, DATA_ADDRESS, 0),
        times(9, FETCH_ADDRESS, 4),
        times(1, FETCH_ADDRESS, 0),
        times(1, FETCH_ADDRESS, 1025),
        times(1, FETCH_ADDRESS, 4).store(FETCH_TAKEN_ADDRESS, 0),
        unaligned().store(FETCH_ADDRESS, 1024),
        times(1, PLACE_ADDRESS, 1),
        times(1, RELEASE_ADDRESS, 0),
        times(1, TRANSMIT_ADDRESS, (TRANSMIT::FENCED::SET + TRANSMIT::BYTES.val(60)).value),
        times(1, TRANSMIT_ADDRESS, (TRANSMIT::TRIM.val(1) + TRANSMIT::BYTES.val(60)).value),
    ];
    let at_the_limit = [
        times(1, ram::ADDRESS + (512 << 10) - 4, 0),
        times(64, HEAD_ADDRESS, 0),
        times(15, DATA_ADDRESS, 0).store(PUBLISH_ADDRESS, 0),
        times(8, FETCH_ADDRESS, 1024),
        times(1, PLACE_ADDRESS, PLACE::OFFSET.val(9).value),
        times(1, INTERRUPT_ADDRESS, 0xFFFF),
    ];
    for (programs, cause) in [(&faulty[..], StopCause::Fault), (&at_the_limit, StopCause::Asked)] {
        for (index, program) in programs.iter().enumerate() {
            let mut bench = running(&program.clone().stop());
            assert_eq!(stop_cause(&mut bench.world), cause as u32, "{cause:?} {index}");
        }
    }
}

#[test]
fn sleep_does_not_put_off_the_stop_after_a_fault() {
    let mut bench = running(&start().store(rom::ADDRESS, 0).sleep(0));
    assert_eq!(stop_cause(&mut bench.world), 0);
    bench.run_for(GRACE_NS);
    assert_eq!(stop_cause(&mut bench.world), StopCause::Fault as u32);
}

#[test]
fn a_program_cannot_write_the_bar_the_boot_report_or_the_launch_block() {
    let program = start()
        .store(bar::ADDRESS + identity::SCRATCH_OFFSET, 7)
        .store(bar::ADDRESS + boot::REBOOT_OFFSET, keys::REBOOT << 16)
        .store(launch::LAUNCH_ADDRESS, 2)
        .store(retained::ADDRESS + 252, 7)
        .store(retained::ADDRESS + 256, 7)
        .note(bar::ADDRESS + identity::SCRATCH_OFFSET)
        .note(bar::ADDRESS + boot::STATE_OFFSET)
        .note(retained::ADDRESS + 252)
        .note(retained::ADDRESS + 256)
        .stop();
    let mut bench = running(&program);
    assert_eq!(notes(&mut bench.world, A), [0, 1, 0, 7]);
    assert_eq!(stop_cause(&mut bench.world), StopCause::Asked as u32);
}

#[test]
fn commands_move_bytes_in_the_order_that_the_map_gives() {
    let words = [0xFFFF_0102, 0x0304_0506, 0x0708_090A, 0x0B0C_0D0E, 0x0F10_1112];
    let program = (words.iter().fold(start(), |program, &word| program.store(HEAD_ADDRESS, word)))
        .store(TRANSMIT_ADDRESS, (TRANSMIT::LOOP_BACK::SET + TRANSMIT::TRIM.val(1)).value)
        .sleep(EVENTS::FRAME::SET.value)
        .note(FRAME_ADDRESS)
        .note(head::ADDRESS + 16)
        .store(PLACE_ADDRESS, (PLACE::OFFSET.val(1) + PLACE::BYTES.val(4)).value)
        .store(RELEASE_ADDRESS, 0)
        .note(FRAME_ADDRESS)
        .store(ADDRESS_LOW_ADDRESS, 4)
        .store(DATA_ADDRESS, u32::from_le_bytes(*b"data"))
        .store(PUBLISH_ADDRESS, u32::from_le_bytes(*b"last"))
        .store(FETCH_ADDRESS, 8)
        .sleep(EVENTS::FETCHED::SET.value)
        .note(fetched::ADDRESS + 4)
        .store(FETCH_TAKEN_ADDRESS, 0)
        .note(system::EVENTS_ADDRESS)
        .stop();
    let mut bench = running(&program);
    let (last, room) = (u32::from_le_bytes(*b"last"), EVENTS::ROOM::SET.value);
    assert_eq!(notes(&mut bench.world, A), [60, 0x0F10_1100, 0, last, room]);
    assert_eq!(bench.peek(BASE, 12), b"\x02\x03\x04\x05datalast");
}

#[test]
fn a_trimmed_publish_and_a_fetch_take_any_alignment() {
    let program = start()
        .store(ADDRESS_LOW_ADDRESS, 3)
        .store(DATA_TRIM_ADDRESS, 3)
        .store(DATA_ADDRESS, u32::from_le_bytes(*b"abcd"))
        .store(PUBLISH_ADDRESS, u32::from_le_bytes(*b"efgh"))
        .store(ADDRESS_LOW_ADDRESS, 9)
        .store(PUBLISH_ADDRESS, u32::from_le_bytes(*b"full"))
        .store(ADDRESS_LOW_ADDRESS, 6)
        .store(FETCH_ADDRESS, 5)
        .sleep(EVENTS::FETCHED::SET.value)
        .note(fetched::ADDRESS)
        .stop();
    let mut bench = running(&program);
    assert_eq!(notes(&mut bench.world, A), [u32::from_le_bytes(*b"de\0f")]);
    assert_eq!(bench.peek(BASE, 14), b"\0\0\0abcde\0full\0");
}

#[test]
fn a_full_queue_stalls_the_core_and_spares_it_the_watchdog() {
    let mut bench = Bench::with_cards(1, start().store(PUBLISH_ADDRESS, 1).repeat().spec());
    bench.world.set_bus_master(A, false);
    bench.run_for(5 * WATCHDOG_NS);
    let stalled_at = bench.world.firmware_instructions(A);
    assert_eq!(stop_cause(&mut bench.world), 0);
    bench.world.set_bus_master(A, true);
    bench.run_for(SETTLE_NS);
    assert!(bench.world.firmware_instructions(A) > stalled_at + 100_000);
}

#[test]
fn garbage_in_every_register_and_as_instructions_ends_in_a_stop() {
    for seed in 0..200 {
        let mut chance = Rand32::new(seed);
        let mut program = start();
        for _ in 0..100 {
            let register = ADDRESS_LOW_ADDRESS + 4 * chance.rand_range(0..15);
            let value = chance.rand_u32() >> chance.rand_range(0..32);
            program = match chance.rand_range(0..100) {
                0 => program.instruction(chance.rand_u32() | 3),
                1..10 => program.store(TRANSMIT_ADDRESS, value | TRANSMIT::LOOP_BACK::SET.value),
                10..20 => program.note(head::ADDRESS + 4 * chance.rand_range(0..64)),
                _ => program.store(register, value),
            };
        }
        let mut bench = running(&program.stop());
        bench.run_for(WATCHDOG_NS + GRACE_NS);
        assert!(bench.status(A).is_set(STATUS::STOPPED), "seed {seed}");
    }
}

#[test]
fn a_rom_binary_has_the_flash_and_the_locked_storage_to_itself_until_it_launches() {
    use uenic_regs::{flash, flash_page, otp};

    let rom = Program::default()
        .store(bar::ADDRESS + otp::VALUE_OFFSET, 6)
        .store(bar::ADDRESS + otp::PROGRAM_OFFSET, keys::OTP << 16 | 9)
        .sleep(0)
        .store(ram::ADDRESS, 0x6F)
        .store(launch::TRIAL_ADDRESS, 50)
        .store(launch::LAUNCH_ADDRESS, 1 << 8 | 2);
    let mut spec = CardSpec::default().with_rom(&rom.binary()).unwrap();
    spec.otp[1] = 1;
    let mut world = World::with_cards(0, &[spec]);
    world.run_until(SETTLE_NS);
    world.reset(A);
    world.write32(A, flash_page::OFFSET, 7);
    world.write32(A, flash::COMMAND_OFFSET, keys::FLASH << 24 | 1);
    assert_ne!(world.read32(A, control::STATUS_OFFSET) & STATUS::BOOTING::SET.value, 0);
    assert_eq!((world.read32(A, flash_page::OFFSET), world.flash_operations(A).reads), (0, 0));
    assert_eq!((world.otp(A)[9], world.firmware_instructions(A)), (6, 0));

    world.run_until(2_000_000_000 + SETTLE_NS / 2);
    assert_eq!(world.read32(A, boot::STATE_OFFSET), 1 << 2 | 2);
    assert_eq!(world.read32(A, boot::TRIAL_LEFT_OFFSET), 50);
    assert!(world.firmware_instructions(A) > 100_000);
}
