//! Memory that peers may use.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering, fence};

use uenic_firmware_iface::Handle;
use uenic_firmware_iface::admin::{
    AdminStatus, DeregisterRegion, QueryRegion, RegisterRegion, Rights,
};

use crate::device::shared::{Kind, Shared, refused};
use crate::dma::Claim;
use crate::memory::shadow::Shadow;
use crate::ordering::device_barrier;
use crate::{Access, Device, Error, RemoteKey, Result};

/// A random key is taken with a chance of under 2^-16.
const RANDOM_KEY_TRIES: usize = 8;

/// Memory that peers write, read and change by atomics, through any endpoint of the device.
///
/// They may do so at any time, so it offers copies and atomics, and no slices. A copy that races
/// with a peer's write may see part of it. Once dropping it has returned, the device never touches
/// the memory again.
///
/// ```
/// # use std::time::Duration;
/// # use uenic::*;
/// # let device = Device::open("udp:127.0.0.1:0")?;
/// # let mut completions = device.completion_queue(8)?;
/// # let mut endpoint = device.endpoint(&completions, &EndpointConfig::new(Transport::Rud))?;
/// # let peer = device.address_handle(endpoint.address())?;
/// let window = device.window(4096, Access::new().write())?;
///
/// // A peer that has been given `window.key()`:
/// endpoint.post(Request::write(&peer, b"gradient", window.key(), 100), 1)?;
/// completions.wait(Duration::from_secs(60))?.next().ok_or("timed out")?.result?;
///
/// let mut bytes = [0; 8];
/// window.read(100, &mut bytes)?;
/// assert_eq!(&bytes, b"gradient");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Window {
    device: Arc<Shared>,
    handle: Handle,
    key: RemoteKey,
    memory: Claim,
    /// If `memory` is only a copy of the application's.
    shadow: Option<Shadow>,
}

impl Window {
    pub(crate) fn over(device: &Device, memory: Claim, access: Access) -> Result<Self> {
        let shared = &device.shared;
        if access.rights == 0 {
            return Err(Error::InvalidArgument(
                "a window needs a right: to read, to write or to use atomics".into(),
            ));
        }
        let flag = if Rights(access.rights).idempotent() { RemoteKey::IDEMPOTENT } else { 0 };
        shared.create(Kind::Region, |handle| {
            let mut tries_left = if access.key.is_some() { 1 } else { RANDOM_KEY_TRIES };
            loop {
                let key = access.key.unwrap_or_else(|| device.random() as u32);
                tries_left -= 1;
                match shared.ask(&RegisterRegion {
                    handle,
                    job: device.job().into(),
                    address: memory.iova().into(),
                    len_bytes: (memory.len() as u64).into(),
                    key: key.into(),
                    rights: access.rights,
                    ..zerocopy::FromZeros::new_zeroed()
                })? {
                    Ok(_) => {
                        let key = RemoteKey(flag | u64::from(key));
                        let device = Arc::clone(shared);
                        return Ok(Self { device, handle, key, memory, shadow: None });
                    }
                    Err(AdminStatus::Busy) if tries_left > 0 => {}
                    Err(AdminStatus::Busy) => return Err(Error::KeyInUse { key }),
                    Err(status) => return Err(refused::<RegisterRegion>(status)),
                }
            }
        })
    }

    pub(crate) fn casting(mut self, shadow: Shadow) -> Self {
        self.shadow = Some(shadow);
        self
    }

    /// What peers need, beside an endpoint's address. Their offsets count from the first byte.
    pub fn key(&self) -> RemoteKey {
        self.key
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.memory.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Asks the device how many writes, and atomics other than reads, peers have completed here. The
    /// count wraps, and leaves out RUDI's. An endpoint's
    /// [count](crate::EndpointConfig::count_remote_writes) tells when it is worth asking.
    pub fn changes(&self) -> Result<u32> {
        let answer = self.device.ask(&QueryRegion { handle: self.handle })?;
        self.merge_shadow();
        let [a, b, c, d, ..] = answer.map_err(refused::<QueryRegion>)?;
        Ok(u32::from_le_bytes([a, b, c, d]))
    }

    /// Copies out as many bytes as `into` holds.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        self.merge_shadow();
        // A flag that a peer has set speaks for what that peer wrote earlier.
        device_barrier();
        let (head, words, tail) = in_words(self.cells(offset, into.len())?);
        let (into_head, rest) = into.split_at_mut(head.len());
        let (into_words, into_tail) = rest.split_at_mut(size_of_val(words));
        for (word, bytes) in words.iter().zip(into_words.as_chunks_mut().0) {
            *bytes = word.load(Ordering::Relaxed).to_ne_bytes();
        }
        for (cell, byte) in head.iter().chain(tail).zip(into_head.iter_mut().chain(into_tail)) {
            *byte = cell.load(Ordering::Relaxed);
        }
        fence(Ordering::Acquire);
        device_barrier();
        Ok(())
    }

    /// Copies `from` in.
    pub fn write(&self, offset: usize, from: &[u8]) -> Result<()> {
        self.merge_shadow();
        fence(Ordering::Release);
        device_barrier();
        let (head, words, tail) = in_words(self.cells(offset, from.len())?);
        let (from_head, rest) = from.split_at(head.len());
        let (from_words, from_tail) = rest.split_at(size_of_val(words));
        for (word, &bytes) in words.iter().zip(from_words.as_chunks().0) {
            word.store(u64::from_ne_bytes(bytes), Ordering::Relaxed);
        }
        for (cell, &byte) in head.iter().chain(tail).zip(from_head.iter().chain(from_tail)) {
            cell.store(byte, Ordering::Relaxed);
        }
        // A flag that is set next must not reach a card before these bytes do.
        device_barrier();
        self.merge_shadow();
        Ok(())
    }

    fn merge_shadow(&self) {
        if self.shadow.is_some() {
            self.device.shadows.merge();
        }
    }

    /// The word at `offset`, as for a flag that a peer sets. The CPU's read-modify-write operations
    /// are not atomic against those of peers.
    pub fn atomic_u32(&self, offset: usize) -> Result<&AtomicU32> {
        // SAFETY: `word` checked bounds and alignment, and nobody has a plain reference to it.
        self.word(offset).map(|word| unsafe { AtomicU32::from_ptr(word) })
    }

    /// Like [`atomic_u32`](Self::atomic_u32).
    pub fn atomic_u64(&self, offset: usize) -> Result<&AtomicU64> {
        // SAFETY: as for `atomic_u32`.
        self.word(offset).map(|word| unsafe { AtomicU64::from_ptr(word) })
    }

    fn word<T>(&self, offset: usize) -> Result<*mut T> {
        let (size, word) = (size_of::<T>(), self.cells(offset, size_of::<T>())?.as_ptr());
        if !word.addr().is_multiple_of(size) {
            return Err(Error::InvalidArgument(format!(
                "offset {offset} is not aligned for a word of {size} bytes"
            )));
        }
        Ok(word.cast_mut().cast())
    }

    fn cells(&self, offset: usize, len: usize) -> Result<&[AtomicU8]> {
        // SAFETY: the claim keeps these bytes mapped, and atomics allow others to write them.
        let all = unsafe { std::slice::from_raw_parts(self.memory.start().cast(), self.len()) };
        all.get(offset..).and_then(|rest| rest.get(..len)).ok_or_else(|| {
            Error::InvalidArgument(format!(
                "{len} bytes at offset {offset} lie outside a window of {} bytes",
                self.len()
            ))
        })
    }
}

/// The bytes before the first aligned word, the words, and the bytes after them.
fn in_words(cells: &[AtomicU8]) -> (&[AtomicU8], &[AtomicU64], &[AtomicU8]) {
    // SAFETY: both types are shared mutable memory, and any bytes are a valid word.
    unsafe { cells.align_to() }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.device.destroy(Kind::Region, self.handle, &DeregisterRegion { handle: self.handle });
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("key", &self.key).field("len", &self.len()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_touch_just_their_range_at_any_alignment() {
        let device = Device::open("udp:127.0.0.1:0").unwrap();
        let window = device.window(40, Access::new().read()).unwrap();
        let mut model = [0; 40];
        for (offset, len) in (0..10).flat_map(|offset| (0..30).map(move |len| (offset, len))) {
            let bytes: Vec<_> = (0..len).map(|nth| (31 * offset + 7 * len + nth) as u8).collect();
            model[offset..][..len].copy_from_slice(&bytes);
            window.write(offset, &bytes).unwrap();
            let (mut part, mut all) = (vec![0; len], [0; 40]);
            window.read(offset, &mut part).unwrap();
            window.read(0, &mut all).unwrap();
            assert_eq!((part, all), (bytes, model));
        }
        let word = window.atomic_u32(4).unwrap().load(Ordering::Relaxed);
        assert_eq!(word.to_ne_bytes(), model[4..8]);
        assert!(window.write(33, &[0; 8]).is_err() && window.read(usize::MAX, &mut [0]).is_err());
        assert!(window.atomic_u64(4).is_err() && window.atomic_u32(40).is_err());
    }
}
