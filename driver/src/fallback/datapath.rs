//! The firmware's datapath on a host. Everything finishes inside its call, except that the wire may
//! keep a payload until the next completion.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use uenic_firmware::datapath::{
    Egress, FETCH_BYTES, FETCH_SLOTS, Frame, HEAD_BYTES, HostSpan, PortSettings,
};
use uenic_firmware::{Datapath, Instant, trace};

use super::Wire;
use super::memory::{self, Lent};
use crate::clock::{Clock, Tracer};
use crate::signal;

const SMALLEST_FULL_PAYLOAD_BYTES: u32 = 1024;

pub(super) struct Inline<W> {
    pub(super) wire: W,
    pub(super) admin_address: u64,
    /// The firmware runs as each one is rung, so there is never a second.
    pub(super) doorbell: Option<u16>,
    pub(super) published: bool,
    pub(super) interrupted: bool,
    /// The bytes of the fetches that the firmware has not taken yet.
    fetched: Vec<u8>,
    taken_bytes: usize,
    retained: Box<uenic_firmware::iface::retained::Memory>,
    vectors: Arc<[OwnedFd]>,
    clock: Arc<dyn Clock>,
    tracer: Option<Tracer>,
}

impl<W> Inline<W> {
    pub(super) fn new(wire: W, vectors: Arc<[OwnedFd]>, clock: Arc<dyn Clock>) -> Self {
        Self {
            wire,
            admin_address: 0,
            doorbell: None,
            published: false,
            interrupted: false,
            fetched: Vec::with_capacity(FETCH_SLOTS * FETCH_BYTES),
            taken_bytes: 0,
            retained: Box::new([0; _]),
            vectors,
            tracer: clock.tracer(),
            clock,
        }
    }
}

impl<W: Wire> Datapath for Inline<W> {
    const ROUTED: bool = W::ROUTED;

    fn now(&self) -> Instant {
        Instant(self.clock.now().as_nanos() as u64)
    }

    fn port(&self) -> PortSettings {
        self.wire.settings()
    }

    fn admin_address(&self) -> u64 {
        self.admin_address
    }

    fn take_doorbell(&mut self) -> Option<u16> {
        self.doorbell.take()
    }

    fn fetch(&mut self, from: HostSpan) {
        memory::fetch(from, &mut self.fetched);
    }

    fn take_fetched(&mut self, into: &mut [u8]) -> bool {
        into.copy_from_slice(&self.fetched[self.taken_bytes..][..into.len()]);
        self.taken_bytes += into.len();
        if self.taken_bytes == self.fetched.len() {
            self.fetched.clear();
            self.taken_bytes = 0;
        }
        true
    }

    fn publish(&mut self, address: u64, bytes: &[u8]) {
        self.wire.return_payloads();
        memory::publish(address, bytes);
        self.published = true;
    }

    fn interrupt(&mut self, vector: u16) {
        if let Some(vector) = self.vectors.get(usize::from(vector)) {
            signal::raise(vector);
            self.interrupted = true;
        }
    }

    fn peek_frame(&mut self, head: &mut [u8; HEAD_BYTES]) -> Option<Frame> {
        self.wire.peek_frame(head)
    }

    fn place(&mut self, offset_bytes: usize, to: HostSpan) {
        memory::write(to.address, &self.wire.frame_from(offset_bytes)[..to.len_bytes as usize]);
        // The message's next packet most likely goes just behind. Copying into memory that is not in
        // the cache would otherwise take a third of the receiver's time.
        if to.len_bytes >= SMALLEST_FULL_PAYLOAD_BYTES {
            memory::prefetch(HostSpan { address: to.address + u64::from(to.len_bytes), ..to });
        }
    }

    fn release_frame(&mut self) {
        self.wire.release_frame();
    }

    fn can_transmit(&mut self) -> bool {
        self.wire.can_transmit()
    }

    fn transmit(&mut self, head: &[u8], payload: HostSpan, egress: Egress) {
        self.wire.transmit(head, Lent::new(payload), egress);
    }

    fn set_mirror(&mut self, _is_on: bool) {}

    fn retained(&mut self) -> &mut uenic_firmware::iface::retained::Memory {
        &mut self.retained
    }

    fn reply(&mut self, head: &[u8], egress: Egress) {
        self.wire.transmit(head, Lent::default(), egress);
    }

    fn trace(&mut self, event: trace::Event) {
        if let Some(tracer) = &self.tracer {
            tracer(event);
        }
    }
}
