//! Management datagrams: the partition of each, and the performance agent.

use uenic_firmware_iface::Status;
use uenic_firmware_iface::management::{
    ANY, FIRST_CLIENT_INDEX, GET, Header, OF_JOB, PAGE_COUNTERS, PERFORMANCE_CLASS, UNKNOWN_METHOD,
};
use uenic_transport::receiver::{Denial, Inbox, Incoming};
use uenic_transport::storage::{Id, Storage};
use uenic_transport::wire::Out;
use uenic_transport::wire::net::{Ip, udp_payload_offset};
use uenic_transport::wire::pds::{self, NextHeader};
use uenic_transport::wire::ses::{Opcode, Position, REQUEST_BYTES, Request, ReturnCode, Semantic};
use uenic_transport::{Operation, Service};

use crate::datapath::HEAD_BYTES;
use crate::inbox::Endpoints;
use crate::ingress::Unhandled;
use crate::objects::Endpoint;
use crate::partitions::Direction;
use crate::{Datapath, Firmware, Station};

/// In place of a JobID, the space of management endpoints. No packet can name it.
pub(crate) const MANAGEMENT: u32 = 1 << 30;

const ANSWER_BYTES: usize = REQUEST_BYTES + size_of::<u64>() * (1 + PAGE_COUNTERS);
const DATAGRAM_PDS_BYTES: usize = 4;
// With no host there is no memory to send a payload from, so it must pass for headers.
const _: () = assert!(udp_payload_offset(true) + DATAGRAM_PDS_BYTES + ANSWER_BYTES <= HEAD_BYTES);

/// The SES header and the payload of the performance agent's answer.
struct Answer {
    words: [u32; ANSWER_BYTES / 4],
    len: usize,
}

impl Out for Answer {
    #[inline(never)]
    fn put(&mut self, word: u32) {
        self.words[self.len] = word;
        self.len += 1;
    }
}

impl<S: Storage> Station<S> {
    /// The partition that an endpoint has in mind by `key`, if it may use that.
    #[inline(never)]
    fn partition_within(&self, id: Id<Endpoint>, key: u16) -> Option<u16> {
        let own = match self.objects.endpoints[id].management {
            ANY if key != 0 => key,
            ANY | OF_JOB => self.partition_of(id),
            tied => tied,
        };
        (key == 0 || key == own).then_some(own)
    }

    /// Checks what a management endpoint sends to an index at `ip`, and stamps it.
    #[inline(never)]
    pub(crate) fn stamp_management(
        &mut self,
        id: Id<Endpoint>,
        (ip, index): (&Ip, u16),
        operation: &mut Operation,
    ) -> Result<(), Status> {
        // One tenant's client must not reach another's.
        if self.objects.endpoints[id].mailbox.index.min(index) >= FIRST_CLIENT_INDEX {
            return Err(Status::UnsupportedOperation);
        }
        let (mut header, transaction) = Header::split(operation.data);
        let key = self.partition_within(id, header.partition());
        let Some(key) = key.filter(|&key| self.admits(key, ip)) else {
            self.count_violation(Some(id), Direction::Sent);
            return Err(Status::Partitioned);
        };
        header.set_partition(key);
        operation.data = header.join(transaction);
        (operation.has_data, operation.is_ordered) = (true, false);
        Ok(())
    }
}

impl<S: Storage> Firmware<S> {
    /// For a datagram with the JobID of management. One that is refused is only counted.
    #[inline(never)]
    pub(crate) fn handle_management(
        &mut self,
        incoming: &Incoming,
        datapath: &mut impl Datapath,
    ) -> Result<(), Unhandled> {
        let (Incoming { origin, request, payload, .. }, station) = (incoming, &mut self.station);
        let (header, transaction) = Header::split(request.header_data().unwrap_or(0));
        let key = header.partition();
        if request.opcode != Opcode::DATAGRAM_SEND
            || request.initiator_error
            || !request.last
            || request.message_bytes != payload.len_bytes
            || key == 0
        {
            return Err(Unhandled::Malformed);
        }
        let id = station.objects.look_up(Service::Uet, MANAGEMENT, 0, request.index);
        let is_for_agent = request.index == PERFORMANCE_CLASS.into();
        if !station.admits(key, &origin.peer.ip)
            || id.is_some_and(|id| station.partition_within(id, key).is_none())
        {
            station.count_violation(id, Direction::Received);
        } else if is_for_agent && !header.is_response() {
            self.answer_query(incoming, header, transaction, datapath);
        } else if let Some(id) = id {
            let mut inbox = Endpoints { station, sender: &mut self.sender, datapath };
            match inbox.take_receive(id, payload.len_bytes) {
                Ok(work) => {
                    inbox.place(&work, 0, *payload);
                    inbox.finish(&work, incoming, request.header_data(), payload.len_bytes);
                }
                Err(Denial::Undecided) => return Err(Unhandled::AwaitingHost),
                Err(Denial::Refused { code: ReturnCode::NO_MATCH, .. } | Denial::Busy) => {
                    self.station.counters.rx_not_ready += 1;
                }
                Err(Denial::Refused { .. }) => self.station.counters.rx_refused += 1,
            }
        } else {
            station.counters.rx_refused += 1;
        }
        Ok(())
    }

    fn answer_query(
        &mut self,
        query: &Incoming,
        mut header: Header,
        transaction: u32,
        datapath: &mut impl Datapath,
    ) {
        let (counters, is_known) = (self.counters(), header.code() == GET);
        let mut answer = Answer { words: [0; _], len: REQUEST_BYTES / 4 };
        if is_known {
            answer.put_long(datapath.now().0);
            let rest = counters.values().get(PAGE_COUNTERS * usize::from(header.attribute())..);
            for &value in rest.unwrap_or_default().iter().take(PAGE_COUNTERS) {
                answer.put_long(value);
            }
        }
        let len = core::mem::take(&mut answer.len);
        header.set_is_response(true);
        header.set_code(if is_known { 0 } else { UNKNOWN_METHOD });
        let request = Request {
            index: Service::sender_of(&query.request).index,
            initiator: PERFORMANCE_CLASS.into(),
            position: Position::First { header_data: Some(header.join(transaction)) },
            message_bytes: (4 * len - REQUEST_BYTES) as u32,
            ..query.request
        };
        request.write(&mut answer);
        let (pds, semantic) =
            (pds::Header::Datagram(NextHeader::STANDARD_REQUEST), &answer.words[..len]);
        self.station.answer(&query.origin, &pds, Semantic::Words(semantic), None, datapath);
    }
}
