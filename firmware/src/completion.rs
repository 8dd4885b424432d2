//! Tells the host that operations have ended.

use core::mem::offset_of;
use core::net::Ipv4Addr;

use uenic_firmware_iface::queue::{
    CompletionControl, CompletionEntry, CompletionTail, ENTRIES_OFFSET, Source,
};
use uenic_firmware_iface::{Doorbell, Status};
use uenic_transport::receiver::Delivery;
use uenic_transport::sender::Failure;
use uenic_transport::storage::{Id, Storage};
use uenic_transport::wire::ses::ReturnCode;
use zerocopy::{FromZeros, IntoBytes};

use crate::objects::{Endpoint, Objects, Work};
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
}

impl CompletionQueue {
    pub(crate) fn new(address: u64, depth_log2: u8, vector: u16) -> Self {
        Self { address, depth: 1 << depth_log2, vector, ..Self::default() }
    }

    /// The host has read up to `host_index` and is going to sleep. What was written since its last
    /// look must wake it too.
    pub(crate) fn arm(&mut self, host_index: u32, datapath: &mut impl Datapath) {
        self.is_armed = host_index == self.written;
        if !self.is_armed {
            datapath.interrupt(self.vector);
        }
    }

    #[inline(always)]
    fn write(
        &mut self,
        request: u32,
        status: Status,
        len_bytes: u32,
        source: Option<Source>,
        datapath: &mut impl Datapath,
    ) {
        let mut control = CompletionControl(0);
        control.set_status(status as u8);
        control.set_phase(self.written & self.depth == 0);
        let mut entry = CompletionEntry::new_zeroed();
        entry.tail = CompletionTail {
            request: request.into(),
            len_bytes: len_bytes.into(),
            message_bytes: 0.into(),
            control: control.0.into(),
        };
        let mut skipped = offset_of!(CompletionEntry, tail);
        if let Some(source) = source {
            (entry.source, skipped) = (source, offset_of!(CompletionEntry, source));
        }
        let slot = (self.written & (self.depth - 1)) as usize;
        let offset = ENTRIES_OFFSET + slot * size_of::<CompletionEntry>() + skipped;
        datapath.publish(self.address + offset as u64, &entry.as_bytes()[skipped..]);
        self.written = self.written.wrapping_add(1);
        if self.is_armed {
            self.is_armed = false;
            datapath.interrupt(self.vector);
        }
    }
}

impl<S: Storage> Objects<S> {
    #[inline(always)]
    fn queue_of(&mut self, endpoint: Id<Endpoint>) -> &mut CompletionQueue {
        &mut self.completion_queues[self.endpoints[endpoint].completion_queue]
    }

    /// Completes a descriptor that failed its checks.
    #[inline(never)]
    pub(crate) fn refuse(
        &mut self,
        endpoint: Id<Endpoint>,
        request: u32,
        status: Status,
        datapath: &mut impl Datapath,
    ) {
        self.queue_of(endpoint).write(request, status, 0, None, datapath);
    }

    /// Completes a send, or a receive that got no message.
    #[inline(never)]
    pub(crate) fn complete(&mut self, work: &Work, status: Status, datapath: &mut impl Datapath) {
        self.release(work);
        self.queue_of(work.endpoint).write(work.request, status, 0, None, datapath);
    }

    #[inline(always)]
    pub(crate) fn complete_receive(
        &mut self,
        work: &Work,
        delivery: &Delivery,
        datapath: &mut impl Datapath,
    ) {
        self.release(work);
        let Delivery { peer, from, len_bytes } = *delivery;
        let source = Source {
            ip: Ipv4Addr::from_bits(peer.ip).to_ipv6_mapped().octets(),
            port: peer.port.into(),
            pid: from.pid.into(),
            index: from.index.into(),
            key: from.key.into(),
            ..Source::new_zeroed()
        };
        self.queue_of(work.endpoint).write(
            work.request,
            Status::Ok,
            len_bytes,
            Some(source),
            datapath,
        );
    }

    pub(crate) fn complete_raw_receive(
        &mut self,
        work: &Work,
        len_bytes: u32,
        datapath: &mut impl Datapath,
    ) {
        self.release(work);
        self.queue_of(work.endpoint).write(work.request, Status::Ok, len_bytes, None, datapath);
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
        self.counters.send_wrs += 1;
        self.counters.send_bytes += u64::from(len_bytes);
        self.complete_send(work, Status::Ok, datapath);
    }

    #[inline(never)]
    pub(crate) fn complete_failed_send(
        &mut self,
        work: &Work,
        status: Status,
        datapath: &mut impl Datapath,
    ) {
        self.counters.send_errors += 1;
        self.complete_send(work, status, datapath);
    }

    /// Completes a send that the transport had, which leaves its endpoint room for another.
    #[inline(always)]
    fn complete_send(&mut self, work: &Work, status: Status, datapath: &mut impl Datapath) {
        self.objects.release(work);
        let endpoint = &mut self.objects.endpoints[work.endpoint];
        endpoint.unfinished_sends -= 1;
        if endpoint.sends.wants_fetch() {
            self.attention.add(Doorbell::Send(work.endpoint.index() as u8));
        }
        let queue = &mut self.objects.completion_queues[endpoint.completion_queue];
        queue.write(work.request, status, 0, None, datapath);
    }
}

/// What the host is told of a failed send.
#[inline(never)]
pub(crate) fn status_of(failure: Failure) -> Status {
    match failure {
        Failure::Cancelled => Status::Flushed,
        Failure::Truncated => Status::RemoteBadLength,
        Failure::ContextLost => Status::RemoteAbort,
        Failure::Unreachable => Status::Unreachable,
        Failure::Unresponsive => Status::Unresponsive,
        Failure::PeerExhausted => Status::RemoteExhausted,
        Failure::NoContext => Status::NoContext,
        Failure::Refused(code) => match code {
            ReturnCode::NO_MATCH => Status::RemoteNotReady,
            ReturnCode::TOO_LONG | ReturnCode::UNSUPPORTED_SIZE => Status::RemoteBadLength,
            ReturnCode::UNSUPPORTED_OP => Status::RemoteFeatureMismatch,
            ReturnCode::PERMISSION_VIOLATION
            | ReturnCode::BAD_MEMORY_KEY
            | ReturnCode::BAD_ADDRESS => Status::RemoteAccess,
            ReturnCode::BAD_JOB
            | ReturnCode::BAD_PID
            | ReturnCode::BAD_INDEX
            | ReturnCode::BAD_GENERATION
            | ReturnCode::BAD_KEY
            | ReturnCode::UNDELIVERABLE => Status::RemoteEndpointGone,
            _ => Status::RemoteBadStatus,
        },
    }
}
