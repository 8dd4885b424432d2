//! A linked program, and the bytes of it that the core runs.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use elf::ElfBytes;
use elf::abi::{PT_LOAD, STT_FUNC};
use elf::endian::LittleEndian;
use uenic_firmware_iface::image::{PROGRAM_MAGIC, ProgramHeader};
use zerocopy::FromBytes;

use super::stack;

/// An ELF file whose loaded bytes lie in it just as they do in memory.
pub struct Program {
    pub elf: Vec<u8>,
    loaded: Range<usize>,
    address: u32,
}

/// One of a program's functions.
pub struct Function {
    pub name: String,
    pub address: u32,
    pub code: Vec<u32>,
}

impl Function {
    pub fn holds(&self, address: u32) -> bool {
        (address.wrapping_sub(self.address) as usize) < size_of_val(&*self.code)
    }
}

/// A symbol's path, without its hash.
pub fn demangled(symbol: &str) -> String {
    format!("{:#}", rustc_demangle::demangle(symbol))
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
        Ok(Self { elf, loaded: start as usize..end as usize, address })
    }

    /// What is loaded.
    pub fn binary(&self) -> &[u8] {
        &self.elf[self.loaded.clone()]
    }

    /// All that have a symbol.
    pub fn functions(&self) -> Result<Vec<Function>> {
        let parsed = ElfBytes::<LittleEndian>::minimal_parse(&self.elf)?;
        let (symbols, names) = parsed.symbol_table()?.context("the program has no symbols")?;
        let mut functions = Vec::new();
        for symbol in symbols.iter().filter(|symbol| symbol.st_symtype() == STT_FUNC) {
            let (name, address) = (names.get(symbol.st_name as usize)?, symbol.st_value as u32);
            let bytes = self.binary().get(address.wrapping_sub(self.address) as usize..);
            let bytes = bytes.and_then(|bytes| bytes.get(..symbol.st_size as usize));
            let (words, _) = bytes.with_context(|| format!("{name} is not loaded"))?.as_chunks();
            let code = words.iter().copied().map(u32::from_le_bytes).collect();
            functions.push(Function { name: demangled(name), address, code });
        }
        Ok(functions)
    }

    /// The size of its stack.
    pub fn stack_bytes(&self) -> Result<u64> {
        let parsed = ElfBytes::<LittleEndian>::minimal_parse(&self.elf)?;
        Ok(parsed.section_header_by_name(".stack")?.context("no stack")?.sh_size)
    }

    /// Fails unless the deepest chain of calls fits the stack. Returns how much that takes.
    pub fn check_stack(&self) -> Result<u32> {
        let room = self.stack_bytes()?;
        let chain = stack::deepest(&self.functions()?, self.address)?;
        ensure!(
            u64::from(chain.bytes()) <= room,
            "these calls take {} bytes of stack, and program.ld gives {room}:{}",
            chain.bytes(),
            chain.lines()
        );
        Ok(chain.bytes())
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
