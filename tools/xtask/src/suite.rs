//! `cargo xtask test`: the groups, and the summary that ends a run.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::command::Run;
use crate::{
    campaign, crates, firmware, guest, licences, lint, mpi, net, regs, rtl, sharing, workspace,
};

/// Tests that share their set-up.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Group {
    /// `cargo test`, and the driver built without its simulator
    Unit,
    /// One message of 4 GiB - 1 bytes (needs 5 GiB of memory)
    Longest,
    /// A few hundred seeds of the fault campaign pass, and it catches deliberate bugs
    Campaign,
    /// The generated register definitions and reference match their sources
    Regs,
    /// ruff, mypy and shellcheck on the scripts
    Lint,
    /// `cargo deny` accepts the licence and the source of every dependency
    Licences,
    /// The RISC-V image builds reproducibly, and passes the tests that need it
    Firmware,
    /// The RTL is lint-clean, and passes its benches and the driver's tests in Verilator
    Rtl,
    /// Files cross lossy links between network namespaces (needs root or sudo)
    Net,
    /// Brokers keep tenants of different users apart, and outlive them (needs root or sudo)
    Sharing,
    /// The libfabric provider, under its C tests, Open MPI and MPICH (needs root or sudo)
    Mpi,
    /// The driver and the provider under valgrind (needs root or sudo)
    Memcheck,
    /// The driver under Linux's vfio-pci, in a QEMU guest
    Guest,
    /// The crates install and work outside the checkout, from Git and from `cargo package`
    Install,
    /// The Debian package installs in a QEMU guest, and serves after a reboot (needs root or sudo)
    Deb,
}

impl Group {
    /// Installs all that [`run`](Self::run) needs besides Rust.
    fn set_up(self) -> Result<()> {
        match self {
            Self::Unit | Self::Longest | Self::Campaign | Self::Sharing => Ok(()),
            Self::Regs => regs::set_up(),
            Self::Lint => lint::set_up(),
            Self::Licences => licences::cargo_deny().map(drop),
            Self::Firmware => firmware::set_up_tests(),
            Self::Rtl => rtl::set_up_tests(),
            Self::Net => net::set_up(),
            Self::Mpi => mpi::set_up(),
            Self::Memcheck => mpi::memcheck::set_up(),
            Self::Guest => guest::set_up(),
            Self::Install => crates::set_up(),
            Self::Deb => guest::deb::set_up(),
        }
    }

    fn run(self) -> Result<()> {
        match self {
            Self::Unit => unit(),
            Self::Longest => {
                workspace::cargo().args(["test", "--workspace", "--test", "longest_message"]).run()
            }
            Self::Campaign => campaign::test(),
            Self::Regs => regs::check(),
            Self::Lint => lint::run(),
            Self::Licences => licences::check(),
            Self::Firmware => firmware::test(),
            Self::Rtl => rtl::test(),
            Self::Net => net::run(),
            Self::Sharing => sharing::run(),
            Self::Mpi => mpi::run(),
            Self::Memcheck => mpi::memcheck::run(),
            Self::Guest => guest::run(),
            Self::Install => crates::test(),
            Self::Deb => guest::deb::run(),
        }
    }
}

/// Runs these groups, or all if none is named.
pub fn run(groups: &[Group], set_up_only: bool) -> Result<()> {
    let groups = if groups.is_empty() { Group::value_variants() } else { groups };
    let mut summary = Summary::default();
    for group in groups {
        let name = format!("{group:?}").to_lowercase();
        if set_up_only {
            summary.run(&format!("{name}: set-up only"), || group.set_up());
        } else {
            summary.run(&name, || group.set_up().and_then(|()| group.run()));
        }
    }
    summary.finish()
}

fn unit() -> Result<()> {
    workspace::cargo().args(["test", "--workspace", "--no-fail-fast"]).run()?;
    workspace::cargo().args(["check", "--package", "uenic", "--no-default-features"]).run()?;
    let has_simulator = |arguments: &[&str]| -> Result<bool> {
        Ok(workspace::linked_crates(arguments)?.iter().any(|(name, _)| name == "uenic-hwsim"))
    };
    ensure!(has_simulator(&["--package=uenic"])?, "the simulator's crate has another name");
    ensure!(!has_simulator(&["--package=uenic-libfabric"])?, "the provider holds the simulator");
    Ok(())
}

/// The results of named checks. A failure does not stop the checks that follow.
#[derive(Default)]
pub struct Summary {
    outcomes: Vec<Outcome>,
}

struct Outcome {
    name: String,
    took: Duration,
    result: Result<()>,
}

impl Summary {
    /// Announces a check, runs it and keeps its result.
    pub fn run(&mut self, name: &str, check: impl FnOnce() -> Result<()>) {
        println!("==> {name}");
        let started = Instant::now();
        let result = check().inspect_err(|error| eprintln!("error: {error:#}"));
        self.outcomes.push(Outcome { name: name.to_owned(), took: started.elapsed(), result });
    }

    /// Prints a line for each check, and fails if any did.
    pub fn finish(self) -> Result<()> {
        println!();
        let mut failed = Vec::new();
        for Outcome { name, took, result } in &self.outcomes {
            let seconds = took.as_secs_f64();
            match result {
                Ok(()) => println!("ok     {seconds:6.1} s  {name}"),
                Err(error) => {
                    let reason = error.to_string();
                    let reason = reason.lines().next().unwrap_or_default();
                    println!("FAILED {seconds:6.1} s  {name}: {reason}");
                    failed.push(name.as_str());
                }
            }
        }
        println!("{} passed, {} failed", self.outcomes.len() - failed.len(), failed.len());
        ensure!(failed.is_empty(), "failed: {}", failed.join("; "));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_check_fails_the_run_but_does_not_stop_the_next() {
        let mut summary = Summary::default();
        summary.run("first", || anyhow::bail!("broken"));
        summary.run("second", || Ok(()));
        summary.run("third", || anyhow::bail!("broken"));
        assert_eq!(summary.finish().unwrap_err().to_string(), "failed: first; third");
    }
}
