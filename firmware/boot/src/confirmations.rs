//! Which images have been confirmed.

use uenic_firmware_iface::image::{Choice, Slot};

use crate::journal::{Journal, Payload};
use crate::layout::CONFIRMATIONS_OFFSET;
use crate::{Board, Digest, Flash, FlashFault, Stored};

pub(crate) const JOURNAL: Journal = Journal { offset: CONFIRMATIONS_OFFSET, magic: *b"UECF" };
/// A slot's number, or zero for none, and a hash.
const ENTRY_BYTES: usize = 33;

/// An image that passed its trial. Writing anything else to its slot ends that by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Confirmed {
    /// A or B.
    pub slot: Slot,
    /// The image's hash.
    pub sha256: Digest,
}

/// The images that boot without a trial.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Confirmations {
    /// The one that the card boots.
    pub current: Option<Confirmed>,
    /// The one in the other slot, which it falls back on.
    pub previous: Option<Confirmed>,
}

impl Confirmations {
    /// Reads a card's.
    pub fn read(flash: &Flash<impl Board + ?Sized>) -> Result<Stored<Self>, FlashFault> {
        Ok(JOURNAL.read(flash)?.map(Self::decode))
    }

    pub(crate) fn read_at_boot(flash: &Flash<impl Board + ?Sized>) -> Self {
        JOURNAL.read_at_boot(flash).map(|it| it.map(Self::decode).or_default()).unwrap_or_default()
    }

    fn decode(payload: Payload) -> Self {
        let mut entries = payload.as_chunks::<ENTRY_BYTES>().0.iter();
        let mut next = || {
            let &[slot, sha256 @ ..] = entries.next()?;
            let slot = Slot::from_code(slot).filter(|&slot| slot != Slot::Recovery)?;
            Some(Confirmed { slot, sha256 })
        };
        Self { current: next(), previous: next() }
    }

    /// Replaces a card's.
    pub fn store(&self, flash: &Flash<impl Board + ?Sized>) -> Result<(), FlashFault> {
        JOURNAL.append(flash, self.payload())
    }

    pub(crate) fn payload(&self) -> Payload {
        let mut payload = [0; _];
        let entries = payload.as_chunks_mut::<ENTRY_BYTES>().0.iter_mut();
        for ([slot, sha256 @ ..], confirmed) in entries.zip([self.current, self.previous]) {
            if let Some(confirmed) = confirmed {
                (*slot, *sha256) = (confirmed.slot as u8, confirmed.sha256);
            }
        }
        payload
    }

    /// Each of them, in the order that the ROM tries them.
    pub fn in_order(&self) -> impl Iterator<Item = (Confirmed, Choice)> + use<> {
        [(self.current, Choice::Confirmed), (self.previous, Choice::Previous)]
            .into_iter()
            .filter_map(|(confirmed, choice)| Some((confirmed?, choice)))
    }

    /// What they become when `image` is confirmed.
    pub fn with(&self, image: Confirmed) -> Self {
        let previous = self.in_order().map(|(old, _)| old).find(|old| old.slot != image.slot);
        Self { current: Some(image), previous }
    }
}
