//! What a target says of a request.

use bitfield::bitfield;

use super::{JobWord, LENGTH_MASK, ResponseOpcode, ReturnCode};
use crate::Psn;
use crate::wire::pds::NextHeader;
use crate::wire::{ByteOut, Out, ParseError, Read, halves, parse_with, take};

bitfield! {
    struct ResponseFlags(u16);
    u8, list, set_list: 15, 14;
    u8, opcode, set_opcode: 13, 8;
    u8, version, _: 7, 6;
    u8, code, set_code: 5, 0;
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

/// How a response with data names its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Asker {
    /// By the message id of a standard request.
    Message(u16),
    /// By the PSN of a small or medium one.
    Packet(Psn),
}

/// A response that data follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataResponse {
    /// How the request fared.
    pub code: ReturnCode,
    /// The request, which also chooses the header's size.
    pub asker: Asker,
    /// From the request.
    pub job: u32,
    /// The size of the data: 14 bits.
    pub payload_bytes: u16,
    /// The length of the whole read. The small header lacks it.
    pub message_bytes: u32,
    /// Where the data lies in that. The small header lacks it.
    pub offset_bytes: u32,
}

impl DataResponse {
    /// Reads a response of the size that `next` names, and returns what follows it.
    pub fn read(next: NextHeader, words: &[u32]) -> Read<'_, Self> {
        let (start, rest) = Response::read(words)?;
        let small = Self {
            code: start.code,
            asker: Asker::Packet(Psn(start.accepted_bytes)),
            job: start.job,
            payload_bytes: start.message_id & LENGTH_MASK,
            message_bytes: 0,
            offset_bytes: 0,
        };
        match next {
            NextHeader::SMALL_DATA_RESPONSE => Ok((small, rest)),
            NextHeader::DATA_RESPONSE => {
                let ([message_bytes, offset_bytes], rest) = take(rest)?;
                let (id, len) = halves(start.accepted_bytes);
                let (asker, payload_bytes) = (Asker::Message(id), len & LENGTH_MASK);
                Ok((Self { asker, payload_bytes, message_bytes, offset_bytes, ..small }, rest))
            }
            _ => Err(ParseError::Foreign),
        }
    }

    /// What a PDS header calls it.
    pub fn next_header(&self) -> NextHeader {
        match self.asker {
            Asker::Message(_) => NextHeader::DATA_RESPONSE,
            Asker::Packet(_) => NextHeader::SMALL_DATA_RESPONSE,
        }
    }

    /// The size of what [`write`](Self::write) writes.
    pub fn len_bytes(&self) -> usize {
        super::RESPONSE_BYTES + if matches!(self.asker, Asker::Message(_)) { 8 } else { 0 }
    }

    /// Writes the header.
    pub fn write(&self, out: &mut impl Out) {
        let mut flags = ResponseFlags(0);
        flags.set_opcode(ResponseOpcode::WITH_DATA.0);
        flags.set_code(self.code.0);
        let (job, len) = (JobWord::pack(0, self.job), self.payload_bytes & LENGTH_MASK);
        match self.asker {
            Asker::Packet(psn) => {
                out.put_halves(flags.0, len);
                out.put(job);
                out.put(psn.0);
            }
            // The first id is the target's to choose, but the reference provider wants this one.
            Asker::Message(id) => {
                out.put_halves(flags.0, id);
                out.put(job);
                out.put_halves(id, len);
                out.put(self.message_bytes);
                out.put(self.offset_bytes);
            }
        }
    }
}
