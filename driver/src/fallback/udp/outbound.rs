//! Gathers datagrams into one GSO send, for as long as they share their path and size.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use uenic_firmware::hosted::trailer;
use uenic_firmware::wire::net::Datagram;

use super::sockets::Sockets;

/// What fits in one IP packet after its IP and UDP headers.
const BATCH_BYTES: usize = 65_507;

pub(super) struct Outbound {
    bytes: Vec<u8>,
    /// As the firmware addressed the batch.
    source: SocketAddrV4,
    destination: SocketAddrV4,
    /// The port that it really leaves from, which the CRC covers.
    source_port: u16,
    segment_bytes: usize,
    /// How many more datagrams it can take.
    room: usize,
    send_errors: Arc<AtomicU64>,
}

impl Outbound {
    pub(super) fn new(send_errors: Arc<AtomicU64>) -> Self {
        let nowhere = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);
        let bytes = Vec::with_capacity(BATCH_BYTES);
        Self {
            bytes,
            source: nowhere,
            destination: nowhere,
            source_port: 0,
            segment_bytes: 0,
            room: 0,
            send_errors,
        }
    }

    /// Adds a datagram of `head`, `payload` and their trailer.
    #[inline]
    pub(super) fn push(
        &mut self,
        sockets: &mut Sockets,
        mut datagram: Datagram,
        head: &[u8],
        payload: &[u8],
    ) {
        let len_bytes = usize::from(datagram.payload_bytes);
        let same_path = (datagram.source, datagram.destination) == (self.source, self.destination);
        if self.room == 0 || !same_path || len_bytes > self.segment_bytes {
            self.flush(sockets);
            (self.source, self.destination, self.segment_bytes) =
                (datagram.source, datagram.destination, len_bytes);
            self.source_port = sockets.source_port(datagram.source.port());
            self.room = sockets.max_segments().min(BATCH_BYTES / len_bytes);
        }
        datagram.source.set_port(self.source_port);
        let start = self.bytes.len();
        self.bytes.extend_from_slice(head);
        self.bytes.extend_from_slice(payload);
        let trailer = trailer(&datagram, &[&self.bytes[start..]]);
        self.bytes.extend_from_slice(&trailer);
        // Only the last datagram of a batch may be short.
        self.room = if len_bytes < self.segment_bytes { 0 } else { self.room - 1 };
        if self.room == 0 {
            self.flush(sockets);
        }
    }

    /// What the kernel refuses is counted, and is then a loss like any other.
    pub(super) fn flush(&mut self, sockets: &mut Sockets) {
        if self.bytes.is_empty() {
            return;
        }
        let source = SocketAddrV4::new(*self.source.ip(), self.source_port);
        let refused = sockets.send_batch(source, self.destination, &self.bytes, self.segment_bytes);
        if refused > 0 {
            self.send_errors.fetch_add(refused as u64, Relaxed);
        }
        self.bytes.clear();
        self.room = 0;
    }
}
