//! Commands that run simulated cards.

mod copy;
mod image_trace;
mod report;
pub mod run;
mod serve;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use uenic::sim::{Fabric, FabricBuilder, Faults, PacketKind};

use crate::{Global, input, units};

#[derive(Subcommand)]
pub enum SimCommand {
    /// Move a file through two simulated cards, and show what was lost and resent
    Copy(copy::CopyArgs),
    /// Run a traffic pattern on a cluster of hosts, and show how long its flows took
    Run(Box<run::RunArgs>),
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

#[derive(Args)]
#[command(next_help_heading = "The cards")]
struct CardArgs {
    /// Execute this firmware image, at 4 ns an instruction, in place of the native build
    #[arg(long, value_name = "IMAGE")]
    firmware: Option<PathBuf>,
    /// Execute this boot ROM, in place of the native build
    #[arg(long, value_name = "FILE")]
    rom: Option<PathBuf>,
    /// The memory of each card's core, from 64K to 1M
    #[arg(long, value_name = "SIZE", default_value = "512K", value_parser = memory_bytes)]
    memory: u32,
}

fn memory_bytes(text: &str) -> Result<u32, String> {
    let is_possible =
        |bytes: &u32| (64 << 10..=1 << 20).contains(bytes) && bytes.is_multiple_of(4096);
    let bytes = u32::try_from(units::size(text)?).ok().filter(is_possible);
    bytes.ok_or_else(|| "write a multiple of 4K from 64K to 1M".into())
}

impl CardArgs {
    fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.firmware.iter().chain(&self.rom)
    }

    fn build(&self, builder: FabricBuilder, faults: &FaultArgs) -> Result<Fabric> {
        let mut builder = builder.memory_bytes(self.memory);
        if let Some(path) = &self.firmware {
            builder = builder.firmware(read_binary(path)?);
        }
        if let Some(path) = &self.rom {
            builder = builder.rom(read_binary(path)?);
        }
        let names: Vec<_> = self.files().map(|path| path.display().to_string()).collect();
        faults.build(builder).map_err(|error| match &names[..] {
            [] => error,
            // A bad file is a failure, where the library's error would count as bad usage.
            _ => anyhow!("could not start the cards with {}: {error}", names.join(" and ")),
        })
    }
}

fn read_binary(path: &Path) -> Result<Vec<u8>> {
    /// The whole flash.
    const MAX_BYTES: u64 = 1 << 20;
    input::read(
        path,
        MAX_BYTES,
        "larger than a card's flash; use what `cargo xtask firmware` builds",
    )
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
        let faults =
            Faults::new().loss(loss).duplicate(duplicate).corrupt(corrupt).reorder(reorder);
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
        SimCommand::Run(args) => run::run(global, args),
        SimCommand::Serve(args) => serve::run(global, args),
    }
}
