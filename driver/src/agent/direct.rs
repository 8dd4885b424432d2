//! What the device matches by itself: a direct endpoint's receives, and peers' writes.

use uenic_firmware_iface::queue::Arrival;

use super::job::Job;
use super::pulls::{Pull, Readable, Rest};
use super::steps::{Step, Work};
use super::{Agent, Report, invalid, refuse};
use crate::completion::Details;
use crate::completion::pending::{Pending, QueueId};
use crate::endpoint::request::Wanted;
use crate::{Buffer, Failure, Operation, PostError, Request, Result, Selector};

impl Agent {
    pub(super) fn post_direct(
        &mut self,
        pending: &mut Pending,
        wanted: Wanted,
        request: Request<'_>,
        id: u64,
    ) -> Result<(), PostError> {
        let (work, staged) = match self.plan_direct(pending, wanted, &request) {
            Ok(plan) => plan,
            Err(error) => return Err(refuse(error, request)),
        };
        let queue = QueueId::receives_of(self.handle);
        let job = Job::new(pending, queue, 1, Operation::Receive, request, id);
        self.steps.post(pending, Step::Receive(Box::new((job, staged))), work);
        Ok(())
    }

    fn plan_direct(
        &mut self,
        pending: &Pending,
        wanted: Wanted,
        request: &Request<'_>,
    ) -> Result<(Work, Option<Buffer>)> {
        let buffer = match (wanted, request.payload.buffer()) {
            (Wanted::One(selector), Some(buffer)) if selector == Selector::untagged() => buffer,
            _ => {
                return invalid(
                    "a direct endpoint receives one untagged message from any peer; make it with `EndpointConfig::matching`",
                );
            }
        };
        pending.check_room(QueueId::receives_of(self.handle), 1)?;
        if buffer.is_one_span() {
            return Ok((Work::receive(buffer), None));
        }
        let capacity = buffer.total_capacity().min(u32::MAX as usize);
        let staged = self.staging.take(capacity)?;
        Ok((Work::receive(&staged).over(&staged, 0, capacity), Some(staged)))
    }

    /// A plain send or receive has ended in some other way than a plain success.
    pub(crate) fn end_plain(
        &mut self,
        pending: &mut Pending,
        buffer: Buffer,
        report: &Report,
    ) -> Option<()> {
        let job = Job::of_plain(buffer);
        if job.operation == Operation::Receive {
            return self.end_direct(pending, job, None, report);
        }
        job.end(pending, report.result, Details::NONE);
        Some(())
    }

    pub(super) fn end_direct(
        &mut self,
        pending: &mut Pending,
        mut job: Job,
        staged: Option<Buffer>,
        report: &Report,
    ) -> Option<()> {
        let len = if report.arrival == Arrival::Write { 0 } else { report.len() };
        if let Some(bytes) = staged.as_ref().and_then(|staged| staged.get(..len))
            && report.result.is_ok()
        {
            job.fill(0, bytes);
        }
        self.staging.give_back(staged);
        let (fits, readable) = (len <= job.capacity(), self.pulls.readable.take());
        match (report.result, report.arrival, readable) {
            (Err(failure), ..) => job.fail(pending, failure),
            (_, Arrival::Plain | Arrival::Message, _) if fits => {
                job.receive(pending, &report.envelope());
            }
            (_, Arrival::Rendezvous, Some(readable)) if fits => {
                let rest = Rest::Readable(readable);
                self.pull(pending, Pull::new(Some(job), report.envelope(), len, rest));
            }
            (_, Arrival::Write, _) => {
                job.set_len(0);
                job.operation = Operation::RemoteWrite;
                job.end(pending, Ok(()), report.write_details());
            }
            _ => {
                job.fail(pending, Failure::DeviceFailed);
                return None;
            }
        }
        Some(())
    }

    pub(crate) fn take_notice(&mut self, pending: &mut Pending, report: &Report) -> Option<()> {
        match report.arrival {
            Arrival::Write => {
                let (id, details) = (self.notice_id, report.write_details());
                pending.complete(Buffer::empty(), id, Operation::RemoteWrite, Ok(()), details);
            }
            Arrival::ReadSource => self.pulls.readable = Some(Box::new(Readable::of(report))),
            _ => return None,
        }
        Some(())
    }
}
