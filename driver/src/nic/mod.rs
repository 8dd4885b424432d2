//! What the driver's core needs from whatever runs the firmware: a card, or the host itself.

mod card;
pub(crate) mod clock;
mod movable;
mod reboot;
pub(crate) mod status;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use card::Card;
use memmap2::MmapRaw;
pub(crate) use movable::Movable;
pub(crate) use reboot::{Boot, Launch};
use uenic_firmware_iface::{Doorbell, retained};
use uenic_regs::Bus;

use crate::device::shared::Shared;
use crate::dma::Foreign;
use crate::memory::memfd::SharedPages;
use crate::nic::clock::Clock;
use crate::security::Cipher;
use crate::{Hindrance, HostCounters, Port, Result};

pub(crate) trait Nic: Send + Sync {
    /// Makes zeroed memory that the firmware can reach, and returns it with its IOVA.
    fn allocate(&self, len_bytes: usize) -> Result<(Arc<MmapRaw>, u64)>;

    /// Lets the firmware reach pages that another process maps too, as an allocation of its own.
    fn share(&self, pages: &SharedPages) -> Result<u64>;

    /// Takes an allocation back. After `Ok` the firmware cannot reach it.
    fn unmap(&self, iova: u64, len_bytes: usize) -> Result<()>;

    /// Lets the firmware reach the application's memory, which is not empty, and returns its IOVA.
    /// With `None` an IOVA is a pointer, and there is nothing to take back.
    fn lend(&self, _memory: Foreign) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Ends a loan. Afterwards the firmware cannot reach that memory.
    fn take_back(&self, _iova: u64, _len_bytes: usize) {}

    /// An eventfd for each interrupt vector; at least one.
    fn vectors(&self) -> &[OwnedFd];

    /// Has an edge whenever a broker passes an interrupt on, or goes away.
    fn relayed_interrupts(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn clock(&self) -> &Arc<dyn Clock>;

    /// Tells the firmware where the admin block is.
    fn start(&self, admin_iova: u64);

    fn ring(&self, doorbell: Doorbell);

    /// It wants a doorbell for every batch, also while it has not gone back to sleep.
    fn counts_doorbells(&self) -> bool {
        false
    }

    /// A poll found nothing, so the polling thread has time to spare.
    fn idle(&self) {
        self.clock().idle();
    }

    /// Returns once `signal` is readable or `deadline` has come. It may return sooner.
    fn sleep(&self, signal: BorrowedFd<'_>, deadline: Duration) {
        self.clock().sleep(&[signal], deadline);
    }

    /// The application is about to sleep somewhere that the driver cannot see.
    fn hand_over(&self) {}

    /// Says what is wrong, if anything. It may read registers, so it is not for the fast path.
    fn check(&self) -> Result<(), String>;

    /// Whether a moving heartbeat shows that all is well, so that `check` can be spared.
    fn heartbeat_tells_all(&self) -> bool {
        true
    }

    /// Whether a firmware that has failed is restarted, and given the device's objects again.
    fn can_restart(&self) -> bool {
        false
    }

    /// Ends the firmware and all its DMA, and returns once a fresh one is ready for an admin queue.
    fn restart(&self) -> Result<(), String> {
        Err("its firmware cannot be restarted".into())
    }

    /// Like [`restart`](Self::restart), but the fresh firmware runs on the host, because of `why`.
    fn fall_back(&self, _why: &str) -> Result<(), String> {
        Err("its transport cannot move to the host".into())
    }

    /// Why the transport has left the card for the host, if it has since the device was opened.
    fn fallback_reason(&self) -> Option<String> {
        None
    }

    /// For a transport on the host, the card's own device, which carries its frames.
    fn beneath(&self) -> Option<Arc<Shared>> {
        None
    }

    /// Whether the transport runs in an image whose trial is about to run out. It reads no register
    /// until shortly before.
    fn trial_is_ending(&self) -> bool {
        false
    }

    /// The firmware has been given the parameters that a card's registers now hold.
    fn note_parameters(&self) {}

    /// How often a broker has given the device a fresh firmware.
    fn relayed_restarts(&self) -> Option<u32> {
        None
    }

    /// Ends all access to host memory, for good.
    fn stop(&self);

    /// The registers of the card that carries the frames, if one does.
    fn registers(&self) -> Option<&dyn Bus> {
        None
    }

    /// What encrypts, if anything that this process may give keys to does.
    fn cipher(&self) -> Option<&dyn Cipher> {
        None
    }

    /// The retained memory of a firmware that runs on the host.
    fn retained(&self) -> Option<Box<retained::Memory>> {
        None
    }

    fn hindrances(&self) -> Vec<Hindrance> {
        Vec::new()
    }

    fn port(&self) -> Result<Port>;

    fn set_port(&self, port: &Port) -> Result<()>;

    /// Fills in what the host has done on the bus.
    fn count_bus_use(&self, counters: &mut HostCounters);
}
