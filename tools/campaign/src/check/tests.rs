//! Made-up histories, each of which breaks one promise. The deliberate bugs show the same on the
//! real system.

use std::cell::RefCell;
use std::time::Duration;

use uenic::{Address, Failure, Operation, RemoteKey, Transport};

use super::*;
use crate::plan::Service;
use crate::{Kind, Promise, content};

const LEN: usize = 40;
const SEND: Work = Work::Send { to: 1, len: LEN, tag: None, has_data: false };

struct Bytes(RefCell<Vec<u8>>);

impl Memory for Bytes {
    fn read(&self, span: Span) -> Option<Vec<u8>> {
        Some(self.0.borrow()[span.offset..][..span.len].into())
    }

    fn write(&self, span: Span, bytes: &[u8]) {
        self.0.borrow_mut()[span.offset..][..span.len].copy_from_slice(bytes);
    }
}

/// Endpoint 0 sends to endpoint 1, each on the host of its number. Host 1 has a window.
struct Story {
    ledger: Ledger,
    window: Bytes,
}

impl Story {
    fn on(transport: Transport) -> Self {
        let mut ledger = Ledger::default();
        for host in 0..2 {
            let service = Service { kind: Kind::Rud, transport, is_matching: false };
            let address = Address::new([192, 0, 2, host as u8]);
            ledger.endpoints.push(EndpointRecord::new((host, 0), service, address));
        }
        ledger.windows.push(WindowRecord::new(0, 1, RemoteKey(1)));
        let mut bytes = WindowRecord::source(0).to_vec();
        bytes.resize(WindowRecord::BYTES, 0);
        Self { ledger, window: Bytes(bytes.into()) }
    }

    fn post(&mut self, work: Work) -> OpId {
        self.ledger.post(usize::from(work.target().is_none()), work);
        self.ledger.next_id() - 1
    }

    fn ending(id: OpId, operation: Operation, result: Result<(), Failure>) -> Ending<'static> {
        let (bytes, source, tag, data, message_len, offset, has_more) = Default::default();
        Ending { id, operation, result, bytes, source, tag, data, message_len, offset, has_more }
    }

    fn end(&mut self, id: OpId, operation: Operation, result: Result<(), Failure>) -> Checked {
        self.ledger.complete(0, &Self::ending(id, operation, result), &self.window)
    }

    fn send(&mut self, result: Result<(), Failure>) -> Checked<OpId> {
        let id = self.post(SEND);
        self.end(id, Operation::Send, result).map(|()| id)
    }

    fn receive(&mut self, bytes: &[u8]) -> Checked {
        let id = self.post(Work::Receive {
            filter: Filter::UNTAGGED,
            capacity: LEN,
            is_for_many: false,
        });
        let source = Some(self.ledger.endpoints[0].address);
        let ending = Ending {
            bytes,
            source,
            message_len: LEN,
            ..Self::ending(id, Operation::Receive, Ok(()))
        };
        self.ledger.complete(1, &ending, &self.window)
    }

    fn deliver(&mut self, id: OpId) -> Checked {
        self.receive(&content::message(id, LEN))
    }

    /// Posts a write, and lets it land.
    fn write(&mut self) -> (OpId, Span) {
        let span = self.ledger.windows[0].take(LEN, 1).unwrap();
        let id = self.post(Work::Write { to: 1, span, has_data: false, is_chain: false });
        self.window.write(span, content::bytes_of(id, LEN));
        (id, span)
    }

    fn shake(&mut self, host: usize, until: Option<Duration>) {
        self.ledger.shakes.push(Shake { host, kind: Kind::Crash, from: Duration::ZERO, until });
    }
}

fn broken_on(transport: Transport, tell: impl Fn(&mut Story) -> Checked) -> Option<Promise> {
    let mut story = Story::on(transport);
    let checked = tell(&mut story)
        .and_then(|()| story.ledger.audit_window(0, &story.window))
        .and_then(|()| story.ledger.audit());
    checked.err().map(|violation| violation.promise)
}

fn broken(tell: impl Fn(&mut Story) -> Checked) -> Option<Promise> {
    broken_on(Transport::Rud, tell)
}

#[test]
fn a_message_that_succeeds_arrives_just_once() {
    for (times, promise) in
        [(0, Some(Promise::DeliveredOnce)), (1, None), (2, Some(Promise::DeliveredOnce))]
    {
        let found = broken(|story| {
            let id = story.send(Ok(()))?;
            (0..times).try_for_each(|_| story.deliver(id))
        });
        assert_eq!(found, promise, "{times} times");
    }
}

#[test]
fn an_operation_completes_just_once() {
    let twice =
        broken(|story| story.send(Ok(())).and_then(|id| story.end(id, Operation::Send, Ok(()))));
    let never = broken(|story| {
        story.post(SEND);
        story.ledger.check_all_ended(0)
    });
    assert_eq!([twice, never], [Some(Promise::CompletesOnce); 2]);
}

#[test]
fn any_changed_byte_of_a_message_shows() {
    for at in 0..LEN {
        let found = broken(|story| {
            let mut bytes = content::message(story.send(Ok(()))?, LEN);
            bytes[at] ^= 0x10;
            story.receive(&bytes)
        });
        assert_eq!(found, Some(Promise::Intact), "byte {at}");
    }
}

#[test]
fn order_is_demanded_of_rod_and_not_of_rud() {
    for (transport, promise) in [(Transport::Rod, Some(Promise::Order)), (Transport::Rud, None)] {
        let found = broken_on(transport, |story| {
            let (first, second) = (story.send(Ok(()))?, story.send(Ok(()))?);
            story.deliver(second).and_then(|()| story.deliver(first))
        });
        assert_eq!(found, promise);
    }
}

#[test]
fn a_failure_needs_a_fault_at_one_of_its_ends_while_it_was_in_flight() {
    let second = Duration::from_secs(1);
    let cause = Some(Promise::Cause);
    for (host, until, promise) in [(1, None, None), (2, None, cause), (1, Some(second), cause)] {
        let found = broken(|story| {
            story.shake(host, until);
            story.ledger.set_time(2 * second);
            story.send(Err(Failure::Aborted)).map(drop)
        });
        assert_eq!(found, promise);
    }
}

#[test]
fn only_a_failure_whose_outcome_is_unknown_may_have_taken_effect() {
    for (failure, promise) in
        [(Failure::Aborted, None), (Failure::ContextsFull, Some(Promise::NoEffect))]
    {
        let sent = broken(|story| {
            story.shake(0, None);
            story.send(Err(failure)).and_then(|id| story.deliver(id))
        });
        let written = broken(|story| {
            story.shake(0, None);
            let (id, _) = story.write();
            story.end(id, Operation::Write, Err(failure))
        });
        assert_eq!([sent, written], [promise; 2]);
    }
}

#[test]
fn only_rudi_may_repeat_a_write() {
    for (transport, promise) in
        [(Transport::Rud, Some(Promise::DeliveredOnce)), (Transport::Rudi, None)]
    {
        let found = broken_on(transport, |story| {
            let (id, span) = story.write();
            story.end(id, Operation::Write, Ok(()))?;
            story.window.write(span, content::bytes_of(id, LEN));
            Ok(())
        });
        assert_eq!(found, promise);
    }
}

#[test]
fn a_sum_that_succeeds_is_added_just_once() {
    for (times, promise) in
        [(0, Some(Promise::DeliveredOnce)), (1, None), (2, Some(Promise::DeliveredOnce))]
    {
        let found = broken(|story| {
            let (span, digit) = story.ledger.windows[0].take_digit().unwrap();
            let id = story.post(Work::Add { to: 1, span, digit, fetches: false });
            story.window.write(span, &(times * WindowRecord::one_in(digit)).to_le_bytes());
            story.end(id, Operation::Atomic, Ok(()))
        });
        assert_eq!(found, promise, "{times} times");
    }
}
