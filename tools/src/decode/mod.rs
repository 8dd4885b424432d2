//! `decode`: the Ultra Ethernet packets in a capture, a line for each.

mod capture;
mod datagram;
mod fields;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod headers;
mod line;
mod names;
mod packet;

use std::fs::File;
use std::io::{self, BufReader, BufWriter, ErrorKind, IsTerminal, Read, StdoutLock, Write};
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use clap::Args;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;

use self::capture::{Capture, Next};
use self::packet::{Crc, Packet};
use crate::inspect::time_of_day;
use crate::{BadUsage, Global, interrupt, output};

const BUFFER_BYTES: usize = 1 << 16;

#[derive(Args)]
pub struct DecodeArgs {
    /// A pcap or pcapng file, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    fabric: Fabric,
}

/// What a fabric agrees on, and no packet says.
#[derive(Args)]
struct Fabric {
    /// The packets have no CRC trailer
    #[arg(long)]
    no_crc: bool,
    /// UDP destination ports to decode beside 4793, such as 16384-32767 for per-process ports
    #[arg(long, value_name = "N[-M]", value_delimiter = ',', value_parser = ports)]
    port: Vec<RangeInclusive<u16>>,
    /// The protocol number of Ultra Ethernet directly over IP
    #[arg(long, value_name = "N", default_value_t = 253)]
    ip_protocol: u8,
    /// The DSCPs of trimmed packets. Over UDP their lengths give them away without it
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = clap::value_parser!(u8).range(..64))]
    trimmed_dscp: Vec<u8>,
}

impl Fabric {
    fn listens_on(&self, port: u16) -> bool {
        let standard = uenic::Address::new(Ipv4Addr::UNSPECIFIED).port;
        port == standard || self.port.iter().any(|ports| ports.contains(&port))
    }
}

fn ports(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("write a port as 4794, or a range as 16384-32767".into()),
    }
}

fn cut_short(header: &str, is_by_capture: bool) -> String {
    let culprit = if is_by_capture { "the snap length cut it" } else { "it ends" };
    format!("{culprit} inside its {header} header")
}

pub fn run(global: &Global, args: &DecodeArgs) -> Result<()> {
    let (name, file) = match args.file.as_os_str() == "-" {
        true => ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from)),
        false => (args.file.display().to_string(), File::open(&args.file)),
    };
    let cannot_read = || format!("could not read {name}");
    let file = file.with_context(cannot_read)?;
    if file.is_terminal() {
        return Err(BadUsage("a capture is no text; name a file, or pipe one in".into()).into());
    }
    let mut printer = Printer {
        out: BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock()),
        is_json: global.json,
        is_live: !file.metadata().with_context(cannot_read)?.is_file(),
        tally: Tally::default(),
    };
    let input = BufReader::with_capacity(BUFFER_BYTES, Interruptible(file));
    let mut capture = Capture::open(input).with_context(cannot_read)?;
    for number in 1.. {
        let line = Line { frame: number, ..Line::default() };
        match capture.next().with_context(cannot_read)? {
            Next::Frame(frame) => {
                let line = Line { time_ns: frame.time_ns, ..line };
                printer.frame(line, packet::dissect(&frame, &args.fabric))?;
            }
            Next::CutOff { is_in_frame } => {
                if is_in_frame {
                    printer.print(&Line { error: Some("the file ends inside it"), ..line })?;
                }
                printer.flush()?;
                output::note(format_args!("{name} is cut off after {} whole frames", number - 1));
                break;
            }
            Next::End => break,
        }
    }
    printer.flush()?;
    printer.tally.advise();
    Ok(())
}

/// A file or pipe whose reads end at a signal.
struct Interruptible(File);

impl Read for Interruptible {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let period = Timespec::try_from(interrupt::CHECK_PERIOD).ok();
        loop {
            interrupt::check().map_err(io::Error::other)?;
            if poll(&mut [PollFd::new(&self.0, PollFlags::IN)], period.as_ref())? > 0 {
                return self.0.read(into);
            }
        }
    }
}

/// A line has either a packet or an error, with as much of the packet as could be read.
#[derive(Clone, Copy, Default, Serialize)]
struct Line<'a> {
    frame: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    segment: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time_ns: Option<u64>,
    #[serde(flatten)]
    packet: Option<&'a Packet>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partial: Option<&'a Packet>,
}

impl std::fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.frame)?;
        if let Some(segment) = self.segment {
            write!(f, ".{segment}")?;
        }
        if let Some(ns) = self.time_ns {
            write!(f, " {}", time_of_day(SystemTime::UNIX_EPOCH + Duration::from_nanos(ns)))?;
        }
        if let Some(packet) = self.packet.or(self.partial) {
            write!(f, " {packet}")?;
        }
        self.error.map_or(Ok(()), |error| write!(f, " [{error}]"))
    }
}

/// Enough to tell when an option was forgotten.
#[derive(Default)]
struct Tally {
    packets: u64,
    good_crcs: u64,
    bad_crcs: u64,
    other_frames: u64,
}

impl Tally {
    fn advise(&self) {
        if self.bad_crcs > 0 && self.good_crcs == 0 {
            output::note("no CRC was good; if these packets have no trailer, give --no-crc");
        } else if self.packets == 0 && self.other_frames > 0 {
            output::note("no frame was UET; --port names other UDP ports than 4793");
        }
    }
}

struct Printer {
    out: BufWriter<StdoutLock<'static>>,
    is_json: bool,
    /// Whether the next frame may be long in coming, so that no line may wait for it.
    is_live: bool,
    tally: Tally,
}

impl Printer {
    fn frame(&mut self, line: Line, packets: Result<Vec<Packet>, String>) -> Result<()> {
        if let Err(error) = &packets {
            self.tally.other_frames += 1;
            self.print(&Line { error: Some(error), ..line })?;
        }
        let packets = packets.unwrap_or_default();
        for (index, packet) in packets.iter().enumerate() {
            self.tally.packets += 1;
            self.tally.good_crcs += u64::from(packet.crc == Crc::Good);
            self.tally.bad_crcs += u64::from(packet.crc == Crc::Bad);
            let line = Line { segment: (packets.len() > 1).then_some(index + 1), ..line };
            self.print(&match packet.error.as_deref() {
                None => Line { packet: Some(packet), ..line },
                error => Line { error, partial: Some(packet), ..line },
            })?;
        }
        if self.is_live { self.flush() } else { Ok(()) }
    }

    /// No text from the capture is in a line, so there is nothing to escape.
    fn print(&mut self, line: &Line) -> Result<()> {
        let written = match self.is_json {
            true => serde_json::to_writer(&mut self.out, line).map_err(io::Error::from),
            false => write!(self.out, "{line}"),
        };
        checked(written.and_then(|()| self.out.write_all(b"\n")))
    }

    fn flush(&mut self) -> Result<()> {
        checked(self.out.flush())
    }
}

fn checked(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(output::ReaderLeft.into()),
        written => written.context("could not write to standard output"),
    }
}
