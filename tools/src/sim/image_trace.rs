//! `--trace` for cards that execute an image. The simulator cannot look inside one, so the firmware
//! is asked for its records, as on a real card.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use uenic::Device;
use uenic::inspect::{Step, Tap, TraceEvent};

/// At the wire's full speed, a tap's ring takes longer than this to fill.
const COLLECT_PERIOD: Duration = Duration::from_micros(250);

pub struct ImageTrace {
    file: BufWriter<File>,
    /// By card.
    taps: Vec<Tap<TraceEvent>>,
    next_collection: Duration,
}

impl ImageTrace {
    pub fn start(file: BufWriter<File>, devices: &[Device]) -> Result<Self> {
        let taps = devices.iter().map(|device| device.manager().trace());
        Ok(Self { file, taps: taps.collect::<Result<_, _>>()?, next_collection: Duration::ZERO })
    }

    pub fn keep_up(&mut self, now: Duration) -> Result<()> {
        if now < self.next_collection {
            return Ok(());
        }
        self.next_collection = now + COLLECT_PERIOD;
        self.collect()
    }

    pub fn finish(mut self) -> Result<()> {
        self.collect()?;
        self.file.flush().context("could not write the trace")?;
        let dropped: u64 = self.taps.iter().map(Tap::dropped).sum();
        ensure!(dropped == 0, "the trace lacks {dropped} records; without --firmware it is whole");
        Ok(())
    }

    fn collect(&mut self) -> Result<()> {
        let mut events = Vec::new();
        for (card, tap) in self.taps.iter_mut().enumerate() {
            events.extend(tap.read()?.into_iter().map(|event| (card, event)));
        }
        events.sort_by_key(|(_, event)| event.uptime);
        (events.iter().try_for_each(|(card, event)| write_line(&mut self.file, *card, event)))
            .context("could not write the trace")
    }
}

/// As the simulator writes it for the native firmware.
fn write_line(file: &mut impl Write, card: usize, event: &TraceEvent) -> io::Result<()> {
    let TraceEvent { uptime, peer, context, psn, path, .. } = *event;
    let (verb, details) = match event.step {
        Step::Sent => ("send", format!(" entropy={path}")),
        Step::Resent { reason, .. } => ("resend", format!(" entropy={path} reason={reason}")),
        Step::Acked => ("ack", String::new()),
        Step::Nacked { code } => ("nack", format!(" code={code:#04x}")),
        _ => ("unknown", String::new()),
    };
    write!(file, "{}.{:09} card{card} ", uptime.as_secs(), uptime.subsec_nanos())?;
    writeln!(file, "{verb} peer={peer} context={context} psn={psn}{details}")
}
