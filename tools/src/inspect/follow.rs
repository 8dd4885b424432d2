//! Reads a trace or a capture until it is told to stop.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, value_parser};
use uenic::inspect::Tap;

use crate::{interrupt, output, units};

const IDLE_PAUSE: Duration = Duration::from_millis(2);
/// A stopped tap is empty after far fewer reads than this, unless its owner lies.
const LAST_READS: usize = 8;

#[derive(Args)]
pub struct Until {
    /// Stop after this many records [default: at Ctrl-C]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Stop after this long, such as 5 or 200ms
    #[arg(long, value_name = "TIME", value_parser = units::positive_duration)]
    seconds: Option<Duration>,
}

/// Hands `write` the records that are `wanted`, in batches, and returns how many there were.
pub fn follow<Record>(
    device: &str,
    tap: &mut Tap<Record>,
    until: &Until,
    wanted: impl Fn(&Record) -> bool,
    mut write: impl FnMut(&[Record]) -> Result<()>,
) -> Result<u64> {
    output::note(format_args!("listening on {device}"));
    let (started, count) = (Instant::now(), until.count.unwrap_or(u64::MAX));
    let is_over =
        || interrupt::requested() || until.seconds.is_some_and(|s| started.elapsed() >= s);
    let (mut kept, mut last_reads) = (0, 0);
    while kept < count && last_reads < LAST_READS {
        if is_over() {
            tap.stop()?;
            last_reads += 1;
        }
        let mut records = tap.read()?;
        match (records.is_empty(), last_reads) {
            (true, 0) => thread::sleep(IDLE_PAUSE),
            (true, _) => break,
            (false, _) => {}
        }
        records.retain(&wanted);
        records.truncate(usize::try_from(count - kept).unwrap_or(usize::MAX));
        if !records.is_empty() {
            write(&records)?;
            kept += records.len() as u64;
        }
    }
    Ok(kept)
}
