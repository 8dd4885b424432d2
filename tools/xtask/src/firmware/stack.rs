//! The most stack that a program can use, from its instructions.
//!
//! Tests cannot take every rare path, and on a card an overflow is a crash.

use anyhow::{Context, Result, bail, ensure};

use super::program::Function;

/// It moves to the crash handler's own stack.
const CRASH_ENTRY: &str = "uenic_riscv::crash::enter";

const ZERO: usize = 0;
const SP: usize = 2;
const T0: usize = 5;

/// What one function does with the stack.
struct Frame {
    bytes: u32,
    /// Where it calls or jumps to, outside itself.
    callees: Vec<u32>,
    /// Shared pieces of code that it calls through `t0`. What they add to the stack stays.
    pieces: Vec<u32>,
}

fn frame_of(function: &Function) -> Result<Frame> {
    let mut frame = Frame { bytes: 0, callees: Vec::new(), pieces: Vec::new() };
    // The constant that each register was last given.
    let mut known = [None; 32];
    for (at, &word) in (function.address..).step_by(4).zip(&function.code) {
        let register = |shift: u32| (word >> shift & 31) as usize;
        let (to, first, second) = (register(7), register(15), register(20));
        let (upper, immediate) = (word & !0xFFF, (word as i32 >> 20) as u32);
        let sum = known[first].map(|value: u32| value.wrapping_add(immediate));
        let (mut value, mut target) = (None, None);
        match (word & 0x7F, word >> 12 & 7) {
            // lui, auipc
            (0x37, _) => value = Some(upper),
            (0x17, _) => value = Some(at.wrapping_add(upper)),
            // addi, which may also end the loading of the stack's address
            (0x13, 0) if (to, first) == (SP, SP) && sum.is_none() => {
                frame.bytes += (immediate as i32).min(0).unsigned_abs();
            }
            (0x13, 0) => value = sum,
            // slli
            (0x13, 1) => value = known[first].map(|value| value << second),
            // sub
            (0x33, 0) if (to, word >> 30) == (SP, 1) => {
                let name = &function.name;
                frame.bytes +=
                    known[second].with_context(|| format!("{name} has no fixed frame"))?;
            }
            // jal
            (0x6F, _) => {
                let sign = (word as i32 >> 31 << 20) as u32;
                let offset = sign | word & 0xF_F000 | word >> 9 & 0x800 | word >> 20 & 0x7FE;
                target = Some(at.wrapping_add(offset));
            }
            // jalr: without a link, a return or a jump through a table.
            (0x67, _) if to != ZERO && sum.is_none() => {
                bail!("{} calls through a pointer, so its depth is unknown", function.name)
            }
            (0x67, _) => target = sum,
            // Stores and branches change no register.
            (0x23 | 0x63, _) => continue,
            _ => {}
        }
        let leaves = |target: &u32| to != ZERO || !function.holds(*target);
        let list = if to == T0 { &mut frame.pieces } else { &mut frame.callees };
        list.extend(target.filter(leaves));
        if target.is_some() {
            known = [None; 32];
        }
        (known[to], known[ZERO]) = (value, Some(0));
    }
    Ok(frame)
}

/// A chain of calls, outermost first, with the size of each frame.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chain(Vec<(String, u32)>);

impl Chain {
    /// The stack that it takes.
    pub fn bytes(&self) -> u32 {
        self.0.iter().map(|(_, bytes)| bytes).sum()
    }

    /// A line for each frame.
    pub fn lines(&self) -> String {
        self.0.iter().map(|(name, bytes)| format!("\n{bytes:>6} {name}")).collect()
    }
}

#[derive(Clone)]
enum Visit {
    Never,
    UnderWay,
    Done(Chain),
}

/// The deepest chain of calls from the function at `entry`. A tail call counts as a call.
pub fn deepest(functions: &[Function], entry: u32) -> Result<Chain> {
    visit(functions, &mut vec![Visit::Never; functions.len()], entry)
}

fn visit(functions: &[Function], visits: &mut [Visit], address: u32) -> Result<Chain> {
    let index = functions.iter().position(|function| function.holds(address));
    let index = index.with_context(|| format!("no function is at {address:#x}"))?;
    let function = &functions[index];
    if let Visit::Done(chain) = &visits[index] {
        return Ok(chain.clone());
    }
    if function.name == CRASH_ENTRY {
        return Ok(Chain::default());
    }
    ensure!(matches!(visits[index], Visit::Never), "{} is recursive", function.name);
    visits[index] = Visit::UnderWay;
    let (mut frame, mut chain) = (frame_of(function)?, Chain::default());
    for piece in frame.pieces {
        frame.bytes += visit(functions, visits, piece)?.bytes();
    }
    for callee in frame.callees {
        let below = visit(functions, visits, callee)?;
        chain = std::cmp::max_by_key(below, chain, Chain::bytes);
    }
    chain.0.insert(0, (function.name.clone(), frame.bytes));
    visits[index] = Visit::Done(chain.clone());
    Ok(chain)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GROW_16: u32 = 0xFF01_0113;
    const SHRINK_16: u32 = 0x0101_0113;
    const RETURN: u32 = 0x0000_8067;

    /// Function `n` is at `0x100 * n`.
    fn depth_of(bodies: &[&[u32]]) -> Result<u32> {
        let function = |(code, n): (&&[u32], u32)| Function {
            name: format!("f{n}"),
            address: 0x100 * n,
            code: code.to_vec(),
        };
        Ok(deepest(&bodies.iter().zip(0..).map(function).collect::<Vec<_>>(), 0)?.bytes())
    }

    #[test]
    fn the_deeper_of_two_callees_counts_however_its_frame_is_made() {
        // jal 0x100; auipc ra, 0; jalr 0x1F8(ra)
        let caller = [GROW_16, 0x0FC0_00EF, 0x0000_0097, 0x1F80_80E7, SHRINK_16, RETURN];
        // lui a0, 2; addi a0, a0, -16; sub sp, sp, a0
        let large = [GROW_16, 0x0000_2537, 0xFF05_0513, 0x40A1_0133, RETURN];
        assert_eq!(depth_of(&[&caller, &[GROW_16, RETURN], &large]).unwrap(), 16 + 8192);
        assert_eq!(depth_of(&[&caller, &[GROW_16, RETURN], &[RETURN]]).unwrap(), 32);
    }

    #[test]
    fn a_shared_prologue_adds_to_its_callers_frame() {
        // jal t0, 0x100; jal 0x200
        let caller = [0x1000_02EF, 0x1FC0_00EF];
        // jr t0
        let prologue = [GROW_16, 0x0002_8067];
        assert_eq!(depth_of(&[&caller, &prologue, &[GROW_16, RETURN]]).unwrap(), 32);
    }

    #[test]
    fn a_depth_without_a_bound_is_refused() {
        // jal 0
        let error = depth_of(&[&[GROW_16, 0xFFDF_F0EF]]).unwrap_err();
        assert_eq!(error.to_string(), "f0 is recursive");
        // jalr a0
        let error = depth_of(&[&[0x0005_00E7]]).unwrap_err();
        assert!(error.to_string().contains("through a pointer"), "{error}");
    }
}
