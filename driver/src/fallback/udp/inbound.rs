//! Reads datagrams in batches, and cuts apart those that GRO has joined.

use std::io::IoSliceMut;
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::ops::Range;

use quinn_udp::RecvMeta;
use uenic_firmware::hosted::is_sealed;
use uenic_firmware::wire::net::{CRC_PREFIX_BYTES, Datagram, Hop};

use super::sockets::Sockets;

const SLOTS: usize = 8;
/// Holds any datagram, and any run that GRO makes.
const SLOT_BYTES: usize = 1 << 16;
/// Ahead of the first datagram, for its CRC prefix or its headers.
const HEADROOM_BYTES: usize = 64;

pub(super) struct Inbound {
    /// The slots, after the headroom.
    bytes: Box<[u8]>,
    received: [RecvMeta; SLOTS],
    filled: usize,
    /// Where the oldest datagram starts.
    slot: usize,
    offset_bytes: usize,
    /// A short batch has emptied the socket, so asking again at once would waste a system call.
    may_have_more: bool,
}

pub(super) fn ipv4(ip: IpAddr) -> Ipv4Addr {
    if let IpAddr::V4(ip) = ip { ip } else { Ipv4Addr::UNSPECIFIED }
}

impl Inbound {
    pub(super) fn new() -> Self {
        let bytes = vec![0; HEADROOM_BYTES + SLOTS * SLOT_BYTES].into();
        Self {
            bytes,
            received: Default::default(),
            filled: 0,
            slot: 0,
            offset_bytes: 0,
            may_have_more: false,
        }
    }

    pub(super) fn expect_more(&mut self) {
        self.may_have_more = true;
    }

    #[inline]
    pub(super) fn has_datagram(&self) -> bool {
        self.slot < self.filled
    }

    /// Reads the next batch, once the last one is used up.
    pub(super) fn refill(&mut self, sockets: &Sockets) {
        if self.may_have_more {
            let mut slots = self.bytes[HEADROOM_BYTES..].chunks_exact_mut(SLOT_BYTES);
            let mut buffers: [_; SLOTS] =
                std::array::from_fn(|_| IoSliceMut::new(slots.next().unwrap_or_default()));
            // An unconnected socket has no error to report but that it is empty.
            self.filled = sockets.receive(&mut buffers, &mut self.received).unwrap_or(0);
            (self.slot, self.offset_bytes, self.may_have_more) = (0, 0, self.filled == SLOTS);
        }
    }

    /// The oldest datagram's headers, and whether its trailer is right.
    #[inline]
    pub(super) fn check_oldest(&mut self, listening_port: u16) -> Option<(Datagram, bool)> {
        let received = self.received[..self.filled].get(self.slot)?;
        let payload = self.oldest_range();
        let datagram = Datagram {
            source: SocketAddrV4::new(ipv4(received.addr.ip()), received.addr.port()).into(),
            destination: SocketAddrV4::new(
                received.dst_ip.map_or(Ipv4Addr::UNSPECIFIED, ipv4),
                listening_port,
            )
            .into(),
            payload_bytes: payload.len() as u16,
            traffic_class: received.ecn.map_or(0, |ecn| ecn as u8),
        };
        // What lies before it has been released, and one run of bytes is quicker to check than two.
        let covered = &mut self.bytes[payload.start - CRC_PREFIX_BYTES..payload.end];
        let start = datagram.write_crc_prefix(covered.first_chunk_mut()?);
        Some((datagram, is_sealed(&covered[start..])))
    }

    /// The oldest datagram with its headers put back, for a capture.
    #[cold]
    pub(super) fn oldest_frame(&mut self, listening_port: u16) -> &[u8] {
        let Some((datagram, _)) = self.check_oldest(listening_port) else { return &[] };
        let payload = self.oldest_range();
        let frame = &mut self.bytes[payload.start - datagram.payload_offset()..payload.end];
        datagram.emit(&Hop::default(), frame);
        frame
    }

    #[inline]
    fn oldest_range(&self) -> Range<usize> {
        let RecvMeta { len, stride, .. } = self.received[self.slot];
        let slot = HEADROOM_BYTES + self.slot * SLOT_BYTES;
        slot + self.offset_bytes..slot + len.min(self.offset_bytes + stride)
    }

    #[inline]
    pub(super) fn oldest_payload(&self) -> &[u8] {
        &self.bytes[self.oldest_range()]
    }

    #[inline]
    pub(super) fn release(&mut self) {
        let RecvMeta { len, stride, .. } = self.received[self.slot];
        self.offset_bytes += stride;
        if self.offset_bytes >= len || stride == 0 {
            (self.slot, self.offset_bytes) = (self.slot + 1, 0);
        }
    }
}
