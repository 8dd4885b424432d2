//! What `send`, `recv` and `perf` put at the front of their messages.

use uenic::Buffer;

pub const HEADER_BYTES: usize = 8;
const NUMBER_MASK: u32 = (1 << 24) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Opens a dialogue. The body is a greeting, which names the command, and then a request.
    Hello = 1,
    /// Either side gives up. The body says why.
    Failed,
    /// This side is waiting for its own file or pipe.
    StillHere,
    /// A numbered piece of a file.
    Data,
    /// Follows the last piece, with the next number. The body sums up all that was sent.
    End,
    /// The server has room: for a window of pieces from this number on, or for a measurement.
    Ready,
    /// The server has everything, and it agrees with the summary.
    Done,
}

impl Kind {
    fn from_code(code: u8) -> Option<Self> {
        use Kind::*;
        [Hello, Failed, StillHere, Data, End, Ready, Done].into_iter().find(|&k| k as u8 == code)
    }
}

/// On the wire: the tag in 32 bits, the kind in 8 and the number in 24, all big-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// Chosen by the client, to tell its dialogue from any other.
    pub tag: u32,
    pub kind: Kind,
    number: u32,
}

impl Header {
    pub fn new(tag: u32, kind: Kind, number: u64) -> Self {
        Self { tag, kind, number: number as u32 & NUMBER_MASK }
    }

    pub fn parse(message: &[u8]) -> Option<Self> {
        let word = u64::from_be_bytes(*message.first_chunk()?);
        Some(Self::new((word >> 32) as u32, Kind::from_code((word >> 24) as u8)?, word))
    }

    pub fn to_bytes(self) -> [u8; HEADER_BYTES] {
        (u64::from(self.tag) << 32 | (self.kind as u64) << 24 | u64::from(self.number))
            .to_be_bytes()
    }

    /// The whole number, if it is one of the `span` numbers from `first` on.
    pub fn number_within(self, first: u64, span: usize) -> Option<u64> {
        let ahead = self.number.wrapping_sub(first as u32) & NUMBER_MASK;
        ((ahead as usize) < span).then(|| first + u64::from(ahead))
    }

    /// Makes `buffer` a message, with as much of `body` as fits.
    pub fn write(self, body: &[u8], buffer: &mut Buffer) {
        let body_bytes = body.len().min(buffer.capacity() - HEADER_BYTES);
        buffer.set_len(HEADER_BYTES + body_bytes);
        buffer[..HEADER_BYTES].copy_from_slice(&self.to_bytes());
        buffer[HEADER_BYTES..].copy_from_slice(&body[..body_bytes]);
    }
}

/// A message from the dialogue's peer.
pub struct Message {
    pub header: Header,
    pub buffer: Buffer,
}

impl Message {
    pub fn body(&self) -> &[u8] {
        &self.buffer[HEADER_BYTES..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_has_fixed_bytes_and_rubbish_is_no_header() {
        let header = Header::new(0x0102_0304, Kind::Data, 0xff05_0607);
        assert_eq!(header.to_bytes(), [1, 2, 3, 4, 4, 5, 6, 7]);
        assert_eq!(Header::parse(&header.to_bytes()), Some(header));
        assert_eq!(Header::parse(&header.to_bytes()[..7]), None);
        assert_eq!(Header::parse(&[0; 8]), None);
    }

    #[test]
    fn numbers_are_recovered_across_the_wrap_and_only_inside_the_window() {
        for first in [1, (1 << 24) - 2, (1 << 32) - 2, 1 << 40] {
            let recover = |number| Header::new(0, Kind::Data, number).number_within(first, 4);
            assert_eq!(recover(first - 1), None);
            assert_eq!(recover(first), Some(first));
            assert_eq!(recover(first + 3), Some(first + 3));
            assert_eq!(recover(first + 4), None);
        }
    }
}
