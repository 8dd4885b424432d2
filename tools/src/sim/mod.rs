//! Commands that run simulated cards.

mod copy;
mod report;
mod serve;

use anyhow::Result;
use clap::{Args, Subcommand};
use uenic::sim::{Fabric, FabricBuilder, Faults, PacketKind};

use crate::{Global, units};

#[derive(Subcommand)]
pub enum SimCommand {
    /// Move a file through two simulated cards, and show what was lost and resent
    Copy(copy::CopyArgs),
    /// Export simulated cards to other processes, as vfio-user sockets
    Serve(serve::ServeArgs),
}

#[derive(Args)]
#[command(next_help_heading = "Faults (each chance is per packet, both ways: 0.01 or 1%)")]
struct FaultArgs {
    /// The chance that a packet vanishes
    #[arg(long, value_name = "P", default_value = "0", value_parser = units::probability)]
    loss: f64,
    /// The chance that it arrives twice
    #[arg(long, value_name = "P", default_value = "0", value_parser = units::probability)]
    duplicate: f64,
    /// The chance that one of its bits flips
    #[arg(long, value_name = "P", default_value = "0", value_parser = units::probability)]
    corrupt: f64,
    /// The chance that it is delayed by up to a round trip
    #[arg(long, value_name = "P", default_value = "0", value_parser = units::probability)]
    reorder: f64,
    /// Drop the Nth data, ack, nack or control packet, counting from 1: data:17,ack:3
    #[arg(long, value_name = "KIND:N", value_delimiter = ',', value_parser = scripted_drop)]
    drop: Vec<(PacketKind, u64)>,
    /// Decides every chance
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

fn scripted_drop(text: &str) -> Result<(PacketKind, u64), String> {
    let parse = || {
        let (kind, nth) = text.split_once(':')?;
        let kind = match kind {
            "data" => PacketKind::Data,
            "ack" => PacketKind::Ack,
            "nack" => PacketKind::Nack,
            "control" => PacketKind::Control,
            _ => return None,
        };
        Some((kind, nth.parse().ok().filter(|&nth| nth > 0)?))
    };
    parse().ok_or_else(|| "write data:N, ack:N, nack:N or control:N, with N from 1".into())
}

impl FaultArgs {
    fn build(&self, builder: FabricBuilder) -> Result<Fabric> {
        let Self { loss, duplicate, corrupt, reorder, seed, .. } = *self;
        let faults = Faults { loss, duplicate, corrupt, reorder };
        let fabric = builder.seed(seed).faults(faults).build()?;
        for &(kind, nth) in &self.drop {
            fabric.drop_nth(kind, nth);
        }
        Ok(fabric)
    }
}

pub fn run(global: &Global, command: &SimCommand) -> Result<()> {
    match command {
        SimCommand::Copy(args) => copy::run(global, args),
        SimCommand::Serve(args) => serve::run(global, args),
    }
}
