//! Headers of the packet delivery sublayer. Offsets on the wire are resolved to whole PSNs here.

use bitfield::bitfield;
use zerocopy::big_endian::{I16, U16, U32, U64};

use super::{ParseError, codes, layout, put, split};
use crate::Psn;

/// The size of a request header without congestion state.
pub const REQUEST_BYTES: usize = 12;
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
const REQUEST_CC_STATE_BYTES: usize = 4;
const ACK_CCX_EXTRA_BYTES: usize = 8;
const NACK_CCX_EXTRA_BYTES: usize = 16;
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

// Requests, ACKs, NACKs and control packets all start this way.
layout!(BaseLayout { prologue: U16, short: I16, psn: U32, source_id: U16, destination_id: U16 });
layout!(SackLayout {
    cc_type: u8,
    window: u8,
    base_offset: I16,
    bitmap: U64,
    service_time: U16,
    penalty_and_received: U32,
    out_of_order: U16,
});

#[inline]
fn put_base(
    out: &mut [u8],
    prologue: Prologue,
    short: i16,
    psn: Psn,
    source_id: u16,
    destination_id: u16,
) -> usize {
    let base = BaseLayout {
        prologue: prologue.0.into(),
        short: short.into(),
        psn: psn.0.into(),
        source_id: source_id.into(),
        destination_id: destination_id.into(),
    };
    put(out, &base)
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
    #[inline]
    fn parse(base: &BaseLayout, prologue: Prologue, ordered: bool) -> Self {
        Self {
            psn: Psn(base.psn.get()),
            source_id: base.source_id.get(),
            target: Target::parse(prologue, base.destination_id.get()),
            ordered,
            retransmitted: prologue.retx(),
            wants_ack: prologue.demand(),
        }
    }

    #[inline]
    fn emit(&self, kind: u8, next: u8, is_rod_flag: bool, short: i16, out: &mut [u8]) -> usize {
        let mut prologue =
            Prologue::new(kind, next, is_rod_flag, self.retransmitted, self.wants_ack);
        let destination_id = self.target.emit(&mut prologue);
        put_base(out, prologue, short, self.psn, self.source_id, destination_id)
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

#[inline]
fn skip(bytes: &[u8], count: usize) -> Result<&[u8], ParseError> {
    bytes.get(count..).ok_or(ParseError::Malformed)
}

impl Header {
    /// Parses the header at the front of `bytes`, and returns what follows it.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<(Self, &[u8]), ParseError> {
        let prologue = Prologue(split::<U16>(bytes)?.0.get());
        let kind = prologue.kind();
        if !matches!(kind, RUD_REQUEST | ROD_REQUEST | ACK..=ROD_CC_REQUEST) {
            return Err(ParseError::Foreign);
        }
        let (base, rest) = split::<BaseLayout>(bytes)?;
        match kind {
            ACK | ACK_CC | ACK_CCX => Ack::parse(base, prologue, rest),
            NACK | NACK_CCX => Nack::parse(base, prologue, rest),
            CONTROL => {
                let (payload, rest) = split::<U32>(rest)?;
                let kind = ControlType(prologue.next());
                let ordered = prologue.marked() && kind.states_mode();
                let control = Control {
                    sequence: Sequence::parse(base, prologue, ordered),
                    kind,
                    probe_opaque: base.short.get() as u16,
                    payload: payload.get(),
                };
                Ok((Self::Control(control), rest))
            }
            _ => {
                let sequence =
                    Sequence::parse(base, prologue, matches!(kind, ROD_REQUEST | ROD_CC_REQUEST));
                let clear = sequence.psn + i32::from(base.short.get());
                let state_bytes = if kind >= RUD_CC_REQUEST { REQUEST_CC_STATE_BYTES } else { 0 };
                let request = Request { sequence, next: NextHeader(prologue.next()), clear };
                Ok((Self::Request(request), skip(rest, state_bytes)?))
            }
        }
    }

    /// Writes the header at the front of `out`, which must have room, and returns its size.
    #[inline]
    pub fn emit(&self, out: &mut [u8]) -> usize {
        match self {
            Self::Request(request) => {
                let sequence = &request.sequence;
                let kind = if sequence.ordered { ROD_REQUEST } else { RUD_REQUEST };
                sequence.emit(
                    kind,
                    request.next.0,
                    false,
                    (request.clear - sequence.psn) as i16,
                    out,
                )
            }
            Self::Control(control) => {
                let sequence = &control.sequence;
                let opaque = control.probe_opaque as i16;
                let is_rod = sequence.ordered && control.kind.states_mode();
                let at = sequence.emit(CONTROL, control.kind.0, is_rod, opaque, out);
                at + put(&mut out[at..], &U32::new(control.payload))
            }
            Self::Ack(ack) => ack.emit(out),
            Self::Nack(nack) => nack.emit(out),
        }
    }
}

impl Ack {
    #[inline]
    fn parse<'a>(
        base: &BaseLayout,
        prologue: Prologue,
        mut rest: &'a [u8],
    ) -> Result<(Header, &'a [u8]), ParseError> {
        let cumulative = Psn(base.psn.get());
        let mut sack = None;
        if prologue.kind() != ACK {
            let (layout, after) = split::<SackLayout>(rest)?;
            rest = skip(after, if prologue.kind() == ACK_CCX { ACK_CCX_EXTRA_BYTES } else { 0 })?;
            let mut parsed = Sack {
                window: layout.window,
                base: cumulative + i32::from(layout.base_offset.get()),
                bitmap: layout.bitmap.get(),
                ..Sack::default()
            };
            let cc_type = (prologue.kind() == ACK_CC).then_some(layout.cc_type >> 4);
            if cc_type == Some(CC_TYPE_NSCC) {
                parsed.service_time = layout.service_time.get();
                parsed.received = layout.penalty_and_received.get() & 0xFF_FFFF;
            }
            if matches!(cc_type, Some(CC_TYPE_NSCC | CC_TYPE_CREDIT)) {
                parsed.out_of_order = layout.out_of_order.get();
            }
            sack = Some(parsed);
        }
        let ack = Self {
            next: NextHeader(prologue.next()),
            congestion_marked: prologue.marked(),
            retransmitted: prologue.retx(),
            answers_probe: prologue.demand(),
            wish: Wish(prologue.wish()),
            answered: cumulative + i32::from(base.short.get()),
            cumulative,
            source_id: base.source_id.get(),
            destination_id: base.destination_id.get(),
            sack,
        };
        Ok((Header::Ack(ack), rest))
    }

    #[inline]
    fn emit(&self, out: &mut [u8]) -> usize {
        let kind = if self.sack.is_some() { ACK_CC } else { ACK };
        let mut prologue = Prologue::new(
            kind,
            self.next.0,
            self.congestion_marked,
            self.retransmitted,
            self.answers_probe,
        );
        prologue.set_wish(self.wish.0);
        let offset = (self.answered - self.cumulative) as i16;
        let at =
            put_base(out, prologue, offset, self.cumulative, self.source_id, self.destination_id);
        let Some(sack) = &self.sack else { return at };
        let layout = SackLayout {
            cc_type: CC_TYPE_NSCC << 4,
            window: sack.window,
            base_offset: ((sack.base - self.cumulative) as i16).into(),
            bitmap: sack.bitmap.into(),
            service_time: sack.service_time.into(),
            penalty_and_received: (sack.received & 0xFF_FFFF).into(),
            out_of_order: sack.out_of_order.into(),
        };
        at + put(&mut out[at..], &layout)
    }
}

impl Nack {
    fn parse<'a>(
        base: &BaseLayout,
        prologue: Prologue,
        rest: &'a [u8],
    ) -> Result<(Header, &'a [u8]), ParseError> {
        let (payload, rest) = split::<U32>(rest)?;
        let rest = skip(rest, if prologue.kind() == NACK_CCX { NACK_CCX_EXTRA_BYTES } else { 0 })?;
        // `nt`: it is about a RUDI packet, and we send none.
        if prologue.demand() {
            return Err(ParseError::Foreign);
        }
        let nack = Self {
            congestion_marked: prologue.marked(),
            retransmitted: prologue.retx(),
            code: NackCode(base.short.get().to_be_bytes()[0]),
            psn: Psn(base.psn.get()),
            source_id: base.source_id.get(),
            destination_id: base.destination_id.get(),
            payload: payload.get(),
        };
        Ok((Header::Nack(nack), rest))
    }

    fn emit(&self, out: &mut [u8]) -> usize {
        let prologue = Prologue::new(
            NACK,
            NextHeader::NONE.0,
            self.congestion_marked,
            self.retransmitted,
            false,
        );
        let code = i16::from_be_bytes([self.code.0, 0]);
        let at = put_base(out, prologue, code, self.psn, self.source_id, self.destination_id);
        at + put(&mut out[at..], &U32::new(self.payload))
    }
}
