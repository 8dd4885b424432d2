//! Headers of the semantic sublayer.

mod codes;
mod extension;
mod heading;
mod response;
mod semantic;

use bitfield::bitfield;
pub use codes::{Opcode, ResponseOpcode, ReturnCode};
pub use extension::{Atomic, AtomicOpcode, DataType, Extension, Rendezvous};
pub use heading::{Heading, Part, Supplement};
pub use response::{Asker, DataResponse, Response};
pub use semantic::Semantic;

use super::pds::NextHeader;
use super::{ByteOut, Out, ParseError, Read, halves, long, parse_with, take};

/// The size of a standard request header.
pub const REQUEST_BYTES: usize = 44;
/// The size of a response without data.
pub const RESPONSE_BYTES: usize = 12;
/// The largest JobID.
pub const MAX_JOB: u32 = 0xFF_FFFF;
/// The largest PID, and the largest resource index.
pub const MAX_PID_OR_INDEX: u16 = 0xFFF;

/// The most data that an ACK carries.
pub const MAX_ACK_DATA_BYTES: usize = 16;

const LENGTH_MASK: u16 = 0x3FFF;

bitfield! {
    struct RequestFlags(u16);
    u8, opcode, set_opcode: 13, 8;
    u8, version, set_version: 7, 6;
    delivery_complete, set_delivery_complete: 5;
    initiator_error, set_initiator_error: 4;
    relative, set_relative: 3;
    has_header_data, set_has_header_data: 2;
    last, set_last: 1;
    first, set_first: 0;
}

bitfield! {
    struct JobWord(u32);
    u8, generation, set_generation: 31, 24;
    job, set_job: 23, 0;
}

impl JobWord {
    #[inline]
    fn pack(generation: u8, job: u32) -> u32 {
        let mut word = Self(0);
        word.set_generation(generation);
        word.set_job(job);
        word.0
    }
}

/// Where a packet lies in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// At the start.
    First {
        /// Eight bytes for the receiving application.
        header_data: Option<u64>,
    },
    /// Anywhere else.
    Later {
        /// Where its payload goes.
        offset_bytes: u32,
        /// The size of its payload: 14 bits.
        payload_bytes: u16,
    },
}

/// A request of any size. The fields that a smaller header lacks are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// What is asked for.
    pub opcode: Opcode,
    /// Answer only once the data is visible to the target process.
    pub delivery_complete: bool,
    /// The initiator hit an error; touch no memory.
    pub initiator_error: bool,
    /// The PID is numbered within the job.
    pub relative: bool,
    /// This is the message's last packet.
    pub last: bool,
    /// Unique among the messages in flight on the context.
    pub message_id: u16,
    /// The resource index's generation; zero when unused.
    pub generation: u8,
    /// The JobID: 24 bits.
    pub job: u32,
    /// The process: 12 bits.
    pub pid: u16,
    /// The service in it: 12 bits.
    pub index: u16,
    /// Where a one-sided operation starts.
    pub buffer_offset: u64,
    /// Who sent it.
    pub initiator: u32,
    /// A tag or key.
    pub match_bits: u64,
    /// Where the packet lies.
    pub position: Position,
    /// The length of the whole message.
    pub message_bytes: u32,
}

impl Request {
    /// Reads a request of the size that `next` names, and returns what follows it. The medium
    /// header extends the small one, and the standard header the medium one.
    #[inline(always)]
    pub fn read(next: NextHeader, words: &[u32]) -> Read<'_, Self> {
        if !(NextHeader::SMALL_REQUEST.0..=NextHeader::STANDARD_REQUEST.0).contains(&next.0) {
            return Err(ParseError::Foreign);
        }
        let ([first, job, place, offset_high, offset_low], rest) = take(words)?;
        let ((flags, id_or_length), (pid, index)) = (halves(first), halves(place));
        let (flags, job) = (RequestFlags(flags), JobWord(job));
        if flags.version() != 0 {
            return Err(ParseError::Foreign);
        }
        let mut request = Self {
            opcode: Opcode(flags.opcode()),
            delivery_complete: flags.delivery_complete(),
            initiator_error: flags.initiator_error(),
            relative: flags.relative(),
            last: true,
            message_id: 0,
            generation: job.generation(),
            job: job.job(),
            pid: pid & MAX_PID_OR_INDEX,
            index: index & MAX_PID_OR_INDEX,
            buffer_offset: long(offset_high, offset_low),
            initiator: 0,
            match_bits: 0,
            position: Position::First { header_data: None },
            message_bytes: (id_or_length & LENGTH_MASK).into(),
        };
        if next == NextHeader::SMALL_REQUEST {
            return Ok((request, rest));
        }
        let ([initiator, match_high, match_low], rest) = take(rest)?;
        (request.initiator, request.match_bits) = (initiator, long(match_high, match_low));
        if next == NextHeader::MEDIUM_REQUEST {
            if flags.has_header_data() {
                request.position = Position::First { header_data: Some(request.buffer_offset) };
                request.buffer_offset = 0;
            }
            return Ok((request, rest));
        }
        let ([high, low, message_bytes], rest) = take(rest)?;
        request.last = flags.last();
        request.message_id = id_or_length;
        request.message_bytes = message_bytes;
        request.position = if flags.first() {
            Position::First { header_data: flags.has_header_data().then_some(long(high, low)) }
        } else {
            Position::Later { offset_bytes: low, payload_bytes: high as u16 & LENGTH_MASK }
        };
        Ok((request, rest))
    }

    /// Parses a request of the size that `next` names, and returns what follows it.
    pub fn parse(next: NextHeader, bytes: &[u8]) -> Result<(Self, &[u8]), ParseError> {
        parse_with(bytes, |words| Self::read(next, words))
    }

    /// Whether a standard header that starts with this word is that of a sound message's later packet.
    #[inline(always)]
    pub fn continues(first_word: u32, opcode: Opcode) -> bool {
        let mut examined = RequestFlags(0);
        examined.set_opcode(u8::MAX);
        examined.set_version(u8::MAX);
        examined.set_initiator_error(true);
        examined.set_first(true);
        halves(first_word).0 & examined.0 == u16::from(opcode.0) << 8
    }

    /// Writes a standard header.
    #[inline(always)]
    pub fn write(&self, out: &mut impl Out) {
        let mut flags = RequestFlags(0);
        flags.set_opcode(self.opcode.0);
        flags.set_delivery_complete(self.delivery_complete);
        flags.set_initiator_error(self.initiator_error);
        flags.set_relative(self.relative);
        flags.set_last(self.last);
        let data_or_position = match self.position {
            Position::First { header_data } => {
                flags.set_first(true);
                flags.set_has_header_data(header_data.is_some());
                header_data.unwrap_or(0)
            }
            Position::Later { offset_bytes, payload_bytes } => {
                long((payload_bytes & LENGTH_MASK).into(), offset_bytes)
            }
        };
        out.put_halves(flags.0, self.message_id);
        out.put(JobWord::pack(self.generation, self.job));
        out.put_halves(self.pid & MAX_PID_OR_INDEX, self.index & MAX_PID_OR_INDEX);
        out.put_long(self.buffer_offset);
        out.put(self.initiator);
        out.put_long(self.match_bits);
        out.put_long(data_or_position);
        out.put(self.message_bytes);
    }

    /// Writes a standard header at the front of `bytes`, which must have room, and returns its size.
    pub fn emit(&self, bytes: &mut [u8]) -> usize {
        ByteOut::fill(bytes, |out| self.write(out))
    }

    /// The header data, which only a message's first packet has.
    #[inline]
    pub fn header_data(&self) -> Option<u64> {
        match self.position {
            Position::First { header_data } => header_data,
            Position::Later { .. } => None,
        }
    }

    /// Whether this is its message's first packet.
    #[inline]
    pub fn is_first(&self) -> bool {
        matches!(self.position, Position::First { .. })
    }

    /// Where the packet's payload goes in the message.
    #[inline]
    pub fn offset_bytes(&self) -> u32 {
        match self.position {
            Position::First { .. } => 0,
            Position::Later { offset_bytes, .. } => offset_bytes,
        }
    }
}
