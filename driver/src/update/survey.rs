//! Reading and checking all that a step of an update depends on.

use uenic_boot::layout::SLOT_BYTES;
use uenic_boot::{Confirmations, Image, Policy};

use super::tenure::{Card, LastBoot, Tenure};
use super::{
    Choice, Digest, Firmware, ImageInfo, Role, Running, SecureBoot, Slot, SlotState, UpdateError,
};
use crate::Result;
use crate::manage::Manager;

impl Manager {
    /// The image that the card runs; `None` if its boot ROM found none. This reads no flash, so it
    /// is quick, and works while another process flashes.
    pub fn running_image(&self) -> Result<Option<Running>> {
        Card::of(self)?.between_boots(|tenure| Ok(tenure.last_boot()?.running))
    }

    /// Reads every slot, and checks each as the boot ROM would.
    pub fn firmware(&self) -> Result<Firmware> {
        Card::of(self)?.exclusively("reading the flash", |tenure| {
            let survey = Survey::take(tenure)?;
            let (recovery, _) = examine(tenure, Slot::Recovery, &survey.policy, &survey.known)?;
            let LastBoot { reason, report, running } = survey.boot;
            let refused = |&slot| Some((slot, report?.refusal(slot)?));
            Ok(Firmware {
                board: survey.policy.otp.board(),
                running,
                boot_reason: reason,
                refused_at_boot: Slot::ALL.iter().filter_map(refused).collect(),
                were_settings_ignored: report.is_some_and(|report| report.settings_ignored != 0),
                slots: survey.slots.into_iter().chain([recovery]).collect(),
                secure_boot: SecureBoot::of(&survey.policy.otp),
            })
        })
    }

    /// The program of the image whose hash is `sha256`, if a slot still holds that.
    pub fn program_with(&self, sha256: &Digest) -> Result<Option<Vec<u8>>> {
        Card::of(self)?.exclusively("reading the flash", |tenure| {
            let mut contents = vec![0; SLOT_BYTES];
            for &slot in Slot::ALL {
                match tenure.flash(|flash| flash.load(slot, &mut contents))? {
                    Ok(image) if image.sha256 == *sha256 => return Ok(Some(image.program.into())),
                    _ => {}
                }
            }
            Ok(None)
        })
    }
}

pub(super) struct Survey {
    pub boot: LastBoot,
    pub policy: Policy,
    pub known: Confirmations,
    /// A and B.
    pub slots: [SlotState; 2],
    contents: [Vec<u8>; 2],
}

impl Survey {
    pub fn take(tenure: &Tenure) -> Result<Self> {
        let policy = Policy::read(tenure.card);
        let known = tenure.flash(Confirmations::read)?.or_default();
        let (a, in_a) = examine(tenure, Slot::A, &policy, &known)?;
        let (b, in_b) = examine(tenure, Slot::B, &policy, &known)?;
        Ok(Self { boot: tenure.last_boot()?, policy, known, slots: [a, b], contents: [in_a, in_b] })
    }

    pub fn running_slot(&self) -> Option<Slot> {
        self.boot.running.as_ref().map(|running| running.slot)
    }

    pub fn trial(&self) -> Option<&Running> {
        self.boot.running.as_ref().filter(|running| running.trial_left.is_some())
    }

    pub fn refuse_during_trial(&self) -> Result<()> {
        self.trial().map_or(Ok(()), |trial| Err(UpdateError::TrialUnderWay(trial.clone()).into()))
    }

    pub fn state(&self, slot: Slot) -> Option<&SlotState> {
        self.slots.iter().find(|state| state.slot == slot)
    }

    pub fn with_role(&self, role: Role) -> Option<&SlotState> {
        self.slots.iter().find(|state| state.role == Some(role))
    }

    /// The running image, if its slot still holds it.
    pub fn running_image(&self) -> Option<Image<'_>> {
        let running = self.boot.running.as_ref()?;
        let index = self.slots.iter().position(|state| state.slot == running.slot)?;
        Image::parse(&self.contents[index]).ok().filter(|image| image.sha256 == running.sha256)
    }

    /// The slot that the card would boot at power-on, unless that is the recovery slot.
    pub fn default_slot(&self) -> Option<Slot> {
        let bootable = |role| self.slots.iter().find(|state| state.boots_as(role));
        bootable(Role::Confirmed).or(bootable(Role::Previous)).map(|state| state.slot)
    }

    /// The slot to flash. The other holds the image that a power cut must find: the running one or,
    /// if that would not boot again, the one that would.
    pub fn free_slot(&self) -> Slot {
        let running = self.running_slot().and_then(|slot| self.state(slot));
        let proven = running
            .filter(|state| state.boots_as(Role::Confirmed) || state.boots_as(Role::Previous));
        match proven.map(|state| state.slot).or(self.default_slot()).or(self.running_slot()) {
            Some(Slot::A) => Slot::B,
            _ => Slot::A,
        }
    }

    /// The slot with an image that awaits its trial; of two, the one that a flash writes.
    pub fn new_slot(&self) -> Option<Slot> {
        let new = self.slots.iter().filter(|state| state.boots_as(Role::New));
        new.map(|state| state.slot).max_by_key(|&slot| slot == self.free_slot())
    }
}

pub(super) fn examine(
    tenure: &Tenure,
    slot: Slot,
    policy: &Policy,
    known: &Confirmations,
) -> Result<(SlotState, Vec<u8>)> {
    let mut contents = vec![0; SLOT_BYTES];
    let image = tenure.flash(|flash| flash.load(slot, &mut contents))?;
    let recorded = known.in_order().find(|(confirmed, _)| {
        confirmed.slot == slot && image.ok().is_none_or(|image| image.sha256 == confirmed.sha256)
    });
    let role = match (slot, recorded) {
        (Slot::Recovery, _) => Some(Role::Recovery),
        (_, Some((_, Choice::Confirmed))) => Some(Role::Confirmed),
        (_, Some(_)) => Some(Role::Previous),
        (_, None) => image.is_ok().then_some(Role::New),
    };
    let verdict = image.and_then(|image| match slot {
        Slot::Recovery => policy.fits(&image),
        Slot::A | Slot::B => policy.admit(&image).map(drop),
    });
    let image = image.ok().map(|image| ImageInfo::of(&image));
    Ok((SlotState { slot, image, role, refusal: verdict.err() }, contents))
}
