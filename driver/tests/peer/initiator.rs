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

/// The packets of one message, for another opcode with these `match_bits` and `buffer_offset`.
pub fn recast(
    packets: Vec<Request>,
    opcode: u8,
    match_bits: u64,
    buffer_offset: u64,
) -> Vec<Request> {
    let recast = |request| Request { opcode, match_bits, buffer_offset, ..request };
    packets.into_iter().map(recast).collect()
}

pub fn write(id: u16, key: u64, at: u64, bytes: &[u8], mtu: usize) -> Vec<Request> {
    recast(message(id, bytes, mtu), opcode::WRITE, key, at)
}

/// One request for each MTU that is wanted.
pub fn read(id: u16, key: u64, at: u64, len: usize, mtu: usize) -> Vec<Request> {
    let requests = recast(message(id, &vec![0; len], mtu), opcode::READ, key, at);
    requests.into_iter().map(|request| Request { payload: Vec::new(), ..request }).collect()
}

/// An atomic of one packet. The operands are in network order.
pub fn atomic(key: u64, at: u64, [operation, data_type]: [u8; 2], operands: &[u8]) -> Request {
    let request = recast(vec![short(1, operands)], opcode::ATOMIC, key, at).remove(0);
    Request { extension: vec![operation, data_type, 0, 0], ..request }
}

pub fn fetching(request: Request) -> Request {
    Request { opcode: opcode::FETCHING_ATOMIC, ..request }
}

/// Packets are named by their distance from the start PSN.
#[derive(Clone)]
pub struct Initiator {
    pub id: u16,
    /// RUD or ROD.
    pub kind: u8,
    /// Known after the first answer. Until then, packets carry SYN.
    pub target_id: Option<u16>,
    /// How many packets have been cleared.
    pub cleared: u32,
    start: u32,
}

impl Initiator {
    pub fn new(id: u16, start: u32) -> Self {
        Self { id, kind: RUD, target_id: None, cleared: 0, start }
    }

    /// A context whose packet 0, a NOOP, has been acknowledged and cleared.
    pub fn open(link: &Link, id: u16) -> Self {
        Self::open_as(RUD, link, id)
    }

    pub fn open_as(kind: u8, link: &Link, id: u16) -> Self {
        let mut context = Self { kind, ..Self::new(id, 0x1234_0000) };
        let mode = if kind == ROD { IS_ROD } else { 0 };
        let noop = context.command(NOOP, 0).with(|noop| noop.flags |= mode);
        assert!(context.ask(link, &noop).is_ack());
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
            kind: self.kind,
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
        self.answer_to(link, packet)
    }

    /// The same for a packet of which a switch has left the PDS header, under this DSCP.
    #[track_caller]
    pub fn ask_trimmed(&mut self, link: &Link, packet: &Packet, dscp: u8) -> Packet {
        link.set_dscp(packet.entropy, dscp);
        link.send_bytes(packet.entropy, &packet.to_bytes()[..22]);
        link.set_dscp(packet.entropy, 0);
        self.answer_to(link, packet)
    }

    #[track_caller]
    fn answer_to(&mut self, link: &Link, packet: &Packet) -> Packet {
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

    /// Sends `request` after all that has been cleared, and clears it with the next. Returns its ACK.
    #[track_caller]
    pub fn step(&mut self, link: &Link, request: &Request) -> Packet {
        self.step_sized(link, request, STANDARD)
    }

    #[track_caller]
    pub fn step_sized(&mut self, link: &Link, request: &Request, size: u8) -> Packet {
        let ack = self.ask(link, &self.sized(self.cleared, request, size));
        self.cleared += u32::from(ack.is_ack());
        ack
    }

    /// Steps through requests that must all succeed.
    #[track_caller]
    pub fn succeed(&mut self, link: &Link, requests: &[Request]) {
        for request in requests {
            assert_eq!(self.step(link, request).response().code, code::OK);
        }
    }

    /// Checks that nothing sent so far is still to be answered: a probe's answer comes first.
    #[track_caller]
    pub fn expect_silence(&mut self, link: &Link) -> Packet {
        self.ask(link, &self.probe(0xCAFE, 0))
    }
}

/// A target may ask for a clear or a close whenever it likes.
#[track_caller]
pub fn next_reply(link: &Link) -> Packet {
    loop {
        let packet = link.receive();
        let asks_to_close = packet.is_ack() && packet.has(PLEASE_CLOSE);
        if (packet.kind, packet.next) != (CONTROL, CLEAR_REQUEST) && !asks_to_close {
            assert!(packet.is_ack() || packet.kind == NACK, "{packet:x?}");
            return packet;
        }
    }
}
