//! How a device is: `info`, `health`, `log`, `selftest`, `reset` and `reg`; and the tool's manual.

mod crash;
pub mod dump;
pub mod health;
mod info;
mod log;
mod manual;
mod registers;
mod selftest;
mod symbols;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use crate::{Global, device};

#[derive(Subcommand)]
pub enum Command {
    /// Show which path the device has and why, its owner, its firmware and its limits
    Info(device::DeviceArgs),
    /// Show whether the firmware runs, and its latest crash
    Health(health::HealthArgs),
    /// Show the firmware's events, also after a crash
    Log {
        /// Go on showing new events, until interrupted
        #[arg(short, long)]
        follow: bool,
    },
    /// Check a card's registers, DMA, interrupts and loopback, step by step
    Selftest,
    /// Restart a card's firmware
    Reset {
        /// Even if an application owns the card; it recovers as from a crash
        #[arg(long)]
        force: bool,
    },
    /// Read and write a card's registers
    #[command(subcommand)]
    Reg(registers::RegCommand),
    /// Print a script that completes this command in a shell
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
    /// Print the manual page, as roff
    Man,
}

pub fn run(global: &Global, command: &Command) -> Result<()> {
    match command {
        Command::Info(args) => info::run(global, args),
        Command::Health(args) => health::run(global, args),
        Command::Log { follow } => log::run(global, *follow),
        Command::Selftest => selftest::run(global),
        Command::Reset { force } => reset(global, *force),
        Command::Reg(command) => registers::run(global, command),
        Command::Completions { shell } => manual::completions(global, *shell),
        Command::Man => manual::page(global),
    }
}

fn reset(global: &Global, force: bool) -> Result<()> {
    let manager = device::manage(global)?;
    manager.reset(force)?;
    let name = manager.name();
    let line = format!("{name} has been reset, and its firmware is ready");
    global.report(&json!({ "device": name, "reset": true }), &[line])
}

/// A time since power-on, in seconds.
fn uptime(time_ns: u64) -> String {
    format!("{}.{:06}", time_ns / 1_000_000_000, time_ns % 1_000_000_000 / 1_000)
}
