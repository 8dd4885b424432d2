//! What a test does to break a card or split the network, and how it watches a card's DMA.

use std::time::Duration;

use uenic_hwsim::World;

use super::{CardFault, DmaAccess, Fabric, Strike, When};
use crate::{Error, Result};

/// # Faults of a card
///
/// They work on the native firmware and on an image.
impl Fabric {
    /// Crashes a card's firmware now: short for a [`strike`](Self::strike).
    pub fn crash(&self, card: usize) {
        self.strike(card, CardFault::Crash, When::Now);
    }

    /// Has `fault` strike a card once. Any number of faults can wait for their moments, and they
    /// wait through resets.
    ///
    /// ```
    /// # use uenic::sim::{CardFault, Fabric, PacketKind, When};
    /// # let fabric = Fabric::builder().build()?;
    /// // Card 1 will deliver the next message, and crash before it has said so.
    /// fabric.strike(1, CardFault::Crash, When::Sending(PacketKind::Ack, 1));
    /// # Ok::<(), uenic::Error>(())
    /// ```
    pub fn strike(&self, card: usize, fault: CardFault, when: When) {
        self.with_card(card, |world, card| world.strike(card, fault, when));
    }

    /// Calls off the faults that still wait for their moments.
    pub fn call_off_strikes(&self, card: usize) {
        self.with_card(card, World::call_off_strikes);
    }

    /// The faults that have struck a card since the last call, oldest first.
    #[doc(hidden)]
    pub fn take_strikes(&self, card: usize) -> Vec<Strike> {
        self.with_card(card, World::take_strikes)
    }

    /// From its next start on, each image but the recovery one crashes after `lifetime`. With zero
    /// it never becomes ready; `None` cures it. The firmware that runs now is left alone.
    pub fn crash_at_every_start(&self, card: usize, lifetime: Option<Duration>) {
        self.with_card(card, |world, card| world.crash_at_every_start(card, lifetime));
    }

    /// Loses a card's next `count` interrupts, in place of any that were still to be lost.
    #[doc(hidden)]
    pub fn lose_interrupts(&self, card: usize, count: u64) {
        self.with_card(card, |world, card| world.lose_interrupts(card, count));
    }

    /// How many of a card's interrupts have been lost.
    #[doc(hidden)]
    pub fn interrupts_lost(&self, card: usize) -> u64 {
        self.with_card(card, World::interrupts_lost)
    }

    /// Shows `watcher` each of a card's accesses to memory that the driver allocated. It runs inside
    /// the simulation, so it must not call the fabric or its devices. An access to anything that is
    /// not mapped counts in [`FabricStats::stray_dma`](super::FabricStats::stray_dma).
    #[doc(hidden)]
    pub fn watch_dma(&self, card: usize, watcher: impl Fn(DmaAccess) + Send + 'static) {
        self.with_card(card, |world, card| world.watch_dma(card, watcher));
    }

    /// How many mappings a card's IOMMU holds.
    #[doc(hidden)]
    pub fn mappings(&self, card: usize) -> usize {
        self.with_card(card, World::mappings)
    }
}

/// # Splits and late packets
impl Fabric {
    /// For `duration` from now, drops what card `from` sends to card `to`, but not the reverse.
    pub fn cut(&self, from: usize, to: usize, duration: Duration) {
        let to = self.with_card(to, |_, to| to);
        self.with_card(from, |world, from| world.cut(from, to, duration));
    }

    /// For `duration` from now, nothing passes between the cards of `side` and the others.
    pub fn split(&self, side: &[usize], duration: Duration) {
        for &inside in side {
            for outside in (0..self.cards()).filter(|card| !side.contains(card)) {
                self.cut(inside, outside, duration);
                self.cut(outside, inside, duration);
            }
        }
    }

    /// Ends every cut and split.
    pub fn mend(&self) {
        self.with(World::mend);
    }

    /// With this chance, a copy of a packet arrives up to `longest` late, whatever became of the
    /// packet itself. The transport's promises hold for delays under 250 ms. It fails if the chance
    /// is not from 0 to 1.
    pub fn delay_duplicates(&self, chance: f64, longest: Duration) -> Result<()> {
        self.with(|world| world.delay_duplicates(chance, longest))
            .map_err(|error| Error::InvalidArgument(error.to_string()))
    }
}
