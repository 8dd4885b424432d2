//! The names that the driver gives to objects and doorbells.

use bitfield::bitfield;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Names a slot in one of the firmware's tables. The driver chooses both halves.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
    Unaligned,
)]
#[repr(transparent)]
pub struct Handle(U32);

impl Handle {
    /// The generation tells a slot's present object from its earlier ones.
    #[inline]
    pub const fn new(index: u16, generation: u16) -> Self {
        Self(U32::new((generation as u32) << 16 | index as u32))
    }

    /// The slot.
    #[inline]
    pub const fn index(self) -> u16 {
        self.0.get() as u16
    }

    /// Which use of the slot this is.
    #[inline]
    pub const fn generation(self) -> u16 {
        (self.0.get() >> 16) as u16
    }
}

bitfield! {
    struct DoorbellNumber(u16);
    kind, set_kind: 1, 0;
    index, set_index: 12, 2;
}

/// The slot of an endpoint or a completion queue, in a [`Doorbell`].
#[cfg(not(target_os = "none"))]
pub type Slot = u16;
/// The slot of an endpoint or a completion queue, in a [`Doorbell`].
#[cfg(target_os = "none")]
pub type Slot = u8;

/// A core has no memory for more slots than the doorbell register names.
const SLOT_BITS: usize = if cfg!(target_os = "none") { 8 } else { 11 };

/// What a doorbell wakes. Each variant holds the object's slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doorbell {
    /// The admin queue has commands.
    Admin,
    /// An endpoint's send queue has entries.
    Send(Slot),
    /// An endpoint's receive queue has entries.
    Receive(Slot),
    /// A completion queue wants one interrupt, as soon as it holds an unread entry.
    Arm(Slot),
}

impl Doorbell {
    /// No device has more endpoints, or more completion queues.
    pub const SLOTS: usize = 1 << SLOT_BITS;
    /// How many doorbell numbers there are.
    pub const COUNT: usize = 4 * Self::SLOTS;

    /// Its number. The doorbell register holds the low bits, so on a card with more endpoints than
    /// those name, several share a doorbell.
    #[inline]
    pub fn number(self) -> u16 {
        let (kind, index) = match self {
            Self::Admin => (0, 0),
            Self::Send(index) => (1, index),
            Self::Receive(index) => (2, index),
            Self::Arm(index) => (3, index),
        };
        let mut number = DoorbellNumber(0);
        number.set_kind(kind);
        number.set_index(index as _);
        number.0
    }

    /// Any number wakes something; a needless wake-up is harmless.
    #[inline]
    pub fn from_number(number: u16) -> Self {
        let number = DoorbellNumber(number);
        let index = number.index() as Slot;
        match number.kind() {
            0 => Self::Admin,
            1 => Self::Send(index),
            2 => Self::Receive(index),
            _ => Self::Arm(index),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_doorbell_has_its_own_number() {
        for index in 0..Doorbell::SLOTS as Slot {
            for doorbell in [
                Doorbell::Admin,
                Doorbell::Send(index),
                Doorbell::Receive(index),
                Doorbell::Arm(index),
            ] {
                assert!(usize::from(doorbell.number()) < Doorbell::COUNT);
                assert_eq!(Doorbell::from_number(doorbell.number()), doorbell);
            }
        }
    }
}
