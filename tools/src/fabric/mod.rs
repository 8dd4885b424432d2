//! `fabric`: other devices' counters, read in band.

mod targets;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use uenic::inband::{Delivery, QueryError, Reading, Sweep};
use uenic::{Address, Device, Failure};
use uenic_firmware_iface::management::MAX_PARTITION;

use self::targets::Target;
use crate::device::DeviceArgs;
use crate::{Global, interrupt, output, units};

/// The counters in a sweep's table. JSON has all.
const COLUMNS: [&str; 5] = ["tx_bytes", "rx_bytes", "rx_drops", "rx_bad_crc", "retrans_pkts"];

#[derive(Subcommand)]
pub enum Command {
    /// Read all the counters of one device
    Query {
        /// Its IP address, or IP:PORT
        #[arg(value_name = "IP", value_parser = units::peer)]
        peer: SocketAddr,
        #[command(flatten)]
        asking: Asking,
    },
    /// Read every device that answers
    Sweep {
        /// Addresses, or subnets such as 192.0.2.0/24 [default: the port's subnet]
        #[arg(value_name = "TARGET", value_parser = Target::parse)]
        targets: Vec<Target>,
        #[command(flatten)]
        asking: Asking,
    },
}

#[derive(Args)]
pub struct Asking {
    /// The key of the partition to ask in [default: the job's]
    #[arg(long, value_name = "KEY", value_parser = partition_key)]
    partition: Option<u16>,
    /// How long each attempt waits for its answer
    #[arg(long, value_name = "TIME", default_value = "200ms")]
    #[arg(value_parser = units::positive_duration)]
    timeout: Duration,
    /// How many attempts follow the first
    #[arg(long, value_name = "N", default_value_t = 3)]
    retries: u8,
    #[command(flatten)]
    device: DeviceArgs,
}

/// As in `partitions.conf`, where the membership bit does not count.
fn partition_key(text: &str) -> Result<u16, String> {
    let key = match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u16::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let key = key.ok().map(|key| key & MAX_PARTITION).filter(|&key| key != 0);
    key.ok_or_else(|| "write a key from 0x0001 to 0x7fff, or in decimal".into())
}

type Outcomes = BTreeMap<SocketAddr, Result<Reading, QueryError>>;

impl Asking {
    fn open(&self, global: &Global) -> Result<Device> {
        self.device.open(global, None)
    }

    fn read(&self, device: &Device, targets: &[Target]) -> Result<Outcomes> {
        let delivery = Delivery::default().timeout(self.timeout).retries(self.retries);
        let delivery = self.partition.map_or(delivery, |key| delivery.partition(key));
        let mut sweep = Sweep::new(device, targets::addresses(targets), &delivery)?;
        let mut outcomes = Outcomes::new();
        while !sweep.is_done() {
            interrupt::check()?;
            outcomes.extend(sweep.wait(interrupt::CHECK_PERIOD)?);
        }
        Ok(outcomes)
    }
}

pub fn run(global: &Global, command: &Command) -> Result<()> {
    match command {
        Command::Query { peer, asking } => query(global, *peer, asking),
        Command::Sweep { targets, asking } => sweep(global, targets, asking),
    }
}

fn query(global: &Global, peer: SocketAddr, asking: &Asking) -> Result<()> {
    let outcomes = asking.read(&asking.open(global)?, &[Target::One(peer)])?;
    for (peer, outcome) in outcomes {
        let reading = outcome.with_context(|| format!("could not read {}", name(peer)))?;
        let fields = fields(peer, &reading);
        global.report(&fields, &output::lines_of(&fields, ""))?;
    }
    Ok(())
}

fn sweep(global: &Global, targets: &[Target], asking: &Asking) -> Result<()> {
    let device = asking.open(global)?;
    let targets = match targets {
        [] => &[Target::own_subnet(&device.port()?)?],
        named => named,
    };
    let outcomes = asking.read(&device, targets)?;
    let (mut cards, mut failed) = (Vec::new(), Vec::new());
    for (&peer, outcome) in &outcomes {
        match outcome {
            Ok(reading) => cards.push(fields(peer, reading)),
            Err(cause) if is_absence(cause) && !targets.contains(&Target::One(peer)) => {}
            Err(cause) => {
                output::note(format_args!("could not read {}: {cause}", name(peer)));
                failed.push(json!({ "ip": name(peer), "error": cause.to_string() }));
            }
        }
    }
    let summary = format!("{} of {} addresses answered", cards.len(), outcomes.len());
    let report = json!({ "asked": outcomes.len(), "cards": cards, "failed": failed });
    global.report(&report, &table(&cards))?;
    match outcomes.values().next() {
        _ if !failed.is_empty() => bail!("{summary}"),
        Some(Err(cause)) if cards.is_empty() => bail!("{summary}: {cause}"),
        _ => output::note(summary),
    }
    Ok(())
}

/// What is to be expected of most addresses in a subnet.
fn is_absence(cause: &QueryError) -> bool {
    matches!(
        cause,
        QueryError::TimedOut | QueryError::NotSent(Failure::Unreachable | Failure::Partitioned)
    )
}

/// With its port only if that is not the standard one.
fn name(peer: SocketAddr) -> String {
    let is_standard = peer.port() == Address::new(peer.ip()).port;
    if is_standard { peer.ip().to_string() } else { peer.to_string() }
}

fn fields(peer: SocketAddr, reading: &Reading) -> Value {
    json!({
        "ip": name(peer),
        "partition": format!("{:#06x}", reading.partition),
        "uptime_ms": reading.uptime.as_millis() as u64,
        "counters": output::fields(reading.counters.iter()),
    })
}

fn table(cards: &[Value]) -> Vec<String> {
    let row = |card: &Value| {
        let counters = COLUMNS.iter().map(|&column| &card["counters"][column]);
        [&card["ip"], &card["uptime_ms"]].into_iter().chain(counters).map(output::plain).collect()
    };
    let header = [&["ip", "uptime_ms"][..], &COLUMNS].concat();
    output::table(&header, &cards.iter().map(row).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_reads_the_same_in_either_base_and_with_its_membership_bit() {
        for text in ["0x42", "0X0042", "66", "0x8042"] {
            assert_eq!(partition_key(text), Ok(0x42), "{text}");
        }
        for text in ["", "0", "0x8000", "0x10000", "-1", "storage"] {
            assert!(partition_key(text).is_err(), "{text}");
        }
    }
}
