//! What goes wrong on a fabric by chance.

/// The chance of each fault, from 0 to 1. Each is drawn for every packet, in both directions.
///
/// ```
/// use uenic::sim::{Fabric, Faults};
///
/// let fabric = Fabric::builder().faults(Faults::new().loss(0.1).reorder(0.05)).build()?;
/// // The weather clears.
/// fabric.set_faults(Faults::new())?;
/// # Ok::<(), uenic::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
#[non_exhaustive]
pub struct Faults {
    /// The packet vanishes.
    pub loss: f64,
    /// It arrives twice.
    pub duplicate: f64,
    /// One bit of an IP packet flips, as inside a switch, where no FCS protects it.
    pub corrupt: f64,
    /// It is held up for as much as a round trip.
    pub reorder: f64,
}

impl Faults {
    /// None.
    pub const fn new() -> Self {
        Self { loss: 0.0, duplicate: 0.0, corrupt: 0.0, reorder: 0.0 }
    }

    /// Sets the chance that a packet vanishes.
    pub const fn loss(self, chance: f64) -> Self {
        Self { loss: chance, ..self }
    }

    /// Sets the chance that a packet arrives twice.
    pub const fn duplicate(self, chance: f64) -> Self {
        Self { duplicate: chance, ..self }
    }

    /// Sets the chance that a packet has a bit flipped.
    pub const fn corrupt(self, chance: f64) -> Self {
        Self { corrupt: chance, ..self }
    }

    /// Sets the chance that a packet is held up.
    pub const fn reorder(self, chance: f64) -> Self {
        Self { reorder: chance, ..self }
    }

    pub(super) fn for_model(self) -> uenic_hwsim::Faults {
        let Self { loss, duplicate, corrupt, reorder } = self;
        uenic_hwsim::Faults { loss, duplicate, corrupt, reorder }
    }
}
