//! The project's chores, run as `cargo xtask`.

mod bench;
mod command;
mod guest;
mod install;
mod lint;
mod net;
mod regs;
mod rv32;
mod suite;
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
    },
    /// Run every benchmark beside its baseline or target, or only some
    Bench {
        #[arg(value_name = "NAME")]
        names: Vec<bench::Name>,
    },
    /// Regenerate regs/src/generated.rs from regs/uenic.rdl
    Regs,
    /// The part of the `net` group that runs under sudo
    #[command(name = net::AS_ROOT, hide = true)]
    NetAsRoot { uenic: PathBuf },
}

fn main() -> ExitCode {
    let result = match Chore::parse() {
        Chore::Test { groups } => suite::run(&groups),
        Chore::Bench { names } => bench::run(&names),
        Chore::Regs => regs::regenerate(),
        Chore::NetAsRoot { uenic } => net::run_as_root(&uenic),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
