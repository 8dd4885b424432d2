//! Sends and completions on a simulated card, for `cargo xtask bench fast-path` to count under
//! callgrind. Only [`post_batch`] and [`collect_batch`] are counted; the card runs between them.

use std::time::Duration;

use uenic::sim::Fabric;
use uenic::{AddressHandle, Buffer, CompletionQueue, Endpoint, EndpointConfig, Result, Transport};

const BATCH: usize = 32;
const BATCHES: usize = 200;
const MESSAGE_BYTES: usize = 64;
/// Long enough for a batch to be acknowledged, and for the card to go back to sleep.
const PAUSE: Duration = Duration::from_millis(1);

#[inline(never)]
fn post_batch(
    endpoint: &mut Endpoint,
    peer: &AddressHandle,
    buffers: &mut Vec<Buffer>,
) -> Result<()> {
    let mut batch = endpoint.batch();
    while let Some(buffer) = buffers.pop() {
        batch.send(peer, buffer, 7)?;
    }
    Ok(())
}

#[inline(never)]
fn collect_batch(completions: &mut CompletionQueue, buffers: &mut Vec<Buffer>) -> Result<()> {
    for completion in completions.poll()? {
        assert!(completion.result.is_ok() && completion.id == 7);
        buffers.push(completion.buffer);
    }
    Ok(())
}

fn main() -> Result<()> {
    let fabric = Fabric::builder().build()?;
    let (near, far) = (fabric.open(0)?, fabric.open(1)?);
    let config = EndpointConfig::new(Transport::Rud);
    let (mut sent, mut received) = (near.completion_queue(BATCH)?, far.completion_queue(BATCH)?);
    let (mut sender, mut receiver) =
        (near.endpoint(&sent, &config)?, far.endpoint(&received, &config)?);
    let peer = near.address_handle(receiver.address())?;
    let (mut outgoing, mut incoming) =
        (near.buffers(BATCH, MESSAGE_BYTES)?, far.buffers(BATCH, MESSAGE_BYTES)?);

    let before = near.host_counters();
    for _ in 0..BATCHES {
        for buffer in incoming.drain(..) {
            receiver.receive(buffer, 0)?;
        }
        post_batch(&mut sender, &peer, &mut outgoing)?;
        fabric.run_for(PAUSE);
        collect_batch(&mut sent, &mut outgoing)?;
        incoming.extend(received.poll()?.map(|completion| completion.buffer));
        assert_eq!((outgoing.len(), incoming.len()), (BATCH, BATCH));
    }
    let after = near.host_counters();
    println!(
        r#"{{"batches": {BATCHES}, "sends": {}, "doorbell_writes": {}, "register_reads": {}}}"#,
        after.descriptors_posted - before.descriptors_posted,
        after.doorbell_writes + after.arm_writes - before.doorbell_writes - before.arm_writes,
        after.register_reads - before.register_reads,
    );
    Ok(())
}
