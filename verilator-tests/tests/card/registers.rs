//! Random register sequences read the same on the RTL and on hwsim.

use std::time::Duration;

use oorandom::Rand32;
use uenic_hwsim::{FLASH_BYTES, World};
use uenic_regs::local::{self, launch};
use uenic_regs::{BAR_BYTES, REGISTERS, boot, control, flash, flash_page, keys, otp, otp_words};
use uenic_verilator_tests::bus::{AxiLiteMaster, Stalls};
use uenic_verilator_tests::card::Build;
use uenic_verilator_tests::{Design, seed};

use crate::program::Program;
use crate::twins::Twins;

/// Longer than a boot and an erase, on either.
const SETTLING: Duration = Duration::from_millis(40);
const STEPS: usize = 30_000;

/// Boots in microseconds. It stages what `otp.VALUE` holds, and the trial's length is
/// `boot.CAUSE`: none after power-on, and otherwise far longer than a sequence.
fn quick_rom() -> Vec<u8> {
    Program::new()
        .clear_retained()
        .load(local::bar::ADDRESS + boot::CAUSE_OFFSET)
        .save(launch::TRIAL_ADDRESS)
        .save(local::retained::ADDRESS + 8)
        .load(local::bar::ADDRESS + otp::VALUE_OFFSET)
        .save(launch::STAGED_VALUE_ADDRESS)
        .store(launch::STAGED_WORD_ADDRESS, 9)
        .launch(&Program::new().rest())
        .binary()
}

struct Sequence {
    twins: Twins,
    random: Rand32,
}

impl Sequence {
    fn run(model: &'static str, seed: u64) -> Result<(), String> {
        let mut random = Rand32::new(seed);
        let flash = (0..FLASH_BYTES).map(|_| random.rand_u32() as u8).collect();
        let mut build = Build::new(quick_rom(), flash);
        build.model = model;
        let mut sequence = Self { twins: Twins::new(&build), random };
        sequence.settle()?;
        for step in 0..STEPS {
            sequence.step().map_err(|error| format!("seed {seed}, step {step}: {error}"))?;
        }
        (0..BAR_BYTES).step_by(4).try_for_each(|offset| sequence.twins.compare(offset).map(drop))
    }

    fn below(&mut self, limit: u32) -> u32 {
        self.random.rand_range(0..limit)
    }

    fn offset(&mut self) -> u32 {
        let register = REGISTERS[self.below(REGISTERS.len() as u32) as usize].offset;
        match self.below(16) {
            0..8 => register,
            // Where a decoder that ignores an address bit would alias, and unaligned offsets.
            8..10 => register ^ 1 << self.below(BAR_BYTES.ilog2()),
            10..13 => flash_page::OFFSET + 4 * self.below(64),
            13 => otp_words::OFFSET + 4 * self.below(64),
            _ => 4 * self.below(BAR_BYTES / 4),
        }
    }

    fn value(&mut self) -> u32 {
        match self.below(8) {
            0 => 0,
            1 => u32::MAX,
            2 => 1 << self.below(32),
            _ => self.random.rand_u32(),
        }
    }

    /// A write with its key, which is sometimes a bit off.
    fn command(&mut self, offset: u32, key: u32, key_bits: u32, rest: u32) {
        let error = if self.below(4) == 0 { 1 << self.below(key_bits) } else { 0 };
        self.twins.write(offset, (key ^ error) << (32 - key_bits) | rest);
    }

    fn settle(&mut self) -> Result<(), String> {
        self.twins.run_for(SETTLING);
        self.twins.compare_registers()
    }

    fn access(&mut self) -> Result<(), String> {
        let offset = self.offset();
        if self.below(2) == 0 {
            let value = self.value();
            self.twins.write(offset, value);
            if [control::RESET_OFFSET, boot::REBOOT_OFFSET, flash::COMMAND_OFFSET].contains(&offset)
            {
                self.settle()?;
            }
        }
        self.twins.compare(offset).map(drop)
    }

    fn step(&mut self) -> Result<(), String> {
        let low = self.below(1 << 16);
        match self.below(2000) {
            0 => {
                // The write-once words must reach the chip first.
                self.settle()?;
                self.twins.both(World::revive);
            }
            1..4 => self.twins.both(World::reset),
            4..8 => self.command(boot::REBOOT_OFFSET, keys::REBOOT, 16, low),
            8..12 => self.command(boot::CONFIRM_OFFSET, keys::CONFIRM, 16, low),
            12..18 => self.command(otp::PROGRAM_OFFSET, keys::OTP, 16, low),
            18 => self.command(otp::PROGRAM_OFFSET, keys::OTP, 16, low & 1),
            19..40 => {
                // Around the end of the protected part, and the end of the flash.
                let page = [1024, 4096][self.below(2) as usize] - 12 + self.below(16);
                self.command(flash::COMMAND_OFFSET, keys::FLASH, 8, page << 8 | low & 0xFF);
                self.twins.compare(flash::STATUS_OFFSET)?;
                (0..8).try_for_each(|_| self.access())?;
            }
            _ => return self.access(),
        }
        self.settle()
    }
}

#[test]
fn random_sequences_read_the_same_as_on_hwsim() {
    Sequence::run("card", seed()).unwrap();
}

#[test]
fn a_register_that_is_broken_on_purpose_is_found() {
    let error = Sequence::run("broken_card", seed()).unwrap_err();
    assert!(error.contains("param.dscp"), "{error}");
}

/// The fabric gives a card its addresses at once, so this looks at the bare design.
#[test]
fn what_the_host_can_write_starts_as_the_map_says() {
    let mut design = Design::new("card");
    let mut host = AxiLiteMaster::new(&design, Stalls::new(seed(), 30));
    design.reset();
    for register in REGISTERS.iter().filter(|register| register.writable != 0) {
        host.start_read(register.offset);
        while !host.is_idle() {
            host.drive(&mut design);
            design.settle();
            host.sample(&design);
            design.tick();
        }
        assert_eq!(host.last_read(), register.reset & register.readable, "{}", register.name);
    }
}
