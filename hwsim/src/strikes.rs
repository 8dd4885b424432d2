//! Faults that a test aims at one card, and the moments that they wait for.

use std::time::Duration;

use uenic_firmware::iface::image::BootReport;
use uenic_firmware::iface::log::{self, Event};
use uenic_firmware::iface::retained::{CRASH_OFFSET, Crash, CrashKind};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::card::{Card, Runner, StopCause};
use crate::hardware::{Hardware, Phase};
use crate::packet::{Packet, PacketKind};
use crate::processor::{GRACE_NS, WATCHDOG_NS};
use crate::world::END_OF_TIME_NS;

const PANIC_MESSAGE: &str = "the simulator crashed it";
/// `mcause` for the machine timer, through which the watchdog interrupts.
const WATCHDOG_CAUSE: u32 = 1 << 31 | 7;

/// What can befall a card. The first three do nothing to one on which no firmware runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum CardFault {
    /// The firmware panics. The card leaves a crash record, stops, and raises every vector.
    Crash,
    /// The firmware spins. After 11 ms the watchdog stops the card, as for a crash.
    Hang,
    /// The firmware sleeps for good. The card still reads as ready, so only its silence tells.
    Stall,
    /// The IOMMU refuses the card's next access, which stops the card.
    DmaFault,
    /// Someone other than the driver resets the card. Nothing is raised.
    Reset,
    /// The card is pulled out: it has no power, and reads as all ones, until it is revived.
    Removal,
}

/// When a fault strikes. Counts start at 1, from the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum When {
    /// Before the call returns.
    Now,
    /// After this long.
    After(Duration),
    /// In place of the card's nth packet of a kind. `Sending(PacketKind::Ack, 1)` falls between a
    /// delivery and its ACK.
    Sending(PacketKind, u64),
    /// Just before the card's nth access to host memory or interrupt.
    Dma(u64),
}

/// A fault that has struck.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strike {
    /// By the fabric's clock.
    pub time: Duration,
    /// Which.
    pub fault: CardFault,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trigger {
    At(u64),
    Sending(PacketKind, u64),
    Dma(u64),
}

impl Trigger {
    const FIRED: Self = Self::At(0);
}

#[derive(Default)]
pub(crate) struct Strikes {
    waiting: Vec<(Trigger, CardFault)>,
    /// How long each image but the recovery one runs before it crashes.
    pub(crate) lifetime_ns: Option<u64>,
    /// When the program that now runs is stopped, and why.
    pub(crate) doom: Option<(u64, StopCause)>,
    pub(crate) struck: Vec<Strike>,
}

impl Strikes {
    pub(crate) fn aim(&mut self, fault: CardFault, when: When, now_ns: u64) {
        let trigger = match when {
            When::Now => Trigger::FIRED,
            When::After(delay) => Trigger::At(now_ns + bounded_ns(delay)),
            When::Sending(kind, n) => Trigger::Sending(kind, n),
            When::Dma(n) => Trigger::Dma(n),
        };
        self.waiting.push((trigger, fault));
    }

    pub(crate) fn call_off(&mut self) {
        self.waiting.clear();
    }

    pub(crate) fn next_ns(&self) -> Option<u64> {
        let timed = self.waiting.iter().filter_map(|(trigger, _)| match trigger {
            Trigger::At(due_ns) => Some(*due_ns),
            _ => None,
        });
        timed.chain(self.doom.map(|(due_ns, _)| due_ns)).min()
    }

    pub(crate) fn has_fired(&self) -> bool {
        self.waiting.iter().any(|(trigger, _)| *trigger == Trigger::FIRED)
    }

    /// Counts a frame that is about to leave, and says whether a fault strikes in its place.
    pub(crate) fn fires_at_frame(&mut self, frame: &[u8]) -> bool {
        self.count(|trigger| match trigger {
            Trigger::Sending(kind, left) if *kind == Packet::new(frame, None, 0).kind() => {
                Some(left)
            }
            _ => None,
        })
    }

    /// The same for a use of the bus.
    pub(crate) fn fires_at_dma(&mut self) -> bool {
        self.count(|trigger| if let Trigger::Dma(left) = trigger { Some(left) } else { None })
    }

    fn count(&mut self, left_of: impl Fn(&mut Trigger) -> Option<&mut u64>) -> bool {
        for (trigger, _) in &mut self.waiting {
            match left_of(trigger) {
                Some(0 | 1) => *trigger = Trigger::FIRED,
                Some(left) => *left -= 1,
                None => {}
            }
        }
        self.has_fired()
    }

    fn take_due(&mut self, now_ns: u64) -> Option<CardFault> {
        let is_due = |trigger| matches!(trigger, Trigger::At(due_ns) if due_ns <= now_ns);
        let at = self.waiting.iter().position(|&(trigger, _)| is_due(trigger))?;
        Some(self.waiting.remove(at).1)
    }

    pub(crate) fn note(&mut self, fault: CardFault, now_ns: u64) {
        self.struck.push(Strike { time: Duration::from_nanos(now_ns), fault });
    }
}

pub(crate) fn bounded_ns(duration: Duration) -> u64 {
    duration.as_nanos().min(END_OF_TIME_NS.into()) as u64
}

impl Card {
    /// Lets every fault strike whose moment has come.
    pub(crate) fn suffer(&mut self, now_ns: u64) {
        while let Some(fault) = self.hardware.strikes.take_due(now_ns) {
            self.strike(fault, now_ns);
        }
        if let Some((_, cause)) = self.hardware.strikes.doom.take_if(|doom| doom.0 <= now_ns) {
            if cause == StopCause::Asked {
                self.hardware.strikes.note(CardFault::Crash, now_ns);
            }
            self.hardware.record_crash(cause, now_ns);
            self.stop(cause, now_ns);
        }
    }

    fn strike(&mut self, fault: CardFault, now_ns: u64) {
        let runs = matches!(self.hardware.phase, Phase::Starting | Phase::Ready)
            && !matches!(self.runner, Runner::Nothing);
        match fault {
            _ if self.hardware.phase == Phase::Off => return,
            CardFault::Crash | CardFault::Hang | CardFault::Stall if !runs => return,
            CardFault::Crash => {
                return self.hardware.strikes.doom = Some((now_ns, StopCause::Asked));
            }
            CardFault::DmaFault => return self.hardware.host.iommu.refuses_next.set(true),
            CardFault::Hang => {
                self.end_program();
                let stop_ns = now_ns + WATCHDOG_NS + GRACE_NS;
                self.hardware.strikes.doom = Some((stop_ns, StopCause::Watchdog));
            }
            CardFault::Stall => self.end_program(),
            CardFault::Reset => self.reset(now_ns),
            CardFault::Removal => self.power_off(),
        }
        self.hardware.strikes.note(fault, now_ns);
    }
}

impl Hardware {
    /// Leaves what an image's crash handler does, but for the core's registers.
    fn record_crash(&mut self, cause: StopCause, now_ns: u64) {
        let time_ns = now_ns - self.powered_ns;
        let is_panic = cause == StopCause::Asked;
        let kind = if is_panic { CrashKind::Panic } else { CrashKind::Interrupted };
        log::append(&mut self.retained, time_ns, Event::Crashed, [kind as u32, 0, 0, 0]);
        let (report, rest) = self.retained.as_mut_bytes().split_at_mut(CRASH_OFFSET);
        let (crash, _) = Crash::mut_from_prefix(rest).expect("retained memory has room for it");
        crash.zero();
        crash.sha256.copy_from_slice(&report[BootReport::SHA256_OFFSET..][..32]);
        crash.time_ns.set(time_ns);
        if is_panic {
            crash.message[..PANIC_MESSAGE.len()].copy_from_slice(PANIC_MESSAGE.as_bytes());
        } else {
            crash.cause.set(WATCHDOG_CAUSE);
        }
        crash.kind.set(kind as u32);
    }
}
