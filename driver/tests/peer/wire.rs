//! The bytes of PDS and SES.

// Packet types.
pub const RUD: u8 = 2;
pub const ROD: u8 = 3;
pub const ACK: u8 = 7;
pub const ACK_CC: u8 = 8;
pub const ACK_CCX: u8 = 9;
pub const NACK: u8 = 10;
pub const CONTROL: u8 = 11;
pub const NACK_CCX: u8 = 12;
pub const RUD_CC: u8 = 13;
pub const ROD_CC: u8 = 14;

// PDS flags. The last three are those of an ACK.
pub const RETX: u8 = 0x10;
pub const ACK_REQUESTED: u8 = 0x08;
pub const SYN: u8 = 0x04;
pub const ANSWERS_PROBE: u8 = 0x08;
pub const PLEASE_CLOSE: u8 = 0x04;
pub const PLEASE_CLEAR: u8 = 0x02;

// Next headers.
pub const SMALL: u8 = 1;
pub const MEDIUM: u8 = 2;
pub const STANDARD: u8 = 3;
pub const RESPONSE: u8 = 4;

// Control types.
pub const NOOP: u8 = 0;
pub const ACK_REQUEST: u8 = 1;
pub const CLEAR: u8 = 2;
pub const CLEAR_REQUEST: u8 = 3;
pub const CLOSE: u8 = 4;
pub const CLOSE_REQUEST: u8 = 5;
pub const PROBE: u8 = 6;
pub const NEGOTIATION: u8 = 9;

pub mod nack {
    pub const TRIMMED: u8 = 0x01;
    pub const NO_PDC_AVAILABLE: u8 = 0x04;
    pub const OUT_OF_WINDOW: u8 = 0x0B;
    pub const ROD_OUT_OF_ORDER: u8 = 0x0D;
    pub const INVALID_DPDCID: u8 = 0x0E;
    pub const HEADER_MISMATCH: u8 = 0x0F;
    pub const NOT_RECEIVED: u8 = 0x12;
    pub const INVALID_SYN: u8 = 0x15;
    pub const MODE_MISMATCH: u8 = 0x16;
}

pub mod opcode {
    pub const NO_OP: u8 = 0x00;
    pub const SEND: u8 = 0x05;
    pub const DEFERRABLE_SEND: u8 = 0x08;
    pub const MESSAGE_ERROR: u8 = 0x0F;
    pub const RESERVED: u8 = 0x2A;
}

pub mod code {
    pub const NULL: u8 = 0x00;
    pub const OK: u8 = 0x01;
    pub const BAD_GENERATION: u8 = 0x02;
    pub const NO_MATCH: u8 = 0x05;
    pub const UNSUPPORTED_OP: u8 = 0x06;
    pub const UNSUPPORTED_SIZE: u8 = 0x07;
    pub const BAD_INDEX: u8 = 0x19;
    pub const BAD_PID: u8 = 0x1A;
    pub const BAD_JOB: u8 = 0x1B;
    pub const UNDELIVERABLE: u8 = 0x1F;
    pub const TOO_LONG: u8 = 0x22;
    pub const INITIATOR_ERROR: u8 = 0x23;
}

// SES flags.
pub const DELIVERY_COMPLETE: u8 = 0x20;
pub const INITIATOR_ERROR: u8 = 0x10;
pub const RELATIVE: u8 = 0x08;
pub const HEADER_DATA: u8 = 0x04;
pub const LAST: u8 = 0x02;
pub const FIRST: u8 = 0x01;

/// Reads a big-endian field.
pub fn field(bytes: &[u8], at: usize, len: usize) -> u64 {
    bytes[at..at + len].iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Writes big-endian fields, each given as its size and value.
pub fn fields(fields: &[(usize, u64)]) -> Vec<u8> {
    fields.iter().flat_map(|&(len, value)| value.to_be_bytes().into_iter().skip(8 - len)).collect()
}

/// How far `psn` lies after `base`.
pub fn distance(base: u32, psn: u32) -> i32 {
    psn.wrapping_sub(base) as i32
}

/// Every PDS header that has a context begins with the same twelve bytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Packet {
    /// Its UDP source port.
    pub entropy: u16,
    pub kind: u8,
    /// The next header, or the control type.
    pub next: u8,
    pub flags: u8,
    /// An offset from `psn`, a probe's number, or a NACK's two codes.
    pub extra: u16,
    /// In an ACK, the cumulative PSN.
    pub psn: u32,
    pub source: u16,
    /// With SYN, the distance from the start PSN.
    pub destination: u16,
    pub rest: Vec<u8>,
}

impl Packet {
    pub fn to_bytes(&self) -> Vec<u8> {
        let prologue = u64::from(self.kind) << 11 | u64::from(self.next) << 7;
        let header = fields(&[
            (2, prologue | u64::from(self.flags)),
            (2, self.extra.into()),
            (4, self.psn.into()),
            (2, self.source.into()),
            (2, self.destination.into()),
        ]);
        [header, self.rest.clone()].concat()
    }

    pub fn parse(entropy: u16, bytes: &[u8]) -> Self {
        Self {
            entropy,
            kind: bytes[0] >> 3,
            next: (field(bytes, 0, 2) >> 7) as u8 & 0xF,
            flags: bytes[1] & 0x7F,
            extra: field(bytes, 2, 2) as u16,
            psn: field(bytes, 4, 4) as u32,
            source: field(bytes, 8, 2) as u16,
            destination: field(bytes, 10, 2) as u16,
            rest: bytes[12..].to_vec(),
        }
    }

    /// Checks all that can be checked of one packet by itself.
    pub fn assert_well_formed(&self) {
        let (flags, is_right) = match self.kind {
            RUD => (0x1C, self.next == STANDARD && (self.extra as i16) < 0),
            ACK | ACK_CC => {
                let response_bytes = if self.next == RESPONSE { 12 } else { 0 };
                let is_sized = self.rest.len() == self.ack_state_bytes() + response_bytes;
                let is_clean = self.kind == ACK || self.rest[0] & 0xEF == 0;
                (
                    0x3E,
                    is_sized
                        && is_clean
                        && matches!(self.next, 0 | RESPONSE)
                        && self.flags & 6 != 6,
                )
            }
            NACK => (0x30, self.next == 0 && self.rest.len() == 4),
            CONTROL => {
                let uses_psn = matches!(self.next, NOOP | CLOSE | CLOSE_REQUEST | ACK_REQUEST);
                let wants_ack = uses_psn || self.next == PROBE;
                let is_right = self.has(ACK_REQUESTED) == wants_ack && (uses_psn || self.psn == 0);
                (0x1C, is_right && self.rest.len() == 4 && (self.next == PROBE || self.extra == 0))
            }
            _ => (0, false),
        };
        assert!(is_right && self.flags & !flags == 0, "ill-formed: {self:x?}");
        assert!(self.source != 0 || self.kind == NACK, "context 0: {self:x?}");
    }

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// A request's CLEAR_PSN, or the PSN that an ACK answers.
    pub fn offset_psn(&self) -> u32 {
        self.psn.wrapping_add_signed((self.extra as i16).into())
    }

    pub fn is_ack(&self) -> bool {
        matches!(self.kind, ACK | ACK_CC)
    }

    /// Whether an ACK_CC's bitmap reports `psn`.
    pub fn selects(&self, psn: u32) -> bool {
        let base = self.psn.wrapping_add_signed((field(&self.rest, 2, 2) as i16).into());
        let bit = distance(base, psn);
        self.kind == ACK_CC && (0..64).contains(&bit) && field(&self.rest, 4, 8) >> bit & 1 == 1
    }

    /// The receive window that an ACK_CC advertises.
    pub fn window(&self) -> u32 {
        assert_eq!(self.kind, ACK_CC);
        u32::from(self.rest[1]) * 128
    }

    #[track_caller]
    pub fn response(&self) -> Response {
        assert!(self.is_ack() && self.next == RESPONSE, "no SES response: {self:x?}");
        let bytes = &self.rest[self.ack_state_bytes()..];
        assert_eq!((bytes[0] & 0xC0, bytes[1] & 0xC0), (0, 0), "list or version: {self:x?}");
        Response {
            opcode: bytes[0],
            code: bytes[1],
            message_id: field(bytes, 2, 2) as u16,
            generation: bytes[4],
            job: field(bytes, 5, 3) as u32,
            accepted_bytes: field(bytes, 8, 4) as u32,
        }
    }

    #[track_caller]
    pub fn nack_code(&self) -> u8 {
        assert_eq!(self.kind, NACK, "{self:x?}");
        (self.extra >> 8) as u8
    }

    /// The payload of a NACK or a control packet.
    pub fn word(&self) -> u32 {
        field(&self.rest, 0, 4) as u32
    }

    fn ack_state_bytes(&self) -> usize {
        if self.kind == ACK_CC { 20 } else { 0 }
    }
}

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
        [bytes, self.payload.clone()].concat()
    }

    pub fn parse_standard(bytes: &[u8]) -> Self {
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
            payload: bytes[44..].to_vec(),
        }
    }

    pub fn offset_bytes(&self) -> usize {
        if self.flags & FIRST != 0 { 0 } else { self.position as u32 as usize }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}
