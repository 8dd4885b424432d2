//! `perf`: latency, bandwidth and message rate.
//!
//! The two ends agree on a run in a dialogue, and measure between endpoints of their own. Those
//! carry nothing else, so no measured message needs a header, and no payload is ever touched.

mod client;
mod server;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use uenic::{AddressHandle, Device, Endpoint, EndpointConfig};
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::device::TrafficArgs;
use crate::dialogue::{CONTROL_BYTES, CONTROL_DEPTH, Capacity, Dialogue};
use crate::interrupt::CHECK_PERIOD;
use crate::station::Service;
use crate::{Global, units};

const GREETING: &str = "uenic perf 1";
/// The id of every measured send and receive.
const MEASURED: u64 = 1;
const LARGEST_MESSAGE_BYTES: usize = 64 << 20;
/// A stream keeps this much posted: many round trips' worth at 100 Gb/s.
const STREAM_BYTES: usize = 2 << 20;
const MAX_SENDS: usize = 1024;
/// A send can complete before the server has posted its buffer again, so the server has more.
const RECEIVES_PER_SEND: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Mode {
    /// One-way latency: half the round trip of one message at a time
    Lat,
    /// Bandwidth, in millions of bytes a second
    Bw,
    /// Messages a second
    Rate,
}

#[derive(Args)]
pub struct PerfArgs {
    /// What to measure; a listener follows its client
    #[arg(ignore_case = true)]
    mode: Mode,
    /// Where `uenic perf MODE --listen` runs: IP or IP:PORT
    #[arg(value_name = "IP", value_parser = units::peer, required_unless_present = "listen")]
    peer: Option<SocketAddr>,
    /// Serve one client's run, with the client's size and time
    #[arg(long, conflicts_with = "peer")]
    listen: bool,
    /// The bytes in a message, up to 64M [default: 8; for bw 256K, or by SRD the payload MTU]
    #[arg(short, long, value_name = "SIZE", value_parser = units::size_up_to::<LARGEST_MESSAGE_BYTES>)]
    size: Option<usize>,
    /// For how long to measure
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = units::positive_duration)]
    seconds: Duration,
    #[command(flatten)]
    traffic: TrafficArgs,
}

/// Where a measuring endpoint is, on its host.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Place {
    pid: U16,
    index: U16,
    key: U32,
}

/// Follows the greeting in the client's hello.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    client: Place,
    size_bytes: U32,
    mode: u8,
}

/// What the client saw delivered, for the server to confirm.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Outcome {
    messages: U64,
    elapsed_ns: U64,
}

impl Mode {
    /// How many sends the client keeps posted.
    fn sends(self, size_bytes: usize) -> usize {
        match self {
            // The next may start before the last one's ACK is back.
            Self::Lat => 2,
            Self::Bw | Self::Rate => (STREAM_BYTES / size_bytes.max(1)).clamp(2, MAX_SENDS),
        }
    }
}

impl Place {
    fn of(endpoint: &Endpoint) -> Self {
        let address = endpoint.address();
        Self { pid: address.pid.into(), index: address.index.into(), key: address.key.into() }
    }

    /// A handle for this place on the host of the dialogue's peer.
    fn handle(self, dialogue: &Dialogue) -> Result<AddressHandle> {
        let mut address =
            dialogue.station.service.at(dialogue.peer().context("there is no peer")?);
        (address.pid, address.index) = (self.pid.get(), self.index.get());
        address.key = self.key.get();
        Ok(dialogue.station.device.address_handle(address)?)
    }
}

impl Outcome {
    fn report(&self, size_bytes: usize) -> (Value, String) {
        let (messages, seconds) = (self.messages.get(), self.elapsed_ns.get().max(1) as f64 / 1e9);
        let msg_per_s = messages as f64 / seconds;
        let mb_per_s = msg_per_s * size_bytes as f64 / 1e6;
        let json = json!({
            "size": size_bytes,
            "messages": messages,
            "seconds": seconds,
            "mb_per_s": mb_per_s,
            "msg_per_s": msg_per_s,
        });
        let text = format!(
            "{messages} messages of {size_bytes} bytes delivered in {seconds:.2} s: \
             {mb_per_s:.1} MB/s, {msg_per_s:.0} messages/s"
        );
        (json, text)
    }
}

/// A dialogue, and the endpoint to measure with. They share a completion queue.
fn open(device: &Device, service: Service) -> Result<(Dialogue, Endpoint)> {
    let depth = MAX_SENDS * RECEIVES_PER_SEND;
    let capacity =
        Capacity { receives: CONTROL_DEPTH, receive_bytes: CONTROL_BYTES, caller_depth: depth };
    let dialogue = Dialogue::new(device, service, GREETING, capacity)?;
    let config = EndpointConfig::new(service.transport).depth(depth, depth);
    let endpoint = device.endpoint(&dialogue.station.completions, &config)?;
    Ok((dialogue, endpoint))
}

pub fn run(global: &Global, args: &PerfArgs) -> Result<()> {
    let (device, service) = args.traffic.open(global)?;
    let (mut dialogue, mut endpoint) = open(&device, service)?;
    let measured = match args.peer {
        Some(server) => client::measure(&mut dialogue, &mut endpoint, server, args),
        None => server::serve(&mut dialogue, &mut endpoint),
    };
    let (json, text) = measured.map_err(|error| dialogue.abandon(error))?;
    while !dialogue.part(CHECK_PERIOD) {}
    global.report(&json, &[text])
}
