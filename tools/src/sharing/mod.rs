//! Sharing a device: the broker, and its jobs, limits and partitions.

mod holdings;
mod job;
mod limit;
mod partition;
mod serve;

use anyhow::Result;
use clap::Subcommand;

pub use holdings::show as show_holdings;

use crate::Global;

#[derive(Subcommand)]
pub enum Command {
    /// Run the broker, which shares the device among the processes of many users
    Serve(serve::ServeArgs),
    /// Make and destroy a broker's jobs, and run commands in them
    #[command(subcommand)]
    Job(job::Command),
    /// Limit what groups of a broker's clients may hold
    #[command(subcommand)]
    Limit(limit::Command),
    /// Decide which ports reach each other
    #[command(subcommand)]
    Partition(partition::Command),
}

pub fn run(global: &Global, command: &Command) -> Result<()> {
    match command {
        Command::Serve(args) => serve::run(global, args),
        Command::Job(command) => job::run(global, command),
        Command::Limit(command) => limit::run(global, command),
        Command::Partition(command) => partition::run(global, command),
    }
}
