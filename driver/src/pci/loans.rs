//! The application's memory that a simulated card may reach, exact to the byte.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;
use std::sync::Mutex;

use crate::dma::Foreign;
use crate::{Error, Result, lock};

/// Left unused after each loan, so that an overrun faults.
const GUARD_BYTES: u64 = 4096;

#[derive(Default)]
pub(crate) struct Loans(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_iova: BTreeMap<u64, Foreign>,
    /// Addresses are never used twice, so an access after a loan has ended faults.
    used_bytes: u64,
}

impl Loans {
    /// Far above every allocation.
    pub(crate) const IOVAS: Range<u64> = 1 << 56..1 << 62;
    pub(crate) const SPAN_BYTES: u64 = Self::IOVAS.end - Self::IOVAS.start;

    pub(crate) fn lend(&self, memory: Foreign) -> Result<u64> {
        let mut table = lock(&self.0);
        let iova = Self::IOVAS.start + table.used_bytes;
        table.used_bytes = (table.used_bytes + GUARD_BYTES)
            .checked_add(memory.len_bytes() as u64)
            .map(|end| end.min(Self::SPAN_BYTES).next_multiple_of(GUARD_BYTES))
            .filter(|&end| end < Self::SPAN_BYTES)
            .ok_or_else(|| {
                Error::InvalidArgument(format!(
                    "the card has no addresses left for {} bytes",
                    memory.len_bytes()
                ))
            })?;
        table.by_iova.insert(iova, memory);
        Ok(iova)
    }

    /// No access is under way when this returns.
    pub(crate) fn take_back(&self, iova: u64) {
        lock(&self.0).by_iova.remove(&iova);
    }

    /// Returns whether the bytes are all of one loan.
    pub(crate) fn read(&self, iova: u64, into: &mut [u8]) -> bool {
        let table = lock(&self.0);
        let Some((start, _)) = table.find(iova, into.len()) else { return false };
        // SAFETY: inside a loan, which cannot end while the table is locked. `into` is the card's.
        unsafe { ptr::copy_nonoverlapping(start, into.as_mut_ptr(), into.len()) };
        true
    }

    /// Returns whether the bytes are all of one loan that may be written.
    pub(crate) fn write(&self, iova: u64, bytes: &[u8]) -> bool {
        let table = lock(&self.0);
        let Some((start, true)) = table.find(iova, bytes.len()) else { return false };
        // SAFETY: as in `read`, and it was lent for writing.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), start, bytes.len()) };
        true
    }
}

impl Table {
    /// The first byte, and whether it may be written.
    fn find(&self, iova: u64, len_bytes: usize) -> Option<(*mut u8, bool)> {
        let (start, memory) = self.by_iova.range(..=iova).next_back()?;
        let offset = usize::try_from(iova - start).ok()?;
        (offset.checked_add(len_bytes)? <= memory.len_bytes())
            .then(|| (memory.start().wrapping_add(offset), memory.is_writable()))
    }
}

#[cfg(feature = "sim")]
impl uenic_hwsim::IndirectMemory for Loans {
    fn read(&self, iova: u64, into: &mut [u8]) -> bool {
        self.read(iova, into)
    }

    fn write(&self, iova: u64, bytes: &[u8]) -> bool {
        self.write(iova, bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_reaches_what_is_lent_and_no_byte_more() {
        let (loans, mut bytes) = (Loans::default(), *b"abcdefgh");
        let (source, target) = bytes.split_at_mut(4);
        // SAFETY: both outlive their loans, and are not touched meanwhile.
        let (source, target) = unsafe { (Foreign::new(source, false), Foreign::new(target, true)) };
        let (source, target) = (loans.lend(source).unwrap(), loans.lend(target).unwrap());
        let mut read = [0; 2];
        assert!(loans.read(source + 2, &mut read) && loans.write(target + 1, &read));
        assert!(!loans.read(source + 3, &mut read) && !loans.read(source - 1, &mut read));
        assert!(!loans.write(source, b"x") && !loans.write(target + 3, b"xx"));
        assert!(!loans.read(u64::MAX, &mut read));
        loans.take_back(target);
        assert!(!loans.write(target, b"x"));
        assert_eq!(&bytes, b"abcdecdh");
    }
}
