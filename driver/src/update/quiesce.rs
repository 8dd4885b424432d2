//! Bringing a firmware's traffic to rest, so that the next one needs nothing of its state.

use std::net::SocketAddr;
use std::time::Duration;

use uenic_firmware_iface::admin::Quiesce;
use uenic_firmware_iface::restart::{Progress, Stage};

use crate::endpoint::address::ip_from_octets;
use crate::nic::clock::Clock;
use crate::recovery::Pause;

/// Time is counted in polls, each of which the card has answered. So a host that stands still for a
/// while does not blame a peer.
const POLL: Duration = Duration::from_millis(2);
/// Enough for a peer to get through an update of its own, and well inside the peers' deadlines.
const PATIENCE: Duration = Duration::from_secs(2);
/// A firmware that takes this long in all, with no peer to wait for, will never be done.
const LONGEST: Duration = Duration::from_secs(4);

/// How a quiesce ended.
pub(super) enum Rest {
    /// Every context is closed, and none of their packets can still come.
    Complete,
    /// It can still be called off. With no peer to blame, the firmware is at fault.
    HeldUp(Option<SocketAddr>),
    /// The firmware has failed, so what was in flight is in doubt already.
    Broken,
}

pub(super) fn quiesce(pause: &mut Pause, clock: &dyn Clock) -> Rest {
    try_quiesce(pause, clock).unwrap_or(Rest::Broken)
}

fn try_quiesce(pause: &mut Pause, clock: &dyn Clock) -> Result<Rest, String> {
    let mut waited = Duration::ZERO;
    while waited < LONGEST {
        let progress: Progress = pause.query(&Quiesce {})?;
        let peer = SocketAddr::new(ip_from_octets(progress.ip), progress.port.get());
        if progress.stage == Stage::Done as u8 {
            return pause.note_quiesced().map(|()| Rest::Complete);
        }
        if waited >= PATIENCE && !peer.ip().is_unspecified() {
            return Ok(Rest::HeldUp(Some(peer)));
        }
        clock.sleep(&[], clock.now() + POLL);
        waited += POLL;
    }
    Ok(Rest::HeldUp(None))
}
