//! A linked program, and the bytes of it that the core runs.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use elf::ElfBytes;
use elf::abi::PT_LOAD;
use elf::endian::LittleEndian;
use uenic_firmware_iface::image::{PROGRAM_MAGIC, ProgramHeader};
use zerocopy::FromBytes;

/// An ELF file whose loaded bytes lie in it just as they do in memory.
pub struct Program {
    pub elf: Vec<u8>,
    loaded: Range<usize>,
}

impl Program {
    /// Reads the file, which must be linked for `address`.
    pub fn read(path: &Path, address: u32) -> Result<Self> {
        let name = path.display();
        let elf = fs::read(path).with_context(|| format!("cannot read {name}"))?;
        let parsed = ElfBytes::<LittleEndian>::minimal_parse(&elf)?;
        let segments = parsed.segments().into_iter().flatten();
        let mut loaded = None;
        for segment in segments.filter(|segment| segment.p_type == PT_LOAD) {
            let place = segment.p_paddr.checked_sub(address.into());
            let place = place.with_context(|| format!("{name} starts before {address:#x}"))?;
            if segment.p_filesz > 0 {
                let (start, end) = loaded.get_or_insert((segment.p_offset, 0));
                ensure!(segment.p_offset == *start + place, "{name} is not in one piece");
                *end = segment.p_offset + segment.p_filesz;
            }
        }
        let (start, end) = loaded.with_context(|| format!("{name} has no code"))?;
        Ok(Self { elf, loaded: start as usize..end as usize })
    }

    /// What is loaded.
    pub fn binary(&self) -> &[u8] {
        &self.elf[self.loaded.clone()]
    }

    /// Fills in the header, in the ELF file too. So one compilation serves every board.
    pub fn stamp(&mut self, board: u32, version: u32) -> Result<()> {
        let (header, _) = ProgramHeader::mut_from_prefix(&mut self.elf[self.loaded.clone()])
            .map_err(|_| anyhow!("the program is shorter than its header"))?;
        ensure!(header.magic == PROGRAM_MAGIC, "the program does not start with its header");
        header.board.set(board);
        header.version.set(version);
        Ok(())
    }
}
