//! Taking up an endpoint's work where a firmware that has gone left it.

use foldhash::{HashMap, HashSet};
use uenic_firmware_iface::Handle;
use uenic_firmware_iface::admin::ResumeEndpoint;
use uenic_firmware_iface::queue::{
    CompletionEntry, Descriptor, Operation, REMOTE_READS_OFFSET, REMOTE_WRITES_OFFSET,
};
use zerocopy::FromZeros;

use super::steps::{Posted, Step, Work};
use super::{Agent, Report};
use crate::completion::pending::{AGENTS_REQUEST, Pending, QueueId};

/// The sends that a firmware has left for the next, by request number: in which order they came back,
/// and where they go.
#[derive(Default)]
pub(super) struct HandedBack(HashMap<u32, (usize, Handle)>);

impl Agent {
    /// The firmware has not carried out a send, and will not. `None` if that cannot be true.
    pub(crate) fn take_back(&mut self, pending: &Pending, request: u32, to: Handle) -> Option<()> {
        let (count, sends) = (self.handed_back.0.len(), &mut self.handed_back.0);
        let is_outstanding = request & AGENTS_REQUEST == 0 || self.steps.has(request);
        let has_room = count < pending.ring(QueueId::sends_of(self.handle)).depth();
        (is_outstanding && has_room && sends.insert(request, (count, to)).is_none()).then_some(())
    }

    /// For a parked endpoint whose completions have all been read. The sends from index `unbegun` on
    /// stay in their ring. Receives, reservations and what was handed back are posted again, and all
    /// else ends as interrupted.
    ///
    /// It can be repeated with the same index, if the firmware goes before it has been resumed.
    pub(crate) fn take_stock(&mut self, pending: &mut Pending, unbegun: u32) -> ResumeEndpoint {
        // Its rendezvous never came.
        self.pulls.readable = None;
        let receive_index = self.repost_receives(pending);
        for request in self.repost_sends(pending, unbegun) {
            self.interrupt(pending, request);
        }
        let reservations = self.steps.iter().filter(|it| it.work.is(Operation::Reserve)).count();
        let counts = &pending.ring(QueueId::receives_of(self.handle)).memory;
        ResumeEndpoint {
            handle: self.handle,
            send_index: unbegun.into(),
            receive_index: receive_index.into(),
            remote_writes: counts.load(REMOTE_WRITES_OFFSET).into(),
            remote_reads: counts.load(REMOTE_READS_OFFSET).into(),
            reservations: (reservations as u32).into(),
        }
    }

    /// Returns the index of the first.
    fn repost_receives(&mut self, pending: &mut Pending) -> u32 {
        let queue = QueueId::receives_of(self.handle);
        let plain =
            pending.outstanding(queue).map(|(request, it)| numbered(Work::receive(it), request));
        let own = self.steps.iter().map(|it| it.work).filter(|work| work.is(Operation::Receive));
        let mut receives: Vec<_> = plain.chain(own).collect();
        let places = places_in_ring(pending, queue);
        receives.sort_by_key(|work| places.get(&work.request()));
        let first = pending.ring(queue).written();
        pending.rewrite(queue, first, receives.into_iter().map(|work| work.descriptor));
        first
    }

    /// Returns the requests that may have been carried out, oldest first.
    fn repost_sends(&mut self, pending: &mut Pending, unbegun: u32) -> Vec<u32> {
        let (queue, handed_back) =
            (QueueId::sends_of(self.handle), std::mem::take(&mut self.handed_back).0);
        let waiting: Vec<_> = pending.ring(queue).since(unbegun).collect();
        let is_waiting: HashSet<_> = requests_of(waiting.iter().copied()).collect();

        let plain = pending.outstanding(queue).map(|(request, buffer)| {
            let to = handed_back.get(&request).map_or(Handle::default(), |&(_, to)| to);
            let send = Work::new(Operation::Send, to).over(buffer, 0, buffer.len_bytes());
            (numbered(send, request), false)
        });
        let own = self.steps.iter().filter(|it| !it.work.is(Operation::Receive));
        let mut taken: Vec<_> =
            plain.chain(own.map(|it| (it.work, self.is_reservation(it)))).collect();
        taken.retain(|(work, _)| !is_waiting.contains(&work.request()));
        let places = places_in_ring(pending, queue);
        taken.sort_by_key(|&(work, is_reservation)| {
            let request = work.request();
            (!is_reservation, places.get(&request), handed_back.get(&request).map(|&(nth, _)| nth))
        });
        let (again, begun): (Vec<_>, Vec<_>) =
            taken.into_iter().partition(|(work, is_reservation)| {
                *is_reservation || handed_back.contains_key(&work.request())
            });
        let entries = again.into_iter().flat_map(|(work, _)| {
            let extension = work.needed_extension().map(|it| zerocopy::transmute!(it));
            extension.into_iter().chain([work.descriptor])
        });
        pending.rewrite(queue, unbegun, entries.chain(waiting));
        begun.into_iter().map(|(work, _)| work.request()).collect()
    }

    /// Whether it keeps a buffer for a long message that is still expected.
    fn is_reservation(&self, posted: &Posted) -> bool {
        posted.work.is(Operation::Reserve)
            && matches!(posted.step, Step::Pull(slot, _) if self.pulls.awaits_resume(slot))
    }

    fn interrupt(&mut self, pending: &mut Pending, request: u32) {
        let nothing = CompletionEntry::new_zeroed();
        let report = Report::of_interruption(&nothing);
        if request & AGENTS_REQUEST != 0 {
            self.end_step(pending, request, &report);
        } else if let Some(buffer) = pending.take(request) {
            self.end_plain(pending, buffer, &report);
        }
    }
}

fn numbered(mut work: Work, request: u32) -> Work {
    work.descriptor.request = request.into();
    work
}

fn requests_of(entries: impl Iterator<Item = Descriptor>) -> impl Iterator<Item = u32> {
    let is_request = |entry: &Descriptor| {
        Operation::from_code(entry.operation).is_some_and(|it| it != Operation::Extend)
    };
    entries.filter(is_request).map(|entry| entry.request.get())
}

/// In which order requests were posted. One that the ring no longer shows is older than these.
fn places_in_ring(pending: &Pending, queue: QueueId) -> HashMap<u32, usize> {
    requests_of(pending.ring(queue).last_lap()).zip(0..).collect()
}
