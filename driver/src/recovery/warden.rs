//! The thread that watches a device while its application computes, or sleeps where the driver
//! cannot see it.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};

use nix::sys::signal::{SigSet, SigmaskHow};

use super::WATCH_PERIOD;
use crate::device::shared::State;

pub(crate) struct Warden {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl Warden {
    /// `None` for a device that needs none. Where no thread can be started, the device is still
    /// watched whenever it is polled.
    pub(crate) fn start(device: &Arc<State>) -> Option<Self> {
        if device.nic.clock().is_virtual() || !(device.is_tenant || device.nic.can_restart()) {
            return None;
        }
        let ((stop, stopped), device) = (mpsc::channel(), Arc::clone(device));
        // The thread inherits the mask, and so never takes a signal from the application.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).ok()?;
        let thread = thread::Builder::new().name("uenic-watch".into()).spawn(move || {
            while stopped.recv_timeout(WATCH_PERIOD) == Err(RecvTimeoutError::Timeout)
                && !device.has_failed()
            {
                // A broker that is suspended does no harm to a tenant that does not need it.
                if device.is_tenant {
                    device.catch_up();
                } else {
                    device.watch();
                }
                device.wake_stranded();
            }
        });
        let _ = mask.thread_set_mask();
        Some(Self { stop, thread: thread.ok()? })
    }

    pub(crate) fn stop(self) {
        drop(self.stop);
        // A panic has been printed.
        let _ = self.thread.join();
    }
}
