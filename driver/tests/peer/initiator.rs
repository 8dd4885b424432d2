//! The peer as the end that opens a context.

use crate::bench::{INDEX, JOB, Link, PID};
use crate::wire::*;

/// Below the ports that the kernel hands out, so that no other program has them by chance.
const FIRST_ENTROPY: u16 = 20_000;
pub const RANK: u32 = 11;

/// The packets of one SEND.
pub fn message(message_id: u16, bytes: &[u8], mtu: usize) -> Vec<Request> {
    let count = bytes.len().div_ceil(mtu).max(1);
    let packet = |nth: usize| {
        let payload = bytes[nth * mtu..bytes.len().min((nth + 1) * mtu)].to_vec();
        let (is_first, is_last) = (nth == 0, nth + 1 == count);
        Request {
            opcode: opcode::SEND,
            flags: RELATIVE | if is_first { FIRST } else { 0 } | if is_last { LAST } else { 0 },
            message_id,
            job: JOB,
            pid: PID,
            index: INDEX,
            initiator: RANK,
            position: if is_first { 0 } else { ((payload.len() << 32) + nth * mtu) as u64 },
            message_bytes: bytes.len() as u32,
            payload,
            ..Request::default()
        }
    };
    (0..count).map(packet).collect()
}

/// A SEND of one packet.
pub fn short(message_id: u16, bytes: &[u8]) -> Request {
    message(message_id, bytes, 4096).remove(0)
}

/// Packets are named by their distance from the start PSN.
#[derive(Clone)]
pub struct Initiator {
    pub id: u16,
    /// Known after the first answer. Until then, packets carry SYN.
    pub target_id: Option<u16>,
    /// How many packets have been cleared.
    pub cleared: u32,
    start: u32,
}

impl Initiator {
    pub fn new(id: u16, start: u32) -> Self {
        Self { id, target_id: None, cleared: 0, start }
    }

    /// A context whose packet 0, a NOOP, has been acknowledged and cleared.
    pub fn open(link: &Link, id: u16) -> Self {
        let mut context = Self::new(id, 0x1234_0000);
        assert!(context.ask(link, &context.command(NOOP, 0)).is_ack());
        Self { cleared: 1, ..context }
    }

    pub fn psn(&self, nth: u32) -> u32 {
        self.start.wrapping_add(nth)
    }

    /// How many packets an ACK covers cumulatively.
    pub fn covered(&self, ack: &Packet) -> u32 {
        ack.psn.wrapping_sub(self.start).wrapping_add(1)
    }

    pub fn data(&self, nth: u32, request: &Request) -> Packet {
        self.sized(nth, request, STANDARD)
    }

    pub fn sized(&self, nth: u32, request: &Request, size: u8) -> Packet {
        Packet {
            entropy: FIRST_ENTROPY + (nth % 8) as u16,
            kind: RUD,
            next: size,
            flags: ACK_REQUESTED | if self.target_id.is_none() { SYN } else { 0 },
            extra: self.cleared.wrapping_sub(nth + 1) as u16,
            psn: self.psn(nth),
            source: self.id,
            destination: self.target_id.unwrap_or(nth as u16),
            rest: request.to_bytes(size),
        }
    }

    /// A control packet that names a PSN and wants an ACK.
    pub fn command(&self, kind: u8, nth: u32) -> Packet {
        let data = self.data(nth, &Request::default());
        Packet { kind: CONTROL, next: kind, extra: 0, rest: vec![0; 4], ..data }
    }

    /// Clears the first `count` packets.
    pub fn clear(&mut self, count: u32) -> Packet {
        self.cleared = count;
        let rest = self.psn(count - 1).to_be_bytes().to_vec();
        Packet { flags: 0, psn: 0, rest, ..self.command(CLEAR, 0) }
    }

    pub fn probe(&self, number: u16, base: u32) -> Packet {
        let rest = self.psn(base).to_be_bytes().to_vec();
        Packet { extra: number, psn: 0, rest, ..self.command(PROBE, 0) }
    }

    /// Sends `packet`, and returns the ACK or NACK that must be the next thing to come.
    #[track_caller]
    pub fn ask(&mut self, link: &Link, packet: &Packet) -> Packet {
        link.send(packet);
        let reply = next_reply(link);
        let is_probe = packet.kind == CONTROL && packet.next == PROBE;
        let answers = match reply.kind {
            NACK => reply.psn == packet.psn,
            _ if is_probe => reply.has(ANSWERS_PROBE) && reply.extra == packet.extra,
            _ => !reply.has(ANSWERS_PROBE) && reply.offset_psn() == packet.psn,
        };
        let echoes = (reply.entropy, reply.destination, reply.has(RETX))
            == (packet.entropy, packet.source, packet.has(RETX));
        assert!(answers && echoes, "{reply:x?} is no answer to {packet:x?}");
        if reply.is_ack() {
            assert_eq!(*self.target_id.get_or_insert(reply.source), reply.source);
        }
        reply
    }

    /// Sends `request` as packet `nth`, and returns the response to it.
    #[track_caller]
    pub fn request(&mut self, link: &Link, nth: u32, request: &Request) -> Response {
        let response = self.ask(link, &self.data(nth, request)).response();
        assert_eq!((response.message_id, response.job), (request.message_id, request.job));
        response
    }

    /// Checks that nothing sent so far is still to be answered: a probe's answer comes first.
    #[track_caller]
    pub fn expect_silence(&mut self, link: &Link) -> Packet {
        self.ask(link, &self.probe(0xCAFE, 0))
    }
}

/// A target may ask for a clear whenever it likes.
#[track_caller]
pub fn next_reply(link: &Link) -> Packet {
    loop {
        let packet = link.receive();
        if (packet.kind, packet.next) != (CONTROL, CLEAR_REQUEST) {
            assert!(packet.is_ack() || packet.kind == NACK, "{packet:x?}");
            return packet;
        }
    }
}
