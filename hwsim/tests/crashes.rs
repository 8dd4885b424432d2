//! What the core's programs leave behind when they crash, each launched by the real boot ROM.

use std::path::PathBuf;
use std::{array, env, fs};

use uenic_boot::Image;
use uenic_firmware::iface::log::{self, Event};
use uenic_firmware::iface::retained::{CRASH_OFFSET, Crash, CrashKind, Memory};
use uenic_hwsim::{CardId, CardSpec, World};
use uenic_regs::control::{self, STATUS, STOP};
use uenic_regs::local::ram;
use uenic_regs::retained;
use zerocopy::{FromBytes, IntoBytes};

const CARD: CardId = CardId(0);
const SECOND_NS: u64 = 1_000_000_000;

// Values of `control.STOP.CAUSE`.
const ASKED: u32 = 1;
const WATCHDOG: u32 = 2;
const FAULT: u32 = 3;

fn built(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("UENIC_FIRMWARE_DIR").expect("UENIC_FIRMWARE_DIR is unset"))
        .join(name)
}

/// A card that has run a test image for a second.
struct Run {
    world: World,
    image: Vec<u8>,
    symbols: addr2line::Loader,
}

impl Run {
    fn of(name: &str) -> Self {
        let image = fs::read(built(&format!("test/{name}.img"))).unwrap();
        let spec = CardSpec::default().with_rom(&fs::read(built("rom.bin")).unwrap()).unwrap();
        let mut world = World::with_cards(1, &[spec.with_firmware(&image).unwrap()]);
        world.run_until(SECOND_NS);
        let symbols = addr2line::Loader::new(built(&format!("test/{name}.elf"))).unwrap();
        Self { world, image, symbols }
    }

    fn read(&mut self, offset: u32) -> u32 {
        self.world.read32(CARD, offset)
    }

    fn retained(&mut self) -> Memory {
        array::from_fn(|word| self.read(retained::OFFSET + 4 * word as u32))
    }

    /// The record, after checking all that every crash has in common.
    fn crash(&mut self, kind: CrashKind, cause: u32) -> Crash {
        assert!(STATUS::STOPPED.is_set(self.read(control::STATUS_OFFSET)));
        assert_eq!(STOP::CAUSE.read(self.read(control::STOP_OFFSET)), cause);
        let memory = self.retained();
        let (crash, _) = Crash::read_from_prefix(&memory.as_bytes()[CRASH_OFFSET..]).unwrap();
        assert_eq!(crash.kind.get(), kind as u32);
        assert_eq!(crash.sha256, Image::parse(&self.image).unwrap().sha256);
        let last = log::records(&memory).last().unwrap();
        assert_eq!((last.code, last.time_ns), (Event::Crashed as u32, crash.time_ns.get()));
        assert_eq!(last.arguments, [kind as u32, crash.pc.get(), 0, 0]);
        crash
    }

    /// The test image's own functions on the stack, innermost first.
    fn functions(&self, crash: &Crash) -> Vec<String> {
        let calls = crash.callers.iter().map_while(|caller| caller.get().checked_sub(1));
        let places = Some(crash.pc.get()).filter(|&pc| pc != 0).into_iter().chain(calls);
        let name = |address: u32| {
            let symbol = self.symbols.find_symbol(address.into()).unwrap();
            addr2line::demangle_auto(symbol.into(), None).into_owned()
        };
        let is_ours = |name: &String| !name.starts_with("core::") && !name.starts_with("__rustc");
        let own = places.map(name).filter(is_ours);
        own.map(|name| name.rsplit("::").next().unwrap().to_owned()).collect()
    }
}

fn message(crash: &Crash) -> &str {
    str::from_utf8(&crash.message).unwrap().trim_end_matches('\0')
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn a_panic_leaves_its_message_and_its_callers_but_no_stale_ones() {
    let mut run = Run::of("panic");
    let crash = run.crash(CrashKind::Panic, ASKED);
    let (place, text) = message(&crash).split_once(": ").unwrap();
    assert!(place.contains("test-images/panic.rs:"), "{place}");
    assert_eq!(text, "index out of bounds: the len is 3 but the index is 7");
    assert_eq!(run.functions(&crash), ["crash_here", "caller_of_crash", "main"]);
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn an_exception_leaves_its_cause_and_the_line_of_its_instruction() {
    const ILLEGAL_INSTRUCTION: u32 = 2;
    let mut run = Run::of("trap");
    let crash = run.crash(CrashKind::Exception, ASKED);
    assert_eq!(crash.cause.get(), ILLEGAL_INSTRUCTION);
    assert_eq!(run.functions(&crash), ["crash_here", "caller_of_crash", "main"]);

    let place = run.symbols.find_location(crash.pc.get().into()).unwrap().unwrap();
    assert_eq!(place.file, Some("/uenic/firmware/riscv/test-images/trap.rs"));
    let mut lines = include_str!("../../firmware/riscv/test-images/trap.rs").lines();
    assert!(lines.nth(place.line.unwrap() as usize - 1).unwrap().contains("asm!"));
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn the_watchdog_shows_where_a_program_hangs() {
    let mut run = Run::of("hang");
    let crash = run.crash(CrashKind::Interrupted, WATCHDOG);
    assert_eq!(run.functions(&crash), ["crash_here", "main"]);
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn a_stack_overflow_is_a_fault_at_the_end_of_the_code_and_names_the_recursion() {
    let mut run = Run::of("overflow");
    let crash = run.crash(CrashKind::Interrupted, FAULT);
    let code_end = ram::ADDRESS + Image::parse(&run.image).unwrap().program.len() as u32;
    assert!((code_end - 128..code_end).contains(&crash.stack_pointer.get()), "{crash:x?}");
    assert_eq!(run.functions(&crash), ["crash_here"; 33]);
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn a_crash_in_the_handler_still_stops_the_card_with_the_first_one_on_record() {
    let mut run = Run::of("double-panic");
    let crash = run.crash(CrashKind::Panic, ASKED);
    let text = message(&crash);
    assert!(text.contains(": firstµµ") && text.len() >= crash.message.len() - 1, "{text}");
    assert_eq!(run.functions(&crash), ["crash_here", "main"]);
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn a_reset_starts_a_crashed_program_again_and_its_next_crash_is_recorded_too() {
    let mut run = Run::of("late-panic");
    let first = run.crash(CrashKind::Panic, ASKED);
    assert!(message(&first).ends_with("fails on purpose after 100 ms"));

    run.world.reset(CARD);
    run.world.run_until(SECOND_NS + SECOND_NS / 20);
    assert!(STATUS::READY.is_set(run.read(control::STATUS_OFFSET)));
    run.world.run_until(2 * SECOND_NS);
    let second = run.crash(CrashKind::Panic, ASKED);
    assert!(second.time_ns.get() > SECOND_NS);
    assert_eq!(run.functions(&second), ["crash_here", "main"]);
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn a_program_that_feeds_the_watchdog_is_left_running() {
    let status = Run::of("ready-hang").read(control::STATUS_OFFSET);
    assert!(STATUS::READY.is_set(status) && !STATUS::STOPPED.is_set(status));
}

#[test]
#[ignore = "needs the RISC-V image; run by cargo xtask test firmware"]
fn garbage_gets_as_far_as_its_faults_and_spoils_only_what_a_program_may_write() {
    let mut run = Run::of("garbage");
    assert_eq!(STOP::CAUSE.read(run.read(control::STOP_OFFSET)), FAULT);
    let memory = run.retained();
    assert!(!memory[CRASH_OFFSET / 4..].contains(&0));
    let report = uenic_firmware::iface::image::BootReport::read(&memory).unwrap();
    assert_eq!(report.sha256, Image::parse(&run.image).unwrap().sha256);
    let fresh = CardSpec::default().with_firmware(&run.image).unwrap();
    assert!(run.world.flash(CARD) == fresh.flash() && run.world.otp(CARD) == fresh.otp());
}
