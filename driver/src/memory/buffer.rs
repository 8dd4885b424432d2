//! Buffers, and chains of them.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use uenic_firmware_iface::Handle;

use crate::completion::pending::Ticket;
use crate::device::shared::Shared;
use crate::dma::Claim;
use crate::memory::region::Registration;

/// In place of a device's address, for a buffer that has no device or no one span.
const NOWHERE: usize = 0;

/// Bytes that the device can send from or receive into. It reads as a slice of its length.
///
/// A send takes its length. A receive may fill its whole capacity, and sets the length to the
/// message's.
///
/// For scatter-gather, [`append`](Self::append) others to it. The chain goes wherever a buffer
/// does, and comes back whole. Reads, and writes without data, use each buffer in place and take a
/// queue entry for each. Messages, and writes with data, are copied through the endpoint's own
/// memory.
///
/// ```
/// # use std::time::Duration;
/// # use uenic::*;
/// # let device = Device::open("udp:127.0.0.1:0")?;
/// let mut buffer = device.buffer(4096)?;
/// buffer.set_len(8);
/// buffer.copy_from_slice(b"gradient");
/// assert_eq!((buffer.len(), buffer.capacity()), (8, 4096));
/// # Ok::<(), uenic::Error>(())
/// ```
pub struct Buffer(Box<Cut>);

/// Boxed, so that a buffer moves through the queues as one word.
struct Cut {
    len: usize,
    offset_bytes: u64,
    region: Handle,
    device_id: usize,
    /// `device_id`, unless others are appended.
    route: usize,
    /// None of these has any of its own.
    appended: Vec<Buffer>,
    ticket: Ticket,
    claim: Claim,
    /// `None` for foreign memory.
    registration: Option<Arc<Registration>>,
}

impl Buffer {
    #[inline]
    pub(crate) fn new(
        device_id: usize,
        region: Handle,
        claim: Claim,
        registration: Option<Arc<Registration>>,
    ) -> Self {
        Self(Box::new(Cut {
            len: claim.len(),
            offset_bytes: claim.offset_bytes() as u64,
            region,
            device_id,
            route: device_id,
            appended: Vec::new(),
            ticket: Ticket::UNUSED,
            claim,
            registration,
        }))
    }

    /// `region` is the device's one over all IOVAs.
    #[inline]
    pub(crate) fn foreign(device: &Arc<Shared>, region: Handle, claim: Claim) -> Self {
        Self::new(Arc::as_ptr(device).addr(), region, claim, None)
    }

    /// Memory that no device can reach, so that operations must copy it.
    #[inline]
    pub(crate) fn apart(claim: Claim) -> Self {
        Self::new(NOWHERE, Handle::default(), claim, None)
    }

    /// A buffer with no capacity, which any device accepts.
    #[inline]
    pub fn empty() -> Self {
        Self::apart(Claim::empty())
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

    /// Adds `next`, and any that are appended to it, to the end of its chain. It still reads as its
    /// own bytes alone.
    pub fn append(&mut self, mut next: Self) {
        let rest = next.detach();
        self.0.appended.push(next);
        self.0.appended.extend(rest);
        self.0.route = NOWHERE;
    }

    /// The buffers that follow it in its chain.
    #[inline]
    pub fn appended(&self) -> &[Self] {
        &self.0.appended
    }

    /// Takes those off it.
    pub fn detach(&mut self) -> Vec<Self> {
        self.0.route = self.0.device_id;
        std::mem::take(&mut self.0.appended)
    }

    /// Grows by the capacity of `next`, if that follows it in their [`Region`](crate::Region) and is
    /// no chain; else gives `next` back. Its length becomes its capacity.
    pub fn rejoin(&mut self, mut next: Self) -> Result<(), Self> {
        if !next.is_one_span() || !self.0.claim.absorb(&mut next.0.claim) {
            return Err(next);
        }
        self.0.len = self.capacity();
        Ok(())
    }

    /// Its length, without the bounds check of a slice.
    #[inline]
    pub(crate) fn len_bytes(&self) -> usize {
        self.0.len
    }

    /// The address of its device if it [is one span](Self::is_one_span), so that one comparison
    /// finds the buffers that need no more thought.
    #[inline]
    pub(crate) fn route(&self) -> usize {
        self.0.route
    }

    /// Whether one descriptor can name it.
    #[inline]
    pub(crate) fn is_one_span(&self) -> bool {
        self.0.route != NOWHERE
    }

    /// Whether one descriptor can name each of its segments.
    #[inline]
    pub(crate) fn is_within_reach(&self) -> bool {
        self.is_one_span() || self.segments().all(|it| it.0.device_id != NOWHERE || it.is_empty())
    }

    #[inline]
    pub(crate) fn suits(&self, device: &Arc<Shared>) -> bool {
        [NOWHERE, Arc::as_ptr(device).addr()].contains(&self.0.device_id)
    }

    /// Itself, and then those appended.
    #[inline]
    pub(crate) fn segments(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.0.appended)
    }

    #[inline]
    pub(crate) fn total_capacity(&self) -> usize {
        self.segments().map(Self::capacity).sum()
    }

    #[inline]
    fn for_each_segment(&mut self, mut visit: impl FnMut(&mut Cut)) {
        visit(&mut self.0);
        self.0.appended.iter_mut().for_each(|segment| visit(&mut segment.0));
    }

    /// Spreads `len` over the chain, each buffer up to its capacity.
    #[inline]
    pub(crate) fn set_total_len(&mut self, mut len: usize) {
        self.for_each_segment(|segment| {
            segment.len = len.min(segment.claim.len());
            len -= segment.len;
        });
    }

    /// Copies what fits of `bytes` into the chain's capacity, from `offset` on.
    #[inline]
    pub(crate) fn scatter(&mut self, mut offset: usize, mut bytes: &[u8]) {
        self.for_each_segment(|segment| {
            let skipped = offset.min(segment.claim.len());
            let room = &mut segment.claim.bytes_mut()[skipped..];
            let (part, rest) = bytes.split_at(room.len().min(bytes.len()));
            room[..part.len()].copy_from_slice(part);
            (offset, bytes) = (offset - skipped, rest);
        });
    }

    /// Copies `bytes`, which are as many as the chain's lengths add up to, into those lengths.
    pub(crate) fn overwrite(&mut self, mut bytes: &[u8]) {
        self.for_each_segment(|segment| {
            let (part, rest) = bytes.split_at(segment.len);
            segment.claim.bytes_mut()[..part.len()].copy_from_slice(part);
            bytes = rest;
        });
    }

    /// Gives the first `len` bytes of its capacity to a buffer of their own.
    pub(crate) fn split_off_front(&mut self, len: usize) -> Option<Self> {
        let cut = &mut *self.0;
        let front = cut.claim.split_off_front(len)?;
        (cut.len, cut.offset_bytes) = (cut.claim.len(), cut.claim.offset_bytes() as u64);
        Some(Self::new(cut.device_id, cut.region, front, cut.registration.clone()))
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
            .field("appended", &self.0.appended)
            .finish()
    }
}
