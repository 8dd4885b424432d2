//! An input as a row of choices. Seeds are written by hand in the same form, so it is a plain one.

/// Past its end it reads as zeros.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// At most `len` bytes.
    pub fn take(&mut self, len: usize) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(len.min(self.0.len()));
        taken
    }

    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        let (taken, mut all) = (self.take(N), [0; N]);
        all[..taken.len()].copy_from_slice(taken);
        all
    }

    pub fn byte(&mut self) -> u8 {
        self.array::<1>()[0]
    }

    pub fn half(&mut self) -> u16 {
        u16::from_le_bytes(self.array())
    }

    pub fn word(&mut self) -> u32 {
        u32::from_le_bytes(self.array())
    }

    /// One byte, as one of `count` choices.
    pub fn below(&mut self, count: usize) -> usize {
        usize::from(self.byte()) % count
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn flags(&mut self) -> [bool; 8] {
        let byte = self.byte();
        std::array::from_fn(|bit| byte >> bit & 1 != 0)
    }

    /// What [`piece`] wrote.
    pub fn piece(&mut self) -> &'a [u8] {
        let len = self.half();
        self.take(len.into())
    }
}

/// `bytes`, after their length.
pub fn piece(bytes: &[u8]) -> Vec<u8> {
    let len = u16::try_from(bytes.len()).expect("a seed's piece is short");
    [&len.to_le_bytes(), bytes].concat()
}
