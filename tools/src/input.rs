//! Reading a small file whole.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// `too_long` finishes the sentence "the file is ...", for one of more than `most_bytes`.
pub fn read(path: &Path, most_bytes: u64, too_long: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(most_bytes + 1).read_to_end(&mut bytes))
        .with_context(|| format!("could not read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= most_bytes, "{} is {too_long}", path.display());
    Ok(bytes)
}
