//! What `cargo xtask bench sharing` measures. Each role prints JSON.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use serde_json::json;
use uenic::{Access, EndpointConfig, Operation, Transport};

use crate::open;

const DEPTH: usize = 32;

/// Streams messages to itself, with one post for each, and polls without sleeping. `memory` is
/// `own` or `foreign`.
pub fn stream(memory: &str, bytes: usize, messages: u64) {
    let depth = if bytes > 1 << 20 { 1 } else { DEPTH };
    let mut foreign = vec![vec![1; bytes]; 2 * depth];
    let device = open();
    let mut queue = device.completion_queue(2 * depth).unwrap();
    let mut endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
    let itself = device.address_handle(endpoint.address()).unwrap();
    let mut buffers = match memory {
        "own" => device.buffers(2 * depth, bytes).unwrap(),
        // SAFETY: the vectors outlive the device, and are left alone.
        _ => foreign
            .iter_mut()
            .map(|it| unsafe { device.foreign_buffer(&mut it[..]) }.unwrap())
            .collect(),
    };
    buffers.drain(depth..).for_each(|buffer| endpoint.receive(buffer, 0).unwrap());
    buffers.into_iter().for_each(|buffer| endpoint.send(&itself, buffer, 0).unwrap());
    let (mut start, mut received, warm_up) = (Instant::now(), 0, 4 * depth as u64);
    while received < warm_up + messages {
        for done in queue.poll().unwrap() {
            done.result.unwrap();
            if done.operation == Operation::Send {
                endpoint.send(&itself, done.buffer, 0).unwrap();
                continue;
            }
            endpoint.receive(done.buffer, 0).unwrap();
            received += 1;
            if received == warm_up {
                start = Instant::now();
            }
        }
    }
    println!("{}", json!({ "seconds": start.elapsed().as_secs_f64() }));
}

/// The least time that `step` says it took, in microseconds.
fn quickest(mut step: impl FnMut() -> Duration) -> f64 {
    (0..50).map(|_| step()).min().unwrap().as_secs_f64() * 1e6
}

/// What a post of foreign memory takes, and what a window on it adds to each poll.
pub fn copy(bytes: usize) {
    let (mut foreign, mut exposed) = (vec![1; bytes], vec![1; bytes]);
    let device = open();
    let mut queue = device.completion_queue(2).unwrap();
    let mut endpoint = device.endpoint(&queue, &EndpointConfig::new(Transport::Rud)).unwrap();
    let itself = device.address_handle(endpoint.address()).unwrap();
    // SAFETY: the vector outlives the device, and is left alone.
    let foreign = unsafe { device.foreign_buffer(&mut foreign[..]) }.unwrap();
    let mut sink = Some(device.buffer(bytes).unwrap());
    let [own, foreign] = [device.buffer(bytes).unwrap(), foreign].map(|source| {
        let mut source = Some(source);
        quickest(|| {
            endpoint.receive(sink.take().unwrap(), 0).unwrap();
            let (mut batch, start) = (endpoint.batch(), Instant::now());
            batch.send(&itself, source.take().unwrap(), 0).unwrap();
            let took = start.elapsed();
            drop(batch);
            for done in [(); 2].map(|()| crate::next(&mut queue)) {
                done.result.unwrap();
                *(if done.operation == Operation::Send { &mut source } else { &mut sink }) =
                    Some(done.buffer);
            }
            took
        })
    });
    let mut poll = || {
        let start = Instant::now();
        queue.progress().unwrap();
        start.elapsed()
    };
    let bare = quickest(&mut poll);
    // SAFETY: as above.
    let _window =
        unsafe { device.foreign_window(&mut exposed[..], Access::new().write()) }.unwrap();
    println!("{}", json!({ "post": foreign - own, "poll": quickest(&mut poll) - bare }));
}
