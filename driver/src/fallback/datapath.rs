//! The firmware's datapath on a host. Everything finishes inside its call, except that the wire may
//! keep a payload until the next completion.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use uenic_firmware::datapath::{
    Egress, FETCH_BYTES, FETCH_SLOTS, Frame, HEAD_BYTES, HostSpan, PortSettings,
};
use uenic_firmware::{Datapath, Instant, trace};
use uenic_firmware_iface::queue::CompletionTail;
use uenic_firmware_iface::retained;

use super::Wire;
use super::cipher::Cipher;
use super::memory::{self, Lent};
use super::mirror::Mirror;
use crate::completion::signal;
use crate::nic::clock::{Clock, Tracer};
use crate::ordering::fence;

const SMALLEST_FULL_PAYLOAD_BYTES: u32 = 1024;

pub(super) struct Inline<W> {
    pub(super) wire: W,
    pub(super) cipher: Cipher,
    pub(super) admin_address: u64,
    pub(super) doorbells: Vec<u16>,
    pub(super) published: bool,
    /// It has published a message, and not merely the end of a send.
    pub(super) delivered: bool,
    pub(super) interrupted: bool,
    /// The bytes of the fetches that the firmware has not taken yet.
    fetched: Vec<u8>,
    taken_bytes: usize,
    mirror: Option<Box<Mirror>>,
    retained: Box<retained::Memory>,
    vectors: Arc<[OwnedFd]>,
    pub(super) clock: Arc<dyn Clock>,
    tracer: Option<Tracer>,
}

impl<W: Wire> Inline<W> {
    pub(super) fn new(wire: W, vectors: Arc<[OwnedFd]>, clock: Arc<dyn Clock>) -> Self {
        Self {
            cipher: Cipher::new(wire.settings().port_block),
            wire,
            admin_address: 0,
            doorbells: Vec::new(),
            published: false,
            delivered: false,
            interrupted: false,
            fetched: Vec::with_capacity(FETCH_SLOTS * FETCH_BYTES),
            taken_bytes: 0,
            mirror: None,
            retained: Box::new([0; _]),
            vectors,
            tracer: clock.tracer(),
            clock,
        }
    }

    pub(super) fn has_mirrored_frames(&self) -> bool {
        self.mirror.as_ref().is_some_and(|mirror| mirror.has_frames())
    }

    /// Whether frames are waiting that the wire will not announce.
    pub(super) fn has_frames(&self) -> bool {
        self.wire.has_frames() || self.has_mirrored_frames()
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

    fn domain_of(&self, job: u32) -> u8 {
        self.cipher.domains.number_of(job)
    }

    fn admin_address(&self) -> u64 {
        self.admin_address
    }

    fn take_doorbell(&mut self) -> Option<u16> {
        self.doorbells.pop()
    }

    fn fetch(&mut self, from: HostSpan) {
        // An index is read only after the firmware's word that it sleeps can be seen. A host that
        // rings for every batch does not go by that word.
        if !W::HOLDS_BACK {
            fence(Ordering::SeqCst);
        }
        match self.wire.locate(from) {
            Some(from) => memory::fetch(from, &mut self.fetched),
            None => self.fetched.resize(self.fetched.len() + from.len_bytes as usize, 0),
        }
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
        let span = HostSpan { address, len_bytes: bytes.len() as u32 };
        let Some(to) = self.wire.locate(span) else { return };
        memory::publish(to.address, bytes);
        self.published = true;
        self.delivered |= bytes.len() > size_of::<CompletionTail>();
    }

    fn interrupt(&mut self, vector: u16) {
        if let Some(vector) = self.vectors.get(usize::from(vector)) {
            signal::raise(vector);
            self.interrupted = true;
        }
    }

    fn peek_frame(&mut self, head: &mut [u8; HEAD_BYTES]) -> Option<Frame> {
        let frame = match &mut self.mirror {
            None => self.wire.peek_frame(head),
            Some(mirror) => mirror.peek_frame(&mut self.wire, head),
        }?;
        if frame.crc_ok && self.cipher.domains.is_empty() || frame.is_mirrored {
            return Some(frame);
        }
        Some(self.cipher.receive(frame, head, &mut self.wire, self.mirror.as_deref_mut()))
    }

    fn place(&mut self, offset_bytes: usize, to: HostSpan) {
        let Some(to) = self.wire.locate(to) else { return };
        let copy = self.mirror.as_ref().and_then(|mirror| mirror.oldest_copy());
        let bytes = match copy.or(self.cipher.decrypted()) {
            None => self.wire.frame_from(offset_bytes),
            Some(copy) => &copy[offset_bytes..],
        };
        memory::write(to.address, &bytes[..to.len_bytes as usize]);
        // The message's next packet most likely goes just behind. Copying into memory that is not in
        // the cache would otherwise take a third of the receiver's time.
        if to.len_bytes >= SMALLEST_FULL_PAYLOAD_BYTES {
            memory::prefetch(HostSpan { address: to.address + u64::from(to.len_bytes), ..to });
        }
    }

    fn release_frame(&mut self) {
        self.cipher.release_frame();
        match &mut self.mirror {
            None => self.wire.release_frame(),
            Some(mirror) => mirror.release_frame(&mut self.wire),
        }
    }

    fn can_transmit(&mut self) -> bool {
        self.wire.can_transmit()
            && self.mirror.as_ref().is_none_or(|mirror| mirror.has_room_for_data())
    }

    fn transmit(&mut self, head: &[u8], payload: HostSpan, egress: Egress) {
        let Some(payload) = self.wire.locate(payload).map(Lent::new) else { return };
        if egress.domain != 0 {
            let mirror = self.mirror.as_deref_mut();
            return self.cipher.transmit((head, &payload), egress, &mut self.wire, mirror);
        }
        if !self.cipher.allows_in_clear(head, egress) {
            return;
        }
        self.wire.transmit(head, payload, egress);
        if let Some(mirror) = &mut self.mirror {
            mirror.add(&mut self.wire, head, &payload, egress);
        }
    }

    fn reply(&mut self, head: &[u8], egress: Egress) {
        self.transmit(head, HostSpan::default(), egress);
        self.wire.mark_as_reply();
    }

    fn set_mirror(&mut self, is_on: bool) {
        if is_on != self.mirror.is_some() {
            self.mirror = is_on.then(|| Box::new(Mirror::new()));
        }
    }

    fn retained(&mut self) -> &mut retained::Memory {
        &mut self.retained
    }

    fn is_tracing(&self) -> bool {
        self.tracer.is_some()
    }

    fn trace(&mut self, event: trace::Event) {
        if let Some(tracer) = &self.tracer {
            tracer(event);
        }
    }
}
