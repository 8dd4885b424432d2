//! The side of `perf` that sends and keeps the time.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use serde_json::Value;
use uenic::{AddressHandle, Endpoint, Operation, Transport};
use zerocopy::{FromBytes, IntoBytes};

use super::{MEASURED, Mode, Outcome, PerfArgs, Place, Request};
use crate::dialogue::{Dialogue, Event, Kind, random_tag};
use crate::interrupt::CHECK_PERIOD;
use crate::station::post_receives;

const SMALL_MESSAGE_BYTES: usize = 8;
const BULK_MESSAGE_BYTES: usize = 256 << 10;
const SIGNIFICANT_DIGITS: u8 = 3;

pub fn measure(
    dialogue: &mut Dialogue,
    endpoint: &mut Endpoint,
    server: SocketAddr,
    args: &PerfArgs,
) -> Result<(Value, String)> {
    let (device, service) = (&dialogue.station.device, dialogue.station.service);
    let size_bytes = args.size.unwrap_or(match (args.mode, service.transport) {
        (Mode::Bw, Transport::Srd) => device.info().payload_mtu,
        (Mode::Bw, _) => BULK_MESSAGE_BYTES,
        _ => SMALL_MESSAGE_BYTES,
    });
    service.check_message_size(device, size_bytes)?;
    let request = Request {
        client: Place::of(endpoint),
        size_bytes: (size_bytes as u32).into(),
        mode: args.mode as u8,
    };
    dialogue.call(server, random_tag(), request.as_bytes())?;
    let place = Place::read_from_bytes(&expect(dialogue, Kind::Ready)?).ok();
    let to = place.context("the server's answer makes no sense")?.handle(dialogue)?;

    let mut run = Run { dialogue, endpoint, to, size_bytes, duration: args.seconds };
    let mut round_trips_ns = Histogram::new(SIGNIFICANT_DIGITS)?;
    let outcome = match args.mode {
        Mode::Lat => run.ping_pong(&mut round_trips_ns)?,
        Mode::Bw | Mode::Rate => run.stream(args.mode.sends(size_bytes))?,
    };
    run.dialogue.say(Kind::End, 0, outcome.as_bytes());
    expect(run.dialogue, Kind::Done)?;

    let (mut json, mut text) = outcome.report(size_bytes);
    if args.mode == Mode::Lat {
        text = format!("{} round trips of {size_bytes} bytes; one way, in µs:", outcome.messages);
        for (name, quantile) in [("min", 0.0), ("p50", 0.5), ("p99", 0.99), ("max", 1.0)] {
            let one_way_us = round_trips_ns.value_at_quantile(quantile) as f64 / 2e3;
            json[format!("{name}_us")] = one_way_us.into();
            text += &format!("  {name} {one_way_us:.2}");
        }
    }
    Ok((json, text))
}

/// Waits for a message of this kind, and returns its body.
fn expect(dialogue: &mut Dialogue, kind: Kind) -> Result<Vec<u8>> {
    loop {
        dialogue.flush()?;
        dialogue.wait(CHECK_PERIOD)?;
        while let Some(event) = dialogue.next()? {
            let Event::Message(message) = event else { continue };
            let body = (message.header.kind == kind).then(|| message.body().to_vec());
            dialogue.recycle(message);
            if let Some(body) = body {
                return Ok(body);
            }
        }
    }
}

struct Run<'a> {
    dialogue: &'a mut Dialogue,
    endpoint: &'a mut Endpoint,
    to: AddressHandle,
    size_bytes: usize,
    duration: Duration,
}

impl Run<'_> {
    /// Keeps `depth` sends posted, and counts those that complete: each of them was delivered.
    fn stream(&mut self, depth: usize) -> Result<Outcome> {
        let mut free = self.dialogue.station.device.buffers(depth, self.size_bytes)?;
        let started_at = self.dialogue.station.device.now();
        let (mut messages, mut elapsed) = (0, Duration::ZERO);
        while elapsed < self.duration || free.len() < depth {
            if elapsed < self.duration && !free.is_empty() {
                let mut batch = self.endpoint.batch();
                for buffer in free.drain(..) {
                    batch.send(&self.to, buffer, MEASURED).map_err(uenic::Error::from)?;
                }
            }
            self.dialogue.spin()?;
            while let Some(event) = self.dialogue.next()? {
                match event {
                    Event::Completed(completion) => {
                        messages += 1;
                        free.push(completion.buffer);
                    }
                    Event::Message(message) => self.dialogue.recycle(message),
                }
            }
            self.dialogue.flush()?;
            elapsed = self.dialogue.now() - started_at;
        }
        Ok(Outcome { messages: messages.into(), elapsed_ns: (elapsed.as_nanos() as u64).into() })
    }

    /// Sends one message at a time, and times each until its answer is here.
    fn ping_pong(&mut self, round_trips_ns: &mut Histogram<u64>) -> Result<Outcome> {
        let device = self.dialogue.station.device.clone();
        let depth = Mode::Lat.sends(self.size_bytes);
        let mut free = device.buffers(depth, self.size_bytes)?;
        post_receives(self.endpoint, device.buffers(depth, self.size_bytes)?, MEASURED)?;
        let started_at = device.now();
        let (mut sent_at, mut elapsed) = (None, Duration::ZERO);
        while elapsed < self.duration || sent_at.is_some() || free.len() < depth {
            if elapsed < self.duration
                && sent_at.is_none()
                && let Some(buffer) = free.pop()
            {
                sent_at = Some(device.now());
                self.endpoint.send(&self.to, buffer, MEASURED).map_err(uenic::Error::from)?;
            }
            self.dialogue.spin()?;
            while let Some(event) = self.dialogue.next()? {
                match event {
                    Event::Completed(sent) if sent.operation == Operation::Send => {
                        free.push(sent.buffer);
                    }
                    Event::Completed(answer) => {
                        let sent_at = sent_at.take().context("the server answered twice")?;
                        round_trips_ns.record((self.dialogue.now() - sent_at).as_nanos() as u64)?;
                        post_receives(self.endpoint, [answer.buffer], MEASURED)?;
                    }
                    Event::Message(message) => self.dialogue.recycle(message),
                }
            }
            self.dialogue.flush()?;
            elapsed = self.dialogue.now() - started_at;
        }
        let elapsed_ns = (elapsed.as_nanos() as u64).into();
        Ok(Outcome { messages: round_trips_ns.len().into(), elapsed_ns })
    }
}
