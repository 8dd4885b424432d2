//! Keeping the image on trial.

use uenic_boot::{Confirmed, Otp};
use uenic_regs::boot::CONFIRM;
use uenic_regs::{Writeable, keys};

use super::error::{name, not_possible};
use super::survey::Survey;
use super::tenure::{Card, Tenure};
use super::{BootReason, Role, Running, SecureBoot, Slot};
use crate::Result;
use crate::manage::Manager;

/// What a [confirmation](Manager::confirm) did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Confirmation {
    /// The image that is confirmed.
    pub running: Running,
    /// If not, it had been confirmed already.
    pub was_on_trial: bool,
    /// The card's keys and counter before.
    pub before: SecureBoot,
    /// And after.
    pub after: SecureBoot,
    /// The image brings a spare key, which only the boot ROM can store. An application owns the
    /// card, so that waits for the next boot.
    pub is_spare_due: bool,
}

impl Manager {
    /// Makes the image on trial the one that the card boots. A locked card raises its counter to
    /// the image's, and retires its first key if the spare signed the image.
    ///
    /// It fails if the image does not answer, or if its trial has ended already.
    pub fn confirm(&self) -> Result<Confirmation> {
        let card = Card::of(self)?;
        card.bus.wait_until_booted()?;
        let trial = self.running_image()?.filter(|running| running.trial_left.is_some());
        // Any program can claim to be ready. But an application's device may have failed by a
        // forced activation, and then its silence says nothing of the image.
        let silence = trial
            .as_ref()
            .filter(|_| self.application().is_none())
            .and_then(|_| self.counters().err());
        let before = SecureBoot::of(&Otp::read(&card));
        card.bus.check()?;

        let _lease = self.lease("confirming an image")?;
        let due = card.between_boots(|tenure| {
            let survey = Survey::take(tenure)?;
            match (survey.trial(), &silence) {
                (None, _) => check_confirmed(&card, &survey, trial.as_ref())?,
                (Some(trial), Some(error)) => {
                    return Err(not_possible(
                        format!("{trial} does not answer ({error})"),
                        "end its trial with `uenic fw rollback`",
                    ));
                }
                (Some(trial), None) => record(tenure, &survey, trial)?,
            }
            let due = |image| {
                Some(survey.policy.once_confirmed(&image, survey.policy.admit(&image).ok()??))
            };
            Ok(survey.running_image().and_then(due))
        })?;
        let lags = |otp: &Otp| due.as_ref().is_some_and(|due| due != otp);
        if lags(&Otp::read(&card)) && self.application().is_none() {
            card.reboot(None, None, false)?;
            card.await_image(None)?;
        }
        let otp = Otp::read(&card);
        let running = self.running_image()?;
        Ok(Confirmation {
            running: running
                .ok_or_else(|| not_possible("the card runs no image", "see `uenic log`"))?,
            was_on_trial: trial.is_some(),
            before,
            after: SecureBoot::of(&otp),
            is_spare_due: lags(&otp),
        })
    }
}

/// The record comes first: a counter that rose before it would leave a power cut no image to boot.
fn record(tenure: &Tenure, survey: &Survey, trial: &Running) -> Result<()> {
    let is_bootable = survey.state(trial.slot).is_some_and(|state| state.refusal.is_none());
    if !is_bootable || survey.running_image().is_none() {
        return Err(not_possible(
            format!("slot {} no longer holds the image on trial", trial.slot),
            "end the trial with `uenic fw rollback`, and flash it again",
        ));
    }
    let confirmed = survey.known.with(Confirmed { slot: trial.slot, sha256: trial.sha256 });
    if confirmed != survey.known {
        tenure.flash(|flash| confirmed.store(flash))?;
    }
    tenure.card.regs().boot().confirm().write(CONFIRM::KEY.val(keys::CONFIRM));
    tenure.check()
}

/// With no trial, success must never let a script believe in an image that the card gave up.
/// `trial` is what was on trial a moment ago.
fn check_confirmed(card: &Card, survey: &Survey, trial: Option<&Running>) -> Result<()> {
    let (running, reason) = (&survey.boot.running, survey.boot.reason);
    let state = survey.running_slot().and_then(|slot| survey.state(slot));
    let is_confirmed = state.is_some_and(|state| state.boots_as(Role::Confirmed));
    if is_confirmed && trial.is_some_and(|trial| Some(trial.slot) == survey.running_slot()) {
        return Ok(());
    }
    if let Some(slot) = given_up(survey) {
        return Err(card.rolled_back(slot, reason, running.clone()));
    }
    let remedy = match survey.new_slot() {
        Some(slot) => format!("try the image in slot {slot} with `uenic fw activate`"),
        None if is_confirmed && trial.is_none() => return Ok(()),
        None => "`uenic fw query` shows what each slot holds".into(),
    };
    Err(not_possible(format!("no image is on trial, and the card runs {}", name(running)), remedy))
}

/// The slot of the image that the last boot rolled back, unless another has been flashed since.
fn given_up(survey: &Survey) -> Option<Slot> {
    let report = survey.boot.report?;
    let has_failed =
        matches!(survey.boot.reason, BootReason::TrialExpired | BootReason::TrialStopped);
    // If its confirmation got as far as the record, the card has come back to the same image.
    let is_back = (report.slot, report.sha256) == (report.former_slot, report.former_sha256);
    let new = survey.new_slot().and_then(|slot| survey.state(slot)?.image.as_ref());
    let is_superseded = new.is_some_and(|new| new.sha256 != report.former_sha256);
    Slot::from_code(report.former_slot).filter(|_| has_failed && !is_back && !is_superseded)
}
