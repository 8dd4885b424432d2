//! The owner's side of an update under traffic.
//!
//! The owner does all of it for one request, so it does not matter what becomes of whoever asked.
//! Peers are let in only once an image has taken every object and outlived the watchdog. Up to then
//! the former image can take them back, and no message is the worse for it.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uenic_firmware_iface::admin::QueryDevice;
use uenic_regs::control::STATUS;

use super::Slot;
use super::activate::SETTLE_MS;
use super::quiesce::{Rest, quiesce};
use crate::Result;
use crate::device::shared::State;
use crate::nic::status;
use crate::nic::{Boot, Launch};
use crate::recovery::{Pause, Restart};

/// How long an image on trial may take to become ready while traffic waits, in the card's own time.
const START_PATIENCE: Duration = Duration::from_millis(200);
const SETTLE: Duration = Duration::from_millis(SETTLE_MS as u64);
const OPERATOR: &str = "an operator asked for that image";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Order {
    /// A [`Slot`]'s code; zero for the confirmed image.
    pub(super) slot: u8,
    pub(super) trial_ms: Option<u32>,
    /// A peer that will not close is no reason to call it off.
    pub(super) is_forced: bool,
}

impl Order {
    pub(crate) fn launch(self) -> Launch {
        Launch { slot: Slot::from_code(self.slot), trial_ms: self.trial_ms }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Outcome {
    /// The card has rebooted, and its registers tell what came of that.
    Rebooted,
    /// Traffic did not come to rest: because of this peer, if any.
    CalledOff(Option<SocketAddr>),
    /// The owner has booted the former image again, for this reason.
    WentBack(String),
}

/// Runs `act` with the card's firmware paused: the device's own, or else that beneath it. `act` is
/// given whichever it is.
fn with_card_paused<T>(device: &State, act: impl FnOnce(&State, Pause) -> Result<T>) -> Result<T> {
    let pause = match device.nic.beneath() {
        None => Some(device.pause()?),
        Some(_) => None,
    };
    // The transport may have moved while the pause was waited for.
    match (device.nic.beneath(), pause) {
        (None, Some(pause)) => act(device, pause),
        (beneath, pause) => {
            drop(pause);
            let beneath = beneath.expect("a transport on the host stays there");
            act(&beneath, beneath.pause()?)
        }
    }
}

/// Reboots the card of an application's `device`, whose objects and traffic go on afterwards.
pub(crate) fn switch(device: &State, boot: Boot, order: Order) -> Result<Outcome> {
    with_card_paused(device, |on_card, mut pause| {
        // To a transport on the host, the reboot is only a moment in which frames are lost.
        let has_transport = std::ptr::eq(on_card, device);
        if !has_transport {
            pause.count_as(Restart::Update);
        } else if let Rest::HeldUp(peer) = quiesce(&mut pause, boot.clock)
            && !order.is_forced
        {
            return Ok(Outcome::CalledOff(peer));
        }
        let outcome =
            Succession { device: on_card, boot, pause }.replace(order.launch(), has_transport);
        on_card.healthy().map(|()| outcome)
    })
}

/// Has `restart` reset or reboot the card of an application's `device` with no warning, and then
/// recovers that. It does not count as a failure of the firmware.
pub(crate) fn restart_under(device: &State, restart: impl FnOnce()) -> Result<()> {
    with_card_paused(device, |on_card, mut pause| {
        restart();
        // If this fails, the pause does what it can as it ends.
        let _ = on_card.nic.restart().map(|()| pause.rebuild());
        Ok(())
    })
}

/// Whatever it leaves undone, the pause recovers as it ends, or fails the device.
struct Succession<'a> {
    device: &'a State,
    boot: Boot<'a>,
    pause: Pause<'a>,
}

impl Succession<'_> {
    fn replace(mut self, launch: Launch, has_transport: bool) -> Outcome {
        let former = self.boot.present();
        let attempt = match launch.slot {
            Some(Slot::Recovery) if has_transport => self.pause.move_to_host(OPERATOR),
            _ => self.launch(launch),
        };
        let Err(cause) = attempt else { return Outcome::Rebooted };
        if self.device.nic.beneath().is_none()
            && let Err(second) = self.launch(former)
        {
            let why = format!("an update failed, and with the former image {second}");
            let _ = self.pause.move_to_host(&why);
        }
        Outcome::WentBack(cause)
    }

    fn launch(&mut self, launch: Launch) -> Result<(), String> {
        self.boot.launch(launch).map_err(|trouble| trouble.cause)?;
        let boots = self.boot.count();
        match self.take_over() {
            // The card has ended the trial by itself, and keeps the reason.
            Err(_) if self.boot.count() != boots => self.take_over(),
            outcome => outcome,
        }
    }

    fn take_over(&mut self) -> Result<(), String> {
        let is_ready = |status: status::Status| status.is_set(STATUS::READY);
        if !self.wait_on_trial(START_PATIENCE, is_ready)? {
            return Err(format!("it was not ready within {START_PATIENCE:?}"));
        }
        self.device.nic.restart()?;
        self.pause.rebuild().map_err(|error| error.to_string())?;
        self.wait_on_trial(SETTLE, |_| false)?;
        self.device.nic.check()?;
        self.pause.ask(&QueryDevice {}).map(drop)
    }

    /// Waits until `is_done`, or no image is on trial. False if the trial has run for `limit` first.
    fn wait_on_trial(
        &self,
        limit: Duration,
        is_done: impl Fn(status::Status) -> bool,
    ) -> Result<bool, String> {
        let Boot { bus, clock } = self.boot;
        let Some(first) = self.boot.trial_left() else { return Ok(true) };
        let is_late = || self.boot.trial_left().map(|left| first.saturating_sub(left) >= limit);
        let is_over = |status| is_done(status) || is_late() != Some(false);
        let waited = status::poll(bus, clock, status::BOOT_TIMEOUT, is_over);
        let last = waited.map_err(|gone| gone.cause)?;
        Ok(last.is_ok_and(&is_done) || is_late().is_none())
    }
}

impl State {
    /// A trial that runs out reboots the card with no warning. This brings the traffic to rest
    /// beforehand, and waits for that reboot or for a late confirmation.
    #[cold]
    pub(crate) fn see_trial_out(&self) {
        let (Some(bus), Ok(mut pause)) = (self.nic.registers(), self.pause()) else { return };
        let boot = Boot { bus, clock: &**self.nic.clock() };
        // Another thread may have done it meanwhile.
        if !self.nic.trial_is_ending() {
            return;
        }
        let boots = boot.count();
        let is_at_rest = matches!(quiesce(&mut pause, boot.clock), Rest::Complete);
        let _ =
            status::poll(bus, boot.clock, status::BOOT_TIMEOUT, |_| boot.trial_left().is_none());
        if is_at_rest && boot.count() != boots {
            let mut succession = Succession { device: self, boot, pause };
            if let Err(cause) = succession.take_over() {
                let why = format!("a trial ran out, and with the former image {cause}");
                let _ = succession.pause.move_to_host(&why);
            }
        }
    }
}
