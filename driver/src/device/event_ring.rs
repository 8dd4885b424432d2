//! Reading the firmware's events, and putting them in the application's terms.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use uenic_firmware_iface::Handle;
use uenic_firmware_iface::admin::EVENTS_OFFSET;
use uenic_firmware_iface::event::{self, DEPTH, EventKind};

use crate::dma::RingMemory;
use crate::endpoint::address::ip_from_octets;
use crate::recovery::Restart;
use crate::{Address, Event};

/// An event as the firmware wrote it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum RawEvent {
    Entry([u8; size_of::<event::Event>()]),
    Lost(u32),
    /// The driver's own.
    Restarted(Restart),
}

/// The host's end of the event ring.
#[derive(Default)]
pub(crate) struct EventRing {
    taken: u32,
}

impl EventRing {
    pub(crate) fn take(&mut self, admin_block: &RingMemory) -> Vec<RawEvent> {
        let mut events = Vec::new();
        // Bounded, since the firmware may write as fast as this reads.
        for _ in 0..2 * DEPTH {
            let wanted = self.taken.wrapping_add(1);
            let slot = EVENTS_OFFSET + self.taken as usize % DEPTH * size_of::<event::Event>();
            let number = admin_block.load(slot + offset_of!(event::Event, number));
            let ahead = number.wrapping_sub(wanted);
            if ahead.cast_signed() < 0 {
                break;
            }
            let entry = admin_block.read(slot);
            // The check must be read after all that it vouches for.
            std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
            crate::ordering::device_barrier();
            if ahead == 0 && admin_block.load(slot + offset_of!(event::Event, check)) == wanted {
                events.push(RawEvent::Entry(entry));
                self.taken = wanted;
                continue;
            }
            // The slot after this one holds the oldest that can be left.
            let lost = ahead.saturating_sub(DEPTH as u32) + 1;
            self.taken = self.taken.wrapping_add(lost);
            match events.last_mut() {
                Some(RawEvent::Lost(count)) => *count = count.saturating_add(lost),
                _ => events.push(RawEvent::Lost(lost)),
            }
        }
        events
    }
}

/// The latest endpoint in each slot, dropped or not.
#[derive(Default)]
pub(crate) struct EndpointNames(BTreeMap<u16, (Handle, Address)>);

impl EndpointNames {
    pub(crate) fn introduce(&mut self, handle: Handle, address: Address) {
        self.0.insert(handle.index(), (handle, address));
    }

    /// `None` for a kind that is newer than this driver, or an endpoint that is long gone.
    pub(crate) fn describe(&self, event: RawEvent) -> Option<Event> {
        let entry: event::Event = match event {
            RawEvent::Entry(bytes) => zerocopy::transmute!(bytes),
            RawEvent::Lost(count) => return Some(Event::Lost(count)),
            RawEvent::Restarted(Restart::Recovery) => return Some(Event::Recovered),
            RawEvent::Restarted(Restart::Update) => return Some(Event::Updated),
            RawEvent::Restarted(Restart::MoveToHost) => return Some(Event::MovedToHost),
        };
        let endpoint = || {
            let &(handle, address) = self.0.get(&entry.endpoint.index())?;
            (handle == entry.endpoint).then_some(address)
        };
        Some(match EventKind::from_code(entry.kind)? {
            EventKind::PeerUnresponsive => {
                Event::PeerUnresponsive(SocketAddr::new(ip_from_octets(entry.ip), entry.port.get()))
            }
            EventKind::SendsDrained => Event::SendsDrained(endpoint()?),
            EventKind::SendQueueBroken => Event::SendQueueBroken(endpoint()?),
            EventKind::ReceiveQueueBroken => Event::ReceiveQueueBroken(endpoint()?),
        })
    }
}

#[cfg(test)]
mod tests {
    use uenic_firmware_iface::admin::BLOCK_BYTES;
    use zerocopy::FromZeros;

    use super::*;
    use crate::Device;

    #[test]
    fn overwritten_events_are_counted_and_the_rest_come_in_order() {
        let device = Device::open("udp:127.0.0.1:0").unwrap();
        for written in [0, 3, 64, 65, 200] {
            let mut block = RingMemory::new(&device.shared.nic, BLOCK_BYTES).unwrap();
            for number in 1..=written {
                let mut entry = event::Event::new_zeroed();
                (entry.kind, entry.port) = (EventKind::PeerUnresponsive as u8, number.into());
                (entry.check, entry.number) = (u32::from(number).into(), u32::from(number).into());
                let slot = usize::from(number - 1) % DEPTH;
                block.write(EVENTS_OFFSET + slot * size_of::<event::Event>(), entry);
            }
            let lost = u16::saturating_sub(written, DEPTH as u16);
            let kept = (lost + 1..=written)
                .map(|port| Event::PeerUnresponsive(SocketAddr::from(([0u8; 16], port))));
            let expected: Vec<_> =
                (lost > 0).then_some(Event::Lost(lost.into())).into_iter().chain(kept).collect();
            let (mut ring, names) = (EventRing::default(), EndpointNames::default());
            let events = ring.take(&block).into_iter().filter_map(|event| names.describe(event));
            assert_eq!(events.collect::<Vec<_>>(), expected);
            assert!(ring.take(&block).is_empty());
        }
    }
}
