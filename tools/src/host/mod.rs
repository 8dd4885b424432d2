//! Finding a card and setting this host up for it.

mod binding;
mod doctor;
mod list;

use anyhow::Result;
use clap::Subcommand;

pub use self::binding::user_id;
use crate::Global;

#[derive(Subcommand)]
pub enum Command {
    /// List this host's cards
    List,
    /// Hand a card to the kernel's vfio-pci, so that it can be opened; needs root
    Bind(binding::BindArgs),
    /// Give a card back to the driver that it had before `bind`; needs root
    Unbind(binding::UnbindArgs),
    /// Check the host and the device, and print the fix for whatever is wrong
    Doctor,
}

pub fn run(global: &Global, command: &Command) -> Result<()> {
    match command {
        Command::List => list::run(global),
        Command::Bind(args) => binding::bind(global, args),
        Command::Unbind(args) => binding::unbind(global, args),
        Command::Doctor => doctor::run(global),
    }
}
