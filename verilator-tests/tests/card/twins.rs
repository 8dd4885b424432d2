//! The RTL and hwsim side by side, with the same boot ROM and flash, under the same accesses.

use std::time::Duration;

use uenic_hwsim::{CardId, CardSpec, World};
use uenic_regs::{REGISTERS, boot, port};
use uenic_verilator_tests::card::{Build, MEMORY_BYTES};
use uenic_verilator_tests::seed;

const CARD: CardId = CardId(0);

pub struct Twins {
    rtl: World,
    simulated: World,
}

impl Twins {
    pub fn new(build: &Build) -> Self {
        let spec = CardSpec::default().without_encryption().with_memory(MEMORY_BYTES).unwrap();
        let mut simulated = World::with_cards(seed(), &[spec.with_rom(&build.rom).unwrap()]);
        simulated.overwrite_flash(CARD, 0, &build.flash);
        simulated.revive(CARD);
        let mut rtl = World::new(seed(), 1);
        rtl.replace_card(CARD, Box::new(build.card(0)));
        Self { rtl, simulated }
    }

    pub fn both(&mut self, mut act: impl FnMut(&mut World, CardId)) {
        act(&mut self.rtl, CARD);
        act(&mut self.simulated, CARD);
    }

    pub fn run_for(&mut self, duration: Duration) {
        self.both(|world, _| world.run_until(world.now_ns() + duration.as_nanos() as u64));
    }

    pub fn write(&mut self, offset: u32, value: u32) {
        self.both(|world, card| world.write32(card, offset, value));
    }

    /// What both read, or how they differ.
    pub fn compare(&mut self, offset: u32) -> Result<u32, String> {
        let (rtl, simulated) = (self.rtl.read32(CARD, offset), self.simulated.read32(CARD, offset));
        let agree = match offset {
            // 64 bits at 250 MHz. The simulator's link is faster.
            port::SPEED_OFFSET => rtl == 16_000,
            // They launch some microseconds apart.
            boot::TRIAL_LEFT_OFFSET if rtl > 0 && simulated > 0 => rtl.abs_diff(simulated) <= 1,
            _ => rtl == simulated,
        };
        agree.then_some(rtl).ok_or_else(|| {
            let register = REGISTERS.iter().find(|register| register.offset == offset);
            let name = register.map_or("offset", |register| register.name);
            format!("{name} {offset:#x} reads {rtl:#x} on the RTL and {simulated:#x} on hwsim")
        })
    }

    pub fn compare_registers(&mut self) -> Result<(), String> {
        REGISTERS.iter().try_for_each(|register| self.compare(register.offset).map(drop))
    }

    #[track_caller]
    pub fn read(&mut self, offset: u32) -> u32 {
        self.compare(offset).unwrap()
    }
}
