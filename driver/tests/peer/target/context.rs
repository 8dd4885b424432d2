//! One context at the peer: what it has taken, what it holds, and the data that it returns.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::{Style, refusal};
use crate::bench::JOB;
use crate::wire::*;

/// What a source may assume until it is told otherwise.
const DEFAULT_WINDOW: i32 = 1024;
/// The least window that a destination may have.
const RETURN_WINDOW: i32 = 128;
const RETURN_TIMEOUT: Duration = Duration::from_millis(20);

/// The SES part of an ACK.
#[derive(Clone)]
pub enum Reply {
    Plain(Response),
    /// A fetched value, which is stored.
    Fetched(Data),
    /// Read data, which is not: only the read itself can bring it again.
    Read(Data),
}

impl Reply {
    /// Its next header, and its bytes.
    pub fn encode(&self) -> (u8, Vec<u8>) {
        match self {
            Self::Plain(response) => (RESPONSE, response.to_bytes()),
            Self::Fetched(data) | Self::Read(data) => (WITH_DATA, data.to_bytes()),
        }
    }
}

/// Packets are named by their distance from the start PSN.
#[derive(Default)]
pub struct Context {
    pub id: u16,
    pub initiator_id: u16,
    pub start: u32,
    /// RUD or ROD.
    pub kind: u8,
    pub is_closed: bool,
    /// The guaranteed responses that have not been cleared.
    pub held: BTreeMap<i32, Reply>,
    /// The first packet that has not been taken.
    pub missing: i32,
    pub taken: BTreeSet<i32>,
    pub unanswered: u32,
    /// Read data that has not been acknowledged, and when it was last sent.
    pub returning: BTreeMap<i32, (Data, Option<Instant>)>,
    returned: i32,
    entropy: Option<u16>,
    /// The most packets that an ACK has covered.
    covered: i32,
    cleared: i32,
    /// Each packet that has been seen, and whether it has come without `retx`.
    seen: HashMap<i32, (Request, bool)>,
}

impl Context {
    pub fn new(id: u16, kind: u8, initiator_id: u16, start: u32) -> Self {
        Self { id, kind, initiator_id, start, ..Self::default() }
    }

    pub fn check(&mut self, packet: &Packet, request: &Request, style: Style, mtu: usize) {
        let nth = distance(self.start, packet.psn);
        assert_eq!(packet.kind, self.kind, "a context has one mode");
        self.entropy.get_or_insert(packet.entropy);
        let (first_copy, has_original) =
            self.seen.entry(nth).or_insert_with(|| (request.clone(), false));
        assert!(first_copy == request, "packet {nth} changed when it was resent");
        if !packet.has(RETX) {
            assert!(!std::mem::replace(has_original, true), "packet {nth} came again without retx");
        }
        // A message has consecutive PSNs.
        if let Some((before, _)) = self.seen.get(&(nth - 1)) {
            let follows = before.message_id == request.message_id
                && before.offset_bytes() + before.share_bytes(mtu) == request.offset_bytes();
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

    pub fn clear(&mut self, psn: u32) {
        self.cleared = self.cleared.max(distance(self.start, psn) + 1);
        assert!(self.cleared <= self.missing, "it cleared a packet that never arrived");
        self.held = self.held.split_off(&self.cleared);
    }

    pub fn take(&mut self, nth: i32) {
        self.taken.insert(nth);
        while self.taken.contains(&self.missing) {
            self.missing += 1;
        }
    }

    pub fn obey(&mut self, packet: &Packet, style: Style) -> Option<Packet> {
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
                self.returning.clear();
                self.take(nth);
                self.is_closed = true;
            }
            ACK_REQUEST if !self.taken.contains(&nth) => {
                return Some(refusal(packet, self.id, NACK, nack::NOT_RECEIVED));
            }
            ACK_REQUEST if matches!(self.held.get(&nth), Some(Reply::Read(_))) => {
                return Some(refusal(packet, self.id, NACK, nack::ACK_WITH_DATA));
            }
            ACK_REQUEST => {
                let message_id = packet.word() as u16;
                let default = Response { message_id, job: JOB, ..Response::default() };
                response = Some(self.held.get(&nth).cloned().unwrap_or(Reply::Plain(default)));
            }
            NOOP => self.take(nth),
            PROBE => {
                let asked = Packet { psn: packet.word(), ..packet.clone() };
                let ack = self.ack(&asked, Style { sack_base: |asked, _| asked, ..style }, None);
                return Some(Packet { flags: ANSWERS_PROBE, extra: packet.extra, ..ack });
            }
            _ => panic!("this peer does not expect {packet:x?}"),
        }
        Some(self.ack(packet, style, response))
    }

    pub fn ack(&mut self, packet: &Packet, style: Style, response: Option<Reply>) -> Packet {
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
        let (next, semantic) = response.map(|reply| reply.encode()).unwrap_or_default();
        rest.extend(semantic);
        let retx = if style.echoes_retx { packet.flags & RETX } else { 0 };
        let request = if self.held.contains_key(&nth) { PLEASE_CLEAR } else { style.extra_flags };
        Packet {
            entropy: packet.entropy,
            kind: style.kind,
            next,
            flags: retx | request,
            extra: (nth - cack) as u16,
            psn: self.start.wrapping_add_signed(cack),
            source: self.id,
            destination: packet.source,
            rest,
        }
    }

    pub fn start_returning(&mut self, data: Data) {
        self.returning.insert(self.returned, (data, None));
        self.returned += 1;
    }

    /// The read data that is due to be sent, or sent again.
    pub fn due_returns(&mut self) -> Vec<Packet> {
        let Some(&oldest) = self.returning.keys().next() else { return Vec::new() };
        let mut due = Vec::new();
        for (&nth, (data, sent_at)) in self.returning.range_mut(..oldest + RETURN_WINDOW) {
            if sent_at.is_none_or(|at| at.elapsed() > RETURN_TIMEOUT) {
                let retx = if sent_at.replace(Instant::now()).is_some() { RETX } else { 0 };
                due.push(Packet {
                    entropy: self.entropy.unwrap(),
                    kind: self.kind,
                    next: WITH_DATA,
                    flags: ACK_REQUESTED | retx,
                    extra: (oldest - 1 - nth) as u16,
                    psn: self.start.wrapping_add_signed(nth),
                    source: self.id,
                    destination: self.initiator_id,
                    rest: data.to_bytes(),
                });
            }
        }
        due
    }

    /// Takes the initiator's ACK of read data.
    pub fn acknowledged(&mut self, ack: &Packet) {
        let [cack, nth] = [ack.psn, ack.offset_psn()].map(|psn| distance(self.start, psn));
        // The one PSN beyond the data may be that of a Close Request.
        assert!(cack.max(nth) <= self.returned, "it acknowledged what was never sent: {ack:x?}");
        if let Some((data, _)) = self.returning.remove(&nth) {
            // The reference provider completes a read by this.
            assert_eq!(ack.response().accepted_bytes, data.accepted_bytes);
        }
        self.returning = self.returning.split_off(&(cack + 1));
    }
}
