//! The card on a board: its clock, its flash chip, and a model on each of its ports.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use oorandom::Rand64;

use super::profile::Profiler;
use crate::bus::{AxiLiteMaster, AxiMemory, Memory, Outgoing, SpiFlash, Stalls};
use crate::bus::{StreamSink, StreamSource};
use crate::{Design, Port, Snapshot};

/// The period of the card's clock.
pub const CYCLE_NS: u64 = 4;
/// `idle` counts once it has lasted this long, as the alarm takes a cycle to show.
const SETTLING_CYCLES: u64 = 3;

/// What the board is plugged into.
pub(super) trait Host: Memory {
    fn raise(&mut self, vector: u16);
    fn send(&mut self, frame: Vec<u8>);
}

/// No host and no wire.
pub(super) struct Unplugged;

impl Memory for Unplugged {
    fn read(&mut self, _address: u64, _bytes: &mut [u8]) -> bool {
        false
    }

    fn write(&mut self, _address: u64, _bytes: &[u8]) -> bool {
        false
    }
}

impl Host for Unplugged {
    fn raise(&mut self, _vector: u16) {}

    fn send(&mut self, _frame: Vec<u8>) {}
}

/// All that a loss of power empties.
pub(super) struct Ports {
    pub(super) bar: AxiLiteMaster,
    pub(super) memory: AxiMemory,
    pub(super) source: StreamSource,
    pub(super) sink: StreamSink,
    msix: Outgoing,
    msix_stalls: Stalls,
}

impl Ports {
    fn new(design: &Design, seed: u64, stall_percent: u32) -> Self {
        let mut seeds = Rand64::new(seed.into());
        let mut stalls = || Stalls::new(seeds.rand_u64(), stall_percent);
        Self {
            bar: AxiLiteMaster::new(design, stalls()),
            memory: AxiMemory::new(design, stalls()),
            source: StreamSource::new(design, stalls()),
            sink: StreamSink::new(design, stalls()),
            msix: Outgoing::new(design, "msix_", &["vector"]),
            msix_stalls: stalls(),
        }
    }

    fn are_idle(&self) -> bool {
        self.bar.is_idle() && self.memory.is_idle() && self.source.is_idle() && self.sink.is_idle()
    }
}

pub(super) struct Board {
    pub(super) design: Design,
    pub(super) chip: SpiFlash,
    pub(super) ports: Ports,
    pub(super) profiler: Option<Profiler>,
    pub(super) refuses_dma: bool,
    /// Its clock stands still, but for the host's writes.
    pub(super) is_held: bool,
    /// When the next cycle starts, by the world's clock.
    pub(super) now_ns: u64,
    seed: u64,
    stall_percent: u32,
    idle_cycles: u64,
    idle: Port,
    resetting: Port,
    asleep: Port,
    skip_ns: Port,
    overdue_ns: Port,
    bus_master: Port,
    /// The registers `MAC_HIGH`, `MAC_LOW` and `IPV4`.
    addresses: [Port; 3],
    ipv6_address: [Port; 4],
}

impl Board {
    pub(super) fn new(mut design: Design, flash: Vec<u8>, seed: u64, stall_percent: u32) -> Self {
        let link_mbps = design.bits(design.port("s_axis_rx_tdata")) as u64 * 1000 / CYCLE_NS;
        design.set(design.port("link_up"), 1);
        design.set(design.port("link_mbps"), link_mbps);
        let register = |name: &str| design.port(&format!("uenic_card.bar.registers.{name}_value"));
        Self {
            chip: SpiFlash::new(&design, flash),
            ports: Ports::new(&design, seed, stall_percent),
            profiler: None,
            refuses_dma: false,
            is_held: false,
            now_ns: 0,
            seed,
            stall_percent,
            idle_cycles: 0,
            idle: design.port("idle"),
            resetting: design.port("resetting"),
            asleep: design.port("uenic_card.asleep"),
            skip_ns: design.port("skip_ns"),
            overdue_ns: design.port("uenic_card.system.overdue_ns"),
            bus_master: design.port("bus_master"),
            addresses: ["port_mac_high", "port_mac_low", "port_ipv4"].map(register),
            ipv6_address: [0, 1, 2, 3].map(|word| register(&format!("ipv6_address_{word}"))),
            design,
        }
    }

    pub(super) fn load_rom(&mut self, binary: &[u8]) {
        let rom = self.design.port("uenic_card.core.rom.words");
        let (mut bytes, rom_bytes) = (binary.to_vec(), self.design.bits(rom) / 8);
        assert!(bytes.len() <= rom_bytes, "the ROM holds {rom_bytes} bytes, not {}", bytes.len());
        bytes.resize(rom_bytes, 0);
        self.design.set_bytes(rom, &bytes);
    }

    /// Starts afresh, or from where `snapshot` was taken.
    pub(super) fn power_on(&mut self, snapshot: Option<&Snapshot>) {
        self.ports = Ports::new(&self.design, self.seed, self.stall_percent);
        self.chip.cut_power();
        self.design.omit_from_record(true);
        self.idle_cycles = 0;
        match snapshot {
            Some(snapshot) => self.design.restore(snapshot),
            None => self.design.reset(),
        }
    }

    pub(super) fn set_bus_master(&mut self, is_enabled: bool) {
        if self.design.is_high(self.bus_master) != is_enabled {
            self.design.set(self.bus_master, is_enabled.into());
            self.idle_cycles = 0;
        }
    }

    pub(super) fn cycle(&mut self, host: &mut impl Host) {
        let Self { design, ports, .. } = self;
        self.chip.drive(design);
        ports.bar.drive(design);
        match self.refuses_dma {
            true => ports.memory.drive(design, &mut Unplugged),
            false => ports.memory.drive(design, host),
        }
        ports.source.drive(design);
        ports.sink.drive(design);
        ports.msix.drive(design, true, &mut ports.msix_stalls);
        design.settle();
        ports.bar.sample(design);
        ports.memory.sample(design);
        ports.sink.sample(design);
        ports.sink.frames.drain(..).for_each(|frame| host.send(frame));
        if ports.msix.sample(design) {
            host.raise(ports.msix.get(design, 0) as u16);
        }
        if let Some(profiler) = &mut self.profiler {
            profiler.sample(design);
        }
        // Recorded, a start of the firmware would take longer than a driver waits.
        if design.is_high(self.resetting) || design.is_high(self.asleep) {
            design.omit_from_record(design.is_high(self.resetting));
        }
        let is_idle = design.is_high(self.idle) && ports.are_idle();
        self.idle_cycles = if is_idle { self.idle_cycles + 1 } else { 0 };
        design.tick();
        self.now_ns += CYCLE_NS;
    }

    pub(super) fn is_idle(&self) -> bool {
        self.idle_cycles >= SETTLING_CYCLES && self.ports.are_idle()
    }

    /// How long an idle card can go without a cycle: until its alarm, or what `skip_ns` can make up.
    fn rest_ns(&self) -> u64 {
        let until_alarm_ns = (self.design.get(self.overdue_ns) as u32).wrapping_neg();
        u64::from(until_alarm_ns).min((1 << self.design.bits(self.skip_ns)) - 1)
    }

    pub(super) fn next_cycle_ns(&self) -> u64 {
        self.now_ns + if self.is_idle() { self.rest_ns() } else { 0 }
    }

    /// If the card is idle, passes the time up to `now_ns` in one cycle.
    pub(super) fn catch_up(&mut self, now_ns: u64, host: &mut impl Host) {
        if self.is_held {
            self.now_ns = self.now_ns.max(now_ns);
        } else if self.is_idle() && self.now_ns <= now_ns {
            let skip_ns = (now_ns - self.now_ns).min(self.rest_ns());
            self.design.set(self.skip_ns, skip_ns);
            self.cycle(host);
            self.design.set(self.skip_ns, 0);
            (self.now_ns, self.idle_cycles) = (self.now_ns + skip_ns, 0);
        }
    }

    pub(super) fn finish_access(&mut self, host: &mut impl Host) {
        while !self.ports.bar.is_idle() {
            self.cycle(host);
        }
    }

    pub(super) fn addresses(&self) -> ([u8; 6], IpAddr) {
        let [high, low, ip] = self.addresses.map(|register| self.design.get(register));
        let [_, _, mac @ ..] = (high << u32::BITS | low).to_be_bytes();
        let join = |bits, &word| bits << u32::BITS | u128::from(self.design.get(word));
        match self.ipv6_address.iter().fold(0, join) {
            0 => (mac, Ipv4Addr::from_bits(ip as u32).into()),
            bits => (mac, Ipv6Addr::from_bits(bits).into()),
        }
    }
}
