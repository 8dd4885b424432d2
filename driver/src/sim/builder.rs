//! The choices that are made before a fabric exists.

use std::collections::BTreeMap;
use std::fmt;

use uenic_hwsim::{CardSpec, Live, SpecError, World};

use super::fabric::Mode;
use super::stepped::Stepped;
use super::{Fabric, Faults};
use crate::{Error, Result};

/// As many as the native firmware has room for as peers.
const MAX_CARDS: usize = 1024;

/// Describes a [`Fabric`]. By default it has seed 0, two cards that run the native firmware, no
/// faults and virtual time.
#[derive(Clone)]
#[must_use]
pub struct FabricBuilder {
    seed: u64,
    cards: usize,
    faults: Faults,
    is_live: bool,
    is_ipv6: bool,
    has_encryption: bool,
    memory_bytes: Option<u32>,
    few_contexts: Option<u16>,
    starts_near_wraps: bool,
    endpoints: Option<usize>,
    rom: Option<Vec<u8>>,
    image: Option<Vec<u8>>,
    card_images: BTreeMap<usize, Vec<u8>>,
}

impl fmt::Debug for FabricBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FabricBuilder")
            .field("seed", &self.seed)
            .field("cards", &self.cards)
            .field("faults", &self.faults)
            .field("live", &self.is_live)
            .finish_non_exhaustive()
    }
}

impl Default for FabricBuilder {
    fn default() -> Self {
        Self {
            seed: 0,
            cards: 2,
            faults: Faults::default(),
            is_live: false,
            is_ipv6: false,
            has_encryption: true,
            memory_bytes: None,
            few_contexts: None,
            starts_near_wraps: false,
            endpoints: None,
            rom: None,
            image: None,
            card_images: BTreeMap::new(),
        }
    }
}

impl FabricBuilder {
    /// Decides every fault, and every choice that the transports leave to chance.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// How many cards there are, from 1 to 1,024.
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

    /// Starts card k as 2001:db8::(k+1)/64, and not as 192.0.2.(k+1)/24.
    pub fn ipv6(self) -> Self {
        Self { is_ipv6: true, ..self }
    }

    /// Makes cards that cannot encrypt, as the RTL cannot.
    pub fn without_encryption(self) -> Self {
        Self { has_encryption: false, ..self }
    }

    /// Puts an image, such as the `uenic.img` of `cargo xtask firmware`, in each card's flash as the
    /// confirmed one. The card executes it, at 4 ns an instruction.
    pub fn firmware(self, image: impl AsRef<[u8]>) -> Self {
        Self { image: Some(image.as_ref().into()), ..self }
    }

    /// Like [`firmware`](Self::firmware), for one card only.
    pub fn card_firmware(mut self, card: usize, image: impl AsRef<[u8]>) -> Self {
        self.card_images.insert(card, image.as_ref().into());
        self
    }

    /// Has each card execute this binary as its boot ROM, and not run the native build of it.
    #[doc(hidden)]
    pub fn rom(self, binary: impl AsRef<[u8]>) -> Self {
        Self { rom: Some(binary.as_ref().into()), ..self }
    }

    /// How much memory each card's core has, from 64 KiB to 1 MiB. The default is 512 KiB.
    pub fn memory_bytes(self, memory_bytes: u32) -> Self {
        Self { memory_bytes: Some(memory_bytes), ..self }
    }

    /// Gives the native firmware the small tables of the image in 256 KiB, and from 2 to 64 contexts
    /// in each role, so that a few peers exhaust them.
    #[doc(hidden)]
    pub fn small_tables(self, contexts: u16) -> Self {
        Self { few_contexts: Some(contexts), ..self }
    }

    /// How many endpoints a card that runs the native firmware has room for, from 1 to 2,048. The
    /// default is 64.
    pub fn endpoints(self, endpoints: usize) -> Self {
        Self { endpoints: Some(endpoints), ..self }
    }

    /// Starts the counts that wrap just below their ends: the indices of the application's rings,
    /// its request numbers, and the PSNs and message ids of each card's first native firmware.
    #[doc(hidden)]
    pub fn near_wraps(self) -> Self {
        Self { starts_near_wraps: true, ..self }
    }

    /// Powers the cards on. It fails if a number is out of range, or a card would refuse its image.
    pub fn build(self) -> Result<Fabric> {
        let Self { seed, cards, faults, is_live, .. } = self;
        if !(1..=MAX_CARDS).contains(&cards) {
            return Err(Error::InvalidArgument(format!(
                "a simulated fabric cannot have {cards} cards; ask for 1 to {MAX_CARDS}"
            )));
        }
        if let Some((card, _)) = self.card_images.range(cards..).next() {
            return Err(Error::InvalidArgument(format!(
                "there is firmware for card {card}, but the fabric's last card is number {}; \
                 build it with more cards",
                cards - 1
            )));
        }
        let specs = self.specs().map_err(|error| Error::InvalidArgument(error.to_string()))?;
        let world = World::with_cards(seed, &specs);
        let mode = if is_live {
            Mode::Live(Live::start(world))
        } else {
            Mode::Stepped(Box::new(Stepped::new(world)))
        };
        let fabric = Fabric::new(mode, seed, cards);
        fabric.set_faults(faults)?;
        if self.starts_near_wraps {
            fabric.start_rings_near_wraps();
        }
        Ok(fabric)
    }

    fn specs(&self) -> Result<Vec<CardSpec>, SpecError> {
        let mut spec = CardSpec::default();
        if self.is_ipv6 {
            spec = spec.with_ipv6();
        }
        if !self.has_encryption {
            spec = spec.without_encryption();
        }
        if let Some(memory_bytes) = self.memory_bytes {
            spec = spec.with_memory(memory_bytes)?;
        }
        if let Some(contexts) = self.few_contexts {
            spec = spec.with_small_tables(contexts)?;
        }
        if let Some(endpoints) = self.endpoints {
            spec = spec.with_endpoints(endpoints)?;
        }
        if self.starts_near_wraps {
            spec = spec.near_wraps();
        }
        if let Some(rom) = &self.rom {
            spec = spec.with_rom(rom)?;
        }
        if let Some(image) = &self.image {
            spec = spec.with_firmware(image)?;
        }
        let of_card = |card| match self.card_images.get(&card) {
            Some(image) => spec.clone().with_firmware(image),
            None => Ok(spec.clone()),
        };
        (0..self.cards).map(of_card).collect()
    }
}
