//! The peer as the end that receives, checking all that the device sends it.

mod context;
mod host;

use std::collections::BTreeMap;
use std::time::Instant;

use uenic::{Completion, Failure};

use self::context::{Context, Reply};
pub use self::host::KEY;
use self::host::{Effect, Host, check_request};
use crate::bench::{Bench, Link, PATIENCE};
use crate::wire::*;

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
    /// Of read data that it returns, the first copy of every so manyth packet is lost.
    pub loses_return_every: u32,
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
        loses_return_every: u32::MAX,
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
    /// Keeps only the header of its message.
    Defer,
}

pub struct Target {
    pub style: Style,
    /// A context's id is its position plus one.
    pub contexts: Vec<Context>,
    pub host: Host,
    /// Every packet, in order of arrival.
    pub log: Vec<Packet>,
    pub mtu: usize,
}

impl Target {
    pub fn new(bench: &Bench, style: Style) -> Self {
        let mtu = bench.device.info().payload_mtu;
        Self { style, contexts: Vec::new(), host: Host::new(), log: Vec::new(), mtu }
    }

    /// Serves until `count` operations have completed, and returns them in order of id.
    #[track_caller]
    pub fn completions(
        &mut self,
        bench: &mut Bench,
        count: usize,
        mut judge: impl FnMut(&Packet, &Request) -> Verdict,
    ) -> Vec<Completion> {
        let (start, mut ended) = (Instant::now(), BTreeMap::new());
        while ended.len() < count {
            let (ids, last) = (ended.keys(), self.log.last());
            assert!(start.elapsed() < PATIENCE, "only {ids:?} ended, and last came {last:x?}");
            self.serve(&bench.link, &mut judge);
            for completion in bench.completions.poll().unwrap() {
                assert!(ended.insert(completion.id, completion).is_none(), "one ended twice");
            }
        }
        ended.into_values().collect()
    }

    /// The same, for their results alone.
    #[track_caller]
    pub fn complete(
        &mut self,
        bench: &mut Bench,
        count: usize,
        judge: impl FnMut(&Packet, &Request) -> Verdict,
    ) -> Vec<Result<(), Failure>> {
        self.completions(bench, count, judge).iter().map(|ended| ended.result).collect()
    }

    /// Has the device send one message, and checks that it is the only one to arrive.
    #[track_caller]
    pub fn deliver(&mut self, bench: &mut Bench, message: &[u8]) {
        bench.post_send(0, message);
        assert_eq!(self.complete(bench, 1, accept), [Ok(())]);
        assert!(std::mem::take(&mut self.host.messages) == [message]);
    }

    #[track_caller]
    pub fn serve_until(&mut self, link: &Link, is_done: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        while !is_done(self) {
            assert!(start.elapsed() < PATIENCE, "it ended with {:x?}", self.log.last());
            self.serve(link, &mut accept);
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

    pub fn serve(&mut self, link: &Link, judge: &mut impl FnMut(&Packet, &Request) -> Verdict) {
        if let Some(packet) = link.try_receive() {
            if let Some(reply) = self.answer(&packet, judge) {
                link.send(&reply);
            }
            // Data waits until the socket is empty, or resends would bury the ACKs that wait there.
            return self.log.push(packet);
        }
        for packet in self.contexts.iter_mut().flat_map(Context::due_returns) {
            if packet.has(RETX) || packet.psn % self.style.loses_return_every != 0 {
                link.send(&packet);
            }
        }
    }

    pub fn answer(
        &mut self,
        packet: &Packet,
        judge: &mut impl FnMut(&Packet, &Request) -> Verdict,
    ) -> Option<Packet> {
        match packet.kind {
            RUDI | UUD => return self.answer_statelessly(packet, judge),
            RUD | ROD | CONTROL => {}
            _ => {
                let is_its = |context: &&mut Context| {
                    (context.id, context.initiator_id) == (packet.destination, packet.source)
                };
                let context = self.contexts.iter_mut().find(is_its);
                context.filter(|_| packet.is_ack())?.acknowledged(packet);
                return None;
            }
        }
        // The device asks after its first packet with SYN, which cannot open a context.
        let Some(at) = self.context_of(packet) else {
            return Some(refusal(packet, 0, NACK, nack::INVALID_SYN));
        };
        match &mut self.contexts[at] {
            context if context.is_closed => Some(refusal(packet, 0, NACK, nack::INVALID_DPDCID)),
            context if packet.kind == CONTROL => context.obey(packet, self.style),
            _ => self.answer_request(at, packet, judge),
        }
    }

    fn answer_request(
        &mut self,
        at: usize,
        packet: &Packet,
        judge: &mut impl FnMut(&Packet, &Request) -> Verdict,
    ) -> Option<Packet> {
        let (style, context, request) = (self.style, &mut self.contexts[at], packet.request());
        let nth = distance(context.start, packet.psn);
        let verdict = if request.flags & INITIATOR_ERROR != 0 {
            assert!(request.payload.is_empty(), "{packet:x?}");
            Verdict::Respond(1, code::INITIATOR_ERROR, 0)
        } else {
            check_request(&request, self.mtu);
            context.check(packet, &request, style, self.mtu);
            judge(packet, &request)
        };
        context.clear(packet.offset_psn());
        let mut response = success(&request);
        let mut guarantee = |reply| drop(context.held.insert(nth, reply));
        match verdict {
            Verdict::Lose => return None,
            _ if context.taken.contains(&nth) => response.code = code::NULL,
            _ if packet.kind == ROD && nth > context.missing => {
                let expected = context.start.wrapping_add_signed(context.missing);
                let nack = refusal(packet, context.id, NACK, nack::ROD_OUT_OF_ORDER);
                return Some(Packet { rest: expected.to_be_bytes().to_vec(), ..nack });
            }
            Verdict::Nack { kind, code } => {
                // These say that there is no context.
                let has_none = matches!(code, 0x04..=0x06 | 0x0E | 0x0F);
                return Some(refusal(packet, if has_none { 0 } else { context.id }, kind, code));
            }
            Verdict::Respond(opcode, code, generation) => {
                response = Response { opcode, code, generation, ..response };
                if code == code::OK {
                    self.host.execute(context.id, &request, self.mtu);
                } else {
                    response.accepted_bytes = 0;
                }
                guarantee(Reply::Plain(response));
            }
            Verdict::Defer if request.flags & FIRST != 0 => {
                guarantee(Reply::Plain(Response { opcode: 1, accepted_bytes: 0, ..response }));
            }
            Verdict::Defer => {}
            Verdict::Accept | Verdict::LoseAck => {
                match self.host.execute(context.id, &request, self.mtu) {
                    Effect::Partial => (response.opcode, response.code) = style.interim_response,
                    Effect::Whole => {}
                    Effect::Data(data) if request.opcode != opcode::READ => {
                        guarantee(Reply::Fetched(data));
                    }
                    Effect::Data(data) if request.message_bytes as usize <= MOST_ACK_DATA => {
                        guarantee(Reply::Read(data));
                    }
                    Effect::Data(data) => context.start_returning(data),
                }
            }
        }
        context.take(nth);
        context.unanswered += 1;
        let held = context.held.get(&nth).cloned();
        let must_answer = packet.has(ACK_REQUESTED | RETX) || held.is_some();
        let is_due = must_answer || context.unanswered >= style.ack_every;
        (is_due && !matches!(verdict, Verdict::LoseAck))
            .then(|| context.ack(packet, style, held.or(Some(Reply::Plain(response)))))
    }

    fn answer_statelessly(
        &mut self,
        packet: &Packet,
        judge: &mut impl FnMut(&Packet, &Request) -> Verdict,
    ) -> Option<Packet> {
        let request = packet.request();
        // That is how the device asks whether a silent peer is there.
        let verdict = match request.opcode == opcode::NO_OP || request.flags & INITIATOR_ERROR != 0
        {
            true => Verdict::Respond(1, code::UNSUPPORTED_OP, 0),
            false => {
                check_request(&request, self.mtu);
                judge(packet, &request)
            }
        };
        let reply = match verdict {
            Verdict::Lose | Verdict::Defer => return None,
            Verdict::Nack { kind, code } => {
                return Some(refusal(packet, 0, kind, code).with(|nack| nack.flags |= ABOUT_RUDI));
            }
            Verdict::Respond(opcode, code, generation) => {
                Reply::Plain(Response { opcode, code, generation, ..success(&request) })
            }
            Verdict::Accept | Verdict::LoseAck => match self.host.execute(0, &request, self.mtu) {
                Effect::Data(data) => Reply::Read(data),
                _ => Reply::Plain(success(&request)),
            },
        };
        let (next, rest) = reply.encode();
        (packet.kind == RUDI && !matches!(verdict, Verdict::LoseAck)).then_some(Packet {
            kind: RUDI_RESPONSE,
            next,
            rest,
            ..*packet
        })
    }

    fn context_of(&mut self, packet: &Packet) -> Option<usize> {
        if !packet.has(SYN) {
            let at = usize::from(packet.destination) - 1;
            assert_eq!(self.contexts[at].initiator_id, packet.source);
            return Some(at);
        }
        assert_eq!(packet.destination & 0xF000, 0, "pdc_info");
        let (initiator_id, start) =
            (packet.source, packet.psn.wrapping_sub(packet.destination.into()));
        let same_id = |context: &Context| context.initiator_id == initiator_id;
        if let Some(at) = self.contexts.iter().rposition(same_id) {
            let former = &self.contexts[at];
            if former.start == start {
                return Some(at);
            }
            let last = former.start.wrapping_add_signed(former.missing);
            assert!(distance(last, start).unsigned_abs() >= 1 << 16, "too near the id's last PSN");
        }
        let id = self.contexts.len() as u16 + 1;
        (packet.kind != CONTROL).then(|| {
            self.contexts.push(Context::new(id, packet.kind, initiator_id, start));
            self.contexts.len() - 1
        })
    }
}

pub fn accept(_: &Packet, _: &Request) -> Verdict {
    Verdict::Accept
}

/// Loses a tenth of the packets, and a tenth of the ACKs.
pub fn lossy(seed: u64) -> impl FnMut(&Packet, &Request) -> Verdict {
    let mut random = oorandom::Rand32::new(seed);
    move |_, _| match random.rand_range(0..10) {
        0 => Verdict::Lose,
        1 => Verdict::LoseAck,
        _ => Verdict::Accept,
    }
}

fn success(request: &Request) -> Response {
    Response {
        code: code::OK,
        message_id: request.message_id,
        job: request.job,
        accepted_bytes: request.message_bytes,
        ..Response::default()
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
