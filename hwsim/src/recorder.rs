//! The packet capture and the trace. Both are streamed, so a long run needs no more memory.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriteError, PcapWriter};
use pcap_file::{DataLink, Endianness};
use uenic_firmware::trace::Event;

use crate::CardId;

const SNAP_BYTES: u32 = 1 << 18;

pub(crate) type Sink = Box<dyn Write + Send>;

/// The capture or the trace is incomplete.
#[derive(Debug, thiserror::Error)]
#[error("could not write the {what}: {cause}")]
pub struct RecordError {
    /// "capture" or "trace".
    pub what: &'static str,
    /// What the writer said.
    pub cause: io::Error,
}

/// A writer that fails is closed, and its error is kept for `finish`.
#[derive(Default)]
pub(crate) struct Recorder {
    capture: Option<PcapWriter<BufWriter<Sink>>>,
    trace: Option<BufWriter<Sink>>,
    first_error: Option<RecordError>,
}

impl Recorder {
    pub(crate) fn start_capture(&mut self, sink: Sink) -> Result<(), RecordError> {
        let header = PcapHeader {
            snaplen: SNAP_BYTES,
            datalink: DataLink::ETHERNET,
            ts_resolution: PcapTsResolution::NanoSecond,
            endianness: Endianness::Little,
            ..PcapHeader::default()
        };
        // Flushing now shows a writer that cannot work before the run, not after it.
        let capture = PcapWriter::with_header(BufWriter::new(sink), header)
            .and_then(|mut capture| capture.flush().map(|()| capture))
            .map_err(|error| RecordError { what: "capture", cause: io_cause(error) })?;
        self.close_capture();
        self.capture = Some(capture);
        Ok(())
    }

    pub(crate) fn start_trace(&mut self, sink: Sink) {
        self.close_trace();
        self.trace = Some(BufWriter::new(sink));
    }

    pub(crate) fn is_tracing(&self) -> bool {
        self.trace.is_some()
    }

    pub(crate) fn frame(&mut self, now_ns: u64, frame: &[u8]) {
        let Some(capture) = &mut self.capture else { return };
        let len_bytes = u32::try_from(frame.len()).unwrap_or(u32::MAX);
        let kept = &frame[..len_bytes.min(SNAP_BYTES) as usize];
        let written = PcapPacket::new(Duration::from_nanos(now_ns), len_bytes, kept)
            .map_err(PcapWriteError::from)
            .and_then(|packet| capture.write_packet(&packet));
        if let Err(error) = written {
            self.capture = None;
            self.fail("capture", io_cause(error));
        }
    }

    pub(crate) fn event(&mut self, now_ns: u64, card: CardId, event: Event) {
        let Some(trace) = &mut self.trace else { return };
        let time = Duration::from_nanos(now_ns);
        let (seconds, ns) = (time.as_secs(), time.subsec_nanos());
        if let Err(cause) = writeln!(trace, "{seconds}.{ns:09} card{} {event}", card.0) {
            self.trace = None;
            self.fail("trace", cause);
        }
    }

    pub(crate) fn finish(&mut self) -> Result<(), RecordError> {
        self.close_capture();
        self.close_trace();
        self.first_error.take().map_or(Ok(()), Err)
    }

    fn close_capture(&mut self) {
        if let Some(Err(error)) = self.capture.take().map(|mut capture| capture.flush()) {
            self.fail("capture", io_cause(error));
        }
    }

    fn close_trace(&mut self) {
        if let Some(Err(cause)) = self.trace.take().map(|mut trace| trace.flush()) {
            self.fail("trace", cause);
        }
    }

    fn fail(&mut self, what: &'static str, cause: io::Error) {
        self.first_error.get_or_insert(RecordError { what, cause });
    }
}

fn io_cause(error: PcapWriteError) -> io::Error {
    match error {
        PcapWriteError::Io(cause) | PcapWriteError::FieldWriteFailed(_, cause) => cause,
        other => io::Error::other(other),
    }
}
