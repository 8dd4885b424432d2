//! Everything that the group runs, built into one folder.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::command::Run;
use crate::net::namespace::{self, Namespace, User};
use crate::workspace::PROVIDER;
use crate::{conda, install, workspace};

/// For any one program.
pub const LIMIT: Duration = Duration::from_secs(180);

/// MPICH asks for the interface of libfabric 2, which Debian 12 lacks.
const CONDA_PACKAGES: [&str; 2] = ["mpich=5.0", "libfabric=2.6"];

pub struct Stage {
    folder: PathBuf,
    /// Who runs its programs.
    user: User,
}

/// Installs libfabric and both MPIs.
pub fn set_up() -> Result<()> {
    namespace::install_tools()?;
    install::programs(&[("cc", "gcc")])?;
    install::debian(&["libfabric-bin", "libfabric-dev", "openmpi-bin", "libopenmpi-dev", "hpcc"])?;
    conda::install(&Stage::in_target()?.mpich(), &CONDA_PACKAGES)
}

/// Builds it all, and returns the folder.
pub fn build() -> Result<PathBuf> {
    let stage = Stage::in_target()?;
    fs::create_dir_all(stage.with_simulator())?;
    link(&workspace::build_provider()?, &stage.folder.join(PROVIDER))?;
    link(&workspace::build_provider_with_simulator()?, &stage.with_simulator().join(PROVIDER))?;
    link(&workspace::build_uenic()?, &stage.uenic())?;

    compile("cc", "fabric", &stage.interface_tests())?.args(["-pthread", "-lfabric"]).run()?;
    compile("mpicc.openmpi", "ranks", &stage.open_mpi_program())?.run()?;
    // MPICH's own wrapper would call conda's compiler.
    let [include, lib] = ["include", "lib"].map(|name| stage.mpich().join(name));
    let mut for_mpich = compile("cc", "ranks", &stage.mpich_program())?;
    for_mpich.arg("-isystem").arg(include).arg("-L").arg(&lib);
    for_mpich.args(["-lmpi", "-Xlinker", "-rpath", "-Xlinker"]).arg(lib).run()?;
    Ok(stage.folder)
}

pub(super) fn link(original: &Path, link: &Path) -> Result<()> {
    if link.is_symlink() {
        fs::remove_file(link)?;
    }
    Ok(symlink(original, link)?)
}

/// A compiler's command for the C files in one of this module's folders.
pub(super) fn compile(compiler: &str, folder: &str, program: &Path) -> Result<Command> {
    let mut sources =
        workspace::source_files(&workspace::root().join("tools/xtask/src/mpi").join(folder))?;
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
    sources.sort();
    let mut command = Command::new(compiler);
    command.args(["-g", "-O1", "-Wall", "-Wextra", "-Werror", "-o"]).arg(program).args(sources);
    Ok(command)
}

impl Stage {
    pub fn at(folder: &Path) -> Self {
        Self { folder: folder.into(), user: User::Root }
    }

    fn in_target() -> Result<Self> {
        Ok(Self::at(&workspace::target_dir()?.join("mpi")))
    }

    /// Gives a user, who may be unable to reach the workspace, copies of all but MPICH in a new `folder`.
    pub fn copy_for(&self, user: u32, folder: &Path) -> Result<Self> {
        fs::create_dir(folder)?;
        let copy = Self { folder: folder.into(), user: User::Id(user) };
        let provider = |stage: &Self| stage.folder.join(PROVIDER);
        for file in [provider, Self::interface_tests, Self::open_mpi_program] {
            fs::copy(file(self), file(&copy))?;
            chown(file(&copy), Some(user), Some(user))?;
        }
        chown(folder, Some(user), Some(user))?;
        Ok(copy)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn uenic(&self) -> PathBuf {
        self.folder.join("uenic")
    }

    /// Holds a provider that has the `sim` device, unlike the one that ships.
    pub fn with_simulator(&self) -> PathBuf {
        self.folder.join("with-simulator")
    }

    /// The conda environment.
    pub fn mpich(&self) -> PathBuf {
        self.folder.join("mpich")
    }

    pub fn interface_tests(&self) -> PathBuf {
        self.folder.join("fabric-tests")
    }

    pub fn open_mpi_program(&self) -> PathBuf {
        self.folder.join("ranks-open-mpi")
    }

    pub fn mpich_program(&self) -> PathBuf {
        self.folder.join("ranks-mpich")
    }

    /// A command that finds the provider, and none of the caller's settings for it.
    pub fn command(&self, namespace: &Namespace, program: impl AsRef<OsStr>) -> Command {
        let mut command = namespace.command(self.user, program);
        for (name, _) in std::env::vars_os() {
            if ["FI_", "UENIC_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command.env("FI_PROVIDER_PATH", self.folder());
        if let User::Id(_) = self.user {
            command
                .current_dir(self.folder())
                .env("HOME", self.folder())
                .env("TMPDIR", self.folder());
        }
        command
    }
}
