//! The host as a card sees it. The host sets all this up, so it outlasts a reset of the card.

use std::cell::Cell;
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::iommu::Iommu;

/// How many MSI-X vectors a card has.
pub const VECTORS: u16 = 16;

#[derive(Default)]
pub(crate) struct Host {
    pub(crate) iommu: Iommu,
    pub(crate) bus_master: bool,
    pub(crate) interrupts_to_lose: Cell<u64>,
    pub(crate) interrupts_lost: Cell<u64>,
    eventfds: [Option<OwnedFd>; VECTORS as usize],
}

impl Host {
    pub(crate) fn set_vector(&mut self, vector: u16, eventfd: Option<OwnedFd>) {
        if let Some(slot) = self.eventfds.get_mut(usize::from(vector)) {
            *slot = eventfd;
        }
    }

    /// Returns false if the interrupt was lost.
    pub(crate) fn raise(&self, vector: u16) -> bool {
        if let Some(left) = self.interrupts_to_lose.get().checked_sub(1) {
            self.interrupts_to_lose.set(left);
            self.interrupts_lost.update(|lost| lost + 1);
            return false;
        }
        let Some(Some(eventfd)) = self.eventfds.get(usize::from(vector)) else { return true };
        // The descriptor may be another process's, and a write to a full one would block every card.
        let mut room = [PollFd::new(eventfd, PollFlags::OUT)];
        let _ = rustix::event::poll(&mut room, Some(&Timespec::default()));
        if room[0].revents() == PollFlags::OUT {
            let _ = rustix::io::write(eventfd, &1u64.to_ne_bytes());
        }
        true
    }
}
