//! From an address in the firmware to a function, a file and a line.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use uenic_boot::{Image, make};

use super::dump::program_digest;

/// Far more than a firmware's debug information.
const LARGEST_ELF_BYTES: u64 = 256 << 20;

pub struct Symbols {
    path: PathBuf,
    loader: addr2line::Loader,
    /// As it lies in an image.
    program: Vec<u8>,
}

pub struct Frame {
    address: u32,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Symbols {
    pub fn load(path: &Path) -> Result<Self> {
        let load = || {
            let file = path.metadata()?;
            ensure!(file.is_file() && file.len() <= LARGEST_ELF_BYTES, "it is not an ELF file");
            let program = crate::firmware::program_of_elf(&std::fs::read(path)?)?;
            let loader = addr2line::Loader::new(path).map_err(|error| anyhow!("{error}"))?;
            Ok(Self { path: path.into(), loader, program })
        };
        load().with_context(|| format!("could not read symbols from {}", path.display()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether this is the ELF of the image with that hash, whose program may be known too.
    /// An image's hash also covers choices that no ELF holds, so alone it can only say yes.
    pub fn is_of(&self, image_sha256: &[u8; 32], program_sha256: Option<&str>) -> Option<bool> {
        if let Some(expected) = program_sha256 {
            return Some(program_digest(&self.program) == expected);
        }
        let image = make::image(&self.program, &make::Options::default()).ok()?;
        (Image::parse(&image).ok()?.sha256 == *image_sha256).then_some(true)
    }

    /// The functions that `instruction` is in, innermost first: several, if it was inlined.
    pub fn frames(&self, address: u32, instruction: u32) -> Vec<Frame> {
        let mut frames = Vec::new();
        let mut found = self.loader.find_frames(instruction.into()).ok();
        while let Some(Ok(Some(frame))) = found.as_mut().map(|found| found.next()) {
            let function = frame.function.and_then(|name| Some(name.demangle().ok()?.into_owned()));
            let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
            frames.push(Frame { address, function, file: file.map(str::to_owned), line });
        }
        if frames.is_empty() {
            frames.push(Frame::unknown(address));
        }
        // Assembly, and a build without debug information, are only in the symbol table.
        if let Some((frame, symbol)) =
            frames.last_mut().zip(self.loader.find_symbol(instruction.into()))
        {
            let name = || addr2line::demangle_auto(symbol.into(), None).into_owned();
            frame.function.get_or_insert_with(name);
        }
        frames
    }
}

impl Frame {
    pub fn unknown(address: u32) -> Self {
        Self { address, function: None, file: None, line: None }
    }

    /// Whether it is in `core`, or is the panic handler.
    pub fn is_of_the_language(&self) -> bool {
        let function = self.function.as_deref().unwrap_or_default();
        function.trim_start_matches('<').starts_with("core::")
            || function.ends_with("rust_begin_unwind")
            || self.file.as_deref().is_some_and(|file| file.contains("library/core/"))
    }

    pub fn json(&self) -> Value {
        let Self { address, function, file, line } = self;
        json!({ "address": format!("{address:#010x}"), "function": function, "file": file, "line": line })
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#010x}", self.address)?;
        self.function.iter().try_for_each(|function| write!(f, " {function}"))?;
        self.file.iter().try_for_each(|file| write!(f, " at {file}"))?;
        self.line.iter().try_for_each(|line| write!(f, ":{line}"))
    }
}
