//! A simulated card as the driver sees it: a PCIe function and a clock.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use memmap2::{MmapMut, MmapRaw};
use rustix::event::EventfdFlags;
use uenic_hwsim::{CardId, World};
use uenic_regs::Bus;

use super::Fabric;
use super::fabric::{Claim, Mode};
use crate::dma::Foreign;
use crate::memory::memfd::SharedPages;
use crate::nic::clock::{Clock, HostTask, Tracer, WallClock};
use crate::pci::Function;
use crate::pci::loans::Loans;
use crate::{Error, Result};

/// Fewer than the card has. Queues can share them, and each costs two file descriptors, of which
/// many tests in parallel would run out.
const VECTORS: u16 = 4;
/// Above 4 GiB, so that an address cut to 32 bits faults.
const FIRST_IOVA: u64 = 1 << 32;
/// Left unmapped after each allocation, so that an overrun faults.
const GUARD_BYTES: u64 = 1 << 20;

pub(super) struct SimFunction {
    claim: Claim,
    vectors: Vec<OwnedFd>,
    /// Addresses are never used twice, so an access to freed memory faults.
    next_iova: AtomicU64,
    loans: Arc<Loans>,
    clock: Arc<CardClock>,
}

impl SimFunction {
    pub(super) fn open(claim: Claim) -> Result<Self> {
        let clock = Arc::new(CardClock {
            fabric: claim.fabric.clone(),
            card: claim.card,
            wall: WallClock::shared(),
        });
        let (next_iova, loans) = (FIRST_IOVA.into(), Arc::default());
        let mut function = Self { claim, vectors: Vec::new(), next_iova, loans, clock };
        let (start, len_bytes) = (Loans::IOVAS.start, Loans::SPAN_BYTES as usize);
        function
            .with(|world, card| world.map_indirect(card, start, len_bytes, function.loans.clone()))
            .map_err(io::Error::other)
            .map_err(Error::os("map the application's memory for the card"))?;
        for vector in 0..VECTORS {
            let (ours, theirs) =
                eventfd_pair().map_err(Error::os("make an interrupt's eventfd"))?;
            function.vectors.push(ours);
            function.with(|world, card| world.set_vector(card, vector, Some(theirs)));
        }
        function.with(|world, card| world.set_bus_master(card, true));
        Ok(function)
    }

    fn map(&self, memory: &Arc<MmapRaw>) -> Result<u64> {
        let len_bytes = memory.len();
        let iova = self.next_iova.fetch_add(len_bytes as u64 + GUARD_BYTES, Ordering::Relaxed);
        self.with(|world, card| world.map(card, iova, Arc::clone(memory), 0, len_bytes, true))
            .map_err(io::Error::other)
            .map_err(Error::os(format!("map {len_bytes} bytes for the card")))?;
        Ok(iova)
    }

    fn with<R>(&self, act: impl FnOnce(&mut World, CardId) -> R) -> R {
        self.claim.fabric.with(|world| act(world, self.claim.card))
    }
}

fn eventfd_pair() -> io::Result<(OwnedFd, OwnedFd)> {
    let eventfd = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
    Ok((eventfd.try_clone()?, eventfd))
}

impl Bus for SimFunction {
    fn read32(&self, offset: u32) -> u32 {
        self.with(|world, card| world.read32(card, offset))
    }

    fn write32(&self, offset: u32, value: u32) {
        self.with(|world, card| world.write32(card, offset, value));
        if let Mode::Stepped(stepped) = self.claim.fabric.mode() {
            stepped.note_activity();
        }
    }
}

impl Function for SimFunction {
    fn allocate(&self, len_bytes: usize) -> Result<(Arc<MmapRaw>, u64)> {
        let memory = MmapMut::map_anon(len_bytes)
            .map_err(Error::os(format!("allocate {len_bytes} bytes for the card")))?;
        let memory = Arc::new(MmapRaw::from(memory));
        self.map(&memory).map(|iova| (memory, iova))
    }

    fn share(&self, pages: &SharedPages) -> Result<u64> {
        self.map(&pages.memory)
    }

    fn unmap(&self, iova: u64, len_bytes: usize) -> Result<()> {
        self.with(|world, card| world.unmap(card, iova, len_bytes as u64));
        Ok(())
    }

    fn lend(&self, memory: Foreign) -> Result<u64> {
        self.loans.lend(memory)
    }

    fn take_back(&self, iova: u64, _len_bytes: usize) -> Result<()> {
        self.loans.take_back(iova);
        Ok(())
    }

    fn vectors(&self) -> &[OwnedFd] {
        &self.vectors
    }

    fn stop_dma(&self) {
        self.with(|world, card| world.set_bus_master(card, false));
    }

    fn clock(&self) -> Arc<dyn Clock> {
        self.clock.clone()
    }

    fn seed(&self) -> u64 {
        self.with(|world, _| world.next_seed())
    }
}

impl Drop for SimFunction {
    /// Does what the kernel does when a VFIO device is closed.
    fn drop(&mut self) {
        self.with(|world, card| {
            world.set_bus_master(card, false);
            world.reset(card);
            world.unmap(card, 0, u64::MAX);
            (0..VECTORS).for_each(|vector| world.set_vector(card, vector, None));
        });
    }
}

struct CardClock {
    fabric: Fabric,
    card: CardId,
    /// For a live fabric.
    wall: Arc<dyn Clock>,
}

impl Clock for CardClock {
    fn now(&self) -> Duration {
        match self.fabric.mode() {
            Mode::Stepped(_) => self.fabric.now(),
            Mode::Live(_) => self.wall.now(),
        }
    }

    fn sleep(&self, fds: &[BorrowedFd<'_>], deadline: Duration) {
        match self.fabric.mode() {
            // Nothing can wake a sleeper that watches nothing.
            Mode::Stepped(stepped) if fds.is_empty() => {
                stepped.run_for(deadline.saturating_sub(self.now()));
            }
            Mode::Stepped(stepped) => stepped.sleep(deadline),
            Mode::Live(_) => self.wall.sleep(fds, deadline),
        }
    }

    fn idle(&self) {
        if let Mode::Stepped(stepped) = self.fabric.mode() {
            stepped.idle();
        }
    }

    fn is_virtual(&self) -> bool {
        matches!(self.fabric.mode(), Mode::Stepped(_))
    }

    fn adopt(&self, task: Weak<dyn HostTask>) -> bool {
        let Mode::Stepped(stepped) = self.fabric.mode() else { return false };
        stepped.adopt(task);
        true
    }

    /// Always there, as the trace may be started after the device is opened.
    fn tracer(&self) -> Option<Tracer> {
        let (fabric, card) = (self.fabric.clone(), self.card);
        Some(Arc::new(move |event| {
            if fabric.is_tracing() {
                fabric.with(|world| world.trace_event(card, event));
            }
        }))
    }
}
