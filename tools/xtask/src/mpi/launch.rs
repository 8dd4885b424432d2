//! The command lines that put each MPI on the provider, and the proof that they did.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::expect;
use super::stage::{LIMIT, Stage};
use crate::net::namespace::Namespace;

/// Makes the provider print the name of each device that it opens.
pub const SAY_WHAT_OPENS: [(&str, &str); 2] = [("FI_LOG_LEVEL", "trace"), ("FI_LOG_PROV", "uenic")];

#[derive(Clone, Copy, PartialEq)]
pub enum Mpi {
    /// Tagged messages, which the provider matches.
    OpenMpiMtl,
    /// Plain messages, reads, writes and atomics.
    OpenMpiBtl,
    Mpich,
}

impl fmt::Display for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OpenMpiMtl => "Open MPI's MTL",
            Self::OpenMpiBtl => "Open MPI's BTL",
            Self::Mpich => "MPICH",
        })
    }
}

pub struct Job<'a> {
    stage: &'a Stage,
    mpi: Mpi,
    pub ranks: usize,
    variables: Vec<(&'a str, &'a str)>,
    is_on_two_cores: bool,
}

impl<'a> Job<'a> {
    pub fn new(stage: &'a Stage, mpi: Mpi, ranks: usize) -> Self {
        Self { stage, mpi, ranks, variables: SAY_WHAT_OPENS.into(), is_on_two_cores: false }
    }

    pub fn with(mut self, variable: &'a str, value: &'a str) -> Self {
        self.variables.push((variable, value));
        self
    }

    pub fn on_two_cores(self) -> Self {
        Self { is_on_two_cores: true, ..self }
    }

    /// The program of `ranks/`, as built for this MPI.
    pub fn program(&self) -> PathBuf {
        match self.mpi {
            Mpi::Mpich => self.stage.mpich_program(),
            _ => self.stage.open_mpi_program(),
        }
    }

    /// The launcher, to which the program is still to be added.
    pub fn on_one_host(&self, namespace: &Namespace) -> Command {
        let mut command = self.stage.command(namespace, "taskset");
        command.args(["--cpu-list", &self.cores()]).envs(self.variables.iter().copied());
        // The launcher gives up first, so that it ends its ranks.
        let timeout = (LIMIT.as_secs() - 10).to_string();
        let settings = match self.mpi {
            Mpi::OpenMpiMtl => "pml=cm mtl=ofi btl=self osc=pt2pt mtl_ofi_provider_include=uenic",
            Mpi::OpenMpiBtl => {
                "pml=ob1 btl=self,ofi btl_ofi_mode=2 osc=rdma btl_ofi_provider_include=uenic"
            }
            Mpi::Mpich => {
                command.env("FI_PROVIDER", "uenic").env("MPIR_CVAR_CH4_NETMOD", "ofi");
                command.env("MPIR_CVAR_NOLOCAL", "1").env("MPIR_CVAR_DEBUG_SUMMARY", "1");
                command.env("MPIEXEC_TIMEOUT", timeout).arg(self.stage.mpich().join("bin/mpiexec"));
                command.args(["-n", &self.ranks.to_string()]);
                return command;
            }
        };
        command.args(["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"]);
        command.args(["--bind-to", "none", "--timeout", &timeout, "-np", &self.ranks.to_string()]);
        for setting in settings.split(' ').chain(["opal_common_ofi_verbose=1"]) {
            command.arg("--mca").args(setting.split('='));
        }
        command
    }

    /// The same with the ranks dealt out over `hosts`, which `agent` reaches as ssh would. It passes
    /// the environment on.
    pub fn across(
        &self,
        launcher: &Namespace,
        own_address: &str,
        hosts: &[&str],
        agent: &Path,
    ) -> Command {
        let mut command = self.on_one_host(launcher);
        if self.mpi == Mpi::Mpich {
            command.args(["-localhost", own_address, "-launcher", "rsh", "-launcher-exec"]);
            command.arg(agent).arg("-hosts");
        } else {
            command.args(["--map-by", "node", "--mca", "plm_rsh_no_tree_spawn", "1"]);
            command.args(["--mca", "plm_rsh_agent"]).arg(agent).arg("--host");
        }
        command.arg(hosts.join(","));
        command
    }

    fn cores(&self) -> String {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        let count = if self.is_on_two_cores { 2 } else { usize::MAX };
        cores.take(count).map(|core| core.to_string()).collect::<Vec<_>>().join(",")
    }

    /// Both the MPI and the provider must say that every rank used it.
    pub fn check_provider(&self, output: &str) -> Result<()> {
        let opened = output.matches(" opened ").count();
        ensure!(opened >= self.ranks, "only {opened} ranks opened a device:\n{output}");
        match self.mpi {
            Mpi::OpenMpiMtl => expect(output, "mtl:ofi:prov: uenic"),
            // It names only the providers that it passes over.
            Mpi::OpenMpiBtl => expect(output, "\"tcp;ofi_rxm\" not in include list"),
            Mpi::Mpich => expect(output, "provider: uenic"),
        }
    }

    pub fn check_parts(&self, output: &str, parts: &[&str]) -> Result<()> {
        for part in parts {
            expect(output, &format!("{part} passed on {} ranks", self.ranks))?;
        }
        self.check_provider(output)
    }
}
