//! What a simulated run lost, and what was done about it.

use std::time::Duration;

use serde_json::{Value, json};
use uenic::sim::FabricStats;
use uenic::{Counters, HostCounters, Transport};

use crate::output::fields;

pub struct Side {
    pub offload: bool,
    pub transport: Counters,
    pub host: HostCounters,
    /// After set-up, if the card executes an image.
    pub firmware_instructions: Option<u64>,
}

pub struct CopyReport {
    pub bytes: u64,
    /// From the first post to the last byte's delivery, in simulated time.
    pub elapsed: Duration,
    pub transport: Transport,
    pub seed: u64,
    pub sender: Side,
    pub receiver: Side,
    pub fabric: FabricStats,
}

impl CopyReport {
    fn goodput_gbps(&self) -> f64 {
        8.0 * self.bytes as f64 / self.elapsed.as_nanos().max(1) as f64
    }

    fn elapsed_us(&self) -> f64 {
        self.elapsed.as_nanos() as f64 / 1e3
    }

    pub fn json(&self) -> Value {
        let counters = |side: &Side| {
            let instructions =
                side.firmware_instructions.map(|count| ("firmware_instructions", count));
            fields(side.transport.iter().chain(side.host.iter()).chain(instructions))
        };
        json!({
            "bytes": self.bytes,
            "goodput_gbps": self.goodput_gbps(),
            "simulated_us": self.elapsed_us(),
            "transport": self.transport.to_string(),
            "seed": self.seed,
            "fabric": fabric_json(&self.fabric),
            "sender": counters(&self.sender),
            "receiver": counters(&self.receiver),
        })
    }

    pub fn lines(&self) -> Vec<String> {
        let Self { bytes, transport, seed, sender, receiver, .. } = self;
        let place = |side: &Side| if side.offload { "card" } else { "host" };
        let row = |label: &str, value: fn(&Side) -> u64| {
            format!("  {label:<38}{:>10}{:>10}", value(sender), value(receiver))
        };
        let mut lines = vec![
            format!("Copied {bytes} bytes by {transport}; the checksums match (seed {seed})."),
            format!(
                "Goodput {:.1} Gb/s, over {:.1} µs of simulated time.",
                self.goodput_gbps(),
                self.elapsed_us()
            ),
            match sender.firmware_instructions {
                Some(_) => "That counts the firmware's time, at 4 ns an instruction.".into(),
                None => "That takes the firmware's time as free; --firmware counts it.".into(),
            },
            String::new(),
        ];
        lines.extend(fabric_lines(&self.fabric));
        lines.extend([
            String::new(),
            format!("{:<40}{:>10}{:>10}", "Transport", "sender", "receiver"),
            format!("  {:<38}{:>10}{:>10}", "runs on the", place(sender), place(receiver)),
            row("data packets sent", |side| side.transport.tx_data_pkts),
            row("data packets resent", |side| side.transport.retrans_pkts),
            row("  because later ones had arrived", |side| side.transport.retrans_fast),
            row("  as a tail-loss probe", |side| side.transport.retrans_probe),
            row("  because the timer ran out", |side| side.transport.retrans_timeout_events),
            row("  because of a NACK", |side| side.transport.retrans_nack),
            row("duplicates discarded", |side| side.transport.rx_duplicate),
            row("damaged packets discarded", |side| {
                side.transport.rx_bad_crc + side.transport.rx_malformed
            }),
            row("send descriptors posted by the host", |side| side.host.descriptors_posted),
        ]);
        if let (Some(sent), Some(received)) =
            (sender.firmware_instructions, receiver.firmware_instructions)
        {
            let packets = sender.transport.tx_data_pkts.max(1);
            lines.extend([
                format!("  {:<38}{sent:>10}{received:>10}", "firmware instructions"),
                format!(
                    "  {:<38}{:>10}{:>10}",
                    "  for each data packet",
                    sent / packets,
                    received / packets
                ),
            ]);
        }
        lines
    }
}

pub fn fabric_json(stats: &FabricStats) -> Value {
    json!({
        "carried": stats.carried,
        "lost": stats.lost,
        "corrupted": stats.corrupted,
        "duplicated": stats.duplicated,
        "reordered": stats.reordered,
        "overflowed": stats.overflowed,
        "lost_data": stats.lost_data,
        "lost_acks": stats.lost_acks,
        "lost_other": stats.lost_other,
    })
}

pub fn fabric_lines(stats: &FabricStats) -> Vec<String> {
    let rows = [
        ("carried", stats.carried),
        ("lost or corrupted", stats.lost + stats.corrupted),
        ("  data", stats.lost_data),
        ("  ACKs", stats.lost_acks),
        ("  others", stats.lost_other),
        ("dropped at a full queue", stats.overflowed),
        ("duplicated", stats.duplicated),
        ("delayed", stats.reordered),
    ];
    let rows = rows.map(|(label, packets)| format!("  {label:<38}{packets:>10}"));
    [format!("{:<40}{:>10}", "Fabric", "packets")].into_iter().chain(rows).collect()
}
