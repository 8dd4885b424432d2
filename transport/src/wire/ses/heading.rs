//! A message's header, kept ready to be sent.

use super::{Atomic, JobWord, MAX_PID_OR_INDEX, Opcode, Request, RequestFlags};
use crate::wire::{Out, halves, word};

/// The standard header of a message's packets, packed once for them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Heading {
    flags_and_id: u32,
    job: u32,
    place: u32,
    initiator: u32,
    match_bits: [u32; 2],
    message_bytes: u32,
}

/// What a header says that a plain send leaves out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, packed(4))]
pub struct Supplement {
    /// Where a one-sided operation starts, or a deferrable send's tokens.
    pub buffer_offset: u64,
    /// Meaningful with `has_header_data`.
    pub header_data: u64,
    /// Whether the first packet has header data.
    pub has_header_data: bool,
    /// Meaningful for an atomic.
    pub atomic: Atomic,
}

/// Which part of its message a packet holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// Where it starts.
    pub offset_bytes: u32,
    /// Its size: 14 bits.
    pub len_bytes: u32,
    /// It is the last.
    pub last: bool,
}

impl Heading {
    /// Packs all of `request` but where it lies. Its buffer offset and header data belong in a
    /// [`Supplement`].
    #[inline(always)]
    pub fn of(request: &Request) -> Self {
        let mut flags = RequestFlags(0);
        flags.set_opcode(request.opcode.0);
        flags.set_delivery_complete(request.delivery_complete);
        flags.set_initiator_error(request.initiator_error);
        flags.set_relative(request.relative);
        Self {
            flags_and_id: word(flags.0, request.message_id),
            job: JobWord::pack(request.generation, request.job),
            place: word(request.pid & MAX_PID_OR_INDEX, request.index & MAX_PID_OR_INDEX),
            initiator: request.initiator,
            match_bits: [(request.match_bits >> 32) as u32, request.match_bits as u32],
            message_bytes: request.message_bytes,
        }
    }

    /// That of a no-op for no endpoint in particular, which names a job only to stay in its domain.
    #[inline(always)]
    pub fn no_op(job: u32) -> Self {
        let mut flags = RequestFlags(0);
        flags.set_relative(true);
        Self { flags_and_id: word(flags.0, 0), job: JobWord::pack(0, job), ..Self::default() }
    }

    /// The length of the whole message.
    #[inline(always)]
    pub fn message_bytes(&self) -> u32 {
        self.message_bytes
    }

    /// Changes it.
    #[inline(always)]
    pub fn set_message_bytes(&mut self, bytes: u32) {
        self.message_bytes = bytes;
    }

    /// What it asks for.
    #[inline(always)]
    pub fn opcode(&self) -> Opcode {
        Opcode(RequestFlags(halves(self.flags_and_id).0).opcode())
    }

    /// A digest of the two endpoints that it goes between.
    pub fn flow(&self) -> u8 {
        let ends = self.place ^ (self.initiator << 8).rotate_left(11);
        (ends.wrapping_mul(0x9E37_79B9) >> 24) as u8
    }

    /// The JobID.
    pub fn job(&self) -> u32 {
        JobWord(self.job).job()
    }

    /// The message's id.
    pub fn message_id(&self) -> u16 {
        halves(self.flags_and_id).1
    }

    /// Changes it.
    #[inline(always)]
    pub fn set_message_id(&mut self, id: u16) {
        self.flags_and_id = word(halves(self.flags_and_id).0, id);
    }

    /// Whether it is for the same endpoint as `other`.
    pub fn has_target_of(&self, other: &Self) -> bool {
        self.place == other.place
    }

    /// The generation that it names.
    pub fn generation(&self) -> u8 {
        JobWord(self.job).generation()
    }

    /// Changes it.
    pub fn set_generation(&mut self, generation: u8) {
        self.job = JobWord::pack(generation, self.job());
    }

    /// The same for a message that has failed. With `ends_it`, the packet is the one that says so.
    pub fn in_error(&self, ends_it: bool) -> Self {
        let mut flags = RequestFlags(halves(self.flags_and_id).0);
        flags.set_initiator_error(true);
        if ends_it {
            flags.set_opcode(Opcode::MESSAGE_ERROR.0);
        }
        Self { flags_and_id: word(flags.0, self.message_id()), ..*self }
    }

    /// Writes the header of one packet of a plain send.
    #[inline(always)]
    pub fn write(&self, part: Part, out: &mut impl Out) {
        self.write_with(&Supplement::default(), part, out);
    }

    #[inline(always)]
    pub(super) fn write_with(&self, supplement: &Supplement, part: Part, out: &mut impl Out) {
        let (mut flags, is_first) = (RequestFlags(0), part.offset_bytes == 0);
        let data = if is_first { supplement.header_data } else { 0 };
        flags.set_first(is_first);
        flags.set_last(part.last);
        flags.set_has_header_data(is_first && supplement.has_header_data);
        out.put(self.flags_and_id | word(flags.0, 0));
        out.put(self.job);
        out.put(self.place);
        out.put_long(supplement.buffer_offset);
        out.put(self.initiator);
        out.put(self.match_bits[0]);
        out.put(self.match_bits[1]);
        out.put(if is_first { (data >> 32) as u32 } else { part.len_bytes });
        out.put(part.offset_bytes | data as u32);
        out.put(self.message_bytes);
    }
}
