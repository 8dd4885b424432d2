//! Moving a file with `uenic send` and `uenic recv`, and checking what arrived.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::namespace::{NOBODY, Namespace, User};
use crate::command::Run;

/// Enough packets to measure a loss rate, and not a whole number of them.
pub const FILE_BYTES: usize = (8 << 20) + 1021;
/// The longest that any `uenic` process may run.
pub const LIMIT: Duration = Duration::from_secs(120);

/// A folder with the `uenic` command and a file to send, where `nobody` can reach them.
pub struct Stage {
    folder: TempDir,
    contents: Vec<u8>,
}

/// Where and how one side of a transfer runs.
pub struct Side<'a> {
    /// Where it runs.
    pub namespace: &'a Namespace,
    /// Who runs it.
    pub user: User,
    /// The address at which the other side reaches it.
    pub address: &'a str,
    /// The options that choose its device.
    pub device: &'a [&'a str],
}

impl Stage {
    /// Copies `uenic` in and makes the file.
    pub fn new(uenic: &Path) -> Result<Self> {
        let mut random = oorandom::Rand32::new(1);
        let words = std::iter::repeat_with(|| random.rand_u32().to_le_bytes());
        let contents = words.flatten().take(FILE_BYTES).collect();
        let stage = Self { folder: TempDir::with_prefix("uenic-net-")?, contents };
        fs::copy(uenic, stage.path("uenic")).with_context(|| uenic.display().to_string())?;
        fs::write(stage.path("sent"), &stage.contents)?;
        for (name, mode) in [(".", 0o755), ("uenic", 0o755), ("sent", 0o644)] {
            fs::set_permissions(stage.path(name), Permissions::from_mode(mode))?;
        }
        Ok(stage)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A new, empty folder that `user` can write in.
    pub fn scratch(&self, user: User) -> Result<TempDir> {
        let scratch = TempDir::new_in(&self.folder)?;
        if let User::Nobody = user {
            chown(&scratch, Some(NOBODY), Some(NOBODY))?;
        }
        Ok(scratch)
    }

    /// The `uenic` command, whatever device the caller's environment names.
    pub fn uenic(&self, namespace: &Namespace, user: User) -> Command {
        let mut uenic = namespace.command(user, self.path("uenic"));
        uenic.current_dir(&self.folder).env_remove("UENIC_DEVICE");
        uenic
    }

    /// Moves the file. Both sides must succeed, and the copy must be exact.
    pub fn transfer(&self, from: &Side, to: &Side, transport: &str) -> Result<()> {
        let uenic = |side: &Side, verb: &str| {
            let mut uenic = self.uenic(side.namespace, side.user);
            uenic.args([verb, "--transport", transport]).args(side.device);
            uenic
        };
        let scratch = self.scratch(to.user)?;
        let copy = scratch.path().join("received");

        let mut receiver = uenic(to, "recv").arg(&copy).start(LIMIT)?;
        receiver.wait_for("listening")?;
        let mut sender = uenic(from, "send").arg(self.path("sent")).arg(to.address).start(LIMIT)?;
        if let Err(error) = sender.finish() {
            eprintln!("The receiver printed:\n{}", receiver.output()?);
            return Err(error);
        }
        receiver.finish()?;

        let received = fs::read(&copy).context("`recv` succeeded but left no file")?;
        let agreed = received.iter().zip(&self.contents).take_while(|(a, b)| a == b).count();
        ensure!(
            received == self.contents,
            "sent {FILE_BYTES} bytes and received {}, which differ from byte {agreed}",
            received.len()
        );
        Ok(())
    }
}
