//! The tests take the firmware's place, and call the datapath themselves.

mod booting;
mod directory;
mod dma;
mod ipv6;
mod network;
mod ordering;
mod processor;
mod program;
mod registers;
mod released;
mod storage;

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};
use rustix::event::EventfdFlags;
use uenic_firmware::Datapath;
use uenic_firmware::datapath::{Egress, HEAD_BYTES, HostSpan};
use uenic_firmware::wire::net::{Datagram, ETHERNET_BYTES, Hop, Mac, udp_payload_offset};
use uenic_firmware::wire::{TRAILER_BYTES, UDP_PORT};
use uenic_regs::LocalRegisterCopy;
use uenic_regs::control::{self, STATUS};

use crate::card::Runner;
use crate::datapath::Moment;
use crate::iommu::Iommu;
use crate::{CardId, CardSpec, World};

/// Over IPv4.
const UDP_PAYLOAD_OFFSET: usize = udp_payload_offset(false);
const A: CardId = CardId(0);
const B: CardId = CardId(1);
const C: CardId = CardId(2);
/// Where every card sees the bench's memory.
const BASE: u64 = 0x7_0000_0000;
const MEMORY_BYTES: usize = 1 << 16;
const PLAIN: Egress = Egress { seal: false, loop_back: false, domain: 0 };
const SEALED: Egress = Egress { seal: true, ..PLAIN };
/// Long enough for any frame to cross the fabric.
const SETTLE_NS: u64 = 1_000_000;

struct Bench {
    world: World,
    memory: Arc<MmapRaw>,
    /// The host's own view of `memory`, also at `BASE`.
    host: Iommu,
}

impl Bench {
    fn new() -> Self {
        Self::with_seed(1)
    }

    fn with_seed(seed: u64) -> Self {
        let mut bench = Self::with_cards(seed, CardSpec::default());
        bench.world.change(A, |card, _, _| card.runner = Runner::Nothing);
        bench
    }

    /// Card A is made to `spec`, and keeps its firmware.
    fn with_cards(seed: u64, spec: CardSpec) -> Self {
        let specs = [spec, CardSpec::default(), CardSpec::default()];
        let memory = Arc::new(MmapRaw::from(MmapMut::map_anon(MEMORY_BYTES).unwrap()));
        let (mut world, mut host) = (World::with_cards(seed, &specs), Iommu::default());
        host.map(BASE, memory.clone(), 0, MEMORY_BYTES, true).unwrap();
        for card in [B, C] {
            world.change(card, |card, _, _| card.runner = Runner::Nothing);
        }
        for card in [A, B, C] {
            world.map(card, BASE, memory.clone(), 0, MEMORY_BYTES, true).unwrap();
            world.set_bus_master(card, true);
        }
        Self { world, memory, host }
    }

    fn on<R>(&mut self, card: CardId, act: impl FnOnce(&mut Moment<'_>) -> R) -> R {
        self.world.change(card, |card, now_ns, fabric| {
            act(&mut Moment { now_ns, hardware: &mut card.hardware, fabric })
        })
    }

    fn run_for(&mut self, duration_ns: u64) {
        self.world.run_until(self.world.now_ns() + duration_ns);
    }

    /// Returns the time at which `is_done` first holds.
    fn time_of(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) -> u64 {
        let limit_ns = self.world.now_ns() + SETTLE_NS;
        while !is_done(self) {
            self.world.step(limit_ns).expect("it never happened");
        }
        self.world.now_ns()
    }

    fn peek(&self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.host.append(address, len, &mut bytes).unwrap();
        bytes
    }

    fn poke(&self, address: u64, bytes: &[u8]) {
        self.host.write(address, bytes).unwrap();
    }

    fn status(&mut self, card: CardId) -> LocalRegisterCopy<u32, STATUS::Register> {
        LocalRegisterCopy::new(self.world.read32(card, control::STATUS_OFFSET))
    }

    fn bind(&mut self, card: CardId, vector: u16) -> OwnedFd {
        let eventfd = rustix::event::eventfd(0, EventfdFlags::NONBLOCK).unwrap();
        self.world.set_vector(card, vector, Some(eventfd.try_clone().unwrap()));
        eventfd
    }

    fn mac(&mut self, card: CardId) -> Mac {
        self.on(card, |datapath| datapath.port().mac)
    }

    /// The headers of a UDP frame whose payload, before the trailer, has `payload_bytes`.
    fn udp_head(
        &mut self,
        from: CardId,
        to: CardId,
        entropy: u16,
        payload_bytes: usize,
    ) -> Vec<u8> {
        let datagram = Datagram {
            source: SocketAddr::new(self.world.ip(from), entropy),
            destination: SocketAddr::new(self.world.ip(to), UDP_PORT),
            payload_bytes: (payload_bytes + TRAILER_BYTES) as u16,
            traffic_class: 0,
        };
        let mut head = vec![0; datagram.payload_offset()];
        datagram.emit(&Hop { source: self.mac(from), destination: self.mac(to) }, &mut head);
        head
    }

    /// Puts a frame in the card's receive buffer, `payload` following the Ethernet address.
    fn deliver(&mut self, card: CardId, payload: &[u8]) {
        let mut frame = [&self.mac(card)[..], payload].concat();
        frame.resize(frame.len().max(ETHERNET_BYTES), 0);
        self.world.inject(&frame);
        self.run_for(SETTLE_NS);
    }

    /// Empties the card's receive buffer. Returns the start of each frame, and its CRC verdict.
    fn drain(&mut self, card: CardId) -> Vec<(Vec<u8>, bool)> {
        let (mut frames, mut head) = (Vec::new(), [0; HEAD_BYTES]);
        while let Some(frame) = self.on(card, |datapath| datapath.peek_frame(&mut head)) {
            frames.push((head[..frame.len_bytes.min(HEAD_BYTES)].to_vec(), frame.crc_ok));
            self.on(card, |datapath| datapath.release_frame());
            self.run_for(0);
        }
        frames
    }
}

fn stop_cause(world: &mut World) -> u32 {
    control::STOP::CAUSE.read(world.read32(A, control::STOP_OFFSET))
}

fn span(address: u64, len_bytes: usize) -> HostSpan {
    HostSpan { address, len_bytes: len_bytes as u32 }
}

/// Whether the eventfd has been signalled since this was last asked.
fn has_fired(eventfd: &OwnedFd) -> bool {
    rustix::io::read(eventfd, &mut [0; 8]).is_ok()
}
