//! Gathers datagrams into one GSO send, for as long as they share their path and size.

use std::io::IoSlice;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use uenic_firmware::hosted::trailer;
use uenic_firmware::wire::net::Datagram;

use super::ipv4;
use super::sockets::Sockets;
use crate::fallback::memory::Lent;

/// What fits in one IP packet after its IP and UDP headers.
const BATCH_BYTES: usize = 65_507;

/// Below this, a copy costs less than one more piece for the kernel to gather.
const IN_PLACE_BYTES: usize = 2048;
const MAX_PIECES: usize = 2 * (BATCH_BYTES / IN_PLACE_BYTES) + 1;

pub(super) struct Outbound {
    /// Headers, trailers and short payloads.
    bytes: Vec<u8>,
    /// Long payloads, each with the place in `bytes` where it belongs.
    in_place: Vec<(usize, Lent)>,
    /// As the firmware addressed the batch.
    source: SocketAddrV4,
    destination: SocketAddrV4,
    traffic_class: u8,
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
            in_place: Vec::with_capacity(MAX_PIECES / 2),
            source: nowhere,
            destination: nowhere,
            traffic_class: 0,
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
        traffic_class: u8,
        head: &[u8],
        payload: Lent,
    ) {
        let len_bytes = usize::from(datagram.payload_bytes);
        let (source, destination) = (ipv4(datagram.source), ipv4(datagram.destination));
        let same_path = (source, destination, traffic_class)
            == (self.source, self.destination, self.traffic_class);
        if self.room == 0 || !same_path || len_bytes > self.segment_bytes {
            self.flush(sockets);
            (self.source, self.destination, self.segment_bytes) = (source, destination, len_bytes);
            self.traffic_class = traffic_class;
            self.source_port = sockets.source_port(datagram.source.port());
            self.room = sockets.max_segments().min(BATCH_BYTES / len_bytes);
        }
        datagram.source.set_port(self.source_port);
        let trailer = trailer(&datagram, head, &payload);
        self.bytes.extend_from_slice(head);
        if payload.len() >= IN_PLACE_BYTES {
            self.in_place.push((self.bytes.len(), payload));
        } else {
            self.bytes.extend_from_slice(&payload);
        }
        self.bytes.extend_from_slice(&trailer);
        // Only the last datagram of a batch may be short.
        self.room = if len_bytes < self.segment_bytes { 0 } else { self.room - 1 };
        if self.room == 0 {
            self.flush(sockets);
        }
    }

    /// Where the last datagram leaves from.
    pub(super) fn real_source(&self) -> SocketAddrV4 {
        SocketAddrV4::new(*self.source.ip(), self.source_port)
    }

    #[inline]
    pub(super) fn holds_payloads(&self) -> bool {
        !self.in_place.is_empty()
    }

    /// What the kernel refuses is counted, and is then a loss like any other.
    pub(super) fn flush(&mut self, sockets: &mut Sockets) {
        if self.bytes.is_empty() {
            return;
        }
        let source = self.real_source();
        let mut pieces = [IoSlice::new(&[]); MAX_PIECES];
        let mut start = 0;
        for (pair, (end, payload)) in pieces.chunks_exact_mut(2).zip(&self.in_place) {
            pair.copy_from_slice(&[IoSlice::new(&self.bytes[start..*end]), IoSlice::new(payload)]);
            start = *end;
        }
        let last = 2 * self.in_place.len();
        pieces[last] = IoSlice::new(&self.bytes[start..]);
        let refused = sockets.send_batch(
            source,
            self.destination,
            self.traffic_class,
            &pieces[..=last],
            self.segment_bytes,
        );
        if refused > 0 {
            self.send_errors.fetch_add(refused as u64, Relaxed);
        }
        self.bytes.clear();
        self.in_place.clear();
        self.room = 0;
    }
}
