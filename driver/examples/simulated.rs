//! Testing a program on simulated cards and a bad network: `cargo run -p uenic --example simulated`.
//! Time is virtual, and the seed replays every fault.

use std::error::Error;
use std::time::Duration;

use uenic::sim::{Fabric, Faults};
use uenic::{EndpointConfig, Failure, Request, Transport};

fn main() -> Result<(), Box<dyn Error>> {
    let faults = Faults::new().loss(0.1).duplicate(0.05).corrupt(0.01).reorder(0.1);
    let fabric = Fabric::builder().seed(7).faults(faults).build()?;
    let (near, far) = (fabric.open(0)?, fabric.open(1)?);
    let config = EndpointConfig::new(Transport::Rod);
    let (mut sent, mut received) = (near.completion_queue(128)?, far.completion_queue(128)?);
    let (mut sender, mut receiver) =
        (near.endpoint(&sent, &config)?, far.endpoint(&received, &config)?);
    let (peer, patience) = (near.address_handle(receiver.address())?, Duration::from_secs(120));

    for (number, buffer) in (0u8..).zip(far.buffers(100, 1)?) {
        receiver.receive(buffer, 0)?;
        sender.post(Request::send(&peer, &[number]), 0)?;
    }
    for number in 0..100 {
        let message = received.wait(patience)?.next().ok_or("timed out")?;
        assert_eq!(message.buffer[..], [number]);
        sent.wait(patience)?.next().ok_or("timed out")?.result?;
    }
    println!("100 messages came in order, after {} resends", near.counters()?.retrans_pkts);

    fabric.kill(1);
    sender.post(Request::probe(&peer), 0)?;
    let probe = sent.wait(patience)?.next().ok_or("timed out")?;
    assert_eq!(probe.result, Err(Failure::Unresponsive));
    println!("the peer's death was known after {:.0?} of virtual time", fabric.now());
    Ok(())
}
