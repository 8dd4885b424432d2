//! Looking after a device, and failing it for good.

use std::sync::TryLockError;
use std::sync::atomic::Ordering::SeqCst;

use super::State;
use crate::completion::signal;
use crate::device::authority::Authority;
use crate::recovery::WATCH_PERIOD;
use crate::{Error, Result};

impl State {
    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    pub(crate) fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    pub(crate) fn healthy(&self) -> Result<()> {
        self.origin.check()?;
        self.failure().map_or(Ok(()), |cause| Err(Error::DeviceFailed(cause.into())))
    }

    /// Stops the device for good, and wakes everyone who waits on it. The first cause stands.
    #[cold]
    pub(crate) fn fail(&self, cause: String) -> Error {
        self.progress.is_abandoned.store(true, SeqCst);
        let cause = self.failure.get_or_init(|| {
            self.nic.stop();
            cause
        });
        self.nic.vectors().iter().for_each(signal::raise);
        Error::DeviceFailed(cause.clone())
    }

    /// Fails the device, and the one beneath it, because their card is being restarted.
    pub(crate) fn abort(&self, cause: &str) {
        self.fail(cause.into());
        if let Some(beneath) = self.nic.beneath() {
            beneath.abort(cause);
        }
    }

    /// Asks the hardware how it is, and recovers it if need be.
    pub(crate) fn check(&self) {
        self.look(|authority| authority.check());
        self.catch_up();
    }

    /// Notices a dead firmware, and recovers it. While the heartbeat moves, this reads no register.
    pub(crate) fn watch(&self) {
        let now = self.nic.clock().now();
        let is_due = self.last_look.try_lock().is_ok_and(|mut last| {
            let is_due = now >= *last + WATCH_PERIOD;
            *last = if is_due { now } else { *last };
            is_due
        });
        if is_due {
            if self.healthy().is_ok() && self.nic.trial_is_ending() {
                self.see_trial_out();
            }
            self.look(|authority| authority.watch());
        }
        self.catch_up();
    }

    fn look(&self, how: impl FnOnce(&mut dyn Authority) -> Result<(), String>) {
        let mut authority = match self.authority.try_lock() {
            Ok(authority) => authority,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            // Whoever has it runs a command, and so will notice.
            Err(TryLockError::WouldBlock) => return,
        };
        if self.healthy().is_ok()
            && let Err(cause) = how(&mut **authority)
        {
            self.fail(cause);
        }
    }
}
