//! Models of what a shell puts on the card's ports. Each stalls at random, and panics when the
//! design breaks its protocol.

mod axi;
mod axi_lite;
mod spi_flash;
mod stream;

pub use axi::{AxiMemory, FlatMemory, Memory};
pub use axi_lite::AxiLiteMaster;
use oorandom::Rand32;
pub use spi_flash::SpiFlash;
pub use stream::{StreamSink, StreamSource};

use crate::{Design, Port};

/// When a model holds back a `valid` or a `ready`.
#[derive(Clone, Debug)]
pub struct Stalls {
    /// The share of cycles, from 0 to 100.
    pub percent: u32,
    random: Rand32,
}

impl Stalls {
    /// Stalls on this share of cycles.
    pub fn new(seed: u64, percent: u32) -> Self {
        Self { percent, random: Rand32::new(seed) }
    }

    /// Never stalls.
    pub fn none() -> Self {
        Self::new(0, 0)
    }

    /// Whether to go ahead on this cycle.
    #[inline]
    pub fn allows(&mut self) -> bool {
        self.percent == 0 || (u64::from(self.random.rand_u32()) * 100) >> 32 >= self.percent.into()
    }

    /// Fills what a protocol leaves undefined, so that no design can count on it.
    fn scramble(&mut self, bytes: &mut [u8]) {
        bytes.fill_with(|| self.random.rand_u32() as u8);
    }
}

/// A channel that the design drives: what it offers must stay as it is until it is taken.
pub struct Outgoing {
    name: String,
    valid: Port,
    ready: Port,
    payload: Vec<Port>,
    waiting: Option<Vec<u8>>,
}

impl Outgoing {
    /// The ports are `prefix` followed by `valid`, `ready` and each of `payload`.
    pub fn new(design: &Design, prefix: &str, payload: &[&str]) -> Self {
        let port = |name: &str| design.port(&format!("{prefix}{name}"));
        Self {
            name: prefix.into(),
            valid: port("valid"),
            ready: port("ready"),
            payload: payload.iter().map(|name| port(name)).collect(),
            waiting: None,
        }
    }

    /// Sets `ready`, unless it stalls. It waits for `valid`, as a receiver may, except with no stalls.
    #[inline]
    pub fn drive(&self, design: &mut Design, has_room: bool, stalls: &mut Stalls) {
        let is_willing = stalls.percent == 0 || (self.is_offered(design) && stalls.allows());
        design.set(self.ready, (has_room && is_willing).into());
    }

    /// Whether `valid` is high.
    #[inline]
    pub fn is_offered(&self, design: &Design) -> bool {
        design.is_high(self.valid)
    }

    /// Whether this cycle makes a transfer.
    #[inline]
    pub fn sample(&mut self, design: &Design) -> bool {
        (self.is_offered(design) || self.waiting.is_some()) && self.check(design)
    }

    /// The low 64 bits of the payload's `nth` port.
    pub fn get(&self, design: &Design, nth: usize) -> u64 {
        design.get(self.payload[nth])
    }

    fn check(&mut self, design: &Design) -> bool {
        let payload = || self.payload.iter().flat_map(|&port| design.bytes(port)).copied();
        let is_taken = design.is_high(self.ready);
        if let Some(waiting) = &self.waiting {
            assert!(self.is_offered(design), "{}valid fell before the transfer", self.name);
            assert!(payload().eq(waiting.iter().copied()), "{}* changed in a stall", self.name);
        }
        let waiting = self.waiting.take();
        self.waiting = (!is_taken).then(|| waiting.unwrap_or_else(|| payload().collect()));
        is_taken
    }
}
