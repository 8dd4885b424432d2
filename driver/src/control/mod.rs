//! The control socket, through which other processes manage a device that has an owner.
//!
//! Every operation is a [`Request`] that a [`Visit`] answers for the device's [`Owner`]. A
//! manager in the owner's process calls its visit itself; any other has a [`Client`], and the
//! [`Server`] keeps a visit for it. So both behave alike.

pub(crate) mod channel;
mod claims;
mod client;
mod owner;
pub(crate) mod place;
mod protocol;
mod server;
mod tap;
mod visit;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use client::{Client, Lost};
pub(crate) use owner::Owner;
pub(crate) use place::Place;
#[cfg(feature = "fuzzing")]
pub(crate) use protocol::VERSION;
pub(crate) use protocol::{MAX_WRITE_WORDS, Progress, Refusal, Reply, Request, Welcome};
pub(crate) use server::Server;
pub(crate) use visit::Visit;

use crate::device::target::Target;
use crate::nic::Card;
use crate::{Device, Error, Result};

/// Between opening a device and serving, and again when it closes, an owner cannot be asked.
pub(crate) const SILENT_OWNER_GRACE: Duration = Duration::from_secs(2);
/// How long a manager that has agreed to leave may take.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(15);
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// What an application's device keeps for its managers.
pub(crate) struct Admission {
    // First, so that its visits have ended before the owner goes.
    _server: Option<Server>,
    pub(crate) owner: Arc<Owner>,
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.owner.claims.await_tap_readers();
    }
}

/// Makes `device` manageable: from this process, and at `place` from others.
pub(crate) fn admit_managers(
    device: &Device,
    card: Option<Arc<Card>>,
    place: Option<Place>,
) -> Arc<Owner> {
    let owner = Owner::application(device, card);
    // An application that cannot be inspected must still run.
    let server = place.and_then(|place| Server::start(&owner, &place).ok());
    device.shared.admit(Admission { _server: server, owner: Arc::clone(&owner) });
    owner
}

/// Calls `open` until it finds the device free, asking any manager that holds it to leave. Also
/// returns how many taps that manager had.
pub(crate) fn take_over<T>(target: &Target, open: impl Fn() -> Result<T>) -> Result<(T, usize)> {
    let (start, mut patience, mut taps) = (Instant::now(), SILENT_OWNER_GRACE, 0);
    loop {
        let is_last_try = start.elapsed() >= patience;
        let (device, cause, remedy) = match open() {
            Err(Error::InUse { device, cause, remedy }) => (device, cause, remedy),
            opened => return Ok((opened?, taps)),
        };
        let refusal = match Client::find(target) {
            Ok(Some(client)) if client.welcome.is_application => {
                let cause = format!("{cause} ({}, process {})", client.welcome.program, client.pid);
                return Err(Error::InUse { device, cause, remedy });
            }
            Ok(Some(mut manager)) => match manager.call(&Request::Leave) {
                Ok(Ok(reply)) => {
                    taps = reply.value().unwrap_or(0).max(taps);
                    patience = HANDOVER_TIMEOUT;
                    None
                }
                Ok(Err(refusal @ Refusal::InUse { .. })) => Some(refusal.into_error(&device)),
                _ => None,
            },
            // Another user's command cannot be asked to leave, but most end in a moment.
            Ok(None) | Err(Error::Forbidden { .. }) => None,
            Err(_) => return Err(Error::InUse { device, cause, remedy }),
        };
        if is_last_try && start.elapsed() >= patience {
            return Err(refusal.unwrap_or(Error::InUse { device, cause, remedy }));
        }
        std::thread::sleep(RETRY_PAUSE);
    }
}
