//! Programs from conda-forge, for which Debian's are missing or too old.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{self, Run};
use crate::{install, workspace};

const CHANNEL: &str = "conda-forge";
const INSTALLER: &str = "tools/xtask/src/conda/install.py";

/// Makes `prefix` hold these packages and all that they depend on, unless it does already.
pub fn install(prefix: &Path, packages: &[&str]) -> Result<()> {
    create(prefix, packages, &[])
}

/// The same without their dependencies.
pub fn install_alone(prefix: &Path, packages: &[&str]) -> Result<()> {
    create(prefix, packages, &["--no-deps"])
}

fn create(prefix: &Path, packages: &[&str], options: &[&str]) -> Result<()> {
    let (stamp, wanted) = (prefix.join("installed.txt"), packages.join(" "));
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    let mut installer = installer()?;
    eprintln!("Installing {wanted} from {CHANNEL} in {}", prefix.display());
    if prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    installer.args(options).args(["--channel", CHANNEL, "--prefix"]).arg(prefix).args(packages);
    installer.run().with_context(|| format!("cannot install {wanted} from {CHANNEL}"))?;
    Ok(fs::write(stamp, wanted)?)
}

/// Whoever has micromamba may have told it of a mirror, so it comes first.
fn installer() -> Result<Command> {
    if let Some(micromamba) = command::find("micromamba") {
        let mut create = Command::new(micromamba);
        create.args(["create", "--yes", "--quiet", "--override-channels"]);
        return Ok(create);
    }
    let mut python = Command::new(install::python_tools()?.join("python"));
    python.arg(workspace::root().join(INSTALLER));
    Ok(python)
}
