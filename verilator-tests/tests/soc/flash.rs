//! The flash controller, against the chip's model.

use oorandom::Rand32;
use uenic_verilator_tests::bus::SpiFlash;
use uenic_verilator_tests::{Design, seed};

const FLASH_BYTES: usize = 1 << 20;
const FIRST_FREE_PAGE: usize = 1024;
const READ: u64 = 1;
const PROGRAM: u64 = 2;
const ERASE: u64 = 3;

struct Bench {
    design: Design,
    chip: SpiFlash,
    random: Rand32,
}

impl Bench {
    fn new() -> Self {
        let (design, mut random) = (Design::new("flash"), Rand32::new(seed()));
        let bytes = (0..FLASH_BYTES).map(|_| random.rand_u32() as u8).collect();
        let mut bench = Self { chip: SpiFlash::new(&design, bytes), design, random };
        bench.power_on();
        bench
    }

    fn power_on(&mut self) {
        self.design.reset();
        self.chip.cut_power();
        self.finish();
    }

    fn get(&self, name: &str) -> u64 {
        self.design.get(self.design.port(name))
    }

    /// One cycle with these inputs, which then go back to zero.
    fn pulse(&mut self, inputs: &[(&str, u64)]) {
        inputs.iter().for_each(|&(name, value)| self.design.set(self.design.port(name), value));
        self.chip.drive(&mut self.design);
        self.design.tick();
        inputs.iter().for_each(|&(name, _)| self.design.set(self.design.port(name), 0));
    }

    fn finish(&mut self) {
        let (idle, start) = (self.design.port("idle"), self.design.cycle());
        self.chip.write_cycles = self.random.rand_range(0..2000).into();
        while !self.design.is_high(idle) {
            assert!(self.design.cycle() < start + 50_000, "the controller hangs");
            self.pulse(&[]);
        }
    }

    fn start(&mut self, operation: u64, page: usize) {
        self.pulse(&[("start", 1), ("operation", operation), ("page", page as u64)]);
    }

    fn window(&mut self, port: &str) -> Vec<u8> {
        let word = |word| {
            self.pulse(&[("word", word)]);
            (self.get(port) as u32).to_le_bytes()
        };
        (0..64).flat_map(word).collect()
    }

    fn fill_page(&mut self) -> Vec<u8> {
        let word = |word| {
            let value = self.random.rand_u32();
            self.pulse(&[("page_write", 1), ("word", word), ("page_wdata", value.into())]);
            value.to_le_bytes()
        };
        (0..64).flat_map(word).collect()
    }

    fn set_otp(&mut self, word: u64, bits: u64) {
        self.pulse(&[("otp_program", 1), ("otp_word", word), ("otp_bits", bits)]);
    }
}

#[test]
fn reads_programs_and_erases_act_as_nor_flash_does() {
    let mut bench = Bench::new();
    let mut expected = bench.chip.bytes.clone();
    assert_eq!(bench.window("page_rdata"), [0; 256]);
    for operation in [READ, PROGRAM, ERASE].repeat(8) {
        let page = bench.random.rand_range(FIRST_FREE_PAGE as u32..4096) as usize;
        let mut buffer = bench.fill_page();
        bench.start(operation, page);
        bench.finish();
        let held = &mut expected[256 * page..][..256];
        match operation {
            READ => buffer.copy_from_slice(held),
            PROGRAM => held.iter_mut().zip(&buffer).for_each(|(byte, new)| *byte &= new),
            _ => expected[page / 16 * 4096..][..4096].fill(0xFF),
        }
        assert_eq!(bench.window("page_rdata"), buffer);
        assert!(bench.chip.bytes == expected, "operation {operation} on page {page}");
    }
}

#[test]
fn protected_pages_and_those_past_the_end_are_refused() {
    let mut bench = Bench::new();
    let before = bench.chip.bytes.clone();
    let last = FIRST_FREE_PAGE - 1;
    for (operation, page, refused) in
        [(PROGRAM, last, 1), (READ, last, 0), (ERASE, 0, 1), (READ, 4095, 0), (READ, 4096, 1)]
    {
        bench.start(operation, page);
        assert_eq!((bench.get("refused"), bench.get("busy")), (refused, 1 - refused));
        bench.finish();
    }
    assert!(bench.chip.bytes == before);
}

#[test]
fn an_operation_under_way_shuts_out_the_page_and_other_commands() {
    let mut bench = Bench::new();
    let mut expected = bench.chip.bytes.clone();
    let data = bench.fill_page();
    bench.start(PROGRAM, FIRST_FREE_PAGE);
    bench.start(ERASE, 2000);
    bench.fill_page();
    assert_eq!(bench.window("page_rdata"), [0; 256]);
    bench.finish();
    expected[256 * FIRST_FREE_PAGE..].iter_mut().zip(data).for_each(|(byte, new)| *byte &= new);
    assert!(bench.chip.bytes == expected);
}

#[test]
fn write_once_bits_add_up_and_outlast_a_loss_of_power() {
    let mut bench = Bench::new();
    let mut expected = [0u32; 64];
    expected[0] = 1;
    assert_eq!(bench.get("otp_locked"), 0);
    // Some land while earlier ones are on their way to the chip, and some during a read.
    for round in 0..200 {
        let (word, bits) = (bench.random.rand_range(0..64), 1 << bench.random.rand_range(0..32));
        bench.set_otp(word.into(), bits);
        expected[word as usize] |= if word == 0 { 0 } else { bits as u32 };
        if round % 50 == 0 {
            bench.start(READ, 7);
        }
        (0..bench.random.rand_range(0..400)).for_each(|_| bench.pulse(&[]));
    }
    bench.set_otp(1, 1);
    expected[1] |= 1;
    let expected = expected.map(u32::to_le_bytes).concat();
    assert_eq!((bench.window("otp_rdata"), bench.get("otp_locked")), (expected.clone(), 1));
    bench.finish();
    assert_eq!(bench.window("page_rdata"), bench.chip.bytes[7 * 256..][..256]);
    bench.power_on();
    assert_eq!((bench.window("otp_rdata"), bench.get("otp_locked")), (expected, 1));
}
