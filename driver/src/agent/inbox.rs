//! The receives of a matching endpoint. Every message lands in an overflow buffer, is copied to its
//! receive or set aside, and the buffer goes back to the device.

use foldhash::HashMap;
use uenic_firmware_iface::queue::Arrival;

use super::job::Job;
use super::peers::Note;
use super::pressure::{Senders, cost_of};
use super::pulls::{Pull, Rest};
use super::steps::{Step, Work};
use super::{Agent, Report, invalid, refuse};
use crate::completion::pending::{Pending, QueueId};
use crate::endpoint::request::Wanted;
use crate::matcher::{Posted, Turn, Unexpected, Word};
use crate::{
    Address, Buffer, Claimed, Device, Envelope, Failure, Matching, Operation, PostError, Request,
    Result, Selector,
};

/// Added to each overflow buffer, so that their starts do not all fall in the same cache sets.
const STAGGER_BYTES: usize = 64;

/// A message that no receive has taken yet.
pub(super) struct Message {
    pub(super) envelope: Envelope,
    /// What has come of it.
    pub(super) bytes: Box<[u8]>,
    rest: Option<Rest>,
}

impl AsRef<Envelope> for Message {
    fn as_ref(&self) -> &Envelope {
        &self.envelope
    }
}

pub(super) struct Receive {
    pub(super) job: Job,
    /// If it is for many messages.
    pub(super) min_free: Option<usize>,
    pub(super) posted_at_tick: u64,
}

impl Receive {
    /// A piece for a message of `len` bytes, unless the message takes the whole receive.
    #[inline]
    fn piece_for(&mut self, len: usize) -> Option<Job> {
        let (min_free, len) = (self.min_free?, len.max(1));
        let has_more = self.job.capacity().checked_sub(len)? >= min_free.max(1);
        has_more.then(|| self.job.split_off_front(len))?
    }
}

pub(super) struct Inbox {
    pub(super) matching: Matching,
    pub(super) buffer_count: usize,
    /// The overflow buffers that the device does not have.
    pub(super) idle_buffers: Vec<Buffer>,
    pub(super) posted: Posted<Receive>,
    unexpected: Unexpected<Message>,
    claimed: HashMap<u64, Message>,
    pub(super) senders: Senders,
}

impl Inbox {
    pub(super) fn new(device: &Device, matching: Matching, buffer_count: usize) -> Result<Self> {
        Ok(Self {
            matching,
            buffer_count,
            idle_buffers: device.buffers(buffer_count, matching.eager_limit + STAGGER_BYTES)?,
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            claimed: HashMap::default(),
            senders: Senders::new(&matching, buffer_count, device),
        })
    }

    pub(super) fn is_troubled(&self) -> bool {
        self.senders.is_troubled()
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = Job> {
        self.posted.pick(|_, _| true).into_iter().map(|index| self.posted.remove(index).job)
    }

    /// The receive, or the piece of one, that takes this message.
    #[inline]
    fn job_for(&mut self, envelope: &Envelope) -> Option<Job> {
        let index = self.posted.find(envelope)?;
        let piece = self.posted.get_mut(index).piece_for(envelope.message_len);
        Some(piece.unwrap_or_else(|| self.posted.remove(index).job))
    }
}

impl Agent {
    #[inline]
    pub(super) fn inbox(&mut self) -> &mut Inbox {
        self.inbox.as_mut().expect("only a matching endpoint gets here")
    }

    #[inline]
    pub(super) fn post_matched(
        &mut self,
        pending: &mut Pending,
        wanted: Wanted,
        request: Request<'_>,
        id: u64,
    ) -> Result<(), PostError> {
        let queue = QueueId::receives_of(self.handle);
        let is_chain = request.payload.buffer().is_some_and(|buffer| !buffer.appended().is_empty());
        let claimed = pending.check_room(queue, 1).and_then(|()| match &wanted {
            Wanted::Many { .. } if is_chain => invalid("a buffer for many messages is not a chain"),
            Wanted::Claimed(claimed) => self.take_claimed(claimed).map(Some),
            _ => Ok(None),
        });
        let claimed = match claimed {
            Ok(claimed) => claimed,
            Err(error) => return Err(refuse(error, request)),
        };
        let mut job = Job::new(pending, queue, 1, Operation::Receive, request, id);
        let (selector, min_free) = match (wanted, claimed) {
            (Wanted::One(selector), _) => (selector, None),
            (Wanted::Many { selector, min_free }, _) => {
                job.mark_as_piece();
                (selector, Some(min_free))
            }
            (Wanted::Claimed(_), message) => {
                self.consume(pending, Some(job), message.expect("it was taken above"));
                return Ok(());
            }
        };
        let mut receive = Receive { job, min_free, posted_at_tick: self.ticks };
        while let Some((_, message)) = self.inbox().unexpected.take(&selector) {
            let Some(piece) = receive.piece_for(message.envelope.message_len) else {
                self.consume(pending, Some(receive.job), message);
                return Ok(());
            };
            self.consume(pending, Some(piece), message);
        }
        self.inbox().posted.insert(selector, receive);
        Ok(())
    }

    pub(crate) fn peek(&self, selector: &Selector) -> Option<Envelope> {
        self.inbox.as_ref()?.unexpected.find(selector).map(|(_, &envelope)| envelope)
    }

    pub(crate) fn claim(&mut self, selector: &Selector) -> Option<Claimed> {
        let inbox = self.inbox.as_mut()?;
        let (number, message) = inbox.unexpected.take(selector)?;
        let claimed = Claimed { envelope: message.envelope, endpoint: self.handle, number };
        inbox.claimed.insert(number, message);
        Some(claimed)
    }

    fn take_claimed(&mut self, claimed: &Claimed) -> Result<Message> {
        let inbox = self.inbox.as_mut().filter(|_| claimed.endpoint == self.handle);
        inbox.and_then(|inbox| inbox.claimed.remove(&claimed.number)).map_or_else(
            || invalid("the claimed message has been taken already, or is another endpoint's"),
            Ok,
        )
    }

    pub(crate) fn discard(&mut self, pending: &mut Pending, claimed: &Claimed) -> Result<()> {
        let message = self.take_claimed(claimed)?;
        self.consume(pending, None, message);
        Ok(())
    }

    pub(crate) fn cancel(&mut self, pending: &mut Pending, id: u64) -> bool {
        let Some(inbox) = &mut self.inbox else { return false };
        let oldest = inbox.posted.pick(|_, receive| receive.job.id == id).first().copied();
        oldest
            .map(|index| inbox.posted.remove(index).job.fail(pending, Failure::Cancelled))
            .is_some()
    }

    /// Gives the device the overflow buffers, unless there is no room for what they would bring.
    #[inline]
    pub(super) fn offer_overflow_buffers(&mut self, pending: &mut Pending) {
        let Some(inbox) = self.inbox.as_mut().filter(|inbox| !inbox.senders.is_full()) else {
            return;
        };
        // In runs, since each may cost a doorbell.
        if inbox.idle_buffers.len() < (inbox.buffer_count / 8).min(32) {
            return;
        }
        while let Some(buffer) = inbox.idle_buffers.pop() {
            let work = Work::receive(&buffer);
            self.steps.post(pending, Step::Overflow(buffer), work);
        }
    }

    #[inline]
    pub(super) fn end_overflow(
        &mut self,
        pending: &mut Pending,
        buffer: Buffer,
        report: &Report,
    ) -> Option<()> {
        let bytes = || buffer.get(..report.len());
        match report.arrival {
            // The device has stopped the endpoint, and would only flush the buffer again.
            _ if report.result == Err(Failure::Flushed) => return Some(()),
            // The sender gave up part of the way.
            _ if report.result.is_err() => {}
            Arrival::Plain | Arrival::Message => self.arrive(pending, report, bytes()?, None),
            Arrival::Announcement => {
                self.arrive(pending, report, &[], Some(Rest::Deferred(report.token())));
            }
            Arrival::Rendezvous => {
                let rest = Rest::Readable(self.pulls.readable.take()?);
                self.arrive(pending, report, bytes()?, Some(rest));
            }
            Arrival::Restart => match Note::of_restart(report.token(), report.message_len()) {
                None => self.take_restart(pending, report),
                Some(Note::NoSuchSend) => {
                    self.take_no_such_send(pending, report.source(), report.match_bits());
                }
                Some(Note::NotTaken) => self.take_not_taken(pending, report),
                Some(Note::NewEpoch) => self.take_new_epoch(pending, report),
            },
            Arrival::Write | Arrival::ReadSource => return None,
        }
        self.inbox().idle_buffers.push(buffer);
        self.offer_overflow_buffers(pending);
        Some(())
    }

    #[inline]
    fn arrive(&mut self, pending: &mut Pending, report: &Report, bytes: &[u8], rest: Option<Rest>) {
        let (envelope, mut released) = (report.envelope(), Vec::new());
        let (turn, had_hole) = report.word().map_or((Turn::Now, false), |word| {
            let order = self.inbox().senders.order_of(&envelope.source);
            let had_hole = order.hole().is_some();
            (order.arrive(word, &mut released), had_hole)
        });
        self.match_released(pending, released);
        let inbox = self.inbox();
        match (turn == Turn::Now).then(|| inbox.job_for(&envelope)).flatten() {
            Some(job) => {
                self.deliver(pending, Some(job), &envelope, bytes, rest);
                if !had_hole {
                    return;
                }
            }
            None => {
                let message = Message { envelope, bytes: bytes.into(), rest };
                inbox.senders.charge(&envelope.source, cost_of(&message));
                match turn {
                    Turn::Now => inbox.unexpected.insert(message),
                    Turn::Later(position) => {
                        inbox.senders.order_of(&envelope.source).hold(position, message)
                    }
                }
            }
        }
        while let Some(next) = self.inbox().senders.order_of(&envelope.source).pop() {
            self.match_held(pending, next);
        }
        self.review(&envelope.source);
    }

    fn take_new_epoch(&mut self, pending: &mut Pending, note: &Report) {
        let (token, start) = ((note.match_bits() >> 32) as u32, Word(note.match_bits() as u32));
        let (sender, mut released) =
            (Address { key: start.mask(token), ..note.source() }, Vec::new());
        self.inbox().senders.order_of(&sender).hear_of(start, &mut released);
        self.match_released(pending, released);
        self.review(&sender);
    }

    #[inline]
    pub(super) fn match_released(&mut self, pending: &mut Pending, released: Vec<Message>) {
        released.into_iter().for_each(|message| self.match_held(pending, message));
    }

    /// The turn of a message that came early has come.
    fn match_held(&mut self, pending: &mut Pending, message: Message) {
        let inbox = self.inbox();
        let Some(job) = inbox.job_for(&message.envelope) else {
            return inbox.unexpected.insert(message);
        };
        inbox.senders.refund(&message.envelope.source, cost_of(&message));
        self.deliver(pending, Some(job), &message.envelope, &message.bytes, message.rest);
    }

    /// The application takes an unexpected message, or with no job discards it.
    fn consume(&mut self, pending: &mut Pending, job: Option<Job>, message: Message) {
        let sender = message.envelope.source;
        self.inbox().senders.refund(&sender, cost_of(&message));
        self.deliver(pending, job, &message.envelope, &message.bytes, message.rest);
        self.review(&sender);
        self.offer_overflow_buffers(pending);
    }

    #[inline]
    fn deliver(
        &mut self,
        pending: &mut Pending,
        mut job: Option<Job>,
        envelope: &Envelope,
        bytes: &[u8],
        rest: Option<Rest>,
    ) {
        if let Some(job) = &mut job {
            job.fill(0, bytes);
        }
        match (job, rest) {
            (job, Some(rest)) => self.pull(pending, Pull::new(job, *envelope, bytes.len(), rest)),
            (Some(job), None) => job.receive(pending, envelope),
            (None, None) => {}
        }
    }
}
