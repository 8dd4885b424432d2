//! Host memory behind an AXI4 port.
//!
//! Reads and writes each keep their order, but not with one another, and each touches memory as
//! late as AXI allows.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Outgoing, Stalls};
use crate::{Design, Port};

const BURST_INCR: u64 = 1;
const DECERR: u64 = 3;
const PAGE_BYTES: u64 = 4096;
/// The most bursts in each direction that are taken and not yet answered.
const MAX_BURSTS: usize = 32;

/// What the port reaches. An access that returns `false` gets an error response.
pub trait Memory {
    /// Fills `bytes`.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> bool;
    /// Stores `bytes`.
    fn write(&mut self, address: u64, bytes: &[u8]) -> bool;
}

/// One range of memory. Every other address is refused.
pub struct FlatMemory {
    /// The address of the first byte.
    pub base: u64,
    /// The contents.
    pub bytes: Vec<u8>,
}

impl FlatMemory {
    /// The bytes at an address, if they are all in range.
    pub fn at(&mut self, address: u64, len: usize) -> Option<&mut [u8]> {
        let start = usize::try_from(address.checked_sub(self.base)?).ok()?;
        self.bytes.get_mut(start..)?.get_mut(..len)
    }
}

impl Memory for FlatMemory {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> bool {
        self.at(address, bytes.len()).map(|held| bytes.copy_from_slice(held)).is_some()
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> bool {
        self.at(address, bytes.len()).map(|held| held.copy_from_slice(bytes)).is_some()
    }
}

struct Burst {
    address: u64,
    beat_bytes: u64,
    beats: usize,
    due_cycle: u64,
}

impl Burst {
    fn take(channel: &Outgoing, design: &Design, bus_bytes: usize, latency: u64) -> Self {
        let [address, len, size, kind] = [0, 1, 2, 3].map(|nth| channel.get(design, nth));
        let (name, beat_bytes) = (&channel.name, 1 << size);
        assert_eq!(kind, BURST_INCR, "{name}burst");
        assert!(beat_bytes <= bus_bytes as u64, "{name}size is wider than the bus");
        let end = (address & !(beat_bytes - 1)) % PAGE_BYTES + (len + 1) * beat_bytes;
        assert!(end <= PAGE_BYTES, "{name}: {} beats at {address:#x} cross 4 KiB", len + 1);
        Self { address, beat_bytes, beats: len as usize + 1, due_cycle: design.cycle() + latency }
    }

    /// Moves on by a beat. Returns the address of the bus's first lane, and the lanes in use.
    fn next_beat(&mut self, bus_bytes: usize) -> (u64, Range<usize>) {
        let first = self.address as usize % bus_bytes;
        let len = self.beat_bytes - self.address % self.beat_bytes;
        let base = self.address - first as u64;
        (self.address, self.beats) = (self.address.wrapping_add(len), self.beats - 1);
        (base, first..first + len as usize)
    }
}

struct WriteBeat {
    data: Vec<u8>,
    strobes: u64,
    is_last: bool,
}

/// The slave on a design's `m_axi_*` ports.
pub struct AxiMemory {
    /// On all five channels.
    pub stalls: Stalls,
    /// From a read's address to its first beat.
    pub read_latency_cycles: u64,
    /// From a write's last beat to its landing and its response.
    pub write_latency_cycles: u64,
    /// While this is set no burst touches memory or is answered.
    pub is_paused: bool,
    bus_bytes: usize,
    ar: Outgoing,
    aw: Outgoing,
    w: Outgoing,
    /// `valid`, `ready`, `data`, `resp` and `last`.
    r: [Port; 5],
    /// `valid`, `ready` and `resp`.
    b: [Port; 3],
    reads: VecDeque<Burst>,
    writes: VecDeque<Burst>,
    write_beats: VecDeque<WriteBeat>,
    /// When each burst that `write_beats` holds whole may land.
    write_due_cycles: VecDeque<u64>,
    offers_r: bool,
    offers_b: bool,
}

impl AxiMemory {
    /// Starts with a latency of a few cycles.
    pub fn new(design: &Design, stalls: Stalls) -> Self {
        let port = |name| design.port(&format!("m_axi_{name}"));
        let address = ["addr", "len", "size", "burst"];
        Self {
            stalls,
            read_latency_cycles: 4,
            write_latency_cycles: 4,
            is_paused: false,
            bus_bytes: design.bits(port("rdata")) / 8,
            ar: Outgoing::new(design, "m_axi_ar", &address),
            aw: Outgoing::new(design, "m_axi_aw", &address),
            w: Outgoing::new(design, "m_axi_w", &["data", "strb", "last"]),
            r: ["rvalid", "rready", "rdata", "rresp", "rlast"].map(port),
            b: ["bvalid", "bready", "bresp"].map(port),
            reads: VecDeque::new(),
            writes: VecDeque::new(),
            write_beats: VecDeque::new(),
            write_due_cycles: VecDeque::new(),
            offers_r: false,
            offers_b: false,
        }
    }

    /// How many read bursts have beats that have yet to touch memory.
    pub fn open_reads(&self) -> usize {
        self.reads.len()
    }

    /// How many write bursts have an address and have yet to land.
    pub fn open_writes(&self) -> usize {
        self.writes.len()
    }

    /// Whether every burst has been answered.
    pub fn is_idle(&self) -> bool {
        let is_empty = self.reads.is_empty() && self.writes.is_empty();
        is_empty && self.write_beats.is_empty() && !self.offers_r && !self.offers_b
    }

    /// Sets the design's inputs for this cycle.
    pub fn drive(&mut self, design: &mut Design, memory: &mut impl Memory) {
        self.ar.drive(design, self.reads.len() < MAX_BURSTS, &mut self.stalls);
        self.aw.drive(design, self.writes.len() < MAX_BURSTS, &mut self.stalls);
        self.w.drive(design, true, &mut self.stalls);
        let now = design.cycle();
        let read_is_due = self.reads.front().is_some_and(|burst| burst.due_cycle <= now);
        if read_is_due && !self.offers_r && !self.is_paused && self.stalls.allows() {
            self.read_beat(design, memory);
        }
        let write_is_due = self.write_due_cycles.front().is_some_and(|&due| due <= now);
        if write_is_due && !self.offers_b && !self.is_paused && self.stalls.allows() {
            self.land_burst(design, memory);
        }
        design.set(self.r[0], self.offers_r.into());
        design.set(self.b[0], self.offers_b.into());
    }

    /// Takes this cycle's transfers, once the design has settled.
    pub fn sample(&mut self, design: &Design) {
        if self.ar.sample(design) {
            let latency = self.read_latency_cycles;
            self.reads.push_back(Burst::take(&self.ar, design, self.bus_bytes, latency));
        }
        if self.aw.sample(design) {
            self.writes.push_back(Burst::take(&self.aw, design, self.bus_bytes, 0));
        }
        if self.w.sample(design) {
            let (strobes, is_last) = (self.w.get(design, 1), self.w.get(design, 2) != 0);
            let data = design.bytes(self.w.payload[0]).to_vec();
            self.write_beats.push_back(WriteBeat { data, strobes, is_last });
            if is_last {
                self.write_due_cycles.push_back(design.cycle() + self.write_latency_cycles);
            }
        }
        self.offers_r = self.offers_r && !design.is_high(self.r[1]);
        self.offers_b = self.offers_b && !design.is_high(self.b[1]);
    }

    fn read_beat(&mut self, design: &mut Design, memory: &mut impl Memory) {
        let burst = &mut self.reads[0];
        let (base, lanes) = burst.next_beat(self.bus_bytes);
        let mut data = vec![0; self.bus_bytes];
        self.stalls.scramble(&mut data);
        let is_ok = memory.read(base + lanes.start as u64, &mut data[lanes]);
        let [_, _, rdata, rresp, rlast] = self.r;
        design.set_bytes(rdata, &data);
        design.set(rresp, if is_ok { 0 } else { DECERR });
        design.set(rlast, (burst.beats == 0).into());
        if burst.beats == 0 {
            self.reads.pop_front();
        }
        self.offers_r = true;
    }

    fn land_burst(&mut self, design: &mut Design, memory: &mut impl Memory) {
        // Data may come before its address.
        let Some(mut burst) = self.writes.pop_front() else { return };
        self.write_due_cycles.pop_front();
        let mut is_ok = true;
        while burst.beats > 0 {
            let (base, lanes) = burst.next_beat(self.bus_bytes);
            let beat = self.write_beats.pop_front().expect("the burst is whole");
            assert_eq!(beat.is_last, burst.beats == 0, "m_axi_wlast disagrees with awlen");
            let is_enabled = |&lane: &usize| beat.strobes >> lane & 1 == 1;
            let enabled: Vec<_> = (0..self.bus_bytes).filter(is_enabled).collect();
            let is_inside = enabled.iter().all(|lane| lanes.contains(lane));
            assert!(is_inside, "m_axi_wstrb {:#x} is outside lanes {lanes:?}", beat.strobes);
            for run in enabled.chunk_by(|lane, next| lane + 1 == *next) {
                is_ok &= memory.write(base + run[0] as u64, &beat.data[run[0]..][..run.len()]);
            }
        }
        design.set(self.b[2], if is_ok { 0 } else { DECERR });
        self.offers_b = true;
    }
}
