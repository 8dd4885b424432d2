//! Two devices with many endpoints each. Every endpoint of one sends to its twin on the other in turn.

use serde_json::Value;
use uenic::sim::Fabric;
use uenic::{
    Buffer, CompletionQueue, Device, Endpoint, EndpointConfig, Matching, Options, Transport,
};

use crate::relay::{HUB, PEER};
use crate::{Outcome, PATIENCE, meter};

const AT_ONCE: usize = 50;
const DEPTH: usize = 4;
const MESSAGES_PER_ROUND: usize = 20_000;
const MESSAGE_BYTES: usize = 64;

struct Side {
    endpoints: Vec<Endpoint>,
    /// One for all endpoints, or one for each.
    queues: Vec<CompletionQueue>,
    spare: Vec<Buffer>,
}

impl Side {
    fn new(device: &Device, count: usize, is_matching: bool) -> Outcome<Self> {
        let mut config = EndpointConfig::new(Transport::Rud).depth(DEPTH, DEPTH);
        let mut depths = vec![count * DEPTH];
        if is_matching {
            let matching = Matching::default().eager_limit(MESSAGE_BYTES).overflow_buffers(DEPTH);
            (config, depths) = (config.matching(matching), vec![DEPTH; count]);
        }
        let queues: Vec<_> = depths
            .into_iter()
            .map(|depth| device.completion_queue(depth))
            .collect::<Result<_, _>>()?;
        let endpoints = (0..count).map(|nth| device.endpoint(&queues[nth % queues.len()], &config));
        let endpoints = endpoints.collect::<Result<_, _>>()?;
        Ok(Self { endpoints, queues, spare: device.buffers(count, MESSAGE_BYTES)? })
    }

    /// Takes one completion from the queue of endpoint `nth`.
    fn next(&mut self, nth: usize) -> Outcome<(usize, Buffer)> {
        let queues = self.queues.len();
        let completion = self.queues[nth % queues].wait(PATIENCE)?.next().ok_or("nothing came")?;
        completion.result?;
        Ok((completion.id as usize, completion.buffer))
    }
}

/// `kind` is `direct` or `matching` on the UDP fallback, or `card` for direct ones on the simulator.
pub fn run(kind: &str, count: usize) -> Outcome<Value> {
    let devices = if kind == "card" {
        let fabric = Fabric::builder().endpoints(count).build()?;
        [fabric.open(0)?, fabric.open(1)?]
    } else {
        let options = Options::default().endpoints(count);
        [Device::open_with(HUB, &options)?, Device::open_with(PEER, &options)?]
    };
    let mut near = Side::new(&devices[0], count, kind == "matching")?;
    let mut far = Side::new(&devices[1], count, kind == "matching")?;
    let twins = far.endpoints.iter().map(|twin| devices[0].address_handle(twin.address()));
    let twins = twins.collect::<Result<Vec<_>, _>>()?;
    for (id, (endpoint, buffer)) in (0..).zip(far.endpoints.iter_mut().zip(far.spare.drain(..))) {
        endpoint.receive(buffer, id)?;
    }

    let mut turns = (0..count).cycle();
    meter::measure(|| {
        for _ in 0..MESSAGES_PER_ROUND / AT_ONCE {
            let batch: Vec<_> = turns.by_ref().take(AT_ONCE).collect();
            for &nth in &batch {
                let mut buffer = near.spare.pop().ok_or("too few endpoints")?;
                buffer[..8].copy_from_slice(&nth.to_le_bytes());
                near.endpoints[nth].send(&twins[nth], buffer, 0)?;
            }
            for &nth in &batch {
                let (id, buffer) = far.next(nth)?;
                assert_eq!(buffer[..8], id.to_le_bytes(), "it reached another endpoint");
                far.endpoints[id].receive(buffer, id as u64)?;
            }
            for &nth in &batch {
                let (_, buffer) = near.next(nth)?;
                near.spare.push(buffer);
            }
        }
        Ok(MESSAGES_PER_ROUND)
    })
}
