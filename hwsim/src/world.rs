//! The cards and their fabric, in virtual time.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use memmap2::MmapRaw;
use oorandom::Rand64;
use uenic_firmware::trace;

use crate::card::Card;
use crate::directory::Directory;
use crate::fabric::{Fabric, Port};
use crate::model::{Model, Plugged};
use crate::{
    CardId, CardSpec, FLASH_BYTES, FabricStats, Faults, FaultsError, FlashOperations, MapError,
    News, Otp, Packet, PacketKind, PowerCut, RecordError,
};

/// Times and delays stop here, after 146 years, so that no sum of them overflows.
pub(crate) const END_OF_TIME_NS: u64 = 1 << 62;

/// Cards on one fabric. Nothing happens until it is stepped, and the same calls with the same seed
/// give the same run.
///
/// Every method that takes a [`CardId`] panics if there is no such card.
pub struct World {
    now_ns: u64,
    cards: Vec<Card>,
    pub(crate) fabric: Fabric,
    /// The cards that have something to do, by when.
    agenda: BTreeSet<(u64, CardId)>,
    /// Each card's place in `agenda`.
    planned_ns: Vec<Option<u64>>,
    seeds: Rand64,
    /// Where the only card is kept between processes.
    pub(crate) directory: Option<Directory>,
}

impl World {
    /// Powers on `cards` cards that run the native firmware.
    pub fn new(seed: u64, cards: usize) -> Self {
        Self::with_cards(seed, &vec![CardSpec::default(); cards])
    }

    /// Powers on a card for each of `specs`, with its bus mastering off. Card k is
    /// 192.0.2.(k+1)/24, or 2001:db8::(k+1)/64; with more than 254, the IPv4 addresses count on and
    /// the subnet is wider.
    pub fn with_cards(seed: u64, specs: &[CardSpec]) -> Self {
        let mut world = Self::unpowered(seed, specs);
        (0..specs.len()).map(CardId).for_each(|card| world.revive(card));
        world
    }

    pub(crate) fn unpowered(seed: u64, specs: &[CardSpec]) -> Self {
        let cards = specs.len();
        let new_card = |(index, spec)| Card::new(CardId(index), cards, spec, seed);
        let mut seeds = Rand64::new(seed.into());
        Self {
            now_ns: 0,
            cards: specs.iter().enumerate().map(new_card).collect(),
            fabric: Fabric::new(seeds.rand_u64(), cards),
            agenda: BTreeSet::new(),
            planned_ns: vec![None; cards],
            seeds,
            directory: None,
        }
    }

    /// The time since the world was made.
    pub fn now_ns(&self) -> u64 {
        self.now_ns
    }

    /// When something next happens, if nobody touches a card before then.
    pub fn next_event_ns(&self) -> Option<u64> {
        let card_ns = self.agenda.first().map(|&(due_ns, _)| due_ns);
        [self.fabric.next_event_ns(), card_ns].into_iter().flatten().min()
    }

    /// Handles the next event, if it is due by `until_ns`. Otherwise moves the time there and
    /// returns `None`.
    pub fn step(&mut self, until_ns: u64) -> Option<News> {
        let until_ns = until_ns.clamp(self.now_ns, END_OF_TIME_NS);
        let Some(due_ns) = self.next_event_ns().filter(|&due_ns| due_ns <= until_ns) else {
            self.now_ns = until_ns;
            return None;
        };
        self.now_ns = self.now_ns.max(due_ns);
        if self.fabric.next_event_ns() == Some(due_ns) {
            if let Some((card, frame)) = self.fabric.step() {
                self.change(card, |card, now_ns, fabric| card.receive(frame, now_ns, fabric));
            }
            return Some(News::default());
        }
        let &(_, card) = self.agenda.first()?;
        Some(self.change(card, Card::step))
    }

    /// Handles every event up to `until_ns`.
    pub fn run_until(&mut self, until_ns: u64) {
        while self.step(until_ns).is_some() {}
    }

    /// Moves the time on with no event handled. Those that it passes are handled late.
    pub(crate) fn skip_to(&mut self, time_ns: u64) {
        self.now_ns = time_ns.clamp(self.now_ns, END_OF_TIME_NS);
    }

    /// Every change to a card goes through here, so that the agenda is never out of date.
    pub(crate) fn change<R>(
        &mut self,
        id: CardId,
        change: impl FnOnce(&mut Card, u64, &mut Fabric) -> R,
    ) -> R {
        let card = &mut self.cards[id.0];
        let result = change(card, self.now_ns, &mut self.fabric);
        if let Some(directory) = &mut self.directory {
            directory.follow(card, self.now_ns);
        }
        let next_ns = card.next_event_ns().map(|due_ns| due_ns.max(self.now_ns));
        let planned_ns = std::mem::replace(&mut self.planned_ns[id.0], next_ns);
        if planned_ns != next_ns {
            if let Some(planned_ns) = planned_ns {
                self.agenda.remove(&(planned_ns, id));
            }
            self.agenda.extend(next_ns.map(|next_ns| (next_ns, id)));
        }
        result
    }
}

/// What a host does to its card.
impl World {
    /// Reads a register of BAR 0. An offset that names none reads as zero.
    pub fn read32(&mut self, card: CardId, offset: u32) -> u32 {
        self.change(card, |card, now_ns, _| card.read32(offset, now_ns))
    }

    /// Writes a register of BAR 0. An offset that names none is ignored.
    pub fn write32(&mut self, card: CardId, offset: u32, value: u32) {
        self.change(card, |card, now_ns, fabric| card.write32(offset, value, now_ns, fabric));
    }

    /// A function-level reset. DMA stops at once. Mappings, vectors and bus mastering are the
    /// host's, and stay as they are.
    pub fn reset(&mut self, card: CardId) {
        self.change(card, |card, now_ns, _| card.reset(now_ns));
    }

    /// While bus mastering is off, the card's DMA and interrupts wait.
    pub fn set_bus_master(&mut self, card: CardId, enabled: bool) {
        self.change(card, |card, _, _| card.hardware.host.bus_master = enabled);
    }

    /// Lets the card reach `len` bytes of `memory`, from `offset` on, at `iova`. If `writable`,
    /// the memory must itself be mapped for writing.
    pub fn map(
        &mut self,
        card: CardId,
        iova: u64,
        memory: Arc<MmapRaw>,
        offset: usize,
        len: usize,
        writable: bool,
    ) -> Result<(), MapError> {
        self.cards[card.0].hardware.host.iommu.map(iova, memory, offset, len, writable)
    }

    /// Has `memory` serve the card's accesses to `len` bytes at `iova`.
    pub fn map_indirect(
        &mut self,
        card: CardId,
        iova: u64,
        len: usize,
        memory: Arc<dyn crate::IndirectMemory>,
    ) -> Result<(), MapError> {
        self.cards[card.0].hardware.host.iommu.map_indirect(iova, len, memory)
    }

    /// Removes, whole, every mapping that has a byte in the range. There need not be any.
    pub fn unmap(&mut self, card: CardId, iova: u64, len: u64) {
        self.cards[card.0].hardware.host.iommu.unmap(iova, len);
    }

    /// Binds an MSI-X vector to an eventfd, or unbinds it. A vector that the card lacks is ignored.
    pub fn set_vector(&mut self, card: CardId, vector: u16, eventfd: Option<OwnedFd>) {
        self.cards[card.0].hardware.host.set_vector(vector, eventfd);
    }
}

/// What a test does behind the cards' backs.
impl World {
    /// The address in the card's register, or the last one there if it has no power.
    pub fn ip(&self, card: CardId) -> IpAddr {
        self.cards[card.0].hardware.registers.port().ip.into()
    }

    /// A number for a host to seed its own choices with. It follows from the world's seed.
    pub fn next_seed(&mut self) -> u64 {
        self.seeds.rand_u64()
    }

    /// Cuts the card's power: it is silent, does no DMA, and its registers read as all ones. A
    /// flash operation under way is torn.
    pub fn kill(&mut self, card: CardId) {
        self.change(card, |card, _, _| card.power_off());
    }

    /// Powers the card on afresh, with only its flash and its write-once storage as they were.
    pub fn revive(&mut self, card: CardId) {
        self.change(card, Card::power_on);
    }

    /// Puts `model` in the card's place, and powers it on. It keeps its own flash, write-once
    /// storage and core, which the world's methods for those do not reach.
    pub fn replace_card(&mut self, card: CardId, model: Box<dyn Model>) {
        self.kill(card);
        self.cards[card.0].plugged = Some(Plugged::new(model));
        self.revive(card);
    }

    /// Sets how long the card's later reads and writes of host memory take; at least 1 ns each.
    pub fn set_dma_delay(&mut self, card: CardId, read_ns: u64, write_ns: u64) {
        self.change(card, |card, _, _| {
            card.hardware.read_delay_ns = read_ns.clamp(1, END_OF_TIME_NS);
            card.hardware.write_delay_ns = write_ns.clamp(1, END_OF_TIME_NS);
        });
    }

    /// Sets the chance of each fault from now on.
    pub fn set_faults(&mut self, faults: Faults) -> Result<(), FaultsError> {
        self.fabric.injector.set_faults(faults)
    }

    /// Silently drops each IP packet that is longer than `mtu`, if there is one.
    pub fn set_path_mtu(&mut self, mtu: Option<u16>) {
        self.fabric.injector.path_mtu = mtu;
    }

    /// Drops the `n`th packet of a kind from now on, counting from 1.
    pub fn drop_nth(&mut self, kind: PacketKind, n: u64) {
        self.fabric.injector.drop_nth(kind, n);
    }

    /// Shows `filter` every packet, and drops those it picks. It replaces the former filter.
    pub fn drop_if(&mut self, filter: impl FnMut(&Packet<'_>) -> bool + Send + 'static) {
        self.fabric.injector.filter = Some(Box::new(filter));
    }

    /// Puts a frame on the fabric. It meets no faults and no scripted drops.
    pub fn inject(&mut self, frame: &[u8]) {
        self.send_copy(Port::Probe, frame);
    }

    pub(crate) fn send_copy(&mut self, from: Port, frame: &[u8]) {
        let frame = self.fabric.buffers.copy_of(frame);
        self.fabric.send(self.now_ns, from, frame);
    }

    /// What the fabric has done so far.
    pub fn stats(&self) -> FabricStats {
        self.fabric.stats
    }

    /// Writes every frame from now on to `sink` as pcap, before any fault.
    pub fn capture(&mut self, sink: impl Write + Send + 'static) -> Result<(), RecordError> {
        self.fabric.recorder.start_capture(Box::new(sink))
    }

    /// Writes a line to `sink` for each step in a packet's life from now on.
    pub fn trace(&mut self, sink: impl Write + Send + 'static) {
        self.fabric.recorder.start_trace(Box::new(sink));
    }

    /// Adds to the trace an event from a transport that runs on the card's host.
    pub fn trace_event(&mut self, card: CardId, event: trace::Event) {
        self.fabric.recorder.event(self.now_ns, card, event);
    }

    /// Flushes and closes the capture and the trace, and reports the first write that failed.
    pub fn finish(&mut self) -> Result<(), RecordError> {
        self.fabric.recorder.finish()
    }
}

/// What a test does with a card's flash, write-once storage and core.
impl World {
    /// All that the card's flash holds.
    pub fn flash(&self, card: CardId) -> Vec<u8> {
        self.cards[card.0].hardware.flash.cells.to_vec()
    }

    /// Replaces bytes of the flash, protected or not. Panics if they go past its end.
    pub fn overwrite_flash(&mut self, card: CardId, offset: usize, bytes: &[u8]) {
        let fits = offset.checked_add(bytes.len()).is_some_and(|end| end <= FLASH_BYTES);
        assert!(fits, "{} bytes at {offset} go past the end of the flash", bytes.len());
        self.change(card, |card, _, _| card.hardware.flash.cells.overwrite(offset, bytes));
    }

    /// The card's write-once storage.
    pub fn otp(&self, card: CardId) -> Otp {
        self.cards[card.0].hardware.otp
    }

    /// Replaces the write-once storage, which no card could.
    pub fn overwrite_otp(&mut self, card: CardId, words: Otp) {
        self.change(card, |card, _, _| card.hardware.otp = words);
    }

    /// What the card's flash has been asked to do so far.
    pub fn flash_operations(&self, card: CardId) -> FlashOperations {
        self.cards[card.0].hardware.flash.operations
    }

    /// Cuts the power at the card's `n`th flash program or erase from now on, counting from 1.
    pub fn cut_power_at(&mut self, card: CardId, n: u64, cut: PowerCut) {
        self.cards[card.0].hardware.flash.cut = Some((n, cut));
    }

    /// Lets the card answer `accesses` more register reads and writes, and cuts its power at the next.
    pub fn vanish_after(&mut self, card: CardId, accesses: u64) {
        self.cards[card.0].accesses_left = Some(accesses);
    }

    /// How many instructions the card's images have executed. The boot ROM's are not counted.
    pub fn firmware_instructions(&self, card: CardId) -> u64 {
        self.cards[card.0].instructions
    }

    /// Starts counting, from zero, how often the card executes each instruction of its image.
    pub fn start_profile(&mut self, card: CardId) {
        self.cards[card.0].cpu().start_profile();
    }

    /// The counts since [`start_profile`](Self::start_profile), by address.
    pub fn profile(&self, card: CardId) -> BTreeMap<u32, u64> {
        self.cards[card.0].profile()
    }
}
