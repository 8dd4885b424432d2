//! Chooses the addresses at which a card sees host memory.
//!
//! A pointer will not do as an IOVA: many IOMMUs translate only 39 bits, and all have holes.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::{Error, Result};

/// Allocations this long start at a multiple of it, so that the IOMMU can use huge pages.
pub(super) const HUGE_PAGE_BYTES: usize = 2 << 20;

/// The free and the used parts of an I/O address space.
///
/// Page zero and one page after each allocation stay unmapped, so that a card that follows a null
/// address or runs off the end faults instead of reaching a neighbour.
pub(super) struct IovaSpace {
    page_bytes: u64,
    /// From start to end, exclusive. No two touch.
    free: BTreeMap<u64, u64>,
    /// From IOVA to length.
    used: BTreeMap<u64, usize>,
}

impl IovaSpace {
    /// `ranges` are those that the IOMMU translates. They do not overlap.
    pub(super) fn new(
        ranges: impl IntoIterator<Item = RangeInclusive<u64>>,
        page_bytes: usize,
    ) -> Self {
        let page_bytes = page_bytes as u64;
        let mut space = Self { page_bytes, free: BTreeMap::new(), used: BTreeMap::new() };
        for range in ranges {
            let (start, end) = (page_bytes.max(*range.start()), range.end().saturating_add(1));
            if start < end {
                space.insert_free(start, end);
            }
        }
        space
    }

    /// How many allocations there are.
    pub(super) fn len(&self) -> usize {
        self.used.len()
    }

    /// Takes the lowest range that fits, and returns its start.
    pub(super) fn reserve(&mut self, device: &str, len_bytes: usize) -> Result<u64> {
        let alignment =
            if len_bytes >= HUGE_PAGE_BYTES { HUGE_PAGE_BYTES as u64 } else { self.page_bytes };
        let fit = self.free.iter().find_map(|(&start, &end)| {
            let iova = start.checked_next_multiple_of(alignment)?;
            let guard_end = iova.checked_add(len_bytes as u64)?.checked_add(self.page_bytes)?;
            (guard_end <= end).then_some((start, iova, guard_end, end))
        });
        let (start, iova, guard_end, end) = fit.ok_or_else(|| Error::Unavailable {
            device: device.into(),
            cause: format!("the IOMMU has no free range of {len_bytes} bytes"),
            remedy: "drop some regions, or ask for less".into(),
        })?;
        self.free.remove(&start);
        self.free.extend([(start, iova), (guard_end, end)].into_iter().filter(|(a, b)| a < b));
        self.used.insert(iova, len_bytes);
        Ok(iova)
    }

    /// Frees one whole allocation, if `unmap` takes it away from the card.
    pub(super) fn release(
        &mut self,
        iova: u64,
        len_bytes: usize,
        unmap: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if self.used.get(&iova) != Some(&len_bytes) {
            return Err(Error::InvalidArgument(format!(
                "{len_bytes} bytes at IOVA {iova:#x} are not one whole DMA allocation"
            )));
        }
        unmap()?;
        self.cancel(iova);
        Ok(())
    }

    /// Frees a reservation that the card cannot reach.
    pub(super) fn cancel(&mut self, iova: u64) {
        if let Some(len_bytes) = self.used.remove(&iova) {
            self.insert_free(iova, iova + len_bytes as u64 + self.page_bytes);
        }
    }

    fn insert_free(&mut self, start: u64, end: u64) {
        let end = self.free.remove(&end).unwrap_or(end);
        let start = match self.free.range(..start).next_back() {
            Some((&earlier, &earlier_end)) if earlier_end == start => earlier,
            _ => start,
        };
        self.free.insert(start, end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: usize = 4096;
    /// What VT-d reports at 39 bits: all but the MSI window.
    const VTD: [RangeInclusive<u64>; 2] = [0..=0xFEDF_FFFF, 0xFEF0_0000..=(1 << 39) - 1];

    #[test]
    fn an_allocation_never_crosses_the_msi_window() {
        let mut space = IovaSpace::new(VTD, PAGE);
        assert_eq!(space.reserve("card", 3 << 30).unwrap(), 2 << 20);
        assert_eq!(space.reserve("card", 1 << 30).unwrap(), 0xFF00_0000);
        assert_eq!(space.reserve("card", PAGE).unwrap(), PAGE as u64);
    }

    #[test]
    fn a_full_space_says_so_and_serves_again_after_a_release() {
        let mut space = IovaSpace::new([0..=0x4FFF], PAGE);
        let first = space.reserve("card", PAGE).unwrap();
        space.reserve("card", PAGE).unwrap();
        let error = space.reserve("card", PAGE).unwrap_err();
        assert!(error.to_string().contains("no free range of 4096 bytes"), "{error}");

        space.release(first, PAGE, || Ok(())).unwrap();
        assert_eq!(space.reserve("card", PAGE).unwrap(), first);
    }

    #[test]
    fn the_top_of_a_64_bit_space_does_not_overflow() {
        let mut space = IovaSpace::new([u64::MAX - 0x2FFF..=u64::MAX], PAGE);
        assert!(space.reserve("card", usize::MAX - PAGE + 1).is_err());
        assert!(space.reserve("card", 2 * PAGE).is_err());
        assert_eq!(space.reserve("card", PAGE).unwrap(), u64::MAX - 0x2FFF);
    }

    #[test]
    fn only_a_whole_allocation_that_was_unmapped_is_reused() {
        let mut space = IovaSpace::new(VTD, PAGE);
        let iova = space.reserve("card", 2 * PAGE).unwrap();
        assert!(space.release(iova, PAGE, || panic!("unmapped in part")).is_err());
        assert!(space.release(iova, 2 * PAGE, || Err(Error::DeviceFailed("gone".into()))).is_err());
        assert!(space.reserve("card", PAGE).unwrap() > iova + 2 * PAGE as u64);
    }

    #[test]
    fn random_use_keeps_allocations_apart_and_loses_no_space() {
        let mut random = oorandom::Rand32::new(7);
        let mut space = IovaSpace::new(VTD, PAGE);
        let whole = space.free.clone();
        let mut live: Vec<(u64, usize)> = Vec::new();
        for _ in 0..3000 {
            if live.is_empty() || random.rand_range(0..5) < 3 {
                let scale = 1 << random.rand_range(1..18);
                let len = PAGE * random.rand_range(1..scale) as usize;
                let iova = space.reserve("card", len).unwrap();
                let end = iova + len as u64;
                assert!(VTD.iter().any(|range| range.contains(&iova) && range.contains(&end)));
                assert!(iova != 0 && iova.is_multiple_of(PAGE as u64));
                assert!(
                    live.iter().all(|&(other, len)| end < other || other + (len as u64) < iova)
                );
                live.push((iova, len));
            } else {
                let (iova, len) =
                    live.swap_remove(random.rand_range(0..live.len() as u32) as usize);
                space.release(iova, len, || Ok(())).unwrap();
            }
        }
        for (iova, len) in live {
            space.release(iova, len, || Ok(())).unwrap();
        }
        assert_eq!(space.free, whole);
    }
}
