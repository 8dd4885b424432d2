//! A frame on the fabric, as a test sees it.

use std::fmt;
use std::time::Duration;

use uenic_firmware::wire::net::{self, Content};
use uenic_firmware::wire::pds::{Header, Sequence};
use uenic_firmware::wire::{TRAILER_BYTES, ses};

use crate::port::past_tag;

/// What a frame carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum PacketKind {
    /// Part of a message, sent for the first time or again.
    Data,
    /// An acknowledgement.
    Ack,
    /// A refusal.
    Nack,
    /// A control packet, such as one that closes a context.
    Control,
    /// Anything else: ARP, neighbour discovery, ping, other protocols.
    Other,
}

/// A frame as its sender put it on the fabric, before any fault.
#[derive(Clone, Copy)]
pub struct Packet<'a> {
    frame: &'a [u8],
    from: Option<usize>,
    time_ns: u64,
    /// The PDS header, and what lies between it and the trailer.
    pds: Option<(Header, &'a [u8])>,
}

impl<'a> Packet<'a> {
    pub(crate) fn new(frame: &'a [u8], from: Option<usize>, time_ns: u64) -> Self {
        Self { frame, from, time_ns, pds: parse_pds(past_tag(frame)) }
    }

    /// What it carries.
    pub fn kind(&self) -> PacketKind {
        match self.pds {
            Some((header, _)) if header.is_data() => PacketKind::Data,
            Some((Header::Ack(_) | Header::Rudi(_), _)) => PacketKind::Ack,
            Some((Header::Nack(_), _)) => PacketKind::Nack,
            Some((Header::Control(_), _)) => PacketKind::Control,
            _ => PacketKind::Other,
        }
    }

    /// The card that sent it; `None` if it came in through the TAP.
    pub fn from(&self) -> Option<usize> {
        self.from
    }

    /// When it was sent, by the fabric's clock.
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.time_ns)
    }

    /// Whether it is a data or control packet that has been sent before.
    pub fn is_resend(&self) -> bool {
        let is_repeated_rudi =
            matches!(self.pds, Some((Header::Rudi(it), _)) if it.retransmitted && !it.is_response);
        is_repeated_rudi || self.sequence().is_some_and(|sequence| sequence.retransmitted)
    }

    /// Its packet sequence number; for an ACK or a NACK, that of the packet it answers.
    pub fn psn(&self) -> Option<u32> {
        match self.pds?.0 {
            Header::Ack(ack) => Some(ack.answered.0),
            Header::Nack(nack) => Some(nack.psn.0),
            Header::Rudi(rudi) => Some(rudi.id),
            _ => Some(self.sequence()?.psn.0),
        }
    }

    /// The bytes of the message that it carries. Empty unless it is a data packet.
    pub fn payload(&self) -> &'a [u8] {
        let Some((Header::Request(request), rest)) = self.pds else { return &[] };
        ses::Request::parse(request.next, rest).map_or(&[], |(_, payload)| payload)
    }

    /// The whole Ethernet frame, without the FCS.
    pub fn frame(&self) -> &'a [u8] {
        self.frame
    }

    fn sequence(&self) -> Option<Sequence> {
        match self.pds?.0 {
            Header::Request(request) => Some(request.sequence),
            Header::Control(control) => Some(control.sequence),
            _ => None,
        }
    }
}

impl fmt::Debug for Packet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packet")
            .field("time", &self.time())
            .field("from", &self.from)
            .field("kind", &self.kind())
            .field("psn", &self.psn())
            .field("is_resend", &self.is_resend())
            .field("frame_bytes", &self.frame.len())
            .finish()
    }
}

/// Ports say nothing here: a process on the fallback may listen on any.
fn parse_pds(frame: &[u8]) -> Option<(Header, &[u8])> {
    let Ok((_, Content::Udp(datagram))) = net::parse(frame, frame.len()) else { return None };
    let body_bytes = usize::from(datagram.payload_bytes).checked_sub(TRAILER_BYTES)?;
    Header::parse(frame.get(datagram.payload_offset()..)?.get(..body_bytes)?).ok()
}
