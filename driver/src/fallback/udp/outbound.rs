//! Gathers datagrams into one GSO send, for as long as they share their path and size.

use std::io::IoSlice;
use std::net::{Ipv4Addr, SocketAddr};

use uenic_firmware::hosted::trailer;
use uenic_firmware::wire::net::Datagram;

use super::sockets::{Path, Sockets};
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
    path: Path,
    /// The port that it really leaves from, which the CRC covers.
    source_port: u16,
    segment_bytes: usize,
    /// How many more datagrams it can take.
    room: usize,
}

impl Outbound {
    pub(super) fn new() -> Self {
        let nowhere = SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), 0);
        Self {
            bytes: Vec::new(),
            in_place: Vec::new(),
            path: Path { from: nowhere, to: nowhere, traffic_class: 0 },
            source_port: 0,
            segment_bytes: 0,
            room: 0,
        }
    }

    /// Adds a datagram of `head`, `payload` and their trailer.
    #[inline]
    pub(super) fn push(
        &mut self,
        sockets: &mut Sockets,
        mut datagram: Datagram,
        head: &[u8],
        payload: Lent,
    ) {
        self.begin(sockets, &mut datagram);
        let trailer = trailer(&datagram, head, &payload);
        self.bytes.extend_from_slice(head);
        if payload.len() >= IN_PLACE_BYTES {
            self.in_place.push((self.bytes.len(), payload));
        } else {
            self.bytes.extend_from_slice(&payload);
        }
        self.bytes.extend_from_slice(&trailer);
        self.end(sockets, &datagram);
    }

    /// Adds a datagram whose payload `build` appends.
    pub(super) fn push_built(
        &mut self,
        sockets: &mut Sockets,
        mut datagram: Datagram,
        build: impl FnOnce(&Datagram, &mut Vec<u8>),
    ) {
        self.begin(sockets, &mut datagram);
        build(&datagram, &mut self.bytes);
        self.end(sockets, &datagram);
    }

    /// Makes room for a datagram, and gives it the port that it really leaves from.
    #[inline(always)]
    fn begin(&mut self, sockets: &mut Sockets, datagram: &mut Datagram) {
        let Datagram { source: from, destination: to, traffic_class, .. } = *datagram;
        let (path, len_bytes) = (Path { from, to, traffic_class }, datagram.payload_bytes.into());
        if self.room == 0 || path != self.path || len_bytes > self.segment_bytes {
            self.flush(sockets);
            (self.path, self.segment_bytes) = (path, len_bytes);
            self.source_port = sockets.source_port(from.port());
            self.room = sockets.max_segments().min(BATCH_BYTES / len_bytes);
        }
        datagram.source.set_port(self.source_port);
    }

    #[inline(always)]
    fn end(&mut self, sockets: &mut Sockets, datagram: &Datagram) {
        // Only the last datagram of a batch may be short.
        let is_short = usize::from(datagram.payload_bytes) < self.segment_bytes;
        self.room = if is_short { 0 } else { self.room - 1 };
        if self.room == 0 {
            self.flush(sockets);
        }
    }

    /// Where the last datagram leaves from.
    pub(super) fn real_source(&self) -> SocketAddr {
        SocketAddr::new(self.path.from.ip(), self.source_port)
    }

    #[inline]
    pub(super) fn holds_payloads(&self) -> bool {
        !self.in_place.is_empty()
    }

    /// Whether it is one datagram, all of it copied.
    #[inline]
    pub(super) fn is_lone_copy(&self) -> bool {
        !self.bytes.is_empty() && self.bytes.len() == self.segment_bytes && !self.holds_payloads()
    }

    #[inline]
    pub(super) fn flush(&mut self, sockets: &mut Sockets) {
        if !self.bytes.is_empty() {
            self.send(sockets);
        }
    }

    fn send(&mut self, sockets: &mut Sockets) {
        let path = Path { from: self.real_source(), ..self.path };
        if self.holds_payloads() {
            let mut pieces = [IoSlice::new(&[]); MAX_PIECES];
            let mut start = 0;
            for (pair, (end, payload)) in pieces.chunks_exact_mut(2).zip(&self.in_place) {
                pair.copy_from_slice(&[&self.bytes[start..*end], payload].map(IoSlice::new));
                start = *end;
            }
            let last = 2 * self.in_place.len();
            pieces[last] = IoSlice::new(&self.bytes[start..]);
            sockets.send_batch(&path, &pieces[..=last], self.segment_bytes);
        } else {
            sockets.send_batch(&path, &[IoSlice::new(&self.bytes)], self.segment_bytes);
        }
        self.bytes.clear();
        self.in_place.clear();
        self.room = 0;
    }
}
