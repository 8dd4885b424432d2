//! `partition check`, `load` and `list`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Subcommand;
use serde_json::{Value, json};
use uenic::policy::{Admin, Partition, Partitions};

use crate::Global;

#[derive(Subcommand)]
pub enum Command {
    /// Read a partitions.conf and print its table; needs no device
    Check {
        /// In OpenSM's syntax, with IP addresses for ports
        file: PathBuf,
    },
    /// Put a partitions.conf in force, also for traffic that is running
    Load {
        /// In OpenSM's syntax, with IP addresses for ports
        file: PathBuf,
    },
    /// Print the partitions that are in force
    List,
}

pub fn run(global: &Global, command: &Command) -> Result<()> {
    let partitions = match command {
        Command::Check { file } => parse(file, &read(file)?)?,
        Command::Load { file } => {
            let partitions =
                read_rules(file).map_err(|error| anyhow!("{error:#}; nothing was changed"))?;
            Admin::open(&global.device)?.load_partitions(partitions.table())?;
            partitions
        }
        Command::List => Admin::open(&global.device)?.partitions()?,
    };
    // The lines are a partition file themselves.
    let (state, lines) = match &partitions {
        Partitions::Open => {
            ("open", vec!["# none are configured: everyone is a full member".into()])
        }
        Partitions::Closed => {
            ("closed", vec!["# closed: the configured file could not be read".into()])
        }
        Partitions::Table(table) => ("loaded", table.iter().map(Partition::to_string).collect()),
    };
    let table: Vec<_> = partitions.table().iter().map(to_json).collect();
    global.report(&json!({ "state": state, "partitions": table }), &lines)
}

fn read(file: &Path) -> Result<String> {
    Partitions::read_text(file).with_context(|| format!("could not read {}", file.display()))
}

fn parse(file: &Path, text: &str) -> Result<Partitions> {
    text.parse().with_context(|| file.display().to_string())
}

/// An empty file is more often a failed copy than an order to cut every job off.
fn read_rules(file: &Path) -> Result<Partitions> {
    let text = read(file)?;
    ensure!(
        !text.trim().is_empty(),
        "{} is empty, which would cut every job off; if that is meant, write `Default=0x7fff : ALL=limited ;`",
        file.display()
    );
    parse(file, &text)
}

fn to_json(partition: &Partition) -> Value {
    let members =
        partition.members().map(|(port, kind)| json!({ "port": port, "membership": kind }));
    json!({ "name": partition.name, "key": partition.key, "members": Vec::from_iter(members) })
}
