//! Finds a table's records by key.

use core::marker::PhantomData;

use super::{Id, Storage, entry, entry_mut};

/// A chained hash table that holds only ids: the keys stay in the records, so it costs three to five
/// bytes for each.
pub struct Index<T: 'static, S: Storage> {
    chains: Chains<S>,
    records: PhantomData<Id<T>>,
}

/// The same for every type of record, so that they all share its code.
struct Chains<S: Storage> {
    buckets: S::Array<Option<Id<()>>>,
    next: S::Array<Option<Id<()>>>,
    shift: u32,
}

impl<S: Storage> Chains<S> {
    fn new(storage: &mut S, capacity: u16) -> Self {
        let (mut buckets, mut shift) = (2, u32::BITS - 1);
        // Many tables are a power of two and a small reserve, which is not worth twice the buckets.
        while 4 * buckets < 3 * usize::from(capacity) {
            (buckets, shift) = (2 * buckets, shift - 1);
        }
        let [buckets, next] = [buckets, capacity.into()].map(|len| storage.array(len, |_| None));
        Self { buckets, next, shift }
    }

    /// Fibonacci hashing, which spreads consecutive keys evenly.
    #[inline(always)]
    fn bucket(&self, key: u32) -> usize {
        (key.wrapping_mul(0x9E37_79B9) >> self.shift) as usize
    }

    #[inline]
    fn first(&self, key: u32) -> Option<Id<()>> {
        *entry(&self.buckets, self.bucket(key))
    }

    #[inline]
    fn insert(&mut self, key: u32, id: Id<()>) {
        let bucket = self.bucket(key);
        *id.of_mut(&mut self.next) = entry_mut(&mut self.buckets, bucket).replace(id);
    }

    #[inline(never)]
    fn remove(&mut self, key: u32, id: Id<()>) {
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

impl<T, S: Storage> Index<T, S> {
    /// An empty index for a table of `capacity` records.
    #[inline(always)]
    pub fn new(storage: &mut S, capacity: u16) -> Self {
        Self { chains: Chains::new(storage, capacity), records: PhantomData }
    }

    /// Files `id` under `key`, which need not be unique.
    #[inline(always)]
    pub fn insert(&mut self, key: u32, id: Id<T>) {
        self.chains.insert(key, id.cast());
    }

    /// The newest record filed under `key` that `matches` accepts. It may be shown others too.
    #[inline(always)]
    pub fn find(&self, key: u32, mut matches: impl FnMut(Id<T>) -> bool) -> Option<Id<T>> {
        let mut id = self.chains.first(key)?;
        while !matches(id.cast()) {
            id = (*id.of(&self.chains.next))?;
        }
        Some(id.cast())
    }

    /// Takes all out.
    pub fn clear(&mut self) {
        self.chains.buckets.fill(None);
    }

    /// Takes `id` out, if it is filed under `key`.
    #[inline(always)]
    pub fn remove(&mut self, key: u32, id: Id<T>) {
        self.chains.remove(key, id.cast());
    }
}
