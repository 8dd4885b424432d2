//! Another implementation of the card, such as its RTL, in the place of a simulated one.

use std::net::IpAddr;

use uenic_regs::{ipv6, port};

use crate::engine::News;
use crate::fabric::{Fabric, Port};
use crate::hardware::Hardware;

/// A card that a [`World`](crate::World) powers, clocks, and joins to a host and the fabric.
///
/// A call may take it a little ahead of [`Shell::now_ns`]. While it has no power, only
/// [`power_on`](Self::power_on) and [`power_off`](Self::power_off) are called.
pub trait Model: Send {
    /// Starts it with only its flash and its write-once storage as they were.
    fn power_on(&mut self, shell: &mut Shell<'_>);
    /// Cuts its power.
    fn power_off(&mut self);
    /// Reads a register of BAR 0.
    fn read32(&mut self, offset: u32, shell: &mut Shell<'_>) -> u32;
    /// Writes a register of BAR 0.
    fn write32(&mut self, offset: u32, value: u32, shell: &mut Shell<'_>);
    /// A function-level reset. DMA has stopped when this returns.
    fn reset(&mut self, shell: &mut Shell<'_>);
    /// Takes a frame from the wire, without its FCS.
    fn receive(&mut self, frame: Vec<u8>, shell: &mut Shell<'_>);
    /// When it next has something to do. A time in the past means at once.
    fn next_event_ns(&self) -> Option<u64>;
    /// Does what is due. It is also called when bus mastering has changed.
    fn step(&mut self, shell: &mut Shell<'_>);
    /// The MAC and IP addresses in its registers.
    fn addresses(&self) -> ([u8; 6], IpAddr);
}

/// The host and the wire, as a [`Model`] reaches them.
pub struct Shell<'a> {
    now_ns: u64,
    hardware: &'a Hardware,
    output: &'a mut Output,
}

/// What the world has yet to hear of.
#[derive(Default)]
struct Output {
    news: News,
    frames: Vec<Vec<u8>>,
}

impl Shell<'_> {
    /// The world's time.
    pub fn now_ns(&self) -> u64 {
        self.now_ns
    }

    /// Whether the card may start DMA and raise interrupts.
    pub fn is_bus_master(&self) -> bool {
        self.hardware.host.bus_master
    }

    /// How long a read and a write of host memory should take.
    pub fn dma_delays_ns(&self) -> (u64, u64) {
        (self.hardware.read_delay_ns, self.hardware.write_delay_ns)
    }

    /// Reads host memory. Returns whether the IOMMU allowed it.
    pub fn read(&mut self, iova: u64, bytes: &mut [u8]) -> bool {
        let mut read = Vec::new();
        let result = self.hardware.host.iommu.append(iova, bytes.len(), &mut read);
        result.map(|()| bytes.copy_from_slice(&read)).is_ok()
    }

    /// Writes host memory, the last word last. Returns whether the IOMMU allowed it.
    pub fn write(&mut self, iova: u64, bytes: &[u8]) -> bool {
        self.output.news.published = true;
        self.hardware.host.iommu.publish(iova, bytes).is_ok()
    }

    /// Raises an MSI-X vector.
    pub fn raise(&mut self, vector: u16) {
        self.output.news.interrupted |= self.hardware.host.raise(vector);
    }

    /// Puts a frame on the wire.
    pub fn send(&mut self, frame: Vec<u8>) {
        self.output.frames.push(frame);
    }
}

/// A model in a card's place. Of that card's [`Hardware`], it uses the host and the addresses.
pub(crate) struct Plugged {
    pub(crate) model: Box<dyn Model>,
    output: Output,
    was_bus_master: bool,
}

impl Plugged {
    pub(crate) fn new(model: Box<dyn Model>) -> Self {
        Self { model, output: Output::default(), was_bus_master: false }
    }

    pub(crate) fn with<R>(
        &mut self,
        hardware: &Hardware,
        now_ns: u64,
        act: impl FnOnce(&mut dyn Model, &mut Shell<'_>) -> R,
    ) -> R {
        self.was_bus_master = hardware.host.bus_master;
        act(&mut *self.model, &mut Shell { now_ns, hardware, output: &mut self.output })
    }

    /// Gives it the addresses that a simulated card is born with.
    pub(crate) fn power_on(&mut self, hardware: &Hardware, now_ns: u64) {
        use port::{IPV4_OFFSET, LINK_OFFSET, MAC_HIGH_OFFSET, MAC_LOW_OFFSET};
        self.with(hardware, now_ns, |model, shell| {
            model.power_on(shell);
            let ipv6 = (ipv6::ADDRESS_0_OFFSET..=ipv6::PREFIX_OFFSET).step_by(4);
            for offset in
                [MAC_LOW_OFFSET, MAC_HIGH_OFFSET, IPV4_OFFSET, LINK_OFFSET].into_iter().chain(ipv6)
            {
                model.write32(offset, hardware.registers.get(offset), shell);
            }
        });
    }

    pub(crate) fn next_event_ns(&self, hardware: &Hardware) -> Option<u64> {
        let has_output = self.output.news != News::default() || !self.output.frames.is_empty();
        let is_urgent = has_output || self.was_bus_master != hardware.host.bus_master;
        if is_urgent { Some(0) } else { self.model.next_event_ns() }
    }

    pub(crate) fn step(
        &mut self,
        hardware: &mut Hardware,
        now_ns: u64,
        fabric: &mut Fabric,
    ) -> News {
        self.with(hardware, now_ns, |model, shell| model.step(shell));
        self.follow_addresses(hardware, fabric);
        let id = hardware.id;
        self.output.frames.drain(..).for_each(|frame| fabric.send(now_ns, Port::Card(id), frame));
        std::mem::take(&mut self.output.news)
    }

    pub(crate) fn follow_addresses(&self, hardware: &mut Hardware, fabric: &mut Fabric) {
        let ((mac, ip), registers) = (self.model.addresses(), &mut hardware.registers);
        if mac != registers.mac() {
            fabric.move_station(hardware.id, registers.mac(), mac);
            let [a, b, low @ ..] = mac;
            registers.set(port::MAC_HIGH_OFFSET, u16::from_be_bytes([a, b]).into());
            registers.set(port::MAC_LOW_OFFSET, u32::from_be_bytes(low));
        }
        registers.set_ip(ip);
    }
}
