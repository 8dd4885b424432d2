//! Cards, and the owner of each. Every process has a mapping of its own, with nothing mapped around it.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{env, fs};

use uenic_firmware::iface::admin::{self, AdminStatus, BODY_BYTES, Command, Reply, Request};
use uenic_firmware::iface::jobs::JobReport;
use uenic_firmware::iface::queue::{ENTRIES_OFFSET, phase_at};
use uenic_firmware::iface::{Counters, Doorbell};
use uenic_hwsim::{CardId, CardSpec, IndirectMemory, World};
use uenic_regs::control::{self, STATUS};
use uenic_regs::{admin as registers, doorbell};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::process::Process;

pub const MICROSECOND: u64 = 1_000;
pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;
pub const NEAR: CardId = CardId(0);
pub const FAR: CardId = CardId(1);
pub const THIRD: CardId = CardId(2);
pub const PARTITION: u16 = 0x42;

/// How often processes look at their completion queues.
const POLL_NS: u64 = 2 * MICROSECOND;

pub struct Memory {
    pub iova: u64,
    bytes: Mutex<Vec<u8>>,
}

impl Memory {
    pub fn get<T: FromBytes>(&self, offset: usize) -> T {
        T::read_from_prefix(&self.bytes.lock().unwrap()[offset..]).unwrap().0
    }

    pub fn put(&self, offset: usize, value: &(impl IntoBytes + Immutable + ?Sized)) {
        value.write_to_prefix(&mut self.bytes.lock().unwrap()[offset..]).unwrap();
    }

    pub fn copy(&self, offset: usize, len: usize) -> Vec<u8> {
        self.bytes.lock().unwrap()[offset..][..len].to_vec()
    }
}

impl IndirectMemory for Memory {
    fn read(&self, iova: u64, into: &mut [u8]) -> bool {
        let bytes = self.bytes.lock().unwrap();
        into.copy_from_slice(&bytes[(iova - self.iova) as usize..][..into.len()]);
        true
    }

    fn write(&self, iova: u64, bytes: &[u8]) -> bool {
        self.put((iova - self.iova) as usize, bytes);
        true
    }
}

/// What runs on the cards.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Build {
    Native,
    /// The RISC-V image, in this many KiB.
    Image(u32),
    /// That on `NEAR` only, which then never waits for a slow receiver.
    NearImage(u32),
}

struct Owner {
    block: Arc<Memory>,
    commands: u32,
}

pub struct Rig {
    pub world: World,
    pub processes: Vec<Process>,
    owners: Vec<Owner>,
    mappings: u64,
}

pub fn octets(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

impl Rig {
    /// Three cards, each with jobs 1 and 2.
    pub fn new(build: Build) -> Self {
        let mut spec = CardSpec::default();
        if let Build::Image(kib) | Build::NearImage(kib) = build {
            let folder = env::var_os("UENIC_FIRMWARE_DIR").expect("UENIC_FIRMWARE_DIR is unset");
            let image = fs::read(PathBuf::from(folder).join("uenic.img")).unwrap();
            spec = spec.with_memory(kib << 10).unwrap().with_firmware(&image).unwrap();
        }
        let other = if let Build::Image(_) = build { spec.clone() } else { CardSpec::default() };
        let world = World::with_cards(1, &[spec, other.clone(), other]);
        let mut rig = Self { world, processes: Vec::new(), owners: Vec::new(), mappings: 0 };
        for card in [NEAR, FAR, THIRD] {
            rig.start(card);
            rig.set_job(card, 1, u32::MAX);
            rig.set_job(card, 2, u32::MAX);
        }
        rig
    }

    fn start(&mut self, card: CardId) {
        while !STATUS::READY.is_set(self.world.read32(card, control::STATUS_OFFSET)) {
            assert!(self.world.now_ns() < 10 * SECOND, "the firmware did not start");
            self.world.run_until(self.world.now_ns() + MILLISECOND);
        }
        let block = self.map(card, admin::BLOCK_BYTES);
        self.world.set_bus_master(card, true);
        self.world.write32(card, registers::ADDRESS_LOW_OFFSET, block.iova as u32);
        self.world.write32(card, registers::ADDRESS_HIGH_OFFSET, (block.iova >> 32) as u32);
        self.owners.push(Owner { block, commands: 0 });
        let configure = admin::Configure {
            seed: (card.0 as u64).into(),
            unreachable_after_ns: (10 * SECOND).into(),
            unresponsive_after_ns: (60 * SECOND).into(),
            payload_mtu: 4096.into(),
            ..FromZeros::new_zeroed()
        };
        self.run(card, &configure);
    }

    pub fn map(&mut self, card: CardId, len: usize) -> Arc<Memory> {
        self.mappings += 1;
        let memory = Arc::new(Memory { iova: self.mappings << 36, bytes: vec![0; len].into() });
        self.world.map_indirect(card, memory.iova, len, memory.clone()).unwrap();
        memory
    }

    pub fn ring(&mut self, card: CardId, bell: Doorbell) {
        self.world.write32(card, doorbell::RING_OFFSET, bell.number().into());
    }

    /// Returns at the very moment when the reply lands.
    pub fn ask<C: Command>(
        &mut self,
        card: CardId,
        command: &C,
    ) -> Result<[u8; BODY_BYTES], AdminStatus> {
        let owner = &mut self.owners[card.0];
        let (block, index) = (owner.block.clone(), owner.commands);
        let slot = (index % (1 << admin::DEPTH_LOG2)) as usize;
        let mut request = Request { opcode: C::OPCODE as u8, ..FromZeros::new_zeroed() };
        command.write_to_prefix(&mut request.body).unwrap();
        owner.commands += 1;
        block.put(ENTRIES_OFFSET + slot * size_of::<Request>(), &request);
        block.put(0, &owner.commands.to_le());
        self.ring(card, Doorbell::Admin);
        let deadline_ns = self.world.now_ns() + SECOND;
        loop {
            let reply: Reply = block.get(admin::REPLIES_OFFSET + slot * size_of::<Reply>());
            if reply.phase == phase_at(index, admin::DEPTH_LOG2).into() {
                return match AdminStatus::from_code(reply.status).unwrap() {
                    AdminStatus::Ok => Ok(reply.body),
                    refusal => Err(refusal),
                };
            }
            self.world.step(deadline_ns).expect("the card did not answer");
        }
    }

    #[track_caller]
    pub fn run<C: Command>(&mut self, card: CardId, command: &C) {
        assert_eq!(self.ask(card, command).err(), None, "{:?}", C::OPCODE);
    }

    pub fn set_job(&mut self, card: CardId, job: u32, contexts: u32) {
        let (job, contexts, partition) = (job.into(), contexts.into(), PARTITION.into());
        self.run(card, &admin::SetJob { job, contexts, partition, reserved: 0.into() });
    }

    pub fn report(&mut self, card: CardId, job: u32) -> JobReport {
        let body = self.ask(card, &admin::QueryJob { job: job.into() }).unwrap();
        JobReport::read_from_prefix(&body).unwrap().0
    }

    pub fn limits(&mut self, card: CardId) -> admin::Limits {
        admin::Limits::read_from_prefix(&self.ask(card, &admin::QueryDevice {}).unwrap()).unwrap().0
    }

    pub fn counters(&mut self, card: CardId) -> Counters {
        self.run(card, &admin::ReadCounters {});
        self.owners[card.0].block.get(admin::COUNTERS_OFFSET)
    }

    /// Lets time pass while the processes do their work, and checks that every card survives it.
    pub fn pass(&mut self, duration_ns: u64) {
        let end_ns = self.world.now_ns() + duration_ns;
        while self.world.now_ns() < end_ns {
            for process in &mut self.processes {
                process.poll(&mut self.world);
            }
            let next_ns = self.world.next_event_ns().unwrap_or(end_ns).max(self.world.now_ns());
            self.world.run_until(end_ns.min(next_ns + POLL_NS));
        }
        for card in [NEAR, FAR, THIRD] {
            let status = self.world.read32(card, control::STATUS_OFFSET);
            let has_failed = STATUS::DMA_FAULT.is_set(status) || STATUS::STOPPED.is_set(status);
            assert!(!has_failed, "{card:?} has status {status:#x}");
        }
    }

    /// The Gb/s that each of these processes gets from its streams in the next while.
    pub fn rates<const N: usize>(&mut self, processes: [usize; N], duration_ns: u64) -> [f64; N] {
        let before = processes.map(|process| self.processes[process].streamed_bytes);
        self.pass(duration_ns);
        std::array::from_fn(|nth| {
            let bytes = self.processes[processes[nth]].streamed_bytes - before[nth];
            8.0 * bytes as f64 / duration_ns as f64
        })
    }
}
