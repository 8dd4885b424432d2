//! What a sender shows of itself.

use super::context::{Context, Lane, Packet, Phase};
use super::{Peer, Sender};
use crate::storage::{Id, Storage};
use crate::trace::{Event, PathState, Step, Tracer};
use crate::wire::envelope::{HostAddress, LinkAddress};
use crate::wire::net::Ip;
use crate::wire::ses::MAX_JOB;
use crate::{Instant, Psn, Tuning};

/// The state of one context.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each is documented with the firmware's report on an initiator")]
pub struct ContextReport {
    pub id: u16,
    pub target_id: Option<u16>,
    pub peer: HostAddress,
    pub job: u32,
    pub lane: Lane,
    pub phase: Phase,
    pub next: Psn,
    pub finished: Psn,
    pub window_psns: u32,
    pub in_flight_bytes: u32,
    pub lost_packets: u16,
    pub heard_at: Instant,
    pub entropy: u16,
    pub path: PathState,
}

/// The state of one peer.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each is documented with the firmware's report on a neighbour")]
pub struct PeerReport {
    pub id: u16,
    pub address: HostAddress,
    pub mac: Option<LinkAddress>,
    pub contexts: u16,
    pub has_answered: bool,
}

/// A context with all that its timers and window depend on.
pub(super) struct View<'a> {
    pub(super) context: &'a Context,
    pub(super) peer: &'a Peer,
    pub(super) tuning: &'a Tuning,
}

impl View<'_> {
    fn path(&self) -> PathState {
        let (round_trip, silent_rounds) = (&self.peer.round_trip, self.context.silent_rounds);
        PathState {
            round_trip_ns: round_trip.smoothed_ns,
            variation_ns: round_trip.variation_ns,
            least_round_trip_ns: round_trip.least_ns,
            reorder_window_ns: round_trip.reorder_window_ns(),
            timeout_ns: round_trip.timeout_ns(silent_rounds, self.tuning),
            silent_rounds,
            in_flight_bytes: self.peer.in_flight_bytes,
            window_bytes: self.peer.window_bytes,
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn event(&self, now: Instant, packet: &Packet, step: Step) -> Event {
        Event {
            peer: self.peer.address,
            context: packet.context.number(),
            psn: packet.psn,
            step,
            former_entropy: packet.entropy,
            age_ns: now.short_ns_since(packet.sent_at),
            path: self.path(),
        }
    }
}

impl<T, S: Storage> Sender<T, S> {
    fn view(&self, id: Id<Context>) -> View<'_> {
        let context = &self.contexts[id];
        let Self { tuning, .. } = self;
        View { context, peer: &self.peers[context.peer], tuning }
    }

    #[inline]
    pub(super) fn trace(&self, now: Instant, id: Id<Packet>, step: Step, tracer: &mut impl Tracer) {
        if tracer.is_tracing() {
            let packet = &self.packets[id];
            tracer.trace(self.view(packet.context).event(now, packet, step));
        }
    }

    /// The contexts whose ids are above `after`, lowest first.
    pub fn contexts(&self, after: u16) -> impl Iterator<Item = ContextReport> {
        self.contexts.in_use_from(after.into()).map(|id| {
            let view = self.view(id);
            let context = view.context;
            ContextReport {
                id: id.number(),
                target_id: context.target_id.map(u16::from),
                peer: view.peer.address,
                job: if context.lane == Lane::Return { 0 } else { context.job & MAX_JOB },
                lane: context.lane,
                phase: context.phase,
                next: context.next,
                finished: context.clear,
                window_psns: context.window_psns as u32,
                in_flight_bytes: context.in_flight_bytes,
                lost_packets: self.packets.iter(&context.lost).count() as u16,
                heard_at: context.heard_at,
                entropy: context.ordered_path.unwrap_or(view.peer.paths.current(&self.tuning)),
                path: view.path(),
            }
        })
    }

    /// The peers whose ids are above `after`, lowest first.
    pub fn peers(&self, after: u16) -> impl Iterator<Item = PeerReport> {
        self.peers.in_use_from(after.into()).map(|id| {
            let Peer { address, mac, has_mac, contexts, has_answered, .. } = self.peers[id];
            PeerReport {
                id: id.number(),
                address,
                mac: has_mac.then_some(mac),
                contexts,
                has_answered,
            }
        })
    }

    /// A held peer's IP address.
    #[inline]
    pub fn ip_of(&self, peer: Id<Peer>) -> &Ip {
        &self.peers[peer].address.ip
    }

    /// Where a peer that is held is.
    pub fn address_of(&self, peer: Id<Peer>) -> HostAddress {
        self.peers[peer].address
    }
}
