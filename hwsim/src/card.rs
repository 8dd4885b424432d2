//! One card's life: power, boots, resets and stops, and which program runs in between.

use std::collections::BTreeMap;
use std::sync::Arc;

use uenic_cpu::Cpu;
use uenic_firmware::iface::image::{BootReason, PROGRAM_MAGIC, Slot};
use uenic_regs::boot::{self, CAUSE, STATE};
use uenic_regs::control::{self, STATUS, STOP};
use uenic_regs::local::{ram, rom};

use crate::bar::{Effect, NS_PER_MS, Writer};
use crate::datapath::Moment;
use crate::engine::{Engine, News};
use crate::fabric::Fabric;
use crate::flash::Flash;
use crate::hardware::{Doorbells, Hardware, Phase, READ_DELAY_NS, Trial, WRITE_DELAY_NS};
use crate::host::{Host, VECTORS};
use crate::iommu::Refused;
use crate::model::Plugged;
use crate::native::{self, Native};
use crate::processor::{Processor, Request};
use crate::registers::{Registers, field};
use crate::spec::CardSpec;
use crate::strikes::{CardFault, Strikes};

pub(crate) const RESET_NS: u64 = 5_000;
/// From a reboot to the end of the native boot ROM.
pub(crate) const NATIVE_BOOT_NS: u64 = 20_000;
const CODE_PAGE_BYTES: u32 = 256;

/// Names a card. They are numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CardId(pub usize);

/// As in `control.STOP`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StopCause {
    Asked = 1,
    Watchdog = 2,
    Fault = 3,
    DmaFault = 4,
}

/// What the boot ROM launched, and a reset restarts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Loaded {
    Nothing,
    Native,
    Code { len_bytes: u32 },
}

pub(crate) enum Runner {
    /// Also when a test has taken the firmware's place.
    Nothing,
    NativeRom {
        due_ns: u64,
    },
    Restart {
        due_ns: u64,
    },
    Native(Box<Native>),
    Processor(Box<Processor>),
}

pub(crate) struct Card {
    pub(crate) hardware: Hardware,
    pub(crate) runner: Runner,
    pub(crate) loaded: Loaded,
    /// Has no memory while nothing needs it, which keeps a large fabric small.
    pub(crate) cpu: Option<Box<Cpu>>,
    rom: Option<Arc<[u32]>>,
    first_registers: Registers,
    /// Executed by launched programs, through every reset, reboot and loss of power.
    pub(crate) instructions: u64,
    /// How many more of the host's register accesses the power lasts for.
    pub(crate) accesses_left: Option<u64>,
    /// If there is one, it is the card, and nothing here runs.
    pub(crate) plugged: Option<Plugged>,
    /// It has stopped and raised its vectors, and no step has told of that yet.
    has_raised_alarm: bool,
}

impl Card {
    /// One of `cards` cards, without power.
    pub(crate) fn new(id: CardId, cards: usize, spec: &CardSpec, seed: u64) -> Self {
        let first_registers = Registers::at_power_on(id, cards, spec.is_ipv6);
        let hardware = Hardware {
            id,
            host: Host::default(),
            phase: Phase::Off,
            powered_ns: 0,
            memory_bytes: spec.memory_bytes,
            endpoints: spec.endpoints,
            registers: first_registers.clone(),
            doorbells: Doorbells::new(),
            engine: Engine::default(),
            cipher: spec.has_cipher.then(Default::default),
            flash: Flash::new(spec.cells.clone(), u128::from(seed) << u64::BITS | id.0 as u128),
            otp: spec.otp,
            trial: Trial::default(),
            retained: Box::new([0; _]),
            read_delay_ns: READ_DELAY_NS,
            write_delay_ns: WRITE_DELAY_NS,
            strikes: Strikes::default(),
            few_contexts: spec.few_contexts,
            starts_near_wraps: spec.starts_near_wraps,
        };
        Self {
            hardware,
            runner: Runner::Nothing,
            loaded: Loaded::Nothing,
            cpu: None,
            rom: spec.rom.clone(),
            first_registers,
            instructions: 0,
            accesses_left: None,
            plugged: None,
            has_raised_alarm: false,
        }
    }

    pub(crate) fn power_off(&mut self) {
        self.halt(Phase::Off);
        if let Some(plugged) = &mut self.plugged {
            plugged.model.power_off();
        }
        self.hardware.flash.lose_power();
        self.hardware.trial = Trial::default();
        (self.loaded, self.cpu, self.accesses_left) = (Loaded::Nothing, None, None);
    }

    /// The native boot ROM has finished when this returns.
    pub(crate) fn power_on(&mut self, now_ns: u64, fabric: &mut Fabric) {
        self.power_off();
        let hardware = &mut self.hardware;
        let old = std::mem::replace(&mut hardware.registers, self.first_registers.clone());
        fabric.move_station(hardware.id, old.mac(), hardware.registers.mac());
        hardware.powered_ns = now_ns;
        hardware.retained.fill(0);
        if let Some(plugged) = &mut self.plugged {
            hardware.phase = Phase::Ready;
            return plugged.power_on(hardware, now_ns);
        }
        self.start_rom(now_ns, now_ns);
        if self.rom.is_none() {
            self.step(now_ns, fabric);
        }
    }

    pub(crate) fn reset(&mut self, now_ns: u64) {
        if let Some(plugged) = &mut self.plugged
            && self.hardware.phase != Phase::Off
        {
            return plugged.with(&self.hardware, now_ns, |model, shell| model.reset(shell));
        }
        if self.hardware.phase != Phase::Off {
            self.hardware.registers.reset();
            self.hardware.wipe_keys();
        }
        if self.loaded != Loaded::Nothing {
            self.halt(Phase::Resetting);
            self.runner = Runner::Restart { due_ns: now_ns + RESET_NS };
        }
    }

    fn reboot(&mut self, reason: BootReason, slot: u32, now_ns: u64) {
        let registers = &mut self.hardware.registers;
        let count = field(registers.get(boot::CAUSE_OFFSET), CAUSE::COUNT) + 1;
        let cause = CAUSE::REASON.val(reason as u32) + CAUSE::SLOT.val(slot);
        registers.reset();
        registers.set(boot::CAUSE_OFFSET, (cause + CAUSE::COUNT.val(count)).value);
        registers.set(boot::STATE_OFFSET, 0);
        self.start_rom(now_ns, now_ns + NATIVE_BOOT_NS);
    }

    pub(crate) fn start_rom(&mut self, now_ns: u64, native_due_ns: u64) {
        self.halt(Phase::Booting);
        (self.loaded, self.hardware.trial) = (Loaded::Nothing, Trial::default());
        self.runner = if self.rom.is_some() {
            self.cpu().reset(rom::ADDRESS, 0);
            Runner::Processor(Box::new(Processor::for_rom(now_ns)))
        } else {
            Runner::NativeRom { due_ns: native_due_ns }
        };
    }

    pub(crate) fn cpu(&mut self) -> &mut Cpu {
        let new = || Cpu::new(self.rom.clone().unwrap_or_default(), self.hardware.memory_bytes);
        self.cpu.get_or_insert_with(|| Box::new(new()))
    }

    fn launch(&mut self, slot: u32, code_pages: u32, now_ns: u64, fabric: &mut Fabric) {
        self.hardware.registers.set(boot::STATE_OFFSET, STATE::SLOT.val(slot).value);
        let trial = &mut self.hardware.trial;
        let length_ns = u64::from(trial.length_ms) * NS_PER_MS;
        trial.deadline_ns = (length_ns > 0).then_some(now_ns + length_ns);
        self.loaded = if self.cpu().ram().starts_with(&[0, PROGRAM_MAGIC]) {
            self.cpu = None;
            Loaded::Native
        } else {
            let len_bytes = self.hardware.memory_bytes.min(code_pages * CODE_PAGE_BYTES);
            Loaded::Code { len_bytes }
        };
        self.start_program(now_ns, fabric);
    }

    fn start_program(&mut self, now_ns: u64, fabric: &mut Fabric) {
        self.hardware.phase = Phase::Starting;
        let slot = field(self.hardware.registers.get(boot::STATE_OFFSET), STATE::SLOT);
        let is_recovery = slot == Slot::Recovery as u32;
        let lifetime_ns = self.hardware.strikes.lifetime_ns.filter(|_| !is_recovery);
        self.hardware.strikes.doom = lifetime_ns.map(|ns| (now_ns + ns, StopCause::Asked));
        self.runner = match self.loaded {
            Loaded::Nothing => Runner::Nothing,
            _ if lifetime_ns == Some(0) => Runner::Nothing,
            Loaded::Native => {
                let moment = Moment { now_ns, hardware: &mut self.hardware, fabric };
                Runner::Native(Box::new(Native::start(is_recovery, moment)))
            }
            Loaded::Code { len_bytes } => {
                self.cpu().reset(ram::ADDRESS, len_bytes);
                Runner::Processor(Box::new(Processor::for_program(now_ns)))
            }
        };
    }

    /// The DMA that it has queued goes on.
    pub(crate) fn end_program(&mut self) {
        if let Runner::Native(native) = std::mem::replace(&mut self.runner, Runner::Nothing) {
            native.save_counters(&mut self.hardware.retained);
        }
    }

    /// Ends whatever runs, and all DMA.
    fn halt(&mut self, next: Phase) {
        self.end_program();
        self.hardware.strikes.doom = None;
        self.hardware.engine = Engine::default();
        self.hardware.wipe_keys();
        self.hardware.doorbells = Doorbells::new();
        self.hardware.phase = next;
    }

    pub(crate) fn stop(&mut self, cause: StopCause, now_ns: u64) {
        self.halt(Phase::Stopped);
        let registers = &mut self.hardware.registers;
        let count = field(registers.get(control::STOP_OFFSET), STOP::COUNT) + 1;
        let stop = STOP::CAUSE.val(cause as u32) + STOP::COUNT.val(count);
        registers.set(control::STOP_OFFSET, stop.value);
        for vector in 0..VECTORS {
            self.has_raised_alarm |= self.hardware.host.raise(vector);
        }
        if self.hardware.trial.deadline_ns.is_some() {
            self.reboot(BootReason::TrialStopped, 0, now_ns);
        }
    }

    /// Counts one of the host's accesses, and says whether the card answers it.
    fn answers(&mut self) -> bool {
        match &mut self.accesses_left {
            Some(0) => self.power_off(),
            Some(left) => *left -= 1,
            None => {}
        }
        self.hardware.phase != Phase::Off
    }

    pub(crate) fn read32(&mut self, offset: u32, now_ns: u64) -> u32 {
        match (self.answers(), &mut self.plugged) {
            (false, _) => u32::MAX,
            (true, None) => self.hardware.read_bar(offset, now_ns),
            (true, Some(plugged)) => {
                plugged.with(&self.hardware, now_ns, |model, shell| model.read32(offset, shell))
            }
        }
    }

    pub(crate) fn write32(&mut self, offset: u32, value: u32, now_ns: u64, fabric: &mut Fabric) {
        if !self.answers() {
            return;
        }
        let hardware = &mut self.hardware;
        if let Some(plugged) = &mut self.plugged {
            plugged.with(hardware, now_ns, |model, shell| model.write32(offset, value, shell));
            plugged.follow_addresses(hardware, fabric);
        } else if let Some(effect) = hardware.write_bar(offset, value, Writer::Host, now_ns) {
            self.take_effect(effect, now_ns, fabric);
        }
    }

    fn take_effect(&mut self, effect: Effect, now_ns: u64, fabric: &mut Fabric) {
        match effect {
            Effect::Reset => self.reset(now_ns),
            Effect::Reboot { slot } => self.reboot(BootReason::Requested, slot, now_ns),
            Effect::NewMac { old, new } => fabric.move_station(self.hardware.id, old, new),
            Effect::PowerCut => self.power_off(),
        }
    }

    pub(crate) fn receive(&mut self, frame: Vec<u8>, now_ns: u64, fabric: &mut Fabric) {
        match (self.hardware.phase, &mut self.plugged) {
            (Phase::Ready, Some(plugged)) => {
                plugged.with(&self.hardware, now_ns, |model, shell| model.receive(frame, shell));
            }
            (Phase::Ready, None) => self.hardware.receive_from_wire(frame, fabric),
            _ => fabric.buffers.recycle(frame),
        }
    }

    pub(crate) fn profile(&self) -> BTreeMap<u32, u64> {
        self.cpu.as_deref().map(Cpu::profile).unwrap_or_default()
    }

    /// When the card next has something to do. A time in the past means at once.
    pub(crate) fn next_event_ns(&self) -> Option<u64> {
        if let Some(plugged) = &self.plugged
            && self.hardware.phase != Phase::Off
        {
            return plugged.next_event_ns(&self.hardware);
        }
        if self.has_raised_alarm {
            return Some(0);
        }
        let Hardware { flash, trial, strikes, .. } = &self.hardware;
        [self.hardware.next_job_ns(), self.next_run_ns(), flash.done_ns(), trial.deadline_ns]
            .into_iter()
            .flatten()
            .chain(strikes.next_ns().filter(|_| self.plugged.is_none()))
            .min()
    }

    fn next_run_ns(&self) -> Option<u64> {
        match &self.runner {
            Runner::Nothing => None,
            Runner::NativeRom { due_ns } | Runner::Restart { due_ns } => Some(*due_ns),
            _ if self.hardware.engine.is_full() => None,
            Runner::Native(native) => native.next_poll_ns(&self.hardware),
            Runner::Processor(processor) => Some(processor.next_run_ns(&self.hardware)),
        }
    }

    /// Does what is due.
    pub(crate) fn step(&mut self, now_ns: u64, fabric: &mut Fabric) -> News {
        if let Some(plugged) = &mut self.plugged {
            return plugged.step(&mut self.hardware, now_ns, fabric);
        }
        let mut news = News::default();
        let is_due = |due_ns: Option<u64>| due_ns.is_some_and(|due_ns| due_ns <= now_ns);
        if is_due(self.hardware.flash.done_ns()) {
            self.hardware.flash.finish();
        }
        if is_due(self.hardware.trial.deadline_ns) {
            self.reboot(BootReason::TrialExpired, 0, now_ns);
        }
        self.suffer(now_ns);
        let is_sabotaged = self.hardware.host.iommu.refuses_next.get();
        if let Err(Refused(address)) = self.hardware.finish_due_jobs(now_ns, fabric, &mut news) {
            if is_sabotaged {
                self.hardware.strikes.note(CardFault::DmaFault, now_ns);
            } else {
                fabric.stats.stray_dma += 1;
            }
            let registers = &mut self.hardware.registers;
            registers.set(control::STATUS_OFFSET, STATUS::DMA_FAULT::SET.value);
            registers.set(control::FAULT_ADDRESS_LOW_OFFSET, address as u32);
            registers.set(control::FAULT_ADDRESS_HIGH_OFFSET, (address >> u32::BITS) as u32);
            self.stop(StopCause::DmaFault, now_ns);
        }
        self.suffer(now_ns);
        if is_due(self.next_run_ns()) {
            match self.run(now_ns, fabric) {
                Some(Request::Launch { slot, code_pages }) => {
                    self.launch(slot, code_pages, now_ns, fabric);
                }
                Some(Request::Stop(cause)) => self.stop(cause, now_ns),
                Some(Request::Bar(effect)) => self.take_effect(effect, now_ns, fabric),
                None => {}
            }
        }
        news.interrupted |= std::mem::take(&mut self.has_raised_alarm);
        news
    }

    fn run(&mut self, now_ns: u64, fabric: &mut Fabric) -> Option<Request> {
        match &mut self.runner {
            Runner::Nothing => {}
            Runner::Restart { .. } => self.start_program(now_ns, fabric),
            Runner::NativeRom { .. } => {
                self.cpu();
                let moment = Moment { now_ns, hardware: &mut self.hardware, fabric };
                return Some(native::boot(self.cpu.as_mut()?.ram_mut(), moment));
            }
            Runner::Native(native) => {
                native.poll(Moment { now_ns, hardware: &mut self.hardware, fabric });
            }
            Runner::Processor(processor) => {
                let moment = Moment { now_ns, hardware: &mut self.hardware, fabric };
                let (executed, request) = processor.run(self.cpu.as_mut()?, moment);
                if self.loaded != Loaded::Nothing {
                    self.instructions += u64::from(executed);
                }
                return request;
            }
        }
        None
    }
}
