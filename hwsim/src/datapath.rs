//! The hardware as the firmware sees it. Each call works out when its job is due, and queues it.
//!
//! Jobs are ordered exactly as strongly as [`Datapath`] promises, so that firmware which counts on
//! more goes wrong here first. A call that breaks the trait's limits is a bug in the native
//! firmware, and panics. An image's commands are checked before they come here.

use uenic_firmware::datapath::{
    Egress, FETCH_BYTES, Frame, HEAD_BYTES, HostSpan, PUBLISH_BYTES, PortSettings,
};
use uenic_firmware::{Datapath, Instant, trace};

use crate::engine::Job;
use crate::fabric::Fabric;
use crate::hardware::Hardware;
use crate::port::trailer_bytes;

/// How long before it must, the firmware is asked for the next frame.
const TRANSMIT_SLACK_NS: u64 = 20;

/// A card's hardware at one moment.
pub(crate) struct Moment<'a> {
    pub(crate) now_ns: u64,
    pub(crate) hardware: &'a mut Hardware,
    pub(crate) fabric: &'a mut Fabric,
}

impl Hardware {
    /// From when on a frame must be queued to be read in time for the wire.
    pub(crate) fn transmit_room_ns(&self) -> u64 {
        self.engine.bookings.free_ns().saturating_sub(self.read_delay_ns + TRANSMIT_SLACK_NS)
    }
}

impl Moment<'_> {
    fn read_done_ns(&self) -> u64 {
        self.now_ns + self.hardware.read_delay_ns
    }

    fn write_done_ns(&self) -> u64 {
        self.now_ns + self.hardware.write_delay_ns
    }

    /// When every call so far will have finished with host memory.
    fn fence_ns(&self) -> u64 {
        let horizon = &self.hardware.engine.horizon;
        horizon.fetch_ns.max(horizon.publish_ns).max(horizon.place_ns).max(horizon.transmit_ns)
    }
}

pub(crate) fn can_fetch(from: HostSpan) -> bool {
    (1..=FETCH_BYTES - from.address as usize % 4).contains(&(from.len_bytes as usize))
}

/// Keeps calls of one kind in order: returns `earliest_ns`, or when the last one is due.
fn in_turn(last_ns: &mut u64, earliest_ns: u64) -> u64 {
    *last_ns = earliest_ns.max(*last_ns);
    *last_ns
}

impl Datapath for Moment<'_> {
    const DOORBELLS: usize = crate::hardware::DOORBELLS;

    fn now(&self) -> Instant {
        Instant(self.now_ns - self.hardware.powered_ns)
    }

    fn port(&self) -> PortSettings {
        self.hardware.registers.port()
    }

    fn domain_of(&self, job: u32) -> u8 {
        self.hardware.cipher.as_ref().map_or(0, |cipher| cipher.domains.number_of(job))
    }

    fn admin_address(&self) -> u64 {
        self.hardware.registers.admin_address()
    }

    fn take_doorbell(&mut self) -> Option<u16> {
        self.hardware.doorbells.take()
    }

    fn fetch(&mut self, from: HostSpan) {
        assert!(can_fetch(from), "the firmware fetched nothing, or too much: {from:?}");
        let earliest_ns = self.read_done_ns().max(self.hardware.engine.horizon.publish_ns);
        let engine = &mut self.hardware.engine;
        let due_ns = in_turn(&mut engine.horizon.fetch_ns, earliest_ns);
        engine.queue(due_ns, Job::Fetch(from));
    }

    fn take_fetched(&mut self, into: &mut [u8]) -> bool {
        let Some(bytes) = self.hardware.engine.fetched.pop_front() else { return false };
        into.copy_from_slice(&bytes);
        self.fabric.buffers.recycle(bytes);
        true
    }

    fn publish(&mut self, address: u64, bytes: &[u8]) {
        assert!(!bytes.is_empty(), "the firmware published nothing");
        let (mut copy, len_bytes) = ([0; PUBLISH_BYTES], bytes.len());
        copy[..len_bytes].copy_from_slice(bytes);
        let earliest_ns = self.write_done_ns().max(self.fence_ns());
        let engine = &mut self.hardware.engine;
        let due_ns = in_turn(&mut engine.horizon.publish_ns, earliest_ns);
        engine.queue(due_ns, Job::Publish { address, bytes: copy, len_bytes });
    }

    fn interrupt(&mut self, vector: u16) {
        let earliest_ns = self.write_done_ns().max(self.fence_ns());
        let engine = &mut self.hardware.engine;
        let due_ns = in_turn(&mut engine.horizon.interrupt_ns, earliest_ns);
        engine.queue(due_ns, Job::Interrupt(vector));
    }

    fn peek_frame(&mut self, head: &mut [u8; HEAD_BYTES]) -> Option<Frame> {
        let engine = &mut self.hardware.engine;
        if engine.pushes_back() {
            return None;
        }
        let oldest = engine.oldest_frame()?;
        let seen_bytes = oldest.frame.len().min(HEAD_BYTES);
        head[..seen_bytes].copy_from_slice(&oldest.frame[..seen_bytes]);
        Some(oldest.seen)
    }

    fn place(&mut self, offset_bytes: usize, to: HostSpan) {
        if to.len_bytes > 0 {
            let earliest_ns = self.write_done_ns();
            let engine = &mut self.hardware.engine;
            let due_ns = in_turn(&mut engine.horizon.place_ns, earliest_ns);
            engine.queue(due_ns, Job::Place { offset_bytes, to });
        }
    }

    fn release_frame(&mut self) {
        let engine = &mut self.hardware.engine;
        assert!(engine.released < engine.received.len(), "the firmware released a frame twice");
        engine.released += 1;
        engine.queue(engine.horizon.place_ns.max(self.now_ns), Job::Release);
    }

    fn can_transmit(&mut self) -> bool {
        let wire_is_busy = self.now_ns < self.hardware.transmit_room_ns();
        self.hardware.engine.awaits_wire |= wire_is_busy;
        !wire_is_busy && !self.hardware.engine.pushes_back()
    }

    fn transmit(&mut self, head: &[u8], payload: HostSpan, egress: Egress) {
        let frame_bytes = head.len() + payload.len_bytes as usize + trailer_bytes(egress);
        if !self.hardware.fits_link(frame_bytes) {
            return;
        }
        let earliest_ns = if payload.len_bytes > 0 { self.read_done_ns() } else { self.now_ns };
        let engine = &mut self.hardware.engine;
        let due_ns = in_turn(&mut engine.horizon.transmit_ns, earliest_ns);
        engine.bookings.book(due_ns, frame_bytes);
        let head = self.fabric.buffers.copy_of(head);
        engine.queue(due_ns, Job::Transmit { head, payload, egress });
    }

    fn set_mirror(&mut self, is_on: bool) {
        self.hardware.engine.mirrors = is_on;
    }

    fn retained(&mut self) -> &mut uenic_firmware::iface::retained::Memory {
        &mut self.hardware.retained
    }

    fn reply(&mut self, head: &[u8], egress: Egress) {
        if self.hardware.fits_link(head.len() + trailer_bytes(egress)) {
            let (due_ns, head) =
                (self.now_ns.max(self.fence_ns()), self.fabric.buffers.copy_of(head));
            self.hardware.engine.queue(due_ns, Job::Reply { head, egress });
        }
    }

    fn is_tracing(&self) -> bool {
        self.fabric.recorder.is_tracing()
    }

    fn trace(&mut self, event: trace::Event) {
        self.fabric.recorder.event(self.now_ns, self.hardware.id, event);
    }
}
