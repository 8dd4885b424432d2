//! Atomics that act as the standard ones do, except in a [`race`], where loom decides what they see.
//!
//! Loom's atomics cannot lie in mapped memory, so each address gets one of its own at its first use.
//! Likewise each word that is copied gets a cell, which loom checks for data races.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::Location;
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};

use super::weakening::weakened;

const ATOMICS: usize = 160;
const CELLS: usize = 160;
/// In words. The firmware's state is made on the stack.
const STACK: usize = 1 << 17;

/// Loom wants its objects made before the threads that share them.
struct Pool<T> {
    spare: Vec<T>,
    by_address: HashMap<usize, Rc<(T, u64)>>,
}

impl<T> Pool<T> {
    fn new(count: usize, make: impl FnMut() -> T) -> Self {
        Self {
            spare: std::iter::repeat_with(make).take(count).collect(),
            by_address: HashMap::new(),
        }
    }

    /// Also returns what `value` was at the first use.
    fn at(&mut self, address: usize, value: u64) -> Rc<(T, u64)> {
        let fresh = || Rc::new((self.spare.pop().expect("the model needs a larger pool"), value));
        Rc::clone(self.by_address.entry(address).or_insert_with(fresh))
    }
}

struct Memory {
    /// Each holds the bits in which its word differs from what it was before the race.
    atomics: Pool<loom::sync::atomic::AtomicU64>,
    cells: Pool<loom::cell::UnsafeCell<()>>,
}

thread_local! {
    /// Loom's threads take turns on the one that runs the test.
    static MEMORY: RefCell<Option<Memory>> = const { RefCell::new(None) };
}

fn with_memory<T>(act: impl FnOnce(&mut Memory) -> T) -> Option<T> {
    let act = |memory: &RefCell<Option<Memory>>| memory.borrow_mut().as_mut().map(act);
    MEMORY.try_with(act).ok().flatten().filter(|_| !std::thread::panicking())
}

/// Runs `model` once for each way in which its [`race`] can go.
pub(crate) fn explore(model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.max_branches = 10_000;
    builder.check(move || {
        loom::thread::Builder::new().stack_size(STACK).spawn(model).unwrap().join().unwrap();
    });
}

/// Runs the two at once, and returns their results.
pub(crate) fn race<A: Send + 'static, B>(
    first: impl FnOnce() -> A + Send + 'static,
    second: impl FnOnce() -> B,
) -> (A, B) {
    let atomic = || {
        let atomic = loom::sync::atomic::AtomicU64::new(0);
        // Loom lets even a sequentially consistent load see an old value that was not stored so.
        atomic.store(0, SeqCst);
        atomic
    };
    let cells = Pool::new(CELLS, || loom::cell::UnsafeCell::new(()));
    MEMORY.set(Some(Memory { atomics: Pool::new(ATOMICS, atomic), cells }));
    let first = loom::thread::Builder::new().stack_size(STACK).spawn(first).unwrap();
    let second = second();
    let results = (first.join().unwrap(), second);
    MEMORY.set(None);
    results
}

fn cells_of(start: *const u8, len_bytes: usize) -> Vec<Rc<(loom::cell::UnsafeCell<()>, u64)>> {
    let words = start.addr() / 4..(start.addr() + len_bytes).div_ceil(4);
    with_memory(|memory| words.map(|word| memory.cells.at(word, 0)).collect()).unwrap_or_default()
}

pub(crate) fn note_read(start: *const u8, len_bytes: usize) {
    cells_of(start, len_bytes).iter().for_each(|cell| cell.0.with(|_| ()));
}

pub(crate) fn note_write(start: *const u8, len_bytes: usize) {
    cells_of(start, len_bytes).iter().for_each(|cell| cell.0.with_mut(|_| ()));
}

#[track_caller]
pub(crate) fn fence(order: Ordering) {
    let Some(turn) = with_memory(|memory| memory.atomics.at(0, 0)) else {
        return std::sync::atomic::fence(order);
    };
    // Loom changes threads only at an access. Nobody reads this one, so it orders nothing.
    turn.0.store(0, Relaxed);
    loom::sync::atomic::fence(weakened(order, Ordering::AcqRel, Location::caller()));
}

macro_rules! stand_in {
    ($name:ident, $number:ty) => {
        /// The real word always holds the latest value.
        #[repr(transparent)]
        pub(crate) struct $name(std::sync::atomic::$name);

        #[allow(dead_code, clippy::useless_conversion, reason = "both sizes have all of it")]
        impl $name {
            /// # Safety
            /// As for the standard type's.
            pub(crate) unsafe fn from_ptr<'a>(word: *mut $number) -> &'a Self {
                // SAFETY: the caller's promise, and the layout is the same.
                unsafe { &*word.cast() }
            }

            fn model(&self) -> Option<Rc<(loom::sync::atomic::AtomicU64, u64)>> {
                let address = self.0.as_ptr().addr();
                with_memory(|memory| memory.atomics.at(address, self.0.load(Relaxed).into()))
            }

            #[track_caller]
            pub(crate) fn load(&self, order: Ordering) -> $number {
                let Some(model) = self.model() else { return self.0.load(order) };
                let order = weakened(order, Ordering::Acquire, Location::caller());
                (model.0.load(order) ^ model.1) as $number
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $number, order: Ordering) {
                if let Some(model) = self.model() {
                    let order = weakened(order, Ordering::Release, Location::caller());
                    model.0.store(u64::from(value) ^ model.1, order);
                }
                self.0.store(value, order);
            }

            #[track_caller]
            pub(crate) fn swap(&self, value: $number, order: Ordering) -> $number {
                if let Some(model) = self.model() {
                    let order = weakened(order, Ordering::AcqRel, Location::caller());
                    model.0.swap(u64::from(value) ^ model.1, order);
                }
                self.0.swap(value, order)
            }

            #[track_caller]
            pub(crate) fn fetch_or(&self, bits: $number, order: Ordering) -> $number {
                if let Some(model) = self.model() {
                    assert_eq!(model.1 & u64::from(bits), 0, "a bit was set before the race");
                    let order = weakened(order, Ordering::AcqRel, Location::caller());
                    model.0.fetch_or(bits.into(), order);
                }
                self.0.fetch_or(bits, order)
            }

            #[track_caller]
            pub(crate) fn fetch_add(&self, more: $number, order: Ordering) -> $number {
                if let Some(model) = self.model() {
                    assert_eq!(model.1, 0, "a count was raised before the race");
                    let order = weakened(order, Ordering::AcqRel, Location::caller());
                    model.0.fetch_add(more.into(), order);
                }
                self.0.fetch_add(more, order)
            }
        }
    };
}

stand_in!(AtomicU32, u32);
stand_in!(AtomicU64, u64);
