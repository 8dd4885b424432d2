//! Making images and updating a card: `image` and `fw`.

mod elf;
mod files;
mod image;
pub mod keys;
mod query;
mod update;

use anyhow::Result;
use clap::Subcommand;

pub use self::elf::program_of_elf;
use crate::Global;

#[derive(Subcommand)]
pub enum Command {
    /// Update a card's firmware, and lock the card to a key
    #[command(subcommand)]
    Fw(update::Command),
    /// Make, sign and inspect firmware images
    #[command(subcommand)]
    Image(image::Command),
}

pub fn run(global: &Global, command: &Command) -> Result<()> {
    match command {
        Command::Fw(command) => update::run(global, command),
        Command::Image(command) => image::run(global, command),
    }
}
