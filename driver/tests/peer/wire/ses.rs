//! Requests and responses.

use super::{field, fields};

// Next headers.
pub const SMALL: u8 = 1;
pub const MEDIUM: u8 = 2;
pub const STANDARD: u8 = 3;
pub const RESPONSE: u8 = 4;
pub const WITH_DATA: u8 = 5;
pub const SMALL_WITH_DATA: u8 = 6;

pub mod opcode {
    pub const NO_OP: u8 = 0x00;
    pub const WRITE: u8 = 0x01;
    pub const READ: u8 = 0x02;
    pub const ATOMIC: u8 = 0x03;
    pub const FETCHING_ATOMIC: u8 = 0x04;
    pub const SEND: u8 = 0x05;
    pub const RENDEZVOUS_SEND: u8 = 0x06;
    pub const DATAGRAM_SEND: u8 = 0x07;
    pub const DEFERRABLE_SEND: u8 = 0x08;
    pub const TAGGED_SEND: u8 = 0x09;
    pub const RENDEZVOUS_TAGGED_SEND: u8 = 0x0A;
    pub const DEFERRABLE_TAGGED_SEND: u8 = 0x0B;
    pub const READY_TO_RESTART: u8 = 0x0C;
    pub const MESSAGE_ERROR: u8 = 0x0F;
    pub const RESERVED: u8 = 0x2A;
}

pub mod code {
    pub const NULL: u8 = 0x00;
    pub const OK: u8 = 0x01;
    pub const BAD_GENERATION: u8 = 0x02;
    pub const DISABLED_GENERATION: u8 = 0x04;
    pub const NO_MATCH: u8 = 0x05;
    pub const UNSUPPORTED_OP: u8 = 0x06;
    pub const UNSUPPORTED_SIZE: u8 = 0x07;
    pub const BAD_INDEX: u8 = 0x19;
    pub const BAD_PID: u8 = 0x1A;
    pub const BAD_JOB: u8 = 0x1B;
    pub const BAD_KEY: u8 = 0x1C;
    pub const UNDELIVERABLE: u8 = 0x1F;
    pub const TOO_LONG: u8 = 0x22;
    pub const INITIATOR_ERROR: u8 = 0x23;
}

pub mod atomic {
    pub const SUM: u8 = 0x02;
    pub const COMPARE_AND_SWAP: u8 = 0x0D;
    pub const U32: u8 = 0x05;
    pub const U64: u8 = 0x07;
}

/// The bit of a memory key that allows RUDI.
pub const IDEMPOTENT: u64 = 1 << 63;
/// A read of up to this much is answered in its ACK.
pub const MOST_ACK_DATA: usize = 16;

// SES flags.
pub const DELIVERY_COMPLETE: u8 = 0x20;
pub const INITIATOR_ERROR: u8 = 0x10;
pub const RELATIVE: u8 = 0x08;
pub const HEADER_DATA: u8 = 0x04;
pub const LAST: u8 = 0x02;
pub const FIRST: u8 = 0x01;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Response {
    /// With the list in its top two bits.
    pub opcode: u8,
    pub code: u8,
    pub message_id: u16,
    pub generation: u8,
    pub job: u32,
    pub accepted_bytes: u32,
}

impl Response {
    pub fn to_bytes(self) -> Vec<u8> {
        fields(&[
            (1, self.opcode.into()),
            (1, self.code.into()),
            (2, self.message_id.into()),
            (1, self.generation.into()),
            (3, self.job.into()),
            (4, self.accepted_bytes.into()),
        ])
    }
}

/// A response with data. The small form has only the code, the job, the PSN and the bytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Data {
    pub code: u8,
    pub job: u32,
    /// The request's message id, or in the small form its PSN.
    pub request: u32,
    pub accepted_bytes: u32,
    pub offset_bytes: u32,
    pub bytes: Vec<u8>,
}

impl Data {
    pub fn to_bytes(&self) -> Vec<u8> {
        // The target's own message id, which is its free choice.
        let own_id = 0xD000 ^ u64::from(self.request);
        let header = fields(&[
            (1, 2),
            (1, self.code.into()),
            (2, own_id),
            (4, self.job.into()),
            (2, self.request.into()),
            (2, self.bytes.len() as u64),
            (4, self.accepted_bytes.into()),
            (4, self.offset_bytes.into()),
        ]);
        [header, self.bytes.clone()].concat()
    }

    #[track_caller]
    pub fn parse(form: u8, bytes: &[u8]) -> Self {
        let number = |at, len| field(bytes, at, len) as u32;
        let (code, job) = (bytes[1], number(4, 4));
        let (len, data) = match form {
            WITH_DATA => (
                number(10, 2),
                Self {
                    code,
                    job,
                    request: number(8, 2),
                    accepted_bytes: number(12, 4),
                    offset_bytes: number(16, 4),
                    bytes: bytes[20..].to_vec(),
                },
            ),
            SMALL_WITH_DATA => {
                let (request, bytes) = (number(8, 4), bytes[12..].to_vec());
                (number(2, 2), Self { code, job, request, bytes, ..Self::default() })
            }
            _ => panic!("next header {form} has no data: {bytes:x?}"),
        };
        assert_eq!((bytes[0], len as usize), (2, data.bytes.len()), "{bytes:x?}");
        data
    }
}

/// A SES request and its payload.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub opcode: u8,
    pub flags: u8,
    pub message_id: u16,
    pub generation: u8,
    pub job: u32,
    pub pid: u16,
    pub index: u16,
    pub buffer_offset: u64,
    pub initiator: u32,
    pub match_bits: u64,
    /// The header data of a first packet; else the payload's length and offset.
    pub position: u64,
    pub message_bytes: u32,
    /// What an atomic or a rendezvous has before its payload.
    pub extension: Vec<u8>,
    pub payload: Vec<u8>,
}

impl Request {
    pub fn to_bytes(&self, size: u8) -> Vec<u8> {
        let id_or_length =
            if size == STANDARD { self.message_id.into() } else { self.message_bytes.into() };
        let mut bytes = fields(&[
            (1, self.opcode.into()),
            (1, self.flags.into()),
            (2, id_or_length),
            (1, self.generation.into()),
            (3, self.job.into()),
            (2, self.pid.into()),
            (2, self.index.into()),
            (8, self.buffer_offset),
            (4, self.initiator.into()),
            (8, self.match_bits),
            (8, self.position),
            (4, self.message_bytes.into()),
        ]);
        bytes.truncate([20, 32, 44][usize::from(size - SMALL)]);
        [bytes, self.extension.clone(), self.payload.clone()].concat()
    }

    pub fn parse_standard(bytes: &[u8]) -> Self {
        let extension_bytes = match bytes[0] {
            opcode::ATOMIC | opcode::FETCHING_ATOMIC if bytes[44] >= atomic::COMPARE_AND_SWAP => 36,
            opcode::ATOMIC | opcode::FETCHING_ATOMIC => 4,
            _ => 0,
        };
        let (extension, payload) = bytes[44..].split_at(extension_bytes);
        Self {
            opcode: bytes[0],
            flags: bytes[1],
            message_id: field(bytes, 2, 2) as u16,
            generation: bytes[4],
            job: field(bytes, 5, 3) as u32,
            pid: field(bytes, 8, 2) as u16,
            index: field(bytes, 10, 2) as u16,
            buffer_offset: field(bytes, 12, 8),
            initiator: field(bytes, 20, 4) as u32,
            match_bits: field(bytes, 24, 8),
            position: field(bytes, 32, 8),
            message_bytes: field(bytes, 40, 4) as u32,
            extension: extension.to_vec(),
            payload: payload.to_vec(),
        }
    }

    pub fn offset_bytes(&self) -> usize {
        if self.flags & FIRST != 0 { 0 } else { self.position as u32 as usize }
    }

    /// How much of its message it brings, or asks for.
    pub fn share_bytes(&self, mtu: usize) -> usize {
        mtu.min(self.message_bytes as usize - self.offset_bytes())
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}
