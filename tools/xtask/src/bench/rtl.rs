//! The RTL card: cycles for each packet in Verilator, and what they come to in an FPGA.

use anyhow::{Context, Result};

use super::{Report, Target, number};
use crate::{rtl, synth};

const PACKET_BITS: f64 = 4096.0 * 8.0;
const CYCLE_LIMIT: f64 = 1600.0;
const SHELL_MHZ: f64 = 250.0;

pub(super) fn run(report: &mut Report) -> Result<()> {
    let rows = rtl::cycles_per_packet()?;
    for (name, value) in &rows {
        match name.split_once(": ") {
            Some((_, cause)) => report.row(&format!("  {cause}"), *value, Target::None),
            None if name == "resends" => report.row("resends a packet", *value, Target::None),
            None => {
                let what = format!("{name}, cycles a 4 KiB packet");
                report.row(&what, *value, Target::AtMost(CYCLE_LIMIT));
            }
        }
    }
    let (_, cycles) = rows.iter().find(|(name, _)| name == "end to end").context("no total")?;
    let gbps = |mhz: f64| PACKET_BITS * mhz / 1000.0 / cycles;
    report.row(&format!("Gb/s at {SHELL_MHZ} MHz, simulated"), gbps(SHELL_MHZ), Target::None);

    let figures = synth::figures()?;
    let (luts, mhz) = (number(&figures, "/ecp5/luts")?, number(&figures, "/ecp5/max_mhz")?);
    report.row(&format!("Gb/s at {mhz:.1} MHz, as routed on an ECP5-85"), gbps(mhz), Target::None);
    report.row("LUTs on an ECP5-85", luts, Target::Under(synth::LUT_LIMIT as f64));
    Ok(())
}
