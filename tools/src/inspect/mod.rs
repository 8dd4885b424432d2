//! Looking into a device while it runs, and tuning it.

mod capture;
mod follow;
mod param;
mod port;
mod prometheus;
mod res;
mod spell;
mod stats;
mod trace;
mod watch;

use anyhow::Result;
use clap::{Args, Subcommand};
use uenic::inspect::Lifetime;

pub use self::spell::{bytes, time_of_day};
use crate::Global;

#[derive(Subcommand)]
pub enum Command {
    /// Show or change the link and its addresses
    #[command(subcommand)]
    Port(port::PortCommand),
    /// Show or change timers, congestion control and DSCP
    #[command(subcommand)]
    Param(param::ParamCommand),
    /// Show the device's counters
    Stats(stats::StatsArgs),
    /// Show who holds what, or the delivery contexts
    Res(res::ResArgs),
    /// Follow each data packet's sends, ACKs and resends, with the reasons
    Trace(trace::TraceArgs),
    /// Write the frames that the device sends and receives as pcapng
    Capture(capture::CaptureArgs),
}

#[derive(Args)]
pub struct LifetimeArgs {
    /// Also store it in the card's flash, so that it outlasts a loss of power
    #[arg(long)]
    permanent: bool,
}

impl LifetimeArgs {
    fn get(&self) -> Lifetime {
        if self.permanent { Lifetime::Permanent } else { Lifetime::Temporary }
    }
}

pub fn run(global: &Global, command: &Command) -> Result<()> {
    match command {
        Command::Port(command) => port::run(global, command),
        Command::Param(command) => param::run(global, command),
        Command::Stats(args) => stats::run(global, args),
        Command::Res(args) => res::run(global, args),
        Command::Trace(args) => trace::run(global, args),
        Command::Capture(args) => capture::run(global, args),
    }
}
