//! Writing an image to the slot that the card can do without.

use std::ops::ControlFlow;

use uenic_boot::layout::{ERASED, PAGE_BYTES, SECTOR_BYTES, SLOT_BYTES, slot_offset};
use uenic_boot::{Confirmations, Confirmed, Image, Policy};
use uenic_firmware_iface::VERSION_MAJOR;

use super::error::{USE_NEWER_RELEASE, incomplete, not_possible};
use super::survey::Survey;
use super::tenure::{Card, Tenure};
use super::{ImageInfo, Refusal, SecureBoot, Slot, UpdateError};
use crate::Result;
use crate::manage::Manager;

/// How `imgtool sign --pad` ends a file. Padding is not flashed, so it may be for a larger slot.
const PADDING_END: [u8; 16] = 0x77C2_95F3_60D2_EF7F_3552_500F_2CB6_7980_u128.to_be_bytes();

/// What a flash is to do, or has done.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FlashPlan {
    /// The new image.
    pub image: ImageInfo,
    /// Where it goes.
    pub slot: Slot,
    /// The image that it overwrites.
    pub replaces: Option<ImageInfo>,
    /// The card's keys and counter, which a flash does not change.
    pub secure_boot: SecureBoot,
}

/// How far a flash has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Written and read back.
    pub done_bytes: usize,
    /// The image's size.
    pub total_bytes: usize,
}

impl Manager {
    /// Makes all the checks of [`flash`](Self::flash), and writes nothing.
    pub fn plan_flash(&self, image: &[u8]) -> Result<FlashPlan> {
        let image = parse(image)?;
        Card::of(self)?
            .exclusively("checking an image", |tenure| plan(&Survey::take(tenure)?, &image))
    }

    /// Writes `image` beside the one that the card boots, and reads it back. What runs is not
    /// disturbed. An image that the card or this driver could not use is refused first.
    ///
    /// `progress` is called before each page, and can break off, which leaves the slot empty.
    pub fn flash(
        &self,
        image: &[u8],
        mut progress: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> Result<FlashPlan> {
        let image = parse(image)?;
        Card::of(self)?.exclusively("flashing", |tenure| {
            let survey = Survey::take(tenure)?;
            let plan = plan(&survey, &image)?;
            write(tenure, plan.slot, image.bytes, &mut progress)?;
            // An image that was flashed anew is new, also where it was once confirmed.
            if survey.known.previous == Some(Confirmed { slot: plan.slot, sha256: image.sha256 }) {
                tenure
                    .flash(|flash| Confirmations { previous: None, ..survey.known }.store(flash))?;
            }
            Ok(plan)
        })
    }
}

fn parse(bytes: &[u8]) -> Result<Image<'_>, UpdateError> {
    let image = Image::parse(bytes).map_err(UpdateError::bad_image)?;
    if bytes.len() > SLOT_BYTES && !bytes.ends_with(&PADDING_END) {
        return Err(UpdateError::bad_image(Refusal::Oversized));
    }
    match ImageInfo::of(&image).interface {
        (VERSION_MAJOR, _) => Ok(image),
        (major, _) => Err(UpdateError::OtherInterface { major }),
    }
}

fn plan(survey: &Survey, image: &Image) -> Result<FlashPlan> {
    let policy = &survey.policy;
    if let Err(reason) = policy.admit(image) {
        let is_key_due = |running| {
            let otp = policy.once_confirmed(&running, policy.admit(&running).ok()??);
            Policy { otp, ..*policy }.admit(image).ok()
        };
        if survey.trial().is_none() && survey.running_image().and_then(is_key_due).is_some() {
            return Err(not_possible(
                "the card takes this image's key as its spare only when it next boots",
                "stop any application that has it open, and repeat `uenic fw confirm`",
            ));
        }
        return Err(UpdateError::refused(reason, image, policy).into());
    }
    survey.refuse_during_trial()?;
    let slot = survey.free_slot();
    // This release cannot tell whether the card depends on that image.
    if let Some(reason @ Refusal::NewerFormat) = survey.state(slot).and_then(|state| state.refusal)
    {
        let cause = format!("the image in slot {slot} would be overwritten, but {reason}");
        return Err(not_possible(cause, USE_NEWER_RELEASE));
    }
    Ok(FlashPlan {
        image: ImageInfo::of(image),
        slot,
        replaces: survey.state(slot).and_then(|state| state.image.clone()),
        secure_boot: SecureBoot::of(&policy.otp),
    })
}

/// The first page is erased first and written last, so that a slot left half done reads as empty.
fn write(
    tenure: &Tenure,
    slot: Slot,
    image: &[u8],
    progress: &mut impl FnMut(Progress) -> ControlFlow<()>,
) -> Result<()> {
    let (start, total_bytes) = (slot_offset(slot), image.len());
    let pages = || (0..).step_by(PAGE_BYTES).zip(image.chunks(PAGE_BYTES));
    let (mut done_bytes, mut erased_bytes) = (0, 0);
    for (offset, bytes) in pages().skip(1).chain(pages().take(1)) {
        if progress(Progress { done_bytes, total_bytes }).is_break() {
            return Err(incomplete("the flash was interrupted", "flash again"));
        }
        if offset >= erased_bytes {
            tenure.flash(|flash| flash.erase(start + erased_bytes))?;
            erased_bytes += SECTOR_BYTES;
        }
        let mut page = [ERASED; PAGE_BYTES];
        page[..bytes.len()].copy_from_slice(bytes);
        tenure.flash(|flash| flash.program(start + offset, &page))?;
        done_bytes += bytes.len();
    }
    // Each page was read back, but a later one may have disturbed it.
    let mut stored = vec![0; SLOT_BYTES];
    if !tenure
        .flash(|flash| flash.load(slot, &mut stored))?
        .is_ok_and(|stored| stored.bytes == image)
    {
        return Err(incomplete(
            format!("slot {slot} does not hold what was written"),
            "try again; if it fails again, the flash is worn out or broken",
        ));
    }
    let _ = progress(Progress { done_bytes, total_bytes });
    Ok(())
}
