//! Updating a card's firmware under traffic.

use std::ops::ControlFlow;

use uenic::Error;
use uenic::update::{Activation, UpdateError};
use uenic_boot::make;
use uenic_firmware_iface::image::Version;

use super::{Run, note};
use crate::Kind;
use crate::figures::Count;
use crate::violation::{Checked, broken};

impl Run {
    /// Flashes and activates an image, and then confirms it or rolls it back.
    pub(super) fn update(&mut self, host: usize) -> Checked {
        let Some(manager) = self.hosts[host].as_ref().map(|it| it.device.manager()) else {
            return Ok(());
        };
        let was_troubled = self.may_stop_an_update();
        self.end_trial(host);
        let version = Version::new(1, 0, self.ledger.next_id() as u16);
        let flashed = manager.flash(&make::native_image(version), |_| ControlFlow::Continue(()));
        let mut outcome = flashed.map(drop);
        if outcome.is_ok() {
            self.stir(host)?;
            self.count_at_once(Kind::Update, host);
            note!(self, "host {host} activates {version}");
            outcome = self.switch(|| manager.activate(&Activation::default()));
        }
        if outcome.is_ok() {
            self.stir(host)?;
            self.poll_briefly(host)?;
            outcome = if self.dice.percent(20) {
                note!(self, "host {host} rolls back");
                self.switch(|| manager.roll_back(false))
            } else {
                manager.confirm().map(drop)
            };
        }
        note!(self, "host {host} ends its update: {outcome:?}");
        self.observe()?;
        if let Err(error) = outcome {
            let is_called_off =
                matches!(error, Error::Update(UpdateError::PeerWillNotClose { .. }));
            let has_had_no_turn = is_called_off && self.plan.is_crowded();
            if !has_had_no_turn && !was_troubled && !self.may_stop_an_update() {
                broken!(Cause, "the update of card {host} failed: {error}");
            }
            self.figures.count(Count::UpdatesCalledOff, 1);
            self.weather.cards[host].may_be_on_trial = true;
        }
        Ok(())
    }

    fn switch<T>(&mut self, reboot: impl FnOnce() -> uenic::Result<T>) -> uenic::Result<()> {
        let pause = self.dice.micros(1, 15);
        self.fabric.run_for(pause);
        reboot().map(|_| self.figures.count(Count::Updates, 1))
    }

    fn may_stop_an_update(&self) -> bool {
        self.is_shaken() || !self.plan.is_gentle && !self.is_calm()
    }

    /// So that no trial's deadline reboots the card later, as a fault that nobody injected.
    pub(super) fn end_trial(&mut self, host: usize) {
        if self.weather.cards[host].may_be_on_trial
            && let Some(process) = &self.hosts[host]
        {
            self.weather.cards[host].may_be_on_trial = process.device.manager().confirm().is_err();
        }
    }
}
