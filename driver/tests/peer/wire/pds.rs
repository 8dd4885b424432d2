//! The packets that carry requests and responses.

use super::*;

// Packet types.
pub const RUD: u8 = 2;
pub const ROD: u8 = 3;
pub const RUDI: u8 = 4;
pub const RUDI_RESPONSE: u8 = 5;
pub const UUD: u8 = 6;
pub const ACK: u8 = 7;
pub const ACK_CC: u8 = 8;
pub const ACK_CCX: u8 = 9;
pub const NACK: u8 = 10;
pub const CONTROL: u8 = 11;
pub const NACK_CCX: u8 = 12;
pub const RUD_CC: u8 = 13;
pub const ROD_CC: u8 = 14;

// PDS flags: those of requests, of ACKs, of NACKs, and of NOOP and Negotiation.
pub const RETX: u8 = 0x10;
pub const ACK_REQUESTED: u8 = 0x08;
pub const SYN: u8 = 0x04;
pub const ANSWERS_PROBE: u8 = 0x08;
pub const PLEASE_CLOSE: u8 = 0x04;
pub const PLEASE_CLEAR: u8 = 0x02;
pub const ABOUT_RUDI: u8 = 0x08;
pub const IS_ROD: u8 = 0x20;

// Control types.
pub const NOOP: u8 = 0;
pub const ACK_REQUEST: u8 = 1;
pub const CLEAR: u8 = 2;
pub const CLEAR_REQUEST: u8 = 3;
pub const CLOSE: u8 = 4;
pub const CLOSE_REQUEST: u8 = 5;
pub const PROBE: u8 = 6;
pub const CREDIT: u8 = 7;
pub const CREDIT_REQUEST: u8 = 8;
pub const NEGOTIATION: u8 = 9;

pub mod nack {
    pub const TRIMMED: u8 = 0x01;
    pub const NO_PDC_AVAILABLE: u8 = 0x04;
    pub const NO_RESOURCE: u8 = 0x0A;
    pub const OUT_OF_WINDOW: u8 = 0x0B;
    pub const ROD_OUT_OF_ORDER: u8 = 0x0D;
    pub const INVALID_DPDCID: u8 = 0x0E;
    pub const HEADER_MISMATCH: u8 = 0x0F;
    pub const NOT_RECEIVED: u8 = 0x12;
    pub const ACK_WITH_DATA: u8 = 0x14;
    pub const INVALID_SYN: u8 = 0x15;
    pub const MODE_MISMATCH: u8 = 0x16;
    pub const INFERRED_LOSS: u8 = 0x1A;
}

/// How far `psn` lies after `base`.
pub fn distance(base: u32, psn: u32) -> i32 {
    psn.wrapping_sub(base) as i32
}

/// Every PDS header that has a context begins with the same twelve bytes. The others have fewer.
fn common_bytes(kind: u8) -> usize {
    match kind {
        UUD => 4,
        RUDI | RUDI_RESPONSE => 8,
        _ => 12,
    }
}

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
    /// In an ACK, the cumulative PSN. In RUDI, the packet's id.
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
        [&header[..common_bytes(self.kind)], &self.rest].concat()
    }

    pub fn parse(entropy: u16, bytes: &[u8]) -> Self {
        let (header, rest) = bytes.split_at(common_bytes(bytes[0] >> 3));
        let bytes = &[header, &[0; 8]].concat();
        Self {
            entropy,
            kind: bytes[0] >> 3,
            next: (field(bytes, 0, 2) >> 7) as u8 & 0xF,
            flags: bytes[1] & 0x7F,
            extra: field(bytes, 2, 2) as u16,
            psn: field(bytes, 4, 4) as u32,
            source: field(bytes, 8, 2) as u16,
            destination: field(bytes, 10, 2) as u16,
            rest: rest.to_vec(),
        }
    }

    /// Checks all that can be checked of one packet by itself.
    pub fn assert_well_formed(&self) {
        let (flags, is_right) = match self.kind {
            RUD | ROD => {
                // Read data never opens a context.
                let is_data = matches!(self.next, WITH_DATA | SMALL_WITH_DATA) && !self.has(SYN);
                (0x1C, (self.next == STANDARD || is_data) && (self.extra as i16) < 0)
            }
            RUDI => (0x10, self.next == STANDARD && self.extra == 0),
            RUDI_RESPONSE => (0x30, self.is_response_sized() && self.next != 0 && self.extra == 0),
            UUD => (0, self.next == STANDARD && self.extra == 0),
            ACK | ACK_CC => {
                let is_clean = self.kind == ACK || self.rest[0] & 0xEF == 0;
                let is_short = self.next <= RESPONSE || self.data().bytes.len() <= MOST_ACK_DATA;
                (0x3E, self.is_response_sized() && is_clean && is_short && self.flags & 6 != 6)
            }
            NACK => {
                let names_context = (self.source, self.destination) != (0, 0);
                (
                    0x38,
                    self.next == 0 && self.rest.len() == 4 && names_context != self.has(ABOUT_RUDI),
                )
            }
            CONTROL => {
                let uses_psn = matches!(self.next, NOOP | CLOSE | CLOSE_REQUEST | ACK_REQUEST);
                let wants_ack = uses_psn || self.next == PROBE;
                let is_right = self.has(ACK_REQUESTED) == wants_ack && (uses_psn || self.psn == 0);
                (
                    if self.next == NOOP { 0x3C } else { 0x1C },
                    is_right && self.rest.len() == 4 && (self.next == PROBE || self.extra == 0),
                )
            }
            _ => (0, false),
        };
        assert!(is_right && self.flags & !flags == 0, "ill-formed: {self:x?}");
        assert!(self.source != 0 || matches!(self.kind, NACK | RUDI..=UUD), "context 0: {self:x?}");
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
        assert!(self.kind != CONTROL && self.next == RESPONSE, "no SES response: {self:x?}");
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
    pub fn data(&self) -> Data {
        Data::parse(self.next, &self.rest[self.ack_state_bytes()..])
    }

    #[track_caller]
    pub fn request(&self) -> Request {
        assert!(self.is_request(), "no SES request: {self:x?}");
        Request::parse_standard(&self.rest)
    }

    pub fn is_request(&self) -> bool {
        self.kind != CONTROL && self.next == STANDARD
    }

    pub fn is_command(&self, kind: u8) -> bool {
        (self.kind, self.next) == (CONTROL, kind)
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

    fn is_response_sized(&self) -> bool {
        let len = self.rest.len() - self.ack_state_bytes();
        match self.next {
            0 => len == 0,
            RESPONSE => len == 12,
            _ => self.data().bytes.len() < len,
        }
    }

    fn ack_state_bytes(&self) -> usize {
        if self.kind == ACK_CC { 20 } else { 0 }
    }
}
