//! Just enough of an assembler for programs that poke at the core's map.

use uenic_regs::keys;
use uenic_regs::local::{launch, ram, retained, system};

const ADDRESS: u32 = 5;
const VALUE: u32 = 6;
const OTHER: u32 = 7;
const LUI: u32 = 0x37;
const ADD_IMMEDIATE: u32 = 0x13;
const ADD: u32 = 0x33;
const LOAD_WORD: u32 = 0x2003;
const STORE: u32 = 0x23;
const JUMP_REGISTER: u32 = 0x67;
const BRANCH_UNEQUAL: u32 = 0x1063;
/// What a launched program reports to `READY`.
pub const INTERFACE: u32 = 0x0007_0009;

#[derive(Clone, Default)]
pub struct Program(Vec<u32>);

impl Program {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn binary(&self) -> Vec<u8> {
        self.0.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    fn emit(mut self, instruction: u32) -> Self {
        self.0.push(instruction);
        self
    }

    fn immediate(self, opcode: u32, to: u32, from: u32, value: u32) -> Self {
        self.emit(value << 20 | from << 15 | to << 7 | opcode)
    }

    fn constant(self, register: u32, value: u32) -> Self {
        let high = value.wrapping_add(0x800) & !0xFFF;
        self.emit(high | register << 7 | LUI).immediate(ADD_IMMEDIATE, register, register, value)
    }

    fn store_value(self, size_log2: u32) -> Self {
        self.emit(VALUE << 20 | ADDRESS << 15 | size_log2 << 12 | STORE)
    }

    /// Goes back to instruction `start` unless the registers are equal.
    fn repeat_unless(self, a: u32, b: u32, start: usize) -> Self {
        let offset = (4 * (start as i32 - self.0.len() as i32)) as u32;
        let high = (offset >> 12 & 1) << 31 | (offset >> 5 & 0x3F) << 25;
        let low = (offset >> 1 & 0xF) << 8 | (offset >> 11 & 1) << 7;
        self.emit(high | b << 20 | a << 15 | low | BRANCH_UNEQUAL)
    }

    pub fn load(self, address: u32) -> Self {
        self.constant(ADDRESS, address).immediate(LOAD_WORD, VALUE, ADDRESS, 0)
    }

    /// Stores what was last loaded.
    pub fn save(self, address: u32) -> Self {
        self.constant(ADDRESS, address).store_value(2)
    }

    pub fn store(self, address: u32, value: u32) -> Self {
        self.constant(VALUE, value).save(address)
    }

    pub fn store_byte(self, address: u32, value: u8) -> Self {
        self.constant(VALUE, value.into()).constant(ADDRESS, address).store_value(0)
    }

    pub fn jump(self, address: u32) -> Self {
        self.constant(ADDRESS, address).immediate(JUMP_REGISTER, 0, ADDRESS, 0)
    }

    pub fn forever(self, body: Self) -> Self {
        let (mut program, start) = (self, 0);
        let body = body.constant(OTHER, 1).repeat_unless(OTHER, 0, start);
        program.0.extend(body.0);
        program
    }

    /// Says that it is ready, and sleeps for good.
    pub fn rest(self) -> Self {
        let nap = Self::new()
            .store(system::WATCHDOG_ADDRESS, keys::WATCHDOG)
            .load(system::TIME_LOW_ADDRESS)
            .constant(OTHER, 1_000_000_000)
            .emit(OTHER << 20 | VALUE << 15 | VALUE << 7 | ADD)
            .save(system::ALARM_ADDRESS)
            .store(system::SLEEP_ADDRESS, 0);
        self.store(system::READY_ADDRESS, INTERFACE).forever(nap)
    }

    pub fn clear_retained(self) -> Self {
        let program = self.constant(VALUE, 0).constant(ADDRESS, retained::ADDRESS);
        let program = program.constant(OTHER, retained::ADDRESS + retained::BYTES);
        let start = program.0.len();
        let program = program.store_value(2).immediate(ADD_IMMEDIATE, ADDRESS, ADDRESS, 4);
        program.repeat_unless(ADDRESS, OTHER, start)
    }

    /// As a boot ROM: copies `loaded` to RAM, and launches it as slot A, with 1 KiB of code.
    pub fn launch(self, loaded: &Self) -> Self {
        assert!(loaded.0.len() <= 256);
        let places = (ram::ADDRESS..).step_by(4).zip(&loaded.0);
        let rom = places.fold(self, |rom, (address, &word)| rom.store(address, word));
        let command = launch::LAUNCH::SLOT.val(1) + launch::LAUNCH::CODE_PAGES.val(4);
        rom.store(launch::LAUNCH_ADDRESS, command.value).forever(Self::new())
    }
}
