//! The cards and their fabric, in virtual time.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use memmap2::MmapRaw;
use oorandom::Rand64;
use uenic_firmware::trace;

use crate::card::Card;
use crate::fabric::{Fabric, Port};
use crate::{
    CardId, FabricStats, Faults, FaultsError, MapError, News, Packet, PacketKind, RecordError,
};

/// Times and delays stop here, after 146 years, so that no sum of them overflows.
const END_OF_TIME_NS: u64 = 1 << 62;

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
}

impl World {
    /// Powers on `cards` cards. Card k is 192.0.2.(k+1)/24, and its bus mastering is off.
    pub fn new(seed: u64, cards: usize) -> Self {
        let mut seeds = Rand64::new(seed.into());
        let mut world = Self {
            now_ns: 0,
            cards: (0..cards).map(CardId).map(Card::new).collect(),
            fabric: Fabric::new(seeds.rand_u64(), cards),
            agenda: BTreeSet::new(),
            planned_ns: vec![None; cards],
            seeds,
        };
        (0..cards).map(CardId).for_each(|card| world.revive(card));
        world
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
        self.now_ns = due_ns;
        if self.fabric.next_event_ns() == Some(due_ns) {
            if let Some((card, frame)) = self.fabric.step() {
                self.change(card, |card, _, fabric| card.receive(frame, fabric));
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

    /// Every change to a card goes through here, so that the agenda is never out of date.
    pub(crate) fn change<R>(
        &mut self,
        id: CardId,
        change: impl FnOnce(&mut Card, u64, &mut Fabric) -> R,
    ) -> R {
        let card = &mut self.cards[id.0];
        let result = change(card, self.now_ns, &mut self.fabric);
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
    pub fn read32(&self, card: CardId, offset: u32) -> u32 {
        self.cards[card.0].read32(offset)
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
    pub fn ip(&self, card: CardId) -> Ipv4Addr {
        self.cards[card.0].hardware.registers.port().ip
    }

    /// A number for a host to seed its own choices with. It follows from the world's seed.
    pub fn next_seed(&mut self) -> u64 {
        self.seeds.rand_u64()
    }

    /// Cuts the card's power: it is silent, does no DMA, and its registers read as all ones.
    pub fn kill(&mut self, card: CardId) {
        self.change(card, |card, _, _| card.power_off());
    }

    /// Powers the card on afresh, with its first addresses and no counts.
    pub fn revive(&mut self, card: CardId) {
        self.change(card, Card::power_on);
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
