//! A card that stays powered between processes, in a directory.
//!
//! The process may be killed at any moment. The flash is written in place, a sector at a time, so
//! that is no worse than a loss of power. Every other file is replaced whole, by a rename.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use zerocopy::{FromBytes, IntoBytes};

use crate::card::{Card, NATIVE_BOOT_NS};
use crate::flash::Cells;
use crate::powered::{self, Essentials, Saved};
use crate::{CardId, CardSpec, FLASH_BYTES, Otp, World};

const LOCK: &str = ".lock";
/// Written first. It tells a card's files from others of the same names.
const FORMAT: &str = "uenic-card";
/// What that file holds, before [`VERSION`] and a newline.
const FORMAT_PREFIX: &str = "uenic simulated card, format ";
/// Covers every file here, the layout of `power.bin` included.
const VERSION: u32 = 1;
const FLASH: &str = "flash.bin";
const OTP: &str = "otp.bin";
const POWER: &str = "power.bin";
const CARD: CardId = CardId(0);
/// How much of the log and the counters a process that is killed can lose.
const SAVE_PERIOD_NS: u64 = 100_000_000;
/// The most of the time between two processes that is simulated, at a stretch. The rest is skipped.
const UNATTENDED_NS: u64 = 1_000_000_000;
/// Several times what a hung image takes to meet the watchdog.
const UNATTENDED_EVENTS: usize = 100_000;

/// Why a directory's card could not be opened.
#[derive(Debug, thiserror::Error)]
#[error("{cause}; {remedy}")]
pub struct DirectoryError {
    /// `ResourceBusy` if another process has the card.
    pub kind: ErrorKind,
    /// What is wrong.
    pub cause: String,
    /// What to do about it.
    pub remedy: String,
}

impl DirectoryError {
    fn new(kind: ErrorKind, cause: impl Into<String>, remedy: &str) -> Self {
        Self { kind, cause: cause.into(), remedy: remedy.into() }
    }

    fn of(action: &str, name: &str) -> impl FnOnce(io::Error) -> Self {
        move |error| {
            let remedy = "name a directory that you can write to, with 2 MiB free";
            Self::new(error.kind(), format!("could not {action} {name}: {error}"), remedy)
        }
    }
}

/// The directory, locked.
struct Files {
    path: PathBuf,
    lock: File,
}

impl Files {
    fn lock(path: &Path) -> Result<Self, DirectoryError> {
        let path =
            std::path::absolute(path).map_err(DirectoryError::of("find", "the directory"))?;
        fs::create_dir_all(&path).map_err(DirectoryError::of("make", "the directory"))?;
        let lock = open_file(&path.join(LOCK), OpenOptions::new().write(true).create(true))
            .map_err(DirectoryError::of("open", LOCK))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, lock }),
            Err(TryLockError::Error(error)) => Err(DirectoryError::of("lock", LOCK)(error)),
            Err(TryLockError::WouldBlock) => Err(DirectoryError::new(
                ErrorKind::ResourceBusy,
                "another process has the card",
                "wait for it to finish",
            )),
        }
    }

    /// `None` if there is no such file. One that is longer than the flash is cut just past that.
    fn read(&self, name: &str) -> Result<Option<Vec<u8>>, DirectoryError> {
        let mut bytes = Vec::new();
        match open_file(&self.path.join(name), OpenOptions::new().read(true))
            .and_then(|file| file.take(FLASH_BYTES as u64 + 1).read_to_end(&mut bytes))
        {
            Ok(_) => Ok(Some(bytes)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(DirectoryError::of("read", name)(error)),
        }
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> Result<(), DirectoryError> {
        let draft = self.path.join(format!(".{name}.new"));
        let write = || {
            let _ = fs::remove_file(&draft);
            let mut file = File::create_new(&draft)?;
            file.write_all(bytes)?;
            // Left empty by a crash of the machine, these two would keep the card from opening.
            if [FORMAT, OTP].contains(&name) {
                file.sync_data()?;
            }
            fs::rename(&draft, self.path.join(name))
        };
        write().map_err(DirectoryError::of("write", name))
    }

    fn check_format(&self) -> Result<(), DirectoryError> {
        let cause = match self.read(FORMAT)?.as_deref().map(version_in) {
            Some(Some(VERSION)) => return Ok(()),
            Some(Some(version)) if version > VERSION => {
                let cause = format!(
                    "its file {FORMAT} says that it is in format {version}, which is newer than \
                     this release's ({VERSION})"
                );
                let remedy = "nothing was changed; use the uenic release that made it";
                return Err(DirectoryError::new(ErrorKind::InvalidData, cause, remedy));
            }
            Some(_) => format!("its file {FORMAT} is damaged"),
            None => match [FLASH, OTP, POWER].iter().find(|name| self.path.join(name).exists()) {
                Some(name) => format!("it has a {name} but no {FORMAT}, so it holds no card"),
                None => {
                    return self.replace(FORMAT, format!("{FORMAT_PREFIX}{VERSION}\n").as_bytes());
                }
            },
        };
        Err(DirectoryError::new(ErrorKind::InvalidData, cause, "name a new directory"))
    }

    /// A part that is missing comes from the factory, and what the flash lacks is erased.
    fn spec(&self) -> Result<CardSpec, DirectoryError> {
        let (mut spec, flash, otp) = (CardSpec::default(), self.read(FLASH)?, self.read(OTP)?);
        let wrong_size = |name: &str, size: &str| {
            let remedy = "restore it, or remove it to get the factory's";
            DirectoryError::new(ErrorKind::InvalidData, format!("its {name} {size}"), remedy)
        };
        match &flash {
            Some(bytes) if bytes.len() > FLASH_BYTES => {
                return Err(wrong_size(FLASH, "is larger than the 1 MiB of a card's flash"));
            }
            Some(bytes) => spec.cells = Cells::holding(bytes),
            None => {}
        }
        match otp.as_deref().map(Otp::read_from_bytes) {
            Some(Ok(words)) => spec.otp = words,
            Some(Err(_)) => return Err(wrong_size(OTP, "does not have 256 bytes")),
            None => self.replace(OTP, spec.otp.as_bytes())?,
        }
        if flash.is_none_or(|bytes| bytes.len() < FLASH_BYTES) {
            self.replace(FLASH, &spec.flash())?;
        }
        Ok(spec)
    }
}

impl Drop for Files {
    /// A child that has been forked, and has not yet run its program, would hold the lock on.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

/// Only the first line counts, so that a later format may add more.
fn version_in(text: &[u8]) -> Option<u32> {
    str::from_utf8(text).ok()?.lines().next()?.strip_prefix(FORMAT_PREFIX)?.parse().ok()
}

/// Does not wait at a FIFO, and refuses all but a regular file.
fn open_file(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(libc::O_NONBLOCK).open(path)?;
    file.metadata()?.is_file().then_some(file).ok_or(io::Error::other("it is not a regular file"))
}

/// Keeps the files up with the card.
pub(crate) struct Directory {
    files: Files,
    flash: File,
    powered_at_unix_ns: u64,
    // As the files have them.
    cells: Cells,
    otp: Otp,
    essentials: Option<Essentials>,
    saved_ns: u64,
    has_failed: bool,
}

impl Directory {
    /// A card that cannot be saved loses its power, so that no change seems to last and does not.
    pub(crate) fn follow(&mut self, card: &mut Card, now_ns: u64) {
        if !self.has_failed
            && let Err(error) = self.save(card, now_ns)
        {
            self.has_failed = true;
            card.power_off();
            // The driver will see only all ones, which says nothing of the cause.
            let _ = writeln!(io::stderr(), "the card in {:?} is off: {error}", self.files.path);
        }
    }

    fn save(&mut self, card: &Card, now_ns: u64) -> Result<(), DirectoryError> {
        let (cells, mut has_changed) = (&card.hardware.flash.cells, false);
        for (offset, sector) in cells.written_since(&self.cells) {
            let written = self.flash.write_all_at(sector, offset as u64);
            written.map_err(DirectoryError::of("write", FLASH))?;
            has_changed = true;
        }
        if has_changed {
            self.cells = cells.clone();
        }
        if self.otp != card.hardware.otp {
            // Or a crash of the machine could keep a raised counter, and lose the image it is for.
            self.flash.sync_data().map_err(DirectoryError::of("write", FLASH))?;
            self.otp = card.hardware.otp;
            self.files.replace(OTP, self.otp.as_bytes())?;
        }
        let essentials = Some(Essentials::of(card));
        if essentials != self.essentials || now_ns >= self.saved_ns + SAVE_PERIOD_NS {
            self.files.replace(POWER, &powered::encode(card, now_ns, self.powered_at_unix_ns))?;
            (self.essentials, self.saved_ns) = (essentials, now_ns);
        }
        Ok(())
    }
}

impl World {
    /// A world of the one card that is kept in the directory `path`, which is made if it is missing.
    /// The card has stayed powered since the last such world, unless its `power.bin` is gone or
    /// damaged. One process has it at a time.
    pub fn kept_in(path: &Path, seed: u64) -> Result<Self, DirectoryError> {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self::kept_at(path, seed, since_epoch.as_nanos() as u64)
    }

    pub(crate) fn kept_at(path: &Path, seed: u64, unix_ns: u64) -> Result<Self, DirectoryError> {
        let files = Files::lock(path)?;
        files.check_format()?;
        let (spec, power) = (files.spec()?, files.read(POWER)?.unwrap_or_default());
        let flash = open_file(&files.path.join(FLASH), OpenOptions::new().write(true))
            .map_err(DirectoryError::of("open", FLASH))?;
        let mut world = Self::unpowered(seed, std::slice::from_ref(&spec));
        match Saved::decode(&power, spec.memory_bytes) {
            Some(saved) => world.resume(&saved, unix_ns.saturating_sub(saved.powered_at_unix_ns())),
            None => world.revive(CARD),
        }
        let mut directory = Directory {
            files,
            flash,
            powered_at_unix_ns: unix_ns.saturating_sub(world.now_ns()),
            cells: spec.cells,
            otp: spec.otp,
            essentials: None,
            saved_ns: 0,
            has_failed: false,
        };
        world.change(CARD, |card, now_ns, _| directory.save(card, now_ns))?;
        world.directory = Some(directory);
        Ok(world)
    }

    /// Lets the card do what it did while no process had it: crash, say, or end its trial.
    fn resume(&mut self, saved: &Saved<'_>, uptime_ns: u64) {
        self.skip_to(saved.uptime_ns());
        let deadline_ns = self.change(CARD, |card, now_ns, fabric| {
            saved.restore(card, now_ns, fabric);
            card.hardware.trial.deadline_ns
        });
        for until_ns in [deadline_ns.unwrap_or(0).min(uptime_ns), uptime_ns] {
            let limit_ns = until_ns.min(self.now_ns() + UNATTENDED_NS);
            std::iter::from_fn(|| self.step(limit_ns)).take(UNATTENDED_EVENTS).for_each(drop);
            self.skip_to(until_ns);
        }
        self.run_until(self.now_ns() + NATIVE_BOOT_NS);
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if let Some(directory) = &mut self.directory {
            directory.essentials = None;
            self.change(CARD, |card, now_ns, _| {
                card.hardware.flash.finish();
                card.reset(now_ns);
            });
        }
    }
}
