//! Keeping unexpected messages within their limit, and waiting for no sender for ever.
//!
//! A sender that has too large a share is held back, so that the others go on. If the limit is
//! passed all the same, the overflow buffers are withheld, which stops everyone.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use uenic_firmware_iface::admin::{Hold, HoldBack};

use super::inbox::{Inbox, Message, Receive};
use super::{Agent, TICKS_PER_PROBE, ticks_in};
use crate::completion::pending::Pending;
use crate::endpoint::address::{Place, ip_to_octets};
use crate::matcher::Reorder;
use crate::nic::clock::Clock;
use crate::{Address, Device, Failure, Matching};

/// What the tables take for each message that is kept.
const OVERHEAD_BYTES: usize = 320;
/// A sender is forgotten after this many periods of silence. A period is at least a peer's deadline,
/// so by then nothing of its is in flight, and its next message leads.
const SILENT_PERIODS: u8 = 2;
const SHORTEST_PERIOD: Duration = Duration::from_secs(60);
/// Fewer are not worth forgetting.
const FEW_SENDERS: usize = 64;
/// With more senders than this, all idle ones are forgotten.
const REMEMBERED_SENDERS: usize = 1 << 16;

pub(super) fn cost_of(message: &Message) -> usize {
    message.bytes.len() + OVERHEAD_BYTES
}

/// Its place and its key: a restarted sender is another one.
type SenderId = (Place, u32);

struct Sender {
    address: Address,
    order: Reorder<Message>,
    /// The cost of its messages that are held, unexpected or claimed.
    kept_bytes: usize,
    /// What the firmware was last asked to do with it, with the token for `AllBut`.
    hold: (Hold, u32),
    /// The firmware's table of held senders was full.
    is_hold_refused: bool,
    /// The tick from which it is to be probed, while it is held back.
    probe_at: u64,
    /// Its endpoint has been found gone since its last message came.
    has_gone: bool,
    /// For how many ticks it has been held back with none of its messages taken.
    stalled_ticks: u64,
    /// The token of the message that held ones wait for, and for how many ticks they have.
    hole: Option<(u32, u64)>,
    /// How many periods have ended since it was last dealt with.
    periods: u8,
}

pub(super) struct Senders {
    senders: HashMap<SenderId, Sender>,
    /// Those that are held back, or have a hole.
    troubled: BTreeSet<SenderId>,
    forget_at: usize,
    clock: Arc<dyn Clock>,
    period: Duration,
    /// The first new sender from then on ends the period.
    period_end: Duration,
    kept_bytes: usize,
    limit_bytes: usize,
    /// The limit, and what can be on its way when a sender is held back.
    full_bytes: usize,
    /// For how many ticks it has been full with no message taken.
    full_ticks: u64,
    stall_ticks: u64,
    hole_ticks: u64,
}

impl Senders {
    pub(super) fn new(matching: &Matching, buffers: usize, device: &Device) -> Self {
        let (clock, unresponsive_after) = (device.shared.nic.clock(), device.unresponsive_after());
        let on_its_way = buffers * (matching.eager_limit + OVERHEAD_BYTES);
        Self {
            senders: HashMap::default(),
            troubled: BTreeSet::new(),
            forget_at: REMEMBERED_SENDERS,
            clock: Arc::clone(clock),
            period: unresponsive_after.max(SHORTEST_PERIOD),
            period_end: Duration::ZERO,
            kept_bytes: 0,
            limit_bytes: matching.unexpected_limit,
            full_bytes: matching.unexpected_limit.saturating_add(on_its_way),
            full_ticks: 0,
            stall_ticks: ticks_in(matching.stall_after),
            hole_ticks: ticks_in(unresponsive_after),
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.kept_bytes >= self.full_bytes
    }

    pub(super) fn is_troubled(&self) -> bool {
        !self.troubled.is_empty() || self.is_full()
    }

    #[inline]
    fn entry(&mut self, address: &Address) -> &mut Sender {
        let id = (address.place(), address.key);
        if self.senders.len() >= FEW_SENDERS && !self.senders.contains_key(&id) {
            self.forget_silent();
        }
        let sender = self.senders.entry(id).or_insert_with(|| Sender {
            address: *address,
            order: Reorder::default(),
            kept_bytes: 0,
            hold: (Hold::Nothing, 0),
            is_hold_refused: false,
            probe_at: 0,
            has_gone: false,
            stalled_ticks: 0,
            hole: None,
            periods: 0,
        });
        sender.periods = 0;
        sender
    }

    #[cold]
    fn forget_silent(&mut self) {
        let (now, is_crowded) = (self.clock.now(), self.senders.len() >= self.forget_at);
        if now < self.period_end && !is_crowded {
            return;
        }
        self.period_end = now.saturating_add(self.period);
        self.senders.retain(|id, sender| {
            sender.periods = sender.periods.saturating_add(1);
            let may_go = is_crowded || sender.periods > SILENT_PERIODS;
            !may_go || sender.kept_bytes > 0 || self.troubled.contains(id)
        });
        self.forget_at = REMEMBERED_SENDERS.max(2 * self.senders.len());
    }

    #[inline]
    pub(super) fn order_of(&mut self, address: &Address) -> &mut Reorder<Message> {
        &mut self.entry(address).order
    }

    pub(super) fn charge(&mut self, address: &Address, cost: usize) {
        self.kept_bytes += cost;
        let sender = self.entry(address);
        (sender.kept_bytes, sender.has_gone) = (sender.kept_bytes + cost, false);
    }

    pub(super) fn refund(&mut self, address: &Address, cost: usize) {
        (self.kept_bytes, self.full_ticks) = (self.kept_bytes - cost, 0);
        let sender = self.entry(address);
        (sender.kept_bytes, sender.stalled_ticks) = (sender.kept_bytes - cost, 0);
    }

    /// The most that one sender may have. It shrinks as memory fills, but never to nothing, so that
    /// one who has flooded it does not stop those who have a few messages waiting.
    fn share_bytes(&self) -> usize {
        self.limit_bytes
            .saturating_sub(self.kept_bytes)
            .saturating_mul(3)
            .max(self.limit_bytes / 64)
    }
}

impl Agent {
    /// Holds a sender back or lets it go, after its messages have come or gone.
    pub(super) fn review(&mut self, address: &Address) {
        self.judge(address, false);
    }

    fn judge(&mut self, address: &Address, is_tick: bool) {
        let Some(Inbox { senders, .. }) = &mut self.inbox else { return };
        let share_bytes = senders.share_bytes();
        let sender = senders.entry(address);
        let was_held = sender.hold.0 != Hold::Nothing;
        let was_troubled = was_held || sender.hole.is_some();
        let hole = sender.order.hole().map(|word| word.mask(address.key));
        if hole != sender.hole.map(|(token, _)| token) {
            sender.hole = hole.map(|token| (token, 0));
        }
        // Between ticks it goes free only well below its share, since each change is a command.
        let most_bytes = if was_held && !is_tick { share_bytes / 2 } else { share_bytes };
        let hold = match hole {
            _ if sender.has_gone => (Hold::Nothing, 0),
            _ if sender.kept_bytes <= most_bytes && !sender.order.is_crowded() => {
                (Hold::Nothing, 0)
            }
            Some(token) => (Hold::AllBut, token),
            None => (Hold::All, 0),
        };
        if (hold != sender.hold || is_tick && sender.is_hold_refused) && !self.is_closing {
            sender.hold = hold;
            let answer = self.device.ask(&HoldBack {
                handle: self.handle,
                ip: ip_to_octets(address.ip),
                port: address.port.into(),
                pid: address.pid.into(),
                index: address.index.into(),
                hold: (hold.0 as u16).into(),
                token: hold.1.into(),
            });
            sender.is_hold_refused = hold.0 != Hold::Nothing && !matches!(answer, Ok(Ok(_)));
        }
        let id = (address.place(), address.key);
        match (was_troubled, hold.0 != Hold::Nothing || hole.is_some()) {
            (false, true) => drop(senders.troubled.insert(id)),
            (true, false) => drop(senders.troubled.remove(&id)),
            _ => {}
        }
    }

    /// The firmware knows a sender by its place alone, so a hold would go on to stop its successor.
    fn probe_held_senders(&mut self, pending: &mut Pending) {
        let (now, Senders { senders, troubled, .. }) = (self.ticks, &self.inbox().senders);
        let held = troubled.iter().map(|id| &senders[id]).filter(|it| it.hold.0 != Hold::Nothing);
        let mut due: Vec<_> = held.filter(|it| it.address.key != 0 && it.probe_at <= now).collect();
        due.sort_by_key(|sender| sender.probe_at);
        for address in due.iter().map(|sender| sender.address).collect::<Vec<_>>() {
            if !self.probe_sender(pending, address) {
                return;
            }
            self.inbox().senders.entry(&address).probe_at = now + TICKS_PER_PROBE;
        }
    }

    /// A sender's endpoint has gone, so nothing more will come of it.
    pub(super) fn let_go_of(&mut self, pending: &mut Pending, address: &Address) {
        let (sender, mut released) = (self.inbox().senders.entry(address), Vec::new());
        sender.has_gone = true;
        sender.order.give_up(&mut released);
        self.match_released(pending, released);
        self.review(address);
    }

    /// Each tick: gives up on holes that have stayed open, and fails receives that are stalled.
    pub(super) fn relieve_senders(&mut self, pending: &mut Pending) {
        let Some(Inbox { senders, .. }) = &mut self.inbox else { return };
        let (is_full, stall_ticks, hole_ticks) =
            (senders.is_full(), senders.stall_ticks, senders.hole_ticks);
        senders.full_ticks = if is_full { senders.full_ticks + 1 } else { 0 };
        let is_stuck = senders.full_ticks > stall_ticks;
        let troubled: Vec<_> =
            senders.troubled.iter().map(|id| senders.senders[id].address).collect();
        let mut stalled = Vec::new();
        for address in troubled {
            let (sender, mut released) = (self.inbox().senders.entry(&address), Vec::new());
            // While there are no overflow buffers, the missing message cannot come.
            if let Some((_, ticks)) = sender.hole.as_mut().filter(|_| !is_full) {
                *ticks += 1;
                if *ticks > hole_ticks {
                    sender.order.give_up(&mut released);
                }
            }
            self.match_released(pending, released);
            self.judge(&address, true);
            let sender = self.inbox().senders.entry(&address);
            let is_held = sender.hold.0 != Hold::Nothing && !sender.is_hold_refused;
            sender.stalled_ticks = if is_held { sender.stalled_ticks + 1 } else { 0 };
            stalled.extend((sender.stalled_ticks > stall_ticks).then(|| address.place()));
        }
        self.offer_overflow_buffers(pending);
        self.probe_held_senders(pending);
        if is_stuck || !stalled.is_empty() {
            let (now, posted) = (self.ticks, &mut self.inbox().posted);
            // A buffer for many messages is a standing offer, which nobody waits on.
            let has_waited = |receive: &Receive| {
                receive.min_free.is_none() && now - receive.posted_at_tick > stall_ticks
            };
            for index in posted.pick(|selector, receive| {
                has_waited(receive)
                    && (is_stuck || stalled.iter().any(|&place| selector.admits_sender(place)))
            }) {
                posted.remove(index).job.fail(pending, Failure::UnexpectedLimit);
            }
        }
    }
}

#[cfg(all(test, feature = "sim"))]
mod tests {
    use super::*;

    #[test]
    fn senders_that_have_long_been_silent_are_forgotten_unless_a_message_of_theirs_is_kept() {
        let fabric = crate::sim::Fabric::builder().cards(1).build().unwrap();
        let mut senders = Senders::new(&Matching::default(), 1, &fabric.open(0).unwrap());
        let with_key = |key| Address { key, ..Address::new(fabric.ip(0)) };
        let (regular, waiting) = (with_key(1), with_key(2));
        senders.charge(&waiting, 1);
        senders.order_of(&regular).arrive(crate::matcher::Word(0), &mut Vec::new());
        for period in 1..8 {
            (0..100).for_each(|nth| _ = senders.order_of(&with_key(1000 * period + nth)));
            senders.order_of(&regular);
            let remembered = senders.senders.len() as u32;
            assert!((100 * period.min(2)..400).contains(&remembered), "{period}: {remembered}");
            fabric.run_for(SHORTEST_PERIOD);
        }
        assert_eq!(senders.entry(&waiting).kept_bytes, 1);
        let turn = senders.order_of(&regular).arrive(crate::matcher::Word(1), &mut Vec::new());
        assert_eq!(turn, crate::matcher::Turn::Now);
    }
}
