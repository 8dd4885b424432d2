//! Unpacks Debian packages of another release into a folder, leaving the system as it is.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::command::Run;
use crate::install;

pub const SUITE: &str = "trixie";
/// The QEMU of the suite itself has no `vfio-user-pci`.
pub const BACKPORTS: &str = "trixie-backports";

/// An apt that has its own sources, lists and cache, and believes that nothing is installed.
pub struct Archive {
    folder: PathBuf,
}

impl Archive {
    /// Fetches the package lists into `folder`, which is empty.
    pub fn open(folder: &Path) -> Result<Self> {
        let mirror = system_mirror()?;
        let sources = [SUITE, BACKPORTS].map(|suite| format!("deb {mirror} {suite} main\n"));
        fs::write(folder.join("sources.list"), sources.concat())?;
        fs::write(folder.join("status"), "")?;
        for part in ["none", "lists/partial", "archives/partial"] {
            fs::create_dir_all(folder.join(part))?;
        }
        // The system's proxies and keys still apply. Its hooks would act on its own files.
        let here = folder.display();
        let settings = format!(
            r#"Dir::Etc::SourceList "{here}/sources.list";
               Dir::Etc::SourceParts "{here}/none";
               Dir::Etc::Preferences "{here}/status";
               Dir::Etc::PreferencesParts "{here}/none";
               Dir::State "{here}";
               Dir::State::status "{here}/status";
               Dir::Cache "{here}";
               APT::Default-Release "";
               Acquire::Languages "none";
               Acquire::Retries "3";
               #clear APT::Update;
               #clear Acquire::IndexTargets::deb::DEP-11;
            "#
        );
        fs::write(folder.join("apt.conf"), settings)?;
        let archive = Self { folder: folder.into() };
        archive.apt("apt-get").args(["-qq", "--error-on=any", "update"]).run()?;
        Ok(archive)
    }

    /// The package that a metapackage stands for.
    pub fn first_dependency(&self, package: &str) -> Result<String> {
        let relations = self.apt("apt-cache").args(["depends", package]).read()?;
        let first = relations.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(first.with_context(|| format!("{package} depends on nothing"))?.into())
    }

    /// Unpacks one package. Returns the folder that holds its files.
    pub fn unpack(&self, package: &str) -> Result<PathBuf> {
        // Under root, apt downloads as a user of its own, whom it has let write here.
        let downloads = self.folder.join("lists/partial");
        self.apt("apt-get").current_dir(&downloads).args(["-qq", "download", package]).run()?;
        self.unpack_all(&downloads, package)
    }

    /// Like [`unpack`](Self::unpack), from `suite` and with all that the package depends on.
    pub fn unpack_whole(&self, package: &str, suite: &str) -> Result<PathBuf> {
        self.apt("apt-get")
            .args(["-qq", "--download-only", "--no-install-recommends", "-t", suite])
            .args(["install", package])
            .stdout(Stdio::null())
            .run()?;
        self.unpack_all(&self.folder.join("archives"), package)
    }

    fn unpack_all(&self, downloads: &Path, name: &str) -> Result<PathBuf> {
        let files = self.folder.join(name);
        for entry in fs::read_dir(downloads)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "deb") {
                Command::new("dpkg-deb").arg("--extract").arg(&path).arg(&files).run()?;
                fs::remove_file(path)?;
            }
        }
        Ok(files)
    }

    fn apt(&self, program: &str) -> Command {
        let mut apt = Command::new(program);
        apt.env("LC_ALL", "C").arg("--config-file").arg(self.folder.join("apt.conf"));
        apt
    }
}

/// The address from which this system takes Debian's main archive.
pub fn system_mirror() -> Result<String> {
    const NO_MIRROR: &str = "the guest test needs a Debian host, with Debian among apt's sources";
    let look = || -> Result<Option<String>> {
        let mirrors = Command::new("apt-get")
            .args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian", "Component: main"])
            .read()
            .context(NO_MIRROR)?;
        Ok(mirrors.lines().next().map(String::from))
    };
    if let Some(mirror) = look()? {
        return Ok(mirror);
    }
    // apt knows whose a source is only once it has that source's lists.
    install::update_package_lists()?;
    look()?.context(NO_MIRROR)
}
