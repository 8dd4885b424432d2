//! Reading small files, and making new ones.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::input;

/// Room for an ELF file with its debug information.
const LARGEST_BYTES: u64 = 64 << 20;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    input::read(
        path,
        LARGEST_BYTES,
        "too large to be an image, a program or a key; nothing was written",
    )
}

/// Makes a file that appears whole, and never in place of another.
pub fn create(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let create = || -> io::Result<()> {
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        let mut draft = tempfile::Builder::new()
            .prefix(".uenic-")
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)
            // Its own message names the temporary file.
            .map_err(|error| fs::read_dir(folder).err().unwrap_or(error.kind().into()))?;
        draft.write_all(bytes)?;
        draft.as_file().sync_all()?;
        draft.persist_noclobber(path)?;
        Ok(())
    };
    create().with_context(|| format!("could not write {}", path.display()))
}
