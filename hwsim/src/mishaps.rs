//! What a test does to break a card or the network, and how it watches a card's use of the host.

use std::time::Duration;

use crate::strikes::bounded_ns;
use crate::{CardFault, CardId, DmaAccess, FaultsError, Strike, When, World};

/// Faults of one card. They do not reach a [`Model`](crate::Model) in its place.
impl World {
    /// Has `fault` strike the card once. Any number of faults can wait for their moments.
    pub fn strike(&mut self, card: CardId, fault: CardFault, when: When) {
        self.change(card, |card, now_ns, _| {
            card.hardware.strikes.aim(fault, when, now_ns);
            card.suffer(now_ns);
        });
    }

    /// Calls off the faults that still wait for their moments.
    pub fn call_off_strikes(&mut self, card: CardId) {
        self.change(card, |card, _, _| {
            card.hardware.strikes.call_off();
            card.hardware.host.iommu.refuses_next.set(false);
        });
    }

    /// The faults that have struck the card since the last call, oldest first.
    pub fn take_strikes(&mut self, card: CardId) -> Vec<Strike> {
        self.change(card, |card, _, _| std::mem::take(&mut card.hardware.strikes.struck))
    }

    /// From its next start on, each image but the recovery one crashes after `lifetime`. With zero
    /// it never becomes ready; `None` cures it.
    pub fn crash_at_every_start(&mut self, card: CardId, lifetime: Option<Duration>) {
        self.change(card, |card, _, _| {
            card.hardware.strikes.lifetime_ns = lifetime.map(bounded_ns)
        });
    }

    /// Loses the card's next `count` interrupts, in place of any that were still to be lost.
    pub fn lose_interrupts(&mut self, card: CardId, count: u64) {
        self.change(card, |card, _, _| card.hardware.host.interrupts_to_lose.set(count));
    }

    /// How many of the card's interrupts have been lost.
    pub fn interrupts_lost(&mut self, card: CardId) -> u64 {
        self.change(card, |card, _, _| card.hardware.host.interrupts_lost.get())
    }

    /// Shows `watcher` each of the card's accesses to mapped pages.
    pub fn watch_dma(&mut self, card: CardId, watcher: impl Fn(DmaAccess) + Send + 'static) {
        self.change(card, |card, _, _| card.hardware.host.iommu.watcher = Some(Box::new(watcher)));
    }

    /// How many mappings the card's IOMMU holds.
    pub fn mappings(&mut self, card: CardId) -> usize {
        self.change(card, |card, _, _| card.hardware.host.iommu.len())
    }
}

/// Faults of the network.
impl World {
    /// For `duration` from now, the switch drops what `from` sends to `to`. Zero mends that.
    pub fn cut(&mut self, from: CardId, to: CardId, duration: Duration) {
        self.fabric.cuts.insert((from, to), self.now_ns() + bounded_ns(duration));
    }

    /// Mends every cut.
    pub fn mend(&mut self) {
        self.fabric.cuts.clear();
    }

    /// With this chance, a copy of a packet arrives up to `longest` late, whatever became of the
    /// packet itself.
    pub fn delay_duplicates(&mut self, chance: f64, longest: Duration) -> Result<(), FaultsError> {
        self.fabric.injector.set_late_copies(chance, bounded_ns(longest))
    }
}
