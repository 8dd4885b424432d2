//! The VFIO calls that `vfio-ioctls` cannot make for us.
//!
//! It has no query for IOVA ranges, and maps only for writing. And when the kernel answers a request
//! for MSI-X vectors with the smaller number that it could give, it reports success, though none
//! was enabled.
#![allow(unsafe_code)]

use std::io;
use std::mem::offset_of;
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, OwnedFd};

use vfio_bindings::bindings::vfio::{
    VFIO_BASE, VFIO_DMA_MAP_FLAG_READ, VFIO_DMA_MAP_FLAG_WRITE,
    VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE, VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_IRQ_SET_DATA_EVENTFD,
    VFIO_PCI_MSIX_IRQ_INDEX, VFIO_TYPE, vfio_info_cap_header, vfio_iommu_type1_dma_map,
    vfio_iommu_type1_info, vfio_iommu_type1_info_cap_iova_range, vfio_irq_set,
};
use vfio_ioctls::{VfioContainer, VfioDevice};
use zerocopy::{FromBytes, IntoBytes};

use crate::dma::Foreign;

const DEVICE_SET_IRQS: libc::Ioctl = libc::_IO(VFIO_TYPE as u32, VFIO_BASE + 10);
const IOMMU_GET_INFO: libc::Ioctl = libc::_IO(VFIO_TYPE as u32, VFIO_BASE + 12);
const IOMMU_MAP_DMA: libc::Ioctl = libc::_IO(VFIO_TYPE as u32, VFIO_BASE + 13);

/// Pins and maps the whole pages that hold `memory`: `len_bytes` from the first one's start.
pub(super) fn map_pages_of(
    container: &VfioContainer,
    memory: Foreign,
    iova: u64,
    len_bytes: usize,
) -> io::Result<()> {
    let address = memory.start().expose_provenance();
    let write = if memory.is_writable() { VFIO_DMA_MAP_FLAG_WRITE } else { 0 };
    let request = vfio_iommu_type1_dma_map {
        argsz: size_of::<vfio_iommu_type1_dma_map>() as u32,
        flags: VFIO_DMA_MAP_FLAG_READ | write,
        vaddr: (address - address % rustix::param::page_size()) as u64,
        iova,
        size: len_bytes as u64,
    };
    // SAFETY: the kernel only reads the request. The card is told of no byte outside `memory`.
    match unsafe { libc::ioctl(container.as_raw_fd(), IOMMU_MAP_DMA, &raw const request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The addresses that the container's IOMMU translates and the platform does not reserve.
pub(super) fn iova_ranges(container: &VfioContainer) -> io::Result<Vec<RangeInclusive<u64>>> {
    let mut info = vec![0u32; size_of::<vfio_iommu_type1_info>() / 4];
    loop {
        let offered_bytes = info.as_bytes().len();
        info[0] = offered_bytes as u32;
        // SAFETY: the kernel writes no more than the first word says, which is the buffer's size.
        if unsafe { libc::ioctl(container.as_raw_fd(), IOMMU_GET_INFO, info.as_mut_ptr()) } < 0 {
            return Err(io::Error::last_os_error());
        }
        // The kernel leaves out the capabilities, and asks for more room, if they do not fit.
        let needed_bytes = info[0] as usize;
        if needed_bytes <= offered_bytes {
            return parse_ranges(info.as_bytes()).ok_or_else(|| {
                io::Error::other("the kernel does not say; use Linux 5.4 or later")
            });
        }
        info.resize(needed_bytes.div_ceil(4), 0);
    }
}

fn parse_ranges(info: &[u8]) -> Option<Vec<RangeInclusive<u64>>> {
    type Ranges = vfio_iommu_type1_info_cap_iova_range;
    fn field<T: FromBytes>(bytes: &[u8], offset: usize) -> Option<T> {
        Some(T::read_from_prefix(bytes.get(offset..)?).ok()?.0)
    }

    let mut at = 0;
    let mut next: u32 = field(info, offset_of!(vfio_iommu_type1_info, cap_offset))?;
    // The chain only runs forwards, and ends in a zero.
    while next as usize > at {
        at = next as usize;
        let id: u16 = field(info, at + offset_of!(vfio_info_cap_header, id))?;
        if u32::from(id) == VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE {
            let count: u32 = field(info, at + offset_of!(Ranges, nr_iovas))?;
            let range = |index| {
                let offset = at + offset_of!(Ranges, iova_ranges) + index * size_of::<[u64; 2]>();
                field(info, offset).map(|[first, last]: [u64; 2]| first..=last)
            };
            return (0..count as usize).map(range).collect();
        }
        next = field(info, at + offset_of!(vfio_info_cap_header, next))?;
    }
    None
}

/// Enables MSI-X with as many of `vectors` as the host can spare, and drops the rest.
pub(super) fn bind_vectors(device: &VfioDevice, vectors: &mut Vec<OwnedFd>) -> io::Result<()> {
    let count = settle_count(vectors.len(), |count| {
        let argsz = (size_of::<vfio_irq_set>() + count * size_of::<i32>()) as u32;
        let flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;
        let mut request = vec![argsz, flags, VFIO_PCI_MSIX_IRQ_INDEX, 0, count as u32];
        request.extend(vectors[..count].iter().map(|vector| vector.as_raw_fd().cast_unsigned()));
        // SAFETY: the kernel only reads the request, and no more than its first word says.
        let answer = unsafe { libc::ioctl(device.as_raw_fd(), DEVICE_SET_IRQS, request.as_ptr()) };
        usize::try_from(answer).map_err(|_| io::Error::last_os_error())
    })?;
    vectors.truncate(count);
    Ok(())
}

/// Asks for fewer vectors until `enable` answers zero. Any other answer is how many it has.
fn settle_count(
    mut count: usize,
    mut enable: impl FnMut(usize) -> io::Result<usize>,
) -> io::Result<usize> {
    while count > 0 {
        count = match enable(count) {
            Ok(0) => return Ok(count),
            Ok(available) => available.min(count - 1),
            Err(error) if error.raw_os_error() == Some(libc::ENOSPC) => count / 2,
            Err(error) => return Err(error),
        };
    }
    Err(io::Error::other("none is to be had"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_endian = "little")]
    fn ranges_are_found_behind_other_capabilities() {
        let info: [u32; 22] = [
            88,
            3,
            0x1000,
            0,
            24,
            0, // The capabilities start at 24.
            0x1_0003,
            40,
            65535,
            0, // How many mappings are left.
            0x1_0001,
            0,
            2,
            0, // Two ranges follow.
            0,
            0,
            0xFEDF_FFFF,
            0,
            0xFEF0_0000,
            0,
            0xFFFF_FFFF,
            0x7F,
        ];
        let expected = vec![0..=0xFEDF_FFFF, 0xFEF0_0000..=(1 << 39) - 1];
        assert_eq!(parse_ranges(info.as_bytes()), Some(expected));
        assert_eq!(parse_ranges(info[..21].as_bytes()), None);
        assert_eq!(parse_ranges([24u32, 1, 0x1000, 0, 0, 0].as_bytes()), None);
    }

    #[test]
    fn a_host_short_of_vectors_gives_what_it_has() {
        let no_space = || Err(io::Error::from_raw_os_error(libc::ENOSPC));
        assert_eq!(settle_count(16, |_| Ok(0)).unwrap(), 16);
        assert_eq!(settle_count(16, |count| Ok(if count > 5 { 5 } else { 0 })).unwrap(), 5);
        assert_eq!(settle_count(16, |n| if n > 5 { no_space() } else { Ok(0) }).unwrap(), 4);
        assert!(settle_count(16, |_| no_space()).is_err());
        assert!(settle_count(16, |_| Ok(99)).is_err());
    }
}
