//! Finds a table's records by key.

use super::{Id, Storage, entry, entry_mut};

/// A chained hash table that holds only ids: the keys stay in the records, so it costs four to six
/// bytes for each.
pub struct Index<T: 'static, S: Storage> {
    buckets: S::Array<Option<Id<T>>>,
    next: S::Array<Option<Id<T>>>,
    shift: u32,
}

impl<T, S: Storage> Index<T, S> {
    /// An empty index for a table of `capacity` records.
    pub fn new(storage: &mut S, capacity: u16) -> Self {
        let buckets = usize::from(capacity).next_power_of_two().max(2);
        Self {
            buckets: storage.array(buckets, |_| None),
            next: storage.array(capacity.into(), |_| None),
            shift: u32::BITS - buckets.ilog2(),
        }
    }

    /// Fibonacci hashing, which spreads consecutive keys evenly.
    #[inline(always)]
    fn bucket(&self, key: u32) -> usize {
        (key.wrapping_mul(0x9E37_79B9) >> self.shift) as usize
    }

    /// Files `id` under `key`, which need not be unique.
    #[inline(always)]
    pub fn insert(&mut self, key: u32, id: Id<T>) {
        let bucket = self.bucket(key);
        *id.of_mut(&mut self.next) = entry_mut(&mut self.buckets, bucket).replace(id);
    }

    /// The newest record filed under `key` that `matches` accepts. It may be shown others too.
    #[inline(always)]
    pub fn find(&self, key: u32, mut matches: impl FnMut(Id<T>) -> bool) -> Option<Id<T>> {
        let mut id = (*entry(&self.buckets, self.bucket(key)))?;
        while !matches(id) {
            id = (*id.of(&self.next))?;
        }
        Some(id)
    }

    /// Takes `id` out, if it is filed under `key`.
    #[inline(always)]
    pub fn remove(&mut self, key: u32, id: Id<T>) {
        let (bucket, next) = (self.bucket(key), &mut *self.next);
        let after = *id.of(next);
        let mut link = entry_mut(&mut self.buckets, bucket);
        while let Some(other) = *link {
            if other == id {
                return *link = after;
            }
            link = other.of_mut(next);
        }
    }
}
