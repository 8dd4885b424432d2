//! Reading small files, and making new ones.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Room for an ELF file with its debug information.
const LARGEST_BYTES: u64 = 64 << 20;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("could not read {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= LARGEST_BYTES,
        "{} is too large to be an image, a program or a key; nothing was written",
        path.display()
    );
    Ok(bytes)
}

/// Makes a file that appears whole, and never in place of another.
pub fn create(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let create = || -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        let mut draft = tempfile::Builder::new()
            .prefix(".uenic-")
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)
            // Its own message names the temporary file.
            .map_err(|error| error.kind())?;
        draft.write_all(bytes)?;
        draft.as_file().sync_all()?;
        draft.persist_noclobber(path)?;
        Ok(())
    };
    create().with_context(|| format!("could not write {}", path.display()))
}
