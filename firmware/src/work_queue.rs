//! The firmware's end of a work queue: what to fetch next, and when to sleep.
//!
//! ```text
//! Asleep -- doorbell --> Awake -- index unchanged: say so --> Drowsy -- still unchanged --> Asleep
//! ```

use uenic_firmware_iface::Doorbell;
use uenic_firmware_iface::queue::{Descriptor, ENTRIES_OFFSET, HOST_INDEX_OFFSET, SLEEPS_OFFSET};
use uenic_transport::storage::Storage;

use crate::datapath::{FETCH_BYTES, HostSpan};
use crate::{Datapath, Profile};

/// The most descriptors in one fetch.
pub(crate) const BURST: usize = FETCH_BYTES / size_of::<Descriptor>();

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    Awake,
    /// The host has been told that we sleep, and we look once more.
    Drowsy,
    #[default]
    Asleep,
    /// It is [not looked at](crate::rests) for a while.
    Resting,
    /// The host wrote an impossible index, so nothing more is taken from this queue.
    Broken,
    /// It is being [rebuilt](crate::restart), and its index is not known yet.
    Parked,
}

#[derive(Default)]
pub(crate) struct WorkQueue {
    address: u64,
    depth: u32,
    entry_bytes: u32,
    taken: u32,
    host_index: u32,
    sleeps: u32,
    state: State,
    is_fetching: bool,
}

/// The host's index is further ahead than the queue is deep.
pub(crate) struct ImpossibleIndex;

/// `next_power_of_two`, which is long on a core that cannot count leading zeros.
pub(crate) fn power_of_two_from(least: usize) -> usize {
    let mut power = 1;
    while power < least {
        power *= 2;
    }
    power
}

/// Where a queue at `address` has the host's index.
pub(crate) fn host_index_span(address: u64) -> HostSpan {
    HostSpan { address: address + HOST_INDEX_OFFSET as u64, len_bytes: size_of::<u32>() as u32 }
}

impl WorkQueue {
    pub(crate) fn new<Entry>(address: u64, depth_log2: u8) -> Self {
        Self {
            address,
            depth: 1 << depth_log2,
            entry_bytes: size_of::<Entry>() as u32,
            ..Self::default()
        }
    }

    pub(crate) fn address(&self) -> u64 {
        self.address
    }

    pub(crate) fn is_fetching(&self) -> bool {
        self.is_fetching
    }

    /// Has the host's index read again, also if the last one was impossible.
    pub(crate) fn restart(&mut self) {
        if self.state != State::Parked {
            self.state = State::Awake;
        }
    }

    /// For a new one.
    pub(crate) fn park(&mut self) {
        self.state = State::Parked;
    }

    /// For one that is parked.
    pub(crate) fn resume_at(&mut self, index: u32) {
        (self.taken, self.host_index, self.state) = (index, index, State::Awake);
    }

    /// The index of the next entry to fetch.
    pub(crate) fn taken(&self) -> u32 {
        self.taken
    }

    pub(crate) fn ring(&mut self) {
        if self.heeds_host() {
            self.state = State::Awake;
        }
    }

    #[inline(always)]
    fn heeds_host(&self) -> bool {
        !matches!(self.state, State::Resting | State::Broken | State::Parked)
    }

    /// For a queue whose entries have just arrived.
    pub(crate) fn rest(&mut self) {
        self.state = State::Resting;
    }

    /// Returns whether it was resting.
    pub(crate) fn end_rest(&mut self) -> bool {
        let was_resting = self.state == State::Resting;
        if was_resting {
            self.state = State::Awake;
        }
        was_resting
    }

    /// How often it has been found empty while it was awake. It wraps.
    pub(crate) fn sleeps(&self) -> u32 {
        self.sleeps
    }

    /// Has a sleeping queue's index read once more, since its doorbell may still be on the way.
    /// Returns whether there will be a look.
    pub(crate) fn look_again(&mut self) -> bool {
        if self.state == State::Asleep {
            self.state = State::Drowsy;
        }
        self.heeds_host()
    }

    /// Whether the last look found nothing that is not taken. While it is awake, we cannot tell.
    #[inline]
    pub(crate) fn is_known_empty(&self) -> bool {
        matches!(self.state, State::Asleep | State::Resting | State::Broken | State::Parked)
    }

    #[inline]
    pub(crate) fn wants_fetch(&self) -> bool {
        !self.is_fetching && !self.is_known_empty()
    }

    /// Starts fetching up to `room` entries, and returns how many. With none known of, it fetches
    /// the host's index.
    #[inline]
    pub(crate) fn fetch(&mut self, room: usize, datapath: &mut impl Datapath) -> u8 {
        self.is_fetching = true;
        let slot = self.taken & (self.depth - 1);
        let count =
            self.host_index.wrapping_sub(self.taken).min(self.depth - slot).min(room as u32);
        if count == 0 {
            datapath.fetch(host_index_span(self.address));
            return 0;
        }
        let address = self.address + ENTRIES_OFFSET as u64 + u64::from(slot * self.entry_bytes);
        datapath.fetch(HostSpan { address, len_bytes: count * self.entry_bytes });
        self.taken = self.taken.wrapping_add(count);
        count as u8
    }

    #[inline]
    pub(crate) fn entries_arrived(&mut self) {
        self.is_fetching = false;
    }

    #[inline]
    pub(crate) fn index_arrived(
        &mut self,
        host_index: u32,
        datapath: &mut impl Datapath,
    ) -> Result<(), ImpossibleIndex> {
        self.is_fetching = false;
        let waiting = host_index.wrapping_sub(self.taken);
        if waiting > self.depth {
            self.state = State::Broken;
            return Err(ImpossibleIndex);
        }
        self.host_index = host_index;
        self.state = match self.state {
            _ if waiting > 0 => State::Awake,
            State::Awake => {
                self.sleeps = self.sleeps.wrapping_add(1);
                datapath.publish(self.address + SLEEPS_OFFSET as u64, &self.sleeps.to_le_bytes());
                State::Drowsy
            }
            _ => State::Asleep,
        };
        Ok(())
    }
}

/// The queues that need a look, each at most once, in turn.
pub(crate) struct Attention<S: Storage> {
    listed: [u32; Doorbell::COUNT / 32],
    /// A ring with room for every queue that can exist. Its size is a power of two.
    order: S::Array<u16>,
    first: usize,
    len: usize,
}

impl<S: Storage> Attention<S> {
    pub(crate) fn new(storage: &mut S, profile: &Profile) -> Self {
        let queues =
            1 + 2 * usize::from(profile.endpoints) + usize::from(profile.completion_queues);
        let order = storage.array(power_of_two_from(queues), |_| 0);
        Self { listed: [0; _], order, first: 0, len: 0 }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline(never)]
    pub(crate) fn add(&mut self, queue: Doorbell) {
        self.add_inline(queue);
    }

    /// The same where a call would cost too much.
    #[inline(always)]
    pub(crate) fn add_inline(&mut self, queue: Doorbell) {
        let number = queue.number();
        let (word, bit) = (&mut self.listed[usize::from(number / 32)], 1 << (number % 32));
        if *word & bit == 0 {
            *word |= bit;
            self.push(number);
        }
    }

    #[inline(never)]
    fn push(&mut self, number: u16) {
        let place = (self.first + self.len) & (self.order.len() - 1);
        self.order[place] = number;
        self.len += 1;
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Option<Doorbell> {
        self.len = self.len.checked_sub(1)?;
        let number = self.order[self.first];
        self.first = (self.first + 1) & (self.order.len() - 1);
        self.listed[usize::from(number / 32)] &= !(1 << (number % 32));
        Some(Doorbell::from_number(number))
    }
}
