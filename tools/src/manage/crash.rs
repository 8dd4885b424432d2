//! The crash record, in words.

use serde_json::{Value, json};
use uenic::update::hex;
use uenic_firmware_iface::retained::{Crash, CrashKind};

use super::dump::Dump;
use super::symbols::{Frame, Symbols};
use super::uptime;
use crate::output;

/// Returns it as JSON, and as lines.
pub fn describe(crash: &Crash, dump: &Dump, symbols: Option<&Symbols>) -> (Value, Vec<String>) {
    let kind = u8::try_from(crash.kind.get()).ok().and_then(CrashKind::from_code);
    let message = crash.message.split(|&byte| byte == 0).next().unwrap_or_default();
    let what = match kind {
        Some(CrashKind::Panic) => format!("a panic at {}", String::from_utf8_lossy(message)),
        Some(CrashKind::Exception) => exception(crash.cause.get(), crash.value.get()),
        Some(CrashKind::Interrupted) => "the watchdog or a fault interrupted it".into(),
        None => "the record is garbage; a broken image has written over it".into(),
    };
    let frames = frames(crash, symbols);
    // A panic's innermost frames only raise it.
    let culprit = frames.iter().find(|frame| !frame.is_of_the_language());
    let culprit = culprit.or(frames.first()).filter(|frame| frame.function.is_some());
    let elf_matches = symbols.and_then(|symbols| check(symbols, crash, dump));

    let mut fields = json!({
        "kind": kind.map_or("unknown".into(), |kind| format!("{kind:?}").to_lowercase()),
        "what": what,
        "uptime_s": uptime(crash.time_ns.get()),
        "image_sha256": hex(&crash.sha256),
        "pc": (crash.pc != 0).then(|| format!("{:#010x}", crash.pc.get())),
        "stack_pointer": format!("{:#010x}", crash.stack_pointer.get()),
        "function": culprit.map(|frame| &frame.function),
        "file": culprit.map(|frame| &frame.file),
        "line": culprit.map(|frame| frame.line),
        "elf_matches": elf_matches,
    });
    let mut lines = vec!["crash:".to_owned()];
    lines.extend(output::lines_of(&fields, "  ").into_iter().filter(|line| !line.ends_with(": -")));
    lines.push(match symbols {
        Some(_) => "  backtrace:".into(),
        None => "  backtrace (--elf FILE names the functions):".into(),
    });
    lines.extend(frames.iter().map(|frame| format!("    {frame}")));
    fields["backtrace"] = frames.iter().map(Frame::json).collect();
    (fields, lines)
}

/// Warns unless the ELF is known to be that of the image that crashed.
fn check(symbols: &Symbols, crash: &Crash, dump: &Dump) -> Option<bool> {
    let (matches, elf) =
        (symbols.is_of(&crash.sha256, dump.crashed_program.as_deref()), symbols.path().display());
    match matches {
        Some(true) => {}
        Some(false) => output::note(format_args!(
            "warning: {elf} is not the ELF of the image that crashed, so the names are likely wrong"
        )),
        None => output::note(format_args!(
            "warning: the image that crashed could not be read from flash, so {elf} may not be its ELF"
        )),
    }
    matches
}

/// Innermost first.
fn frames(crash: &Crash, symbols: Option<&Symbols>) -> Vec<Frame> {
    let faulting = Some(crash.pc.get()).filter(|&pc| pc != 0).map(|pc| (pc, pc));
    // The call is the instruction before the one that it returns to.
    let callers = crash.callers.iter().map(|caller| caller.get()).take_while(|&caller| caller != 0);
    let places = faulting.into_iter().chain(callers.map(|caller| (caller, caller - 1)));
    let at = |(address, instruction)| match symbols {
        Some(symbols) => symbols.frames(address, instruction),
        None => vec![Frame::unknown(address)],
    };
    places.flat_map(at).collect()
}

/// `cause` is RISC-V's `mcause`, and `value` its `mtval`.
fn exception(cause: u32, value: u32) -> String {
    let access = |what: &str| format!("{what} at {value:#010x}");
    match cause {
        0 => access("a misaligned instruction fetch"),
        1 => access("a refused instruction fetch"),
        2 => "an illegal instruction".into(),
        3 => "a breakpoint".into(),
        4 => access("a misaligned load"),
        5 => access("a refused load"),
        6 => access("a misaligned store"),
        7 => access("a refused store"),
        11 => "an environment call".into(),
        other => format!("exception {other}, with value {value:#010x}"),
    }
}
