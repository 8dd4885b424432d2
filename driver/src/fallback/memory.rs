//! The fallback's DMA: an address is a pointer, and each access is a copy that finishes at once.
//!
//! Every address comes from the firmware, which forms them only inside the rings and regions that
//! the driver gave it. The driver unmaps one only after the firmware has let it go, or has been
//! dropped. A buffer is out of the application's reach from its post to its completion.
//!
//! A window's owner, or a broker's tenant, can change bytes while they are copied, as it could under
//! a card's DMA. So they are only ever copied or summed, and decisions are made on the copy.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use memmap2::{Advice, MmapMut, MmapRaw};
use uenic_firmware::datapath::HostSpan;

use crate::ordering::{AtomicU32, note_read, note_write};
use crate::{Error, Result};

const WORD_BYTES: usize = size_of::<u32>();
const CACHE_LINE_BYTES: usize = 64;
const HUGE_PAGE_BYTES: usize = 2 << 20;

pub(super) fn allocate(len_bytes: usize) -> Result<(Arc<MmapRaw>, u64)> {
    let pages = MmapMut::map_anon(len_bytes)
        .map_err(|cause| Error::os(format!("allocate {len_bytes} bytes"))(cause))?;
    if len_bytes >= HUGE_PAGE_BYTES {
        // Only a hint: small pages work too.
        let _ = pages.advise(Advice::HugePage);
    }
    let pages = MmapRaw::from(pages);
    let iova = pages.as_mut_ptr().expose_provenance() as u64;
    Ok((Arc::new(pages), iova))
}

#[inline]
fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// The word at `address`, if that is aligned.
#[inline]
fn word<'a>(address: u64) -> Option<&'a AtomicU32> {
    // SAFETY: mapped, as the module's comment says, and aligned. The driver's accesses are atomic too.
    let word = || unsafe { AtomicU32::from_ptr(pointer(address).cast()) };
    address.is_multiple_of(WORD_BYTES as u64).then(word)
}

/// Bytes of a posted send, or descriptors that the host has published. They are the holder's only
/// until the next [`publish`], which may give them back.
#[derive(Clone, Copy, Default)]
pub(super) struct Lent(HostSpan);

impl Lent {
    #[inline]
    pub(super) fn new(span: HostSpan) -> Self {
        Self(span)
    }
}

impl Deref for Lent {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let HostSpan { address, len_bytes } = self.0;
        if len_bytes == 0 {
            return &[];
        }
        note_read(pointer(address), len_bytes as usize);
        // SAFETY: mapped and left to us, as far as the module's comment says.
        unsafe { std::slice::from_raw_parts(pointer(address), len_bytes as usize) }
    }
}

#[inline]
pub(super) fn fetch(from: HostSpan, into: &mut Vec<u8>) {
    if from.len_bytes as usize == WORD_BYTES
        && let Some(word) = word(from.address)
    {
        into.extend_from_slice(&word.load(Ordering::Acquire).to_ne_bytes());
    } else {
        into.extend_from_slice(&Lent(from));
    }
}

#[inline]
pub(super) fn write(address: u64, bytes: &[u8]) {
    note_write(pointer(address), bytes.len());
    // SAFETY: mapped and left to us, as far as the module's comment says. `bytes` are the wire's.
    unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), pointer(address), bytes.len()) }
}

#[inline]
pub(super) fn publish(address: u64, bytes: &[u8]) {
    if let Some((body, last)) = bytes.split_last_chunk::<WORD_BYTES>()
        && let Some(word) = word(address + body.len() as u64)
    {
        write(address, body);
        word.store(u32::from_ne_bytes(*last), Ordering::Release);
    } else {
        write(address, bytes);
    }
}

/// Starts bringing `span` into the cache. Any address will do, since this never faults.
#[inline]
pub(super) fn prefetch(span: HostSpan) {
    for offset in (0..u64::from(span.len_bytes)).step_by(CACHE_LINE_BYTES) {
        let _line = pointer(span.address.wrapping_add(offset));
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch changes no state, and every x86-64 CPU has it.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T1>(_line.cast());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_are_published_and_fetched_at_any_alignment_and_no_others() {
        let (_pages, base) = allocate(128).unwrap();
        let bytes: Vec<u8> = (1..=64).collect();
        for (skew, len) in (0..8).flat_map(|skew| (1..=64).map(move |len| (skew, len))) {
            write(base, &[0; 128]);
            publish(base + skew as u64, &bytes[..len]);
            let mut found = Vec::new();
            fetch(HostSpan { address: base + skew as u64, len_bytes: len as u32 }, &mut found);
            assert_eq!(found, bytes[..len]);
            let all = Lent(HostSpan { address: base, len_bytes: 128 });
            assert!(all[..skew].iter().chain(&all[skew + len..]).all(|&byte| byte == 0));
        }
    }
}
