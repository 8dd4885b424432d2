//! Frames from the wire: each is counted, and then handled or dropped.

use uenic_firmware_iface::{Counters, Doorbell, Status};
use uenic_transport::receiver::{Claim, Delivery, Inbox, Origin, Rejection};
use uenic_transport::sender::{Sender, Stale};
use uenic_transport::storage::{Id, Storage};
use uenic_transport::wire::net::{self, Content, UDP_PAYLOAD_OFFSET};
use uenic_transport::wire::pds::{Header, NextHeader};
use uenic_transport::wire::ses::{self, Response, ReturnCode};
use uenic_transport::wire::{ParseError, TRAILER_BYTES};
use uenic_transport::{Instant, Service};

use crate::datapath::{Frame, HEAD_BYTES, HostSpan};
use crate::link::{Head, Link};
use crate::objects::{Endpoint, Objects, Work};
use crate::work_queue::Attention;
use crate::{Datapath, Firmware};

/// How many frames are handled before the firmware looks at anything else.
const FRAMES_PER_POLL: usize = 256;

/// How long one look at an empty receive queue answers for later frames too, so that a flood of
/// them does not wait for the bus each time. No message gets here this soon after it was posted.
const LOOK_LASTS_NS: u64 = 2_000;

/// Why the receive loop ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pause {
    Drained,
    /// The oldest frame waits for a fetch of receive descriptors.
    AwaitingHost,
    OutOfTurns,
}

/// Why a frame was not handled.
enum Unhandled {
    Malformed,
    BadCrc,
    Foreign,
    Stale,
    NoRawBuffer,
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

/// What the transport's receiver acts on.
pub(crate) struct Endpoints<'a, S: Storage, D> {
    objects: &'a mut Objects<S>,
    attention: &'a mut Attention,
    link: &'a Link,
    counters: &'a mut Counters,
    datapath: &'a mut D,
    now: Instant,
    /// The host's queue has been looked at since the frame being handled arrived.
    frame_has_waited: bool,
    /// Where the payload lies in the frame being handled.
    payload_offset: usize,
    payload_bytes: u32,
}

/// Borrows the parts of a `Firmware` that its receiver acts on, and leaves the receiver free.
macro_rules! endpoints {
    ($firmware:ident, $now:ident, $datapath:ident) => {
        Endpoints {
            objects: &mut $firmware.objects,
            attention: &mut $firmware.attention,
            link: &$firmware.link,
            counters: &mut $firmware.counters,
            datapath: $datapath,
            now: $now,
            frame_has_waited: $firmware.frame_has_waited,
            payload_offset: 0,
            payload_bytes: 0,
        }
    };
}

impl<S: Storage, D: Datapath> Endpoints<'_, S, D> {
    /// Takes an endpoint's next receive, if it holds `len_bytes`.
    #[inline]
    fn take_receive(&mut self, id: Id<Endpoint>, len_bytes: u32) -> Claim<Work> {
        let endpoint = &mut self.objects.endpoints[id];
        let refused = |code| Claim::Refused { code, generation: 0 };
        let claim = match endpoint.posted.first() {
            Some(work) if work.len_bytes < len_bytes => refused(ReturnCode::TOO_LONG),
            Some(work) => {
                endpoint.posted.pop();
                Claim::Granted(work)
            }
            None if !endpoint.receives.is_known_empty() => Claim::Undecided,
            None if self.frame_has_waited => {
                endpoint.empty_until = self.now + LOOK_LASTS_NS;
                refused(ReturnCode::NO_MATCH)
            }
            // A doorbell is a posted write, which a message from another host can overtake.
            None if self.now >= endpoint.empty_until && endpoint.receives.look_again() => {
                Claim::Undecided
            }
            None => refused(ReturnCode::NO_MATCH),
        };
        if endpoint.receives.wants_fetch() {
            self.attention.add(Doorbell::Receive(id.index() as u8));
        }
        claim
    }
}

impl<S: Storage, D: Datapath> Inbox<Work> for Endpoints<'_, S, D> {
    #[inline]
    fn claim(&mut self, service: Service, request: &ses::Request) -> Claim<Work> {
        let id = match self.objects.look_up(service, request.job, request.pid, request.index) {
            Ok(id) => id,
            Err(code) => return Claim::Refused { code, generation: 0 },
        };
        let mailbox = &self.objects.endpoints[id].mailbox;
        match service.check_key(request, mailbox) {
            Ok(()) => self.take_receive(id, request.message_bytes),
            Err(code @ ReturnCode::BAD_GENERATION) => {
                Claim::Refused { code, generation: mailbox.generation() }
            }
            Err(code) => Claim::Refused { code, generation: 0 },
        }
    }

    #[inline]
    fn place(&mut self, work: Work, offset_bytes: u32) {
        if self.payload_bytes > 0 {
            let to = HostSpan {
                address: work.address + u64::from(offset_bytes),
                len_bytes: self.payload_bytes,
            };
            self.datapath.place(self.payload_offset, to);
        }
    }

    #[inline]
    fn finish(&mut self, work: Work, delivery: Option<Delivery>) {
        let Some(delivery) = delivery else {
            return self.objects.complete(&work, Status::RemoteAbort, self.datapath);
        };
        self.counters.recv_wrs += 1;
        self.counters.recv_bytes += u64::from(delivery.len_bytes);
        self.objects.complete_receive(&work, &delivery, self.datapath);
    }

    #[inline]
    fn reply(&mut self, to: &Origin, header: &Header, response: Option<&Response>) {
        let mut head = Head::of_datagram();
        head.push(|out| header.emit(out));
        if let Some(response) = response {
            head.push(|out| response.emit(out));
        }
        let (head, egress) = self.link.address(
            &self.link.route_back(to),
            &mut head,
            HostSpan::default(),
            self.counters,
        );
        self.datapath.reply(head, egress);
    }
}

impl<S: Storage> Firmware<S> {
    #[inline]
    pub(crate) fn receive(&mut self, now: Instant, datapath: &mut impl Datapath) -> Pause {
        let mut head = [0; HEAD_BYTES];
        for _ in 0..FRAMES_PER_POLL {
            let Some(frame) = datapath.peek_frame(&mut head) else { return Pause::Drained };
            let outcome = match self.objects.raw {
                Some(raw) => self.pass_to_host(now, raw, frame, datapath),
                None => self.handle_frame(
                    now,
                    &mut head[..frame.len_bytes.min(HEAD_BYTES)],
                    frame,
                    datapath,
                ),
            };
            self.frame_has_waited = matches!(outcome, Err(Unhandled::AwaitingHost));
            let counters = &mut self.counters;
            if let Err(unhandled) = outcome {
                *match unhandled {
                    Unhandled::AwaitingHost => return Pause::AwaitingHost,
                    Unhandled::Malformed => &mut counters.rx_malformed,
                    Unhandled::BadCrc => &mut counters.rx_bad_crc,
                    Unhandled::Foreign => &mut counters.rx_foreign,
                    Unhandled::Stale => &mut counters.rx_stale,
                    Unhandled::NoRawBuffer => &mut counters.rx_raw_no_buffer,
                } += 1;
                counters.rx_drops += 1;
            }
            counters.rx_pkts += 1;
            counters.rx_bytes += frame.len_bytes as u64;
            datapath.release_frame();
        }
        Pause::OutOfTurns
    }

    #[inline]
    pub(crate) fn handle_receiver_timeouts(&mut self, now: Instant, datapath: &mut impl Datapath) {
        self.receiver.handle_timeouts(now, &mut endpoints!(self, now, datapath));
    }

    fn pass_to_host(
        &mut self,
        now: Instant,
        raw: Id<Endpoint>,
        frame: Frame,
        datapath: &mut impl Datapath,
    ) -> Result<(), Unhandled> {
        let len_bytes = frame.len_bytes as u32;
        match endpoints!(self, now, datapath).take_receive(raw, len_bytes) {
            Claim::Granted(work) => {
                datapath.place(0, HostSpan { address: work.address, len_bytes });
                self.objects.complete_raw_receive(&work, len_bytes, datapath);
                Ok(())
            }
            Claim::Refused { .. } => Err(Unhandled::NoRawBuffer),
            Claim::Undecided => Err(Unhandled::AwaitingHost),
        }
    }

    #[inline]
    fn handle_frame(
        &mut self,
        now: Instant,
        head: &mut [u8],
        frame: Frame,
        datapath: &mut impl Datapath,
    ) -> Result<(), Unhandled> {
        let (hop, content) = net::parse(head, frame.len_bytes)?;
        match content {
            Content::Udp(datagram) => {
                let origin = self.link.origin_of(&hop, &datagram).ok_or(Unhandled::Foreign)?;
                let packet_bytes = usize::from(datagram.payload_bytes)
                    .checked_sub(TRAILER_BYTES)
                    .ok_or(Unhandled::Malformed)?;
                if !frame.crc_ok {
                    return Err(Unhandled::BadCrc);
                }
                let visible = &head[UDP_PAYLOAD_OFFSET..];
                self.handle_packet(
                    now,
                    &origin,
                    &visible[..packet_bytes.min(visible.len())],
                    packet_bytes,
                    datapath,
                )
            }
            Content::Arp(arp) => {
                let (peer, mac) = self
                    .link
                    .handle_arp(&hop, &arp, &mut self.counters, datapath)
                    .ok_or(Unhandled::Foreign)?;
                self.sender.learn_mac(peer, mac);
                Ok(())
            }
            Content::EchoRequest(ping) => {
                Ok(self.link.handle_ping(&hop, &ping, head, &mut self.counters, datapath)?)
            }
        }
    }

    /// `visible` is the start of a packet of `packet_bytes`, from its PDS header to its trailer.
    #[inline]
    fn handle_packet(
        &mut self,
        now: Instant,
        origin: &Origin,
        visible: &[u8],
        packet_bytes: usize,
        datapath: &mut impl Datapath,
    ) -> Result<(), Unhandled> {
        let (header, rest) = Header::parse(visible)?;
        match header {
            Header::Request(header) => {
                let (request, payload) = ses::Request::parse(header.next, rest)?;
                let header_bytes = visible.len() - payload.len();
                let (payload_offset, payload_bytes) =
                    (UDP_PAYLOAD_OFFSET + header_bytes, (packet_bytes - header_bytes) as u32);
                let mut endpoints =
                    Endpoints { payload_offset, payload_bytes, ..endpoints!(self, now, datapath) };
                self.receiver.handle_request(
                    now,
                    origin,
                    &header,
                    &request,
                    payload_bytes,
                    &mut endpoints,
                )?;
            }
            Header::Ack(ack) => {
                let response = match ack.next {
                    NextHeader::NONE | NextHeader::CLOSE_EXTENSION => None,
                    NextHeader::RESPONSE => Some(Response::parse(rest)?),
                    _ => return Err(Unhandled::Foreign),
                };
                self.counters.rx_acks += 1;
                self.sender.handle_ack(
                    now,
                    origin.peer,
                    &ack,
                    response.as_ref(),
                    &mut |event| datapath.trace(event),
                )?;
            }
            Header::Nack(nack) => {
                self.counters.rx_nacks += 1;
                self.sender
                    .handle_nack(now, origin.peer, &nack, &mut |event| datapath.trace(event))?;
            }
            Header::Control(control) if Sender::<Work, S>::wants_control(&control) => {
                if let Some(ack) = self.sender.handle_control(now, origin.peer, &control)? {
                    endpoints!(self, now, datapath).reply(origin, &Header::Ack(ack), None);
                }
            }
            Header::Control(control) => {
                self.receiver.handle_control(
                    now,
                    origin,
                    &control,
                    &mut endpoints!(self, now, datapath),
                )?;
            }
        }
        Ok(())
    }
}
