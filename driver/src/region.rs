//! Registered memory, and the buffers that are cut from it.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use uenic_firmware_iface::Handle;
use uenic_firmware_iface::admin::{DeregisterRegion, RegisterRegion};

use crate::dma::Claim;
use crate::pending::Ticket;
use crate::shared::{Kind, Shared};
use crate::{Error, Result};

struct Registration {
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
        Ok(Buffer(Box::new(Cut {
            len,
            offset_bytes: claim.offset_bytes() as u64,
            region: self.registration.handle,
            device_id: Arc::as_ptr(&self.registration.device).addr(),
            ticket: Ticket::UNUSED,
            claim,
            _registration: Some(Arc::clone(&self.registration)),
        })))
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region").field("remaining", &self.remaining()).finish_non_exhaustive()
    }
}

/// Bytes that the device can send from or receive into. It reads as a slice of its length.
///
/// A send takes its length. A receive may fill its whole capacity, and sets the length to the
/// message's.
pub struct Buffer(Box<Cut>);

/// Boxed, so that a buffer moves through the queues as one word.
struct Cut {
    len: usize,
    offset_bytes: u64,
    region: Handle,
    device_id: usize,
    ticket: Ticket,
    claim: Claim,
    /// `None` for foreign memory.
    _registration: Option<Arc<Registration>>,
}

impl Buffer {
    /// `region` is the device's one over all IOVAs.
    #[inline]
    pub(crate) fn foreign(device: &Arc<Shared>, region: Handle, claim: Claim) -> Self {
        Self(Box::new(Cut {
            len: claim.len(),
            offset_bytes: claim.offset_bytes() as u64,
            region,
            device_id: Arc::as_ptr(device).addr(),
            ticket: Ticket::UNUSED,
            claim,
            _registration: None,
        }))
    }

    /// The most that it can hold, which is also its length when it is new.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.claim.len()
    }

    /// Changes its length, and none of its bytes.
    ///
    /// # Panics
    /// If `len` is more than its capacity.
    #[inline]
    pub fn set_len(&mut self, len: usize) {
        assert!(len <= self.capacity(), "a buffer of {} bytes cannot hold {len}", self.capacity());
        self.0.len = len;
    }

    /// Its length, without the bounds check of a slice.
    #[inline]
    pub(crate) fn len_bytes(&self) -> usize {
        self.0.len
    }

    #[inline]
    pub(crate) fn belongs_to(&self, device: &Arc<Shared>) -> bool {
        self.0.device_id == Arc::as_ptr(device).addr()
    }

    #[inline]
    pub(crate) fn ticket(&self) -> &Ticket {
        &self.0.ticket
    }

    #[inline]
    pub(crate) fn ticket_mut(&mut self) -> &mut Ticket {
        &mut self.0.ticket
    }

    /// Its region, and where it starts there.
    #[inline]
    pub(crate) fn place(&self) -> (Handle, u64) {
        (self.0.region, self.0.offset_bytes)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0.claim.bytes()[..self.0.len]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0.claim.bytes_mut()[..self.0.len]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("len", &self.0.len)
            .field("capacity", &self.capacity())
            .finish()
    }
}
