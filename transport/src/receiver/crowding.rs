//! More initiators than contexts: idle ones are asked to close, and busy ones in turn, and closed ones are
//! remembered in little room.

use super::Receiver;
use crate::Instant;
use crate::storage::Storage;

/// How many contexts are looked at each time that one is wanted. A full scan would let a flood of
/// SYNs take all of the firmware's time.
const SAMPLE: usize = 8;
/// For how many initial timeouts a table counts as crowded once it has been full.
const CROWDED_TIMEOUTS: u64 = 64;
/// A busy context keeps its place until it has brought this much, so that opening it was worth while.
const TURN_BYTES: u32 = 256 << 10;

/// What is left of a closed context. Its first PSN was random, so its key tells it from new ones.
#[derive(Clone, Copy, Default)]
pub(super) struct Tombstone {
    key: u32,
    /// In units of 2^20 ns, which wrap after 52 days.
    until: u32,
}

fn coarse(time: Instant) -> u32 {
    (time.0 >> 20) as u32
}

impl Tombstone {
    /// The wrap makes one look fresh again for at most a minute.
    fn has_expired(&self, now: Instant) -> bool {
        self.until.wrapping_sub(coarse(now)) > 1 << 16
    }
}

impl<B: Copy + Default, S: Storage> Receiver<B, S> {
    pub(super) fn has_tombstone(&self, now: Instant, key: u32) -> bool {
        let is_it = |id| self.tombstones[id].key == key && !self.tombstones[id].has_expired(now);
        self.tombstone_index.find(key, is_it).is_some()
    }

    /// Remembers a context's key up to `until`. Returns whether there was room.
    pub(super) fn bury(&mut self, now: Instant, key: u32, until: Instant, is_long: bool) -> bool {
        for grave in &mut self.graves {
            if let Some((id, old)) =
                self.tombstones.release_first_if(grave, |it| it.has_expired(now))
            {
                self.tombstone_index.remove(old.key, id);
            }
        }
        let grave = &mut self.graves[usize::from(is_long)];
        let id = self.tombstones.insert_into(grave, Tombstone { key, until: coarse(until) });
        id.inspect(|&id| self.tombstone_index.insert(key, id)).is_some()
    }

    /// Before a context is opened: if the table is full, or was lately, asks some initiators to close.
    /// Waiting for it to fill again would have a few of a crowd refused time after time.
    #[inline(never)]
    pub(super) fn make_room(&mut self, now: Instant) {
        if self.contexts.free_count() == 0 {
            self.crowded_until = now + CROWDED_TIMEOUTS * u64::from(self.tuning.initial_timeout_ns);
        } else if now >= self.crowded_until {
            return;
        }
        let capacity = self.contexts.capacity();
        // SYNs are cheap to send, so they can push no established peer out of half of the table.
        let spares_established = self.unconfirmed_contexts >= capacity / 2;
        let idle_ns = u64::from(self.tuning.ack_delay_ns);
        let mut most_busy = i32::from(self.contexts.free_count() == 0);
        for _ in 0..SAMPLE.min(capacity) {
            self.hand = (self.hand + 1) % capacity;
            let Some(id) = self.contexts.find(self.hand as u16 + 1) else { continue };
            let context = &mut self.contexts[id];
            let is_idle = now >= context.heard_at + idle_ns;
            let has_had_turn = is_idle || most_busy > 0 && context.received_bytes >= TURN_BYTES;
            let is_spared = spares_established && context.last_syn_by.is_some();
            if has_had_turn && !(context.retired || context.is_unwanted || is_spared) {
                context.is_unwanted = true;
                most_busy -= i32::from(!is_idle);
                self.wake_by(id, now);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::Psn;
    use crate::receiver::context::Context;
    use crate::wire::envelope::HostAddress;

    #[test]
    fn peers_that_number_their_packets_alike_have_tombstones_of_their_own() {
        let mut keys: [u32; 8 * 8 * 8] = core::array::from_fn(|nth| {
            let host = HostAddress::from_octets((nth as u128 % 8 + 1).to_be_bytes(), 4793);
            Context::key(host, nth as u16 / 8 % 8 + 1, Psn(nth as u32 / 64))
        });
        keys.sort_unstable();
        assert!(keys.is_sorted_by(|one, next| one < next));
    }
}
