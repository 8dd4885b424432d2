//! One device on the UDP fallback sends to each of many peers in turn, and each sends the message back.
//!
//! A peer has an IP address, a socket, an endpoint and contexts of its own. They all live in a second
//! process, a thousand to a device, so that only the hub is measured.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use serde_json::Value;
use uenic::{Address, Device, EndpointConfig, Operation, Options, Transport};

use crate::relay::{HUB, PEER, Relay};
use crate::{Outcome, PATIENCE, meter};

const PEERS_PER_DEVICE: usize = 1000;
const AT_ONCE: usize = 64;
const EXCHANGES_PER_ROUND: usize = 10_000;
/// Of a peer's queues.
const DEPTH: usize = 2;
const MESSAGE_BYTES: usize = 64;

/// The hub has this many `contexts`.
pub fn run(contexts: usize, count: usize) -> Outcome<Value> {
    let device = Device::open_with(HUB, &Options::default().contexts(contexts))?;
    let mut queue = device.completion_queue(8 * AT_ONCE)?;
    let mut endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud))?;
    let mut crowd = Command::new(std::env::current_exe()?)
        .args(["crowd", &count.to_string(), &endpoint.address().to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let lines = BufReader::new(crowd.stdout.take().ok_or("no pipe")?).lines().take(count);
    let handle = |line: std::io::Result<String>| Ok(device.address_handle(line?.parse()?)?);
    let peers = lines.map(handle).collect::<Outcome<Vec<_>>>()?;
    if peers.len() < count {
        return Err("the crowd has ended".into());
    }

    let mut spare = device.buffers(4 * AT_ONCE, MESSAGE_BYTES)?;
    for buffer in device.buffers(2 * AT_ONCE, MESSAGE_BYTES)? {
        endpoint.receive(buffer, 0)?;
    }
    let (mut turns, mut answers) = ((0..count).cycle(), vec![0; count]);
    let mut figures = meter::measure(|| {
        let (mut sent, mut answered) = (0, 0);
        while answered < EXCHANGES_PER_ROUND {
            let mut batch = endpoint.batch();
            while sent < EXCHANGES_PER_ROUND.min(answered + AT_ONCE)
                && let Some(mut buffer) = spare.pop()
            {
                let nth = turns.next().ok_or("no peers")?;
                buffer[..8].copy_from_slice(&nth.to_le_bytes());
                batch.send(&peers[nth], buffer, 0)?;
                sent += 1;
            }
            drop(batch);
            let (completions, mut batch) = (queue.wait(PATIENCE)?, endpoint.batch());
            if completions.len() == 0 {
                return Err(format!("{answered} of {sent} peers have answered").into());
            }
            for completion in completions {
                completion.result?;
                let Some(source) = completion.source else {
                    spare.push(completion.buffer);
                    continue;
                };
                let nth = usize::from_le_bytes(completion.buffer[..8].try_into()?);
                assert_eq!(source.ip, peers[nth].address().ip, "another peer answered");
                answers[nth] += 1;
                answered += 1;
                batch.receive(completion.buffer, 0)?;
            }
        }
        Ok(2 * EXCHANGES_PER_ROUND)
    })?;
    assert!(answers.iter().all(|&count| count == answers[0]), "each peer answers once a lap");
    let counters = device.counters()?;
    let packets = (counters.tx_pkts + counters.rx_pkts) as f64;
    figures["packets"] = (packets / (counters.send_wrs + counters.recv_wrs) as f64).into();
    // Closed while its peers are still there to agree.
    drop((peers, endpoint, queue, spare, device));
    crowd.wait()?;
    Ok(figures)
}

/// Prints each peer's address, and echoes until its standard input is closed.
pub fn be_crowd(count: usize, hub: Address) -> Outcome<()> {
    let relay = Relay::start(hub, 0.0)?;
    let mut doors = Vec::new();
    for first in (0..count).step_by(PEERS_PER_DEVICE) {
        let device = Device::open_with(PEER, &Options::default().endpoints(PEERS_PER_DEVICE))?;
        let mut queue = device.completion_queue(DEPTH * PEERS_PER_DEVICE)?;
        let (mut buffers, mut peers) =
            (device.buffers(DEPTH * PEERS_PER_DEVICE, MESSAGE_BYTES)?, Vec::new());
        for id in 0..PEERS_PER_DEVICE.min(count - first) as u64 {
            let mut endpoint = device
                .endpoint(&queue, &EndpointConfig::new(Transport::Rud).depth(DEPTH, DEPTH))?;
            buffers.drain(..DEPTH).try_for_each(|buffer| endpoint.receive(buffer, id))?;
            let door = relay.door(endpoint.address())?;
            println!("{}", door.to(endpoint.address()));
            peers.push((endpoint, device.address_handle(door.to(hub))?));
            doors.push(door);
        }
        std::thread::spawn(move || {
            loop {
                for completion in queue.wait(PATIENCE).unwrap() {
                    completion.result.unwrap();
                    let (endpoint, to_hub) = &mut peers[completion.id as usize];
                    match completion.operation {
                        Operation::Receive => {
                            endpoint.send(to_hub, completion.buffer, completion.id)
                        }
                        _ => endpoint.receive(completion.buffer, completion.id),
                    }
                    .unwrap();
                }
            }
        });
    }
    std::io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}
