//! Host memory as a set of buffers, each of which remembers when the card touched it.

use std::collections::BTreeMap;

use uenic_verilator_tests::bus::Memory;

/// A little under a multiple of 4 GiB, so that some transfer carries into the upper word.
const FIRST_ADDRESS: u64 = 0xA5C3_0000_FFFF_D000;
/// No beat is wider.
const BEAT_BYTES: u64 = 64;
pub const PAGE_BYTES: u64 = 4096;

pub struct Buffer {
    pub bytes: Vec<u8>,
    /// The cycles of the first and the last access.
    pub touched: Option<(u64, u64)>,
    is_writable: bool,
}

#[derive(Default)]
pub struct Host {
    pub now: u64,
    /// The address of a page that refuses every access.
    pub refused_page: Option<u64>,
    pub accesses: usize,
    buffers: BTreeMap<u64, Buffer>,
}

impl Host {
    /// Adds a buffer, `gap_bytes` into the beats that no other uses, and returns its address.
    pub fn add(&mut self, gap_bytes: usize, bytes: Vec<u8>, is_writable: bool) -> u64 {
        let address = self.free_address() + gap_bytes as u64;
        self.buffers.insert(address, Buffer { bytes, touched: None, is_writable });
        address
    }

    pub fn free_address(&self) -> u64 {
        self.buffers.last_key_value().map_or(FIRST_ADDRESS, |(address, buffer)| {
            (address + buffer.bytes.len() as u64 + 1).next_multiple_of(BEAT_BYTES)
        })
    }

    pub fn buffer(&self, address: u64) -> &Buffer {
        &self.buffers[&address]
    }

    /// The buffer that an access overlaps, and its address. It is an error to miss them all.
    fn touch(&mut self, address: u64, len: usize) -> Option<(u64, &mut Buffer)> {
        self.accesses += 1;
        if self.refused_page == Some(address - address % PAGE_BYTES) {
            return None;
        }
        let found = self.buffers.range_mut(..address + len as u64).next_back();
        let found = found.filter(|(start, buffer)| address < **start + buffer.bytes.len() as u64);
        let (&start, buffer) = found.unwrap_or_else(|| panic!("a stray access at {address:#x}"));
        buffer.touched = Some((buffer.touched.map_or(self.now, |(first, _)| first), self.now));
        Some((start, buffer))
    }
}

impl Memory for Host {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> bool {
        let Some((start, buffer)) = self.touch(address, bytes.len()) else { return false };
        for (at, byte) in (address..).zip(bytes) {
            *byte = *buffer.bytes.get(at.wrapping_sub(start) as usize).unwrap_or(&0xEE);
        }
        true
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> bool {
        let Some((start, buffer)) = self.touch(address, bytes.len()) else { return false };
        let rest = buffer.bytes.get_mut(address.wrapping_sub(start) as usize..);
        let target =
            rest.and_then(|rest| rest.get_mut(..bytes.len())).filter(|_| buffer.is_writable);
        target.unwrap_or_else(|| panic!("a stray write at {address:#x}")).copy_from_slice(bytes);
        true
    }
}
