//! A host may stop the firmware for a while, as with SIGSTOP. That time is no silence of a peer's.
//!
//! The clock must not stand still for it, since targets forget contexts by their own. So the peers'
//! deadlines grow by the stall instead, for as long as any silence from before it could last.

use uenic_transport::Instant;
use uenic_transport::storage::Storage;

use crate::Firmware;

/// A heartbeat that is later than this was held up by more than a busy scheduler.
const SHORTEST_NS: u64 = 1_000_000_000;

/// For a peer that has never answered, and for any other.
#[derive(Default)]
pub(crate) struct Stalls([Option<Extension>; 2]);

struct Extension {
    usual_ns: u64,
    extended_ns: u64,
    until: Instant,
}

impl<S: Storage> Firmware<S> {
    /// Comes before each heartbeat, and so before the timers that a stall has made due.
    pub(crate) fn excuse_stall(&mut self, now: Instant) {
        let has_beaten = self.next_heartbeat != Instant::AT_ONCE;
        let late_ns = if has_beaten { now.ns_since(self.next_heartbeat) } else { 0 };
        let mut settings = *self.sender.settings();
        let deadlines = [&mut settings.unreachable_after_ns, &mut settings.unresponsive_after_ns];
        for (deadline_ns, extension) in deadlines.into_iter().zip(&mut self.stalls.0) {
            // The host may have configured another since.
            extension.take_if(|it| it.extended_ns != *deadline_ns);
            if late_ns >= SHORTEST_NS {
                let usual_ns = extension.as_ref().map_or(*deadline_ns, |it| it.usual_ns);
                *deadline_ns = deadline_ns.saturating_add(late_ns);
                *extension =
                    Some(Extension { usual_ns, extended_ns: *deadline_ns, until: now + usual_ns });
            } else if let Some(over) = extension.take_if(|it| now >= it.until) {
                *deadline_ns = over.usual_ns;
            }
        }
        self.sender.set_deadlines(&settings);
        // Without a driver, it is to keep no context open.
        if self.admin.is_some() {
            self.receiver.configure(&settings);
        }
    }
}
