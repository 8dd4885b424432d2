//! The application's own memory, for callers such as libfabric that cannot choose their buffers.
#![allow(unsafe_code)]

use uenic_firmware_iface::Handle;
use uenic_firmware_iface::admin::{DeregisterRegion, RegisterRegion};

use crate::device::shared::Kind;
use crate::dma::{Claim, Foreign};
use crate::memory::shadow::Shadow;
use crate::{Access, Buffer, Device, Result, Window};

impl Device {
    /// Makes a buffer of memory that the caller owns, for any operation.
    ///
    /// Nothing is remembered once the buffer has been dropped, so the memory may then be unmapped.
    /// The fallback needs no system call for this. Through VFIO the pages stay pinned until the drop.
    /// Under a [broker](crate::broker) each operation copies it, through the endpoint's own memory.
    ///
    /// ```
    /// let device = uenic::Device::open("udp:127.0.0.1:0")?;
    /// let mut bytes = *b"gradient";
    /// // SAFETY: `bytes` outlives the buffer, and is left alone meanwhile.
    /// let buffer = unsafe { device.foreign_buffer(&raw mut bytes) }?;
    /// assert_eq!(&buffer[..], b"gradient");
    /// # Ok::<(), uenic::Error>(())
    /// ```
    ///
    /// # Safety
    /// `memory` must be valid for reads and writes, and used by nothing else, until the buffer has
    /// been dropped. A posted buffer is dropped only after its completion has returned it, or with its
    /// endpoint and completion queue. An empty slice may have any address.
    #[inline]
    pub unsafe fn foreign_buffer(&self, memory: *mut [u8]) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        self.lend(unsafe { Foreign::new(memory, true) })
    }

    /// Like [`foreign_buffer`](Self::foreign_buffer), for bytes that are only sent. Its pages may be
    /// read-only, and several buffers may share them.
    ///
    /// # Safety
    /// `memory` must be valid for reads, and must not change, until the buffer has been dropped. The
    /// buffer must not be borrowed mutably, or posted for an operation that writes to it.
    #[inline]
    pub unsafe fn foreign_source(&self, memory: *const [u8]) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        self.lend(unsafe { Foreign::new(memory.cast_mut(), false) })
    }

    /// Makes a [`Window`] of memory that the caller owns. Peers work on it in place.
    ///
    /// Under a [broker](crate::broker) they work on a copy, and each post and each poll on the device
    /// exchanges the changes. That takes time in proportion to its size.
    ///
    /// # Safety
    /// `memory` must be valid for reads until the window has been dropped. If `access` lets peers write
    /// or use atomics, it must be valid for writes too, and no reference to it may exist meanwhile.
    /// Otherwise its pages may be read-only, and nothing may be written through the window.
    pub unsafe fn foreign_window(&self, memory: *mut [u8], access: Access) -> Result<Window> {
        // SAFETY: the caller's promise.
        let memory = unsafe { Foreign::new(memory, access.lets_peers_write()) };
        if self.shared.is_tenant && memory.len_bytes() > 0 {
            memory.checked_start()?;
            let (shadow, copy) = Shadow::of(&self.shared, memory)?;
            return Ok(Window::over(self, copy, access)?.casting(shadow));
        }
        Window::over(self, Claim::foreign(&self.shared.nic, memory)?, access)
    }

    #[inline]
    fn lend(&self, memory: Foreign) -> Result<Buffer> {
        let region = match self.shared.foreign_region.get() {
            Some(&region) => region,
            None if self.shared.is_tenant => return Claim::out_of_reach(memory).map(Buffer::apart),
            None => self.register_all_addresses()?,
        };
        Ok(Buffer::foreign(&self.shared, region, Claim::foreign(&self.shared.nic, memory)?))
    }

    /// Peers have no rights to this region, and a card's IOMMU still passes only what is lent.
    #[cold]
    fn register_all_addresses(&self) -> Result<Handle> {
        let (device, job) = (&self.shared, self.job().into());
        let handle = device.create(Kind::Region, |handle| {
            let (len_bytes, zeroed) = (u64::MAX.into(), zerocopy::FromZeros::new_zeroed());
            device.run(&RegisterRegion { handle, job, len_bytes, ..zeroed }).map(|()| handle)
        })?;
        let first = *device.foreign_region.get_or_init(|| handle);
        if first != handle {
            device.destroy(Kind::Region, handle, &DeregisterRegion { handle });
        }
        Ok(first)
    }
}
