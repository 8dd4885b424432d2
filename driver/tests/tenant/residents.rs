//! Tenants that keep to the API: a pair that exchanges messages, and a pair that never gets anywhere.

use std::net::IpAddr;
use std::thread;
use std::time::Duration;

use uenic::{Access, EndpointConfig, Failure, Operation, Request, Transport};

use crate::{must_stop, next, open, service};

/// All of a resident's memory is full of this, so that any of it is recognised elsewhere.
pub const SECRET: [u8; 8] = *b"resident";
/// A resident is as easy to find as can be.
pub const INDEX: u16 = 15;
pub const WINDOW_KEY: u32 = 7;
const DEAF_INDEX: u16 = 99;
const MESSAGE_BYTES: usize = 1024;
const TICK: Duration = Duration::from_millis(20);

/// Sends to its twin on both transports, reads its window, and checks all that it gets.
pub fn resident(peer: IpAddr) {
    let (device, message) = (open(), SECRET.repeat(MESSAGE_BYTES / SECRET.len()));
    let mut queue = device.completion_queue(64).unwrap();
    let window =
        device.window(MESSAGE_BYTES, Access::new().read().write().atomic().key(WINDOW_KEY));
    let window = window.unwrap();
    window.write(0, &message).unwrap();
    let mut buffers = device.buffers(10, MESSAGE_BYTES).unwrap();
    buffers.iter_mut().for_each(|buffer| buffer.copy_from_slice(&message));
    let mut endpoints = [Transport::Rud, Transport::Srd].map(|transport| {
        device.endpoint(&queue, &EndpointConfig::new(transport).at(0, INDEX).key(0)).unwrap()
    });
    let twin = device.address_handle(service(peer, INDEX)).unwrap();
    for (id, endpoint) in (0..).zip(&mut endpoints) {
        buffers.drain(..4).for_each(|buffer| endpoint.receive(buffer, id).unwrap());
        endpoint.send(&twin, buffers.pop().unwrap(), id).unwrap();
    }
    // Messages received and sent on each transport, and reads.
    let (mut counts, mut reported) = ([[0; 2]; 3], 0);
    while !must_stop() {
        let Some(done) = queue.wait(TICK).unwrap().next() else { continue };
        let (id, endpoint) = (done.id, &mut endpoints[done.id as usize]);
        match (done.operation, done.result) {
            // The twin has not started yet, or has ended already.
            (_, Err(Failure::EndpointGone)) if counts[1][id as usize] == 0 || must_stop() => {
                thread::sleep(TICK);
                endpoint.send(&twin, done.buffer, id).unwrap();
                continue;
            }
            (_, Err(_)) if must_stop() => break,
            (operation, result) => assert_eq!(result, Ok(()), "{operation:?}"),
        }
        assert!(done.buffer[..] == message, "a {:?} holds other bytes", done.operation);
        let (row, request) = match done.operation {
            Operation::Receive => {
                let source = done.source.unwrap();
                assert_eq!((source.ip, source.pid, source.index), (peer, 0, INDEX));
                (0, Request::receive(done.buffer))
            }
            Operation::Send => (1, Request::read(&twin, done.buffer, window.key(), 0)),
            _ => (2, Request::send(&twin, done.buffer)),
        };
        endpoint.post(request, id).unwrap();
        counts[row][id as usize] += 1;
        let fewest = *counts.as_flattened().iter().min().unwrap();
        if fewest >= reported + 25 {
            reported = fewest;
            println!("exchanged {fewest} of each kind");
        }
    }
    let mut held = vec![0; MESSAGE_BYTES];
    window.read(0, &mut held).unwrap();
    assert!(held == message && window.changes().unwrap() == 0, "the window has been written");
    println!("untouched");
}

/// Posts no receive.
pub fn deaf() {
    let device = open();
    let queue = device.completion_queue(1).unwrap();
    let _endpoints = [Transport::Rud, Transport::Srd].map(|transport| {
        device.endpoint(&queue, &EndpointConfig::new(transport).at(0, DEAF_INDEX).key(0)).unwrap()
    });
    println!("ready");
    while !must_stop() {
        thread::sleep(TICK);
    }
}

/// Fills its queues with sends to the deaf one, which are retried without limit.
pub fn pest(peer: IpAddr) {
    const SENDS: usize = 1024;
    let device = open();
    let mut queue = device.completion_queue(2 * SENDS).unwrap();
    let deaf = device.address_handle(service(peer, DEAF_INDEX)).unwrap();
    let mut endpoints = [Transport::Rud, Transport::Srd]
        .map(|transport| device.endpoint(&queue, &EndpointConfig::new(transport)).unwrap());
    // The deaf one is there, so the sends really are refused for lack of a receive.
    endpoints[0].post(Request::probe(&deaf), 0).unwrap();
    assert_eq!(next(&mut queue).result, Ok(()));
    for endpoint in &mut endpoints {
        let mut batch = endpoint.batch();
        device
            .buffers(SENDS, 64)
            .unwrap()
            .into_iter()
            .for_each(|it| batch.send(&deaf, it, 0).unwrap());
    }
    println!("posted");
    loop {
        let done = queue.wait(TICK).unwrap().next();
        if must_stop() {
            return println!("still retrying");
        }
        assert!(done.is_none(), "{done:?}");
    }
}
