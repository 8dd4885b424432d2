//! The files that outlast a broker: JSON with a version, replaced atomically.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::control::place::{ROOT, own_uid};
use crate::{Error, Result, files};

/// Rises with any change that an older broker would misread.
const VERSION: u64 = 1;
const LONGEST_FILE_BYTES: u64 = 64 << 20;
const WRITABLE_BY_GROUP_OR_OTHERS: u32 = 0o022;

#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents<T> {
    version: u64,
    state: T,
}

pub(crate) struct Store(pub(crate) PathBuf);

impl Store {
    fn unusable(&self, cause: String, remedy: &str) -> Error {
        Error::Unavailable { device: self.0.display().to_string(), cause, remedy: remedy.into() }
    }

    pub(super) fn damaged(&self, place: &str) -> Error {
        let cause = format!("the broker's state is damaged {place}");
        self.unusable(cause, "it was left as it is; restore it, or move it away to start anew")
    }

    /// Keeps other brokers from changing the file until the result is dropped.
    pub(crate) fn lock(&self) -> Result<File> {
        let path = self.0.with_added_extension("lock");
        let open = || {
            fs::create_dir_all(files::folder_of(&self.0))?;
            OpenOptions::new().append(true).create(true).mode(0o600).open(&path)
        };
        let file = open().map_err(Error::os(format!("make {}", path.display())))?;
        // A broker must not wait for ever on another that is stopped.
        for _ in 0..100 {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(fs::TryLockError::WouldBlock) => {
                    std::thread::sleep(crate::control::RETRY_PAUSE)
                }
                Err(error) => return Err(Error::os(format!("lock {}", path.display()))(error)),
            }
        }
        Err(Error::InUse {
            device: self.0.display().to_string(),
            cause: "another broker has this file".into(),
            remedy: "stop that one, or give this one a state file of its own".into(),
        })
    }

    /// The default if there is no file.
    pub(crate) fn load<T: DeserializeOwned + Default>(&self) -> Result<T> {
        let mut bytes = Vec::new();
        let read = |file: File| {
            (&file).take(LONGEST_FILE_BYTES).read_to_end(&mut bytes).and_then(|_| file.metadata())
        };
        let file = match File::open(&self.0).and_then(read) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(T::default()),
            read => read.map_err(Error::os(format!("read {}", self.0.display())))?,
        };
        let is_ours = [ROOT, own_uid()].contains(&file.uid());
        if !is_ours || file.mode() & WRITABLE_BY_GROUP_OR_OTHERS != 0 {
            let remedy = "check what it holds, then chown it to the broker's user, with mode 0600";
            return Err(self.unusable("another user can write to this file".into(), remedy));
        }
        self.decode(&bytes)
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        // Not serde's own text, which can quote a key.
        let damaged = |error: serde_json::Error| {
            let (line, column) = (error.line(), error.column());
            self.damaged(&format!("at line {line}, column {column}"))
        };
        let Versioned { version } = serde_json::from_slice(bytes).map_err(damaged)?;
        if version != VERSION {
            return Err(self.unusable(
                format!("its format has version {version}, and this uenic reads version {VERSION}"),
                "it was left as it is; use the uenic that wrote it, or move it away to start anew",
            ));
        }
        serde_json::from_slice(bytes).map(|Contents { state, .. }| state).map_err(damaged)
    }

    /// A crash leaves the old contents or the new. The caller holds the [lock](Self::lock).
    pub(crate) fn save(&self, state: &impl Serialize) -> Result<()> {
        encode(state)
            .and_then(|bytes| files::replace(&self.0, &bytes, 0o600))
            .map_err(Error::os(format!("write {}", self.0.display())))
    }
}

pub(super) fn encode(state: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec_pretty(&Contents { version: VERSION, state })?;
    bytes.push(b'\n');
    if bytes.len() as u64 > LONGEST_FILE_BYTES {
        return Err(ErrorKind::FileTooLarge.into());
    }
    Ok(bytes)
}
