//! ACKs and NACKs.

use super::{
    ACK, ACK_CC, ACK_CCX, Base, NACK, NACK_CCX, NackCode, NextHeader, Prologue,
    SELECTIVE_ACK_BYTES, Wish, skip,
};
use crate::Psn;
use crate::wire::{Out, Read, halves, long, take};

const ACK_CCX_EXTRA_WORDS: usize = 2;
const NACK_CCX_EXTRA_WORDS: usize = 4;
const RECEIVED_MASK: u32 = 0xFF_FFFF;
const RESTORE: u8 = 0x80;
const CC_TYPE_NSCC: u8 = 0;
const CC_TYPE_CREDIT: u8 = 1;

/// The selective and congestion part of an ACK.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sack {
    /// The receive window in [`WINDOW_UNIT`](super::WINDOW_UNIT)s; zero for no limit.
    pub window: u8,
    /// The PSN of the bitmap's lowest bit. Within 2^15 of the cumulative PSN.
    pub base: Psn,
    /// A set bit has arrived; a clear one says nothing.
    pub bitmap: u64,
    /// How long the receiver held the ACK, in units of 128 ns; zero if not measured.
    pub service_time: u16,
    /// The context's running total in units of 256 bytes: 24 bits.
    pub received: u32,
    /// How many 128ths of the bytes acknowledged the sender is to take off its window.
    pub penalty: u8,
    /// The sender may bring back the window that it had before the penalties.
    pub restores: bool,
    /// From a receiver that grants credit, in place of the four above: its running total in units of
    /// 256 bytes, 24 bits.
    pub credit: Option<u32>,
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
    /// It was a RUDI packet, so `psn` is its id and no context is named.
    pub is_about_rudi: bool,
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
            (sack.penalty, sack.restores) =
                ((timing >> 8) as u8 & !RESTORE, (timing >> 8) as u8 & RESTORE != 0);
            sack.received = (timing << 16 | last >> 16) & RECEIVED_MASK;
        }
        sack.credit = (cc_type == Some(CC_TYPE_CREDIT)).then_some(timing >> 8);
        if matches!(cc_type, Some(CC_TYPE_NSCC | CC_TYPE_CREDIT)) {
            sack.out_of_order = halves(last).1;
        }
        sack
    }
}

impl Ack {
    /// Whether a header that starts with this word is an ACK of the usual kind: it has a selective
    /// part and a response, answers an unmarked packet that was sent once, and asks for nothing.
    #[inline(always)]
    pub fn is_usual(first_word: u32) -> bool {
        let mut examined = Prologue::new(u8::MAX, u8::MAX, true, true, true);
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

    pub(super) fn read(base: Base, rest: &[u32]) -> Read<'_, Self> {
        let kind = base.prologue.kind();
        if kind == ACK {
            return Ok((Self::of(base, None), rest));
        }
        let (selective, rest) = take(rest)?;
        let rest = skip(rest, if kind == ACK_CCX { ACK_CCX_EXTRA_WORDS } else { 0 })?;
        Ok((Self::of(base, Some(Sack::of(selective, base.psn, kind == ACK_CC))), rest))
    }

    #[inline(always)]
    pub(super) fn write(&self, out: &mut impl Out) {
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
        let cc_type = if sack.credit.is_some() { CC_TYPE_CREDIT } else { CC_TYPE_NSCC };
        let type_and_window = u16::from_be_bytes([cc_type << 4, sack.window]);
        let (received_high, received_low) = halves(sack.received & RECEIVED_MASK);
        out.put_halves(type_and_window, (sack.base - cumulative) as u16);
        out.put_long(sack.bitmap);
        if let Some(credit) = sack.credit {
            out.put(credit << 8);
            return out.put_halves(0, sack.out_of_order);
        }
        let penalty = sack.penalty | if sack.restores { RESTORE } else { 0 };
        out.put_halves(sack.service_time, u16::from(penalty) << 8 | received_high);
        out.put_halves(received_low, sack.out_of_order);
    }
}

impl Nack {
    pub(super) fn read(base: Base, rest: &[u32]) -> Read<'_, Self> {
        let Base { prologue, short, psn, source_id, destination_id } = base;
        let ([payload], rest) = take(rest)?;
        let rest = skip(rest, if prologue.kind() == NACK_CCX { NACK_CCX_EXTRA_WORDS } else { 0 })?;
        let nack = Self {
            congestion_marked: prologue.marked(),
            retransmitted: prologue.retx(),
            is_about_rudi: prologue.demand(),
            code: NackCode(short.to_be_bytes()[0]),
            psn,
            source_id,
            destination_id,
            payload,
        };
        Ok((nack, rest))
    }

    pub(super) fn write(&self, out: &mut impl Out) {
        let Self { congestion_marked, retransmitted, psn, source_id, destination_id, .. } = *self;
        let prologue = Prologue::new(
            NACK,
            NextHeader::NONE.0,
            congestion_marked,
            retransmitted,
            self.is_about_rudi,
        );
        let short = i16::from_be_bytes([self.code.0, 0]);
        Base { prologue, short, psn, source_id, destination_id }.write(out);
        out.put(self.payload);
    }
}
