//! Operations that start here: sends, writes, reads, atomics and probes.

use uenic_firmware_iface::queue::{self, DescriptorFlags, OPERAND_BYTES};

use super::job::Job;
use super::messages::Sending;
use super::steps::{Step, Work};
use super::{Agent, Report, invalid, refuse};
use crate::completion::Details;
use crate::completion::pending::{Pending, QueueId};
use crate::endpoint::request::{Atomic, Target, Verb};
use crate::{
    AddressHandle, AtomicOp, Buffer, ElementType, Failure, Operation, PostError, RemoteKey,
    Request, Result,
};

pub(super) struct Outbound {
    pub(super) job: Job,
    staged: Option<Buffer>,
    /// The type of the old value that replaces the start of `staged`, if one does.
    fetches: Option<ElementType>,
    pub(super) progress: Progress,
}

pub(super) enum Progress {
    /// All its steps are posted. It fails as the first of them that does.
    Steps { left: usize, result: Result<(), Failure> },
    /// A matching endpoint's message.
    Message(Sending),
}

/// A request that has passed every check.
struct Plan {
    operation: Operation,
    work: Work,
    /// Holds the bytes, unless the request's buffers do.
    staged: Option<Buffer>,
    steps: usize,
}

impl Agent {
    #[inline]
    pub(super) fn post_outbound(
        &mut self,
        pending: &mut Pending,
        to: &AddressHandle,
        verb: Verb<'_>,
        request: Request<'_>,
        id: u64,
    ) -> Result<(), PostError> {
        let Plan { operation, work, staged, steps } = match self.plan(pending, to, verb, &request) {
            Ok(plan) => plan,
            Err(error) => return Err(refuse(error, request)),
        };
        let job = Job::new(pending, QueueId::sends_of(self.handle), steps, operation, request, id);
        let (index, bytes) = (self.outbound.vacant_key(), staged.as_ref().or(job.buffer.as_ref()));
        if let (Some(inbox), Some(bytes), Operation::Send) = (&self.inbox, bytes, operation) {
            let is_long = bytes.len_bytes() > inbox.matching.eager_limit;
            let sending =
                Sending::new(to.address(), work.over(bytes, 0, bytes.len_bytes()), is_long);
            let progress = Progress::Message(sending);
            self.outbound.insert(Outbound { job, staged, fetches: None, progress });
            self.send_message(pending, index);
            return Ok(());
        }
        match bytes {
            None => self.steps.post(pending, Step::Outbound(index), work),
            Some(chain) => {
                let mut offset = work.extension.offset.get();
                for segment in chain.segments() {
                    let part = work.over(segment, 0, segment.len_bytes());
                    self.steps.post(
                        pending,
                        Step::Outbound(index),
                        part.at(work.extension.key.get(), offset),
                    );
                    offset += segment.len_bytes() as u64;
                }
            }
        }
        let progress = Progress::Steps { left: steps, result: Ok(()) };
        let fetches = match verb {
            Verb::Atomic(_, atomic) if atomic.fetches => Some(atomic.operands.element),
            _ => None,
        };
        self.outbound.insert(Outbound { job, staged, fetches, progress });
        Ok(())
    }

    #[inline]
    fn plan(
        &mut self,
        pending: &Pending,
        to: &AddressHandle,
        verb: Verb<'_>,
        request: &Request<'_>,
    ) -> Result<Plan> {
        let Request { payload, tag, data, .. } = request;
        let len = payload.len_bytes();
        if u32::try_from(len).is_err() {
            return invalid("a message, a write or a read holds at most 4 GiB - 1 bytes");
        }
        let is_matched = self.inbox.is_some() && matches!(verb, Verb::Send);
        if is_matched && data.is_some_and(|data| u32::try_from(data).is_err()) {
            return invalid("the sends of a matching endpoint carry 32 bits of data");
        }
        let new = |operation| Work::new(operation, to.handle);
        let aimed = |operation, target| aim(new(operation), to, target, len);
        // Where the peer must see one operation, a chain is copied.
        let (operation, mut work, may_split) = match verb {
            Verb::Send if tag.is_none() && data.is_none() && !is_matched => {
                (Operation::Send, new(queue::Operation::Send), false)
            }
            Verb::Send => {
                (Operation::Send, new(queue::Operation::Message).at(tag.unwrap_or(0), 0), false)
            }
            Verb::Probe => (Operation::Probe, new(queue::Operation::Probe), false),
            Verb::Write(target) => {
                (Operation::Write, aimed(queue::Operation::Write, target)?, data.is_none())
            }
            Verb::Read(target) => (Operation::Read, aimed(queue::Operation::Read, target)?, true),
            Verb::Atomic(target, Atomic { fetches: false, .. }) => {
                (Operation::Atomic, aimed(queue::Operation::Atomic, target)?, false)
            }
            Verb::Atomic(target, Atomic { fetches: true, .. }) => {
                (Operation::FetchAtomic, aimed(queue::Operation::FetchAtomic, target)?, false)
            }
        };
        let mut flags = DescriptorFlags(0);
        flags.set_is_tagged(tag.is_some());
        flags.set_has_data(data.is_some());
        flags.set_is_unhurried(request.is_unhurried && matches!(verb, Verb::Send));
        (work.descriptor.flags, work.extension.data) = (flags.0, data.unwrap_or(0).into());

        let in_place =
            payload.buffer().filter(|it| it.is_one_span() || may_split && it.is_within_reach());
        let steps = in_place.map_or(1, |chain| 1 + chain.appended().len());
        pending.check_room(QueueId::sends_of(self.handle), steps)?;
        let staged = match verb {
            Verb::Atomic(_, atomic) => {
                work.descriptor.atomic = atomic.op as u8;
                work.descriptor.data_type = atomic.operands.element as u8;
                Some(self.stage_operands(&atomic)?)
            }
            Verb::Probe => None,
            _ if in_place.is_some() => None,
            Verb::Read(_) => Some(self.staging.take(len)?),
            _ => Some(self.staging.copy_of(payload)?),
        };
        Ok(Plan { operation, work, staged, steps })
    }

    fn stage_operands(&mut self, atomic: &Atomic<'_>) -> Result<Buffer> {
        let Atomic { op, operands, compare, fetches } = *atomic;
        let (element, len) = (operands.element, operands.bytes.len());
        if len == 0 || len > u16::MAX.into() || !len.is_multiple_of(element.size()) {
            return invalid(format!(
                "{len} bytes are not a packet's worth of {element:?} operands"
            ));
        } else if fetches && len != element.size() {
            return invalid("a fetching atomic has one element");
        } else if op.compares() != compare.is_some() || op == AtomicOp::Read && !fetches {
            let right = if op.compares() { "compare_atomic" } else { "fetch_atomic" };
            return invalid(format!("post {op:?} with `Request::{right}`"));
        }
        let Some(compare) = compare else {
            let mut staged = self.staging.take(len)?;
            operands.encode(&mut staged);
            return Ok(staged);
        };
        if (compare.element, compare.bytes.len()) != (element, len) {
            return invalid("the compared value and the swapped one are one element of one type");
        }
        let mut staged = self.staging.take(2 * OPERAND_BYTES)?;
        staged.fill(0);
        for (half, operand) in staged.chunks_mut(OPERAND_BYTES).zip([compare, operands]) {
            operand.encode(&mut half[OPERAND_BYTES - len..]);
        }
        Ok(staged)
    }

    #[inline]
    pub(super) fn end_outbound_step(
        &mut self,
        pending: &mut Pending,
        index: usize,
        report: &Report,
    ) {
        let Progress::Steps { left, result } = &mut self.outbound[index].progress else {
            return self.end_message_step(pending, index, report);
        };
        (*left, *result) = (*left - 1, result.and(report.result));
        if let (0, result) = (*left, *result) {
            self.end_outbound(pending, index, result);
        }
    }

    #[inline]
    pub(super) fn end_outbound(
        &mut self,
        pending: &mut Pending,
        index: usize,
        result: Result<(), Failure>,
    ) {
        let Outbound { mut job, staged, fetches, .. } = self.outbound.remove(index);
        if let (Operation::Read, Ok(()), Some(bytes), Some(buffer)) =
            (job.operation, result, &staged, &mut job.buffer)
        {
            buffer.overwrite(bytes);
        }
        let fetched = staged.as_ref().zip(fetches).filter(|_| result.is_ok());
        let data = fetched.map(|(bytes, element)| {
            bytes[..element.size()].iter().fold(0, |word, &byte| word << 8 | u64::from(byte))
        });
        self.staging.give_back(staged);
        job.end(pending, result, Details { data, ..Details::NONE });
    }
}

/// Points `work` at `len` bytes of the peer's memory.
fn aim(work: Work, to: &AddressHandle, target: Target, len: usize) -> Result<Work> {
    let Target { key, offset } = target;
    if offset.checked_add(len as u64).is_none() {
        return invalid(format!("no memory has {len} bytes at offset {offset}"));
    }
    if to.address().key == 0 {
        return Ok(work.at(key.0, offset));
    }
    match u32::try_from(key.0 & !RemoteKey::IDEMPOTENT) {
        Ok(key) => Ok(work.at(key.into(), offset)),
        Err(_) => invalid(format!(
            "memory key {key} is not one of uenic's; reach other implementations by an address whose key is 0"
        )),
    }
}
