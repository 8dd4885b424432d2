//! Each packet of a short exchange is dropped in turn, and then each pair, from the opening of its
//! contexts to their close.
#![cfg(feature = "sim")]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use uenic::sim::{Fabric, PacketKind};
use uenic::{
    Access, AddressHandle, AtomicOp, Completion, CompletionQueue, Device, Endpoint, EndpointConfig,
    Failure, Matching, Operation, Options, Request, Selector, Transport, Window,
};

/// Three packets.
const LONG: usize = 2500;

struct End {
    device: Device,
    queue: CompletionQueue,
    endpoint: Endpoint,
    peer: Option<AddressHandle>,
}

/// One exchange from `a` to `b`, whose memory starts as `window`.
struct Exchange<'a> {
    fabric: &'a Fabric,
    a: &'a mut End,
    b: &'a mut End,
    window: &'a Window,
    /// Differs in each run, so that nothing left of an earlier one passes.
    bytes: Vec<u8>,
}

impl End {
    fn new(fabric: &Fabric, card: usize, config: &EndpointConfig) -> Self {
        let device = fabric.open_with(card, &Options::default().payload_mtu(1024)).unwrap();
        let queue = device.completion_queue(16).unwrap();
        Self { endpoint: device.endpoint(&queue, config).unwrap(), device, queue, peer: None }
    }

    fn post<'a>(&'a mut self, request: impl FnOnce(&'a AddressHandle, &Device) -> Request<'a>) {
        self.endpoint.post(request(self.peer.as_ref().unwrap(), &self.device), 0).unwrap();
    }
}

impl Exchange<'_> {
    /// Waits for one completion at `a`, and for `at_b` at `b`.
    fn finish(&mut self, at_b: usize) -> (Completion, Vec<Completion>) {
        let (mut of_a, mut of_b, start) = (Vec::new(), Vec::new(), self.fabric.now());
        while of_a.is_empty() || of_b.len() < at_b {
            assert!(self.fabric.now() - start < Duration::from_secs(1), "it did not complete");
            of_a.extend(self.a.queue.wait(Duration::from_micros(20)).unwrap());
            of_b.extend(self.b.queue.wait(Duration::from_micros(20)).unwrap());
        }
        assert_eq!((of_a.len(), of_b.len()), (1, at_b));
        (of_a.remove(0), of_b)
    }

    fn memory(&self) -> Vec<u8> {
        let mut bytes = vec![0; LONG];
        self.window.read(0, &mut bytes).unwrap();
        bytes
    }

    fn send(&mut self, len: usize, tag: Option<u64>) {
        let (buffer, bytes) = (self.b.device.buffer(len).unwrap(), &self.bytes[..len]);
        self.b.post(|_, _| match tag {
            Some(tag) => Request::receive_matching(buffer, Selector::tag(tag)),
            None => Request::receive(buffer),
        });
        self.a.post(|to, _| tag.into_iter().fold(Request::send(to, bytes), Request::tag));
        let (sent, received) = self.finish(1);
        assert_eq!((sent.result, received[0].result), (Ok(()), Ok(())));
        assert_eq!(received[0].buffer[..], self.bytes[..len]);
    }

    fn write(&mut self, data: Option<u64>) {
        let (key, bytes) = (self.window.key(), &self.bytes[..]);
        self.a
            .post(|to, _| data.into_iter().fold(Request::write(to, bytes, key, 0), Request::data));
        let (written, told) = self.finish(data.iter().len());
        assert_eq!((written.result, self.memory()), (Ok(()), self.bytes.clone()));
        assert!(told.iter().all(|it| (it.operation, it.data) == (Operation::RemoteWrite, data)));
    }

    fn read(&mut self, len: usize) {
        self.window.write(0, &self.bytes).unwrap();
        let key = self.window.key();
        self.a.post(|from, device| Request::read(from, device.buffer(len).unwrap(), key, 0));
        let (read, _) = self.finish(0);
        assert_eq!((read.result, &read.buffer[..]), (Ok(()), &self.bytes[..len]));
    }

    /// Each kind adds one, so a second execution would show.
    fn atomic(&mut self, operation: Operation, compares: bool) {
        let (key, old) = (self.window.key(), self.window.atomic_u64(0).unwrap().load(Relaxed));
        let new = old + 1;
        self.a.post(|to, _| match operation {
            _ if compares => Request::compare_atomic(to, AtomicOp::SwapIfEqual, &old, &new, key, 0),
            Operation::Atomic => Request::atomic(to, AtomicOp::Sum, &1u64, key, 0),
            _ => Request::fetch_atomic(to, AtomicOp::Sum, &1u64, key, 0),
        });
        let (done, _) = self.finish(0);
        let fetched = (operation == Operation::FetchAtomic).then_some(old);
        assert_eq!((done.result, done.fetched()), (Ok(()), fetched));
        self.fabric.run_for(Duration::from_millis(10));
        assert_eq!(self.window.atomic_u64(0).unwrap().load(Relaxed), new);
    }

    fn refused(&mut self, is_read: bool) {
        let (key, bytes, before) = (self.window.key(), &self.bytes[..], self.memory());
        self.a.post(|to, device| match is_read {
            true => Request::read(to, device.buffer(LONG).unwrap(), key, 1),
            false => Request::write(to, bytes, key, 1),
        });
        let result = self.finish(0).0.result;
        assert!(matches!(result, Err(Failure::OutOfBounds | Failure::RemoteAccess)), "{result:?}");
        assert_eq!(self.memory(), before);
    }
}

fn with_every_loss(config: &EndpointConfig, exchange: impl Fn(&mut Exchange<'_>)) {
    let fabric = Fabric::builder().seed(3).build().unwrap();
    let [mut a, mut b] = [0, 1].map(|card| End::new(&fabric, card, config));
    a.peer = Some(a.device.address_handle(b.endpoint.address()).unwrap());
    b.peer = Some(b.device.address_handle(a.endpoint.address()).unwrap());
    let window = b.device.window(LONG, Access::new().read().write().atomic().idempotent()).unwrap();
    let mut runs = 0;
    // Returns how many packets there were.
    let mut run = |lost: [usize; 2]| {
        println!("losing {lost:?}");
        let (seen, count) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let counted = Arc::clone(&count);
        fabric.drop_if(move |packet| {
            packet.kind() != PacketKind::Other && {
                counted.fetch_add(1, Relaxed);
                lost.contains(&seen.fetch_add(1, Relaxed))
            }
        });
        runs += 1;
        let bytes = (0..LONG).map(|nth| (nth * 7 + runs) as u8).collect();
        exchange(&mut Exchange { fabric: &fabric, a: &mut a, b: &mut b, window: &window, bytes });
        fabric.run_for(Duration::from_secs(3));
        for end in [&mut a, &mut b] {
            let (contexts, counters) =
                (end.device.manager().contexts().unwrap(), end.device.counters().unwrap());
            assert!(contexts.initiators.is_empty() && contexts.targets.is_empty(), "{contexts:?}");
            assert_eq!(counters.contexts_opened, counters.contexts_closed);
            assert!(end.queue.poll().unwrap().next().is_none(), "it completed twice");
        }
        count.load(Relaxed)
    };
    let packets = run([usize::MAX; 2]);
    assert!(packets >= 2);
    for first in 0..packets {
        // The first loss adds packets, and those are lost in turn too.
        for second in first + 1..run([first; 2]) {
            run([first, second]);
        }
    }
}

macro_rules! exchanges {
    ($($config:ident { $($name:ident: $exchange:expr,)* })*) => {$(
        mod $config {
            use super::*;
            $(#[test]
            fn $name() {
                with_every_loss(&$config(), $exchange);
            })*
        }
    )*};
}

fn rud() -> EndpointConfig {
    EndpointConfig::new(Transport::Rud)
}

fn rod() -> EndpointConfig {
    EndpointConfig::new(Transport::Rod)
}

fn rudi() -> EndpointConfig {
    EndpointConfig::new(Transport::Rudi)
}

fn srd() -> EndpointConfig {
    EndpointConfig::new(Transport::Srd).unsolicited_writes()
}

fn matching() -> EndpointConfig {
    rud().matching(Matching::default().eager_limit(2048).overflow_buffers(8))
}

exchanges! {
    rud {
        short_send: |it| it.send(100, None),
        long_send: |it| it.send(LONG, None),
        write: |it| it.write(None),
        write_with_data: |it| it.write(Some(7)),
        read_in_the_ack: |it| it.read(16),
        long_read: |it| it.read(LONG),
        atomic: |it| it.atomic(Operation::Atomic, false),
        fetching_atomic: |it| it.atomic(Operation::FetchAtomic, false),
        compare_and_swap: |it| it.atomic(Operation::FetchAtomic, true),
        refused_write: |it| it.refused(false),
        refused_read: |it| it.refused(true),
    }
    rod {
        long_send: |it| it.send(LONG, None),
        write_with_data: |it| it.write(Some(7)),
        long_read: |it| it.read(LONG),
        fetching_atomic: |it| it.atomic(Operation::FetchAtomic, false),
        refused_write: |it| it.refused(false),
    }
    rudi {
        write: |it| it.write(None),
        long_read: |it| it.read(LONG),
        refused_read: |it| it.refused(true),
    }
    srd {
        send: |it| it.send(1024, None),
        write_with_data: |it| it.write(Some(7)),
        long_read: |it| it.read(LONG),
    }
    matching {
        eager_tagged_send: |it| it.send(2000, Some(5)),
        deferred_tagged_send: |it| it.send(LONG, Some(5)),
    }
}
