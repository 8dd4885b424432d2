//! The `uenic` command. This library is no API, and any release may change it: it exists so that the
//! tests and the fuzz targets can reach the parsers.

mod decode;
mod device;
mod dialogue;
mod fabric;
mod firmware;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod host;
mod input;
mod inspect;
mod interrupt;
mod manage;
mod output;
mod perf;
mod ping;
mod sharing;
mod sim;
mod station;
mod transfer;
mod units;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};

const EXIT_BAD_USAGE: u8 = 2;
const EXAMPLES: &str = "\
Examples:
  uenic sim copy FILE COPY --loss 10%   Move a file through two simulated cards
  uenic recv COPY                       Wait for a file on one host,
  uenic send FILE 192.0.2.2             and send it there from another
  uenic doctor                          Check this host and its card

The exit status is 0 on success, 1 on failure and 2 on bad usage.";

/// Reliable messaging by Ultra Ethernet and SRD, on a SmartNIC, a simulator or plain UDP.
#[derive(Parser)]
#[command(name = "uenic", version, after_help = EXAMPLES)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
struct Global {
    /// auto, a PCI address, sim, sim:DIR, vfio-user:SOCKET, udp:IP, udp:IP:PORT or broker:DIR
    #[arg(short, long, global = true, env = "UENIC_DEVICE", default_value = "auto")]
    device: String,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Never ask for confirmation
    #[arg(short, long, global = true)]
    yes: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Send a file or a pipe to `uenic recv`
    Send(transfer::SendArgs),
    /// Receive one file or pipe from `uenic send`
    Recv(transfer::RecvArgs),
    /// Have messages echoed and time them, or echo others'
    Ping(ping::PingArgs),
    /// Measure latency, bandwidth or message rate
    Perf(perf::PerfArgs),
    /// Show the Ultra Ethernet packets in a pcap or pcapng file
    Decode(decode::DecodeArgs),
    /// Read other cards' counters across the network
    #[command(subcommand)]
    Fabric(fabric::Command),
    /// Run simulated cards on a faulty fabric
    #[command(subcommand)]
    Sim(sim::SimCommand),
    #[command(flatten)]
    Host(host::Command),
    #[command(flatten)]
    Firmware(firmware::Command),
    #[command(flatten)]
    Inspect(inspect::Command),
    #[command(flatten)]
    Manage(manage::Command),
    #[command(flatten)]
    Sharing(sharing::Command),
}

/// A mistake on the command line that shows only after parsing.
#[derive(Debug)]
struct BadUsage(String);

impl std::fmt::Display for BadUsage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadUsage {}

fn run(Cli { global, command }: Cli) -> Result<()> {
    interrupt::catch_signals()?;
    match command {
        Command::Send(args) => transfer::send(&global, &args),
        Command::Recv(args) => transfer::recv(&global, &args),
        Command::Ping(args) => ping::run(&global, &args),
        Command::Perf(args) => perf::run(&global, &args),
        Command::Decode(args) => decode::run(&global, &args),
        Command::Fabric(command) => fabric::run(&global, &command),
        Command::Sim(command) => sim::run(&global, &command),
        Command::Host(command) => host::run(&global, &command),
        Command::Firmware(command) => firmware::run(&global, &command),
        Command::Inspect(command) => inspect::run(&global, &command),
        Command::Manage(command) => manage::run(&global, &command),
        Command::Sharing(command) => sharing::run(&global, &command),
    }
}

/// Every command, with its options.
pub fn definition() -> clap::Command {
    Cli::command()
}

/// Runs the command line.
///
/// Every command ends by returning, so that its device is dropped and repeats its last ACKs.
pub fn main() -> ExitCode {
    let Err(error) = run(Cli::parse()) else {
        return ExitCode::SUCCESS;
    };
    if error.is::<output::ReaderLeft>() {
        return ExitCode::SUCCESS;
    }
    output::note(format_args!("error: {error:#}"));
    let is_bad_usage = error.is::<BadUsage>()
        || matches!(error.downcast_ref(), Some(uenic::Error::InvalidArgument(_)));
    if is_bad_usage { ExitCode::from(EXIT_BAD_USAGE) } else { ExitCode::FAILURE }
}
