//! A completion queue, and the ends of the host's own operations.

use core::mem::offset_of;

use uenic_firmware_iface::admin::{CreateCompletionQueue, ResumeCompletionQueue};
use uenic_firmware_iface::queue::{
    CompletionControl, CompletionEntry, CompletionTail, ENTRIES_OFFSET, Source,
};
use uenic_firmware_iface::{Doorbell, Slot, Status};
use uenic_transport::sender::Failure;
use uenic_transport::storage::{Id, Storage};
use uenic_transport::wire::ses::ReturnCode;
use uenic_transport::{Instant, Service};
use zerocopy::little_endian::U32;
use zerocopy::{FromZeros, IntoBytes};

use crate::count::count;
use crate::jobs::Owner;
use crate::objects::{Endpoint, Kind, Objects, Work};
use crate::{Datapath, Station};

#[derive(Default)]
pub(crate) struct CompletionQueue {
    pub(crate) address: u64,
    /// A power of two.
    depth: u32,
    pub(crate) vector: u16,
    pub(crate) endpoints: u16,
    written: u32,
    is_armed: bool,
    /// A remote count has moved since the last interrupt.
    has_news: bool,
    notice_limit: u32,
    /// Notices that are written or promised, and those that the host is known to have read.
    notices_given: u32,
    pub(crate) notices_taken: u32,
    /// Until then, it is taken to have no room for a notice, without another look.
    pub(crate) full_until: Instant,
    pub(crate) owner: Owner,
}

impl CompletionQueue {
    pub(crate) fn new(command: &CreateCompletionQueue, owner: Owner) -> Self {
        Self {
            address: command.address.get(),
            depth: 1 << command.depth_log2,
            vector: command.vector.get(),
            notice_limit: command.notices.get(),
            owner,
            ..Self::default()
        }
    }

    pub(crate) fn resume(&mut self, command: &ResumeCompletionQueue) {
        self.written = command.written.get();
        self.notices_given = command.notices_given.get();
        self.notices_taken = command.notices_taken.get();
    }

    /// The host has read up to `host_index` and is going to sleep. What was written since its last
    /// look must wake it too.
    pub(crate) fn arm(&mut self, host_index: u32, datapath: &mut impl Datapath) {
        self.is_armed = !core::mem::take(&mut self.has_news) && host_index == self.written;
        if !self.is_armed {
            datapath.interrupt(self.vector);
        }
    }

    /// Wakes the host, now or when it next goes to sleep, for something other than an entry.
    pub(crate) fn tell_news(&mut self, datapath: &mut impl Datapath) {
        self.has_news = !self.is_armed;
        self.wake(datapath);
    }

    #[inline(always)]
    fn wake(&mut self, datapath: &mut impl Datapath) {
        if self.is_armed {
            self.is_armed = false;
            datapath.interrupt(self.vector);
        }
    }

    /// Keeps a place for a notice, if one is known to be free.
    pub(crate) fn promise_notice(&mut self) -> bool {
        let has_room = self.notices_given.wrapping_sub(self.notices_taken) < self.notice_limit;
        self.notices_given = self.notices_given.wrapping_add(has_room.into());
        has_room
    }

    pub(crate) fn return_notice(&mut self) {
        self.notices_given = self.notices_given.wrapping_sub(1);
    }

    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        request: u32,
        status: Status,
        (len_bytes, message_bytes): (u32, u32),
        source: Option<Source>,
        datapath: &mut impl Datapath,
    ) {
        let mut control = CompletionControl(0);
        control.set_status(status as u8);
        let mut entry = CompletionEntry::new_zeroed();
        entry.tail = CompletionTail {
            request: request.into(),
            len_bytes: len_bytes.into(),
            message_bytes: message_bytes.into(),
            control: control.0.into(),
        };
        let mut skipped = offset_of!(CompletionEntry, tail);
        if let Some(source) = source {
            (entry.source, skipped) = (source, offset_of!(CompletionEntry, source));
        }
        self.push(entry, skipped, datapath);
    }

    /// The same without a source, in one copy of the code.
    #[inline(never)]
    fn write_tail(
        &mut self,
        request: u32,
        status: Status,
        sizes: (u32, u32),
        datapath: &mut impl Datapath,
    ) {
        self.write(request, status, sizes, None, datapath);
    }

    /// Writes all of an entry.
    #[inline(never)]
    pub(crate) fn write_whole(&mut self, entry: &CompletionEntry, datapath: &mut impl Datapath) {
        self.push(*entry, 0, datapath);
    }

    #[inline(always)]
    fn push(&mut self, mut entry: CompletionEntry, skipped: usize, datapath: &mut impl Datapath) {
        let mut control = CompletionControl(entry.tail.control.get());
        control.set_phase(self.written & self.depth == 0);
        entry.tail.control = control.0.into();
        let slot = (self.written & (self.depth - 1)) as usize;
        let offset = ENTRIES_OFFSET + slot * size_of::<CompletionEntry>() + skipped;
        datapath.publish(self.address + offset as u64, &entry.as_bytes()[skipped..]);
        self.written = self.written.wrapping_add(1);
        self.wake(datapath);
    }
}

impl<S: Storage> Objects<S> {
    /// Completes a descriptor that holds nothing.
    #[inline(never)]
    pub(crate) fn answer(
        &mut self,
        endpoint: Id<Endpoint>,
        request: u32,
        status: Status,
        datapath: &mut impl Datapath,
    ) {
        self.queue_of(endpoint).write_tail(request, status, (0, 0), datapath);
    }

    /// Ends work that the sender does not have, and that got no message.
    #[inline(never)]
    pub(crate) fn complete(&mut self, work: &Work, status: Status, datapath: &mut impl Datapath) {
        self.let_go(work);
        if !work.is_remote() || work.extras.has_receive() {
            self.answer(work.endpoint, work.request, status, datapath);
        }
    }

    pub(crate) fn complete_raw_receive(
        &mut self,
        work: &Work,
        len_bytes: u32,
        datapath: &mut impl Datapath,
    ) {
        self.release(work);
        self.queue_of(work.endpoint).write_tail(work.request, Status::Ok, (len_bytes, 0), datapath);
    }
}

impl<S: Storage> Station<S> {
    #[inline(always)]
    pub(crate) fn complete_good_send(
        &mut self,
        work: &Work,
        len_bytes: u32,
        datapath: &mut impl Datapath,
    ) {
        if work.kind != Kind::Plain {
            return self.complete_any_send(work, Status::Ok, datapath);
        }
        count(&mut self.counters.send_wrs, 1);
        count(&mut self.counters.send_bytes, len_bytes);
        self.objects.release(work);
        self.finish_send(work).write(work.request, Status::Ok, (0, 0), None, datapath);
    }

    /// Ends any work that the sender had.
    #[inline(never)]
    pub(crate) fn complete_any_send(
        &mut self,
        work: &Work,
        status: Status,
        datapath: &mut impl Datapath,
    ) {
        if work.kind == Kind::RemoteRead {
            if status == Status::Ok && work.extras.ends_read() {
                self.count_remote(work.endpoint, true, datapath);
            }
            return;
        }
        self.count_end(work.kind, status, work.len_bytes);
        self.objects.let_go(work);
        let handed_back = work.address_handle.filter(|_| status == Status::Again);
        let handle = handed_back.map(|id| self.objects.address_handles.handle_of(id));
        let handle: U32 = zerocopy::transmute!(handle.unwrap_or_default());
        self.finish_send(work).write_tail(work.request, status, (0, handle.get()), datapath);
    }

    pub(crate) fn count_end(&mut self, kind: Kind, status: Status, len_bytes: u32) {
        let (counters, mut uncounted) = (&mut self.counters, 0);
        let (operations, bytes) = match (kind, status) {
            (Kind::Plain | Kind::Message, Status::Ok) => {
                (&mut counters.send_wrs, &mut counters.send_bytes)
            }
            (Kind::Write, Status::Ok) => (&mut counters.write_wrs, &mut counters.write_bytes),
            (Kind::Read, Status::Ok) => (&mut counters.read_wrs, &mut counters.read_bytes),
            (Kind::Atomic, Status::Ok) => (&mut counters.atomic_wrs, &mut uncounted),
            (_, Status::Ok | Status::Deferred | Status::Again) => return,
            (Kind::Write, _) => (&mut counters.write_wr_err, &mut uncounted),
            (Kind::Read, _) => (&mut counters.read_wr_err, &mut uncounted),
            _ => (&mut counters.send_errors, &mut uncounted),
        };
        *operations += 1;
        *bytes += u64::from(len_bytes);
    }

    /// Leaves the endpoint room for another, and returns where the completion goes.
    #[inline(always)]
    fn finish_send(&mut self, work: &Work) -> &mut CompletionQueue {
        let endpoint = &mut self.objects.endpoints[work.endpoint];
        endpoint.unfinished_sends -= 1;
        if endpoint.sends.wants_fetch() {
            self.attention.add_inline(Doorbell::Send(work.endpoint.index() as Slot));
        }
        &mut self.objects.completion_queues[endpoint.completion_queue]
    }
}

/// What the host is told of a failed operation.
pub(crate) fn status_of(failure: Failure, service: Option<Service>) -> Status {
    match failure {
        Failure::Cancelled => Status::Flushed,
        Failure::Truncated => Status::RemoteBadLength,
        Failure::Deferred => Status::Deferred,
        Failure::ContextLost => Status::RemoteAbort,
        Failure::Unreachable => Status::Unreachable,
        Failure::Unresponsive => Status::Unresponsive,
        Failure::PeerExhausted => Status::RemoteExhausted,
        Failure::NoContext => Status::NoContext,
        Failure::PathMtu => Status::PathMtu,
        Failure::HandedBack => Status::Again,
        Failure::Refused(code) => match status_of_code(code) {
            Status::RemoteBadKey | Status::RemoteBadRange | Status::RemoteForbidden
                if service == Some(Service::Srd) =>
            {
                Status::RemoteAccess
            }
            status => status,
        },
    }
}

fn status_of_code(code: ReturnCode) -> Status {
    match code {
        ReturnCode::NO_MATCH => Status::RemoteNotReady,
        ReturnCode::TOO_LONG | ReturnCode::UNSUPPORTED_SIZE => Status::RemoteBadLength,
        ReturnCode::UNSUPPORTED_OP => Status::RemoteFeatureMismatch,
        ReturnCode::PERMISSION_VIOLATION | ReturnCode::OPERATION_VIOLATION => {
            Status::RemoteForbidden
        }
        ReturnCode::BAD_MEMORY_KEY => Status::RemoteBadKey,
        ReturnCode::BAD_ADDRESS => Status::RemoteBadRange,
        ReturnCode::ATOMIC_UNSUPPORTED_OP
        | ReturnCode::ATOMIC_UNSUPPORTED_TYPE
        | ReturnCode::ATOMIC_UNSUPPORTED_SIZE => Status::RemoteBadAtomic,
        ReturnCode::ATOMIC_UNALIGNED => Status::RemoteUnaligned,
        ReturnCode::BAD_JOB
        | ReturnCode::BAD_PID
        | ReturnCode::BAD_INDEX
        | ReturnCode::BAD_GENERATION
        | ReturnCode::BAD_KEY
        | ReturnCode::UNDELIVERABLE => Status::RemoteEndpointGone,
        code if code.is_memory_fault() => Status::RemoteAccess,
        code if code.is_given_up() => Status::RemoteAbort,
        ReturnCode::UNKNOWN_PEER => Status::RemoteUnknownPeer,
        ReturnCode::PATH_MTU => Status::PathMtu,
        _ => Status::RemoteBadStatus,
    }
}
