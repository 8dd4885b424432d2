//! What a card could reach, by IOVA, so that a firmware on the host can take its place.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use parking_lot::Mutex;
use uenic_firmware::datapath::HostSpan;

/// It stands in for the card's IOMMU.
#[derive(Default)]
pub(crate) struct Reach {
    by_iova: Mutex<BTreeMap<u64, Extent>>,
    /// The first IOVA that was refused.
    fault: OnceLock<u64>,
}

struct Extent {
    address: u64,
    len_bytes: u64,
}

impl Reach {
    /// The memory must stay until it has been [removed](Self::remove).
    pub(crate) fn add(&self, iova: u64, start: *mut u8, len_bytes: usize) {
        let address = start.expose_provenance() as u64;
        self.by_iova.lock().insert(iova, Extent { address, len_bytes: len_bytes as u64 });
    }

    pub(crate) fn remove(&self, iova: u64) {
        self.by_iova.lock().remove(&iova);
    }

    /// Where this process has the bytes, if they are all of one allocation or loan.
    pub(super) fn locate(&self, span: HostSpan) -> Option<HostSpan> {
        if span.len_bytes == 0 {
            return Some(span);
        }
        let table = self.by_iova.lock();
        let found = table.range(..=span.address).next_back().and_then(|(iova, extent)| {
            let offset = span.address - iova;
            let fits = offset.checked_add(span.len_bytes.into())? <= extent.len_bytes;
            fits.then(|| HostSpan { address: extent.address + offset, ..span })
        });
        if found.is_none() {
            let _ = self.fault.set(span.address);
        }
        found
    }

    pub(super) fn check(&self) -> Result<(), String> {
        self.fault.get().map_or(Ok(()), |iova| {
            Err(format!("the transport on the host was refused access to {iova:#x}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_added_is_found_and_a_miss_is_reported() {
        let (reach, mut bytes) = (Reach::default(), [0; 16]);
        let find =
            |address, len_bytes| Some(reach.locate(HostSpan { address, len_bytes })?.address);
        reach.add(0x1000, bytes.as_mut_ptr(), bytes.len());
        assert_eq!(find(0x1004, 12), Some(bytes.as_ptr().addr() as u64 + 4));
        assert_eq!(reach.check(), Ok(()));
        assert_eq!([find(0x1004, 13), find(0xFFF, 2), find(u64::MAX, 8)], [None; 3]);
        reach.remove(0x1000);
        assert_eq!(find(0x1000, 1), None);
        assert!(reach.check().unwrap_err().contains("0x1004"));
    }
}
