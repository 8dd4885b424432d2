//! Small programs that misbehave. Each runs on the RTL and on hwsim, which must agree.

use std::time::Duration;

use uenic_hwsim::{FLASH_BYTES, World};
use uenic_regs::boot::{self, CAUSE, STATE};
use uenic_regs::control::{self, STATUS, STOP};
use uenic_regs::local::{bar, datapath, launch, ram, retained, rom, system};
use uenic_regs::{flash_page, identity, keys, otp, otp_words};
use uenic_verilator_tests::card::{Build, MEMORY_BYTES};

use crate::program::{INTERFACE, Program};
use crate::twins::Twins;

/// Long enough for a small program to end.
const MOMENT: Duration = Duration::from_micros(100);
const DATA: u32 = ram::ADDRESS + 1024;
const ASKED: u32 = 1;
const FAULT: u32 = 3;

fn start(rom: Program, program: Program) -> Twins {
    let rom = rom.clear_retained().launch(&program).binary();
    let mut twins = Twins::new(&Build::new(rom, vec![0xFF; FLASH_BYTES]));
    twins.run_for(MOMENT);
    twins
}

fn result(twins: &mut Twins, offset: u32) -> u32 {
    twins.read(uenic_regs::retained::OFFSET + offset)
}

fn status(twins: &mut Twins) -> u32 {
    twins.read(control::STATUS_OFFSET) & !STATUS::LINK_UP::SET.value
}

#[test]
fn a_launched_program_cannot_change_the_bar_the_boot_report_or_its_launch() {
    let rom = Program::new().store(bar::ADDRESS + identity::SCRATCH_OFFSET, 5);
    let program = Program::new()
        .store(bar::ADDRESS + identity::SCRATCH_OFFSET, 6)
        .store(bar::ADDRESS + flash_page::OFFSET, 6)
        .store(bar::ADDRESS + boot::REBOOT_OFFSET, keys::REBOOT << 16)
        .store(launch::LAUNCH_ADDRESS, 2)
        .store(retained::ADDRESS + 252, 6)
        .store(retained::ADDRESS + 256, 0x1111_1111)
        .store_byte(retained::ADDRESS + 257, 0x22)
        .store_byte(system::STOP_ADDRESS, 1)
        .store(DATA, 0x3333_3333)
        .store_byte(DATA + 2, 0x44)
        .load(DATA)
        .save(retained::ADDRESS + 260)
        .load(bar::ADDRESS + identity::SCRATCH_OFFSET)
        .save(retained::ADDRESS + 264)
        .load(bar::ADDRESS + uenic_regs::retained::OFFSET + 256)
        .save(retained::ADDRESS + 268)
        .store(ram::ADDRESS + MEMORY_BYTES - 4, 0);
    let mut twins = start(rom, program.rest());
    twins.run_for(Duration::from_millis(20));
    twins.compare_registers().unwrap();
    assert_eq!(status(&mut twins), STATUS::READY::SET.value);
    assert_eq!(twins.read(control::INTERFACE_OFFSET), INTERFACE);
    assert_eq!((twins.read(boot::STATE_OFFSET), twins.read(flash_page::OFFSET)), (1, 0));
    let results = [252, 256, 260, 264, 268].map(|offset| result(&mut twins, offset));
    assert_eq!(results, [0, 0x1111_2211, 0x3344_3333, 5, 0x1111_2211]);
}

#[test]
fn each_forbidden_access_is_a_fault() {
    let new = Program::new;
    let programs = [
        new().store(rom::ADDRESS, 0),
        new().store(DATA - 4, 0),
        new().store(ram::ADDRESS + MEMORY_BYTES, 0),
        new().load(ram::ADDRESS + MEMORY_BYTES),
        new().load(0x4000_0000),
        new().load(bar::ADDRESS + bar::BYTES),
        new().store(retained::ADDRESS + retained::BYTES, 0),
        new().load(launch::LAUNCH_ADDRESS + 4),
        new().store(system::STOP_ADDRESS + 4, 0),
        new().store(datapath::DATA_TRIM_ADDRESS + 4, 0),
        new().store(datapath::RELEASE_ADDRESS, 0),
    ];
    for (nth, program) in programs.into_iter().enumerate() {
        // The load waits until the access has had its effect.
        let program = program.load(bar::ADDRESS).store(system::STOP_ADDRESS, 1).rest();
        let mut twins = start(new(), program);
        let stop = STOP::CAUSE.val(FAULT) + STOP::COUNT.val(1);
        assert_eq!(twins.read(control::STOP_OFFSET), stop.value, "program {nth}");
        assert_eq!(status(&mut twins), STATUS::STOPPED::SET.value);
    }
}

#[test]
fn a_jump_out_of_the_map_stops_the_card_a_millisecond_later() {
    let mut twins = start(Program::new(), Program::new().jump(0x2000_0000));
    twins.run_for(Duration::from_micros(850));
    assert_eq!(status(&mut twins), 0);
    twins.run_for(2 * MOMENT);
    assert_eq!(STOP::CAUSE.read(twins.read(control::STOP_OFFSET)), FAULT);
}

#[test]
fn a_reset_restarts_a_stopped_program_with_its_code_intact() {
    let program = Program::new().store(ram::ADDRESS, 0).store(retained::ADDRESS + 256, 7);
    let mut twins = start(Program::new(), program.store(system::STOP_ADDRESS, 1).rest());
    twins.both(World::reset);
    twins.run_for(MOMENT);
    let stop = STOP::CAUSE.val(FAULT) + STOP::COUNT.val(2);
    assert_eq!((twins.read(control::STOP_OFFSET), result(&mut twins, 256)), (stop.value, 7));
}

#[test]
fn a_rom_that_stops_leaves_the_storage_to_the_host_and_a_reset_changes_nothing() {
    let rom = Program::new().store(system::STOP_ADDRESS, 1).forever(Program::new());
    let mut twins = start(rom, Program::new());
    for _ in 0..2 {
        assert_eq!(status(&mut twins), STATUS::STOPPED::SET.value);
        let stop = STOP::CAUSE.val(ASKED) + STOP::COUNT.val(1);
        assert_eq!(twins.read(control::STOP_OFFSET), stop.value);
        twins.both(World::reset);
        twins.run_for(MOMENT);
    }
    twins.write(flash_page::OFFSET, 3);
    assert_eq!(twins.read(flash_page::OFFSET), 3);
}

#[test]
fn while_the_rom_runs_the_storage_is_its_own_even_when_locked() {
    let program_otp = |rom: Program, word: u32, bits| {
        let rom = rom.store(bar::ADDRESS + otp::VALUE_OFFSET, bits);
        rom.store(bar::ADDRESS + otp::PROGRAM_OFFSET, keys::OTP << 16 | word)
    };
    let rom = program_otp(program_otp(Program::new(), 1, 1), 2, 0x50);
    // It never lets go of the BAR, and the host must get through all the same.
    let mut twins = start(rom.forever(Program::new().load(bar::ADDRESS)), Program::new());
    twins.write(flash_page::OFFSET, 3);
    twins.write(otp::VALUE_OFFSET, 3);
    twins.both(World::reset);
    twins.run_for(MOMENT);
    assert_eq!(status(&mut twins), STATUS::BOOTING::SET.value);
    let offsets = [flash_page::OFFSET, otp::VALUE_OFFSET, otp_words::OFFSET + 8];
    assert_eq!(offsets.map(|offset| twins.read(offset)), [0, 0x50, 0x50]);
}

/// Reboots into a trial. The ROM takes its length from a sticky register, and clears that.
fn on_trial(length_ms: u32, program: Program) -> Twins {
    let setting = bar::ADDRESS + uenic_regs::param::BASE_ROUND_TRIP_OFFSET;
    let rom = Program::new()
        .load(setting)
        .save(launch::TRIAL_ADDRESS)
        .store(setting, 0)
        .store(launch::STAGED_WORD_ADDRESS, 9)
        .store(launch::STAGED_VALUE_ADDRESS, 0xA5);
    let mut twins = start(rom, program);
    twins.write(uenic_regs::param::BASE_ROUND_TRIP_OFFSET, length_ms);
    twins.write(boot::REBOOT_OFFSET, keys::REBOOT << 16 | 2);
    twins.run_for(MOMENT);
    twins
}

fn boot_cause(reason: u32, slot: u32, count: u32) -> u32 {
    (CAUSE::REASON.val(reason) + CAUSE::SLOT.val(slot) + CAUSE::COUNT.val(count)).value
}

#[test]
fn a_trial_ends_at_its_deadline_whatever_resets_come() {
    let mut twins = on_trial(50, Program::new().rest());
    for _ in 0..7 {
        twins.both(World::reset);
        twins.run_for(Duration::from_millis(7));
        assert!(STATE::ON_TRIAL.is_set(twins.read(boot::STATE_OFFSET)));
    }
    assert_eq!(twins.read(boot::CAUSE_OFFSET), boot_cause(1, 2, 1));
    twins.run_for(Duration::from_micros(1200));
    twins.compare_registers().unwrap();
    assert_eq!(twins.read(boot::CAUSE_OFFSET), boot_cause(2, 0, 2));
    twins.write(boot::CONFIRM_OFFSET, keys::CONFIRM << 16);
    assert_eq!(twins.read(otp_words::OFFSET + 36), 0);
}

#[test]
fn a_stop_ends_a_trial() {
    let mut twins = on_trial(50, Program::new().store(system::STOP_ADDRESS, 1).rest());
    twins.run_for(MOMENT);
    twins.compare_registers().unwrap();
    assert_eq!(twins.read(boot::CAUSE_OFFSET), boot_cause(3, 0, 2));
}

#[test]
fn a_confirmed_trial_programs_the_staged_word_and_never_ends() {
    let mut twins = on_trial(5, Program::new().rest());
    twins.write(boot::CONFIRM_OFFSET, keys::CONFIRM << 16);
    twins.run_for(Duration::from_secs(3));
    twins.compare_registers().unwrap();
    assert_eq!(twins.read(boot::CAUSE_OFFSET), boot_cause(1, 2, 1));
    twins.both(World::revive);
    twins.run_for(MOMENT);
    assert_eq!(twins.read(otp_words::OFFSET + 36), 0xA5);
}

#[test]
fn the_bar_answers_while_the_core_is_stalled_on_a_full_queue() {
    // Without bus mastering, none of these is ever carried out.
    let flood = Program::new().store(datapath::PUBLISH_ADDRESS, 0);
    let program = Program::new().store(datapath::ADDRESS_LOW_ADDRESS, 0);
    let mut twins = start(Program::new(), program.store(system::READY_ADDRESS, 1).forever(flood));
    for round in 0..3 {
        twins.run_for(5 * MOMENT);
        twins.write(identity::SCRATCH_OFFSET, round);
        twins.compare_registers().unwrap();
        assert_eq!(status(&mut twins), STATUS::READY::SET.value);
        twins.both(World::reset);
    }
}
