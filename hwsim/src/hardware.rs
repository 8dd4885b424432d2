//! All of a card but its core and what runs there.

use std::collections::VecDeque;

use uenic_firmware::iface::retained;
use uenic_regs::control;
use uenic_regs::doorbell::RING;

use crate::cipher::Cipher;
use crate::engine::Engine;
use crate::flash::Flash;
use crate::host::Host;
use crate::registers::Registers;
use crate::strikes::Strikes;
use crate::{CardId, Otp};

pub(crate) const READ_DELAY_NS: u64 = 1_000;
pub(crate) const WRITE_DELAY_NS: u64 = 500;
pub(crate) const DOORBELLS: usize = RING::NUMBER.mask as usize + 1;

/// A pending bit for each doorbell. They are taken in the order they rang, so none starves.
pub(crate) struct Doorbells {
    is_pending: [bool; DOORBELLS],
    order: VecDeque<u16>,
}

impl Doorbells {
    pub(crate) fn new() -> Self {
        Self { is_pending: [false; DOORBELLS], order: VecDeque::new() }
    }

    pub(crate) fn ring(&mut self, number: u16) {
        if !std::mem::replace(&mut self.is_pending[usize::from(number)], true) {
            self.order.push_back(number);
        }
    }

    pub(crate) fn peek(&self) -> Option<u16> {
        self.order.front().copied()
    }

    pub(crate) fn take(&mut self) -> Option<u16> {
        self.order.pop_front().inspect(|&number| self.is_pending[usize::from(number)] = false)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Off,
    Booting,
    Resetting,
    /// The firmware runs, but has not said that it is ready.
    Starting,
    Ready,
    Stopped,
}

/// What the boot ROM sets up for a new image. A reboot clears it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Trial {
    pub(crate) length_ms: u32,
    pub(crate) staged_word: u32,
    pub(crate) staged_bits: u32,
    /// There while the trial lasts.
    pub(crate) deadline_ns: Option<u64>,
}

pub(crate) struct Hardware {
    pub(crate) id: CardId,
    pub(crate) host: Host,
    pub(crate) phase: Phase,
    /// When the power came on, by the world's clock.
    pub(crate) powered_ns: u64,
    pub(crate) memory_bytes: u32,
    /// How many the native firmware has room for.
    pub(crate) endpoints: u16,
    pub(crate) registers: Registers,
    pub(crate) doorbells: Doorbells,
    pub(crate) engine: Engine,
    pub(crate) cipher: Option<Cipher>,
    pub(crate) flash: Flash,
    pub(crate) otp: Otp,
    pub(crate) trial: Trial,
    pub(crate) retained: Box<retained::Memory>,
    pub(crate) read_delay_ns: u64,
    pub(crate) write_delay_ns: u64,
    pub(crate) strikes: Strikes,
    /// If set, the native firmware has the smallest image's tables, and this many contexts.
    pub(crate) few_contexts: Option<u16>,
    /// The next native firmware to send anything starts its PSNs and message ids near their wraps.
    pub(crate) starts_near_wraps: bool,
}

impl Hardware {
    pub(crate) fn wipe_keys(&mut self) {
        self.cipher = self.cipher.take().map(|_| Cipher::default());
    }

    pub(crate) fn set_ready(&mut self, interface: u32) {
        if matches!(self.phase, Phase::Starting | Phase::Ready) {
            self.registers.set(control::INTERFACE_OFFSET, interface);
            self.phase = Phase::Ready;
        }
    }
}
