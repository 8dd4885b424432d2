//! Send order over a transport that has none. The sender numbers its messages to each peer, and
//! the receiver holds those that come early.
//!
//! A send that fails may leave a hole, so the sender then starts a new *epoch*, and the receiver
//! stops waiting for the old one.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use foldhash::HashMap;

use crate::Address;
use crate::endpoint::address::Place;

const SEQUENCE_BITS: u32 = 20;
const SEQUENCES: u32 = 1 << SEQUENCE_BITS;
const EPOCHS: u32 = 1 << 11;
const LEADS: u32 = 1 << 31;
/// A note, or a send that has failed, may arrive so many epochs late.
const STRAGGLING_EPOCHS: u32 = 16;
/// With more peers than this, a sender forgets the idle ones.
const REMEMBERED_PEERS: usize = 1 << 16;

/// A message's place in send order: a flag, 11 bits of epoch and 20 of sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Word(pub(crate) u32);

impl Word {
    fn new(epoch: u32, sequence: u32) -> Self {
        Self((epoch % EPOCHS) << SEQUENCE_BITS | (sequence % SEQUENCES))
    }

    fn epoch(self) -> u32 {
        (self.0 >> SEQUENCE_BITS) % EPOCHS
    }

    fn sequence(self) -> u32 {
        self.0 % SEQUENCES
    }

    /// Nothing earlier was in flight when it was sent, so a receiver that has lost count can start
    /// from it.
    fn leads(self) -> bool {
        self.0 & LEADS != 0
    }

    fn after(self, count: u32) -> Self {
        Self::new(self.epoch(), self.sequence() + count)
    }

    /// Turns the sender's key into the message's token, and back.
    pub(crate) fn mask(self, key_or_token: u32) -> u32 {
        key_or_token ^ self.0 & !LEADS
    }
}

/// How far one epoch lies before another, around the wrap.
fn epochs_between(earlier: u32, later: u32) -> u32 {
    later.wrapping_sub(earlier) % EPOCHS
}

struct Stream {
    next: Word,
    in_flight: u32,
    /// The peer has not been told that the last epoch has ended, as no hole was known in it.
    is_untold: bool,
}

/// The sender's side.
pub(crate) struct Numbering {
    streams: HashMap<(Place, u32), Stream>,
    /// Random at first, so that a restarted sender with the same key differs from its predecessor.
    first_epoch: u32,
    /// The most messages in flight to one peer.
    window: u32,
    forget_at: usize,
}

impl Numbering {
    pub(crate) fn new(seed: u32, window: u32) -> Self {
        Self {
            streams: HashMap::default(),
            first_epoch: seed % EPOCHS,
            window,
            forget_at: REMEMBERED_PEERS,
        }
    }

    /// Numbers the next message to `peer`, with a word that `is_free` accepts. `None` if that is
    /// possible only after some in flight have been [settled](Self::settle).
    pub(crate) fn next(&mut self, peer: &Address, is_free: impl Fn(Word) -> bool) -> Option<Word> {
        if self.streams.len() >= self.forget_at {
            self.streams.retain(|_, stream| stream.in_flight > 0);
            self.forget_at = REMEMBERED_PEERS.max(2 * self.streams.len());
            // Far on, or a receiver would take a forgotten stream's next messages for stragglers.
            self.first_epoch = (self.first_epoch + EPOCHS / 4 + 1) % EPOCHS;
        }
        // Endpoints that follow each other in one place share its tokens, so theirs start apart.
        let first = Word::new(self.first_epoch.wrapping_add(peer.key), 0);
        let fresh = Stream { next: first, in_flight: 0, is_untold: false };
        let stream = self.streams.entry((peer.place(), peer.key)).or_insert(fresh);
        let leads = stream.in_flight == 0;
        let word = match stream.next {
            _ if stream.in_flight >= self.window => return None,
            word if is_free(word) => word,
            word if leads => (1..EPOCHS)
                .map(|skipped| Word::new(word.epoch() + skipped, 0))
                .find(|&word| is_free(word))?,
            _ => return None,
        };
        (stream.next, stream.in_flight) = (word.after(1), stream.in_flight + 1);
        Some(Word(word.0 | if leads { LEADS } else { 0 }))
    }

    /// The message has reached the peer, or has failed. Returns the start of a new epoch if the
    /// peer may be holding later messages, and should be told.
    pub(crate) fn settle(&mut self, peer: &Address, word: Word, has_arrived: bool) -> Option<Word> {
        let stream = self.streams.get_mut(&(peer.place(), peer.key))?;
        stream.in_flight -= 1;
        if has_arrived {
            return None;
        }
        let must_tell = if word.epoch() == stream.next.epoch() {
            stream.is_untold = word.after(1) == stream.next;
            stream.next = Word::new(word.epoch() + 1, 0);
            !stream.is_untold
        } else {
            std::mem::take(&mut stream.is_untold)
        };
        must_tell.then_some(Word::new(stream.next.epoch(), 0))
    }
}

/// When a message that has arrived is to be matched.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    Now,
    /// [Hold](Reorder::hold) it at this position.
    Later(u64),
}

/// The receiver's side, for one sender.
pub(crate) struct Reorder<T> {
    expected: Option<Word>,
    /// The position of the expected message. Unlike sequences, positions do not wrap.
    position: u64,
    held: BTreeMap<u64, T>,
    /// Once a message has led, the oldest epoch that may still be heard of. An earlier one is that of
    /// a sender that has restarted with the same key.
    floor: Option<u32>,
    /// An ended epoch in which a message has led.
    suspect: Option<u32>,
}

impl<T> Default for Reorder<T> {
    fn default() -> Self {
        Self { expected: None, position: 0, held: BTreeMap::new(), floor: None, suspect: None }
    }
}

impl<T> Reorder<T> {
    /// Notes an arrival. Held messages that go before it are added to `released`; after matching it,
    /// call [`pop`](Self::pop) for those that follow.
    pub(crate) fn arrive(&mut self, word: Word, released: &mut Vec<T>) -> Turn {
        let Some(expected) = self.enter_epoch(word, released) else { return Turn::Now };
        let distance = word.sequence().wrapping_sub(expected.sequence()) % SEQUENCES;
        let position = self.position + u64::from(distance);
        if distance != 0 && !word.leads() {
            let is_ahead = distance < SEQUENCES / 2 && !self.held.contains_key(&position);
            return if is_ahead { Turn::Later(position) } else { Turn::Now };
        }
        while let Some(entry) = self.held.first_entry().filter(|entry| *entry.key() <= position) {
            released.push(entry.remove());
        }
        (self.expected, self.position) = (Some(word.after(1)), position + 1);
        Turn::Now
    }

    /// Takes the sender's word that an epoch has started. That may come after the epoch has ended.
    pub(crate) fn hear_of(&mut self, start: Word, released: &mut Vec<T>) {
        let behind = |expected: Word| epochs_between(start.epoch(), expected.epoch());
        if self.expected.is_none_or(|expected| behind(expected) > STRAGGLING_EPOCHS) {
            self.enter_epoch(start, released);
        }
    }

    /// Moves to the word's epoch, and returns what is expected there; `None` if it has ended.
    fn enter_epoch(&mut self, word: Word, released: &mut Vec<T>) -> Option<Word> {
        let (epoch, current) = (word.epoch(), self.expected.map(Word::epoch));
        if let Some(current) = current {
            let behind = |epoch: u32| epochs_between(epoch, current);
            let has_ended = (1..=self.floor.map_or(EPOCHS / 2, behind)).contains(&behind(epoch));
            // Only one message that leads can straggle. A second is from a sender that has
            // restarted with the same key.
            if has_ended && !(word.leads() && self.suspect.replace(epoch) == Some(epoch)) {
                return None;
            }
        }
        if current != Some(epoch) {
            released.extend(std::mem::take(&mut self.held).into_values());
            self.expected = Some(Word::new(epoch, 0));
        }
        if word.leads() {
            let known = epochs_between(self.floor.or(current).unwrap_or(epoch), epoch);
            let floor = epoch.wrapping_sub(known.min(STRAGGLING_EPOCHS)) % EPOCHS;
            (self.floor, self.suspect) = (Some(floor), None);
        }
        self.expected
    }

    pub(crate) fn hold(&mut self, position: u64, message: T) {
        self.held.insert(position, message);
    }

    /// The next held message, if its turn has come.
    pub(crate) fn pop(&mut self) -> Option<T> {
        let Entry::Occupied(next) = self.held.entry(self.position) else { return None };
        (self.expected, self.position) =
            (self.expected.map(|word| word.after(1)), self.position + 1);
        let message = next.remove();
        // An emptied map keeps its node, which is several times all else that a sender costs.
        if self.held.is_empty() {
            self.held = BTreeMap::new();
        }
        Some(message)
    }

    /// Stops waiting for what is missing, and releases all that is held.
    pub(crate) fn give_up(&mut self, released: &mut Vec<T>) {
        if let Some((&last, _)) = self.held.last_key_value() {
            let skipped = (last + 1 - self.position) as u32;
            (self.expected, self.position) =
                (self.expected.map(|word| word.after(skipped)), last + 1);
            released.extend(std::mem::take(&mut self.held).into_values());
        }
    }

    /// The message that the held ones wait for, if any are held.
    pub(crate) fn hole(&self) -> Option<Word> {
        self.expected.filter(|_| !self.held.is_empty())
    }

    /// Whether the sender must be stopped before its sequences become ambiguous.
    pub(crate) fn is_crowded(&self) -> bool {
        self.held.len() > SEQUENCES as usize / 4
    }
}
