//! The sends of a matching endpoint. A short message goes at once. A long one is announced, waits
//! for the receiver's restart, and is then resumed into the buffer that was matched.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use uenic_firmware_iface::admin::Limits;
use uenic_firmware_iface::queue::{DescriptorFlags, Operation};

use super::outbound::{Outbound, Progress};
use super::peers::Note;
use super::steps::{Step, Work};
use super::{Agent, Report, ticks_in};
use crate::completion::pending::Pending;
use crate::endpoint::address::Place;
use crate::matcher::{Numbering, Word};
use crate::{Address, Failure, Matching};

/// Which step of a message is outstanding.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// None yet: the peer's window is full.
    Queued,
    Eager,
    Announcing,
    /// None: the peer's endpoint is not there yet, and the next tick tries again.
    Postponed,
    /// None: it waits for a restart.
    Deferred,
    Probing,
    Resuming,
    /// The peer takes no announcement, so it goes as one message after all.
    Whole,
}

/// What a restart asked for.
#[derive(Clone, Copy)]
struct Asked {
    tokens: u64,
    offset: u32,
    len: u32,
}

pub(super) struct Sending {
    peer: Address,
    /// As a `Message`.
    work: Work,
    is_long: bool,
    phase: Phase,
    /// Its place in send order, until it has arrived or failed.
    word: Option<Word>,
    token: u32,
    /// A restart can overtake the end of the step before it.
    asked: Option<Asked>,
    /// The tokens of the last restart.
    asked_with: Option<u64>,
    /// The receiver has said that it will not ask for it.
    is_not_taken: bool,
    times_postponed: u32,
}

impl Sending {
    #[inline]
    pub(super) fn new(peer: Address, work: Work, is_long: bool) -> Self {
        let (phase, word, asked) = (Phase::Queued, None, None);
        Self {
            peer,
            work,
            is_long,
            phase,
            word,
            token: 0,
            asked,
            asked_with: None,
            is_not_taken: false,
            times_postponed: 0,
        }
    }

    fn may_wait(&self, matching: &Matching) -> bool {
        matching.awaited.is_some_and(|(key, wait)| {
            key == self.peer.key && u64::from(self.times_postponed) < ticks_in(wait)
        })
    }

    fn is_tagged(&self) -> bool {
        DescriptorFlags(self.work.descriptor.flags).is_tagged()
    }
}

/// Under which place a peer's long messages are listed. Another implementation's restart gives its
/// rank and not its PID and index, so without a key that is only the host.
fn listed_place(peer: Address) -> Place {
    if peer.key == 0 { Address { pid: 0, index: 0, ..peer }.place() } else { peer.place() }
}

fn sending(outbound: &mut Outbound) -> &mut Sending {
    match &mut outbound.progress {
        Progress::Message(sending) => sending,
        Progress::Steps { .. } => unreachable!("only messages are listed here"),
    }
}

pub(super) struct Messages {
    own_key: u32,
    numbering: Numbering,
    /// By the peer's place and key, oldest first.
    queued: HashMap<(Place, u32), VecDeque<usize>>,
    /// By the peer's [`listed_place`] and our token.
    long: HashMap<(Place, u32), usize>,
    postponed: Vec<usize>,
    /// For peers without a key, whose messages have no number to make one from.
    last_token: u32,
}

impl Messages {
    pub(super) fn new(limits: &Limits, own_key: u32, seed: u64) -> Self {
        // The firmware takes a send queue in order, and has few messages under way. A peer that
        // holds us back must not tie up so many that restarts and resumes get stuck behind them.
        let window = (limits.contexts.get() / 4).max(16);
        Self {
            own_key,
            numbering: Numbering::new(seed as u32, window),
            queued: HashMap::default(),
            long: HashMap::default(),
            postponed: Vec::new(),
            last_token: seed as u32,
        }
    }

    pub(super) fn need_ticks(&self) -> bool {
        !(self.long.is_empty() && self.postponed.is_empty())
    }

    pub(super) fn clear(&mut self) {
        self.queued.clear();
        self.long.clear();
        self.postponed.clear();
    }
}

impl Agent {
    #[inline]
    pub(super) fn send_message(&mut self, pending: &mut Pending, index: usize) {
        let peer = &sending(&mut self.outbound[index]).peer;
        let stream = (peer.place(), peer.key);
        if self.messages.queued.contains_key(&stream) || !self.launch(pending, index) {
            self.messages.queued.entry(stream).or_default().push_back(index);
        }
    }

    /// Numbers the message and posts its first step. False if it must wait for earlier ones.
    #[inline]
    fn launch(&mut self, pending: &mut Pending, index: usize) -> bool {
        let Messages { own_key, numbering, long, last_token, .. } = &mut self.messages;
        let message = sending(&mut self.outbound[index]);
        let (place, is_long) = (listed_place(message.peer), message.is_long);
        // A short message needs that too, as the peer may have it announced after all.
        let is_free = |token| long.is_empty() || !long.contains_key(&(place, token));
        if message.peer.key != 0 {
            let Some(word) = numbering.next(&message.peer, |word| is_free(word.mask(*own_key)))
            else {
                return false;
            };
            let mut flags = DescriptorFlags(message.work.descriptor.flags);
            flags.set_is_ordered(true);
            message.work.descriptor.flags = flags.0;
            message.work.extension.data |= u64::from(word.0) << 32;
            (message.word, message.token) = (Some(word), word.mask(*own_key));
        } else if is_long {
            while message.token == 0 || !is_free(message.token) {
                *last_token = last_token.wrapping_add(1);
                message.token = *last_token;
            }
        }
        message.work.extension.offset = (u64::from(message.token) << 32).into();
        if is_long {
            long.insert((place, message.token), index);
        }
        self.enter(pending, index, if is_long { Phase::Announcing } else { Phase::Eager });
        true
    }

    #[inline]
    fn enter(&mut self, pending: &mut Pending, index: usize, phase: Phase) {
        let message = sending(&mut self.outbound[index]);
        message.phase = phase;
        let work = match phase {
            Phase::Eager | Phase::Whole => message.work,
            Phase::Announcing => message.work.turned(Operation::Announce),
            Phase::Probing => {
                Work::new(Operation::Probe, message.work.descriptor.address_handle).overtaking()
            }
            Phase::Postponed => {
                message.times_postponed = message.times_postponed.saturating_add(1);
                message.work = message.work.overtaking();
                return self.messages.postponed.push(index);
            }
            Phase::Deferred if message.is_not_taken => {
                return self.end_message(pending, index, Err(Failure::Aborted));
            }
            Phase::Queued | Phase::Deferred | Phase::Resuming => {
                let Some(asked) = message.asked.take() else { return };
                message.phase = Phase::Resuming;
                resumed(message, asked)
            }
        };
        self.steps.post(pending, Step::Outbound(index), work);
    }

    #[inline]
    pub(super) fn end_message_step(
        &mut self,
        pending: &mut Pending,
        index: usize,
        report: &Report,
    ) {
        let message = sending(&mut self.outbound[index]);
        let result = report.result;
        let name = (listed_place(message.peer), message.token);
        match (message.phase, result) {
            (Phase::Announcing | Phase::Resuming, _) if report.is_deferred() => {
                self.settle(pending, index, Ok(()));
                self.enter(pending, index, Phase::Deferred);
            }
            // The peer's eager limit is lower than ours.
            (Phase::Eager, Err(Failure::ReceiveTooShort))
                if message.word.is_some() && !self.messages.long.contains_key(&name) =>
            {
                (message.is_long, message.work) = (true, message.work.overtaking());
                self.messages.long.insert(name, index);
                self.enter(pending, index, Phase::Announcing);
            }
            (Phase::Eager | Phase::Announcing, Err(Failure::EndpointGone))
                if self.inbox.as_ref().is_some_and(|inbox| message.may_wait(&inbox.matching)) =>
            {
                self.enter(pending, index, Phase::Postponed);
            }
            (Phase::Announcing, Err(Failure::PeerUnsupported)) if !message.is_tagged() => {
                self.enter(pending, index, Phase::Whole);
            }
            (Phase::Probing, Err(failure))
                if failure.means_peer_is_lost() || failure == Failure::Flushed =>
            {
                self.abandon_receiver(pending, index, failure);
            }
            (Phase::Probing, _) => self.enter(pending, index, Phase::Deferred),
            _ => self.end_message(pending, index, result),
        }
    }

    #[inline]
    fn end_message(&mut self, pending: &mut Pending, index: usize, result: Result<(), Failure>) {
        let message = sending(&mut self.outbound[index]);
        if message.is_long {
            self.messages.long.remove(&(listed_place(message.peer), message.token));
            // Or the receiver would keep its reservation until it next asks.
            if let Some(tokens) = message.asked_with
                && message.peer.key != 0
                && result.is_err_and(|failure| !failure.means_peer_is_lost())
            {
                let peer = message.peer;
                self.send_note(pending, peer, Note::NoSuchSend, tokens);
            }
        }
        self.settle(pending, index, result);
        self.end_outbound(pending, index, result);
    }

    /// The message has taken its place in the peer's order, or never will; others may follow it.
    #[inline]
    fn settle(&mut self, pending: &mut Pending, index: usize, result: Result<(), Failure>) {
        let message = sending(&mut self.outbound[index]);
        let (peer, Some(word)) = (message.peer, message.word.take()) else { return };
        let lost = result.err().filter(|failure| failure.means_peer_is_lost());
        if let Some(start) = self.messages.numbering.settle(&peer, word, result.is_ok())
            && lost.is_none()
        {
            let body = u64::from(start.mask(self.messages.own_key)) << 32 | u64::from(start.0);
            self.send_note(pending, peer, Note::NewEpoch, body);
        }
        let stream = (peer.place(), peer.key);
        let Some(mut queued) = self.messages.queued.remove(&stream) else { return };
        while let Some(&next) = queued.front() {
            match lost {
                // Or each window's worth would wait out the deadline in turn.
                Some(failure) => self.end_outbound(pending, next, Err(failure)),
                None if self.launch(pending, next) => {}
                None => return drop(self.messages.queued.insert(stream, queued)),
            }
            queued.pop_front();
        }
    }

    /// A peer asks for one of our long messages.
    pub(super) fn take_restart(&mut self, pending: &mut Pending, report: &Report) {
        let (source, tokens) = (report.source(), report.match_bits());
        let listed = |place| self.messages.long.get(&(place, (tokens >> 32) as u32));
        let keyless = || listed(listed_place(Address { key: 0, ..source }));
        let Some(&index) = listed(source.place()).or_else(keyless) else {
            return self.send_note(pending, source, Note::NoSuchSend, tokens);
        };
        let message = sending(&mut self.outbound[index]);
        // The receiver repeats itself while it waits.
        if message.phase != Phase::Resuming {
            let len = report.message_len() as u32;
            message.asked = Some(Asked { tokens, offset: report.token(), len });
            message.asked_with = Some(tokens);
        }
        if message.phase == Phase::Deferred {
            self.enter(pending, index, Phase::Deferred);
        }
    }

    /// A peer has given up one of our long messages.
    pub(super) fn take_not_taken(&mut self, pending: &mut Pending, note: &Report) {
        let name = (note.source().place(), (note.match_bits() >> 32) as u32);
        let Some(&index) = self.messages.long.get(&name) else { return };
        let message = sending(&mut self.outbound[index]);
        message.is_not_taken = true;
        if message.phase == Phase::Deferred {
            self.enter(pending, index, Phase::Deferred);
        }
    }

    pub(super) fn repeat_postponed(&mut self, pending: &mut Pending) {
        for index in std::mem::take(&mut self.messages.postponed) {
            let is_long = sending(&mut self.outbound[index]).is_long;
            self.enter(pending, index, if is_long { Phase::Announcing } else { Phase::Eager });
        }
    }

    /// Sends one probe to each peer that long messages wait for. Its device answers, so a process
    /// that does not poll is not taken for dead.
    pub(super) fn probe_receivers(&mut self, pending: &mut Pending) {
        let mut probed: HashSet<_> = self.in_phase(Phase::Probing).map(|(_, to)| to).collect();
        let deferred: Vec<_> = self.in_phase(Phase::Deferred).collect();
        for (index, _) in deferred.into_iter().filter(|&(_, to)| probed.insert(to)) {
            self.enter(pending, index, Phase::Probing);
        }
    }

    /// Ends the message whose probe has failed, and those that it stood for.
    fn abandon_receiver(&mut self, pending: &mut Pending, index: usize, failure: Failure) {
        let lost = handle_of(sending(&mut self.outbound[index]));
        let others = self.in_phase(Phase::Deferred).filter(|&(_, to)| to == lost);
        let ended: Vec<_> = [index].into_iter().chain(others.map(|(other, _)| other)).collect();
        ended.into_iter().for_each(|index| self.end_message(pending, index, Err(failure)));
    }

    /// The index and the address handle of each message in `phase`.
    fn in_phase(&self, phase: Phase) -> impl Iterator<Item = (usize, (u16, u16))> {
        self.outbound.iter().filter_map(move |(index, outbound)| match &outbound.progress {
            Progress::Message(message) if message.phase == phase => {
                Some((index, handle_of(message)))
            }
            _ => None,
        })
    }
}

fn handle_of(message: &Sending) -> (u16, u16) {
    let handle = message.work.descriptor.address_handle;
    (handle.index(), handle.generation())
}

/// The part of the message that was asked for; of a range that passes its end, what there is.
fn resumed(message: &Sending, asked: Asked) -> Work {
    let mut work = message.work.turned(Operation::Resume);
    let whole = work.descriptor.len_bytes.get();
    let offset = asked.offset.min(whole);
    work.descriptor.offset_bytes += u64::from(offset);
    work.descriptor.len_bytes = asked.len.min(whole - offset).into();
    let mut flags = DescriptorFlags(0);
    flags.set_is_tagged(message.is_tagged());
    (work.descriptor.flags, work.extension.data) = (flags.0, 0.into());
    work.at(work.extension.key.get(), asked.tokens).overtaking()
}
