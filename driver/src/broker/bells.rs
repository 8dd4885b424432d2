//! The page on which a tenant rings its doorbells, since it cannot reach the card's.
//!
//! The tenant sets a bit. Unless the broker is watching the page, it then writes to an eventfd. The
//! broker watches for as long as bits keep coming, so a busy tenant makes no system call. To stop,
//! it clears its flag and looks once more, so one side always sees the other's write.
#![allow(unsafe_code)]

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use memmap2::MmapRaw;
use uenic_firmware_iface::Doorbell;

use crate::memory::memfd;
use crate::ordering::{AtomicU32, AtomicU64};
use crate::recovery::Restart;
use crate::{Error, Result};

const WORDS: usize = Doorbell::COUNT / u64::BITS as usize;

/// A bit for each doorbell's number.
#[derive(Clone, Copy)]
pub(super) struct BellSet([u64; WORDS]);

impl Default for BellSet {
    fn default() -> Self {
        Self([0; WORDS])
    }
}

fn place_of(bell: Doorbell) -> (usize, u64) {
    let number = u32::from(bell.number());
    ((number / u64::BITS) as usize, 1 << (number % u64::BITS))
}

impl BellSet {
    pub(super) fn set(&mut self, bell: Doorbell, is_in: bool) {
        let (word, bit) = place_of(bell);
        self.0[word] = if is_in { self.0[word] | bit } else { self.0[word] & !bit };
    }

    pub(super) fn iter(self) -> impl Iterator<Item = Doorbell> {
        (0..).step_by(u64::BITS as usize).zip(self.0).flat_map(|(first, word)| {
            let rest = std::iter::successors(Some(word), |word| Some(word & word.wrapping_sub(1)));
            let number = move |word: u64| first + word.trailing_zeros() as u16;
            rest.take_while(|&word| word != 0).map(number).map(Doorbell::from_number)
        })
    }
}

#[repr(C)]
struct Layout {
    rung: [AtomicU64; WORDS],
    is_watched: AtomicU32,
    heartbeat: AtomicU32,
    restarts: AtomicU32,
    recoveries: AtomicU32,
}

/// The tenant can write all of it, so the broker believes none.
pub(super) struct BellPage(Arc<MmapRaw>);

impl BellPage {
    pub(super) const BYTES: usize = size_of::<Layout>();

    pub(super) fn of(file: impl AsFd) -> Result<Self> {
        let page = memfd::map(file).and_then(|page| match page.len() >= Self::BYTES {
            true => Ok(Self(page)),
            false => Err(std::io::ErrorKind::UnexpectedEof.into()),
        });
        page.map_err(Error::os("map a tenant's doorbells"))
    }

    #[inline]
    fn layout(&self) -> &Layout {
        // SAFETY: the mapping is long enough and starts on a page, and any bytes are valid atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// Returns whether the broker must be woken. It then counts as watching.
    #[inline]
    pub(super) fn ring(&self, bell: Doorbell) -> bool {
        let (Layout { rung, is_watched, .. }, (word, bit)) = (self.layout(), place_of(bell));
        rung[word].fetch_or(bit, SeqCst);
        is_watched.load(SeqCst) == 0 && is_watched.swap(1, Relaxed) == 0
    }

    /// Takes all that were rung, and returns those that are `allowed`.
    pub(super) fn take(&self, allowed: &BellSet) -> BellSet {
        let rung = &self.layout().rung;
        BellSet(std::array::from_fn(|word| match rung[word].load(SeqCst) {
            0 => 0,
            _ => rung[word].swap(0, Acquire) & allowed.0[word],
        }))
    }

    pub(super) fn stop_watching(&self) {
        self.layout().is_watched.store(0, SeqCst);
    }

    pub(super) fn beat(&self) {
        self.layout().heartbeat.fetch_add(1, Relaxed);
    }

    pub(super) fn note_restart(&self, restart: Restart) {
        self.layout().recoveries.fetch_add((restart != Restart::Update).into(), Relaxed);
        self.layout().restarts.fetch_add(1, Release);
    }

    /// How often the device has had a fresh firmware since the tenant joined.
    pub(super) fn restarts(&self) -> u32 {
        self.layout().restarts.load(Acquire)
    }

    /// How many of those restarts came of a failure.
    pub(super) fn recoveries(&self) -> u32 {
        self.layout().recoveries.load(Relaxed)
    }

    pub(super) fn heartbeat(&self) -> u32 {
        self.layout().heartbeat.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::memfd::SharedPages;

    #[test]
    fn only_the_first_ring_wakes_the_broker_and_only_a_tenants_own_bells_are_heard() {
        let file = SharedPages::new(BellPage::BYTES).unwrap().file;
        let (tenant, broker) = (BellPage::of(&file).unwrap(), BellPage::of(&file).unwrap());
        let own =
            [Doorbell::Send(0), Doorbell::Receive(15), Doorbell::Send(16), Doorbell::Arm(255)];
        let mut allowed = BellSet::default();
        own.into_iter().for_each(|bell| allowed.set(bell, true));
        for _ in 0..2 {
            let all = (0..Doorbell::COUNT as u16).map(Doorbell::from_number);
            assert_eq!(all.filter(|&bell| tenant.ring(bell)).count(), 1);
            assert!(broker.take(&allowed).iter().eq(own));
            assert_eq!(broker.take(&allowed).iter().count(), 0);
            broker.stop_watching();
        }
    }
}
