//! The card's RTL in Verilator: its tests, `cargo xtask rtl-serve`, and its cycle counts.

mod tools;

use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::Parser;
pub use tools::vexriscv;

use crate::command::Run;
use crate::{firmware, regs, rv32, workspace};

const PACKAGE: &str = "verilator-tests";
/// The default build, and others that move each parameter towards its limits.
const LINTED_BUILDS: [&[&str]; 4] = [
    &[],
    &["-GDATA_BITS=128", "-GMEMORY_BYTES=393216", "-GROM_BYTES=61440", "-GCLOCK_PERIOD_PS=6400"],
    &["-GDATA_BITS=256", "-GVECTORS=1", "-GRX_BUFFER_BYTES=16384", "-GAXI_ID_BITS=6"],
    &["-GDATA_BITS=512", "-GMEMORY_BYTES=1048576", "-GFLASH_BYTES=16777216", "-GVECTORS=255"],
];

/// How to serve the card.
#[derive(Parser)]
pub struct ServeOptions {
    /// Where rtl.sock and its simulated peer's peer.sock appear [default: target/rtl]
    dir: Option<PathBuf>,
    /// Write a waveform to rtl.vcd there, less idle time and the firmware's starts
    #[arg(long)]
    waves: bool,
}

/// Installs what [`test()`] needs.
pub fn set_up_tests() -> Result<()> {
    regs::set_up()?;
    rv32::set_up()?;
    vexriscv()?;
    Command::new(tools::verilator()?).arg("--version").run()
}

/// The `rtl` group.
pub fn test() -> Result<()> {
    regs::check()?;
    lint()?;
    cargo("fmt")?.arg("--check").run()?;
    let firmware = firmware::build(&firmware::Options::for_tests())?;
    cargo("test")?.arg("--no-fail-fast").env("UENIC_FIRMWARE_DIR", firmware).run()?;
    // With no models it has no C++ to compile, and the Rust is the same.
    let mut clippy = cargo("clippy")?;
    clippy.env("UENIC_MODELS", "").args(["--all-targets", "--", "-D", "warnings"]).run()
}

/// Becomes the server, so that signals reach it.
pub fn serve(options: &ServeOptions) -> Result<()> {
    let default = workspace::target_dir()?.join("rtl");
    let folder = options.dir.as_ref().map_or(Ok(default), path::absolute)?;
    let waves = options.waves.then(|| folder.join("rtl.vcd"));
    Err(program("serve")?.arg(&folder).args(waves).exec()).context("cannot start cargo")
}

/// What a 4 KiB packet takes between two RTL cards, by name. `sender` and `receiver` are the cycles
/// in which each core is awake, and rows such as `sender: jumps` divide those. `end to end` is the
/// cycles that pass, and `resends` counts packets.
pub fn cycles_per_packet() -> Result<Vec<(String, f64)>> {
    let row = |line: &str| {
        let (name, value) = line.split_once('\t')?;
        Some((name.to_owned(), value.parse().ok()?))
    };
    let output = program("cycles")?.read()?;
    output.lines().map(|line| row(line).with_context(|| format!("no figure in `{line}`"))).collect()
}

fn lint() -> Result<()> {
    let (verilator, core) = (tools::verilator()?, vexriscv()?);
    for parameters in LINTED_BUILDS {
        Command::new(&verilator)
            .current_dir(workspace::root().join("rtl"))
            .args(["--lint-only", "-Wall", "--quiet", "--timescale", "1ns/1ns", "vexriscv.vlt"])
            .args(["-y", "generated", "-y", "datapath", "--top-module", "uenic_card"])
            .args(["generated/uenic_bar_pkg.sv", "generated/uenic_local_pkg.sv"])
            .args(["uenic_card_pkg.sv", "uenic_card.sv", "InstructionCache.sv", "-v"])
            .arg(&core)
            .args(parameters)
            .run()?;
    }
    Ok(())
}

fn program(name: &str) -> Result<Command> {
    let firmware = firmware::build(&firmware::Options::plain())?;
    let mut cargo = cargo("run")?;
    cargo.args(["--bin", name, "--"]).env("UENIC_FIRMWARE_DIR", firmware);
    Ok(cargo)
}

fn cargo(verb: &str) -> Result<Command> {
    let mut cargo = workspace::cargo();
    cargo.current_dir(workspace::root().join(PACKAGE)).arg(verb);
    cargo.env("UENIC_VERILATOR", tools::verilator()?).env("UENIC_VEXRISCV", vexriscv()?);
    cargo.env_remove("UENIC_MODELS");
    Ok(cargo)
}
