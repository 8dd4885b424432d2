//! Looking into a device while it runs, and tuning it.

use anyhow::Result;
use clap::Subcommand;

use crate::Global;

#[derive(Subcommand)]
pub enum Command {
    /// Show or change the link and its addresses
    #[command(subcommand)]
    Port(crate::card::PortCommand),
    /// Show the device's counters
    Stats,
}

pub fn run(global: &Global, command: &Command) -> Result<()> {
    match command {
        Command::Port(command) => crate::card::port(global, command),
        Command::Stats => crate::card::stats(global),
    }
}
