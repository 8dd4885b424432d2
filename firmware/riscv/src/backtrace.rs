//! Finds a crashed program's callers, with no frame pointers to slow it and no tables to enlarge it.
//!
//! A function that calls another saves `ra` at the top of its frame. So the nearest prologue before
//! an instruction tells where its caller's address is, and the stale addresses below are passed
//! over. The size of a frame of over 6 KiB is not decoded; there the search goes on upward, and may
//! meet a stale one.
//!
//! Functions share *pieces* of code, prologues among them, which they call with the return address
//! in `t0`. A piece calls nothing, and counts as a part of its caller.
#![allow(unsafe_code)]

use core::iter;
use core::ops::Range;
use core::ptr::with_exposed_provenance;

use uenic_regs::local::ram;

use crate::peripherals;

/// How far a search goes, on the stack or in the code. The handler has 1 ms for all of them.
const SEARCH_BYTES: u32 = 32 << 10;

// An instruction's opcode and destination register.
const KIND_MASK: u32 = 0xFFF;
const JAL_RA: u32 = 0x0EF;
const JALR_RA: u32 = 0x0E7;
const JAL_T0: u32 = 0x2EF;
/// `jr t0`.
const LEAVE_PIECE: u32 = 0x0002_8067;
/// `sw ra, -4(sp)`, with which a shared prologue saves it before it moves `sp`.
const SAVE_RA_BELOW: u32 = 0xFE11_2E23;
/// `sw ra, N(sp)`, less N.
const SAVE_RA: u32 = 0x0011_2023;
const SAVE_MASK: u32 = 0x01FF_F07F;
/// `addi sp, sp, -N`, less N.
const GROW_STACK: u32 = 0x8001_0113;
const GROW_MASK: u32 = 0x800F_FFFF;

unsafe extern "C" {
    static __text_start: u8;
    static __text_end: u8;
}

/// `pc`, or if that is in a piece, the place in its caller that has the same frame.
pub fn outside_pieces(pc: u32, t0: u32) -> u32 {
    let call = t0.wrapping_sub(4);
    match piece_called_at(call) {
        Some(piece) if piece.contains(&pc) || piece.end == pc => {
            let grows = |at| read(at, &text()).is_some_and(|word| word & GROW_MASK == GROW_STACK);
            if (piece.start..pc).step_by(4).any(grows) { t0 } else { call }
        }
        _ => pc,
    }
}

/// Its instructions, but for its return.
fn piece_called_at(address: u32) -> Option<Range<u32>> {
    let call = read(address, &text()).filter(|call| call & KIND_MASK == JAL_T0)?;
    let start = jump_target(address, call);
    let mut end = start;
    while read(end, &text())? != LEAVE_PIECE {
        end += 4;
    }
    Some(start..end)
}

fn jump_target(address: u32, jal: u32) -> u32 {
    let sign = (jal as i32 >> 31 << 20) as u32;
    address.wrapping_add(sign | jal & 0xF_F000 | jal >> 9 & 0x800 | jal >> 20 & 0x7FE)
}

/// Return addresses, innermost first. `pc` is zero if the program called the handler.
pub fn callers(pc: u32, return_address: u32, stack_pointer: u32) -> impl Iterator<Item = u32> {
    let stack = ram::ADDRESS..peripherals::memory_end() as u32;
    let is_live = pc == 0 || !text().contains(&pc) || is_unsaved(return_address, pc);
    let innermost = (is_live && follows_call(return_address)).then_some(return_address);
    let (mut pc, mut frame) = (innermost.unwrap_or(pc), stack_pointer);
    innermost.into_iter().chain(iter::from_fn(move || {
        let code = text().start.max(pc.saturating_sub(SEARCH_BYTES))..pc;
        let from = frame.checked_add(saved_offset(code)?)?;
        let slots = (from..from.saturating_add(SEARCH_BYTES)).step_by(4);
        let mut words = slots.map_while(|slot| Some((slot, read(slot, &stack)?)));
        // The program's start leaves zero.
        let (slot, caller) =
            words.find(|&(slot, word)| follows_call(word) || (slot == from && word == 0))?;
        (pc, frame) = (caller, slot + 4);
        (caller != 0).then_some(caller)
    }))
}

fn text() -> Range<u32> {
    (&raw const __text_start).addr() as u32..(&raw const __text_end).addr() as u32
}

fn read(address: u32, within: &Range<u32>) -> Option<u32> {
    // SAFETY: each range that is given is in the ROM or in memory, and the program has stopped.
    let word = || unsafe { with_exposed_provenance::<u32>(address as usize).read_volatile() };
    (address.is_multiple_of(4) && within.contains(&address)).then(word)
}

fn follows_call(address: u32) -> bool {
    read(address.wrapping_sub(4), &text())
        .is_some_and(|call| matches!(call & KIND_MASK, JAL_RA | JALR_RA))
}

/// How far above the stack pointer `ra` is after `code`, going by the last prologue that saves it.
fn saved_offset(code: Range<u32>) -> Option<u32> {
    let (mut frame_bytes, mut saved_at) = (0u32, None);
    let with_piece = |at| piece_called_at(at).unwrap_or(at..at + 4).step_by(4).rev();
    for address in code.step_by(4).rev().flat_map(with_piece) {
        let instruction = read(address, &text())?;
        if instruction == SAVE_RA_BELOW {
            return frame_bytes.checked_sub(4);
        } else if instruction & SAVE_MASK == SAVE_RA {
            saved_at = Some(instruction >> 25 << 5 | instruction >> 7 & 0x1F);
        } else if instruction & GROW_MASK == GROW_STACK {
            let step_bytes = (instruction as i32 >> 20).unsigned_abs();
            frame_bytes += step_bytes;
            // A store to any other place spills a value for which `ra` was borrowed.
            if saved_at.is_some_and(|offset| offset + 4 == step_bytes) {
                return Some(frame_bytes - 4);
            }
        }
    }
    None
}

/// Whether `pc` is in the function whose call returns to `return_address`, and it has no frame.
fn is_unsaved(return_address: u32, pc: u32) -> bool {
    called(return_address).is_some_and(|start| {
        pc.wrapping_sub(start) < SEARCH_BYTES && saved_offset(start..pc).is_none()
    })
}

/// Where the direct call before `return_address` goes.
fn called(return_address: u32) -> Option<u32> {
    const AUIPC_RA: u32 = 0x097;
    let at = return_address.checked_sub(4)?;
    let call = read(at, &text())?;
    if call & KIND_MASK == JAL_RA {
        return Some(jump_target(at, call));
    }
    let at = at.checked_sub(4)?;
    let upper = read(at, &text()).filter(|upper| upper & KIND_MASK == AUIPC_RA)?;
    Some(at.wrapping_add(upper & !KIND_MASK).wrapping_add_signed(call as i32 >> 20))
}
