//! The bytes that an ELF file would put in the core's memory.

use anyhow::{Context, Result, ensure};
use object::LittleEndian;
use object::elf::{EM_RISCV, FileHeader32, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use uenic_boot::layout::SLOT_BYTES;
use uenic_regs::local::ram;

pub fn is_elf(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x7fELF")
}

/// From the start of memory to the end of the last segment, with zeros between segments.
pub fn program_of_elf(elf: &[u8]) -> Result<Vec<u8>> {
    let header = FileHeader32::<LittleEndian>::parse(elf)
        .ok()
        .filter(|header| header.is_little_endian() && header.e_machine(LittleEndian) == EM_RISCV)
        .context("it is no ELF file for 32-bit RISC-V; `cargo xtask firmware` builds one")?;
    let damaged = "the ELF file is truncated or corrupt; build it again";
    let (mut program, mut loaded_bytes) = (Vec::new(), 0);
    for segment in header.program_headers(LittleEndian, elf).ok().context(damaged)? {
        if segment.p_type(LittleEndian) != PT_LOAD || segment.p_filesz(LittleEndian) == 0 {
            continue;
        }
        let bytes = segment.data(LittleEndian, elf).ok().context(damaged)?;
        let address = segment.p_paddr(LittleEndian);
        let start = address.wrapping_sub(ram::ADDRESS) as usize;
        let end = start.saturating_add(bytes.len());
        ensure!(
            end <= SLOT_BYTES,
            "its segment of {} bytes at {address:#x} is outside the {SLOT_BYTES} bytes from {:#x} \
             that an image can fill; link it as `cargo xtask firmware` does",
            bytes.len(),
            ram::ADDRESS
        );
        program.resize(end.max(program.len()), 0);
        loaded_bytes += bytes.len();
        ensure!(loaded_bytes <= program.len(), "its segments overlap; {damaged}");
        program[start..end].copy_from_slice(bytes);
    }
    Ok(program)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each segment is the file's first four bytes.
    fn elf_with_segments_at(offsets: &[u32]) -> Vec<u8> {
        let count = offsets.len() as u32;
        let header =
            [0x464C_457F, 0x01_0101, 0, 0, 243 << 16 | 2, 1, 0, 52, 0, 0, 32 << 16 | 52, count, 0];
        let segments = offsets.iter().flat_map(|at| [1, 0, 0, ram::ADDRESS + at, 4, 4, 0, 0]);
        header.into_iter().chain(segments).flat_map(u32::to_le_bytes).collect()
    }

    #[test]
    fn segments_may_leave_gaps_but_not_pile_up_or_lie_outside() {
        let program = |offsets: &[u32]| program_of_elf(&elf_with_segments_at(offsets));
        assert_eq!(program(&[6, 0]).unwrap(), b"\x7fELF\0\0\x7fELF");
        assert!(program(&[0, 0]).unwrap_err().to_string().contains("overlap"));
        assert!(program(&[SLOT_BYTES as u32]).unwrap_err().to_string().contains("outside"));
    }
}
