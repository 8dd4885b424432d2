//! Reading and writing whole, small files.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::transfer::Destination;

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

/// A regular file is replaced whole or not at all. Returns whether it went to standard output.
pub fn write(path: &Path, bytes: &[u8]) -> Result<bool> {
    let write = || match Destination::prepare(path)? {
        Destination::Stdout(mut file) => file.write_all(bytes).map(|()| true),
        Destination::Device(mut file) => file.write_all(bytes).map(|()| false),
        Destination::Fifo(path) => fs::write(path, bytes).map(|()| false),
        Destination::Draft(mut draft) => {
            draft.file.write_all(bytes)?;
            draft.file.sync_all()?;
            draft.publish().map(|()| false)
        }
    };
    write().with_context(|| format!("could not write {}", path.display()))
}

/// Makes a file that appears whole, and never in place of another.
pub fn create(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let create = || -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        let mut draft = tempfile::Builder::new()
            .prefix(".uenic-")
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)?;
        draft.write_all(bytes)?;
        draft.as_file().sync_all()?;
        draft.persist_noclobber(path)?;
        Ok(())
    };
    create().with_context(|| format!("could not write {}", path.display()))
}
