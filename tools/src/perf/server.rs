//! The side of `perf` that receives, and counts what arrives.

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value;
use uenic::{Endpoint, Operation};
use zerocopy::{FromBytes, IntoBytes};

use super::{
    GREETING, LARGEST_MESSAGE_BYTES, MEASURED, Mode, Outcome, Place, RECEIVES_PER_SEND, Request,
};
use crate::dialogue::{Dialogue, Event, Kind};
use crate::interrupt::CHECK_PERIOD;
use crate::station::post_receives;

const NONSENSE: &str = "the client's message makes no sense";

pub fn serve(dialogue: &mut Dialogue, endpoint: &mut Endpoint) -> Result<(Value, String)> {
    dialogue.station.announce();
    let request = await_request(dialogue)?;
    let size_bytes = request.size_bytes.get() as usize;
    ensure!(size_bytes <= LARGEST_MESSAGE_BYTES, NONSENSE);
    let mode = Mode::value_variants().iter().find(|&&mode| mode as u8 == request.mode);
    let mode = *mode.context(NONSENSE)?;
    let device = &dialogue.station.device;
    if mode == Mode::Lat {
        dialogue.station.service.check_message_size(device, size_bytes)?;
    }
    let client = request.client.handle(dialogue)?;
    let depth = mode.sends(size_bytes) * RECEIVES_PER_SEND;
    post_receives(endpoint, device.buffers(depth, size_bytes)?, MEASURED)?;
    dialogue.say(Kind::Ready, 0, Place::of(endpoint).as_bytes());

    let (mut received, mut claimed) = (0, None::<Outcome>);
    let mut to_repost = Vec::with_capacity(depth);
    let outcome = loop {
        dialogue.flush()?;
        dialogue.spin()?;
        while let Some(event) = dialogue.next()? {
            match event {
                Event::Completed(completion) => {
                    let is_arrival = completion.operation == Operation::Receive;
                    received += u64::from(is_arrival);
                    if is_arrival && mode == Mode::Lat {
                        let answered = endpoint.send(&client, completion.buffer, MEASURED);
                        answered.map_err(uenic::Error::from)?;
                    } else {
                        to_repost.push(completion.buffer);
                    }
                }
                Event::Message(message) => {
                    if message.header.kind == Kind::End {
                        let outcome = Outcome::read_from_bytes(message.body()).ok();
                        claimed = Some(outcome.context(NONSENSE)?);
                    }
                    dialogue.recycle(message);
                }
            }
        }
        if !to_repost.is_empty() {
            post_receives(endpoint, to_repost.drain(..), MEASURED)?;
        }
        if let Some(outcome) = claimed.take_if(|outcome| received >= outcome.messages.get()) {
            break outcome;
        }
    };
    let sent = outcome.messages.get();
    ensure!(received == sent, "{received} messages arrived, but the client sent {sent}");
    dialogue.say(Kind::Done, 0, &[]);
    Ok(outcome.report(size_bytes))
}

/// A dialogue's first event is its client's hello.
fn await_request(dialogue: &mut Dialogue) -> Result<Request> {
    loop {
        dialogue.wait(CHECK_PERIOD)?;
        if let Some(Event::Message(hello)) = dialogue.next()? {
            let request = Request::read_from_bytes(&hello.body()[GREETING.len()..]).ok();
            dialogue.recycle(hello);
            return request.context(NONSENSE);
        }
        dialogue.flush()?;
    }
}
