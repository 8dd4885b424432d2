//! Keeps a child made by `fork` away from its parent's devices.
//!
//! The child has copies of every object, but none of the threads or the DMA memory behind them, and
//! any lock may have been held. So it must leak them. Its copies of descriptors would also keep ports
//! and cards taken after the parent has let go, so they are put out of use before `fork` returns.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Once;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use crate::{Error, Result};

const WORD_BITS: usize = u64::BITS as usize;
/// Linux's default for `fs.nr_open`. A child keeps its copy of any higher descriptor.
const DESCRIPTORS: usize = 1 << 20;

/// How many forks lie between the program's first process and this one.
static GENERATION: AtomicU32 = AtomicU32::new(0);
/// A bit for each [`Withheld`] descriptor. A child could not take a lock.
static WITHHELD: [AtomicU64; DESCRIPTORS / WORD_BITS] = [const { AtomicU64::new(0) }; _];
static WORDS_IN_USE: AtomicUsize = AtomicUsize::new(0);

/// The process in which something was made.
#[derive(Clone, Copy)]
pub(crate) struct Origin(u32);

impl Origin {
    pub(crate) fn here() -> Self {
        watch_for_forks();
        Self(GENERATION.load(Relaxed))
    }

    /// Whether this process only has a copy of it.
    #[inline]
    pub(crate) fn is_inherited(self) -> bool {
        self.0 != GENERATION.load(Relaxed)
    }

    #[inline]
    pub(crate) fn check(self) -> Result<()> {
        if self.is_inherited() { Err(inherited()) } else { Ok(()) }
    }
}

#[cold]
fn inherited() -> Error {
    Error::Unsupported(
        "the device was opened before a fork, and is the parent's alone; open one in this process"
            .into(),
    )
}

/// A descriptor that no child gets. Around a bare number, it must be dropped before that is closed.
pub(crate) struct Withheld<T: AsRawFd>(T);

impl<T: AsRawFd> Withheld<T> {
    pub(crate) fn new(file: T) -> Self {
        watch_for_forks();
        if let Some((word, bit)) = place_of(file.as_raw_fd()) {
            WORDS_IN_USE.fetch_max(word + 1, SeqCst);
            WITHHELD[word].fetch_or(bit, SeqCst);
        }
        Self(file)
    }
}

impl<T: AsRawFd> Drop for Withheld<T> {
    fn drop(&mut self) {
        if let Some((word, bit)) = place_of(self.0.as_raw_fd()) {
            WITHHELD[word].fetch_and(!bit, SeqCst);
        }
    }
}

impl<T: AsRawFd> Deref for Withheld<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsRawFd + AsFd> AsFd for Withheld<T> {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn place_of(descriptor: RawFd) -> Option<(usize, u64)> {
    let number = usize::try_from(descriptor).ok().filter(|&number| number < DESCRIPTORS)?;
    Some((number / WORD_BITS, 1 << (number % WORD_BITS)))
}

fn watch_for_forks() {
    static REGISTERED: Once = Once::new();
    // SAFETY: the handler uses only atomics and system calls. The C library forgets it if this code
    // is unloaded.
    REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

/// The numbers stay taken, so that a copied object cannot reach a file that the child opens later.
extern "C" fn in_child() {
    GENERATION.fetch_add(1, Relaxed);
    // SAFETY: it only makes a descriptor.
    let dud = unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) };
    if dud < 0 {
        return;
    }
    for (index, word) in WITHHELD[..WORDS_IN_USE.load(SeqCst)].iter().enumerate() {
        let bits = word.swap(0, SeqCst);
        for bit in (0..WORD_BITS).filter(|bit| bits >> bit & 1 != 0) {
            // SAFETY: the descriptor is one of ours, and stays open.
            unsafe { libc::dup3(dud, (index * WORD_BITS + bit) as RawFd, libc::O_CLOEXEC) };
        }
    }
    // SAFETY: it was made above, and nothing else has it.
    unsafe { libc::close(dud) };
}
