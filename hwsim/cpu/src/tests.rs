//! What this crate adds to `rvsim`. The instructions are written as their encodings.

use super::*;

const HANDLER: u32 = ram::ADDRESS + 0x100;
const DATA: u32 = ram::ADDRESS + 0x800;
const T0: usize = 5;
const T1: usize = 6;
const NOP: u32 = 0x0000_0013;
/// `csrw mtvec, t0`
const SET_HANDLER: u32 = 0x3052_9073;
/// `csrr a0, mcause; csrr a1, mepc; csrr a2, mtval; j .`
const READ_TRAP: [u32; 4] = [0x3420_2573, 0x3410_25F3, 0x3430_2673, 0x0000_006F];
/// Where a test's instructions start.
const FIRST: u32 = ram::ADDRESS + 4;

#[derive(Default)]
struct Recorder {
    stores: Vec<(u32, u32, u32, u32)>,
    stray_fetches: u32,
}

impl Peripherals for Recorder {
    fn load(&mut self, _address: u32, _executed: u32) -> (u32, Flow) {
        (0x8899_AABB, Flow::Continue)
    }

    fn store(&mut self, address: u32, value: u32, mask: u32, executed: u32) -> Flow {
        self.stores.push((address, value, mask, executed));
        Flow::Pause
    }

    fn stray_fetch(&mut self, _executed: u32) -> Flow {
        self.stray_fetches += 1;
        Flow::Continue
    }
}

/// About to run `program` with `t1` set, and a handler that reads the trap into `a0` to `a2`.
fn loaded(program: &[u32], t1: u32) -> Cpu {
    let mut cpu = Cpu::new(Arc::new([]), 4096);
    cpu.reset(ram::ADDRESS, 0x200);
    let code = [&[SET_HANDLER], program, &READ_TRAP[3..]].concat();
    cpu.ram_mut()[..code.len()].copy_from_slice(&code);
    cpu.ram_mut()[0x40..0x44].copy_from_slice(&READ_TRAP);
    (cpu.state.x[T0], cpu.state.x[T1]) = (HANDLER, t1);
    cpu
}

fn trap_of(cpu: &Cpu) -> Option<[u32; 3]> {
    (cpu.state.pc == HANDLER + 12).then(|| [cpu.state.x[10], cpu.state.x[11], cpu.state.x[12]])
}

#[test]
fn each_exception_reaches_the_handler_with_its_cause_place_and_value() {
    for (name, word, t1, cause, value) in [
        ("lw t2, 0(t1)", 0x0003_2383, DATA + 2, 4, DATA + 2),
        ("lh t2, 0(t1)", 0x0003_1383, DATA + 1, 4, DATA + 1),
        ("sw t2, 0(t1)", 0x0073_2023, DATA + 1, 6, DATA + 1),
        ("sh t2, 0(t1)", 0x0073_1023, DATA + 3, 6, DATA + 3),
        ("jr t1", 0x0003_0067, DATA + 2, 0, DATA + 2),
        ("j .+2", 0x0020_006F, 0, 0, FIRST + 2),
        ("beq x0, x0, .+6", 0x0000_0363, 0, 0, FIRST + 6),
        ("amoadd.w t2, t2, (t1)", 0x0073_23AF, DATA, 2, 0x0073_23AF),
        ("c.nop; c.nop", 0x0001_0001, 0, 2, 0x0001_0001),
        ("flw f0, 0(t1)", 0x0003_2007, DATA, 2, 0x0003_2007),
        ("unimp", 0xC000_1073, 0, 2, 0xC000_1073),
        ("ebreak", 0x0010_0073, 0, 3, 0x0010_0073),
        ("ecall", 0x0000_0073, 0, 11, 0x0000_0073),
    ] {
        let mut cpu = loaded(&[word], t1);
        cpu.run(10, &mut Recorder::default());
        assert_eq!(trap_of(&cpu), Some([cause, FIRST, value]), "{name}");
    }
}

#[test]
fn a_jump_drops_the_lowest_bit_of_its_target_and_links() {
    // jalr t1, 1(t1)
    let mut cpu = loaded(&[0x0013_0367], DATA);
    cpu.run(2, &mut Recorder::default());
    assert_eq!((cpu.state.pc, cpu.state.x[T1]), (DATA, FIRST + 4));
}

#[test]
fn a_jump_out_of_memory_is_reported_and_traps() {
    let (mut cpu, mut recorder) =
        (loaded(&[0x0003_0067], ram::ADDRESS + 4096), Recorder::default());
    cpu.run(10, &mut recorder);
    assert_eq!((recorder.stray_fetches, trap_of(&cpu)), (1, Some([2, ram::ADDRESS + 4096, 0])));
}

#[test]
fn the_interrupt_waits_until_both_of_its_enables_are_set() {
    // csrw mie, t1; csrsi mstatus, 8
    for program in [[0x3043_1073, NOP, 0x3004_6073], [0x3004_6073, NOP, 0x3043_1073]] {
        let mut cpu = loaded(&program, 1 << 7);
        cpu.interrupt();
        cpu.run(20, &mut Recorder::default());
        assert_eq!(trap_of(&cpu), Some([0x8000_0007, FIRST + 12, 0]));
    }
}

#[test]
fn bytes_and_halfwords_take_their_lanes() {
    // lb t2, 1(t1); lhu t3, 2(t1); sb t2, 3(t1)
    let program = [0x0013_0383, 0x0023_5E03, 0x0073_01A3];
    let (mut cpu, mut recorder) = (loaded(&program, 0x8000_0000), Recorder::default());
    assert_eq!(cpu.run(100, &mut recorder), 4, "the store did not pause the core");
    assert_eq!((cpu.state.x[7], cpu.state.x[28]), (0xFFFF_FFAA, 0x8899));
    assert_eq!(recorder.stores, [(0x8000_0000, 0xAA00_0000, 0xFF00_0000, 4)]);

    let mut cpu = loaded(&program, DATA);
    cpu.ram_mut()[0x200] = 0x8899_AABB;
    cpu.run(4, &mut recorder);
    assert_eq!(cpu.ram()[0x200], 0xAA99_AABB);
}

#[test]
fn only_the_ram_past_the_code_takes_stores() {
    for (address, is_writable) in [(0, false), (0x1000_01FC, false), (0x1000_0200, true)] {
        // sw t0, 0(t1)
        let (mut cpu, mut recorder) = (loaded(&[0x0053_2023], address), Recorder::default());
        cpu.run(2, &mut recorder);
        assert_eq!(cpu.ram().contains(&HANDLER), is_writable, "{address:#x}");
        assert_eq!(recorder.stores.is_empty(), is_writable, "{address:#x}");
    }
}

#[test]
fn a_profile_counts_each_execution() {
    let mut cpu = loaded(&[NOP], 0);
    cpu.run(1, &mut Recorder::default());
    cpu.start_profile();
    assert_eq!(cpu.run(8, &mut Recorder::default()), 8);
    assert_eq!(cpu.profile(), [(FIRST, 1), (FIRST + 4, 7)].into());
}
