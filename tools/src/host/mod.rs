//! Finding a card and setting this host up for it.

use anyhow::Result;
use clap::Subcommand;

use crate::Global;

#[derive(Subcommand)]
pub enum Command {
    /// List this host's cards
    List,
}

pub fn run(global: &Global, command: &Command) -> Result<()> {
    match command {
        Command::List => crate::card::list(global),
    }
}
