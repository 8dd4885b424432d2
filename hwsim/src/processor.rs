//! The core at work: its clock, its sleep, its watchdog, and the memory map of `local.rdl`.
//!
//! It runs in short slices, ahead of the world. Each command is stamped with the core's own time,
//! so a slice delays only what the core sees of the world, and by less than its length.

use uenic_cpu::{Cpu, Flow, Peripherals};
use uenic_firmware::iface::retained::CRASH_OFFSET;
use uenic_regs::keys;
use uenic_regs::local::launch::{self, LAUNCH, STAGED_WORD};
use uenic_regs::local::system::{self, EVENTS, SLEEP, STOP, WATCHDOG};
use uenic_regs::local::{bar, datapath, fetched, head, retained};

use crate::bar::{Effect, NS_PER_MS, Writer, word_in};
use crate::card::StopCause;
use crate::commands::{self, Commands, Impossible};
use crate::datapath::Moment;
use crate::hardware::Hardware;
use crate::registers::field;

/// What each instruction costs: one cycle at 250 MHz.
pub const INSTRUCTION_NS: u64 = 4;
const SLICE_INSTRUCTIONS: u64 = 128;
pub(crate) const WATCHDOG_NS: u64 = 10 * NS_PER_MS;
/// From a fault or the watchdog to the stop, for the program to record its crash.
pub(crate) const GRACE_NS: u64 = NS_PER_MS;

/// What the core needs the rest of the card to do.
pub(crate) enum Request {
    Launch { slot: u32, code_pages: u32 },
    Stop(StopCause),
    Bar(Effect),
}

pub(crate) struct Processor {
    is_rom: bool,
    /// When its next instruction can start.
    time_ns: u64,
    /// How long it has run, sleeps and stalls aside.
    running_ns: u64,
    /// The `running_ns` at which the watchdog fires or, once `doom` is set, the card stops.
    limit_ns: u64,
    doom: Option<StopCause>,
    alarm: u32,
    sleep: Option<Sleep>,
    commands: Commands,
}

#[derive(Clone, Copy)]
struct Sleep {
    events: u32,
    until_ns: u64,
}

impl Processor {
    pub(crate) fn for_rom(now_ns: u64) -> Self {
        Self { is_rom: true, limit_ns: u64::MAX, ..Self::for_program(now_ns) }
    }

    pub(crate) fn for_program(now_ns: u64) -> Self {
        Self {
            is_rom: false,
            time_ns: now_ns,
            running_ns: 0,
            limit_ns: WATCHDOG_NS,
            doom: None,
            alarm: 0,
            sleep: None,
            commands: Commands::default(),
        }
    }

    pub(crate) fn next_run_ns(&self, hardware: &Hardware) -> u64 {
        let Some(Sleep { events, until_ns }) = self.sleep else { return self.time_ns };
        let wake_ns = if hardware.events(self.time_ns) & events != 0 {
            self.time_ns
        } else if field(events, EVENTS::ROOM) != 0 && !hardware.engine.is_busy() {
            hardware.transmit_room_ns()
        } else {
            until_ns
        };
        wake_ns.min(until_ns).max(self.time_ns)
    }

    /// Runs one slice, and returns how many instructions that was.
    pub(crate) fn run(&mut self, cpu: &mut Cpu, moment: Moment<'_>) -> (u32, Option<Request>) {
        (self.time_ns, self.sleep) = (moment.now_ns, None);
        let budget = SLICE_INSTRUCTIONS.min((self.limit_ns - self.running_ns) / INSTRUCTION_NS);
        let mut slice = Slice { processor: self, moment, request: None };
        let executed = cpu.run(budget as u32, &mut slice);
        let mut request = slice.request;
        self.time_ns += u64::from(executed) * INSTRUCTION_NS;
        self.running_ns += u64::from(executed) * INSTRUCTION_NS;
        if self.running_ns >= self.limit_ns {
            match self.doom {
                Some(cause) => request = Some(Request::Stop(cause)),
                None => self.condemn(StopCause::Watchdog, self.running_ns),
            }
        }
        if self.doom.is_some() {
            cpu.interrupt();
            // Or a program that ignores the interrupt could put off its end for long.
            self.sleep = None;
        }
        (executed, request)
    }

    fn condemn(&mut self, cause: StopCause, running_ns: u64) {
        (self.doom, self.limit_ns) = (Some(cause), running_ns + GRACE_NS);
    }
}

impl Hardware {
    /// All of `EVENTS` but the alarm.
    fn events(&self, now_ns: u64) -> u32 {
        let engine = &self.engine;
        let has_room = now_ns >= self.transmit_room_ns() && !engine.is_busy();
        (EVENTS::FRAME.val((engine.oldest_frame().is_some() && !engine.is_busy()).into())
            + EVENTS::FETCHED.val((!engine.fetched.is_empty()).into())
            + EVENTS::DOORBELL.val(self.doorbells.peek().is_some().into())
            + EVENTS::ROOM.val(has_room.into()))
        .value
    }
}

/// The card as the core sees it during one slice.
struct Slice<'a> {
    processor: &'a mut Processor,
    moment: Moment<'a>,
    request: Option<Request>,
}

impl Slice<'_> {
    fn advance(&mut self, executed: u32) {
        self.moment.now_ns = self.processor.time_ns + u64::from(executed) * INSTRUCTION_NS;
    }

    fn running_ns(&self) -> u64 {
        self.processor.running_ns + (self.moment.now_ns - self.processor.time_ns)
    }

    fn uptime_ns(&self) -> u64 {
        self.moment.now_ns - self.moment.hardware.powered_ns
    }

    /// Zero once the alarm has come.
    fn until_alarm_ns(&self) -> u64 {
        let since_ns = (self.uptime_ns() as u32).wrapping_sub(self.processor.alarm) as i32;
        since_ns.min(0).unsigned_abs().into()
    }

    fn fault(&mut self) -> Flow {
        if self.processor.doom.is_some() {
            return Flow::Continue;
        }
        self.processor.condemn(StopCause::Fault, self.running_ns());
        Flow::Pause
    }

    fn ask(&mut self, request: Request) -> Flow {
        self.request = Some(request);
        Flow::Pause
    }

    fn read(&self, address: u32) -> Option<u32> {
        let Moment { now_ns, ref hardware, .. } = self.moment;
        Some(match address {
            system::EVENTS_ADDRESS => {
                let alarm = EVENTS::ALARM.val((self.until_alarm_ns() == 0).into());
                alarm.modify(hardware.events(now_ns))
            }
            system::TIME_LOW_ADDRESS => self.uptime_ns() as u32,
            system::TIME_HIGH_ADDRESS => (self.uptime_ns() >> u32::BITS) as u32,
            datapath::FRAME_ADDRESS => commands::frame(hardware),
            datapath::DOORBELL_ADDRESS => commands::doorbell(hardware),
            _ => match Region::of(address)? {
                Region::Head(word) => commands::head_word(hardware, word),
                Region::Fetched(word) => commands::fetched_word(hardware, word),
                Region::Retained(word) => hardware.retained[word],
                Region::Bar(offset) => hardware.read_bar(offset, now_ns),
                Region::Launch | Region::System | Region::Datapath => 0,
            },
        })
    }

    fn write_launch(&mut self, address: u32, value: u32) -> Flow {
        let trial = &mut self.moment.hardware.trial;
        match address {
            launch::TRIAL_ADDRESS => trial.length_ms = value,
            launch::STAGED_VALUE_ADDRESS => trial.staged_bits = value,
            launch::STAGED_WORD_ADDRESS => trial.staged_word = field(value, STAGED_WORD::WORD),
            launch::LAUNCH_ADDRESS if field(value, LAUNCH::SLOT) != 0 => {
                let (slot, pages) = (field(value, LAUNCH::SLOT), field(value, LAUNCH::CODE_PAGES));
                return self.ask(Request::Launch { slot, code_pages: pages });
            }
            _ => {}
        }
        Flow::Continue
    }

    fn write_system(&mut self, address: u32, value: u32) -> Flow {
        let is_watched = !self.processor.is_rom && self.processor.doom.is_none();
        match address {
            system::SLEEP_ADDRESS => {
                let until_ns = self.moment.now_ns + self.until_alarm_ns();
                self.processor.sleep =
                    Some(Sleep { events: field(value, SLEEP::EVENTS), until_ns });
                return Flow::Pause;
            }
            system::ALARM_ADDRESS => self.processor.alarm = value,
            system::WATCHDOG_ADDRESS
                if is_watched && field(value, WATCHDOG::KEY) == keys::WATCHDOG =>
            {
                self.processor.limit_ns = self.running_ns() + WATCHDOG_NS;
            }
            system::READY_ADDRESS => self.moment.hardware.set_ready(value),
            system::STOP_ADDRESS if field(value, STOP::REQUEST) != 0 => {
                return self.ask(Request::Stop(self.processor.doom.unwrap_or(StopCause::Asked)));
            }
            _ => {}
        }
        Flow::Continue
    }
}

impl Peripherals for Slice<'_> {
    fn load(&mut self, address: u32, executed: u32) -> (u32, Flow) {
        self.advance(executed);
        self.read(address).map_or_else(|| (0, self.fault()), |word| (word, Flow::Continue))
    }

    fn store(&mut self, address: u32, value: u32, mask: u32, executed: u32) -> Flow {
        self.advance(executed);
        let is_rom = self.processor.is_rom;
        match Region::of(address) {
            None => self.fault(),
            Some(Region::Retained(word)) if is_rom || word >= CRASH_OFFSET / 4 => {
                let word = &mut self.moment.hardware.retained[word];
                *word = *word & !mask | value;
                Flow::Continue
            }
            Some(_) if mask != u32::MAX => Flow::Continue,
            Some(Region::Datapath) => {
                match self.processor.commands.write(address, value, &mut self.moment) {
                    Err(Impossible) => self.fault(),
                    Ok(()) if self.moment.hardware.engine.is_full() => Flow::Pause,
                    Ok(()) => Flow::Continue,
                }
            }
            Some(Region::System) => self.write_system(address, value),
            Some(Region::Launch) if is_rom => self.write_launch(address, value),
            Some(Region::Bar(offset)) if is_rom => {
                let Moment { now_ns, ref mut hardware, .. } = self.moment;
                let effect = hardware.write_bar(offset, value, Writer::Rom, now_ns);
                effect.map_or(Flow::Continue, |effect| self.ask(Request::Bar(effect)))
            }
            Some(_) => Flow::Continue,
        }
    }

    fn stray_fetch(&mut self, executed: u32) -> Flow {
        self.advance(executed);
        self.fault()
    }
}

enum Region {
    Bar(u32),
    Retained(usize),
    Head(usize),
    Fetched(usize),
    Launch,
    System,
    Datapath,
}

impl Region {
    fn of(address: u32) -> Option<Self> {
        let word = |start, len_bytes| word_in(address, start, len_bytes);
        match address {
            datapath::ADDRESS_LOW_ADDRESS..=datapath::DATA_TRIM_ADDRESS => Some(Self::Datapath),
            system::EVENTS_ADDRESS..=system::STOP_ADDRESS => Some(Self::System),
            launch::TRIAL_ADDRESS..=launch::LAUNCH_ADDRESS => Some(Self::Launch),
            _ => (word(head::ADDRESS, head::BYTES).map(Self::Head))
                .or_else(|| word(fetched::ADDRESS, fetched::BYTES).map(Self::Fetched))
                .or_else(|| word(retained::ADDRESS, retained::BYTES).map(Self::Retained))
                .or_else(|| {
                    word(bar::ADDRESS, bar::BYTES).map(|_| Self::Bar(address - bar::ADDRESS))
                }),
        }
    }
}
