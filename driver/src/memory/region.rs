//! Registered memory, to cut buffers from.

use std::fmt;
use std::sync::Arc;

use uenic_firmware_iface::Handle;
use uenic_firmware_iface::admin::{DeregisterRegion, RegisterRegion};

use crate::device::shared::{Kind, Shared};
use crate::dma::Claim;
use crate::{Buffer, Error, Result};

pub(crate) struct Registration {
    device: Arc<Shared>,
    handle: Handle,
    /// An empty claim, which keeps the memory mapped until the firmware has let it go.
    _mapping: Claim,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.device.destroy(Kind::Region, self.handle, &DeregisterRegion { handle: self.handle });
    }
}

/// Zeroed memory that the device can reach, to cut [`Buffer`]s from.
///
/// It is freed when it and all its buffers have been dropped. Making one is slow and the device
/// holds a limited number, so make few and reuse their buffers.
///
/// ```
/// # use std::time::Duration;
/// # use uenic::*;
/// # let device = Device::open("udp:127.0.0.1:0")?;
/// let mut region = device.region(1 << 20)?;
/// let (header, body) = (region.cut(64)?, region.cut(4096)?);
/// assert_eq!(region.remaining(), (1 << 20) - header.len() - body.len());
/// # Ok::<(), uenic::Error>(())
/// ```
pub struct Region {
    rest: Claim,
    registration: Arc<Registration>,
}

impl Region {
    pub(crate) fn new(device: &Arc<Shared>, job: u32, len_bytes: usize) -> Result<Self> {
        device.create(Kind::Region, |handle| {
            device.healthy()?;
            let mut rest = Claim::new(&device.nic, len_bytes)?;
            device.run(&RegisterRegion {
                handle,
                job: job.into(),
                address: rest.iova().into(),
                len_bytes: (len_bytes as u64).into(),
                ..zerocopy::FromZeros::new_zeroed()
            })?;
            let _mapping = rest.split_off_front(0).expect("any claim has no bytes to spare");
            Ok(Self {
                rest,
                registration: Arc::new(Registration {
                    device: Arc::clone(device),
                    handle,
                    _mapping,
                }),
            })
        })
    }

    /// How many bytes have not been cut off yet.
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    /// Cuts the next `len` bytes off as a buffer.
    pub fn cut(&mut self, len: usize) -> Result<Buffer> {
        let remaining = self.remaining();
        let claim = self.rest.split_off_front(len).ok_or_else(|| {
            Error::InvalidArgument(format!(
                "cannot cut {len} bytes from a region that has {remaining} left"
            ))
        })?;
        let Registration { device, handle, .. } = &*self.registration;
        let keeper = Some(Arc::clone(&self.registration));
        Ok(Buffer::new(Arc::as_ptr(device).addr(), *handle, claim, keeper))
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region").field("remaining", &self.remaining()).finish_non_exhaustive()
    }
}
