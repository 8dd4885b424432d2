//! Reads datagrams in batches, and cuts apart those that GRO has joined.

use std::net::{SocketAddr, UdpSocket};
use std::ops::Range;
use std::time::{Duration, Instant};

use uenic_firmware::hosted::is_sealed;
use uenic_firmware::wire::net::{CRC_PREFIX_BYTES, Datagram, Hop};
use uenic_firmware::wire::tss;

use super::calls::{Receiver, Run, SLOTS};

/// Ahead of each slot, for its CRC prefix or its headers. It also keeps the slots from all falling
/// into the same sets of the cache.
const HEADROOM_BYTES: usize = 9 * 64;
/// Holds any datagram, and any run that GRO makes.
const SLOT_BYTES: usize = 1 << 16;
/// A batch is copied a second time, so it should still be in the cache then.
const BATCH_BYTES: usize = 128 << 10;
/// A socket that was empty this recently hardly holds more than one datagram.
const JUST_NOW: Duration = Duration::from_micros(3);

pub(super) struct Inbound {
    /// The slots, each after its headroom. Pages that no datagram reaches take no memory.
    bytes: Box<[u8]>,
    receiver: Box<Receiver>,
    local: SocketAddr,
    filled: usize,
    /// Where the oldest datagram starts, and the run that it is part of.
    slot: usize,
    offset_bytes: usize,
    run: Run,
    /// A short batch has emptied the socket, so asking again at once would waste a system call.
    may_have_more: bool,
    found_empty_at: Option<Instant>,
}

impl Inbound {
    pub(super) fn new(local: SocketAddr) -> Self {
        Self {
            bytes: vec![0; SLOTS * (HEADROOM_BYTES + SLOT_BYTES)].into(),
            receiver: Receiver::new(),
            local: SocketAddr::new(local.ip(), local.port()),
            filled: 0,
            slot: 0,
            offset_bytes: 0,
            run: Run::NONE,
            may_have_more: false,
            found_empty_at: None,
        }
    }

    pub(super) fn expect_more(&mut self) {
        self.may_have_more = true;
    }

    #[inline]
    pub(super) fn may_have_more(&self) -> bool {
        self.may_have_more
    }

    #[inline]
    pub(super) fn has_datagram(&self) -> bool {
        self.slot < self.filled
    }

    /// Reads the next batch, once the last one is used up.
    pub(super) fn refill(&mut self, listener: &UdpSocket) {
        // Looking for a second datagram would only delay the one that a spinning poll waits for.
        let now = Instant::now();
        let is_spinning = self.found_empty_at.is_some_and(|then| now < then + JUST_NOW);
        let wanted = match is_spinning {
            true => 1,
            false => (BATCH_BYTES / self.run.len_bytes.max(1)).min(SLOTS),
        };
        let slots = self.bytes.chunks_exact_mut(HEADROOM_BYTES + SLOT_BYTES).take(wanted);
        self.filled =
            self.receiver.receive(listener, slots.map(|slot| &mut slot[HEADROOM_BYTES..]));
        self.found_empty_at = (self.filled == 0).then_some(now);
        self.may_have_more = self.filled == wanted && !is_spinning;
        self.enter(0);
    }

    #[inline]
    fn enter(&mut self, slot: usize) {
        (self.slot, self.offset_bytes) = (slot, 0);
        if self.has_datagram() {
            self.run = self.receiver.run(slot);
        }
    }

    /// The oldest datagram's headers, and whether its trailer is right.
    #[inline]
    pub(super) fn check_oldest(&mut self) -> Option<(Datagram, bool)> {
        self.has_datagram().then_some(())?;
        let (payload, Run { source, destination, traffic_class, .. }) =
            (self.oldest_range(), self.run);
        let datagram = Datagram {
            source,
            destination: destination
                .map_or(self.local, |ip| SocketAddr::new(ip, self.local.port())),
            payload_bytes: payload.len() as u16,
            traffic_class,
        };
        if tss::Header::starts(&self.bytes[payload.clone()]) {
            return Some((datagram, false));
        }
        // What lies before it has been released, and one run of bytes is quicker to check than two.
        let covered = &mut self.bytes[payload.start - CRC_PREFIX_BYTES..payload.end];
        let start = datagram.write_crc_prefix(covered.first_chunk_mut()?);
        Some((datagram, is_sealed(&covered[start..])))
    }

    /// The oldest datagram with its headers put back, for a capture.
    #[cold]
    pub(super) fn oldest_frame(&mut self) -> &[u8] {
        let Some((datagram, _)) = self.check_oldest() else { return &[] };
        let payload = self.oldest_range();
        let frame = &mut self.bytes[payload.start - datagram.payload_offset()..payload.end];
        datagram.emit(&Hop::default(), frame);
        frame
    }

    #[inline]
    fn oldest_range(&self) -> Range<usize> {
        let start = HEADROOM_BYTES + self.slot * (HEADROOM_BYTES + SLOT_BYTES);
        let end = self.run.len_bytes.min(self.offset_bytes + self.run.stride_bytes);
        start + self.offset_bytes..start + end
    }

    #[inline]
    pub(super) fn oldest_payload(&self) -> &[u8] {
        &self.bytes[self.oldest_range()]
    }

    #[inline]
    pub(super) fn release(&mut self) {
        self.offset_bytes += self.run.stride_bytes;
        if self.offset_bytes >= self.run.len_bytes || self.run.stride_bytes == 0 {
            self.enter(self.slot + 1);
        }
    }
}
