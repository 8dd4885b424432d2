//! The peer as the end that receives, checking all that the device sends it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use uenic::Failure;

use crate::bench::{Bench, INDEX, JOB, Link, PATIENCE, PID};
use crate::wire::*;

/// What a source may assume until it is told otherwise.
const DEFAULT_WINDOW: i32 = 1024;

/// How the target acknowledges.
#[derive(Clone, Copy)]
pub struct Style {
    pub kind: u8,
    /// In units of 128 PSNs; 0 for no limit.
    pub mpr: u8,
    /// Picks the SACK base from the packet that is answered and the first that is missing.
    pub sack_base: fn(i32, i32) -> i32,
    /// It answers only when it must, and otherwise every so many packets.
    pub ack_every: u32,
    /// The opcode and code for a packet that leaves its message incomplete.
    pub interim_response: (u8, u8),
    pub echoes_retx: bool,
    pub extra_flags: u8,
}

impl Style {
    pub const USUAL: Self = Self {
        kind: ACK_CC,
        mpr: 8,
        sack_base: |answered, _| answered,
        ack_every: 1,
        interim_response: (0, code::OK),
        echoes_retx: true,
        extra_flags: 0,
    };
}

/// What to do with a data packet.
pub enum Verdict {
    Accept,
    Lose,
    LoseAck,
    Nack {
        kind: u8,
        code: u8,
    },
    /// A guaranteed response with this opcode and list, code, and generation.
    Respond(u8, u8, u8),
}

/// Packets are named by their distance from the start PSN.
#[derive(Default)]
pub struct Context {
    pub initiator_id: u16,
    pub start: u32,
    pub is_closed: bool,
    /// The guaranteed responses that have not been cleared.
    pub held: BTreeMap<i32, Response>,
    /// The first packet that has not been taken.
    missing: i32,
    taken: BTreeSet<i32>,
    /// The most packets that an ACK has covered.
    covered: i32,
    cleared: i32,
    /// Each packet that has been seen, and whether it has come without `retx`.
    seen: HashMap<i32, (Request, bool)>,
    partial: HashMap<u16, (Vec<u8>, usize)>,
    unanswered: u32,
}

pub struct Target {
    pub style: Style,
    /// A context's id is its position plus one.
    pub contexts: Vec<Context>,
    pub messages: Vec<Vec<u8>>,
    /// Every packet, in order of arrival.
    pub log: Vec<Packet>,
    pub mtu: usize,
}

impl Target {
    pub fn new(bench: &Bench, style: Style) -> Self {
        let mtu = bench.device.info().payload_mtu;
        Self { style, contexts: Vec::new(), messages: Vec::new(), log: Vec::new(), mtu }
    }

    /// Serves until `count` sends have completed, and returns their results in order of id.
    #[track_caller]
    pub fn complete(
        &mut self,
        bench: &mut Bench,
        count: usize,
        mut judge: impl FnMut(&Packet, &Request) -> Verdict,
    ) -> Vec<Result<(), Failure>> {
        let (start, mut results) = (Instant::now(), BTreeMap::new());
        while results.len() < count {
            assert!(start.elapsed() < PATIENCE, "only {results:?} completed");
            self.serve(&bench.link, &mut judge);
            results.extend(bench.completions.poll().unwrap().map(|sent| (sent.id, sent.result)));
        }
        results.into_values().collect()
    }

    #[track_caller]
    pub fn serve_until(&mut self, link: &Link, is_done: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        while !is_done(self) {
            assert!(start.elapsed() < PATIENCE, "it ended with {:x?}", self.log.last());
            self.serve(link, &mut |_, _| Verdict::Accept);
        }
    }

    pub fn all_closed(&self) -> bool {
        self.contexts.iter().all(|context| context.is_closed)
    }

    /// A control packet to the initiator of the newest context.
    pub fn command(&self, kind: u8, flags: u8, psn: u32, word: u32) -> Packet {
        Packet {
            entropy: self.log[0].entropy,
            kind: CONTROL,
            next: kind,
            flags,
            extra: 0,
            psn,
            source: self.contexts.len() as u16,
            destination: self.contexts.last().unwrap().initiator_id,
            rest: word.to_be_bytes().to_vec(),
        }
    }

    fn serve(&mut self, link: &Link, judge: &mut impl FnMut(&Packet, &Request) -> Verdict) {
        if let Some(packet) = link.try_receive() {
            if let Some(reply) = self.answer(&packet, judge) {
                link.send(&reply);
            }
            self.log.push(packet);
        }
    }

    pub fn answer(
        &mut self,
        packet: &Packet,
        judge: &mut impl FnMut(&Packet, &Request) -> Verdict,
    ) -> Option<Packet> {
        if !matches!(packet.kind, RUD | CONTROL) {
            return None;
        }
        let at = self.context_of(packet);
        let (style, context) = (self.style, &mut self.contexts[at]);
        let (id, nth) = (at as u16 + 1, distance(context.start, packet.psn));
        if context.is_closed {
            return Some(refusal(packet, 0, NACK, nack::INVALID_DPDCID));
        }
        if packet.kind == CONTROL {
            return context.obey(packet, id, style);
        }
        let request = Request::parse_standard(&packet.rest);
        let is_given_up = request.flags & INITIATOR_ERROR != 0;
        if is_given_up {
            assert!(request.payload.is_empty(), "{packet:x?}");
        } else {
            check_request(&request, self.mtu);
            context.check(packet, &request, style);
        }
        context.clear(packet.offset_psn());
        let verdict = match is_given_up {
            true => Verdict::Respond(1, code::INITIATOR_ERROR, 0),
            false => judge(packet, &request),
        };
        let mut response = Response {
            message_id: request.message_id,
            job: request.job,
            accepted_bytes: request.message_bytes,
            ..Response::default()
        };
        match verdict {
            Verdict::Lose => return None,
            _ if context.taken.contains(&nth) => {
                response = context.held.get(&nth).copied().unwrap_or(response);
            }
            Verdict::Nack { kind, code } => {
                // These say that there is no context.
                let has_none = matches!(code, 0x04..=0x06 | 0x0E | 0x0F);
                return Some(refusal(packet, if has_none { 0 } else { id }, kind, code));
            }
            Verdict::Respond(opcode, code, generation) => {
                response = Response { opcode, code, generation, ..response };
                if code == code::OK {
                    self.messages.extend(context.place(&request));
                } else {
                    response.accepted_bytes = 0;
                }
                context.held.insert(nth, response);
            }
            Verdict::Accept | Verdict::LoseAck => {
                let whole = context.place(&request);
                (response.opcode, response.code) =
                    if whole.is_some() { (0, code::OK) } else { style.interim_response };
                self.messages.extend(whole);
            }
        }
        context.take(nth);
        context.unanswered += 1;
        let must_answer = packet.has(ACK_REQUESTED | RETX) || context.held.contains_key(&nth);
        let is_due = must_answer || context.unanswered >= style.ack_every;
        (is_due && !matches!(verdict, Verdict::LoseAck))
            .then(|| context.ack(packet, id, style, Some(response)))
    }

    fn context_of(&mut self, packet: &Packet) -> usize {
        if !packet.has(SYN) {
            let at = usize::from(packet.destination) - 1;
            assert_eq!(self.contexts[at].initiator_id, packet.source);
            return at;
        }
        assert!(packet.kind == RUD || packet.next == NOOP, "it may not open one: {packet:x?}");
        assert_eq!(packet.destination & 0xF000, 0, "pdc_info");
        let (initiator_id, start) =
            (packet.source, packet.psn.wrapping_sub(packet.destination.into()));
        let same_id = |context: &Context| context.initiator_id == initiator_id;
        if let Some(at) = self.contexts.iter().rposition(same_id) {
            let former = &self.contexts[at];
            if former.start == start {
                return at;
            }
            let last = former.start.wrapping_add_signed(former.missing);
            assert!(distance(last, start).unsigned_abs() >= 1 << 16, "too near the id's last PSN");
        }
        self.contexts.push(Context { initiator_id, start, ..Context::default() });
        self.contexts.len() - 1
    }
}

impl Context {
    fn check(&mut self, packet: &Packet, request: &Request, style: Style) {
        let nth = distance(self.start, packet.psn);
        let (first_copy, has_original) =
            self.seen.entry(nth).or_insert_with(|| (request.clone(), false));
        assert!(first_copy == request, "packet {nth} changed when it was resent");
        if !packet.has(RETX) {
            assert!(!std::mem::replace(has_original, true), "packet {nth} came again without retx");
        }
        // A message has consecutive PSNs.
        if let Some((before, _)) = self.seen.get(&(nth - 1)) {
            let follows = before.message_id == request.message_id
                && before.offset_bytes() + before.payload.len() == request.offset_bytes();
            let is_new = request.flags & FIRST != 0;
            assert!(if before.flags & LAST != 0 { is_new } else { follows }, "packet {nth}");
        }
        let window = match (style.kind, style.mpr) {
            (ACK, _) => DEFAULT_WINDOW,
            (_, 0) => i32::from(i16::MAX),
            (_, mpr) => i32::from(mpr) * 128,
        };
        assert!(nth >= 0 && (nth < DEFAULT_WINDOW || nth < self.covered + window), "packet {nth}");
    }

    fn clear(&mut self, psn: u32) {
        self.cleared = self.cleared.max(distance(self.start, psn) + 1);
        assert!(self.cleared <= self.missing, "it cleared a packet that never arrived");
        self.held = self.held.split_off(&self.cleared);
    }

    fn take(&mut self, nth: i32) {
        self.taken.insert(nth);
        while self.taken.contains(&self.missing) {
            self.missing += 1;
        }
    }

    /// Returns the message, if that completes it.
    fn place(&mut self, request: &Request) -> Option<Vec<u8>> {
        let new = || (vec![0; request.message_bytes as usize], 0);
        let (bytes, placed) = self.partial.entry(request.message_id).or_insert_with(new);
        bytes[request.offset_bytes()..][..request.payload.len()].copy_from_slice(&request.payload);
        *placed += request.payload.len();
        (*placed == bytes.len()).then(|| self.partial.remove(&request.message_id).unwrap().0)
    }

    fn obey(&mut self, packet: &Packet, id: u16, style: Style) -> Option<Packet> {
        let nth = distance(self.start, packet.psn);
        let mut response = None;
        match packet.next {
            CLEAR => {
                self.clear(packet.word());
                return None;
            }
            CLOSE => {
                assert!(self.seen.keys().all(|&data| data < nth), "Close must take the next PSN");
                self.held.clear();
                self.take(nth);
                self.is_closed = true;
            }
            ACK_REQUEST if !self.taken.contains(&nth) => {
                return Some(refusal(packet, id, NACK, nack::NOT_RECEIVED));
            }
            ACK_REQUEST => {
                let message_id = packet.word() as u16;
                let default = Response { message_id, job: JOB, ..Response::default() };
                response = Some(self.held.get(&nth).copied().unwrap_or(default));
            }
            NOOP => self.take(nth),
            _ => panic!("this peer does not expect {packet:x?}"),
        }
        Some(self.ack(packet, id, style, response))
    }

    fn ack(
        &mut self,
        packet: &Packet,
        id: u16,
        style: Style,
        response: Option<Response>,
    ) -> Packet {
        let nth = distance(self.start, packet.psn);
        self.covered = self.held.keys().next().map_or(self.missing, |&held| held.min(self.missing));
        self.unanswered = 0;
        let (cack, base) = (self.covered - 1, (style.sack_base)(nth, self.missing));
        let bitmap =
            self.taken.range(base..base + 64).fold(0, |bits, nth| bits | 1 << (nth - base));
        let selective = |cc_type, state| {
            let offset = u64::from((base - cack) as u16);
            fields(&[(1, cc_type), (1, style.mpr.into()), (2, offset), (8, bitmap), (8, state)])
        };
        let mut rest = match style.kind {
            ACK => Vec::new(),
            ACK_CC => selective(0, 0),
            _ => [selective(0xEF, u64::MAX), vec![0xFF; 8]].concat(),
        };
        rest.extend(response.into_iter().flat_map(Response::to_bytes));
        let retx = if style.echoes_retx { packet.flags & RETX } else { 0 };
        let request = if self.held.contains_key(&nth) { PLEASE_CLEAR } else { style.extra_flags };
        Packet {
            entropy: packet.entropy,
            kind: style.kind,
            next: if response.is_some() { RESPONSE } else { 0 },
            flags: retx | request,
            extra: (nth - cack) as u16,
            psn: self.start.wrapping_add_signed(cack),
            source: id,
            destination: packet.source,
            rest,
        }
    }
}

pub fn refusal(packet: &Packet, source: u16, kind: u8, code: u8) -> Packet {
    Packet {
        kind,
        next: 0,
        flags: packet.flags & RETX,
        // The vendor's code means nothing to us.
        extra: u16::from_be_bytes([code, 0x5A]),
        source,
        destination: packet.source,
        rest: vec![0; if kind == NACK_CCX { 20 } else { 4 }],
        ..*packet
    }
}

fn check_request(request: &Request, mtu: usize) {
    let header = Request { payload: Vec::new(), ..*request };
    let (offset, len) = (request.offset_bytes(), request.payload.len());
    let addressing = (request.opcode, request.job, request.pid, request.index);
    assert_eq!(addressing, (opcode::SEND, JOB, PID, INDEX));
    assert_eq!((request.buffer_offset, request.match_bits), (0, 0));
    assert_eq!(request.flags & !(DELIVERY_COMPLETE | FIRST | LAST), RELATIVE, "{header:x?}");

    let is_last = offset + len == request.message_bytes as usize;
    assert_eq!((request.flags & FIRST != 0, request.flags & LAST != 0), (offset == 0, is_last));
    assert!(offset % mtu == 0 && (len == mtu || is_last && len < mtu), "{header:x?} has {len}");
    assert_eq!(request.position >> 32, if offset == 0 { 0 } else { len as u64 }, "{header:x?}");
}
