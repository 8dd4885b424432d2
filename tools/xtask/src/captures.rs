//! `cargo xtask captures`: `uenic decode` against packets that another implementation made.
//!
//! Beside each `NAME.pcap`, whose packets have no CRC, lies a `NAME.json`: a list with each frame's
//! `pds`, `ses` and `atomic` fields in hexadecimal, and its `bytes_left_over`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::command::Run;
use crate::workspace;

#[derive(clap::Args)]
pub struct Options {
    /// The folder with the captures and what they hold
    folder: PathBuf,
    /// Frames that must be reported as cut short, and match as far as they go
    #[arg(long, value_name = "NAME:FRAME", value_delimiter = ',')]
    malformed: Vec<String>,
}

#[derive(Deserialize)]
struct Frame<T> {
    frame: Option<u64>,
    pds: Option<BTreeMap<String, T>>,
    ses: Option<BTreeMap<String, T>>,
    atomic: Option<BTreeMap<String, T>>,
    bytes_left_over: Option<u64>,
    error: Option<String>,
    partial: Option<Box<Self>>,
}

pub fn run(options: &Options) -> Result<()> {
    let folder = &options.folder;
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut lists = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    lists.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    lists.sort();
    ensure!(!lists.is_empty(), "{} has no NAME.json", folder.display());
    let uenic = workspace::build_uenic()?;
    lists.iter().try_for_each(|list| check_capture(&uenic, list, &options.malformed))
}

fn check_capture(uenic: &Path, list: &Path, malformed: &[String]) -> Result<()> {
    let name = list.file_stem().unwrap_or_default().to_string_lossy();
    let expected: Vec<Frame<String>> = serde_json::from_slice(&fs::read(list)?)?;
    let capture = list.with_extension("pcap");
    let lines = Command::new(uenic).args(["decode", "--json", "--no-crc"]).arg(capture).read()?;
    let (frames, count) = (expected.len(), lines.lines().count());
    ensure!(count == frames, "{name} has {frames} frames, but {count} were decoded");
    let mut fields = 0;
    for (number, (line, expected)) in (1..).zip(lines.lines().zip(&expected)) {
        let frame = format!("{name}:{number}");
        fields += check_frame(&serde_json::from_str(line)?, expected, malformed.contains(&frame))
            .with_context(|| format!("{frame} was decoded as {line}"))?;
    }
    println!("{name}: {fields} fields of {frames} frames match");
    Ok(())
}

/// Returns how many fields were compared.
fn check_frame(
    decoded: &Frame<u128>,
    expected: &Frame<String>,
    is_malformed: bool,
) -> Result<usize> {
    ensure!(decoded.frame == expected.frame, "its number is wrong");
    ensure!(decoded.error.is_some() == is_malformed, "it should have an error only if malformed");
    let decoded = decoded.partial.as_deref().unwrap_or(decoded);
    ensure!(is_malformed || decoded.bytes_left_over == expected.bytes_left_over, "wrong length");
    let headers = [
        (&decoded.pds, &expected.pds),
        (&decoded.ses, &expected.ses),
        (&decoded.atomic, &expected.atomic),
    ];
    let mut compared = 0;
    for (decoded, expected) in headers {
        let (decoded, expected) = decoded.as_ref().zip(expected.as_ref()).context("no header")?;
        let is_whole = decoded.keys().eq(expected.keys());
        ensure!(is_whole || is_malformed, "its fields should be {:?}", expected.keys());
        for (name, text) in expected {
            let Some(&value) = decoded.get(name) else { continue };
            ensure!(format!("{value:#x}") == *text, "{name} should be {text}");
            compared += 1;
        }
        // After a header of another size than was meant, nothing is in its place.
        if !is_whole {
            break;
        }
    }
    ensure!(compared > 0, "no field was decoded");
    Ok(compared)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_missing_or_extra_field_and_an_unexpected_error_each_fail() {
        let frame =
            |pds: &str| format!(r#"{{"frame":1,"pds":{{{pds}}},"ses":{{}},"atomic":{{}}}}"#);
        let expected = serde_json::from_str(&frame(r#""a":"0x1","b":"0x10""#)).unwrap();
        let passes = |line: &str, is_malformed| {
            check_frame(&serde_json::from_str(line).unwrap(), &expected, is_malformed).is_ok()
        };
        let whole = frame(r#""a":1,"b":16"#);
        assert!(passes(&whole, false) && !passes(&whole, true));
        for pds in [r#""a":1,"b":10"#, r#""a":1"#, r#""a":1,"b":16,"c":0"#] {
            assert!(!passes(&frame(pds), false), "{pds}");
        }
        let cut = |pds| format!(r#"{{"frame":1,"error":"cut","partial":{}}}"#, frame(pds));
        assert!(passes(&cut(r#""a":1"#), true) && !passes(&cut(r#""a":1"#), false));
        assert!(!passes(&cut(r#""a":2"#), true) && !passes(&cut(""), true));
    }
}
