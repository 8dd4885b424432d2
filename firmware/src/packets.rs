//! Hands any Ultra Ethernet packet to the part of the transport that it is for.

use uenic_firmware_iface::management;
use uenic_transport::receiver::{Extent, Incoming, Origin};
use uenic_transport::sender::RudiAnswer;
use uenic_transport::storage::Storage;
use uenic_transport::wire::ParseError;
use uenic_transport::wire::net::{UDP_BYTES, ip_header_bytes};
use uenic_transport::wire::pds::{Header, NextHeader, Target};
use uenic_transport::wire::ses::{self, DataResponse, Extension, Response};
use uenic_transport::{Instant, Mode};

use crate::egress::Wire;
use crate::inbox::Endpoints;
use crate::ingress::Unhandled;
use crate::{Datapath, Firmware};

/// What follows a packet's PDS header.
struct Body<'a> {
    origin: &'a Origin,
    /// As far as they are in sight.
    words: &'a [u32],
    /// How many words of the packet are in sight, and its size without the trailer.
    seen_words: usize,
    len_bytes: u32,
}

impl Body<'_> {
    /// The payload, which starts where `rest` does.
    fn payload(&self, rest: &[u32]) -> Extent {
        let header_bytes = 4 * (self.seen_words - rest.len()) as u32;
        let outer_bytes = (ip_header_bytes(self.origin.peer.ip.is_ipv6()) + UDP_BYTES) as u32;
        Extent {
            header_bytes: outer_bytes + header_bytes,
            len_bytes: self.len_bytes - header_bytes,
        }
    }

    #[inline(never)]
    fn request(&self, next: NextHeader, mode: Mode) -> Result<Incoming, ParseError> {
        let (request, rest) = ses::Request::read(next, self.words)?;
        let (extension, rest) = Extension::read(request.opcode, rest)?;
        Ok(Incoming { origin: *self.origin, mode, request, extension, payload: self.payload(rest) })
    }

    #[inline(never)]
    fn data(&self, next: NextHeader) -> Result<(DataResponse, Extent), ParseError> {
        DataResponse::read(next, self.words).map(|(data, rest)| (data, self.payload(rest)))
    }

    #[inline(never)]
    fn response(&self) -> Result<Response, ParseError> {
        Ok(Response::read(self.words)?.0)
    }
}

fn has_data(next: NextHeader) -> bool {
    matches!(next, NextHeader::DATA_RESPONSE | NextHeader::SMALL_DATA_RESPONSE)
}

fn needs_open_context(header: &Header) -> bool {
    match header {
        Header::Request(request) => !matches!(request.sequence.target, Target::Syn { .. }),
        Header::Rudi(_) | Header::Datagram(_) => false,
        _ => true,
    }
}

impl<S: Storage> Firmware<S> {
    /// For a packet that starts with `words`, and has `len_bytes` before its trailer.
    pub(crate) fn handle_packet(
        &mut self,
        now: Instant,
        origin: &Origin,
        (words, len_bytes): (&[u32], u32),
        datapath: &mut impl Datapath,
    ) -> Result<(), Unhandled> {
        let seen_words = words.len().min(len_bytes as usize / 4);
        let demand = Header::congestion_state(words);
        let (header, words) = Header::read(&words[..seen_words])?;
        let body = &Body { origin, words, seen_words, len_bytes };
        self.station.counters.rx_nacks += u64::from(matches!(header, Header::Nack(_)));
        // The contexts may live on, in a transport on the host whose raw endpoint is still to come.
        if self.receiver.is_held(now)
            && self.station.objects.endpoints.is_empty()
            && needs_open_context(&header)
        {
            return Err(Unhandled::Stale);
        }
        let is_for_sender = match &header {
            Header::Request(request) => has_data(request.next),
            Header::Ack(_) | Header::Nack(_) => true,
            Header::Control(control) => self.sender.wants_control(origin.peer, control),
            Header::Rudi(rudi) => rudi.is_response,
            Header::Datagram(_) => false,
        };
        let inbox =
            &mut Endpoints { station: &mut self.station, sender: &mut self.sender, datapath };
        if let Header::Nack(nack) = &header
            && self.receiver.handle_disowning(now, origin.peer, nack, inbox)
        {
            return Ok(());
        }
        if is_for_sender {
            return self.pass_to_sender(now, &header, body, datapath);
        }
        self.pass_to_receiver(now, &header, body, datapath)?;
        if let (Header::Request(request), Some(state)) = (&header, demand) {
            self.receiver.handle_demand(now, origin, &request.sequence, state);
        }
        Ok(())
    }

    fn pass_to_sender(
        &mut self,
        now: Instant,
        header: &Header,
        body: &Body<'_>,
        datapath: &mut impl Datapath,
    ) -> Result<(), Unhandled> {
        self.station.counters.rx_acks += u64::from(matches!(header, Header::Ack(_)));
        let (sender, origin, from) = (&mut self.sender, body.origin, body.origin.peer);
        let wire = &mut Wire::new(&mut self.station, datapath);
        Ok(match header {
            Header::Request(request) => {
                let (data, payload) = body.data(request.next)?;
                sender.handle_returned(now, origin, request, (&data, payload), wire)
            }
            Header::Ack(ack) if has_data(ack.next) => {
                let (data, payload) = body.data(ack.next)?;
                sender.handle_ack_with_data(now, from, ack, (&data, payload), wire)
            }
            Header::Ack(ack) => {
                let response = match ack.next {
                    NextHeader::RESPONSE => Some(body.response()?),
                    NextHeader::NONE | NextHeader::CLOSE_EXTENSION => None,
                    _ => return Err(Unhandled::Foreign),
                };
                let handled = sender.handle_ack(now, from, ack, response.as_ref(), wire);
                handled.inspect_err(|_| sender.disown(origin, ack, wire))
            }
            Header::Nack(nack) => sender.handle_nack(now, origin, nack, wire),
            Header::Control(control) => sender.handle_control(now, origin, control, wire),
            Header::Rudi(rudi) => {
                let answer = match rudi.next {
                    NextHeader::RESPONSE => RudiAnswer::Plain(body.response()?),
                    next => {
                        body.data(next).map(|(data, payload)| RudiAnswer::Data(data, payload))?
                    }
                };
                sender.handle_rudi_response(now, from, rudi, &answer, wire)
            }
            Header::Datagram(_) => return Err(Unhandled::Foreign),
        }?)
    }

    fn pass_to_receiver(
        &mut self,
        now: Instant,
        header: &Header,
        body: &Body<'_>,
        datapath: &mut impl Datapath,
    ) -> Result<(), Unhandled> {
        let receiver = &mut self.receiver;
        let inbox =
            &mut Endpoints { station: &mut self.station, sender: &mut self.sender, datapath };
        Ok(match header {
            Header::Request(request) => {
                let mode = if request.sequence.ordered { Mode::Rod } else { Mode::Rud };
                receiver.handle_request(now, request, &body.request(request.next, mode)?, inbox)
            }
            Header::Control(control) => receiver.handle_control(now, body.origin, control, inbox),
            Header::Rudi(rudi) => receiver.handle_rudi_request(
                now,
                rudi,
                &body.request(rudi.next, Mode::Rudi)?,
                inbox,
            ),
            Header::Datagram(next) => {
                let incoming = &body.request(*next, Mode::Uud)?;
                if incoming.request.job == management::JOB {
                    return self.handle_management(incoming, datapath);
                }
                receiver.handle_datagram(incoming, inbox)
            }
            Header::Ack(_) | Header::Nack(_) => return Err(Unhandled::Foreign),
        }?)
    }
}
