//! What the transport's receiver acts on: the endpoints, and the receives that they hold.

use uenic_firmware_iface::admin::EndpointState;
use uenic_firmware_iface::{Doorbell, Slot, Status};
use uenic_transport::receiver::{
    Claim, Delivery, Denial, Extent, Inbox, Incoming, Origin, ReturnOrder, SmallData,
};
use uenic_transport::sender::Sender;
use uenic_transport::storage::{Id, Storage};
use uenic_transport::wire::envelope::HostAddress;
use uenic_transport::wire::pds::Header;
use uenic_transport::wire::ses::{self, Extension, Response, ReturnCode, Semantic};
use uenic_transport::{Action, Instant, Marks, Service};

use crate::datapath::HostSpan;
use crate::holds::Flow;
use crate::link::count_frame_sent;
use crate::objects::{ABSOLUTE, Endpoint, Work};
use crate::partitions::Direction;
use crate::{Datapath, Station};

/// How long one look at an empty receive queue answers for later frames too, so that a flood of
/// them does not wait for the bus each time. No message gets here this soon after it was posted.
const LOOK_LASTS_NS: u32 = 2_000;

pub(crate) struct Endpoints<'a, S: Storage, D> {
    pub(crate) station: &'a mut Station<S>,
    /// It sends the data of peers' reads.
    pub(crate) sender: &'a mut Sender<Work, S>,
    pub(crate) datapath: &'a mut D,
}

impl<S: Storage, D: Datapath> Endpoints<'_, S, D> {
    /// Takes an endpoint's next receive, if it is at hand and holds `len_bytes`.
    #[inline(always)]
    fn pop_receive(&mut self, id: Id<Endpoint>, len_bytes: u32) -> Option<Work> {
        let objects = &mut self.station.objects;
        let Endpoint { posted: share, receives, .. } = &mut objects.endpoints[id];
        let work = objects.posted.pop(id, share, len_bytes)?;
        if objects.posted.refill_room(share).is_some() && receives.wants_fetch() {
            self.station.attention.add_inline(Doorbell::Receive(id.index() as Slot));
        }
        Some(work)
    }

    /// The same, or why not.
    #[inline(never)]
    pub(crate) fn take_receive(
        &mut self,
        id: Id<Endpoint>,
        len_bytes: u32,
    ) -> Result<Work, Denial> {
        match self.pop_receive(id, len_bytes) {
            Some(work) => Ok(work),
            None if !self.station.objects.endpoints[id].posted.is_empty() => {
                Err(ReturnCode::TOO_LONG.into())
            }
            None if self.is_surely_empty(id) => Err(ReturnCode::NO_MATCH.into()),
            None => self.station.may_wait(id, self.datapath).and(Err(Denial::Undecided)),
        }
    }

    /// For an endpoint with no receive at hand. If the host may have posted one, that is looked into.
    #[inline(never)]
    fn is_surely_empty(&mut self, id: Id<Endpoint>) -> bool {
        let (endpoint, now) = (&mut self.station.objects.endpoints[id], self.datapath.now());
        let sleeps = endpoint.receives.sleeps();
        let sleeps_before = *self.station.errand.sleeps_before.get_or_insert(sleeps);
        // Doorbells can keep a queue awake for ever. The second look began after the frame came.
        let is_empty = if !endpoint.receives.is_known_empty() {
            sleeps.wrapping_sub(sleeps_before) >= 2
        } else if self.station.frame_has_waited {
            endpoint.empty_until = now.after(LOOK_LASTS_NS);
            true
        } else {
            // A doorbell is a posted write, which a message from another host can overtake.
            now < endpoint.empty_until || !endpoint.receives.look_again()
        };
        if endpoint.receives.wants_fetch() {
            self.station.attention.add(Doorbell::Receive(id.index() as Slot));
        }
        is_empty
    }

    /// The endpoint that a request names, if it admits the sender and has the right key.
    pub(crate) fn endpoint_for(&mut self, incoming: &Incoming) -> Result<Id<Endpoint>, Denial> {
        let (objects, request) = (&self.station.objects, &incoming.request);
        let service = Service::of(request);
        let space = if request.relative { request.job } else { ABSOLUTE };
        let id = objects.look_up(service, space, request.pid, request.index);
        let id = id.ok_or_else(|| objects.what_is_wrong(space, request.pid))?;
        if !self.station.check_partition(id, &incoming.origin.peer.ip, Direction::Received) {
            return Err(ReturnCode::BAD_JOB.into());
        }
        let Endpoint { mailbox, state, flags, .. } = &self.station.objects.endpoints[id];
        match service.check_key(request, mailbox) {
            _ if flags.is_parked() => Err(Denial::Busy),
            _ if !state.is_reachable() => Err(ReturnCode::UNDELIVERABLE.into()),
            Ok(()) => Ok(id),
            Err(code @ ReturnCode::BAD_GENERATION) => {
                Err(Denial::Refused { code, generation: mailbox.generation() })
            }
            Err(code) => Err(code.into()),
        }
    }

    fn claim_message(
        &mut self,
        id: Id<Endpoint>,
        incoming: &Incoming,
    ) -> Result<Claim<Work>, Denial> {
        let (request, objects) = (&incoming.request, &mut self.station.objects);
        let Endpoint { flags, eager_limit_bytes, awaited_reservations, state, .. } =
            objects.endpoints[id];
        let (is_bare, is_restart) =
            (incoming.is_bare_announcement(), incoming.action() == Action::Restart);
        if !flags.host_matches() {
            if request.opcode.is_tagged() || is_bare || is_restart {
                return Err(ReturnCode::UNSUPPORTED_OP.into());
            }
            let needs_read = incoming.carried_bytes() < request.message_bytes;
            return self
                .take_receive_for(id, request.message_bytes, needs_read)
                .map(Claim::Granted);
        }
        if is_restart {
            return self.take_receive(id, 0).map(Claim::Granted);
        }
        let (token, own_token) =
            ((request.buffer_offset >> 32) as u32, request.buffer_offset as u32);
        if request.opcode.is_deferrable() && own_token != 0 && !Marks::of(request).is_keyed() {
            let reserved = objects.reservation(id, own_token);
            if reserved.token == own_token
                && (is_bare || reserved.work.len_bytes < request.message_bytes)
            {
                return Err(ReturnCode::TOO_LONG.into());
            }
            let denial = match awaited_reservations {
                0 => ReturnCode::CANCELLED.into(),
                // Its queue may stand for long, and a busy context would keep others waiting.
                _ if state == EndpointState::SendsDrained => ReturnCode::NO_MATCH.into(),
                _ => Denial::Busy,
            };
            return objects.take_reserved(id, own_token).map(Claim::Granted).ok_or(denial);
        }
        let is_rendezvous = matches!(incoming.extension, Extension::Rendezvous(_));
        let is_long = incoming.carried_bytes() > eager_limit_bytes;
        let is_deferred = is_bare || is_long && (is_rendezvous || request.opcode.is_deferrable());
        if is_deferred && !request.is_first() {
            return Ok(Claim::Discarded);
        }
        if !objects
            .holds
            .admits(&Flow::new(incoming.origin.peer, &Service::sender_of(request), id), token)
        {
            return Err(ReturnCode::NO_MATCH.into());
        }
        let len_bytes = if is_deferred { 0 } else { incoming.carried_bytes() };
        let work = self.take_receive_for(
            id,
            len_bytes,
            is_rendezvous && len_bytes < request.message_bytes,
        )?;
        Ok(if is_deferred { Claim::Deferred(work) } else { Claim::Granted(work) })
    }

    /// A message that `needs_read` takes a notice too, which tells the host where.
    fn take_receive_for(
        &mut self,
        id: Id<Endpoint>,
        len_bytes: u32,
        needs_read: bool,
    ) -> Result<Work, Denial> {
        if needs_read {
            self.promise_notice(id)?;
        }
        let mut taken = self.take_receive(id, len_bytes);
        match &mut taken {
            Ok(work) => work.extras.set_has_notice(needs_read),
            Err(_) if needs_read => self.station.objects.queue_of(id).return_notice(),
            Err(_) => {}
        }
        taken
    }
}

impl<S: Storage, D: Datapath> Inbox<Work> for Endpoints<'_, S, D> {
    #[inline(always)]
    fn claim_plain(
        &mut self,
        from: &Origin,
        service: Service,
        request: &ses::Request,
    ) -> Option<Work> {
        let (objects, ses::Request { job, pid, index, .. }) = (&self.station.objects, *request);
        let id = objects.look_up(service, job, pid, index)?;
        let endpoint = &objects.endpoints[id];
        let is_plain = endpoint.takes_plain && request.relative && Marks::are_absent(request);
        (is_plain && service.check_send_key(request, &endpoint.mailbox).is_ok()).then_some(())?;
        let Station { is_partitioned, partitions, jobs, .. } = &*self.station;
        if *is_partitioned && !partitions.admits_for(jobs, endpoint.tenant, &from.peer.ip) {
            return None;
        }
        self.pop_receive(id, request.message_bytes)
    }

    #[inline(never)]
    fn claim(&mut self, incoming: &Incoming) -> Result<Claim<Work>, Denial> {
        let id = self.endpoint_for(incoming)?;
        match incoming.action() {
            Action::Write => self.claim_write(id, incoming).map(Claim::Granted),
            Action::Read => self.claim_read(id, incoming).map(Claim::Granted),
            _ => self.claim_message(id, incoming),
        }
    }

    fn expect_data(&mut self, write: &mut Work) -> Result<(), Denial> {
        let Endpoint { service, flags, .. } = self.station.objects.endpoints[write.endpoint];
        if service == Some(Service::Srd) && !flags.has_unsolicited_writes() {
            let receive = self.take_receive(write.endpoint, 0)?;
            self.station.objects.release(&receive);
            write.request = receive.request;
            write.extras.set_has_receive(true);
        } else {
            self.promise_notice(write.endpoint)?;
            write.extras.set_has_notice(true);
        }
        Ok(())
    }

    #[inline(always)]
    fn place(&mut self, work: &Work, offset_bytes: u32, payload: Extent) {
        self.station.place(work.address + u64::from(offset_bytes), payload, self.datapath);
    }

    #[inline(always)]
    fn finish_plain(&mut self, work: &Work, delivery: &Delivery) {
        self.station.deliver_plain(work, delivery, self.datapath);
    }

    fn finish(&mut self, work: &Work, last: &Incoming, header_data: Option<u64>, len_bytes: u32) {
        self.station.deliver(work, (last, header_data, len_bytes), self.datapath);
    }

    fn abort(&mut self, work: &Work) {
        self.station.objects.complete(work, Status::RemoteAbort, self.datapath);
    }

    fn serve(&mut self, incoming: &Incoming) -> Result<SmallData, Denial> {
        match incoming.extension {
            Extension::Atomic(atomic) => self.serve_atomic(atomic, incoming),
            _ if incoming.action() == Action::Read => self.serve_small_read(incoming),
            _ => self.endpoint_for(incoming).map(|_| SmallData::default()),
        }
    }

    fn start_return(&mut self, now: Instant, memory: &Work, order: &ReturnOrder) -> Option<u32> {
        let mut work = Work { request: order.own_id.into(), ..*memory };
        work.extras.set_ends_read(order.offset_bytes + order.len_bytes == order.message_bytes);
        let is_same = |other: &Work| {
            (other.address, other.len_bytes, other.region, other.endpoint)
                == (work.address, work.len_bytes, work.region, work.endpoint)
        };
        let tenant = self.station.objects.endpoints[work.endpoint].tenant;
        let packets = self.sender.submit_return(now, (order, tenant), work, is_same)?;
        self.station.counters.read_resp_bytes += u64::from(order.len_bytes);
        Some(packets)
    }

    fn drop_returns(&mut self, now: Instant, peer: HostAddress, own_id: u16) {
        self.sender.drop_returns(now, peer, own_id);
    }

    fn reply_with(
        &mut self,
        to: &Origin,
        header: &Header,
        semantic: Semantic<'_>,
        (memory, offset_bytes, len_bytes): (&Work, u32, u32),
    ) {
        self.station.counters.read_resp_bytes += u64::from(len_bytes);
        let is_contested = self.sender.may_transmit()
            && self.station.objects.endpoints[memory.endpoint].tenant.is_some();
        let ahead_bytes = &mut self.station.errand.answers_ahead_bytes;
        *ahead_bytes = if is_contested { *ahead_bytes + len_bytes } else { 0 };
        let payload = HostSpan { address: memory.address + u64::from(offset_bytes), len_bytes };
        self.station.answer(to, header, semantic, Some(payload), self.datapath);
    }

    fn reply(&mut self, to: &Origin, header: &Header, semantic: Semantic<'_>) {
        self.station.answer(to, header, semantic, None, self.datapath);
    }

    #[inline(always)]
    fn acknowledge(&mut self, to: &Origin, header: &Header, response: &Response) {
        let packet = self.station.link.answer::<D>(to, header, Semantic::Response(response), 0);
        self.datapath.reply_words(&packet, packet.egress::<D>());
        count_frame_sent(&mut self.station.counters, packet.frame_bytes::<D>());
    }
}
