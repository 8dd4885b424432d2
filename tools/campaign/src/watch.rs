//! What the campaign sees from inside the simulator: each packet, and each DMA access.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use uenic::sim::{DmaAccess, Fabric, Packet, PacketKind};
use uenic_transport::wire::net::{self, Content};
use uenic_transport::wire::pds::{Header, NackCode};
use uenic_transport::wire::ses;

use crate::dice::Dice;
use crate::plan::Plan;

const BURST_STREAM: u64 = u64::MAX - 1;
/// Enough of a frame to hold its headers.
const DIGESTED_BYTES: usize = 128;
/// A count that goes from this close below its end to this close above zero has wrapped.
const NEAR: u32 = 1024;

pub(crate) struct Watch {
    /// Of every packet and every completion, with their times.
    pub(crate) digest: DefaultHasher,
    /// None of a frame that is encrypted, since its IV follows the time of day.
    digested_bytes: usize,
    dice: Dice,
    /// Until when how many packets in a hundred are lost.
    pub(crate) burst: (Duration, usize),
    pub(crate) lost_in_bursts: u64,
    /// Nothing that this card sends is heard.
    pub(crate) muted: Option<usize>,
    /// For either reason.
    pub(crate) dropped: u64,
    /// NACKs for want of a context or a record.
    pub(crate) full_nacks: u64,
    pub(crate) psns: Wraps<(usize, u16)>,
    pub(crate) message_ids: Wraps<(usize, u16)>,
    pub(crate) ring_indices: Wraps<(usize, u64)>,
    /// The memory that applications hold: each buffer's end, by its start.
    pub(crate) held: BTreeMap<usize, usize>,
    /// The first access to any of it, and by which card.
    pub(crate) trespass: Option<(usize, DmaAccess)>,
}

/// Counts the counters that were seen just below their end, and then just above zero.
#[derive(Default)]
pub(crate) struct Wraps<Name> {
    near_end: BTreeSet<Name>,
    wrapped: BTreeSet<Name>,
}

impl<Name: Ord> Wraps<Name> {
    fn see(&mut self, name: Name, value: u32, end: u32) {
        if value > end - NEAR {
            self.near_end.insert(name);
        } else if value < NEAR && self.near_end.remove(&name) {
            self.wrapped.insert(name);
        }
    }

    pub(crate) fn count(&self) -> u64 {
        self.wrapped.len() as u64
    }
}

impl Watch {
    pub(crate) fn over(fabric: &Fabric, plan: &Plan, seed: u64) -> Arc<Mutex<Self>> {
        let watch = Arc::new(Mutex::new(Self {
            digest: DefaultHasher::new(),
            digested_bytes: if plan.is_keyed { 0 } else { DIGESTED_BYTES },
            dice: Dice::new(seed, BURST_STREAM),
            burst: Default::default(),
            lost_in_bursts: 0,
            muted: None,
            dropped: 0,
            full_nacks: 0,
            psns: Wraps::default(),
            message_ids: Wraps::default(),
            ring_indices: Wraps::default(),
            held: BTreeMap::new(),
            trespass: None,
        }));
        let on_wire = Arc::clone(&watch);
        fabric.drop_if(move |packet| on_wire.lock().drops(packet));
        for card in 0..plan.machines.len() {
            let on_bus = Arc::clone(&watch);
            fabric.watch_dma(card, move |access| on_bus.lock().see_access(card, access));
        }
        watch
    }

    fn drops(&mut self, packet: &Packet<'_>) -> bool {
        let frame = packet.frame();
        (packet.time(), frame.len(), &frame[..frame.len().min(self.digested_bytes)])
            .hash(&mut self.digest);
        if matches!(packet.kind(), PacketKind::Data | PacketKind::Nack) {
            self.read_headers(packet);
        }
        let is_lost = packet.time() < self.burst.0 && self.dice.percent(self.burst.1);
        self.lost_in_bursts += u64::from(is_lost);
        let is_dropped = is_lost || self.muted.is_some_and(|card| packet.from() == Some(card));
        self.dropped += u64::from(is_dropped);
        is_dropped
    }

    fn read_headers(&mut self, packet: &Packet<'_>) -> Option<()> {
        let (frame, card) = (packet.frame(), packet.from()?);
        let Content::Udp(datagram) = net::parse(frame, frame.len()).ok()?.1 else { return None };
        match Header::parse(&frame[datagram.payload_offset()..]).ok()? {
            (Header::Nack(nack), _) => {
                let is_full = matches!(
                    nack.code,
                    NackCode::NO_CONTEXT | NackCode::NO_RESPONSE_SLOT | NackCode::NO_MESSAGE_SLOT
                );
                self.full_nacks += u64::from(is_full);
            }
            (Header::Request(request), rest) => {
                let context = (card, request.sequence.source_id);
                self.psns.see(context, request.sequence.psn.0, u32::MAX);
                let (request, _) = ses::Request::parse(request.next, rest).ok()?;
                self.message_ids.see(context, request.message_id.into(), u16::MAX.into());
            }
            _ => {}
        }
        Some(())
    }

    fn see_access(&mut self, card: usize, access: DmaAccess) {
        let addresses = &access.addresses;
        if let Some(index) = access.word_read {
            self.ring_indices.see((card, access.iova), index, u32::MAX);
        }
        let last_before = self.held.range(..addresses.end).next_back();
        if last_before.is_some_and(|(_, &end)| end > addresses.start) {
            self.trespass.get_or_insert((card, access));
        }
    }
}
