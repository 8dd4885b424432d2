//! Sends a batch of messages between two endpoints, and waits for them.
//!
//! `cargo run --example messages [DEVICE]`, where `DEVICE` is `sim` unless it is given.

use std::error::Error;
use std::time::Duration;

use uenic::{Device, EndpointConfig, Operation, Transport};

const MESSAGES: usize = 4;

fn main() -> Result<(), Box<dyn Error>> {
    let device = Device::open(&std::env::args().nth(1).unwrap_or("sim".into()))?;
    let mut completions = device.completion_queue(2 * MESSAGES)?;
    let config = EndpointConfig::new(Transport::Rud);
    let mut sender = device.endpoint(&completions, &config)?;
    let mut receiver = device.endpoint(&completions, &config)?;

    // Between processes, pass `receiver.address()` as text or as bytes.
    let peer = device.address_handle(receiver.address())?;
    for buffer in device.buffers(MESSAGES, 4096)? {
        receiver.receive(buffer, 0)?;
    }

    let mut batch = sender.batch();
    for (id, mut buffer) in (0..).zip(device.buffers(MESSAGES, 4096)?) {
        let text = format!("gradient {id}");
        buffer.set_len(text.len());
        buffer.copy_from_slice(text.as_bytes());
        batch.send(&peer, buffer, id)?;
    }
    drop(batch);

    for _ in 0..2 * MESSAGES {
        let completion = completions.wait(Duration::from_secs(5))?.next().ok_or("timed out")?;
        completion.result?;
        if completion.operation == Operation::Receive {
            println!("received {}", String::from_utf8_lossy(&completion.buffer));
        }
    }
    Ok(())
}
