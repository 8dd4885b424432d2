//! What a datapath does in hardware on a card, for those that run on a host's CPU.

use crc_fast::{CrcAlgorithm, Digest};
pub use uenic_transport::storage::Heap;
use uenic_transport::wire::TRAILER_BYTES;
use uenic_transport::wire::net::{self, Content, Datagram, UDP_PAYLOAD_OFFSET};

/// The trailer of a datagram whose UDP payload, up to the trailer, is `parts` joined.
#[inline]
pub fn trailer(datagram: &Datagram, parts: &[&[u8]]) -> [u8; TRAILER_BYTES] {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    digest.update(&datagram.crc_prefix());
    for part in parts {
        digest.update(part);
    }
    (digest.finalize() as u32).to_be_bytes()
}

/// Whether a datagram's UDP payload ends in the right trailer.
#[inline]
pub fn payload_is_sealed(datagram: &Datagram, payload: &[u8]) -> bool {
    payload.split_last_chunk().is_some_and(|(body, found)| trailer(datagram, &[body]) == *found)
}

/// Whether `frame` is a UDP packet that ends in the right trailer.
pub fn frame_is_sealed(frame: &[u8]) -> bool {
    let Ok((_, Content::Udp(datagram))) = net::parse(frame, frame.len()) else { return false };
    payload_is_sealed(&datagram, &frame[UDP_PAYLOAD_OFFSET..][..datagram.payload_bytes.into()])
}

/// Fills in the trailer, which is the last four bytes of `frame`. Anything but a UDP packet is
/// left as it is.
pub fn seal_frame(frame: &mut [u8]) {
    if let Ok((_, Content::Udp(datagram))) = net::parse(frame, frame.len())
        && let Some((body, end)) = frame[UDP_PAYLOAD_OFFSET..].split_last_chunk_mut()
    {
        *end = trailer(&datagram, &[body]);
    }
}
