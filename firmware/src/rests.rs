//! Tenants' queues that have brought descriptors which came to nothing.
//!
//! Nothing else slows those down, since they take no room and wait for no peer. A ring full of them
//! would take all of the firmware's time, and keep a frame waiting for a receive for ever. So such
//! a queue counts as empty for a while, and only one at a time is taken up again.

use uenic_firmware_iface::{Doorbell, Slot};
use uenic_transport::Instant;
use uenic_transport::storage::{Id, Storage};

use crate::Firmware;
use crate::objects::Endpoint;

/// A core takes up to a quarter of this for a burst of bad descriptors.
const REST_NS: u32 = 100_000;

pub(crate) struct Rests {
    /// When the next one ends.
    pub(crate) due: Instant,
    /// Where the search for it goes on: an endpoint's slot, above one bit for which of its queues.
    hand: usize,
}

impl Default for Rests {
    fn default() -> Self {
        Self { due: Instant::NEVER, hand: 0 }
    }
}

impl<S: Storage> Firmware<S> {
    /// For an endpoint's send queue, or else its receive queue.
    #[cold]
    #[inline(never)]
    pub(crate) fn start_rest(&mut self, now: Instant, id: Id<Endpoint>, of_sends: bool) {
        let endpoint = &mut self.station.objects.endpoints[id];
        if endpoint.tenant.is_some() {
            (if of_sends { &mut endpoint.sends } else { &mut endpoint.receives }).rest();
            self.rests.due = self.rests.due.min(now.after(REST_NS));
            self.next_chore = self.next_chore.min(self.rests.due);
        }
    }

    #[inline(never)]
    pub(crate) fn end_one_rest(&mut self, now: Instant) {
        self.rests.due = Instant::NEVER;
        let queues = 2 * self.station.objects.endpoints.capacity();
        for _ in 0..queues {
            self.rests.hand = (self.rests.hand + 1) % queues;
            let slot = (self.rests.hand / 2) as Slot;
            let of_sends = self.rests.hand.is_multiple_of(2);
            let doorbell = if of_sends { Doorbell::Send(slot) } else { Doorbell::Receive(slot) };
            if self.work_queue(doorbell).is_some_and(|queue| queue.end_rest()) {
                self.rests.due = now.after(REST_NS);
                return self.station.attention.add(doorbell);
            }
        }
    }
}
