//! For `cargo xtask bench operations`, on simulated cards.
//!
//! `simulated` prints the figures in simulated time. `match POSTED BYTES` passes tagged messages
//! while callgrind counts [`counted`], which is the receiving host's share.

use std::time::Duration;

use uenic::sim::Fabric;
use uenic::{
    Access, AddressHandle, CompletionQueue, Device, Endpoint, EndpointConfig, Matching, Request,
    Result, Selector, Transport,
};

const OPERATION_BYTES: usize = 1 << 20;
const OPERATIONS: usize = 64;
const IN_FLIGHT: usize = 8;
const MATCHES: u64 = 200;
/// Long enough for any one message.
const PAUSE: Duration = Duration::from_micros(200);

struct End {
    device: Device,
    queue: CompletionQueue,
    endpoint: Endpoint,
}

fn pair(fabric: &Fabric, config: EndpointConfig) -> Result<(End, End, AddressHandle)> {
    let config = config.depth(64, 16384);
    let open = |card| -> Result<End> {
        let device = fabric.open(card)?;
        let queue = device.completion_queue(16384)?;
        Ok(End { endpoint: device.endpoint(&queue, &config)?, queue, device })
    };
    let (near, far) = (open(0)?, open(1)?);
    let peer = near.device.address_handle(far.endpoint.address())?;
    Ok((near, far, peer))
}

fn matching() -> EndpointConfig {
    EndpointConfig::new(Transport::Rud).matching(Matching::default())
}

/// In Gb/s of simulated time.
fn goodput(kind: &str) -> Result<f64> {
    let fabric = Fabric::builder().build()?;
    let config = if kind == "matched" { matching() } else { EndpointConfig::new(Transport::Rud) };
    let (mut near, mut far, peer) = pair(&fabric, config)?;
    let window = far.device.window(OPERATION_BYTES, Access::new().read().write())?;
    let mut spare = near.device.buffers(IN_FLIGHT, OPERATION_BYTES)?;
    let mut inboxes = far.device.buffers(2 * IN_FLIGHT, OPERATION_BYTES)?;
    let (start, mut posted, mut done) = (fabric.now(), 0, 0);
    while done < OPERATIONS {
        for buffer in inboxes.drain(..) {
            far.endpoint.receive(buffer, 0)?;
        }
        while let Some(buffer) = spare.pop_if(|_| posted < OPERATIONS) {
            let request = match kind {
                "write" => Request::write(&peer, buffer, window.key(), 0),
                "read" => Request::read(&peer, buffer, window.key(), 0),
                _ => Request::send(&peer, buffer),
            };
            near.endpoint.post(request, 0)?;
            posted += 1;
        }
        for completion in near.queue.poll()? {
            assert_eq!(completion.result, Ok(()));
            spare.push(completion.buffer);
            done += 1;
        }
        inboxes.extend(far.queue.poll()?.map(|completion| completion.buffer));
    }
    Ok((8 * OPERATIONS * OPERATION_BYTES) as f64 / (fabric.now() - start).as_nanos() as f64)
}

/// In µs of simulated time, from posting a short message to its completion, while 1 GiB goes to the
/// same peer: as a message, or by SRD as a write. It is the longest of several tries.
fn overtaking(transport: Transport) -> Result<f64> {
    const GIB: usize = 1 << 30;
    let fabric = Fabric::builder().build()?;
    let (mut near, mut far, peer) = pair(&fabric, EndpointConfig::new(transport))?;
    let _for_srd = far.device.address_handle(near.endpoint.address())?;
    let window = far.device.window(GIB, Access::new().write())?;
    let long = near.device.buffer(GIB)?;
    if transport == Transport::Srd {
        near.endpoint.post(Request::write(&peer, long, window.key(), 0), 0)?;
    } else {
        far.endpoint.receive(far.device.buffer(GIB)?, 0)?;
        near.endpoint.send(&peer, long, 0)?;
    }
    let mut longest = Duration::ZERO;
    for buffer in far.device.buffers(10, 64)? {
        fabric.run_for(PAUSE);
        far.endpoint.receive(buffer, 0)?;
        let start = fabric.now();
        near.endpoint.post(Request::send(&peer, &[0; 64]), 1)?;
        let first = near.queue.wait(Duration::from_secs(1))?.next().expect("nothing completed");
        assert_eq!((first.id, first.result), (1, Ok(())));
        longest = longest.max(fabric.now() - start);
    }
    assert!(far.device.counters()?.rx_bytes > 16 << 20, "the path was not loaded");
    Ok(longest.as_secs_f64() * 1e6)
}

#[inline(never)]
fn counted(work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
    std::hint::black_box(work())
}

/// Each message is for the newest of `posted` receives, whose tags all differ.
fn pass_tagged(posted: u64, bytes: usize) -> Result<()> {
    let fabric = Fabric::builder().build()?;
    let (mut near, mut far, peer) = pair(&fabric, matching())?;
    for (tag, buffer) in (MATCHES..).zip(far.device.buffers(posted as usize - 1, 8)?) {
        far.endpoint.post(Request::receive_matching(buffer, Selector::tag(tag)), 0)?;
    }
    let (mut outgoing, mut incoming) =
        (near.device.buffers(1, bytes)?, far.device.buffers(1, bytes)?);
    for tag in 0..MATCHES {
        counted(&mut || {
            let request = Request::receive_matching(incoming.remove(0), Selector::tag(tag));
            Ok(far.endpoint.post(request, 0)?)
        })?;
        near.endpoint.post(Request::send(&peer, outgoing.remove(0)).tag(tag), 0)?;
        while incoming.is_empty() {
            fabric.run_for(PAUSE);
            counted(&mut || {
                incoming.extend(far.queue.poll()?.map(|completion| completion.buffer));
                Ok(())
            })?;
            fabric.run_for(PAUSE);
            outgoing.extend(near.queue.poll()?.map(|completion| completion.buffer));
        }
        assert_eq!((incoming[0].len(), outgoing.len()), (bytes, 1));
    }
    println!(r#"{{"messages": {MATCHES}}}"#);
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [mode, posted, bytes] if mode == "match" => pass_tagged(posted.parse()?, bytes.parse()?)?,
        _ => {
            let figures = serde_json::json!({
                "send": goodput("send")?,
                "write": goodput("write")?,
                "read": goodput("read")?,
                "matched": goodput("matched")?,
                "rud": overtaking(Transport::Rud)?,
                "srd": overtaking(Transport::Srd)?,
            });
            println!("{figures}");
        }
    }
    Ok(())
}
