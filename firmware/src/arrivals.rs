//! Tells the host what peers have sent and done.

use uenic_firmware_iface::Status;
use uenic_firmware_iface::queue::{
    Arrival, CompletionControl, CompletionEntry, CompletionTail, Envelope, REMOTE_READS_OFFSET,
    REMOTE_WRITES_OFFSET, Source,
};
use uenic_transport::receiver::{Delivery, Incoming};
use uenic_transport::storage::{Id, Storage};
use uenic_transport::wire::envelope::HostAddress;
use uenic_transport::wire::ses::{Extension, Rendezvous};
use uenic_transport::{Action, Mailbox, Marks, Mode, Service};
use zerocopy::FromZeros;

use crate::count::count;
use crate::objects::{Endpoint, Kind, Work};
use crate::{Datapath, Station};

#[inline(always)]
fn source(peer: &HostAddress, from: &Mailbox) -> Source {
    Source {
        ip: peer.ip.octets_inline(),
        port: peer.port.into(),
        pid: from.pid.into(),
        index: from.index.into(),
        key: from.key.into(),
        ..Source::new_zeroed()
    }
}

/// An entry's last word.
fn control(arrival: Arrival, is_notice: bool) -> CompletionControl {
    let mut control = CompletionControl(Status::Ok as u32);
    control.set_arrival(arrival as u8);
    control.set_is_notice(is_notice);
    control
}

fn entry_for(
    work: &Work,
    last: &Incoming,
    header_data: Option<u64>,
    len_bytes: u32,
) -> CompletionEntry {
    let (request, marks) = (&last.request, Marks::of(&last.request));
    let (mut match_bits, mut token) = (request.match_bits, (request.buffer_offset >> 32) as u32);
    let arrival = match last.action() {
        Action::Write => {
            match_bits = request.buffer_offset;
            Arrival::Write
        }
        Action::Restart => {
            token = request.buffer_offset as u32;
            Arrival::Restart
        }
        _ if len_bytes == request.message_bytes => Arrival::Message,
        _ if request.opcode.is_deferrable() => Arrival::Announcement,
        _ => Arrival::Rendezvous,
    };
    let is_write = arrival == Arrival::Write;
    let mut control = control(arrival, is_write && work.extras.has_notice());
    control.set_is_tagged(request.opcode.is_tagged());
    control.set_is_ordered(marks.is_ordered() && header_data.is_some());
    control.set_has_data(header_data.is_some() && (marks.has_data() || !marks.is_ordered()));
    CompletionEntry {
        envelope: Envelope { match_bits: match_bits.into(), data: header_data.unwrap_or(0).into() },
        source: Source {
            is_absolute: u16::from(marks.is_from_absolute()).into(),
            token: token.into(),
            ..source(&last.origin.peer, &Service::sender_of(request))
        },
        tail: CompletionTail {
            request: work.request.into(),
            len_bytes: if is_write { 0 } else { len_bytes }.into(),
            message_bytes: request.message_bytes.into(),
            control: control.0.into(),
        },
    }
}

/// The notice that goes before the entry of a rendezvous send.
fn read_source(message: &CompletionEntry, from: &Rendezvous) -> CompletionEntry {
    let mut entry = *message;
    entry.envelope = Envelope { match_bits: from.key.into(), data: from.offset.into() };
    (entry.source.pid, entry.source.index) = (from.pid.into(), from.index.into());
    entry.source.token = u32::from(from.generation).into();
    (entry.tail.len_bytes, entry.tail.control) =
        (0.into(), control(Arrival::ReadSource, true).0.into());
    entry
}

impl<S: Storage> Station<S> {
    #[inline(always)]
    pub(crate) fn deliver_plain(
        &mut self,
        work: &Work,
        delivery: &Delivery,
        datapath: &mut impl Datapath,
    ) {
        let Delivery { peer, from, len_bytes } = delivery;
        count(&mut self.counters.recv_wrs, 1);
        count(&mut self.counters.recv_bytes, *len_bytes);
        self.objects.release(work);
        let (queue, source) = (self.objects.queue_of(work.endpoint), source(peer, from));
        queue.write(work.request, Status::Ok, (*len_bytes, 0), Some(source), datapath);
    }

    /// For any message, restart or write that has arrived whole, or a packet of a RUDI write.
    #[inline(never)]
    pub(crate) fn deliver(
        &mut self,
        work: &Work,
        (last, header_data, len_bytes): (&Incoming, Option<u64>, u32),
        datapath: &mut impl Datapath,
    ) {
        let mut entry = entry_for(work, last, header_data, len_bytes);
        let (mut kept, arrival) = (*work, CompletionControl(entry.tail.control.get()).arrival());
        kept.extras.set_has_notice(false);
        self.objects.let_go(&kept);
        if work.kind == Kind::RemoteWrite {
            self.counters.write_recv_bytes += u64::from(len_bytes);
            if last.mode != Mode::Rudi {
                self.objects.count_change(work.region);
                self.count_remote(work.endpoint, false, datapath);
            }
            if !(work.extras.has_notice() || work.extras.has_receive()) {
                return;
            }
        } else {
            let is_message =
                arrival != Arrival::Announcement as u8 && arrival != Arrival::Restart as u8;
            self.counters.recv_wrs += u64::from(is_message);
            self.counters.recv_bytes += u64::from(len_bytes);
        }
        if work.extras.has_notice() {
            let mut notice = match &last.extension {
                Extension::Rendezvous(from) => read_source(&entry, from),
                _ => entry,
            };
            notice.tail.request =
                zerocopy::transmute!(self.objects.endpoints.handle_of(work.endpoint));
            if work.kind == Kind::RemoteWrite {
                entry = notice;
            } else {
                self.objects.queue_of(work.endpoint).write_whole(&notice, datapath);
            }
        }
        self.objects.queue_of(work.endpoint).write_whole(&entry, datapath);
    }

    /// Counts a peer's one-sided operation that is done, if the endpoint's host wants that.
    pub(crate) fn count_remote(
        &mut self,
        id: Id<Endpoint>,
        is_read: bool,
        datapath: &mut impl Datapath,
    ) {
        let endpoint = &mut self.objects.endpoints[id];
        if !endpoint.flags.counts_remote() {
            return;
        }
        let count = &mut endpoint.remote_counts[usize::from(is_read)];
        *count = count.wrapping_add(1);
        let offset = if is_read { REMOTE_READS_OFFSET } else { REMOTE_WRITES_OFFSET };
        datapath.publish(endpoint.receives.address() + offset as u64, &count.to_le_bytes());
        self.objects.queue_of(id).tell_news(datapath);
    }
}
