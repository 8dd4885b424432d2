//! Frames from the wire: each is counted, and then handled or dropped.

use uenic_transport::Instant;
use uenic_transport::receiver::{Denial, Origin, Rejection, USUAL_WORDS};
use uenic_transport::sender::{Stale, USUAL_ACK_WORDS};
use uenic_transport::storage::{Id, Storage};
use uenic_transport::wire::envelope::{Envelope, PADDING_BYTES};
use uenic_transport::wire::net::{self, Content};
use uenic_transport::wire::pds::Ack;
use uenic_transport::wire::{ByteOut, Out, ParseError, TRAILER_BYTES};

use crate::count::count;
use crate::datapath::{FrameWord, HEAD_BYTES, HeadWords, HostSpan, Refusal};
use crate::egress::Wire;
use crate::inbox::Endpoints;
use crate::objects::Endpoint;
use crate::{Datapath, Firmware};

/// Why the receive loop ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pause {
    Drained,
    /// The oldest frame waits for a fetch of receive descriptors.
    AwaitingHost,
    OutOfTurns,
}

/// Why a frame was not handled.
pub(crate) enum Unhandled {
    Malformed,
    BadCrc,
    Foreign,
    Stale,
    NoRawBuffer,
    /// With the code of a [`Refusal`].
    Refused(u8),
    AwaitingHost,
}

impl From<ParseError> for Unhandled {
    fn from(error: ParseError) -> Self {
        match error {
            ParseError::Malformed => Self::Malformed,
            ParseError::Foreign => Self::Foreign,
        }
    }
}

impl From<Rejection> for Unhandled {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Malformed => Self::Malformed,
            Rejection::Stale => Self::Stale,
            Rejection::Foreign => Self::Foreign,
            Rejection::Undecided => Self::AwaitingHost,
        }
    }
}

impl From<Stale> for Unhandled {
    fn from(_: Stale) -> Self {
        Self::Stale
    }
}

/// One copy of the code for all but the short way.
#[inline(never)]
pub(crate) fn envelope_of(head: &HeadWords, is_ipv6: bool) -> (Envelope, &[u32]) {
    Envelope::read(head, is_ipv6)
}

impl<S: Storage> Firmware<S> {
    #[inline(always)]
    pub(crate) fn receive<D: Datapath>(&mut self, now: Instant, datapath: &mut D) -> Pause {
        let (mut buffer, mut turns) = ([0; _], D::BATCH);
        loop {
            let Some((frame, head)) = datapath.peek_words(&mut buffer) else {
                return Pause::Drained;
            };
            let may_be_usual = frame.is_packet() && !self.looks_closely;
            if may_be_usual && self.handle_usual(now, head, datapath) {
                count(&mut self.station.counters.rx_pkts, 1);
                count(&mut self.station.counters.rx_bytes, frame.len_bytes());
            } else if D::SHUNS_LONG_WAY && turns < D::BATCH && self.is_fetching_receives() {
                return Pause::OutOfTurns;
            } else if !self.handle_any(now, head, frame, datapath) {
                return Pause::AwaitingHost;
            }
            datapath.release_frame();
            turns -= 1;
            if turns == 0 {
                return Pause::OutOfTurns;
            }
        }
    }

    /// The short way, for a sealed frame over IPv4. Returns whether that was all it needed.
    #[inline(always)]
    fn handle_usual<D: Datapath>(
        &mut self,
        now: Instant,
        head: &HeadWords,
        datapath: &mut D,
    ) -> bool {
        let (envelope, words) = Envelope::read(head, false);
        if Ack::is_usual(words[0]) {
            return self.handle_usual_ack(now, head, datapath);
        }
        let overhead_bytes = (4 * USUAL_WORDS + TRAILER_BYTES) as u32;
        if let Some(origin) = self.station.link.origin_of::<D>(&envelope)
            && let Some(payload_bytes) = envelope.payload_bytes.checked_sub(overhead_bytes)
            && let Some(words) = words.first_chunk()
        {
            let inbox =
                &mut Endpoints { station: &mut self.station, sender: &mut self.sender, datapath };
            return self.receiver.handle_usual_request(now, &origin, words, payload_bytes, inbox);
        }
        false
    }

    #[inline(always)]
    fn handle_usual_ack<D: Datapath>(
        &mut self,
        now: Instant,
        head: &HeadWords,
        datapath: &mut D,
    ) -> bool {
        let (envelope, words) = Envelope::read(head, false);
        if let Some(Origin { peer, .. }) = self.station.link.origin_of::<D>(&envelope)
            && envelope.payload_bytes as usize >= 4 * USUAL_ACK_WORDS + TRAILER_BYTES
            && let Some(words) = words.first_chunk()
            && self.sender.handle_usual_ack(
                now,
                peer,
                words,
                &mut Wire::new(&mut self.station, datapath),
            )
        {
            count(&mut self.station.counters.rx_acks, 1);
            return true;
        }
        false
    }

    /// Handles and counts any frame. Returns `false` if it must wait for the host.
    #[inline(never)]
    fn handle_any(
        &mut self,
        now: Instant,
        head: &HeadWords,
        frame: FrameWord,
        datapath: &mut impl Datapath,
    ) -> bool {
        // What has been decrypted goes only to its own job.
        let is_public = frame.domain() == 0 || frame.is_mirrored();
        if !self.station.frame_has_waited && is_public {
            self.station.taps.capture(now, frame, datapath);
        }
        let outcome = match self.station.objects.raw {
            _ if frame.is_mirrored() => return true,
            Some(raw) if is_public => self.pass_to_host(raw, frame, datapath),
            _ if frame.crc_ok() => self.handle_sealed(now, head, frame, datapath),
            _ if frame.refusal() != 0 => Err(Unhandled::Refused(frame.refusal() as u8)),
            _ => match self.handle_trimmed(head, frame, datapath) {
                Some(()) => Ok(()),
                None => self.handle_unsealed(head, frame, datapath),
            },
        };
        self.station.frame_has_waited = matches!(outcome, Err(Unhandled::AwaitingHost));
        if !self.station.frame_has_waited {
            self.station.end_wait(now);
        }
        self.review_ingress();
        let counters = &mut self.station.counters;
        if let Err(unhandled) = outcome {
            *match unhandled {
                Unhandled::AwaitingHost => return false,
                Unhandled::Malformed => &mut counters.rx_malformed,
                Unhandled::BadCrc => &mut counters.rx_bad_crc,
                Unhandled::Foreign => &mut counters.rx_foreign,
                Unhandled::Stale => &mut counters.rx_stale,
                Unhandled::NoRawBuffer => &mut counters.rx_raw_no_buffer,
                Unhandled::Refused(it) if it == Refusal::NoKey as u8 => &mut counters.rx_no_key,
                Unhandled::Refused(it) if it == Refusal::Altered as u8 => &mut counters.rx_altered,
                Unhandled::Refused(it) if it == Refusal::Replayed as u8 => {
                    &mut counters.rx_replayed
                }
                Unhandled::Refused(_) => &mut counters.rx_wrong_domain,
            } += 1;
            counters.rx_drops += 1;
        }
        counters.rx_pkts += 1;
        counters.rx_bytes += u64::from(frame.len_bytes());
        true
    }

    /// Call it when anything has changed that keeps frames from the short way.
    pub(crate) fn review_ingress(&mut self) {
        let station = &self.station;
        self.looks_closely = station.frame_has_waited
            || station.objects.raw.is_some()
            || station.taps.is_capturing();
    }

    fn pass_to_host(
        &mut self,
        raw: Id<Endpoint>,
        frame: FrameWord,
        datapath: &mut impl Datapath,
    ) -> Result<(), Unhandled> {
        let len_bytes = frame.len_bytes();
        match (Endpoints { station: &mut self.station, sender: &mut self.sender, datapath })
            .take_receive(raw, len_bytes)
        {
            Ok(work) => {
                datapath.place(0, HostSpan { address: work.address, len_bytes });
                self.station.objects.complete_raw_receive(&work, len_bytes, datapath);
                Ok(())
            }
            Err(Denial::Refused { .. } | Denial::Busy) => Err(Unhandled::NoRawBuffer),
            Err(Denial::Undecided) => Err(Unhandled::AwaitingHost),
        }
    }

    /// Answers neighbours and ping, and says what is wrong with anything else.
    #[inline(never)]
    fn handle_unsealed<D: Datapath>(
        &mut self,
        head: &HeadWords,
        frame: FrameWord,
        datapath: &mut D,
    ) -> Result<(), Unhandled> {
        let mut bytes = [0; size_of::<HeadWords>()];
        ByteOut::fill(&mut bytes, |out| head.iter().for_each(|&word| out.put(word)));
        let bytes = &mut bytes[PADDING_BYTES..][..HEAD_BYTES.min(frame.len_bytes() as usize)];
        let (hop, content) = net::parse(bytes, frame.len_bytes() as usize)?;
        match content {
            Content::Udp(datagram) => {
                self.origin_of::<D>(&envelope_of(head, datagram.destination.is_ipv6()).0)?;
                let has_trailer = usize::from(datagram.payload_bytes) >= TRAILER_BYTES;
                Err(if has_trailer { Unhandled::BadCrc } else { Unhandled::Malformed })
            }
            Content::Neighbour(message) => Ok(self.handle_neighbour(&hop, &message, datapath)?),
            Content::EchoRequest(ping) => Ok(self.handle_ping(&hop, &ping, bytes, datapath)?),
        }
    }

    pub(crate) fn origin_of<D: Datapath>(&self, envelope: &Envelope) -> Result<Origin, Unhandled> {
        let origin = self.station.link.origin_of::<D>(envelope);
        origin.filter(|origin| origin.peer.ip.is_unicast()).ok_or(Unhandled::Foreign)
    }

    fn handle_sealed<D: Datapath>(
        &mut self,
        now: Instant,
        head: &HeadWords,
        frame: FrameWord,
        datapath: &mut D,
    ) -> Result<(), Unhandled> {
        let (envelope, words) = envelope_of(head, frame.is_ipv6());
        let len_bytes = envelope.payload_bytes.saturating_sub(TRAILER_BYTES as u32);
        let mut origin = self.origin_of::<D>(&envelope)?;
        origin.peer.domain = frame.domain().into();
        self.handle_packet(now, &origin, (words, len_bytes), datapath)
    }
}
