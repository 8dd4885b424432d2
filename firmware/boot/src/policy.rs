//! Which images a card boots.

use uenic_firmware_iface::image::Refusal;
use uenic_regs::{Readable, Registers};

use crate::layout::PAGE_BYTES;
use crate::{Board, Image, KeyRole, Otp, ROM_STACK_BYTES};

/// All that decides whether a card boots an image.
#[derive(Clone, Debug)]
pub struct Policy {
    /// Its write-once storage.
    pub otp: Otp,
    /// The size of its core's memory.
    pub memory_bytes: u32,
}

impl Policy {
    /// Reads a card's.
    pub fn read(board: &(impl Board + ?Sized)) -> Self {
        Self {
            otp: Otp::read(board),
            memory_bytes: Registers::new(board).identity().memory().get(),
        }
    }

    /// The memory that it takes to load `image` and to run it.
    pub fn memory_needed(image: &Image) -> u32 {
        let to_load = image.bytes.len().next_multiple_of(PAGE_BYTES) + ROM_STACK_BYTES;
        image.memory_bytes.max(to_load as u32)
    }

    /// Whether `image` can run on this hardware. That is all that is asked of the recovery image.
    pub fn fits(&self, image: &Image) -> Result<(), Refusal> {
        if image.board != self.otp.board() {
            Err(Refusal::WrongBoard)
        } else if Self::memory_needed(image) > self.memory_bytes {
            Err(Refusal::TooLittleMemory)
        } else {
            Ok(())
        }
    }

    /// Whether the card boots `image` from slot A or B and, if it is locked, by which key.
    pub fn admit(&self, image: &Image) -> Result<Option<KeyRole>, Refusal> {
        self.fits(image)?;
        if !self.otp.is_locked() {
            return image.check_own_signature().map(|()| None);
        }
        let signature = image.signature.ok_or(Refusal::Unsigned)?;
        let (role, key) = [KeyRole::First, KeyRole::Spare]
            .into_iter()
            .filter_map(|role| Some((role, self.otp.key(role)?)))
            .find(|(_, key)| key.digest() == signature.key_digest)
            .ok_or(Refusal::UnknownKey)?;
        if role == KeyRole::First && self.otp.is_first_key_retired() {
            Err(Refusal::RetiredKey)
        } else if !image.is_signed_by(&key) {
            Err(Refusal::BadSignature)
        } else if image.security_counter < self.otp.counter() {
            Err(Refusal::Downgraded)
        } else {
            Ok(Some(role))
        }
    }

    /// The write-once storage as it is to be once `image`, admitted by the key in `role`, is
    /// confirmed: with its counter, its next key as the spare, and a replaced key retired.
    pub fn once_confirmed(&self, image: &Image, role: KeyRole) -> Otp {
        let mut otp = self.otp.clone();
        otp.confirm(image.security_counter, role);
        if let Some(next) = image.next_key
            && otp.key(KeyRole::First) != Some(next)
            && next.is_usable()
        {
            // A card that has another spare keeps it.
            let _ = otp.enrol(KeyRole::Spare, &next);
        }
        otp
    }
}
