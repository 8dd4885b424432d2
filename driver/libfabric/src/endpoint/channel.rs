//! The part of an endpoint that is under the domain's lock: the driver's endpoint and queue, and
//! what libfabric wants to hear about each operation under way.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use slab::Slab;
use uenic::{Address, AddressHandle, Claimed, Completion, Device, EndpointConfig, Envelope};
use uenic::{Failure, Operation, Request, Transport};
use uenic_libfabric_sys::*;

use super::atomics::Fetch;
use crate::completion_queue::Entry;
use crate::error::{Errno, Fault, Result};
use crate::library::warn;
use crate::progress::Bindable;
use crate::settings;
use crate::waiting::Sleepers;

/// The roles that a counter can count. They are neighbouring bits.
pub(super) const ROLES: [u64; 6] =
    [FI_READ, FI_WRITE, FI_RECV, FI_SEND, FI_REMOTE_READ, FI_REMOTE_WRITE];
const ANY_ROLE: u64 = (FI_REMOTE_WRITE << 1) - FI_READ;
const DEFAULT_MIN_MULTI_RECV: usize = 64;

/// An operation under way.
pub(super) struct Pending {
    pub(super) context: usize,
    /// Those of its completion: its kind and its role. With `FI_COMPLETION`, success is reported;
    /// with `FI_MULTI_RECV`, it may complete many times.
    pub(super) flags: u64,
    /// Where a receive's buffer starts.
    pub(super) buf: usize,
    pub(super) fetch: Option<Fetch>,
    /// Removing the peer from its address vector must not end the operation.
    pub(super) _peer: Option<Arc<AddressHandle>>,
}

/// Keys into [`Bindable`].
#[derive(Clone, Copy, Default)]
pub(super) struct Bindings {
    pub(super) vector: Option<usize>,
    pub(super) transmit_queue: Option<usize>,
    pub(super) receive_queue: Option<usize>,
    /// In the order of [`ROLES`].
    pub(super) counts: [Option<usize>; ROLES.len()],
    /// `FI_SEND` and `FI_RECV`, where a success is reported only on request.
    pub(super) selective: u64,
    pub(super) names_sources: bool,
}

impl Bindings {
    #[inline]
    fn count(&self, bindable: &mut Bindable, flags: u64, successes: u64, errors: u64) {
        let role = ((flags & ANY_ROLE) / FI_READ).trailing_zeros() as usize;
        if let Some(key) = self.counts[role] {
            bindable.counts[key].add(successes, errors);
        }
    }

    #[inline]
    pub(super) fn report(&self, bindable: &mut Bindable, entry: Entry) {
        let is_inbound = entry.flags & (FI_RECV | FI_REMOTE_WRITE) != 0;
        if let Some(key) = if is_inbound { self.receive_queue } else { self.transmit_queue } {
            bindable.queues[key].push(entry);
        }
    }

    /// Adds what the sender said.
    #[inline]
    fn with_header(
        &self,
        bindable: &Bindable,
        entry: Entry,
        source: Option<&Address>,
        (tag, data): (Option<u64>, Option<u64>),
    ) -> Entry {
        let vector = self.vector.filter(|_| self.names_sources);
        let source = vector.zip(source).map(|(key, source)| bindable.vectors[key].find(source));
        Entry {
            flags: entry.flags | data.map_or(0, |_| FI_REMOTE_CQ_DATA),
            data: data.unwrap_or(0),
            tag: tag.unwrap_or(0),
            source: source.unwrap_or(FI_ADDR_NOTAVAIL),
            ..entry
        }
    }

    /// Reports a message that stays with the driver.
    pub(super) fn report_envelope(&self, bindable: &mut Bindable, entry: Entry, seen: &Envelope) {
        let entry = Entry { len: seen.message_len, ..entry };
        let entry = self.with_header(bindable, entry, Some(&seen.source), (seen.tag, seen.data));
        self.report(bindable, entry);
    }

    #[inline]
    fn complete(&self, bindable: &mut Bindable, pending: &Pending, completion: &Completion) {
        let fault = completion.result.err().map(Fault::of);
        let is_last_of_many = pending.flags & FI_MULTI_RECV != 0 && !completion.has_more;
        if let (Some(fetch), None, Some(bits)) = (&pending.fetch, fault, completion.data) {
            fetch.deliver(bits);
        }
        self.count(bindable, pending.flags, fault.is_none().into(), fault.is_some().into());
        if pending.flags & FI_COMPLETION == 0 && fault.is_none() && !is_last_of_many {
            return;
        }
        let flags = pending.flags & !(FI_COMPLETION | FI_MULTI_RECV)
            | if is_last_of_many { FI_MULTI_RECV } else { 0 };
        let mut entry = Entry { fault, ..Entry::new(pending.context, flags) };
        if flags & FI_RECV != 0 {
            let header = (completion.tag, completion.data);
            entry = self.with_header(bindable, entry, completion.source.as_ref(), header);
            entry.buf = pending.buf + completion.offset as usize;
            entry.len = completion.message_len;
            if let (Err(Failure::Truncated), Some(fault)) = (completion.result, &mut entry.fault) {
                let pieces =
                    std::iter::once(&completion.buffer).chain(completion.buffer.appended());
                entry.len = pieces.map(|piece| piece.len()).sum();
                fault.olen = completion.message_len.saturating_sub(entry.len) as u32;
            }
        }
        self.report(bindable, entry);
    }

    fn report_remote_write(&self, bindable: &mut Bindable, notice: &Completion) {
        let entry = Entry { len: notice.message_len, ..Entry::new(0, FI_RMA | FI_REMOTE_WRITE) };
        let entry = self.with_header(bindable, entry, notice.source.as_ref(), (None, notice.data));
        self.report(bindable, entry);
    }
}

/// The driver's count of what peers have done here in one role, and how much of it was passed on.
struct Served {
    role: u64,
    counter: uenic::Counter,
    passed_on: u64,
}

/// The size and place of a [`Channel`].
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) caps: u64,
    pub(super) send_depth: usize,
    pub(super) receive_depth: usize,
    /// With none, it takes a free index and a random key.
    pub(super) address: Option<Address>,
}

pub(crate) struct Channel {
    // The order matters: the endpoint lets go of the application's memory before the rest goes.
    pub(super) endpoint: uenic::Endpoint,
    queue: uenic::CompletionQueue,
    pending: Slab<Pending>,
    pub(super) bindings: Bindings,
    pub(super) claims: HashMap<usize, Claimed>,
    pub(super) min_multi_recv: usize,
    pub(super) is_enabled: bool,
    /// Who waits for its operations to end, so as to close it.
    pub(super) closers: Sleepers,
    served: [Served; 2],
    /// Posts with `FI_MORE` wait for the next one without, or for the next poll.
    has_unpublished: bool,
    has_failed: bool,
}

impl Channel {
    pub(super) fn new(device: &Device, shape: Shape) -> Result<Self> {
        let served = [FI_REMOTE_READ, FI_REMOTE_WRITE].map(|role| Served {
            role,
            counter: uenic::Counter::new(),
            passed_on: 0,
        });
        let mut config = EndpointConfig::new(Transport::Rud)
            .matching(settings::matching()?)
            .depth(shape.send_depth, shape.receive_depth);
        if shape.caps & (FI_RMA | FI_ATOMIC) != 0 {
            config = config.count_remote_reads(&served[0].counter);
            config = config.count_remote_writes(&served[1].counter);
        }
        if let Some(address) = shape.address {
            if address.port != device.port()?.udp_port {
                let cause =
                    format!("{address} is outside the domain's ports; open the domain with it");
                return Err(Errno(libc::EADDRNOTAVAIL).because(cause));
            }
            config = config.at(address.pid, address.index).key(address.key);
        }
        let queue = device.completion_queue(shape.send_depth + shape.receive_depth)?;
        Ok(Self {
            endpoint: device.endpoint(&queue, &config)?,
            queue,
            pending: Slab::new(),
            bindings: Bindings {
                names_sources: shape.caps & FI_SOURCE != 0,
                ..Bindings::default()
            },
            claims: HashMap::new(),
            min_multi_recv: DEFAULT_MIN_MULTI_RECV,
            is_enabled: false,
            closers: Sleepers::default(),
            served,
            has_unpublished: false,
            has_failed: false,
        })
    }

    #[inline]
    pub(super) fn post(
        &mut self,
        request: Request<'_>,
        pending: Pending,
        has_more: bool,
    ) -> Result<()> {
        let slot = self.pending.vacant_entry();
        if has_more {
            let mut batch = self.endpoint.batch();
            batch.post(request, slot.key() as u64).map_err(|refusal| refusal.error)?;
            std::mem::forget(batch);
            self.has_unpublished = true;
        } else {
            self.endpoint.post(request, slot.key() as u64).map_err(|refusal| refusal.error)?;
        }
        slot.insert(pending);
        Ok(())
    }

    /// Cancels one receive that has this context, if there is one that no message has matched.
    pub(super) fn cancel(&mut self, context: usize) -> bool {
        let mut theirs = self.pending.iter().filter(|(_, pending)| pending.context == context);
        theirs.any(|(id, pending)| pending.flags & FI_RECV != 0 && self.endpoint.cancel(id as u64))
    }

    /// Whether something is being sent whose end the application has not asked to see.
    pub(super) fn has_silent_sends(&self) -> bool {
        self.pending.iter().any(|(_, pending)| pending.flags & (FI_RECV | FI_COMPLETION) == 0)
    }

    /// Whether the application must read a completion queue before anything more can complete.
    #[inline]
    pub(super) fn is_held_up(&self, bindable: &Bindable) -> bool {
        let queues = [self.bindings.transmit_queue, self.bindings.receive_queue];
        queues.into_iter().flatten().any(|key| bindable.queues[key].is_full())
    }

    /// Passes on what has completed, and returns whether anything had.
    #[inline]
    pub(crate) fn advance(&mut self, bindable: &mut Bindable) -> bool {
        if std::mem::take(&mut self.has_unpublished) {
            drop(self.endpoint.batch());
        }
        if !self.is_enabled || self.is_held_up(bindable) {
            return false;
        }
        let mut has_moved = false;
        match self.queue.poll() {
            Ok(completions) => {
                for completion in completions {
                    has_moved = true;
                    let id = completion.id as usize;
                    if completion.operation == Operation::RemoteWrite {
                        self.bindings.report_remote_write(bindable, &completion);
                        continue;
                    }
                    self.bindings.complete(bindable, &self.pending[id], &completion);
                    if !completion.has_more {
                        self.pending.remove(id);
                    }
                }
            }
            Err(error) if !self.has_failed => {
                warn(&error.to_string());
                self.has_failed = true;
            }
            Err(_) => {}
        }
        if has_moved {
            self.closers.wake();
        }
        self.pass_on_served(bindable);
        has_moved
    }

    #[inline]
    fn pass_on_served(&mut self, bindable: &mut Bindable) {
        for Served { role, counter, passed_on } in &mut self.served {
            let total = counter.successes();
            if total != *passed_on {
                self.bindings.count(
                    bindable,
                    *role,
                    total - std::mem::replace(passed_on, total),
                    0,
                );
                let Bindable { watches, counts, .. } = bindable;
                watches.iter_mut().for_each(|(_, watch)| watch.pass_on(counts));
            }
        }
    }

    /// Prepares for a sleep on the descriptor. `false` once the device has failed.
    pub(crate) fn arm(&mut self, bindable: &mut Bindable) -> bool {
        let is_alive = self.queue.arm().is_ok();
        self.pass_on_served(bindable);
        is_alive
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}
