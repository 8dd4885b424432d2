//! Tagged messages between two endpoints: `cargo run -p uenic --example messages`.

use std::error::Error;
use std::time::Duration;

use uenic::{Device, EndpointConfig, Matching, Operation, Request, Selector, Transport};

const GRADIENT: u64 = 1;
const WEIGHTS: u64 = 2;

fn main() -> Result<(), Box<dyn Error>> {
    // Or a card's PCI address. Port 0 takes any free ports.
    let device = Device::open("udp:127.0.0.1:0")?;
    let mut completions = device.completion_queue(16)?;
    let config = EndpointConfig::new(Transport::Rud).matching(Matching::default());
    let mut sender = device.endpoint(&completions, &config)?;
    let mut receiver = device.endpoint(&completions, &config)?;
    // Between processes, pass the address as text or as bytes.
    let peer = device.address_handle(receiver.address())?;

    // Short bytes are best copied. A long message stays in its buffer until it is matched.
    sender.post(Request::send(&peer, b"gradient").tag(GRADIENT), 0)?;
    let mut weights = device.buffer(1 << 20)?;
    weights.fill(7);
    sender.post(Request::send(&peer, weights).tag(WEIGHTS), 0)?;

    // Receives may come later, and in another order.
    for tag in [WEIGHTS, GRADIENT] {
        receiver
            .post(Request::receive_matching(device.buffer(1 << 20)?, Selector::tag(tag)), tag)?;
    }
    for _ in 0..4 {
        let done = completions.wait(Duration::from_secs(30))?.next().ok_or("timed out")?;
        done.result?;
        match (done.operation, done.id) {
            (Operation::Receive, GRADIENT) => assert_eq!(&done.buffer[..], b"gradient"),
            (Operation::Receive, _) => assert!(done.buffer.iter().all(|&byte| byte == 7)),
            _ => continue,
        }
        println!("received {} bytes with tag {}", done.message_len, done.id);
    }
    Ok(())
}
