//! A write, a read and an atomic on a peer's memory: `cargo run -p uenic --example one_sided`.

use std::error::Error;
use std::time::Duration;

use uenic::{Access, AtomicOp, Completion, Device, EndpointConfig, Request, Transport};

fn main() -> Result<(), Box<dyn Error>> {
    let config = EndpointConfig::new(Transport::Rud);

    // The target hands out an address and a key. It does nothing more, not even poll.
    let far = Device::open("udp:127.0.0.1:0")?;
    let target = far.endpoint(&far.completion_queue(1)?, &config)?;
    let window = far.window(4096, Access::new().read().write().atomic())?;
    window.write(0, &41u64.to_le_bytes())?;
    let (address, key) = (target.address(), window.key());

    let near = Device::open("udp:127.0.0.1:0")?;
    let mut completions = near.completion_queue(16)?;
    let mut endpoint = near.endpoint(&completions, &config)?;
    let peer = near.address_handle(address)?;
    // Operations have no order among themselves, so each is awaited before the next.
    let mut run = |request| -> Result<Completion, Box<dyn Error>> {
        endpoint.post(request, 0)?;
        let done = completions.wait(Duration::from_secs(30))?.next().ok_or("timed out")?;
        done.result?;
        Ok(done)
    };

    run(Request::write(&peer, b"gradient", key, 64))?;
    let read = run(Request::read(&peer, near.buffer(8)?, key, 64))?;
    assert_eq!(&read.buffer[..], b"gradient");

    let added = run(Request::fetch_atomic(&peer, AtomicOp::Sum, &1u64, key, 0))?;
    let mut now = [0; 8];
    window.read(0, &mut now)?;
    assert_eq!((added.fetched(), u64::from_le_bytes(now)), (Some(41u64), 42));
    println!("wrote and read 8 bytes, and counted from 41 to 42");
    Ok(())
}
