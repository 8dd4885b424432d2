//! A short queue held in place.

/// Up to `N` values, oldest first.
// The counts come first, within reach of a short offset from whatever holds the queue.
#[repr(C)]
pub struct Fifo<T, const N: usize> {
    first: usize,
    len: usize,
    values: [T; N],
}

impl<T: Copy + Default, const N: usize> Default for Fifo<T, N> {
    fn default() -> Self {
        Self { values: [T::default(); N], first: 0, len: 0 }
    }
}

impl<T: Copy, const N: usize> Fifo<T, N> {
    /// How many more it can take.
    #[inline(always)]
    pub fn room(&self) -> usize {
        N - self.len
    }

    /// Whether it holds none.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds a value. The caller has checked that there is [`room`](Self::room).
    #[inline(always)]
    pub fn push(&mut self, value: T) {
        debug_assert!(self.room() > 0);
        self.values[(self.first + self.len) % N] = value;
        self.len += 1;
    }

    /// The oldest value.
    #[inline(always)]
    pub fn first(&self) -> Option<T> {
        (self.len > 0).then(|| self.values[self.first % N])
    }

    /// Its values, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        (0..self.len).map(|nth| &self.values[(self.first + nth) % N])
    }

    /// Takes the oldest value.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        let value = self.first()?;
        self.first = (self.first + 1) % N;
        self.len -= 1;
        Some(value)
    }
}
