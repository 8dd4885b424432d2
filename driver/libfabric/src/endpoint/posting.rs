//! What all data calls share: their flags, the application's memory, and the way to the driver.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use uenic::{AddressHandle, Buffer, Device, Payload, Request};
use uenic_libfabric_sys::*;

use super::Endpoint;
use super::atomics::Fetch;
use super::channel::Pending;
use crate::boundary::array;
use crate::error::{Errno, Result};
use crate::info::offer::{INJECT_BYTES, IOV_LIMIT, MAX_MESSAGE_BYTES};
use crate::object::body;
use crate::progress::{Engine, Locked};

/// Ignoring one of these would break a promise. Other flags are only hints, or mean nothing here.
const REFUSED_FLAGS: u64 = FI_FENCE | FI_TRIGGER | FI_MATCH_COMPLETE | FI_COMMIT_COMPLETE;

pub(super) const NO_CONTEXT: Ptr = std::ptr::null_mut();

pub(super) type Iov = *const iovec;

/// A place in a peer's memory.
pub(super) struct Target {
    pub(super) peer: u64,
    pub(super) offset: u64,
    pub(super) key: u64,
}

/// A message's `data`, if the call's flags say to send it.
pub(super) fn flagged(data: u64, flags: u64) -> Option<u64> {
    (flags & FI_REMOTE_CQ_DATA != 0).then_some(data)
}

/// Where a call's flags come from.
#[derive(Clone, Copy)]
pub(super) enum Flags {
    /// The endpoint's.
    Default,
    /// The call's own.
    Given(u64),
    /// None: it is one of the inject calls, whose success is never reported.
    Inject,
}

/// The application's memory for one operation.
#[derive(Clone, Copy)]
pub(super) enum Memory<'a> {
    One(iovec),
    Many(&'a [iovec]),
}

impl<'a> Memory<'a> {
    #[inline]
    pub(super) fn one(iov_base: Ptr, iov_len: usize) -> Self {
        Self::One(iovec { iov_base, iov_len })
    }

    /// # Safety
    /// `iov` is null, or `count` elements from it on are valid during `'a`.
    #[inline]
    pub(super) unsafe fn many(iov: *const iovec, count: usize) -> Result<Self> {
        if count > IOV_LIMIT {
            return Err(Errno::INVALID.because(format!("{count} pieces are over the iov_limit")));
        }
        // SAFETY: the caller's promise.
        Ok(match unsafe { array(iov, count)? } {
            [] => Self::one(std::ptr::null_mut(), 0),
            [only] => Self::One(*only),
            pieces => Self::Many(pieces),
        })
    }

    /// There is at least one.
    #[inline]
    pub(super) fn pieces(&self) -> &[iovec] {
        match self {
            Self::One(only) => std::slice::from_ref(only),
            Self::Many(pieces) => pieces,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> Result<usize> {
        self.pieces().iter().try_fold(0usize, |total, piece| {
            let is_there = !piece.iov_base.is_null() || piece.iov_len == 0;
            total.checked_add(piece.iov_len).filter(|_| is_there).ok_or(Errno::INVALID)
        })
    }

    /// Lends the first 4 GiB - 1 bytes, which is all that a message can fill.
    #[inline]
    fn chain(&self, lend: impl Fn(*mut [u8]) -> uenic::Result<Buffer>) -> Result<Buffer> {
        let mut left = self.len()?.min(MAX_MESSAGE_BYTES);
        let mut lend = |piece: &iovec| {
            let len = piece.iov_len.min(left);
            left -= len;
            lend(std::ptr::slice_from_raw_parts_mut(piece.iov_base.cast(), len))
        };
        let mut pieces = self.pieces().iter().filter(|piece| piece.iov_len > 0);
        let mut chain = lend(pieces.next().unwrap_or(&self.pieces()[0]))?;
        for piece in pieces {
            chain.append(lend(piece)?);
        }
        Ok(chain)
    }

    /// For the device to fill.
    ///
    /// # Safety
    /// The memory is left to the provider until the operation completes or its endpoint is closed.
    #[inline]
    pub(super) unsafe fn sink(&self, device: &Device) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        self.chain(|piece| unsafe { device.foreign_buffer(piece) })
    }

    /// For the device to send. A short payload in several pieces is joined in `scratch`.
    ///
    /// # Safety
    /// The memory can be read during this call. Without `FI_INJECT`, it stays so until the operation
    /// completes or its endpoint is closed.
    #[inline]
    pub(super) unsafe fn source(
        &self,
        call: &Call,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Payload<'a>> {
        let len = self.len()?;
        if len > if call.flags & FI_INJECT != 0 { INJECT_BYTES } else { MAX_MESSAGE_BYTES } {
            return Err(Errno::TOO_LONG);
        }
        // SAFETY: the caller's promise.
        unsafe {
            Ok(match self {
                _ if len > INJECT_BYTES => {
                    self.chain(|it| call.device().foreign_source(it))?.into()
                }
                Self::One(only) => Payload::Inline(array(only.iov_base.cast(), len)?),
                Self::Many(pieces) => {
                    for piece in *pieces {
                        scratch.extend_from_slice(array(piece.iov_base.cast(), piece.iov_len)?);
                    }
                    Payload::Inline(scratch)
                }
            })
        }
    }
}

/// One data call on an endpoint.
pub(super) struct Call<'a> {
    endpoint: &'a Endpoint,
    pub(super) flags: u64,
    pub(super) context: usize,
    /// `FI_SEND` or `FI_RECV`: which queue it completes on.
    side: u64,
    is_silent: bool,
}

impl<'a> Call<'a> {
    /// # Safety
    /// `endpoint` is null, or stays open during `'a`.
    #[inline]
    pub(super) unsafe fn new(endpoint: Fid, side: u64, flags: Flags, context: Ptr) -> Result<Self> {
        // SAFETY: the caller's promise.
        let endpoint = unsafe { body::<Endpoint>(endpoint)? };
        let is_silent = matches!(flags, Flags::Inject);
        let flags = match flags {
            Flags::Default if side == FI_RECV => endpoint.receive_flags.load(Relaxed),
            Flags::Default => endpoint.transmit_flags.load(Relaxed),
            Flags::Given(flags) if flags & REFUSED_FLAGS != 0 => return Err(Errno::BAD_FLAGS),
            Flags::Given(flags) => flags,
            Flags::Inject => FI_INJECT,
        };
        Ok(Self { endpoint, flags, context: context as usize, side, is_silent })
    }

    #[inline]
    pub(super) fn device(&self) -> &'a Device {
        &self.endpoint.parts.device
    }

    #[inline]
    pub(super) fn caps(&self) -> u64 {
        self.endpoint.parts.shape.caps
    }

    /// Takes the domain's lock.
    #[inline]
    pub(super) fn begin(&self) -> Result<Posting<'_>> {
        let (state, key) = (self.endpoint.parts.domain.engine.lock(), self.endpoint.parts.key);
        let channel = &state.channels[key];
        let vector =
            channel.bindings.vector.filter(|_| channel.is_enabled).ok_or(Errno::BAD_STATE)?;
        Ok(Posting { call: self, state, key, vector })
    }
}

/// A call that holds the lock.
pub(super) struct Posting<'a> {
    call: &'a Call<'a>,
    pub(super) state: Locked<'a>,
    /// Its channel's.
    pub(super) key: usize,
    pub(super) vector: usize,
}

impl Posting<'_> {
    #[inline]
    pub(super) fn handle(&mut self, peer: u64) -> Result<Arc<AddressHandle>> {
        let (vectors, device) = (&mut self.state.bindable.vectors, self.call.device());
        if let Some(handle) = vectors[self.vector].handle(peer, device)? {
            return Ok(handle);
        }
        vectors.iter_mut().for_each(|(_, peers)| peers.release_idle_handles());
        vectors[self.vector].handle(peer, device)?.ok_or_else(|| {
            Engine::poll(&mut self.state);
            Errno::AGAIN
        })
    }

    /// Posts what will complete with `flags`.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        request: Request<'_>,
        flags: u64,
        peer: &Arc<AddressHandle>,
        fetch: Option<Fetch>,
    ) -> Result<isize> {
        let (context, _peer) = (self.call.context, Some(Arc::clone(peer)));
        let request = if self.call.is_silent { request.unhurried() } else { request };
        self.post(request, Pending { context, flags, buf: 0, fetch, _peer })
    }

    #[inline]
    pub(super) fn receive(&mut self, request: Request<'_>, flags: u64, buf: Ptr) -> Result<isize> {
        let (context, buf) = (self.call.context, buf as usize);
        self.post(request, Pending { context, flags, buf, fetch: None, _peer: None })
    }

    #[inline]
    fn post(&mut self, request: Request<'_>, mut pending: Pending) -> Result<isize> {
        let (call, channel) = (self.call, &mut self.state.channels[self.key]);
        if call.flags & FI_COMPLETION != 0
            || !call.is_silent && channel.bindings.selective & call.side == 0
        {
            pending.flags |= FI_COMPLETION;
        }
        let result = channel.post(request, pending, call.flags & FI_MORE != 0);
        // An application that only injects has no reason to read its queue before it tries again.
        if result == Err(Errno::AGAIN) {
            Engine::poll(&mut self.state);
        }
        result.map(|()| 0)
    }
}
