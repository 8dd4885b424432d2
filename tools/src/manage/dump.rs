//! The file that `health dump` writes: one JSON object, with the raw state and its decoding.

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use uenic::manage::{Health, Manager};
use uenic::update::hex;
use uenic_firmware_iface::retained;

use super::{health, log, registers};
use crate::{input, output};

const FORMAT: &str = "uenic-health-dump";
/// Rises when a reader of the old format would go wrong.
const VERSION: u64 = 1;
const LARGEST_DUMP_BYTES: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
pub struct Dump {
    format: String,
    version: u64,
    /// In seconds since 1970.
    taken_at: u64,
    pub device: String,
    pub owner: Value,
    /// The SHA-256 of the program inside the image that crashed, if that was still in flash.
    pub crashed_program: Option<String>,
    pub health: Health,
}

pub fn program_digest(program: &[u8]) -> String {
    hex(&Sha256::digest(program).into())
}

impl Dump {
    pub fn take(manager: &Manager, reads_flash: bool) -> Result<Self> {
        let health = manager.health()?;
        // The rest is worth having also while the flash is busy or broken.
        let crash = health.crash().filter(|_| reads_flash);
        let program = crash.and_then(|crash| manager.program_with(&crash.sha256).ok()?);
        Ok(Self {
            format: FORMAT.into(),
            version: VERSION,
            taken_at: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
            device: manager.name(),
            owner: health::owner(manager),
            crashed_program: program.as_deref().map(program_digest),
            health,
        })
    }

    /// Adds `report` and the decoded state, for readers who lack this tool. Returns whether it went
    /// to standard output.
    pub fn save(&self, path: &Path, report: &Value) -> Result<bool> {
        let mut whole = serde_json::to_value(self)?;
        let counters =
            |memory| Value::Object(output::fields(retained::saved_counters(memory).iter()));
        whole["report"] = report.clone();
        whole["events"] = log::events(&self.health).iter().map(log::Entry::json).collect();
        whole["saved_counters"] = self.health.retained().map(counters).into();
        whole["registers"] =
            self.health.is_card().then(|| registers::decode_all(&self.health)).into();
        output::write_file(path, (output::escape_json(&whole) + "\n").as_bytes())
    }

    pub fn load(path: &Path) -> Result<Self> {
        let text = input::read(path, LARGEST_DUMP_BYTES, "too large, so not a whole dump")?;
        Self::parse(&text, &path.display().to_string())
    }

    pub fn parse(text: &[u8], name: &str) -> Result<Self> {
        let not_a_dump = || format!("{name} is not a whole dump from `uenic health dump`");
        // An editor may have added a byte order mark.
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let whole: Value = serde_json::from_slice(text).with_context(not_a_dump)?;
        match whole["version"].as_u64().filter(|_| whole["format"] == FORMAT) {
            Some(VERSION) => serde_json::from_value(whole).with_context(not_a_dump),
            Some(other) => bail!(
                "{name} is a dump of version {other}, but this tool reads {VERSION}; use the tool that wrote it"
            ),
            None => bail!(not_a_dump()),
        }
    }
}
