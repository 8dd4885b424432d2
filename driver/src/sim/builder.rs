//! The choices that are made before a fabric exists.

use uenic_hwsim::{Live, World};

use super::fabric::Mode;
use super::stepped::Stepped;
use super::{Fabric, Faults};
use crate::{Error, Result};

/// As many as 192.0.2.0/24 has addresses for.
const MAX_CARDS: usize = 254;

/// Describes a [`Fabric`]. By default it has seed 0, two cards, no faults and virtual time.
#[derive(Clone, Debug)]
#[must_use]
pub struct FabricBuilder {
    seed: u64,
    cards: usize,
    faults: Faults,
    is_live: bool,
}

impl Default for FabricBuilder {
    fn default() -> Self {
        Self { seed: 0, cards: 2, faults: Faults::default(), is_live: false }
    }
}

impl FabricBuilder {
    /// Decides every fault, and every choice that the transports leave to chance.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// How many cards there are, from 1 to 254.
    pub fn cards(self, cards: usize) -> Self {
        Self { cards, ..self }
    }

    /// What goes wrong by chance.
    pub fn faults(self, faults: Faults) -> Self {
        Self { faults, ..self }
    }

    /// Follows the wall clock, on a thread of its own. Choose this when several threads use the
    /// fabric, or to wait with epoll or tokio. Such a run cannot be replayed.
    pub fn live(self) -> Self {
        Self { is_live: true, ..self }
    }

    /// Powers the cards on. It fails if their number or a fault's chance is out of range.
    pub fn build(self) -> Result<Fabric> {
        let Self { seed, cards, faults, is_live } = self;
        if !(1..=MAX_CARDS).contains(&cards) {
            return Err(Error::InvalidArgument(format!(
                "a simulated fabric cannot have {cards} cards; ask for 1 to {MAX_CARDS}"
            )));
        }
        let world = World::new(seed, cards);
        let mode = if is_live {
            Mode::Live(Live::start(world))
        } else {
            Mode::Stepped(Box::new(Stepped::new(world)))
        };
        let fabric = Fabric::new(mode, seed, cards);
        fabric.set_faults(faults)?;
        Ok(fabric)
    }
}
