//! Headers of the packet delivery sublayer. Offsets on the wire are resolved to whole PSNs here.

mod answer;
mod codes;
mod restart;
mod stateless;

pub use answer::{Ack, Nack, Sack};
use bitfield::bitfield;
pub use codes::{ControlType, NackCode, NextHeader, Wish};
pub use restart::{Plea, Recollection};
pub use stateless::Rudi;

use super::{ByteOut, Out, ParseError, Read, halves, parse_with, take};
use crate::Psn;

/// The size of a request header without congestion state.
pub const REQUEST_BYTES: usize = 12;
/// The size of an ACK with its selective and congestion part.
pub const SELECTIVE_ACK_BYTES: usize = 32;
/// The window in an ACK counts PSNs in units of this many.
pub const WINDOW_UNIT: i32 = 128;
/// The unit of an ACK's service time.
pub const SERVICE_TIME_UNIT_NS: u32 = 128;

const RUD_REQUEST: u8 = 2;
const ROD_REQUEST: u8 = 3;
const RUDI_REQUEST: u8 = 4;
const RUDI_RESPONSE: u8 = 5;
const UUD_REQUEST: u8 = 6;
const ACK: u8 = 7;
const ACK_CC: u8 = 8;
const ACK_CCX: u8 = 9;
const NACK: u8 = 10;
const CONTROL: u8 = 11;
const NACK_CCX: u8 = 12;
const RUD_CC_REQUEST: u8 = 13;
const ROD_CC_REQUEST: u8 = 14;
const REQUEST_CC_STATE_WORDS: usize = 1;

bitfield! {
    #[derive(Clone, Copy)]
    struct Prologue(u16);
    u8, kind, set_kind: 15, 11;
    u8, next, set_next: 10, 7;
    // `m` in a reply, `isrod` in a control packet.
    marked, set_marked: 5;
    retx, set_retx: 4;
    // `ar` in a request, `p` in an ACK, `nt` in a NACK.
    demand, set_demand: 3;
    syn, set_syn: 2;
    u8, wish, set_wish: 2, 1;
}

impl Prologue {
    #[inline]
    fn new(kind: u8, next: u8, marked: bool, retx: bool, demand: bool) -> Self {
        let mut prologue = Self(0);
        prologue.set_kind(kind);
        prologue.set_next(next);
        prologue.set_marked(marked);
        prologue.set_retx(retx);
        prologue.set_demand(demand);
        prologue
    }
}

bitfield! {
    struct SynOverlay(u16);
    u8, info, set_info: 15, 12;
    psn_offset, set_psn_offset: 11, 0;
}

/// The three words that requests, ACKs, NACKs and control packets all start with.
#[derive(Clone, Copy)]
struct Base {
    prologue: Prologue,
    short: i16,
    psn: Psn,
    source_id: u16,
    destination_id: u16,
}

impl Base {
    #[inline(always)]
    fn of([first, psn, ids]: [u32; 3]) -> Self {
        let ((prologue, short), (source_id, destination_id)) = (halves(first), halves(ids));
        let (prologue, short) = (Prologue(prologue), short as i16);
        Self { prologue, short, psn: Psn(psn), source_id, destination_id }
    }

    #[inline(always)]
    fn write(self, out: &mut impl Out) {
        out.put_halves(self.prologue.0, self.short as u16);
        out.put(self.psn.0);
        out.put_halves(self.source_id, self.destination_id);
    }
}

/// How a packet names the target's end of its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// By the target's id.
    Known(u16),
    /// It cannot yet, so any such packet may open the context.
    Syn {
        /// The packet's PSN less the context's first: 12 bits.
        psn_offset: u16,
        /// Four bits on which public implementations disagree; sent as zero.
        info: u8,
    },
}

impl Target {
    #[inline]
    fn parse(prologue: Prologue, word: u16) -> Self {
        let overlay = SynOverlay(word);
        match prologue.syn() {
            true => Self::Syn { psn_offset: overlay.psn_offset(), info: overlay.info() },
            false => Self::Known(word),
        }
    }

    #[inline]
    fn emit(self, prologue: &mut Prologue) -> u16 {
        match self {
            Self::Known(id) => id,
            Self::Syn { psn_offset, info } => {
                prologue.set_syn(true);
                let mut overlay = SynOverlay(0);
                overlay.set_psn_offset(psn_offset);
                overlay.set_info(info);
                overlay.0
            }
        }
    }
}

/// What every packet from a context's initiator carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    /// The packet's number.
    pub psn: Psn,
    /// The sender's id for the context.
    pub source_id: u16,
    /// The receiver's.
    pub target: Target,
    /// ROD, not RUD.
    pub ordered: bool,
    /// The packet has been sent before.
    pub retransmitted: bool,
    /// An ACK is demanded.
    pub wants_ack: bool,
}

impl Sequence {
    #[inline(always)]
    fn of(base: Base, ordered: bool) -> Self {
        Self {
            psn: base.psn,
            source_id: base.source_id,
            target: Target::parse(base.prologue, base.destination_id),
            ordered,
            retransmitted: base.prologue.retx(),
            wants_ack: base.prologue.demand(),
        }
    }

    #[inline(always)]
    fn write(&self, kind: u8, next: u8, is_rod_flag: bool, short: i16, out: &mut impl Out) {
        let mut prologue =
            Prologue::new(kind, next, is_rod_flag, self.retransmitted, self.wants_ack);
        let destination_id = self.target.emit(&mut prologue);
        Base { prologue, short, psn: self.psn, source_id: self.source_id, destination_id }
            .write(out);
    }
}

/// A RUD or ROD request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// Its place in its context.
    pub sequence: Sequence,
    /// What follows.
    pub next: NextHeader,
    /// The source has the responses for all PSNs up to this one. Within 2^15 of the PSN.
    pub clear: Psn,
}

/// A control packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Control {
    /// Its place in its context.
    pub sequence: Sequence,
    /// What it is.
    pub kind: ControlType,
    /// Comes back in the ACK of a probe.
    pub probe_opaque: u16,
    /// Depends on the kind.
    pub payload: u32,
}

/// Any PDS header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    /// Carries a message's packet.
    Request(Request),
    /// Acknowledges.
    Ack(Ack),
    /// Refuses.
    Nack(Nack),
    /// Manages the context.
    Control(Control),
    /// Needs no context, and may be repeated.
    Rudi(Rudi),
    /// Carries an unreliable datagram.
    Datagram(NextHeader),
}

#[inline(always)]
fn skip(words: &[u32], count: usize) -> Result<&[u32], ParseError> {
    words.get(count..).ok_or(ParseError::Malformed)
}

#[inline(always)]
fn kind_of(first_word: u32) -> u8 {
    Prologue(halves(first_word).0).kind()
}

impl Header {
    /// Reads the header at the front of `words`, and returns what follows it.
    pub fn read(words: &[u32]) -> Read<'_, Self> {
        let kind = kind_of(*words.first().ok_or(ParseError::Malformed)?);
        match kind {
            RUD_REQUEST | ROD_REQUEST | ACK..=ROD_CC_REQUEST => {}
            RUDI_REQUEST | RUDI_RESPONSE => {
                return Rudi::read(words).map(|(rudi, rest)| (Self::Rudi(rudi), rest));
            }
            UUD_REQUEST => {
                return stateless::read_datagram(words)
                    .map(|(next, rest)| (Self::Datagram(next), rest));
            }
            _ => return Err(ParseError::Foreign),
        }
        let (base, rest) = take(words)?;
        let base = Base::of(base);
        match kind {
            ACK | ACK_CC | ACK_CCX => {
                Ack::read(base, rest).map(|(ack, rest)| (Self::Ack(ack), rest))
            }
            NACK | NACK_CCX => Nack::read(base, rest).map(|(nack, rest)| (Self::Nack(nack), rest)),
            CONTROL => {
                let ([payload], rest) = take(rest)?;
                let kind = ControlType(base.prologue.next());
                let sequence = Sequence::of(base, base.prologue.marked() && kind.states_mode());
                let control = Control { sequence, kind, probe_opaque: base.short as u16, payload };
                Ok((Self::Control(control), rest))
            }
            _ => {
                let request = Request::of(base, matches!(kind, ROD_REQUEST | ROD_CC_REQUEST));
                let state_words = if kind >= RUD_CC_REQUEST { REQUEST_CC_STATE_WORDS } else { 0 };
                Ok((Self::Request(request), skip(rest, state_words)?))
            }
        }
    }

    /// The congestion state of the request that starts with `words`, if it is of a form that has one.
    pub fn congestion_state(words: &[u32]) -> Option<u32> {
        let &[first, _, _, state] = words.first_chunk()?;
        matches!(kind_of(first), RUD_CC_REQUEST | ROD_CC_REQUEST).then_some(state)
    }

    /// Parses the header at the front of `bytes`, and returns what follows it.
    pub fn parse(bytes: &[u8]) -> Result<(Self, &[u8]), ParseError> {
        parse_with(bytes, Self::read)
    }

    /// Writes the header.
    #[inline(always)]
    pub fn write(&self, out: &mut impl Out) {
        match self {
            Self::Request(request) => {
                let sequence = &request.sequence;
                let kind = if sequence.ordered { ROD_REQUEST } else { RUD_REQUEST };
                let clear_offset = (request.clear - sequence.psn) as i16;
                sequence.write(kind, request.next.0, false, clear_offset, out);
            }
            Self::Control(control) => {
                let sequence = &control.sequence;
                let is_rod = sequence.ordered && control.kind.states_mode();
                sequence.write(CONTROL, control.kind.0, is_rod, control.probe_opaque as i16, out);
                out.put(control.payload);
            }
            Self::Ack(ack) => ack.write(out),
            Self::Nack(nack) => nack.write(out),
            Self::Rudi(rudi) => rudi.write(out),
            Self::Datagram(next) => stateless::write_datagram(*next, out),
        }
    }

    /// Whether the packet travels in the data's traffic class.
    #[inline(always)]
    pub fn is_data(&self) -> bool {
        match self {
            Self::Request(_) | Self::Datagram(_) => true,
            Self::Rudi(rudi) => rudi.next != NextHeader::RESPONSE,
            Self::Ack(_) | Self::Nack(_) | Self::Control(_) => false,
        }
    }

    /// The size of what [`write`](Self::write) writes.
    #[inline(always)]
    pub fn len_bytes(&self) -> usize {
        match self {
            Self::Request(_) | Self::Ack(Ack { sack: None, .. }) => REQUEST_BYTES,
            Self::Control(_) | Self::Nack(_) => REQUEST_BYTES + 4,
            Self::Ack(_) => SELECTIVE_ACK_BYTES,
            Self::Rudi(_) => stateless::RUDI_BYTES,
            Self::Datagram(_) => stateless::DATAGRAM_BYTES,
        }
    }

    /// Writes the header at the front of `bytes`, which must have room, and returns its size.
    pub fn emit(&self, bytes: &mut [u8]) -> usize {
        ByteOut::fill(bytes, |out| self.write(out))
    }
}

impl Request {
    #[inline(always)]
    fn of(base: Base, ordered: bool) -> Self {
        let (next, clear) = (NextHeader(base.prologue.next()), base.psn + i32::from(base.short));
        Self { sequence: Sequence::of(base, ordered), next, clear }
    }

    /// Whether a header that starts with this word is of the usual kind: a RUD request without
    /// congestion state, on an open context, sent for the first time, before a standard SES header.
    #[inline(always)]
    pub fn is_usual(first_word: u32) -> bool {
        let mut examined = Prologue::new(u8::MAX, u8::MAX, false, true, false);
        examined.set_syn(true);
        let usual = Prologue::new(RUD_REQUEST, NextHeader::STANDARD_REQUEST.0, false, false, false);
        halves(first_word).0 & examined.0 == usual.0
    }

    /// Reads a header that [is usual](Self::is_usual).
    #[inline(always)]
    pub fn read_usual(words: [u32; REQUEST_BYTES / 4]) -> Self {
        let base = Base::of(words);
        let request = Self::of(base, false);
        let target = Target::Known(base.destination_id);
        let sequence = Sequence { target, retransmitted: false, ..request.sequence };
        Self { sequence, next: NextHeader::STANDARD_REQUEST, ..request }
    }
}
