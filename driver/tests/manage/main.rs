//! Managing a device: directly, in its application's process, and through its control socket.
#![cfg(feature = "sim")]

mod card;
mod hostile;
mod sharing;

use std::fmt::Debug;
use std::time::Duration;

use uenic::{Device, EndpointConfig, Transport};

/// Only a hang takes this long, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
fn refusal<T: Debug>(result: uenic::Result<T>, saying: &str) -> uenic::Error {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(saying), "{error}");
    error
}

/// Has the device send `count` messages to itself, one after another.
fn talk_to_itself(device: &Device, count: usize) -> uenic::Result<()> {
    let mut queue = device.completion_queue(2)?;
    let mut endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud))?;
    let own_address = device.address_handle(endpoint.address())?;
    let mut buffers = device.buffers(2, 100)?;
    for _ in 0..count {
        endpoint.receive(buffers.remove(0), 0)?;
        endpoint.send(&own_address, buffers.remove(0), 0)?;
        while buffers.len() < 2 {
            let completion = queue.wait(PATIENCE)?.next().expect("a completion in time");
            completion.result.unwrap();
            buffers.push(completion.buffer);
        }
    }
    Ok(())
}
