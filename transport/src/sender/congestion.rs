//! Tells congestion control and path selection what becomes of packets, and applies what they decide.
//!
//! A peer is *calm* until something is marked, trimmed or lost. It then has the host's whole window,
//! takes its paths in turn, and its ACKs go the short way. Only a peer in trouble has a [`Watch`].

use super::context::{Context, Lane, Packet, PacketState};
use super::recovery::IMPAIRED_ROUNDS;
use super::round_trip::held_ns;
use super::{Peer, Sender};
use crate::config::MAX_TIMEOUT_NS;
use crate::congestion::{
    Acked, Algorithm, CREDIT_UNIT_BYTES, Link, Missed, Nscc, PathMemory, Scale, Verdict,
};
use crate::storage::{Id, Storage};
use crate::trace::Reason;
use crate::wire::pds::{Ack, Nack, NackCode};
use crate::{Instant, Settings};

/// A peer is calm again after this many round trips without trouble, or half a second. It then
/// tries every path, and so finds one that has come back.
const CALM_ROUND_TRIPS: u32 = 256;

/// What is kept about a peer in trouble. It can be taken for another at any time: the window is
/// the peer's own, and the rest is soon learnt again.
#[derive(Clone, Copy, Default)]
pub(super) struct Watch {
    peer: Option<Id<Peer>>,
    troubled_at: u32,
    /// When the last probe left, if it has had no answer.
    probed_at: Option<u32>,
    nscc: Nscc,
    pub(super) paths: PathMemory,
}

/// What must be noted of an ACK before its packets are finished.
pub(super) struct Before {
    in_flight_bytes: u32,
    round_trip_ns: Option<u32>,
}

impl Context {
    /// RUDI has no congestion control, but counts towards the peer's window.
    pub(super) fn window_bytes(&self, peer: &Peer, settings: &Settings) -> u32 {
        if self.lane == Lane::Idempotent { settings.window_bytes } else { peer.window_bytes }
    }
}

fn low_bits(now: Instant) -> u32 {
    now.0 as u32
}

impl<T: Copy + Default, S: Storage> Sender<T, S> {
    /// After a change of the settings or the tuning, every peer starts afresh.
    pub(super) fn restart_congestion_control(&mut self) {
        self.link = Link::new(&self.tuning.congestion, &self.settings);
        let mut cursor = self.peers.next_in_use(None);
        while let Some(id) = cursor {
            self.start_afresh(id);
            cursor = self.peers.next_in_use(cursor);
        }
    }

    pub(super) fn start_afresh(&mut self, id: Id<Peer>) {
        self.end_watch(id);
        let peer = &mut self.peers[id];
        peer.is_calm = false;
        peer.window_bytes = match self.tuning.congestion.algorithm {
            Algorithm::None => self.link.limit_bytes,
            Algorithm::Nscc => self.link.first_window(),
            Algorithm::Rccc => self.link.speculative_credit(peer.round_trip.least_ns),
        };
    }

    pub(super) fn end_watch(&mut self, id: Id<Peer>) {
        if let Some(watch) = self.peers[id].paths.set_watch(None, &self.tuning) {
            watch.of_mut(&mut self.watches).peer = None;
        }
    }

    /// The peer's watch. Without one it takes that which was handed out longest ago.
    fn watch(&mut self, now: Instant, id: Id<Peer>) -> &mut Watch {
        let watch = self.peers[id].paths.watch().unwrap_or_else(|| {
            let watch = Id::at(self.next_watch);
            self.next_watch = (self.next_watch + 1) % self.watches.len() as u16;
            if let Some(former) = watch.of_mut(&mut self.watches).peer {
                self.end_watch(former);
            }
            let peer = &mut self.peers[id];
            peer.is_calm = false;
            peer.paths.set_watch(Some(watch), &self.tuning);
            *watch.of_mut(&mut self.watches) = Watch {
                peer: Some(id),
                troubled_at: low_bits(now),
                probed_at: None,
                nscc: Nscc::new(low_bits(now)),
                paths: PathMemory::new(peer.paths.current(&self.tuning)),
            };
            watch
        });
        watch.of_mut(&mut self.watches)
    }

    pub(super) fn algorithm(&self, id: Id<Context>) -> Algorithm {
        let Context { lane, account, .. } = &self.contexts[id];
        match self.tuning.congestion.algorithm {
            _ if *lane == Lane::Idempotent => Algorithm::None,
            // An initiator grants no credit for the data of its reads.
            Algorithm::Rccc if *lane == Lane::Return || account.is_ignored() => Algorithm::Nscc,
            algorithm => algorithm,
        }
    }

    pub(super) fn window_of(&self, context: &Context) -> u32 {
        context.window_bytes(&self.peers[context.peer], &self.settings)
    }

    /// The lost packet to send again now, if the window has room. One that is to break a silence
    /// needs none, since what fills the window may all be lost.
    pub(super) fn next_resend(&self, context: &Context) -> Option<Id<Packet>> {
        let peer = &self.peers[context.peer];
        if context.in_flight_bytes == 0 || context.is_within_share(peer, self.window_of(context)) {
            return context.lost.first();
        }
        context.lost.last().filter(|&packet| {
            matches!(self.packets[packet].state, PacketState::Lost(Reason::Probe | Reason::Timeout))
        })
    }

    pub(super) fn scale(&self, peer: Id<Peer>) -> Scale {
        self.link.scale(self.peers[peer].round_trip.least_ns)
    }

    fn blame_path(&mut self, now: Instant, peer: Id<Peer>, entropy: u16, verdict: Option<Verdict>) {
        let paths = self.tuning.paths;
        let watch = self.watch(now, peer);
        watch.troubled_at = low_bits(now);
        if let Some(verdict) = verdict {
            watch.paths.blame(entropy, verdict, paths);
        }
    }

    /// A packet has arrived. It was not marked, unless the ACK in hand says so.
    pub(super) fn praise_path(&mut self, id: Id<Packet>) {
        let packet = &self.packets[id];
        // A burst's packets would fill the memory with one path.
        if let Some(watch) = self.peers[self.contexts[packet.context].peer].paths.watch()
            && self.tuning.burst_bytes == 0
            && packet.state == PacketState::InFlight
        {
            watch.of_mut(&mut self.watches).paths.praise(packet.entropy);
        }
    }

    #[inline(never)]
    pub(super) fn before_ack(&mut self, now: Instant, id: Id<Context>, ack: &Ack) -> Before {
        let peer = self.contexts[id].peer;
        let packet = self.find_packet(id, ack.answered).map(|packet| self.packets[packet]);
        let packet = packet.filter(|it| !ack.answers_probe && it.state != PacketState::Arrived);
        let marked = packet.filter(|_| ack.congestion_marked).map(|packet| packet.entropy);
        if let Some(entropy) = marked {
            self.counters.rx_ecn_echoes += 1;
            self.blame_path(now, peer, entropy, Some(Verdict::Marked));
            let Peer { has_probed, .. } = &mut self.peers[peer];
            // All its round trips so far may have met a queue, which a probe passes.
            if !core::mem::replace(has_probed, true) && self.algorithm(id) == Algorithm::Nscc {
                self.contexts[id].owed.set_timing(true);
            }
        }
        if let Some(watch) = self.peers[peer].paths.watch() {
            let watch = watch.of_mut(&mut self.watches);
            watch.paths.suspect(marked);
            watch.paths.answered = packet.map(|packet| packet.entropy).or(watch.paths.answered);
            if let Some(probed_at) = watch.probed_at.take_if(|_| ack.answers_probe) {
                let round_trip_ns = low_bits(now).wrapping_sub(probed_at).min(MAX_TIMEOUT_NS);
                self.peers[peer].round_trip.bound(self.link.with_payload(round_trip_ns));
            }
        }
        let timed = packet.filter(|packet| packet.was_resent() == ack.retransmitted);
        Before {
            in_flight_bytes: self.peers[peer].in_flight_bytes,
            round_trip_ns: timed.map(|packet| packet.age_ns(now).saturating_sub(held_ns(ack.sack))),
        }
    }

    pub(super) fn note_probe(&mut self, now: Instant, id: Id<Context>) {
        self.watch(now, self.contexts[id].peer).probed_at = Some(low_bits(now));
    }

    #[inline(never)]
    pub(super) fn after_ack(&mut self, now: Instant, id: Id<Context>, ack: &Ack, before: &Before) {
        let (peer_id, algorithm) = (self.contexts[id].peer, self.algorithm(id));
        let (scale, peer) = (self.scale(peer_id), &self.peers[peer_id]);
        let sack = ack.sack.unwrap_or_default();
        let acked = Acked {
            bytes: before.in_flight_bytes - peer.in_flight_bytes,
            in_flight_bytes: peer.in_flight_bytes,
            is_marked: ack.congestion_marked,
            round_trip_ns: before.round_trip_ns,
            penalty: sack.penalty,
            restores: sack.restores,
        };
        if acked.penalty > 0 {
            self.blame_path(now, peer_id, 0, None);
        }
        let peer = &self.peers[peer_id];
        let is_over = match peer.paths.watch() {
            Some(watch) => {
                let watch = watch.of(&self.watches);
                let quiet_ns = low_bits(now).wrapping_sub(watch.troubled_at);
                quiet_ns > scale.period_ns.saturating_mul(CALM_ROUND_TRIPS).min(MAX_TIMEOUT_NS)
                    && !watch.nscc.is_overrun
            }
            // Unless this is its first answer, its watch was taken.
            None => algorithm != Algorithm::Nscc || peer.window_bytes >= self.link.first_window(),
        };
        if is_over {
            self.end_watch(peer_id);
        }
        match algorithm {
            Algorithm::Rccc => {
                self.spend_credit(now, id, acked.bytes);
                if let Some(total) = sack.credit {
                    self.take_credit(now, id, total * CREDIT_UNIT_BYTES);
                }
            }
            _ if is_over => {
                let peer = &mut self.peers[peer_id];
                (peer.is_calm, peer.window_bytes) =
                    (peer.round_trip.is_measured(), self.link.limit_bytes);
            }
            Algorithm::Nscc if acked.bytes > 0 => {
                self.adjust(now, id, acked.bytes, |nscc, window| {
                    nscc.on_ack(low_bits(now), window, &acked, &scale)
                })
            }
            Algorithm::Nscc | Algorithm::None => {}
        }
    }

    /// Has NSCC change the window, after `bytes` have left flight.
    #[inline(always)]
    fn adjust(
        &mut self,
        now: Instant,
        id: Id<Context>,
        bytes: u32,
        change: impl FnOnce(&mut Nscc, u32) -> u32,
    ) {
        let peer = self.contexts[id].peer;
        let window = self.peers[peer].window_bytes;
        let window = change(&mut self.watch(now, peer).nscc, window);
        self.set_window(now, id, window, bytes);
    }

    #[inline(never)]
    fn set_window(&mut self, now: Instant, id: Id<Context>, window: u32, bytes: u32) {
        let peer = self.contexts[id].peer;
        self.peers[peer].window_bytes = window.min(self.link.limit_bytes);
        // A context with nothing in flight may always send, so less than that is a pause.
        if window < bytes.min(self.link.limit_bytes) && self.contexts[id].in_flight_bytes == 0 {
            let scale = self.scale(peer);
            let pause_ns =
                self.watch(now, peer).nscc.pause_ns(window, bytes, &scale).min(MAX_TIMEOUT_NS);
            // Senders that met the same queue would otherwise come back together.
            let pause_ns = pause_ns - pause_ns / 4 + self.draw() % (pause_ns / 2 + 1);
            let context = &mut self.contexts[id];
            context.paused_until = context.paused_until.max(now.after(pause_ns));
        }
    }

    /// Takes a packet out of flight that the target says came trimmed. It has passed those in the
    /// queue, and so does not show them to be lost.
    #[inline(never)]
    pub(super) fn handle_trim(&mut self, now: Instant, id: Id<Packet>, nack: &Nack) {
        let (packet, code) = (self.packets[id], nack.code);
        if packet.state != PacketState::InFlight || packet.was_resent() != nack.retransmitted {
            return;
        }
        let context = packet.context;
        let bytes = match self.contexts[context].ordered_path {
            Some(_) => self.go_back(context, packet.psn),
            None => self.take_out_of_flight(id),
        };
        (self.contexts[context].quiet_since, self.contexts[context].silent_rounds) = (now, 0);
        let peer = self.contexts[context].peer;
        // Headers alone pass every queue. With several copies it is not known which this was.
        if !packet.was_resent() {
            self.peers[peer].round_trip.bound(self.link.with_payload(packet.age_ns(now)));
        }
        // Every path ends in the same last hop.
        self.blame_path(
            now,
            peer,
            packet.entropy,
            (code == NackCode::TRIMMED).then_some(Verdict::Trimmed),
        );
        let (scale, in_flight_bytes) = (self.scale(peer), self.peers[peer].in_flight_bytes);
        match self.algorithm(context) {
            Algorithm::None => {}
            Algorithm::Nscc => self.adjust(now, context, bytes, |nscc, window| {
                nscc.on_trim(low_bits(now), window, Missed { bytes, in_flight_bytes }, &scale)
            }),
            Algorithm::Rccc => self.lose_credit(now, context, bytes),
        }
    }

    /// A packet has just been taken out of flight, as lost.
    #[inline(never)]
    pub(super) fn heed_loss(&mut self, now: Instant, id: Id<Packet>) {
        let packet = self.packets[id];
        let (context, bytes) = (packet.context, packet.window_cost_bytes());
        let peer = self.contexts[context].peer;
        self.blame_path(now, peer, packet.entropy, Some(Verdict::Lost));
        // A silence may mean that an ACK is lost, and another would double the wait.
        if matches!(packet.state, PacketState::Lost(Reason::Probe | Reason::Timeout))
            && let Some(entropy) = self.watch(now, peer).paths.answered.take()
        {
            self.peers[peer].paths.steer(entropy);
        }
        // After so long, nothing is left on the old path for an ordered flow to overtake.
        if let Context { ordered_path: Some(path), silent_rounds: IMPAIRED_ROUNDS.., .. } =
            &mut self.contexts[context]
        {
            *path = self.peers[peer].paths.avoiding(*path, &self.tuning, &mut self.watches);
        }
        let (scale, smoothed_ns) = (self.scale(peer), self.peers[peer].round_trip.smoothed_ns);
        let in_flight_bytes = self.peers[peer].in_flight_bytes;
        match self.algorithm(context) {
            Algorithm::None => {}
            Algorithm::Nscc => self.adjust(now, context, bytes, |nscc, window| {
                nscc.on_loss(
                    low_bits(now),
                    window,
                    Missed { bytes, in_flight_bytes },
                    smoothed_ns,
                    &scale,
                )
            }),
            Algorithm::Rccc => self.lose_credit(now, context, bytes),
        }
    }
}
