//! Writes, reads and atomics, by what they leave in their windows.
//!
//! Each write has bytes of its own, which are poisoned once it has succeeded, so that a repeat
//! shows. Each sum has a digit of its own in a word, which counts how often it was carried out.

use uenic::{Failure, RemoteKey, Transport};

use super::{Ending, Ledger, Moment, Op, Span, WindowId, Work};
use crate::content::{self, POISONED, ZEROED};
use crate::plan::LONGEST_BYTES;
use crate::violation::{Checked, broken, require};

const WORD_BYTES: usize = size_of::<u64>();
const DIGIT_BITS: u32 = 4;
const DIGITS: u32 = u64::BITS / DIGIT_BITS;

/// The windows that exist.
pub(crate) trait Memory {
    /// `None` once the window has been dropped.
    fn read(&self, span: Span) -> Option<Vec<u8>>;
    fn write(&self, span: Span, bytes: &[u8]);
}

/// A window starts with bytes for reads. Writes and atomics share out the rest.
#[derive(Debug)]
pub(crate) struct WindowRecord {
    id: WindowId,
    pub(crate) host: usize,
    pub(crate) key: RemoteKey,
    pub(crate) dropped: Option<Moment>,
    used_bytes: usize,
    /// The word that sums now go to, and its next digit.
    sums: Option<(Span, u32)>,
}

impl WindowRecord {
    pub(crate) const BYTES: usize = 1 << 20;

    pub(crate) fn new(id: WindowId, host: usize, key: RemoteKey) -> Self {
        Self { id, host, key, dropped: None, used_bytes: LONGEST_BYTES, sums: None }
    }

    pub(crate) fn source(id: WindowId) -> &'static [u8] {
        content::bytes_of(10_000 + id, LONGEST_BYTES)
    }

    /// Bytes that nothing else has, if there are any left.
    pub(crate) fn take(&mut self, len: usize, align: usize) -> Option<Span> {
        let offset = self.used_bytes.next_multiple_of(align);
        (offset + len <= Self::BYTES).then(|| {
            self.used_bytes = offset + len;
            Span { window: self.id, offset, len }
        })
    }

    pub(crate) fn take_word(&mut self) -> Option<Span> {
        self.take(WORD_BYTES, WORD_BYTES)
    }

    pub(crate) fn take_digit(&mut self) -> Option<(Span, u32)> {
        let open = self.sums.filter(|&(_, digit)| digit < DIGITS);
        let (span, digit) = open.or_else(|| Some((self.take_word()?, 0)))?;
        self.sums = Some((span, digit + 1));
        Some((span, digit))
    }

    pub(crate) fn one_in(digit: u32) -> u64 {
        1 << (digit * DIGIT_BITS)
    }
}

fn digit_of(word: u64, digit: u32) -> u64 {
    word >> (digit * DIGIT_BITS) & ((1 << DIGIT_BITS) - 1)
}

/// How often an atomic has been carried out, by its word.
fn times_done(op: &Op, bytes: &[u8]) -> u64 {
    let word = u64::from_le_bytes(bytes.try_into().expect("an atomic has one word"));
    match op.work {
        Work::Add { digit, .. } => digit_of(word, digit),
        _ if word == 0 => 0,
        _ if word == op.id as u64 + 1 => 1,
        _ => u64::MAX,
    }
}

impl Ledger {
    pub(super) fn check_success(&mut self, ending: &Ending, memory: &dyn Memory) -> Checked {
        self.ops[ending.id].fetched = ending.data;
        let op = &self.ops[ending.id];
        match op.work {
            Work::Write { span, .. } => {
                self.check_has_landed(op, span, memory)?;
                if !self.may_repeat(op) {
                    memory.write(span, &POISONED[..span.len]);
                }
            }
            Work::Read { span, .. } => {
                let source = &WindowRecord::source(span.window)[span.offset..][..span.len];
                let difference = || content::difference(ending.bytes, source);
                require!(ending.bytes == source, Intact, "{op} read wrongly: {}", difference());
            }
            Work::Add { span, .. } | Work::Swap { span, .. } => {
                let times = memory.read(span).map_or(1, |bytes| times_done(op, &bytes));
                require!(times == 1, DeliveredOnce, "{op} succeeded, and was done {times} times");
                self.check_fetched(op)?;
            }
            Work::Refused { .. } => broken!(Intact, "{op} succeeded"),
            Work::Send { .. } | Work::Probe { .. } | Work::Receive { .. } => {}
        }
        Ok(())
    }

    pub(super) fn check_has_landed(&self, write: &Op, span: Span, memory: &dyn Memory) -> Checked {
        let (Some(found), sent) = (memory.read(span), content::bytes_of(write.id, span.len)) else {
            return Ok(());
        };
        let difference = || content::difference(&found, sent);
        require!(found == sent, Intact, "{write} is said to have landed, but {}", difference());
        Ok(())
    }

    fn may_repeat(&self, op: &Op) -> bool {
        self.transport_of(op) == Transport::Rudi
            && matches!(op.work, Work::Write { has_data: false, .. })
    }

    /// The old value holds each sum that had ended before, none that was yet to be posted, and of
    /// two that fetch, just one sees the other.
    fn check_fetched(&self, op: &Op) -> Checked {
        let (span, own_digit) = match op.work {
            Work::Add { span, digit, fetches: true, .. } => (span, digit),
            Work::Swap { .. } if op.fetched != Some(0) => {
                broken!(DeliveredOnce, "{op} fetched {:?} from a word of its own", op.fetched)
            }
            _ => return Ok(()),
        };
        let Some(mut unexplained) = op.fetched else { broken!(Intact, "{op} fetched nothing") };
        for other in self.ops.iter().filter(|other| other.id != op.id) {
            let Work::Add { span: its, digit, .. } = other.work else { continue };
            if (its.window, its.offset) != (span.window, span.offset) {
                continue;
            }
            let is_seen = digit_of(unexplained, digit) != 0;
            let must_be_seen = match other.fetched {
                Some(theirs) => Some(digit_of(theirs, own_digit) == 0),
                None => (other.has_succeeded() && other.ended_before(op.posted)).then_some(true),
            };
            require!(
                must_be_seen.is_none_or(|must| must == is_seen),
                Intact,
                "{op} fetched {:#x?}, which does not square with {other}",
                op.fetched
            );
            unexplained -= u64::from(is_seen) * WindowRecord::one_in(digit);
        }
        require!(
            unexplained == 0,
            DeliveredOnce,
            "{op} fetched {unexplained:#x} that nobody added"
        );
        Ok(())
    }

    /// Looks at all of a window, just before it is dropped.
    pub(crate) fn audit_window(&self, window: WindowId, memory: &dyn Memory) -> Checked {
        let read = |span| memory.read(span).expect("the window is still there");
        let source = read(Span { window, offset: 0, len: LONGEST_BYTES });
        require!(source == WindowRecord::source(window), Intact, "window {window} was overwritten");
        for op in self.ops.iter().filter(|op| op.work.window() == Some(window)) {
            match op.work {
                Work::Write { span, .. } => self.audit_write(op, span, &read(span))?,
                Work::Add { span, .. } | Work::Swap { span, .. } => {
                    let times = times_done(op, &read(span));
                    require!(times <= 1, DeliveredOnce, "{op} was done {times} times");
                    let failure = op.failure();
                    require!(
                        times == 0 || !op.was_refused(),
                        NoEffect,
                        "{op} was done, but failed as {failure:?}"
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn audit_write(&self, op: &Op, span: Span, found: &[u8]) -> Checked {
        let sent = content::bytes_of(op.id, span.len);
        if op.has_succeeded() {
            let left = if self.may_repeat(op) { sent } else { &POISONED[..span.len] };
            require!(found == left, DeliveredOnce, "{op} was written again after it had succeeded");
            return Ok(());
        }
        if found == &ZEROED[..span.len] {
            return Ok(());
        }
        let is_part = found.iter().zip(sent).all(|(found, sent)| *found == 0 || found == sent);
        require!(is_part, Intact, "{op} left bytes that are not its own");
        // Packets that overtake a write's first have landed by the time that its data is refused.
        let failure = op.failure();
        let is_cut_short =
            span.len > self.payload_mtu && failure == Some(Failure::ReceiverNotReady);
        require!(
            !op.was_refused() || is_cut_short,
            NoEffect,
            "{op} wrote, but failed as {failure:?}"
        );
        Ok(())
    }
}
