//! `ping`: messages that come back as they were, with no framing, so that the other end may be
//! any implementation.

mod echo;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{Args, value_parser};
use serde_json::json;
use uenic::{AddressHandle, Buffer, LARGEST_PAYLOAD_MTU, Operation, Transport};

use crate::device::TrafficArgs;
use crate::interrupt::{self, CHECK_PERIOD};
use crate::station::{DEVICE_HEAD_START, Station, post_receives, send_failed};
use crate::{Global, dialogue, output, units};

const LARGEST_MESSAGE_BYTES: usize = 1 << 20;
const RECEIVES: usize = 2;
/// A message that differs may be meant for an earlier `ping`, so the true echo gets this long.
const WAIT_AFTER_MISMATCH: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct PingArgs {
    /// Where `uenic ping --listen` runs: IP or IP:PORT
    #[arg(value_name = "IP", value_parser = units::peer, required_unless_present = "listen")]
    peer: Option<SocketAddr>,
    /// Echo every peer's messages, until interrupted
    #[arg(long, conflicts_with_all = ["peer", "count", "size", "interval"])]
    listen: bool,
    /// How many messages to send
    #[arg(short, long, value_name = "N", default_value_t = 4)]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    count: u64,
    /// The bytes in each, up to 1M; by SRD, up to the payload MTU
    #[arg(short, long, value_name = "SIZE", default_value = "64")]
    #[arg(value_parser = units::size_up_to::<LARGEST_MESSAGE_BYTES>)]
    size: usize,
    /// The pause between an echo and the next message
    #[arg(short, long, value_name = "TIME", default_value = "200ms")]
    #[arg(value_parser = units::duration)]
    interval: Duration,
    #[command(flatten)]
    traffic: TrafficArgs,
}

/// A receive of this size fits any message.
fn receive_bytes(transport: Transport) -> usize {
    if transport == Transport::Srd { LARGEST_PAYLOAD_MTU } else { LARGEST_MESSAGE_BYTES }
}

pub fn run(global: &Global, args: &PingArgs) -> Result<()> {
    let (device, service) = args.traffic.open(global)?;
    let Some(peer) = args.peer else {
        return echo::serve(global, &device, service);
    };
    service.check_message_size(&device, args.size)?;
    let mut station = Station::new(&device, service, RECEIVES)?;
    let receives = device.buffers(RECEIVES, receive_bytes(service.transport))?;
    post_receives(&mut station.endpoint, receives, 0)?;
    let mut pinger = Pinger { handle: device.address_handle(service.at(peer))?, station, peer };

    let mut buffer = device.buffer(args.size)?;
    let (mut min_us, mut max_us, mut total_us) = (f64::INFINITY, 0.0_f64, 0.0);
    for sequence in 1..=args.count {
        if sequence > 1 {
            pause(args.interval)?;
        }
        let round_trip;
        (round_trip, buffer) = pinger.exchange(buffer)?;
        let us = round_trip.as_nanos() as f64 / 1e3;
        (min_us, max_us, total_us) = (min_us.min(us), max_us.max(us), total_us + us);
        if !global.json {
            output::print(format_args!(
                "{} bytes from {peer}: seq={sequence} time={us:.1} µs",
                args.size
            ))?;
        }
    }
    let (count, mean_us) = (args.count, total_us / args.count as f64);
    let json = json!({
        "echoes": count,
        "size": args.size,
        "min_us": min_us,
        "mean_us": mean_us,
        "max_us": max_us,
    });
    let times = format!("min/mean/max {min_us:.1}/{mean_us:.1}/{max_us:.1} µs");
    global.report(&json, &[format!("{count} echoed intact; round trip {times}")])
}

fn pause(mut left: Duration) -> Result<()> {
    while !left.is_zero() {
        interrupt::check()?;
        std::thread::sleep(left.min(CHECK_PERIOD));
        left = left.saturating_sub(CHECK_PERIOD);
    }
    Ok(())
}

struct Pinger {
    station: Station,
    handle: AddressHandle,
    peer: SocketAddr,
}

impl Pinger {
    /// Sends fresh bytes in `buffer`, and returns it with the time until their echo came.
    fn exchange(&mut self, mut buffer: Buffer) -> Result<(Duration, Buffer)> {
        let Self { station: Station { endpoint, completions, device, service }, handle, peer } =
            self;
        let words = (dialogue::random_tag()..=u32::MAX).chain(0..);
        let expected: Vec<u8> = words.flat_map(u32::to_le_bytes).take(buffer.len()).collect();
        buffer.copy_from_slice(&expected);

        let sent_at = device.now();
        endpoint.send(handle, buffer, 0).map_err(uenic::Error::from)?;
        let (mut returned, mut round_trip, mut mismatch) = (None, None, None);
        loop {
            interrupt::check()?;
            let arrived = completions.wait(CHECK_PERIOD)?;
            let waited = device.now() - sent_at;
            for completion in arrived {
                if completion.operation == Operation::Send {
                    completion.result.map_err(|failure| send_failed(device, *peer, failure))?;
                    returned = Some(completion.buffer);
                    continue;
                }
                if completion.result.is_ok() && completion.buffer[..] == expected {
                    round_trip.get_or_insert(waited);
                } else if completion.source.is_some_and(|source| source.ip == peer.ip()) {
                    mismatch.get_or_insert((waited, completion.buffer.len()));
                }
                post_receives(endpoint, [completion.buffer], 0)?;
            }
            if let Some(round_trip) = round_trip
                && let Some(buffer) = returned
            {
                return Ok((round_trip, buffer));
            }
            let extra = if returned.is_none() { DEVICE_HEAD_START } else { Duration::ZERO };
            let has_timed_out = waited >= service.patience() + extra;
            match (round_trip, mismatch) {
                (None, Some((at, len))) if has_timed_out || waited >= at + WAIT_AFTER_MISMATCH => {
                    bail!("{peer} echoed {len} bytes that differ from the {} sent", expected.len())
                }
                // A broker's device has deadlines of its own, which may be longer.
                _ if has_timed_out && returned.is_none() => bail!(
                    "timed out: {peer} has not taken the message within {:?}",
                    service.patience()
                ),
                _ => ensure!(
                    !has_timed_out,
                    "timed out: {peer} answers, but sent no echo within {:?}; is it running \
                     `uenic ping --listen`?",
                    service.patience()
                ),
            }
        }
    }
}
