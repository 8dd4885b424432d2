//! Headers of the semantic sublayer.

mod heading;

use bitfield::bitfield;
pub use heading::{Heading, Part};

use super::pds::NextHeader;
use super::{ByteOut, Out, ParseError, Read, codes, halves, long, parse_with, take};

/// The size of a standard request header.
pub const REQUEST_BYTES: usize = 44;
/// The size of a response without data.
pub const RESPONSE_BYTES: usize = 12;
/// The largest JobID.
pub const MAX_JOB: u32 = 0xFF_FFFF;
/// The largest PID, and the largest resource index.
pub const MAX_PID_OR_INDEX: u16 = 0xFFF;

const LENGTH_MASK: u16 = 0x3FFF;

codes! {
    /// What a request asks for.
    Opcode {
        /// Nothing.
        NO_OP = 0x00,
        /// Deliver into the next posted buffer.
        SEND = 0x05,
        /// A send that the target may defer, or treat as a plain one.
        DEFERRABLE_SEND = 0x08,
        /// The initiator gives the message up.
        MESSAGE_ERROR = 0x0F,
        /// An SRD datagram: ours, from the vendor range.
        SRD_SEND = 0x30,
    }
}

codes! {
    /// The kind of a response.
    ResponseOpcode {
        /// Plain success, which the target need not store.
        DEFAULT = 0,
        /// Anything else without data.
        RESPONSE = 1,
        /// The packet was acknowledged before it was processed.
        NO_RESPONSE = 3,
    }
}

codes! {
    /// How a request fared.
    ReturnCode {
        /// No status.
        NULL = 0x00,
        /// Accepted.
        OK = 0x01,
        /// The resource index has another generation, which the response holds.
        BAD_GENERATION = 0x02,
        /// The resource index is disabled for now.
        DISABLED = 0x03,
        /// The same, and its generation will change.
        DISABLED_GENERATION = 0x04,
        /// No receive is posted.
        NO_MATCH = 0x05,
        /// The target lacks the operation.
        UNSUPPORTED_OP = 0x06,
        /// The target cannot take the size.
        UNSUPPORTED_SIZE = 0x07,
        /// The buffer does not admit the request.
        PERMISSION_VIOLATION = 0x17,
        /// No such resource index.
        BAD_INDEX = 0x19,
        /// No such PID.
        BAD_PID = 0x1A,
        /// No such job.
        BAD_JOB = 0x1B,
        /// No such memory key.
        BAD_MEMORY_KEY = 0x1C,
        /// The address is outside the buffer.
        BAD_ADDRESS = 0x1D,
        /// No such endpoint.
        UNDELIVERABLE = 0x1F,
        /// The message is longer than the buffer.
        TOO_LONG = 0x22,
        /// The echo of a request's initiator error.
        INITIATOR_ERROR = 0x23,
        /// The endpoint has another Q_Key or incarnation: ours, from the vendor range.
        BAD_KEY = 0x30,
    }
}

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
    struct ResponseFlags(u16);
    u8, list, set_list: 15, 14;
    u8, opcode, set_opcode: 13, 8;
    u8, version, _: 7, 6;
    u8, code, set_code: 5, 0;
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

    /// Whether a standard header that starts with this word is that of a plain send's later packet.
    #[inline(always)]
    pub fn continues_send(first_word: u32) -> bool {
        let (mut examined, mut wanted) = (RequestFlags(0), RequestFlags(0));
        examined.set_opcode(u8::MAX);
        examined.set_version(u8::MAX);
        examined.set_initiator_error(true);
        examined.set_first(true);
        wanted.set_opcode(Opcode::SEND.0);
        halves(first_word).0 & examined.0 == wanted.0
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

    /// Where the packet's payload goes in the message.
    #[inline]
    pub fn offset_bytes(&self) -> u32 {
        match self.position {
            Position::First { .. } => 0,
            Position::Later { offset_bytes, .. } => offset_bytes,
        }
    }
}

/// A response without data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Response {
    /// 0 for a posted buffer, 1 for the overflow list.
    pub list: u8,
    /// Its kind.
    pub opcode: ResponseOpcode,
    /// How the request fared.
    pub code: ReturnCode,
    /// From the request.
    pub message_id: u16,
    /// The current generation, on a mismatch.
    pub generation: u8,
    /// From the request.
    pub job: u32,
    /// How much of the whole message was accepted.
    pub accepted_bytes: u32,
}

impl Response {
    /// Reads the response at the front of `words`, and returns what follows it.
    #[inline(always)]
    pub fn read(words: &[u32]) -> Read<'_, Self> {
        let ([first, job, accepted_bytes], rest) = take(words)?;
        let (flags, message_id) = halves(first);
        let (flags, job) = (ResponseFlags(flags), JobWord(job));
        if flags.version() != 0 {
            return Err(ParseError::Foreign);
        }
        let response = Self {
            list: flags.list(),
            opcode: ResponseOpcode(flags.opcode()),
            code: ReturnCode(flags.code()),
            message_id,
            generation: job.generation(),
            job: job.job(),
            accepted_bytes,
        };
        Ok((response, rest))
    }

    /// Parses the response at the front of `bytes`.
    pub fn parse(bytes: &[u8]) -> Result<Self, ParseError> {
        Ok(parse_with(bytes, Self::read)?.0)
    }

    /// Writes the response.
    #[inline(always)]
    pub fn write(&self, out: &mut impl Out) {
        let mut flags = ResponseFlags(0);
        flags.set_list(self.list);
        flags.set_opcode(self.opcode.0);
        flags.set_code(self.code.0);
        out.put_halves(flags.0, self.message_id);
        out.put(JobWord::pack(self.generation, self.job));
        out.put(self.accepted_bytes);
    }

    /// Writes the response at the front of `bytes`, which must have room, and returns its size.
    pub fn emit(&self, bytes: &mut [u8]) -> usize {
        ByteOut::fill(bytes, |out| self.write(out))
    }
}
