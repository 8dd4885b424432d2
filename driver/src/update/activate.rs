//! Rebooting a card into another image, and back.

use std::time::Duration;

use uenic_boot::{Confirmed, TRIAL_MS};
use uenic_regs::Readable;
use uenic_regs::boot::STATE;
use uenic_regs::control::{STATUS, STOP};

use super::error::{incomplete, name, not_possible};
use super::survey::{Survey, examine};
use super::tenure::{BOOT_TIMEOUT, Card, Tenure};
use super::{BootReason, Order, Outcome, Role, Running, Slot, UpdateError};
use crate::manage::Manager;
use crate::nic::status;
use crate::{Error, Result};

/// An image may report ready and hang at once. This outlasts the watchdog, in the card's own time.
pub(super) const SETTLE_MS: u32 = 25;

/// How to [activate](Manager::activate) an image. By default it is the one that was flashed, with
/// the card's own deadline, and at no risk to the messages of an application that owns the card.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Activation {
    slot: Option<Slot>,
    deadline: Option<Duration>,
    is_forced: bool,
}

impl Activation {
    /// Boots this slot: on trial, unless it holds the confirmed image or the recovery image.
    pub fn slot(self, slot: Slot) -> Self {
        Self { slot: Some(slot), ..self }
    }

    /// How long the image has to be confirmed, from 10 ms to 24 h.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Goes on even if a peer will not close its contexts. To the application that owns the card,
    /// that is then like a crash of the firmware.
    pub fn force(self, is_forced: bool) -> Self {
        Self { is_forced, ..self }
    }

    fn deadline_ms(&self) -> Result<Option<u32>> {
        let checked = |deadline: Duration| {
            let ms = u32::try_from(deadline.as_millis()).ok().filter(|ms| TRIAL_MS.contains(ms));
            ms.ok_or_else(|| {
                Error::InvalidArgument(format!(
                    "a trial cannot last {deadline:?}; allow 10 ms to 24 h"
                ))
            })
        };
        self.deadline.map(checked).transpose()
    }
}

impl Manager {
    /// Boots the image that was flashed, on trial, and waits until it is ready or the card has
    /// given it up. With no new image, a card that does not run its confirmed one boots that.
    ///
    /// If an application or a broker has the card open, its traffic pauses meanwhile, and no message
    /// fails, is lost or is repeated. That holds too if this fails because a
    /// [peer will not close](UpdateError::PeerWillNotClose), or the image
    /// [cannot take over](UpdateError::CannotTakeOver).
    pub fn activate(&self, how: &Activation) -> Result<Running> {
        let card = Card::of(self)?;
        let deadline_ms = how.deadline_ms()?;
        let slot = card.exclusively("activating an image", |tenure| {
            let survey = Survey::take(tenure)?;
            let slot = choose(tenure, &survey, how.slot)?;
            card.reboot(Some(slot), deadline_ms, how.is_forced).map(|()| slot)
        })?;
        card.await_image(Some(slot))
    }

    /// Ends a trial. Outside one, it returns to the image that was confirmed before this one, which
    /// is booted on trial, and confirmed once it answers. An application fares as in
    /// [`activate`](Self::activate), and `force` is as in [`Activation::force`].
    pub fn roll_back(&self, force: bool) -> Result<Running> {
        let card = Card::of(self)?;
        let slot = card.exclusively("rolling back", |tenure| {
            let survey = Survey::take(tenure)?;
            let on_trial =
                survey.trial().map(|trial| Confirmed { slot: trial.slot, sha256: trial.sha256 });
            // A confirmation that was cut short has made the image on trial the confirmed one.
            let ends_trial = on_trial.is_some() && on_trial != survey.known.current;
            let slot = if ends_trial { None } else { Some(previous_slot(&survey)?) };
            let deadline_ms = Some(uenic_regs::param::TRIAL_DEADLINE_RESET);
            card.reboot(slot, deadline_ms, force).map(|()| slot)
        })?;
        let running = card.await_image(slot)?;
        if slot.is_some() { Ok(self.confirm()?.running) } else { Ok(running) }
    }
}

fn choose(tenure: &Tenure, survey: &Survey, named: Option<Slot>) -> Result<Slot> {
    if named != Some(Slot::Recovery) {
        survey.refuse_during_trial()?;
    }
    let not_running = survey.default_slot().filter(|&slot| Some(slot) != survey.running_slot());
    let Some(slot) = named.or(survey.new_slot()).or(not_running) else {
        let refused =
            survey.with_role(Role::New).and_then(|state| Some((state.slot, state.refusal?)));
        return Err(not_possible(
            match refused {
                Some((slot, refusal)) => format!("the card would not boot slot {slot}: {refusal}"),
                None => format!(
                    "there is no new image, and the card runs {}",
                    name(&survey.boot.running)
                ),
            },
            "flash one with `uenic fw flash IMAGE`, or go back with `uenic fw rollback`",
        ));
    };
    let refusal = match survey.state(slot) {
        Some(state) => state.refusal,
        None => examine(tenure, slot, &survey.policy, &survey.known)?.0.refusal,
    };
    refusal.map_or(Ok(slot), |refusal| {
        let cause = format!("the card would not boot slot {slot}: {refusal}");
        Err(not_possible(cause, "`uenic fw query` shows what each slot holds"))
    })
}

fn previous_slot(survey: &Survey) -> Result<Slot> {
    let cause = match survey.with_role(Role::Previous).map(|state| (state.slot, state.refusal)) {
        Some((slot, None)) => return Ok(slot),
        Some((slot, Some(refusal))) => {
            format!("the card would not boot the previous image, in slot {slot}: {refusal}")
        }
        None => "no image is on trial, and the flash holds no previous one".into(),
    };
    Err(not_possible(cause, "flash the image that you want with `uenic fw flash IMAGE`"))
}

impl Card {
    /// Has the boot ROM launch `slot`, or else the confirmed image. It takes the lease.
    pub(super) fn reboot(
        &self,
        slot: Option<Slot>,
        deadline_ms: Option<u32>,
        force: bool,
    ) -> Result<()> {
        let slot = slot.map_or(0, |slot| slot as u8);
        match self.manager.reboot(Order { slot, trial_ms: deadline_ms, is_forced: force })? {
            Outcome::Rebooted => Ok(()),
            Outcome::CalledOff(Some(peer)) => Err(UpdateError::PeerWillNotClose { peer }.into()),
            Outcome::CalledOff(None) => Err(not_possible(
                "the firmware does not bring its traffic to rest",
                "stop the application first, or insist with --force",
            )),
            Outcome::WentBack(cause) => {
                let running = self.manager.running_image()?;
                Err(UpdateError::CannotTakeOver { cause, running }.into())
            }
        }
    }

    /// Waits for the outcome of a [`reboot`](Self::reboot). It needs no lease, so that another
    /// process can end a trial that never gets ready.
    pub(super) fn await_image(&self, wanted: Option<Slot>) -> Result<Running> {
        let regs = self.regs();
        let left_ms = || regs.boot().trial_left().get();
        let timeout = Duration::from_millis(left_ms().min(*TRIAL_MS.end()).into()) + BOOT_TIMEOUT;
        let mut left_when_ready_ms = None;
        self.wait("ended a trial that never got ready", timeout, |status| {
            let has_settled = status.is_set(STATUS::READY)
                && left_when_ready_ms.get_or_insert_with(left_ms).saturating_sub(left_ms())
                    >= SETTLE_MS;
            has_settled || !regs.boot().state().is_set(STATE::ON_TRIAL)
        })?;
        self.bus.wait_until_booted()?;

        let boot = self.between_boots(|tenure| tenure.last_boot())?;
        let refusal = wanted.and_then(|slot| boot.report?.refusal(slot));
        match (wanted, boot.reason, boot.running) {
            (Some(slot), BootReason::TrialExpired | BootReason::TrialStopped, running) => {
                Err(self.rolled_back(slot, boot.reason, running))
            }
            (Some(slot), _, running)
                if running.as_ref().is_none_or(|running| running.slot != slot) =>
            {
                let cause = match refusal {
                    Some(refusal) => format!("the boot ROM refused slot {slot}: {refusal}"),
                    None => format!("the card was rebooted again while slot {slot} started"),
                };
                Err(incomplete(cause, format!("it runs {}", name(&running))))
            }
            (_, _, Some(running)) if !running.is_stopped => Ok(running),
            _ => {
                let trouble = status::why_stopped(self);
                self.bus.check()?;
                Err(trouble.on(&self.manager.name()))
            }
        }
    }

    pub(super) fn rolled_back(
        &self,
        slot: Slot,
        reason: BootReason,
        running: Option<Running>,
    ) -> Error {
        let cause = match reason {
            BootReason::TrialStopped => {
                status::stop_cause(self.regs().control().stop().read(STOP::CAUSE))
            }
            _ => "its deadline passed before it was confirmed",
        };
        let error = UpdateError::RolledBack { slot, reason, cause: cause.into(), running };
        self.bus.check().err().unwrap_or(error.into())
    }
}
