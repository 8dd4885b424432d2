//! `sim serve`: cards for other processes.

use std::path::PathBuf;
use std::{fs, thread};

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use serde_json::json;
use uenic::sim::Fabric;

use super::{CardArgs, FaultArgs, report};
use crate::{Global, interrupt, output};

#[derive(Args)]
pub struct ServeArgs {
    /// Where card0.sock, card1.sock and so on appear; made if missing
    dir: PathBuf,
    /// How many cards, from 1 to 254; card k starts with address 192.0.2.(k+1)
    #[arg(long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = value_parser!(u8).range(1..=254))]
    cards: u8,
    /// Start card k with 2001:db8::(k+1) instead
    #[arg(long)]
    ipv6: bool,
    /// Join the fabric to this TAP interface
    #[arg(long, value_name = "NAME")]
    tap: Option<String>,
    #[command(flatten)]
    card: CardArgs,
    #[command(flatten)]
    faults: FaultArgs,
}

pub fn run(global: &Global, args: &ServeArgs) -> Result<()> {
    let cards = args.cards.into();
    let builder = Fabric::builder().cards(cards).live();
    let builder = if args.ipv6 { builder.ipv6() } else { builder };
    let fabric = args.card.build(builder, &args.faults)?;
    if let Some(name) = &args.tap {
        fabric.attach_tap(name)?;
    }
    fs::create_dir_all(&args.dir)
        .with_context(|| format!("could not make the directory {}", args.dir.display()))?;
    let mut servers = Vec::new();
    for card in 0..cards {
        let socket = args.dir.join(format!("card{card}.sock"));
        servers.push(fabric.serve(card, &socket)?);
        output::note(format_args!("{} is vfio-user:{}", fabric.ip(card), socket.display()));
    }
    output::note(format_args!("listening in {}", args.dir.display()));
    while !interrupt::requested() {
        thread::sleep(interrupt::CHECK_PERIOD);
    }
    drop(servers);
    let stats = fabric.stats();
    global.report(&json!({ "fabric": report::fabric_json(&stats) }), &report::fabric_lines(&stats))
}
