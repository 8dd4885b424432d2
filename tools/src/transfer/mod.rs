//! Moving a file: `send` and `recv`, and the two state machines that `sim copy` runs as well.
//!
//! The sender cuts the file into numbered pieces, which arrive in any order. The receiver keeps a
//! receive posted for every piece of a fixed window, writes the pieces in order, and moves the
//! window on a quarter at a time. So memory is flat, and a slow disk or pipe causes no resends.

mod destination;
mod receiver;
mod sender;
mod sink;
mod source;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use crc_fast::{CrcAlgorithm, Digest};
use serde_json::json;
use uenic::{LARGEST_PAYLOAD_MTU, Transport};

pub use self::destination::{Destination, is_same_file};
pub use self::receiver::Receiver;
pub use self::sender::Sender;
pub use self::sink::Sink;
pub use self::source::Source;
use crate::device::TrafficArgs;
use crate::interrupt::{self, CHECK_PERIOD};
use crate::{Global, dialogue, output, units};

const GREETING: &str = "uenic file transfer 1";
/// How much passes to or from a file's thread at a time, and how many such blocks may wait.
const BLOCK_BYTES: usize = 256 << 10;
const BLOCKS_WAITING: usize = 8;

#[derive(Args)]
pub struct SendArgs {
    /// The file, or - for standard input
    file: PathBuf,
    /// Where `uenic recv` runs: IP or IP:PORT
    #[arg(value_name = "IP", value_parser = units::peer)]
    peer: SocketAddr,
    #[command(flatten)]
    traffic: TrafficArgs,
}

#[derive(Args)]
pub struct RecvArgs {
    /// The file, which appears only once it is whole; or - for standard output
    out: PathBuf,
    #[command(flatten)]
    traffic: TrafficArgs,
}

/// What a transfer does when its file or pipe is not ready.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// It goes on serving the peer.
    RealTime,
    /// It blocks. Virtual time stands still meanwhile, so the disk has no say in a simulated run.
    Virtual,
}

impl Pace {
    /// The next word from a file's thread, if it comes within `patience` or the pace is virtual.
    fn receive<T>(self, channel: &mpsc::Receiver<T>, patience: Duration) -> Result<Option<T>> {
        loop {
            match channel.recv_timeout(if self == Self::Virtual { CHECK_PERIOD } else { patience })
            {
                Ok(word) => return Ok(Some(word)),
                Err(RecvTimeoutError::Timeout) if self == Self::Virtual => interrupt::check()?,
                Err(RecvTimeoutError::Timeout) => return Ok(None),
                Err(RecvTimeoutError::Disconnected) => bail!("the file's thread has stopped"),
            }
        }
    }
}

/// How far the sender may run ahead of what the receiver has written: 8 MiB at the usual MTU.
#[derive(Clone, Copy)]
struct Window {
    pieces: usize,
    /// With the header, and whatever the sender's MTU.
    largest_piece_bytes: usize,
}

impl Window {
    fn of(transport: Transport) -> Self {
        match transport {
            Transport::Srd => Self { pieces: 2048, largest_piece_bytes: LARGEST_PAYLOAD_MTU },
            _ => Self { pieces: 64, largest_piece_bytes: 128 << 10 },
        }
    }
}

/// The length and checksum of the bytes so far.
struct Tally {
    bytes: u64,
    checksum: Digest,
}

impl Tally {
    fn new() -> Self {
        Self { bytes: 0, checksum: Digest::new(CrcAlgorithm::Crc64Nvme) }
    }

    fn add(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        self.checksum.update(bytes);
    }

    fn summary(&self) -> Vec<u8> {
        [self.bytes.to_be_bytes(), self.checksum.finalize().to_be_bytes()].concat()
    }
}

fn is_standard_stream(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn send(global: &Global, args: &SendArgs) -> Result<()> {
    let source = Source::open(&args.file, Pace::RealTime)?;
    let bar = output::progress_bar(source.len_bytes());
    let (device, service) = args.traffic.open(global)?;
    let mut sender = Sender::new(&device, service, args.peer, dialogue::random_tag(), source)?;
    while !sender.step(CHECK_PERIOD).map_err(|error| sender.dialogue.abandon(error))? {
        bar.set_position(sender.bytes());
    }
    drop(bar);
    let bytes = sender.bytes();
    global.report(&json!({ "bytes": bytes }), &[format!("sent {bytes} bytes to {}", args.peer)])
}

pub fn recv(global: &Global, args: &RecvArgs) -> Result<()> {
    let sink = Sink::create(&args.out, Pace::RealTime)?;
    let uses_stdout = sink.is_stdout();
    let (device, service) = args.traffic.open(global)?;
    let mut receiver = Receiver::new(&device, service, sink)?;
    receiver.dialogue.station.announce();
    let bar = output::progress_bar(None);
    while !receiver.step(CHECK_PERIOD).map_err(|error| receiver.dialogue.abandon(error))? {
        bar.set_position(receiver.bytes());
    }
    drop(bar);
    let bytes = receiver.bytes();
    let from = receiver.dialogue.peer().map(|peer| format!(" from {peer}")).unwrap_or_default();
    let (json, lines) = (json!({ "bytes": bytes }), [format!("received {bytes} bytes{from}")]);
    global.report_beside(uses_stdout, &json, &lines)
}
