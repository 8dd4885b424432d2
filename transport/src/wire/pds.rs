//! Headers of the packet delivery sublayer. Offsets on the wire are resolved to whole PSNs here.

use bitfield::bitfield;

use super::{ByteOut, Out, ParseError, Read, codes, halves, long, parse_with, take};
use crate::Psn;

/// The size of a request header without congestion state.
pub const REQUEST_BYTES: usize = 12;
/// The size of an ACK with its selective and congestion part.
pub const SELECTIVE_ACK_BYTES: usize = 32;
/// The window in an ACK counts PSNs in units of this many.
pub const WINDOW_UNIT: i32 = 128;

const RUD_REQUEST: u8 = 2;
const ROD_REQUEST: u8 = 3;
const ACK: u8 = 7;
const ACK_CC: u8 = 8;
const ACK_CCX: u8 = 9;
const NACK: u8 = 10;
const CONTROL: u8 = 11;
const NACK_CCX: u8 = 12;
const RUD_CC_REQUEST: u8 = 13;
const ROD_CC_REQUEST: u8 = 14;
const REQUEST_CC_STATE_WORDS: usize = 1;
const ACK_CCX_EXTRA_WORDS: usize = 2;
const NACK_CCX_EXTRA_WORDS: usize = 4;
const RECEIVED_MASK: u32 = 0xFF_FFFF;
const CC_TYPE_NSCC: u8 = 0;
const CC_TYPE_CREDIT: u8 = 1;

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

codes! {
    /// What follows a PDS header.
    NextHeader {
        /// Nothing.
        NONE = 0,
        /// A small SES request.
        SMALL_REQUEST = 1,
        /// A medium SES request.
        MEDIUM_REQUEST = 2,
        /// A standard SES request.
        STANDARD_REQUEST = 3,
        /// An SES response.
        RESPONSE = 4,
        /// In UE 1.1, the next start PSN in the ACK of a Close Command.
        CLOSE_EXTENSION = 9,
    }
}

codes! {
    /// What an ACK asks of the packet's source.
    Wish {
        /// Nothing.
        NONE = 0,
        /// Clear: the response is guaranteed, and stored until then.
        CLEAR = 1,
        /// Close the context.
        CLOSE = 2,
    }
}

codes! {
    /// The kind of a control packet.
    ControlType {
        /// Uses up a PSN and does nothing else.
        NOOP = 0,
        /// Asks for one PSN's ACK again.
        ACK_REQUEST = 1,
        /// Carries CLEAR_PSN.
        CLEAR = 2,
        /// Asks for a clear.
        CLEAR_REQUEST = 3,
        /// Closes the context.
        CLOSE = 4,
        /// Asks for a close.
        CLOSE_REQUEST = 5,
        /// Asks for a selective ACK.
        PROBE = 6,
        /// Offers options; we have none to negotiate.
        NEGOTIATION = 9,
    }
}

impl ControlType {
    /// Whether the packet says if its context is ordered. In the others that bit is reserved.
    pub fn states_mode(self) -> bool {
        matches!(self, Self::NOOP | Self::NEGOTIATION)
    }
}

codes! {
    /// Why a packet was refused. A code that is neither fatal nor a shortage asks for a resend.
    NackCode {
        /// No free context.
        NO_CONTEXT = 0x04,
        /// Nowhere to keep a guaranteed response.
        NO_RESPONSE_SLOT = 0x08,
        /// No state to track a message.
        NO_MESSAGE_SLOT = 0x09,
        /// Any other shortage.
        NO_RESOURCE = 0x0A,
        /// The PSN cannot be tracked.
        OUTSIDE_WINDOW = 0x0B,
        /// A gap on an ordered context; the payload is the PSN expected.
        OUT_OF_ORDER = 0x0D,
        /// No context has that id.
        UNKNOWN_CONTEXT = 0x0E,
        /// The context with that id belongs to someone else.
        CONTEXT_MISMATCH = 0x0F,
        /// A new PSN on a closing context.
        CLOSING = 0x10,
        /// The target gave up waiting for a close.
        CLOSED_IN_ERROR = 0x11,
        /// An ACK Request named a PSN that never came.
        NOT_RECEIVED = 0x12,
        /// An uncleared guaranteed response is gone.
        RESPONSE_LOST = 0x13,
        /// A SYN outside the opening range.
        INVALID_SYN = 0x15,
        /// RUD on a ROD context, or the reverse.
        MODE_MISMATCH = 0x16,
        /// Received; the response is not ready.
        PROCESSING = 0x18,
        /// An unsupported feature or an impossible event.
        UNEXPECTED = 0x19,
    }
}

impl NackCode {
    /// Whether the context cannot go on.
    pub fn is_fatal(self) -> bool {
        matches!(self.0, 0x0E..=0x11 | 0x13 | 0x15 | 0x16 | 0x19 | 0xFF)
    }

    /// Whether the target is short of something, so that the resend should wait.
    pub fn is_shortage(self) -> bool {
        matches!(self.0, 0x04..=0x0B)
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

/// The selective and congestion part of an ACK.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sack {
    /// The receive window in [`WINDOW_UNIT`]s; zero for no limit.
    pub window: u8,
    /// The PSN of the bitmap's lowest bit. Within 2^15 of the cumulative PSN.
    pub base: Psn,
    /// A set bit has arrived; a clear one says nothing.
    pub bitmap: u64,
    /// How long the receiver held the ACK, in units of 128 ns; zero if not measured.
    pub service_time: u16,
    /// The context's running total in units of 256 bytes: 24 bits.
    pub received: u32,
    /// Packets held beyond a gap.
    pub out_of_order: u16,
}

/// An acknowledgement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    /// What follows.
    pub next: NextHeader,
    /// The packet answered had an ECN mark.
    pub congestion_marked: bool,
    /// The packet answered was a retransmission.
    pub retransmitted: bool,
    /// This answers a probe, and `answered - cumulative` is that probe's opaque value.
    pub answers_probe: bool,
    /// What the receiver asks for.
    pub wish: Wish,
    /// The packet whose response this carries. Within 2^15 of the cumulative PSN.
    pub answered: Psn,
    /// Everything up to and including this is done, and holds no uncleared response.
    pub cumulative: Psn,
    /// The ACK's sender's id for the context.
    pub source_id: u16,
    /// Its receiver's.
    pub destination_id: u16,
    /// Absent from a plain ACK.
    pub sack: Option<Sack>,
}

/// A refusal: the packet counts as not received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nack {
    /// The packet refused had an ECN mark.
    pub congestion_marked: bool,
    /// The packet refused was a retransmission.
    pub retransmitted: bool,
    /// Why.
    pub code: NackCode,
    /// The packet refused.
    pub psn: Psn,
    /// The NACK's sender's id for the context; zero if it has none.
    pub source_id: u16,
    /// Its receiver's.
    pub destination_id: u16,
    /// Depends on the code.
    pub payload: u32,
}

/// Any PDS header of a reliable context.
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
        if !matches!(kind, RUD_REQUEST | ROD_REQUEST | ACK..=ROD_CC_REQUEST) {
            return Err(ParseError::Foreign);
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
        }
    }

    /// The size of what [`write`](Self::write) writes.
    #[inline(always)]
    pub fn len_bytes(&self) -> usize {
        match self {
            Self::Request(_) | Self::Ack(Ack { sack: None, .. }) => REQUEST_BYTES,
            Self::Control(_) | Self::Nack(_) => REQUEST_BYTES + 4,
            Self::Ack(_) => SELECTIVE_ACK_BYTES,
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

impl Sack {
    /// The congestion state is ours to read only if it `is_standard`.
    #[inline(always)]
    fn of(words: [u32; 5], cumulative: Psn, is_standard: bool) -> Self {
        let [first, bitmap_high, bitmap_low, timing, last] = words;
        let mut sack = Self {
            window: (first >> 16) as u8,
            base: cumulative + i32::from(first as i16),
            bitmap: long(bitmap_high, bitmap_low),
            ..Self::default()
        };
        let cc_type = is_standard.then_some((first >> 28) as u8);
        if cc_type == Some(CC_TYPE_NSCC) {
            sack.service_time = halves(timing).0;
            sack.received = (timing << 16 | last >> 16) & RECEIVED_MASK;
        }
        if matches!(cc_type, Some(CC_TYPE_NSCC | CC_TYPE_CREDIT)) {
            sack.out_of_order = halves(last).1;
        }
        sack
    }
}

impl Ack {
    /// Whether a header that starts with this word is an ACK of the usual kind: it has a selective
    /// part and a response, answers a packet that was sent once, and asks for nothing.
    #[inline(always)]
    pub fn is_usual(first_word: u32) -> bool {
        let mut examined = Prologue::new(u8::MAX, u8::MAX, false, true, true);
        examined.set_wish(u8::MAX);
        let usual = Prologue::new(ACK_CC, NextHeader::RESPONSE.0, false, false, false);
        halves(first_word).0 & examined.0 == usual.0
    }

    /// Reads a header that [is usual](Self::is_usual).
    #[inline(always)]
    pub fn read_usual(words: &[u32; SELECTIVE_ACK_BYTES / 4]) -> Self {
        let [first, psn, ids, selective @ ..] = *words;
        let base = Base::of([first, psn, ids]);
        let sack = Some(Sack::of(selective, base.psn, true));
        let (next, wish) = (NextHeader::RESPONSE, Wish::NONE);
        Self { next, wish, retransmitted: false, answers_probe: false, ..Self::of(base, sack) }
    }

    #[inline(always)]
    fn of(base: Base, sack: Option<Sack>) -> Self {
        let Base { prologue, short, psn: cumulative, source_id, destination_id } = base;
        Self {
            next: NextHeader(prologue.next()),
            congestion_marked: prologue.marked(),
            retransmitted: prologue.retx(),
            answers_probe: prologue.demand(),
            wish: Wish(prologue.wish()),
            answered: cumulative + i32::from(short),
            cumulative,
            source_id,
            destination_id,
            sack,
        }
    }

    fn read(base: Base, rest: &[u32]) -> Read<'_, Self> {
        let kind = base.prologue.kind();
        if kind == ACK {
            return Ok((Self::of(base, None), rest));
        }
        let (selective, rest) = take(rest)?;
        let rest = skip(rest, if kind == ACK_CCX { ACK_CCX_EXTRA_WORDS } else { 0 })?;
        Ok((Self::of(base, Some(Sack::of(selective, base.psn, kind == ACK_CC))), rest))
    }

    #[inline(always)]
    fn write(&self, out: &mut impl Out) {
        let Self { cumulative, source_id, destination_id, .. } = *self;
        let mut prologue = Prologue::new(
            if self.sack.is_some() { ACK_CC } else { ACK },
            self.next.0,
            self.congestion_marked,
            self.retransmitted,
            self.answers_probe,
        );
        prologue.set_wish(self.wish.0);
        let short = (self.answered - cumulative) as i16;
        Base { prologue, short, psn: cumulative, source_id, destination_id }.write(out);
        let Some(sack) = &self.sack else { return };
        let type_and_window = u16::from_be_bytes([CC_TYPE_NSCC << 4, sack.window]);
        let (received_high, received_low) = halves(sack.received & RECEIVED_MASK);
        out.put_halves(type_and_window, (sack.base - cumulative) as u16);
        out.put_long(sack.bitmap);
        out.put_halves(sack.service_time, received_high);
        out.put_halves(received_low, sack.out_of_order);
    }
}

impl Nack {
    fn read(base: Base, rest: &[u32]) -> Read<'_, Self> {
        let Base { prologue, short, psn, source_id, destination_id } = base;
        let ([payload], rest) = take(rest)?;
        let rest = skip(rest, if prologue.kind() == NACK_CCX { NACK_CCX_EXTRA_WORDS } else { 0 })?;
        // `nt`: it is about a RUDI packet, and we send none.
        if prologue.demand() {
            return Err(ParseError::Foreign);
        }
        let nack = Self {
            congestion_marked: prologue.marked(),
            retransmitted: prologue.retx(),
            code: NackCode(short.to_be_bytes()[0]),
            psn,
            source_id,
            destination_id,
            payload,
        };
        Ok((nack, rest))
    }

    fn write(&self, out: &mut impl Out) {
        let Self { congestion_marked, retransmitted, psn, source_id, destination_id, .. } = *self;
        let prologue =
            Prologue::new(NACK, NextHeader::NONE.0, congestion_marked, retransmitted, false);
        let short = i16::from_be_bytes([self.code.0, 0]);
        Base { prologue, short, psn, source_id, destination_id }.write(out);
        out.put(self.payload);
    }
}
