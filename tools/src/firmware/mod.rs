//! Making images and updating a card: `image` and `fw`.

use anyhow::Result;
use clap::Subcommand;

use crate::Global;

#[derive(Subcommand)]
pub enum Command {}

pub fn run(_global: &Global, command: &Command) -> Result<()> {
    match *command {}
}
