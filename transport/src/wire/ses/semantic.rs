//! Whatever follows a PDS header that is being sent.

use super::{DataResponse, Heading, Part, REQUEST_BYTES, RESPONSE_BYTES, Response, Supplement};
use crate::wire::Out;

/// The SES part of a packet's headers.
#[derive(Clone, Copy, Debug)]
pub enum Semantic<'a> {
    /// It has none.
    Nothing,
    /// A packet of a plain send.
    Request(&'a Heading, Part),
    /// A packet of any other operation.
    Operation(&'a Heading, &'a Supplement, Part),
    /// A response.
    Response(&'a Response),
    /// A response with data, and that data unless it follows as payload.
    Data(&'a DataResponse, &'a [u8]),
    /// A header that has been written already, and a payload that is not the host's.
    Words(&'a [u32]),
}

impl Semantic<'_> {
    /// Its size.
    #[inline(always)]
    pub fn len_bytes(&self) -> usize {
        match self {
            Self::Nothing => 0,
            Self::Request(..) => REQUEST_BYTES,
            Self::Operation(heading, ..) => {
                REQUEST_BYTES + if heading.opcode().is_atomic() { 4 } else { 0 }
            }
            Self::Response(_) => RESPONSE_BYTES,
            Self::Data(response, data) => response.len_bytes() + data.len(),
            Self::Words(words) => size_of_val(*words),
        }
    }

    /// Writes it. The last word may have bytes to spare.
    #[inline(always)]
    pub fn write(&self, out: &mut impl Out) {
        match *self {
            Self::Nothing => {}
            Self::Request(heading, part) => heading.write(part, out),
            Self::Operation(heading, supplement, part) => {
                heading.write_with(supplement, part, out);
                if heading.opcode().is_atomic() {
                    out.put(supplement.atomic.word());
                }
            }
            Self::Response(response) => response.write(out),
            Self::Words(words) => words.iter().for_each(|&word| out.put(word)),
            Self::Data(response, data) => {
                response.write(out);
                for bytes in data.chunks(4) {
                    let word = bytes.iter().fold(0, |word, &byte| word << 8 | u32::from(byte));
                    out.put(word << (32 - 8 * bytes.len()));
                }
            }
        }
    }
}
