//! The project's chores, run as `cargo xtask`.

mod bench;
mod campaign;
mod captures;
mod command;
mod conda;
mod crates;
mod dist;
mod firmware;
mod fuzz;
mod guest;
mod install;
mod licences;
mod lint;
mod mpi;
mod net;
mod reference;
mod regs;
mod rtl;
mod rv32;
mod sharing;
mod suite;
mod synth;
mod workspace;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// The project's chores. Each installs what it lacks, and says so first.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Set up and run every test, or only some groups
    Test {
        #[arg(value_name = "GROUP")]
        groups: Vec<suite::Group>,
        /// Install what the groups need, and run no test
        #[arg(long)]
        set_up_only: bool,
    },
    /// Run every benchmark beside its baseline or target, or only some
    Bench {
        #[arg(value_name = "NAME")]
        names: Vec<bench::Name>,
        /// For `providers`: only this setting or row, such as jumbo, 64B or jumbo/64B
        #[arg(long, value_name = "ROW")]
        only: Vec<String>,
    },
    /// Run seeded simulations of the whole system under faults, and check its promises
    #[command(disable_help_flag = true)]
    Campaign {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<std::ffi::OsString>,
    },
    /// Compare `uenic decode` with a folder of captures whose fields are known
    Captures(captures::Options),
    /// Build the Debian package, in target/dist
    Dist,
    /// Build the firmware and the boot ROM for the card's RISC-V core, in target/firmware
    Firmware(firmware::Options),
    /// Fuzz all that uenic parses, or only some of it
    Fuzz(fuzz::Options),
    /// Place and route the card on an ECP5-85, and report its size and speed
    Synth,
    /// Regenerate the register definitions and docs/reference.md
    Regs,
    /// Serve the RTL card over vfio-user, beside a simulated peer
    RtlServe(rtl::ServeOptions),
    /// The part of the `net` group that runs under sudo
    #[command(name = net::AS_ROOT, hide = true)]
    NetAsRoot { uenic: PathBuf },
    /// The same for the `mpi` group, or for those of its cases whose names hold FILTER
    #[command(name = mpi::AS_ROOT, hide = true)]
    MpiAsRoot { stage: PathBuf, filter: Option<String> },
    /// The same for the `memcheck` group
    #[command(name = mpi::memcheck::AS_ROOT, hide = true)]
    MemcheckAsRoot { stage: PathBuf, filter: Option<String> },
    /// The same for the `sharing` group
    #[command(name = sharing::AS_ROOT, hide = true)]
    SharingAsRoot { uenic: PathBuf, tenant: PathBuf, filter: Option<String> },
}

fn run() -> anyhow::Result<()> {
    firmware::rustc::exec_if_wrapping()?;
    match Chore::parse() {
        Chore::Test { groups, set_up_only } => suite::run(&groups, set_up_only),
        Chore::Campaign { arguments } => campaign::run(&arguments),
        Chore::Captures(options) => captures::run(&options),
        Chore::Bench { names, only } => bench::run(&names, &only),
        Chore::Dist => dist::run(),
        Chore::Firmware(options) => firmware::build(&options).map(drop),
        Chore::Fuzz(options) => fuzz::run(&options),
        Chore::Synth => synth::run(),
        Chore::Regs => regs::regenerate(),
        Chore::RtlServe(options) => rtl::serve(&options),
        Chore::NetAsRoot { uenic } => net::run_as_root(&uenic),
        Chore::MpiAsRoot { stage, filter } => mpi::run_as_root(&stage, &filter.unwrap_or_default()),
        Chore::MemcheckAsRoot { stage, filter } => {
            mpi::memcheck::run_as_root(&stage, &filter.unwrap_or_default())
        }
        Chore::SharingAsRoot { uenic, tenant, filter } => {
            sharing::run_as_root(&uenic, &tenant, &filter.unwrap_or_default())
        }
    }
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
