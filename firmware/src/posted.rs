//! Receives that are fetched ahead of the messages that will take them.

use uenic_transport::storage::{Id, Storage};

use crate::Profile;
use crate::objects::{Endpoint, Work};
use crate::work_queue::{BURST, power_of_two_from};

/// One endpoint's part of [`Posted`].
#[derive(Default)]
pub(crate) struct Share {
    /// Counts up; its low bits give the place of the oldest.
    taken: usize,
    len: usize,
}

impl Share {
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }
}

/// A ring for each endpoint, all of one size.
pub(crate) struct Posted<S: Storage> {
    works: S::Array<Work>,
    each: usize,
}

impl<S: Storage> Posted<S> {
    pub(crate) fn new(storage: &mut S, profile: &Profile) -> Self {
        let each = power_of_two_from(profile.receives_ahead.into()).min(BURST);
        Self {
            works: storage.array(usize::from(profile.endpoints) * each, |_| Work::default()),
            each,
        }
    }

    #[inline(always)]
    fn place(&self, id: Id<Endpoint>, count: usize) -> usize {
        id.index() * self.each + (count & (self.each - 1))
    }

    /// How many to fetch, once half the ring is free: so fetches are long.
    #[inline(always)]
    pub(crate) fn refill_room(&self, share: &Share) -> Option<usize> {
        (2 * share.len <= self.each).then(|| self.each - share.len)
    }

    /// The caller has checked that there is room.
    #[inline(always)]
    pub(crate) fn push(&mut self, share: &mut Share, work: Work) {
        debug_assert!(share.len < self.each);
        let place = self.place(work.endpoint, share.taken.wrapping_add(share.len));
        self.works[place] = work;
        share.len += 1;
    }

    /// Takes the oldest, if it has room for `len_bytes`.
    #[inline(always)]
    pub(crate) fn pop(&self, id: Id<Endpoint>, share: &mut Share, len_bytes: u32) -> Option<Work> {
        let work = &self.works[self.place(id, share.taken)];
        (share.len > 0 && work.len_bytes >= len_bytes).then(|| {
            (share.taken, share.len) = (share.taken.wrapping_add(1), share.len - 1);
            *work
        })
    }
}
