//! What the transport's receiver acts on: the endpoints, and the receives that they hold.

use uenic_firmware_iface::{Doorbell, Status};
use uenic_transport::Service;
use uenic_transport::receiver::{Claim, Delivery, Extent, Inbox, Origin};
use uenic_transport::storage::{Id, Storage};
use uenic_transport::wire::net::UDP_PAYLOAD_OFFSET;
use uenic_transport::wire::pds::Header;
use uenic_transport::wire::ses::{self, Response, ReturnCode};

use crate::datapath::HostSpan;
use crate::link::count_frame_sent;
use crate::objects::{Endpoint, Work};
use crate::semantic::Semantic;
use crate::work_queue::REFILL_ROOM;
use crate::{Datapath, Station};

/// How long one look at an empty receive queue answers for later frames too, so that a flood of
/// them does not wait for the bus each time. No message gets here this soon after it was posted.
const LOOK_LASTS_NS: u32 = 2_000;

pub(crate) struct Endpoints<'a, S: Storage, D> {
    pub(crate) station: &'a mut Station<S>,
    pub(crate) datapath: &'a mut D,
}

impl<S: Storage, D: Datapath> Endpoints<'_, S, D> {
    /// Takes an endpoint's next receive, if it holds `len_bytes`.
    #[inline(always)]
    pub(crate) fn take_receive(&mut self, id: Id<Endpoint>, len_bytes: u32) -> Claim<Work> {
        let endpoint = &mut self.station.objects.endpoints[id];
        let Some(work) = endpoint.posted.first() else {
            return match self.is_surely_empty(id) {
                true => Claim::Refused { code: ReturnCode::NO_MATCH, generation: 0 },
                false => Claim::Undecided,
            };
        };
        if work.len_bytes < len_bytes {
            return Claim::Refused { code: ReturnCode::TOO_LONG, generation: 0 };
        }
        endpoint.posted.pop();
        if endpoint.posted.room() >= REFILL_ROOM && endpoint.receives.wants_fetch() {
            self.station.attention.add(Doorbell::Receive(id.index() as u8));
        }
        Claim::Granted(work)
    }

    /// For an endpoint with no receive at hand. If the host may have posted one, that is looked into.
    #[inline(never)]
    fn is_surely_empty(&mut self, id: Id<Endpoint>) -> bool {
        let (endpoint, now) = (&mut self.station.objects.endpoints[id], self.datapath.now());
        let is_empty = if !endpoint.receives.is_known_empty() {
            false
        } else if self.station.frame_has_waited {
            endpoint.empty_until = now.after(LOOK_LASTS_NS);
            true
        } else {
            // A doorbell is a posted write, which a message from another host can overtake.
            now < endpoint.empty_until || !endpoint.receives.look_again()
        };
        if endpoint.receives.wants_fetch() {
            self.station.attention.add(Doorbell::Receive(id.index() as u8));
        }
        is_empty
    }
}

impl<S: Storage, D: Datapath> Inbox<Work> for Endpoints<'_, S, D> {
    #[inline(always)]
    fn claim(&mut self, service: Service, request: &ses::Request) -> Claim<Work> {
        let (objects, ses::Request { job, pid, index, .. }) = (&self.station.objects, *request);
        let Some(id) = objects.look_up(service, job, pid, index) else {
            return Claim::Refused { code: objects.what_is_wrong(job, pid), generation: 0 };
        };
        let mailbox = &objects.endpoints[id].mailbox;
        match service.check_key(request, mailbox) {
            Ok(()) => self.take_receive(id, request.message_bytes),
            Err(code @ ReturnCode::BAD_GENERATION) => {
                Claim::Refused { code, generation: mailbox.generation() }
            }
            Err(code) => Claim::Refused { code, generation: 0 },
        }
    }

    #[inline(always)]
    fn place(&mut self, work: &Work, offset_bytes: u32, payload: Extent) {
        if payload.len_bytes > 0 {
            let address = work.address + u64::from(offset_bytes);
            let to = HostSpan { address, len_bytes: payload.len_bytes };
            self.datapath.place(UDP_PAYLOAD_OFFSET + payload.header_bytes as usize, to);
        }
    }

    #[inline(always)]
    fn finish(&mut self, work: &Work, delivery: Option<Delivery>) {
        let Station { objects, counters, .. } = self.station;
        let Some(delivery) = delivery else {
            return objects.complete(work, Status::RemoteAbort, self.datapath);
        };
        counters.recv_wrs += 1;
        counters.recv_bytes += u64::from(delivery.len_bytes);
        objects.complete_receive(work, &delivery, self.datapath);
    }

    #[inline(always)]
    fn reply(&mut self, to: &Origin, header: &Header, response: Option<&Response>) {
        let semantic = response.map_or(Semantic::Nothing, Semantic::Response);
        let packet = self.station.link.answer::<D>(to, header, semantic, 0);
        self.datapath.reply_words(&packet, packet.egress::<D>());
        count_frame_sent(&mut self.station.counters, packet.frame_bytes());
    }
}
