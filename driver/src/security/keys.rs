//! A job's keys, and the text of a key file. No error here quotes what it read.

use std::fmt::{self, Write};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use uenic_tss::{KEY_BYTES, Key, KeySet};
use zeroize::Zeroizing;

use crate::{Error, Result};

/// That of a file with no `version` line, too.
const VERSION: u8 = 1;
const LONGEST_FILE_BYTES: usize = 4096;
const BYTE_ORDER_MARK: char = '\u{FEFF}';
const FORMS: &str = "a key file holds 64 hexadecimal digits, 32 raw bytes, or the lines key0=HEX, key1=HEX and send=0 or 1; `openssl rand -hex 32` makes a key";

/// The keys of a job's secure domain: one, or two while the job changes from one to the other.
///
/// `Debug` shows none of them. `Serialize` does, so that a broker can be given them and keep them.
///
/// ```
/// # use std::time::Duration;
/// # use uenic::*;
/// # let device = Device::open("udp:127.0.0.1:0")?;
/// # let digits = "5a".repeat(32);
/// // `digits` is what `openssl rand -hex 32` printed. Every host of the job needs the same.
/// device.set_keys(&JobKeys::parse(digits)?)?;
/// # Ok::<(), uenic::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct JobKeys(pub(super) KeySet);

impl JobKeys {
    /// From a key file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let (path, limit) = (path.as_ref(), LONGEST_FILE_BYTES + 1);
        let mut bytes = Zeroizing::new(Vec::with_capacity(2 * limit));
        File::open(path)
            .and_then(|file| file.take(limit as u64).read_to_end(&mut bytes))
            .map_err(Error::os(format!("read the key file {}", shown(path))))?;
        parse(&bytes)
            .map_err(|fault| Error::InvalidArgument(format!("{}: {fault}; {FORMS}", shown(path))))
    }

    /// From what a key file holds: 64 hexadecimal digits or 32 raw bytes, which are key 0, or lines
    /// that give `key0=HEX`, `key1=HEX`, and with both `send=0` or `send=1`. A line
    /// `version=1` may name this format.
    pub fn parse(contents: impl AsRef<[u8]>) -> Result<Self> {
        parse(contents.as_ref())
            .map_err(|fault| Error::InvalidArgument(format!("{fault}; {FORMS}")))
    }

    fn to_text(&self) -> Zeroizing<String> {
        // Large enough never to move, which would leave a copy behind.
        let mut text = Zeroizing::new(String::with_capacity(8 * KEY_BYTES));
        let _ = writeln!(text, "send={}", u8::from(self.0.sends_second));
        for (number, key) in self.0.keys.iter().enumerate() {
            let Some(key) = key else { continue };
            let _ = write!(text, "key{number}=");
            let _ = key.expose().iter().try_for_each(|byte| write!(text, "{byte:02x}"));
            text.push('\n');
        }
        text
    }
}

/// A key that was given in place of its file's name is not repeated.
fn shown(path: &Path) -> String {
    let name = path.display().to_string();
    if from_hex(&name).is_ok() { "(whose name looks like a key)".into() } else { name }
}

fn parse(bytes: &[u8]) -> Result<JobKeys, String> {
    if bytes.len() > LONGEST_FILE_BYTES {
        return Err(format!("it has more than {LONGEST_FILE_BYTES} bytes"));
    }
    // Half a key in digits, or a password, is not taken for raw bytes.
    let is_typed = bytes.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    let set = match (bytes.try_into(), str::from_utf8(bytes)) {
        (Ok(raw), _) if !is_typed => {
            KeySet { keys: [Some(Key::new(raw)), None], sends_second: false }
        }
        (_, Ok(text)) => parse_lines(text.trim_start_matches(BYTE_ORDER_MARK))?,
        _ => return Err(format!("it has {} bytes, and is not UTF-8 text", bytes.len())),
    };
    if set.keys.iter().flatten().any(|key| key.expose() == &[0; KEY_BYTES]) {
        return Err("a key is all zeros".into());
    }
    // Each key has a replay window of its own.
    if set.keys[0] == set.keys[1] {
        return Err("key0 and key1 are the same".into());
    }
    Ok(JobKeys(set))
}

fn parse_lines(text: &str) -> Result<KeySet, String> {
    let (mut keys, mut sends_second) = ([None, None], None);
    let lines = text.lines().flat_map(|line| line.split('\r'));
    let lines = lines.map(|line| line.split('#').next().unwrap_or_default().trim());
    // First, since no other line of a newer file need make sense.
    if let Some(version) = lines.clone().filter_map(version_in).find(|&it| it != VERSION) {
        return Err(format!("it has version {version}, and this uenic reads version {VERSION}"));
    }
    for (line, number) in lines.zip(1..) {
        if !line.is_empty() && version_in(line).is_none() {
            take_line(line, &mut keys, &mut sends_second)
                .map_err(|fault| format!("line {number} {fault}"))?;
        }
    }
    let sends_second = match (&keys, sends_second) {
        ([None, None], _) => return Err("it holds no key".into()),
        ([Some(_), Some(_)], None) => return Err("it holds two keys, but no `send` line".into()),
        (_, Some(second)) if keys[usize::from(second)].is_none() => {
            return Err(format!("`send` names key{}, which it lacks", u8::from(second)));
        }
        ([first, _], chosen) => chosen.unwrap_or(first.is_none()),
    };
    Ok(KeySet { keys, sends_second })
}

fn version_in(line: &str) -> Option<u8> {
    let (name, value) = line.split_once('=')?;
    value.trim().parse().ok().filter(|_| name.trim().eq_ignore_ascii_case("version"))
}

fn take_line(
    line: &str,
    keys: &mut [Option<Key>; 2],
    sends_second: &mut Option<bool>,
) -> Result<(), String> {
    let (name, value) = line.split_once('=').unwrap_or(("key0", line));
    let is = |word| name.trim().eq_ignore_ascii_case(word);
    let is_repeated = match value.trim() {
        digits if is("key0") => keys[0].replace(from_hex(digits)?).is_some(),
        digits if is("key1") => keys[1].replace(from_hex(digits)?).is_some(),
        number @ ("0" | "1") if is("send") => sends_second.replace(number == "1").is_some(),
        _ if is("send") => return Err("gives `send` neither 0 nor 1".into()),
        _ => return Err("sets none of key0, key1 and send".into()),
    };
    if is_repeated { Err("sets what an earlier line has set".into()) } else { Ok(()) }
}

fn from_hex(text: &str) -> Result<Key, String> {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
    let mut bytes = Zeroizing::new([0; KEY_BYTES]);
    for (at, digit) in digits.chars().enumerate() {
        let value = digit.to_digit(16).ok_or("has a character that is no hexadecimal digit")?;
        if let Some(byte) = bytes.get_mut(at / 2) {
            *byte = *byte << 4 | value as u8;
        }
    }
    if digits.len() != 2 * KEY_BYTES {
        return Err(format!("has {} digits, not {}", digits.len(), 2 * KEY_BYTES));
    }
    Ok(Key::new(&bytes))
}

impl fmt::Debug for JobKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JobKeys(secret)")
    }
}

impl Serialize for JobKeys {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_text())
    }
}

impl<'de> Deserialize<'de> for JobKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Zeroizing::new(String::deserialize(deserializer)?);
        parse(text.as_bytes()).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "34448a064292601b11a0978f56a2d34cf3fc35ede1a6bc04f8db3e5243a2b0ca";
    const NEW: &str = "151b4ddb30112971ddeff3213000ee74d8f18aac2135601f1e5215e505fed449";

    #[test]
    fn every_spelling_of_one_key_reads_the_same() {
        let keys = JobKeys::parse(OLD).unwrap();
        let raw = keys.0.keys[0].as_ref().unwrap().expose();
        assert_eq!((raw[0], raw[31], &keys.0.keys[1]), (0x34, 0xCA, &None));
        assert_eq!(JobKeys::parse(raw).unwrap(), keys);
        for text in [
            format!("{OLD}\n"),
            format!("\u{FEFF}0x{}\r\n\r\n", OLD.to_uppercase()),
            format!("# ours\r\n  KEY0 =\t{OLD} # since May\r\nSend = 0"),
            format!("send=0\rkey0={OLD}\r"),
        ] {
            assert_eq!(JobKeys::parse(&text).unwrap(), keys, "{text:?}");
        }
    }

    #[test]
    fn keys_outlast_serializing_and_are_never_printed() {
        for (text, sends_second) in [
            (format!("key1={NEW}"), true),
            (format!("key0={OLD}\nkey1={NEW}\nsend=0"), false),
            (format!("key0={OLD}\nkey1={NEW}\nsend=1"), true),
        ] {
            let keys = JobKeys::parse(text).unwrap();
            assert_eq!(keys.0.sends_second, sends_second);
            let json = serde_json::to_string(&keys).unwrap();
            assert_eq!(serde_json::from_str::<JobKeys>(&json).unwrap(), keys);
            assert_eq!(format!("{keys:#?}"), "JobKeys(secret)");
        }
    }

    #[test]
    fn a_wrong_file_is_refused_by_its_line_without_being_quoted() {
        for (text, fault) in [
            (String::new(), "it holds no key"),
            (OLD[..32].into(), "line 1 has 32 digits, not 64"),
            (format!("\r\n{OLD}0"), "line 2 has 65 digits"),
            (format!("{}é", &OLD[..62]), "line 1 has a character that is no hex"),
            (format!("{OLD}\n{NEW}"), "line 2 sets what an earlier line has set"),
            (format!("{OLD}=1"), "line 1 sets none of"),
            (format!("{OLD}\nsend={NEW}"), "line 2 gives `send` neither"),
            (format!("{OLD}\nsend=1"), "`send` names key1, which it lacks"),
            (format!("key0={OLD}\nkey1={NEW}"), "no `send` line"),
            (format!("key0={OLD}\nkey1={OLD}\nsend=0"), "are the same"),
            ("\0".repeat(KEY_BYTES), "all zeros"),
            (OLD.repeat(100), "more than 4096 bytes"),
        ] {
            let error = JobKeys::parse(&text).unwrap_err().to_string();
            assert!(error.contains(fault), "{text:?}: {error}");
            assert!(!error.contains(&OLD[..8]) && !error.contains(&NEW[..8]), "{error}");
        }
        let error = JobKeys::read(OLD).unwrap_err().to_string();
        assert!(error.contains("looks like a key") && !error.contains(OLD), "{error}");
        assert!(JobKeys::read("/dev/zero").unwrap_err().to_string().contains("more than"));
    }
}
