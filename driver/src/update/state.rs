//! What a card runs and holds.

use std::fmt;
use std::time::Duration;

use uenic_boot::{Image, KeyRole, Otp};

use super::error::USE_NEWER_RELEASE;
use super::{BootReason, Choice, Digest, Refusal, Slot, UpdateError, Version};

/// A digest as `sha256sum` prints one.
pub fn hex(digest: &Digest) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// What an image says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ImageInfo {
    /// Its version.
    pub version: Version,
    /// The hash that it carries, which covers all of it but its signature.
    pub sha256: Digest,
    /// Its size, without padding.
    pub bytes: usize,
    /// A locked card refuses it if this is below the card's.
    pub security_counter: u32,
    /// The board that it is for.
    pub board: u32,
    /// The major and minor version of the host interface that it speaks.
    pub interface: (u16, u16),
    /// The least memory that it runs in.
    pub memory_bytes: u32,
    /// The digest of the key that it claims to be signed with.
    pub signer: Option<Digest>,
    /// The digest of the key that it enrols as a locked card's spare.
    pub next_key: Option<Digest>,
    /// It has no code, and stands for the simulator's native build.
    pub is_native: bool,
}

impl ImageInfo {
    /// Checks an image as far as that takes no card: its form, its hash, and its signature if it
    /// carries the key.
    pub fn parse(bytes: &[u8]) -> Result<Self, UpdateError> {
        let checked =
            Image::parse(bytes).and_then(|image| image.check_own_signature().map(|()| image));
        checked.map(|image| Self::of(&image)).map_err(UpdateError::bad_image)
    }

    pub(super) fn of(image: &Image) -> Self {
        Self {
            version: image.version,
            sha256: image.sha256,
            bytes: image.bytes.len(),
            security_counter: image.security_counter,
            board: image.board,
            interface: ((image.interface >> 16) as u16, image.interface as u16),
            memory_bytes: uenic_boot::Policy::memory_needed(image),
            signer: image.signature.map(|signature| signature.key_digest),
            next_key: image.next_key.map(|key| key.digest()),
            is_native: image.is_native(),
        }
    }
}

/// The image that the boot ROM launched.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Running {
    /// Where it came from.
    pub slot: Slot,
    /// What it is to the card.
    pub choice: Choice,
    /// Its version.
    pub version: Version,
    /// Its hash.
    pub sha256: Digest,
    /// Its security counter.
    pub security_counter: u32,
    /// Whether it has a signature. Only a locked card knows whose.
    pub is_signed: bool,
    /// It has stopped since.
    pub is_stopped: bool,
    /// How long it has left to be confirmed, if it is on trial.
    pub trial_left: Option<Duration>,
}

impl fmt::Display for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.slot {
            Slot::Recovery => write!(f, "the recovery image (version {})", self.version),
            slot => write!(f, "version {} from slot {slot}", self.version),
        }
    }
}

/// What the image in a slot is to the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// The card boots it at power-on.
    Confirmed,
    /// It was confirmed before that one, and a rollback returns to it.
    Previous,
    /// It boots only on trial.
    New,
    /// It boots when nothing else does.
    Recovery,
}

/// One slot of the flash, as it was just read and checked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SlotState {
    /// Which.
    pub slot: Slot,
    /// The image there, if it is whole.
    pub image: Option<ImageInfo>,
    /// What that is to the card. A damaged slot has the role of the image that it should hold.
    pub role: Option<Role>,
    /// Why the card would not boot it.
    pub refusal: Option<Refusal>,
}

impl SlotState {
    pub(super) fn boots_as(&self, role: Role) -> bool {
        self.role == Some(role) && self.refusal.is_none()
    }
}

/// A card's write-once storage.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SecureBoot {
    /// The boot ROM refuses unsigned and downgraded images. If not, the rest has no effect.
    pub is_locked: bool,
    /// The lowest security counter that it boots.
    pub counter: u32,
    /// How many more times that can rise.
    pub raises_left: usize,
    /// The digest of the key that the card was locked with.
    pub key: Option<Digest>,
    /// The spare has replaced that key.
    pub is_key_retired: bool,
    /// The digest of the spare key.
    pub spare: Option<Digest>,
}

impl SecureBoot {
    pub(super) fn of(otp: &Otp) -> Self {
        Self {
            is_locked: otp.is_locked(),
            counter: otp.counter(),
            raises_left: otp.raises_left(),
            key: otp.key(KeyRole::First).map(|key| key.digest()),
            is_key_retired: otp.is_first_key_retired(),
            spare: otp.key(KeyRole::Spare).map(|key| key.digest()),
        }
    }
}

/// All about a card's firmware.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Firmware {
    /// Which board it is.
    pub board: u32,
    /// `None` if the boot ROM found no image.
    pub running: Option<Running>,
    /// Why the boot ROM last ran.
    pub boot_reason: BootReason,
    /// The slots that it then passed over.
    pub refused_at_boot: Vec<(Slot, Refusal)>,
    /// The permanent settings were garbage at power-on, so the card has its factory ones.
    pub were_settings_ignored: bool,
    /// A, B and the recovery slot.
    pub slots: Vec<SlotState>,
    /// Its keys and its counter.
    pub secure_boot: SecureBoot,
}

impl Firmware {
    /// What is wrong with the flash, each with its remedy. An empty slot is no fault, and neither is
    /// an older image that a locked card has left behind.
    pub fn faults(&self) -> Vec<String> {
        let fault = |state: &SlotState| {
            let (slot, refusal) = (state.slot, state.refusal?);
            let is_outdated = matches!(
                refusal,
                Refusal::Unsigned | Refusal::UnknownKey | Refusal::RetiredKey | Refusal::Downgraded
            );
            match state.role {
                _ if refusal == Refusal::NewerFormat => {
                    Some(format!("slot {slot} cannot be checked: {refusal}; {USE_NEWER_RELEASE}"))
                }
                Some(Role::Recovery) => Some(format!(
                    "the recovery image cannot boot: {refusal}; only the card's maker can replace it"
                )),
                Some(Role::Confirmed) => Some(format!(
                    "the confirmed image in slot {slot} cannot boot: {refusal}; flash it again"
                )),
                _ if is_outdated || refusal == Refusal::Blank => None,
                _ => Some(format!("slot {slot} cannot boot: {refusal}; flash an image over it")),
            }
        };
        let mut faults: Vec<_> = self.slots.iter().filter_map(fault).collect();
        if self.slots.iter().all(|state| state.role != Some(Role::Confirmed)) {
            faults.push("no image is confirmed; flash, activate and confirm one".into());
        }
        faults
    }
}
