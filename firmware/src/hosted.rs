//! What a datapath does in hardware on a card, for those that run on a host's CPU.

use crc_fast::{CrcAlgorithm, Digest, crc32_iscsi};
pub use uenic_transport::storage::Heap;
use uenic_transport::wire::TRAILER_BYTES;
use uenic_transport::wire::net::{self, CRC_PREFIX_BYTES, Content, Datagram};

use crate::datapath::HEAD_BYTES;

/// The trailer of a datagram whose UDP payload, up to the trailer, is `head` and then `rest`.
/// `head` is at most [`HEAD_BYTES`] long.
#[inline]
pub fn trailer(datagram: &Datagram, head: &[u8], rest: &[u8]) -> [u8; TRAILER_BYTES] {
    // Each update costs as much as a few hundred bytes do, so the short parts go in one.
    let mut start = [0; CRC_PREFIX_BYTES + HEAD_BYTES];
    let (room, after) = start.split_first_chunk_mut().expect("it is longer");
    after[..head.len()].copy_from_slice(head);
    let first = datagram.write_crc_prefix(room);
    let start = &start[first..CRC_PREFIX_BYTES + head.len()];
    if rest.is_empty() {
        return crc32_iscsi(start).to_be_bytes();
    }
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    digest.update(start);
    digest.update(rest);
    (digest.finalize() as u32).to_be_bytes()
}

/// Whether `covered`, which is a [CRC prefix](Datagram::write_crc_prefix) and then that datagram's
/// UDP payload, ends in the right trailer.
#[inline]
pub fn is_sealed(covered: &[u8]) -> bool {
    covered
        .split_last_chunk()
        .is_some_and(|(body, found)| crc32_iscsi(body).to_be_bytes() == *found)
}

/// Whether `frame` is a UDP packet that ends in the right trailer.
pub fn frame_is_sealed(frame: &[u8]) -> bool {
    let Ok((_, Content::Udp(datagram))) = net::parse(frame, frame.len()) else { return false };
    let payload = &frame[datagram.payload_offset()..][..datagram.payload_bytes.into()];
    payload.split_last_chunk().is_some_and(|(body, found)| trailer(&datagram, &[], body) == *found)
}

/// Fills in the trailer, which is the last four bytes of `frame`. Anything but a UDP packet is
/// left as it is.
pub fn seal_frame(frame: &mut [u8]) {
    if let Ok((_, Content::Udp(datagram))) = net::parse(frame, frame.len())
        && let Some((body, end)) = frame[datagram.payload_offset()..].split_last_chunk_mut()
    {
        *end = trailer(&datagram, &[], body);
    }
}
