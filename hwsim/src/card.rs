//! One card: its hardware, the firmware on it, and its life from power-on through resets.

use std::collections::VecDeque;

use uenic_firmware::hosted::Heap;
use uenic_firmware::iface::Counters;
use uenic_firmware::{Firmware, Profile};

use crate::datapath::Moment;
use crate::engine::{Engine, News};
use crate::fabric::Fabric;
use crate::host::{Host, VECTORS};
use crate::iommu::Refused;
use crate::registers::{DOORBELLS, Effect, Health, Registers};

pub(crate) const RESET_NS: u64 = 5_000;
pub(crate) const READ_DELAY_NS: u64 = 1_000;
pub(crate) const WRITE_DELAY_NS: u64 = 500;

/// Names a card. They are numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CardId(pub usize);

/// A pending bit for each doorbell. They are taken in the order they rang, so none starves.
pub(crate) struct Doorbells {
    is_pending: [bool; DOORBELLS],
    order: VecDeque<u16>,
}

impl Doorbells {
    fn new() -> Self {
        Self { is_pending: [false; DOORBELLS], order: VecDeque::new() }
    }

    fn ring(&mut self, number: u16) {
        if !std::mem::replace(&mut self.is_pending[usize::from(number)], true) {
            self.order.push_back(number);
        }
    }

    pub(crate) fn take(&mut self) -> Option<u16> {
        self.order.pop_front().inspect(|&number| self.is_pending[usize::from(number)] = false)
    }
}

/// All of a card but its firmware.
pub(crate) struct Hardware {
    pub(crate) id: CardId,
    pub(crate) host: Host,
    pub(crate) registers: Registers,
    pub(crate) doorbells: Doorbells,
    pub(crate) engine: Engine,
    pub(crate) retained: Box<uenic_firmware::iface::retained::Memory>,
    pub(crate) read_delay_ns: u64,
    pub(crate) write_delay_ns: u64,
}

enum State {
    Off,
    Resetting { until_ns: u64 },
    Running { deadline_ns: u64 },
    Faulted(Refused),
}

pub(crate) struct Card {
    pub(crate) hardware: Hardware,
    /// There while the card is running, unless a test has taken its place.
    pub(crate) firmware: Option<Box<Firmware<Heap>>>,
    state: State,
    /// What the last firmware had counted when it stopped.
    counters: Counters,
}

impl Card {
    /// A card without power.
    pub(crate) fn new(id: CardId) -> Self {
        let hardware = Hardware {
            id,
            host: Host::default(),
            registers: Registers::at_power_on(id),
            doorbells: Doorbells::new(),
            engine: Engine::default(),
            retained: Box::new([0; _]),
            read_delay_ns: READ_DELAY_NS,
            write_delay_ns: WRITE_DELAY_NS,
        };
        Self { hardware, firmware: None, state: State::Off, counters: Counters::default() }
    }

    pub(crate) fn power_off(&mut self) {
        self.stop(State::Off);
    }

    pub(crate) fn power_on(&mut self, now_ns: u64, fabric: &mut Fabric) {
        self.power_off();
        self.counters = Counters::default();
        let hardware = &mut self.hardware;
        let old = std::mem::replace(&mut hardware.registers, Registers::at_power_on(hardware.id));
        fabric.move_station(hardware.id, old.port().mac, hardware.registers.port().mac);
        self.boot(now_ns, fabric);
    }

    pub(crate) fn reset(&mut self, now_ns: u64) {
        if !matches!(self.state, State::Off) {
            self.stop(State::Resetting { until_ns: now_ns + RESET_NS });
            self.hardware.registers.reset();
        }
    }

    fn stop(&mut self, next: State) {
        if let Some(firmware) = self.firmware.take() {
            self.counters = firmware.counters();
        }
        self.hardware.engine = Engine::default();
        self.hardware.doorbells = Doorbells::new();
        self.state = next;
    }

    fn boot(&mut self, now_ns: u64, fabric: &mut Fabric) {
        let datapath = Moment { now_ns, hardware: &mut self.hardware, fabric };
        let firmware = Firmware::new(&mut Heap, &Profile::CARD, self.counters, &datapath);
        self.firmware = Some(Box::new(firmware));
        self.state = State::Running { deadline_ns: now_ns };
    }

    pub(crate) fn read32(&self, offset: u32) -> u32 {
        let health = match self.state {
            State::Off => return u32::MAX,
            State::Resetting { .. } => Health::Resetting,
            State::Running { .. } => Health::Ready,
            State::Faulted(Refused(address)) => Health::DmaFault { address },
        };
        self.hardware.registers.read(offset, health)
    }

    pub(crate) fn write32(&mut self, offset: u32, value: u32, now_ns: u64, fabric: &mut Fabric) {
        if matches!(self.state, State::Off) {
            return;
        }
        let hardware = &mut self.hardware;
        match hardware.registers.write(offset, value) {
            Effect::None => {}
            Effect::Reset => self.reset(now_ns),
            Effect::NewMac { old, new } => fabric.move_station(hardware.id, old, new),
            Effect::Doorbell(number) => {
                hardware.doorbells.ring(number);
                hardware.engine.has_news = true;
            }
        }
    }

    pub(crate) fn receive(&mut self, frame: Vec<u8>, fabric: &mut Fabric) {
        match self.state {
            State::Running { .. } => self.hardware.receive(frame, fabric),
            _ => fabric.buffers.recycle(frame),
        }
    }

    /// When the card next has something to do. A time in the past means at once.
    pub(crate) fn next_event_ns(&self) -> Option<u64> {
        match self.state {
            State::Resetting { until_ns } => Some(until_ns),
            _ => [self.hardware.next_job_ns(), self.next_poll_ns()].into_iter().flatten().min(),
        }
    }

    fn next_poll_ns(&self) -> Option<u64> {
        let State::Running { deadline_ns } = self.state else { return None };
        let engine = &self.hardware.engine;
        if self.firmware.is_none() || engine.is_full() {
            None
        } else if engine.has_news {
            Some(0)
        } else if engine.awaits_wire {
            Some(deadline_ns.min(self.hardware.transmit_room_ns()))
        } else {
            (deadline_ns < u64::MAX).then_some(deadline_ns)
        }
    }

    /// Does what is due.
    pub(crate) fn step(&mut self, now_ns: u64, fabric: &mut Fabric) -> News {
        let mut news = News::default();
        if matches!(self.state, State::Resetting { until_ns } if until_ns <= now_ns) {
            self.boot(now_ns, fabric);
        }
        if let Err(refused) = self.hardware.finish_due_jobs(now_ns, fabric, &mut news) {
            self.stop(State::Faulted(refused));
            (0..VECTORS).for_each(|vector| self.hardware.host.raise(vector));
            news.interrupted = true;
        }
        if self.next_poll_ns().is_some_and(|due_ns| due_ns <= now_ns)
            && let Some(firmware) = &mut self.firmware
        {
            let hardware = &mut self.hardware;
            (hardware.engine.has_news, hardware.engine.awaits_wire) = (false, false);
            let deadline = firmware.poll(&mut Moment { now_ns, hardware, fabric });
            // The firmware's time is free, but one that always has more to do must not stop the clock.
            self.state = State::Running { deadline_ns: deadline.0.max(now_ns + 1) };
        }
        news
    }
}
