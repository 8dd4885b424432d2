//! Answering peers that the application may hold no address handle for.

use std::collections::VecDeque;
use std::sync::Arc;

use uenic_firmware_iface::queue::Operation;

use super::steps::{Step, Work};
use super::{Agent, Report, TICKS_PER_PROBE};
use crate::completion::pending::Pending;
use crate::device::shared::{Kind, Shared};
use crate::{Address, AddressHandle, Error, Failure, Result};

pub(super) const MOST_NOTES: usize = 16;
/// A restart of the firmware makes a note for every peer at once. Beyond this many, they are lost.
const MOST_WAITING_NOTES: usize = 1 << 14;
/// How often a note is sent that a restart of either firmware may have lost.
const NOTE_TRIES: u8 = 4;
/// For how long [`Note::NotTaken`] is repeated, since no timer does its work.
const REPEAT_TICKS: u64 = 60 * TICKS_PER_PROBE;

/// What one matching endpoint tells another. It travels as a restart that asks for no bytes, at an
/// offset that says which note it is. If it is lost, a timer does its work later.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(super) enum Note {
    /// Stop waiting for earlier messages. It holds the token and the word that start the epoch.
    NewEpoch = u32::MAX,
    /// The message that you asked for will not come. It holds the restart's two tokens.
    NoSuchSend = u32::MAX - 1,
    /// The message that you announced will not be asked for. Its upper half holds the token.
    NotTaken = u32::MAX - 2,
}

impl Note {
    pub(super) fn of_restart(offset: u32, len: usize) -> Option<Self> {
        [Self::NewEpoch, Self::NoSuchSend, Self::NotTaken]
            .into_iter()
            .find(|&note| note as u32 == offset && len == 0)
    }
}

/// A note on its way.
pub(super) struct Letter {
    to: Address,
    /// With none, it is a probe.
    note: Option<Note>,
    body: u64,
    tries_left: u8,
    written_at_tick: u64,
    /// While it is posted.
    handle: Option<Arc<AddressHandle>>,
}

/// The address handles that were last used. One that is in use stays, since dropping it would flush
/// its sends.
pub(super) struct Peers {
    device: Arc<Shared>,
    job: u32,
    /// Its PID and index are known once the agent has started.
    pub(super) own: Address,
    /// The latest first.
    handles: VecDeque<Arc<AddressHandle>>,
    capacity: usize,
    notes: usize,
    waiting_notes: VecDeque<Letter>,
    undelivered: Vec<Letter>,
}

impl Peers {
    pub(super) fn new(device: &Arc<Shared>, job: u32, own: Address) -> Self {
        let capacity = (device.limit(Kind::AddressHandle) / 16).clamp(1, 256);
        let handles = VecDeque::new();
        Self {
            device: Arc::clone(device),
            job,
            own,
            handles,
            capacity,
            notes: 0,
            waiting_notes: VecDeque::new(),
            undelivered: Vec::new(),
        }
    }

    pub(super) fn handle_for(&mut self, address: Address) -> Result<Arc<AddressHandle>> {
        let known = self.handles.iter().position(|handle| handle.address() == address);
        let handle = match known.and_then(|index| self.handles.remove(index)) {
            Some(handle) => handle,
            None => Arc::new(self.make(address)?),
        };
        self.handles.push_front(Arc::clone(&handle));
        Ok(handle)
    }

    /// For the endpoint on `peer`'s host that has our own PID and index.
    pub(super) fn handle_for_twin(&mut self, peer: Address) -> Result<Arc<AddressHandle>> {
        self.handle_for(Address { pid: self.own.pid, index: self.own.index, ..peer })
    }

    fn make(&mut self, address: Address) -> Result<AddressHandle> {
        while self.handles.len() >= self.capacity && self.evict() {}
        loop {
            match AddressHandle::new(&self.device, self.job, self.own.port, address, true) {
                Err(Error::Full { .. }) if self.evict() => {}
                outcome => return outcome,
            }
        }
    }

    fn evict(&mut self) -> bool {
        let idle = self.handles.iter().rposition(|handle| Arc::strong_count(handle) == 1);
        idle.and_then(|index| self.handles.remove(index)).is_some()
    }

    pub(super) fn has_undelivered(&self) -> bool {
        !self.undelivered.is_empty()
    }

    /// Keeps a note that has failed, if it is worth repeating.
    fn shelve(&mut self, letter: Letter) {
        if letter.note == Some(Note::NotTaken) && self.undelivered.len() < MOST_WAITING_NOTES {
            self.undelivered.push(Letter { tries_left: 1, ..letter });
        }
    }

    /// What can wait leaves room for what cannot.
    fn has_room_to_spare(&self) -> bool {
        self.notes + self.waiting_notes.len() < MOST_NOTES / 2
    }

    pub(super) fn has_notes(&self) -> bool {
        self.notes > 0
    }
}

impl Agent {
    pub(super) fn send_note(&mut self, pending: &mut Pending, to: Address, note: Note, body: u64) {
        if self.peers.waiting_notes.len() < MOST_WAITING_NOTES {
            let letter = Letter {
                to,
                note: Some(note),
                body,
                tries_left: NOTE_TRIES,
                written_at_tick: self.ticks,
                handle: None,
            };
            self.peers.waiting_notes.push_back(letter);
        }
        self.post_notes(pending);
    }

    /// Asks whether a sender's endpoint is still there. False if notes may need the room.
    pub(super) fn probe_sender(&mut self, pending: &mut Pending, to: Address) -> bool {
        let has_room = self.peers.has_room_to_spare();
        if has_room {
            let probe = Letter {
                to,
                note: None,
                body: 0,
                tries_left: 1,
                written_at_tick: self.ticks,
                handle: None,
            };
            self.peers.waiting_notes.push_back(probe);
            self.post_notes(pending);
        }
        has_room
    }

    pub(super) fn end_note(&mut self, pending: &mut Pending, mut letter: Letter, report: &Report) {
        (self.peers.notes, letter.handle) = (self.peers.notes - 1, None);
        if letter.note.is_none() && report.result == Err(Failure::EndpointGone) {
            self.let_go_of(pending, &letter.to);
        }
        let (peers, to) = (&mut self.peers, letter.to);
        match report.result {
            Ok(()) => {
                peers.waiting_notes.extend(peers.undelivered.extract_if(.., |it| it.to == to))
            }
            Err(failure) if failure.suggests_restart() && letter.tries_left > 0 => {
                peers.waiting_notes.push_back(letter);
            }
            Err(failure) => {
                peers.shelve(letter);
                // Or each would wait out the deadline in turn.
                let is_lost = |it: &Letter| it.to == to && failure.means_peer_is_lost();
                let (lost, kept): (VecDeque<_>, _) =
                    peers.waiting_notes.drain(..).partition(is_lost);
                peers.waiting_notes = kept;
                lost.into_iter().for_each(|letter| peers.shelve(letter));
            }
        }
        self.post_notes(pending);
    }

    /// Tries one undelivered note for each peer. The others follow if that arrives.
    pub(super) fn repeat_notes(&mut self, pending: &mut Pending) {
        let (peers, mut tried) = (&mut self.peers, Vec::new());
        for letter in std::mem::take(&mut peers.undelivered) {
            if self.ticks - letter.written_at_tick > REPEAT_TICKS {
                continue;
            }
            if peers.has_room_to_spare() && !tried.contains(&letter.to) {
                tried.push(letter.to);
                peers.waiting_notes.push_back(letter);
            } else {
                peers.undelivered.push(letter);
            }
        }
        self.post_notes(pending);
    }

    fn post_notes(&mut self, pending: &mut Pending) {
        while self.peers.notes < MOST_NOTES
            && !self.is_closing
            && let Some(mut letter) = self.peers.waiting_notes.pop_front()
        {
            let handle = match self.peers.handle_for(letter.to) {
                Ok(handle) => handle,
                // One that is outstanding will give its handle back.
                Err(Error::Full { .. }) if self.peers.has_notes() => {
                    return self.peers.waiting_notes.push_front(letter);
                }
                Err(_) => {
                    self.peers.shelve(letter);
                    continue;
                }
            };
            let work = letter.note.map_or(Work::new(Operation::Probe, handle.handle), |note| {
                Work::new(Operation::Restart, handle.handle).at(letter.body, (note as u32).into())
            });
            (letter.handle, letter.tries_left) = (Some(handle), letter.tries_left - 1);
            self.peers.notes += 1;
            self.steps.post(pending, Step::Note(Box::new(letter)), work.overtaking());
        }
    }
}
