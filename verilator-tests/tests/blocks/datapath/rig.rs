//! The datapath between its bus models, and the commands that firmware would give it.

use tock_registers::fields::FieldValue;
use uenic_regs::local::datapath::*;
use uenic_regs::local::{fetched, head};
use uenic_verilator_tests::bus::{AxiMemory, Outgoing, Stalls, StreamSink, StreamSource};
use uenic_verilator_tests::{Design, Port};

use super::host::{Host, PAGE_BYTES};
use crate::Named;
use crate::dice::Dice;

pub const RX_BUFFER_BYTES: usize = 32768;
pub const MTU: usize = 9000;
pub const LONGEST_FRAME: usize = MTU + 14;
pub const MAX_HEAD_BYTES: usize = 254;
pub const VECTORS: usize = 16;
/// Nothing that is going to happen takes longer.
const PATIENCE_CYCLES: u64 = 200_000;

pub type Flags = FieldValue<u32, TRANSMIT::Register>;
pub const PLAIN: Flags = TRANSMIT::SEAL::CLEAR;

/// A received frame, as the core sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seen {
    pub len: usize,
    pub head: Vec<u8>,
    pub is_sealed: bool,
    pub is_ipv6: bool,
    pub is_mirrored: bool,
}

impl Seen {
    pub fn of(frame: &[u8], is_mirrored: bool) -> Self {
        let head = frame[..frame.len().min(MAX_HEAD_BYTES)].to_vec();
        let is_sealed = uenic_firmware::hosted::frame_is_sealed(frame);
        let is_ipv6 = is_sealed && crate::frames::is_ipv6(frame);
        Self { len: frame.len(), head, is_sealed, is_ipv6, is_mirrored }
    }
}

pub struct Rig {
    pub design: Design,
    pub dice: Dice,
    pub host: Host,
    pub axi: AxiMemory,
    pub source: StreamSource,
    pub sink: StreamSink,
    pub beat_bytes: usize,
    /// Each vector, with its cycle.
    pub interrupts: Vec<(usize, u64)>,
    /// The cycle in which each frame in `sink` ended.
    pub sent_cycles: Vec<u64>,
    pub dma_faults: Vec<u64>,
    pub faults: u64,
    pub overruns: u64,
    pub discards: u64,
    msix: Outgoing,
    stalls: Stalls,
    /// `valid`, `write`, `address`, `wdata`, `ready` and `rdata`.
    core: [Port; 6],
    /// `fault`, `overrun`, `discard`, `dma_fault` and `idle`.
    watched: [Port; 5],
}

impl Rig {
    pub fn new(bits: usize, stall_percent: u32) -> Self {
        let mut design = Design::new(&format!("datapath{bits}"));
        let mut dice = Dice::new(bits as u64 + u64::from(stall_percent));
        ["bus_master", "accept_frames", "link_up"].iter().for_each(|name| design.drive(name, true));
        design.drive("mtu", MTU as u64);
        design.reset();
        let core = ["valid", "write", "address", "wdata", "ready", "rdata"];
        let mut rig = Self {
            axi: AxiMemory::new(&design, dice.stalls(stall_percent)),
            source: StreamSource::new(&design, dice.stalls(stall_percent)),
            sink: StreamSink::new(&design, dice.stalls(stall_percent)),
            msix: Outgoing::new(&design, "msix_", &["vector"]),
            stalls: dice.stalls(stall_percent),
            core: core.map(|name| design.port(&format!("core_{name}"))),
            watched: ["fault", "overrun", "discard", "dma_fault", "idle"].map(|it| design.port(it)),
            host: Host::default(),
            beat_bytes: bits / 8,
            interrupts: Vec::new(),
            sent_cycles: Vec::new(),
            dma_faults: Vec::new(),
            faults: 0,
            overruns: 0,
            discards: 0,
            design,
            dice,
        };
        rig.flush();
        rig
    }

    /// One cycle. Returns the data of an access by the core that it ended.
    pub fn step(&mut self) -> Option<u32> {
        let (design, now) = (&mut self.design, self.host.now);
        self.axi.drive(design, &mut self.host);
        self.source.drive(design);
        self.sink.drive(design);
        self.msix.drive(design, true, &mut self.stalls);
        design.settle();

        let frames = self.sink.frames.len();
        self.axi.sample(design);
        self.sink.sample(design);
        self.sent_cycles.extend((self.sink.frames.len() > frames).then_some(now));
        if self.msix.sample(design) {
            self.interrupts.push((self.msix.get(design, 0) as usize, now));
        }
        let [fault, overrun, discard, dma_fault, _] = self.watched.map(|port| design.get(port));
        self.faults += fault;
        self.overruns += overrun;
        self.discards += discard;
        self.dma_faults.extend((dma_fault != 0).then(|| design.read("dma_fault_address")));
        let [valid, _, _, _, ready, rdata] = self.core.map(|port| design.get(port));
        design.tick();
        self.host.now += 1;
        (valid & ready != 0).then_some(rdata as u32)
    }

    pub fn run(&mut self, cycles: usize) {
        (0..cycles).for_each(|_| _ = self.step());
    }

    #[track_caller]
    pub fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let deadline = self.host.now + PATIENCE_CYCLES;
        while !is_done(self) {
            assert!(self.host.now < deadline, "the datapath hangs");
            self.step();
        }
    }

    /// Until the datapath says that it is idle, so every test also checks that claim.
    #[track_caller]
    pub fn finish(&mut self) {
        self.run(2);
        self.run_until(|rig| rig.source.is_idle() && rig.design.is_high(rig.watched[4]));
        assert!(self.axi.is_idle() && self.sink.is_idle());
    }

    pub fn flush(&mut self) {
        self.design.drive("flush", true);
        self.step();
        self.run_until(|rig| rig.design.is("flushed"));
        assert!(self.axi.is_idle(), "flushed with a burst under way");
        self.design.drive("flush", false);
        self.run(3);
    }

    #[track_caller]
    fn access(&mut self, address: u32, value: Option<u32>) -> u32 {
        while !self.stalls.allows() {
            self.step();
        }
        let [valid, write, word, wdata, ..] = self.core;
        self.design.set(valid, 1);
        self.design.set(write, value.is_some().into());
        self.design.set(word, ((address - head::ADDRESS) / 4).into());
        self.design.set(wdata, value.unwrap_or(0).into());
        let data = (0..PATIENCE_CYCLES).find_map(|_| self.step()).expect("the core hangs");
        self.design.set(valid, 0);
        data
    }

    #[track_caller]
    pub fn store(&mut self, address: u32, value: u32) {
        self.access(address, Some(value));
    }

    #[track_caller]
    pub fn load(&mut self, address: u32) -> u32 {
        self.access(address, None)
    }

    pub fn has_event(&self, event: impl Into<u32>) -> bool {
        self.design.read("events") as u32 & event.into() != 0
    }

    /// Puts bytes in host memory, at a random multiple of `alignment`, often near a page's end.
    pub fn lend(&mut self, bytes: Vec<u8>, alignment: usize, is_writable: bool) -> u64 {
        let to_page_end = (PAGE_BYTES - self.host.free_address() % PAGE_BYTES) as usize;
        let gap_bytes = match self.dice.chance(30) {
            true => to_page_end - self.dice.within(0..=bytes.len().min(to_page_end)),
            false => self.dice.within(0..=127),
        };
        self.host.add(gap_bytes - gap_bytes % alignment, bytes, is_writable)
    }

    pub fn aim(&mut self, address: u64) {
        self.store(ADDRESS_LOW_ADDRESS, address as u32);
        self.store(ADDRESS_HIGH_ADDRESS, (address >> 32) as u32);
    }

    /// Stores a head, and returns how many bytes at its end are to be trimmed.
    pub fn store_head(&mut self, head: &[u8]) -> u32 {
        let padded = [&self.dice.bytes(2), head, &self.dice.bytes(3)].concat();
        let words = if head.is_empty() { &[] } else { padded.as_chunks().0 };
        words.iter().for_each(|&word| self.store(HEAD_ADDRESS, u32::from_be_bytes(word)));
        (4 * words.len()).saturating_sub(2 + head.len()) as u32
    }

    /// Sends a frame, of which `head_bytes` come from the core. One to be sealed already has the
    /// trailer, which the datapath is not given. Returns where its payload is, if it has any.
    pub fn transmit(&mut self, frame: &[u8], head_bytes: usize, flags: Flags) -> Option<u64> {
        let content = &frame[..frame.len() - 4 * flags.read(TRANSMIT::SEAL) as usize];
        let (head, payload) = content.split_at(head_bytes.min(content.len()));
        let trim = self.store_head(head);
        let address = (!payload.is_empty()).then(|| self.lend(payload.to_vec(), 1, false));
        address.inspect(|&address| self.aim(address));
        let sizes = TRANSMIT::BYTES.val(payload.len() as u32) + TRANSMIT::TRIM.val(trim);
        self.store(TRANSMIT_ADDRESS, (flags + sizes).value);
        address
    }

    /// A size of head that a payload may follow.
    pub fn any_head_bytes(&mut self, flags: Flags) -> usize {
        let fewest_words = if flags.read(TRANSMIT::SEAL) == 1 { 11 } else { 0 };
        (4 * self.dice.size(fewest_words..=64)).saturating_sub(2)
    }

    pub fn publish(&mut self, bytes: &[u8]) -> u64 {
        let address = self.lend(bytes.iter().map(|byte| !byte).collect(), 1, true);
        self.aim(address);
        let trim = bytes.len().next_multiple_of(4) - bytes.len();
        if trim > 0 {
            self.store(DATA_TRIM_ADDRESS, trim as u32);
        }
        let bytes = [bytes, &self.dice.bytes(trim)].concat();
        let (&last, words) = bytes.as_chunks().0.split_last().unwrap();
        words.iter().for_each(|&word| self.store(DATA_ADDRESS, u32::from_le_bytes(word)));
        self.store(PUBLISH_ADDRESS, u32::from_le_bytes(last));
        address
    }

    pub fn fetch(&mut self, bytes: &[u8]) -> u64 {
        let address = self.lend(
            bytes.to_vec(),
            if bytes.len() + 3 > fetched::BYTES as usize { 4 } else { 1 },
            false,
        );
        self.aim(address);
        self.store(FETCH_ADDRESS, bytes.len() as u32);
        address
    }

    /// Waits for the oldest fetch, and takes it. The last word is read first, as it came last.
    pub fn take_fetched(&mut self, len: usize) -> Vec<u8> {
        self.run_until(|rig| rig.has_event(uenic_regs::local::system::EVENTS::FETCHED::SET));
        let addresses = (fetched::ADDRESS..=u32::MAX).step_by(4).take(len.div_ceil(4));
        let addresses: Vec<_> = addresses.collect();
        let words: Vec<_> = addresses.iter().rev().map(|&address| self.load(address)).collect();
        self.store(FETCH_TAKEN_ADDRESS, 0);
        words.into_iter().rev().flat_map(u32::to_le_bytes).take(len).collect()
    }

    pub fn peek(&mut self) -> Option<Seen> {
        let frame = Some(self.load(FRAME_ADDRESS)).filter(|&frame| frame != 0)?;
        let len = FRAME::BYTES.read(frame) as usize;
        let head_bytes = len.min(MAX_HEAD_BYTES);
        let addresses = (head::ADDRESS..).step_by(4).take((head_bytes + 2).div_ceil(4));
        let words = addresses.flat_map(|address| self.load(address).to_be_bytes());
        let head = words.collect::<Vec<_>>()[2..][..head_bytes].to_vec();
        let (is_sealed, is_mirrored) = (FRAME::SEALED.is_set(frame), FRAME::MIRRORED.is_set(frame));
        Some(Seen { len, head, is_sealed, is_ipv6: FRAME::IPV6.is_set(frame), is_mirrored })
    }

    #[track_caller]
    pub fn wait_for_frame(&mut self) {
        self.run_until(|rig| rig.load(FRAME_ADDRESS) != 0);
    }

    pub fn place(&mut self, offset: usize, len: usize) -> u64 {
        let old = self.dice.bytes(len);
        let address = self.lend(old, 1, true);
        self.place_at(address, offset, len);
        address
    }

    pub fn place_at(&mut self, address: u64, offset: usize, len: usize) {
        self.aim(address);
        let part = PLACE::OFFSET.val(offset as u32) + PLACE::BYTES.val(len as u32);
        self.store(PLACE_ADDRESS, part.value);
    }

    pub fn release(&mut self) {
        self.store(RELEASE_ADDRESS, 0);
    }

    /// Takes the oldest frame, and checks all of it.
    #[track_caller]
    pub fn expect(&mut self, frame: &[u8], is_mirrored: bool) {
        self.wait_for_frame();
        assert_eq!(self.peek(), Some(Seen::of(frame, is_mirrored)));
        let address = self.place(0, frame.len());
        self.release();
        self.run_until(|rig| rig.host.buffer(address).bytes == frame);
    }

    #[track_caller]
    pub fn expect_no_frame(&mut self) {
        self.finish();
        assert_eq!(self.peek(), None);
    }

    /// A frame each way, a fetch and a publish all work, and nothing older turns up.
    pub fn expect_health(&mut self) {
        self.expect_no_frame();
        self.sink.frames.clear();
        let (faults, bytes) = (self.faults, self.dice.bytes(300));
        self.transmit(&bytes, 14, PLAIN);
        self.source.send(bytes.clone());
        self.expect(&bytes, false);
        let address = self.publish(&bytes[..12]);
        self.fetch(&bytes);
        assert_eq!(self.take_fetched(bytes.len()), bytes);
        self.finish();
        assert_eq!(self.host.buffer(address).bytes, bytes[..12]);
        assert_eq!((self.sink.frames.pop_front(), self.faults), (Some(bytes), faults));
    }
}
