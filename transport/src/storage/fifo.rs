//! A short queue held in place.

/// Up to `N` values, oldest first.
pub struct Fifo<T, const N: usize> {
    values: [T; N],
    first: u16,
    len: u16,
}

impl<T: Copy + Default, const N: usize> Default for Fifo<T, N> {
    fn default() -> Self {
        Self { values: [T::default(); N], first: 0, len: 0 }
    }
}

impl<T: Copy, const N: usize> Fifo<T, N> {
    /// How many more it can take.
    #[inline]
    pub fn room(&self) -> usize {
        N - usize::from(self.len)
    }

    /// Adds a value. The caller has checked that there is [`room`](Self::room).
    #[inline]
    pub fn push(&mut self, value: T) {
        debug_assert!(self.room() > 0);
        self.values[usize::from(self.first + self.len) % N] = value;
        self.len += 1;
    }

    /// The oldest value.
    #[inline]
    pub fn first(&self) -> Option<T> {
        (self.len > 0).then(|| self.values[usize::from(self.first) % N])
    }

    /// Takes the oldest value.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let value = self.first()?;
        self.first = (self.first + 1) % N as u16;
        self.len -= 1;
        Some(value)
    }
}
